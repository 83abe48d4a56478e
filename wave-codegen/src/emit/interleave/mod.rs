//! Spreads the other instructions of a loop's step among its MFMAs.
//!
//! An MFMA keeps its unit busy for 4 or 8 turns, in which the wave can issue other work. The emitter writes one tile
//! operation after another, which would leave those turns empty, and then the matrix unit idle.
//!
//! ```text
//! mfma mfma mfma mfma                mfma  ds_write  exp add add
//! exp exp exp exp add add ..         mfma  load      exp add add
//! ds_write ds_write                  mfma  ds_write  exp add add
//! load load                          mfma  load      exp add add
//! ```
//!
//! This file reads the dependences off the MLIR, and pins the new order with `sched_barrier`. `order` decides it.

mod epilogue;
mod order;

use super::Emitter;
use super::code::{V, id};
use crate::program::{Block, Hint, Op};
use melior::ir::operation::{OperationLike, OperationMutLike, OperationRef, OperationRefMut, OperationResult};
use melior::ir::{BlockLike, ValueLike};
use order::{Node, Unit};
use rustc_hash::FxHashMap;

/// The clocks in which a wave can issue one instruction.
const TURN: u32 = 4;
const TRANSCENDENTAL_TURNS: u32 = 4;
/// What rounding a pair to bf16 takes without an instruction for it.
const ROUNDING_TURNS: u32 = 11;

/// The place of each carried value among them all.
type Places = FxHashMap<usize, usize>;
type Instruction<'c> = OperationRefMut<'c, 'c>;

impl<'c> Emitter<'c, '_> {
    /// Reorders the open block, which has been emitted from the `body` of a loop. `carried` has what the loop carries, as a
    /// step finds it and as it leaves it.
    pub(super) fn interleave(&mut self, body: &Block, carried: [&[V<'c>]; 2]) {
        let target = self.program.target;
        let instructions = body.ops.iter().filter_map(Op::wave_instruction);
        let clocks = instructions.map(|it| it.shape.iter().product::<u32>() * target.simds / target.matrix_rate(&it));
        let Some(clocks) = clocks.min().filter(|_| self.program.is_interleaved) else {
            return;
        };

        let (first, turns) = (self.code.open_block().first_operation_mut(), clocks.div_ceil(TURN));
        let mut all: Vec<_> = std::iter::successors(first, |op| op.next_in_block_mut()).collect();
        self.vendor.hint(&mut self.code, Hint::Fence);
        let mut last = all[all.len() - 1].next_in_block().expect("the fence is there");
        let places = carried.map(|values| values.iter().map(|value| id(*value)).zip(0..).collect());
        // Nothing moves across a branch.
        for run in all.split_inclusive_mut(|op| op.region_count() > 0) {
            let (straight, branch) = run.split_at_mut(run.len() - usize::from(run[run.len() - 1].region_count() > 0));
            self.append_interleaved(straight, &places, turns, &mut last);
            branch.iter_mut().for_each(|op| append(op, &mut last));
        }
    }

    /// Moves `run` behind the `last` operation of the block, in a better order.
    fn append_interleaved(
        &mut self,
        run: &mut [Instruction<'c>],
        [found, left]: &[Places; 2],
        turns: u32,
        last: &mut OperationRef<'c, 'c>,
    ) {
        let (mut nodes, mut members) = (Vec::<Node>::new(), Vec::<Vec<usize>>::new());
        let (mut makers, mut are_data) = (FxHashMap::default(), Vec::new());
        for (i, op) in run.iter().enumerate() {
            let unit = self.unit_of(op);
            // A barrier is several operations.
            if unit == Unit::Barrier && nodes.last().is_some_and(|last| last.unit == unit) {
                members[nodes.len() - 1].push(i);
                continue;
            }
            let results = op.operands().filter_map(|operand| OperationResult::try_from(operand).ok());
            let operands: Vec<usize> =
                results.filter_map(|result| makers.get(&result.owner().to_raw().ptr)).copied().collect();
            let is_of_float = op.operands().any(|operand| operand.r#type() == self.code.ty("f32"));
            let is_data = unit == Unit::GlobalLoad || is_of_float || operands.iter().any(|operand| are_data[*operand]);
            are_data.push(is_data);
            // Integers are most often addresses, which LLVM folds away. These convert or round a tile.
            let unit = if is_data && unit == Unit::Free && works_on_bits(op) { Unit::Vector(1) } else { unit };
            makers.insert(op.to_raw().ptr, nodes.len());
            let takes = op.operands().filter_map(|operand| found.get(&id(operand))).copied().collect();
            let makes = op.results().filter_map(|result| left.get(&id(result.into()))).copied().collect();
            nodes.push(Node { unit, operands, takes, makes });
            members.push(vec![i]);
        }
        let is = |node: usize, names: &[&str]| {
            run[members[node][0]].name().as_string_ref().as_str().is_ok_and(|name| names.contains(&name))
        };
        free_fused_products(
            &mut nodes,
            |node| is(node, &["arith.mulf"]),
            |node| is(node, &["arith.addf", "arith.subf"]),
        );
        if nodes.iter().all(|node| node.unit != Unit::Matrix) {
            return run.iter_mut().for_each(|op| append(op, last));
        }
        for gap in order::interleave(&nodes, turns) {
            for node in gap {
                members[node].iter().for_each(|i| append(&mut run[*i], last));
                if nodes[node].unit == Unit::Matrix {
                    self.append_fence(last);
                }
            }
            self.append_fence(last);
        }
    }

    fn append_fence(&mut self, last: &mut OperationRef<'c, 'c>) {
        self.vendor.hint(&mut self.code, Hint::Fence);
        *last = last.next_in_block().expect("the fence is there");
    }

    fn unit_of(&mut self, op: &Instruction<'c>) -> Unit {
        let name = op.name();
        let [shared, global] = ["!llvm.ptr<3>", "!llvm.ptr<1>"].map(|pointer| {
            let pointer = self.code.ty(pointer);
            op.operands().any(|operand| operand.r#type() == pointer)
        });
        let has_result = op.result_count() > 0;
        let made = op.result(0).ok().map(|result| result.r#type());
        let [half, halves, brains, shorts] =
            ["f16", "vector<2xf16>", "vector<2xbf16>", "vector<2xi16>"].map(|ty| made == Some(self.code.ty(ty)));
        let name = name.as_string_ref();
        match name.as_str().unwrap_or_default() {
            "amdgpu.mfma" | "amdgpu.scaled_mfma" => Unit::Matrix,
            "llvm.getelementptr" | "llvm.bitcast" | "rocdl.make.buffer.rsrc" | "rocdl.sched.barrier" => Unit::Free,
            "rocdl.raw.ptr.buffer.load.lds" => Unit::DirectLoad,
            _ if shared && has_result => Unit::SharedRead,
            _ if shared => Unit::SharedWrite,
            "llvm.load" | "rocdl.raw.ptr.buffer.load" => Unit::GlobalLoad,
            "llvm.inline_asm" if !has_result => Unit::Barrier,
            "rocdl.s.waitcnt" | "amdgpu.lds_barrier" | "llvm.fence" | "rocdl.s.barrier" => Unit::Barrier,
            _ if global || !has_result => Unit::Effect,
            "rocdl.exp2" | "rocdl.rcp" | "llvm.intr.sqrt" | "arith.divf" => Unit::Vector(TRANSCENDENTAL_TURNS),
            "arith.addf" | "arith.subf" | "arith.mulf" | "llvm.intr.fma" | "arith.select" | "arith.sitofp" => {
                Unit::Vector(1)
            }
            // The test for NaN of a rounding. Any other comparison stays with the select that takes its mask.
            "arith.cmpf" if op.operand(0).ok() == op.operand(1).ok() => Unit::Vector(1),
            "arith.maxnumf" | "arith.minnumf" | "arith.extf" | "llvm.call_intrinsic" => Unit::Vector(1),
            "arith.truncf" if brains && !self.program.target.packed_rounding => Unit::Vector(ROUNDING_TURNS),
            // These two end the FMAs that round to `f16`, and decide where those go.
            "arith.truncf" | "vector.from_elements" if half || halves => Unit::Vector(0),
            "arith.truncf" | "vector.from_elements" if brains || shorts => Unit::Vector(1),
            "rocdl.ds_bpermute" | "rocdl.ds_swizzle" => Unit::Shuffle,
            "llvm.inline_asm" => Unit::Free,
            name if ["arith.", "vector.", "llvm.intr.", "llvm.mlir.", "llvm.extractvalue"]
                .iter()
                .any(|pure| name.starts_with(pure)) =>
            {
                Unit::Free
            }
            _ => Unit::Effect,
        }
    }
}

/// LLVM makes one FMA of a sum and a product that nothing else takes, so such a product costs nothing.
fn free_fused_products(nodes: &mut [Node], is_product: impl Fn(usize) -> bool, is_sum: impl Fn(usize) -> bool) {
    let mut uses: Vec<_> = nodes.iter().map(|node| node.makes.len()).collect();
    nodes.iter().flat_map(|node| &node.operands).for_each(|operand| uses[*operand] += 1);
    for sum in (0..nodes.len()).filter(|node| is_sum(*node)) {
        if let Some(product) = nodes[sum].operands.iter().copied().find(|term| is_product(*term) && uses[*term] == 1) {
            nodes[product].unit = Unit::Free;
        }
    }
}

fn works_on_bits(op: &Instruction) -> bool {
    let name = op.name();
    matches!(name.as_string_ref().as_str(), Ok("arith.addi" | "arith.andi" | "arith.shrsi" | "arith.remui"))
}

fn append<'c>(op: &mut Instruction<'c>, last: &mut OperationRef<'c, 'c>) {
    op.move_after(*last);
    *last = last.next_in_block().expect("it has just moved there");
}
