//! The open files of a pool, and the record of what they have yet to flush.

use std::collections::BTreeMap;
use std::fs::File;
use std::mem;
use std::ops::Range;

use super::checked::{Index, Lock};
use super::fault::OpenFault;
use crate::engine::files::{Flags, OpenFile};
use crate::engine::pool::{BlockSet, Failures};
use crate::sync::{Mutex, lock};
use crate::{Error, Geometry, IoError, Result, Side};

pub(crate) struct PoolFiles {
    files: Vec<File>,
    flags: Vec<Flags>,
    geometry: Geometry,
    /// The keys and checksums of the blocks. Raw files have none.
    pub index: Option<Index>,
    lock: Option<Lock>,
    unflushed: Mutex<Unflushed>,
    /// Held for the whole of a flush, so that no second one can succeed while the first is failing.
    flushing: Mutex<()>,
}

#[derive(Default)]
struct Unflushed {
    /// The blocks that were written since the last good flush, each with a range that covers the layers.
    blocks: BTreeMap<usize, Range<usize>>,
    epoch: FlushEpoch,
    last_error: Option<Error>,
}

/// Counts the flushes that have failed. A write that spans a change of epoch may have been lost.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct FlushEpoch(u64);

impl PoolFiles {
    pub(super) fn new(
        files: Vec<File>,
        geometry: Geometry,
        checked: Option<(Index, Lock)>,
    ) -> Self {
        let flags = files.iter().map(Flags::of).collect();
        let (index, lock) = checked.unzip();
        Self {
            files,
            flags,
            geometry,
            index,
            lock,
            unflushed: Mutex::default(),
            flushing: Mutex::default(),
        }
    }

    pub fn open(&self, file: usize) -> OpenFile<'_> {
        OpenFile::with_flags(&self.files[file], self.flags[file])
    }

    /// The index of the file that holds a layer.
    pub fn file_of(&self, layer: usize) -> usize {
        layer / self.geometry.layers
    }

    /// Whether the blocks of a layer lie closer together than the layers of a block.
    pub fn is_layer_major(&self) -> bool {
        self.geometry.layers == 1 || self.geometry.layer_stride > self.geometry.block_stride
    }

    pub fn is_direct(&self) -> bool {
        self.open(0).is_direct()
    }

    /// Checks that these layers can be this side of a copy.
    pub fn require(&self, side: Side, layers: &Range<usize>) -> Result<()> {
        // A pool with an index writes only if it could lock all its files for that.
        let mut files = match self.index {
            Some(_) => 0..self.files.len(),
            None => self.file_of(layers.start)..self.file_of(layers.end - 1) + 1,
        };
        files.try_for_each(|file| self.open(file).require(side, 0))
    }

    pub fn flush_epoch(&self) -> FlushEpoch {
        lock(&self.unflushed).epoch
    }

    /// Adds blocks to those that the next flush covers. It fails if a flush has failed since their writes began.
    pub fn note_written(
        &self,
        blocks: impl Iterator<Item = usize>,
        layers: &Range<usize>,
        began: FlushEpoch,
    ) -> Result<()> {
        let mut unflushed = lock(&self.unflushed);
        if let Some(error) = unflushed.last_error.as_ref().filter(|_| unflushed.epoch != began) {
            return Err(error.clone());
        }
        for block in blocks {
            let known = unflushed.blocks.entry(block).or_insert(layers.clone());
            *known = known.start.min(layers.start)..known.end.max(layers.end);
        }
        Ok(())
    }

    /// Makes the completed writes durable. If that fails, it spoils all that was written since the last good flush,
    /// because Linux reports a lost write only once and does not say which it was.
    pub fn flush(&self, failures: &Failures) -> Result<()> {
        let _flushing = lock(&self.flushing);
        let covered = mem::take(&mut lock(&self.unflushed).blocks);
        let flush =
            |(index, file): (usize, &File)| match self.open(index).require(Side::Destination, 0) {
                Ok(()) => file.sync_data().map_err(|cause| Error::FlushFailed {
                    file: index,
                    cause: IoError::new(cause),
                }),
                Err(_) => Ok(()),
            };
        // Every file is flushed, so that no error stays behind for a later flush to find.
        let Err(error) = self.files.iter().enumerate().map(flush).fold(Ok(()), Result::and) else {
            return Ok(());
        };

        let mut unflushed = lock(&self.unflushed);
        unflushed.epoch.0 += 1;
        unflushed.last_error = Some(error.clone());
        let lost = Vec::from_iter(covered.into_iter().chain(mem::take(&mut unflushed.blocks)));
        lost.iter()
            .for_each(|(block, layers)| failures.mark(BlockSet::Listed(&[*block]), layers, &error));
        self.forget(lost.into_iter());
        Err(error)
    }

    /// Takes layers of blocks out of the index, after a failure that has been reported.
    pub fn forget(&self, blocks: impl Iterator<Item = (usize, Range<usize>)>) {
        let (mut blocks, file) = (blocks.peekable(), self.open(0));
        if let Some(index) = self.index.as_ref().filter(|_| blocks.peek().is_some()) {
            // If this fails too, a later process may list the blocks. Their checksums still keep wrong bytes from it.
            blocks.for_each(|(block, layers)| _ = index.forget(&file, block, &layers));
            let _ = index.write_back(&file);
        }
    }
}

impl Drop for PoolFiles {
    fn drop(&mut self) {
        self.lock.take().into_iter().for_each(|lock| lock.release(&self.files));
    }
}

/// What tells one file from another, where the system says.
pub(super) type FileId = (u64, u64);

/// Refuses a folder, and a file that the list names twice.
pub(super) fn identify(files: &[File]) -> Result<Vec<FileId>> {
    let mut seen = BTreeMap::new();
    for (index, file) in files.iter().enumerate() {
        let metadata = file.metadata().map_err(|cause| OpenFault::from(cause).of_file(index))?;
        if metadata.is_dir() {
            return Err(OpenFault::NotAFile { what: "a folder" }.of_file(index));
        }
        #[cfg(unix)]
        let id = Some((
            std::os::unix::fs::MetadataExt::dev(&metadata),
            std::os::unix::fs::MetadataExt::ino(&metadata),
        ));
        #[cfg(not(unix))]
        let id = None;
        if let Some(other) = id.and_then(|id| seen.insert(id, index)) {
            return Err(OpenFault::SameFile { other }.of_file(index));
        }
    }
    Ok(seen.into_keys().collect())
}
