//! Emits a product as matrix instructions of one wave, reading each fragment shortly before its first use.

use super::Emitter;
use super::shared::Reader;
use super::words::Element;
use crate::program::{Bits, Hint, Kind, Layout, Op, Point, ProductPlan, VECTOR_BYTES, Value};
use std::collections::{HashSet, VecDeque};
use wave_core::target::{Bit, Fragment, Issue};

/// How far a read of shared memory runs ahead of its use, in cycles. An MFMA takes about as many as it has rows.
const READ_AHEAD: u32 = 128;
/// The cycles of matrix work whose fragments the step before reads. More would take registers, and gain nothing.
const HEAD_START: u32 = 64;

/// The contracted indices that one thread holds, in the groups that one instruction takes.
pub(super) fn depth_steps(emitter: &Emitter, plan: &ProductPlan) -> Vec<Vec<Point>> {
    let held = plan.left.registers(&emitter.program.extents(&plan.depth)).points();
    let per_instruction = 1 << plan.instruction.left.registers.iter().filter(|bit| matches!(bit, Bit::K(_))).count();
    held.chunks(per_instruction).map(<[_]>::to_vec).collect()
}

/// The elements in a fragment's registers, for the instruction whose first result is at `origin`.
pub(super) fn fragment_points(plan: &ProductPlan, fragment: Fragment, origin: &Point, depth: &[Point]) -> Vec<Point> {
    let point = |place: usize| {
        let (mut point, mut k, mut k_bits) = (origin.clone(), 0, 0);
        for (i, bit) in fragment.registers.iter().enumerate() {
            if let Bit::K(_) = bit {
                k |= (place >> i & 1) << k_bits;
                k_bits += 1;
            }
            point = point.plus(plan.meaning(*bit).filter(|_| place >> i & 1 == 1));
        }
        point.plus(depth.get(k).into_iter().flat_map(Point::steps))
    };
    (0..1 << fragment.registers.len()).map(point).collect()
}

/// For each input of a product, the elements that have been read from shared memory, by their registers.
pub(super) type Fragments<'c> = [Vec<Option<Element<'c>>>; 2];

enum Input<'c, 'p> {
    Registers(Value),
    Shared(Reader<'c, 'p>),
}

impl<'c, 'p> Emitter<'c, 'p> {
    fn input(
        &mut self,
        value: Value,
        layout: &Layout,
        plan: &ProductPlan,
        fragment: Fragment,
        depth: &[Point],
    ) -> Input<'c, 'p> {
        if self.program.buffer(value).is_none() {
            return Input::Registers(value);
        }
        Input::Shared(self.fragment_reader(value, layout, plan, fragment, depth))
    }

    /// Prepares to read the fragments of an input in shared memory. `depth` is that of one instruction.
    pub(super) fn fragment_reader(
        &mut self,
        slot: Value,
        layout: &Layout,
        plan: &ProductPlan,
        fragment: Fragment,
        depth: &[Point],
    ) -> Reader<'c, 'p> {
        // An instruction wants its fragment in consecutive registers, so those should come from one read.
        let points = fragment_points(plan, fragment, &Point::default(), depth);
        let together: Vec<_> =
            (0..fragment.registers.len()).filter_map(|bit| points[1 << bit].steps().next()).collect();
        self.reader(slot, layout, &together)
    }

    fn fetch(&mut self, input: &mut Input<'c, 'p>, points: &[Point]) -> Vec<Element<'c>> {
        match input {
            Input::Registers(value) => self.elements_at(*value, points),
            Input::Shared(reader) => points.iter().map(|point| self.read(reader, point)).collect(),
        }
    }

    /// Each instruction of a product in order, as its first result and the contracted indices that it takes.
    fn instructions(&self, op: &Op, plan: &ProductPlan) -> Vec<(Point, Vec<Point>)> {
        let (mut origins, steps) = (self.registers(op.result()).points(), depth_steps(self, plan));
        let within: Vec<_> = plan.instruction.result.registers.iter().filter_map(|bit| plan.meaning(*bit)).collect();
        origins.retain(|point| within.iter().all(|(dim, stride)| (point.get(*dim) / stride).is_multiple_of(2)));
        // With one input to read, using up each read at once takes the fewest waits. With two, going through all the sums
        // first ends the reads earlier, which leaves more time to store the next step's tiles.
        let reads_one = self.program.target.hints && self.program.buffer(op.operands[0]).is_none();
        let in_a_read = (VECTOR_BYTES / plan.instruction.input.bytes()) as usize / steps[0].len();
        let at_once = match () {
            _ if plan.is_depth_first => steps.len(),
            _ if reads_one => in_a_read.max(1),
            _ => 1,
        };
        if plan.is_depth_first {
            // The fragments of the inner side stay in registers, so that is the shorter one.
            let place =
                |bits: &Bits, origin: &Point| Vec::from_iter(bits.iter().flatten().map(|bit| origin.get(bit.0)));
            let count = |bits| origins.iter().map(|origin| place(bits, origin)).collect::<HashSet<_>>().len();
            let outer = if count(&plan.rows) > count(&plan.columns) { &plan.rows } else { &plan.columns };
            origins.sort_by_key(|origin| place(outer, origin));
        }
        let mut order = Vec::new();
        for depths in steps.chunks(at_once) {
            order.extend(origins.iter().flat_map(|origin| depths.iter().map(|depth| (origin.clone(), depth.clone()))));
        }
        order
    }

    fn inputs(&mut self, op: &Op, plan: &ProductPlan, first_depth: &[Point]) -> [Input<'c, 'p>; 2] {
        [
            self.input(op.operands[0], &plan.left, plan, plan.instruction.left, first_depth),
            self.input(op.operands[1], &plan.right, plan, plan.instruction.right, first_depth),
        ]
    }

    /// Reads from shared memory what the first instructions of the product `op` take.
    pub(super) fn first_fragments(&mut self, op: &Op) -> Fragments<'c> {
        let Kind::Product(plan) = &op.kind else { unreachable!("it is a product") };
        let (order, instruction) = (self.instructions(op, plan), &plan.instruction);
        let mut inputs = self.inputs(op, plan, &order[0].1);
        for (origin, depth) in order.iter().take((HEAD_START / instruction.shape[0]) as usize) {
            for (input, fragment) in inputs.iter_mut().zip([instruction.left, instruction.right]) {
                if let Input::Shared(_) = input {
                    self.fetch(input, &fragment_points(plan, fragment, origin, depth));
                }
            }
        }
        inputs.map(|input| if let Input::Shared(reader) = input { reader.loaded } else { vec![] })
    }

    pub(super) fn product(&mut self, op: &Op, plan: &ProductPlan) {
        let (instruction, registers, order) =
            (&plan.instruction, self.registers(op.result()), self.instructions(op, plan));
        let mut sums = self.scalars_at(op.operands[2], &registers.points());
        let mut inputs = self.inputs(op, plan, &order[0].1);
        for (input, loaded) in inputs.iter_mut().zip(self.head_start.take().into_iter().flatten()) {
            if let Input::Shared(reader) = input {
                reader.loaded = loaded;
            }
        }
        let [mut left, mut right] = inputs;
        let scheduled =
            self.program.target.hints && instruction.issue == Issue::Wave && self.settings.schedule.unwrap_or(true);
        let ahead = if scheduled { (READ_AHEAD / instruction.shape[0]) as usize } else { 0 };
        let mut fetched = VecDeque::new();
        for (i, (origin, depth)) in order.iter().enumerate() {
            for (origin, depth) in order.iter().take(i + ahead + 1).skip(i + fetched.len()) {
                let a = self.fetch(&mut left, &fragment_points(plan, instruction.left, origin, depth));
                fetched
                    .push_back((a, self.fetch(&mut right, &fragment_points(plan, instruction.right, origin, depth))));
            }
            if scheduled {
                self.vendor.hint(&mut self.code, Hint::Order);
            }
            let (a, b) = fetched.pop_front().expect("this one was fetched");
            let places: Vec<_> = fragment_points(plan, instruction.result, origin, &[])
                .iter()
                .map(|point| registers.find(point))
                .collect();
            let acc: Vec<_> = places.iter().map(|place| sums[*place]).collect();
            let results = if instruction.issue == Issue::Vector {
                let [a, b] = [a[0], b[0]].map(|item| self.code.scalar(item, instruction.input));
                if instruction.acc.is_float() {
                    vec![self.code.same("llvm.intr.fma", &[a, b, acc[0]])]
                } else {
                    let product = self.code.mul(a, b);
                    vec![self.code.add(product, acc[0])]
                }
            } else {
                let first = [origin.plus(depth[0].steps())];
                let scales = op.operands[3..].as_array().map(|both| both.map(|it| self.scalars_at(it, &first)[0]));
                self.vendor.multiply(&mut self.code, instruction, [&a, &b], scales, &acc)
            };
            places.into_iter().zip(results).rev().for_each(|(place, result)| sums[place] = result);
        }
        self.define(op.result(), sums);
    }
}
