//! Prints a sample as the Rust that a user would write for it.

use super::generate::{Data, Sample};
use std::collections::HashMap;
use std::fmt::Write;
use wave_core::Literal;
use wave_core::ir::{
    Access, Block, Dim, Expr, Kernel, Loop, MapOp, Op, OpKind, Param, Precision, Range, ReduceOp, Value,
};

pub fn source(sample: &Sample) -> String {
    let (kernel, signature) = (&sample.kernel, &sample.kernel.signature);
    let mut printer = Printer { kernel, names: HashMap::new(), count: 0, params: vec![], text: String::new() };
    for dim in &kernel.grid {
        printer.line(1, &format!("grid(({},));", sample.lengths[dim.index()]));
    }
    printer.block(&kernel.body, 1);
    printer.params.sort();
    printer.params.dedup();
    let (mut params, mut notes, mut axes) = (String::new(), String::new(), Vec::<Dim>::new());
    for param in &printer.params {
        let (info, data) = (kernel.param(*param), &sample.arguments[param.index()]);
        let (name, dtype, borrow) = (&info.name, info.dtype, if info.output { "&mut " } else { "&" });
        axes.extend(info.axes.iter().flatten());
        let (ty, note) = match data {
            Data::Scalar(value) => (dtype.to_string(), value.to_string()),
            Data::Tensor(tensor) => {
                let shape = printer.shape(info.axes.as_deref().unwrap_or_default());
                (
                    format!("{borrow}Memory<{shape}, {dtype}>"),
                    format!("{:?}, {:?}, {:?}", tensor.shape, tensor.placement, tensor.contents),
                )
            }
        };
        params += &format!("    {name}: {ty},\n");
        notes += &format!("// {name}: {note}\n");
    }
    let constraints = sample.constraints.entries().into_iter().filter(|(name, value)| {
        let placed = |param: &Param| kernel.param(*param).name == *value;
        !matches!(name.as_str(), "shared" | "registers") || printer.params.iter().any(placed)
    });
    let constraints = constraints.map(|(name, value)| match name.split_once('.') {
        Some((name, dim)) => format!("{name}({dim} = {value})"),
        None if matches!(name.as_str(), "dynamic" | "shared" | "registers") => format!("{name}({value})"),
        None => format!("{name} = {value}"),
    });
    let (constraints, body) = (constraints.collect::<Vec<_>>().join(", "), &printer.text);
    let words: Vec<_> =
        [body, &constraints].iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric())).collect();
    let dims = (0..).map(Dim).zip(&signature.dims).filter_map(|(dim, name)| {
        let solved =
            signature.equations.iter().any(|(defined, length)| *defined == dim && matches!(length, Expr::Len(_)));
        match axes.contains(&dim) || solved {
            true => Some(name.clone()),
            false => words.contains(&name.as_str()).then(|| format!("{name} = {}", sample.lengths[dim.index()])),
        }
    });
    let (dims, name) = (dims.collect::<Vec<_>>().join(", "), &signature.name);
    format!("dims!({dims});\n\n{notes}#[wave({constraints})]\nfn {name}(\n{params}) {{\n{body}}}\n")
}

struct Printer<'a> {
    kernel: &'a Kernel,
    /// The name of each value, or its text if that is short.
    names: HashMap<Value, String>,
    count: usize,
    /// Those that are used.
    params: Vec<Param>,
    text: String,
}

fn tuple(items: impl IntoIterator<Item = String>) -> String {
    let items: Vec<_> = items.into_iter().collect();
    format!("({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
}

fn constant(literal: Literal) -> String {
    match literal.to_f64() {
        x if x.is_nan() => "f64::NAN".into(),
        x if x.is_infinite() => format!("f64::{}INFINITY", if x < 0.0 { "NEG_" } else { "" }),
        x if literal.dtype.is_int() && x.abs() > f64::from(i32::MAX) => format!("{literal}{}", literal.dtype),
        _ => literal.to_string(),
    }
}

impl Printer<'_> {
    fn line(&mut self, depth: usize, text: &str) {
        writeln!(self.text, "{}{text}", "    ".repeat(depth)).expect("a string takes any text");
    }

    fn shape(&self, dims: &[Dim]) -> String {
        tuple(dims.iter().map(|dim| self.kernel.dim_name(*dim).to_owned()))
    }

    fn name(&self, value: Value) -> String {
        self.names[&value].clone()
    }

    fn names(&self, values: &[Value]) -> String {
        tuple(values.iter().map(|value| self.name(*value)))
    }

    /// Names new values, and gives the pattern that binds them.
    fn bind(&mut self, values: &[Value]) -> String {
        for value in values {
            self.names.insert(*value, format!("v{}", self.count));
            self.count += 1;
        }
        self.names(values)
    }

    /// `value` in a shape that combines with `dims`.
    fn operand(&self, value: Value, dims: &[Dim]) -> String {
        match dims.starts_with(&self.kernel.ty(value).dims) {
            true => self.name(value),
            false => format!("{}.broadcast({})", self.name(value), self.shape(dims)),
        }
    }

    fn param(&mut self, param: Param) -> String {
        self.params.push(param);
        self.kernel.param(param).name.clone()
    }

    fn block(&mut self, block: &Block, depth: usize) {
        block.ops.iter().for_each(|op| self.op(op, depth));
        if !block.yields.is_empty() {
            self.line(depth, &self.names(&block.yields));
        }
    }

    fn view(&mut self, access: &Access, dims: &[Dim]) -> String {
        let (mut text, axes) =
            (self.param(access.param), self.kernel.param(access.param).axes.as_deref().unwrap_or_default());
        let own =
            |(axis, index): (&Dim, &Value)| self.name(*index) == format!("index({})", self.kernel.dim_name(*axis));
        if axes != dims || !axes.iter().zip(&access.indices).all(own) {
            text += &format!(".view({}, {})", self.shape(dims), self.names(&access.indices));
        }
        text.extend(access.mask.map(|mask| format!(".masked({})", self.name(mask))));
        text.extend(access.elements_per_thread.map(|count| format!(".elements_per_thread({count})")));
        text
    }

    fn op(&mut self, op: &Op, depth: usize) {
        let kernel = self.kernel;
        match &op.kind {
            OpKind::Loop(l) => self.fold(l, &op.results, depth),
            OpKind::If { condition, then, otherwise } => {
                let results = self.bind(&op.results);
                self.line(depth, &format!("let {results} = branch({}, || {{", self.name(*condition)));
                self.block(then, depth + 1);
                self.line(depth, "}, || {");
                self.block(otherwise, depth + 1);
                self.line(depth, "});");
            }
            OpKind::Limit { dim, len } => {
                self.line(depth, &format!("limit({}, {});", kernel.dim_name(*dim), self.name(*len)))
            }
            OpKind::Write { access, value, mode, atomic, .. } => {
                let mut dims: Vec<_> = op.kind.operands().iter().flat_map(|x| kernel.ty(*x).dims.clone()).collect();
                dims.sort();
                dims.dedup();
                let (mut view, value) = (self.view(access, &dims), self.name(*value));
                if atomic.order != Default::default() {
                    view += &format!(".ordered(MemoryOrder::{:?})", atomic.order);
                }
                let call = match (atomic.expected, op.fetches() && mode.function().is_some()) {
                    (Some(expected), _) => format!("atomic_compare_exchange({}, {value}, {view})", self.name(expected)),
                    (_, true) => format!("{}({value}, {view})", mode.name().replace('_', "_fetch_")),
                    _ => format!("{}({value}, {view})", mode.name()),
                };
                self.bind(&op.results);
                let start = op.results.first().map_or(String::new(), |old| format!("let {} = ", self.name(*old)));
                self.line(depth, &format!("{start}{call};"));
            }
            kind => {
                let text = self.expression(kind, op.results[0], depth);
                if matches!(kind, OpKind::Const(_) | OpKind::Index(_) | OpKind::Scalar(_) | OpKind::Broadcast(_)) {
                    self.names.insert(op.results[0], text);
                } else {
                    self.bind(&op.results);
                    self.line(depth, &format!("let {} = {text};", self.name(op.results[0])));
                }
            }
        }
    }

    fn fold(&mut self, l: &Loop, results: &[Value], depth: usize) {
        let over = |dim| format!("reduction({})", self.kernel.dim_name(dim));
        let steps = match l.range {
            Range::Tiles { dim, visible } => {
                over(dim) + &visible.map_or(String::new(), |m| format!(".visible({})", self.name(m)))
            }
            Range::Tile { dim, tile } => format!("{}.only({})", over(dim), self.name(tile)),
            Range::While => "range(0, i32::MAX) /* while the first of the state holds */".into(),
            Range::Counted { start, end, step } => {
                format!("range({}, {}).step_by({step})", self.name(start), self.name(end))
            }
        };
        let (results, _, carried) = (self.bind(results), self.bind(&l.body.args[..1]), self.bind(&l.body.args[1..]));
        let (function, counter) =
            (if l.merge.is_some() { "fold_and_merge" } else { "fold" }, self.name(l.body.args[0]));
        self.line(
            depth,
            &format!("let {results} = {function}({steps}, {}, |{carried}, {counter}| {{", self.names(&l.inits)),
        );
        self.block(&l.body, depth + 1);
        if let Some(merge) = &l.merge {
            let (earlier, later) = merge.args.split_at(l.inits.len());
            let (earlier, later) = (self.bind(earlier), self.bind(later));
            self.line(depth, &format!("}}, |{earlier}, {later}| {{"));
            self.block(merge, depth + 1);
        }
        self.line(depth, "});");
    }

    fn expression(&mut self, kind: &OpKind, result: Value, depth: usize) -> String {
        let (kernel, ty) = (self.kernel, self.kernel.ty(result));
        let name = |dim: &Dim| kernel.dim_name(*dim);
        match kind {
            OpKind::Const(literal) => format!("Scalar::<{}>::splat({})", ty.dtype, constant(*literal)),
            OpKind::Scalar(param) => self.param(*param),
            OpKind::Index(dim) => format!("index({})", name(dim)),
            OpKind::Len(dim) => format!("len({})", name(dim)),
            OpKind::TileSize(dim) => format!("tile_size({})", name(dim)),
            OpKind::TileStart(dim) if kernel.grid.contains(dim) => "program_id(0)".into(),
            OpKind::TileStart(dim) => format!("tile_start({})", name(dim)),
            OpKind::TileLen(dim) => format!("tile_len({})", name(dim)),
            OpKind::Map(op, operands) => {
                let operands: Vec<_> = operands.iter().map(|operand| self.operand(*operand, &ty.dims)).collect();
                function(*op, &operands, ty.dtype.name())
            }
            OpKind::Broadcast(x) => format!("{}.broadcast({})", self.name(*x), self.shape(&ty.dims)),
            OpKind::Uniform(x) => format!("{}.scalar()", self.name(*x)),
            OpKind::Reduce { op, input, dim } => {
                let function = if *op == ReduceOp::Sum { "sum" } else { MapOp::from(*op).name() };
                format!("{function}({}, {})", self.name(*input), name(dim))
            }
            OpKind::Cumsum { input, dim } => format!("cumsum({}, {})", self.name(*input), name(dim)),
            OpKind::Mma { a, b, acc, options } => {
                let start = if options.precision == Precision::Fast { "mma_with(Precision::Fast, " } else { "mma(" };
                format!("{start}{}, {}, {})", self.name(*a), self.name(*b), self.name(*acc))
            }
            OpKind::Gather { input, indices } => {
                let index =
                    |dim: &Dim| indices.iter().find(|i| i.0 == *dim).map_or(name(dim).into(), |i| self.name(i.1));
                let indices = tuple(kernel.ty(*input).dims.iter().map(index));
                format!("{}.gather({}, {indices})", self.name(*input), self.shape(&ty.dims))
            }
            OpKind::Read { access, fill } => {
                let fill = if fill.bits == 0 { String::new() } else { format!(".fill({})", constant(*fill)) };
                format!("read({}{fill})", self.view(access, &ty.dims))
            }
            OpKind::Segment { outer, inner, total, offsets } => {
                // The generator declares a tensor along `total` just before the offsets.
                let (packed, offsets) = (self.param(Param(offsets.0 - 1)), self.param(*offsets));
                let [outer, inner, total] = [outer, inner, total].map(name);
                self.line(depth, &format!("let _ = {packed}.segments({total}, ({outer}, {inner}), {offsets});"));
                format!("minimum(read({offsets}.view(({outer},), ({outer},))).scalar(), len({total}))")
            }
            _ => unreachable!("`op` prints the operations that have an effect"),
        }
    }
}

fn function(op: MapOp, operands: &[String], dtype: &str) -> String {
    match (op, operands) {
        (MapOp::Cast | MapOp::Bitcast, [x]) => format!("{x}.{}::<{dtype}>()", op.name()),
        (MapOp::Eq | MapOp::Ne | MapOp::Lt | MapOp::Le, [x, y]) => format!("{x}.{}({y})", op.name()),
        (MapOp::Min | MapOp::Max, [x, y]) => format!("{}imum({x}, {y})", op.name()),
        (MapOp::Neg, [x]) => format!("-{x}"),
        (MapOp::Not, [x]) => format!("!{x}"),
        _ => op
            .symbol()
            .map_or(format!("{}({})", op.name(), operands.join(", ")), |symbol| operands.join(&format!(" {symbol} "))),
    }
}
