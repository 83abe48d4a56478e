//! The HIP path with no AMD GPU: on a stand-in for the library, and against the real headers and library.

use super::folder::Folder;
use super::output_of;
use crate::{Outcome, ensure, refused};
use cubecl_hip_sys as sys;
use libtest_mimic::Trial;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;
use wave::{DType, Device};

pub fn all() -> Vec<Trial> {
    let absent = stand_in().is_none();
    let routine =
        ["hip::tensors::", "hip::launches::", "hip::streams::", "hip::control::a_split_loop", "hip::regressions::"];
    let mut all: Vec<_> =
        routine.map(|filter| Trial::test(name(filter), move || cases(filter)).with_ignored_flag(absent)).into();
    all.extend([
        Trial::test("stand_in::all", || cases("hip::")).with_ignored_flag(true),
        Trial::test("stand_in::devices", devices).with_ignored_flag(absent),
        Folder::trial("stand_in::out_of_memory".into(), out_of_memory).with_ignored_flag(absent),
        Trial::test("rocm::damaged", damaged).with_ignored_flag(sys::is_available()),
        Trial::test("rocm::headers", declarations).with_ignored_flag(headers().is_none()),
        Trial::test("rocm::no_device", || refused(Device::open("hip"), &["no ROCm-capable device", "error 100"]))
            .with_ignored_flag(!sys::is_available() || Device::open("hip").is_ok()),
    ]);
    all
}

fn name(filter: &str) -> String {
    format!("stand_in{}", filter.trim_start_matches("hip").trim_end_matches(':'))
}

/// Cargo builds it beside this program.
fn stand_in() -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.with_file_name("libhip_stand_in.so")).filter(|library| library.exists())
}

/// What this program prints with the stand-in for ROCm, if it succeeds and keeps to the contract.
fn on_stand_in(arguments: &[&str]) -> Outcome<String> {
    let (folder, library) = (tempfile::tempdir()?, stand_in().ok_or("the stand-in was not built")?);
    for name in ["libamdhip64.so", "libhiprtc.so"] {
        std::os::unix::fs::symlink(&library, folder.path().join(name))?;
    }
    let output = Command::new(std::env::current_exe()?).args(arguments).env("ROCM_PATH", folder.path()).output()?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success() && !said.contains(hip_stand_in::BREACH), "{said}");
    Ok(said)
}

fn cases(filter: &str) -> Outcome {
    let said = on_stand_in(&[filter, "--quiet"])?;
    ensure!(!said.contains(" 0 passed"), "{said}");
    Ok(())
}

/// Opening and timing, which no case of the table does.
fn devices() -> Outcome {
    let said =
        on_stand_in(&["wave", "bench", "softmax", "--set", "R=4", "--set", "C=64", "--ms", "1", "--device", "hip"])?;
    ensure!(said.contains("µs"), "{said}");
    for (device, why) in [("hip:1", "is a gfx1100, which wave does not compile for"), ("hip:2", "HIP sees 2 GPUs")] {
        let said = on_stand_in(&["wave", "bench", "softmax", "--device", device]).err();
        ensure!(said.as_ref().and_then(|said| said.message()).is_some_and(|said| said.contains(why)), "{said:?}");
    }
    Ok(())
}

/// The output would take 335 GiB.
fn out_of_memory(folder: &Folder) -> Outcome {
    folder.save("in", &[("a", DType::I8, &[300_000, 1]), ("b", DType::I8, &[300_000, 1])])?;
    std::fs::write(folder.path("out"), "as it was")?;
    let [input, out] = ["in", "out"].map(|name| folder.path(name).display().to_string());
    let said = on_stand_in(&["wave", "run", "gemm", "--device", "hip", "--in", &input, "--out", &out]).err();
    let expected = "error: HIP failed while allocating 360000000000 bytes: out of memory (error 2)\n";
    ensure!(said.as_ref().and_then(|said| said.message()) == Some(expected), "{said:?}");
    folder.unchanged("out")
}

fn damaged() -> Outcome {
    let folder = tempfile::tempdir()?;
    std::fs::create_dir(folder.path().join("lib"))?;
    std::fs::write(folder.path().join("lib/libamdhip64.so"), [0; 1024])?;
    let mut command = Command::new(std::env::current_exe()?);
    let said = output_of(command.args(["wave", "devices"]).env("ROCM_PATH", folder.path()))?;
    ensure!(said.contains("lib/libamdhip64.so: invalid ELF header"), "{said}");
    Ok(())
}

fn headers() -> Option<PathBuf> {
    let include = Path::new(&std::env::var_os("ROCM_PATH").unwrap_or("/opt/rocm".into())).join("include");
    include.join("hip/hip_runtime_api.h").exists().then_some(include)
}

/// The C++ that holds a function to the sizes of its arguments in Rust, where a pointer counts as 0.
macro_rules! signatures {
    ($($function:ident($($blank:tt)*))*) => {
        [$(signature(stringify!($function), &(sys::$function as unsafe extern "C" fn($($blank),*) -> _))),*]
    };
}

fn signature<Function>(name: &str, _: &Function) -> String {
    let types = std::any::type_name::<Function>().trim_start_matches("unsafe extern \"C\" fn(").replace(") -> ", ", ");
    let sizes = types.split(", ").filter(|ty| !ty.is_empty()).map(|ty| match ty {
        "i32" | "u32" => "4",
        "usize" => "8",
        _ if ty.starts_with('*') => "0",
        _ => ty,
    });
    // C++ overloads this one, so the cast picks the function that the library exports.
    let cast = if name == "hipMallocAsync" { "(hipError_t (*)(void **, size_t, hipStream_t))" } else { "" };
    format!("decltype(sizes({cast}&{name})), Sizes<{}>", sizes.collect::<Vec<_>>().join(", "))
}

fn declarations() -> Outcome {
    type Properties = sys::hipDeviceProp_tR0600;
    let functions = signatures! {
        hipGetDeviceCount(_) hipRuntimeGetVersion(_) hipGetDevicePropertiesR0600(_ _) hipGetErrorString(_)
        hipGetLastError() hipGetDevice(_) hipSetDevice(_) hipDeviceSynchronize() hipStreamSynchronize(_)
        hipMalloc(_ _) hipFree(_) hipMemcpyAsync(_ _ _ _ _) hipMemsetAsync(_ _ _ _)
        hipStreamIsCapturing(_ _) hipMallocAsync(_ _ _) hipFreeAsync(_ _)
        hipEventCreate(_) hipEventDestroy(_) hipEventRecord(_ _) hipEventSynchronize(_) hipEventElapsedTime(_ _ _)
        hipModuleLoadData(_ _) hipModuleUnload(_) hipModuleGetFunction(_ _ _) hipModuleLaunchKernel(_ _ _ _ _ _ _ _ _ _ _)
        hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(_ _ _ _)
    };
    let [pointer, size, end] = hip_stand_in::EXTRA_MARKERS;
    let numbers = [
        ("sizeof(hipDeviceProp_tR0600)", size_of::<Properties>()),
        ("offsetof(hipDeviceProp_tR0600, name)", offset_of!(Properties, name)),
        ("offsetof(hipDeviceProp_tR0600, gcnArchName)", offset_of!(Properties, gcnArchName)),
        ("offsetof(hipDeviceProp_tR0600, multiProcessorCount)", offset_of!(Properties, multiProcessorCount)),
        ("hipStreamCaptureStatusNone", sys::hipStreamCaptureStatus_hipStreamCaptureStatusNone as usize),
        ("hipStreamPerThread", 2),
        ("hipSuccess", sys::HIP_SUCCESS as usize),
        ("hipMemcpyHostToDevice", sys::hipMemcpyKind_hipMemcpyHostToDevice as usize),
        ("hipMemcpyDeviceToHost", sys::hipMemcpyKind_hipMemcpyDeviceToHost as usize),
        ("HIP_LAUNCH_PARAM_BUFFER_POINTER", pointer),
        ("HIP_LAUNCH_PARAM_BUFFER_SIZE", size),
        ("HIP_LAUNCH_PARAM_END", end),
    ];
    let mut program = String::from(
        "#include <hip/hip_runtime_api.h>\n#include <cassert>\n#include <cstddef>\n#include <type_traits>\n\
         template <int...> struct Sizes;\n\
         template <class T> constexpr int size = std::is_pointer_v<T> ? 0 : sizeof(T);\n\
         template <class R, class... A> Sizes<size<A>..., size<R>> &&sizes(R (*)(A...));\n\
         int main() {\n",
    );
    program.extend(functions.map(|pair| format!("static_assert(std::is_same_v<{pair} &&>);\n")));
    program.extend(numbers.map(|(name, value)| format!("assert((size_t) {name} == {value});\n")));
    let folder = tempfile::tempdir()?;
    let (source, built) = (folder.path().join("check.cpp"), folder.path().join("check"));
    std::fs::write(&source, program + "}\n")?;
    let mut compile = Command::new("c++");
    compile.args(["-std=c++17", "-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__", "-I"]);
    output_of(compile.arg(headers().ok_or("ROCm's headers are absent")?).arg(source).arg("-o").arg(&built))?;
    output_of(&mut Command::new(built)).map(drop)
}
