//! The operations of a program, in the order of the stages that bring them in.

use super::{BufferId, Dim, Layout, ProductPlan, Program, Repetition, RingId, SharedLayout, TensorId};
use std::rc::Rc;
use wave_core::Literal;
use wave_core::ir::{Expr, MapOp, MmaOptions, ReduceOp, WriteMode};

/// The widest access of one thread.
pub(crate) const VECTOR_BYTES: u32 = 16;

/// What an operation does. Its operands are listed in brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Const(Literal),
    /// A scalar that the launcher computes.
    Host(Expr),
    WorkgroupId,
    WorkgroupCount,
    /// The workgroup's place in its cluster.
    ClusterRank,
    /// Each element's index along a dim.
    Iota(Dim),
    /// `[limit]`: the mask `Σ coefficient × index < limit`, for a scalar limit of any integer type.
    Below(Vec<(Dim, i32)>),
    /// Element by element. An operand may lack dims of the result.
    Map(MapOp),
    /// `[x]`: repeats `x` along the result's other dims. It moves nothing between threads.
    Broadcast,
    /// `[x]`: gives several neighbours each element of `x`.
    Repeat(Repetition),
    /// `[x]`.
    Reduce(ReduceOp, Dim),
    /// `[x]`: the running sum. Once laid out, it covers only what each wave holds.
    Scan(Dim),
    /// `[a, b, acc]`.
    Mma(MmaOptions),
    /// `[x, an index for each dim]`. The indices are in range. Once laid out, `x` is in shared memory.
    Gather(Vec<Dim>),
    /// `[an index for each axis, guards…]`: zero where a guard is false.
    Load(Access),
    /// `[an index for each axis, guards…, x]`. `x` has every dim of the others.
    Store(Access, WriteMode),
    /// `[as for Load…, expected, x]`: an atomic `Store` that gives the old elements, or zero where a guard is false. With
    /// the flag it replaces only those that are as expected. Of the threads that hold an element, only the first gets it.
    Atomic(Access, WriteMode, bool),
    /// Orders this thread's accesses to tensors for the whole device, as a release if the flag is set, or as an acquire.
    Fence(bool),
    /// `[condition]`: ends the loop after this step, unless the condition holds. The later steps would change nothing.
    Leave {
        /// Whether the steps are tiles of the grid, which come from its queue.
        of_queue: bool,
    },
    /// How many tiles the grid has taken from its queue, to which this adds one.
    Ticket,
    /// `[start, end, step, carried…]`. The block takes the counter and the carried values.
    Loop,
    /// `[condition]`, with two blocks.
    If,

    /// `[left, right, acc]`, where each input is in registers or in shared memory. The result of an asynchronous
    /// instruction must pass through `ProductWait`. One that takes scales may get those of both inputs after these.
    Product(Rc<ProductPlan>),
    /// `[x]`: `x` in shared memory.
    Stage(SharedLayout),
    /// `[slot]`.
    LoadShared,
    /// `[x]`: combines the elements that each thread holds along the dim.
    Fold(ReduceOp, Dim),
    /// `[x]`: combines the elements of lanes whose numbers differ only in these bits.
    Shuffle(ReduceOp, u32),
    /// `[x]`: the same registers, under the result's shape and layout.
    Retag,
    /// `[x]`: the registers that `x` has in the first layout, taken to be in the second. Layout makes it a `Retag`.
    Renumber(Box<[Layout; 2]>),

    /// `[index]`: a slot of the result's buffer. In a pipelined loop this says how many steps ahead it is.
    Slot(Option<u32>),
    /// `[x, slot]`.
    StoreShared,
    /// `[slot]`: one thread takes a `Ticket`, and stores it there.
    Draw,
    /// `[as for Load…, slot]`: starts a copy, shared among the threads as the layout says.
    CopyAsync(Access, Layout),
    /// Closes a group of copies.
    CopyCommit,
    /// `[slots…]`: waits until at most this many of the thread's groups are unfinished, which fills the slots.
    CopyWait(u32),
    /// Runs its first block on the producer, and its second on the computing waves.
    Roles,
    /// `[the box of each access]`: waits until the ring's next slot is free and has TMA fill it.
    /// With each access comes whether the cluster shares it.
    RingFill(RingId, Vec<(Access, bool)>),
    /// Waits until the ring's next slot is free, and gives it for each buffer, for the producer's threads to fill.
    RingAcquire(RingId),
    /// Says that the slot is full once the thread's stores and copies to it have landed.
    RingPublish(RingId),
    /// Waits until the ring's next slot is full, and gives it for each buffer.
    RingWait(RingId),
    /// Frees the ring's oldest slot.
    RingRelease(RingId),
    /// `[the box, x]`: each wave writes its part through its own slots of the buffer and TMA.
    StoreBulk(Access, WriteMode, BufferId),
    /// `[values…, slots…]`: gives the values back when at most this many products are unfinished. The products that it
    /// finishes have read the slots. Joined products count as one.
    ProductWait(u32),
    /// Waits for this warpgroup's turn in the ping-pong.
    TurnWait,
    /// Gives the turn to the next warpgroup.
    TurnPass,
    /// Guides the instruction scheduler, and changes no result.
    Hint(Hint),
    /// The computing waves meet. `global` says whether that orders their accesses to tensors too.
    Barrier {
        global: bool,
    },
}

/// Which elements of a tensor are touched. An axis's index is its operand plus the index along its dim.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub tensor: TensorId,
    pub axes: Vec<Option<Dim>>,
    /// Aligned runs of this many elements along [`Access::contiguous`] lie side by side, aligned in memory, under
    /// the same guards.
    pub run: u32,
    /// The dim that steps through memory with a stride of 1.
    pub contiguous: Option<Dim>,
    /// Set if the elements form a box with a scalar corner and no mask. It lists the dims that end before the
    /// tensor does; the guards of the others say only what the tensor's own sizes say.
    pub boxed: Option<Vec<Dim>>,
    /// The run that the user asked each thread to hold.
    pub per_thread: Option<u32>,
}

impl Access {
    /// The dim of a box that ends before the tensor does, if there is just one.
    pub fn cut(&self) -> Option<Dim> {
        if let Some(&[dim]) = self.boxed.as_deref() { Some(dim) } else { None }
    }

    /// The elements that a thread can move at once, of a tile with this layout.
    pub fn run_in(&self, layout: &Layout, program: &Program) -> u32 {
        self.contiguous.map_or(1, |dim| self.run.min(1 << layout.run(dim, program.extent(dim)).trailing_zeros()))
    }

    /// How many operands give TMA its box: a start for each axis, and for a [cut](Self::cut) the count
    /// and the steps that `TensorMap::cut` describes.
    pub fn box_operands(&self) -> usize {
        self.axes.len() + if self.cut().is_some() { 2 } else { 0 }
    }
}

/// Advice to the instruction scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Hint {
    /// No instruction moves across this point.
    Fence,
    /// No matrix or memory instruction moves across this point.
    Order,
    /// How strongly this wave is preferred to others on its SIMD from here on.
    Priority(u8),
}

impl Kind {
    /// Whether the results depend on the operands alone, and nothing else happens.
    pub fn is_arithmetic(&self) -> bool {
        use Kind::*;
        let source = matches!(self, Const(_) | Host(_) | WorkgroupId | WorkgroupCount | ClusterRank | Iota(_));
        source
            || matches!(
                self,
                Below(_)
                    | Map(_)
                    | Broadcast
                    | Repeat(_)
                    | Reduce(..)
                    | Scan(_)
                    | Mma(_)
                    | Fold(..)
                    | Shuffle(..)
                    | Retag
                    | Renumber(_)
            )
    }

    /// Whether it writes the slots among its operands.
    pub fn writes_shared(&self) -> bool {
        matches!(self, Self::StoreShared | Self::Draw | Self::CopyAsync(..) | Self::CopyWait(_))
    }

    /// Whether the operation may go if nothing uses its results.
    pub fn is_removable(&self) -> bool {
        use Kind::*;
        self.is_arithmetic()
            || matches!(self, Gather(_) | Load(_) | Product(_) | Stage(_) | LoadShared | Slot(_) | Loop | If)
    }
}
