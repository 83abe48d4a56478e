//! The instructions of an AMD object as LLVM's disassembler prints them, with the paths between them.

use super::disassembler::disassemble;
use super::{Machine, internal};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use std::ops::{Range, RangeInclusive};
use wave_core::Result;

pub(super) struct Listing {
    pub instructions: Vec<Instruction>,
}

pub(super) struct Instruction {
    text: String,
    /// How many come before it that are no `s_nop`.
    pub number: usize,
    /// The wait states that it is worth.
    pub states: u32,
    /// Where it may fall through to, and where it may jump.
    pub next: [Option<usize>; 2],
}

/// Neighbouring registers of the file `v`, `a` or `s`.
pub(super) struct Registers(u8, RangeInclusive<u32>);

const VCC: Registers = Registers(b's', 106..=107);

impl Listing {
    pub fn of(object: &[u8], machine: &Machine) -> Result<Self> {
        let file = ElfFile64::<LittleEndian>::parse(object).map_err(internal)?;
        let mut code = file.section_by_name(".text").and_then(|text| text.data().ok()).unwrap_or_default();
        // The section ends with a kilobyte of `s_nop 0`.
        while let Some(rest) = code.strip_suffix(&0xbf80_0000_u32.to_le_bytes()) {
            code = rest;
        }
        let lines = disassemble(code, machine).map_err(internal)?;
        let at = |address: usize, distance: i32| {
            lines.binary_search_by_key(&address.wrapping_add_signed(distance as isize), |line| line.0).ok()
        };
        let word = |address: usize| code[address..].first_chunk().map_or(0, |bytes| i32::from_le_bytes(*bytes));
        let (mut instructions, mut number) = (Vec::new(), 0);
        for (i, (address, text)) in lines.iter().enumerate() {
            let (following, near) =
                (Some(i + 1).filter(|next| *next < lines.len()), 4 * i32::from(word(*address) as i16));
            let (name, operand) = text.split_once(' ').unwrap_or((text, ""));
            let next = match name {
                "s_endpgm" => [None, None],
                "s_branch" => [None, at(address + 4, near)],
                // A far jump is `s_getpc`, an addition of the distance in two halves, and this.
                "s_setpc_b64" => [None, i.checked_sub(2).and_then(|add| at(lines[add].0, word(lines[add].0 + 4)))],
                _ if name.starts_with("s_cbranch") => [following, at(address + 4, near)],
                _ => [following, None],
            };
            let pause = operand.parse::<u32>().ok().filter(|_| name == "s_nop");
            instructions.push(Instruction { text: text.clone(), number, states: 1 + pause.unwrap_or(0), next });
            number += usize::from(pause.is_none());
        }
        Ok(Self { instructions })
    }
}

impl Instruction {
    pub fn name(&self) -> &str {
        self.text.split(' ').next().unwrap_or_default()
    }

    pub fn is_matrix(&self) -> bool {
        self.text.starts_with("v_mfma")
    }

    /// Whether LLVM looks far for its hazards.
    pub fn is_long(&self) -> bool {
        self.is_matrix() || self.text.starts_with("v_dot")
    }

    /// Whether it is an `s_branch`, or starts the far jump that LLVM later puts in the place of one.
    pub fn is_jump(&self) -> bool {
        matches!(self.name(), "s_branch" | "s_getpc_b64")
    }

    /// Whether it is the instruction that LLVM puts before each spill or copy of a register that holds spilled scalars.
    pub fn enables_all_lanes(&self) -> bool {
        self.name() == "s_or_saveexec_b64" && self.operands().nth(1) == Some("-1")
    }

    /// Whether it is an MFMA whose accumulator is exactly the result of `other`.
    pub fn accumulates_onto(&self, other: &Self) -> bool {
        let accumulator = self.operands().nth(3).and_then(|operand| operand.split(' ').next());
        self.is_matrix() && accumulator == other.operands().next()
    }

    pub fn successors(&self) -> impl Iterator<Item = usize> + use<> {
        self.next.into_iter().flatten()
    }

    fn operands(&self) -> impl Iterator<Item = &str> {
        self.text[self.name().len()..].split(',').map(str::trim)
    }

    /// The registers of some of its operands.
    pub fn registers(&self, operands: Range<usize>) -> Vec<Registers> {
        let is_part = |c: char| c.is_ascii_alphanumeric() || "[:]_".contains(c);
        let words = self.operands().take(operands.end).skip(operands.start);
        let words = words.flat_map(|operand| operand.split(move |c| !is_part(c)));
        words.filter_map(Registers::parse).chain(self.name().starts_with("v_div_fmas").then_some(VCC)).collect()
    }
}

impl Registers {
    fn parse(word: &str) -> Option<Self> {
        if word.starts_with("vcc") {
            return Some(VCC);
        }
        let numbers = word.strip_prefix(['v', 'a', 's'])?.trim_matches(['[', ']']);
        let (first, last) = numbers.split_once(':').unwrap_or((numbers, numbers));
        Some(Self(word.as_bytes()[0], first.parse().ok()?..=last.parse().ok()?))
    }

    pub fn is_scalar(&self) -> bool {
        self.0 == b's'
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0 == other.0 && self.1.start() <= other.1.end() && other.1.start() <= self.1.end()
    }
}
