//! Which variants launches ask the compiler for.

use std::cell::RefCell;
use wave_core::compiled::Variant;
use wave_core::facts::DimFacts::{self, Exactly, MultipleOf};
use wave_core::facts::{Facts, ParamFacts};
use wave_core::ir::{Dim, Expr, Kernel, ParamInfo, Signature};
use wave_core::{Constraints, DType, Definition, Result};
use wave_runtime::{AnyTensor, Device, Emulation, Launcher, Simulator, Specialised};

thread_local! {
    static ASKED: RefCell<Vec<Facts>> = const { RefCell::new(Vec::new()) };
}

/// The process keeps its variant, as it would not keep an error. No device can load one with no code.
fn record(request: &Specialised) -> Result<Variant> {
    ASKED.with_borrow_mut(|asked| asked.push(request.facts.clone()));
    Ok(Variant {
        facts: request.facts.clone(),
        tiles: vec![32; 3],
        code: vec![],
        workspace: vec![],
        dispatches: vec![],
    })
}

/// The facts of each compilation that launching a kernel of `x[R, C]` on these views causes. `C2` has the length of
/// `C`, and tiles are 32 long unless `setting` says otherwise. A view is an offset, a shape and strides.
#[track_caller]
fn compiled_for(setting: (&str, &str), views: &[(usize, [usize; 2], [usize; 2])]) -> Vec<Facts> {
    let x = ParamInfo { name: "x".into(), dtype: DType::F16, axes: Some(vec![Dim(0), Dim(1)]), output: false };
    let (dims, equations) = (["R", "C", "C2"].map(String::from).into(), vec![(Dim(2), Expr::Len(Dim(1)))]);
    let signature = Signature { name: "kernel".into(), dims, params: vec![x], equations, assumptions: vec![] };
    let location = std::panic::Location::caller();
    let kernel = Kernel::empty(signature, location);
    let mut constraints = Constraints::new();
    for (name, value) in [("workgroup.R", "32"), ("workgroup.C", "32"), ("workgroup.C2", "32"), setting] {
        constraints.set(name, value).unwrap();
    }
    let definition = Definition::new("kernel", Ok(kernel), move |_| constraints.clone());
    let device = Device::emulator(Emulation::default());
    let memory = AnyTensor::zeros(&device, DType::F16, &[1 << 31]).unwrap();
    let simulator = Simulator { schedule: |_| unreachable!(), run: |_, _, _| unreachable!() };
    for (offset, shape, strides) in views {
        // A new launcher each time, since the code is kept by the process.
        // SAFETY: `record` makes no code.
        let launcher = unsafe { Launcher::new(definition.clone(), Constraints::new(), record, simulator) }.unwrap();
        let x = memory.strided(*offset, shape, strides).unwrap();
        let error = launcher.launch(&device, &[(&x).into()]).unwrap_err();
        assert!(error.message().contains("ELF"), "{error}");
    }
    ASKED.take()
}

fn contiguous(shapes: &[[usize; 2]]) -> Vec<(usize, [usize; 2], [usize; 2])> {
    shapes.iter().map(|&[rows, columns]| (0, [rows, columns], [columns, 1])).collect()
}

fn dims(facts: Vec<Facts>) -> Vec<Vec<DimFacts>> {
    facts.into_iter().map(|facts| facts.dims).collect()
}

#[test]
fn lengths_of_one_kind_share_their_code() {
    let shapes = [[64, 32], [96, 640], [70, 48], [3, 80], [70, 12], [1, 33]];
    assert_eq!(
        dims(compiled_for(("dynamic", ""), &contiguous(&shapes))),
        [
            [MultipleOf(32), MultipleOf(32), MultipleOf(32)],
            [MultipleOf(1), MultipleOf(16), MultipleOf(1)],
            [MultipleOf(1), MultipleOf(4), MultipleOf(1)],
            [Exactly(1), MultipleOf(1), MultipleOf(1)],
        ]
    );
}

#[test]
fn dynamic_dims_and_those_that_follow_them_show_only_alignment() {
    let shapes = [[64, 32], [1, 640], [70, 8], [3, 24], [64, 12], [5, 33]];
    assert_eq!(
        dims(compiled_for(("dynamic", "R,C"), &contiguous(&shapes))),
        [[MultipleOf(1), MultipleOf(8), MultipleOf(1)], [MultipleOf(1), MultipleOf(1), MultipleOf(1)]]
    );
}

#[test]
fn short_tiles_do_not_hide_that_rows_end_with_a_vector() {
    for (tile, columns, multiple) in [("1", 120, 8), ("1", 12, 1), ("4", 40, 8), ("12", 120, 24), ("12", 36, 12)] {
        let asked = dims(compiled_for(("workgroup.C", tile), &contiguous(&[[64, columns]])));
        assert_eq!(asked[0][1], MultipleOf(multiple), "{columns} in tiles of {tile}");
    }
}

#[test]
fn each_fact_of_a_tensor_is_observed() {
    let usual = ParamFacts { unit_axis: Some(1), aligned: true, small: true, mappable: true, positive: false };
    let cases = [
        (8, [40, 1], usual),
        (4, [32, 1], ParamFacts { aligned: false, ..usual }),
        (0, [1, 32], ParamFacts { unit_axis: Some(0), ..usual }),
        (0, [64, 2], ParamFacts { unit_axis: None, aligned: false, ..usual }),
        (0, [0, 1], ParamFacts { mappable: false, ..usual }),
        (0, [1 << 26, 1], ParamFacts { small: false, ..usual }),
    ];
    let asked = compiled_for(("dynamic", ""), &cases.map(|(offset, strides, _)| (offset, [32, 32], strides)));
    assert_eq!(asked.iter().map(|facts| facts.params[0]).collect::<Vec<_>>(), cases.map(|case| case.2));
}
