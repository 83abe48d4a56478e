//! Estimates the registers that a thread needs under a plan.
//!
//! Work that goes element by element streams through a few registers, so tiles are counted only where a product starts
//! or is waited for. There every live tile is really held.

use super::flight::{Action, Part, Task, actions};
use super::graph::Graph;
use super::plan::{Plan, Stage};
use crate::program::{Kind, Program, Value};
use std::collections::HashSet;
use wave_core::DType;

/// For addresses, counters, the rings' cursors and the elements in passing.
pub(super) const SCALAR_REGISTERS: u32 = 20;

/// For vector work that takes in two tiles of sums at once, and makes two inputs of them.
const STREAMING_REGISTERS: u32 = 16;

/// The tiles that take no registers of their own: constants, indices, masks, and what is read from shared memory as
/// vector work needs it.
pub(super) fn weightless(program: &Program) -> HashSet<Value> {
    let mut found = HashSet::new();
    program.body.walk(&mut |op| {
        let is_free = |value: &Value| program.shape(*value).is_empty() || found.contains(value);
        let derived = match op.kind {
            Kind::Iota(_) | Kind::Broadcast | Kind::Repeat(_) | Kind::Map(_) => op.operands.iter().all(is_free),
            _ => op.kind == Kind::LoadShared,
        };
        found.extend(op.results.iter().filter(|result| derived || program.dtype(**result) == DType::Bool));
    });
    program.body.walk(&mut |op| {
        if let Kind::Product(_) = op.kind {
            found.remove(&op.operands[0]);
        }
    });
    found
}

pub(super) fn needed(graph: &Graph, plan: &Plan, weightless: &HashSet<Value>) -> u32 {
    let mut inner: HashSet<_> = graph.block.args.iter().copied().collect();
    graph.block.walk(&mut |op| inner.extend(op.results.iter().chain(op.blocks.iter().flat_map(|block| &block.args))));
    // Two steps can each have their own copy of a value.
    let copy = |value: Value, task: Task| (value, task.lags && inner.contains(&value));
    let weigh = |live: &HashSet<(Value, bool)>| {
        let held = live.iter().filter(|(value, _)| !weightless.contains(value));
        held.map(|(value, _)| graph.program.registers(*value)).sum::<u32>()
    };

    let outer = graph.uses.iter().flatten().copied().filter(|value| !inner.contains(value));
    let lingering = graph.nodes().filter(|node| plan.stages[*node] == Stage::Lingers);
    let kept = outer.chain(plan.crossing(graph)).chain(lingering.filter_map(|node| graph.register_input(node)));
    let mut live: HashSet<_> = kept.map(|value| (value, false)).collect();
    live.extend(graph.block.yields.iter().map(|value| (*value, plan.makes_late(graph, *value))));
    let mut most = weigh(&live);
    for action in actions(graph, plan, Part::Steady).iter().rev() {
        match action {
            Action::Run(task) => {
                let op = graph.op(task.node);
                if let Kind::Product(_) = op.kind {
                    most = most.max(weigh(&live));
                }
                op.results.iter().for_each(|result| _ = live.remove(&copy(*result, *task)));
                live.extend(op.operands.iter().map(|operand| copy(*operand, *task)));
            }
            Action::Wait(finished, _) => {
                let tasks = finished.iter().map(|product| product.task);
                live.extend(tasks.filter_map(|task| Some(copy(graph.register_input(task.node)?, task))));
                most = most.max(weigh(&live));
            }
            Action::Release { .. } | Action::TurnWait | Action::TurnPass => {}
        }
    }
    most + SCALAR_REGISTERS + if plan.is_gathered { STREAMING_REGISTERS } else { 0 }
}
