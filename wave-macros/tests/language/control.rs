//! What `#[wave]` makes of `for` and `if`: the variables that it carries, and the Rust that it leaves alone.

use crate::{counting, unwritten};
use std::cell::Cell;
use std::collections::BTreeSet;
use wave::args::{In, Out};
use wave::prelude::*;

dims!(R, C);

type Row = Register<(R,), i32>;
type RowKernel = wave::Kernel<(In<i32>, Out<i32>)>;

/// Runs `kernel` on the rows 0..5 and 5..10 in tiles of 2 columns, whose sums are 1, 5, 4 and 11, 15, 9.
#[track_caller]
fn check(kernel: RowKernel, expected: [i32; 2]) {
    let (kernel, mut out) = (kernel.with(Constraints::new().tiling(C, 2)), unwritten(&[2]));
    kernel.launch(&Device::reference(), (&counting(&[2, 5]), &mut out)).unwrap();
    assert_eq!(out.to_vec().unwrap(), expected);
}

/// A kernel from rows to one number for each, and what it must give.
macro_rules! case {
    ($name:ident gives $expected:expr, |$x:ident| $body:block) => {
        #[test]
        fn $name() {
            #[wave]
            fn kernel($x: &Memory<(R, C), i32>, out: &mut Memory<(R,), i32>) {
                let result = $body;
                write(result, out);
            }
            check(kernel(), $expected);
        }
    };
}

#[derive(Clone, Copy, State)]
struct Running<T: Number> {
    total: Register<(R,), T>,
    steps: Scalar<T>,
}

impl<T: Number> Running<T> {
    fn new() -> Self {
        Self { total: Register::zeros(), steps: Register::zeros() }
    }

    fn add(&mut self, part: Register<(R,), T>) {
        self.total += part;
        self.steps += 1;
    }

    #[wave(helper)]
    fn add_all(&mut self, x: &Memory<(R, C), T>) {
        for _ in reduction(C) {
            self.add(sum(read(x), C));
        }
    }
}

case!(tuples_are_assigned_at_once gives [5 * 100 + 4, 15 * 100 + 9], |x| {
    let (mut before, mut last) = (Row::zeros(), Row::zeros());
    for _ in reduction(C) {
        (before, last) = (last, sum(read(x), C));
    }
    before * 100 + last
});

case!(a_method_changes_a_struct gives [13, 38], |x| {
    let mut running = Running::new();
    for _ in reduction(C) {
        running.add(sum(read(x), C));
    }
    running.total + running.steps
});

case!(a_helper_changes_self gives [13, 38], |x| {
    let mut running = Running::new();
    running.add_all(x);
    running.total + running.steps
});

case!(one_field_changes_in_a_struct_that_is_not_state gives [20, 70], |x| {
    struct Scaled {
        total: Row,
        factor: usize,
    }
    let mut scaled = Scaled { total: Row::zeros(), factor: 2 };
    for _ in reduction(C) {
        scaled.total += sum(read(x), C) * scaled.factor;
    }
    scaled.total
});

case!(an_array_changes_under_a_plain_loop gives [10 * 100 + 20, 35 * 100 + 70], |x| {
    let mut totals = [Row::zeros(); 2];
    for _ in reduction(C) {
        for (i, total) in totals.iter_mut().enumerate() {
            *total += sum(read(x), C) * (i + 1);
        }
    }
    totals[0] * 100 + totals[1]
});

case!(a_borrow_changes_a_variable gives [4, 9], |x| {
    let mut kept = Row::zeros();
    for _ in reduction(C) {
        let mut part = sum(read(x), C);
        std::mem::swap(&mut kept, &mut part);
    }
    kept
});

case!(a_macro_changes_a_variable gives [10, 35], |x| {
    macro_rules! add {
        ($total:ident, $part:expr) => {
            $total += $part
        };
    }
    let mut total = Row::zeros();
    for _ in reduction(C) {
        add!(total, sum(read(x), C));
    }
    total
});

case!(a_macro_declares_a_variable_and_another_captures_it gives [13, 38], |x| {
    macro_rules! zeros {
        ($name:ident) => {
            let mut $name = Row::zeros();
        };
    }
    zeros!(total);
    let mut steps = Scalar::<i32>::zeros();
    macro_rules! count {
        () => {
            steps += 1
        };
    }
    for _ in reduction(C) {
        total += sum(read(x), C);
        count!();
    }
    total + steps
});

case!(references_from_patterns_are_carried gives [4 * 13, 4 * 38], |x| {
    let mut all = [Running::new(); 4];
    for running in all[..1].iter_mut() {
        for _ in reduction(C) {
            running.add(sum(read(x), C));
        }
    }
    let add_all = |running: &mut Running<i32>| {
        for _ in reduction(C) {
            running.add(sum(read(x), C));
        }
    };
    add_all(&mut all[1]);
    let [_, _, ref mut third, _] = all;
    for _ in reduction(C) {
        Running::add(third, sum(read(x), C));
    }
    for _ in reduction(C) {
        let [.., ref mut fourth] = all;
        fourth.add(sum(read(x), C));
    }
    all.iter().fold(Row::zeros(), |total, running| total + running.total + running.steps)
});

case!(a_field_and_a_method_change_what_a_pattern_lends gives [16, 41], |x| {
    let mut all = [Running::<i32>::new()];
    let [running] = &mut all;
    for _ in reduction(C) {
        running.total += 1;
        running.add(sum(read(x), C));
    }
    all[0].total + all[0].steps
});

case!(a_lent_field_is_carried_without_its_struct gives [4 * 2, 9 * 2], |x| {
    let mut pair = (Box::new(Row::zeros()), 2_usize);
    for _ in reduction(C) {
        _ = std::mem::replace(&mut pair.0, Box::new(sum(read(x), C) * pair.1));
    }
    *pair.0
});

case!(a_reference_made_before_the_block_is_carried gives [3 * 13, 3 * 38], |x| {
    let (mut named, mut captured, mut all) = ((Running::new(), "name"), Running::new(), [Running::new()]);
    let field = &mut named.0;
    for _ in reduction(C) {
        field.add(sum(read(x), C));
    }
    let mut add_all = || {
        let captured = &mut captured;
        for _ in reduction(C) {
            captured.add(sum(read(x), C));
        }
    };
    add_all();
    for (i, item) in all.iter_mut().enumerate() {
        let item = &mut *item;
        for _ in reduction(C) {
            item.add(sum(read(x), C) + i);
        }
    }
    [named.0, captured, all[0]].iter().fold(Row::zeros(), |total, running| total + running.total + running.steps)
});

case!(a_variable_may_get_its_value_late gives [13 + 10, 38 + 35], |x| {
    #[allow(clippy::needless_late_init)]
    let mut total;
    let mut running;
    total = Row::zeros();
    (running, _) = (Running::new(), ());
    for _ in reduction(C) {
        total += sum(read(x), C);
        running.add(sum(read(x), C));
    }
    total + running.total + running.steps
});

case!(a_traced_block_may_read_and_move_rust_values gives [2 * 10 + 3 + 3, 2 * 35 + 3 + 3], |x| {
    let (mut factors, mut total, cell) = (Vec::new(), Row::zeros(), Cell::new(0_i32));
    for factor in BTreeSet::from([1, 2]) {
        factors.push(factor);
        cell.set(factor);
    }
    for _ in reduction(C) {
        let own = Cell::new(0);
        own.set(cell.get());
        total += sum(read(x), C) * own.get() + factors.iter().copied().min().unwrap_or(0_i32);
    }
    let (added, taken) = (Vec::from([1, 2]), Vec::from([9]));
    if len(C).eq(5) {
        total += added.into_iter().sum::<i32>();
    } else {
        total -= taken.into_iter().sum::<i32>();
    }
    total
});

case!(rounding_a_quotient_up_does_not_overflow gives [1 + 1 + 1, 2 + 2 + 2 + 2 + 2 - 1], |x| {
    let numbers = select(read(x).lt(2), 0, minimum(read(x) * 20 + 1, 127) - 1).cast::<i8>();
    sum(numbers.div_ceil(100).cast::<i32>(), C)
});

case!(steps_multiply_as_an_iterators_do gives [1 + 7 + 13; 2], |_x| {
    fold(range(1, 14).step_by(2).step_by(3), Scalar::zeros(), |total, i| total + i)
});

case!(a_shadowing_variable_is_not_carried gives [17, 42], |x| {
    let (base, mut total) = (Row::splat(7), Row::zeros());
    for _ in reduction(C) {
        let mut base = read(x);
        base *= 1;
        total += sum(base, C);
    }
    base + total
});

case!(a_mutable_tile_that_is_only_read_may_have_the_loops_dim gives [20, 70], |x| {
    let (mut whole, mut total) = (read(x), Row::zeros());
    whole *= 2;
    for _ in reduction(C) {
        total += sum(whole.cast::<i32>(), C);
    }
    total
});

case!(else_if_chains_assign_and_give_values gives [1 + 2 * 5 + 100 - 4, 11 + 2 * 15 + 100 - 9], |x| {
    let mut total = Row::zeros();
    for step in reduction(C) {
        let part = sum(read(x), C);
        let signed = if step.eq(0) {
            part
        } else if step.eq(1) {
            total += 100;
            part * 2
        } else {
            -part
        };
        total += signed;
    }
    total
});

case!(a_closure_writes_scratch gives [10, 35], |x| {
    let total = Scratch::<(R,), i32>::zeros();
    let add = |part: Row| write(read(total) + part, total);
    for _ in reduction(C) {
        add(sum(read(x), C));
    }
    read(total)
});

case!(a_loop_sees_its_tile gives [2 * 2 + 4 + 10 * 3 * 2; 2], |_x| {
    let mut seen = Scalar::<i32>::zeros();
    for _ in reduction(C) {
        seen += tile_start(C) * tile_len(C) + 10 * tile_size(C);
    }
    seen
});

case!(a_block_list_takes_the_tiles_that_exist gives [4 + 1 + 4, 9 + 11 + 9], |x| {
    let mut total = Row::zeros();
    for tile in [2, -1, 0, 3, 2] {
        for _ in reduction(C).only(tile) {
            total += sum(read(x), C);
        }
    }
    total
});

case!(plain_rust_keeps_its_jumps_and_its_variables gives [10 * 8, 35 * 8], |x| {
    let (factors, mut factor, mut names) = (vec![1, 2, 3, 4, 5], 0_i32, String::new());
    let even = |i: i32| i % 2 == 0;
    'all: for i in factors {
        if even(i) {
            continue;
        }
        for j in std::iter::once(i) {
            if even(j / 2) && j > 1 {
                break 'all;
            }
        }
        factor += i;
        names.push('x');
    }
    let late;
    if even(factor) {
        late = names.len();
        names.clear();
    } else {
        late = 0;
    }
    sum(read(x), C) * factor * late
});

#[test]
fn config_specialises_and_helpers_take_outputs() {
    #[wave(helper)]
    fn store_if(condition: Scalar<bool>, value: Row, out: &mut Memory<(R,), i32>) -> Option<()> {
        for wanted in std::iter::once(Some(true)) {
            wanted?;
        }
        if condition {
            write(value, out);
        }
        Some(())
    }
    #[wave]
    fn kernel(
        #[config] skip: bool,
        #[config] f: impl Fn(Row) -> Row,
        x: &Memory<(R, C), i32>,
        out: &mut Memory<(R,), i32>,
    ) {
        if skip {
            return;
        }
        store_if(len(C).eq(5), f(sum(read(x), C)), out);
        store_if(len(C).eq(6), Row::zeros(), out);
    }
    let borrowed = [3];
    check(kernel(false, |row| row * borrowed[0]), [30, 105]);
    check(kernel(true, |row| row), [-1, -1]);
}
