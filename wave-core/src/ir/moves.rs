//! Moves a rearranged tile between threads, where the trace has computed it again at great length.
//!
//! Computing again works at any size, but doubles the code with each link of a chain such as `x + x.gather(..)`. Moving
//! needs the rearranged dims to fit one tile. Only a launch knows that, so the trace keeps both ways.

use super::{Block, Dim, Kernel, OpKind, Value};

/// The most elements along the rearranged dims, if the kernel has no product, and if it has.
const LONGEST: [u64; 2] = [4096, 128];

/// A `Gather` that gives the same as the operation which defines `result`.
#[derive(Clone, Debug)]
pub struct Move {
    /// The rearranged tile.
    pub result: Value,
    /// The tile before.
    pub input: Value,
    /// As for [`OpKind::Gather`].
    pub indices: Vec<(Dim, Value)>,
}

impl Move {
    /// Every value that it names.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        [&mut self.result, &mut self.input].into_iter().chain(self.indices.iter_mut().map(|(_, index)| index))
    }
}

impl Kernel {
    /// The kernel with all its moves made, if it has any, and if the dims that have these `lengths` are short enough.
    pub fn with_moves(&self, lengths: &[Option<u32>]) -> Option<Self> {
        let has_product = self.body.ops.iter().any(|op| op.contains(|kind| matches!(kind, OpKind::Mma { .. })));
        let fits = |it: &Move| {
            let count = it.indices.iter().try_fold(1u64, |all, (dim, _)| all.checked_mul(lengths[dim.index()]?.into()));
            count.is_some_and(|count| count <= LONGEST[usize::from(has_product)])
        };
        if self.moves.is_empty() || !self.moves.iter().all(fits) {
            return None;
        }
        let mut kernel = Self { moves: vec![], ..self.clone() };
        make_moves(&mut kernel.body, &self.moves);
        kernel.body.drop_unused(&mut vec![false; kernel.values.len()]);
        Some(kernel)
    }
}

fn make_moves(block: &mut Block, moves: &[Move]) {
    for op in &mut block.ops {
        if let Some(Move { input, indices, .. }) = moves.iter().find(|it| op.results == [it.result]) {
            op.kind = OpKind::Gather { input: *input, indices: indices.clone() };
        }
        op.kind.blocks_mut().into_iter().for_each(|inner| make_moves(inner, moves));
    }
}
