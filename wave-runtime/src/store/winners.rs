//! The part of the cache that holds tuning results: a small file each, which stays until it is removed.

use super::write::{make_folder, remove, replace};
use super::{Cache, Tuning};
use crate::environment::warn_once;
use crate::limits::TUNING_RESULT;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use wave_core::{Error, Result};

const EXTENSION: &str = "tuning";

/// The results that could not be written, which then last as long as the process.
static UNWRITTEN: Mutex<BTreeMap<String, Tuning>> = Mutex::new(BTreeMap::new());

impl Cache {
    /// Each tuning result, or why its file cannot be read.
    pub fn tunings(&self) -> Vec<Result<Tuning>> {
        self.tuning_files().iter().map(|path| read(path)).collect()
    }

    /// Removes every tuning result.
    pub fn forget_tunings(&self) -> Result<()> {
        self.tuning_files().iter().try_for_each(|path| remove(path))
    }

    /// The result that was kept under the digest `key`. One that cannot be read costs only speed, and one warning.
    pub(crate) fn tuning(&self, key: &str) -> Option<Tuning> {
        if let Some(tuning) = UNWRITTEN.lock().get(key) {
            return Some(tuning.clone());
        }
        let path = self.tuning_folder()?.join(key).with_extension(EXTENSION);
        let complain = |why: &Error| warn_once(key, format_args!("a tuning result is not used: {why}"));
        path.is_file().then(|| read(&path))?.inspect_err(complain).ok()
    }

    pub(crate) fn keep_tuning(&self, key: &str, tuning: &Tuning) {
        let write = |folder: PathBuf| {
            let (path, bytes) = (folder.join(key).with_extension(EXTENSION), tuning.to_bytes());
            TUNING_RESULT.check(path.display(), bytes.len() as u64)?;
            make_folder(&folder).map_err(|why| Error::new(format!("cannot make {}: {why}", folder.display())))?;
            replace(&[(&path, &bytes)])
        };
        match self.tuning_folder().map_or(Err(Error::new("neither HOME nor WAVE_CACHE_DIR is set")), write) {
            Ok(()) => drop(UNWRITTEN.lock().remove(key)),
            Err(why) => {
                warn_once("tuning", format_args!("tuning results last only for this process: {why}"));
                UNWRITTEN.lock().insert(key.into(), tuning.clone());
            }
        }
    }

    fn tuning_folder(&self) -> Option<PathBuf> {
        Some(self.folder()?.join("tuning"))
    }

    fn tuning_files(&self) -> Vec<PathBuf> {
        let entries = self.tuning_folder().and_then(|folder| fs::read_dir(folder).ok());
        let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter(|path| path.extension().is_some_and(|it| it == EXTENSION) && path.is_file()).collect()
    }
}

fn read(path: &Path) -> Result<Tuning> {
    Tuning::from_bytes(&path.display().to_string(), &super::read(path, TUNING_RESULT)?)
}
