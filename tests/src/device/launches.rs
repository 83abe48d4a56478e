//! What a launch checks, and what it may remember.

use super::numbers::{expect, poisoned, small, tensor};
use crate::{Case, Outcome, cases, ensure, refused};
use wave::prelude::*;
use wave::{Argument, Emulation};

dims!(R, C, H, G, GROUPS, FREE);

pub fn all() -> Vec<Case> {
    let mut all = cases![
        sizes_that_disagree,
        factored_dims,
        assumptions,
        overlaps,
        wrong_arguments,
        one_kernel_many_layouts,
        a_change_compiles_anew,
        inputs_dropped_at_once,
        many_threads,
        threads_with_views_of_one_tensor,
    ];
    all.extend(cases![code_dropped_at_once].into_iter().map(Case::precompiled));
    all.extend(cases![too_many_workgroups, compiled_for_another_target].into_iter().map(Case::compiled_only));
    all
}

#[wave]
fn scale(x: &Memory<(R, C), f32>, by: f32, out: &mut Memory<(R, C), f32>) {
    write(read(x) * by, out);
}

fn zeros(device: &Device, shape: &[usize]) -> wave::Result<Tensor<f32>> {
    Tensor::zeros(device, shape)
}

fn sizes_that_disagree(device: &Device) -> Outcome {
    let (x, mut out) = (zeros(device, &[4, 5])?, zeros(device, &[4, 6])?);
    refused(scale().launch(device, (&x, 1.0, &mut out)), &["`C` is 5 in `x` [4, 5], but 6 in `out` [4, 6]"])?;
    refused(scale().launch(device, (&x.select(0, 0)?, 1.0, &mut out)), &["`x`", "[R, C]", "[5]"])?;
    let fixed = scale().with(Constraints::new().size(C, 8));
    refused(fixed.launch(device, (&x, 1.0, &mut out.slice(1, 0..5)?)), &["`C` is 5 in `x`", "8 as fixed"])?;
    let long = zeros(device, &[1, 1])?.broadcast(&[1 << 31, 1])?;
    refused(scale().launch(device, (&long, 1.0, &mut out)), &["`R` is 2147483648 in `x`", "2147483647"])?;

    #[wave]
    fn unsized_dim(out: &mut Memory<(), i32>) {
        write(sum(index(FREE), FREE), out);
    }
    let mut out = poisoned(device, &[])?;
    refused(unsized_dim().launch(device, (&mut out,)), &["length of `FREE`", "size(FREE = ..)"])?;
    unsized_dim().with(Constraints::new().size(FREE, 5)).launch(device, (&mut out,))?;
    expect("out", &out, [10.0])
}

fn factored_dims(device: &Device) -> Outcome {
    #[wave]
    fn group_sums(x: &Memory<(H,), f32>, out: &mut Memory<(GROUPS,), f32>) {
        write(sum(read(x.split(H, (GROUPS, G))), G), out);
    }
    let (values, kernel) = (small(12, 1), group_sums());
    let x = tensor(device, &[12], &values)?;
    for groups in [3, 4] {
        let mut out = poisoned(device, &[groups])?;
        kernel.launch(device, (&x, &mut out))?;
        expect("out", &out, values.chunks(12 / groups).map(|group| group.iter().sum()))?;
    }
    kernel.launch(device, (&zeros(device, &[0])?, &mut zeros(device, &[0])?))?;
    refused(kernel.launch(device, (&x, &mut zeros(device, &[0])?)), &["no whole `G`"])?;
    refused(kernel.launch(device, (&x, &mut zeros(device, &[5])?)), &["no whole `G`", "12 in `x`", "5 in `out`"])
}

/// A scalar is checked on every launch, also when the shapes are known.
fn assumptions(device: &Device) -> Outcome {
    #[wave(workgroup(C = 16))]
    fn fill(value: i32, out: &mut Memory<(C,), i32>) {
        assume(len(C).gt(4 * tile_size(C)));
        assume(value.lt(len(C)));
        write(value, out);
    }
    let (kernel, mut out) = (fill(), poisoned(device, &[65])?);
    refused(kernel.launch(device, (1, &mut out.slice(0, 0..64)?)), &["C = 64", "tile(C) = 16", "launches.rs"])?;
    kernel.launch(device, (64, &mut out))?;
    refused(kernel.launch(device, (65, &mut out)), &["`value < C`", "value = 65"])?;
    expect("out", &out, [64.0; 65])
}

fn overlaps(device: &Device) -> Outcome {
    let (memory, kernel) = (tensor::<f32>(device, &[4, 2], &[1.0; 8])?, scale());
    let rows = |range| memory.slice(0, range);
    kernel.launch(device, (&rows(0..2)?, 2.0, &mut rows(2..4)?))?;
    refused(kernel.launch(device, (&rows(0..2)?, 3.0, &mut rows(1..3)?)), &["`out` overlaps `x`"])?;
    refused(kernel.launch(device, (&rows(0..2)?, 3.0, &mut rows(3..4)?.broadcast(&[2, 2])?)), &["overlaps itself"])?;
    refused(
        kernel.launch(device, (&rows(0..2)?, 3.0, &mut memory.strided(4, &[2, 2], &[1, 1])?)),
        &["overlaps itself"],
    )?;

    #[wave]
    fn two_outputs(first: &mut Memory<(R, C), f32>, second: &mut Memory<(R, C), f32>) {
        write(3.0, first);
        write(4.0, second);
    }
    refused(two_outputs().launch(device, (&mut rows(0..2)?, &mut rows(1..3)?)), &["`first` overlaps `second`"])?;
    expect("the memory", &memory, [1.0, 1.0, 1.0, 1.0, 2.0, 2.0, 2.0, 2.0])
}

fn wrong_arguments(device: &Device) -> Outcome {
    let other = if device.name() == "emulator" { Device::reference() } else { Device::emulator(Emulation::default()) };
    let (x, mut out, kernel) = (zeros(device, &[2, 2])?, zeros(device, &[2, 2])?, scale().erased());
    refused(
        scale().launch(device, (&zeros(&other, &[2, 2])?, 1.0, &mut out)),
        &["`x`", &device.name(), &other.name()],
    )?;
    let (half, one) = (Tensor::<f16>::zeros(device, &[2, 2])?, || Argument::scalar(1f32));
    refused(kernel.launch(device, &[(&x).into()]), &["takes 3 arguments", "x, by, out"])?;
    refused(
        kernel.launch(device, &[(&half).into(), one(), (&mut out).into()]),
        &["`x`", "must be f32, and it is f16"],
    )?;
    refused(kernel.launch(device, &[(&x).into(), Argument::scalar(1f64), (&mut out).into()]), &["`by`", "f64"])?;
    refused(kernel.launch(device, &[(&x).into(), (&x).into(), (&mut out).into()]), &["`by`", "must be a scalar"])?;
    refused(kernel.launch(device, &[(&x).into(), one(), (&out).into()]), &["`out`", "must be an output"])
}

/// Launches with one shape differ in strides, alignment, address and sign, and none may take another's plan.
fn one_kernel_many_layouts(device: &Device) -> Outcome {
    let (values, kernel) = (small(600, 1), scale());
    let memory = tensor::<f32>(device, &[600], &values)?;
    for (offset, strides, by) in [
        (0, [16, 1], 2.0),
        (1, [16, 1], 2.0),
        (4, [16, 1], 3.0),
        (0, [1, 16], 2.0),
        (0, [33, 2], -1.0),
        (0, [0, 1], 2.0),
    ] {
        let mut out = poisoned(device, &[16, 16])?;
        kernel.launch(device, (&memory.strided(offset, &[16, 16], &strides)?, by, &mut out))?;
        let value = |i: usize| values[offset + i / 16 * strides[0] + i % 16 * strides[1]] * f64::from(by);
        expect(&format!("offset {offset}, strides {strides:?}"), &out, (0..256).map(value))?;
    }
    Ok(())
}

fn a_change_compiles_anew(device: &Device) -> Outcome {
    #[wave]
    fn fill(#[config] constant: i32, out: &mut Memory<(C,), i32>) {
        write(tile_size(C) + constant, out);
    }
    for (constant, tile) in [(1, 64), (2, 64), (2, 128), (1, 64)] {
        let mut out = poisoned(device, &[3])?;
        fill(constant).with(Constraints::new().workgroup(C, tile)).launch(device, (&mut out,))?;
        expect("out", &out, [f64::from(constant) + f64::from(tile); 3])?;
    }

    #[wave]
    fn apply(#[config] helper: fn(Register<(C,), i32>) -> Register<(C,), i32>, out: &mut Memory<(C,), i32>) {
        write(helper(index(C)), out);
    }
    for (kernel, expected) in [(apply(|i| i + 2), [2.0, 3.0]), (apply(|i| i * 2), [0.0, 2.0])] {
        let mut out = poisoned(device, &[2])?;
        kernel.launch(device, (&mut out,))?;
        expect("out", &out, expected)?;
    }
    Ok(())
}

fn inputs_dropped_at_once(device: &Device) -> Outcome {
    let (values, mut out) = (small(64 * 512, 1), poisoned(device, &[64, 512])?);
    scale().launch(device, (&tensor(device, &[64, 512], &values)?, 2.0, &mut out))?;
    let _in_its_place = poisoned::<f32>(device, &[64, 512])?;
    expect("out", &out, values.iter().map(|value| value * 2.0))
}

/// Nothing else holds the code, or the first launch's output.
fn code_dropped_at_once(device: &Device) -> Outcome {
    let (x, mut out) = (tensor::<f32>(device, &[4, 4], &[1.0; 16])?, poisoned::<f32>(device, &[4, 4])?);
    let compiled = scale().compile(device.target())?;
    let launch =
        |out: &mut Tensor<f32>| compiled.kernel().launch(device, &[(&x).into(), Argument::scalar(2f32), out.into()]);
    launch(&mut zeros(device, &[4, 4])?)?;
    launch(&mut out)?;
    expect("out", &out, [2.0; 16])
}

/// Views let safe code write a tensor while another thread reads it, and each must see the other's work whole.
fn threads_with_views_of_one_tensor(device: &Device) -> Outcome {
    let (x, out, kernel) =
        (tensor::<f32>(device, &[], &[1.0])?.broadcast(&[64, 512])?, zeros(device, &[64, 512])?, scale());
    let mut view = out.slice(0, 0..64)?;
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (1..8).try_for_each(|i| kernel.launch(device, (&x, i as f32, &mut view))));
        while !writer.is_finished() {
            let seen = out.to_vec()?;
            ensure!(seen.iter().all(|value| *value == seen[0]), "a launch was seen half done");
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        Ok(writer.join().map_err(|_| "the writer panicked")??)
    })
}

/// The threads share a kernel and an input, and write to rows of one tensor.
fn many_threads(device: &Device) -> Outcome {
    let (values, kernel) = (small(3 * 100, 1), scale());
    let (x, out) = (tensor(device, &[3, 100], &values)?, poisoned::<f32>(device, &[8, 3, 100])?);
    let launch = |i: usize| (0..4).try_for_each(|_| kernel.launch(device, (&x, i as f32, &mut out.select(0, i)?)));
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        (0..8)
            .map(|i| scope.spawn(move || launch(i)))
            .collect::<Vec<_>>()
            .into_iter()
            .map(|thread| thread.join())
            .collect()
    });
    ensure!(outcomes.iter().all(|outcome| matches!(outcome, Ok(Ok(())))), "{outcomes:?}");
    expect("out", &out, (0..8).flat_map(|i| values.iter().map(move |value| value * f64::from(i))))
}

fn too_many_workgroups(device: &Device) -> Outcome {
    #[wave(workgroup(R = 1, C = 1))]
    fn count(x: &Memory<(R, C), i32>, out: &mut Memory<(), i32>) {
        atomic_add(read(x), out.view((R, C), ()));
    }
    let (one, mut out) = (Tensor::zeros(device, &[])?, Tensor::zeros(device, &[])?);
    refused(
        count().launch(device, (&one.broadcast(&[1 << 16, 1 << 16])?, &mut out)),
        &["4294967296 workgroups", "2147483647"],
    )?;
    if device.target() == Target::Gfx942 {
        refused(count().launch(device, (&one.broadcast(&[1 << 13, 1 << 13])?, &mut out)), &["2³² threads"])?;
    }
    Ok(())
}

fn compiled_for_another_target(device: &Device) -> Outcome {
    let other = if device.target() == Target::Gfx942 { Target::Sm80 } else { Target::Gfx942 };
    let (x, mut out) = (zeros(device, &[4, 4])?, zeros(device, &[4, 4])?);
    let launch =
        scale().compile(other)?.kernel().launch(device, &[(&x).into(), Argument::scalar(1f32), (&mut out).into()]);
    refused(launch, &[&format!("compiled for {other}"), &device.name()])
}
