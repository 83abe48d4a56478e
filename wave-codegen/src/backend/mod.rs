//! From MLIR to code, through LLVM: [`lower`] converts to LLVM's dialects, and [`assemble`] makes an HSACO or PTX.

mod disassembler;
mod link;
mod listing;
mod llvm;
mod mlir;
mod spills;
#[cfg(test)]
mod tests;
mod wait_states;

pub(crate) use llvm::{Effort, Generated, Unoptimised};
pub(crate) use mlir::{add_line_directives, context, lower};
pub(crate) use spills::{RegisterCounts, Spills};

use listing::{Instruction, Listing};
use llvm::{Form, Pressure, SCALAR_SPILL_LANES, Source};
use melior::ir::Module;
use wait_states::Waits;
use wave_core::{Error, Result, Target};

/// Compiles a module that [`lower`] has converted: to a linked code object for AMD, and to PTX text for NVIDIA.
/// `crowded` names the functions that have more live values than registers.
pub(crate) fn assemble(module: &Module, target: Target, crowded: &[String]) -> Result<Generated> {
    let machine = Machine::of(target)?;
    let pressure = Pressure { crowded: crowded.to_vec(), has_too_many_scalars: false };
    if !machine.code_object {
        return llvm::generate(Source::Mlir(module, &pressure), Form::Text, machine);
    }
    let first = code_object(module, &pressure, machine)?;
    if first.effort.unoptimised.is_none() && has_too_many_scalars(&first.code, machine)? {
        return code_object(module, &Pressure { has_too_many_scalars: true, ..pressure }, machine);
    }
    Ok(first)
}

/// Whether the vector registers that hold spilled scalars were themselves spilled or copied, where LLVM 22's optimising
/// allocator can lose what they hold. The count of spills only rules that out, since spills may share a lane.
fn has_too_many_scalars(code: &[u8], machine: &Machine) -> Result<bool> {
    let is_possible = RegisterCounts::of(code, machine.target).iter().any(|it| it.scalar_spills > SCALAR_SPILL_LANES);
    Ok(is_possible && Listing::of(code, machine)?.instructions.iter().any(Instruction::enables_all_lanes))
}

/// Compiles and links for AMD, with the wait states that LLVM leaves out.
fn code_object(module: &Module, pressure: &Pressure, machine: &'static Machine) -> Result<Generated> {
    let source = Source::Mlir(module, pressure);
    // Only the assembler can move the code, its branches and its line table along for more wait states. Going through
    // text takes a little longer, but a crowded function is too slow to compile twice.
    let text = || llvm::generate(source, Form::Text, machine);
    let assembly = (!pressure.crowded.is_empty()).then(text).transpose()?;
    let Generated { code: object, effort } = match &assembly {
        Some(Generated { code, effort }) => {
            Generated { code: reassemble(code, &Waits::default(), machine)?, effort: *effort }
        }
        None => llvm::generate(source, Form::Object, machine)?,
    };
    let waits = missing_waits(&object, machine)?;
    if waits.is_empty() {
        return Ok(Generated { code: link::link(&object)?, effort });
    }
    let object = reassemble(&assembly.map_or_else(text, Ok)?.code, &waits, machine)?;
    match missing_waits(&object, machine)?.is_empty() {
        true => Ok(Generated { code: link::link(&object)?, effort }),
        false => Err(internal("wait states are missing from the machine code")),
    }
}

fn missing_waits(object: &[u8], machine: &Machine) -> Result<Waits> {
    Ok(wait_states::missing(&Listing::of(object, machine)?, machine.target))
}

/// The object of an AMD `assembly`, with more wait states.
fn reassemble(assembly: &[u8], waits: &Waits, machine: &'static Machine) -> Result<Vec<u8>> {
    let text = wait_states::insert(&String::from_utf8_lossy(assembly), waits);
    Ok(llvm::generate(Source::Assembly(&text), Form::Object, machine)?.code)
}

/// What MLIR and LLVM need to know of a target.
struct Machine {
    target: Target,
    triple: &'static str,
    features: &'static str,
    /// The MLIR passes that remove the vendor's dialect, and those that run last.
    first_conversions: &'static str,
    last_conversions: &'static str,
    /// The LLVM passes that follow the shared ones.
    last_passes: &'static str,
    /// Whether the result is machine code, and not text for a driver to compile.
    code_object: bool,
}

const SM_80: Machine = Machine {
    target: Target::Sm80,
    triple: "nvptx64-nvidia-cuda",
    features: "+ptx78",
    first_conversions: "convert-nvvm-to-llvm,",
    last_conversions: "",
    last_passes: "",
    code_object: false,
};

const GFX942: Machine = Machine {
    target: Target::Gfx942,
    triple: "amdgcn-amd-amdhsa",
    features: "",
    first_conversions: "convert-amdgpu-to-rocdl{chipset=gfx942},",
    // Line tables let the emulator name the user's line.
    last_conversions: ",ensure-debug-info-scope-on-llvm-func{emission-kind=LineTablesOnly}",
    // The attributor finds the hidden arguments and registers that a kernel does not use, so that none is set up.
    // The rest are the back end's scalar passes, less strength reduction: `llvm::OPTIONS` can only turn off all.
    last_passes: ",amdgpu-attributor,function(separate-const-offset-from-gep,gvn,nary-reassociate,early-cse)",
    code_object: true,
};

const MACHINES: &[Machine] = &[
    GFX942,
    Machine { target: Target::Gfx90a, first_conversions: "convert-amdgpu-to-rocdl{chipset=gfx90a},", ..GFX942 },
    Machine {
        target: Target::Gfx950,
        // LLVM adds +0 to a product that it makes with these, which loses the sign of a zero.
        features: "-fma-mix-insts",
        first_conversions: "convert-amdgpu-to-rocdl{chipset=gfx950},",
        ..GFX942
    },
    SM_80,
    Machine { target: Target::Sm90a, features: "+ptx83", ..SM_80 },
];

impl Machine {
    fn of(target: Target) -> Result<&'static Self> {
        let machine = MACHINES.iter().find(|machine| machine.target == target);
        machine.ok_or_else(|| Error::new(format!("this compiler has no back end for {}", target.name())))
    }
}

/// An error for code that the passes should never have produced.
fn internal(what: impl std::fmt::Display) -> Error {
    Error::new(format!("internal compiler error: {what}")).help("this is a fault in wave, and not in the kernel")
}
