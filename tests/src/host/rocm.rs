//! How HIP's library is found, and wave's table against ROCm's own headers and library. None needs a GPU.

use super::folder::Folder;
use super::{can_mount, output_of};
use crate::{Outcome, ensure, in_new_process, is_alone, refused};
use libtest_mimic::Trial;
use std::fs;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;
use wave::Device;
use wave_runtime::hip;

const LOADED_LATER: &str = "rocm::a_copy_that_the_program_loads_later";

pub fn all() -> Vec<Trial> {
    let (installed, has_cc) = (hip::load().is_ok(), Command::new("cc").arg("--version").output().is_ok());
    let with_copies = |name: &str, test| Folder::trial(name.into(), test).with_ignored_flag(installed || !has_cc);
    vec![
        with_copies("rocm::search_order", search_order),
        with_copies("rocm::libraries_that_refuse", libraries_that_refuse),
        with_copies(LOADED_LATER, loaded_later),
        Folder::trial("rocm::the_usual_folder".into(), the_usual_folder)
            .with_ignored_flag(installed || !has_cc || !can_mount() || !Path::new("/opt").is_dir()),
        Folder::trial("rocm::headers".into(), declarations).with_ignored_flag(headers().is_none()),
        Trial::test("rocm::no_device", || refused(Device::open("hip"), &["no ROCm-capable device", "error 100"]))
            .with_ignored_flag(!installed || Device::open("hip").is_ok()),
    ]
}

/// Builds a library at `path` in which every call fails, and whose message for that is "I am `path`.". `flags` go to
/// the C compiler.
fn make_copy(folder: &Folder, path: &str, flags: &[&str]) -> Outcome {
    let define = |function: &hip::Declaration| match function.name {
        "hipGetErrorString" => format!("const char *hipGetErrorString() {{ return \"I am {path}.\"; }}\n"),
        name => format!("int {name}() {{ return 100; }}\n"),
    };
    fs::write(folder.path("hip.c"), hip::DECLARATIONS.iter().map(define).collect::<String>())?;
    fs::create_dir_all(folder.path(path).parent().ok_or("a file is in a folder")?)?;
    let mut cc = Command::new("cc");
    output_of(cc.args(["-shared", "-fPIC", "hip.c", "-o", path]).args(flags).current_dir(folder.path(""))).map(drop)
}

/// Each copy is taken while it is there, and is then removed.
fn search_order(folder: &Folder) -> Outcome {
    let copies = [
        "torch/libamdhip64-0a1b2c3d.so.6",
        "rocm/lib/libamdhip64.so.7",
        "rocm/lib/libamdhip64.so.6",
        "rocm/libamdhip64.so",
        "hip/lib/libamdhip64.so.6",
        "path/libamdhip64.so.7",
        "path/libamdhip64.so.6",
        "path/libamdhip64.so",
    ];
    copies.iter().try_for_each(|copy| make_copy(folder, copy, &[]))?;
    let setup = "export ROCM_PATH=rocm HIP_PATH=hip LD_LIBRARY_PATH=path:$LD_LIBRARY_PATH LD_PRELOAD=\"$(ls torch/*)\"";
    for copy in copies {
        folder.wave_after(setup, "devices", 0, &[&format!("I am {copy}.")])?;
        fs::remove_file(folder.path(copy))?;
    }
    folder.wave_after(setup, "devices", 0, &["HIP library was not found", "libamdhip64.so.7", "ROCM_PATH"])
}

/// On an `/opt` that only this test sees.
fn the_usual_folder(folder: &Folder) -> Outcome {
    make_copy(folder, "opt/rocm/lib/libamdhip64.so.6", &[])?;
    make_copy(folder, "path/libamdhip64.so.6", &[])?;
    // The program is opened first, since it may be under `/opt` itself.
    let script = "exec 3< \"$0\" && mount --bind opt /opt && /proc/self/fd/3 wave devices &&
        LD_LIBRARY_PATH=path:$LD_LIBRARY_PATH /proc/self/fd/3 wave devices";
    let mut command = Command::new("unshare");
    command.args(["-rm", "sh", "-c", script]).arg(std::env::current_exe()?).current_dir(folder.path(""));
    let said = output_of(&mut command)?;
    let taken: Vec<_> = said.split("I am ").skip(1).filter_map(|rest| rest.split('/').next()).collect();
    ensure!(taken == ["opt", "path"], "{said}");
    Ok(())
}

fn libraries_that_refuse(folder: &Folder) -> Outcome {
    let (setup, path) = ("export LD_LIBRARY_PATH=lib:$LD_LIBRARY_PATH", "lib/libamdhip64.so.6");
    make_copy(folder, path, &["-DhipGetDevicePropertiesR0600=hipGetDeviceProperties"])?;
    folder.wave_after(setup, "devices", 0, &["no `hipGetDevicePropertiesR0600`", "ROCm 6 or later"])?;

    make_copy(folder, "gone/libhsa.so", &[])?;
    make_copy(folder, path, &["-Wl,--no-as-needed", "-Lgone", "-lhsa"])?;
    folder.wave_after(setup, "devices", 0, &["cannot be loaded (libhsa.so:"])?;

    fs::write(folder.path(path), [0; 1024])?;
    for setup in [setup, "export ROCM_PATH=."] {
        folder.wave_after(setup, "devices", 0, &["lib/libamdhip64.so.6: invalid ELF header"])?;
    }
    Ok(())
}

/// As when a Python program asks for a device, and only then imports PyTorch.
fn loaded_later(folder: &Folder) -> Outcome {
    if !is_alone() {
        return in_new_process(LOADED_LATER);
    }
    refused(Device::open("hip"), &["was not found"])?;
    make_copy(folder, "torch/libamdhip64.so", &[])?;
    // SAFETY: it has no initialisers.
    let _library = unsafe { libloading::Library::new(folder.path("torch/libamdhip64.so")) }?;
    refused(Device::open("hip"), &["I am torch/libamdhip64.so."])
}

fn headers() -> Option<PathBuf> {
    let include = Path::new(&std::env::var_os("ROCM_PATH").unwrap_or("/opt/rocm".into())).join("include");
    include.join("hip/hip_runtime_api.h").exists().then_some(include)
}

/// A type of the table as C++ spells it.
fn in_cpp(ty: &str) -> String {
    match ty.split_once(' ') {
        Some(("*mut", pointee)) => format!("{} *", in_cpp(pointee)),
        Some(("*const", pointee)) => format!("{} const *", in_cpp(pointee)),
        _ => match ty {
            "c_uint" => "unsigned",
            "c_ulonglong" => "unsigned long long",
            "usize" => "size_t",
            "f32" => "float",
            _ => ty.trim_start_matches("c_"),
        }
        .into(),
    }
}

/// Builds and runs a C++ program that declares each function again with the table's types, and compares each number.
fn declarations(folder: &Folder) -> Outcome {
    macro_rules! values {
        ($($name:ident)*) => { [$((stringify!($name), hip::$name as usize)),*] };
    }
    macro_rules! sizes {
        ($($ty:ident)*) => { [$((concat!("sizeof(", stringify!($ty), ")"), size_of::<hip::$ty>())),*] };
    }
    type Properties = hip::hipDeviceProp_tR0600;
    let values = values! {
        hipSuccess hipErrorOutOfMemory hipMemcpyHostToDevice hipMemcpyDeviceToHost hipStreamCaptureStatusNone
        hipErrorNotReady hipStreamNonBlocking hipStreamCaptureModeThreadLocal
        HIP_LAUNCH_PARAM_BUFFER_POINTER HIP_LAUNCH_PARAM_BUFFER_SIZE HIP_LAUNCH_PARAM_END
    };
    let sizes = sizes! {
        hipError_t hipMemcpyKind hipStreamCaptureStatus hipEvent_t hipFunction_t hipModule_t hipStream_t
        hipStreamCaptureMode hipGraph_t hipGraphExec_t hipDeviceProp_tR0600
    };
    let others = [
        ("alignof(hipDeviceProp_tR0600)", align_of::<Properties>()),
        ("offsetof(hipDeviceProp_tR0600, name)", offset_of!(Properties, name)),
        ("offsetof(hipDeviceProp_tR0600, gcnArchName)", offset_of!(Properties, gcnArchName)),
        ("offsetof(hipDeviceProp_tR0600, multiProcessorCount)", offset_of!(Properties, multiProcessorCount)),
        ("hipStreamPerThread", 2),
    ];

    let mut program = String::from("#include <hip/hip_runtime_api.h>\n#include <cassert>\n#include <cstddef>\n");
    for hip::Declaration { name, arguments, result } in hip::DECLARATIONS {
        let (result, arguments) = (in_cpp(result), Vec::from_iter(arguments.iter().map(|ty| in_cpp(ty))).join(", "));
        // A function of C may be declared again only with the same types, and `using` needs the header to have it.
        program += &format!("namespace known {{ using ::{name}; }} extern \"C\" {result} {name}({arguments});\n");
    }
    program += "int main() {\n";
    for (expression, value) in [&values[..], &sizes, &others, hip_stand_in::NUMBERS].concat() {
        program += &format!("assert((size_t) {expression} == {value});\n");
    }
    fs::write(folder.path("check.cpp"), program + "}\n")?;

    let mut compile = Command::new("c++");
    compile.args(["-std=c++17", "-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__", "-I"]);
    compile.arg(headers().ok_or("ROCm's headers are absent")?).arg(folder.path("check.cpp"));
    output_of(compile.arg("-o").arg(folder.path("check")))?;
    output_of(&mut Command::new(folder.path("check"))).map(drop)
}
