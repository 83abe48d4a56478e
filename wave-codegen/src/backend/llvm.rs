//! Drives LLVM's C API: translation from MLIR, optimisation and code generation.

use super::{Machine, internal, mlir};
use llvm_sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyModule};
use llvm_sys::core::*;
use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMGetErrorMessage};
use llvm_sys::prelude::*;
use llvm_sys::target::*;
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::*;
use llvm_sys::{LLVMDiagnosticSeverity, LLVMModuleFlagBehavior};
use melior::ir::Module;
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null_mut;
use std::sync::Once;
use std::sync::mpsc::{Sender, channel};
use wave_core::{Error, Result};

/// The code arrives inlined, unrolled and vectorised, so this is the scalar part of `-O3`, run once.
const PASSES: &str = "function(sroa<modify-cfg>,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,\
    infer-address-spaces,correlated-propagation,loop-mssa(loop-rotate,licm<allowspeculation>),gvn,sccp,\
    instcombine<no-verify-fixpoint>,adce,simplifycfg)";

/// Options that the C API has no call for. Each holds for the whole process.
const OPTIONS: &[&CStr] = &[
    c"wave",
    c"-nvptx-short-ptr",
    // Strength reduction is among these. It takes quadratic time, and finds little in addresses that are already sums.
    c"-amdgpu-scalar-ir-passes=false",
    // Otherwise a loop that may take no step keeps its first values alive beside those that it carries.
    c"-structurizecfg-skip-uniform-regions",
    // Coalescing is quadratic too, when a tile is carried through many loops. These cut such a chain with a copy.
    c"-large-interval-size-threshold=64",
    c"-large-interval-freq-threshold=16",
    // The vector registers whose lanes may hold spilled scalars. Code takes only as many as it needs.
    c"-amdgpu-num-vgprs-for-wwm-alloc=32",
];

/// The lanes of those registers.
pub(super) const SCALAR_SPILL_LANES: u32 = 32 * 64;

/// The most instructions of a function that is optimised though it will spill. The scheduler and the register allocator
/// take a time that grows with the square of that, and here reaches half a minute. No library kernel has half as many.
pub(super) const LONGEST_CROWDED: usize = 18_000;

/// How LLVM's error starts when a thread's stack is larger than the GPU allows.
const STACK_OVERFLOW: &str = "stack frame size (";

/// LLVM recurses over long chains of instructions.
const STACK_BYTES: usize = 256 << 20;

// `llvm-sys` does not declare it.
unsafe extern "C" {
    fn LLVMInitializeAMDGPUDisassembler();
}

type Outcome = Result<Generated, String>;

thread_local! {
    /// Where a compiling thread sends its outcome.
    static REPLY: RefCell<Option<Sender<Outcome>>> = const { RefCell::new(None) };
    /// The errors that LLVM has reported on this thread.
    static ERRORS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// What LLVM starts from.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Mlir(&'a Module<'a>, &'a Pressure),
    Assembly(&'a str),
}

/// What is known of a module's need for registers.
#[derive(Clone, Default)]
pub(super) struct Pressure {
    /// The functions that have more live values than registers.
    pub crowded: Vec<String>,
    /// Whether its optimised code has needed more than [`SCALAR_SPILL_LANES`].
    pub has_too_many_scalars: bool,
}

/// What it makes.
#[derive(Clone, Copy)]
pub(super) enum Form {
    /// A relocatable object.
    Object,
    /// Assembly, or PTX.
    Text,
}

/// Code, with what it took to make.
pub(crate) struct Generated {
    pub code: Vec<u8>,
    pub effort: Effort,
}

#[derive(Clone, Copy)]
pub(crate) struct Effort {
    /// LLVM's instructions in the longest function.
    pub instructions: usize,
    /// Why the machine code was not scheduled, nor its registers assigned with care, if that is so.
    pub unoptimised: Option<Unoptimised>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unoptimised {
    /// A crowded function is longer than [`LONGEST_CROWDED`].
    TooLong,
    /// Optimised code was made first, but needed more than [`SCALAR_SPILL_LANES`].
    TooManyScalars,
}

/// Compiles `source`.
///
/// LLVM works on a thread of its own, because its fatal errors cannot return: see [`on_fatal_error`].
pub(super) fn generate(source: Source, form: Form, machine: &'static Machine) -> Result<Generated> {
    initialise();
    let (unit, pressure) = match source {
        Source::Mlir(module, pressure) => (Unit::translate(module)?, pressure.clone()),
        Source::Assembly(text) => (Unit::of_assembly(text), Pressure::default()),
    };
    let (reply, outcome) = channel();
    let work = move || {
        REPLY.set(Some(reply.clone()));
        // The caller waits for this message, so sending it cannot fail.
        _ = reply.send(unit.compile(form, machine, &pressure));
    };
    let thread = std::thread::Builder::new().name("wave-llvm".into()).stack_size(STACK_BYTES).spawn(work);
    thread.map_err(|error| Error::new(format!("cannot start a thread for LLVM: {error}")).shortage())?;
    let outcome = outcome.recv().unwrap_or_else(|_| Err("its thread panicked".into()));
    let target = machine.target.name();
    outcome.map_err(|said| match said.contains(STACK_OVERFLOW) {
        true => Error::new(format!("a thread spills more registers than its stack holds on {target}"))
            .help("use smaller tiles or more waves")
            .too_large(),
        false => internal(format!("LLVM could not compile for {target}: {said}")),
    })
}

pub(super) fn initialise() {
    static ONCE: Once = Once::new();
    // SAFETY: these fill LLVM's global tables, which nothing reads before `ONCE` is done. The options are static.
    ONCE.call_once(|| unsafe {
        LLVMInitializeAMDGPUTargetInfo();
        LLVMInitializeAMDGPUTarget();
        LLVMInitializeAMDGPUTargetMC();
        LLVMInitializeAMDGPUAsmPrinter();
        LLVMInitializeAMDGPUAsmParser();
        LLVMInitializeAMDGPUDisassembler();
        LLVMInitializeNVPTXTargetInfo();
        LLVMInitializeNVPTXTarget();
        LLVMInitializeNVPTXTargetMC();
        LLVMInitializeNVPTXAsmPrinter();
        let options: Vec<_> = OPTIONS.iter().map(|option| option.as_ptr()).collect();
        llvm_sys::support::LLVMParseCommandLineOptions(options.len() as i32, options.as_ptr(), c"".as_ptr());
        llvm_sys::error_handling::LLVMInstallFatalErrorHandler(Some(on_fatal_error));
    });
}

/// LLVM ends the process if this returns. So a compiling thread reports the error and then sleeps for good, at the
/// cost of the memory that it holds.
extern "C" fn on_fatal_error(reason: *const c_char) {
    // SAFETY: LLVM passes a C string that outlives the call.
    let reason = unsafe { CStr::from_ptr(reason) }.to_string_lossy().into_owned();
    let Some(reply) = REPLY.take() else { return eprintln!("LLVM: {reason}") };
    _ = reply.send(Err(reason));
    loop {
        std::thread::park();
    }
}

extern "C" fn on_diagnostic(diagnostic: LLVMDiagnosticInfoRef, _: *mut c_void) {
    // SAFETY: the diagnostic outlives the call, and its description is ours to free.
    unsafe {
        if matches!(LLVMGetDiagInfoSeverity(diagnostic), LLVMDiagnosticSeverity::LLVMDSError) {
            let message = take_message(LLVMGetDiagInfoDescription(diagnostic));
            ERRORS.with_borrow_mut(|errors| errors.push(message));
        }
    }
}

/// Copies and frees a message.
///
/// # Safety
/// `message` is null, or a string from LLVM that nothing else frees.
unsafe fn take_message(message: *mut c_char) -> String {
    if message.is_null() {
        return String::new();
    }
    // SAFETY: by the caller's promise.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        LLVMDisposeMessage(message);
        text
    }
}

/// An LLVM module with the context that owns it.
struct Unit {
    context: LLVMContextRef,
    module: LLVMModuleRef,
}

// SAFETY: a context may move between threads, and only this value refers to it.
unsafe impl Send for Unit {}

impl Drop for Unit {
    fn drop(&mut self) {
        // SAFETY: nothing else refers to the context, which frees its modules too.
        unsafe { LLVMContextDispose(self.context) }
    }
}

impl Unit {
    fn translate(module: &Module) -> Result<Self> {
        // SAFETY: the MLIR module and its context outlive the call, and `unit` owns the LLVM context.
        unsafe {
            let mut unit = Self { context: LLVMContextCreate(), module: null_mut() };
            LLVMContextSetDiscardValueNames(unit.context, 1);
            unit.module = mlir::reporting(module.context().to_ref(), "MLIR could not be translated to LLVM", || {
                let made = mlir_sys::mlirTranslateModuleToLLVMIR(module.as_operation().to_raw(), unit.context.cast());
                (!made.is_null()).then_some(made.cast())
            })?;
            Ok(unit)
        }
    }

    fn of_assembly(text: &str) -> Self {
        // SAFETY: the context is new and becomes the unit's, and LLVM copies the text.
        unsafe {
            let context = LLVMContextCreate();
            let module = LLVMModuleCreateWithNameInContext(c"".as_ptr(), context);
            LLVMSetModuleInlineAsm2(module, text.as_ptr().cast(), text.len());
            Self { context, module }
        }
    }

    fn compile(mut self, form: Form, machine: &Machine, pressure: &Pressure) -> Outcome {
        let generator = Generator::new(machine, LLVMCodeGenOptLevel::LLVMCodeGenLevelAggressive)?;
        // SAFETY: the context, the module and the target machine are live, and only this thread uses them.
        unsafe {
            LLVMContextSetDiagnosticHandler(self.context, Some(on_diagnostic), null_mut());
            LLVMSetTarget(self.module, c_string(machine.triple).as_ptr());
            let layout = LLVMCreateTargetDataLayout(generator.0);
            LLVMSetModuleDataLayout(self.module, layout);
            LLVMDisposeTargetData(layout);
        }
        if machine.code_object {
            self.set_flag("amdhsa_code_object_version", 500);
        }
        self.optimise(&generator, &format!("{PASSES}{}", machine.last_passes))?;
        self.verify()?;
        let lengths = self.function_lengths();
        let instructions = lengths.iter().map(|(_, length)| *length).max().unwrap_or(0);
        let generated = |code, unoptimised| Generated { code, effort: Effort { instructions, unoptimised } };
        let plain = || Generator::new(machine, LLVMCodeGenOptLevel::LLVMCodeGenLevelNone);
        if pressure.has_too_many_scalars {
            return self.emit(&plain()?, form).map(|code| generated(code, Some(Unoptimised::TooManyScalars)));
        }
        if lengths.iter().any(|(name, length)| *length > LONGEST_CROWDED && pressure.crowded.contains(name)) {
            // SAFETY: the module is live, and its context frees the copy too.
            let copy = unsafe { LLVMCloneModule(self.module) };
            match self.emit(&plain()?, form) {
                // Only optimised code uses a place on the stack again. Code generation has rewritten the module.
                Err(said) if said.contains(STACK_OVERFLOW) => self.module = copy,
                outcome => return outcome.map(|code| generated(code, Some(Unoptimised::TooLong))),
            }
        }
        self.emit(&generator, form).map(|code| generated(code, None))
    }

    /// Each function's name and number of instructions.
    fn function_lengths(&self) -> Vec<(String, usize)> {
        fn each<T>(first: *mut T, next: unsafe extern "C" fn(*mut T) -> *mut T) -> impl Iterator<Item = *mut T> {
            let some = |item: *mut T| (!item.is_null()).then_some(item);
            // SAFETY: each item is a live member of the list that `next` steps through.
            std::iter::successors(some(first), move |item| some(unsafe { next(*item) }))
        }
        // SAFETY: the module is live, and nothing changes it meanwhile. A name ends with a zero.
        unsafe {
            let blocks = |function| each(LLVMGetFirstBasicBlock(function), LLVMGetNextBasicBlock);
            let length = |block| each(LLVMGetFirstInstruction(block), LLVMGetNextInstruction).count();
            let functions = each(LLVMGetFirstFunction(self.module), LLVMGetNextFunction);
            let name = |function| CStr::from_ptr(LLVMGetValueName2(function, &mut 0)).to_string_lossy().into_owned();
            functions.map(|function| (name(function), blocks(function).map(length).sum())).collect()
        }
    }

    fn set_flag(&self, name: &str, value: u64) {
        // SAFETY: the context and the module are live, and LLVM copies the name.
        unsafe {
            if LLVMGetModuleFlag(self.module, name.as_ptr().cast(), name.len()).is_null() {
                let value = LLVMValueAsMetadata(LLVMConstInt(LLVMInt32TypeInContext(self.context), value, 0));
                let on_conflict = LLVMModuleFlagBehavior::LLVMModuleFlagBehaviorError;
                LLVMAddModuleFlag(self.module, on_conflict, name.as_ptr().cast(), name.len(), value);
            }
        }
    }

    fn optimise(&self, generator: &Generator, passes: &str) -> Result<(), String> {
        // SAFETY: the module and the target machine are live, and what is made here is freed once.
        unsafe {
            let options = LLVMCreatePassBuilderOptions();
            let error = LLVMRunPasses(self.module, c_string(passes).as_ptr(), generator.0, options);
            LLVMDisposePassBuilderOptions(options);
            if error.is_null() {
                return Ok(());
            }
            let message = LLVMGetErrorMessage(error);
            let text = CStr::from_ptr(message).to_string_lossy().into_owned();
            LLVMDisposeErrorMessage(message);
            Err(text)
        }
    }

    fn verify(&self) -> Result<(), String> {
        let mut message = null_mut();
        // SAFETY: the module is live, and the message is ours to free.
        unsafe {
            let broken = LLVMVerifyModule(self.module, LLVMVerifierFailureAction::LLVMReturnStatusAction, &mut message);
            let message = take_message(message);
            if broken == 0 { Ok(()) } else { Err(message) }
        }
    }

    fn emit(&self, generator: &Generator, form: Form) -> Result<Vec<u8>, String> {
        let kind = match form {
            Form::Object => LLVMCodeGenFileType::LLVMObjectFile,
            Form::Text => LLVMCodeGenFileType::LLVMAssemblyFile,
        };
        let (mut message, mut buffer) = (null_mut(), null_mut());
        // SAFETY: the module and the target machine are live, and the buffer is copied before it is freed.
        let code = unsafe {
            if LLVMTargetMachineEmitToMemoryBuffer(generator.0, self.module, kind, &mut message, &mut buffer) != 0 {
                return Err(take_message(message));
            }
            let code =
                std::slice::from_raw_parts(LLVMGetBufferStart(buffer).cast(), LLVMGetBufferSize(buffer)).to_vec();
            LLVMDisposeMemoryBuffer(buffer);
            code
        };
        let errors = ERRORS.take();
        if errors.is_empty() { Ok(code) } else { Err(errors.join("\n")) }
    }
}

/// An LLVM target machine.
struct Generator(LLVMTargetMachineRef);

impl Generator {
    fn new(machine: &Machine, level: LLVMCodeGenOptLevel) -> Result<Self, String> {
        let [triple, processor, features] = [machine.triple, machine.target.name(), machine.features].map(c_string);
        let (mut target, mut message) = (null_mut(), null_mut());
        // SAFETY: the strings outlive the calls, and the message is ours to free.
        unsafe {
            if LLVMGetTargetFromTriple(triple.as_ptr(), &mut target, &mut message) != 0 {
                return Err(take_message(message));
            }
            Ok(Self(LLVMCreateTargetMachine(
                target,
                triple.as_ptr(),
                processor.as_ptr(),
                features.as_ptr(),
                level,
                LLVMRelocMode::LLVMRelocPIC,
                LLVMCodeModel::LLVMCodeModelDefault,
            )))
        }
    }
}

impl Drop for Generator {
    fn drop(&mut self) {
        // SAFETY: nothing else refers to the target machine.
        unsafe { LLVMDisposeTargetMachine(self.0) }
    }
}

pub(super) fn c_string(text: &str) -> CString {
    CString::new(text).expect("the back end's own tables have no NUL")
}
