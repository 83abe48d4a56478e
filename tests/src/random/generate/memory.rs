//! Generates arguments with their data, and the reads and writes of them.

use super::data::{Contents, Recipe};
use super::dims::{Style, Use};
use super::exact::{FRACTION, LARGEST, Tile};
use super::{Data, Family, Generator, union};
use crate::device::Placement;
use wave::DType;
use wave_core::Literal;
use wave_core::ir::MemoryOrder::{AcqRel, Acquire, Relaxed, Release};
use wave_core::ir::{Access, Atomic, Dim, Expr, MapOp, OpKind, Param, ParamInfo, WriteMode};

impl Generator {
    fn parameter(&mut self, dtype: DType, axes: Option<Vec<Dim>>, output: bool, data: Data) -> Param {
        let params = &mut self.kernel.signature.params;
        let name = format!(
            "{}{}",
            if output {
                "out"
            } else if axes.is_some() {
                "x"
            } else {
                "s"
            },
            params.len()
        );
        params.push(ParamInfo { name, dtype, axes, output });
        self.arguments.push(data);
        Param(params.len() as u32 - 1)
    }

    pub(super) fn tensor(&mut self, dtype: DType, axes: &[Dim], contents: Contents, output: bool) -> Param {
        use Placement::*;
        let mut shape: Vec<_> = axes.iter().map(|dim| self.plan(*dim).len as usize).collect();
        let first_huge =
            !self.arguments.iter().any(|data| matches!(data, Data::Tensor(Recipe { placement: Huge, .. })));
        let huge = usize::from(first_huge && shape.len() > 1 && shape[0] == 3 && !output);
        let padded = match (self.family, self.style) {
            (Family::Pipeline, _) => 120,
            (_, Style::Products) => 30,
            _ => 8,
        };
        let placements = [
            (12, Contiguous),
            (padded, Padded),
            (2, Transposed),
            (2, OddRows),
            (1, Spread),
            (2, Misaligned),
            (huge, Huge),
        ];
        let placement = self.choices.weighted("placement", &placements);
        if !output
            && !shape.is_empty()
            && !matches!(contents, Contents::Rising(_))
            && self.choices.chance("repeated", 4)
        {
            let axis = self.choices.below("axis", shape.len());
            shape[axis] = shape[axis].min(1);
        }
        let data = Data::Tensor(Recipe { shape, placement, contents, seed: self.choices.key("data") });
        self.parameter(dtype, Some(axes.to_vec()), output, data)
    }

    pub(super) fn scalar_argument(&mut self, dtype: DType) -> Tile {
        let number = self.choices.pick("number", &[2.0, 1.0, 0.5, 3.0, 0.0, -1.0, -2.0]);
        Tile { fraction: u32::from(dtype.is_float()), ..self.given_scalar(dtype, number) }
    }

    pub(super) fn given_scalar(&mut self, dtype: DType, number: f64) -> Tile {
        let param = self.parameter(dtype, None, false, Data::Scalar(Literal::from_f64(dtype, number)));
        Tile::whole(self.emit(OpKind::Scalar(param), &[], dtype), number.abs())
    }

    pub(super) fn maybe_segments(&mut self, inner: &[Dim]) {
        let mut outer = self.dims_for(&[Use::Parallel]);
        outer.retain(|dim| self.plan(*dim).tile == 1 && self.plan(*dim).given);
        let inner = self.choices.pick("inner", inner);
        let Some(&outer) = outer.first().filter(|outer| **outer != inner && self.choices.chance("present", 35)) else {
            return;
        };
        let len = self.plan(inner).len;
        let (total, fences) = (self.axis(len), self.axis(self.plan(outer).len + 1));
        self.tensor(DType::I8, &[total], Contents::Small, false);
        let offsets = self.tensor(DType::I32, &[fences], Contents::Rising(len), false);
        self.kernel.signature.equations.push((inner, Expr::Len(total)));
        let start = self.emit(OpKind::Segment { outer, inner, total, offsets }, &[], DType::I32);
        self.segment = Some(([outer, inner, total], start));
    }

    /// The axes of a tensor that a tile with `dims` covers, each with its index.
    pub(super) fn plain_axes(&mut self, dims: &[Dim]) -> Vec<(Dim, Tile)> {
        let mut axes: Vec<_> = dims.iter().map(|dim| (*dim, self.index(*dim))).collect();
        if let Some(([outer, inner, total], start)) = self.segment
            && dims.contains(&outer)
            && dims.contains(&inner)
            && self.choices.chance("packed", 70)
        {
            axes.retain(|axis| axis.0 != outer);
            let axis = axes.iter_mut().find(|axis| axis.0 == inner).expect("it is among the dims");
            *axis = (total, self.binary(MapOp::Add, axis.1, Tile::whole(start, 1024.0)));
        }
        // A batch stays first, where TMA and vectors want it.
        let fixed =
            usize::from(self.style == Style::Products && axes.len() > 2 && !self.choices.chance("batch moves", 10));
        let moved = self.choices.shuffled("order", axes.split_off(fixed));
        [axes, moved].concat()
    }

    pub(super) fn access(&mut self, dtype: DType, axes: &[(Dim, Tile)], contents: Contents, output: bool) -> Access {
        let param = self.tensor(dtype, &axes.iter().map(|axis| axis.0).collect::<Vec<_>>(), contents, output);
        let elements_per_thread = self.choices.chance("per thread", 3).then(|| 1 << self.choices.below("elements", 4));
        Access { param, indices: axes.iter().map(|axis| axis.1.value).collect(), mask: None, elements_per_thread }
    }

    pub(super) fn read(&mut self, access: Access, contents: Contents, fill: f64) -> Tile {
        let (dtype, dims) = (self.kernel.param(access.param).dtype, self.dims_of(access.operands()));
        let fill = Literal::from_f64(dtype, fill);
        contents.describe(self.emit(OpKind::Read { access, fill }, &dims, dtype), dtype)
    }

    fn contents(&mut self, dtype: DType) -> Contents {
        let float = usize::from(dtype.is_float());
        let kinds =
            [(40, Contents::Small), (5 * float, Contents::Halves), (2 * float, Contents::Special), (3, Contents::Wild)];
        self.choices.weighted("contents", &kinds)
    }

    /// Reads an input with just these dims: a new one, or now and then one that was read before.
    pub(super) fn plain_read(&mut self, dims: &[Dim], dtype: DType) -> Tile {
        let alike = |info: &ParamInfo| info.dtype == dtype && info.axes.as_ref().is_some_and(|a| union(a, &[]) == dims);
        let earlier = self.kernel.signature.params.iter().rposition(|info| !info.output && alike(info));
        if let Some(param) = earlier.filter(|_| self.choices.chance("again", 15)).map(|i| Param(i as u32)) {
            let axes = self.kernel.param(param).axes.clone().unwrap_or_default();
            let indices = axes.into_iter().map(|dim| self.index(dim).value).collect();
            return self.read(Access { param, indices, mask: None, elements_per_thread: None }, Contents::Wild, 0.0);
        }
        let (axes, contents) = (self.plain_axes(dims), self.contents(dtype));
        let access = self.access(dtype, &axes, contents, false);
        let x = self.read(access, contents, 0.0);
        self.cover(x, dims)
    }

    /// An index that varies along some of `dims`, and tends to lie below `len`.
    pub(super) fn index_into(&mut self, dims: &[Dim], len: u32, fuel: u32) -> Tile {
        self.node("index", |g| {
            let dims = g.some_of(dims, 40);
            let index = match g.choices.below("kind", 6) {
                0 => g.affine(&dims),
                1 | 2 => {
                    let (axes, contents) = (g.plain_axes(&dims), Contents::Indices(len));
                    let access = g.access(DType::I32, &axes, contents, false);
                    g.read(access, contents, 0.0)
                }
                3 => g.value(&dims, DType::I32, fuel),
                _ => {
                    let (x, op) = (g.affine(&dims), g.choices.pick("op", &[MapOp::Rem, MapOp::Div]));
                    let by = if op == MapOp::Rem { len } else { g.choices.pick("divisor", &[2, 3, 16]) };
                    let by =
                        if g.choices.chance("given", 30) { g.given_scalar(DType::I32, by.into()) } else { g.int(by) };
                    g.binary(op, x, by)
                }
            };
            g.unwrapped(index)
        })
    }

    /// Moves some axes to dims of their own, at indices that still differ from element to element.
    fn shift(&mut self, axes: &mut [(Dim, Tile)], percent: usize) {
        for (dim, index) in axes {
            if self.plan(*dim).usage == Use::Axis || !self.choices.chance("shifted", percent) {
                continue;
            }
            let (len, factor) = (self.plan(*dim).len, self.choices.weighted("factor", &[(8, 1i32), (1, -1), (1, 2)]));
            let offset =
                self.choices.pick("offset", &[1, 16, 8, 0, 4, -1, -8, 3]) + if factor < 0 { len as i32 } else { 0 };
            let offset = if self.choices.chance("given", 30) {
                self.given_scalar(DType::I32, offset.into())
            } else {
                self.int(offset)
            };
            let scaled = if factor == 1 { *index } else { self.with(MapOp::Mul, *index, factor) };
            let extra = self.choices.pick("extra", &[0, 16, 5]);
            (*dim, *index) = (self.axis(len * factor.unsigned_abs() + extra), self.binary(MapOp::Add, scaled, offset));
        }
    }

    fn maybe_mask(&mut self, dims: &[Dim], percent: usize) -> Option<wave_core::ir::Value> {
        let by_data = self.choices.chance("by data", 35);
        let mask = |g: &mut Self| if by_data { g.part_value(dims, DType::Bool, 1) } else { g.index_mask(dims) };
        self.choices.chance("masked", percent).then(|| mask(self).value)
    }

    /// Reads through an index mapping or a mask, or reads what this workgroup wrote.
    pub(super) fn view_read(&mut self, dims: &[Dim], dtype: DType, fuel: u32) -> Tile {
        let within = |param: &&Param| self.kernel.param(**param).axes.iter().flatten().all(|axis| dims.contains(axis));
        if let Some(&param) = self.own.iter().find(within).filter(|_| self.choices.chance("own", 70)) {
            let x = self.read_own(param, true);
            return self.cast(x, dtype);
        }
        let mut axes = self.plain_axes(dims);
        self.shift(&mut axes, 40);
        if self.choices.chance("gathered", 45) {
            let (at, len) = (self.choices.below("axis", axes.len() + 1), self.choices.pick("length", &[5, 16, 37, 1]));
            let axis = (self.axis(len), self.index_into(dims, len, fuel / 2));
            if at < axes.len() { axes[at] = axis } else { axes.insert(0, axis) }
        }
        let (contents, fill) = (self.contents(dtype), self.choices.pick("fill", &[0.0, 0.0, 2.0, -1.0]));
        let access = Access { mask: self.maybe_mask(dims, 35), ..self.access(dtype, &axes, contents, false) };
        self.read(access, contents, fill)
    }

    /// An access to the part of an output that only this workgroup touches.
    fn own_access(&mut self, param: Param, shifted: bool) -> Access {
        let axes = self.kernel.param(param).axes.clone().unwrap_or_default();
        let indices = axes.into_iter().map(|dim| {
            let (index, moves) = (self.index(dim), shifted && self.plan(dim).usage != Use::Parallel);
            if moves && self.choices.chance("neighbour", 40) { self.with(MapOp::Sub, index, 1) } else { index }.value
        });
        Access { param, indices: indices.collect(), mask: None, elements_per_thread: None }
    }

    fn read_own(&mut self, param: Param, shifted: bool) -> Tile {
        let access = self.own_access(param, shifted);
        self.read(access, Contents::Wild, 0.0)
    }

    /// Changes an output in place, which later reads may then see.
    fn update_own(&mut self, fuel: u32) {
        let (dims, dtype) = (union(&self.shape(), &self.dims_for(&[Use::Parallel])), self.any_type());
        if !self.fits(&dims) || !self.closed(&dims).is_empty() && self.choices.chance("open dims only", 80) {
            return self.write_new(fuel);
        }
        if self.own.is_empty() {
            let param = self.tensor(dtype, &dims, Contents::Small, true);
            self.own.push(param);
        }
        let (param, info) = (self.own[0], self.kernel.param(self.own[0]).clone());
        let mut value = self.value(&info.axes.unwrap_or_default(), info.dtype, fuel);
        if self.choices.chance("added", 60) && info.dtype != DType::Bool {
            let old = self.read_own(param, false);
            value = self.binary(MapOp::Add, old, value);
        }
        let access = self.own_access(param, false);
        self.push(
            OpKind::Write {
                access,
                value: value.value,
                mode: WriteMode::Store,
                each: vec![],
                atomic: Default::default(),
            },
            vec![],
        );
    }

    pub(super) fn write(&mut self, fuel: u32) {
        let in_place = self.choices.chance("in place", if self.own.is_empty() { 8 } else { 40 });
        if in_place && self.kernel.grid.is_empty() { self.update_own(fuel) } else { self.write_new(fuel) }
    }

    /// A kind of atomic whose result cannot round, and is the same in any order.
    fn exact_mode(&mut self, dtype: DType) -> WriteMode {
        use WriteMode::*;
        self.choices.pick("update", if dtype.is_int() { &[Max, Min, And, Or, Xor] } else { &[Max, Min] })
    }

    /// The old elements of an atomic on a new output. One workgroup alone reaches each, so they are defined.
    pub(super) fn fetch(&mut self, dims: &[Dim], dtype: DType, fuel: u32) -> Tile {
        let own = if dtype.bytes() < 4 { DType::I32 } else { dtype };
        let (value, expected) = (self.value(dims, own, fuel), self.constant(own, 1.0).value);
        let (value, axes) = (self.tame(value), self.plain_axes(dims));
        let (mode, expected) = match self.choices.below("atomic", 4) {
            0 => (WriteMode::Add, None),
            1 => (self.exact_mode(own), None),
            compares => (WriteMode::Exchange, (compares == 2).then_some(expected)),
        };
        let access = Access { mask: self.maybe_mask(dims, 20), ..self.access(own, &axes, Contents::Small, true) };
        let order = self.choices.weighted("order", &[(5, Relaxed), (1, Acquire), (1, Release), (1, AcqRel)]);
        let (value, atomic) = (self.cover(value, dims).value, Atomic { expected, order });
        let old = self.emit(OpKind::Write { access, value, mode, each: vec![], atomic }, dims, own);
        self.cast(Tile::wild(old, own), dtype)
    }

    fn write_new(&mut self, fuel: u32) {
        let mode = self.choices.weighted("mode", &[(16, WriteMode::Store), (3, WriteMode::Add), (1, WriteMode::Max)]);
        let atomic = mode != WriteMode::Store;
        let (dims, dtype) = (self.shape(), self.any_type());
        let dtype = if atomic && dtype.bytes() < 4 { DType::F32 } else { dtype };
        let mode = if mode == WriteMode::Max { self.exact_mode(dtype) } else { mode };
        let mut value = self.value(&dims, dtype, fuel);
        let apart = if atomic { self.some_of(&dims, 25) } else { dims.clone() };
        let mut axes = self.plain_axes(&apart);
        self.shift(&mut axes, 8);
        if atomic && self.choices.chance("scattered", 30) {
            axes.insert(0, (self.axis(5), self.index_into(&dims, 5, 0)));
        }
        if let Some(&grid) = self.kernel.grid.first() {
            let program = Tile::whole(self.emit(OpKind::TileStart(grid), &[], DType::I32), 3.0);
            axes.insert(0, (self.axis(self.plan(grid).len), program));
        }
        if mode == WriteMode::Add {
            let meeting: f64 =
                dims.iter().filter(|d| !apart.contains(d)).map(|d| f64::from(self.plan(*d).len)).product();
            value = self.fit(value, LARGEST / meeting.max(1.0) / self.scope.repeats, FRACTION);
        }
        let (value, contents) =
            (self.cover(value, &dims).value, if atomic { Contents::Small } else { Contents::Poison });
        let access = Access { mask: self.maybe_mask(&dims, 10), ..self.access(dtype, &axes, contents, true) };
        self.push(OpKind::Write { access, value, mode, each: vec![], atomic: Default::default() }, vec![]);
    }
}
