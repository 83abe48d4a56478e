//! The tile stage: from the IR, where padding does not exist, to a program with a grid, loops and masks.
//!
//! A value that has a tiled dim outside that dim's loop stands for the whole dim. It is *deferred*: computed again,
//! a tile at a time, wherever it is used. A reduction or write that needs all of it gets a loop of its own.

mod access;
mod balance;
mod coarse;
mod control;
mod deferred;
mod extremes;
mod grid;
mod kept;
mod lagging;
mod maxima;
mod print;
mod repeats;
mod slots;
mod split;
mod stages;
mod temporaries;
mod values;

pub(crate) use grid::{ceil_div, product};
pub(crate) use maxima::trust_maxima;
pub(crate) use stages::tile;
pub(crate) use temporaries::Temporaries;

use crate::Request;
use crate::program::{Builder, Dim, DimInfo, Grid, Known, Linear, Program, Tensor, Value};
use deferred::Deferred;
use kept::{Passage, Plan, Stored};
use split::Phase;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use wave_core::compiled::Arg;
use wave_core::facts::DimFacts;
use wave_core::ir::{self, Expr, Param};
use wave_core::shifts::Shift;
use wave_core::tiling::Role;
use wave_core::{DType, Result};

/// The dispatches of a kernel, and the bytes of each temporary buffer. For `part_of`, see [`wave_core::sweeps::Stage`].
fn tile_stage(request: &Request, part_of: Option<[Dim; 2]>) -> Result<(Vec<Program>, Vec<Expr>)> {
    let mut plan = Plan::new(request);
    loop {
        let (mut programs, mut workspace, mut stale) = (Vec::new(), vec![Expr::int(0); plan.kept.len()], Vec::new());
        for (i, passage) in plan.passages.iter().enumerate() {
            // Nothing is written before a loop that is split, so no barrier comes before it either.
            for phase in if i == 0 { Phase::all(request)? } else { vec![Phase::Everything] } {
                let mut program = empty_program(request);
                let mut tiler = Tiler::new(request, &mut program, &plan.kept, passage, phase, &mut workspace);
                tiler.part_of = part_of;
                tiler.workgroups()?;
                stale.append(&mut tiler.stale);
                tiler.b.finish();
                programs.push(program);
            }
        }
        if stale.is_empty() {
            return Ok((programs, workspace));
        }
        plan.keep(stale);
    }
}

pub(crate) fn empty_program(request: &Request) -> Program {
    let signature = &request.kernel.signature;
    let dims = signature.dims.iter().zip(&request.tiling.dims);
    let tensors = signature.params.iter().zip(&request.facts.params).enumerate().map(|(i, (info, facts))| {
        let (param, rank) = (Param(i as u32), info.axes.as_ref().map_or(0, Vec::len) as u32);
        let stride = |axis| if facts.unit_axis == Some(axis) { Expr::int(1) } else { Expr::Stride(param, axis) };
        Tensor {
            name: info.name.clone(),
            dtype: if info.dtype == DType::Bool { DType::I8 } else { info.dtype },
            pointer: Arg::Pointer(param),
            strides: (0..rank).map(stride).collect(),
            shape: vec![],
            facts: *facts,
            written: info.output,
            evicts_first: request.tiling.read_once.contains(&param),
        }
    });
    Program {
        name: signature.name.clone(),
        location: request.kernel.location,
        target: request.target.description(),
        dims: dims.map(|(name, tiling)| DimInfo { name: name.clone(), extent: tiling.tile }).collect(),
        tensors: tensors.collect(),
        values: vec![],
        buffers: vec![],
        rings: vec![],
        side_by_side: vec![],
        grid: Grid { workgroups: Expr::int(0), persistent: false, queue: None, cluster: 1 },
        waves: 1,
        body: Default::default(),
        shared_bytes: 0,
        loops: vec![],
        remarks: vec![],
        tile_names: Default::default(),
        placements: vec![],
        repacks: vec![],
        log: None,
        is_repack: false,
        is_interleaved: false,
        has_head_start: false,
        takes_pairs: false,
    }
}

/// The part of a dim that the operation at hand sees.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Window {
    /// The dim's length, after any limit.
    len: Value,
    /// The tile's first index. A tiled dim has none outside its loop.
    start: Option<Value>,
    /// Whether the tile is sure to have no padding.
    full: bool,
}

struct Tiler<'a, 'p> {
    request: &'a Request<'a>,
    kernel: &'a ir::Kernel,
    b: Builder<'p>,
    passage: &'a Passage,
    phase: Phase<'a>,
    /// The dim of which this workgroup's loops take only a part, and the axis of the grid that says which.
    part_of: Option<[Dim; 2]>,
    /// The values that are kept in memory. Each has the temporary buffer of its number.
    kept: &'a [ir::Value],
    /// Those of them that are there by now.
    stored: HashMap<ir::Value, Stored>,
    /// The deferred values that turned out to be overwritten before their use, and must be kept too.
    stale: Vec<ir::Value>,
    /// This workgroup's place among those that have tiles of their own, and their number.
    position: Option<(Value, Expr)>,
    readers: HashMap<ir::Value, BTreeSet<Dim>>,
    windows: Vec<Window>,
    /// The program's value for each of the IR's that is not deferred. It may lack dims along which it is constant.
    values: HashMap<ir::Value, Value>,
    deferred: HashMap<ir::Value, Rc<Deferred<'a>>>,
    /// For each open block, the tiles of deferred values that it has computed.
    computed: Vec<HashMap<(ir::Value, Vec<Window>), Value>>,
    /// For each argument, a count that grows whenever its memory may have changed.
    epochs: Vec<u32>,
    /// The write whose operands are being computed inside a loop that was made for it, with its windows.
    looped_write: Option<(&'a ir::Access, Vec<Window>)>,
    /// The dims along which the operation being tiled was deferred, with the windows that the kernel sees there.
    spanned: Vec<(Dim, Window)>,
    /// For each value that a deferred loop carries, the windows of the one tile of it that exists.
    pinned: HashMap<ir::Value, Vec<(Dim, Window)>>,
    /// The IR's `Index` values, with their dims.
    indices: HashMap<ir::Value, Dim>,
    /// The IR's differences and products that must not be fused.
    unfused: HashSet<ir::Value>,
    /// See [`coarse::find`].
    cheap: HashSet<ir::Value>,
    /// The running maxima that may lag, by their new values.
    lagging: HashMap<ir::Value, Shift>,
    /// The bytes of each temporary buffer.
    workspace: &'p mut Vec<Expr>,
    /// How often an operation has been tiled.
    tiled: usize,
}

impl<'a, 'p> Tiler<'a, 'p> {
    fn new(
        request: &'a Request<'a>,
        program: &'p mut Program,
        kept: &'a [ir::Value],
        passage: &'a Passage,
        phase: Phase<'a>,
        workspace: &'p mut Vec<Expr>,
    ) -> Self {
        let kernel = request.kernel;
        let mut indices = HashMap::new();
        kernel.body.walk(&mut |op| {
            if let ir::OpKind::Index(dim) = op.kind {
                indices.insert(op.results[0], dim);
            }
        });
        let unfused = extremes::unfused(kernel);
        let mut tiler = Self {
            request,
            kernel,
            b: Builder::new(program),
            passage,
            phase,
            part_of: None,
            kept,
            stored: HashMap::new(),
            stale: vec![],
            position: None,
            readers: kernel.readers(),
            windows: vec![],
            values: HashMap::new(),
            deferred: HashMap::new(),
            computed: vec![HashMap::new()],
            epochs: vec![0; kernel.signature.params.len()],
            looped_write: None,
            spanned: vec![],
            pinned: HashMap::new(),
            indices,
            cheap: coarse::find(kernel, &unfused),
            unfused,
            lagging: lagging::maxima(request),
            workspace,
            tiled: 0,
        };
        for dim in (0..kernel.signature.dims.len() as u32).map(Dim) {
            let (len, tiling) = (tiler.host_len(dim), request.tiling.of(dim));
            let start = (tiling.role != Role::Loop).then(|| tiler.b.int(0));
            let full = match request.facts.dims[dim.index()] {
                DimFacts::Exactly(len) => len.is_multiple_of(tiling.tile) && len > 0,
                DimFacts::MultipleOf(step) => step.is_multiple_of(tiling.tile),
            };
            tiler.windows.push(Window { len, start, full });
        }
        tiler
    }

    /// The length of `dim` as the launcher has it. Dims that are declared equal give the same expression.
    fn len_expr(&self, dim: Dim) -> Expr {
        let mut dim = dim;
        for _ in &self.kernel.signature.equations {
            match self
                .kernel
                .signature
                .equations
                .iter()
                .find(|(defined, e)| *defined == dim && matches!(e, Expr::Len(_)))
            {
                Some((_, Expr::Len(other)))
                    if !matches!(self.request.facts.dims[dim.index()], DimFacts::Exactly(_)) =>
                {
                    dim = *other
                }
                _ => break,
            }
        }
        match self.request.facts.dims[dim.index()] {
            DimFacts::Exactly(len) => Expr::int(len.into()),
            DimFacts::MultipleOf(_) => Expr::Len(dim),
        }
    }

    fn host_len(&mut self, dim: Dim) -> Value {
        let len = self.b.count(self.len_expr(dim));
        let (DimFacts::MultipleOf(step), known) = (self.request.facts.dims[dim.index()], self.b.known(len)) else {
            return len;
        };
        self.b.assume(len, Known { zeros: known.zeros.max(step.trailing_zeros()), ..known })
    }

    fn extent(&self, dim: Dim) -> u32 {
        self.b.program.extent(dim)
    }

    /// Those of `dims` that a program's shapes hold.
    fn shape(&self, dims: &[Dim]) -> Vec<Dim> {
        dims.iter().copied().filter(|dim| self.extent(*dim) > 1).collect()
    }

    /// The first index of `dim`'s window.
    fn start(&mut self, dim: Dim) -> Value {
        self.windows[dim.index()].start.unwrap_or_else(|| self.b.int(0))
    }

    /// Each element's index from the start of `dim`.
    fn index(&mut self, dim: Dim) -> Value {
        let (iota, start) = (self.b.iota(dim), self.start(dim));
        self.b.add(iota, start)
    }

    /// The mask of the elements along `dim` that are not padding.
    fn real(&mut self, dim: Dim) -> Value {
        let (window, start) = (self.windows[dim.index()], self.start(dim));
        if window.full {
            return self.b.truth(true);
        }
        let room: Linear = self.b.linear(window.len).plus(&self.b.linear(start), -1);
        self.b.below(vec![(dim, 1)], &room)
    }

    /// Moves `dim`'s window to the tile with this number.
    fn enter_tile(&mut self, dim: Dim, number: Value) {
        let size = self.b.int(self.extent(dim));
        self.windows[dim.index()].start = Some(self.b.mul(number, size));
    }

    /// The first of the tiles along `dim` that this workgroup's loops take, and the one after the last.
    fn own_tiles(&mut self, dim: Dim) -> [Value; 2] {
        let all = [self.b.int(0), self.tile_count(dim)];
        let Some([_, axis]) = self.part_of.filter(|[split, _]| *split == dim) else { return all };
        let (part, parts) = (self.start(axis), self.request.tiling.of(axis).size.expect("the parts are counted"));
        self.share(all, part, parts)
    }

    /// The number of tiles along `dim`.
    fn tile_count(&mut self, dim: Dim) -> Value {
        let (all, len) = ([self.b.int(0), self.b.int(i32::MAX)], self.b.linear(self.windows[dim.index()].len));
        self.b.steps_where(all, self.extent(dim).into(), &len)[1]
    }
}
