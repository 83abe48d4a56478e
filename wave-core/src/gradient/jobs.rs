//! Turns the shares of the gradients into *jobs*, each of which writes one node to one place.
//!
//! Where an input's reads take each element once, their shares are simply stored. Otherwise they are added up in a wide
//! tensor that starts at zero.

use super::algebra::wide;
use super::graph::{Graph, Kind, Node, Place, is_within, union};
use super::places::Places;
use super::reverse::Share;
use crate::Location;
use crate::ir::{Dim, MapOp, Param, WriteMode};
use std::collections::BTreeSet;

#[derive(Clone, Debug)]
pub(super) struct Job {
    pub place: Place,
    /// It has every dim along which the write happens.
    pub value: Node,
    pub mode: WriteMode,
    /// Whether it is about all of a tensor, whatever limits the kernel has.
    pub ignores_limits: bool,
    /// A further limit of its own: a dim, and a scalar length.
    pub window: Option<(Dim, Node)>,
    /// Whether it happens in each step of the loops of other jobs, with the part of its sum that the workgroup has.
    pub rides: bool,
    pub location: Location,
}

impl Job {
    pub fn new(graph: &mut Graph, place: Place, value: Node, mode: WriteMode) -> Self {
        let value = graph.broadcast(value, &graph.dims_of(place.operands()));
        Self { place, value, mode, ignores_limits: false, window: None, rides: false, location: graph.location }
    }

    /// Stores what `value` makes of each element's place to all of `param`.
    pub fn filling(graph: &mut Graph, param: Param, value: impl FnOnce(&mut Graph, Vec<Node>) -> Node) -> Self {
        let axes = graph.param(param).axes.clone().unwrap_or_default();
        let indices: Vec<_> = axes.into_iter().map(|dim| graph.index(dim)).collect();
        let value = value(graph, indices.clone());
        Self { ignores_limits: true, ..Self::new(graph, Place { param, indices, mask: None }, value, WriteMode::Store) }
    }

    pub fn zeroing(graph: &mut Graph, param: Param) -> Self {
        Self::filling(graph, param, |graph, _| graph.number(graph.param(param).dtype, 0.0))
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> + '_ {
        self.place.operands().chain([self.value])
    }

    /// The tensors that it reads, also for the lengths of limits.
    pub fn reads(&self, graph: &Graph) -> BTreeSet<Param> {
        let nodes = graph.reach(self.nodes().chain(graph.limit_lengths().filter(|_| !self.ignores_limits)), |_| false);
        nodes.into_iter().filter_map(|node| graph.tensor_of(node)).collect()
    }

    pub fn nodes_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        self.place.operands_mut().chain([&mut self.value])
    }
}

/// The jobs that leave the sum of `shares` in `gradient`, in order.
pub(super) fn of_gradient(graph: &mut Graph, gradient: Param, shares: Vec<Share>) -> Vec<Job> {
    let mut shares = with_picks_merged(graph, shares);
    shares.iter_mut().for_each(|share| share.place.param = gradient);
    let (dtype, mut places) = (graph.param(gradient).dtype, Places::new(graph));
    let are_stored = shares.iter().enumerate().all(|(i, share)| {
        places.is_one_to_one(&share.place, &union(share.dims.clone(), share.term.pending.clone()))
            && shares[..i].iter().all(|earlier| places.are_apart(&earlier.place, &share.place))
    });
    let are_all = are_stored && places.fill_their_tensor(&Vec::from_iter(shares.iter().map(|share| &share.place)));

    let axes = graph.param(gradient).axes.clone().unwrap_or_default();
    let sum = match are_stored || dtype == wide(dtype) {
        true => gradient,
        false => graph.add_tensor(format!("sum_of_{}", graph.param(gradient).name), wide(dtype), axes),
    };
    let mut jobs = Vec::from_iter((!are_all).then(|| Job::zeroing(graph, sum)));
    for Share { place, term, location, .. } in shares {
        graph.location = location;
        let whole = term.whole(graph);
        let value = graph.cast(whole, graph.param(sum).dtype);
        let value = graph.broadcast(value, &term.pending);
        let (mode, mask) = if are_stored { (WriteMode::Store, None) } else { (WriteMode::Add, graph.all(term.masks)) };
        jobs.push(Job::new(graph, Place { param: sum, mask, ..place }, value, mode));
    }
    jobs.extend((sum != gradient).then(|| {
        Job::filling(graph, gradient, |graph, indices| {
            let total = graph.read(Place { param: sum, indices, mask: None });
            graph.cast(total, dtype)
        })
    }));
    jobs
}

/// Adds up the shares that have one place. That of a read which picks from each row, as a label picks its logit, joins
/// that of a read of the whole rows.
fn with_picks_merged(graph: &mut Graph, mut shares: Vec<Share>) -> Vec<Share> {
    shares.sort_by_key(|share| plain_axes(graph, &share.place).contains(&None));
    let mut merged = Vec::<Share>::new();
    for share in shares {
        graph.location = share.location;
        let fits = |host: &Share| {
            host.term.pending == share.term.pending
                && (host.place == share.place && host.dims == share.dims || is_pick(graph, &share, host))
        };
        let Some(host) = merged.iter().position(fits).map(|i| &mut merged[i]) else {
            merged.push(share);
            continue;
        };
        let mut term = share.term;
        for (own, picked) in host.place.indices.iter().zip(&share.place.indices).filter(|(own, picked)| own != picked) {
            let is_picked = graph.compare(MapOp::Eq, *own, *picked);
            term = term.only_where(graph, is_picked);
        }
        host.term = host.term.clone().plus(graph, term);
    }
    merged
}

fn is_pick(graph: &Graph, share: &Share, host: &Share) -> bool {
    let Some(axes) = plain_axes(graph, &host.place).into_iter().collect::<Option<Vec<_>>>() else { return false };
    let common = axes.iter().zip(plain_axes(graph, &share.place)).filter(|(own, other)| Some(**own) == *other);
    let common: Vec<_> = common.map(|(dim, _)| *dim).collect();
    is_within(&share.dims, &common) && is_within(&host.dims, &axes) && axes.iter().all(|dim| !graph.is_limited(*dim))
}

/// For each axis, its dim, if the index is simply that dim's.
fn plain_axes(graph: &Graph, place: &Place) -> Vec<Option<Dim>> {
    let axes = graph.param(place.param).axes.iter().flatten().zip(&place.indices);
    axes.map(|(dim, index)| (*graph.kind(*index) == Kind::Index(*dim)).then_some(*dim)).collect()
}
