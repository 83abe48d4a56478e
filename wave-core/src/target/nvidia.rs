//! NVIDIA's targets. The layouts are those of the PTX manual's "Matrix Fragments" sections for `mma` and `wgmma`.

use super::Bit::{Column as C, K, Row as R};
use super::{Description, Fragment, Instruction, Issue, Rates};
use crate::{DType, Target};

pub(super) const SM_80: Description = Description {
    target: Target::Sm80,
    name: "sm_80",
    wave_size: 32,
    compute_units: 108,
    simds: 4,
    longest_code: 8000,
    // What sm_86 and sm_89 allow, so that the same code runs on them.
    shared_bytes: 99 << 10,
    fp8: None,
    rates: Rates { bytes: 2048, halves: 1024, tf32: 512, exact: 64, vector: 64, shared: 128, cache: 40, memory: 13 },
    instructions: &[F16, BF16, I8, TF32, F64],
    async_copies: true,
    tma: false,
    early_starts: false,
    matrix_loads: true,
    transposing_reads: false,
    direct_load_bytes: None,
    hints: false,
    packed_rounding: true,
    dies: 1,
    banks: None,
    thread_registers: 255,
    unit_registers: 64 << 10,
};

pub(super) const SM_90A: Description = Description {
    target: Target::Sm90a,
    name: "sm_90a",
    compute_units: 132,
    shared_bytes: 227 << 10,
    fp8: Some([DType::F8E4M3, DType::F8E5M2]),
    rates: Rates { bytes: 4096, halves: 2048, tf32: 1024, exact: 128, vector: 128, shared: 128, cache: 62, memory: 14 },
    instructions: &[
        Instruction { issue: Issue::Group, ..F16 },
        Instruction { issue: Issue::Group, ..BF16 },
        Instruction { issue: Issue::Group, input: DType::F8E4M3, acc: DType::F32, ..I8 },
        Instruction { issue: Issue::Group, input: DType::F8E5M2, acc: DType::F32, ..I8 },
        Instruction { issue: Issue::Group, ..I8 },
        Instruction { issue: Issue::Group, ..TF32 },
        F16,
        BF16,
        I8,
        TF32,
        F64,
    ],
    tma: true,
    early_starts: true,
    ..SM_80
};

const F16: Instruction = Instruction {
    issue: Issue::Wave,
    input: DType::F16,
    acc: DType::F32,
    shape: [16, 8, 16],
    name: None,
    lossy: false,
    left: Fragment { registers: &[K(0), R(3), K(3)], lanes: &[K(1), K(2), R(0), R(1), R(2)] },
    right: Fragment { registers: &[K(0), K(3)], lanes: &[K(1), K(2), C(0), C(1), C(2)] },
    result: Fragment { registers: &[C(0), R(3)], lanes: &[C(1), C(2), R(0), R(1), R(2)] },
};

const BF16: Instruction = Instruction { input: DType::BF16, ..F16 };

const I8: Instruction = Instruction {
    input: DType::I8,
    acc: DType::I32,
    shape: [16, 8, 32],
    left: Fragment { registers: &[K(0), K(1), R(3), K(4)], lanes: &[K(2), K(3), R(0), R(1), R(2)] },
    right: Fragment { registers: &[K(0), K(1), K(4)], lanes: &[K(2), K(3), C(0), C(1), C(2)] },
    ..F16
};

const TF32: Instruction = Instruction {
    input: DType::F32,
    shape: [16, 8, 8],
    lossy: true,
    left: Fragment { registers: &[R(3), K(2)], lanes: &[K(0), K(1), R(0), R(1), R(2)] },
    right: Fragment { registers: &[K(2)], lanes: &[K(0), K(1), C(0), C(1), C(2)] },
    ..F16
};

const F64: Instruction = Instruction {
    input: DType::F64,
    acc: DType::F64,
    shape: [8, 8, 4],
    left: Fragment { registers: &[], lanes: TF32.left.lanes },
    right: Fragment { registers: &[], lanes: TF32.right.lanes },
    result: Fragment { registers: &[C(0)], lanes: F16.result.lanes },
    ..F16
};
