//! Files, and standard output and error.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;
use wave::{Error, Result};
use wave_runtime::store::{Fill, replace_with};
pub use wave_runtime::store::{read, reader, remove, replace};

/// Replaces `path` with `bytes` in one step. A device or a pipe, such as `/dev/stdout`, is written in place.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with(path, &|file| file.write_all(bytes))
}

/// As [`write`], for contents that are not all in memory at once.
pub(crate) fn write_with(path: &Path, fill: Fill) -> Result<()> {
    let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    if !is_device && !fs::metadata(path).is_ok_and(|file| !file.is_file()) {
        return replace_with(&[(path, fill)]);
    }
    let written = File::options().append(true).open(path).and_then(|mut file| fill(&mut file));
    written.map_err(|why| Error::new(format!("cannot write {}: {why}", path.display())))
}

/// Makes a folder, and those above it.
pub fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(|why| Error::new(format!("cannot make the folder {}: {why}", path.display())))
}

/// Writes to standard output. A reader that has gone away, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(why) if why.kind() != ErrorKind::BrokenPipe => Err(Error::new(format!("cannot write the output: {why}"))),
        _ => Ok(()),
    }
}

/// Writes a line to standard error. That may be a file on a full disk, where `eprintln!` would panic.
pub fn say(line: impl Display) {
    _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}
