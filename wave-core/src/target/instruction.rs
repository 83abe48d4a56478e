//! Matrix instructions: their names, and which lane holds each element of their operands.

use crate::error::choose;
use crate::{DType, Error, Result};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// A matrix instruction: `result[row, column] += Σ left[row, k] × right[k, column]`.
///
/// Each is described so that its result has the shape of a left input, with columns in the place of `k`. For an
/// MFMA that means transposed: its B is `left`, and its A is `right`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// Who runs it.
    pub issue: Issue,
    /// The type of both inputs.
    pub input: DType,
    /// The type of the sums.
    pub acc: DType,
    /// Rows, columns and depth, for one wave.
    pub shape: [u32; 3],
    /// The name by which a user can ask for it.
    pub name: Option<MmaInstruction>,
    /// Whether it drops bits of its inputs.
    pub lossy: bool,
    /// Where the left input lies.
    pub left: Fragment,
    /// Where the right input lies.
    pub right: Fragment,
    /// Where the result lies.
    pub result: Fragment,
}

impl Instruction {
    /// Whether it is one of gfx950's `f8f6f4`, which can scale each block of each input by a power of two.
    pub fn takes_scales(&self) -> bool {
        matches!(self.name, Some(MmaInstruction::F32_16x16x128_F8 | MmaInstruction::F32_32x32x64_F8))
    }
}

/// Who runs an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Issue {
    /// Each lane for itself.
    Vector,
    /// One wave, from its registers.
    Wave,
    /// A warpgroup, with `wgmma`: four waves with consecutive rows, asynchronously, over up to 256 columns of a right
    /// input in shared memory.
    Group,
}

/// The elements along the depth that share a scale, in an instruction that [takes scales](Instruction::takes_scales).
pub const SCALE_BLOCK: u32 = 32;

/// The waves in a warpgroup.
pub const GROUP_WAVES: u32 = 4;

/// The most columns of one `wgmma`, in a kernel that is launched with this many registers. ptxas wants each
/// instruction to fit those with 26 to spare, whatever `setmaxnreg` gives later.
pub fn widest_wgmma(registers_at_launch: u32) -> u32 {
    (2 * (registers_at_launch / 8 * 8).saturating_sub(26) / 16 * 16).clamp(16, 256)
}

/// Which element of an operand each lane holds in each place: what each bit of the place's number and of the
/// lane's number means, lowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fragment {
    /// The bits of the place.
    pub registers: &'static [Bit],
    /// The bits of the lane.
    pub lanes: &'static [Bit],
}

/// A bit of an element's row, column or `k`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bit {
    /// This bit of the row.
    Row(usize),
    /// This bit of the column.
    Column(usize),
    /// This bit of the contracted index.
    K(usize),
    /// Lanes that differ in this bit hold the same element.
    Copy,
}

impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rows, columns, depth] = self.shape;
        let input = if self.lossy { "tf32" } else { self.input.name() };
        match (self.name, self.issue) {
            (Some(name), _) => write!(f, "MFMA {name}"),
            (None, Issue::Vector) => write!(f, "FMA {input}"),
            (None, Issue::Wave) => write!(f, "mma.sync m{rows}n{columns}k{depth} {input}"),
            (None, Issue::Group) => write!(f, "wgmma k{depth} {input}"),
        }
    }
}

/// An AMD matrix instruction, named by its accumulator type, rows × columns × depth, and input type.
///
/// A target that has no instruction of this shape uses its own, so naming one keeps a kernel portable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(non_camel_case_types, missing_docs)]
pub enum MmaInstruction {
    F32_16x16x16_F16,
    F32_32x32x8_F16,
    F32_16x16x16_BF16,
    F32_32x32x8_BF16,
    F32_16x16x32_F8,
    F32_32x32x16_F8,
    I32_16x16x32_I8,
    I32_32x32x16_I8,
    F32_16x16x4_F32,
    F32_32x32x2_F32,
    F32_16x16x8_XF32,
    F32_32x32x4_XF32,
    F64_16x16x4_F64,
    F32_16x16x32_F16,
    F32_32x32x16_F16,
    F32_16x16x32_BF16,
    F32_32x32x16_BF16,
    I32_16x16x64_I8,
    I32_32x32x32_I8,
    I32_16x16x16_I8,
    I32_32x32x8_I8,
    F32_16x16x128_F8,
    F32_32x32x64_F8,
}

impl MmaInstruction {
    /// Every instruction.
    pub const ALL: &[Self] = &[
        Self::F32_16x16x16_F16,
        Self::F32_32x32x8_F16,
        Self::F32_16x16x16_BF16,
        Self::F32_32x32x8_BF16,
        Self::F32_16x16x32_F8,
        Self::F32_32x32x16_F8,
        Self::I32_16x16x32_I8,
        Self::I32_32x32x16_I8,
        Self::F32_16x16x4_F32,
        Self::F32_32x32x2_F32,
        Self::F32_16x16x8_XF32,
        Self::F32_32x32x4_XF32,
        Self::F64_16x16x4_F64,
        Self::F32_16x16x32_F16,
        Self::F32_32x32x16_F16,
        Self::F32_16x16x32_BF16,
        Self::F32_32x32x16_BF16,
        Self::I32_16x16x64_I8,
        Self::I32_32x32x32_I8,
        Self::I32_16x16x16_I8,
        Self::I32_32x32x8_I8,
        Self::F32_16x16x128_F8,
        Self::F32_32x32x64_F8,
    ];
}

impl fmt::Display for MmaInstruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

impl FromStr for MmaInstruction {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        choose("a matrix instruction", text, Self::ALL)
    }
}
