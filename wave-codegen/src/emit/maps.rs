//! Emits the operations that work element by element.

use super::Emitter;
use super::code::{Compare, V, element};
use super::words::{Element, is_word};
use crate::program::{Dim, Kind, Op, Program, Value};
use rustc_hash::FxHashSet;
use wave_core::DType;
use wave_core::ir::MapOp;

impl<'c> Emitter<'c, '_> {
    pub(super) fn iota(&mut self, result: Value, dim: Dim) {
        let corner = self.corner(&self.layout(result), dim);
        let indices: Vec<_> =
            self.registers(result).points().iter().map(|point| self.code.plus(corner, point.get(dim))).collect();
        self.define(result, indices);
    }

    pub(super) fn map(&mut self, op: &Op, function: MapOp) {
        let (points, input) =
            (self.registers(op.result()).points(), self.program.dtype(op.operands[op.operands.len() - 1]));
        let output = self.program.dtype(op.result());
        let column = |(i, operand): (usize, &Value)| match (i, function) {
            (0, MapOp::Select) => self.selector(*operand, &points),
            _ => self.elements_at(*operand, &points),
        };
        let columns: Vec<_> = op.operands.iter().enumerate().map(column).collect();
        let narrow_float = |dtype: DType| dtype.is_float() && dtype.bytes() < 4;
        let quotients = (function == MapOp::Div && input == DType::F32).then(|| self.divide_in_batches(&columns));
        let tile = match function {
            _ if let Some(Some(quotients)) = quotients => quotients,
            MapOp::Bitcast if let Some(floats) = self.bits_in_pairs(op, &points) => floats,
            MapOp::HalfAsFnuz => self.half_as_fnuz(&columns[0]),
            MapOp::Select if let Some(chosen) = self.select_words(&columns, output) => chosen,
            MapOp::Cast if input.is_fp8() && output == DType::F16 => self.decode_fp8(&columns[0], input),
            MapOp::Cast if narrow_float(output) || input.is_fp8() => {
                let quick = self.in_pairs(op, &points).or_else(|| self.round_to_bf16(op, &points));
                quick.unwrap_or_else(|| self.cast_packed(&columns[0], input, output))
            }
            _ => {
                let each = (0..points.len()).map(|i| {
                    let mask = (function == MapOp::Select).then(|| self.code.scalar(columns[0][i], DType::Bool));
                    if let Some(constant) = mask.and_then(|mask| self.code.integer(mask)) {
                        return columns[if constant == 0 { 2 } else { 1 }][i];
                    }
                    let typed = op.operands.iter().zip(&columns);
                    let operands: Vec<_> =
                        typed.map(|(x, column)| self.code.scalar(column[i], self.program.dtype(*x))).collect();
                    match function {
                        MapOp::Div | MapOp::Rem if input.is_int() => {
                            self.divide(function, &op.operands, operands[0], operands[1])
                        }
                        MapOp::Mul if self.rounded.contains(&op.result()) => {
                            self.code.pure("arith.mulf", &operands, element(output), &[])
                        }
                        MapOp::Min | MapOp::Max => {
                            let operands = [0, 1].map(|i| self.quieted(op.operands[i], operands[i]));
                            self.apply(function, &operands, input, output)
                        }
                        _ => self.apply(function, &operands, input, output),
                    }
                    .into()
                });
                each.collect()
            }
        };
        self.tiles.insert(op.result(), tile);
    }

    /// A selection among 16-bit elements that takes a word at a time, if the halves of each word share their mask.
    fn select_words(&mut self, columns: &[Vec<Element<'c>>], dtype: DType) -> Option<Vec<Element<'c>>> {
        let [masks, yes, no] = columns else { return None };
        let is_pair = |masks: &[Element<'c>]| masks.len() == 2 && masks[0].is_same(masks[1]);
        let varies = |mask: &Element<'c>| mask.whole().is_some_and(|mask| self.code.integer(mask).is_none());
        if dtype.bytes() != 2
            || !(masks.chunks(2).all(is_pair) && masks.iter().all(varies) && yes.chunks(2).all(is_word))
        {
            return None;
        }
        let [yes, no] = [yes, no].map(|items| self.code.words(items, dtype));
        let words = masks.iter().step_by(2).zip(yes.into_iter().zip(no)).flat_map(|(mask, (yes, no))| {
            let mask = self.code.scalar(*mask, DType::Bool);
            let word = self.code.select(mask, yes, no);
            [0, 1].map(|part| Element::part(word, part))
        });
        Some(words.collect())
    }

    pub(super) fn note_quiet(&mut self, op: &Op) {
        let floats = || op.operands.iter().filter(|operand| self.program.dtype(**operand).is_float());
        let quiet = match op.kind {
            Kind::Const(literal) => !literal.to_f64().is_nan(),
            Kind::Map(MapOp::Bitcast) => false,
            Kind::Map(MapOp::Cast) => floats().all(|operand| self.program.dtype(*operand) != DType::BF16),
            Kind::Map(MapOp::Select | MapOp::Neg | MapOp::Abs) | Kind::Broadcast => {
                floats().all(|x| self.quiet.contains(x))
            }
            Kind::Map(_) | Kind::Product(_) | Kind::Fold(..) | Kind::Shuffle(..) => true,
            _ => false,
        };
        self.quiet.extend(op.results.iter().filter(|_| quiet));
    }

    /// `element` of `value`, fit for a minimum or maximum, which ignores only a quiet NaN.
    pub(super) fn quieted(&mut self, value: Value, element: V<'c>) -> V<'c> {
        let harmless = self.quiet.contains(&value) || !self.program.dtype(value).is_float();
        if harmless { element } else { self.vendor.quiet(&mut self.code, element, self.program.dtype(value)) }
    }

    /// Converts between `f32` and a narrow float, a word at a time.
    fn cast_packed(&mut self, items: &[Element<'c>], input: DType, output: DType) -> Vec<Element<'c>> {
        let mut converted = Vec::new();
        for group in items.chunks(if input.is_fp8() || output.is_fp8() { 4 } else { 2 }) {
            let padded = [0, 1, 2, 3].map(|i| group[i.min(group.len() - 1)]);
            if input.is_fp8() {
                let word = self.code.words(&padded, input)[0];
                converted.extend(
                    self.vendor.widen_fp8(&mut self.code, word, input)[..group.len()]
                        .iter()
                        .copied()
                        .map(Element::from),
                );
                continue;
            }
            let values = padded.map(|item| self.code.scalar(item, input));
            let word = if output.is_fp8() {
                self.vendor.narrow_fp8(&mut self.code, values, output)
            } else if output == DType::F16 && !self.program.target.packed_rounding {
                self.vendor.round_to_halves(&mut self.code, [values[0], values[1]])
            } else {
                self.code.truncate_pair([values[0], values[1]], output)
            };
            converted.extend((0..group.len()).map(|part| Element::part(word, part)));
        }
        converted
    }

    /// An integer quotient or remainder, with a value for every divisor.
    fn divide(&mut self, function: MapOp, operands: &[Value], x: V<'c>, y: V<'c>) -> V<'c> {
        let [dividend, divisor] = [0, 1].map(|i| self.program.values[operands[i].index()].known);
        let signed = !self.program.dtype(operands[0]).is_unsigned() && (dividend.min < 0 || divisor.min < 0);
        let code = &mut self.code;
        let name = match (function, signed) {
            (MapOp::Div, true) => "arith.divsi",
            (MapOp::Div, false) => "arith.divui",
            (_, true) => "arith.remsi",
            (_, false) => "arith.remui",
        };
        if divisor.min > 0 {
            return code.same(name, &[x, y]);
        }
        // LLVM leaves division by 0 undefined, and that of the least value by −1.
        let (zero, one) = (code.like(x, 0), code.like(x, 1));
        let (by_zero, by_minus_one) =
            (code.equals(y, 0), if signed { code.equals(y, -1) } else { code.int_of(DType::Bool, 0) });
        let safe = code.select(by_zero, one, y);
        let safe = code.select(by_minus_one, one, safe);
        let result = code.same(name, &[x, safe]);
        if function == MapOp::Rem {
            return code.select(by_zero, x, result);
        }
        let negated = code.same("arith.subi", &[zero, x]);
        let result = code.select(by_minus_one, negated, result);
        code.select(by_zero, zero, result)
    }

    /// `function` of scalars whose last has the type `input`.
    pub(super) fn apply(&mut self, function: MapOp, operands: &[V<'c>], input: DType, output: DType) -> V<'c> {
        let (code, x, y) = (&mut self.code, operands[0], operands[operands.len() - 1]);
        if let Some((of_ints, of_floats)) = predicates(function, input) {
            let unsigned = |code: &mut super::code::Code<'c>, x| {
                if input == DType::Bool { code.pure("arith.extui", &[x], "i32", &[]) } else { x }
            };
            let (x, y) = (unsigned(code, x), unsigned(code, y));
            return if input.is_float() {
                code.pure("arith.cmpf", operands, "i1", &[("predicate", of_floats)])
            } else {
                code.compare(of_ints, x, y)
            };
        }
        let name = match (function, input.is_float()) {
            (MapOp::Select, _) => return code.select(x, operands[1], y),
            (MapOp::Bitcast, _) => return code.bitcast(x, element(output)),
            (MapOp::Cast, _) => return self.cast(x, input, output),
            (MapOp::Reciprocal, _) => return self.vendor.reciprocal(code, x),
            (MapOp::Exp2, _) => return self.vendor.exp2(code, x),
            (MapOp::FastLog2, _) => return self.vendor.log2(code, x),
            (MapOp::FastTanh, _) => return self.vendor.tanh(code, x),
            (MapOp::MulHigh, _) => return self.high_half([x, y], input),
            (MapOp::Abs, _) if input.is_unsigned() => return x,
            (MapOp::Min, _) if input.is_unsigned() => "arith.minui",
            (MapOp::Max, _) if input.is_unsigned() => "arith.maxui",
            (MapOp::And | MapOp::Min, _) if input == DType::Bool => return code.and(x, y),
            (MapOp::Max, _) if input == DType::Bool => "arith.ori",
            (MapOp::Add, false) => return code.add(x, y),
            (MapOp::Sub, false) => return code.sub(x, y),
            (MapOp::Mul, false) => return code.mul(x, y),
            (MapOp::Not, _) => return code.with("arith.xori", x, -1),
            (MapOp::Neg | MapOp::Abs, false) => {
                let negated = code.times(x, -1);
                return if function == MapOp::Neg { negated } else { code.same("arith.maxsi", &[x, negated]) };
            }
            (MapOp::Shl | MapOp::Shr, _) => {
                let count = code.with("arith.andi", y, 8 * input.bytes() - 1);
                let right = if input.is_unsigned() { "arith.shrui" } else { "arith.shrsi" };
                return code.same(if function == MapOp::Shl { "arith.shli" } else { right }, &[x, count]);
            }
            (MapOp::And, _) => "arith.andi",
            (MapOp::Or, _) => "arith.ori",
            (MapOp::Xor, _) => "arith.xori",
            (MapOp::Min, false) => "arith.minsi",
            (MapOp::Max, false) => "arith.maxsi",
            (MapOp::Add, _) => "arith.addf",
            (MapOp::Sub, _) => "arith.subf",
            (MapOp::Mul, _) => "arith.mulf",
            (MapOp::Div, _) => "arith.divf",
            (MapOp::Min, _) => "arith.minnumf",
            (MapOp::Max, _) => "arith.maxnumf",
            (MapOp::Neg, _) => "arith.negf",
            (MapOp::Abs, _) => "llvm.intr.fabs",
            (MapOp::Fma, _) => "llvm.intr.fma",
            (MapOp::Floor, _) => "llvm.intr.floor",
            (MapOp::Ceil, _) => "llvm.intr.ceil",
            (MapOp::Round, _) => "llvm.intr.roundeven",
            (MapOp::Sqrt, _) => "llvm.intr.sqrt",
            _ => unreachable!("the builder expands {function:?}"),
        };
        code.same(name, operands)
    }

    /// LLVM finds the hardware's instruction in a product of twice the width.
    fn high_half(&mut self, factors: [V<'c>; 2], dtype: DType) -> V<'c> {
        let (code, bits) = (&mut self.code, 8 * dtype.bytes());
        let (wide, extend) =
            (format!("i{}", 2 * bits), if dtype.is_unsigned() { "arith.extui" } else { "arith.extsi" });
        let count = code.int_of(dtype, bits.into());
        let [x, y, count] = [factors[0], factors[1], count].map(|x| code.pure(extend, &[x], &wide, &[]));
        let product = code.same("arith.muli", &[x, y]);
        let high = code.same("arith.shrui", &[product, count]);
        code.pure("arith.trunci", &[high], element(dtype), &[])
    }

    fn cast(&mut self, x: V<'c>, input: DType, output: DType) -> V<'c> {
        let name = match (input.is_float(), output.is_float(), input.bytes() < output.bytes()) {
            _ if input.signed() == output.signed() => return x,
            (true, false, _) if output.is_unsigned() => {
                return self.code.call("llvm.fptoui.sat", &[x], element(output));
            }
            (true, false, _) => return self.code.call("llvm.fptosi.sat", &[x], element(output)),
            (false, true, _) if input.is_unsigned() => "arith.uitofp",
            (false, true, _) => "arith.sitofp",
            (true, true, true) => "arith.extf",
            (true, true, false) => "arith.truncf",
            (false, false, true) if input.is_unsigned() => "arith.extui",
            (false, false, true) => "arith.extsi",
            (false, false, false) => "arith.trunci",
        };
        self.code.pure(name, &[x], element(output), &[])
    }
}

/// The floats that are rounded to a narrower type. LLVM would fuse a product among them with a sum after the rounding.
pub(super) fn rounded(program: &Program) -> FxHashSet<Value> {
    let (mut ops, mut rounded) = (Vec::new(), FxHashSet::default());
    program.body.walk(&mut |op| ops.push(op));
    for op in ops.into_iter().rev() {
        let bytes = |value: Value| Some(program.dtype(value)).filter(|dtype| dtype.is_float()).map(DType::bytes);
        let reaches_operands = match op.kind {
            Kind::Map(MapOp::Cast) => bytes(op.result()).is_some_and(|own| Some(own) < bytes(op.operands[0])),
            Kind::Map(MapOp::Select | MapOp::Neg | MapOp::Abs) | Kind::Broadcast | Kind::Retag => {
                rounded.contains(&op.result())
            }
            _ => false,
        };
        rounded.extend(op.operands.iter().filter(|_| reaches_operands));
    }
    rounded
}

/// A comparison's predicate for integers, and that of `arith.cmpf`.
fn predicates(function: MapOp, input: DType) -> Option<(Compare, &'static str)> {
    Some(match function {
        MapOp::Eq => (Compare::Equal, "1 : i64"),
        MapOp::Ne => (Compare::Unequal, "13 : i64"),
        MapOp::Lt => (if input.is_unsigned() { Compare::LessUnsigned } else { Compare::Less }, "4 : i64"),
        MapOp::Le => (if input.is_unsigned() { Compare::AtMostUnsigned } else { Compare::AtMost }, "5 : i64"),
        _ => return None,
    })
}
