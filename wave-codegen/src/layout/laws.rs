//! What must hold of every layout, tried on random ones.

use super::blocked::blocked;
use super::waves::Waves;
use crate::program::{Dim, Layout, Point, SharedLayout};
use fastrand::Rng;
use std::collections::{HashMap, HashSet};

type Extents = Vec<(Dim, u32)>;

fn pick(random: &mut Rng, options: &[u32]) -> u32 {
    options[random.usize(..options.len())]
}

fn extents(random: &mut Rng) -> Extents {
    let sizes = [2, 3, 4, 5, 8, 12, 16, 24, 32, 40, 64, 72, 96, 128, 224];
    let mut draw = || (0..random.u32(1..=3)).map(|dim| (Dim(dim), pick(random, &sizes))).collect::<Extents>();
    std::iter::repeat_with(&mut draw).find(|extents| elements(extents) <= 2048).expect("it never ends")
}

fn elements(extents: &[(Dim, u32)]) -> u32 {
    extents.iter().map(|extent| extent.1).product()
}

/// Layouts with their tiles and their numbers of threads.
fn layouts() -> impl Iterator<Item = (Layout, Extents, u32)> {
    (0..120).map(|seed| {
        let random = &mut Rng::with_seed(seed);
        let (extents, count, wave_size) = (extents(random), pick(random, &[1, 2, 3, 4, 6]), pick(random, &[32, 64]));
        let [along, asked, loaded] = [&[1, 2, 3][..], &[1, 2, 8], &[1, 4, 16]].map(|sizes| {
            let each = (0..random.usize(..3)).map(|_| (Dim(random.u32(..3)), pick(random, sizes)));
            each.collect::<Vec<_>>()
        });
        let layout = blocked(extents.clone(), &loaded, &Waves { count, along, runs: asked }, wave_size);
        (layout, extents, count * wave_size)
    })
}

#[test]
fn every_element_is_held_equally_often_and_found_again() {
    for (layout, extents, threads) in layouts() {
        let (registers, mut holders) = (layout.registers(&extents), HashMap::new());
        let corners: Vec<_> = (0..threads).map(|thread| layout.corner(thread)).collect();
        for (register, point) in registers.points().iter().enumerate() {
            for element in corners.iter().map(|corner| corner.plus(point.steps())) {
                assert!(extents.iter().all(|(dim, extent)| element.get(*dim) < *extent), "{layout:?}");
                assert_eq!(registers.find(&element), register, "{layout:?}");
                *holders.entry(element).or_insert(0) += 1;
            }
        }
        let copies: u32 = layout.threads().filter(|digit| digit.dim.is_none()).map(|digit| digit.size).product();
        assert_eq!(holders.len() as u32, elements(&extents), "{layout:?}");
        assert!(holders.values().all(|held| *held == copies), "{layout:?}");
    }
}

#[test]
fn a_projection_holds_what_a_broadcast_needs() {
    for (layout, extents, threads) in layouts() {
        let dims: Vec<_> = extents[1..].iter().map(|extent| extent.0).collect();
        let (part, whole) = (layout.project(&dims), layout.registers(&extents));
        let (registers, points) = (part.registers(&extents[1..]), part.registers(&extents[1..]).points());
        assert_eq!(part.project(&dims), part);
        assert!((0..threads).all(|thread| part.corner(thread) == layout.corner(thread).along(&dims)), "{layout:?}");
        assert!(whole.points().iter().all(|point| points[registers.find(point)] == point.along(&dims)), "{layout:?}");
    }
}

#[test]
fn a_swizzle_keeps_elements_apart_and_runs_together() {
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let (extents, size) = (extents(random), pick(random, &[1, 2, 4, 8]));
        let swizzle_from = [vec![7], vec![random.u32(6..13)], vec![random.u32(7..10), random.u32(10..13)]];
        let usual = SharedLayout::new(extents.clone(), size);
        let crosses_rows = usual.can_cross_rows() && random.bool();
        let shared = SharedLayout { swizzle_from: swizzle_from[seed as usize % 3].clone(), crosses_rows, ..usual };
        let (mut places, minor) = (HashSet::new(), extents[0].0);
        for point in (Layout { lanes: vec![], waves: vec![], minor: None }).registers(&extents).points() {
            let (offset, step) = (shared.offset(&point), point.get(minor) % shared.run());
            let first =
                Point::default().plus(point.steps().map(|(dim, i)| (dim, if dim == minor { i - step } else { i })));
            let (place, start) = (shared.swizzle(offset), shared.swizzle(shared.offset(&first)));
            assert!(places.insert(place) && place + size <= shared.slot_bytes(), "{shared:?}");
            assert!(place == start + step * size && start.is_multiple_of(shared.run() * size), "{shared:?}");
            assert_eq!(shared.swizzle(offset + shared.period()), place + shared.period(), "{shared:?}");
        }
    }
}
