//! Keeps a temporary tensor that outgrows all the arguments, as the gradient of a layer's logits does, from being in
//! memory all at once. The jobs that write and read it run once for each of several chunks of one dim.
//!
//! ```text
//! for each chunk of V {
//!     temporary = grad_logits, in the chunk
//!     grad_weight in the chunk = product(temporary, x) over R
//!     total += product(temporary, weight) over the chunk
//! }
//! grad_x = total
//! ```

use super::extents::Extents;
use super::graph::{Graph, Kind, Node, is_within};
use super::jobs::Job;
use crate::DType;
use crate::ir::{Dim, Expr, MapOp, Param, ReduceOp, WriteMode};
use std::collections::{BTreeSet, HashMap};

const CHUNKS: u32 = 8;
/// A chunk's length is a multiple of this, so that it has whole tiles.
const GRAIN: i64 = 256;
/// A temporary with no more elements than this stays whole.
const SMALL: u64 = 1 << 24;

/// A dim that may be cut, and the dim whose length is that of a chunk.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    pub dim: Dim,
    chunk: Dim,
}

impl Cut {
    /// Adds the chunk's dim to the signature.
    pub fn declare(graph: &mut Graph, dim: Dim) -> Self {
        let (chunk, round) = (Dim(graph.signature.dims.len() as u32), i64::from(CHUNKS) * GRAIN);
        let grains = Expr::Len(dim).with(MapOp::Add, Expr::int(round - 1)).with(MapOp::Div, Expr::int(round));
        graph.signature.dims.push(format!("{}#chunk", graph.dim_name(dim)));
        graph.signature.equations.push((chunk, grains.with(MapOp::Mul, Expr::int(GRAIN))));
        Self { dim, chunk }
    }

    /// Whether a temporary with these dims is worth cutting.
    pub fn suits(self, graph: &Graph, extents: &Extents, dims: &[Dim]) -> bool {
        let elements =
            dims.iter().try_fold(1u64, |all, dim| Some(all.saturating_mul(extents.lengths[dim.index()]?.into())));
        let mut tensors = extents.signature.params.iter().filter_map(|param| param.axes.as_ref());
        dims.contains(&self.dim)
            && !graph.is_limited(self.dim)
            && !graph.is_pinned(self.dim)
            && elements.is_none_or(|count| count > SMALL)
            && !tensors.any(|axes| is_within(&extents.long(dims), axes))
    }

    /// `jobs`, with those that touch the `large` temporaries in chunks, unless one needs the whole dim at once.
    pub fn apply(self, graph: &mut Graph, jobs: &[Job], large: &BTreeSet<Param>) -> Option<Vec<Job>> {
        let (mut before, mut cut, mut after) = (Vec::new(), Vec::<&Job>::new(), Vec::<Job>::new());
        for job in jobs {
            let touched: BTreeSet<_> = job.reads(graph).into_iter().chain([job.place.param]).collect();
            let follows = |earlier: &Job| touched.contains(&earlier.place.param);
            if !touched.is_disjoint(large) {
                let needs_a_total =
                    cut.iter().any(|it| !large.contains(&it.place.param) && job.reads(graph).contains(&it.place.param));
                (self.can_cut(graph, job) && !needs_a_total && !after.iter().any(follows)).then(|| cut.push(job))?;
            } else if cut.iter().any(|earlier| follows(earlier)) || after.iter().any(follows) {
                after.push(job.clone());
            } else {
                before.push(job.clone());
            }
        }
        for param in large {
            let axes = graph.signature.params[param.index()].axes.iter_mut().flatten();
            axes.filter(|axis| **axis == self.dim).for_each(|axis| *axis = self.chunk);
        }
        let chunks: Vec<_> = (0..CHUNKS).flat_map(|number| self.in_chunk(graph, &cut, large, number)).collect();
        Some([before, chunks, after].concat())
    }

    /// Whether `job` works on each index of the dim apart, or only sums over them all.
    fn can_cut(self, graph: &Graph, job: &Job) -> bool {
        let spans = |node: &Node| {
            graph.summed(*node).contains(&self.dim)
                || matches!(graph.kind(*node), Kind::Cumsum(_, dim) if *dim == self.dim)
        };
        let adds = matches!(graph.kind(job.value), Kind::Product(..) | Kind::Reduce(ReduceOp::Sum, _));
        match Vec::from_iter(graph.reach(job.nodes(), |_| false).into_iter().filter(spans))[..] {
            [] => graph.dims(job.value).contains(&self.dim),
            [sum] => sum == job.value && adds && matches!(graph.dtype(sum), DType::F32 | DType::F64),
            _ => false,
        }
    }

    fn in_chunk(self, graph: &mut Graph, jobs: &[&Job], large: &BTreeSet<Param>, number: u32) -> Vec<Job> {
        let (size, count) = (graph.full_len(self.chunk), graph.number(DType::I32, number.into()));
        let (start, len, within) =
            (graph.apply(MapOp::Mul, &[size, count]), graph.full_len(self.dim), graph.index(self.dim));
        let rest = graph.apply(MapOp::Sub, &[len, start]);
        let len = graph.apply(MapOp::Min, &[rest, size]);

        let roots: Vec<_> = jobs.iter().flat_map(|job| job.nodes()).collect();
        let is_large = |node: &Node| graph.tensor_of(*node).is_some_and(|tensor| large.contains(&tensor));
        let mut moved: HashMap<_, _> =
            graph.reach(roots.clone(), |_| false).into_iter().filter(is_large).map(|it| (it, it)).collect();
        moved.insert(within, graph.apply(MapOp::Add, &[within, start]));
        graph.rewrite(roots, &mut moved);
        let in_chunk = |job: &&Job| {
            let mut own = Job { window: Some((self.dim, len)), value: moved[&job.value], ..(*job).clone() };
            if !large.contains(&job.place.param) {
                own.place.operands_mut().for_each(|node| *node = moved[node]);
            }
            let continues_a_sum = number > 0 && !graph.dims(job.value).contains(&self.dim);
            Job { mode: if continues_a_sum { WriteMode::Add } else { job.mode }, ..own }
        };
        jobs.iter().map(in_chunk).collect()
    }
}
