//! Finds what makes the loops of one workgroup longer than those of another.

use std::collections::HashSet;
use wave_core::ir::{Dim, Kernel, MapOp, OpKind, Range};

/// What the lengths of a kernel's loops depend on.
#[derive(Default)]
pub(super) struct Unevenness {
    /// The place along these dims.
    pub dims: Vec<Dim>,
    /// Those along which they may grow. Along the others they shrink, as a causal loop over the queries does along the keys.
    pub growing: Vec<Dim>,
    /// Whether both ends of a loop move with the tile, as in a sliding window. Most loops are then alike, and a few short.
    pub is_band: bool,
    /// The contents of a tensor, so that no order of the work is known to be fair.
    pub data: bool,
}

impl Unevenness {
    pub fn of(kernel: &Kernel) -> Self {
        let (mut found, mut bounds, mut looped, definitions) = (Self::default(), vec![], vec![], kernel.definitions());
        kernel.body.walk(&mut |op| {
            let OpKind::Loop(l) = &op.kind else { return };
            looped.extend(l.range.dim());
            match l.range {
                Range::Tiles { visible, .. } => bounds.extend(visible),
                Range::Counted { start, end, .. } => bounds.extend([start, end]),
                Range::Tile { .. } => {}
                Range::While => found.data = true,
            }
        });
        kernel.body.walk(&mut |op| match op.kind {
            OpKind::Limit { dim, len } if looped.contains(&dim) => bounds.push(len),
            // Some of its workgroups find no tile. Resident ones would drift apart, and no longer share reads in L2.
            OpKind::Segment { .. } => found.data = true,
            _ => {}
        });
        // Each value comes with whether more of it makes a loop longer.
        let (mut open, mut seen) = (Vec::from_iter(bounds.into_iter().map(|bound| (bound, true))), HashSet::new());
        while let Some((value, lengthens)) = open.pop() {
            let Some(&kind) = definitions.get(&value).filter(|_| seen.insert((value, lengthens))) else { continue };
            match kind {
                &OpKind::Index(dim) | &OpKind::TileStart(dim) => {
                    found.dims.push(dim);
                    found.growing.extend(lengthens.then_some(dim));
                }
                OpKind::Read { .. } => found.data = true,
                OpKind::Map(MapOp::Le | MapOp::Lt, pair) => open.extend([(pair[0], !lengthens), (pair[1], lengthens)]),
                OpKind::Map(MapOp::Sub, pair) => open.extend([(pair[0], lengthens), (pair[1], !lengthens)]),
                _ => {
                    let yields = kind.blocks().into_iter().flat_map(|block| block.yields.clone());
                    open.extend(kind.operands().into_iter().chain(yields).map(|operand| (operand, lengthens)));
                }
            }
        }
        let mut shrinking =
            seen.iter().filter(|(_, lengthens)| !lengthens).filter_map(|(value, _)| definitions.get(value));
        found.is_band = shrinking
            .any(|kind| matches!(kind, OpKind::Index(dim) if found.growing.contains(dim) && !looped.contains(dim)));
        found
    }
}
