//! Gathers the jobs of a backward kernel into subkernels, each of which has its own grid and loops.
//!
//! ```text
//! temporary = sum(grad_out × out, DV)
//! ──────────────────────────────────────────────────────────
//! for _ in reduction(N).visible(mask) { grad_q += .. }
//! ──────────────────────────────────────────────────────────
//! for _ in reduction(M).visible(mask) { grad_k += ..; grad_v += .. }
//! ```

use super::chunks::Cut;
use super::emit::Emitter;
use super::extents::Extents;
use super::graph::{Graph, Node};
use super::jobs::Job;
use super::places::Places;
use super::{one_pass, temporaries};
use crate::constraints::Settings;
use crate::ir::{self, Dim, Param, Signature, WriteMode};
use crate::tiling::subkernel_clocks;
use crate::{Error, Location, Result, Target};
use std::collections::BTreeSet;

/// A backward kernel, before the lengths of a launch have decided its subkernels.
#[derive(Debug)]
pub struct Backward {
    pub(super) graph: Graph,
    pub(super) jobs: Vec<Job>,
    /// The graph's tensors and scalars that are the kernel's arguments, in order.
    pub(super) arguments: Vec<Param>,
    pub(super) signature: Signature,
    /// The tensors of the outputs' gradients.
    pub(super) gradients: Vec<Param>,
    /// The forward kernel's arguments and dims.
    pub(super) forward: Signature,
    pub(super) looped: Vec<Dim>,
    pub(super) cuts: Vec<Cut>,
    pub(super) visible: BTreeSet<Node>,
    pub(super) location: Location,
}

/// What decides which jobs can share a subkernel.
struct Outline {
    reads: BTreeSet<Param>,
    writes: Param,
    /// Whether it stores within the limits. Two such jobs on one tensor go to different elements.
    is_plain_store: bool,
    products: BTreeSet<Node>,
    /// The long dims that it sums over, and those that it writes along.
    summed: BTreeSet<Dim>,
    written: BTreeSet<Dim>,
    all: Vec<Dim>,
    /// Whether its only long sum is a product, which gets a loop that carries it.
    has_one_loop: bool,
}

impl Backward {
    /// The kernel with no constraints, where no length is known.
    pub fn for_any_lengths(&self) -> Result<ir::Kernel> {
        self.arranged(None, &vec![None; self.signature.dims.len()])
    }

    /// Whether no read needs atomic adds.
    pub fn can_be_deterministic(&self) -> bool {
        self.jobs.iter().all(|job| check_order(&self.graph, job).is_ok())
    }

    /// The kernel for these constraints. `lengths` has each dim's length where the code may depend on it. Where the
    /// constraints leave it open and adds are asynchronous, the cost model says whether one pass is worth its adds.
    pub fn fastest(&self, settings: &Settings, target: Target, lengths: &[Option<u32>]) -> Result<ir::Kernel> {
        let plain = self.arranged(settings.deterministic, lengths)?;
        if settings.deterministic.is_some() || !target.description().tma {
            return Ok(plain);
        }
        let clocks = |kernel: &ir::Kernel| subkernel_clocks(kernel, settings, target, lengths);
        let one_pass = self.arranged(Some(false), lengths)?;
        let gains = one_pass.subkernels.len() != plain.subkernels.len() && clocks(&one_pass) < clocks(&plain);
        Ok(if gains { one_pass } else { plain })
    }

    /// The kernel under this value of the constraint `deterministic`. With none, it has only the atomics that it must.
    fn arranged(&self, deterministic: Option<bool>, lengths: &[Option<u32>]) -> Result<ir::Kernel> {
        let (mut graph, extents) =
            (self.graph.clone(), Extents { signature: &self.forward, looped: &self.looped, lengths });
        let mut jobs = temporaries::extracted(&mut graph, &extents, &self.gradients, &self.cuts, self.jobs.clone());
        match deterministic {
            Some(true) => jobs.iter().try_for_each(|job| check_order(&graph, job))?,
            Some(false) => jobs = with_a_rider(&mut graph, &extents, jobs),
            None => {}
        }
        let temporaries = jobs.iter().map(|job| job.place.param).filter(|param| !self.arguments.contains(param));
        let params = [self.arguments.clone(), Vec::from_iter(BTreeSet::from_iter(temporaries))].concat();
        let mut kernel = ir::Kernel::empty(self.signature.clone(), self.location);
        for group in groups(&graph, &extents, &jobs) {
            let jobs: Vec<_> = group.into_iter().map(|job| jobs[job].clone()).collect();
            let mut signature = self.signature.clone();
            signature.name = format!("{}_{}", signature.name, kernel.subkernels.len());
            let declared = |param: &Param| ir::ParamInfo {
                output: jobs.iter().any(|job| job.place.param == *param),
                ..graph.param(*param).clone()
            };
            signature.params = params.iter().map(declared).collect();
            let loops = super::skipping::loops(&mut graph, &extents, &self.visible, &jobs);
            let mut emitter = Emitter::new(&graph, ir::Kernel::empty(signature, self.location), params.clone(), loops);
            emitter.jobs(&jobs);
            kernel.subkernels.push(emitter.finish()?);
        }
        Ok(kernel)
    }
}

fn check_order(graph: &Graph, job: &Job) -> Result<()> {
    if job.mode == WriteMode::Store || Places::new(graph).is_one_to_one(&job.place, graph.dims(job.value)) {
        return Ok(());
    }
    let error = Error::new("`deterministic` cannot be met: this may take an element more than once").at(job.location);
    Err(error.label("so its gradient is a sum of atomic adds, in any order").help("leave `deterministic` out"))
}

/// `jobs`, where one that has a subkernel to itself rides in another's loops if it can: see [`one_pass`].
fn with_a_rider(graph: &mut Graph, extents: &Extents, jobs: Vec<Job>) -> Vec<Job> {
    for group in groups(graph, extents, &jobs) {
        let [own] = group[..] else { continue };
        let Some(sum) = one_pass::only_sum(graph, extents, &jobs[own]).filter(|_| jobs[own].window.is_none()) else {
            continue;
        };
        // The job moves to the end.
        let outline = Outline::of(graph, extents, &jobs[own]);
        if jobs[own + 1..].iter().any(|later| Outline::of(graph, extents, later).must_follow(&outline)) {
            continue;
        }
        let (mut changed, mut all) = (graph.clone(), jobs.clone());
        let job = all.remove(own);
        let [clearing, rider, rest] = one_pass::in_parts(&mut changed, job, sum);
        let all = [vec![clearing], all, vec![rider, rest]].concat();
        if groups(&changed, extents, &all).iter().all(|group| !all[group[0]].rides) {
            *graph = changed;
            return all;
        }
    }
    jobs
}

/// The jobs of each subkernel, in the order in which those run.
fn groups(graph: &Graph, extents: &Extents, jobs: &[Job]) -> Vec<Vec<usize>> {
    let outlines: Vec<_> = jobs.iter().map(|job| Outline::of(graph, extents, job)).collect();
    let mut groups = Vec::<Vec<usize>>::new();
    for (job, outline) in outlines.iter().enumerate() {
        let must_follow = |earlier: &usize| outline.must_follow(&outlines[*earlier]);
        let first = groups.iter().rposition(|group| group.iter().any(must_follow)).map_or(0, |last| last + 1);
        let limits = |job: &Job| (job.ignores_limits, job.window);
        let goes_with = if jobs[job].rides { Outline::can_ride_with } else { Outline::goes_with };
        let suits =
            |other: &usize| limits(&jobs[job]) == limits(&jobs[*other]) && goes_with(outline, &outlines[*other]);
        match groups[first..].iter_mut().find(|group| group.iter().all(suits)) {
            Some(group) => group.push(job),
            None => groups.push(vec![job]),
        }
    }
    groups
}

impl Outline {
    fn of(graph: &Graph, extents: &Extents, job: &Job) -> Self {
        let nodes = graph.reach(job.nodes(), |_| false);
        Self {
            reads: job.reads(graph),
            writes: job.place.param,
            is_plain_store: job.mode == WriteMode::Store && !job.ignores_limits,
            products: nodes.iter().copied().filter(|node| graph.is_product(*node)).collect(),
            summed: nodes.iter().flat_map(|node| extents.long(&graph.summed(*node))).collect(),
            written: extents.long(graph.dims(job.value)).into_iter().collect(),
            all: graph.dims_of(nodes),
            has_one_loop: one_pass::only_sum(graph, extents, job).is_some(),
        }
    }

    /// Whether the result depends on its coming after `earlier`.
    fn must_follow(&self, earlier: &Self) -> bool {
        self.reads.contains(&earlier.writes)
            || earlier.reads.contains(&self.writes)
            || self.writes == earlier.writes && !(self.is_plain_store && earlier.is_plain_store)
    }

    /// Whether the workgroups of `host` share out the dims that it sums over, and loop over the others that it has.
    fn can_ride_with(&self, host: &Self) -> bool {
        host.has_one_loop
            && !self.products.is_disjoint(&host.products)
            && self.summed.is_subset(&host.written)
            && &self.summed | &self.written == &host.summed | &host.written
    }

    /// Jobs with products share a subkernel if they share a product and their loops. Others do if they have the same dims.
    fn goes_with(&self, other: &Self) -> bool {
        if self.products.is_empty() && other.products.is_empty() {
            return self.all == other.all;
        }
        !self.products.is_disjoint(&other.products) && (&self.summed, &self.written) == (&other.summed, &other.written)
    }
}
