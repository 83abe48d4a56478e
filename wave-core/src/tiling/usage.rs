//! What a kernel does with each of its dims, which decides the roles that the dim can take.

use crate::Location;
use crate::ir::{Dim, Expr, Kernel, MapOp, OpKind, Param, Range, Value};

/// How a kernel uses its dims.
#[derive(Clone, Debug)]
pub struct Usage {
    /// One for each dim of the signature.
    pub(super) dims: Vec<DimUsage>,
    /// Each `mma`, in order.
    pub products: Vec<Product>,
    /// The dims of each distinct shape.
    pub(super) shapes: Vec<Vec<Dim>>,
    /// Each read and write, of which those that are alike count once.
    pub(super) traffic: Vec<Traffic>,
}

/// The elements of a tensor that an operation moves.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Traffic {
    param: Param,
    pub is_read: bool,
    pub dims: Vec<Dim>,
    /// The size of one.
    pub bytes: u32,
    /// The dim that steps along the tensor's last axis.
    pub along: Option<Dim>,
}

/// For each kind of use, the first place of it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DimUsage {
    pub in_tile: bool,
    pub looped: Option<Location>,
    /// An operation needs all of it in one workgroup: a reduction, or a write that would otherwise race.
    pub reduced: Option<Location>,
    /// An operation would mean something else if its tiles were a loop's and not the workgroups'.
    pub needs_tiles: Option<Location>,
    pub gathered: Option<Location>,
    pub uniform: Option<Location>,
    /// It is the last axis of a tensor, and so is most likely contiguous. Where there is no product, it steps along that
    /// axis in one of the largest accesses.
    pub innermost: bool,
    /// It is the last axis of a tensor that is more than a value for each row of another, as a softmax's sum is.
    pub width: bool,
    /// Its length is set on the device, so the host knows only a bound.
    pub limited: bool,
    /// A loop over it hides some of its elements.
    pub masked: bool,
    /// Another dim is its product with a third, so it is most likely short.
    pub factor: bool,
    /// Its length is part of its declaration.
    pub constant: bool,
    /// A loop carries a tile that has it.
    pub carried: bool,
    /// A loop or an `if` gives a tile that has it, which may need all of it to fit one tile.
    pub leaves_a_block: bool,
}

/// The roles of the dims in one `mma`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Product {
    /// In all three operands, or in the accumulator alone.
    pub batch: Vec<Dim>,
    /// In the accumulator and the first input, and in the accumulator and the second.
    pub sides: [Vec<Dim>; 2],
    /// In both inputs alone.
    pub contracted: Vec<Dim>,
}

impl Product {
    /// Sorts out the dims of the inputs `a` and `b` and of the accumulator.
    pub fn new(a: &[Dim], b: &[Dim], acc: &[Dim]) -> Self {
        let of_acc = |in_a, in_b| acc.iter().copied().filter(move |d| (a.contains(d), b.contains(d)) == (in_a, in_b));
        Self {
            batch: of_acc(true, true).chain(of_acc(false, false)).collect(),
            sides: [of_acc(true, false).collect(), of_acc(false, true).collect()],
            contracted: a.iter().copied().filter(|dim| !acc.contains(dim)).collect(),
        }
    }
}

impl Usage {
    /// Surveys `kernel`.
    pub fn of(kernel: &Kernel) -> Self {
        let mut dims = vec![DimUsage::default(); kernel.signature.dims.len()];
        let (mut products, mut shapes, partial_sums) = (Vec::new(), Vec::new(), kernel.partial_sums());
        let shape = |value: Value| kernel.ty(value).dims.as_slice();
        kernel.body.walk(&mut |op| {
            let mut mark = |marked: &[Dim], field: fn(&mut DimUsage) -> &mut Option<Location>| {
                for dim in marked {
                    field(&mut dims[dim.index()]).get_or_insert(op.location);
                }
            };
            match &op.kind {
                OpKind::Reduce { dim, .. } | OpKind::Cumsum { dim, .. } => mark(&[*dim], |d| &mut d.reduced),
                OpKind::Mma { a, b, acc, .. } => {
                    let product = Product::new(shape(*a), shape(*b), shape(*acc));
                    let mut whole = product.contracted.clone();
                    whole.retain(|dim| partial_sums.get(&op.results[0]).is_none_or(|shared| !shared.contains(dim)));
                    mark(&whole, |d| &mut d.reduced);
                    mark(&product.contracted, |d| &mut d.needs_tiles);
                    products.push(product);
                }
                OpKind::Gather { indices, .. } => indices.iter().for_each(|i| mark(&[i.0], |d| &mut d.gathered)),
                OpKind::Uniform(value) => mark(shape(*value), |d| &mut d.uniform),
                OpKind::TileStart(dim) | OpKind::TileLen(dim) => mark(&[*dim], |d| &mut d.needs_tiles),
                OpKind::Loop(l) => {
                    mark(l.range.dim().as_slice(), |d| &mut d.looped);
                    l.inits.iter().flat_map(|init| shape(*init)).for_each(|dim| dims[dim.index()].carried = true);
                    if let Range::Tiles { dim, visible: Some(_) } = l.range {
                        dims[dim.index()].masked = true;
                    }
                }
                OpKind::Segment { outer, inner, .. } => {
                    mark(&[*outer], |d| &mut d.uniform);
                    dims[outer.index()].in_tile = true;
                    dims[inner.index()].limited = true;
                }
                OpKind::Limit { dim, .. } => dims[dim.index()].limited = true,
                _ => {}
            }
            let given = op.results.iter().filter(|_| !op.kind.blocks().is_empty()).flat_map(|result| shape(*result));
            given.for_each(|dim| dims[dim.index()].leaves_a_block = true);
            shapes.extend(op.results.iter().map(|result| shape(*result).to_vec()));
            if let OpKind::Write { .. } = op.kind {
                let mut written: Vec<_> = op.kind.operands().into_iter().flat_map(shape).copied().collect();
                written.sort();
                written.dedup();
                shapes.push(written);
            }
        });
        dims.iter_mut().for_each(|usage| usage.needs_tiles = usage.needs_tiles.or(usage.looped).or(usage.uniform));
        // Only one workgroup gets an old element, so it must do all that depends on it.
        let mut readers = None;
        kernel.body.walk(&mut |op| {
            if op.fetches() {
                let needed = &readers.get_or_insert_with(|| kernel.readers())[&op.results[0]];
                for dim in needed.difference(&kernel.writers(&op.kind)).filter(|dim| !kernel.grid.contains(dim)) {
                    dims[dim.index()].reduced.get_or_insert(op.location);
                }
            }
        });
        shapes.sort();
        shapes.dedup();
        shapes.iter().flatten().for_each(|dim| dims[dim.index()].in_tile = true);
        let tensors = || kernel.signature.params.iter().filter_map(|param| param.axes.as_ref());
        for (axes, last) in tensors().filter_map(|axes| Some((axes, axes.last()?))) {
            let is_within = |other: &Vec<Dim>| other.len() > axes.len() && axes.iter().all(|dim| other.contains(dim));
            dims[last.index()].innermost = !products.is_empty();
            dims[last.index()].width |= !tensors().any(is_within);
        }
        for (defined, length) in &kernel.signature.equations {
            dims[defined.index()].constant |= matches!(length, Expr::Const(_));
            let mut factors = Vec::new();
            length.walk(&mut |leaf| factors.extend(if let Expr::Len(dim) = leaf { Some(*dim) } else { None }));
            factors.iter().for_each(|dim| dims[dim.index()].factor |= factors.iter().any(|other| other != dim));
        }
        let traffic = traffic(kernel);
        for access in traffic.iter().filter(|_| products.is_empty()) {
            let is_within = |other: &Traffic| {
                other.dims.len() > access.dims.len() && access.dims.iter().all(|dim| other.dims.contains(dim))
            };
            if let Some(dim) = access.along.filter(|_| !traffic.iter().any(is_within)) {
                dims[dim.index()].innermost = true;
            }
        }
        Self { dims, products, shapes, traffic }
    }

    /// Whether any tile has `dim`.
    pub(crate) fn has_tiles(&self, dim: Dim) -> bool {
        self.dims[dim.index()].in_tile
    }

    /// Every dim, those that lie closest together in the outputs first.
    pub(crate) fn parallel_order(&self, kernel: &Kernel) -> Vec<Dim> {
        let depth = |dim: &Dim| {
            let in_tensors = |output: bool| {
                let tensors = kernel.signature.params.iter().filter(|param| param.output == output);
                tensors.filter_map(|param| param.axes.as_ref()?.iter().rev().position(|d| d == dim)).min()
            };
            in_tensors(true).or(in_tensors(false)).unwrap_or(1)
        };
        let mut order: Vec<_> = (0..self.dims.len() as u32).rev().map(Dim).collect();
        order.sort_by_key(depth);
        order
    }
}

fn traffic(kernel: &Kernel) -> Vec<Traffic> {
    // For each index, the dim along which it grows by one.
    let (mut steps, mut all) = (vec![None; kernel.values.len()], Vec::new());
    kernel.body.walk(&mut |op| match &op.kind {
        OpKind::Index(dim) => steps[op.results[0].index()] = Some(*dim),
        OpKind::Map(MapOp::Add | MapOp::Sub, terms) => {
            steps[op.results[0].index()] = terms.iter().rev().find_map(|term| steps[term.index()]);
        }
        OpKind::Read { access, .. } | OpKind::Write { access, .. } => {
            let mut dims: Vec<_> = op.kind.operands().iter().flat_map(|x| &kernel.ty(*x).dims).copied().collect();
            dims.sort();
            dims.dedup();
            let only_dim = |index: Value| if let [dim] = kernel.ty(index).dims[..] { Some(dim) } else { None };
            let one = Traffic {
                param: access.param,
                is_read: matches!(op.kind, OpKind::Read { .. }),
                dims,
                bytes: kernel.param(access.param).dtype.bytes(),
                along: access.indices.last().and_then(|index| steps[index.index()].or(only_dim(*index))),
            };
            all.extend((!all.contains(&one)).then_some(one));
        }
        _ => {}
    });
    all
}
