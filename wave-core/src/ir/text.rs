//! The IR's text form, for people and for snapshots. It shows everything but source locations.

use super::{Access, Atomic, Block, Dim, Kernel, Loop, MemoryOrder, Op, OpKind, Precision, Range, Value};
use std::fmt::{self, Display, Formatter};

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let signature = &self.signature;
        let params = signature.params.iter().map(|param| {
            let axes = param.axes.as_ref().map(|axes| format!("[{}]", self.dim_list(axes))).unwrap_or_default();
            format!("{}: {}{}{axes}", param.name, if param.output { "mut " } else { "" }, param.dtype)
        });
        writeln!(f, "kernel {}({}) {{", signature.name, list(params))?;
        for (dim, length) in &signature.equations {
            writeln!(f, "  where {} = {}", self.dim_name(*dim), length.text(signature))?;
        }
        for assumption in &signature.assumptions {
            writeln!(f, "  assume {}", assumption.condition.text(signature))?;
        }
        if !self.grid.is_empty() {
            writeln!(f, "  grid {}", self.dim_list(&self.grid))?;
        }
        for name in &self.names {
            writeln!(f, "  name {} = {}", name.name, list(&name.values))?;
        }
        self.write_block(f, &self.body, 2)?;
        writeln!(f, "}}")?;
        self.subkernels.iter().try_for_each(|subkernel| subkernel.fmt(f))
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Kernel {
    /// The names of `dims`, between commas.
    pub fn dim_list(&self, dims: &[Dim]) -> String {
        list(dims.iter().map(|dim| self.dim_name(*dim)))
    }

    fn declarations(&self, values: &[Value]) -> String {
        list(values.iter().map(|value| match self.ty(*value) {
            ty if ty.dims.is_empty() => format!("{value}: {}", ty.dtype),
            ty => format!("{value}: {}[{}]", ty.dtype, self.dim_list(&ty.dims)),
        }))
    }

    fn write_block(&self, f: &mut Formatter<'_>, block: &Block, indent: usize) -> fmt::Result {
        block.ops.iter().try_for_each(|op| self.write_op(f, op, indent))?;
        if !block.yields.is_empty() {
            writeln!(f, "{:indent$}yield {}", "", list(&block.yields))?;
        }
        Ok(())
    }

    fn write_op(&self, f: &mut Formatter<'_>, op: &Op, indent: usize) -> fmt::Result {
        let assign = if op.results.is_empty() { "" } else { " = " };
        write!(f, "{:indent$}{}{assign}{}", "", self.declarations(&op.results), self.head(&op.kind))?;
        for (i, block) in op.kind.blocks().into_iter().enumerate() {
            let word = match (i, &op.kind) {
                (0, _) => "",
                (_, OpKind::Loop(_)) => " merge",
                _ => " else",
            };
            let args =
                if block.args.is_empty() { String::new() } else { format!(" |{}|", self.declarations(&block.args)) };
            writeln!(f, "{word}{args} {{")?;
            self.write_block(f, block, indent + 2)?;
            write!(f, "{:indent$}}}", "")?;
        }
        writeln!(f)
    }

    /// An operation without its results and blocks.
    fn head(&self, kind: &OpKind) -> String {
        let name = |dim: &Dim| self.dim_name(*dim);
        match kind {
            OpKind::Const(literal) => format!("const {literal}"),
            OpKind::Scalar(param) => format!("scalar {}", self.param(*param).name),
            OpKind::Index(dim) => format!("index {}", name(dim)),
            OpKind::Len(dim) => format!("len {}", name(dim)),
            OpKind::TileSize(dim) => format!("tile_size {}", name(dim)),
            OpKind::TileStart(dim) => format!("tile_start {}", name(dim)),
            OpKind::TileLen(dim) => format!("tile_len {}", name(dim)),
            OpKind::Map(op, operands) => format!("{} {}", op.name(), list(operands)),
            OpKind::Broadcast(x) => format!("broadcast {x}"),
            OpKind::Uniform(x) => format!("uniform {x}"),
            OpKind::Reduce { op, input, dim } => {
                format!("reduce_{} {input} over {}", format!("{op:?}").to_lowercase(), name(dim))
            }
            OpKind::Cumsum { input, dim } => format!("cumsum {input} over {}", name(dim)),
            OpKind::Mma { a, b, acc, options } => {
                let instruction = options.instruction.map(|name| format!(" with {name}")).unwrap_or_default();
                let precision = if options.precision == Precision::Fast { " fast" } else { "" };
                format!("mma {a}, {b}, {acc}{instruction}{precision}")
            }
            OpKind::Gather { input, indices } => {
                format!("gather {input}[{}]", list(indices.iter().map(|(dim, at)| format!("{} = {at}", name(dim)))))
            }
            OpKind::Read { access, fill } if fill.bits == 0 => format!("read {}", self.place(access)),
            OpKind::Read { access, fill } => format!("read {} else {fill}", self.place(access)),
            OpKind::Write { access, value, mode, each, atomic: Atomic { expected, order } } => {
                let each: String = each.iter().map(|dim| format!(", for each tile of {}", name(dim))).collect();
                let expected = expected.map(|expected| format!(", where it is {expected}")).unwrap_or_default();
                let order = if *order == MemoryOrder::Relaxed { String::new() } else { format!(", {order:?}") };
                format!("{} {value} to {}{expected}{order}{each}", mode.name(), self.place(access))
            }
            OpKind::Limit { dim, len } => format!("limit {} to {len}", name(dim)),
            OpKind::Segment { outer, inner, total, offsets } => {
                let offsets = &self.param(*offsets).name;
                format!("segment {} into {}, {} at {offsets}", name(total), name(outer), name(inner))
            }
            OpKind::Loop(l) => self.loop_head(l),
            OpKind::If { condition, .. } => format!("if {condition}"),
            OpKind::Print { label, value } => format!("print {label:?}, {value}"),
        }
    }

    fn loop_head(&self, l: &Loop) -> String {
        let range = match l.range {
            Range::Tiles { dim, visible: None } => format!("tiles of {}", self.dim_name(dim)),
            Range::Tiles { dim, visible: Some(mask) } => format!("tiles of {} visible {mask}", self.dim_name(dim)),
            Range::Tile { dim, tile } => format!("tile {tile} of {}", self.dim_name(dim)),
            Range::Counted { start, end, step } => format!("{start}..{end} step {step}"),
            Range::While => "while".into(),
        };
        if l.inits.is_empty() { format!("loop {range}") } else { format!("loop {range} from {}", list(&l.inits)) }
    }

    fn place(&self, access: &Access) -> String {
        let mask = access.mask.map(|mask| format!(" if {mask}")).unwrap_or_default();
        let width = access.elements_per_thread.map(|count| format!(" by {count}")).unwrap_or_default();
        format!("{}[{}]{width}{mask}", self.param(access.param).name, list(&access.indices))
    }
}
