//! The two copies of each chunk that a mover stages.
//!
//! The threads share each chunk, so that the first is ready early. The calling thread takes shares too, when
//! it has nothing else to do.

#![allow(unsafe_code)]

use std::task::Poll;
use std::time::{Duration, Instant};
use std::{hint, iter, thread};

use super::Workers;
use super::chunk::MoverChunk;
use super::task::{Board, Task};
use crate::copy::exec::{DriverCalls, Executor, Located};
use crate::copy::staging::pipeline::{self, Slotted, Stager};
use crate::copy::staging::{Chunk, Failure};
#[cfg(feature = "convert")]
use crate::mover::convert::Rescaled;
use crate::mover::route::Staged;
use crate::mover::{MoverCore, launch};
use crate::{CopyAttributes, Result, Route};

/// Each share of a chunk steps over the parts before it, so a chunk with more is one share.
const MAX_SHARED_PARTS: usize = 512;
/// How long the calling thread watches a worker's last share before it sleeps.
const SPIN: Duration = Duration::from_micros(200);

/// # Safety
///
/// As for [`Steps::run`](crate::copy::exec::Steps::run).
pub(in crate::mover) unsafe fn stage(
    mover: &MoverCore,
    staged: &Staged,
    copy: &Located<'_>,
    on: Executor<'_>,
) -> Result<Route> {
    let is_shared = staged.share_bytes > 0 && mover.workers.exist();
    let workers = is_shared
        .then(|| if staged.staging.is_direct { mover.disk_workers() } else { &mover.workers });
    workers.inspect(|workers| workers.rouse());
    let calls = DriverCalls::new(on, staged.method, copy);
    let stager = ByMover { mover, staged, calls, workers, board: Board::new() };
    // SAFETY: the caller's contract.
    unsafe {
        pipeline::run(
            MoverChunk::first(copy, &staged.staging, staged.boxes.map(|_| staged.max_gap)),
            &mover.staging,
            calls,
            &stager,
        )
    }
}

struct ByMover<'a> {
    mover: &'a MoverCore,
    staged: &'a Staged,
    calls: DriverCalls<'a>,
    workers: Option<&'a Workers>,
    board: Board,
}

impl<'a> Stager<MoverChunk<'a>> for ByMover<'_> {
    fn depth(&self) -> usize {
        self.workers.map_or(1, |workers| 2 * workers.count())
    }

    unsafe fn start_on_host(&self, number: usize, slotted: Slotted<MoverChunk<'a>>) {
        let Slotted { chunk, size, slot } = slotted;
        let share_bytes =
            if size.parts <= MAX_SHARED_PARTS { self.staged.share_bytes } else { size.slot_bytes };
        // SAFETY: the caller's contract. It waits for the chunk before the board goes.
        unsafe {
            if let Some(workers) = self.workers {
                workers.push(Task::new(number, slotted, share_bytes, &self.board));
            } else if let Err(failure) = chunk.copy_on_host(slot, 0..size.slot_bytes) {
                self.board.fail(number, failure);
            }
        }
    }

    fn poll(&self, number: usize) -> Poll<Option<Failure>> {
        if self.board.is_running(number) {
            Poll::Pending
        } else {
            Poll::Ready(self.board.take_failure(number))
        }
    }

    fn wait(&self, number: usize) {
        let mut idle_since = None;
        while self.board.is_running(number) {
            if self.workers.is_some_and(|workers| workers.help(&self.board)) {
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() < SPIN {
                hint::spin_loop();
            } else {
                thread::park();
            }
        }
    }

    unsafe fn send(
        &self,
        Slotted { chunk, size, slot }: Slotted<MoverChunk<'a>>,
        filled: usize,
    ) -> Result<Route> {
        #[cfg(feature = "convert")]
        if let Some(rescaled) = Rescaled::of(chunk.rows.copy)
            && let Some(width) = rescaled.kernel_width()
        {
            // SAFETY: the caller's contract.
            return unsafe {
                rescaled.launch_chunk(
                    self.mover,
                    self.calls.on.stream,
                    chunk,
                    (slot, filled),
                    width,
                )
            };
        }
        let (launches, entries) =
            (|| self.mover.launches(self.calls.on.stream), chunk.rows.copy.checked.shape.entries());
        if let (Some((piece, packed)), Some(width)) = (chunk.packed_box(), self.staged.boxes) {
            let piece = packed.in_slot(self.staged.staging.side, slot, piece.entry);
            let pieces = iter::once(piece).filter(|_| filled >= packed.bytes);
            // SAFETY: the caller's contract.
            return unsafe { launches().strided(pieces, width, entries) };
        }
        let spans = chunk.rows.spans(slot, filled);
        if let Some(launch) = &self.staged.launch {
            // SAFETY: the caller's contract.
            match unsafe { launches().spans(launch, spans.clone(), entries) }? {
                Some(route) => return Ok(route),
                None => self.note_fallback(launch::NO_DESCRIPTORS),
            }
        }
        // SAFETY: the caller's contract. A mover has no use for hints.
        unsafe { chunk.rows.send(self.calls, CopyAttributes::new(), spans, size.parts) }
    }

    fn note_fallback(&self, why: &'static str) {
        self.mover.count_fallback(why);
    }

    #[cfg(feature = "convert")]
    fn own_slot(
        &self,
        copy: &Located<'_>,
        bytes: usize,
    ) -> Result<Option<crate::PinnedBuffer<u8>>> {
        Rescaled::of(copy).map(|_| self.mover.device.alloc_pinned(bytes)).transpose()
    }
}
