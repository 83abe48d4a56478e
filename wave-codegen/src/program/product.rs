//! How a matrix instruction covers one product.

use super::{Digit, Dim, Layout, Program};
use wave_core::target::{Bit, Instruction, Issue, SCALE_BLOCK};

/// For each bit of a hardware index, the dim and stride that it stands for. A tile too small for the instruction
/// leaves bits that stand for nothing, and the instruction then computes copies.
pub(crate) type Bits = Vec<Option<(Dim, u32)>>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ProductPlan {
    pub instruction: Instruction,
    pub rows: Bits,
    pub columns: Bits,
    /// The contracted dims, the one that lanes lie along first.
    pub depth: Vec<Dim>,
    /// The layouts of the inputs, if they are in registers, and of the accumulator.
    pub left: Layout,
    pub right: Layout,
    pub acc: Layout,
    /// Whether it ends each instruction's sums before it begins the next. Vector work can then take them as they come.
    pub is_depth_first: bool,
    /// Whether its `wgmma` also does the next operation, a product like it: see `schedule/join.rs`.
    pub joins_next: bool,
}

impl ProductPlan {
    /// The dim and stride that `bit` of a row or column stands for.
    pub fn meaning(&self, bit: Bit) -> Option<(Dim, u32)> {
        match bit {
            Bit::Row(i) => self.rows[i],
            Bit::Column(i) => self.columns[i],
            Bit::K(_) | Bit::Copy => None,
        }
    }

    /// The layouts of the inputs' scales. The lanes that share a row each give the scale of one block.
    pub fn scales(&self) -> [Layout; 2] {
        let is_along_depth = |digit: &Digit| digit.dim.is_some_and(|dim| self.depth.contains(&dim));
        [&self.left, &self.right].map(|input| {
            let mut layout = input.clone();
            let along_depth = layout.lanes.iter_mut().filter(|digit| is_along_depth(digit));
            along_depth.zip(0..).for_each(|(digit, bit)| digit.stride = SCALE_BLOCK << bit);
            layout
        })
    }

    /// How many neighbouring columns a warpgroup has.
    pub fn column_run(&self, program: &Program) -> u32 {
        let (column, _) = self.columns[0].expect("a group has columns");
        Layout { lanes: vec![], ..self.acc.clone() }.run(column, program.extent(column))
    }

    /// Whether it is a `wgmma`, whose result must be waited for.
    pub fn is_asynchronous(&self) -> bool {
        self.instruction.issue == Issue::Group
    }
}
