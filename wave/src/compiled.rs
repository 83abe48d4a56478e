//! What a compilation gives.

use crate::compiler::compile_with_text;
use crate::source::read_source;
use crate::{AnyKernel, Result, Target};
use wave_core::compiled::{CompiledKernel, Variant};
use wave_core::report::Report;
use wave_runtime::{Launcher, Specialised};

/// A kernel's code for one target, with the text of each step that led to it.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// It has one variant.
    kernel: CompiledKernel,
    text: Text,
}

#[derive(Clone, Debug)]
pub(crate) struct Text {
    pub mlir: String,
    pub stages: Vec<(&'static str, String)>,
    pub report: Report,
}

impl Compiled {
    pub(crate) fn new(request: &Specialised) -> Result<Self> {
        let (variant, mut text) = compile_with_text(request)?;
        text.report.remarks = text.report.remarks.into_iter().map(|remark| remark.with_source(read_source)).collect();
        let signature = request.kernel.signature.clone();
        Ok(Self { kernel: CompiledKernel { signature, target: request.target, variants: vec![variant] }, text })
    }

    /// What the code is for.
    pub fn target(&self) -> Target {
        self.kernel.target
    }

    /// An HSACO for an AMD target, and PTX text for an NVIDIA one.
    pub fn code(&self) -> &[u8] {
        &self.kernel.variants[0].code
    }

    /// How the kernel was compiled, and what would make it faster.
    pub fn report(&self) -> &Report {
        &self.text.report
    }

    /// The MLIR, before it is lowered to LLVM's dialects. It is for reading, and any release may change it.
    pub fn mlir(&self) -> &str {
        &self.text.mlir
    }

    /// The name and result of each stage between the IR and the MLIR, for reading. Any release may change them.
    pub fn stages(&self) -> impl Iterator<Item = (&str, &str)> {
        self.text.stages.iter().map(|(name, text)| (*name, &**text))
    }

    /// How to launch the code, as JSON: its arguments, grid and shared memory, and what it takes for granted.
    pub fn plan(&self) -> String {
        let variant @ Variant { facts, tiles, workspace, dispatches, .. } = &self.kernel.variants[0];
        let plan = serde_json::json!({
            "version": variant.format_version(),
            "target": self.target().name(),
            "signature": self.kernel.signature,
            "facts": facts,
            "tiles": tiles,
            "workspace": workspace,
            "dispatches": dispatches,
        });
        format!("{plan:#}\n")
    }

    /// A kernel that launches this code and never compiles. A launch that the code is not for is an error.
    pub fn kernel(&self) -> AnyKernel {
        // SAFETY: `new` had it from the compiler.
        AnyKernel::precompiled(unsafe { Launcher::precompiled(self.kernel.clone()) })
    }
}
