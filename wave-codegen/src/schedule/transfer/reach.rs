//! Which values a producer can compute for itself, and which differ between the workgroups of a cluster.

use crate::program::{Block, Kind, Op, Program, Value};
use std::collections::HashSet;

/// The values that need the computing waves: those that come from a product, from an exchange between threads, from
/// memory that the kernel writes, or from a tile that a loop carries.
pub(super) fn beyond_producer(program: &Program, body: &Block) -> HashSet<Value> {
    spread(body, |op, result| match op.kind {
        Kind::Loop if op.as_loop().is_some_and(|loop_| loop_.goes_on_while().is_some() && !loop_.takes_tickets()) => {
            true
        }
        Kind::Ticket => false,
        Kind::Loop | Kind::If => !program.shape(result).is_empty(),
        Kind::Reduce(..) | Kind::Scan(_) => true,
        _ => !program.is_pure(&op.kind),
    })
}

pub(super) fn differing_in_cluster(body: &Block) -> HashSet<Value> {
    spread(body, |op, _| op.kind == Kind::ClusterRank)
}

/// The results that `is_source` picks, with all that depends on them.
fn spread(body: &Block, is_source: impl Fn(&Op, Value) -> bool) -> HashSet<Value> {
    let mut marked = HashSet::new();
    loop {
        let count = marked.len();
        body.walk(&mut |op| mark(op, &is_source, &mut marked));
        if marked.len() == count {
            return marked;
        }
    }
}

fn mark(op: &Op, is_source: &impl Fn(&Op, Value) -> bool, marked: &mut HashSet<Value>) {
    let inputs = if op.blocks.is_empty() { &op.operands } else { op.control() };
    let inherited = inputs.iter().any(|input| marked.contains(input));
    let loop_ = op.as_loop();
    marked.extend(loop_.filter(|_| inherited).map(|loop_| loop_.counter()));
    for (i, &result) in op.results.iter().enumerate() {
        let mut sources = op.blocks.iter().map(|block| block.yields[i]).chain(loop_.map(|loop_| loop_.inits()[i]));
        if inherited || is_source(op, result) || sources.any(|source| marked.contains(&source)) {
            marked.insert(result);
            marked.extend(loop_.map(|loop_| loop_.carried()[i]));
        }
    }
}
