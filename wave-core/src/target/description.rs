//! What a target can do, and how fast, as data.

use super::{Bit, Fragment, GROUP_WAVES, Instruction, Issue, Target};
use crate::DType;

/// The facts of one target. Counts and rates are those of its flagship.
#[derive(Clone, Copy)]
pub struct Description {
    /// The target that is described.
    pub target: Target,
    /// The vendor's name for it.
    pub name: &'static str,
    /// The threads in a wave.
    pub wave_size: u32,
    /// Enough to tell whether a grid fills a device.
    pub compute_units: u32,
    /// The dies, each with its own L2, that consecutive workgroups are dealt to in turn.
    pub dies: u32,
    /// The SIMDs of a compute unit. Each has a matrix unit.
    pub simds: u32,
    /// The most 32-bit registers of one thread.
    pub thread_registers: u32,
    /// The 32-bit registers of all lanes of a compute unit.
    pub unit_registers: u32,
    /// The shared memory that one workgroup can have.
    pub shared_bytes: u32,
    /// The banks of shared memory, four bytes wide, if the compiler may choose any swizzle to suit them.
    pub banks: Option<u32>,
    /// The fp8 types that the hardware converts and multiplies.
    pub fp8: Option<[DType; 2]>,
    /// The matrix instructions, in order of preference.
    pub instructions: &'static [Instruction],
    /// Whether threads can copy to shared memory without passing through registers, as `cp.async` does.
    pub async_copies: bool,
    /// Whether TMA moves boxes of tensors, and workgroups form clusters.
    pub tma: bool,
    /// Whether a dispatch can start while the one before it runs, and wait for that one itself.
    pub early_starts: bool,
    /// Whether shared memory can be read as fragments of matrices, transposed if their elements have 16 bits.
    /// Without that, a lane should own long runs of the contracted dim.
    pub matrix_loads: bool,
    /// Whether shared memory can be read transposed, 8 bytes a lane, if its elements have 8 or 16 bits.
    pub transposing_reads: bool,
    /// The bytes that each lane loads straight into shared memory, where that beats going through registers.
    pub direct_load_bytes: Option<u32>,
    /// Whether the instruction scheduler takes hints.
    pub hints: bool,
    /// Whether one instruction rounds two `f32` to a word of `f16`.
    pub packed_rounding: bool,
    /// The most instructions that a default tiling gives one thread. LLVM's time grows faster than the code does,
    /// above all where it assigns the registers itself.
    pub longest_code: u32,
    /// How fast it works.
    pub rates: Rates,
}

/// What one compute unit does in a clock, at best. They come from the vendors' data sheets, and serve only to compare
/// one tiling with another.
#[derive(Clone, Copy)]
pub struct Rates {
    /// Multiply-adds of the matrix units on 8-bit inputs.
    pub bytes: u32,
    /// The same on 16-bit inputs.
    pub halves: u32,
    /// The same on `f32` inputs whose low bits are dropped.
    pub tf32: u32,
    /// The same on `f32` and `f64`.
    pub exact: u32,
    /// Simple operations on one element.
    pub vector: u32,
    /// Bytes read from or written to shared memory.
    pub shared: u32,
    /// Bytes read from L2. Hopper's is fitted to the speed of small tiles.
    pub cache: u32,
    /// Its share of the bytes that the device's memory gives.
    pub memory: u32,
}

/// The share of Hopper's matrix rate that `mma.sync` reaches, in percent (Luo et al., "Benchmarking and Dissecting the
/// Nvidia Hopper GPU Architecture", 2024).
const WITHOUT_WGMMA: u32 = 62;

impl Description {
    /// Whether it has `wgmma`.
    pub fn has_warpgroups(&self) -> bool {
        self.instructions.iter().any(|instruction| instruction.issue == Issue::Group)
    }

    /// The multiply-adds that a compute unit does in a clock with `instruction`.
    pub fn matrix_rate(&self, instruction: &Instruction) -> u32 {
        let best = match instruction.input.bytes() {
            1 if instruction.takes_scales() => 2 * self.rates.bytes,
            1 => self.rates.bytes,
            2 => self.rates.halves,
            _ if instruction.lossy => self.rates.tf32,
            _ => self.rates.exact,
        };
        match instruction.issue {
            Issue::Vector => self.rates.vector,
            Issue::Wave if self.has_warpgroups() => best * WITHOUT_WGMMA / 100,
            Issue::Wave | Issue::Group => best,
        }
    }

    /// The instructions that multiply `inputs` into `acc` exactly, or also `lossy` ones, the narrowest first. One on FNUZ's e4m3
    /// counts for OCP's, as it holds [half](crate::ir::MapOp::HalfAsFnuz) of each value.
    pub fn instructions_for(&self, inputs: [DType; 2], acc: DType, lossy: bool) -> Vec<Instruction> {
        let holds = |input: DType, wider: DType| {
            let holds_half = (input, wider) == (DType::F8E4M3, DType::F8E4M3Fnuz);
            input == wider || wider == acc || holds_half || input.is_fp8() && matches!(wider, DType::F16 | DType::BF16)
        };
        let suits = |instruction: &Instruction| {
            let exact_enough = lossy || !instruction.lossy;
            instruction.acc == acc && exact_enough && inputs.iter().all(|input| holds(*input, instruction.input))
        };
        let mut found: Vec<_> = self.instructions.iter().copied().filter(suits).collect();
        found.sort_by_key(|instruction| instruction.input.bytes());
        found
    }

    /// The registers of each computing thread, in a workgroup of `waves` whose producer keeps `producer` in each of its
    /// own. `setmaxnreg` deals them out by warpgroup and in steps of eight, from what the launch gave.
    pub fn registers_beside_producer(&self, waves: u32, producer: u32) -> u32 {
        let at_launch = self.unit_registers / ((waves + GROUP_WAVES) * self.wave_size) / 8 * 8;
        let left = at_launch * (waves + GROUP_WAVES) - producer * GROUP_WAVES;
        (left / waves / 8 * 8).min(self.thread_registers)
    }

    /// The fewest registers that `setmaxnreg` can leave a thread, which is enough to drive TMA.
    pub fn least_registers(&self) -> u32 {
        24
    }

    /// The registers of a producer's thread that copies with `cp.async`, beside `waves` that compute. More than two
    /// warpgroups have few to spare.
    pub fn copying_registers(&self, waves: u32) -> u32 {
        if waves > 2 * GROUP_WAVES { 56 } else { 88 }
    }

    /// The registers of each thread of a workgroup of `waves`.
    pub fn registers_of(&self, waves: u32) -> u32 {
        self.thread_registers.min(self.unit_registers / (waves.next_multiple_of(self.simds) * self.wave_size))
    }

    /// Multiply-adds by the vector unit, seen as a matrix instruction with one product a lane.
    pub fn fma(&self, dtype: DType) -> Instruction {
        let wide = self.wave_size == 64;
        let lanes = |bits: &'static [Bit]| Fragment { registers: &[], lanes: if wide { bits } else { &bits[..5] } };
        use Bit::{Column as C, Copy as X, Row as R};
        Instruction {
            issue: Issue::Vector,
            input: dtype,
            acc: dtype,
            shape: [if wide { 8 } else { 4 }, 8, 1],
            name: None,
            lossy: false,
            left: lanes(&[X, X, X, R(0), R(1), R(2)]),
            right: lanes(&[C(0), C(1), C(2), X, X, X]),
            result: lanes(&[C(0), C(1), C(2), R(0), R(1), R(2)]),
        }
    }
}
