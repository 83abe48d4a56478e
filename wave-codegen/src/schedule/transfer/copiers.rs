//! Finds the tiles that the producer should fetch, and picks the copier of each.

use super::reach;
use crate::passes::Attempt;
use crate::program::{
    Access, Block, Copier, Dim, Kind, Op, OpId, Place, Program, SharedLayout, VECTOR_BYTES, Value, prune,
};
use crate::schedule::tma::{self, Unsuited};
use std::collections::{HashMap, HashSet};
use wave_core::Location;
use wave_core::target::GROUP_WAVES;

/// The most bytes of one tile that pass through the producer's registers: 32 registers in each of its threads.
const THROUGH_REGISTERS: u64 = 16 << 10;
/// A tile with fewer elements is as well fetched into registers a step ahead.
const FEWEST_ELEMENTS: u64 = 32;

/// One tile's way from a tensor to shared memory.
pub(super) struct Transfer<'a> {
    /// The operation that makes the tile in registers.
    pub source: &'a Op,
    /// The tile in shared memory.
    pub slot: Value,
    pub copier: Copier,
    /// For TMA, the box, and whether the workgroups of a cluster all want the same.
    pub boxed: Option<(Access, bool)>,
    /// Whether the computing waves also want the tile in registers, and so read it from its slot.
    pub read_back: bool,
    /// The number of loops around it.
    pub depth: u32,
}

/// What surrounds a block.
#[derive(Clone, Copy, Default)]
struct Context {
    depth: u32,
    /// Whether only the computing waves know how often it runs.
    hidden: bool,
    /// Whether the workgroups of a cluster may run it different numbers of times.
    diverges: bool,
    /// Whether it is repeated for one tile of the grid, and has a product.
    repeats_product: bool,
    /// Whether that product is a `wgmma`, so that the producer's threads may copy.
    repeats_wgmma: bool,
}

struct Chooser<'a, 'p> {
    program: &'p mut Program,
    attempt: &'p Attempt<'p>,
    definitions: HashMap<Value, &'a Op>,
    contexts: HashMap<OpId, Context>,
    beyond_producer: HashSet<Value>,
    differing: HashSet<Value>,
    contracted: Vec<Dim>,
}

pub(super) fn choose<'a>(program: &mut Program, body: &'a Block, attempt: &Attempt) -> Vec<Transfer<'a>> {
    let mut chooser = Chooser {
        beyond_producer: reach::beyond_producer(program, body),
        differing: reach::differing_in_cluster(body),
        definitions: body.definitions(),
        contexts: HashMap::new(),
        contracted: vec![],
        program,
        attempt,
    };
    chooser.survey(body, Context::default());
    let mut transfers = Vec::new();
    body.walk(&mut |op| transfers.extend(chooser.staged(op)));
    for load in chooser.plain_loads(body, &transfers) {
        match transfers.iter_mut().find(|transfer| transfer.source.id == load.id) {
            Some(transfer) => transfer.read_back = true,
            None => transfers.extend(chooser.plain(load)),
        }
    }
    transfers
}

/// Whether a producer can bring the tile of `access` to shared memory as it is, in whole vectors.
pub(crate) fn can_stream(program: &Program, access: &Access) -> bool {
    let tensor = &program.tensors[access.tensor];
    !tensor.written && access.run * tensor.dtype.bytes() == VECTOR_BYTES
}

impl<'a> Chooser<'a, '_> {
    fn survey(&mut self, block: &Block, context: Context) {
        for op in &block.ops {
            self.contexts.insert(op.id, context);
            if let Kind::Product(plan) = &op.kind {
                self.contracted.extend(&plan.depth);
            }
            let depends_on = |values: &HashSet<Value>| op.control().iter().any(|value| values.contains(value));
            let depth = context.depth + u32::from(op.kind == Kind::Loop);
            let hidden = context.hidden || depends_on(&self.beyond_producer);
            let diverges = context.diverges || depends_on(&self.differing);
            let repeats = depth > u32::from(self.program.grid.persistent);
            for inner in &op.blocks {
                let repeats_product = repeats && inner.any(|op| matches!(op.kind, Kind::Product(_)));
                let repeats_wgmma = repeats && inner.any(Op::is_asynchronous_product);
                self.survey(inner, Context { depth, hidden, diverges, repeats_product, repeats_wgmma });
            }
        }
    }

    /// The transfer that does the work of `op`, if that is a `Stage` that the producer can take over.
    fn staged(&mut self, op: &Op) -> Option<Transfer<'a>> {
        let Kind::Stage(layout) = &op.kind else { return None };
        let source = *self.definitions.get(&op.operands[0])?;
        let context = self.contexts[&op.id];
        if context.hidden || self.beyond_producer.contains(&source.result()) {
            if matches!(source.kind, Kind::Load(_)) {
                self.explain(source, op.location, Unsuited::Unforeseeable, None);
            }
            return None;
        }
        let (copier, boxed) = match self.as_box(source, layout, context) {
            Ok(boxed) => (Copier::Tma, Some(boxed)),
            Err(why) => {
                let copier = self.by_threads(source, layout, context);
                self.explain(source, op.location, why, copier);
                (copier?, None)
            }
        };
        Some(Transfer { source, slot: op.result(), copier, boxed, read_back: false, depth: context.depth })
    }

    /// The loads of tiles that the computing waves would still do themselves, in loops with a product.
    fn plain_loads(&self, body: &Block, transfers: &[Transfer]) -> Vec<&'a Op> {
        let mut rest = body.clone();
        rest.walk_mut(&mut |op| {
            if transfers.iter().any(|transfer| op.results == [transfer.slot]) {
                op.operands.clear();
            }
        });
        prune(&mut rest);
        let mut loads = Vec::new();
        rest.walk(&mut |op| {
            let Kind::Load(access) = &op.kind else { return };
            let context = self.contexts[&op.id];
            let name = &self.program.tensors[access.tensor].name;
            let foreseeable = !context.hidden && !self.beyond_producer.contains(&op.result());
            let mut names = self.program.names_of(op.result()).chain([name]);
            let placed = names.any(|name| self.attempt.request.settings.registers.contains(name));
            if context.repeats_product && foreseeable && !placed && !self.attempt.frugal {
                loads.push(self.definitions[&op.result()]);
            }
        });
        loads
    }

    /// A transfer for a load that no product reads from shared memory, such as a bias, a scale, or an input that is
    /// changed in registers first. In its use's own layout it would stall every step.
    fn plain(&mut self, source: &'a Op) -> Option<Transfer<'a>> {
        let (access, context) = (source.as_access()?.access, self.contexts[&source.id]);
        let ty = self.program.ty(source.result()).clone();
        let minor = access.contiguous.filter(|_| self.program.elements(&ty.dims) >= FEWEST_ELEMENTS)?;
        let layout = match ty.dims.len() {
            1 => SharedLayout::plain(minor, self.program.extent(minor), ty.dtype.bytes()),
            _ => {
                let order: Vec<_> =
                    [minor].into_iter().chain(ty.dims.iter().copied().filter(|dim| *dim != minor)).collect();
                SharedLayout::new(self.program.extents(&order), ty.dtype.bytes())
            }
        };
        let (copier, boxed) = match self.as_box(source, &layout, context) {
            Ok(boxed) => (Copier::Tma, Some(boxed)),
            // A few scales in each row are as well fetched into registers, and need no producer's threads.
            Err(_) if ty.dims.len() == 1 || layout.row_bytes() < VECTOR_BYTES => return None,
            Err(why) => {
                let copier = self.by_threads(source, &layout, context).filter(|copier| *copier == Copier::CpAsync);
                self.explain(source, source.location, why, copier);
                (copier?, None)
            }
        };
        let name = self.program.tensors[access.tensor].name.clone();
        let buffer = self.program.add_buffer(name, source.location, layout);
        let slot = self.program.add_value(ty, Place::Shared(buffer));
        Some(Transfer { source, slot, copier, boxed, read_back: true, depth: context.depth })
    }

    /// The box that TMA would move, and whether the cluster shares it.
    fn as_box(&self, source: &Op, layout: &SharedLayout, context: Context) -> Result<(Access, bool), Unsuited> {
        let load = source.as_access().ok_or(Unsuited::Changed)?;
        let mut access = load.access.clone();
        if self.program.is_repacked(access.tensor) {
            return Ok((access, false));
        }
        // Elements past a limit are real memory, which does harm only where they are summed.
        access.boxed.iter_mut().for_each(|early| early.retain(|dim| self.contracted.contains(dim)));
        tma::check_box(self.program, &access, load.indices, layout)?;
        tma::check_ends(self.program, &access, load.guards, |guard| Some(&self.definitions.get(&guard)?.kind))?;

        let cluster = self.program.grid.cluster;
        let divisible = layout.dims.len() > 1 && layout.dims[layout.dims.len() - 1].1.is_multiple_of(8 * cluster);
        let placing = if access.cut().is_some() { &source.operands } else { load.indices };
        let alike = !context.diverges && !placing.iter().any(|value| self.differing.contains(value));
        Ok((access, cluster > 1 && divisible && alike))
    }

    /// How the producer's threads would copy a tile, if they should.
    fn by_threads(&self, source: &Op, layout: &SharedLayout, context: Context) -> Option<Copier> {
        let program = &*self.program;
        let whole_groups = program.waves.is_multiple_of(GROUP_WAVES) && program.waves <= 4 * GROUP_WAVES;
        if !context.repeats_wgmma || !whole_groups || self.attempt.frugal {
            return None;
        }
        let in_words = |access: &Access| access.contiguous == layout.minor() && access.run * layout.element_bytes >= 4;
        match &source.kind {
            Kind::Load(access) if in_words(access) => Some(Copier::CpAsync),
            _ => (1..=THROUGH_REGISTERS).contains(&self.loaded_bytes(source)).then_some(Copier::Registers),
        }
    }

    /// The bytes of the largest loads that the tile of `source` is made from.
    fn loaded_bytes(&self, source: &Op) -> u64 {
        let shape = self.program.shape(source.result());
        let (mut open, mut seen, mut bytes) = (vec![source], HashSet::new(), 0);
        while let Some(op) = open.pop() {
            if self.program.shape(op.result()) != shape || !seen.insert(op.id) {
                continue;
            }
            if let Kind::Load(_) = op.kind {
                bytes += self.program.elements(shape) * u64::from(self.program.dtype(op.result()).bytes());
            }
            open.extend(op.operands.iter().filter_map(|operand| self.definitions.get(operand)));
        }
        bytes
    }

    /// Tells the user why a tile in a loop does not go through TMA, and who copies it.
    fn explain(&mut self, source: &Op, location: Location, why: Unsuited, copier: Option<Copier>) {
        if !self.contexts[&source.id].repeats_product {
            return;
        }
        let (what, location) = match source.as_access() {
            Some(load) => (format!("`{}`", self.program.tensors[load.access.tensor].name), source.location),
            None => ("an input of this product".into(), location),
        };
        let way = match copier {
            Some(Copier::CpAsync) => "the producer copies it with `cp.async`",
            Some(_) => "it passes through the producer's registers",
            None => "the computing waves fetch it themselves",
        };
        let (cause, advice) = why.explained();
        self.program.remark(location, format!("TMA cannot load {what}, because {cause}, so {way}"), advice);
    }
}
