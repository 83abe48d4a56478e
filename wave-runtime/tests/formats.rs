//! Files that are damaged, or from another release.

use wave_core::compiled::{Arg, Dispatch, Mapped, Temporary, TensorMap};
use wave_core::ir::{Dim, Expr, Param};
use wave_core::{DType, Target, f16};
use wave_runtime::store::{Bundled, Contents};
use wave_runtime::{Argument, Device, Emulation, Launcher, Tensor};

const BUNDLE: &[u8] = include_bytes!("../../tests/fixtures/version-1.wave");

fn refusal(bytes: &[u8]) -> String {
    Contents::from_bytes("x.wave", bytes).err().expect("it is refused").to_string()
}

fn changed(bytes: &[u8], at: usize, change: impl Fn(u8) -> u8) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[at] = change(bytes[at]);
    bytes
}

#[test]
fn a_bad_bundle_says_what_is_wrong() {
    for (bytes, phrase) in [
        (vec![], "x.wave is not a bundle"),
        (b"\x7fELF".to_vec(), "x.wave is not a bundle"),
        (BUNDLE[..20].to_vec(), "x.wave is damaged: it ends in its header"),
        (BUNDLE[..1000].to_vec(), "x.wave is damaged: it has 1000 bytes, and should have"),
        ([BUNDLE, b"\n"].concat(), "should have"),
        (changed(BUNDLE, 5000, |byte| byte ^ 1), "its checksum is wrong"),
        (changed(BUNDLE, 8, |_| 3), "x.wave is newer than this release of wave: its format has version 3"),
    ] {
        assert!(refusal(&bytes).contains(phrase), "{}", refusal(&bytes));
    }
    (0..64).for_each(|at| drop(refusal(&changed(BUNDLE, at, |byte| !byte))));
}

fn map(tensor: Mapped) -> TensorMap {
    TensorMap { tensor, axes: vec![(1, 8), (0, 8)], swizzle: 0, cut: None }
}

/// Gives the kernel one temporary buffer, and a map of a tensor with so many `rows`.
fn map_a_temporary(kernel: &mut Bundled, buffer: u32, rows: Expr) {
    let axes = vec![(rows, Expr::int(8)), (Expr::int(8), Expr::int(1))];
    let variant = &mut kernel.targets[0].1[0];
    variant.workspace = vec![Expr::int(256)];
    let temporary = Temporary { buffer, dtype: DType::F32, axes };
    variant.dispatches[0].args.push(Arg::TensorMap(map(Mapped::Temporary(temporary))));
}

#[test]
fn a_bundle_has_no_later_version_than_it_needs() {
    let mut contents = Contents::from_bytes("", BUNDLE).unwrap();
    assert_eq!(contents.to_bytes()[8], 1);
    contents.merge(Contents::from_bytes("", include_bytes!("../../tests/fixtures/version-2.wave")).unwrap()).unwrap();
    assert_eq!(contents.to_bytes()[8], 2);
}

#[test]
fn a_plan_that_points_at_nothing_is_refused() {
    let faults: [fn(&mut Bundled); 7] = [
        |kernel| kernel.signature.dims.truncate(1),
        |kernel| kernel.targets[0].1[0].dispatches[0].args.push(Arg::Pointer(Param(2))),
        |kernel| kernel.targets[0].1[0].dispatches[0].args.push(Arg::Workspace(0)),
        |kernel| kernel.targets[0].1[0].dispatches[0].workgroups = Expr::Len(Dim(99)),
        |kernel| {
            let map = TensorMap { cut: Some(0), ..map(Mapped::Argument(Param(0))) };
            kernel.targets[0].1[0].dispatches[0].args.push(Arg::TensorMap(map));
        },
        |kernel| map_a_temporary(kernel, 1, Expr::int(8)),
        |kernel| map_a_temporary(kernel, 0, Expr::Len(Dim(99))),
    ];
    for fault in faults {
        let mut contents = Contents::from_bytes("", BUNDLE).unwrap();
        fault(contents.kernels.get_mut("product").unwrap());
        assert!(refusal(&contents.to_bytes()).contains("the launch plan of `product` makes no sense"));
    }
}

#[test]
fn a_plan_that_lies_harms_no_memory_in_the_emulator() {
    let swap_outputs: fn(&mut Dispatch) = |dispatch| {
        let outputs = dispatch.args.iter_mut().filter(|arg| **arg == Arg::Pointer(Param(3)));
        outputs.for_each(|arg| *arg = Arg::Pointer(Param(0)));
    };
    for (lie, phrase) in [
        (swap_outputs, "out-of-bounds"),
        (|dispatch| dispatch.args.truncate(1), "its arguments take"),
        (|dispatch| dispatch.threads = 4096, "4096 work-items"),
        (|dispatch| dispatch.shared_bytes = u32::MAX, "dynamic LDS"),
    ] {
        let mut kernel = Contents::from_bytes("", BUNDLE).unwrap().kernels.remove("product").unwrap();
        lie(&mut kernel.targets.iter_mut().find(|entry| entry.0 == Target::Gfx942).unwrap().1[0].dispatches[0]);
        let device = Device::emulator(Emulation::default());
        let a = Tensor::from_slice(&device, &[8, 8], &[f16::ONE; 64]).unwrap();
        let mut c = Tensor::<f32>::zeros(&device, &[8, 8]).unwrap();
        // SAFETY: the emulator checks each access.
        let launcher = unsafe { Launcher::bundled(kernel) };
        let outcome = launcher.launch(&device, &[(&a).into(), (&a).into(), Argument::scalar(1f32), (&mut c).into()]);
        assert!(format!("{outcome:?}").contains(phrase), "{outcome:?}");
        assert_eq!(a.to_vec().unwrap(), [f16::ONE; 64]);
    }
}
