//! Products, and the registers that an asynchronous one keeps to itself until it is waited for.

use super::Cluster;
use super::races::{Completion, Footprint};
use super::registers::{Tile, numbering};
use super::shared::offsets_along;
use crate::program::{Kind, Op, ProductPlan, Value};
use std::rc::Rc;
use wave_core::{DType, Literal, Result};

const IN_FLIGHT: &str = "a product in flight";

/// An asynchronous product that has not been waited for.
pub(super) struct Running<'p> {
    op: &'p Op,
    done: Completion,
}

/// What one wave needs of an input: some of its *lines*, each of which runs along all the contracted dims.
pub(super) struct Input {
    /// The line for each element of the result.
    lines: Vec<usize>,
    /// Each element of each line: its offset in the slot, or its place among the wave's registers.
    places: Vec<u32>,
    footprint: Option<Footprint>,
}

impl<'p> Cluster<'p, '_, '_, '_> {
    /// Sums floats as `f64`, and rounds once.
    pub(super) fn product(&mut self, op: &'p Op, plan: &ProductPlan) -> Result<Tile> {
        let (program, site) = (self.program, (op.id, self.me().wave));
        if !self.tables.inputs.contains_key(&site) {
            let inputs = Rc::new([self.input(op, plan, 0)?, self.input(op, plan, 1)?]);
            self.tables.inputs.insert(site, inputs);
        }
        let (inputs, held) = (self.tables.inputs[&site].clone(), self.held(op.result()));
        let done = if plan.is_asynchronous() { Completion::default() } else { Completion::at(self.now()) };
        let mut fetch = |side: usize| -> Result<Vec<u64>> {
            let (value, Input { places, footprint, .. }) = (op.operands[side], &inputs[side]);
            let Some(footprint) = footprint else {
                let bits = &self.tile(value).bits;
                return Ok(places.iter().map(|place| bits[*place as usize]).collect());
            };
            self.read_slot(op, value, places, footprint, done.clone())
        };
        let (sides, start) = ([fetch(0)?, fetch(1)?], self.spread(op.operands[2], &held).bits);
        let (input, dtype, depth) =
            (plan.instruction.input, plan.instruction.acc, program.elements(&plan.depth) as usize);
        let terms = start.iter().zip(inputs[0].lines.iter().zip(&inputs[1].lines));
        let terms = terms.map(|(&bits, (row, column))| (Literal { dtype, bits }, row * depth, column * depth));
        let sums: Vec<_> = if dtype.is_float() {
            let [left, right] = sides.map(|side| decode(input, &side, Literal::to_f64));
            let sum = |(start, row, column): (Literal, _, _)| {
                Literal::from_f64(dtype, start.to_f64() + dot(&left[row..][..depth], &right[column..][..depth])).bits
            };
            terms.map(sum).collect()
        } else {
            let [left, right] = sides.map(|side| decode(input, &side, Literal::to_i64));
            let sum = |(start, row, column): (Literal, _, _)| {
                let products = left[row..][..depth].iter().zip(&right[column..]).map(|(a, b)| a.wrapping_mul(*b));
                Literal::from_i64(dtype, products.fold(start.to_i64(), i64::wrapping_add)).bits
            };
            terms.map(sum).collect()
        };
        let product = plan.is_asynchronous().then_some(done);
        self.me_mut().products.extend(product.clone().map(|done| Running { op, done }));
        Ok(Tile { bits: sums.into(), product })
    }

    fn input(&mut self, op: &Op, plan: &ProductPlan, side: usize) -> Result<Input> {
        let (program, value, wave) = (self.program, op.operands[side], self.me().wave);
        let mut dims = plan.depth.clone();
        dims.extend(program.shape(value).iter().filter(|dim| !plan.depth.contains(dim)));
        let shared = program.buffer(value).map(|buffer| &program.buffers[buffer].layout);
        // The place of every element of the input, numbered along `dims`.
        let everywhere: Vec<_> = if let Some(layout) = shared {
            let offsets = dims.iter().fold(vec![0], |faster, dim| {
                let along = offsets_along(layout, *dim).into_iter();
                along.flat_map(|step| faster.iter().map(move |offset| offset + step)).collect()
            });
            offsets.into_iter().map(|offset| layout.swizzle(offset)).collect()
        } else {
            let (held, mut places) = (self.held(value), vec![0; program.elements(&dims) as usize]);
            if !held.layout.has_threads_of(&[&plan.left, &plan.right][side].project(program.shape(value))) {
                return Err(self.blame("a wrong layout", op, "does not hold an input as the instruction takes it"));
            }
            let numbers = held.weighted(wave, &numbering(program, &dims));
            numbers.into_iter().zip(0..).for_each(|(number, place)| places[number as usize] = place);
            places
        };
        let depth = program.elements(&plan.depth) as usize;
        let (mut found, mut places) = (vec![None; everywhere.len() / depth], Vec::new());
        let wanted = self.held(op.result()).weighted(wave, &numbering(program, &dims[plan.depth.len()..]));
        let lines = wanted.into_iter().map(|line| {
            *found[line as usize].get_or_insert_with(|| {
                places.extend(&everywhere[line as usize * depth..][..depth]);
                places.len() / depth - 1
            })
        });
        let lines = lines.collect();
        let footprint =
            shared.map(|layout| Footprint::of(places.iter().copied(), layout.element_bytes, layout.slot_bytes()));
        Ok(Input { lines, places, footprint })
    }

    pub(super) fn product_wait(&mut self, op: &Op, pending: u32) -> Result<()> {
        let (now, products) = (self.now(), &mut self.me_mut().products);
        let mut ends = (0..products.len()).rev().filter(|at| !products[*at].op.joins_next());
        let ended = ends.nth(pending as usize).map_or(0, |last| last + 1);
        products.drain(..ended).for_each(|product| product.done.finish(now));
        let mut tiles = self.tiles(&op.operands);
        if tiles.iter_mut().filter_map(|tile| tile.product.take()).any(|done| !done.is_finished()) {
            return Err(self.blame(IN_FLIGHT, op, "takes the result of a product that this wait leaves running"));
        }
        self.define(op, &op.results, tiles)
    }

    /// The result of a product in flight may only be carried, waited for, or added to by the next such product.
    pub(super) fn check_operands_are_ready(&self, op: &Op) -> Result<()> {
        let used = match &op.kind {
            Kind::ProductWait(_) => &[],
            Kind::Loop => op.control(),
            Kind::Product(plan) if plan.is_asynchronous() => &op.operands[..2],
            _ => &op.operands[..],
        };
        match used.iter().any(|value| self.tile(*value).product.is_some()) {
            true => Err(self.blame(IN_FLIGHT, op, "uses the result of a product without waiting for it")),
            false => Ok(()),
        }
    }

    /// A value has the same registers in every step, so the next step's must wait for the products that read them.
    pub(super) fn check_registers_are_free(&self, op: &Op, value: Value) -> Result<()> {
        let reads = |product: &&Running| product.op.operands[0] == value && self.program.buffer(value).is_none();
        let Some(product) = self.me().products.iter().find(reads) else { return Ok(()) };
        let label = format!("the product is at {}", product.op.location);
        Err(self.blame(IN_FLIGHT, op, "overwrites registers that a product may still be reading").label(label))
    }
}

fn decode<T>(dtype: DType, bits: &[u64], value: impl Fn(Literal) -> T) -> Vec<T> {
    bits.iter().map(|&bits| value(Literal { dtype, bits })).collect()
}

/// Most of a run is spent here, and patterns need no calls even in a build that is not optimised.
fn dot(mut a: &[f64], mut b: &[f64]) -> f64 {
    let mut sum = 0.0;
    while let ([a0, a1, a2, a3, a_rest @ ..], [b0, b1, b2, b3, b_rest @ ..]) = (a, b) {
        sum += *a0 * *b0 + *a1 * *b1 + (*a2 * *b2 + *a3 * *b3);
        (a, b) = (a_rest, b_rest);
    }
    a.iter().zip(b).fold(sum, |sum, (a, b)| sum + a * b)
}
