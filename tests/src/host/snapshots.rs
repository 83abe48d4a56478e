//! The IR and the MLIR of the two main kernels, at tile sizes small enough to read; an outline of the schedule of
//! every kernel of the library and of the benchmark; and a launch plan's format.
//!
//! `INSTA_UPDATE=always` rewrites them; read the difference before committing it.

use super::repository;
use crate::Outcome;
use crate::device::Check;
use libtest_mimic::Trial;
use serde_json::Value;
use wave::{AnyKernel, Target};

const ONE_WAVE: &str = "waves.M=1 waves.N=1 mma=F32_16x16x16_F16 stages=1 persistent=false cluster.M=1";
const KERNELS: [(&str, &str); 2] = [
    ("gemm", "M=32 N=32 K=64 workgroup.M=16 workgroup.N=16 tiling.K=32"),
    ("vanilla_attention", "B=2 M=32 N=16 K1=16 K2=32 workgroup.M=16 workgroup.N=16 tiling.K2=16"),
];

/// One warpgroup with its producer.
const HOPPER: [(&str, &str); 2] = [
    ("gemm", "M=64 N=16 K=64 workgroup.M=64 workgroup.N=16 tiling.K=16 stages=2 watchdog=false"),
    ("vanilla_attention", "B=2 M=64 N=16 K1=16 K2=64 workgroup.M=64 tiling.K2=16 stages=2 watchdog=false"),
];
/// How the operations that make up a schedule begin.
const SCHEDULED: &[&str] =
    &["Roles", "Loop", "Product", "Ring", "Turn", "Barrier", "Copy", "Load", "Store", "Add to", "AddBulk", "Max to"];

pub fn all() -> Vec<Trial> {
    let mut trials = Vec::new();
    for (name, settings) in KERNELS {
        let kernel =
            move || Check::new(format!("{name} {settings} {ONE_WAVE}")).recipe(Target::Gfx942)?.ahead_of_time();
        let mut add = |suffix: &str, text: Box<dyn Fn(AnyKernel) -> wave::Result<String> + Send>| {
            let snapshot = format!("{name}_{suffix}");
            let trial = Trial::test(format!("snapshot::{snapshot}"), move || compare(&snapshot, &text(kernel()?)?));
            trials.push(trial.with_ignored_flag(repository().is_none()));
        };
        add("ir", Box::new(|kernel| kernel.ir()));
        for target in [Target::Gfx942, Target::Sm80] {
            add(target.name(), Box::new(move |kernel| Ok(kernel.compile(target)?.mlir().to_owned())));
        }
    }
    for (name, settings) in HOPPER {
        let test = move || {
            let kernel = Check::new(format!("{name} {settings}")).recipe(Target::Sm90a)?.ahead_of_time()?;
            compare(&format!("{name}_sm_90a"), kernel.compile(Target::Sm90a)?.mlir())
        };
        trials.push(Trial::test(format!("snapshot::{name}_sm_90a"), test).with_ignored_flag(repository().is_none()));
    }
    type Kernels = fn(Target) -> Outcome<Vec<AnyKernel>>;
    let users: Kernels = |_| Ok(user_kernels::cases().iter().map(user_kernels::Case::sized).collect());
    for (name, kernels, target) in [
        ("library", library as Kernels, Target::Gfx942),
        ("library", library, Target::Sm90a),
        ("users", users, Target::Sm90a),
        ("attention", attention, Target::Gfx942),
        ("attention", attention, Target::Sm90a),
    ] {
        let snapshot = format!("schedules_{name}_{target}");
        let trial = Trial::test(format!("snapshot::{snapshot}"), move || {
            compare(&snapshot, &outlines(&kernels(target)?, target)?)
        });
        trials.push(trial.with_ignored_flag(repository().is_none()));
    }
    let plan = || {
        let kernel = Check::new("softmax C=64").recipe(Target::Gfx942)?.ahead_of_time()?;
        compare("launch_plan", &kernel.compile(Target::Gfx942)?.plan())
    };
    trials.push(Trial::test("snapshot::launch_plan", plan).with_ignored_flag(repository().is_none()));
    trials.push(Trial::test("snapshot::launch_plan_2", mapped_temporary).with_ignored_flag(repository().is_none()));
    trials
}

/// All that version 2 of launch plans adds.
fn mapped_temporary() -> Outcome {
    let recipe = Check::new("attention B=1 H=2 HKV=2 M=256 N=256 D=64 DV=64 backward=k").recipe(Target::Sm90a)?;
    let plan: Value = serde_json::from_str(&recipe.ahead_of_time()?.compile(Target::Sm90a)?.plan())?;
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let mut args = items(&plan["dispatches"]).into_iter().flat_map(|dispatch| items(&dispatch["args"]));
    let map = args.find(|arg| arg["TensorMap"]["param"].is_object()).ok_or("no temporary has a map")?;
    compare("launch_plan_2", &format!("version {}\n{map}", plan["version"]))
}

/// Both passes at the benchmarks' lengths, for which the cost model may choose other tiles than for any lengths.
fn attention(target: Target) -> Outcome<Vec<AnyKernel>> {
    let forms = [
        "",
        "causal=top_left",
        "backward=q,k,v",
        "causal=top_left backward=q,k,v",
        "backward=q,k,v deterministic=true",
    ];
    let line = |form| format!("attention B=4 H=16 HKV=16 M=4096 N=4096 D=128 DV=128 {form}");
    forms.into_iter().map(|form| Ok(Check::new(line(form)).recipe(target)?.ahead_of_time()?)).collect()
}

/// Each kernel of the library, for any lengths but those of a head.
fn library(target: Target) -> Outcome<Vec<AnyKernel>> {
    let each = wave_kernels::registry::ALL.iter().map(|entry| {
        let sizes = match entry.name {
            "vanilla_attention" => "K1=128 N=128",
            "paged_attention" | "paged_prefill" => "D=128 DV=128 H=32 HKV=8",
            "mla_decode" => "D=576 DV=512 H=128",
            "gated_delta_rule" => "D=128 DV=128",
            name if name.ends_with("attention") => "D=128 DV=128",
            _ => "",
        };
        Ok(Check::new(format!("{} {sizes}", entry.name).trim()).recipe(target)?.ahead_of_time()?)
    });
    each.collect()
}

/// Each program's heading and rings, and then its loops, transfers, products and waits, with a line for each block.
fn outlines(kernels: &[AnyKernel], target: Target) -> Outcome<String> {
    let mut text = String::new();
    for kernel in kernels {
        let compiled = kernel.compile(target)?;
        let mut block = None;
        for line in compiled.stages().filter(|(stage, _)| *stage == "schedule").flat_map(|(_, text)| text.lines()) {
            let (own, indent) = (line.trim_start(), line.len() - line.trim_start().len());
            let operation = own.split_once(" = ").map_or(own, |(_, operation)| operation);
            let title = operation.split("(%").next().and_then(|title| title.split("()").next()).unwrap_or_default();
            if ["program", "ring", "loop:"].iter().any(|heading| own.starts_with(heading)) {
                text += &format!("{}\n{line}", if indent == 0 { "\n" } else { "" });
                block = None;
            } else if SCHEDULED.iter().any(|start| title.starts_with(start)) {
                let before =
                    if block.replace(indent) == Some(indent) { "; ".into() } else { format!("\n{:indent$}", "") };
                text += &format!("{before}{}", title.trim_end_matches(" { global: false }"));
            }
        }
    }
    Ok(text.trim_start().into())
}

fn compare(name: &str, text: &str) -> Outcome {
    insta::with_settings!({ snapshot_path => "../../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
    Ok(())
}
