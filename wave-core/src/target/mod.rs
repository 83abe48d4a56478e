//! The targets, with one table of facts for each. No stage before `emit` asks which vendor it is on.

mod amd;
mod description;
mod instruction;
mod nvidia;

pub use description::{Description, Rates};
pub use instruction::{Bit, Fragment, GROUP_WAVES, Instruction, Issue, MmaInstruction, SCALE_BLOCK, widest_wgmma};

use crate::error::choose;
use crate::{DType, Error, Result};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// A GPU architecture to compile for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Target {
    /// AMD Instinct MI300.
    Gfx942,
    /// NVIDIA Ampere and anything later, with `mma.sync` and `cp.async`.
    Sm80,
    /// NVIDIA Hopper, with `wgmma` and TMA.
    Sm90a,
    /// AMD Instinct MI200.
    Gfx90a,
    /// AMD Instinct MI350, with wider matrix instructions, more LDS and OCP fp8.
    Gfx950,
}

impl Target {
    /// Every target.
    pub const ALL: &[Self] = &[Self::Gfx942, Self::Gfx90a, Self::Gfx950, Self::Sm80, Self::Sm90a];

    /// What it can do.
    #[doc(hidden)]
    pub const fn description(self) -> &'static Description {
        match self {
            Self::Gfx942 => &amd::GFX942,
            Self::Gfx90a => &amd::GFX90A,
            Self::Gfx950 => &amd::GFX950,
            Self::Sm80 => &nvidia::SM_80,
            Self::Sm90a => &nvidia::SM_90A,
        }
    }

    /// The vendor's name for it, such as `gfx942`.
    pub const fn name(self) -> &'static str {
        self.description().name
    }

    /// Whether code for it is an HSACO that HIP loads.
    pub const fn is_amd(self) -> bool {
        matches!(self, Self::Gfx942 | Self::Gfx90a | Self::Gfx950)
    }

    /// Whether its hardware converts and multiplies this fp8 type. Any other is widened in software.
    #[doc(hidden)]
    pub const fn has_fp8(self, dtype: DType) -> bool {
        matches!(self.description().fp8, Some([a, b]) if a as u8 == dtype as u8 || b as u8 == dtype as u8)
    }

    /// The number of threads in a wave.
    pub const fn wave_size(self) -> u32 {
        self.description().wave_size
    }

    /// The bytes of shared memory that one workgroup can have.
    pub const fn shared_bytes(self) -> u32 {
        self.description().shared_bytes
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        choose("a target", text, Self::ALL)
    }
}
