//! Decides between which two matrix instructions each other instruction of a step goes.
//!
//! The matrix instructions keep their order, and *gap* `i` is the time before the `i`th. A read of a fragment goes as late
//! as its latency allows, since it takes registers. Stores and loads are spaced evenly between their barriers, so that no
//! queue fills. Vector work is spread as evenly as its deadlines allow, the most urgent first.

use std::collections::HashMap;

/// What an instruction occupies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unit {
    Matrix,
    /// The vector unit, for this many turns. A turn is the time of one plain instruction.
    Vector(u32),
    /// Little or nothing, as for an address or a new name of some registers. It goes right before its first use.
    Free,
    /// An exchange between lanes.
    Shuffle,
    SharedRead,
    SharedWrite,
    GlobalLoad,
    /// A load into shared memory, which the next step waits for.
    DirectLoad,
    /// Anything else that has an effect.
    Effect,
    Barrier,
}

pub(super) struct Node {
    pub unit: Unit,
    /// The earlier nodes whose results it takes.
    pub operands: Vec<usize>,
    /// The carried values that it takes, and those that it makes for the next step, by their places.
    pub takes: Vec<usize>,
    pub makes: Vec<usize>,
}

/// In turns: how far a read of shared memory runs ahead of its use, and how long any access to it takes at least.
const READ_AHEAD: u32 = 32;
const SHARED_LATENCY: u32 = 16;
/// The turns that LDS needs for a store of each wave.
const BETWEEN_STORES: u32 = 8;
/// The turns from a matrix instruction to a use of its result that needs no `s_nop`.
const RESULT_LATENCY: u32 = 16;
/// The turns of matrix work that should lie between a load and its use.
const LOAD_LATENCY: u32 = 112;
/// The turns of matrix work that follow a step's last barrier, and so cover the next step's first reads.
const AFTER_LAST_BARRIER: u32 = 32;

/// The nodes of each gap in order, each gap but the first led by the matrix instruction before it. One of those takes
/// `turns`.
pub(super) fn interleave(nodes: &[Node], turns: u32) -> Vec<Vec<usize>> {
    let mut step = Step::new(nodes, turns);
    step.pin_memory();
    step.fill()
}

struct Step<'a> {
    nodes: &'a [Node],
    turns: u32,
    /// For each node, its operands and what must come before it in memory.
    needs: Vec<Vec<usize>>,
    matrix: Vec<usize>,
    /// Whether this step does more with each node's result than to carry it on.
    is_used: Vec<bool>,
    /// The first gap that each node can have.
    earliest: Vec<usize>,
    /// The gap of each node that has a fixed one.
    pinned: Vec<Option<usize>>,
}

/// Whether each node's result reaches one whose unit is `wanted`, perhaps through free ones.
fn reaching(nodes: &[Node], wanted: impl Fn(Unit) -> bool) -> Vec<bool> {
    let mut reaches = vec![false; nodes.len()];
    for (i, node) in nodes.iter().enumerate().rev() {
        if wanted(node.unit) || node.unit == Unit::Free && reaches[i] {
            node.operands.iter().for_each(|operand| reaches[*operand] = true);
        }
    }
    reaches
}

/// For each load or vector instruction whose result is carried, the earlier nodes that use its result of the step before.
/// After them it can have the same registers.
fn last_step_users(nodes: &[Node]) -> Vec<Vec<usize>> {
    let mut makes: Vec<_> = nodes.iter().map(|node| node.makes.clone()).collect();
    for (i, node) in nodes.iter().enumerate().rev().filter(|(_, node)| node.unit == Unit::Free) {
        let own = makes[i].clone();
        node.operands.iter().for_each(|operand| makes[*operand].extend(&own));
    }
    let (mut takes, mut users) = (Vec::<Vec<usize>>::new(), HashMap::<usize, Vec<usize>>::new());
    let each = nodes.iter().enumerate().map(|(i, node)| {
        let renamed = node.operands.iter().filter(|operand| nodes[**operand].unit == Unit::Free);
        let mut own: Vec<_> = renamed.flat_map(|operand| &takes[*operand]).chain(&node.takes).copied().collect();
        own.sort();
        own.dedup();
        let made = makes[i].iter().filter(|_| matches!(node.unit, Unit::GlobalLoad | Unit::Vector(_)));
        let earlier = made.filter_map(|place| users.get(place)).flatten().copied().collect();
        if !matches!(node.unit, Unit::Free | Unit::GlobalLoad) {
            own.iter().for_each(|place| users.entry(*place).or_default().push(i));
        }
        takes.push(own);
        earlier
    });
    each.collect()
}

impl<'a> Step<'a> {
    /// A barrier stands between any two accesses that conflict, so reads need no order against writes.
    fn new(nodes: &'a [Node], turns: u32) -> Self {
        let (mut needs, mut earliest, mut matrix) = (Vec::new(), Vec::<usize>::new(), Vec::new());
        let mut pinned = vec![None; nodes.len()];
        let (mut barrier, mut since_barrier, mut last_write, mut last_global) = (None, Vec::new(), None, None);
        for ((i, node), mut own) in nodes.iter().enumerate().zip(last_step_users(nodes)) {
            own.extend(&node.operands);
            match node.unit {
                Unit::Barrier => own.extend(since_barrier.drain(..).chain(barrier.replace(i))),
                Unit::SharedWrite => own.extend(last_write.replace(i)),
                Unit::GlobalLoad | Unit::DirectLoad | Unit::Effect => own.extend(last_global.replace(i)),
                _ => {}
            }
            if !matches!(node.unit, Unit::Matrix | Unit::Vector(_) | Unit::Free | Unit::Shuffle | Unit::Barrier) {
                own.extend(barrier);
                since_barrier.push(i);
            }
            let mut first = own.iter().map(|need| earliest[*need]).max().unwrap_or(0);
            if node.unit == Unit::Matrix {
                pinned[i] = Some(matrix.len());
                matrix.push(i);
                first = matrix.len();
            }
            earliest.push(first);
            needs.push(own);
        }
        Self { nodes, turns, needs, matrix, is_used: reaching(nodes, |unit| unit != Unit::Free), earliest, pinned }
    }

    /// The gaps that `turns` take.
    fn gaps(&self, turns: u32) -> usize {
        turns.div_ceil(self.turns) as usize
    }

    /// The gaps that should lie between `node` and a `user`.
    fn latency(&self, node: usize, user: usize) -> usize {
        match (self.nodes[node].unit, self.nodes[user].unit) {
            (Unit::SharedRead | Unit::SharedWrite, Unit::Barrier) | (Unit::Shuffle, _) => self.gaps(SHARED_LATENCY),
            (Unit::SharedWrite, Unit::SharedWrite) => self.gaps(BETWEEN_STORES),
            (Unit::SharedRead, _) => self.gaps(READ_AHEAD),
            (Unit::GlobalLoad, _) if self.is_used[node] && self.nodes[user].operands.contains(&node) => {
                self.gaps(LOAD_LATENCY)
            }
            // A result cannot be read while it is being written, nor as soon as it is.
            (Unit::Matrix, _) => self.gaps(RESULT_LATENCY).max(2),
            (Unit::Vector(_), _) if self.nodes[user].unit == Unit::Matrix => 1,
            _ => 0,
        }
    }

    /// The last gap of each node that delays nothing. No two reads get the same, unless there are too many.
    fn latest(&self) -> Vec<usize> {
        let end = self.matrix.len();
        let mut latest = vec![end; self.nodes.len()];
        let reads = self.nodes.iter().filter(|node| node.unit == Unit::SharedRead).count();
        let mut taken = vec![false; end + 1];
        for (i, node) in self.nodes.iter().enumerate().rev() {
            latest[i] = match (self.pinned[i], node.unit) {
                (Some(gap), _) => gap,
                (_, Unit::Barrier) => latest[i].min(end.saturating_sub(self.gaps(AFTER_LAST_BARRIER))),
                (_, Unit::SharedRead) if reads <= end => (0..=latest[i]).rfind(|gap| !taken[*gap]).unwrap_or(0),
                _ => latest[i],
            };
            taken[latest[i]] |= node.unit == Unit::SharedRead;
            for &need in &self.needs[i] {
                latest[need] = latest[need].min(latest[i].saturating_sub(self.latency(need, i)));
            }
        }
        latest
    }

    /// Gives a gap to each barrier, store, load and read of a fragment, from one barrier to the next.
    fn pin_memory(&mut self) {
        let (latest, all) = (self.latest(), (0..self.nodes.len()).collect::<Vec<_>>());
        let is_fragment = reaching(self.nodes, |unit| unit == Unit::Matrix);
        let (nodes, mut start) = (self.nodes, 0);
        for stretch in all.split_inclusive(|i| nodes[*i].unit == Unit::Barrier) {
            let those = |units: &[Unit]| -> Vec<_> {
                stretch.iter().copied().filter(|i| units.contains(&nodes[*i].unit)).collect()
            };
            let queues = [those(&[Unit::SharedWrite]), those(&[Unit::GlobalLoad, Unit::DirectLoad, Unit::Effect])];
            let barrier = those(&[Unit::Barrier]).pop();
            let mut end = barrier.map_or(self.matrix.len(), |barrier| latest[barrier]).max(start);
            let mut done = start;
            for read in those(&[Unit::SharedRead]).into_iter().filter(|read| is_fragment[*read]) {
                done = done.max(self.pin(read, latest[read].max(start)) + self.gaps(SHARED_LATENCY));
            }
            // With nothing to store, the barrier only frees a slot, which cannot be too early.
            if queues[0].is_empty() && barrier.is_some() {
                end = end.min(done);
            }
            let room = (end - start).saturating_sub(self.gaps(SHARED_LATENCY));
            let room = if those(&[Unit::DirectLoad]).is_empty() { room } else { room / 2 };
            // Each load comes after the store that frees its registers.
            for (queue, lag) in queues.iter().zip([0, 1]) {
                let room = queue.last().map_or(0, |last| room.min(latest[*last].saturating_sub(start)));
                for (place, &access) in queue.iter().enumerate() {
                    let even = start + (2 * place + 1 + lag) * room / (2 * queue.len());
                    self.pin(access, even.min(latest[access]).max(start));
                }
            }
            start = barrier.map_or(end, |barrier| self.pin(barrier, end));
        }
    }

    /// Gives `node` this gap, or the first after it that it can have.
    fn pin(&mut self, node: usize, gap: usize) -> usize {
        let gap = self.needs[node].iter().filter_map(|need| self.pinned[*need]).fold(gap, usize::max);
        *self.pinned[node].insert(gap.max(self.earliest[node]))
    }

    /// Whether each node may go in any gap that has room. What only serves an access waits for that access, unless it
    /// is a conversion of several steps, which would hold the matrix unit up there.
    fn fillers(&self) -> Vec<bool> {
        let mut is_wanted: Vec<_> =
            self.earliest.iter().zip(self.nodes).map(|(gap, node)| *gap > 0 || !node.makes.is_empty()).collect();
        let mut depths = Vec::new();
        for node in self.nodes {
            let before = node.operands.iter().map(|operand| depths[*operand]).max().unwrap_or(0);
            depths.push(before + u32::from(matches!(node.unit, Unit::Vector(_))));
        }
        for (i, node) in self.nodes.iter().enumerate().rev() {
            let is_access = self.pinned[i].is_some() && node.unit != Unit::Matrix;
            if is_wanted[i] && !is_access || node.unit == Unit::SharedWrite && depths[i] > 1 {
                node.operands.iter().for_each(|operand| is_wanted[*operand] = true);
            }
        }
        (0..self.nodes.len())
            .map(|i| is_wanted[i] && self.pinned[i].is_none() && self.nodes[i].unit != Unit::Free)
            .collect()
    }

    fn cost(&self, node: usize) -> u32 {
        match self.nodes[node].unit {
            Unit::Vector(turns) => turns,
            Unit::Shuffle | Unit::SharedRead => 1,
            _ => 0,
        }
    }

    fn fill(&self) -> Vec<Vec<usize>> {
        let (latest, fillers) = (self.latest(), self.fillers());
        let mut waiting: Vec<_> = (0..self.nodes.len()).filter(|node| fillers[*node]).collect();
        // A slow instruction is hard to fit, so it goes first.
        waiting.sort_by_key(|node| (latest[*node], self.cost(*node) <= 1));
        let mut accesses = vec![Vec::new(); self.matrix.len() + 1];
        for node in (0..self.nodes.len()).filter(|node| self.nodes[*node].unit != Unit::Matrix) {
            self.pinned[node].into_iter().for_each(|gap| accesses[gap].push(node));
        }

        let mut order = Order { step: self, gaps: Vec::new(), placed: vec![None; self.nodes.len()] };
        let mut debt = 0;
        for (gap, accesses) in accesses.iter().enumerate() {
            order.gaps.push(Vec::new());
            if let Some(before) = gap.checked_sub(1) {
                order.place(self.matrix[before]);
            }
            accesses.iter().for_each(|access| order.place(*access));
            waiting.retain(|node| order.placed[*node].is_none());
            // No matrix instruction of this step is running yet in the first gap.
            let whole = if gap == 0 { 0 } else { self.room(gap, &waiting, &latest) };
            let mut room = whole.saturating_sub(debt);
            debt = debt.saturating_sub(whole);
            for &node in &waiting {
                // What is longer than any gap starts one, and the gaps that follow make up for it.
                if self.cost(node).min(whole.max(1)) <= room && order.is_ready(node) {
                    debt += self.cost(node).saturating_sub(room.max(self.turns));
                    room = room.saturating_sub(self.cost(node));
                    order.place(node);
                }
            }
            match self.matrix.get(gap) {
                Some(next) => self.needs[*next].iter().for_each(|need| order.place(*need)),
                None => (0..self.nodes.len()).for_each(|node| order.place(node)),
            }
        }
        order.gaps
    }

    /// The turns of vector work for this gap: the slowest steady pace that meets every deadline.
    fn room(&self, gap: usize, waiting: &[usize], latest: &[usize]) -> u32 {
        let mut due = 0;
        let paces = waiting.iter().map(|node| {
            due += self.cost(*node);
            due.div_ceil(latest[*node].saturating_sub(gap) as u32 + 1)
        });
        paces.max().unwrap_or(0)
    }
}

/// An order as far as it has been made.
struct Order<'a> {
    step: &'a Step<'a>,
    gaps: Vec<Vec<usize>>,
    /// The gap of each node that has one. For a matrix instruction it is the gap before.
    placed: Vec<Option<usize>>,
}

impl Order<'_> {
    /// Whether `node` could start now, and wait for nothing.
    fn is_ready(&self, node: usize) -> bool {
        let gap = self.gaps.len() - 1;
        let has_come = |need: &usize| match self.placed[*need] {
            Some(then) => then + self.step.latency(*need, node) <= gap,
            None => self.step.nodes[*need].unit == Unit::Free && self.is_ready(*need),
        };
        self.placed[node].is_none() && self.step.earliest[node] <= gap && self.step.needs[node].iter().all(has_come)
    }

    /// Appends `node`, after all that it needs.
    fn place(&mut self, node: usize) {
        let (gap, mut open, mut missing) = (self.gaps.len() - 1, vec![node], Vec::new());
        while let Some(node) = open.pop() {
            if self.placed[node].is_none() {
                self.placed[node] = Some(gap.saturating_sub(usize::from(self.step.nodes[node].unit == Unit::Matrix)));
                missing.push(node);
                open.extend(&self.step.needs[node]);
            }
        }
        missing.sort();
        self.gaps[gap].extend(missing);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a node: a letter for its unit, then its operands. The result has a word for each gap.
    fn check(step: &str, expected: &str) {
        let words: Vec<_> = step.split(' ').map(|word| word.split_at(1)).collect();
        let node = |(letter, operands): &(&str, &str)| Node {
            unit: match *letter {
                "M" => Unit::Matrix,
                "v" => Unit::Vector(1),
                "r" => Unit::SharedRead,
                "w" => Unit::SharedWrite,
                "l" => Unit::GlobalLoad,
                _ => Unit::Barrier,
            },
            operands: operands.split_terminator(',').map(|operand| operand.parse().unwrap()).collect(),
            takes: vec![],
            makes: if matches!(*letter, "v" | "l") { vec![0] } else { vec![] },
        };
        let gaps = interleave(&words.iter().map(node).collect::<Vec<_>>(), 16);
        let spelt: Vec<String> = gaps.iter().map(|gap| gap.iter().map(|node| words[*node].0).collect()).collect();
        assert_eq!(spelt.join(" ").trim(), expected);
    }

    #[test]
    fn vector_work_is_spread_evenly() {
        check("M M M M v v v v v v v v", "Mvv Mvv Mvv Mvv");
    }

    #[test]
    fn vector_work_waits_for_its_product() {
        check("M M M M M v1 v5", "M M Mv Mv M");
    }

    #[test]
    fn a_read_comes_just_in_time() {
        check("r M M M M M0", "M Mr M M M");
    }

    #[test]
    fn products_run_on_past_the_barriers_around_a_store() {
        check("r M0 M M M M M M M M M | w w l l |", "r M| Mw M Ml Mw M Ml M| M M");
    }
}
