//! Products whose sums go straight to an atomic add, so that each workgroup can add its own part.
//!
//! ```text
//! for _ in reduction(M) {
//!     grad_k = mma(grad_scores, read(q), grad_k);                 each workgroup carries a tile of N
//!     atomic_add(mma(grad_scores, read(k), zeros), grad_q);       and sums over that tile alone
//! }
//! ```

use super::{Dim, Kernel, MapOp, MemoryOrder, OpKind, Value, WriteMode};
use std::collections::HashMap;

type Definitions<'a> = HashMap<Value, &'a OpKind>;

impl Kernel {
    /// For the result of each such product, the summed dims that workgroups may share: those that a loop around it carries.
    pub fn partial_sums(&self) -> HashMap<Value, Vec<Dim>> {
        let (definitions, mut uses, mut found) = (self.definitions(), vec![0; self.values.len()], HashMap::new());
        self.body.ops.iter().flat_map(|op| op.uses()).for_each(|value| uses[value.index()] += 1);
        self.body.walk(&mut |outer| {
            let OpKind::Loop(l) = &outer.kind else { return };
            let is_carried = |dim: &Dim| l.inits.iter().any(|init| self.ty(*init).dims.contains(dim));
            l.body.walk(&mut |op| {
                let OpKind::Write { value, mode: WriteMode::Add, atomic, .. } = &op.kind else { return };
                // Each add to a narrow type would round.
                let is_plain =
                    !op.fetches() && atomic.order == MemoryOrder::Relaxed && self.ty(*value).dtype.bytes() >= 4;
                let way = way_to_a_product(&definitions, *value);
                if let Some(&product) = way.last().filter(|_| is_plain && way.iter().all(|it| uses[it.index()] == 1)) {
                    let written = self.written_dims(&op.kind);
                    let summed =
                        self.summed_dims(definitions[&product]).into_iter().filter(|dim| !written.contains(dim));
                    found.entry(product).or_insert_with(Vec::new).extend(summed.filter(is_carried));
                }
            });
        });
        found
    }

    /// For a write, the dims along which each workgroup may have a part of the sum to add.
    pub fn adders(&self, kind: &OpKind) -> Vec<Dim> {
        let OpKind::Write { value, mode: WriteMode::Add, .. } = kind else { return vec![] };
        let definitions = self.definitions();
        way_to_a_product(&definitions, *value).last().map_or(vec![], |product| self.summed_dims(definitions[product]))
    }

    fn written_dims(&self, write: &OpKind) -> Vec<Dim> {
        write.operands().iter().flat_map(|operand| &self.ty(*operand).dims).copied().collect()
    }

    fn summed_dims(&self, product: &OpKind) -> Vec<Dim> {
        let &OpKind::Mma { a, acc, .. } = product else { unreachable!("it is a product") };
        self.ty(a).dims.iter().copied().filter(|dim| !self.ty(acc).dims.contains(dim)).collect()
    }
}

/// The values from `value` back to the product that it is a multiple of, if that starts from zero. Otherwise none.
fn way_to_a_product(definitions: &Definitions, value: Value) -> Vec<Value> {
    let is_number = |value: &Value| matches!(origin(definitions, *value), Some(OpKind::Const(_) | OpKind::Scalar(_)));
    let rest = match definitions.get(&value) {
        Some(OpKind::Mma { acc, .. }) if matches!(origin(definitions, *acc), Some(OpKind::Const(it)) if it.bits == 0) =>
        {
            return vec![value];
        }
        Some(OpKind::Map(MapOp::Mul, pair)) if let Some(number) = pair.iter().position(is_number) => {
            way_to_a_product(definitions, pair[1 - number])
        }
        _ => vec![],
    };
    if rest.is_empty() { rest } else { [vec![value], rest].concat() }
}

/// What makes `value`, apart from broadcasts.
fn origin<'a>(definitions: &Definitions<'a>, value: Value) -> Option<&'a OpKind> {
    std::iter::successors(definitions.get(&value), |kind| match kind {
        OpKind::Broadcast(narrow) => definitions.get(narrow),
        _ => None,
    })
    .last()
    .copied()
}
