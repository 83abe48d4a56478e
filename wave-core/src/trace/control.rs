//! Traces loops and `if`s, and turns the variables and scratch tiles that they change into carried values.

use super::{Frame, Handle, Tracer};
use crate::ir::{Block, Dim, Loop, OpKind, Range, Type, Value};
use crate::lang::state::Slots;
use crate::{DType, Error, Literal, Location, limits};

/// The value of each piece of state at one moment, with its full dims: the user's slots, then the scratch tiles.
type Snapshot = Vec<(Value, Vec<Dim>)>;

/// A file, a line, a column, and a number that tells apart the places in one macro call.
pub(crate) type Site = (&'static str, u32, u32, u32);

/// A loop whose body is being traced.
pub(crate) struct OpenLoop {
    frame: u32,
    location: Location,
    range: Range,
    scratch: Vec<usize>,
    before: Snapshot,
    outline: Vec<usize>,
    inits: Vec<Value>,
    /// The body, once it has ended.
    body: Option<Block>,
}

/// An `if` whose branches are being traced.
pub(crate) struct OpenIf {
    frame: u32,
    location: Location,
    condition: Value,
    scratch: Vec<usize>,
    before: Snapshot,
    outline: Vec<usize>,
    /// The first branch, once it has ended, and the state and value that it left.
    then: (Block, Snapshot),
    /// The outline of that value.
    result_outline: Vec<usize>,
}

impl Tracer {
    /// A new scratch tile of zeros.
    pub fn new_scratch(&mut self, dims: Vec<Dim>, dtype: DType) -> Handle {
        let zero = self.constant(Literal { dtype, bits: 0 });
        self.scratch.push((zero, dims));
        self.handle_of(self.scratch.len() - 1)
    }

    pub fn read_scratch(&mut self, scratch: Handle) -> Handle {
        self.open_handle(scratch).map_or(scratch, |index| self.handle(self.scratch[index].0))
    }

    pub fn write_scratch(&mut self, scratch: Handle, value: Value) {
        if let Some(index) = self.open_handle(scratch)
            && self.check_scope(self.scratch[index].0)
        {
            self.scratch[index].0 = value;
        }
    }

    pub fn mark(&mut self, site: Site) {
        self.marks.insert(site, self.frames.len());
    }

    /// Refuses a change that happens inside a block which was not open when `site` was marked.
    pub fn refuse_if_deeper(&mut self, site: Site, message: &str, help: &str) {
        if self.marks.get(&site).is_some_and(|depth| *depth < self.frames.len()) {
            self.fail(Error::new(message).label("the GPU would not carry the change").help(help));
        }
    }

    /// Begins a loop's body, points `state` at its carried values, and gives the counter.
    pub fn open_loop(&mut self, range: Range, state: &mut Slots) -> (OpenLoop, Value) {
        let scratch = self.live_scratch();
        let before = self.snapshot(state, &scratch);
        let inits: Vec<_> = before.iter().map(|(value, dims)| self.cover(*value, dims)).collect();
        let frame = self.open_frame();
        let counter = self.define(Type { dims: vec![], dtype: DType::I32 });
        self.frame().block.args.push(counter);
        self.enter_with(&inits, state, &scratch);
        let outline = state.outline.clone();
        (OpenLoop { frame, location: self.location, range, scratch, before, outline, inits, body: None }, counter)
    }

    /// Ends the body, which leaves `state` for the next step.
    pub fn close_body(&mut self, open: &mut OpenLoop, state: &mut Slots) {
        self.location = open.location;
        open.body = Some(self.leave_with(open, state));
    }

    /// Begins the merge step of a loop whose body has ended, and points the two states at its arguments.
    pub fn open_merge(&mut self, open: &mut OpenLoop, earlier: &mut Slots, later: &mut Slots) {
        open.frame = self.open_frame();
        self.enter_with(&open.inits, earlier, &open.scratch);
        self.enter_with(&open.inits, later, &open.scratch);
    }

    /// Ends the merge step if one is open, emits the loop, and points `state` at its results.
    pub fn close_loop(&mut self, mut open: OpenLoop, merged: bool, state: &mut Slots) {
        self.location = open.location;
        let mut merge = merged.then(|| self.leave_with(&open, state));
        let mut body = open.body.take().unwrap_or_default();
        if self.error.is_some() {
            return;
        }
        let count = open.inits.len();
        let changed: Vec<_> = (0..count).map(|i| body.yields[i] != body.args[i + 1]).collect();
        if merged && changed[state.tiles.len()..].contains(&true) {
            let error = Error::new("a loop with a merge step changes a scratch tile, which the merge cannot see");
            self.fail(error.help("make the tile part of the loop's state"));
        }
        drop_unchanged(&mut body, 1, &open.inits, &changed);
        merge.iter_mut().for_each(|merge| drop_unchanged(merge, 0, &open.inits, &changed));
        let inits: Vec<_> = (0..count).filter(|i| changed[*i]).map(|i| open.inits[i]).collect();
        let mut after: Vec<_> = open.before.iter().map(|before| before.0).collect();
        let mut results = Vec::new();
        for i in (0..count).filter(|i| changed[*i]) {
            after[i] = self.define(self.kernel.ty(open.inits[i]).clone());
            results.push(after[i]);
        }
        self.push(OpKind::Loop(Box::new(Loop { range: open.range, inits, body, merge })), results);
        self.restore(&after, state, &open.scratch);
    }

    /// Begins the first branch.
    pub fn open_if(&mut self, condition: Value, state: &mut Slots) -> OpenIf {
        let scratch = self.live_scratch();
        let before = self.snapshot(state, &scratch);
        let (frame, location, outline) = (self.open_frame(), self.location, state.outline.clone());
        OpenIf {
            frame,
            location,
            condition,
            scratch,
            before,
            outline,
            then: Default::default(),
            result_outline: vec![],
        }
    }

    /// Ends the first branch, whose own value is `result`, and begins the second from the earlier state.
    pub fn open_else(&mut self, open: &mut OpenIf, state: &mut Slots, result: &Slots) {
        open.then = self.close_branch(open, state, result);
        open.result_outline.clone_from(&result.outline);
        let before: Vec<_> = open.before.iter().map(|before| before.0).collect();
        self.restore(&before, state, &open.scratch);
        open.frame = self.open_frame();
    }

    /// Ends the second branch, emits the `if`, and points `state` and `result` at what it gives.
    pub fn close_if(&mut self, open: OpenIf, state: &mut Slots, result: &mut Slots) {
        let (mut otherwise, second) = self.close_branch(&open, state, result);
        let (mut then, first) = open.then;
        self.check_outline(&open.result_outline, result);
        if self.error.is_some() {
            return;
        }
        let (mut after, mut results) = (Vec::new(), Vec::new());
        for (i, (a, b)) in first.iter().zip(&second).enumerate() {
            if a.0 == b.0 {
                after.push(a.0);
                continue;
            }
            results.push(self.define(self.kernel.ty(then.yields[i]).clone()));
            after.extend(results.last());
        }
        for block in [&mut then, &mut otherwise] {
            let mut differs = first.iter().zip(&second).map(|(a, b)| a.0 != b.0);
            block.yields.retain(|_| differs.next() == Some(true));
        }
        self.push(OpKind::If { condition: open.condition, then, otherwise }, results);
        let (after, value) = after.split_at(open.before.len());
        self.restore(after, state, &open.scratch);
        self.restore(value, result, &[]);
    }

    fn close_branch(&mut self, open: &OpenIf, state: &Slots, result: &Slots) -> (Block, Snapshot) {
        self.location = open.location;
        let mut left = self.snapshot(state, &open.scratch);
        self.check_outline(&open.outline, state);
        left.extend(self.snapshot(result, &[]));
        (self.close_frame(open.frame, &left), left)
    }

    fn live_scratch(&self) -> Vec<usize> {
        (0..self.scratch.len()).filter(|i| self.in_scope(self.scratch[*i].0)).collect()
    }

    fn snapshot(&mut self, state: &Slots, scratch: &[usize]) -> Snapshot {
        let mut all: Snapshot =
            state.tiles.iter().map(|slot| (self.value(*slot.handle, slot.dtype), self.shape(slot.dims))).collect();
        all.extend(scratch.iter().map(|i| self.scratch[*i].clone()));
        all
    }

    fn restore(&mut self, values: &[Value], state: &mut Slots, scratch: &[usize]) {
        if values.len() == state.tiles.len() + scratch.len() {
            let (slots, tiles) = values.split_at(state.tiles.len());
            state.tiles.iter_mut().zip(slots).for_each(|(slot, value)| *slot.handle = self.handle(*value));
            scratch.iter().zip(tiles).for_each(|(i, value)| self.scratch[*i].0 = *value);
        }
    }

    /// Gives the present block an argument like each of `inits`, and points the state at those.
    fn enter_with(&mut self, inits: &[Value], state: &mut Slots, scratch: &[usize]) {
        let args: Vec<_> = inits.iter().map(|init| self.define(self.kernel.ty(*init).clone())).collect();
        self.frame().block.args.extend(&args);
        self.restore(&args, state, scratch);
    }

    fn leave_with(&mut self, open: &OpenLoop, state: &Slots) -> Block {
        let left = self.snapshot(state, &open.scratch);
        self.check_outline(&open.outline, state);
        self.close_frame(open.frame, &left)
    }

    fn check_outline(&mut self, before: &[usize], state: &Slots) {
        if before != state.outline {
            let error = Error::new("a traced loop or `if` changes which tiles its state has")
                .label("only their values can vary on the GPU");
            self.fail(
                error.help("keep the length of each `Vec`, the form of each `Option` and the target of each `&mut`"),
            );
        }
    }

    pub(super) fn open_frame(&mut self) -> u32 {
        if self.frames.len() > limits::NESTING {
            let message = format!("traced loops and `if`s are nested more than {} deep", limits::NESTING);
            self.outgrow(message, "join conditions with `&`, or choose values with `select`");
        }
        self.clock += 1;
        self.frames.push(Frame { id: self.clock, era: self.clock, ..Frame::default() });
        self.clock
    }

    pub(super) fn close_frame(&mut self, id: u32, yields: &Snapshot) -> Block {
        if self.frame().id != id {
            self.fail(left_early());
            return Block::default();
        }
        self.frame().block.yields = yields.iter().map(|(value, dims)| self.cover(*value, dims)).collect();
        self.frames.pop().map(|frame| frame.block).unwrap_or_default()
    }
}

/// The error for a block that was never closed.
pub(super) fn left_early() -> Error {
    Error::new("a traced loop or `if` was left before its end").help("put the rest of the work under an `if`")
}

/// Replaces each carried value that no step changes by its initial value. After its `counters`, the block takes
/// one or two whole states.
fn drop_unchanged(block: &mut Block, counters: usize, inits: &[Value], changed: &[bool]) {
    let (args, mut replaced) = (std::mem::take(&mut block.args), Vec::new());
    block.args.extend(&args[..counters]);
    for (arg, (init, changed)) in args[counters..].iter().zip(inits.iter().zip(changed).cycle()) {
        if *changed { block.args.push(*arg) } else { replaced.push((*arg, *init)) }
    }
    let mut changed = changed.iter();
    block.yields.retain(|_| changed.next() == Some(&true));
    block.rename(&mut |value| replaced.iter().find(|pair| pair.0 == value).map_or(value, |pair| pair.1));
}
