//! Maps instruction addresses to source lines, from DWARF.

use std::collections::HashMap;
use std::path::PathBuf;

use gimli::{ColumnType, Dwarf, EndianSlice, LittleEndian};
use object::{Object, ObjectSection};

use super::SourceLine;
use super::image::Elf;

#[derive(Default)]
pub(crate) struct Lines {
    files: Vec<String>,
    /// In address order. A row holds until the next one.
    rows: Vec<Row>,
}

struct Row {
    address: u64,
    file: usize,
    /// Zero where the code has no line.
    line: u32,
    column: u32,
}

impl Lines {
    /// A GPU runs code whose debug information is damaged, so that only loses lines.
    pub(super) fn read(elf: &Elf) -> Self {
        let mut lines = Self::default();
        let _ = lines.extend(elf);
        lines.rows.sort_by_key(|row| row.address);
        lines
    }

    fn extend(&mut self, elf: &Elf) -> gimli::Result<()> {
        let dwarf = Dwarf::load(|id| {
            let data = elf.section_by_name(id.name()).and_then(|section| section.data().ok());
            gimli::Result::Ok(EndianSlice::new(data.unwrap_or_default(), LittleEndian))
        })?;
        let (mut headers, mut unread) = (dwarf.units(), elf.data().len());
        while let Some(header) = headers.next()? {
            let unit = dwarf.unit(header)?;
            let Some(program) = unit.line_program.clone() else { continue };
            // Any number of units can name one program.
            let Some(left) = unread.checked_sub(program.header().unit_length()) else { break };
            unread = left;
            let (mut rows, mut files) = (program.rows(), HashMap::new());
            while let Some((header, row)) = rows.next_row()? {
                let file = *files.entry(row.file_index()).or_insert(self.files.len());
                if file == self.files.len() {
                    let mut path = PathBuf::new();
                    if let Some(entry) = row.file(header) {
                        // Directory 0 is where the compiler ran, and paths read best relative to that.
                        let directory = entry.directory(header).filter(|_| entry.directory_index() != 0);
                        for part in directory.into_iter().chain([entry.path_name()]) {
                            path.push(&*dwarf.attr_string(&unit, part)?.to_string_lossy());
                        }
                    }
                    self.files.push(path.to_string_lossy().into_owned());
                }
                let line = row.line().filter(|_| !row.end_sequence()).map_or(0, |line| line.get() as u32);
                let column = if let ColumnType::Column(column) = row.column() { column.get() as u32 } else { 0 };
                self.rows.push(Row { address: row.address(), file, line, column });
            }
        }
        Ok(())
    }

    pub fn find(&self, address: u64) -> Option<SourceLine> {
        let row = self.rows[..self.rows.partition_point(|row| row.address <= address)].last()?;
        (row.line != 0).then(|| SourceLine { file: self.files[row.file].clone(), line: row.line, column: row.column })
    }
}
