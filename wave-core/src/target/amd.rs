//! AMD's targets. The layouts are those of the CDNA3 ISA manual, section 7.1.4.

use super::Bit::{Column as C, K, Row as R};
use super::{Bit, Description, Fragment, Instruction, Issue, Rates};
use crate::MmaInstruction::{self, *};
use crate::{DType, Target};

pub(super) const GFX942: Description = Description {
    target: Target::Gfx942,
    name: "gfx942",
    wave_size: 64,
    compute_units: 304,
    simds: 4,
    longest_code: 8000,
    shared_bytes: 64 << 10,
    fp8: Some([DType::F8E4M3Fnuz, DType::F8E5M2Fnuz]),
    rates: Rates { bytes: 2048, halves: 1024, tf32: 512, exact: 128, vector: 64, shared: 128, cache: 32, memory: 8 },
    instructions: &[
        HALF[0],
        HALF[1],
        HALF[2],
        HALF[3],
        mfma(F32_32x32x16_F8, DType::F8E4M3Fnuz, 32, 16),
        mfma(F32_16x16x32_F8, DType::F8E4M3Fnuz, 16, 32),
        mfma(F32_32x32x16_F8, DType::F8E5M2Fnuz, 32, 16),
        mfma(F32_16x16x32_F8, DType::F8E5M2Fnuz, 16, 32),
        I8[0],
        I8[1],
        Instruction { lossy: true, ..mfma(F32_32x32x4_XF32, DType::F32, 32, 4) },
        Instruction { lossy: true, ..mfma(F32_16x16x8_XF32, DType::F32, 16, 8) },
        F32[0],
        F32[1],
        F64,
    ],
    async_copies: false,
    tma: false,
    early_starts: false,
    matrix_loads: false,
    transposing_reads: false,
    // Its direct loads take 4 bytes, and by the estimate a GEMM is 5% slower with them.
    direct_load_bytes: None,
    hints: true,
    packed_rounding: false,
    dies: 8,
    banks: Some(32),
    thread_registers: 512,
    unit_registers: 4 * 64 * 512,
};

pub(super) const GFX90A: Description = Description {
    target: Target::Gfx90a,
    name: "gfx90a",
    compute_units: 110,
    fp8: None,
    rates: Rates { bytes: 512, halves: 512, cache: 16, ..GFX942.rates },
    instructions: &[
        HALF[0],
        HALF[1],
        HALF[2],
        HALF[3],
        mfma(I32_32x32x8_I8, DType::I8, 32, 8),
        mfma(I32_16x16x16_I8, DType::I8, 16, 16),
        F32[0],
        F32[1],
        F64,
    ],
    dies: 1,
    ..GFX942
};

pub(super) const GFX950: Description = Description {
    target: Target::Gfx950,
    name: "gfx950",
    compute_units: 256,
    shared_bytes: 160 << 10,
    fp8: Some([DType::F8E4M3, DType::F8E5M2]),
    rates: Rates { bytes: 2048, halves: 2048, shared: 256, cache: 64, memory: 13, ..GFX942.rates },
    instructions: &[
        mfma(F32_32x32x16_F16, DType::F16, 32, 16),
        mfma(F32_16x16x32_F16, DType::F16, 16, 32),
        mfma(F32_32x32x16_BF16, DType::BF16, 32, 16),
        mfma(F32_16x16x32_BF16, DType::BF16, 16, 32),
        HALF[0],
        HALF[1],
        HALF[2],
        HALF[3],
        SCALED[0],
        SCALED[1],
        Instruction { input: DType::F8E5M2, ..SCALED[0] },
        Instruction { input: DType::F8E5M2, ..SCALED[1] },
        mfma(F32_32x32x16_F8, DType::F8E4M3, 32, 16),
        mfma(F32_16x16x32_F8, DType::F8E4M3, 16, 32),
        mfma(F32_32x32x16_F8, DType::F8E5M2, 32, 16),
        mfma(F32_16x16x32_F8, DType::F8E5M2, 16, 32),
        mfma(I32_32x32x32_I8, DType::I8, 32, 32),
        mfma(I32_16x16x64_I8, DType::I8, 16, 64),
        I8[0],
        I8[1],
        F32[0],
        F32[1],
        F64,
    ],
    transposing_reads: true,
    direct_load_bytes: Some(16),
    packed_rounding: true,
    banks: Some(64),
    ..GFX942
};

const HALF: [Instruction; 4] = [
    mfma(F32_32x32x8_F16, DType::F16, 32, 8),
    mfma(F32_16x16x16_F16, DType::F16, 16, 16),
    mfma(F32_32x32x8_BF16, DType::BF16, 32, 8),
    mfma(F32_16x16x16_BF16, DType::BF16, 16, 16),
];
const I8: [Instruction; 2] = [mfma(I32_32x32x16_I8, DType::I8, 32, 16), mfma(I32_16x16x32_I8, DType::I8, 16, 32)];
const F32: [Instruction; 2] = [mfma(F32_32x32x2_F32, DType::F32, 32, 2), mfma(F32_16x16x4_F32, DType::F32, 16, 4)];
const F64: Instruction = Instruction {
    result: Fragment { registers: &[C(2), C(3)], lanes: &[R(0), R(1), R(2), R(3), C(0), C(1)] },
    ..mfma(F64_16x16x4_F64, DType::F64, 16, 4)
};

/// A lane holds 16 elements from each half of the depth (CDNA4 manual, 7.1.5).
const SCALED: [Instruction; 2] = [
    in_halves(mfma(F32_32x32x64_F8, DType::F8E4M3, 32, 32), &[K(0), K(1), K(2), K(3), K(5)]),
    in_halves(mfma(F32_16x16x128_F8, DType::F8E4M3, 16, 64), &[K(0), K(1), K(2), K(3), K(6)]),
];

/// The instruction with twice the depth of `half`.
const fn in_halves(half: Instruction, registers: &'static [Bit]) -> Instruction {
    let [rows, columns, depth] = half.shape;
    let (left, right) = (Fragment { registers, ..half.left }, Fragment { registers, ..half.right });
    Instruction { shape: [rows, columns, 2 * depth], left, right, ..half }
}

/// An input's lanes: the low bits count rows or columns, and the rest go on with `k` where a lane's own run ends.
macro_rules! input_lanes {
    ($side:ident, $size:expr, $run:expr) => {
        match ($size, $run) {
            (32, 0) => input_lanes!(@ $side, $side(4), K(0)),
            (32, 1) => input_lanes!(@ $side, $side(4), K(1)),
            (32, 2) => input_lanes!(@ $side, $side(4), K(2)),
            (32, 3) => input_lanes!(@ $side, $side(4), K(3)),
            (32, _) => input_lanes!(@ $side, $side(4), K(4)),
            (_, 0) => input_lanes!(@ $side, K(0), K(1)),
            (_, 1) => input_lanes!(@ $side, K(1), K(2)),
            (_, 2) => input_lanes!(@ $side, K(2), K(3)),
            (_, 3) => input_lanes!(@ $side, K(3), K(4)),
            (_, _) => input_lanes!(@ $side, K(4), K(5)),
        }
    };
    (@ $side:ident, $fifth:expr, $sixth:expr) => {
        &[$side(0), $side(1), $side(2), $side(3), $fifth, $sixth]
    };
}

const fn mfma(name: MmaInstruction, input: DType, size: u32, depth: u32) -> Instruction {
    const RUN: &[Bit] = &[K(0), K(1), K(2), K(3)];
    let run = (size * depth / 64).ilog2() as usize;
    let registers = RUN.split_at(run).0;
    Instruction {
        issue: Issue::Wave,
        input,
        acc: match input {
            DType::I8 => DType::I32,
            DType::F64 => DType::F64,
            _ => DType::F32,
        },
        shape: [size, size, depth],
        name: Some(name),
        lossy: false,
        left: Fragment { registers, lanes: input_lanes!(R, size, run) },
        right: Fragment { registers, lanes: input_lanes!(C, size, run) },
        result: match size {
            32 => Fragment { registers: &[C(0), C(1), C(3), C(4)], lanes: &[R(0), R(1), R(2), R(3), R(4), C(2)] },
            _ => Fragment { registers: &[C(0), C(1)], lanes: &[R(0), R(1), R(2), R(3), C(2), C(3)] },
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The row, column and `k` of the element that `lane` holds in `place`.
    fn element(fragment: Fragment, lane: usize, place: usize) -> [usize; 3] {
        let mut found = [0; 3];
        for (bits, number) in [(fragment.lanes, lane), (fragment.registers, place)] {
            for (i, bit) in bits.iter().enumerate() {
                let (axis, weight) = match *bit {
                    R(weight) => (0, weight),
                    C(weight) => (1, weight),
                    K(weight) => (2, weight),
                    Bit::Copy => unreachable!("an MFMA holds no copies"),
                };
                found[axis] |= (number >> i & 1) << weight;
            }
        }
        found
    }

    #[test]
    #[ignore = "needs the CSV output of AMD's Matrix Instruction Calculator in the folder $MFMA_TABLES"]
    fn layouts_match_amds_calculator() {
        let folder = std::env::var("MFMA_TABLES").unwrap();
        for instruction in GFX942.instructions {
            let name = format!("{:?}", instruction.name.unwrap()).to_lowercase().replace("_f8", "_fp8_fp8");
            let operands =
                [("A", instruction.right, [1, 2]), ("B", instruction.left, [2, 0]), ("D", instruction.result, [1, 0])];
            for (operand, fragment, [first, second]) in operands {
                let table = std::fs::read_to_string(format!("{folder}/v_mfma_{name}.{operand}.csv")).unwrap();
                let ours = (0..64).map(|lane| {
                    let cells = (0..1 << fragment.registers.len()).map(|place| element(fragment, lane, place));
                    cells.fold(lane.to_string(), |row, at| format!("{row},{operand}[{}][{}]", at[first], at[second]))
                });
                assert_eq!(ours.collect::<Vec<_>>(), table.lines().skip(1).collect::<Vec<_>>(), "{name} {operand}");
            }
        }
    }
}
