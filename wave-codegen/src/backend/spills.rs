//! Reads from a code object's metadata how many registers LLVM used, and whether it ran out.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use wave_core::Target;

/// The costliest kind of register that some entry point spills.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spills {
    None,
    Scalar,
    Vector,
}

/// The registers of one entry point.
pub(crate) struct RegisterCounts {
    /// This includes the accumulator registers.
    pub vector: u32,
    pub vector_spills: u32,
    pub scalar_spills: u32,
}

impl Spills {
    pub fn of(counts: &[RegisterCounts]) -> Self {
        match (counts.iter().any(|it| it.vector_spills > 0), counts.iter().any(|it| it.scalar_spills > 0)) {
            (true, _) => Self::Vector,
            (_, true) => Self::Scalar,
            _ => Self::None,
        }
    }
}

impl RegisterCounts {
    /// Those of each entry point, in order. PTX has none, since the driver assigns its registers.
    pub fn of(code: &[u8], target: Target) -> Vec<Self> {
        let file = target.is_amd().then(|| ElfFile64::<LittleEndian>::parse(code).ok()).flatten();
        let notes = file.and_then(|file| file.section_by_name(".note")?.data().ok()).unwrap_or_default();
        let numbers = |key: &'static str| {
            (0..notes.len()).filter_map(move |at| number(notes[at..].strip_prefix(key.as_bytes())?))
        };
        let spills = numbers(".vgpr_spill_count").zip(numbers(".sgpr_spill_count"));
        let counts = numbers(".vgpr_count").zip(spills);
        counts.map(|(vector, (vector_spills, scalar_spills))| Self { vector, vector_spills, scalar_spills }).collect()
    }
}

/// The unsigned number that `bytes` start with, in MessagePack. There a value follows its key.
fn number(bytes: &[u8]) -> Option<u32> {
    match *bytes {
        [small @ ..0x80, ..] | [0xcc, small, ..] => Some(small.into()),
        [0xcd, a, b, ..] => Some(u16::from_be_bytes([a, b]).into()),
        [0xce, a, b, c, d, ..] => Some(u32::from_be_bytes([a, b, c, d])),
        _ => None,
    }
}
