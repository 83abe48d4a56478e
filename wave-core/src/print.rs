//! What `print` shows, and the log in which compiled code leaves it for the launcher.
//!
//! A log is a temporary buffer of 64-bit words. The first counts the words that have been asked for, and the launcher
//! zeroes it. A workgroup adds a record's size to it, and writes the record there if it fits:
//!
//! ```text
//! the print's number, the workgroup's, the start and the length along each dim, the tile's elements with their padding
//! ```

use crate::{DType, Literal};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The log of one dispatch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Log {
    /// Its number among the temporary buffers.
    pub buffer: u32,
    /// What a record's first word may stand for.
    pub prints: Vec<Print>,
}

/// One `print` of a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Print {
    /// The author's label.
    pub label: String,
    /// The tile's element type.
    pub dtype: DType,
    /// The name and the tile size of each of its dims.
    pub dims: Vec<(String, u32)>,
}

impl Log {
    /// The bytes of a word.
    pub const WORD: usize = size_of::<u64>();
    /// The words that follow the count.
    pub const CAPACITY: usize = (1 << 20) - 1;
    /// The size of the buffer.
    pub const BYTES: usize = Self::WORD * (1 + Self::CAPACITY);

    /// Writes what a dispatch has left in the log's `bytes` to standard error.
    pub fn show(&self, bytes: &[u8]) {
        self.texts(bytes).iter().for_each(|text| eprintln!("{text}"));
    }

    /// The text of each record, with those of one workgroup together.
    fn texts(&self, bytes: &[u8]) -> Vec<String> {
        let words: Vec<u64> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let Some((&count, words)) = words.split_first() else { return vec![] };
        let mut rest = &words[..words.len().min(count as usize)];
        let mut records = Vec::new();
        while let Some(print) = rest.first().and_then(|number| self.prints.get(*number as usize)) {
            let Some(record) = rest.split_off(..print.words()) else { break };
            records.push((record[1], print.text(record)));
        }
        records.sort_by_key(|(workgroup, _)| *workgroup);
        let lost = (count > words.len() as u64).then(|| {
            format!("note: `print` keeps about {} elements for each dispatch, so it has left tiles out", words.len())
        });
        records.into_iter().map(|(_, text)| text).chain(lost).collect()
    }
}

impl Print {
    /// The words of a record that come before its elements.
    pub fn header(&self) -> usize {
        2 + 2 * self.dims.len()
    }

    /// The words of a record.
    pub fn words(&self) -> usize {
        let elements = self.dims.iter().fold(1usize, |count, (_, tile)| count.saturating_mul(*tile as usize));
        elements.saturating_add(self.header())
    }

    fn text(&self, record: &[u64]) -> String {
        let (mut windows, mut places) = (Vec::new(), vec![0]);
        for ((name, tile), &[start, length]) in self.dims.iter().zip(record[2..].as_chunks().0) {
            let (tile, start, length) = (*tile as usize, start as u32 as usize, length.min((*tile).into()) as usize);
            windows.push((name.as_str(), start..start + length));
            places = places.into_iter().flat_map(|outer| outer * tile..outer * tile + length).collect();
        }
        let own_bits = u64::MAX >> (64 - 8 * self.dtype.bytes());
        let elements = places.into_iter().map(|place| record[self.header() + place] & own_bits);
        text(&self.label, self.dtype, &windows, elements)
    }
}

/// How a tile is shown, with no final newline. `elements` are in rows along the last of the dims' `windows`.
pub(crate) fn text(
    label: &str,
    dtype: DType,
    windows: &[(&str, Range<usize>)],
    elements: impl Iterator<Item = u64>,
) -> String {
    let elements: Vec<_> = elements.map(|bits| Literal { dtype, bits }.to_string()).collect();
    let Some((_, row)) = windows.last() else { return format!("{label}: {dtype} = {}", elements.concat()) };
    let windows: Vec<_> = windows.iter().map(|(name, window)| format!("{name} = {window:?}")).collect();
    let rows: Vec<_> = elements.chunks(row.len().max(1)).map(|row| format!("\n  {}", row.join(" "))).collect();
    format!("{label}: {dtype}[{}]{}", windows.join(", "), rows.concat())
}
