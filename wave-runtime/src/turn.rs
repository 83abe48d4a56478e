//! Lets as many compilations run at once as the process has address space for.
//!
//! That is any number, except under `ulimit -v` or strict overcommit. There the compilations must not find the limit by
//! meeting it, since LLVM ends the process when an allocation fails.

use crate::limits;
use memmap2::MmapOptions;
use parking_lot::{Condvar, Mutex};
use wave_core::Result;

/// More compilations than any machine has cores for.
const PLENTY: usize = 1024;

static TURNS: Mutex<Turns> = Mutex::new(Turns { running: 0, most: 0 });
static ENDED: Condvar = Condvar::new();

struct Turns {
    running: usize,
    most: usize,
}

/// Leave for one compilation to run, until it is dropped.
#[non_exhaustive]
pub struct Turn;

impl Turn {
    /// Waits until a compilation that maps `bytes` bytes fits beside those that are running. It is an error if it does
    /// not fit alone.
    pub fn take(bytes: usize) -> Result<Self> {
        let mut turns = TURNS.lock();
        ENDED.wait_while(&mut turns, |turns| turns.running > 0 && turns.running >= turns.most);
        // Measuring the room takes it for a moment, so that is never done beside a compilation.
        if turns.running == 0 {
            let fitting = fitting_blocks(bytes).ok_or_else(|| {
                let error = limits::no_room("the compiler", bytes as u64);
                error.help("nearly all of that is address space that is never used; see `ulimit -v`")
            })?;
            // The rest of the process may yet grow into the other half.
            turns.most = fitting.div_ceil(2);
        }
        turns.running += 1;
        Ok(Self)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        TURNS.lock().running -= 1;
        ENDED.notify_all();
    }
}

/// How many blocks of `bytes` bytes the system grants at once, as a power of two. None is touched or kept.
fn fitting_blocks(bytes: usize) -> Option<usize> {
    let mut counts = (0..=PLENTY.ilog2()).map(|halvings| PLENTY >> halvings);
    counts.find(|count| MmapOptions::new().len(count * bytes).no_reserve_swap().map_anon().is_ok())
}
