//! The simulator: runs scheduled programs on the CPU, with real values, and checks how their waves wait for each other.
//!
//! Each wave, the producer's too, is an *actor* that runs until it has to wait. A copy or a product moves its values at
//! once, but counts as running until a wait covers it. Two accesses race unless barriers and waits order them, so one
//! run speaks for every order of the actors and every time of completion.
//!
//! The protocol is that of `emit/rings.rs` and `emit/hopper.rs`, and must change with them.

mod actor;
mod arithmetic;
mod barriers;
mod engine;
mod global;
mod product;
mod races;
mod registers;
mod shared;
#[cfg(test)]
mod tests;

use crate::Request;
use crate::passes::Scheduled;
use crate::program::{Op, OpId, Program};
use actor::Actor;
use barriers::Barriers;
use global::Launch;
use registers::Held;
use shared::{Addresses, SharedMemory};
use std::collections::HashMap;
use std::rc::Rc;
use wave_core::compiled::Arg;
use wave_core::interpret::Argument;
use wave_core::print::Log;
use wave_core::tiling::Tiling;
use wave_core::{Error, Location, Result};

/// The clusters of a persistent grid. They are few, so that small problems take each round its loop.
const RESIDENT_CLUSTERS: u32 = 2;

/// Schedules a kernel and runs it on `arguments`, of which `request.facts` hold. `lengths` has each dim's length.
pub fn simulate(request: &Request, lengths: &[u32], arguments: &mut [Argument]) -> Result<()> {
    // This device holds far fewer workgroups at once than the target does.
    let in_rounds = |tiling: &Tiling| Tiling { is_one_round: false, is_long: true, ..tiling.clone() };
    let tiling =
        &Tiling { subkernels: request.tiling.subkernels.iter().map(in_rounds).collect(), ..in_rounds(request.tiling) };
    let request = &Request { tiling, ..*request };
    run(&crate::subkernels::schedule(request)?, request, lengths, arguments)
}

fn run(scheduled: &Scheduled, request: &Request, lengths: &[u32], arguments: &mut [Argument]) -> Result<()> {
    let mut launch = Launch::new(request.tiling, lengths, arguments, &scheduled.workspace)?;
    for program in &scheduled.programs {
        let (grid, wanted) = (&program.grid, program.grid.workgroups.eval(&launch).to_i64());
        if wanted > i32::MAX.into() {
            let message = format!("`{}` needs {wanted} workgroups, and a grid has at most {}", program.name, i32::MAX);
            return Err(Error::new(message).help("use larger tiles, or launch it on a part of the tensors at a time"));
        }
        let most = if grid.persistent { RESIDENT_CLUSTERS * grid.cluster } else { u32::MAX };
        let (workgroups, mut tables) = (most.min(wanted.max(0) as u32), Tables::default());
        tables.held.resize(program.values.len(), None);
        let log = program.log.as_ref().map(|(_, log)| (Arg::Workspace(log.buffer), log));
        if let Some((buffer, _)) = &log {
            launch.bytes_mut(buffer)[..Log::WORD].fill(0);
        }
        for first in (0..workgroups).step_by(grid.cluster as usize) {
            let ids = first..first + grid.cluster;
            let (actors, barriers) = actor::start(program, ids.clone());
            let memories = ids.map(|_| SharedMemory::new(program)).collect();
            let (launch, tables) = (&mut launch, &mut tables);
            Cluster { program, launch, tables, workgroups, actors, running: 0, barriers, memories }.run()?;
        }
        if let Some((buffer, log)) = &log {
            log.show(launch.bytes_mut(buffer));
        }
    }
    Ok(())
}

/// The workgroups that run together.
struct Cluster<'p, 'a, 'l, 'm> {
    program: &'p Program,
    launch: &'a mut Launch<'l, 'm>,
    tables: &'a mut Tables,
    /// Of the whole grid.
    workgroups: u32,
    actors: Vec<Actor<'p>>,
    /// The actor whose operation is at hand.
    running: usize,
    barriers: Barriers,
    /// One for each workgroup.
    memories: Vec<SharedMemory<'p>>,
}

/// An operation, and a wave that runs it.
type Site = (OpId, u32);

/// What is the same in every workgroup, worked out when first needed.
#[derive(Default)]
struct Tables {
    /// By value.
    held: Vec<Option<Rc<Held>>>,
    uniform: Option<Rc<Held>>,
    addresses: HashMap<Site, Rc<Addresses>>,
    inputs: HashMap<Site, Rc<[product::Input; 2]>>,
}

impl Cluster<'_, '_, '_, '_> {
    fn run(&mut self) -> Result<()> {
        while self.actors.iter().any(|actor| !actor.has_ended()) {
            let mut moved = false;
            for running in 0..self.actors.len() {
                self.running = running;
                moved |= self.resume()?;
            }
            if !moved && self.actors.iter().any(|actor| !actor.has_ended()) {
                return Err(self.deadlock());
            }
        }
        self.check_fills_have_landed()
    }

    /// Says who waits for what, with those that wait for the same thing on one line.
    fn deadlock(&self) -> Error {
        let mut lines: Vec<(String, Location, Vec<&Actor>)> = Vec::new();
        for actor in &self.actors {
            let (what, location) = match (actor.waiting, actor.next_op()) {
                (Some(wait), Some(op)) => (
                    format!("waiting for {} at {}", self.barriers.describe(self.program, wait), op.location),
                    op.location,
                ),
                _ => ("ended".into(), self.program.location),
            };
            match lines.iter_mut().find(|line| line.0 == what && line.2[0].workgroup == actor.workgroup) {
                Some(line) => line.2.push(actor),
                None => lines.push((what, location, vec![actor])),
            }
        }
        let stuck = lines.iter().find(|line| line.2[0].waiting.is_some()).expect("an actor has not ended");
        let text: String = lines.iter().map(|(what, _, who)| format!("\n  {}: {what}", actor::names(who))).collect();
        self.fault("deadlock", stuck.1, format!("no wave can go on{text}"))
    }

    /// A fault of the schedule. A kernel cannot cause one, whatever its body and constraints say.
    fn fault(&self, kind: &str, location: Location, what: impl std::fmt::Display) -> Error {
        Error::new(format!("{kind} in `{}` for {}: {what}", self.program.name, self.program.target.target))
            .at(location)
            .help("this is a fault in wave; please report it with the kernel and its constraints")
    }

    /// A fault in which the running actor does `what` at `op`.
    fn blame(&self, kind: &str, op: &Op, what: impl std::fmt::Display) -> Error {
        self.fault(kind, op.location, format_args!("{} {what}", actor::names(&[self.me()])))
    }
}
