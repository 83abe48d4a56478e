//! Counts the registers that a thread's live tiles take, if each operation is done for a whole tile before the next.

use super::{Block, Program, Value};
use rustc_hash::FxHashSet;

/// Those that vector instructions can name.
const VECTOR_REGISTERS: u32 = 256;

impl Program {
    /// Whether its live tiles at some operation take more registers than a thread has.
    pub fn is_crowded(&self) -> bool {
        self.peak_in(&self.body, &mut FxHashSet::default()) > self.vector_registers()
    }

    /// Those of a thread's registers that its vector work can use.
    pub fn vector_registers(&self) -> u32 {
        self.thread_registers().min(VECTOR_REGISTERS)
    }

    /// The most registers that are live in `block`. `live` has what is live after `block`, and is left with what is live before it.
    fn peak_in(&self, block: &Block, live: &mut FxHashSet<Value>) -> u32 {
        let is_tile = |value: &Value| self.layout(*value).is_some();
        live.extend(block.yields.iter().copied().filter(is_tile));
        let mut peak = 0;
        for op in block.ops.iter().rev() {
            peak = peak.max(live.iter().map(|tile| self.registers(*tile)).fold(0, u32::saturating_add));
            op.results.iter().for_each(|result| _ = live.remove(result));
            for inner in &op.blocks {
                peak = peak.max(self.peak_in(inner, live));
            }
            live.extend(op.operands.iter().copied().filter(is_tile));
        }
        block.args.iter().for_each(|arg| _ = live.remove(arg));
        peak
    }
}
