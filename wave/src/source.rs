//! The user's source, which errors and remarks quote.

use crate::Error;
use std::path::{Path, PathBuf};

/// Adds the user's line where the source is at hand.
#[cold]
pub(crate) fn quote_source(error: Error) -> Error {
    error.with_source(read_source)
}

/// The text of a file that a kernel's location names. Its path is relative to the root of a Cargo workspace, which is
/// at or above the package that Cargo is running, or the current folder.
pub fn read_source(file: &str) -> Option<String> {
    let starts = [std::env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from), std::env::current_dir().ok()];
    let mut roots = starts.iter().flatten().flat_map(|start| start.ancestors());
    roots.find_map(|root: &Path| std::fs::read_to_string(root.join(file)).ok())
}
