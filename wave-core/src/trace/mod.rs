//! The tracer: builds the IR while a kernel's body runs.
//!
//! It has no types to help it; those are `lang`'s. A mistake is recorded with the user's line, the operation gives a
//! stand-in, and the first mistake becomes the result of the trace.

mod control;
mod finish;
mod hidden;
mod lengths;
mod names;
mod phases;
mod view;

pub(crate) use control::{OpenIf, OpenLoop, Site};
pub(crate) use view::{Bound, Update, View};

use crate::ir::{Block, Dim, Kernel, MapOp, Op, OpKind, Param, ParamInfo, ReduceOp, Signature, Type, Value};
use crate::lang::dim::DimInfo;
use crate::{DType, Error, Literal, Location, Result, limits};
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};

thread_local! {
    static CURRENT: RefCell<Option<Tracer>> = const { RefCell::new(None) };
}

/// Runs `body`, and gives the verified kernel that it built.
#[track_caller]
pub fn trace(name: &str, body: impl FnOnce()) -> Result<Kernel> {
    /// Puts back the tracer of an enclosing trace, also when `body` panics.
    struct Restore(Option<Tracer>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }
    let _restore = Restore(CURRENT.replace(Some(Tracer::new(name, std::panic::Location::caller()))));
    body();
    CURRENT.take().expect("a nested trace puts this one back").finish()
}

/// Lends the tracer to one operation of the language. Outside a kernel, or in one that has grown too large, it gives
/// a stand-in that no kernel accepts.
#[track_caller]
pub(crate) fn with<R: Default>(operation: impl FnOnce(&mut Tracer) -> R) -> R {
    let location = std::panic::Location::caller();
    CURRENT.with_borrow_mut(|tracer| {
        tracer.as_mut().filter(|tracer| !tracer.too_large).map_or_else(R::default, |tracer| {
            tracer.location = tracer.blamed.unwrap_or(location);
            operation(tracer)
        })
    })
}

/// What the user's code holds of a value, a view or a scratch tile: its number in one trace.
///
/// It cannot reach another thread, which has no tracer and would drop each write.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Handle {
    trace: u32,
    index: u32,
    stays_on_its_thread: [*const (); 0],
}

/// A kernel under construction.
pub(crate) struct Tracer {
    id: u32,
    /// The user's line that is being traced.
    pub location: Location,
    /// The line that stands for all, while one of the language's own functions traces a loop.
    pub blamed: Option<Location>,
    pub kernel: Kernel,
    /// The Rust type behind each dim. A grid axis has none.
    dims: Vec<Option<DimInfo>>,
    origins: Vec<Origin>,
    /// The open blocks, outermost first.
    frames: Vec<Frame>,
    /// The last number given to a frame or to an era.
    clock: u32,
    /// How many have been appended.
    operations: usize,
    /// How many of those compute a tile again at other indices. They have a limit of their own.
    repeated: usize,
    views: Vec<View>,
    /// What each scratch tile holds now, and its dims.
    scratch: Vec<(Value, Vec<Dim>)>,
    /// How many blocks were open when each marked place in the source was last reached.
    marks: HashMap<Site, usize>,
    /// See [`Marks::masks`](crate::ir::Marks::masks).
    gradient_masks: Vec<Value>,
    phases: phases::Phases,
    error: Option<Error>,
    /// Whether the error is that of a limit.
    too_large: bool,
}

/// Where a value comes from.
struct Origin {
    frame: u32,
    era: u32,
    location: Location,
    /// The operation, if it could be run again elsewhere.
    recipe: Option<OpKind>,
}

/// An open block.
#[derive(Default)]
struct Frame {
    id: u32,
    /// Stays the same for as long as every window does.
    era: u32,
    block: Block,
    known: HashMap<Key, Value>,
    /// The dims shortened in this block.
    limited: Vec<Dim>,
}

/// An operation that need not be emitted twice in one block.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Const(Literal),
    Index(Dim),
    FullLen(Dim),
    Map(MapOp, DType, Vec<Value>),
    Segment([Dim; 3], Param),
}

impl Tracer {
    fn new(name: &str, location: Location) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        let signature =
            Signature { name: name.to_owned(), dims: vec![], params: vec![], equations: vec![], assumptions: vec![] };
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            location,
            blamed: None,
            kernel: Kernel::empty(signature, location),
            dims: vec![],
            origins: vec![],
            frames: vec![Frame::default()],
            clock: 0,
            operations: 0,
            repeated: 0,
            views: vec![],
            scratch: vec![],
            marks: HashMap::new(),
            gradient_masks: vec![],
            phases: Default::default(),
            error: None,
            too_large: false,
        }
    }

    /// Records a mistake on the present line.
    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error.at(self.location));
    }

    /// Records that a limit is passed, and ignores the rest of the body.
    fn outgrow(&mut self, message: String, help: &str) {
        self.fail(Error::new(message).help(help));
        self.too_large = true;
    }

    /// Declares the next argument.
    pub fn param(&mut self, name: &str, dtype: DType, axes: Option<Vec<Dim>>, output: bool) -> Param {
        let params = &mut self.kernel.signature.params;
        params.push(ParamInfo { name: name.to_owned(), dtype, axes, output });
        Param(params.len() as u32 - 1)
    }

    pub fn handle(&self, value: Value) -> Handle {
        self.handle_of(value.index())
    }

    /// The handle of the value, view or scratch tile with this number.
    fn handle_of(&self, index: usize) -> Handle {
        Handle { trace: self.id, index: index as u32, stays_on_its_thread: [] }
    }

    /// The value behind the user's handle, if it can be used here, and otherwise a zero.
    pub fn value(&mut self, handle: Handle, dtype: DType) -> Value {
        match self.open_handle(handle).map(|index| Value(index as u32)) {
            Some(value) if self.check_scope(value) => value,
            _ => self.constant(Literal { dtype, bits: 0 }),
        }
    }

    fn open_handle(&mut self, handle: Handle) -> Option<usize> {
        if handle.trace != self.id {
            let message = format!("this uses a tile or a view that was made outside `{}`", self.kernel.signature.name);
            self.fail(Error::new(message).help("make it in the kernel's body, or in a function that the body calls"));
        }
        (handle.trace == self.id).then_some(handle.index as usize)
    }

    fn in_scope(&self, value: Value) -> bool {
        self.frames.iter().any(|frame| frame.id == self.origins[value.index()].frame)
    }

    fn check_scope(&mut self, value: Value) -> bool {
        let in_scope = self.in_scope(value);
        if !in_scope {
            let error = Error::new("a value is used outside the traced loop or `if` that made it")
                .label(format!("it was made at {}", self.origins[value.index()].location))
                .help("assign it to a `let mut` variable of the enclosing code, or carry it with `fold`");
            let error = match self.has_phases() {
                true => {
                    error.help("assign it to a `let mut` variable of the same phase, or pass it on in a `Temporary`")
                }
                false => error,
            };
            self.fail(error);
        }
        in_scope
    }

    fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("the kernel's body stays open")
    }

    /// A new value of the present block.
    fn define(&mut self, ty: Type) -> Value {
        let (frame, era) = (self.frame().id, self.frame().era);
        self.origins.push(Origin { frame, era, location: self.location, recipe: None });
        self.kernel.define(ty)
    }

    /// Appends an operation whose results are defined already.
    pub fn push(&mut self, kind: OpKind, results: Vec<Value>) {
        self.operations += 1;
        if self.operations == limits::OPERATIONS + 1 {
            let message = format!("the kernel has more than {} operations", limits::OPERATIONS);
            self.outgrow(message, "Rust's own loops unroll; loop on the GPU with `range(start, end)`");
        }
        let location = self.location;
        self.frame().block.ops.push(Op { kind, results, location });
    }

    /// Appends an operation with one result.
    pub fn emit(&mut self, kind: OpKind, dims: Vec<Dim>, dtype: DType) -> Value {
        let repeatable = match &kind {
            OpKind::Read { access, .. } => !self.kernel.param(access.param).output,
            OpKind::Len(dim) | OpKind::TileLen(dim) => !self.is_limited(*dim),
            _ => true,
        };
        let value = self.define(Type { dims: union(dims, []), dtype });
        self.origins[value.index()].recipe = repeatable.then(|| kind.clone());
        self.push(kind, vec![value]);
        value
    }

    fn emit_once(&mut self, key: Key, kind: OpKind, dims: Vec<Dim>, dtype: DType) -> Value {
        if let Some(value) = self.frame().known.get(&key) {
            return *value;
        }
        let value = self.emit(kind, dims, dtype);
        self.frame().known.insert(key, value);
        value
    }

    pub fn constant(&mut self, literal: Literal) -> Value {
        self.emit_once(Key::Const(literal), OpKind::Const(literal), vec![], literal.dtype)
    }

    pub fn int(&mut self, value: i32) -> Value {
        self.constant(Literal::from_i64(DType::I32, value.into()))
    }

    pub fn index(&mut self, dim: Dim) -> Value {
        self.emit_once(Key::Index(dim), OpKind::Index(dim), vec![dim], DType::I32)
    }

    pub fn map(&mut self, op: MapOp, dtype: DType, operands: &[Value]) -> Value {
        let is_zero = |x: Value| self.literal(x).is_some_and(|literal| literal.bits == 0);
        match (op, operands) {
            (MapOp::Cast | MapOp::Bitcast, &[x]) if self.kernel.ty(x).dtype == dtype => x,
            (MapOp::Add, &[x, zero]) if dtype.is_int() && is_zero(zero) => x,
            (MapOp::Add, &[zero, x]) if dtype.is_int() && is_zero(zero) => x,
            _ => {
                let (key, dims) = (Key::Map(op, dtype, operands.to_vec()), self.dims_of(operands));
                self.emit_once(key, OpKind::Map(op, operands.to_vec()), dims, dtype)
            }
        }
    }

    pub fn reduce(&mut self, op: ReduceOp, input: Value, dim: Dim) -> Value {
        let input = self.cover(input, &[dim]);
        let Type { mut dims, dtype } = self.kernel.ty(input).clone();
        dims.retain(|other| *other != dim);
        self.emit(OpKind::Reduce { op, input, dim }, dims, dtype)
    }

    /// `value`, marked as having the gradient of `stand_in`.
    pub fn with_gradient(&mut self, value: Value, stand_in: Value) -> Value {
        let mask = self.emit(OpKind::Const(Literal::from_i64(DType::Bool, 1)), vec![], DType::Bool);
        self.gradient_masks.push(mask);
        self.map(MapOp::Select, self.kernel.ty(value).dtype, &[mask, value, stand_in])
    }

    /// `value`, repeated along any of `dims` that it lacks.
    pub fn cover(&mut self, value: Value, dims: &[Dim]) -> Value {
        let ty = self.kernel.ty(value).clone();
        if dims.iter().all(|dim| ty.dims.contains(dim)) {
            return value;
        }
        self.emit(OpKind::Broadcast(value), [&ty.dims, dims].concat(), ty.dtype)
    }

    /// The dims that any of `values` has.
    pub fn dims_of(&self, values: &[Value]) -> Vec<Dim> {
        union(vec![], values.iter().flat_map(|value| self.kernel.ty(*value).dims.iter().copied()))
    }

    /// The constant that `value` is, if it is one.
    pub fn literal(&self, value: Value) -> Option<Literal> {
        match self.recipe(value)? {
            OpKind::Const(literal) => Some(*literal),
            _ => None,
        }
    }

    fn recipe(&self, value: Value) -> Option<&OpKind> {
        self.origins[value.index()].recipe.as_ref()
    }

    pub fn is_limited(&self, dim: Dim) -> bool {
        self.frames.iter().any(|frame| frame.limited.contains(&dim))
    }
}

/// The dims of both, sorted, each once.
fn union(mut dims: Vec<Dim>, more: impl IntoIterator<Item = Dim>) -> Vec<Dim> {
    dims.extend(more);
    dims.sort();
    dims.dedup();
    dims
}
