//! Small modules through the whole back end, and the linker against `ld.lld`.

use super::*;
use object::{Object, ObjectSection, ObjectSymbol};
use std::path::Path;
use std::process::Command;

const AMD: &str = r#"
llvm.mlir.global external @shared() {addr_space = 3 : i32, alignment = 16 : i64} : !llvm.array<0 x i8>
llvm.func @product(%a: !llvm.ptr<1>, %n: i32) attributes {rocdl.kernel} {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %start = arith.constant dense<0.0> : vector<4xf32>
  %lane = rocdl.workitem.id.x : i32
  %slot = llvm.alloca %one x i32 : (i32) -> !llvm.ptr
  llvm.store %lane, %slot : i32, !llvm.ptr
  %index = llvm.load %slot : !llvm.ptr -> i32
  %at = llvm.getelementptr %a[%index] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, vector<4xf32>
  %x = llvm.load %at : !llvm.ptr<1> -> vector<4xf16>
  %lds = llvm.mlir.addressof @shared : !llvm.ptr<3>
  llvm.store %x, %lds : vector<4xf16>, !llvm.ptr<3>
  %sum = scf.for %i = %zero to %n step %one iter_args(%acc = %start) -> vector<4xf32> : i32 {
    %next = amdgpu.mfma 16x16x16 %x * %x + %acc blgp = none : vector<4xf16>, vector<4xf16>, vector<4xf32> loc("src/helper.rs":41:9)
    scf.yield %next : vector<4xf32>
  }
  llvm.store %sum, %at : vector<4xf32>, !llvm.ptr<1>
  llvm.return
} loc("src/user.rs":7:1)
llvm.func @second() attributes {rocdl.kernel} { llvm.return }
"#;

const NVIDIA: &str = r#"
llvm.mlir.global external @shared() {addr_space = 3 : i32, alignment = 16 : i64} : !llvm.array<0 x i8>
llvm.func @spread(%x: f32) attributes {nvvm.kernel} {
  %lane = nvvm.read.ptx.sreg.tid.x : i32
  %base = llvm.mlir.addressof @shared : !llvm.ptr<3>
  %at = llvm.getelementptr %base[%lane] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, f32
  %v = vector.broadcast %x : f32 to vector<1xf32>
  llvm.store %v, %at : vector<1xf32>, !llvm.ptr<3>
  llvm.return
}
"#;

fn lowered<T>(source: &str, target: Target, then: impl FnOnce(&Module) -> Result<T>) -> Result<T> {
    let context = context();
    let mut module = Module::parse(&context, source).expect("the test's MLIR parses");
    lower(&context, &mut module, target)?;
    then(&module)
}

fn generate(module: &Module, form: Form) -> Result<Vec<u8>> {
    Ok(llvm::generate(Source::Mlir(module, &Pressure::default()), form, &GFX942)?.code)
}

fn compile(source: &str, target: Target) -> Result<Vec<u8>> {
    lowered(source, target, |module| Ok(assemble(module, target, &[])?.code))
}

/// Runs one of LLVM's programs, which must succeed with no warning.
fn tool(name: &str, arguments: &[&str], folder: &Path) -> String {
    let program = Path::new(env!("MLIR_SYS_220_PREFIX")).join("bin").join(name);
    let output = Command::new(program).args(arguments).current_dir(folder).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn ptx_has_its_version_and_short_shared_pointers() {
    for (target, header) in
        [(Target::Sm80, ".version 7.8\n.target sm_80"), (Target::Sm90a, ".version 8.3\n.target sm_90a")]
    {
        let ptx = String::from_utf8(compile(NVIDIA, target).unwrap()).unwrap();
        assert!(ptx.contains(header) && ptx.contains(".entry spread(") && !ptx.contains("%rd"), "{ptx}");
    }
}

#[test]
fn code_object_agrees_with_lld() {
    let object = lowered(AMD, Target::Gfx942, |module| generate(module, Form::Object)).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    std::fs::write(folder.join("in.o"), &object).unwrap();
    std::fs::write(folder.join("ours"), link::link(&object).unwrap()).unwrap();
    tool("ld.lld", &["-shared", "in.o", "-o", "lld"], folder);

    let [ours, lld] = ["ours", "lld"].map(|name| {
        let bytes = std::fs::read(folder.join(name)).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let section = |name| file.section_by_name(name).unwrap();
        let address = |name: &str| file.dynamic_symbols().find(|s| s.name() == Ok(name)).unwrap().address();
        let descriptors = ["product", "second"].map(|kernel| {
            let at = address(&format!("{kernel}.kd"));
            let mut descriptor = section(".rodata").data_range(at, 64).unwrap().unwrap().to_vec();
            let entry = i64::from_le_bytes(descriptor.drain(16..24).as_slice().try_into().unwrap());
            assert_eq!((at % 64, address(kernel) % 256, at.wrapping_add_signed(entry)), (0, 0, address(kernel)));
            descriptor
        });
        let defined = file.dynamic_symbols().filter(|symbol| symbol.is_definition());
        let mut symbols: Vec<_> = defined.map(|s| (s.name().unwrap().to_owned(), s.size(), s.kind() as u8)).collect();
        symbols.sort();
        let contents = [".text", ".note"].map(|name| section(name).data().unwrap().to_vec());
        (bytes[..20].to_vec(), file.flags(), descriptors, symbols, contents)
    });
    assert_eq!(ours, lld);

    let tables = tool("llvm-readelf", &["--all", "--hash-symbols", "ours"], folder);
    assert!(tables.contains("ABI Version:                       3"), "code object v5 is ABI version 3:\n{tables}");
    assert!(tables.contains("There are no relocations") && tables.matches(" UND ").count() == 2, "{tables}");
    assert!(tables.contains(".private_segment_fixed_size: 0") && !tables.contains("hidden_"), "{tables}");
    let lines = tool("llvm-objdump", &["-d", "--line-numbers", "ours"], folder);
    let before_mfma = &lines[..lines.find("v_mfma_f32_16x16x16_f16").expect(&lines)];
    assert!(before_mfma.lines().rfind(|line| line.starts_with("; ")).unwrap().ends_with("src/helper.rs:41"), "{lines}");
}

#[test]
fn assembly_gives_the_same_code_object() {
    let folder = tempfile::tempdir().unwrap();
    let [direct, through_text] = [Form::Object, Form::Text].map(|form| {
        let made = lowered(AMD, Target::Gfx942, |module| generate(module, form)).unwrap();
        let object = match form {
            Form::Object => made,
            Form::Text => reassemble(&made, &Waits::default(), &GFX942).unwrap(),
        };
        let bytes = link::link(&object).unwrap();
        std::fs::write(folder.path().join("code"), &bytes).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let listing = tool("llvm-objdump", &["-d", "--line-numbers", "code"], folder.path());
        let listing: Vec<_> = listing.lines().filter(|line| !line.contains("s_nop 0")).map(str::to_owned).collect();
        (listing, [".rodata", ".note"].map(|name| file.section_by_name(name).unwrap().data().unwrap().to_vec()))
    });
    assert_eq!(direct, through_text);
}

#[test]
fn wait_states_are_counted_along_the_shortest_path() {
    const PRODUCT: &str = "v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], v[0:3]";
    const LOAD: &str = "buffer_load_dword v1, v2, s[4:7], s3 offen";
    let around = |first: &str, arm: usize, second: &str| {
        format!("{first};s_cbranch_scc1 joined;{}joined:;{second}", "s_mov_b32 s0, 0;".repeat(arm))
    };
    let looped = |start: &str| format!("again:;{start};{PRODUCT};s_cbranch_scc1 again;s_branch out;out:");
    let far =
        "s_getpc_b64 s[8:9];from:;s_add_u32 s8, s8, (joined-from)&4294967295;s_addc_u32 s9, s9, 0;s_setpc_b64 s[8:9]";
    for (code, added) in [
        (around(PRODUCT, 3, "v_mov_b32 v2, 0"), Some((5, 6))),
        (around(PRODUCT, 3, "s_nop 3;v_mov_b32 v2, 0"), Some((5, 2))),
        (around(PRODUCT, 3, "v_mov_b32 v8, 0"), None),
        (around(PRODUCT, 20, "v_mov_b32 v2, 0"), None),
        (around("v_readfirstlane_b32 s3, v0", 4, LOAD), Some((6, 4))),
        (around("v_readfirstlane_b32 s3, v0", 5, LOAD), None),
        (around("v_cmp_eq_u32 vcc, v0, v1", 1, "v_div_fmas_f32 v2, v3, v4, v5"), Some((3, 4))),
        (around("global_store_dwordx4 v[0:1], v[4:7], off", 1, "v_mov_b32 v6, 0"), Some((3, 1))),
        (format!("{PRODUCT};s_cbranch_scc1 joined;{far};s_endpgm;joined:;v_mov_b32 v2, 0"), Some((7, 6))),
        (looped("s_nop 4;v_mov_b32 v2, 0"), Some((0, 1))),
        (looped("s_nop 5;v_mov_b32 v2, 0"), None),
        (looped("v_mov_b32 v4, 0;s_nop 1"), None),
        // As around a loop of compare-and-swap: LLVM counts one round of it among the wait states.
        (
            format!("{PRODUCT};again:;s_nop 2;v_mov_b32 v8, v0;s_mov_b32 s0, 0;s_mov_b32 s0, 0;s_cbranch_scc1 again"),
            Some((1, 4)),
        ),
        (
            format!("{PRODUCT};s_nop 6;again:;v_mov_b32 v8, v0;s_mov_b32 s0, 0;s_mov_b32 s0, 0;s_cbranch_scc1 again"),
            None,
        ),
        (format!("{PRODUCT};{PRODUCT}"), None),
        (format!("{PRODUCT};v_mfma_f32_16x16x4_f32 v[0:3], v4, v6, v[0:3]"), Some((1, 7))),
    ] {
        let missing = |text: &str| {
            missing_waits(&reassemble(text.as_bytes(), &Waits::default(), &GFX942).unwrap(), &GFX942).unwrap()
        };
        let line = |line: &str| format!("{}{line}\n", if line.ends_with(':') { "" } else { "\t" });
        let text: String = code.split(';').chain(["s_endpgm"]).map(line).collect();
        let waits = missing(&text);
        assert_eq!(waits, added.into_iter().collect(), "{text}");
        assert!(missing(&wait_states::insert(&text, &waits)).is_empty(), "{text}");
    }
}

#[test]
fn what_llvm_refuses_is_an_error() {
    let kernel =
        |body| format!("llvm.func @missing()\nllvm.func @k() attributes {{rocdl.kernel}} {{ {body}\nllvm.return }}");
    for (body, target, cause) in [
        ("llvm.inline_asm has_side_effects \"v_no_such\", \"\" : () -> ()", Target::Gfx942, "invalid instruction"),
        ("llvm.call @missing() : () -> ()", Target::Gfx942, "`missing` is not defined"),
        ("llvm.call_intrinsic \"llvm.no.such\"() : () -> ()", Target::Gfx942, "llvm.no.such"),
        // LLVM reports this one as fatal.
        ("nvvm.wgmma.fence.aligned", Target::Gfx942, "Cannot select"),
    ] {
        let error = compile(&kernel(body), target).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    compile(AMD, Target::Gfx942).expect("the compiler still works");
}

/// A function that is too long to be optimised if it is crowded. It uses two arrays of `bytes` on its stack, one after the other.
fn long_function(name: &str, bytes: usize) -> String {
    let array = |array: &str| {
        format!(
            "llvm.intr.lifetime.start %{array} : !llvm.ptr<5>
            %in_{array} = llvm.getelementptr %{array}[%n] : (!llvm.ptr<5>, i32) -> !llvm.ptr<5>, i32
            llvm.store volatile %n, %in_{array} : i32, !llvm.ptr<5>
            llvm.intr.lifetime.end %{array} : !llvm.ptr<5>"
        )
    };
    format!(
        "llvm.func @{name}(%n: i32) attributes {{rocdl.kernel}} {{
            %one = arith.constant 1 : i32
            %first = llvm.alloca %one x !llvm.array<{bytes} x i8> : (i32) -> !llvm.ptr<5>
            %second = llvm.alloca %one x !llvm.array<{bytes} x i8> : (i32) -> !llvm.ptr<5>
            {}\n{}\n{}
            llvm.return
        }}",
        array("first"),
        array("second"),
        "rocdl.sched.barrier 0\n".repeat(llvm::LONGEST_CROWDED)
    )
}

fn is_optimised(source: &str, target: Target, crowded: &str) -> Result<bool> {
    lowered(source, target, |module| Ok(assemble(module, target, &[crowded.into()])?.effort.unoptimised.is_none()))
}

#[test]
fn only_a_function_that_is_both_long_and_crowded_is_not_optimised() {
    let source = long_function("long", 64) + AMD;
    assert!(!is_optimised(&source, Target::Gfx942, "long").unwrap());
    assert!(is_optimised(&source, Target::Gfx942, "product").unwrap());
}

#[test]
fn long_code_is_optimised_if_only_that_fits_the_stack() {
    for target in [Target::Gfx90a, Target::Gfx942, Target::Gfx950] {
        assert!(is_optimised(&long_function("long", 100_000), target, "long").unwrap(), "{}", target.name());
    }
}

#[test]
fn a_stack_that_is_too_large_is_refused_with_advice() {
    let error = is_optimised(&long_function("long", 200_000), Target::Gfx942, "long").unwrap_err();
    assert_eq!(error.message(), "a thread spills more registers than its stack holds on gfx942");
    assert!(error.is_too_large() && error.advice() == Some("use smaller tiles or more waves"), "{error}");
}

/// Compiles a function that has `count` scalars live at once.
fn with_live_scalars(count: u32) -> Generated {
    let make = (0..count).map(|i| format!(r#"%s{i} = llvm.inline_asm has_side_effects "", "=s" : () -> i32"#));
    let take = (0..count).map(|i| format!(r#"llvm.inline_asm has_side_effects "", "s" %s{i} : (i32) -> ()"#));
    let body = make.chain(take).collect::<Vec<_>>().join("\n");
    let source = format!("llvm.func @scalars() attributes {{rocdl.kernel}} {{ {body}\nllvm.return }}");
    lowered(&source, Target::Gfx942, |module| assemble(module, Target::Gfx942, &[])).unwrap()
}

#[test]
fn registers_that_hold_spilled_scalars_stay_in_place() {
    let Generated { code, effort } = with_live_scalars(SCALAR_SPILL_LANES);
    assert_eq!(effort.unoptimised, None);
    assert!(!Listing::of(&code, &GFX942).unwrap().instructions.iter().any(Instruction::enables_all_lanes));
}

#[test]
fn code_with_more_scalars_than_those_hold_is_not_optimised() {
    assert_eq!(with_live_scalars(SCALAR_SPILL_LANES + 512).effort.unoptimised, Some(Unoptimised::TooManyScalars));
}
