//! The pipeline that takes pageable memory or files through pinned slots.
//!
//! Each chunk is copied twice: by the host between the staged side and a slot, and by the stream
//! between the slot and the other side. The calling thread makes every driver call, since the per-thread
//! stream is its own. It waits for a slot only while it holds none, and then only for its own stream's work.

#![allow(unsafe_code)]

use std::mem;
use std::task::Poll;

use super::{Chunk, ChunkSize, FILE_STEP_BYTES, Failure, Staging};
use crate::copy::exec::{DriverCalls, Located};
use crate::device::{FailedWait, Lease, StagingPool};
use crate::scratch::make_room;
use crate::{Error, Method, PinnedBuffer, Result, Route, Side};

/// The most chunks of one copy that are under way at once.
pub(crate) const WINDOW: usize = 32;
/// The most chunks of a download that the stream has yet to deliver. With fewer, a slot comes round again
/// while the CPU's caches still hold it, and the link writes it at less than half its speed.
const ARRIVING: usize = 16;

/// A chunk, and the address of its slot.
#[derive(Clone, Copy)]
pub(crate) struct Slotted<C> {
    pub chunk: C,
    pub size: ChunkSize,
    pub slot: u64,
}

/// Makes the two copies of each chunk. Chunks are numbered in order.
pub(crate) trait Stager<C> {
    /// The most chunks of an upload that the host may have yet to fill.
    fn depth(&self) -> usize {
        1
    }

    /// # Safety
    ///
    /// As for [`Chunk::copy_on_host`], until [`wait`](Self::wait) would return.
    unsafe fn start_on_host(&self, number: usize, chunk: Slotted<C>);

    /// Whether the host is done with a chunk that was started. The earlier ones must be done.
    fn poll(&self, number: usize) -> Poll<Option<Failure>>;

    /// Returns once the host is not working on this chunk.
    fn wait(&self, _number: usize) {}

    /// Enqueues the copy between the first `filled` bytes of the slot and the side that is not staged.
    ///
    /// # Safety
    ///
    /// As for [`Chunk::send_plainly`].
    unsafe fn send(&self, chunk: Slotted<C>, filled: usize) -> Result<Route>;

    fn note_fallback(&self, why: &'static str);

    /// Memory for a chunk that has no slot, if plain calls cannot take its place.
    fn own_slot(&self, _copy: &Located<'_>, _bytes: usize) -> Result<Option<PinnedBuffer<u8>>> {
        Ok(None)
    }
}

/// A chunk for which `pool` has no slot goes by plain calls, and is waited for.
///
/// # Safety
///
/// As for [`Steps::run`](crate::copy::exec::Steps::run).
pub(crate) unsafe fn run<C: Chunk>(
    first: C,
    pool: &StagingPool,
    calls: DriverCalls<'_>,
    stager: &impl Stager<C>,
) -> Result<Route> {
    let mut pipeline = Pipeline {
        calls,
        pool,
        stager,
        next: first,
        window: [None; WINDOW],
        leases: [const { None }; WINDOW],
        leased: 0,
        passed_on: 0,
        retired: 0,
        done_bytes: 0,
        route: Route::NOTHING,
    };
    // SAFETY: the caller's contract.
    let result = unsafe {
        match first.cursor().staging {
            Staging { is_in_place: true, .. } => pipeline.in_place(),
            Staging { side: Side::Source, .. } => pipeline.upload(),
            Staging { side: Side::Destination, .. } => pipeline.download(),
        }
    };
    let (route, entries) = (pipeline.route, first.cursor().copy.checked.shape.entries());
    result.map(|()| route).map_err(|error| match error {
        Error::File { .. } | Error::Stopped { .. } => error,
        _ => error.after(route.calls() > 0, pipeline.entry().unwrap_or(0), entries),
    })
}

/// Chunks in `retired..leased` are under way.
struct Pipeline<'a, C: Chunk, S: Stager<C>> {
    calls: DriverCalls<'a>,
    pool: &'a StagingPool,
    stager: &'a S,
    next: C,
    window: [Option<Slotted<C>>; WINDOW],
    leases: [Option<Lease<'a>>; WINDOW],
    leased: usize,
    /// How many chunks have begun their second copy.
    passed_on: usize,
    retired: usize,
    done_bytes: u64,
    route: Route,
}

/// The `unsafe` functions have the contract of [`run`].
impl<'a, C: Chunk, S: Stager<C>> Pipeline<'a, C, S> {
    fn has_more(&self) -> bool {
        self.next.cursor().piece().is_some()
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
                // SAFETY: the caller's contract.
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
                // SAFETY: the caller's contract.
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
                let chunk = Slotted { chunk: self.next, size: self.next.advance(), slot: 0 };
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
        let (size, is_upload) = (after.advance(), chunk.cursor().staging.side == Side::Source);
        self.stager.note_fallback("there is no pinned memory for staging");
        let own = self.stager.own_slot(chunk.cursor().copy, size.slot_bytes)?;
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
                Some(_) => self.stager.send(Slotted { chunk, size, slot }, filled),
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
    fn lease(&mut self) -> Result<Option<Slotted<C>>> {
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
        let chunk = Slotted { chunk: self.next, size, slot: lease.address() };
        (self.window[self.leased % WINDOW], self.leases[self.leased % WINDOW]) =
            (Some(chunk), Some(lease));
        (self.next, self.leased) = (after, self.leased + 1);
        Ok(Some(chunk))
    }

    fn in_window(&self, number: usize) -> Slotted<C> {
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
        let Some(files) = self.next.cursor().copy.files() else { return Ok(()) };
        let mut steps = (0..done.copied_bytes).step_by(FILE_STEP_BYTES);
        let flow = steps.try_for_each(|start| {
            self.done_bytes += FILE_STEP_BYTES.min(done.copied_bytes - start) as u64;
            (files.progress)(self.done_bytes)
        });
        match (flow.is_break(), self.entry()) {
            (true, Some(entry)) => Err(Error::Stopped { entry }),
            _ => Ok(()),
        }
    }

    /// The first of the caller's entries that may not be copied in full.
    fn entry(&self) -> Option<usize> {
        // A chunk that the host has started on is as good as done, unless it is for a file.
        let first =
            if self.next.cursor().copy.files().is_some() { self.retired } else { self.passed_on };
        let chunk = if first < self.leased { self.in_window(first).chunk } else { self.next };
        chunk.cursor().piece().map(|piece| piece.entry)
    }
}

impl<C: Chunk, S: Stager<C>> Drop for Pipeline<'_, C, S> {
    fn drop(&mut self) {
        (self.retired..self.leased).for_each(|number| self.stager.wait(number));
    }
}
