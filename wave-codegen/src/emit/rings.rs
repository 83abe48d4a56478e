//! Emits the producer's role, the `mbarrier` rings, and TMA's loads and stores.

use super::Emitter;
use super::code::{Compare, V};
use super::shared::SharedTile;
use crate::memory::BARRIER_BYTES;
use crate::program::{Access, BufferId, Copier, Digit, Kind, Layout, Op, Point, RingId, SharedLayout, Value};
use crate::schedule::tensor_map;
use wave_core::DType;
use wave_core::compiled::{Arg, TensorMap};
use wave_core::ir::WriteMode;

/// How long the watchdog lets a wait last, in nanoseconds.
pub(super) const PATIENCE: u64 = 4_000_000_000;

/// It takes the barrier.
const THREAD_ARRIVES: &str = "mbarrier.arrive.shared::cta.b64 _, [$0];";
/// It takes the barrier and the lane.
const FIRST_LANE_ARRIVES: &str = "{ .reg .pred p; setp.eq.u32 p, $1, 0; @p mbarrier.arrive.shared::cta.b64 _, [$0]; }";

/// Who is going round a ring.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Side {
    Fill,
    Publish,
    Wait,
    Release,
}

/// A variable with the next slot in its low bits, and the parity of the lap in the bit above those.
pub(super) type Cursor<'c> = V<'c>;

impl<'c, 'p> Emitter<'c, 'p> {
    pub(super) fn cluster_rank(&mut self) -> V<'c> {
        self.code.pure("nvvm.read.ptx.sreg.cluster.ctarank", &[], "i32", &[])
    }

    /// The 32-bit address of an offset in shared memory.
    pub(super) fn shared_address(&mut self, offset: V<'c>) -> V<'c> {
        let start = self.code.pure("llvm.ptrtoint", &[self.memory], "i32", &[]);
        self.code.add(start, offset)
    }

    /// The address of the barrier that says that `slot` is full, or that it is free.
    fn ring_barrier(&mut self, ring: RingId, slot: V<'c>, free: bool) -> V<'c> {
        let ring = &self.program.rings[ring];
        let offset = self.code.times(slot, BARRIER_BYTES);
        let offset = self.code.plus(offset, ring.offset + u32::from(free) * ring.slots * BARRIER_BYTES);
        self.shared_address(offset)
    }

    /// Makes the variables of every cursor. LLVM keeps in registers only those that come before the first branch.
    pub(super) fn start_cursors(&mut self) {
        for (ring, slots) in (0..).map(RingId).zip(self.program.rings.iter().map(|ring| ring.slots)) {
            for side in [Side::Fill, Side::Publish, Side::Wait, Side::Release] {
                // A new barrier counts as having finished a lap of odd parity, so the producer finds every slot free.
                let (one, start) =
                    (self.code.int(1), self.code.int(u32::from(side == Side::Fill) * slots.next_power_of_two()));
                let cursor = self.code.op("llvm.alloca", &[one], "!llvm.ptr", &[("elem_type", "i32")]);
                self.code.effect("llvm.store", &[start, cursor], &[]);
                self.cursors.insert((ring, side), cursor);
            }
        }
    }

    /// The slot and parity that `side` has reached, which it then leaves.
    fn advance(&mut self, ring: RingId, side: Side) -> (V<'c>, V<'c>) {
        let (code, cursor, slots) = (&mut self.code, self.cursors[&(ring, side)], self.program.rings[ring].slots);
        let (place, lap) = (code.op("llvm.load", &[cursor], "i32", &[]), slots.next_power_of_two());
        let (slot, parity) = (code.digit(place, 1, lap), code.digit(place, lap, 2));
        let [mut step, to_next_lap] = [1, lap - slots + 1].map(|step| code.int(step));
        if slots != lap {
            let is_last = code.equals(slot, slots - 1);
            step = code.select(is_last, to_next_lap, step);
        }
        let next = code.add(place, step);
        code.effect("llvm.store", &[next, cursor], &[]);
        (slot, parity)
    }

    fn await_barrier(&mut self, barrier: V<'c>, parity: V<'c>) {
        let attempt = "mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1;";
        let text = match self.settings.watchdog.unwrap_or(cfg!(debug_assertions)) {
            false => format!("{{ .reg .pred p; again: {attempt} @!p bra again; }}"),
            true => format!(
                "{{ .reg .pred p; .reg .u64 start, now; mov.u64 start, %globaltimer; again: {attempt} @p bra done; \
                 mov.u64 now, %globaltimer; sub.u64 now, now, start; setp.lt.u64 p, now, {PATIENCE}; @p bra again; trap; done: }}"
            ),
        };
        self.code.asm(&text, "r,r", &[barrier, parity], 0, "");
    }

    /// Runs `then` on one lane, always the same, of each wave for which `wanted` holds. ptxas knows that code under
    /// `elect` is uniform, and TMA takes its operands from uniform registers.
    fn on_one_lane(&mut self, wanted: V<'c>, then: impl FnOnce(&mut Self)) {
        self.only_when(wanted, |e| {
            let elected = e.code.op("nvvm.elect.sync", &[], "i1", &[]);
            e.only_when(elected, then);
        });
    }

    fn meet_cluster(&mut self) {
        self.code.effect("nvvm.cluster.arrive", &[], &[]);
        self.code.effect("nvvm.cluster.wait", &[], &[]);
    }

    fn set_registers(&mut self, direction: &str, count: u32) {
        let attributes = [("regCount", &*format!("{count} : i32")), ("action", &format!("#nvvm<action {direction}>"))];
        self.code.effect("nvvm.setmaxregister", &[], &attributes);
    }

    pub(super) fn roles(&mut self, op: &'p Op) {
        let program = self.program;
        let producing = self.code.equals(self.wave, program.waves);
        self.on_one_lane(producing, |e| {
            op.blocks[0].walk(&mut |fill| {
                let Kind::RingFill(ring, loads) = &fill.kind else { return };
                for ((access, shared), buffer) in loads.iter().zip(program.filled_buffers(*ring)) {
                    if !program.is_repacked(access.tensor) {
                        let parts = if *shared { program.grid.cluster } else { 1 };
                        e.prefetch_map(tensor_map(program, access, &program.buffers[buffer].layout, parts));
                    }
                }
            });
            op.blocks[1].walk(&mut |store| {
                if let Kind::StoreBulk(access, _, buffer) = &store.kind {
                    e.prefetch_map(tensor_map(program, access, &program.buffers[*buffer].layout, 1));
                }
            });
            for (i, ring) in (0..).map(RingId).zip(&program.rings) {
                let by_every_lane =
                    program.producer_waves() > 1 && !matches!(ring.copier, Copier::Handover | Copier::Tma);
                let writers = program.filling_waves(i) * if by_every_lane { program.target.wave_size } else { 1 };
                let readers = program.draining_waves(i);
                for (slot, free) in (0..ring.slots).flat_map(|slot| [(slot, false), (slot, true)]) {
                    let slot = e.code.int(slot);
                    let operands = [e.ring_barrier(i, slot, free), e.code.int(if free { readers } else { writers })];
                    e.code.asm("mbarrier.init.shared::cta.b64 [$0], $1;", "r,r", &operands, 0, "");
                }
            }
            e.code.asm("fence.mbarrier_init.release.cluster;", "", &[], 0, "");
        });
        self.await_earlier_dispatches();
        let multicast = program.rings.iter().any(|ring| ring.multicast);
        if multicast {
            self.meet_cluster()
        } else {
            self.code.effect("nvvm.barrier0", &[], &[])
        }

        let kept = program.producer_registers();
        let waves = self.code.int(program.waves);
        let computes = self.code.compare(Compare::Less, self.wave, waves);
        let consumer = |e: &mut Self| {
            kept.into_iter().for_each(|_| e.set_registers("increase", program.thread_registers()));
            if op.blocks[1].any(|op| op.kind == Kind::TurnWait) {
                e.first_turn();
            }
            e.block(&op.blocks[1], &[])
        };
        let producer = |e: &mut Self| {
            kept.into_iter().for_each(|kept| e.set_registers("decrease", kept));
            if program.producer_waves() == 1 {
                e.is_lone_producer = true;
                e.on_one_lane(producing, |e| drop(e.block(&op.blocks[0], &[])));
                e.is_lone_producer = false;
            } else {
                e.block(&op.blocks[0], &[]);
                // A thread's copies signal their ring only while it lives.
                e.code.asm("cp.async.wait_all;", "", &[], 0, "");
            }
            vec![]
        };
        self.branch(computes, consumer, producer);
        if multicast {
            // A workgroup's memory must outlast its neighbours' signals to it.
            self.meet_cluster();
        }
    }

    fn prefetch_map(&mut self, map: TensorMap) {
        let map = self.arg(Arg::TensorMap(map));
        self.code.asm("prefetch.tensormap [$0];", "l", &[map], 0, "");
    }

    /// The map of a box, and its coordinates for the point that lies `moved` from the tile's `corner`.
    fn box_operands(
        &mut self,
        access: &Access,
        layout: &SharedLayout,
        parts: u32,
        corner: &[Value],
        moved: &[V<'c>],
    ) -> Vec<V<'c>> {
        let map = tensor_map(self.program, access, layout, parts);
        let mut operands = vec![self.arg(Arg::TensorMap(map.clone()))];
        let mut starts: Vec<_> = map.axes.iter().map(|(axis, _)| self.scalar(corner[*axis as usize])).collect();
        if let (Some(at), &[count, steps]) = (map.cut, &corner[access.axes.len()..]) {
            let (far, count) = (self.code.int(TensorMap::FAR), self.scalar(count));
            starts[at as usize] = self.code.sub(far, count);
            starts.extend([self.scalar(steps), far]);
        }
        for (i, start) in starts.into_iter().enumerate() {
            operands.push(moved.get(i).map_or(start, |moved| self.code.add(start, *moved)));
        }
        operands
    }

    /// Emits `text`, in which `BOX` stands for the map and coordinates. They follow `operands` of the classes `classes`.
    fn box_asm(&mut self, text: &str, classes: &str, operands: &[V<'c>], place: Vec<V<'c>>) {
        let (first, rank) = (operands.len(), place.len() - 1);
        let coordinates: Vec<_> = (1..=rank).map(|i| format!("${}", first + i)).collect();
        let text = text
            .replace("RANK", &rank.to_string())
            .replace("BOX", &format!("[${first}, {{{}}}]", coordinates.join(", ")));
        self.code.asm(&text, &format!("{classes},l{}", ",r".repeat(rank)), &[operands, &place].concat(), 0, "");
    }

    pub(super) fn ring_fill(&mut self, op: &Op, ring: RingId, loads: &[(Access, bool)]) {
        let cursor = self.advance(ring, Side::Fill);
        if self.program.producer_waves() == 1 {
            return self.start_boxes(op, ring, loads, cursor);
        }
        let is_first = self.code.equals(self.wave, self.program.waves);
        self.on_one_lane(is_first, |e| e.start_boxes(op, ring, loads, cursor));
    }

    fn start_boxes(&mut self, op: &Op, ring: RingId, loads: &[(Access, bool)], (slot, parity): (V<'c>, V<'c>)) {
        let program = self.program;
        let (free, full) = (self.ring_barrier(ring, slot, true), self.ring_barrier(ring, slot, false));
        self.await_barrier(free, parity);
        let buffers: Vec<_> = program.filled_buffers(ring).collect();
        let bytes = self.code.int(buffers.iter().map(|buffer| program.buffers[*buffer].layout.bytes()).sum::<u32>());
        self.code.asm("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r", &[full, bytes], 0, "");
        let mut corners = op.operands.as_slice();
        for ((access, shared), buffer) in loads.iter().zip(buffers) {
            let (layout, corner) = (
                &program.buffers[buffer].layout,
                corners.split_off(..access.box_operands()).expect("each has a corner"),
            );
            if program.is_repacked(access.tensor) {
                let start = self.slot(buffer, slot);
                self.start_whole_tile(access, corner[0], layout.bytes(), [start, full]);
                continue;
            }
            // Each workgroup of the cluster fetches one slice of a shared tile, for all of them.
            let (parts, slowest) = (if *shared { program.grid.cluster } else { 1 }, layout.dims.len() - 1);
            let mut moved = vec![self.code.int(0); layout.dims.len()];
            if *shared {
                let rank = self.cluster_rank();
                moved[slowest] = self.code.times(rank, layout.dims[slowest].1 / parts);
            }
            for panel in 0..layout.panels() {
                moved[0] = self.code.int(panel * layout.width);
                let (start, within) = (self.slot(buffer, slot), self.shared_offset(layout, &moved));
                let offset = self.code.add(start, within);
                let (to, place) =
                    (self.shared_address(offset), self.box_operands(access, layout, parts, corner, &moved));
                let copy = "cp.async.bulk.tensor.RANKd.shared::cluster.global.mbarrier::complete_tx::bytes";
                if *shared {
                    let everyone = self.code.int_of(DType::I16, (1 << parts) - 1);
                    self.box_asm(
                        &format!("{copy}.multicast::cluster [$0], BOX, [$1], $2;"),
                        "r,r,h",
                        &[to, full, everyone],
                        place,
                    );
                } else if program.tensors[access.tensor].evicts_first {
                    let operands = [to, full, self.evict_first_policy()];
                    self.box_asm(&format!("{copy}.L2::cache_hint [$0], BOX, [$1], $2;"), "r,r,l", &operands, place);
                } else {
                    self.box_asm(&format!("{copy} [$0], BOX, [$1];"), "r,r", &[to, full], place);
                }
            }
        }
    }

    /// The operand of `L2::cache_hint` that makes a line the first to leave.
    fn evict_first_policy(&mut self) -> V<'c> {
        let attributes =
            [("asm_string", "\"createpolicy.fractional.L2::evict_first.b64 $0, 1.0;\""), ("constraints", "\"=l\"")];
        self.code.at_entry(|code| code.pure("llvm.inline_asm", &[], "i64", &attributes))
    }

    /// Copies the tile with this number, whose bytes are already in the order of a slot, to the offset `start`.
    fn start_whole_tile(&mut self, access: &Access, number: Value, bytes: u32, [start, full]: [V<'c>; 2]) {
        let (base, number) = (self.arg(self.program.tensors[access.tensor].pointer.clone()), self.scalar(number));
        let number = self.code.widen(number);
        let distance = self.code.times(number, bytes);
        let operands = [self.shared_address(start), self.code.offset(base, distance), self.code.int(bytes), full];
        let text = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1], $2, [$3];";
        self.code.asm(text, "r,l,r,r", &operands, 0, "");
    }

    pub(super) fn ring_acquire(&mut self, op: &Op, ring: RingId) {
        let (slot, parity) = self.advance(ring, Side::Fill);
        let free = self.ring_barrier(ring, slot, true);
        self.await_barrier(free, parity);
        self.define_slots(op, ring, slot);
    }

    /// Every thread of the producer arrives: at once after its stores, or when its copies have landed. Of a computing wave,
    /// one lane does.
    pub(super) fn ring_publish(&mut self, ring: RingId) {
        let slot = self.advance(ring, Side::Publish).0;
        let full = self.ring_barrier(ring, slot, false);
        let text = match self.program.rings[ring].copier {
            Copier::Handover => {
                self.fence_proxy();
                self.meet_wave();
                return drop(self.code.asm(FIRST_LANE_ARRIVES, "r,r", &[full, self.lane], 0, ""));
            }
            Copier::CpAsync => "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];",
            Copier::Queue => THREAD_ARRIVES,
            _ => "fence.proxy.async.shared::cta; mbarrier.arrive.shared::cta.b64 _, [$0];",
        };
        self.code.asm(text, "r", &[full], 0, "");
    }

    pub(super) fn ring_wait(&mut self, op: &Op, ring: RingId) {
        let (slot, parity) = self.advance(ring, Side::Wait);
        let full = self.ring_barrier(ring, slot, false);
        self.await_barrier(full, parity);
        if self.program.rings[ring].copier == Copier::CpAsync && self.program.is_read_by_wgmma(ring) {
            // `wgmma` reads through another proxy than the copies wrote through, and their threads have gone on.
            self.fence_proxy();
        }
        self.define_slots(op, ring, slot);
    }

    fn define_slots(&mut self, op: &Op, ring: RingId, slot: V<'c>) {
        for (tile, buffer) in op.results.iter().zip(&self.program.rings[ring].buffers) {
            let offset = self.slot(*buffer, slot);
            self.define(*tile, [offset]);
        }
    }

    /// Orders this thread's accesses to shared memory with those of TMA and `wgmma`.
    fn fence_proxy(&mut self) {
        self.code.asm("fence.proxy.async.shared::cta;", "", &[], 0, "");
    }

    fn meet_wave(&mut self) {
        let everyone = self.code.int(-1);
        self.code.effect("nvvm.bar.warp.sync", &[everyone], &[]);
    }

    /// One lane of each wave tells each workgroup that writes into the slot.
    pub(super) fn ring_release(&mut self, ring: RingId) {
        let slot = self.advance(ring, Side::Release).0;
        let free = self.ring_barrier(ring, slot, true);
        if self.is_lone_producer {
            return drop(self.code.asm(THREAD_ARRIVES, "r", &[free], 0, ""));
        }
        // The barrier alone does not keep TMA's next write, which goes through another proxy, behind plain reads.
        if self.program.rings[ring].copier == Copier::Tma && self.program.is_read_by_threads(ring) {
            self.fence_proxy();
        }
        self.meet_wave();
        let text = match self.program.rings[ring].multicast {
            true => format!(
                "{{ .reg .pred p; .reg .b32 remote; setp.lt.u32 p, $1, {}; @p mapa.shared::cluster.u32 remote, $0, $1; \
                 @p mbarrier.arrive.shared::cluster.b64 _, [remote]; }}",
                self.program.grid.cluster
            ),
            false => FIRST_LANE_ARRIVES.into(),
        };
        self.code.asm(&text, "r,r", &[free, self.lane], 0, "");
    }

    pub(super) fn store_bulk(&mut self, op: &Op, access: &Access, mode: WriteMode, buffer: BufferId) {
        let ((&value, corner), piece) =
            (op.operands.split_last().expect("a store has a value"), &self.program.buffers[buffer].layout);
        let (layout, held) = (self.layout(value), self.program.buffers[buffer].slots / self.program.waves);
        let in_wave = Layout { waves: vec![Digit::copies(self.program.waves)], ..layout.clone() };
        let of_wave = Layout { lanes: vec![], ..layout };
        let mut origins = self.registers(value).points();
        origins.retain(|point: &Point| piece.dims.iter().all(|(dim, extent)| point.get(*dim).is_multiple_of(*extent)));
        let (every_wave, first_slot) = (self.code.truth(), self.code.times(self.wave, held));
        self.late_lane = self.code.asm("mov.u32 $0, %laneid;", "=r", &[], 1, "i32").pop();
        // With a slot for every piece they all go at once. Otherwise each waits only for the slot that it takes.
        let batch = if held as usize == origins.len() { origins.len() } else { 1 };
        for (round, origins) in origins.chunks(batch).enumerate() {
            // Another store may have taken the same slots, in other batches.
            let pending = if round == 0 && self.program.has_alias(buffer) { 0 } else { held as usize / batch - 1 };
            self.code.asm(&format!("cp.async.bulk.wait_group.read {pending};"), "", &[], 0, "");
            self.meet_wave();
            let mut offsets = Vec::new();
            for (i, origin) in origins.iter().enumerate() {
                let slot = self.code.plus(first_slot, (round * batch + i) as u32 % held);
                offsets.push(self.slot(buffer, slot));
                self.write(&SharedTile { offset: offsets[i], layout: piece }, &in_wave, value, origin);
            }
            self.fence_proxy();
            self.meet_wave();
            self.on_one_lane(every_wave, |e| {
                for (origin, offset) in origins.iter().zip(offsets) {
                    let moved = piece.order().into_iter().map(|dim| {
                        let start = e.corner(&of_wave, dim);
                        e.code.plus(start, origin.get(dim))
                    });
                    let moved: Vec<_> = moved.collect();
                    let (from, mut place) =
                        (e.shared_address(offset), e.box_operands(access, piece, 1, corner, &moved));
                    // A store faults on a negative coordinate. Such a box is all outside the tensor, and so is one
                    // past the greatest length. Along a row, that place must be aligned too.
                    for (axis, coordinate) in place[1..].iter_mut().enumerate() {
                        let step = if axis == 0 { TensorMap::STEP / piece.element_bytes } else { 1 };
                        *coordinate = e.code.with("arith.minui", *coordinate, (1 << 31) - step);
                    }
                    let text = match mode {
                        WriteMode::Add => {
                            "cp.reduce.async.bulk.tensor.RANKd.global.shared::cta.add.bulk_group BOX, [$0];"
                        }
                        _ => "cp.async.bulk.tensor.RANKd.global.shared::cta.bulk_group BOX, [$0];",
                    };
                    e.box_asm(text, "r", &[from], place);
                }
                e.code.asm("cp.async.bulk.commit_group;", "", &[], 0, "");
            });
        }
        self.late_lane = None;
    }

    /// Keeps shared memory until TMA has read the last pieces.
    pub(super) fn finish_bulk_stores(&mut self) {
        if self.program.body.any(|op| matches!(op.kind, Kind::StoreBulk(..))) {
            self.code.asm("cp.async.bulk.wait_group.read 0;", "", &[], 0, "");
        }
    }
}
