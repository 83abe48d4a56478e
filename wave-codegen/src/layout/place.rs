//! Rebuilds a program with the layouts that were chosen for it, copying free tiles and converting fixed ones.

use super::assign::Wants;
use crate::program::{Block, Builder, Kind, Layout, Op, Place, Program, SharedLayout, Value};
use std::collections::{HashMap, HashSet};
use wave_core::{DType, Error, Result, limits};

/// How many times the registers of a thread a tile may need, if it only passes through them.
const STREAMED_EXCESS: usize = 4;

pub(super) fn place(program: &mut Program, body: &Block, wants: &Wants) -> Result<()> {
    let mut staged = HashSet::new();
    body.walk(&mut |op| staged.extend(matches!(op.kind, Kind::Stage(_)).then(|| op.operands[0])));
    let mut placer = Placer { b: Builder::new(program), wants, staged, versions: HashMap::new() };
    body.ops.iter().try_for_each(|op| placer.op(op))?;
    placer.b.finish();
    check_length(program)
}

/// Refuses code that LLVM would take many minutes over.
fn check_length(program: &Program) -> Result<()> {
    let held = |value: &Value| {
        program.layout(*value).map_or(1, |layout| layout.registers(&program.extents(program.shape(*value))).count())
    };
    let mut length = 0;
    program.body.walk(&mut |op| length += op.results.iter().map(held).sum::<usize>());
    if length <= limits::THREAD_OPERATIONS {
        return Ok(());
    }
    let most = limits::THREAD_OPERATIONS;
    Err(Error::new(format!("a thread's code would have {length} operations on elements, and the limit is {most}"))
        .at(program.location)
        .help("use smaller tiles or more waves, or loop on the GPU with `range(start, end)`")
        .too_large())
}

struct Placer<'a, 'p> {
    b: Builder<'p>,
    wants: &'a Wants,
    /// The tiles that go to shared memory.
    staged: HashSet<Value>,
    versions: HashMap<(Value, Layout), Value>,
}

impl Placer<'_, '_> {
    /// `value` in `layout`. Scalars and tiles in shared memory have only one version.
    fn version(&self, value: Value, layout: &Layout) -> Value {
        *self.versions.get(&(value, layout.project(self.b.program.shape(value)))).unwrap_or(&value)
    }

    /// Makes the version of `value` that an operation defines: in its fixed layout, or else in `free`.
    fn define(&mut self, value: Value, free: Option<&Layout>) -> Value {
        let dims = self.b.program.shape(value);
        let Some(layout) = self
            .wants
            .fixed
            .get(&value)
            .or(free)
            .filter(|_| !dims.is_empty() && self.b.program.buffer(value).is_none())
        else {
            return value;
        };
        let (layout, version) = (layout.project(dims), self.b.program.add_like(value));
        self.b.program.values[version.index()].place = Place::Registers(layout.clone());
        self.versions.insert((value, layout), version);
        version
    }

    /// Converts a fixed tile to each other layout that is wanted.
    fn convert_all(&mut self, value: Value, version: Value) {
        for layout in
            self.wants.tiles.get(&value).filter(|_| self.wants.fixed.contains_key(&value)).into_iter().flatten()
        {
            let converted = convert(&mut self.b, version, layout);
            self.versions.insert((value, layout.clone()), converted);
        }
    }

    fn op(&mut self, op: &Op) -> Result<()> {
        let mut staged = None;
        for layouts in &self.wants.copies[&op.id] {
            let mut operands: Vec<_> =
                op.operands.iter().zip(layouts).map(|(x, layout)| self.version(*x, layout)).collect();
            let blocks = op.blocks.iter().map(|block| self.block(block, &op.results)).collect::<Result<_>>()?;
            self.b.location = op.location;
            if let Kind::Gather(_) = op.kind {
                operands[0] = *staged.get_or_insert_with(|| stage(&mut self.b, operands[0], None));
            }
            let results: Vec<_> = op.results.iter().map(|result| self.define(*result, layouts.last())).collect();
            results
                .iter()
                .try_for_each(|result| self.check_registers(op, *result))
                .map_err(|error| error.at(op.location))?;
            let kind = if let Kind::Renumber(_) = op.kind { Kind::Retag } else { op.kind.clone() };
            self.b.push(kind, &operands, &results, blocks);
            op.results.iter().zip(results).for_each(|(result, version)| self.convert_all(*result, version));
        }
        Ok(())
    }

    fn block(&mut self, block: &Block, results: &[Value]) -> Result<Block> {
        let args: Vec<_> = block.args.iter().map(|arg| self.define(*arg, None)).collect();
        self.b.open(args.clone());
        block.args.iter().zip(args).for_each(|(arg, version)| self.convert_all(*arg, version));
        block.ops.iter().try_for_each(|op| self.op(op))?;
        let yielded =
            |(x, result): (&Value, &Value)| self.wants.fixed.get(result).map_or(*x, |layout| self.version(*x, layout));
        let yields = block.yields.iter().zip(results).map(yielded).collect();
        Ok(self.b.close(yields))
    }

    fn check_registers(&self, op: &Op, value: Value) -> Result<()> {
        let program = &*self.b.program;
        let Some(layout) = program.layout(value) else { return Ok(()) };
        let (dims, dtype) = (program.shape(value), program.dtype(value));
        let needed = layout.registers(&program.extents(dims)).count().saturating_mul(dtype.bytes() as usize) / 4;
        let limit = program.target.thread_registers.min(program.target.unit_registers / program.computing_threads());
        // What is computed element by element need not be held all at once, nor what `cp.async` copies.
        let streamed = match op.kind {
            Kind::Map(_) | Kind::Broadcast => STREAMED_EXCESS,
            Kind::Load(_) if program.target.async_copies && self.staged.contains(&op.result()) => STREAMED_EXCESS,
            _ => 1,
        };
        if needed <= limit as usize * streamed {
            return Ok(());
        }
        let sizes: Vec<_> =
            dims.iter().map(|dim| format!("{}={}", program.names(&[*dim]), program.extent(*dim))).collect();
        let (target, waves) = (program.target.name, program.waves);
        Err(Error::new(format!(
            "a tile needs {needed} registers in each thread, and {target} has {limit} with {waves} waves"
        ))
        .label(format!(
            "{} {}",
            sizes.join(" × "),
            if dtype == DType::Bool { "mask".into() } else { dtype.to_string() }
        ))
        .too_large())
    }
}

/// `value` in `layout`.
pub(super) fn convert(b: &mut Builder, value: Value, layout: &Layout) -> Value {
    let (ty, place) = (b.program.ty(value).clone(), Place::Registers(layout.clone()));
    match b.program.layout(value) {
        Some(own) if own == layout => value,
        Some(own) if own.has_threads_of(layout) => b.placed(Kind::Broadcast, &[value], ty, place),
        _ => {
            let staged = stage(b, value, Some(layout));
            b.placed(Kind::LoadShared, &[staged], ty, place)
        }
    }
}

/// `value` in shared memory, ordered to suit its reader if there is one.
fn stage(b: &mut Builder, value: Value, reader: Option<&Layout>) -> Value {
    let ty = b.program.ty(value).clone();
    let minor = reader.and_then(|layout| layout.minor).or(b.program.layout(value).and_then(|layout| layout.minor));
    let mut order = ty.dims.clone();
    order.sort_by_key(|dim| (Some(*dim) != minor, std::cmp::Reverse(*dim)));
    let layout = SharedLayout::new(b.program.extents(&order), ty.dtype.bytes());
    let buffer = b.program.add_buffer("a tile that moves between threads".into(), b.location, layout.clone());
    b.placed(Kind::Stage(layout), &[value], ty, Place::Shared(buffer))
}
