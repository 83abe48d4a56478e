//! On AMD, moves the last products of a chain into the next step, so that vector work always has a product to run under.
//!
//! With `'` for the step before:
//!
//! ```text
//! loop k in 0..n:                 p = softmax(q·k[0])
//!   s = q·k[k]                    loop k in 1..n:
//!   p = softmax(s)                  s = q·k[k]                     under this run `acc × r'` and the end of softmax'
//!   acc = p·v[k] + acc × r          acc = p'·v[k − 1] + acc × r'   under this runs the start of softmax
//!                                   p = softmax(s)
//!                                 acc = p'·v[n − 1] + acc × r'
//! ```
//!
//! Hopper's planner does the same to asynchronous products. Here the moved product takes its loads along, so the pass
//! comes before `prefetch`, and the emitter then interleaves the instructions.

use super::graph::{Graph, Node};
use super::registers::{self, SCALAR_REGISTERS};
use crate::passes::Attempt;
use crate::program::{Builder, Kind, Loop, Op, Program, Renaming, Value, renamed, rewrite};
use std::collections::HashSet;
use wave_core::Result;
use wave_core::tiling::FRAGMENT_REGISTERS;

pub(crate) fn rotate_chains(program: &mut Program, attempt: &Attempt) -> Result<()> {
    let settings = attempt.request.settings;
    if !program.is_interleaved || settings.overlap == Some(false) {
        return Ok(());
    }
    let weightless = registers::weightless(program);
    rewrite(program, |b, op| {
        let loop_ = op.as_loop().filter(|loop_| loop_.is_innermost());
        let Some(rotation) = loop_.and_then(|loop_| Rotation::find(b.program, loop_)) else {
            b.keep(op);
            return Ok(());
        };
        let (needed, room) = (rotation.registers(b.program, &weightless), b.program.vector_registers());
        if needed <= room || settings.overlap == Some(true) {
            rotation.build(b);
            return Ok(());
        }
        let message = format!(
            "one step's products do not run under the next step's work, because that needs about {needed} registers, \
             and a thread has {room}"
        );
        let product = rotation.ops(Part::Late).find(|op| is_product(op)).expect("a late product is what it moves");
        b.program.remark(product.location, message, "a smaller tile along the loop's dim leaves room for that");
        b.keep(op);
        Ok(())
    })
}

fn is_product(op: &Op) -> bool {
    op.wave_instruction().is_some()
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// It depends only on the counter, so each part computes it for its own step.
    Either,
    Early,
    Late,
}

struct Rotation<'a> {
    loop_: Loop<'a>,
    /// One for each operation of the body.
    parts: Vec<Part>,
    /// What the late part takes from the early one.
    crossing: Vec<Value>,
}

impl<'a> Rotation<'a> {
    fn find(program: &Program, loop_: Loop<'a>) -> Option<Self> {
        let (body, graph) = (loop_.body(), Graph::new(program, loop_.body(), Some(loop_)));
        let is_movable = |op: &Op| op.blocks.is_empty() && op.results.len() == 1 && op.kind.is_removable();
        let reads_output = |op: &Op| matches!(op.kind, Kind::Load(_)) && !program.is_pure(&op.kind);
        if !body.ops.iter().all(is_movable) || body.ops.iter().any(reads_output) {
            return None;
        }
        let parts = parts(&graph, loop_);
        let mut rotation = Self { loop_, parts, crossing: vec![] };
        let sums: Vec<_> = rotation.ops(Part::Late).filter_map(|op| graph.carried_as(op.result())).collect();
        let own = loop_.carried().iter().copied().filter(|carried| !sums.contains(carried));
        let taken = |value: &Value| rotation.ops(Part::Late).any(|op| op.operands.contains(value));
        rotation.crossing = own.chain(rotation.ops(Part::Early).map(Op::result)).filter(taken).collect();

        // A tile that both parts read would have to be loaded twice, and a slot cannot wait for a step.
        let [early, late] = [Part::Early, Part::Late].map(|part| rotation.slice(part));
        let is_shared =
            |op: &&Op| matches!(op.kind, Kind::Stage(_)) && late.iter().any(|its| its.results == op.results);
        let keeps_slot = rotation.crossing.iter().any(|value| program.buffer(*value).is_some());
        let is_chain = [&early, &late].iter().all(|ops| ops.iter().any(|op| is_product(op)));
        (is_chain && !early.iter().any(is_shared) && !keeps_slot).then_some(rotation)
    }

    fn ops(&self, part: Part) -> impl Iterator<Item = &'a Op> {
        self.loop_.body().ops.iter().zip(&self.parts).filter(move |(_, own)| **own == part).map(|(op, _)| op)
    }

    fn is_late(&self, value: Value) -> bool {
        self.ops(Part::Late).any(|op| op.result() == value)
    }

    /// The operations of `part`, with those that it needs of the counter, in order.
    fn slice(&self, part: Part) -> Vec<&'a Op> {
        let mut needed: HashSet<_> = self.loop_.yields().iter().filter(|_| part == Part::Early).collect();
        let mut ops = Vec::new();
        for (op, own) in self.loop_.body().ops.iter().zip(&self.parts).rev() {
            if *own == part || *own == Part::Either && needed.contains(&op.result()) {
                needed.extend(&op.operands);
                ops.push(op);
            }
        }
        ops.reverse();
        ops
    }

    /// About how many registers the rotated loop needs, when its first product's sums are full.
    fn registers(&self, program: &Program, weightless: &HashSet<Value>) -> u32 {
        let (body, definitions) = (self.loop_.body(), self.loop_.body().definitions());
        let mut held: HashSet<_> = body.ops.iter().flat_map(|op| &op.operands).copied().collect();
        held.retain(|value| !definitions.contains_key(value) && !weightless.contains(value));
        held.extend(&self.crossing);
        held.extend(self.ops(Part::Early).filter(|op| is_product(op)).map(Op::result));
        held.extend(body.ops.iter().filter(|op| matches!(op.kind, Kind::Load(_))).map(Op::result));
        held.into_iter().map(|value| program.registers(value)).sum::<u32>() + FRAGMENT_REGISTERS + SCALAR_REGISTERS
    }

    fn build(&self, b: &mut Builder) {
        let ([start, end, step], own) = (self.loop_.range(), self.loop_.carried().len());
        let (early, late) = (self.slice(Part::Early), self.slice(Part::Late));
        let (leading, following) = early.split_at(early.iter().rposition(|op| is_product(op)).expect("it has one") + 1);
        let (ran, location) = (b.lt(start, end), b.location);
        let results = b.when(ran, self.loop_.inits(), |b| {
            let mut first = self.names(start, self.loop_.inits());
            early.iter().for_each(|op| b.copy(op, &mut first));
            let inits = self.state(&first, None);

            let range = [b.add(start, step), end, step];
            let (counter, carried) = b.open_loop(range, &inits);
            b.assume(counter, b.known(self.loop_.counter()));
            let previous = b.sub(counter, step);
            let (mut now, mut before) = (self.names(counter, &carried[..own]), self.late_names(b, previous, &carried));
            leading.iter().for_each(|op| b.copy(op, &mut now));
            late.iter().for_each(|op| b.copy(op, &mut before));
            following.iter().for_each(|op| b.copy(op, &mut now));
            b.location = location;
            let state = b.close_loop(range, &inits, self.state(&now, Some(&before)));

            let last = b.sub(end, step);
            let mut last = self.late_names(b, last, &state);
            late.iter().for_each(|op| b.copy(op, &mut last));
            let finish =
                |(yielded, value): (&Value, &Value)| if self.is_late(*yielded) { last[yielded] } else { *value };
            self.loop_.yields().iter().zip(&state).map(finish).collect()
        });
        b.replace(self.loop_.results(), &results);
    }

    fn names(&self, counter: Value, carried: &[Value]) -> Renaming {
        self.loop_.body().args.iter().copied().zip([counter].into_iter().chain(carried.iter().copied())).collect()
    }

    /// The names for the late part of the step `counter`, from what the rotated loop carries.
    fn late_names(&self, b: &mut Builder, counter: Value, state: &[Value]) -> Renaming {
        let (own, crossed) = state.split_at(self.loop_.carried().len());
        let mut names = self.names(counter, own);
        for (old, new) in self.crossing.iter().zip(crossed) {
            names.insert(*old, b.assume(*new, b.known(*old)));
        }
        names
    }

    /// What the rotated loop carries after an early part, and after a late part if there was one.
    fn state(&self, early: &Renaming, late: Option<&Renaming>) -> Vec<Value> {
        let own = self.loop_.yields().iter().zip(self.loop_.carried()).map(|(yielded, carried)| match late {
            _ if !self.is_late(*yielded) => renamed(early, &[*yielded])[0],
            Some(late) => late[yielded],
            None => early[carried],
        });
        own.chain(renamed(early, &self.crossing)).collect()
    }
}

/// Makes late the updates of each carried value that serves nothing else, and the work on one tile that only they need.
fn parts(graph: &Graph, loop_: Loop) -> Vec<Part> {
    let mut parts = Vec::new();
    for node in graph.nodes() {
        let is_carried = graph.uses[node].iter().any(|value| loop_.carried().contains(value));
        let follows = graph.needs[node].iter().any(|need| parts[*need] == Part::Early);
        parts.push(if is_carried || follows || is_product(graph.op(node)) { Part::Early } else { Part::Either });
    }
    for (&carried, &yielded) in loop_.carried().iter().zip(loop_.yields()) {
        let (mut updates, mut values): (Vec<Node>, _) = (Vec::new(), vec![carried]);
        for node in graph.nodes() {
            if graph.uses[node].iter().any(|value| values.contains(value)) {
                values.push(graph.op(node).result());
                updates.push(node);
            }
        }
        let leaving: Vec<_> = loop_.yields().iter().filter(|value| values.contains(value)).collect();
        if leaving == [&yielded] && yielded != carried {
            updates.into_iter().for_each(|node| parts[node] = Part::Late);
        }
    }
    for node in graph.nodes().rev() {
        let op = graph.op(node);
        // The first operation on a product's sums frees their registers for the next step's.
        let takes_sums = graph.needs[node].iter().any(|need| is_product(graph.op(*need)));
        let is_cheap =
            matches!(op.kind, Kind::Map(_) | Kind::Retag | Kind::Fold(..)) && op.operands.len() == 1 && !takes_sums;
        let serves_late = graph.users[node].iter().all(|user| parts[*user] == Part::Late);
        if parts[node] == Part::Early && is_cheap && serves_late && !loop_.yields().contains(&op.result()) {
            parts[node] = Part::Late;
        }
    }
    parts
}
