//! Fits a matrix instruction to one `mma`: which bit of which dim each bit of its rows, columns and depth stands for.

use super::blocked::Remainder;
use super::waves::Waves;
use crate::program::{Bits, Digit, Dim, Layout, ProductPlan, Program, VECTOR_BYTES, twos};
use wave_core::target::{Bit, Fragment, GROUP_WAVES, Instruction, Issue};

/// An `mma` whose inputs have been given their sides.
pub(super) struct Sides<'a> {
    pub rows: Vec<Dim>,
    pub columns: Vec<Dim>,
    pub depth: Vec<Dim>,
    pub batch: Vec<Dim>,
    /// Whether it takes or feeds another product, so that a wave should keep whole rows.
    pub chained: bool,
    /// Whether a later product contracts its columns.
    pub feeds: bool,
    /// The layout in which an earlier product left the left input.
    pub left_from: Option<&'a Layout>,
    /// That of the sums, if it is better to move the left input than them.
    pub sums_from: Option<&'a Layout>,
}

impl Sides<'_> {
    /// How many waves lie along each dim for which that is settled.
    fn waves_along(&self, waves: &Waves) -> Vec<(Dim, u32)> {
        let of_sums = |sums: &Layout| sums.waves.iter().filter_map(|digit| Some((digit.dim?, digit.size))).collect();
        self.sums_from.map_or_else(|| waves.along.clone(), of_sums)
    }
}

impl ProductPlan {
    /// The plan for `instruction`, if it can do the product.
    pub(super) fn fit(program: &Program, sides: &Sides, instruction: Instruction, waves: &Waves) -> Option<Self> {
        let acc_dims = [sides.rows.as_slice(), &sides.columns, &sides.batch].concat();
        let mut left = Remainder(program.extents(&acc_dims));
        let longest_first = |dims: &[Dim], left: &Remainder| {
            let mut dims = dims.to_vec();
            dims.sort_by_key(|dim| std::cmp::Reverse((twos(left.of(*dim)), *dim)));
            dims
        };
        let wave_digits = match instruction.issue {
            Issue::Group => deal_groups(*longest_first(&sides.rows, &left).first()?, sides, &mut left, waves)?,
            _ => left
                .deal_waves(waves.count, &sides.waves_along(waves), |left, size| pick_for_wave(sides, left, size, 16)),
        };
        left.0.extend(program.extents(&sides.depth));
        let [rows, columns, depth] = [&sides.rows, &sides.columns, &sides.depth].map(|dims| longest_first(dims, &left));
        let [row_bits, mut column_bits, mut depth_bits] =
            [(&rows, 0), (&columns, 1), (&depth, 2)].map(|(dims, axis)| {
                let bits =
                    dims.iter().flat_map(|dim| (0..left.of(*dim).trailing_zeros()).map(|bit| Some((*dim, 1 << bit))));
                bits.chain(std::iter::repeat(None)).take(instruction.shape[axis].ilog2() as usize).collect::<Bits>()
            });
        let one_dim = |bits: &Bits| bits.iter().all(|bit| bit.is_some() && bit.map(|b| b.0) == bits[0].map(|b| b.0));
        if depth_bits.contains(&None)
            || instruction.issue == Issue::Group && !(one_dim(&column_bits) && one_dim(&depth_bits))
        {
            return None;
        }

        // The order of columns, and of `k` if both inputs agree, is free. Long runs for each lane make wide reads.
        if instruction.issue == Issue::Wave && !program.target.matrix_loads {
            let run = VECTOR_BYTES / instruction.input.bytes();
            lengthen_runs(
                &mut depth_bits,
                instruction.left,
                |bit| if let Bit::K(i) = bit { Some(i) } else { None },
                run,
                &left,
            );
            if sides.feeds {
                let column = |bit| if let Bit::Column(i) = bit { Some(i) } else { None };
                lengthen_runs(&mut column_bits, instruction.result, column, run, &left);
            }
        }
        let layout = |fragment: Fragment, dims: [&[Dim]; 2], minor: Option<&Dim>| {
            let lanes = fragment.lanes.iter().map(|bit| match *bit {
                Bit::Row(i) => Digit::bit(row_bits[i]),
                Bit::Column(i) => Digit::bit(column_bits[i]),
                Bit::K(i) => Digit::bit(depth_bits[i]),
                Bit::Copy => Digit::copies(2),
            });
            let whole = Layout { lanes: lanes.collect(), waves: wave_digits.clone(), minor: minor.copied() };
            whole.project(&[dims[0], dims[1], &sides.batch].concat())
        };
        let mut plan = Self {
            left: layout(instruction.left, [&rows, &depth], depth.first()),
            right: layout(instruction.right, [&columns, &depth], depth.first()),
            acc: layout(instruction.result, [&rows, &columns], columns.first()),
            instruction,
            rows: row_bits,
            columns: column_bits,
            depth,
            is_depth_first: false,
            joins_next: false,
        };
        if let Some(earlier) = sides.left_from.filter(|_| instruction.issue == Issue::Wave) {
            plan.adopt_depth_order(earlier);
        }
        Some(plan)
    }

    /// Orders `k` as `earlier` has it, if the left input can then stay where it is.
    fn adopt_depth_order(&mut self, earlier: &Layout) {
        let mut adopted = self.clone();
        for (lane, bit) in self.instruction.left.lanes.iter().enumerate() {
            let digit = earlier.lanes[lane];
            if matches!(bit, Bit::K(_)) && digit.dim.is_some_and(|dim| self.depth.contains(&dim)) {
                (adopted.left.lanes[lane], adopted.right.lanes[lane]) = (digit, digit);
            }
        }
        if adopted.left.has_threads_of(earlier) {
            *self = adopted;
        }
    }

    /// Whether every row and column of the instruction does useful work.
    pub(super) fn is_dense(&self) -> bool {
        !self.rows.contains(&None) && !self.columns.contains(&None)
    }
}

/// The dim along which to spread `size` more waves, leaving each a multiple of `granule`.
fn pick_for_wave(sides: &Sides, left: &Remainder, size: u32, granule: u32) -> Option<Dim> {
    let longest = |dims: &[&[Dim]], keep: u32| {
        let fitting = dims.concat().into_iter().filter(|dim| left.of(*dim).is_multiple_of(size * keep));
        fitting.max_by_key(|dim| left.of(*dim))
    };
    let rows = if sides.chained { longest(&[&sides.rows], granule) } else { None };
    let columns = if sides.feeds { &[][..] } else { &sides.columns };
    longest(&[&sides.batch], 1).or(rows).or(longest(&[columns, &sides.rows], granule))
}

/// Gives each warpgroup 64 consecutive rows along `row`, and spreads the warpgroups.
fn deal_groups(row: Dim, sides: &Sides, left: &mut Remainder, waves: &Waves) -> Option<Vec<Digit>> {
    let along_rows = waves.along.iter().find(|along| along.0 == row).map(|along| along.1);
    let named = waves.along.iter().any(|along| left.of(along.0) > 1);
    if !waves.count.is_multiple_of(GROUP_WAVES) || named && !along_rows?.is_multiple_of(GROUP_WAVES) {
        return None;
    }
    let along: Vec<_> =
        waves.along.iter().map(|&(dim, n)| (dim, if dim == row { n / GROUP_WAVES } else { n })).collect();
    let groups = left.deal_waves(waves.count / GROUP_WAVES, &along, |left, size| {
        let by_rows = left.of(row).is_multiple_of(64 * size).then_some(row);
        // Warpgroups that share the rows take different columns, even if a later product then has to gather them.
        let columns = sides.columns.iter().copied().filter(|dim| left.of(*dim).is_multiple_of(16 * size));
        by_rows.or(pick_for_wave(sides, left, size, 64)).or(columns.max_by_key(|dim| left.of(*dim)))
    });
    let in_group = [16, 32].map(|stride| Digit::bit(Some((row, stride))));
    left.of(row).is_multiple_of(64).then(|| in_group.into_iter().chain(groups).collect())
}

/// Reorders `bits` so that each lane of `fragment` holds runs of up to `run` neighbours, where the tile has room.
fn lengthen_runs(
    bits: &mut Bits,
    fragment: Fragment,
    which: impl Fn(Bit) -> Option<usize>,
    run: u32,
    left: &Remainder,
) {
    let Some(&Some((dim, _))) = bits.first() else { return };
    let [in_lanes, in_registers] =
        [fragment.lanes, fragment.registers].map(|part| part.iter().filter_map(|bit| which(*bit)).collect::<Vec<_>>());
    if bits.iter().any(|bit| bit.map(|bit| bit.0) != Some(dim)) {
        return;
    }
    let run = run.min(twos(left.of(dim)) >> in_lanes.len());
    let lane_strides: Vec<_> = (0..in_lanes.len()).map(|bit| run << bit).collect();
    let other_strides = (0..).map(|bit| 1 << bit).filter(|stride| !lane_strides.contains(stride));
    for (bit, stride) in in_lanes.iter().zip(lane_strides.iter().copied()).chain(in_registers.iter().zip(other_strides))
    {
        bits[*bit] = Some((dim, stride));
    }
}
