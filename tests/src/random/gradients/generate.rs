//! Makes a smooth kernel from a seed. It grows from its writes down, and every value stays near 1.

use crate::random::choices::{Choices, Edits};
use wave::{Constraints, DType};
use wave_core::Literal;
use wave_core::ir::{Access, Block, Dim, Expr, Kernel, Loop, MapOp, Op, OpKind, Param, ParamInfo, Range, ReduceOp};
use wave_core::ir::{Signature, Type, Value, WriteMode};

/// Tiles have the first five. `S` counts the segments of `T`, or the lengths of a limit.
const DIMS: [&str; 8] = ["S", "A", "B", "C", "D", "T", "Fences", "X"];
const S: Dim = Dim(0);
const A: Dim = Dim(1);
const T: Dim = Dim(5);
const FENCES: Dim = Dim(6);
/// The axis that a view's index runs along.
const X: Dim = Dim(7);

pub struct Sample {
    pub kernel: Kernel,
    pub constraints: Constraints,
    /// As in `A=3 B=5`.
    pub lengths: String,
    /// The contents of the tensors of integers.
    pub indices: Vec<(String, Vec<i32>)>,
    pub inputs: Vec<String>,
}

struct Generator {
    choices: Choices,
    sample: Sample,
    lengths: Vec<usize>,
    /// The operations of each open block.
    blocks: Vec<Vec<Op>>,
    /// The values that may be used again.
    pool: Vec<Value>,
    looped: Vec<Dim>,
    /// The dim that gathers go along, which no loop may cut.
    whole: Dim,
    /// The start of this segment, if `A` counts within one.
    segment: Option<Value>,
    is_limited: bool,
    /// Whether its outputs are chains of two products, on tensors whose axes are in order, as in attention.
    is_chain: bool,
}

impl Sample {
    pub fn new(seed: u64) -> Self {
        let (name, dims) = (format!("seed_{seed}"), DIMS.map(String::from).into());
        let signature = Signature { name, dims, params: vec![], equations: vec![], assumptions: vec![] };
        let (kernel, mut choices) =
            (Kernel::empty(signature, std::panic::Location::caller()), Choices::new(seed, Edits::new()));
        let mut lengths: Vec<_> = DIMS.iter().map(|_| choices.pick("length", &[1, 2, 3, 4, 5, 7, 19])).collect();
        (lengths[0], lengths[6]) = (3, 4);
        let sample =
            Self { kernel, constraints: Constraints::new(), lengths: String::new(), indices: vec![], inputs: vec![] };
        let (blocks, pool, looped) = (vec![vec![]], vec![], vec![]);
        let (whole, is_chain) = (Dim(4), seed % 10 == 9);
        Generator { choices, sample, lengths, blocks, pool, looped, whole, segment: None, is_limited: false, is_chain }
            .finish()
    }
}

impl Generator {
    fn finish(mut self) -> Sample {
        self.limit();
        for _ in 0..=self.choices.below("outputs", 2) {
            let dims = if self.is_chain { vec![A, self.whole] } else { self.some_dims(&[1, 2, 3, 4].map(Dim), 50) };
            let dims = if self.is_limited { union(&dims, &[S]) } else { dims };
            let value = if self.is_chain { self.chain(&dims) } else { self.tile(&dims, 4) };
            let leaf = self.read(&dims);
            let value = self.map(MapOp::Add, &[value, leaf]);
            let mode = if self.choices.chance("adds", 25) { WriteMode::Add } else { WriteMode::Store };
            let access = self.access(&dims, true, mode == WriteMode::Add);
            let value = self.cover(value, &dims);
            self.effect(OpKind::Write { access, value, mode, each: vec![], atomic: Default::default() }, vec![]);
        }
        let mut sample = self.sample;
        sample.kernel.body.ops = self.blocks.remove(0);
        sample.kernel.body.drop_unused(&mut vec![false; sample.kernel.values.len()]);
        sample.kernel.body.walk(&mut |op| {
            let (OpKind::Read { access: Access { param, .. }, .. } | OpKind::Scalar(param)) = &op.kind else { return };
            let ParamInfo { name, dtype, .. } = sample.kernel.param(*param);
            sample.inputs.extend((dtype.is_float() && !sample.inputs.contains(name)).then(|| name.clone()));
        });
        for (dim, length) in DIMS.iter().zip(&self.lengths) {
            sample.lengths += &format!("{dim}={length} ");
            sample.constraints.set(&format!("size.{dim}"), &length.to_string()).expect("it is a constraint");
        }
        sample
    }

    /// Perhaps shortens `A` for each index of `S`.
    fn limit(&mut self) {
        match self.choices.below("limit", 5) {
            0 => {
                let most = self.lengths[A.index()];
                let (lengths, index) = (self.integers(&[S], 0..most + 1, false), self.index(S));
                let lengths =
                    self.load(Access { param: lengths, indices: vec![index], mask: None, elements_per_thread: None });
                let len = self.push(OpKind::Uniform(lengths), &[], DType::I32);
                self.effect(OpKind::Limit { dim: A, len }, vec![]);
            }
            1 => {
                self.lengths[T.index()] = self.lengths[A.index()];
                self.sample.kernel.signature.equations.push((A, Expr::Len(T)));
                let offsets = self.integers(&[FENCES], 0..self.lengths[T.index()] + 1, true);
                self.segment =
                    Some(self.push(OpKind::Segment { outer: S, inner: A, total: T, offsets }, &[], DType::I32));
            }
            _ => return,
        }
        self.is_limited = true;
    }

    /// A value that has no dims but `dims`.
    fn tile(&mut self, dims: &[Dim], depth: u32) -> Value {
        let spare: Vec<_> = (1..5).map(Dim).filter(|dim| !dims.contains(dim) && !self.looped.contains(dim)).collect();
        // A sum along `A` varies along `S`.
        let spare: Vec<_> =
            spare.into_iter().filter(|dim| !self.is_limited || *dim != A || dims.contains(&S)).collect();
        let fresh = (!spare.is_empty() && dims.len() < 4).then(|| self.choices.pick("dim", &spare));
        let steppable = fresh.filter(|dim| *dim != self.whole);
        let own: Vec<_> = dims.iter().copied().filter(|dim| *dim != S && !self.looped.contains(dim)).collect();
        let value = match (if depth == 0 { 0 } else { self.choices.below("kind", 16) }, fresh, steppable) {
            (1 | 2, ..) => self.function(dims, depth - 1),
            (3..=5, ..) => self.combination(dims, depth - 1),
            (6 | 7, Some(dim), _) => self.reduction(dims, dim, depth - 1),
            (8, Some(dim), _) => {
                let acc = self.tile(dims, depth - 1);
                self.product(acc, dims, dim, depth - 1)
            }
            (9, _, Some(dim)) => self.summing_loop(dims, dim, depth - 1),
            (10, _, Some(dim)) => self.softmax(dims, dim, depth - 1),
            (11, ..) if !own.is_empty() && (!self.is_limited || dims.contains(&S)) => {
                let (input, dim) = (self.tile(dims, depth - 1), self.choices.pick("dim", &own));
                let input = self.cover(input, dims);
                self.push(OpKind::Cumsum { input, dim }, dims, DType::F64)
            }
            (12, ..) if dims.len() < 4 => self.gather(dims, depth - 1),
            (13, ..) => self.branch(dims, depth - 1),
            (14, ..) => self.counted_loop(dims, depth - 1),
            _ => self.leaf(dims),
        };
        self.pool.push(value);
        value
    }

    fn leaf(&mut self, dims: &[Dim]) -> Value {
        let earlier: Vec<_> =
            self.pool.iter().copied().filter(|it| self.dims(*it).iter().all(|d| dims.contains(d))).collect();
        match self.choices.below("leaf", 10) {
            0..=2 if !earlier.is_empty() => self.choices.pick("earlier", &earlier),
            3 => {
                let param = self.declare(DType::F64, None, false);
                self.push(OpKind::Scalar(param), &[], DType::F64)
            }
            _ => {
                let dims = self.some_dims(dims, 80);
                self.read(&dims)
            }
        }
    }

    fn function(&mut self, dims: &[Dim], depth: u32) -> Value {
        use MapOp::*;
        let (x, op) = (
            self.tile(dims, depth),
            self.choices.pick("op", &[Neg, Abs, Tanh, Erf, Sin, Cos, Exp, Exp2, Log, Log2, Sqrt, Rsqrt, Reciprocal]),
        );
        let x = match op {
            Exp | Exp2 => self.map(Sin, &[x]),
            Log | Log2 | Sqrt | Rsqrt | Reciprocal => self.positive(x),
            _ => x,
        };
        self.map(op, &[x])
    }

    fn positive(&mut self, x: Value) -> Value {
        let (wave, offset) = (self.map(MapOp::Sin, &[x]), self.number(1.5));
        self.map(MapOp::Add, &[wave, offset])
    }

    fn combination(&mut self, dims: &[Dim], depth: u32) -> Value {
        use MapOp::*;
        let (a, b) = (self.tile(dims, depth), self.tile(dims, depth));
        match self.choices.pick("op", &[Add, Sub, Mul, Mul, Div, Min, Max, Select, Fma]) {
            Div => {
                let divisor = self.positive(b);
                self.map(Div, &[a, divisor])
            }
            Select => {
                let mask = self.mask(dims);
                self.map(Select, &[mask, a, b])
            }
            Fma => self.map(Fma, &[a, b, a]),
            op => self.map(op, &[a, b]),
        }
    }

    fn mask(&mut self, dims: &[Dim]) -> Value {
        let start = self.choices.pick("start", &[0, 2]);
        let mut sides = [self.int(start), self.int(1)];
        for dim in self.some_dims(dims, 60) {
            let (side, index) = (self.choices.below("side", 2), self.index(dim));
            sides[side] = self.map(MapOp::Add, &[sides[side], index]);
        }
        self.compare(sides)
    }

    fn compare(&mut self, sides: [Value; 2]) -> Value {
        self.push(OpKind::Map(MapOp::Le, sides.into()), &union(&self.dims(sides[0]), &self.dims(sides[1])), DType::Bool)
    }

    fn reduction(&mut self, dims: &[Dim], dim: Dim, depth: u32) -> Value {
        // The maximum of no elements is not finite.
        let ops = if self.is_limited && dim == A {
            &[ReduceOp::Sum][..]
        } else {
            &[ReduceOp::Sum, ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min]
        };
        let (op, input) = (self.choices.pick("op", ops), self.tile(&union(dims, &[dim]), depth));
        self.reduce(op, input, dim)
    }

    fn reduce(&mut self, op: ReduceOp, input: Value, dim: Dim) -> Value {
        let input = self.cover(input, &[dim]);
        let dims: Vec<_> = self.dims(input).into_iter().filter(|other| *other != dim).collect();
        self.push(OpKind::Reduce { op, input, dim }, &dims, DType::F64)
    }

    fn product(&mut self, acc: Value, dims: &[Dim], dim: Dim, depth: u32) -> Value {
        let [a, b] = [(); 2].map(|()| {
            let own = union(&self.some_dims(dims, 60), &[dim]);
            let input = self.tile(&own, depth);
            self.cover(input, &own)
        });
        self.mma(a, b, acc, dims)
    }

    fn mma(&mut self, a: Value, b: Value, acc: Value, dims: &[Dim]) -> Value {
        let acc = self.cover(acc, dims);
        self.push(OpKind::Mma { a, b, acc, options: Default::default() }, dims, DType::F64)
    }

    fn summing_loop(&mut self, dims: &[Dim], dim: Dim, depth: u32) -> Value {
        let init = self.tile(dims, depth / 2);
        let init = self.cover(init, dims);
        self.repeat(Range::Tiles { dim, visible: None }, vec![init], |g, _, carried| {
            let sum = match g.choices.chance("product", 50) {
                true => g.product(carried[0], dims, dim, depth),
                false => {
                    let input = g.tile(&union(dims, &[dim]), depth);
                    let part = g.reduce(ReduceOp::Sum, input, dim);
                    g.map(MapOp::Sub, &[carried[0], part])
                }
            };
            vec![sum]
        })[0]
    }

    /// A loop over `B` that makes scores by a product over `C`, changes them, and sums their product with a third tensor.
    fn chain(&mut self, dims: &[Dim]) -> Value {
        let (keys, inner, batch) = (Dim(2), Dim(3), if self.is_limited { &[S][..] } else { &[] });
        let (zero, all) = (self.number(0.0), union(batch, &[A, keys]));
        let init = self.cover(zero, dims);
        self.repeat(Range::Tiles { dim: keys, visible: None }, vec![init], |g, _, carried| {
            let [q, k, v] = [[A, inner], [keys, inner], [keys, g.whole]].map(|own| g.read(&union(batch, &own)));
            let (scores, other) = (g.mma(q, k, zero, &all), g.tile(&all, 1));
            let op = g.choices.pick("op", &[MapOp::Add, MapOp::Mul]);
            let scores = g.map(op, &[scores, other]);
            let mut weights = g.map(MapOp::Sin, &[scores]);
            if g.choices.chance("masked", 50) {
                let mask = g.mask(&all);
                weights = g.map(MapOp::Select, &[mask, weights, zero]);
            }
            vec![g.mma(weights, v, carried[0], dims)]
        })[0]
    }

    fn softmax(&mut self, dims: &[Dim], dim: Dim, depth: u32) -> Value {
        let rows = union(&self.some_dims(dims, 60), if dims.contains(&S) { &[S] } else { &[] });
        let (all, exponential) = (union(&rows, &[dim]), self.choices.pick("base", &[MapOp::Exp, MapOp::Exp2]));
        let visible = self.choices.chance("masked", 50).then(|| self.mask(&all));
        let inits = [(-1e30, &rows[..]), (0.0, &rows), (0.0, dims)].map(|(start, dims)| {
            let start = self.number(start);
            self.cover(start, dims)
        });
        let results = self.repeat(Range::Tiles { dim, visible }, inits.into(), |g, _, carried| {
            let (scores, hidden) = (g.tile(&all, depth), g.number(f64::NEG_INFINITY));
            let scores = visible.map_or(scores, |mask| g.map(MapOp::Select, &[mask, scores, hidden]));
            let scores = g.cover(scores, &all);
            let greatest = g.reduce(ReduceOp::Max, scores, dim);
            let top = g.map(MapOp::Max, &[carried[0], greatest]);
            let [rescale, weights] = [carried[0], scores].map(|x| {
                let difference = g.map(MapOp::Sub, &[x, top]);
                g.map(exponential, &[difference])
            });
            let [total, acc] = [1, 2].map(|i| g.map(MapOp::Mul, &[carried[i], rescale]));
            let (part, own) = (g.reduce(ReduceOp::Sum, weights, dim), union(&g.some_dims(dims, 60), &[dim]));
            let values = g.tile(&own, depth / 2);
            let values = g.cover(values, &own);
            vec![top, g.map(MapOp::Add, &[total, part]), g.mma(weights, values, acc, dims)]
        });
        let (zero, mean) = (self.number(0.0), self.map(MapOp::Div, &[results[2], results[1]]));
        let is_empty = self.compare([results[1], zero]);
        let fallback = if self.choices.chance("falls back", 40) { self.leaf(dims) } else { zero };
        self.map(MapOp::Select, &[is_empty, fallback, mean])
    }

    fn counted_loop(&mut self, dims: &[Dim], depth: u32) -> Value {
        let (start, end, zero) = (self.int(1), self.int(6), self.number(0.0));
        let init = self.cover(zero, dims);
        self.repeat(Range::Counted { start, end, step: 2 }, vec![init], |g, counter, carried| {
            let (x, step) = (g.tile(dims, depth), g.push(OpKind::Map(MapOp::Cast, vec![counter]), &[], DType::F64));
            let angle = g.map(MapOp::Add, &[x, step]);
            let term = g.map(MapOp::Sin, &[angle]);
            vec![g.map(MapOp::Add, &[carried[0], term])]
        })[0]
    }

    fn repeat(
        &mut self,
        range: Range,
        inits: Vec<Value>,
        step: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let counter = self.define(&[], DType::I32);
        let carried: Vec<_> = inits.iter().map(|init| self.define(&self.dims(*init), DType::F64)).collect();
        let depth = self.looped.len();
        if let Some(dim) = range.dim() {
            self.looped.push(dim);
            let name = format!("tiling.{}", DIMS[dim.index()]);
            self.sample.constraints.set(&name, "16").expect("it is a constraint");
        }
        let body = self.block(|g| step(g, counter, &carried));
        self.looped.truncate(depth);
        let results: Vec<_> = inits.iter().map(|init| self.define(&self.dims(*init), DType::F64)).collect();
        let body = Block { args: [vec![counter], carried].concat(), ..body };
        self.effect(OpKind::Loop(Box::new(Loop { range, inits, body, merge: None })), results.clone());
        results
    }

    fn branch(&mut self, dims: &[Dim], depth: u32) -> Value {
        let (param, zero) = (self.integers(&[], 0..2, false), self.int(0));
        let flag = self.load(Access { param, indices: vec![], mask: None, elements_per_thread: None });
        let condition = self.compare([flag, zero]);
        let [then, otherwise] = [(); 2].map(|()| {
            self.block(|g| {
                let value = g.tile(dims, depth);
                vec![g.cover(value, dims)]
            })
        });
        self.push(OpKind::If { condition, then, otherwise }, dims, DType::F64)
    }

    fn block(&mut self, inside: impl FnOnce(&mut Self) -> Vec<Value>) -> Block {
        let usable = self.pool.len();
        self.blocks.push(vec![]);
        let yields = inside(self);
        self.pool.truncate(usable);
        Block { args: vec![], ops: self.blocks.pop().expect("it is open"), yields }
    }

    fn gather(&mut self, dims: &[Dim], depth: u32) -> Value {
        let (all, along) = (union(dims, &[self.whole]), self.some_dims(dims, 50));
        let (input, index) = (self.tile(&all, depth), self.indices(&along, self.whole));
        let input = self.cover(input, &all);
        let kept: Vec<_> = all.into_iter().filter(|dim| *dim != self.whole).collect();
        self.push(
            OpKind::Gather { input, indices: vec![(self.whole, index)] },
            &union(&kept, &self.dims(index)),
            DType::F64,
        )
    }

    /// Indices into `axis` that come from a tensor. Some are out of range.
    fn indices(&mut self, dims: &[Dim], axis: Dim) -> Value {
        let param = self.integers(dims, 0..self.lengths[axis.index()] + 1, false);
        let indices = dims.iter().map(|dim| self.index(*dim)).collect();
        self.load(Access { param, indices, mask: None, elements_per_thread: None })
    }

    fn read(&mut self, dims: &[Dim]) -> Value {
        let access = self.access(dims, false, true);
        self.load(access)
    }

    fn load(&mut self, access: Access) -> Value {
        let dims = access.operands().fold(vec![], |dims, operand| union(&dims, &self.dims(operand)));
        let fill = Literal { dtype: self.sample.kernel.param(access.param).dtype, bits: 0 };
        self.push(OpKind::Read { access, fill }, &dims, fill.dtype)
    }

    /// An access along `dims` to a new tensor, or to an input that has the same axes.
    fn access(&mut self, dims: &[Dim], is_output: bool, may_repeat: bool) -> Access {
        let (mut axes, mut indices) = (Vec::new(), Vec::new());
        let segment = self.segment.filter(|_| dims.contains(&A) && dims.contains(&S));
        let order = if self.is_chain { dims.to_vec() } else { self.choices.shuffled("axes", dims.to_vec()) };
        for dim in order.into_iter().filter(|dim| segment.is_none() || *dim != S) {
            let (index, two) = (self.index(dim), self.int(2));
            let (axis, index) = match (self.choices.below("view", 12), segment) {
                (_, Some(start)) if dim == A => (T, self.map(MapOp::Add, &[index, start])),
                (0, _) => (dim, self.map(MapOp::Sub, &[index, two])),
                (1, _) => (dim, self.map(MapOp::Mul, &[index, two])),
                (2, _) => (dim, self.map(MapOp::Sub, &[two, index])),
                (3, _) if may_repeat => (dim, self.map(MapOp::Div, &[index, two])),
                (4, _) if may_repeat && !axes.contains(&X) => (X, self.indices(&[dim], X)),
                _ => (dim, index),
            };
            axes.push(axis);
            indices.push(index);
        }
        let params = &self.sample.kernel.signature.params;
        let same = params.iter().position(|it| it.axes.as_ref() == Some(&axes) && !it.output && it.dtype.is_float());
        let param = match same.filter(|_| !is_output && self.choices.chance("same", 70)) {
            Some(i) => Param(i as u32),
            None => self.declare(DType::F64, Some(axes), is_output),
        };
        let mask = self.choices.chance("masked", 15).then(|| self.mask(dims));
        Access { param, indices, mask, elements_per_thread: None }
    }

    fn integers(&mut self, axes: &[Dim], range: std::ops::Range<usize>, is_sorted: bool) -> Param {
        let count = axes.iter().map(|dim| self.lengths[dim.index()]).product();
        let mut values: Vec<_> = (0..count).map(|_| self.choices.below("integer", range.end) as i32).collect();
        if is_sorted {
            values.sort_unstable();
        }
        let param = self.declare(DType::I32, Some(axes.to_vec()), false);
        self.sample.indices.push((self.sample.kernel.param(param).name.clone(), values));
        param
    }

    fn declare(&mut self, dtype: DType, axes: Option<Vec<Dim>>, output: bool) -> Param {
        let params = &mut self.sample.kernel.signature.params;
        params.push(ParamInfo { name: format!("p{}", params.len()), dtype, axes, output });
        Param(params.len() as u32 - 1)
    }

    fn some_dims(&mut self, dims: &[Dim], percent: usize) -> Vec<Dim> {
        dims.iter().copied().filter(|dim| *dim == S || self.choices.chance("has", percent)).collect()
    }

    fn number(&mut self, value: f64) -> Value {
        self.push(OpKind::Const(Literal::from_f64(DType::F64, value)), &[], DType::F64)
    }

    fn int(&mut self, value: i64) -> Value {
        self.push(OpKind::Const(Literal::from_i64(DType::I32, value)), &[], DType::I32)
    }

    fn index(&mut self, dim: Dim) -> Value {
        self.push(OpKind::Index(dim), &[dim], DType::I32)
    }

    fn map(&mut self, op: MapOp, operands: &[Value]) -> Value {
        let dims = operands.iter().fold(vec![], |dims, operand| union(&dims, &self.dims(*operand)));
        self.push(OpKind::Map(op, operands.into()), &dims, self.sample.kernel.ty(operands[operands.len() - 1]).dtype)
    }

    fn cover(&mut self, value: Value, dims: &[Dim]) -> Value {
        let all = union(&self.dims(value), dims);
        if all == self.dims(value) { value } else { self.push(OpKind::Broadcast(value), &all, DType::F64) }
    }

    fn dims(&self, value: Value) -> Vec<Dim> {
        self.sample.kernel.ty(value).dims.clone()
    }

    fn define(&mut self, dims: &[Dim], dtype: DType) -> Value {
        self.sample.kernel.values.push(Type { dims: dims.to_vec(), dtype });
        Value(self.sample.kernel.values.len() as u32 - 1)
    }

    fn push(&mut self, kind: OpKind, dims: &[Dim], dtype: DType) -> Value {
        let result = self.define(dims, dtype);
        self.effect(kind, vec![result]);
        result
    }

    fn effect(&mut self, kind: OpKind, results: Vec<Value>) {
        let location = self.sample.kernel.location;
        self.blocks.last_mut().expect("the body is open").push(Op { kind, results, location });
    }
}

fn union(a: &[Dim], b: &[Dim]) -> Vec<Dim> {
    std::collections::BTreeSet::from_iter(a.iter().chain(b).copied()).into_iter().collect()
}
