//! What an operation uses and does, together with all that is nested in it.

use super::{Dim, Kernel, Op, OpKind, Value, WriteMode};
use crate::Location;
use std::collections::{BTreeSet, HashMap};

impl Op {
    /// Visits the operation, and then every one that is nested in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.kind.blocks().into_iter().for_each(|block| block.walk(visit));
    }

    /// Whether `test` holds for the operation or for one that is nested in it.
    pub fn contains(&self, test: impl Fn(&OpKind) -> bool) -> bool {
        let mut found = false;
        self.walk(&mut |op| found |= test(&op.kind));
        found
    }

    /// Whether it is an atomic write that gives the old elements.
    pub fn fetches(&self) -> bool {
        matches!(self.kind, OpKind::Write { .. }) && !self.results.is_empty()
    }

    /// The values that the operation and its blocks use.
    pub fn uses(&self) -> Vec<Value> {
        let mut used = Vec::new();
        self.walk(&mut |op| {
            used.extend(op.kind.operands());
            used.extend(op.kind.blocks().into_iter().flat_map(|block| &block.yields));
        });
        used
    }
}

impl Kernel {
    /// The operation that defines each result.
    pub fn definitions(&self) -> HashMap<Value, &OpKind> {
        let mut definitions = HashMap::new();
        self.body.walk(&mut |op| definitions.extend(op.results.iter().map(|result| (*result, &op.kind))));
        definitions
    }

    /// Whether some output has two accesses, or one inside a loop or `if`.
    pub fn touches_an_output_twice(&self) -> bool {
        let mut counts = vec![0; self.signature.params.len()];
        for statement in &self.body.ops {
            statement.walk(&mut |op| {
                if let OpKind::Read { access, .. } | OpKind::Write { access, .. } = &op.kind {
                    counts[access.param.index()] += if std::ptr::eq(op, statement) { 1 } else { 2 };
                }
            });
        }
        self.signature.params.iter().zip(counts).any(|(param, count)| param.output && count > 1)
            || self.subkernels.iter().any(Self::touches_an_output_twice)
    }

    /// The line of an atomic whose results may depend on the order in which workgroups reach it, if there is one.
    pub fn unordered_atomic(&self) -> Option<Location> {
        let mut found = None;
        self.body.walk(&mut |op| {
            let OpKind::Write { value, mode, .. } = op.kind else { return };
            let rounds = mode == WriteMode::Add && self.ty(value).dtype.is_float();
            found = found.or((rounds || mode == WriteMode::Exchange || op.fetches()).then_some(op.location));
        });
        found.or_else(|| self.subkernels.iter().find_map(Self::unordered_atomic))
    }

    /// For a write, the dims along which it is not left to the first workgroup. Any other operation has none.
    pub fn writers(&self, kind: &OpKind) -> BTreeSet<Dim> {
        let OpKind::Write { each, .. } = kind else { return BTreeSet::new() };
        kind.operands().iter().flat_map(|x| &self.ty(*x).dims).chain(each).copied().chain(self.adders(kind)).collect()
    }

    /// For the result of each read of an output or atomic, the dims along which a workgroup other than the first may need it.
    pub fn readers(&self) -> HashMap<Value, BTreeSet<Dim>> {
        let (mut needed, mut readers) = (vec![BTreeSet::new(); self.values.len()], HashMap::new());
        let mut of_later_writes = BTreeSet::new();
        for statement in self.body.ops.iter().rev() {
            let mut dims: BTreeSet<Dim> = statement.results.iter().flat_map(|x| &needed[x.index()]).copied().collect();
            statement.walk(&mut |op| dims.extend(self.writers(&op.kind)));
            of_later_writes.extend(dims.iter().copied());
            if let OpKind::Limit { .. } = statement.kind {
                dims.clone_from(&of_later_writes);
            }
            statement.uses().into_iter().for_each(|x| needed[x.index()].extend(&dims));
            statement.walk(&mut |op| {
                if op.fetches() || matches!(&op.kind, OpKind::Read { access, .. } if self.param(access.param).output) {
                    readers.insert(op.results[0], dims.iter().chain(&self.ty(op.results[0]).dims).copied().collect());
                }
            });
        }
        readers
    }
}
