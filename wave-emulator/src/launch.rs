//! What a caller says to start a kernel, and what comes back.

use crate::{Counters, Finding, Fitted};
use std::sync::atomic::{AtomicBool, Ordering};

/// The shape and the arguments of one dispatch.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) dynamic_lds: u32,
    pub(crate) arguments: Arguments<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Arguments<'a> {
    Listed(&'a [Argument]),
    Packed(&'a [u8]),
}

impl<'a> Launch<'a> {
    /// `grid` workgroups of `block` work-items, with the kernel's explicit arguments in order.
    ///
    /// The arguments are checked against the metadata, and the hidden ones are filled in.
    pub fn new(grid: [u32; 3], block: [u32; 3], arguments: &'a [Argument]) -> Self {
        Self { grid, block, dynamic_lds: 0, arguments: Arguments::Listed(arguments) }
    }

    /// Like [`new`](Self::new), with the explicit arguments already packed as the kernel reads them.
    ///
    /// Pointers in `kernarg` are device addresses, so place the buffers with [`Buffer::at`].
    pub fn packed(grid: [u32; 3], block: [u32; 3], kernarg: &'a [u8]) -> Self {
        Self { grid, block, dynamic_lds: 0, arguments: Arguments::Packed(kernarg) }
    }

    /// Gives each workgroup this many bytes of LDS beyond the kernel's static allocation.
    #[must_use]
    pub fn dynamic_lds(self, bytes: u32) -> Self {
        Self { dynamic_lds: bytes, ..self }
    }
}

/// One explicit argument of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Argument {
    /// A pointer into one of the launch's buffers.
    Pointer {
        /// The buffer's index in the list given to [`Kernel::run`](crate::Kernel::run).
        buffer: usize,
        /// Bytes from the buffer's start.
        offset: u64,
    },
    /// Little-endian bytes, as many as the parameter has. Eight zero bytes are a null pointer.
    Value(Vec<u8>),
}

impl Argument {
    /// A pointer to the start of a buffer.
    pub fn buffer(buffer: usize) -> Self {
        Self::Pointer { buffer, offset: 0 }
    }
}

/// Host memory lent to a kernel as global memory. Pages that the kernel does not touch are not touched.
pub struct Buffer<'a> {
    pub(crate) name: String,
    pub(crate) bytes: Bytes<'a>,
    pub(crate) address: Option<u64>,
}

pub(crate) enum Bytes<'a> {
    ReadOnly(&'a [u8]),
    Writable(&'a mut [u8]),
}

impl<'a> Buffer<'a> {
    /// A buffer that the kernel may read; a write to it is a fault. Findings call it `name`.
    pub fn read_only(name: impl Into<String>, bytes: &'a [u8]) -> Self {
        Self { name: name.into(), bytes: Bytes::ReadOnly(bytes), address: None }
    }

    /// A buffer that the kernel may read and write. Findings call it `name`.
    pub fn writable(name: impl Into<String>, bytes: &'a mut [u8]) -> Self {
        Self { name: name.into(), bytes: Bytes::Writable(bytes), address: None }
    }

    /// Places the buffer at a device address below 2⁴⁷. Otherwise it gets an aligned one, far from the others.
    #[must_use]
    pub fn at(self, address: u64) -> Self {
        Self { address: Some(address), ..self }
    }

    /// The bytes of a buffer that is writable.
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        if let Bytes::Writable(bytes) = &mut self.bytes { Some(bytes) } else { None }
    }
}

/// How to run a kernel.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    pub(crate) check: bool,
    pub(crate) counters: bool,
    pub(crate) step_limit: u64,
    pub(crate) simd: Simd,
    pub(crate) progress: Option<&'a (dyn Fn(u64, u64) + Sync)>,
    pub(crate) interrupt: Option<&'a AtomicBool>,
    pub(crate) fitted: Option<&'a Fitted>,
    pub(crate) computes_all: bool,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            check: false,
            counters: false,
            step_limit: 100_000_000,
            simd: Simd::Best,
            progress: None,
            interrupt: None,
            fitted: None,
            computes_all: false,
        }
    }
}

impl<'a> Options<'a> {
    /// Looks for every [`FindingKind`](crate::FindingKind). Off by default.
    #[must_use]
    pub fn check(self, check: bool) -> Self {
        Self { check, ..self }
    }

    /// Fills [`Report::counters`]. Off by default.
    #[must_use]
    pub fn counters(self, counters: bool) -> Self {
        Self { counters, ..self }
    }

    /// The most instructions that one wave may execute: 100 million by default.
    #[must_use]
    pub fn step_limit(self, step_limit: u64) -> Self {
        Self { step_limit, ..self }
    }

    /// Limits the host's vector instructions. Every choice gives the same bits.
    #[must_use]
    pub fn simd(self, simd: Simd) -> Self {
        Self { simd, ..self }
    }

    /// Calls `progress(done, total)`, from any thread, each time a workgroup finishes.
    #[must_use]
    pub fn progress(self, progress: &'a (dyn Fn(u64, u64) + Sync)) -> Self {
        Self { progress: Some(progress), ..self }
    }

    /// Ends the launch with [`Error::Interrupted`](crate::Error::Interrupted) soon after another thread sets `flag`,
    /// even in the middle of a workgroup. The flag must then stay set.
    #[must_use]
    pub fn interrupt(self, flag: &'a AtomicBool) -> Self {
        Self { interrupt: Some(flag), ..self }
    }

    /// Estimates with other constants, in order to fit them.
    #[doc(hidden)]
    #[must_use]
    pub fn fitted(self, fitted: &'a Fitted) -> Self {
        Self { fitted: Some(fitted), ..self }
    }

    /// Has an estimate compute every instruction of its samples, which takes longer and must change nothing.
    #[doc(hidden)]
    #[must_use]
    pub fn computes_all(self, computes_all: bool) -> Self {
        Self { computes_all, ..self }
    }
}

impl Options<'_> {
    pub(crate) fn is_interrupted(&self) -> bool {
        self.interrupt.is_some_and(|flag| flag.load(Ordering::Relaxed))
    }
}

/// Which of the host's vector instructions the emulator uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Simd {
    /// The widest that this processor has.
    Best,
    /// AVX2 at most.
    Avx2,
    /// Only what the crate was compiled for.
    Portable,
}

/// What came of a launch.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// What the checker found, once for each kind and source line, or pair of lines. Empty without [`Options::check`].
    ///
    /// A finding may have stopped the launch, so with any of them the buffers are not to be trusted.
    pub findings: Vec<Finding>,
    /// Present with [`Options::counters`].
    pub counters: Option<Counters>,
}

impl Bytes<'_> {
    pub fn len(&self) -> u64 {
        match self {
            Self::ReadOnly(bytes) => bytes.len() as u64,
            Self::Writable(bytes) => bytes.len() as u64,
        }
    }
}
