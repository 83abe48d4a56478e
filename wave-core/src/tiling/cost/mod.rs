//! The cost model: about how long a kernel takes under a tiling, and whether that tiling fits.
//!
//! The units of a compute unit work side by side, so a loop takes as long as its busiest. For a bf16 GEMM on Hopper, a
//! step of 64 along the depth takes these clocks:
//!
//! | tile | matrix units | shared memory | L2 | the step | for each 64 × 64 of the tile |
//! |---|---|---|---|---|---|
//! | 128 × 256 | 1024 | 640 | 793 | about 1070 | 134 |
//! | 64 × 128 | 256 | 192 | 396 | about 410 | 205 |
//!
//! So the larger tile wins, unless it leaves compute units idle. The figures only rank tilings. They are no timings.
//! [`room`] counts what it must fit into.

mod room;

pub use room::{FRAGMENT_REGISTERS, RESIDENT_REGISTERS};

use super::work::{Multiply, Origin, Repeated, Splittable, Steps, Traffic, VectorWork, Work};
use super::{DimTiling, Role};
use crate::ir::Dim;
use crate::target::{Description, GROUP_WAVES, Instruction, Issue};
use room::SPILLING;

pub(super) const LINE_BYTES: u32 = 128;
/// The rows of a `wgmma`.
pub(super) const GROUP_ROWS: u32 = 64;
/// The fewest rows of one wave's instruction.
const WAVE_ROWS: u32 = 16;
/// The share of a chain's vector work that no MFMA hides on AMD, unless its loop is rotated.
const UNHIDDEN: f64 = 0.4;
/// The clocks that AMD's limit on power takes away for each in which the matrix units are busy.
const THROTTLING: f64 = 0.5;
const THIN_COLUMNS: f64 = 32.0;
/// About how many packed numbers one instruction widens or scales.
const PACKED_AT_ONCE: f64 = 4.0;

/// In clocks: from asking for a tile to having it; from starting a product to using its result; the barriers and
/// counters of one step; starting and ending one tile of the grid; and starting a second dispatch.
const LOAD_LATENCY: f64 = 1200.0;
const PRODUCT_LATENCY: f64 = 300.0;
const STEP_OVERHEAD: f64 = 20.0;
const TILE_OVERHEAD: f64 = 800.0;
pub(super) const DISPATCH_OVERHEAD: f64 = 4500.0;

/// The clocks that AMD's matrix units idle at the barriers of a plain product's step.
const BARRIERS_OVERHEAD: f64 = 300.0;

/// A tiling to price.
pub(super) struct Candidate<'a> {
    pub work: &'a Work,
    pub target: &'a Description,
    pub dims: &'a [DimTiling],
    /// Each dim's length, or a guess.
    pub lengths: &'a [u32],
    /// The bytes of each argument, or zero if they are not known.
    pub sizes: &'a [f64],
    /// Whether some loop hides or limits elements, and so holds masks.
    pub masked: bool,
    /// Whether data says where some loop ends, so that workgroups end at different times and not in rounds.
    pub uneven: bool,
    pub waves: u32,
}

/// The clocks for which one workgroup's loops keep each part of a compute unit busy.
#[derive(Clone, Copy, Debug)]
pub struct Busy {
    /// The matrix units.
    pub matrix: f64,
    /// The vector units.
    pub vector: f64,
    /// Shared memory, as the products read it.
    pub shared: f64,
    /// The way from L2.
    pub cache: f64,
    /// No unit: the length of one wave's chain of dependent work.
    pub latency: f64,
}

/// A product as its tile sizes and instruction make it.
struct Shaped {
    rows: f64,
    columns: f64,
    depth: f64,
    batch: f64,
    instruction: Instruction,
    /// Where the input that takes the left side comes from.
    left: Origin,
    /// Whether an input passes through registers to shared memory: one that is widened for the instruction, or a changed
    /// one that had to take the right side.
    restaged: bool,
}

/// How many parts of a split loop the merge loads at once, if each has this many elements. They wait in registers.
pub fn merged_at_once(elements: u64) -> u32 {
    (18_000 / elements.max(1)).clamp(1, 8) as u32
}

/// The time of things that overlap: that of the longest, and a little more as others come near it.
fn overlapped(times: &[f64]) -> f64 {
    const SHARPNESS: i32 = 6;
    times.iter().map(|time| time.powi(SHARPNESS)).sum::<f64>().powf(1.0 / f64::from(SHARPNESS))
}

impl Candidate<'_> {
    /// The clocks of the whole launch, with the splittable loop cut into `parts`.
    pub fn clocks(&self, parts: u32) -> f64 {
        let (units, parts) = (f64::from(self.target.compute_units), f64::from(parts));
        let workgroups = self.workgroups() * parts;
        let sharing = self.resident_workgroups().min((workgroups / units).ceil());
        let Busy { matrix, vector, shared, cache, latency } = self.busy();
        let loops =
            overlapped(&[matrix * sharing, vector * sharing, shared * sharing, cache * sharing, latency]) / parts;
        let rounds = workgroups / (units * sharing);
        let rounds = match (self.uneven, self.target.hints, self.masked) {
            (true, ..) => rounds.max(1.0),
            // An interleaved workgroup that is left alone on its compute unit runs that much faster.
            (false, true, false) => (rounds * sharing).ceil() / sharing,
            // Under masks workgroups differ in length, and the short ones fill the last round.
            (false, true, true) if rounds > 2.0 && self.is_long_chain() => rounds,
            _ => rounds.ceil(),
        };
        let spills =
            Some(self.register_excess()).filter(|excess| *excess > 1.0).map_or(1.0, |excess| SPILLING * excess.powi(4));
        // With no producer, the workgroups of a compute unit reach their last vector work together.
        let beside_others =
            if self.target.hints { (sharing - 1.0) * self.vector_clocks(|runs| runs <= 1.0) } else { 0.0 };
        let computing = rounds * (loops * spills + self.once() + beside_others) + self.throttling();
        overlapped(&[computing, self.memory_clocks()]) + self.merge(parts)
    }

    /// The time for what comes from or goes to the device's memory. L2 serves most of what a second workgroup reads.
    pub fn memory_clocks(&self) -> f64 {
        const READ_AGAIN: f64 = 0.12;
        // Several reads of one tensor most likely take different parts of it.
        let is_first = |at: usize, read: &Traffic| self.work.reads[..at].iter().all(|other| other.param != read.param);
        let reads = self.work.reads.iter().enumerate().filter(|(at, read)| is_first(*at, read)).map(|(_, read)| read);
        let each = reads.chain(&self.work.writes).map(|traffic| {
            let size = self.sizes[traffic.param.index()];
            size * if self.readers(&traffic.tile) > 1.0 { 1.0 + READ_AGAIN } else { 1.0 }
        });
        each.sum::<f64>() / f64::from(self.target.compute_units * self.target.rates.memory)
    }

    /// How many workgroups have each `tile`.
    fn readers(&self, tile: &Repeated) -> f64 {
        let is_shared = |dim: &Dim| self.dims[dim.index()].role == Role::Workgroup && !tile.dims.contains(dim);
        (0..self.dims.len() as u32).map(Dim).filter(is_shared).map(|dim| self.tiles(dim)).product()
    }

    /// How often the whole launch reads an element of `read`: as its tiles say, or as the size of its tensor does.
    pub fn readings(&self, read: &Traffic) -> f64 {
        let repeats = read.tile.loops.iter().map(|steps| match *steps {
            Steps::Tiles(dim) if !read.tile.dims.contains(&dim) => self.tiles(dim),
            _ => 1.0,
        });
        let by_tiles = self.readers(&read.tile) * repeats.product::<f64>();
        let size = self.sizes[read.param.index()];
        let elements: f64 = read.tile.dims.iter().map(|dim| f64::from(self.lengths[dim.index()])).product();
        let wanted = elements * f64::from(read.bytes) / f64::from(self.sharers(read));
        by_tiles * if size > 0.0 { (wanted / size).round().max(1.0) } else { 1.0 }
    }

    /// The most parts that can run at once.
    pub fn room_for_parts(&self) -> u32 {
        (f64::from(self.target.compute_units) * self.resident_workgroups() / self.workgroups()) as u32
    }

    pub fn busy(&self) -> Busy {
        let rates = self.target.rates;
        let (mut matrix, mut shared, mut stalls, mut steps) = (0.0, 0.0, 0.0, 1.0f64);
        let mut links = Vec::new();
        for product in &self.work.products {
            let (shaped, runs) = (self.shape(product), self.runs(&product.tile));
            matrix += self.matrix_clocks(product, &shaped);
            shared += runs * self.shared_reads(product, &shaped) / f64::from(rates.shared);
            steps = steps.max(runs);
            // With a producer, `mma.sync` cannot read its fragments before their step begins.
            let starts_cold = self.target.tma && shaped.instruction.issue != Issue::Group;
            let is_waited_for = starts_cold || product.chained || product.new_sums > 1 || shaped.left != Origin::Memory;
            if is_waited_for && !links.contains(&product.link) {
                links.push(product.link);
                let latency = if self.takes_pairs(product, &shaped) { 0.0 } else { PRODUCT_LATENCY };
                stalls += runs * if shaped.restaged { LOAD_LATENCY } else { latency };
                // Warpgroups that share rows meet at barriers, and so stall together.
                if product.chained && self.shares_rows(&shaped) {
                    // Nothing then hides the adds of a step's sums either.
                    let adds = product.link == 0 && self.work.products.iter().any(|it| it.leaves_at_once);
                    matrix += runs * (PRODUCT_LATENCY + if adds { 2.0 * LOAD_LATENCY } else { 0.0 });
                }
            }
        }
        let vector = self.vector_clocks(|runs| runs > 1.0) + steps * self.staging_clocks();
        // A chain's reads alone can nearly fill AMD's LDS, so its stores count too.
        if self.target.hints && self.work.products.iter().any(|product| product.chained) {
            let conflicts = self.work.products.iter().map(|it| self.conflicts(&self.shape(it))).fold(1.0, f64::max);
            shared += steps * conflicts * self.step_bytes() / f64::from(rates.shared);
        }
        if self.target.hints && !self.can_rotate() {
            matrix += UNHIDDEN * vector;
        }
        let traffic = self.reads().chain(&self.work.writes).filter(|traffic| self.runs(&traffic.tile) > 1.0);
        let cache = traffic.map(|traffic| self.moved_bytes(traffic) * self.runs(&traffic.tile)).sum::<f64>();
        // A wave has one SIMD's units, and takes turns at them with the other waves of that SIMD.
        let own_share = f64::from(self.target.simds) / f64::from(self.waves);
        // A product that is left in flight holds its slot for half of the next step.
        let held =
            if self.target.tma && self.work.products.iter().all(|product| product.link == 0) { 1.5 } else { 1.0 };
        let loads = steps * LOAD_LATENCY / (self.stages().max(2.0) - held);
        let latency = ((matrix + vector) * own_share + stalls).max(loads);
        let is_plain_on_amd = self.target.hints && self.work.products.iter().all(|product| !product.chained);
        let overhead = if is_plain_on_amd { BARRIERS_OVERHEAD } else { STEP_OVERHEAD };
        Busy { matrix: matrix + steps * overhead, vector, shared, cache: cache / f64::from(rates.cache), latency }
    }

    /// Whether a lone product has so few columns that it takes far less time than making its left input does.
    pub fn is_thin(&self, product: &Multiply) -> bool {
        !product.chained && self.elements(&product.sides[1]) <= THIN_COLUMNS
    }

    /// Whether a step has more than two products, as in a backward pass. Its registers then leave few tilings to choose
    /// from, and the finer terms that help there mislead the choice for a shorter chain.
    pub fn is_long_chain(&self) -> bool {
        self.work.products.len() > 2
    }

    /// What a tile of the grid does outside its loops, which little overlaps.
    fn once(&self) -> f64 {
        let traffic = self.reads().chain(&self.work.writes).filter(|traffic| self.runs(&traffic.tile) <= 1.0);
        let bytes: f64 = traffic.map(|traffic| self.bytes(traffic)).sum();
        // A producer fetches the next tile's first steps meanwhile.
        let start = if self.target.tma { 0.0 } else { LOAD_LATENCY };
        TILE_OVERHEAD + start + self.vector_clocks(|runs| runs <= 1.0) + bytes / f64::from(self.target.rates.cache)
    }

    /// Each part stores what it carries, and then the whole device, or one workgroup for each tile, reads them all.
    fn merge(&self, parts: f64) -> f64 {
        let Some(Splittable { carried, only_adds, .. }) = self.work.splittable.as_ref().filter(|_| parts > 1.0) else {
            return 0.0;
        };
        let bytes: f64 = carried.iter().map(|ty| self.elements(&ty.dims) * f64::from(ty.dtype.bytes())).sum();
        if *only_adds {
            let of_one_unit = parts * self.workgroups() / f64::from(self.target.compute_units);
            return DISPATCH_OVERHEAD
                + LOAD_LATENCY
                + (1.0 + 2.0 * of_one_unit) * bytes / f64::from(self.target.rates.cache);
        }
        let batch = merged_at_once(carried.iter().map(|ty| self.elements(&ty.dims)).sum::<f64>() as u64);
        let batches = (parts / f64::from(batch)).ceil();
        DISPATCH_OVERHEAD + batches * LOAD_LATENCY + (parts + 1.0) * bytes / f64::from(self.target.rates.cache)
    }

    fn vector_clocks(&self, wanted: impl Fn(f64) -> bool) -> f64 {
        let each = self.work.vector.iter().map(|work| (self.runs(&work.tile), work)).filter(|(runs, _)| wanted(*runs));
        // An operation on a small tile still takes an instruction in every wave.
        let elements = |dims: &[Dim]| if dims.is_empty() { 0.0 } else { self.elements(dims).max(self.threads()) };
        let weight = |work: &VectorWork| f64::from(work.weight) / if work.packed { PACKED_AT_ONCE } else { 1.0 };
        let total: f64 = each.map(|(runs, work)| runs * elements(&work.tile.dims) * weight(work)).sum();
        total / f64::from(self.target.rates.vector)
    }

    /// What the computing waves spend on one step's copies: for each 16 bytes an address, a load and a store.
    fn staging_clocks(&self) -> f64 {
        let instructions = if self.target.tma { 0.0 } else { 3.0 * self.step_bytes() / 16.0 };
        instructions / f64::from(self.target.rates.vector)
    }

    fn shape(&self, product: &Multiply) -> Shaped {
        let has_group_rows =
            |side: &[Dim]| side.iter().any(|dim| self.dims[dim.index()].tile.is_multiple_of(GROUP_ROWS));
        let by_group = product.by_group.filter(|_| self.waves.is_multiple_of(GROUP_WAVES));
        let [rows, columns] = &product.sides;
        let swaps = by_group.is_some() && !product.chained && !has_group_rows(rows) && has_group_rows(columns);
        let [rows, columns] = if swaps { [columns, rows] } else { [rows, columns] };
        let instruction = by_group.filter(|_| has_group_rows(rows)).unwrap_or(product.by_wave);
        let is_widened = product.by_group.is_some_and(|best| best.input.bytes() < instruction.input.bytes());
        Shaped {
            rows: self.elements(rows),
            columns: self.elements(columns),
            depth: self.elements(&product.depth),
            batch: self.elements(&product.batch),
            instruction,
            left: if swaps { Origin::Memory } else { product.left },
            restaged: swaps && product.left == Origin::Changed || is_widened,
        }
    }

    /// How many waves compute the same. A wave keeps whole rows of what a later product sums over.
    fn repeats(&self, product: &Multiply, shaped: &Shaped) -> f64 {
        let keeps_rows = product.chained && product.link == 0 && shaped.instruction.issue == Issue::Wave;
        // With one wave's rows in all, reading the inputs takes far longer than any repeat.
        if keeps_rows && shaped.rows > WAVE_ROWS.into() {
            (f64::from(self.waves * WAVE_ROWS) / shaped.rows).max(1.0)
        } else if !product.chained && shaped.instruction.issue == Issue::Wave {
            // Waves share out only the even factors of a count of instructions.
            let instructions = (shaped.rows * shaped.columns) as u32 / (WAVE_ROWS * WAVE_ROWS);
            let sharers = 1 << instructions.trailing_zeros().min(self.waves.ilog2());
            if instructions > self.waves { f64::from(self.waves / sharers) } else { 1.0 }
        } else {
            1.0
        }
    }

    fn shares_rows(&self, shaped: &Shaped) -> bool {
        shaped.instruction.issue == Issue::Group && shaped.rows < f64::from(GROUP_ROWS * self.waves / GROUP_WAVES)
    }

    /// The bytes that one run of a product reads from shared memory.
    fn shared_reads(&self, product: &Multiply, shaped: &Shaped) -> f64 {
        let Shaped { rows, columns, .. } = *shaped;
        let waves = f64::from(self.waves);
        let lines = match shaped.instruction.issue {
            Issue::Group => {
                let left = match self.shares_rows(shaped) {
                    true => f64::from(GROUP_ROWS * self.waves / GROUP_WAVES),
                    false if shaped.left == Origin::Product => 0.0,
                    false => rows,
                };
                left + columns * rows / f64::from(GROUP_ROWS)
            }
            // Each wave has whole rows, and so reads all of the right input.
            _ if product.chained => columns * waves,
            // Each wave has about a square.
            _ => 2.0 * (rows * columns * waves).sqrt(),
        };
        lines * shaped.depth * shaped.batch * f64::from(shaped.instruction.input.bytes()) * self.conflicts(shaped)
    }

    /// How many times longer LDS takes over a product's inputs. The four lanes of a short row move under 16 bytes each, and
    /// the swizzle then leaves them half the banks.
    fn conflicts(&self, shaped: &Shaped) -> f64 {
        let row = shaped.depth * f64::from(shaped.instruction.input.bytes());
        if self.target.hints && row < 64.0 { 2.0 } else { 1.0 }
    }

    /// What a launch on AMD loses by products that several workgroups repeat. Those slow the clock through the limit on
    /// power, also where the matrix units have time to spare.
    fn throttling(&self) -> f64 {
        let clocks = |product: &Multiply| {
            self.matrix_clocks(product, &self.shape(product)) * (1.0 - 1.0 / self.readers(&product.tile))
        };
        let of_a_workgroup: f64 = self.work.products.iter().filter(|_| self.target.hints).map(clocks).sum();
        THROTTLING * of_a_workgroup * self.workgroups() / f64::from(self.target.compute_units)
    }

    fn matrix_clocks(&self, product: &Multiply, shaped: &Shaped) -> f64 {
        let rate = f64::from(self.target.matrix_rate(&shaped.instruction));
        self.runs(&product.tile) * self.repeats(product, shaped) * shaped.multiply_adds() / rate
    }

    /// The reads, less those for which TMA fetches another's tile: the same elements under other names of the dims.
    fn reads(&self) -> impl Iterator<Item = &Traffic> {
        let has_twin = |at: usize, read: &Traffic| {
            let is_twin = |other: &Traffic| {
                (other.param, &other.indices, &other.tile.loops) == (read.param, &read.indices, &read.tile.loops)
                    && self.bytes(other) == self.bytes(read)
                    && self.runs(&other.tile) == self.runs(&read.tile)
            };
            self.target.tma && self.work.reads[..at].iter().any(is_twin)
        };
        self.work.reads.iter().enumerate().filter(move |(at, read)| !has_twin(*at, read)).map(|(_, read)| read)
    }

    /// Whether `read` has the shape of some product's input.
    fn is_input(&self, read: &Traffic, of: impl Fn(&Multiply) -> &[Vec<Dim>]) -> bool {
        let has_all =
            |dims: &[Dim]| dims.iter().all(|dim| read.tile.dims.contains(dim) || self.lengths[dim.index()] == 1);
        self.work.products.iter().any(|product| has_all(&product.depth) && of(product).iter().any(|side| has_all(side)))
    }

    fn workgroups(&self) -> f64 {
        let dims = (0..self.dims.len() as u32).map(Dim);
        dims.filter(|dim| self.dims[dim.index()].role == Role::Workgroup).map(|dim| self.tiles(dim)).product()
    }

    /// How often one workgroup makes a tile.
    fn runs(&self, tile: &Repeated) -> f64 {
        let explicit = tile.loops.iter().map(|steps| match *steps {
            Steps::Tiles(dim) => self.tiles(dim),
            Steps::UpTo(dim, step) => self.lengths[dim.index()].div_ceil(step).max(1).into(),
            Steps::Fixed(count) => count.into(),
        });
        let is_implicit =
            |dim: &&Dim| self.dims[dim.index()].role == Role::Loop && !tile.loops.contains(&Steps::Tiles(**dim));
        explicit.chain(tile.dims.iter().filter(is_implicit).map(|dim| self.tiles(*dim))).product()
    }

    fn tiles(&self, dim: Dim) -> f64 {
        let (length, tile) = (self.lengths[dim.index()], self.dims[dim.index()].tile);
        match self.work.segments.iter().any(|[_, inner, _]| *inner == dim) {
            // Segments differ in length, and on average each leaves half a tile empty.
            true => (f64::from(length) / f64::from(tile) + 0.5).max(1.0),
            false => length.div_ceil(tile).max(1).into(),
        }
    }

    pub fn elements(&self, dims: &[Dim]) -> f64 {
        dims.iter().map(|dim| f64::from(self.dims[dim.index()].tile)).product()
    }

    fn bytes(&self, traffic: &Traffic) -> f64 {
        self.elements(&traffic.tile.dims) * f64::from(traffic.bytes) / f64::from(self.sharers(traffic))
    }

    /// How many elements of a tile come from each of the tensor's.
    fn sharers(&self, traffic: &Traffic) -> u32 {
        traffic.along.map_or(1, |dim| traffic.sharers.given(self.lengths).min(self.dims[dim.index()].tile))
    }

    /// The bytes of a tile, and more if its rows are only parts of cache lines.
    fn moved_bytes(&self, traffic: &Traffic) -> f64 {
        let row =
            traffic.along.map_or(LINE_BYTES, |dim| self.dims[dim.index()].tile / self.sharers(traffic) * traffic.bytes);
        self.bytes(traffic) * (f64::from(LINE_BYTES) / f64::from(row)).max(1.0).sqrt()
    }

    fn threads(&self) -> f64 {
        (self.waves * self.target.wave_size).into()
    }
}

impl Shaped {
    fn multiply_adds(&self) -> f64 {
        self.rows * self.columns * self.depth * self.batch
    }
}
