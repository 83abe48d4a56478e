//! Links one relocatable AMDGPU object into the shared object that the loader wants, so that no `ld.lld` is needed.
//!
//! The format is that of "User Guide for AMDGPU Backend", section "ELF Code Object". There are three segments:
//! the headers, notes, symbols and constants; the code; and the dynamic table. No dynamic relocation is left.

use super::internal;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader as _, Rela as _, SectionHeader as _, SectionTable, Sym as _, SymbolTable};
use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, SectionIndex, Sym, Writer};
use object::{Endianness, LittleEndian as LE, SymbolIndex};
use wave_core::Result;

type Elf = FileHeader64<LE>;
type Failure = Box<dyn std::error::Error>;

const PAGE: u64 = 0x1000;

// From the guide's table "AMDGPU ELF Relocation Records".
const R_ABS64: u32 = 3;
const R_REL32: u32 = 4;
const R_REL64: u32 = 5;
const R_ABS32: u32 = 6;
const R_REL32_LO: u32 = 10;
const R_REL32_HI: u32 = 11;

/// Links `object`.
pub(super) fn link(object: &[u8]) -> Result<Vec<u8>> {
    Input::read(object).and_then(Input::write).map_err(|why| internal(format!("cannot link the code object: {why}")))
}

/// Where a section goes, in the file's order. Each loaded part starts a page further on than its place in the file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Note,
    Constants,
    Code,
    Debug,
}

struct Section<'a> {
    index: object::SectionIndex,
    header: &'a elf::SectionHeader64<LE>,
    name: &'a [u8],
    part: Part,
    data: Vec<u8>,
    offset: u64,
}

impl Section<'_> {
    fn address(&self) -> u64 {
        match self.part {
            Part::Note | Part::Constants => self.offset,
            Part::Code => self.offset + PAGE,
            Part::Debug => 0,
        }
    }
}

/// A symbol that the loader looks up: a kernel or its descriptor.
struct Export<'a> {
    name: &'a [u8],
    symbol: &'a elf::Sym64<LE>,
    /// A position in [`Input::sections`].
    section: usize,
}

struct Input<'a> {
    bytes: &'a [u8],
    header: &'a Elf,
    table: SectionTable<'a, Elf>,
    symbols: SymbolTable<'a, Elf>,
    sections: Vec<Section<'a>>,
}

impl<'a> Input<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self, Failure> {
        let header = Elf::parse(bytes)?;
        let table = header.sections(LE, bytes)?;
        let mut sections = Vec::new();
        for (index, header) in table.enumerate() {
            let (name, flags) = (table.section_name(LE, header)?, header.sh_flags(LE) as u32);
            let part = match header.sh_type(LE) {
                _ if flags & elf::SHF_WRITE != 0 => return Err("it has writable data".into()),
                elf::SHT_NOTE => Part::Note,
                elf::SHT_PROGBITS if flags & elf::SHF_EXECINSTR != 0 => Part::Code,
                elf::SHT_PROGBITS if flags & elf::SHF_ALLOC != 0 => Part::Constants,
                elf::SHT_PROGBITS if name.starts_with(b".debug_") => Part::Debug,
                _ => continue,
            };
            let mut data = header.data(LE, bytes)?.to_vec();
            if part == Part::Note {
                // The metadata comes first. After assembly text, LLVM adds that of the empty module around it.
                let note: &elf::NoteHeader32<LE> = object::from_bytes(&data).map_err(|()| "its note is cut short")?.0;
                let padded = [note.n_namesz, note.n_descsz].map(|size| size.get(LE).next_multiple_of(4) as usize);
                data.truncate(size_of_val(note) + padded[0] + padded[1]);
            }
            sections.push(Section { index, header, name, part, data, offset: 0 });
        }
        sections.sort_by_key(|section| section.part);
        Ok(Self { bytes, header, symbols: table.symbols(LE, bytes, elf::SHT_SYMTAB)?, table, sections })
    }

    /// The position in `sections` of the section that defines a symbol.
    fn home(&self, index: SymbolIndex) -> Result<usize, Failure> {
        let symbol = self.symbols.symbol(index)?;
        let home = self.symbols.symbol_section(LE, symbol, index)?;
        let name = self.symbols.symbol_name(LE, symbol)?;
        let found = self.sections.iter().position(|section| Some(section.index) == home);
        found.ok_or_else(|| format!("`{}` is not defined", String::from_utf8_lossy(name)).into())
    }

    fn exports(&self) -> Result<Vec<Export<'a>>, Failure> {
        // An undefined symbol that no relocation needs is dynamic shared memory, whose address is in the code already.
        let exported = self.symbols.enumerate().filter(|(_, symbol)| !symbol.is_local() && !symbol.is_undefined(LE));
        exported
            .map(|(index, symbol)| {
                Ok(Export { name: self.symbols.symbol_name(LE, symbol)?, symbol, section: self.home(index)? })
            })
            .collect()
    }

    /// Applies the relocations, once every section has its place.
    fn relocate(&mut self) -> Result<(), Failure> {
        for header in self.table.iter() {
            let Some((relocations, _)) = header.rela(LE, self.bytes)? else { continue };
            let Some(patched) = self.sections.iter().position(|s| s.index == header.info_link(LE)) else { continue };
            for relocation in relocations {
                let index = SymbolIndex(relocation.r_sym(LE, false) as usize);
                let symbol = self.sections[self.home(index)?].address() + self.symbols.symbol(index)?.st_value(LE);
                let absolute = symbol.wrapping_add_signed(relocation.r_addend(LE));
                let section = &mut self.sections[patched];
                let relative = absolute.wrapping_sub(section.address() + relocation.r_offset(LE));
                let (value, size) = match relocation.r_type(LE, false) {
                    R_ABS32 if section.part == Part::Debug => (absolute, 4),
                    R_ABS64 if section.part == Part::Debug => (absolute, 8),
                    R_REL32 | R_REL32_LO => (relative, 4),
                    R_REL32_HI => (relative >> 32, 4),
                    R_REL64 => (relative, 8),
                    other => return Err(format!("it has a relocation of type {other}").into()),
                };
                let place = section.data.get_mut(relocation.r_offset(LE) as usize..).and_then(|at| at.get_mut(..size));
                place.ok_or("a relocation is outside its section")?.copy_from_slice(&value.to_le_bytes()[..size]);
            }
        }
        Ok(())
    }

    /// The range of the file that holds the sections of `part`.
    fn span(&self, part: Part) -> Result<(u64, u64), Failure> {
        let mut sections = self.sections.iter().filter(|section| section.part == part);
        let first = sections.next().ok_or("it has no kernel")?;
        let last = sections.next_back().unwrap_or(first);
        Ok((first.offset, last.offset + last.data.len() as u64))
    }

    fn write(mut self) -> Result<Vec<u8>, Failure> {
        let exports = self.exports()?;
        let count = exports.len() as u32;
        let mut file = Vec::new();
        let mut writer = Writer::new(Endianness::Little, true, &mut file);

        // The writer takes two rounds over the file: the first gives each piece its place.
        writer.reserve_null_section_index();
        writer.reserve_dynsym_section_index();
        writer.reserve_gnu_hash_section_index();
        writer.reserve_hash_section_index();
        writer.reserve_dynstr_section_index();
        let numbered: Vec<(SectionIndex, _)> =
            self.sections.iter().map(|s| (writer.reserve_section_index(), writer.add_section_name(s.name))).collect();
        writer.reserve_dynamic_section_index();
        writer.reserve_symtab_section_index();
        writer.reserve_strtab_section_index();
        writer.reserve_shstrtab_section_index();
        let names: Vec<_> = exports
            .iter()
            .map(|export| {
                writer.reserve_dynamic_symbol_index();
                writer.reserve_symbol_index(Some(numbered[export.section].0));
                (writer.add_dynamic_string(export.name), writer.add_string(export.name))
            })
            .collect();

        writer.reserve_file_header();
        writer.reserve_program_headers(6);
        let headers_end = writer.reserved_len() as u64;
        let dynsym = writer.reserve_dynsym() as u64;
        let gnu_hash = writer.reserve_gnu_hash(1, 1, count) as u64;
        let hash = writer.reserve_hash(count + 1, count + 1) as u64;
        let dynstr = writer.reserve_dynstr() as u64;
        for section in &mut self.sections {
            section.offset = writer.reserve(section.data.len(), section.header.sh_addralign(LE) as usize) as u64;
        }
        let dynamic_table = [
            (elf::DT_SYMTAB, dynsym),
            (elf::DT_SYMENT, size_of::<elf::Sym64<LE>>() as u64),
            (elf::DT_STRTAB, dynstr),
            (elf::DT_STRSZ, writer.dynstr_len() as u64),
            (elf::DT_GNU_HASH, gnu_hash),
            (elf::DT_HASH, hash),
            (elf::DT_NULL, 0),
        ];
        let dynamic = writer.reserve_dynamic(dynamic_table.len()) as u64;
        let dynamic = (dynamic, writer.reserved_len() as u64);
        writer.reserve_symtab();
        writer.reserve_strtab();
        writer.reserve_shstrtab();
        writer.reserve_section_headers();
        self.relocate()?;

        writer.write_file_header(&FileHeader {
            os_abi: self.header.e_ident.os_abi,
            abi_version: self.header.e_ident.abi_version,
            e_type: elf::ET_DYN,
            e_machine: elf::EM_AMDGPU,
            e_entry: 0,
            e_flags: self.header.e_flags(LE),
        })?;
        writer.write_align_program_headers();
        for segment in [
            segment(elf::PT_PHDR, 0, (size_of::<Elf>() as u64, headers_end), 0, 8),
            segment(elf::PT_LOAD, 0, (0, self.span(Part::Constants)?.1), 0, PAGE),
            segment(elf::PT_LOAD, elf::PF_X, self.span(Part::Code)?, PAGE, PAGE),
            segment(elf::PT_LOAD, elf::PF_W, dynamic, 2 * PAGE, PAGE),
            segment(elf::PT_DYNAMIC, elf::PF_W, dynamic, 2 * PAGE, 8),
            segment(elf::PT_NOTE, 0, self.span(Part::Note)?, 0, 4),
        ] {
            writer.write_program_header(&segment);
        }
        let symbol = |export: &Export, name| Sym {
            name: Some(name),
            section: Some(numbered[export.section].0),
            st_info: export.symbol.st_info(),
            st_other: export.symbol.st_other(),
            st_shndx: 0,
            st_value: self.sections[export.section].address() + export.symbol.st_value(LE),
            st_size: export.symbol.st_size(LE),
        };
        writer.write_null_dynamic_symbol();
        exports.iter().zip(&names).for_each(|(export, name)| writer.write_dynamic_symbol(&symbol(export, name.0)));
        writer.write_gnu_hash(1, 26, 1, 1, count, |i| elf::gnu_hash(exports[i as usize].name));
        writer.write_hash(count + 1, count + 1, |i| Some(elf::hash(exports[i.checked_sub(1)? as usize].name)));
        writer.write_dynstr();
        for section in &self.sections {
            writer.pad_until(section.offset as usize);
            writer.write(&section.data);
        }
        writer.write_align_dynamic();
        dynamic_table.iter().for_each(|&(tag, value)| writer.write_dynamic(tag, value));
        writer.write_null_symbol();
        exports.iter().zip(&names).for_each(|(export, name)| writer.write_symbol(&symbol(export, name.1)));
        writer.write_strtab();
        writer.write_shstrtab();

        writer.write_null_section_header();
        writer.write_dynsym_section_header(dynsym, 1);
        writer.write_gnu_hash_section_header(gnu_hash);
        writer.write_hash_section_header(hash);
        writer.write_dynstr_section_header(dynstr);
        for (section, &(_, name)) in self.sections.iter().zip(&numbered) {
            writer.write_section_header(&SectionHeader {
                name: Some(name),
                sh_type: section.header.sh_type(LE),
                sh_flags: section.header.sh_flags(LE),
                sh_addr: section.address(),
                sh_offset: section.offset,
                sh_size: section.data.len() as u64,
                sh_link: 0,
                sh_info: 0,
                sh_addralign: section.header.sh_addralign(LE),
                sh_entsize: section.header.sh_entsize(LE),
            });
        }
        writer.write_dynamic_section_header(dynamic.0 + 2 * PAGE);
        writer.write_symtab_section_header(1);
        writer.write_strtab_section_header();
        writer.write_shstrtab_section_header();
        Ok(file)
    }
}

/// A readable segment that maps a range of the file `shift` bytes further on.
fn segment(p_type: u32, flags: u32, (start, end): (u64, u64), shift: u64, p_align: u64) -> ProgramHeader {
    let (p_vaddr, p_filesz) = (start + shift, end - start);
    let p_flags = elf::PF_R | flags;
    ProgramHeader { p_type, p_flags, p_offset: start, p_vaddr, p_paddr: p_vaddr, p_filesz, p_memsz: p_filesz, p_align }
}
