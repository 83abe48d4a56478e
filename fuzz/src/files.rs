//! The command's module of this name, with files that live in memory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use wave::Result;

static FILES: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());

pub fn read(path: &Path, _limit: wave_runtime::limits::Limit) -> Result<Vec<u8>> {
    Ok(FILES.lock().unwrap()[path].clone())
}

pub fn write(path: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
    FILES.lock().unwrap().insert(path.as_ref().into(), bytes.into());
    Ok(())
}

pub fn say(line: impl ToString) {
    std::hint::black_box(line.to_string());
}
