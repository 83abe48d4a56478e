//! Checks a program after each pass, so that a fault in a pass is an error and not wrong code.
//!
//! - Each value is defined once, before its uses, in their block or one around it.
//! - A loop's initial, carried, yielded and resulting values agree in type and place, as do an `if`'s.
//! - An operand of an element-by-element operation has no dim that the result lacks, and each thread holds the
//!   elements of it that its part of the result needs.
//! - A product's inputs have its instruction's type. Those in registers, and its sums, are laid out as its plan says,
//!   and the right input of a `wgmma` is in shared memory.
//! - Only a ring's own copier fills it, and only the computing waves wait for it and release it, unless it is the
//!   queue's. A wait gives a slot of each of the ring's buffers, which all have as many slots as the ring.
//! - The producer has no product, no barrier and no store to a tensor.
//!
//! That the waits are enough is for the simulator to check.

use super::{Block, Copier, Kind, Op, ProductPlan, Program, RingId, Value};
use rustc_hash::FxHashSet as HashSet;
use wave_core::{Error, Result};

pub(crate) fn verify(program: &Program, stage: &str) -> Result<()> {
    Verifier { program, visible: HashSet::default(), defined: HashSet::default(), producing: false }
        .block(&program.body)
        .map_err(|(op, fault)| {
            Error::new(format!("internal error after `{stage}`: {fault}"))
                .at(op.map_or(program.location, |op| op.location))
                .help("this is a fault in wave; please report it with the kernel and its constraints")
        })
}

struct Verifier<'p> {
    program: &'p Program,
    visible: HashSet<Value>,
    defined: HashSet<Value>,
    /// Whether the block at hand is the producer's.
    producing: bool,
}

type Checked<'p> = std::result::Result<(), (Option<&'p Op>, String)>;

impl<'p> Verifier<'p> {
    fn block(&mut self, block: &'p Block) -> Checked<'p> {
        self.define(&block.args, None)?;
        for op in &block.ops {
            self.require(&op.operands, Some(op))?;
            for (i, block) in op.blocks.iter().enumerate() {
                if op.kind == Kind::Roles {
                    self.producing = i == 0;
                }
                self.block(block)?;
            }
            self.op(op).map_err(|fault| (Some(op), fault))?;
            self.define(&op.results, Some(op))?;
        }
        self.require(&block.yields, None)?;
        for value in block.args.iter().chain(block.ops.iter().flat_map(|op| &op.results)) {
            self.visible.remove(value);
        }
        Ok(())
    }

    fn define(&mut self, values: &[Value], op: Option<&'p Op>) -> Checked<'p> {
        self.visible.extend(values);
        values
            .iter()
            .find(|value| !self.defined.insert(**value))
            .map_or(Ok(()), |v| Err((op, format!("%{} is defined twice", v.0))))
    }

    fn require(&self, values: &[Value], op: Option<&'p Op>) -> Checked<'p> {
        values
            .iter()
            .find(|value| !self.visible.contains(value))
            .map_or(Ok(()), |v| Err((op, format!("%{} is not in scope", v.0))))
    }

    fn op(&self, op: &Op) -> std::result::Result<(), String> {
        let info = |value: &Value| {
            let info = &self.program.values[value.index()];
            (&info.ty, &info.place)
        };
        let agree = |values: &[Value]| match values.iter().map(info).eq(op.results.iter().map(info)) {
            true => Ok(()),
            false => Err("carried values disagree in type or layout".to_string()),
        };
        if let Some(loop_) = op.as_loop() {
            return [loop_.inits(), loop_.carried(), loop_.yields()].into_iter().try_for_each(agree);
        }
        match op.kind {
            Kind::Product(_) | Kind::Barrier { .. } | Kind::Store(..) | Kind::StoreBulk(..) if self.producing => {
                Err("the producer does the computing waves' work".into())
            }
            Kind::Product(ref plan) => self.product(op, plan),
            Kind::RingFill(ring, _)
            | Kind::RingAcquire(ring)
            | Kind::RingPublish(ring)
            | Kind::RingWait(ring)
            | Kind::RingRelease(ring) => self.ring(op, ring),
            Kind::If => op.blocks.iter().try_for_each(|block| agree(&block.yields)),
            Kind::Map(_) | Kind::Broadcast | Kind::Load(_) | Kind::Atomic(..) => self.covers(op.result(), &op.operands),
            Kind::Store(..) => self.covers(op.operands[op.operands.len() - 1], &op.operands),
            _ => Ok(()),
        }
    }

    fn product(&self, op: &Op, plan: &ProductPlan) -> std::result::Result<(), String> {
        let program = self.program;
        let (input, acc) = (plan.instruction.input, plan.instruction.acc);
        let values = op.operands[..3].iter().chain(&op.results);
        for (&value, (dtype, layout)) in
            values.zip([(input, &plan.left), (input, &plan.right), (acc, &plan.acc), (acc, &plan.acc)])
        {
            let is_laid_out = |own: &super::Layout| own.has_threads_of(&layout.project(program.shape(value)));
            if program.dtype(value) != dtype || !program.layout(value).is_none_or(is_laid_out) {
                return Err(format!("%{} does not have the type or layout that its product takes", value.0));
            }
        }
        match plan.is_asynchronous() && program.buffer(op.operands[1]).is_none() {
            true => Err("the right input of a `wgmma` is not in shared memory".into()),
            false => Ok(()),
        }
    }

    fn ring(&self, op: &Op, id: RingId) -> std::result::Result<(), String> {
        let (program, ring) = (self.program, &self.program.rings[id]);
        let by_the_right_side = match op.kind {
            Kind::RingFill(..) => self.producing && ring.copier == Copier::Tma,
            Kind::RingAcquire(_) | Kind::RingPublish(_) => {
                ring.copier != Copier::Tma && self.producing == (ring.copier != Copier::Handover)
            }
            _ => !self.producing || ring.copier == Copier::Queue,
        };
        let given = op.results.iter().map(|slot| program.buffer(*slot));
        let gives_its_buffers = op.results.is_empty() || given.eq(ring.buffers.iter().copied().map(Some));
        let is_even = ring.buffers.iter().all(|buffer| program.buffers[*buffer].slots == ring.slots);
        match by_the_right_side && gives_its_buffers && is_even {
            true => Ok(()),
            false => Err(format!("ring {} is used by the wrong side, or with other slots than its own", id.0)),
        }
    }

    fn covers(&self, whole: Value, parts: &[Value]) -> std::result::Result<(), String> {
        let program = self.program;
        for &part in parts.iter().filter(|part| !program.shape(**part).is_empty()) {
            let dims = program.shape(part);
            let laid_out = match (program.layout(whole), program.layout(part)) {
                (Some(whole), Some(part)) => whole.project(dims).has_threads_of(part),
                (whole, part) => whole.is_none() && part.is_none(),
            };
            if !laid_out || dims.iter().any(|dim| !program.shape(whole).contains(dim)) {
                return Err(format!("%{} does not fit the shape or layout of %{}", part.0, whole.0));
            }
        }
        Ok(())
    }
}
