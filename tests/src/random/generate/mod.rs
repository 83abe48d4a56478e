//! Makes a sample from a seed: a well-typed kernel, its constraints, and its arguments.
//!
//! The kernel grows from its writes down, so none of it is dead. Its result is fully defined: no store has one place
//! twice, and `exact` keeps every sum free of rounding. So any correct device gives the reference's bits, and the
//! comparison has no tolerance.

mod constraints;
mod control;
mod data;
mod dims;
mod exact;
mod in_place;
mod memory;
mod pipelines;
mod products;
mod values;

pub use data::Data;

use super::choices::{Choices, Edits, Site};
use data::Contents;
use dims::{DimPlan, Style};
use exact::Tile;
use wave::{Constraints, DType};
use wave_core::ir::{Block, Dim, Expr, Kernel, Op, OpKind, Param, Signature, Type, Value};

/// What kind of kernel a seed makes.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Family {
    /// Any operations, types and tile sizes.
    Mixed,
    /// Loops of loads and products, at sizes that suit the matrix units and TMA.
    Pipeline,
    /// Reads and writes of the same outputs, at indices that cross from one tile to another.
    InPlace,
}

impl Family {
    pub fn of(seed: u64) -> Self {
        match seed % 10 {
            3..=7 => Self::Pipeline,
            8 => Self::InPlace,
            _ => Self::Mixed,
        }
    }
}

pub struct Sample {
    pub family: Family,
    pub kernel: Kernel,
    pub constraints: Constraints,
    pub lengths: Vec<u32>,
    /// One for each parameter.
    pub arguments: Vec<Data>,
    pub sites: Vec<Site>,
}

/// What the operation being generated stands in.
#[derive(Clone, Default)]
struct Scope {
    /// The values that may be used again.
    pool: Vec<Tile>,
    looped: Vec<Dim>,
    /// How often the enclosing loops run this, at most.
    repeats: f64,
    /// Whether writes are ruled out.
    pure: bool,
    depth: u32,
    step: pipelines::Step,
}

struct Generator {
    choices: Choices,
    family: Family,
    style: Style,
    kernel: Kernel,
    dims: Vec<DimPlan>,
    arguments: Vec<Data>,
    /// The operations of each open block.
    blocks: Vec<Vec<Op>>,
    scope: Scope,
    /// The dims of the segments as `[outer, inner, total]`, and the start of this one.
    segment: Option<([Dim; 3], Value)>,
    /// Outputs of which a workgroup may read what it alone writes.
    own: Vec<Param>,
    /// The dims with default tiles whose loops may give another result at another tile size.
    stepped: Vec<Dim>,
    /// The type that most products of this kernel take.
    product_type: DType,
    /// Whether the kernel gets no constraints at all.
    unconstrained: bool,
}

impl Sample {
    pub fn new(seed: u64, edits: Edits) -> Self {
        let (name, location) = (format!("seed_{seed}"), std::panic::Location::caller());
        let signature = Signature { name, dims: vec![], params: vec![], equations: vec![], assumptions: vec![] };
        let mut generator = Generator {
            choices: Choices::new(seed, edits),
            family: Family::of(seed),
            style: Style::Plain,
            kernel: Kernel::empty(signature, location),
            dims: vec![],
            arguments: vec![],
            blocks: vec![vec![]],
            scope: Scope { repeats: 1.0, ..Scope::default() },
            segment: None,
            own: vec![],
            stepped: vec![],
            product_type: DType::F16,
            unconstrained: false,
        };
        match generator.family {
            Family::Mixed => generator.mixed(),
            Family::Pipeline => generator.pipeline(),
            Family::InPlace => generator.in_place(),
        }
        generator.finish()
    }
}

impl Generator {
    fn finish(mut self) -> Sample {
        self.kernel.body.ops = self.blocks.swap_remove(0);
        self.kernel.body.drop_unused(&mut vec![false; self.kernel.values.len()]);
        // The compiler may halve a tile of its own choice after the reference has used it, unless the kernel looks at it.
        for dim in std::mem::take(&mut self.stepped) {
            let size = self.define(&[], DType::I32);
            self.kernel.body.ops.push(Op {
                kind: OpKind::TileSize(dim),
                results: vec![size],
                location: self.kernel.location,
            });
        }
        let constraints =
            if self.unconstrained { Constraints::new() } else { self.node("constraints", Self::constraints) };
        let signature = &mut self.kernel.signature;
        for (dim, plan) in (0..).map(Dim).zip(&self.dims) {
            if !signature.params.iter().any(|param| param.axes.iter().flatten().any(|axis| *axis == dim)) {
                signature.equations.push((dim, Expr::int(plan.len.into())));
            }
        }
        let lengths = self.dims.iter().map(|plan| plan.len).collect();
        Sample {
            family: self.family,
            kernel: self.kernel,
            constraints,
            lengths,
            arguments: self.arguments,
            sites: self.choices.sites,
        }
    }

    /// Runs `inside` with choices of its own.
    fn node<T>(&mut self, label: &str, inside: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.choices.enter(label);
        let result = inside(self);
        self.choices.leave(outer);
        result
    }

    /// A nested block; `fill` gives its yields.
    fn block(&mut self, args: Vec<Value>, fill: impl FnOnce(&mut Self) -> Vec<Value>) -> Block {
        let outer = self.scope.clone();
        self.scope.depth += 1;
        self.blocks.push(vec![]);
        let yields = fill(self);
        self.scope = outer;
        Block { args, ops: self.blocks.pop().expect("it was opened above"), yields }
    }

    fn define(&mut self, dims: &[Dim], dtype: DType) -> Value {
        self.kernel.values.push(Type { dims: union(dims, &[]), dtype });
        Value(self.kernel.values.len() as u32 - 1)
    }

    fn push(&mut self, kind: OpKind, results: Vec<Value>) {
        let op = Op { kind, results, location: self.kernel.location };
        self.blocks.last_mut().expect("the body is open").push(op);
    }

    fn emit(&mut self, kind: OpKind, dims: &[Dim], dtype: DType) -> Value {
        let value = self.define(dims, dtype);
        self.push(kind, vec![value]);
        value
    }

    fn dims_of(&self, values: impl IntoIterator<Item = Value>) -> Vec<Dim> {
        values.into_iter().fold(vec![], |dims, value| union(&dims, &self.kernel.ty(value).dims))
    }

    fn dtype(&self, tile: Tile) -> DType {
        self.kernel.ty(tile.value).dtype
    }
}

fn union(a: &[Dim], b: &[Dim]) -> Vec<Dim> {
    let mut dims = [a, b].concat();
    dims.sort();
    dims.dedup();
    dims
}
