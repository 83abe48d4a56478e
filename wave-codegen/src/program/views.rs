//! Typed views of the operations whose operands have a structure.

use super::{Access, Block, Kind, Op, Program, Value};
use wave_core::target::{Instruction, Issue};

/// The operands of a loop that come before its initial values: the start, the end and the step.
pub(super) const RANGE_OPERANDS: usize = 3;

/// A [`Kind::Loop`]. Its initial, carried, yielded and resulting values correspond by position.
#[derive(Clone, Copy)]
pub(crate) struct Loop<'a>(&'a Op);

/// A [`Kind::Load`], a [`Kind::Store`] or a [`Kind::Atomic`], without the stored value.
#[derive(Clone, Copy)]
pub(crate) struct Located<'a> {
    pub access: &'a Access,
    /// One for each axis of the tensor.
    pub indices: &'a [Value],
    pub guards: &'a [Value],
}

impl Op {
    pub fn as_loop(&self) -> Option<Loop<'_>> {
        (self.kind == Kind::Loop).then_some(Loop(self))
    }

    pub fn as_access(&self) -> Option<Located<'_>> {
        let (access, operands) = match &self.kind {
            Kind::Load(access) => (access, &self.operands[..]),
            Kind::Store(access, _) => (access, self.operands.split_last()?.1),
            Kind::Atomic(access, ..) => (access, self.operands.split_last_chunk::<2>()?.0),
            _ => return None,
        };
        let (indices, guards) = operands.split_at(access.axes.len());
        Some(Located { access, indices, guards })
    }

    /// The scalars that decide how often its blocks run.
    pub fn control(&self) -> &[Value] {
        match self.kind {
            Kind::Loop => &self.operands[..RANGE_OPERANDS],
            Kind::If => &self.operands,
            _ => &[],
        }
    }

    /// Whether it is a `wgmma`.
    pub fn is_asynchronous_product(&self) -> bool {
        matches!(&self.kind, Kind::Product(plan) if plan.is_asynchronous())
    }

    /// Whether it is a product whose instruction also does the next operation.
    pub fn joins_next(&self) -> bool {
        matches!(&self.kind, Kind::Product(plan) if plan.joins_next)
    }

    /// Its instruction, if it is a product that each wave issues for itself, such as an MFMA.
    pub fn wave_instruction(&self) -> Option<Instruction> {
        match &self.kind {
            Kind::Product(plan) if plan.instruction.issue == Issue::Wave => Some(plan.instruction),
            _ => None,
        }
    }
}

impl<'a> Loop<'a> {
    /// The start, the end and the step.
    pub fn range(self) -> [Value; 3] {
        std::array::from_fn(|i| self.0.operands[i])
    }

    pub fn start(self) -> Value {
        self.range()[0]
    }

    pub fn end(self) -> Value {
        self.range()[1]
    }

    pub fn body(self) -> &'a Block {
        &self.0.blocks[0]
    }

    pub fn counter(self) -> Value {
        self.body().args[0]
    }

    pub fn inits(self) -> &'a [Value] {
        &self.0.operands[RANGE_OPERANDS..]
    }

    /// The carried values as a step finds them.
    pub fn carried(self) -> &'a [Value] {
        &self.body().args[1..]
    }

    /// The carried values as a step leaves them.
    pub fn yields(self) -> &'a [Value] {
        &self.body().yields
    }

    pub fn results(self) -> &'a [Value] {
        &self.0.results
    }

    /// If carried value `i` has one use, a way to follow its update backwards. That gives the operation of the body that makes a
    /// value, if the value has the same type and one use too, so that nothing else sees a change to it.
    pub fn private_steps(self, program: &Program, i: usize) -> Option<impl Fn(Value) -> Option<&'a Op>> {
        let (uses, carried) = (self.body().use_counts(), self.carried()[i]);
        let is_private = move |value| uses.get(&value) == Some(&1) && program.ty(value) == program.ty(carried);
        is_private(carried)
            .then_some(move |value| self.body().ops.iter().find(|op| op.results == [value] && is_private(value)))
    }

    /// The condition of its [`Kind::Leave`], if it has one.
    pub fn goes_on_while(self) -> Option<Value> {
        self.body().ops.iter().find(|op| matches!(op.kind, Kind::Leave { .. })).map(|leave| leave.operands[0])
    }

    /// Whether its steps are tiles of the grid that come from a queue.
    pub fn takes_tickets(self) -> bool {
        self.body().ops.iter().any(|op| op.kind == Kind::Leave { of_queue: true })
    }

    pub fn is_innermost(self) -> bool {
        !self.body().any(|op| op.kind == Kind::Loop)
    }
}
