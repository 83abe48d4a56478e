//! What a tiling needs of registers, shared memory and code, and so how many workgroups share a compute unit.

use super::{Candidate, Shaped};
use crate::ir::Dim;
use crate::target::{GROUP_WAVES, Instruction, Issue, widest_wgmma};
use crate::tiling::Role;
use crate::tiling::work::{Multiply, Origin, Repeated, Traffic};

/// For addresses, counters and the elements in passing.
const SCALAR_REGISTERS: f64 = 20.0;
/// For the fragments that a wave has read ahead of its matrix instructions.
pub const FRAGMENT_REGISTERS: u32 = 16;
/// For the sizes and addresses of masked `cp.async`, in each part of a split loop. It is fitted to where ptxas spills.
const GUARD_REGISTERS: f64 = 64.0;
/// The most registers that an input keeps for the length of a loop. A larger one stays in shared memory.
pub const RESIDENT_REGISTERS: u32 = 64;
/// A tiling that needs a few more registers than there are may still beat one that repeats work. It counts as this many
/// times slower at least, and as not fitting past this many times the registers.
pub(super) const SPILLING: f64 = 1.5;
const BEARABLE_SPILLS: f64 = 1.1;
/// The stages that TMA's rings get if there is room, and the most workgroups that share a compute unit.
const DEEPEST_RING: f64 = 8.0;
const MOST_RESIDENT: f64 = 4.0;

impl Candidate<'_> {
    /// How many times it needs what can be had of shared memory, of the length of code or of registers, at worst.
    pub fn excess(&self) -> f64 {
        let least_stages = if self.target.async_copies { 2.0 } else { 1.0 };
        let shared = (self.resident_bytes() + least_stages * self.step_bytes()) / f64::from(self.target.shared_bytes);
        (self.register_excess() / BEARABLE_SPILLS)
            .max(shared)
            .max(self.code_length() / f64::from(self.target.longest_code))
    }

    fn has_producer_group(&self) -> bool {
        self.target.tma && self.waves > GROUP_WAVES
    }

    /// The registers that a thread can have.
    fn register_room(&self) -> u32 {
        // A chain's loop is planned to fit what is left.
        let is_gathered = |read: &Traffic| read.is_gathered && self.is_input(read, |product| &product.sides);
        let gathers = self.work.products.iter().all(|it| !it.chained) && self.reads().any(is_gathered);
        let producer = if gathers { self.target.copying_registers(self.waves) } else { self.target.least_registers() };
        match self.has_producer_group() {
            true => self.target.registers_beside_producer(self.waves, producer),
            false => self.target.registers_of(self.waves),
        }
    }

    /// How many times it needs those.
    pub fn register_excess(&self) -> f64 {
        // The widest `wgmma` must fit the registers that a thread is launched with.
        let at_launch = self.target.registers_of(self.waves + if self.has_producer_group() { GROUP_WAVES } else { 0 });
        let columns = self
            .work
            .products
            .iter()
            .map(|product| self.shape(product))
            .filter(|shaped| shaped.instruction.issue == Issue::Group && !self.shares_rows(shaped));
        let widest = columns.map(|shaped| shaped.columns).fold(0.0, f64::max);
        (self.registers() / f64::from(self.register_room())).max(widest / f64::from(widest_wgmma(at_launch)))
    }

    /// Whether the loop has the registers to take two steps at a time, each with sums of its own.
    pub(super) fn takes_pairs(&self, product: &Multiply, shaped: &Shaped) -> bool {
        let is_plain = shaped.instruction.issue == Issue::Group && shaped.left == Origin::Memory && !product.chained;
        let sums = shaped.rows * shaped.columns * shaped.batch / self.threads();
        is_plain && product.new_sums > 1 && self.registers() + sums + SCALAR_REGISTERS <= self.register_room().into()
    }

    /// Whether the registers of two waves on a SIMD can also hold the scores of the step before.
    pub(super) fn can_rotate(&self) -> bool {
        let more = self.rotating_registers();
        more == 0.0 || self.registers() + more <= (self.target.thread_registers / 2).into()
    }

    /// What a chain on AMD needs to move its last products into the next step.
    fn rotating_registers(&self) -> f64 {
        let later = self.work.products.iter().filter(|product| product.left == Origin::Product);
        let left_elements = |product: &Multiply| self.elements(&product.sides[0]) * self.elements(&product.depth);
        let crossing: f64 = later.map(|product| left_elements(product) / self.threads()).sum();
        if crossing == 0.0 { 0.0 } else { crossing + f64::from(FRAGMENT_REGISTERS) }
    }

    /// The registers of one thread.
    pub fn registers(&self) -> f64 {
        let words = |elements: f64, bytes: u32| elements * f64::from(bytes) / 4.0 / self.threads();
        let (mut held, mut left, mut passing) = (0.0, 0.0f64, 0.0f64);
        for product in &self.work.products {
            let shaped = self.shape(product);
            let Instruction { input, acc, issue, .. } = shaped.instruction;
            let sums = words(shaped.rows * shaped.columns * shaped.batch, acc.bytes());
            let rows = words(shaped.rows * shaped.depth * shaped.batch, input.bytes());
            held += sums * f64::from(product.new_sums);
            if self.target.hints && issue == Issue::Wave && !product.chained && product.new_sums > 1 {
                held -= (sums - self.depth_first_registers(&shaped)).max(0.0);
            }
            match shaped.left {
                Origin::Product if issue == Issue::Group && product.reuses_sums => {
                    let earlier_sums = held - sums;
                    left = left.max(rows + sums - earlier_sums);
                }
                Origin::Product if issue == Issue::Group => left = left.max(rows),
                Origin::Changed if issue == Issue::Group && self.is_thin(product) => left = left.max(rows),
                // The next step's is made while this one's is in use.
                Origin::Changed if issue == Issue::Group => left = left.max(2.0 * rows),
                _ if self.keeps_left(product, &shaped) => held += rows,
                _ => {}
            }
            passing = passing.max(if issue == Issue::Group { 0.0 } else { FRAGMENT_REGISTERS.into() });
            if product.chained && product.left != Origin::Product {
                passing = passing.max(self.beside_scores(product, sums));
            }
        }
        // A chain with several last products does not rotate them. It waits for all its first ones, and turns their sums
        // into the inputs of the others in place.
        let by_groups = self.work.products.iter().all(|it| self.shape(it).instruction.issue == Issue::Group);
        if by_groups && self.is_long_chain() && self.work.products.iter().filter(|it| it.link > 0).count() > 1 {
            let sums = |wanted: fn(&&Multiply) -> bool| -> f64 {
                self.work.products.iter().filter(wanted).map(|it| words(self.elements(&it.sides.concat()), 4)).sum()
            };
            let beside_inputs = sums(|it| it.reuses_sums || it.leaves_at_once) - sums(|it| it.link == 0) / 2.0;
            (left, passing) = (f64::from(FRAGMENT_REGISTERS) + beside_inputs.max(0.0), 0.0);
        }
        // A thread that copies holds the step's words, or an address and a mask for each four of them.
        let fetched = if self.target.tma { 0.0 } else { words(self.step_bytes(), 1) };
        let guards = if self.has_guards() { GUARD_REGISTERS } else { 0.0 };
        // A loop inside the chain's has guards of its own.
        let is_looped = |dim: &Dim| self.dims[dim.index()].role == Role::Loop;
        let mut firsts = self.work.products.iter().filter(|product| product.chained && product.link == 0);
        let guards = if firsts.any(|product| product.depth.iter().any(is_looped)) { 1.5 * guards } else { guards };
        SCALAR_REGISTERS + held + left + passing + fetched + guards + self.column_registers()
    }

    /// What an MFMA's sums of one step take if they are added on as they come: the fragments of a wave's shorter side,
    /// which is about half of its longer one, and a few instructions' sums.
    fn depth_first_registers(&self, shaped: &Shaped) -> f64 {
        let side = (shaped.rows * shaped.columns / f64::from(2 * self.waves)).sqrt();
        let words = side * shaped.depth * f64::from(shaped.instruction.input.bytes()) / 4.0;
        words / f64::from(self.target.wave_size) + f64::from(FRAGMENT_REGISTERS)
    }

    /// Whether its copies are masked `cp.async`.
    fn has_guards(&self) -> bool {
        self.masked && self.target.async_copies && !self.target.tma
    }

    /// The registers that the work between `product` and the next needs beside its `sums`.
    fn beside_scores(&self, product: &Multiply, sums: f64) -> f64 {
        const COSTLY: u32 = 10;
        let spans = |tile: &Repeated| product.sides.iter().all(|side| side.iter().any(|dim| tile.dims.contains(dim)));
        // Beside guards, long work that does not wait for the scores, such as a hash, counts too.
        let ahead = self.work.vector.iter().filter(|work| !work.dependent && spans(&work.tile));
        let runs_ahead = self.has_guards() && ahead.map(|work| work.weight).sum::<u32>() >= COSTLY;
        let is_heavy = runs_ahead
            || self.work.reads.iter().any(|read| spans(&read.tile))
            || self.work.vector.iter().any(|work| work.dependent && work.weight >= COSTLY && spans(&work.tile));
        // Such a chain keeps no earlier step's scores, which leaves room for masks.
        let is_serial = self.work.products.iter().any(|product| product.reuses_sums);
        match (is_heavy, self.masked && !is_serial) {
            (true, _) => sums,
            (false, true) => sums / 4.0 + if self.target.hints { f64::from(FRAGMENT_REGISTERS) } else { 0.0 },
            (false, false) => 0.0,
        }
    }

    /// Whether a wave keeps the left input in registers for the length of a loop.
    fn keeps_left(&self, product: &Multiply, shaped: &Shaped) -> bool {
        let is_stepped = |dim: &Dim| self.dims[dim.index()].role == Role::Loop;
        let invariant = !product.sides[0].iter().chain(&product.depth).any(is_stepped) && product.chained;
        let bytes = shaped.rows * shaped.depth * f64::from(shaped.instruction.input.bytes());
        shaped.instruction.issue == Issue::Wave
            && invariant
            && bytes / 4.0 / self.threads() <= RESIDENT_REGISTERS.into()
    }

    /// The registers of the values that a chain on AMD reads for each column of its scores, now and for the next step.
    /// A lane holds a quarter of the columns.
    fn column_registers(&self) -> f64 {
        let firsts = || self.work.products.iter().filter(|product| product.chained && product.link == 0);
        let is_by_column = |read: &&Traffic| {
            let has_any =
                |dims: &[Dim]| dims.iter().any(|dim| read.tile.dims.contains(dim) && self.dims[dim.index()].tile > 1);
            firsts().any(|product| has_any(&product.sides[1]) && !has_any(&product.sides[0]))
                && !self.is_input(read, |product| &product.sides)
        };
        let reads = self.reads().filter(|_| self.target.hints).filter(is_by_column);
        reads.map(|read| 2.0 * self.elements(&read.tile.dims) / 4.0).sum()
    }

    /// The instructions of one thread, if no loop is copied.
    fn code_length(&self) -> f64 {
        let vector = self.work.vector.iter().map(|work| self.elements(&work.tile.dims) * f64::from(work.weight));
        let products =
            self.work.products.iter().map(|product| self.shape(product)).map(|shaped| match shaped.instruction.issue {
                // Each takes a read of shared memory too, and LLVM is slow over long chains of them.
                Issue::Vector => 4.0 * shaped.multiply_adds(),
                _ => {
                    shaped.multiply_adds() / f64::from(shaped.instruction.shape.iter().product::<u32>())
                        * f64::from(self.target.wave_size)
                }
            });
        vector.chain(products).sum::<f64>() / self.threads()
    }

    /// The shared memory that one step of the loops fills.
    pub(super) fn step_bytes(&self) -> f64 {
        let is_staged = |read: &&Traffic| self.target.tma || self.is_input(read, |product| &product.sides);
        let is_stepped = |read: &&Traffic| self.is_stepped(&read.tile);
        // Without a producer, an input is widened before it is staged.
        let widest =
            self.work.products.iter().map(|product| product.by_wave.input.bytes()).max().filter(|_| !self.target.tma);
        let bytes = |read: &Traffic| {
            widest.map_or_else(|| self.bytes(read), |widest| self.elements(&read.tile.dims) * f64::from(widest))
        };
        self.reads().filter(is_stepped).filter(is_staged).map(|read| bytes(read) * self.orientations(read)).sum()
    }

    /// How many copies of a tile shared memory holds. Where it cannot be read transposed, that is two for a tile that
    /// products sum along different dims.
    fn orientations(&self, read: &Traffic) -> f64 {
        let can_turn = !self.target.hints || self.target.transposing_reads;
        if can_turn || read.depths.iter().all(|depth| *depth == read.depths[0]) { 1.0 } else { 2.0 }
    }

    /// The shared memory of the inputs that last for a whole loop.
    fn resident_bytes(&self) -> f64 {
        let is_kept = |product: &Multiply| self.keeps_left(product, &self.shape(product));
        let is_staged =
            |read: &&Traffic| self.is_input(read, |product| &product.sides[usize::from(is_kept(product))..]);
        self.reads().filter(|read| !self.is_stepped(&read.tile)).filter(is_staged).map(|read| self.bytes(read)).sum()
    }

    fn is_stepped(&self, tile: &Repeated) -> bool {
        !tile.loops.is_empty() || tile.dims.iter().any(|dim| self.dims[dim.index()].role == Role::Loop)
    }

    /// How many steps' tiles are in shared memory or on their way.
    pub(super) fn stages(&self) -> f64 {
        let links = self.work.products.iter().map(|product| product.link + 1).max().unwrap_or(1);
        let wanted = match (self.target.tma, self.target.async_copies) {
            (true, _) => DEEPEST_RING / f64::from(links),
            (false, true) if links == 1 => 3.0,
            (false, true) => 2.0,
            (false, false) => return 1.0,
        };
        ((f64::from(self.target.shared_bytes) - self.resident_bytes()) / self.step_bytes()).floor().min(wanted).max(1.0)
    }

    pub(super) fn resident_workgroups(&self) -> f64 {
        let bytes = self.resident_bytes() + self.stages() * self.step_bytes();
        let by_memory = f64::from(self.target.shared_bytes) / bytes;
        // A producer warpgroup takes all registers at the launch. ptxas is taken to use half as many again as are needed,
        // and LLVM is told how many it has.
        let registers = match self.target.hints {
            // With masks, the longer step that this would favour spills, and so loses its rotation.
            true if self.can_rotate() && !self.masked => self.registers() + self.rotating_registers(),
            true => self.registers(),
            false => 1.5 * self.registers(),
        };
        let by_registers = f64::from(self.target.unit_registers) / (registers * self.threads());
        if self.has_producer_group() { 1.0 } else { by_memory.min(by_registers).floor().clamp(1.0, MOST_RESIDENT) }
    }
}
