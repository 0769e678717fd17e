//! The host's work on a chunk, in shares that threads can share.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::Thread;

use super::chunk::{Chunk, SlottedChunk, WINDOW};
use crate::engine::files::FileFailure;
use crate::sync::{Mutex, lock};

/// Where the tasks of one copy report. Chunks go by their numbers.
pub(super) struct ChunkProgress {
    /// For each place of the window, the bytes of its slot that no thread has finished with.
    remaining: [AtomicUsize; WINDOW],
    /// The earliest in the copy.
    failure: Mutex<Option<(usize, FileFailure)>>,
}

impl ChunkProgress {
    pub fn new() -> Self {
        Self { remaining: [const { AtomicUsize::new(0) }; WINDOW], failure: Mutex::new(None) }
    }

    pub fn is_running(&self, number: usize) -> bool {
        self.remaining[number % WINDOW].load(Ordering::Acquire) > 0
    }

    pub fn fail(&self, number: usize, failure: FileFailure) {
        let mut first = lock(&self.failure);
        if first
            .as_ref()
            .is_none_or(|(earlier, known)| (number, failure.offset) < (*earlier, known.offset))
        {
            *first = Some((number, failure));
        }
    }

    /// The earlier chunks, and this one, must be done.
    pub fn take_failure(&self, number: usize) -> Option<FileFailure> {
        lock(&self.failure).take_if(|(failed, _)| *failed == number).map(|(_, failure)| failure)
    }
}

/// A range of one chunk's slot that is yet to be copied.
#[derive(Clone)]
pub(super) struct Task<'a> {
    chunk: Chunk<'a>,
    number: usize,
    slot: u64,
    range: Range<usize>,
    share_bytes: usize,
    progress: &'a ChunkProgress,
    caller: Thread,
}

impl<'a> Task<'a> {
    /// Marks the chunk as running, until shares that make up all of `bytes` have run.
    pub fn new(
        number: usize,
        slotted: SlottedChunk<'a>,
        share_bytes: usize,
        progress: &'a ChunkProgress,
    ) -> Self {
        let (SlottedChunk { chunk, slot, .. }, bytes) = (slotted, slotted.size.slot_bytes);
        progress.remaining[number % WINDOW].store(bytes, Ordering::Relaxed);
        let caller = std::thread::current();
        Self { chunk, number, slot, range: 0..bytes, share_bytes, progress, caller }
    }

    pub fn is_on(&self, progress: &ChunkProgress) -> bool {
        ptr::eq(self.progress, progress)
    }

    /// Takes the first share, unless that is all that is left.
    pub fn split_off_share(&mut self) -> Option<Self> {
        let range = self.range.start..self.range.start + self.share_bytes;
        (range.end < self.range.end).then(|| {
            self.range.start = range.end;
            Self { range, ..self.clone() }
        })
    }

    /// Copies the range. The signal is apart from the task, so that no borrow outlasts it.
    ///
    /// # Safety
    ///
    /// As for [`Chunk::copy_on_host`].
    pub unsafe fn run(self) -> ShareDone {
        let Self { chunk, number, slot, range, progress, caller, .. } = self;
        let (remaining, bytes) = (&progress.remaining[number % WINDOW], range.len());
        // SAFETY: the caller has reserved the slot and the staged side, and no other task has this range.
        if let Err(failure) = unsafe { chunk.copy_on_host(slot, range) } {
            progress.fail(number, failure);
        }
        ShareDone { remaining, bytes, caller }
    }
}

/// Dropping this tells the copy's [`ChunkProgress`] that a share is done.
pub(super) struct ShareDone {
    remaining: *const AtomicUsize,
    bytes: usize,
    caller: Thread,
}

impl Drop for ShareDone {
    fn drop(&mut self) {
        // SAFETY: the caller keeps the `ChunkProgress` alive until it has seen the count reach 0.
        if unsafe { (*self.remaining).fetch_sub(self.bytes, Ordering::Release) } == self.bytes {
            self.caller.unpark();
        }
    }
}
