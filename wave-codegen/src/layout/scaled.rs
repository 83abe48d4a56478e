//! Finds the products that gfx950's scaled MFMA can do: those of small floats, with a power of two for each 32 along the depth.
//!
//! ```text
//! x = Mul (decode codes), (decode (Repeat x32 scales))      x = Cast (decode codes) to f8E4M3
//! acc = Mma x, w, acc                                       acc = Product x, w', acc, scales, w's scales
//! ```
//!
//! How the decoding is spelled does not matter. Each factor that is a function of one byte is evaluated on all 256.

use crate::program::{Builder, Dim, Kind, Value};
use wave_core::ir::MapOp;
use wave_core::target::SCALE_BLOCK;
use wave_core::{DType, Literal};

/// The e8m0 code of 1.
const UNIT_SCALE: i64 = 127;
/// The most operations between a byte and what it stands for.
const LONGEST_DECODING: u32 = 24;

/// An input of a product, taken apart.
pub(super) struct Scaled {
    /// Of the type `f8E4M3`.
    pub elements: Value,
    /// The e8m0 code for each element, which is the same throughout a block.
    pub scales: Value,
}

/// What `value` is for each byte that `source` may be.
struct Decoding {
    source: Option<Value>,
    table: Vec<Literal>,
}

/// Both `inputs` taken apart, if they can be and one has scales. In `f16` a scaled element may overflow, which the instruction
/// would not reproduce.
pub(super) fn both_scaled(b: &mut Builder, inputs: [Value; 2], depth: Dim) -> Option<[Scaled; 2]> {
    if inputs.iter().any(|input| b.program.dtype(*input) == DType::F16) {
        return None;
    }
    let [left, right] = inputs.map(|input| take_apart(b, input, depth));
    Some([left?, right?]).filter(|both| both.iter().any(|it| b.constant(it.scales).is_none()))
}

fn take_apart(b: &mut Builder, input: Value, depth: Dim) -> Option<Scaled> {
    let unscaled = b.int_of(DType::U8, UNIT_SCALE);
    if let Some(elements) = as_elements(b, input) {
        let shape = b.program.shape(input).to_vec();
        return Some(Scaled { elements: b.broadcast(elements, &shape), scales: unscaled });
    }
    let (kind, operands) = b.definition(input).map(|(kind, operands)| (kind.clone(), operands.to_vec()))?;
    match (kind, &operands[..]) {
        (Kind::Map(MapOp::Cast), &[wide]) if b.program.dtype(input) == DType::BF16 => take_apart(b, wide, depth),
        (Kind::Map(MapOp::Mul), &[x, y]) => [[x, y], [y, x]].into_iter().find_map(|[elements, scale]| {
            let scales = as_scales(b, scale, depth)?;
            let elements = as_elements(b, elements).filter(|it| b.program.shape(*it) == b.program.shape(input))?;
            Some(Scaled { elements, scales })
        }),
        // Padding, whose scale may be a NaN. The instruction takes a block's scale from its first element.
        (Kind::Map(MapOp::Select), &[mask, real, zero]) if b.constant(zero).is_some_and(|it| it.bits == 0) => {
            let is_upper_bound = b.definition(mask).is_some_and(|(kind, _)| *kind == Kind::Below(vec![(depth, 1)]));
            let Scaled { elements, scales } = take_apart(b, real, depth).filter(|_| is_upper_bound)?;
            let zero = b.zero(DType::F8E4M3);
            Some(Scaled { elements: b.select(mask, elements, zero), scales: b.select(mask, scales, unscaled) })
        }
        _ => None,
    }
}

/// `value` as `f8E4M3`, if that holds all that it can be.
fn as_elements(b: &mut Builder, value: Value) -> Option<Value> {
    let Decoding { source, table } = decoding(b, value, LONGEST_DECODING)?;
    let source = source?;
    let is = |narrow: Literal, wide: &Literal| is_same(narrow.to_f64(), wide.to_f64());
    if b.program.dtype(source) == DType::F8E4M3 && every_byte(DType::F8E4M3).zip(&table).all(|(byte, it)| is(byte, it))
    {
        return Some(source);
    }
    table.iter().all(|it| is(Literal::from_f64(DType::F8E4M3, it.to_f64()), it)).then(|| b.cast(value, DType::F8E4M3))
}

/// The e8m0 codes that `value` stands for, if those are the same for each block along `depth`.
fn as_scales(b: &Builder, value: Value, depth: Dim) -> Option<Value> {
    let Decoding { source, table } = decoding(b, value, LONGEST_DECODING)?;
    let codes = source.filter(|source| b.program.dtype(*source) == DType::U8)?;
    let power = |code: i32| if code == 255 { f64::NAN } else { 2f64.powi(code - UNIT_SCALE as i32) };
    let is_in_blocks = match b.definition(codes) {
        Some((Kind::Repeat(it), _)) if it.long == depth => it.count.is_multiple_of(SCALE_BLOCK),
        _ => !b.program.shape(codes).contains(&depth),
    };
    (is_in_blocks && (0..).zip(table).all(|(code, it)| is_same(it.to_f64(), power(code)))).then_some(codes)
}

fn decoding(b: &Builder, value: Value, operations: u32) -> Option<Decoding> {
    let dtype = b.program.dtype(value);
    if let Some(constant) = b.constant(value) {
        return Some(Decoding { source: None, table: vec![constant; 256] });
    }
    if dtype.bytes() == 1 && dtype != DType::Bool {
        return Some(Decoding { source: Some(value), table: every_byte(dtype).collect() });
    }
    let (&Kind::Map(op), operands) = b.definition(value)? else { return None };
    let of_operand = |operand: &Value| decoding(b, *operand, operations.checked_sub(operands.len() as u32)?);
    let operands: Vec<_> = operands.iter().map(of_operand).collect::<Option<_>>()?;
    let mut sources = operands.iter().filter_map(|it| it.source);
    let source = sources.next();
    let at = |byte: usize| op.eval(dtype, &Vec::from_iter(operands.iter().map(|it| it.table[byte])));
    sources.all(|other| Some(other) == source).then(|| Decoding { source, table: (0..256).map(at).collect() })
}

fn every_byte(dtype: DType) -> impl Iterator<Item = Literal> {
    (0..256).map(move |bits| Literal::from_bits(dtype, bits))
}

fn is_same(x: f64, y: f64) -> bool {
    x == y || x.is_nan() && y.is_nan()
}
