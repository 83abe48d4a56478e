//! Derives the merge step of a loop that keeps an online softmax, so that workgroups can share its steps.
//!
//! ```text
//! new = maximum(top, max(x, N))                     new = maximum(top₁, top₂)
//! total = total × exp(top − new) + sum(..)          total = total₁ × exp(top₁ − new) + total₂ × exp(top₂ − new)
//! ```
//!
//! The merge repeats the author's own rescaling. [`shifts`] has shown that each step's terms shrink by the same factor.
//!
//! Every part of the loop starts from the initial state, and may see only scores of −∞ where the whole loop never would. So
//! the maximum starts from the least finite number, which keeps `−∞ − (−∞)` away.

use crate::ir::{Block, Kernel, Loop, MapOp, Op, OpKind, Type, Value};
use crate::shifts::{self, Independent};
use crate::{DType, Literal};
use std::collections::HashMap;

/// The most operations in a row between the maxima and a factor.
const LONGEST_FACTOR: u32 = 8;

/// `kernel` with a merge step in each loop that lacks one and can have one, if there is such a loop.
pub fn derive(kernel: &Kernel) -> Option<Kernel> {
    let (definitions, mut derived) = (kernel.definitions(), None);
    for shift in shifts::independent(kernel) {
        if let Some(softmax) = Softmax::of(kernel, &definitions, &shift) {
            softmax.add_merge(derived.get_or_insert_with(|| kernel.clone()));
        }
    }
    derived
}

/// Whether the parts of `l`, a loop of `kernel`, could be merged.
pub fn can_split(kernel: &Kernel, l: &Loop) -> bool {
    let is_merged = |op: &Op| matches!(&op.kind, OpKind::Loop(it) if it.body.args == l.body.args && it.merge.is_some());
    l.merge.is_some() || l.only_accumulates() || derive(kernel).is_some_and(|it| it.body.ops.iter().any(is_merged))
}

struct Softmax<'k> {
    kernel: &'k Kernel,
    definitions: &'k HashMap<Value, &'k OpKind>,
    op: &'k Op,
    l: &'k Loop,
    /// The maximum's place among the carried values, and what it starts from.
    place: usize,
    floor: Literal,
    /// What each step multiplies each carried value by, if anything.
    factors: Vec<Option<Value>>,
}

impl<'k> Softmax<'k> {
    fn of(kernel: &'k Kernel, definitions: &'k HashMap<Value, &'k OpKind>, shift: &Independent) -> Option<Self> {
        let op = kernel.body.ops.iter().find(|op| op.results.contains(&shift.maximum))?;
        let OpKind::Loop(l) = &op.kind else { return None };
        let place = op.results.iter().position(|result| *result == shift.maximum)?;
        let least = match kernel.ty(shift.maximum).dtype {
            DType::F32 => f32::MIN.into(),
            DType::F64 => f64::MIN,
            _ => return None,
        };
        let floor = Literal::from_f64(kernel.ty(shift.maximum).dtype, least);
        let mut softmax = Self { kernel, definitions, op, l, place, floor, factors: vec![] };
        let init = softmax.evaluate(l.inits[place], floor, LONGEST_FACTOR)?;
        softmax.floor = if init.to_f64() > least { init } else { floor };
        for at in 0..l.inits.len() {
            softmax.factors.push(if at == place { None } else { softmax.factor_of(at)? });
        }
        let suits = l.merge.is_none() && l.range.dim().is_some() && softmax.only_subtracts(shift, l.body.yields[place]);
        (suits && shift.only_guards_against_infinity(kernel)).then_some(softmax)
    }

    /// The only operation of a step that takes `value`, unless the step also carries it on.
    fn only_user(&self, value: Value) -> Option<&'k Op> {
        let mut users = self.l.body.ops.iter().flat_map(|op| op.uses().into_iter().map(move |used| (op, used)));
        let (user, _) = users.find(|(_, used)| *used == value)?;
        (users.all(|(_, used)| used != value) && !self.l.body.yields.contains(&value)).then_some(user)
    }

    /// The factor of the carried value `at`, if that starts at zero and a step only rescales it and adds to it.
    fn factor_of(&self, at: usize) -> Option<Option<Value>> {
        let (mut sum, mut factor) = (self.l.body.args[1 + at], None);
        self.evaluate(self.l.inits[at], self.floor, LONGEST_FACTOR).filter(|init| init.to_f64() == 0.0)?;
        while sum != self.l.body.yields[at] {
            let user = self.only_user(sum)?;
            match &user.kind {
                OpKind::Map(MapOp::Mul, pair) if sum == self.l.body.args[1 + at] => {
                    factor = pair.iter().copied().find(|operand| *operand != sum);
                }
                OpKind::Map(MapOp::Add, _) => {}
                OpKind::Mma { acc, .. } if *acc == sum => {}
                _ => return None,
            }
            sum = user.results[0];
        }
        let is_private = self.l.body.ops.iter().all(|op| !op.uses().contains(&sum));
        (is_private && factor.is_none_or(|factor| self.only_rescales(factor))).then_some(factor)
    }

    /// Whether `factor` depends on the maxima alone, and is 1 if the maximum stays.
    fn only_rescales(&self, factor: Value) -> bool {
        [self.floor, Literal::from_f64(self.floor.dtype, 0.0)]
            .into_iter()
            .all(|top| self.evaluate(factor, top, LONGEST_FACTOR).is_some_and(|factor| factor.to_f64() == 1.0))
    }

    /// Each element of `value` if both maxima are `top`, where only constants go into it besides.
    fn evaluate(&self, value: Value, top: Literal, depth: u32) -> Option<Literal> {
        let of_operand = |operand: &Value| self.evaluate(*operand, top, depth.checked_sub(1)?);
        if self.maxima().contains(&value) {
            return Some(top);
        }
        match self.definitions.get(&value)? {
            OpKind::Const(literal) => Some(*literal),
            OpKind::Broadcast(inner) => of_operand(inner),
            OpKind::Map(function, operands) => {
                let operands: Vec<_> = operands.iter().map(of_operand).collect::<Option<_>>()?;
                Some(function.eval(self.kernel.ty(value).dtype, &operands))
            }
            _ => None,
        }
    }

    /// Whether a step subtracts `maximum` before it does anything else with it. A multiple of the floor would overflow.
    fn only_subtracts(&self, shift: &Independent, maximum: Value) -> bool {
        self.l.body.ops.iter().filter(|op| op.uses().contains(&maximum)).all(|op| match &op.kind {
            OpKind::Map(MapOp::Sub, pair) => pair[1] == maximum,
            OpKind::Broadcast(_) | OpKind::Map(MapOp::Select, _) => self.only_subtracts(shift, op.results[0]),
            _ => op.results.first().is_some_and(|mask| shift.tests_for_infinity(*mask)),
        })
    }

    /// The maximum as a step finds it and as it leaves it.
    fn maxima(&self) -> [Value; 2] {
        [self.l.body.args[1 + self.place], self.l.body.yields[self.place]]
    }

    fn add_merge(&self, kernel: &mut Kernel) {
        let mut merge = Maker { kernel, ops: vec![], of: self };
        let [earlier, later] = [(); 2].map(|()| Vec::from_iter(self.op.results.iter().map(|it| merge.fresh(*it))));
        let [old, new] = self.maxima();
        let top = merge.make(OpKind::Map(MapOp::Max, vec![earlier[self.place], later[self.place]]), new);
        let mut copies = [&earlier, &later].map(|state| HashMap::from([(old, state[self.place]), (new, top)]));
        let mut yields = vec![top; earlier.len()];
        for (at, factor) in self.factors.iter().enumerate().filter(|(at, _)| *at != self.place) {
            let mut terms = vec![earlier[at], later[at]];
            for (term, copies) in terms.iter_mut().zip(&mut copies) {
                if let Some(factor) = factor.map(|factor| merge.copy(factor, copies)) {
                    *term = merge.make(OpKind::Map(MapOp::Mul, vec![*term, factor]), *term);
                }
            }
            yields[at] = merge.make(OpKind::Map(MapOp::Add, terms), earlier[at]);
        }
        let block = Block { args: [earlier, later].concat(), ops: std::mem::take(&mut merge.ops), yields };

        let floor = merge.kernel.define(Type { dims: vec![], dtype: self.floor.dtype });
        merge.ops.push(Op { kind: OpKind::Const(self.floor), results: vec![floor], location: self.op.location });
        let mut l = Loop { merge: Some(block), ..self.l.clone() };
        l.inits[self.place] = merge.make(OpKind::Broadcast(floor), old);
        let (mut ops, body) = (merge.ops, &mut kernel.body.ops);
        ops.push(Op { kind: OpKind::Loop(Box::new(l)), ..self.op.clone() });
        let at = body.iter().position(|op| op.results == self.op.results).expect("the loop is there");
        body.splice(at..=at, ops);
    }
}

/// Makes the operations that a [`Softmax`] adds.
struct Maker<'a, 'k> {
    kernel: &'a mut Kernel,
    ops: Vec<Op>,
    of: &'a Softmax<'k>,
}

impl Maker<'_, '_> {
    fn fresh(&mut self, like: Value) -> Value {
        self.kernel.define(self.kernel.ty(like).clone())
    }

    fn make(&mut self, kind: OpKind, like: Value) -> Value {
        let result = self.fresh(like);
        self.ops.push(Op { kind, results: vec![result], location: self.of.op.location });
        result
    }

    /// Computes `value` again, from what `copies` has in place of the maxima.
    fn copy(&mut self, value: Value, copies: &mut HashMap<Value, Value>) -> Value {
        if let Some(copy) = copies.get(&value) {
            return *copy;
        }
        let mut kind = self.of.definitions[&value].clone();
        kind.operands_mut().into_iter().for_each(|operand| *operand = self.copy(*operand, copies));
        let copy = self.make(kind, value);
        copies.insert(value, copy);
        copy
    }
}
