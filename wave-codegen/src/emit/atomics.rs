//! Emits atomic updates of tensors, the fences that order them, and the loop that may wait for them.

use super::Emitter;
use super::code::{Compare, V, element, vector};
use super::global::Run;
use super::rings::PATIENCE;
use crate::program::{Access, Loop, Op, Value};
use wave_core::ir::WriteMode;
use wave_core::{DType, Target};

/// The numbers of LLVM's `AtomicOrdering`.
const MONOTONIC: &str = "2 : i64";
const ACQUIRE: &str = "4 : i64";
const RELEASE: &str = "5 : i64";

/// The number of LLVM's `AtomicBinOp`.
fn operation(mode: WriteMode, dtype: DType) -> &'static str {
    match mode {
        WriteMode::Store | WriteMode::Exchange => "0 : i64",
        WriteMode::Add if dtype.is_float() => "11 : i64",
        WriteMode::Add => "1 : i64",
        WriteMode::And => "3 : i64",
        WriteMode::Or => "5 : i64",
        WriteMode::Xor => "6 : i64",
        WriteMode::Max if dtype.is_float() => "13 : i64",
        WriteMode::Min if dtype.is_float() => "14 : i64",
        WriteMode::Max if dtype.is_unsigned() => "9 : i64",
        WriteMode::Min if dtype.is_unsigned() => "10 : i64",
        WriteMode::Max => "7 : i64",
        WriteMode::Min => "8 : i64",
    }
}

impl<'c, 'p> Emitter<'c, 'p> {
    /// An atomic `Store`. Floats of 16 bits go in pairs where they can, as the hardware adds them.
    pub(super) fn update(&mut self, op: &Op, access: &Access, mode: WriteMode) {
        let (tile, dtype) = (op.operands[op.operands.len() - 1], self.program.tensors[access.tensor].dtype);
        let runs = self.own_runs(op, tile, if dtype.bytes() == 2 { 2 } else { 1 });
        for (mask, group) in Self::by_mask(&runs) {
            let values: Vec<_> = group.iter().map(|run| self.operand(tile, run)).collect();
            self.only_when(mask, |e| {
                for (run, value) in group.iter().zip(values) {
                    let (pointer, is_pair) = (e.pointer(run.address), run.points.len() == 2);
                    if !(is_pair && e.add_pair(pointer, value, dtype)) {
                        let ty = if is_pair { vector(2, element(dtype)) } else { element(dtype).into() };
                        e.read_modify_write(pointer, value, operation(mode, dtype), &ty);
                    }
                }
            });
        }
    }

    /// Adds two floats of 16 bits with PTX's instruction, where there is one. LLVM would make a loop of it.
    fn add_pair(&mut self, pointer: V<'c>, pair: V<'c>, dtype: DType) -> bool {
        let exists = matches!((self.program.target.target, dtype), (Target::Sm80, DType::F16) | (Target::Sm90a, _));
        if exists {
            let (word, ty) = (self.code.bitcast(pair, "i32"), element(dtype));
            self.code.asm(
                &format!("red.relaxed.gpu.global.add.noftz.{ty}x2 [$0], $1;"),
                "l,r",
                &[pointer, word],
                0,
                "",
            );
        }
        exists
    }

    pub(super) fn fetch_and_update(&mut self, op: &Op, mode: WriteMode, compares: bool) {
        let &[.., expected, tile] = &op.operands[..] else { unreachable!("an atomic has two values") };
        let (runs, dtype, registers) =
            (self.own_runs(op, tile, 1), self.program.dtype(tile), self.registers(op.result()));
        let zero = self.code.literal(wave_core::Literal { dtype, bits: 0 });
        let mut old = vec![zero; registers.count()];
        for (mask, group) in Self::by_mask(&runs) {
            let values: Vec<_> = group.iter().map(|run| [expected, tile].map(|x| self.operand(x, run))).collect();
            let found = self.when(mask, &vec![zero; group.len()], |e| {
                let each = group.iter().zip(values).map(|(run, values)| match (e.pointer(run.address), compares) {
                    (pointer, true) => e.compare_exchange(pointer, values, dtype),
                    (pointer, false) => e.read_modify_write(pointer, values[1], operation(mode, dtype), element(dtype)),
                });
                each.collect()
            });
            group.iter().zip(found).for_each(|(run, value)| old[registers.find(&run.points[0])] = value);
        }
        self.define(op.result(), old);
    }

    /// The first thread of the producer draws the ticket, or else the first of all.
    pub(super) fn draw(&mut self, op: &Op) {
        let program = self.program;
        let counter = self.arg(program.tensors[program.grid.queue.expect("there is a queue")].pointer.clone());
        let first_wave = if program.producer_waves() > 0 { program.waves } else { 0 };
        let (in_wave, in_lane) = (self.code.equals(self.wave, first_wave), self.code.equals(self.lane, 0));
        let is_first = if self.is_lone_producer { self.code.truth() } else { self.code.and(in_wave, in_lane) };
        self.only_when(is_first, |e| {
            let (one, slot) = (e.code.int(1), e.scalar(op.operands[0]));
            let ticket = e.read_modify_write(counter, one, operation(WriteMode::Add, DType::I32), "i32");
            let place = e.code.offset(e.memory, slot);
            e.code.effect("llvm.store", &[ticket, place], &[("alignment", "4 : i64")]);
        });
    }

    /// The one or two elements of `tile` in `run`.
    fn operand(&mut self, tile: Value, run: &Run) -> V<'c> {
        match self.scalars_at(tile, &run.points)[..] {
            [one] => one,
            ref pair => self.code.join(pair, element(self.program.dtype(tile))),
        }
    }

    fn read_modify_write(&mut self, pointer: V<'c>, value: V<'c>, operation: &str, ty: &str) -> V<'c> {
        let attributes = [&[("bin_op", operation), ("ordering", MONOTONIC)], self.vendor.atomic_attributes()].concat();
        self.code.op("llvm.atomicrmw", &[pointer, value], ty, &attributes)
    }

    fn compare_exchange(&mut self, pointer: V<'c>, values: [V<'c>; 2], dtype: DType) -> V<'c> {
        let bits = if dtype.bytes() == 8 { "i64" } else { "i32" };
        let [expected, new] = values.map(|value| self.code.bitcast(value, bits));
        let attributes = [("success_ordering", MONOTONIC), ("failure_ordering", MONOTONIC), self.scope()];
        let outcome = self.code.op(
            "llvm.cmpxchg",
            &[pointer, expected, new],
            &format!("!llvm.struct<({bits}, i1)>"),
            &attributes,
        );
        let old = self.code.fields(outcome, 1, bits)[0];
        self.code.bitcast(old, element(dtype))
    }

    pub(super) fn fence(&mut self, releases: bool) {
        self.code.effect("llvm.fence", &[], &[("ordering", if releases { RELEASE } else { ACQUIRE }), self.scope()]);
    }

    fn scope(&self) -> (&'static str, &'static str) {
        *self.vendor.atomic_attributes().iter().find(|(name, _)| *name == "syncscope").expect("atomics have a scope")
    }

    /// The time since some moment, as an `i64`.
    fn nanoseconds(&mut self) -> V<'c> {
        if !self.program.target.target.is_amd() {
            return self.code.asm("mov.u64 $0, %globaltimer;", "=l", &[], 1, "i64")[0];
        }
        // This counter runs at 100 MHz.
        let ticks = self.code.call("llvm.amdgcn.s.memrealtime", &[], "i64");
        self.code.times(ticks, 10)
    }

    /// A loop that has a `Leave` on `condition`. Nothing uses its counter, so it has no last step.
    pub(super) fn repeat(&mut self, loop_: Loop<'p>, condition: Value) {
        // The loop over a queue lasts as long as the dispatch, and is sure to end.
        let is_watched = self.settings.watchdog.unwrap_or(cfg!(debug_assertions)) && !loop_.takes_tickets();
        let start = is_watched.then(|| self.nanoseconds());
        let inits = self.carry(loop_.inits());
        let (step, args) = self.code.open(&inits);
        let counter = self.code.int(0);
        let yields = self.block(loop_.body(), &[&[counter], &args[..]].concat());
        if let Some(start) = start {
            let now = self.nanoseconds();
            let (spent, patience) = (self.code.sub(now, start), self.code.int_of(DType::I64, PATIENCE as i64));
            let is_late = self.code.compare(Compare::Less, patience, spent);
            self.only_when(is_late, |e| e.code.effect("llvm.intr.trap", &[], &[]));
        }
        let goes_on = self.scalar(condition);
        self.code.close_with("scf.condition", &[&[goes_on], &yields[..]].concat());
        let (back, again) = self.code.open(&inits);
        self.code.close(&again);
        let results = self.code.nest("scf.while", &inits, &yields, vec![step, back]);
        self.receive(loop_.results(), &results);
    }
}
