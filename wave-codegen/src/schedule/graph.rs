//! The dependences among the operations of one block.

use crate::program::{Block, BufferId, Copier, Kind, Loop, Op, Program, RingId, Value};
use std::collections::{HashMap, HashSet};

/// An operation, by its place in the block.
pub(super) type Node = usize;

pub(super) struct Graph<'a> {
    pub program: &'a Program,
    pub block: &'a Block,
    /// The loop whose body the block is.
    pub loop_: Option<Loop<'a>>,
    /// For each node, the values that it or anything inside it uses.
    pub uses: Vec<Vec<Value>>,
    /// For each node, those of the same step that must start before it.
    pub needs: Vec<Vec<Node>>,
    /// For each node, those that use its results.
    pub users: Vec<Vec<Node>>,
    /// For each node, whether it has an effect, or reads what an effect may change. Such nodes keep their order.
    pub ordered: Vec<bool>,
    use_counts: HashMap<Value, usize>,
}

impl<'a> Graph<'a> {
    pub fn new(program: &'a Program, block: &'a Block, loop_: Option<Loop<'a>>) -> Self {
        let mut written = HashSet::new();
        block.walk(&mut |op| written.extend(written_buffers(program, op)));
        // A ring's own waits order its writes and reads.
        written.retain(|buffer| program.ring_of(*buffer).is_none());
        let reads_written = |op: &Op| buffers(program, &op.operands).any(|buffer| written.contains(&buffer));
        let is_ordered = |op: &Op| match op.kind {
            Kind::RingWait(_) | Kind::Slot(_) => false,
            Kind::Product(_) | Kind::LoadShared | Kind::Gather(_) => reads_written(op),
            _ => !program.is_pure(&op.kind),
        };
        let ordered: Vec<_> = block.ops.iter().map(is_ordered).collect();
        let uses: Vec<_> = block.ops.iter().map(Op::uses).collect();

        let mut makers = HashMap::new();
        let mut users = vec![Vec::new(); block.ops.len()];
        let mut needs = Vec::new();
        let mut last_ordered = None;
        for (node, op) in block.ops.iter().enumerate() {
            let mut earlier: Vec<Node> = uses[node].iter().filter_map(|value| makers.get(value)).copied().collect();
            earlier.sort();
            earlier.dedup();
            earlier.iter().for_each(|maker| users[*maker].push(node));
            if ordered[node] {
                earlier.extend(last_ordered.replace(node));
            }
            if let Kind::RingWait(ring) = op.kind {
                earlier.extend(block.ops[..node].iter().position(|op| op.kind == Kind::RingPublish(ring)));
                earlier.extend(block.ops[..node].iter().rposition(|before| before.kind == op.kind));
            }
            needs.push(earlier);
            makers.extend(op.results.iter().map(|result| (*result, node)));
        }
        Self { program, block, loop_, uses, needs, users, ordered, use_counts: block.use_counts() }
    }

    pub fn nodes(&self) -> std::ops::Range<Node> {
        0..self.block.ops.len()
    }

    pub fn op(&self, node: Node) -> &'a Op {
        &self.block.ops[node]
    }

    pub fn is_wgmma(&self, node: Node) -> bool {
        self.op(node).is_asynchronous_product()
    }

    /// Whether it reads a tile from shared memory for vector work alone.
    pub fn is_streamed(&self, node: Node) -> bool {
        let is_map = |user: &Node| matches!(self.op(*user).kind, Kind::Map(_));
        self.op(node).kind == Kind::LoadShared && !self.ordered[node] && self.users[node].iter().all(is_map)
    }

    /// Whether `node` works element by element on more than a row.
    pub fn is_vector_work(&self, node: Node) -> bool {
        matches!(self.op(node).kind, Kind::Map(_)) && self.program.shape(self.op(node).result()).len() > 1
    }

    /// The ring that `node` waits for, if it is such a wait.
    pub fn ring(&self, node: Node) -> Option<RingId> {
        if let Kind::RingWait(ring) = self.op(node).kind { Some(ring) } else { None }
    }

    /// Whether `node` waits for a tile that the computing waves hand to each other.
    pub fn awaits_handover(&self, node: Node) -> bool {
        self.ring(node).is_some_and(|ring| self.program.rings[ring].copier == Copier::Handover)
    }

    /// Whether `node` accesses shared or global memory in a way that may need the workgroup's barrier.
    pub fn may_need_barrier(&self, node: Node) -> bool {
        let op = self.op(node);
        let orders_itself = match op.kind {
            Kind::RingAcquire(_) | Kind::RingPublish(_) | Kind::StoreBulk(..) => true,
            Kind::StoreShared => buffers(self.program, &op.operands).all(|it| self.program.ring_of(it).is_some()),
            _ => false,
        };
        self.ordered[node] && !orders_itself
    }

    pub fn use_count(&self, value: Value) -> usize {
        self.use_counts.get(&value).copied().unwrap_or(0)
    }

    /// The name under which the next step finds `value`.
    pub fn carried_as(&self, value: Value) -> Option<Value> {
        let loop_ = self.loop_?;
        loop_.yields().iter().position(|yielded| *yielded == value).map(|i| loop_.carried()[i])
    }

    /// The left input of a product, if that is in registers.
    pub fn register_input(&self, product: Node) -> Option<Value> {
        Some(self.op(product).operands[0]).filter(|left| self.program.buffer(*left).is_none())
    }

    /// Whether `node` writes the registers from which `product` takes its left input, perhaps under another name.
    pub fn makes_register_input(&self, node: Node, product: Node) -> bool {
        let renames = |user: &Node| matches!(self.op(*user).kind, Kind::Retag | Kind::Broadcast | Kind::Repeat(_));
        self.register_input(product).is_some_and(|input| self.op(node).results.contains(&input))
            || self.users[node].iter().any(|user| renames(user) && self.makes_register_input(*user, product))
    }

    /// Whether `later` can add to `sum` while `earlier` is still computing it. The hardware keeps two `wgmma` of one
    /// shape in order.
    pub fn continues(&self, earlier: Node, sum: Value, later: Node) -> bool {
        let (Kind::Product(first), Kind::Product(second)) = (&self.op(earlier).kind, &self.op(later).kind) else {
            return false;
        };
        let one_instruction_wide =
            self.program.shape(sum).iter().all(|dim| self.program.extent(*dim) <= self.program.widest_wgmma());
        let same_shape = first.instruction == second.instruction && first.acc == second.acc && one_instruction_wide;
        self.op(later).operands[2] == sum && self.use_count(sum) == 1 && (earlier == later || same_shape)
    }

    /// Whether `writer` writes a buffer that `product` reads.
    pub fn overwrites(&self, writer: Node, product: Node) -> bool {
        let is_read = |buffer| buffers(self.program, &self.op(product).operands).any(|read| read == buffer);
        written_buffers(self.program, self.op(writer)).filter(|it| self.program.ring_of(*it).is_none()).any(is_read)
    }

    /// Whether `node` is a `wgmma` whose result only goes on to the next step, perhaps through further such products.
    pub fn is_sink(&self, node: Node) -> bool {
        if !self.is_wgmma(node) || self.ordered[node] || self.use_count(self.op(node).result()) != 1 {
            return false;
        }
        let sum = self.op(node).result();
        match (self.carried_as(sum), &self.users[node][..]) {
            (Some(carried), _) => self.use_count(carried) > 0 && !self.block.yields.contains(&carried),
            (None, &[next]) => self.continues(node, sum, next) && self.is_sink(next),
            _ => false,
        }
    }
}

fn buffers<'a>(program: &'a Program, values: &'a [Value]) -> impl Iterator<Item = BufferId> + 'a {
    values.iter().filter_map(|value| program.buffer(*value))
}

fn written_buffers<'a>(program: &'a Program, op: &'a Op) -> impl Iterator<Item = BufferId> + 'a {
    buffers(program, if op.kind.writes_shared() { &op.operands } else { &[] })
}
