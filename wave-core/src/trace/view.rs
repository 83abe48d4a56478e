//! Traces views of memory, and the rearranging of tiles.
//!
//! A view is an index for each axis of a tensor, as a function of the `Index` of the view's dims. A view of a view,
//! or a rearranged tile, is made by emitting that function again with other values in place of those `Index`es.

use super::{Handle, Tracer, union};
use crate::ir::{Access, Atomic, Dim, MapOp, MemoryOrder, Move, OpKind, Param, Type, Value, WriteMode};
use crate::{DType, Error, Literal, limits};
use std::collections::{HashMap, HashSet};

/// A rearranged tile that takes more reads than this is better moved between threads.
const MOST_READS_AGAIN: usize = 4;

/// Some elements of a tensor.
#[derive(Clone)]
pub(crate) struct View {
    pub access: Access,
    pub fill: Literal,
    pub order: MemoryOrder,
}

/// What a write does to each element.
pub(crate) struct Update {
    pub value: Value,
    pub mode: WriteMode,
    pub expected: Option<Value>,
    /// Whether it gives the old element.
    pub fetches: bool,
}

/// An index to put in place of a dim.
#[derive(Clone, Copy)]
pub(crate) struct Bound {
    pub dim: Dim,
    pub index: Value,
    /// Whether it lies within the dim's full length by construction.
    pub in_range: bool,
}

impl Tracer {
    /// The view of the whole of a tensor.
    pub fn whole(&mut self, param: Param) -> Handle {
        let info = self.kernel.param(param).clone();
        let indices = info.axes.into_iter().flatten().map(|dim| self.index(dim)).collect();
        let access = Access { param, indices, mask: None, elements_per_thread: None };
        self.add_view(View { access, fill: Literal { dtype: info.dtype, bits: 0 }, order: MemoryOrder::Relaxed })
    }

    pub fn add_view(&mut self, view: View) -> Handle {
        self.views.push(view);
        self.handle_of(self.views.len() - 1)
    }

    /// The view behind the user's handle, if it can be used here.
    pub fn view(&mut self, handle: Handle) -> Option<View> {
        let view = self.open_handle(handle).map(|index| self.views[index].clone())?;
        let usable = view.access.operands().all(|value| self.check_scope(value));
        usable.then_some(view)
    }

    /// Whether `view` is a tensor as it was passed.
    pub fn is_whole(&self, view: &View) -> bool {
        let axes = self.kernel.param(view.access.param).axes.iter().flatten();
        view.access.mask.is_none() && axes.zip(&view.access.indices).all(|(dim, index)| self.is_index(*index, *dim))
    }

    /// Adds `mask` to what `view` already hides.
    pub fn restrict(&mut self, view: &mut View, mask: Value) {
        view.access.mask = Some(self.both(view.access.mask, mask));
    }

    /// Puts the given indices in place of dims of `view`.
    pub fn reindex_view(&mut self, view: &mut View, bounds: &[Bound]) {
        let bounds = self.without_identities(bounds);
        let axes = self.kernel.param(view.access.param).axes.clone().unwrap_or_default();
        let mut guarded = bounds.clone();
        for bound in &mut guarded {
            // The tensor checks its own axes.
            let mut axes = axes.iter().zip(&view.access.indices);
            bound.in_range |= axes.any(|(axis, index)| *axis == bound.dim && self.is_index(*index, *axis));
        }
        let mut done = HashMap::new();
        for value in view.access.indices.iter_mut().chain(&mut view.access.mask) {
            *value = self.substitute(*value, &bounds, &mut done, 0);
        }
        if let Some(guard) = self.guard(&guarded) {
            self.restrict(view, guard);
        }
    }

    /// Puts the given indices in place of dims of a tile. The result is zero where one is out of range.
    pub fn reindex(&mut self, value: Value, bounds: &[Bound]) -> Value {
        let bounds = self.without_identities(bounds);
        let is_too_long = self.repeated + self.length_of_recipe(value, &bounds) > limits::OPERATIONS;
        let value = if is_too_long { self.held(value) } else { value };
        let (operations, first_new, mut done) = (self.operations, self.kernel.values.len(), HashMap::new());
        // What is computed again is not counted among the kernel's operations.
        self.operations = 0;
        let moved = self.substitute(value, &bounds, &mut done, 0);
        (self.repeated, self.operations) = (self.repeated + self.operations, operations);
        let dtype = self.kernel.ty(value).dtype;
        let result = self.guard(&bounds).map_or(moved, |guard| {
            let zero = self.constant(Literal { dtype, bits: 0 });
            self.map(MapOp::Select, dtype, &[guard, moved, zero])
        });
        let reads = done.values().filter(|value| matches!(self.recipe(**value), Some(OpKind::Read { .. }))).count();
        let (indices, dims) = self.gathered(value, &bounds);
        if reads > MOST_READS_AGAIN && result.index() >= first_new && dims == self.kernel.ty(result).dims {
            self.kernel.moves.push(Move { result, input: value, indices });
        }
        result
    }

    /// About how many operations would compute `value` again.
    fn length_of_recipe(&self, value: Value, bounds: &[Bound]) -> usize {
        let (mut open, mut seen) = (vec![value], HashSet::new());
        while let Some(value) = open.pop() {
            let is_changed = bounds.iter().any(|bound| self.kernel.ty(value).dims.contains(&bound.dim));
            if is_changed && seen.insert(value) {
                open.extend(self.recipe(value).into_iter().flat_map(OpKind::operands));
            }
        }
        seen.len()
    }

    /// The indices of a `Gather` from `value`, and the dims of its result.
    fn gathered(&self, value: Value, bounds: &[Bound]) -> (Vec<(Dim, Value)>, Vec<Dim>) {
        let dims = &self.kernel.ty(value).dims;
        let indices: Vec<_> = bounds.iter().filter(|b| dims.contains(&b.dim)).map(|b| (b.dim, b.index)).collect();
        let kept = dims.iter().copied().filter(|dim| indices.iter().all(|index| index.0 != *dim));
        let dims = union(self.dims_of(&indices.iter().map(|index| index.1).collect::<Vec<_>>()), kept);
        (indices, dims)
    }

    /// `value`, as a tile that is moved between threads when it is rearranged, and never computed again.
    pub fn held(&mut self, value: Value) -> Value {
        let Type { dims, dtype } = self.kernel.ty(value).clone();
        let held = self.emit(OpKind::Broadcast(value), dims, dtype);
        self.origins[held.index()].recipe = None;
        held
    }

    /// The tile `value` at `index` along `dim`, and zero where that is out of range.
    pub fn moved(&mut self, value: Value, dim: Dim, index: Value) -> Value {
        let value = self.cover(value, &[dim]);
        let held = self.held(value);
        self.substitute(held, &[Bound { dim, index, in_range: false }], &mut HashMap::new(), 0)
    }

    pub fn read(&mut self, View { access, fill, order }: View) -> Value {
        self.refuse_order(order, "`read`");
        let dims = self.dims_of(&access.operands().collect::<Vec<_>>());
        self.emit(OpKind::Read { access, fill }, dims, fill.dtype)
    }

    /// Writes once for each element of `shape`, and gives the old elements if the update fetches them.
    pub fn write(&mut self, View { access, order, .. }: View, shape: Vec<Dim>, update: Update) -> Option<Value> {
        let Update { value, mode, expected, fetches } = update;
        if mode == WriteMode::Store {
            self.refuse_order(order, "`write`");
        }
        let indexed = self.dims_of(&access.operands().collect::<Vec<_>>());
        let value = self.cover(value, &Vec::from_iter(shape.into_iter().filter(|dim| !indexed.contains(dim))));
        let kind = OpKind::Write { access, value, mode, each: vec![], atomic: Atomic { expected, order } };
        let ty = Type { dims: self.dims_of(&kind.operands()), dtype: self.kernel.ty(value).dtype };
        let old = fetches.then(|| self.define(ty));
        self.push(kind, old.into_iter().collect());
        old
    }

    fn refuse_order(&mut self, order: MemoryOrder, function: &str) {
        if order != MemoryOrder::Relaxed {
            let error = Error::new(format!("{function} is not atomic, so it cannot be `{order:?}`"));
            self.fail(error.help("use `atomic_fetch_or` with 0 to read, and `atomic_exchange` to write"));
        }
    }

    fn is_index(&self, value: Value, dim: Dim) -> bool {
        matches!(self.recipe(value), Some(OpKind::Index(of)) if *of == dim)
    }

    fn without_identities(&self, bounds: &[Bound]) -> Vec<Bound> {
        bounds.iter().filter(|bound| !self.is_index(bound.index, bound.dim)).copied().collect()
    }

    fn both(&mut self, mask: Option<Value>, other: Value) -> Value {
        mask.map_or(other, |mask| self.map(MapOp::And, DType::Bool, &[mask, other]))
    }

    /// A mask that is true where every index is in range, unless that is known.
    fn guard(&mut self, bounds: &[Bound]) -> Option<Value> {
        let mut guard = None;
        for bound in bounds {
            if !bound.in_range || self.is_limited(bound.dim) {
                let (zero, len) = (self.int(0), self.emit(OpKind::Len(bound.dim), vec![], DType::I32));
                for (op, operands) in [(MapOp::Le, [zero, bound.index]), (MapOp::Lt, [bound.index, len])] {
                    let holds = self.map(op, DType::Bool, &operands);
                    guard = Some(self.both(guard, holds));
                }
            }
        }
        guard
    }

    /// Computes `value` again at other indices. What cannot be computed again is gathered from its tile.
    fn substitute(&mut self, value: Value, bounds: &[Bound], done: &mut HashMap<Value, Value>, depth: usize) -> Value {
        let (ty, (indices, dims)) = (self.kernel.ty(value).clone(), self.gathered(value, bounds));
        if indices.is_empty() {
            return value;
        }
        if let Some(result) = done.get(&value) {
            return *result;
        }
        let new_dims = self.dims_of(&bounds.iter().map(|bound| bound.index).collect::<Vec<_>>());
        let untouched = |dim: &Dim| !new_dims.contains(dim) && bounds.iter().all(|bound| bound.dim != *dim);
        let same_windows = self.origins[value.index()].era == self.frame().era;
        let result = match self.recipe(value).filter(|_| depth < limits::REARRANGED_DEPTH).cloned() {
            Some(OpKind::Index(_)) => indices[0].1,
            Some(OpKind::Broadcast(input)) => self.substitute(input, bounds, done, depth + 1),
            Some(OpKind::Map(op, operands)) => {
                let operands: Vec<_> = operands.iter().map(|x| self.substitute(*x, bounds, done, depth + 1)).collect();
                self.map(op, ty.dtype, &operands)
            }
            Some(OpKind::Read { mut access, fill }) => {
                for operand in access.indices.iter_mut().chain(&mut access.mask) {
                    *operand = self.substitute(*operand, bounds, done, depth + 1);
                }
                self.read(View { access, fill, order: MemoryOrder::Relaxed })
            }
            Some(OpKind::Reduce { op, input, dim }) if same_windows && untouched(&dim) => {
                let input = self.substitute(input, bounds, done, depth + 1);
                self.reduce(op, input, dim)
            }
            _ => self.emit(OpKind::Gather { input: value, indices }, dims, ty.dtype),
        };
        done.insert(value, result);
        result
    }
}
