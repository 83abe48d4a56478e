//! A compilation as data for `wave inspect`: texts whose lines know the user's line, and the tiles' layouts.

use crate::program::{Digit, Op, Program, Value};
use crate::{Request, backend, emit, emit_all, subkernels};
use melior::ir::operation::{OperationLike, OperationPrintingFlags};
use std::collections::HashMap;
use wave_core::{DType, Error, Location, Result, ir};

/// What lies between a kernel's source and its code.
pub struct Explanation {
    /// The IR.
    pub ir: Vec<Line>,
    /// The MLIR, before it is lowered to LLVM's dialects.
    pub mlir: Vec<Line>,
    /// The code for an NVIDIA target. That for AMD has a line table of its own.
    pub ptx: Vec<Line>,
    /// Each tile that is held in registers, in the order in which they are made.
    pub tiles: Vec<TileLayout>,
}

/// A line of text, with the place in the user's source that it comes from.
pub type Line = (String, Option<Location>);

/// Which wave, lane and register hold each element of a tile.
pub struct TileLayout {
    /// The operation that makes it.
    pub operation: String,
    /// The user's line.
    pub location: Location,
    /// The element type.
    pub dtype: DType,
    /// The name and the tile size of each dim.
    pub dims: Vec<(String, u32)>,
    /// The digits of a wave's number, lowest first.
    pub waves: Vec<LayoutDigit>,
    /// Those of a lane's number.
    pub lanes: Vec<LayoutDigit>,
    /// Those of an element's number within its thread.
    pub registers: Vec<LayoutDigit>,
}

/// An index into [`TileLayout::dims`], or none for copies; the digit's base; and its stride along that dim.
pub type LayoutDigit = (Option<usize>, u32, u32);

/// Runs the stages as [`compile`](crate::compile) does.
pub fn explain(request: &Request) -> Result<Explanation> {
    let scheduled = subkernels::without_spills(request)?;
    let context = backend::context();
    let (mut tiles, mut locations) = (Vec::new(), HashMap::new());
    for program in &scheduled.programs {
        let mut note = |location| locations.insert(emit::locate(&context, location).to_string(), location);
        note(program.location);
        program.body.walk(&mut |op| {
            note(op.location);
            tiles.extend(op.results.iter().filter_map(|result| tile_layout(program, op, *result)));
        });
    }
    let mut module = emit_all(&context, &scheduled).0;
    let print = |with_locations| {
        let flags = OperationPrintingFlags::new().use_local_scope().enable_debug_info(with_locations, false);
        module.as_operation().to_string_with_flags(flags).map_err(|why| Error::new(format!("cannot print MLIR: {why}")))
    };
    let (mlir, mut ptx) = (mlir_lines(&print(false)?, &print(true)?, &locations), Vec::new());
    if !request.target.is_amd() {
        backend::lower(&context, &mut module, request.target)?;
        backend::add_line_directives(&context, &mut module)?;
        let text = backend::assemble(&module, request.target, &[])?.code;
        ptx = ptx_lines(&String::from_utf8_lossy(&text), &locations.into_values().collect::<Vec<_>>());
    }
    Ok(Explanation { ir: request.kernel.workers().iter().flat_map(ir_lines).collect(), mlir, ptx, tiles })
}

fn tile_layout(program: &Program, op: &Op, value: Value) -> Option<TileLayout> {
    let shape = program.shape(value);
    let (layout, extents) = (program.layout(value).filter(|_| !shape.is_empty())?, program.extents(shape));
    let digits = |digits: &[Digit]| {
        let axis = |digit: &Digit| shape.iter().position(|dim| Some(*dim) == digit.dim);
        Digit::merged(digits).iter().map(|digit| (axis(digit), digit.size, digit.stride)).collect()
    };
    Some(TileLayout {
        operation: program.title(op),
        location: op.location,
        dtype: program.dtype(value),
        dims: extents.iter().map(|&(dim, extent)| (program.names(&[dim]), extent)).collect(),
        waves: digits(&layout.waves),
        lanes: digits(&layout.lanes),
        registers: digits(&layout.registers(&extents).digits()),
    })
}

/// The text has a heading, then a line for each operation, each `yield` and each block's end.
fn ir_lines(kernel: &ir::Kernel) -> Vec<Line> {
    fn locate(block: &ir::Block, owner: Location, lines: &mut Vec<Location>) {
        for op in &block.ops {
            lines.push(op.location);
            op.kind.blocks().into_iter().for_each(|block| locate(block, op.location, lines));
        }
        lines.extend(std::iter::repeat_n(owner, 1 + usize::from(!block.yields.is_empty())));
    }
    let (text, mut body) = (kernel.to_string(), Vec::new());
    locate(&kernel.body, kernel.location, &mut body);
    let heading = std::iter::repeat_n(kernel.location, text.lines().count().saturating_sub(body.len()));
    text.lines().zip(heading.chain(body)).map(|(line, location)| (line.to_owned(), Some(location))).collect()
}

/// The lines of `text`, less what only its `.loc` directives brought in. Each has the place that the last of those gave.
fn ptx_lines(text: &str, known: &[Location]) -> Vec<Line> {
    let file = |line: &str| {
        let (number, path) = line.trim().strip_prefix(".file")?.trim().split_once(char::is_whitespace)?;
        Some((number.to_owned(), path.trim().trim_matches('"').replace("\" \"", "/")))
    };
    let files: HashMap<_, _> = text.lines().filter_map(file).collect();
    let (mut lines, mut location) = (Vec::new(), None);
    for line in text.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [".loc", file, number, ..] => {
                let is_there = |at: &Location| {
                    at.line().to_string() == number && files.get(file).is_some_and(|path| path.ends_with(at.file()))
                };
                location = known.iter().copied().find(is_there);
            }
            [".file", ..] => {}
            [label] if ["$L__tmp", "$L__func_"].iter().any(|prefix| label.starts_with(prefix)) => {}
            [first, ..] if !first.starts_with(['.', '/', '$', '}', ')']) => lines.push((line.to_owned(), location)),
            _ => lines.push((line.to_owned(), None)),
        }
    }
    lines
}

/// `located` is `plain` with a location after each operation, which for one with regions is after its last brace.
fn mlir_lines(plain: &str, located: &str, known: &HashMap<String, Location>) -> Vec<Line> {
    let (mut lines, mut open) = (Vec::<Line>::new(), Vec::new());
    for (text, located) in plain.lines().zip(located.lines()) {
        let location = located.rmatch_indices("loc(").find_map(|(at, _)| known.get(&located[at..]).copied());
        match (text.trim_start().starts_with('}'), text.ends_with('{')) {
            (false, true) => open.push(lines.len()),
            (true, false) => open.pop().into_iter().for_each(|first| lines[first].1 = location),
            _ => {}
        }
        lines.push((text.to_owned(), location));
    }
    lines
}
