//! The pipeline that takes pageable memory or files through pinned slots.
//!
//! Each chunk is copied twice: by the host between the staged side and a slot, and by the stream
//! between the slot and the other side. The calling thread makes every driver call, since the per-thread
//! stream is its own. It waits for a slot only while it holds none, and then only for its own stream's work.

#![allow(unsafe_code)]

use std::mem;
use std::task::Poll;

use super::chunk::{Chunk, SlottedChunk, WINDOW};
use super::rows::{ChunkSize, FILE_STEP_BYTES, Staging};
use super::stager::Stager;
use crate::copy::OrderedCopy;
use crate::copy::exec::DriverCalls;
use crate::engine::copy::{EngineCopy, EntrySource};
use crate::engine::files::ReportProgress;
use crate::engine::mover::MoverState;
use crate::engine::mover::route::StagedRoute;
use crate::order::FailedWait;
use crate::reclaim::{Lease, StagingPool};
use crate::scratch::make_room;
use crate::{Error, Method, PinnedBuffer, Result, Route, Side};

/// The most chunks of a download that the stream has yet to deliver. With fewer, a slot comes round again
/// while the CPU's caches still hold it, and the link writes it at less than half its speed.
const ARRIVING: usize = 16;

/// Runs a staged copy. The staged side has been read or written when this returns. A chunk for which there is no slot
/// goes by plain calls, and is waited for.
///
/// # Safety
///
/// `copy` must describe the same memory as `ordered`, and the route must have been chosen for it.
pub(crate) unsafe fn stage(
    mover: Option<&MoverState>,
    staged: &StagedRoute,
    copy: &EngineCopy<'_>,
    ordered: &OrderedCopy<'_>,
    progress: ReportProgress<'_>,
) -> Result<Route> {
    // SAFETY: the stream sees only slots in place of the staged side. A copy in place enqueues no copy at all.
    unsafe {
        ordered.mark_staged(staged.staging.side);
        if staged.staging.is_in_place {
            ordered.mark_staged(staged.staging.side.other());
        }
    }
    let calls = DriverCalls::new(ordered.on, staged.method, copy);
    let stager = &Stager::new(mover, staged, calls);
    let first = Chunk::first(copy, &staged.staging, staged.boxes.map(|_| staged.max_gap));
    let mut pipeline = Pipeline {
        calls,
        pool: stager.pool(),
        stager,
        progress,
        next: first,
        window: [None; WINDOW],
        leases: [const { None }; WINDOW],
        leased: 0,
        passed_on: 0,
        retired: 0,
        done_bytes: 0,
        route: Route::NOTHING,
    };
    // SAFETY: the caller promises an ordered copy, and the route says which of its sides the host can reach.
    let result = unsafe {
        match first.rows.staging {
            Staging { is_in_place: true, .. } => pipeline.in_place(),
            Staging { side: Side::Source, .. } => pipeline.upload(),
            Staging { side: Side::Destination, .. } => pipeline.download(),
        }
    };
    let (route, entries) = (pipeline.route, first.rows.copy.validated.shape.entries());
    result.map(|()| route).map_err(|error| match error {
        Error::File { .. } | Error::Stopped { .. } => error,
        _ => error.after(route.calls() > 0, pipeline.entry().unwrap_or(0), entries),
    })
}

/// Chunks in `retired..leased` are under way.
struct Pipeline<'a> {
    calls: DriverCalls<'a>,
    pool: &'a StagingPool,
    stager: &'a Stager<'a>,
    progress: ReportProgress<'a>,
    next: Chunk<'a>,
    window: [Option<SlottedChunk<'a>>; WINDOW],
    leases: [Option<Lease<'a>>; WINDOW],
    leased: usize,
    /// How many chunks have begun their second copy.
    passed_on: usize,
    retired: usize,
    done_bytes: u64,
    route: Route,
}

/// The `unsafe` functions have the contract of [`stage`].
impl<'a> Pipeline<'a> {
    fn has_more(&self) -> bool {
        self.next.rows.piece().is_some()
    }

    unsafe fn upload(&mut self) -> Result<()> {
        while self.retired < self.leased || self.has_more() {
            let held = self.leased - self.retired;
            if held > 0
                && let Poll::Ready(failure) = self.stager.poll(self.retired)
            {
                // What was read before a failure still goes up, and no stale byte after it.
                let filled = failure.as_ref().map_or(usize::MAX, |failure| failure.offset);
                // SAFETY: the slot is filled that far, and the caller vouches for the destination.
                unsafe { self.enqueue(self.retired, filled) }?;
                failure.map_or(Ok(()), |failure| Err(failure.error))?;
                self.passed_on += 1;
                self.retire()?;
            } else if held < self.stager.depth()
                && let Some(chunk) = self.lease()?
            {
                // SAFETY: the slot is ours until the drop has waited, and the caller vouches for the source.
                unsafe { self.stager.start_on_host(self.leased - 1, chunk) };
            } else if held == 0 {
                // SAFETY: this function's caller has ordered the copy, and no chunk is under way.
                unsafe { self.copy_unstaged() }?;
            } else {
                self.stager.wait(self.retired);
            }
        }
        Ok(())
    }

    unsafe fn download(&mut self) -> Result<()> {
        while self.retired < self.leased || self.has_more() {
            if self.retired < self.passed_on
                && let Poll::Ready(failure) = self.stager.poll(self.retired)
            {
                failure.map_or(Ok(()), |failure| Err(failure.error))?;
                self.retire()?;
            } else if self.leased - self.passed_on < ARRIVING && self.lease()?.is_some() {
                // SAFETY: the slot is ours, and the caller vouches for the source.
                unsafe { self.enqueue(self.leased - 1, usize::MAX) }?;
            } else if self.passed_on < self.leased {
                self.leases[self.passed_on % WINDOW]
                    .as_ref()
                    .expect("the chunk has a slot")
                    .wait()?;
                // SAFETY: the stream has reached this copy, so the destination is ours, and has
                // filled the slot.
                unsafe {
                    self.stager.start_on_host(self.passed_on, self.in_window(self.passed_on))
                };
                self.passed_on += 1;
            } else if self.retired < self.leased {
                self.stager.wait(self.retired);
            } else {
                // SAFETY: this function's caller has ordered the copy, and no chunk is under way.
                unsafe { self.copy_unstaged() }?;
            }
        }
        Ok(())
    }

    /// Has the host copy each chunk between the files and the other side, once the stream has come this far.
    unsafe fn in_place(&mut self) -> Result<()> {
        let (recorded, reached) = self.calls.on.stream.fenced(|| Ok(()))?;
        recorded.and_then(|()| reached.wait("the work before a copy of files"))?;
        while self.retired < self.leased || self.has_more() {
            let held = self.leased - self.retired;
            if held > 0
                && let Poll::Ready(failure) = self.stager.poll(self.retired)
            {
                failure.map_or(Ok(()), |failure| Err(failure.error))?;
                self.route = self.route.then(Route::new(Method::File, 1), false);
                self.retire()?;
            } else if held < self.stager.depth().min(WINDOW) && self.has_more() {
                let chunk = SlottedChunk { chunk: self.next, size: self.next.advance(), slot: 0 };
                (self.window[self.leased % WINDOW], self.leased) = (Some(chunk), self.leased + 1);
                // SAFETY: the stream has reached this copy, so the memory is ours until the drop has waited.
                unsafe { self.stager.start_on_host(self.leased - 1, chunk) };
            } else {
                self.stager.wait(self.retired);
            }
        }
        Ok(())
    }

    /// Copies the next chunk through memory of its own, and waits. That is the heap, unless a kernel must reach it.
    unsafe fn copy_unstaged(&mut self) -> Result<()> {
        let (chunk, mut after, mut heap) = (self.next, self.next, Vec::<u8>::new());
        let (size, is_upload) = (after.advance(), chunk.rows.staging.side == Side::Source);
        self.stager.note_fallback("there is no pinned memory for staging");
        // Only a converting copy is restated with entries of its own, and plain calls cannot convert.
        let needs_kernel =
            !matches!(chunk.rows.copy.entries, EntrySource::Host | EntrySource::Device(_));
        let own = needs_kernel
            .then(|| self.calls.on.stream.device.alloc_pinned::<u8>(size.slot_bytes))
            .transpose()?;
        if own.is_none() {
            make_room(&mut heap, size.slot_bytes)?;
            heap.resize(size.slot_bytes, 0);
        }
        let slot = own
            .as_ref()
            .map_or(heap.as_mut_ptr().expose_provenance() as u64, PinnedBuffer::address);
        // SAFETY: the memory has room for the chunk, and the stream is not using it at that time.
        let on_host = || unsafe { chunk.copy_on_host(slot, 0..size.slot_bytes) }.err();
        let failure = is_upload.then(on_host).flatten();
        let filled = failure.as_ref().map_or(usize::MAX, |failure| failure.offset);
        // SAFETY: the caller vouches for the other side, and the memory lives until the wait below, or is leaked.
        let send = || unsafe {
            match own {
                Some(_) => self.stager.send(SlottedChunk { chunk, size, slot }, filled),
                None => chunk.send_plainly(self.calls, slot, filled),
            }
        };
        let (route, fence) = self.calls.on.stream.fenced(send)?;
        let finished = fence.finish("a chunk that had no pinned memory");
        if finished.as_ref().is_err_and(FailedWait::is_in_doubt) {
            mem::forget((heap, own));
        }
        let finished = finished.map_err(FailedWait::into_error);
        self.route = self.route.then(route?, false);
        finished?;
        let failure = failure.or_else(|| (!is_upload).then(on_host).flatten());
        failure.map_or(Ok(()), |failure| Err(failure.error))?;
        self.next = after;
        self.report(size)
    }

    /// Gives the next chunk a slot, unless there is no chunk, or no slot for now.
    fn lease(&mut self) -> Result<Option<SlottedChunk<'a>>> {
        if !self.has_more() || self.leased - self.retired == WINDOW {
            return Ok(None);
        }
        let (mut after, stream) = (self.next, self.calls.on.stream);
        let size = after.advance();
        let lease = match self.retired == self.leased {
            true => self.pool.lease(stream, size.slot_bytes)?,
            false => self.pool.try_lease(stream, size.slot_bytes)?,
        };
        let Some(lease) = lease else { return Ok(None) };
        let chunk = SlottedChunk { chunk: self.next, size, slot: lease.address() };
        (self.window[self.leased % WINDOW], self.leases[self.leased % WINDOW]) =
            (Some(chunk), Some(lease));
        (self.next, self.leased) = (after, self.leased + 1);
        Ok(Some(chunk))
    }

    fn in_window(&self, number: usize) -> SlottedChunk<'a> {
        self.window[number % WINDOW].expect("the chunk is under way")
    }

    unsafe fn enqueue(&mut self, number: usize, filled: usize) -> Result<()> {
        let chunk = self.in_window(number);
        let lease = self.leases[number % WINDOW].as_mut().expect("the chunk has a slot");
        // SAFETY: the slot outlasts this work, and the caller vouches for the other side.
        let sent =
            lease.enqueue(self.calls.on.stream, || unsafe { self.stager.send(chunk, filled) });
        self.route = self.route.then(sent?, true);
        Ok(())
    }

    /// The oldest chunk must be done on the host.
    fn retire(&mut self) -> Result<()> {
        let chunk = self.in_window(self.retired);
        self.leases[self.retired % WINDOW] = None;
        self.retired += 1;
        self.report(chunk.size)
    }

    fn report(&mut self, done: ChunkSize) -> Result<()> {
        if self.next.rows.copy.files.is_none() {
            return Ok(());
        }
        let mut steps = (0..done.copied_bytes).step_by(FILE_STEP_BYTES);
        let flow = steps.try_for_each(|start| {
            self.done_bytes += FILE_STEP_BYTES.min(done.copied_bytes - start) as u64;
            (self.progress)(self.done_bytes)
        });
        match (flow.is_break(), self.entry()) {
            (true, Some(entry)) => Err(Error::Stopped { entry }),
            _ => Ok(()),
        }
    }

    /// The first of the caller's entries that may not be copied in full.
    fn entry(&self) -> Option<usize> {
        // A chunk that the host has started on is as good as done, unless it is for a file.
        let first = if self.next.rows.copy.files.is_some() { self.retired } else { self.passed_on };
        let chunk = if first < self.leased { self.in_window(first).chunk } else { self.next };
        chunk.rows.piece().map(|piece| piece.entry)
    }
}

impl Drop for Pipeline<'_> {
    fn drop(&mut self) {
        (self.retired..self.leased).for_each(|number| self.stager.wait(number));
    }
}
