//! The text form of a program.

use super::{Access, Block, Digit, Dim, Kind, Layout, Op, Place, Program, Value};
use std::fmt::{self, Display, Formatter};

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let tiles = self.dims.iter().filter(|dim| dim.extent > 1).map(|dim| format!("{}={}", dim.name, dim.extent));
        writeln!(f, "program {} for {}: {} waves, tiles {}", self.name, self.target.name, self.waves, list(tiles))?;
        for (i, buffer) in self.buffers.iter().enumerate() {
            let (slots, bytes, order) = (buffer.slots, buffer.layout.slot_bytes(), self.names(&buffer.layout.order()));
            writeln!(f, "  buffer{i} {}: {slots} x {bytes} bytes at {}, by {order}", buffer.name, buffer.offset)?;
        }
        for (i, ring) in self.rings.iter().enumerate() {
            let buffers = list(ring.buffers.iter().map(|buffer| format!("buffer{}", buffer.0)));
            let multicast = if ring.multicast { " with multicast" } else { "" };
            writeln!(f, "  ring{i}: {} slots of {buffers}, by {:?}{multicast}", ring.slots, ring.copier)?;
        }
        for summary in &self.loops {
            let ping_pong = if summary.ping_pong { " with ping-pong" } else { "" };
            writeln!(f, "  loop: {:?}{ping_pong}, about {} registers", summary.overlap, summary.registers)?;
        }
        for remark in &self.remarks {
            writeln!(f, "  remark: {}", remark.message)?;
        }
        self.print_block(f, &self.body, 1)
    }
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

fn values(values: &[Value]) -> String {
    list(values.iter().map(|value| format!("%{}", value.0)))
}

impl Program {
    /// The names of `dims`, with commas between them.
    pub fn names(&self, dims: &[Dim]) -> String {
        list(dims.iter().map(|dim| self.dims[dim.index()].name.clone()))
    }

    fn print_block(&self, f: &mut Formatter<'_>, block: &Block, depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for op in &block.ops {
            let results = if op.results.is_empty() { String::new() } else { values(&op.results) + " = " };
            let ty = if let [result] = op.results[..] { format!(": {}", self.describe(result)) } else { String::new() };
            writeln!(f, "{indent}{results}{}({}){ty}", self.title(op), values(&op.operands))?;
            for block in &op.blocks {
                writeln!(f, "{indent}| {}", values(&block.args))?;
                self.print_block(f, block, depth + 1)?;
            }
        }
        if block.yields.is_empty() { Ok(()) } else { writeln!(f, "{indent}yield {}", values(&block.yields)) }
    }

    /// An operation without its operands and results.
    pub fn title(&self, op: &Op) -> String {
        let name = |dim: &Dim| self.names(&[*dim]);
        let access = |access: &Access| {
            let axes = list(access.axes.iter().map(|axis| axis.as_ref().map_or("_".into(), name)));
            format!("{}[{axes}] x{}", self.tensors[access.tensor].name, access.run)
        };
        match &op.kind {
            Kind::Const(literal) => format!("Const {}", literal.to_f64()),
            Kind::Map(op) => format!("{op:?}"),
            Kind::Iota(dim) => format!("Iota {}", name(dim)),
            Kind::Below(terms) => format!("Below {}", list(terms.iter().map(|(dim, c)| format!("{c} {}", name(dim))))),
            Kind::Reduce(op, dim) => format!("Reduce {op:?} {}", name(dim)),
            Kind::Fold(op, dim) => format!("Fold {op:?} {}", name(dim)),
            Kind::Stage(_) => "Stage".into(),
            Kind::Repeat(it) => format!("Repeat x{}", it.count),
            Kind::Renumber(_) => "Renumber".into(),
            Kind::Mma(_) => "Mma".into(),
            Kind::Product(plan) if plan.joins_next => format!("Product {} with the next", plan.instruction),
            Kind::Product(plan) => format!("Product {}", plan.instruction),
            Kind::Load(a) => format!("Load {}", access(a)),
            Kind::Store(a, mode) => format!("{mode:?} to {}", access(a)),
            Kind::Atomic(a, mode, compares) => {
                format!("{}{mode:?} at {}", if *compares { "Compare" } else { "Fetch" }, access(a))
            }
            Kind::CopyAsync(a, _) => format!("CopyAsync {}", access(a)),
            Kind::StoreBulk(a, mode, _) => format!("{mode:?}Bulk {}", access(a)),
            Kind::RingAcquire(ring) => format!("RingAcquire({})", ring.0),
            Kind::RingPublish(ring) => format!("RingPublish({})", ring.0),
            Kind::RingWait(ring) => format!("RingWait({})", ring.0),
            Kind::RingRelease(ring) => format!("RingRelease({})", ring.0),
            Kind::RingFill(ring, loads) => {
                format!("RingFill({}) {}", ring.0, list(loads.iter().map(|load| access(&load.0))))
            }
            kind => format!("{kind:?}"),
        }
    }

    fn describe(&self, value: Value) -> String {
        let info = &self.values[value.index()];
        let digit = |digit: &Digit| match digit.dim {
            Some(dim) => format!("{}:{}x{}", self.names(&[dim]), digit.size, digit.stride),
            None => format!("_:{}", digit.size),
        };
        let place = match &info.place {
            Place::Anywhere => String::new(),
            Place::Shared(buffer) => format!(" in buffer{}", buffer.0),
            Place::Registers(Layout { lanes, waves, .. }) => {
                let [lanes, waves] = [lanes, waves].map(|digits| list(Digit::merged(digits).iter().map(digit)));
                format!(" lanes({lanes}) waves({waves})")
            }
        };
        format!("{}[{}]{place}", info.ty.dtype, self.names(&info.ty.dims))
    }
}
