//! The host's half of staging: cutting a copy into chunks, and moving one to or from pinned memory.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::Thread;
use std::{iter, ptr};

use super::located::Rows;
use super::{Span, uncached};
use crate::Side;
use crate::copy::route::Staging;

/// A position in a staged copy, from which the next chunk is packed.
#[derive(Clone, Copy)]
pub(super) struct Chunk<'a> {
    rows: Rows<'a>,
    /// What is left of the current row, with the caller's entry behind it.
    next: Option<(usize, Span)>,
    staging: Staging,
    /// In the slot, a row agrees with its other side modulo this power of two.
    alignment: usize,
}

impl<'a> Chunk<'a> {
    pub fn first(mut rows: Rows<'a>, staging: Staging, alignment: usize) -> Self {
        Self { next: rows.next(), rows, staging, alignment }
    }

    /// The first of the caller's entries behind this chunk, or `None` at the end of the copy.
    pub fn entry(&self) -> Option<usize> {
        self.next.map(|(entry, _)| entry)
    }

    /// Moves on to the next chunk, and gives each part of this one with its offset in the slot.
    pub fn parts(&mut self) -> impl Iterator<Item = (Span, usize)> {
        let mut used = 0;
        iter::from_fn(move || {
            let (entry, row) = self.next?;
            let other_side = if self.staging.side == Side::Source { row.dst } else { row.src };
            let offset = used + ((other_side as usize).wrapping_sub(used) & (self.alignment - 1));
            let room = self.staging.chunk_bytes.checked_sub(offset).filter(|&it| it > 0)?;
            let part = row.part(0, room);
            used = offset + part.bytes;
            self.next = match part.bytes < row.bytes {
                true => Some((entry, row.part(part.bytes, usize::MAX))),
                false => self.rows.next(),
            };
            Some((part, offset))
        })
    }

    /// Copies the chunk between its pageable side and the slot at this address.
    ///
    /// # Safety
    ///
    /// The slot must have room for the chunk. Both must be host memory that nothing else writes
    /// meanwhile, and whichever is written here must not be read either.
    pub unsafe fn copy(mut self, slot: u64) {
        let Staging { side, bypasses_cache, .. } = self.staging;
        let copy = if bypasses_cache { uncached::copy } else { ptr::copy_nonoverlapping };
        for (Span { src, dst, bytes }, offset) in self.parts() {
            let staged = slot + offset as u64;
            let (src, dst) = if side == Side::Source { (src, staged) } else { (staged, dst) };
            let src = ptr::with_exposed_provenance::<u8>(src as usize);
            // SAFETY: the caller's contract.
            unsafe { copy(src, ptr::with_exposed_provenance_mut(dst as usize), bytes) }
        }
    }
}

/// One chunk for a worker to copy.
pub(crate) struct Task<'a> {
    pub(super) chunk: Chunk<'a>,
    pub(super) slot: u64,
    pub(super) running: &'a AtomicBool,
    pub(super) caller: Thread,
}

impl Task<'_> {
    /// Copies the chunk. The signal is apart from the task, so that no borrow outlasts it.
    ///
    /// # Safety
    ///
    /// As for [`Chunk::copy`].
    #[cfg_attr(not(feature = "mover"), expect(dead_code))]
    pub unsafe fn run(self) -> Signal {
        // SAFETY: the caller's contract.
        unsafe { self.chunk.copy(self.slot) };
        Signal { running: self.running, caller: self.caller }
    }
}

/// Dropping this tells the caller that its task is done.
pub(crate) struct Signal {
    running: *const AtomicBool,
    caller: Thread,
}

impl Drop for Signal {
    fn drop(&mut self) {
        // SAFETY: the caller keeps the flag alive until it has seen this store.
        unsafe { (*self.running).store(false, Ordering::Release) };
        self.caller.unpark();
    }
}
