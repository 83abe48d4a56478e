//! Lets resident workgroups take their tiles from a queue, which is a counter that an earlier dispatch has cleared.
//!
//! One thread draws a ticket, and the others read it from shared memory. A producer reaches the end of a tile first, so it
//! draws, and a ring carries its tickets to the computing waves:
//!
//! ```text
//! next = Ticket           producer:                    computing waves:
//!                           free = RingAcquire 2
//!                           Draw free
//!                           RingPublish 2
//!                           slot = RingWait 2            slot = RingWait 2
//!                           next = Gather slot, 0        next = Gather slot, 0
//! ```

use crate::Request;
use crate::program::{
    Access, Builder, Copier, Grid, Kind, Place, Program, Ring, RingId, SharedLayout, Tensor, TensorId, Type, rewrite,
};
use crate::tile::empty_program;
use wave_core::compiled::Arg;
use wave_core::ir::{Expr, WriteMode};
use wave_core::{DType, Result};

/// With two, the producer can start the next tile while the computing waves end theirs.
const SLOTS: u32 = 2;

pub(crate) fn share_tickets(program: &mut Program) -> Result<()> {
    if program.grid.queue.is_none() {
        return Ok(());
    }
    // Only a tile can be in shared memory, so a ticket is the first element of one.
    let pair = program.add_dim("pair", 2);
    let layout = SharedLayout::plain(pair, 2, DType::I32.bytes());
    let buffer = program.add_buffer("the queue's tickets".into(), program.location, layout);
    let ring = (program.producer_waves() > 0).then(|| {
        (program.buffers[buffer].slots, program.buffers[buffer].self_ordered) = (SLOTS, true);
        program.rings.push(Ring { buffers: vec![buffer], slots: SLOTS, ..Ring::new(Copier::Queue, 1, [0; 2]) });
        RingId(program.rings.len() - 1)
    });
    // The producer's ticket comes first in the program.
    let mut has_drawn = false;
    rewrite(program, |b, op| {
        if op.kind != Kind::Ticket {
            b.keep(op);
            return Ok(());
        }
        let (first, ty) = (b.int(0), Type { dims: vec![pair], dtype: DType::I32 });
        let slot = b.program.add_value(ty, Place::Shared(buffer));
        match ring {
            Some(ring) => {
                if !std::mem::replace(&mut has_drawn, true) {
                    let free = b.program.add_like(slot);
                    b.push(Kind::RingAcquire(ring), &[], &[free], vec![]);
                    b.effect(Kind::Draw, &[free]);
                    b.effect(Kind::RingPublish(ring), &[]);
                }
                b.push(Kind::RingWait(ring), &[], &[slot], vec![]);
            }
            None => {
                b.push(Kind::Slot(None), &[first], &[slot], vec![]);
                b.effect(Kind::Draw, &[slot]);
            }
        }
        b.push(Kind::Gather(vec![pair]), &[slot, first], &op.results, vec![]);
        Ok(())
    })
}

/// The dispatch that clears the counter of `taker`, if that has a queue. The counter joins the `workspace`.
pub(crate) fn clearing_dispatch(request: &Request, taker: &mut Program, workspace: &mut Vec<Expr>) -> Option<Program> {
    let counter = &mut taker.tensors[taker.grid.queue?];
    counter.pointer = Arg::Workspace(workspace.len() as u32);
    workspace.push(Expr::int(counter.dtype.bytes().into()));

    let mut program = empty_program(request);
    program.name += "_queue";
    program.grid = Grid { workgroups: Expr::int(1), ..program.grid };
    program.tensors.push(Tensor::clone(counter));
    let tensor = TensorId(program.tensors.len() - 1);
    let access = Access { tensor, axes: vec![], run: 1, contiguous: None, boxed: None, per_thread: None };
    let mut b = Builder::new(&mut program);
    let zero = b.int(0);
    b.effect(Kind::Store(access, WriteMode::Store), &[zero]);
    b.finish();
    Some(program)
}
