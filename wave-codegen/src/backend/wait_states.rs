//! Adds the wait states that LLVM 22 leaves out of AMD code. A hardware hazard needs `s_nop`s between two
//! instructions that are too close (CDNA3 manual, 4.5 and 7.5), and LLVM misses three kinds:
//!
//! - It searches back from the second instruction and enters each block once. So where two short paths join, it may
//!   measure along the longer. It may also measure once round a short loop that the second instruction is in.
//! - It counts a block to its end, and so counts the `s_branch` after a conditional branch that was taken.
//! - It lets an MFMA accumulate at once onto the result of a different one. The manual allows that only between
//!   MFMAs with as many passes.
//!
//! The rules here are upper bounds: they may add a wait that was not needed, and all three cases are rare.

use super::listing::{Instruction, Listing, Registers};
use std::collections::{BTreeMap, HashMap};
use wave_core::Target;

/// No rule asks for more wait states, and LLVM looks no further back.
const LONGEST: u32 = 20;
/// The same for the rules that involve no MFMA or dot product.
const LONGEST_PLAIN: u32 = 5;

/// The wait states to add before some instructions, which are numbered without the `s_nop`s.
pub(super) type Waits = BTreeMap<usize, u32>;

/// What `listing` lacks.
pub(super) fn missing(listing: &Listing, target: Target) -> Waits {
    let code = &listing.instructions;
    let mut earlier = vec![Vec::new(); code.len()];
    (0..code.len()).for_each(|i| code[i].successors().for_each(|next| earlier[next].push(i)));
    let mut waits = Waits::new();
    let mut require = |second: usize, needed: u32, present: u32| {
        if present < needed {
            let wait = waits.entry(code[second].number).or_default();
            *wait = (needed - present).max(*wait);
        }
    };
    let after = |start: usize| distances(code, code[start].successors(), |i| code[i].successors());
    for (fork, branch) in code.iter().enumerate() {
        let [Some(following), Some(taken)] = branch.next else { continue };
        // Each instruction that LLVM may think further than it is, with the true distance and LLVM's.
        let joined = after(fork).into_iter().filter(|(_, lengths)| !lengths.is_power_of_two());
        let mut doubtful: Vec<_> =
            joined.map(|(at, lengths)| (at, least(lengths), least(lengths & (lengths - 1)))).collect();
        if code[following].is_jump() {
            let jumped = distances(code, [taken], |i| code[i].successors());
            doubtful.extend(jumped.into_iter().map(|(at, lengths)| (at, least(lengths), least(lengths))));
        }
        if doubtful.is_empty() {
            continue;
        }
        for (first, before) in distances(code, earlier[fork].iter().copied(), |i| earlier[i].iter().copied()) {
            for &(second, shortest, measured) in &doubtful {
                let present = least(before) + branch.states + shortest;
                if present.max(measured) < searched(&code[first], &code[second]) {
                    require(second, hazard(&code[first], &code[second], target), present);
                }
            }
        }
    }
    for (latch, branch) in code.iter().enumerate() {
        let Some(header) = branch.next[1].filter(|taken| *taken <= latch) else { continue };
        // The `s_nop`s that LLVM has put into the loop were not there when it searched.
        let without_pauses = (branch.number - code[header].number) as u32;
        let round = after(latch).get(&latch).map_or(without_pauses, |lengths| least(*lengths).min(without_pauses));
        if round >= LONGEST {
            continue;
        }
        for second in
            distances(code, [header], |i| code[i].successors()).into_keys().filter(|at| (header..=latch).contains(at))
        {
            for (first, between) in distances(code, earlier[second].iter().copied(), |i| earlier[i].iter().copied()) {
                if !(header..=latch).contains(&first) && round < searched(&code[first], &code[second]) {
                    require(second, hazard(&code[first], &code[second], target), least(between));
                }
            }
        }
    }
    let products: Vec<_> = (0..code.len()).filter(|i| code[*i].is_matrix()).collect();
    if products.iter().any(|i| code[*i].name() != code[products[0]].name()) {
        for first in products {
            for (second, lengths) in after(first) {
                if code[second].accumulates_onto(&code[first]) {
                    require(second, hazard(&code[first], &code[second], target), least(lengths));
                }
            }
        }
    }
    waits
}

/// The instructions within [`LONGEST`] of `starts`, each with a bit for every number of wait states that can come
/// before it.
fn distances<I: Iterator<Item = usize>>(
    code: &[Instruction],
    starts: impl IntoIterator<Item = usize>,
    step: impl Fn(usize) -> I,
) -> HashMap<usize, u32> {
    let (mut reached, mut open) = (HashMap::new(), starts.into_iter().map(|start| (start, 0)).collect::<Vec<_>>());
    while let Some((at, distance)) = open.pop() {
        let lengths: &mut u32 = reached.entry(at).or_default();
        let further = distance + code[at].states;
        if *lengths & 1 << distance == 0 && further < LONGEST {
            open.extend(step(at).map(|next| (next, further)));
        }
        *lengths |= 1 << distance;
    }
    reached
}

/// How far back LLVM looks for a hazard between the two.
fn searched(first: &Instruction, second: &Instruction) -> u32 {
    if first.is_long() || second.is_long() { LONGEST } else { LONGEST_PLAIN }
}

fn least(lengths: u32) -> u32 {
    lengths.trailing_zeros()
}

/// The most wait states that `second` can need after `first`.
fn hazard(first: &Instruction, second: &Instruction, target: Target) -> u32 {
    let is_vector = first.name().starts_with("v_");
    let is_store = ["_store_", "_atomic_"].iter().any(|part| first.name().contains(part));
    if second.name().starts_with("s_") || !is_vector && !is_store {
        return 0;
    }
    if first.is_matrix() {
        let [written, accumulator] = [0, 3].map(|i| first.registers(i..i + 1));
        let clashes = match second.is_matrix() {
            true if second.accumulates_onto(first) && first.name() == second.name() => {
                overlap(&written, &second.registers(1..3))
            }
            true => overlap(&written, &second.registers(1..4)),
            // An MFMA reads its accumulator late.
            false => [written, accumulator].iter().any(|own| overlap(own, &second.registers(0..usize::MAX))),
        };
        return if clashes { result_ready(first.name(), target) } else { 0 };
    }
    // Arithmetic writes its first operand and perhaps a carry. A store reads its own late.
    let involved = first.registers(0..if is_vector { 2 } else { usize::MAX });
    let (scalars, vectors): (Vec<_>, Vec<_>) = involved.into_iter().partition(Registers::is_scalar);
    let used = second.registers(0..usize::MAX);
    let reads_early =
        !second.name().starts_with("v_") || ["lane_", "div_fmas"].iter().any(|part| second.name().contains(part));
    match (overlap(&vectors, &used), is_vector && overlap(&scalars, &used)) {
        (_, true) if reads_early => LONGEST_PLAIN,
        (true, _) if first.is_long() => 3,
        (true, _) | (_, true) => 2,
        _ => 0,
    }
}

fn overlap(some: &[Registers], others: &[Registers]) -> bool {
    some.iter().any(|one| others.iter().any(|other| one.overlaps(other)))
}

/// The most wait states before the result of the MFMA `name` can be used. It holds for the shapes in `target/`.
fn result_ready(name: &str, target: Target) -> u32 {
    let is_slow = target == Target::Gfx90a || name.ends_with("_f32") || name.ends_with("_f8f6f4");
    let passes = if name.contains("32x32") { 8 } else { 4 } << u32::from(is_slow);
    if name.ends_with("_f64") { LONGEST } else { passes + 3 + u32::from(target == Target::Gfx950) }
}

/// LLVM's `assembly` of the same code, with `waits` added.
pub(super) fn insert(assembly: &str, waits: &Waits) -> String {
    let (mut text, mut number) = (String::new(), 0);
    for line in assembly.lines() {
        let name = line.strip_prefix('\t').unwrap_or_default();
        if name.starts_with(|first: char| first.is_ascii_lowercase()) && !name.starts_with("s_nop") {
            let wait = waits.get(&number).copied().unwrap_or(0);
            // The manual gives `s_nop` four bits, and LLVM uses only three.
            (0..wait).step_by(8).for_each(|done| text += &format!("\ts_nop {}\n", (wait - done).min(8) - 1));
            number += 1;
        }
        text.extend([line, "\n"]);
    }
    text
}
