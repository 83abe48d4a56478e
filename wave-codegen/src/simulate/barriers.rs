//! Barriers of every kind, and the vector clocks that they carry from one actor to another.

use super::Cluster;
use crate::program::{Op, Program, RingId};
use wave_core::Result;
use wave_core::target::GROUP_WAVES;

/// What is sure to have happened. It has a hand for each actor, which counts its signals, and then one for each
/// barrier, which counts its completed phases.
#[derive(Clone)]
pub(super) struct Clock(Vec<u32>);

/// A time on one hand of the clocks.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    hand: usize,
    time: u32,
}

/// One barrier of a workgroup.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Signal {
    Workgroup,
    /// Where a group of waves meets the group before it.
    Turn(u32),
    /// With a ring and a slot.
    Full(RingId, u32),
    Free(RingId, u32),
}

/// What an actor keeps count of, to know which barrier and phase come next.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Counter {
    Barrier,
    TurnWait,
    TurnPass,
    Fill(RingId),
    Publish(RingId),
    Wait(RingId),
    Release(RingId),
}

/// The state of a barrier in which it has completed this many phases.
#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub rank: u32,
    pub signal: Signal,
    pub phases: u32,
}

pub(super) struct Barriers {
    /// Those of each workgroup, with the arrivals that complete a phase.
    signals: Vec<(Signal, u32)>,
    /// Workgroup by workgroup.
    states: Vec<State>,
    actors: usize,
}

#[derive(Clone)]
struct State {
    phases: u32,
    arrivals: u32,
    /// Those expected, less those that have landed.
    bytes: i64,
    /// What all that have signalled it knew, so far and when its last phase ended.
    gathered: Clock,
    released: Clock,
}

impl Clock {
    pub fn read(&self, hand: usize) -> Moment {
        Moment { hand, time: self.0[hand] }
    }

    pub fn is_past(&self, moment: Moment) -> bool {
        self.0[moment.hand] >= moment.time
    }

    fn learn(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = (*own).max(*other));
    }
}

impl Barriers {
    pub fn new(program: &Program, actors: usize) -> Self {
        let mut signals = vec![(Signal::Workgroup, program.waves)];
        signals.extend((0..program.waves / GROUP_WAVES).map(|group| (Signal::Turn(group), 2 * GROUP_WAVES)));
        for (i, ring) in (0..).map(RingId).zip(&program.rings) {
            let writers = program.filling_waves(i);
            let readers = program.draining_waves(i);
            signals.extend(
                (0..ring.slots).flat_map(|slot| [(Signal::Full(i, slot), writers), (Signal::Free(i, slot), readers)]),
            );
        }
        let count = signals.len() * program.grid.cluster as usize;
        let clock = Clock(vec![0; actors + count]);
        let state = State { phases: 0, arrivals: 0, bytes: 0, gathered: clock.clone(), released: clock };
        Self { signals, states: vec![state; count], actors }
    }

    /// The clock with which the actor that owns `hand` starts.
    pub fn first_clock(&self, hand: usize) -> Clock {
        Clock((0..self.actors + self.states.len()).map(|other| u32::from(other == hand)).collect())
    }

    /// The barrier's place in `states`, and the arrivals that it takes.
    fn find(&self, Wait { rank, signal, .. }: Wait) -> (usize, u32) {
        let at = self.signals.iter().position(|known| known.0 == signal).expect("every barrier is listed");
        (rank as usize * self.signals.len() + at, self.signals[at].1)
    }

    /// When `wait` is met.
    pub fn moment(&self, wait: Wait) -> Moment {
        Moment { hand: self.actors + self.find(wait).0, time: wait.phases }
    }

    /// Whether `wait` is over, in which case `clock` learns what the barrier has.
    pub fn pass(&self, wait: Wait, clock: &mut Clock) -> bool {
        let state = &self.states[self.find(wait).0];
        let over = match wait.signal {
            Signal::Workgroup | Signal::Turn(_) => state.phases >= wait.phases,
            // An `mbarrier` knows only the parity of its phase.
            Signal::Full(..) | Signal::Free(..) => state.phases % 2 == wait.phases % 2,
        };
        if over {
            clock.learn(&state.released);
        }
        over
    }

    pub fn describe(&self, program: &Program, wait: Wait) -> String {
        let (at, expected) = self.find(wait);
        let State { phases, arrivals, bytes, .. } = self.states[at];
        let due = if bytes == 0 { String::new() } else { format!(", {bytes} bytes due") };
        format!("{} (phase {phases}, {arrivals} of {expected} arrivals{due})", name(program, wait.signal))
    }
}

fn name(program: &Program, signal: Signal) -> String {
    let tiles = |ring: RingId| {
        let names = program.rings[ring].buffers.iter().map(|buffer| format!("`{}`", program.buffers[*buffer].name));
        names.collect::<Vec<_>>().join(" and ")
    };
    match signal {
        Signal::Workgroup => "the workgroup's barrier".into(),
        Signal::Turn(group) => format!("the turn of group {group}"),
        Signal::Full(ring, slot) => format!("the filling of slot {slot} of {}", tiles(ring)),
        Signal::Free(ring, slot) => format!("the release of slot {slot} of {}", tiles(ring)),
    }
}

impl Cluster<'_, '_, '_, '_> {
    /// Adds arrivals and expected bytes to a barrier of the workgroup `rank`. They are meant for `phase`, and it is a
    /// fault if they could count towards another.
    pub(super) fn signal(
        &mut self,
        op: &Op,
        rank: u32,
        signal: Signal,
        phase: u32,
        arrivals: u32,
        bytes: i64,
    ) -> Result<()> {
        let begun = Wait { rank, signal, phases: phase };
        let ((at, expected), Moment { hand, time }) = (self.barriers.find(begun), self.barriers.moment(begun));
        if !self.me().clock.is_past(Moment { hand, time }) || self.barriers.states[at].phases != phase {
            let what = format!("signals {} for phase {phase}, which it may not be in", name(self.program, signal));
            return Err(self.blame("a race", op, what));
        }
        let (state, clock) = (&mut self.barriers.states[at], &mut self.actors[self.running].clock);
        state.gathered.learn(clock);
        clock.0[self.running] += 1;
        (state.arrivals, state.bytes) = (state.arrivals + arrivals, state.bytes + bytes);
        if state.arrivals == expected && state.bytes == 0 {
            (state.arrivals, state.phases, state.gathered.0[hand]) = (0, phase + 1, phase + 1);
            state.released.clone_from(&state.gathered);
        }
        Ok(())
    }
}
