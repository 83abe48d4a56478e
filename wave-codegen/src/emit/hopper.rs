//! Emits Hopper's `wgmma`, and the turns that warpgroups take at it in a ping-pong.

use super::Emitter;
use super::code::{V, element};
use super::nvidia::{COMPUTING_BARRIER, ptx_type};
use super::product::{depth_steps, fragment_points};
use super::shared::SharedTile;
use crate::program::{Digit, Dim, Layout, Op, Point, ProductPlan};
use wave_core::DType;
use wave_core::target::GROUP_WAVES;

/// `$first, $first+1, …` in braces.
fn operand_list(first: usize, count: usize) -> String {
    format!("{{{}}}", (first..first + count).map(|i| format!("${i}")).collect::<Vec<_>>().join(", "))
}

/// The class of register, in inline assembly, for an `f32` or an `i32`.
fn class(ty: &str) -> &'static str {
    if ty == "f32" { "f" } else { "r" }
}

/// The constraints of `count` outputs of this class, and those that tie as many inputs to them.
fn tied(count: usize, class: &str) -> [Vec<String>; 2] {
    [vec![format!("={class}"); count], (0..count).map(|i| i.to_string()).collect()]
}

/// PTX that sets `name` to the descriptor of `tile` from `point` on, given that of its start: the low half in the operand `low`,
/// and `high`. It goes right before its `wgmma`. LLVM would work out all of a step's at once, and ptxas would then find too
/// few uniform registers for them.
fn descriptor_at(name: &str, low: usize, high: u32, tile: &SharedTile, point: &Point) -> String {
    format!("add.u32 low, ${low}, {}; mov.b64 {name}, {{low, {high}}}; ", tile.layout.offset(point) >> 4)
}

impl<'c, 'p> Emitter<'c, 'p> {
    /// Comes before any access to a tensor, so that the dispatch can start while the one before it ends. Letting the next
    /// one start sooner still, by `launch_dependents`, is no faster on an H100.
    pub(super) fn await_earlier_dispatches(&mut self) {
        if self.program.target.early_starts {
            self.code.asm("griddepcontrol.wait;", "", &[], 0, "");
        }
    }

    /// `values` again, so that what computes or uses them cannot move past this point.
    fn pin(&mut self, values: &[V<'c>], ty: &str) -> Vec<V<'c>> {
        let constraints = tied(values.len(), class(ty)).concat().join(",");
        if values.is_empty() { vec![] } else { self.code.asm("", &constraints, values, values.len(), ty) }
    }

    /// The low half of the descriptor of this group's part of `tile`, and the high half (PTX manual, "Matrix
    /// Descriptor Format"). Moving by 16 bytes adds one to the low half.
    fn descriptor(&mut self, tile: &SharedTile<'c, 'p>, layout: &Layout) -> (V<'c>, u32) {
        let mut group = Layout { lanes: vec![], ..layout.clone() };
        group.waves[..2].fill(Digit::copies(2));
        let corner: Vec<_> = tile.layout.order().into_iter().map(|dim| self.corner(&group, dim)).collect();
        let offset = self.shared_offset(tile.layout, &corner);
        let offset = self.code.add(offset, tile.offset);
        // In a cluster an address also says whose memory it is, above the bits that a descriptor has.
        let zero = self.code.int(0);
        let base = self.shared_address(zero);
        let base = self.code.with("arith.andi", base, 0x3ffff);
        let [base, offset] = [base, offset].map(|bytes| self.code.with("arith.shrui", bytes, 4));
        let start = self.code.add(base, offset);
        let (row_bytes, between_panels) = (tile.layout.row_bytes(), tile.layout.panel_bytes() >> 4 & 0x3fff);
        (self.code.plus(start, between_panels << 16), (8 * row_bytes) >> 4 | (8 - row_bytes.ilog2()) << 30)
    }

    /// The columns of each instruction of a product, and where in the result each starts.
    fn pieces(&self, op: &Op, plan: &ProductPlan) -> (u32, Vec<Point>) {
        let [row, column]: [Dim; 2] =
            [&plan.rows, &plan.columns].map(|bits| bits[0].expect("a group has rows and columns").0);
        let right = &self.program.buffers[self.program.buffer(op.operands[1]).expect("it is in shared memory")].layout;
        let stretch = plan.column_run(self.program);
        // Integer products come in steps of 16 columns, but for the narrowest.
        let is_int = plan.instruction.acc.is_int();
        let step = if is_int && stretch.is_multiple_of(16) { 16 } else { 8 };
        let granule = if right.minor() == Some(plan.depth[0]) { step } else { right.width };
        let most = if is_int && step == 8 { 24 } else { self.program.widest_wgmma() };
        let width =
            (1..=most).rev().find(|n| n % granule == 0 && stretch.is_multiple_of(*n)).expect("a granule divides it");
        let mut origins = self.registers(op.result()).points();
        origins.retain(|point| point.get(column).is_multiple_of(width) && point.get(row).is_multiple_of(16));
        (width, origins)
    }

    /// For each instruction, the words of a left input that is in registers.
    pub(super) fn left_fragments(&mut self, op: &Op, plan: &ProductPlan) -> Vec<Vec<V<'c>>> {
        let (steps, (_, origins), mut fragments) = (depth_steps(self, plan), self.pieces(op, plan), Vec::new());
        for (depth, origin) in steps.iter().flat_map(|depth| origins.iter().map(move |origin| (depth, origin))) {
            let items = self.elements_at(op.operands[0], &fragment_points(plan, plan.instruction.left, origin, depth));
            let words = self.code.words(&items, plan.instruction.input);
            fragments.push(self.pin(&words, "i32"));
        }
        fragments
    }

    /// Starts a product, with those before it that join it.
    pub(super) fn group_product(&mut self, op: &'p Op, plan: &ProductPlan) {
        self.joined.push(op);
        if plan.joins_next {
            return;
        }
        let products = std::mem::take(&mut self.joined);
        let op = products[0];
        let (instruction, registers, steps) = (&plan.instruction, self.registers(op.result()), depth_steps(self, plan));
        let (column, (width, origins)) = (plan.columns[0].expect("a group has columns").0, self.pieces(op, plan));
        let left = self.program.buffer(op.operands[0]).map(|_| self.shared_tile(op.operands[0]));
        let right = self.shared_tile(op.operands[1]);
        let transposed = |tile: &SharedTile| u8::from(tile.layout.minor() != Some(plan.depth[0]));
        let sum_type = element(instruction.acc);
        let points = registers.points();
        let mut sums: Vec<_> = products.iter().flat_map(|op| self.scalars_at(op.operands[2], &points)).collect();
        let from_zero = sums.iter().all(|sum| self.code.integer(*sum) == Some(0));
        if !from_zero {
            sums = self.pin(&sums, sum_type);
        }
        let fragments = match self.held.remove(&op.id) {
            None if left.is_none() => self.left_fragments(op, plan),
            held => held.unwrap_or_default(),
        };
        let left = left.map(|tile| (self.descriptor(&tile, &plan.left), tile));
        let (right_low, right_high) = self.descriptor(&right, &plan.right);

        self.code.effect("nvvm.wgmma.fence.aligned", &[], &[]);
        let (columns, each) = (width as usize * products.len(), points.len());
        let (ty, count, mut fragments) = (ptx_type(instruction.input), columns / 2, fragments.into_iter());
        let (sums_in, scales) = if instruction.acc == DType::I32 { ("s32", "") } else { ("f32", ", 1, 1") };
        for (step, depth) in steps.iter().enumerate() {
            for origin in &origins {
                let at = origin.plus(depth[0].steps());
                let blocks = (0..width / 8).map(|block| origin.plus([(column, 8 * block)]));
                let points = blocks.flat_map(|origin| fragment_points(plan, instruction.result, &origin, &[]));
                let own: Vec<_> = points.map(|point| registers.find(&point)).collect();
                let places: Vec<_> =
                    (0..products.len()).flat_map(|i| own.iter().map(move |at| i * each + at)).collect();
                let accumulates = step > 0 || !from_zero;
                let [mut constraints, ties] = tied(count, class(sum_type));
                let mut operands: Vec<_> = places.iter().filter(|_| accumulates).map(|place| sums[*place]).collect();
                constraints.extend(ties.into_iter().filter(|_| accumulates));

                let first = constraints.len();
                let mut descriptors = String::new();
                let (a, transposes) = match (fragments.next(), &left) {
                    (None, Some(((low, high), tile))) => {
                        descriptors += &descriptor_at("a", first, *high, tile, &at);
                        operands.push(*low);
                        constraints.push("r".into());
                        ("a".into(), format!(", {}, {}", transposed(tile), transposed(&right)))
                    }
                    (fragment, _) => {
                        operands.extend(fragment.expect("each step has its fragment"));
                        constraints.extend(["r"; 4].map(String::from));
                        (operand_list(first, 4), format!(", {}", transposed(&right)))
                    }
                };
                descriptors += &descriptor_at("b", constraints.len(), right_high, &right, &at);
                operands.push(right_low);
                constraints.push("r".into());
                let text = format!(
                    "{{ .reg .pred p; .reg .b32 low; .reg .b64 a, b; {descriptors}setp.ne.b32 p, {}, 0; \
                     wgmma.mma_async.sync.aligned.m64n{columns}k{}.{sums_in}.{ty}.{ty} {}, {a}, b, p{scales}{}; }}",
                    u8::from(accumulates),
                    instruction.shape[2],
                    operand_list(0, count),
                    if instruction.input.bytes() == 2 { &transposes } else { "" },
                );
                let results = self.code.asm(&text, &constraints.join(","), &operands, count, sum_type);
                places.into_iter().zip(results).for_each(|(place, result)| sums[place] = result);
            }
        }
        self.code.effect("nvvm.wgmma.commit.group.sync.aligned", &[], &[]);
        for (product, sums) in products.iter().zip(sums.chunks(each)) {
            self.define(product.result(), sums.to_vec());
        }
    }

    pub(super) fn product_wait(&mut self, op: &Op, pending: u32) {
        self.code.effect("nvvm.wgmma.wait.group.sync.aligned", &[], &[("group", &format!("{pending} : i64"))]);
        for (running, done) in op.operands.iter().zip(&op.results) {
            let dtype = self.program.dtype(*running);
            let values = self.code.scalars(&self.tiles[running], dtype);
            let values = self.pin(&values, element(dtype));
            self.define(*done, values);
        }
    }

    /// Waits for this group's turn, or gives the next group its turn. Each has a named barrier, at which it meets the
    /// group before it.
    pub(super) fn turn(&mut self, waits: bool) {
        let group = self.code.with("arith.divui", self.wave, GROUP_WAVES);
        let next = self.code.plus(group, 1);
        let whose = if waits { group } else { self.code.with("arith.remui", next, self.program.waves / GROUP_WAVES) };
        let operands = [self.code.plus(whose, COMPUTING_BARRIER + 1), self.code.int(2 * GROUP_WAVES * 32)];
        let name = if waits {
            "llvm.nvvm.barrier.cta.sync.aligned.count"
        } else {
            "llvm.nvvm.barrier.cta.arrive.aligned.count"
        };
        self.code.intrinsic(name, &operands, "");
    }

    /// Gives the first group the first turn.
    pub(super) fn first_turn(&mut self) {
        let group = self.code.with("arith.divui", self.wave, GROUP_WAVES);
        let is_last = self.code.equals(group, self.program.waves / GROUP_WAVES - 1);
        self.only_when(is_last, |e| e.turn(false));
    }
}
