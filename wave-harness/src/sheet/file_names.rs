//! The names under which the rows' results are stored.

use super::Row;
use std::collections::{HashMap, HashSet};
use unicode_normalization::UnicodeNormalization;

/// Leaves room for a suffix within the 255 bytes that file systems allow.
const LONGEST_NAME: usize = 200;

/// `name` with nothing that could lead out of a folder, hide the file or pass for a flag.
pub(super) fn file_name(name: &str) -> String {
    let safe = |(i, c): (usize, char)| if c.is_alphanumeric() || i > 0 && "-.+=".contains(c) { c } else { '_' };
    let mut name: String = name.nfc().enumerate().map(safe).collect();
    name.truncate(name.floor_char_boundary(LONGEST_NAME));
    if name.is_empty() { "_".into() } else { name }
}

/// Numbers each repeat of a name, passing over the names that other rows have.
pub(super) fn make_names_distinct(rows: &mut [Row]) {
    let mut taken: HashSet<_> = rows.iter().map(|row| row.name.to_lowercase()).collect();
    let mut repeats = HashMap::new();
    for row in rows {
        let number = repeats.entry(row.name.to_lowercase()).and_modify(|number| *number += 1).or_insert(1);
        if *number > 1 {
            while !taken.insert(format!("{}_{number}", row.name.to_lowercase())) {
                *number += 1;
            }
            row.name = format!("{}_{number}", row.name);
        }
    }
}
