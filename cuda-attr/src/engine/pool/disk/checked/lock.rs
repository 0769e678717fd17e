//! Lets the files of a pool have one writer, or any number of readers.
//!
//! The system's lock belongs to an open file, which `File::try_clone` shares. So it cannot keep two pools of one
//! process apart, and a table of this process's pools does that.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::{Mutex, PoisonError};

use fs4::{FileExt, TryLockError};

use crate::Result;
use crate::engine::fork::HomeProcess;
use crate::engine::pool::disk::OpenFault;
use crate::engine::pool::disk::pool_files::FileId;

/// For each file that is locked: whether that is for writing, and by how many pools.
static HOLDERS: Mutex<BTreeMap<FileId, (bool, usize)>> = Mutex::new(BTreeMap::new());

#[must_use = "it must be released"]
pub(crate) struct Lock {
    ids: Vec<FileId>,
    process: HomeProcess,
}

impl Lock {
    /// `ids` are those of `files`, or empty where the system has none.
    pub(super) fn take(files: &[File], ids: Vec<FileId>, is_writer: bool) -> Result<Self> {
        let mut holders = HOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
        let conflicts =
            |id| holders.get(id).is_some_and(|&(has_writer, _)| has_writer || is_writer);
        if let Some(file) = ids.iter().position(conflicts) {
            return Err(OpenFault::InUse.of_file(file));
        }
        ids.iter().for_each(|&id| holders.entry(id).or_insert((is_writer, 0)).1 += 1);
        drop(holders);

        let lock = Self { ids, process: HomeProcess::current() };
        for (index, file) in files.iter().enumerate() {
            let fault = match if is_writer {
                FileExt::try_lock(file)
            } else {
                FileExt::try_lock_shared(file)
            } {
                Ok(()) => continue,
                Err(TryLockError::WouldBlock) => OpenFault::InUse,
                Err(TryLockError::Error(cause)) => cause.into(),
            };
            lock.release(&files[..index]);
            return Err(fault.of_file(index));
        }
        Ok(lock)
    }

    /// Unlocks the files. Closing them would not, while the user or a starting child process has a clone.
    pub fn release(self, files: &[File]) {
        // A child of `fork` shares its parent's lock.
        if !self.process.is_current() {
            return;
        }
        let mut holders = HOLDERS.lock().unwrap_or_else(PoisonError::into_inner);
        self.ids.iter().for_each(|&id| _ = holders.entry(id).and_modify(|(_, pools)| *pools -= 1));
        holders.retain(|_, (_, pools)| *pools > 0);
        for (index, file) in files.iter().enumerate() {
            // Another reader here may have a clone of this very file. Then closing both releases the lock.
            if !self.ids.get(index).is_some_and(|id| holders.contains_key(id)) {
                let _ = FileExt::unlock(file);
            }
        }
    }
}
