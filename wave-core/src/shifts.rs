//! Finds the running maxima that a kernel's results do not depend on, such as that of an online softmax.
//!
//! Each value gets a `Form`, which says how it would change if the loop took any other numbers for its maxima:
//!
//! ```text
//! top = maximum(old, max(x, N))          + top
//! rescale = exp2(old − top)              × 2^(old − top)
//! total = total × rescale + sum(..)      × 2^(−top), as it came in with × 2^(−old)
//! out = acc / total                      no change
//! ```
//!
//! If nothing that is written would change, the maximum only keeps the numbers in range.

use crate::DType;
use crate::ir::{Block, Dim, Kernel, Loop, MapOp, Op, OpKind, ReduceOp, Value};
use crate::tiling::Product;
use std::collections::HashMap;
use std::f64::consts::LOG2_E;

/// Coefficients that differ by less are equal, as they come from constants that were rounded to `f32`.
const TOLERANCE: f64 = 1e-6;

/// A carried value that is the greatest of something so far, and that no result depends on.
#[derive(Clone, Debug)]
pub struct Shift {
    /// The value as a step gets it.
    pub old: Value,
    /// The greatest of the step's own elements.
    pub of_step: Value,
    /// The greater of the two.
    pub new: Value,
    /// If it lagged by 1, no value would grow by more than 2 to this power.
    pub growth: f64,
    /// Whether a product adds to a sum that is rescaled with it.
    pub rescales_a_product: bool,
}

/// A maximum that no result depends on, if every type had room for every number.
pub(crate) struct Independent {
    /// The result of a loop or of a reduction.
    pub maximum: Value,
    forms: Vec<Form>,
}

impl Independent {
    /// The `p` for which `value` is 2 to the power of `p` times the maximum, times something that does not depend on it.
    pub fn power(&self, value: Value) -> Option<f64> {
        self.forms[value.index()].times().map(|coefficients| coefficients[NEW])
    }

    /// Whether `mask` says that the maximum is infinite.
    pub fn tests_for_infinity(&self, mask: Value) -> bool {
        self.forms[mask.index()] == Form::IsInfinite
    }

    /// Whether each such mask only chooses a number to stand for the maximum.
    pub fn only_guards_against_infinity(&self, kernel: &Kernel) -> bool {
        let mut only_guards = true;
        kernel.body.walk(&mut |op| {
            let is_guard = matches!(op.kind, OpKind::Map(MapOp::Select, _))
                && matches!(self.forms[op.results[0].index()], Form::Plus(_));
            let yields = op.kind.blocks().into_iter().flat_map(|block| block.yields.clone());
            only_guards &=
                is_guard || !op.kind.operands().into_iter().chain(yields).any(|it| self.tests_for_infinity(it));
        });
        only_guards
    }
}

/// The shifts of all the loops of `kernel`.
pub fn find(kernel: &Kernel) -> Vec<Shift> {
    let of_a_loop = |(_, analysis): (Value, Analysis)| analysis.carrier.map(|_| analysis.shift);
    analyses(kernel, &kernel.definitions(), true).into_iter().filter_map(of_a_loop).collect()
}

/// The running maxima of `kernel` that no result depends on, and its plain ones.
pub(crate) fn independent(kernel: &Kernel) -> Vec<Independent> {
    let independent = |(maximum, analysis): (Value, Analysis)| Independent { maximum, forms: analysis.forms };
    analyses(kernel, &kernel.definitions(), false).into_iter().map(independent).collect()
}

/// Each maximum that no result depends on, with its analysis.
fn analyses<'k>(kernel: &'k Kernel, definitions: &'k Definitions, may_lag: bool) -> Vec<(Value, Analysis<'k>)> {
    let mut found = Vec::new();
    kernel.body.walk(&mut |op| {
        for (place, &maximum) in op.results.iter().enumerate() {
            let analysis = match &op.kind {
                OpKind::Loop(l) => Analysis::of_a_loop(kernel, definitions, l, place),
                &OpKind::Reduce { op: ReduceOp::Max, input, .. } if !may_lag => {
                    Some(Analysis::new(kernel, definitions, [maximum; 3], input))
                }
                _ => None,
            };
            found.extend(analysis.and_then(|it| Analysis { may_lag, ..it }.run()).map(|it| (maximum, it)));
        }
    });
    found
}

type Definitions<'k> = HashMap<Value, &'k OpKind>;

/// Factors of the old maximum, of the other old one in a merge, and of the new one.
type Coefficients = [f64; 3];

const OLD: usize = 0;
const OTHER: usize = 1;
const NEW: usize = 2;

/// How a value depends on the maxima.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Free,
    Zero,
    /// Something free, plus the maxima times these.
    Plus(Coefficients),
    /// Something free, times 2 to the power of the maxima times these.
    Times(Coefficients),
    /// A mask that says whether a maximum is infinite. One that lags is so exactly when the true one is.
    IsInfinite,
    Unknown,
}

impl Form {
    fn of(make: fn(Coefficients) -> Self, coefficients: Option<Coefficients>) -> Self {
        match coefficients {
            Some(all) if all.iter().all(|it| it.abs() < TOLERANCE) => Self::Free,
            _ => coefficients.map_or(Self::Unknown, make),
        }
    }

    fn is_free(self) -> bool {
        matches!(self, Self::Free | Self::Zero | Self::IsInfinite)
    }

    fn plus(self) -> Option<Coefficients> {
        if let Self::Plus(coefficients) = self { Some(coefficients) } else { self.is_free().then_some([0.0; 3]) }
    }

    fn times(self) -> Option<Coefficients> {
        if let Self::Times(coefficients) = self { Some(coefficients) } else { self.is_free().then_some([0.0; 3]) }
    }

    /// The product of `self` and of `other` to a power.
    fn product(self, other: Self, power: f64) -> Self {
        match Self::of(Self::Times, combined(self.times(), other.times(), power)) {
            Self::Unknown => Self::Unknown,
            _ if self == Self::Zero || other == Self::Zero && power > 0.0 => Self::Zero,
            form => form,
        }
    }

    /// The sum of two values that grow by the same factor, or a choice between them.
    fn either(self, other: Self) -> Self {
        match (self, other) {
            (Self::Zero, form) | (form, Self::Zero) if form.times().is_some() => form,
            _ if self.product(other, -1.0).is_free() => Self::of(Self::Times, self.times()),
            _ => Self::Unknown,
        }
    }

    /// The form of a carried value that goes with the maximum `to`, if it has this one with the new maximum.
    fn with_maximum(self, to: usize) -> Self {
        let moved = |[_, _, new]: Coefficients| std::array::from_fn(|at| if at == to { new } else { 0.0 });
        match self {
            Self::Plus(coefficients) => Self::Plus(moved(coefficients)),
            Self::Times(coefficients) => Self::Times(moved(coefficients)),
            _ => Self::Free,
        }
    }

    fn is_like(self, other: Self) -> bool {
        self.either(other) != Self::Unknown || Self::of(Self::Plus, combined(self.plus(), other.plus(), -1.0)).is_free()
    }
}

/// `a + b × factor`.
fn combined(a: Option<Coefficients>, b: Option<Coefficients>, factor: f64) -> Option<Coefficients> {
    let (a, b) = (a?, b?);
    Some(std::array::from_fn(|at| a[at] + b[at] * factor))
}

fn scaled(coefficients: Option<Coefficients>, factor: f64) -> Option<Coefficients> {
    combined(Some([0.0; 3]), coefficients, factor)
}

struct Analysis<'k> {
    kernel: &'k Kernel,
    definitions: &'k Definitions<'k>,
    /// The loop of a running maximum, and its place among the carried values.
    carrier: Option<(&'k Loop, usize)>,
    /// Whether each type must have room for the values to grow.
    may_lag: bool,
    shift: Shift,
    /// What the maximum is taken of.
    elements: Value,
    forms: Vec<Form>,
}

impl<'k> Analysis<'k> {
    const MAXIMUM: Form = Form::Plus([0.0, 0.0, 1.0]);

    fn new(kernel: &'k Kernel, definitions: &'k Definitions, [old, of_step, new]: [Value; 3], elements: Value) -> Self {
        let shift = Shift { old, of_step, new, growth: 0.0, rescales_a_product: false };
        let forms = vec![Form::Free; kernel.values.len()];
        Self { kernel, definitions, carrier: None, may_lag: false, shift, elements, forms }
    }

    fn of_a_loop(kernel: &'k Kernel, definitions: &'k Definitions, l: &'k Loop, place: usize) -> Option<Self> {
        let (old, new) = (l.body.args[1 + place], l.body.yields[place]);
        let OpKind::Map(MapOp::Max, pair) = definitions.get(&new)? else { return None };
        let of_step = pair[1 - pair.iter().position(|operand| *operand == old)?];
        let &&OpKind::Reduce { op: ReduceOp::Max, input: elements, .. } = definitions.get(&of_step)? else {
            return None;
        };
        let analysis =
            Self { carrier: Some((l, place)), ..Self::new(kernel, definitions, [old, of_step, new], elements) };
        let starts_as_a_number = analysis.constant(l.inits[place]).is_some_and(|init| !init.is_nan());
        (starts_as_a_number && kernel.ty(new) == kernel.ty(of_step)).then_some(analysis)
    }

    fn run(mut self) -> Option<Self> {
        self.block(&self.kernel.body)?;
        let factors = self.forms.iter().filter_map(|form| form.times()).flatten();
        self.shift.growth = factors.fold(0.0, |most, factor| factor.abs().max(most));
        Some(self).filter(|analysis| analysis.shift.growth > 0.0)
    }

    fn form(&self, value: Value) -> Form {
        self.forms[value.index()]
    }

    fn constant(&self, value: Value) -> Option<f64> {
        match self.definitions.get(&value)? {
            OpKind::Const(literal) => Some(literal.to_f64()),
            OpKind::Broadcast(inner) => self.constant(*inner),
            _ => None,
        }
    }

    fn are_free(&self, values: &[Value]) -> Option<()> {
        values.iter().all(|value| self.form(*value).is_free()).then_some(())
    }

    /// Gives `None` if an effect of the block depends on the maxima.
    fn block(&mut self, block: &'k Block) -> Option<()> {
        for op in &block.ops {
            match &op.kind {
                OpKind::Loop(l) if self.carrier.is_some_and(|(own, _)| std::ptr::eq(&**l, own)) => self.own_loop(op)?,
                OpKind::Loop(_) | OpKind::If { .. } => {
                    self.are_free(&op.kind.operands())?;
                    for inner in op.kind.blocks() {
                        self.block(inner)?;
                        self.are_free(&inner.yields)?;
                    }
                }
                OpKind::Write { .. } | OpKind::Print { .. } | OpKind::Limit { .. } => self.are_free(&op.uses())?,
                kind => self.forms[op.results[0].index()] = self.in_range(op, self.value(kind, op.results[0])),
            }
        }
        Some(())
    }

    fn own_loop(&mut self, op: &'k Op) -> Option<()> {
        let (l, place) = self.carrier?;
        // A sum that starts at zero has whichever form the first step gives it.
        let mut carried: Vec<_> = l.inits.iter().map(|init| self.form(*init)).collect();
        carried[place] = Self::MAXIMUM.with_maximum(OLD);
        carried = self.step(&l.body, &l.body.args[1..], &carried)?;
        let starts_right = |(at, init): (usize, &Value)| at == place || self.form(*init).is_like(carried[at]);
        l.inits.iter().enumerate().all(starts_right).then_some(())?;
        self.are_free(&[self.shift.of_step])?;

        let with = |maximum| carried.iter().map(move |form| form.with_maximum(maximum));
        let merge = l.merge.iter().map(|block| (block, &block.args[..], with(OLD).chain(with(OTHER)).collect()));
        for (block, args, forms) in [(&l.body, &l.body.args[1..], Vec::from_iter(with(OLD)))].into_iter().chain(merge) {
            self.step(block, args, &forms)?
                .iter()
                .zip(with(NEW))
                .all(|(next, same)| next.is_like(same))
                .then_some(())?;
        }
        op.results.iter().zip(with(NEW)).for_each(|(result, form)| self.forms[result.index()] = form);
        let adds_to_rescaled = |op: &Op| matches!(op.kind, OpKind::Mma { acc, .. } if !self.form(acc).is_free());
        self.shift.rescales_a_product = l.body.ops.iter().any(adds_to_rescaled);
        Some(())
    }

    /// The forms of what `block` yields.
    fn step(&mut self, block: &'k Block, args: &[Value], forms: &[Form]) -> Option<Vec<Form>> {
        args.iter().zip(forms).for_each(|(arg, form)| self.forms[arg.index()] = *form);
        self.block(block)?;
        Some(block.yields.iter().map(|value| self.form(*value)).collect())
    }

    fn value(&self, kind: &OpKind, result: Value) -> Form {
        let (rows, dims) = (&self.kernel.ty(self.shift.new).dims, |value: Value| &self.kernel.ty(value).dims);
        let keeps_rows = |summed: &[Dim]| summed.iter().all(|dim| !rows.contains(dim));
        let merged = self.carrier.and_then(|(l, place)| Some(l.merge.as_ref()?.yields[place]));
        match *kind {
            _ if result == self.shift.new || Some(result) == merged => Self::MAXIMUM,
            OpKind::Const(literal) if literal.to_f64() == 0.0 => Form::Zero,
            OpKind::Broadcast(x) => self.form(x),
            _ if self.are_free(&kind.operands()).is_some() => match kind {
                OpKind::Map(MapOp::Cast, x) if self.form(x[0]) == Form::Zero => Form::Zero,
                _ => Form::Free,
            },
            OpKind::Map(function, ref operands) => self.map(function, operands),
            OpKind::Reduce { op: ReduceOp::Sum, input, dim } if keeps_rows(&[dim]) => {
                self.form(input).either(Form::Zero)
            }
            OpKind::Mma { a, b, acc, .. } if keeps_rows(&Product::new(dims(a), dims(b), dims(acc)).contracted) => {
                self.form(a).product(self.form(b), 1.0).either(self.form(acc))
            }
            _ => Form::Unknown,
        }
    }

    fn map(&self, function: MapOp, operands: &[Value]) -> Form {
        let (first, last) = (operands[0], operands[operands.len() - 1]);
        let (x, y) = (self.form(first), self.form(last));
        let is_infinite = |value| self.constant(value).is_some_and(f64::is_infinite);
        match (function, x, y) {
            (MapOp::Cast, ..) => x,
            (MapOp::Add | MapOp::Sub, Form::Times(_), _) | (MapOp::Add | MapOp::Sub, _, Form::Times(_)) => x.either(y),
            (MapOp::Add, ..) => Form::of(Form::Plus, combined(x.plus(), y.plus(), 1.0)),
            (MapOp::Sub, ..) => Form::of(Form::Plus, combined(x.plus(), y.plus(), -1.0)),
            (MapOp::Mul, Form::Plus(_), _) => {
                Form::of(Form::Plus, self.constant(last).and_then(|c| scaled(x.plus(), c)))
            }
            (MapOp::Mul, _, Form::Plus(_)) => self.map(function, &[last, first]),
            (MapOp::Mul, ..) => x.product(y, 1.0),
            (MapOp::Div | MapOp::FastDiv, ..) => x.product(y, -1.0),
            (MapOp::Reciprocal, ..) => Form::Free.product(x, -1.0),
            (MapOp::Exp2, ..) => Form::of(Form::Times, x.plus()),
            (MapOp::Exp, ..) => Form::of(Form::Times, scaled(x.plus(), LOG2_E)),
            (MapOp::Log2 | MapOp::FastLog2, ..) => Form::of(Form::Plus, x.times()),
            (MapOp::Log | MapOp::FastLog, ..) => Form::of(Form::Plus, scaled(x.times(), LOG2_E.recip())),
            (MapOp::Eq, Form::Plus(_), _) if is_infinite(last) => Form::IsInfinite,
            (MapOp::Eq | MapOp::Ne | MapOp::Lt | MapOp::Le, ..) if x.either(y) != Form::Unknown => Form::Free,
            (MapOp::Select, Form::IsInfinite, Form::Plus(_)) if self.constant(operands[1]).is_some() => y,
            (MapOp::Select, ..) if x.is_free() => self.form(operands[1]).either(y),
            _ => Form::Unknown,
        }
    }

    /// `form`, if the type of the result has room for it to grow. `f16` has that only for what was at most 1.
    fn in_range(&self, op: &Op, form: Form) -> Form {
        let has_room = match (self.kernel.ty(op.results[0]).dtype, &op.kind) {
            (DType::F32 | DType::F64, _) => true,
            (DType::BF16, _) => form.times().is_some(),
            (DType::F16, OpKind::Map(MapOp::Cast, operands)) => self.is_weight(operands[0]),
            _ => false,
        };
        if has_room || !self.may_lag || form.is_free() { form } else { Form::Unknown }
    }

    /// Whether `value` is an exponential of the elements less their maximum, or zero.
    fn is_weight(&self, value: Value) -> bool {
        let map = |value: Value| match self.definitions.get(&value) {
            Some(OpKind::Map(function, operands)) => Some((*function, operands.as_slice())),
            _ => None,
        };
        let exponent = match map(value) {
            Some((MapOp::Select, &[_, a, b])) => {
                return [a, b].iter().all(|x| self.form(*x) == Form::Zero || self.is_weight(*x));
            }
            Some((MapOp::Exp | MapOp::Exp2, &[exponent])) => exponent,
            _ => return false,
        };
        let difference = match map(exponent) {
            Some((MapOp::Mul, &[difference, factor])) if self.constant(factor).is_some_and(|it| it > 0.0) => difference,
            _ => exponent,
        };
        let is_maximum = |top: Value| match map(top) {
            Some((MapOp::Select, &[mask, _, top])) => self.form(mask) == Form::IsInfinite && top == self.shift.new,
            _ => top == self.shift.new,
        };
        matches!(map(difference), Some((MapOp::Sub, &[x, top])) if x == self.elements && is_maximum(top))
    }
}
