//! The two copies of each chunk that a mover stages.
//!
//! The threads share each chunk, so that the first is ready early. The calling thread takes shares too, when
//! it has nothing else to do.

#![allow(unsafe_code)]

use std::task::Poll;
use std::time::{Duration, Instant};
use std::{hint, iter, thread};

use super::chunk::SlottedChunk;
use super::task::{ChunkProgress, Task};
use super::workers::Workers;
use crate::copy::exec::DriverCalls;
#[cfg(feature = "convert")]
use crate::engine::convert::StagedUpload;
use crate::engine::files::FileFailure;
use crate::engine::kernels::NO_DESCRIPTORS;
use crate::engine::mover::MoverState;
use crate::engine::mover::route::StagedRoute;
use crate::reclaim::StagingPool;
use crate::{Result, Route, trace};

/// Each share of a chunk steps over the parts before it, so a chunk with more is one share.
const MAX_SHARED_PARTS: usize = 512;
/// How long the calling thread watches a worker's last share before it sleeps.
const SPIN: Duration = Duration::from_micros(200);

/// Makes the two copies of each chunk. Chunks are numbered in order.
pub(super) struct Stager<'a> {
    /// On a plain stream there is none, and the calling thread does all the host's work.
    mover: Option<&'a MoverState>,
    staged: &'a StagedRoute,
    pub calls: DriverCalls<'a>,
    workers: Option<&'a Workers>,
    progress: ChunkProgress,
}

impl<'a> Stager<'a> {
    pub fn new(
        mover: Option<&'a MoverState>,
        staged: &'a StagedRoute,
        calls: DriverCalls<'a>,
    ) -> Self {
        let sharing = mover.filter(|mover| staged.share_bytes > 0 && mover.workers.exist());
        let workers = sharing.map(|mover| {
            if staged.staging.is_direct { mover.disk_workers() } else { &mover.workers }
        });
        workers.inspect(|workers| workers.rouse());
        Self { mover, staged, calls, workers, progress: ChunkProgress::new() }
    }

    /// The pinned memory that the slots come from.
    pub fn pool(&self) -> &'a StagingPool {
        self.mover.map_or(self.calls.on.stream.device.staging(), |mover| &mover.staging)
    }

    /// The most chunks of an upload that the host may have yet to fill.
    pub fn depth(&self) -> usize {
        self.workers.map_or(1, |workers| 2 * workers.count())
    }

    /// # Safety
    ///
    /// The contract of [`Chunk::copy_on_host`] must hold until [`wait`](Self::wait) has returned for this chunk.
    pub unsafe fn start_on_host(&self, number: usize, slotted: SlottedChunk<'_>) {
        let SlottedChunk { chunk, size, slot } = slotted;
        let share_bytes =
            if size.parts <= MAX_SHARED_PARTS { self.staged.share_bytes } else { size.slot_bytes };
        // SAFETY: the caller has reserved the slot and the staged side, and waits for the chunk before `self.progress`
        // is dropped.
        unsafe {
            if let Some(workers) = self.workers {
                workers.push(Task::new(number, slotted, share_bytes, &self.progress));
            } else if let Err(failure) = chunk.copy_on_host(slot, 0..size.slot_bytes) {
                self.progress.fail(number, failure);
            }
        }
    }

    /// Whether the host is done with a chunk that was started. The earlier chunks must be done.
    pub fn poll(&self, number: usize) -> Poll<Option<FileFailure>> {
        if self.progress.is_running(number) {
            Poll::Pending
        } else {
            Poll::Ready(self.progress.take_failure(number))
        }
    }

    /// Returns once the host is no longer working on this chunk.
    pub fn wait(&self, number: usize) {
        let mut idle_since = None;
        while self.progress.is_running(number) {
            if self.workers.is_some_and(|workers| workers.help(&self.progress)) {
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() < SPIN {
                hint::spin_loop();
            } else {
                thread::park();
            }
        }
    }

    /// Enqueues the copy between the first `filled` bytes of the slot and the side that is not staged.
    ///
    /// # Safety
    ///
    /// As for [`Chunk::send_rows`]. The slot must be pinned memory.
    pub unsafe fn send(
        &self,
        SlottedChunk { chunk, size, slot }: SlottedChunk<'_>,
        filled: usize,
    ) -> Result<Route> {
        let stream = self.calls.on.stream;
        let entries = chunk.rows.copy.validated.shape.entries();
        // SAFETY: the caller promises an ordered copy and a pinned slot, which every kernel can reach. The route names
        // a kernel only if the device can reach the other side too.
        unsafe {
            let Some(mover) = self.mover else {
                return chunk.send_rows(self.calls, slot, filled, size.parts);
            };
            #[cfg(feature = "convert")]
            if let Some(rescaled) = chunk.rows.copy.rescaled()
                && let Some(width) = rescaled.kernel_width()
            {
                let filled = filled.min(size.slot_bytes);
                if let Some(width) = self
                    .staged
                    .ring_width
                    .filter(|_| filled >= mover.limits().ring_min_run_bytes.max(1))
                {
                    let upload = StagedUpload {
                        mover,
                        rescaled,
                        calls: self.calls,
                        chunk,
                        pinned: slot,
                        filled,
                        width,
                    };
                    if let Some(route) = upload.send()? {
                        return Ok(route);
                    }
                }
                return rescaled.launch_chunk(mover, stream, chunk, (slot, filled), width);
            }
            if let (Some((piece, packed)), Some(width)) = (chunk.packed_box(), self.staged.boxes) {
                let piece = packed.in_slot(self.staged.staging.side, slot, piece.entry);
                return mover.launches(stream).strided(
                    iter::once(piece).filter(|_| filled >= packed.bytes),
                    width,
                    entries,
                );
            }
            if let Some(launch) = &self.staged.launch {
                match mover.launches(stream).spans(
                    launch,
                    chunk.rows.spans(slot, filled),
                    entries,
                )? {
                    Some(route) => return Ok(route),
                    None => self.note_fallback(NO_DESCRIPTORS),
                }
            }
            chunk.send_rows(self.calls, slot, filled, size.parts)
        }
    }

    pub fn note_fallback(&self, why: &'static str) {
        match self.mover {
            Some(mover) => mover.count_fallback(why),
            None => trace::fallback(|| Some(why)),
        }
    }
}
