//! The pipeline that takes pageable memory or files through pinned slots, with any number of workers.
//!
//! Each chunk is copied twice: by the host between the staged side and a slot, and by the stream
//! between the slot and the other side. The threads share each chunk in pieces, so that the first is
//! ready early. The calling thread makes every driver call, since the per-thread stream is its own, and
//! copies pieces when it has nothing else to do. It waits for a slot only while it holds none, and then
//! only for its own stream's work.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};
use std::{hint, thread};

use super::chunk::{Chunk, Size};
use super::task::WINDOW;
use super::{Board, Executors, Located, Task, TaskRunner};
use crate::copy::route::{Staging, Transfer};
use crate::device::{FailedWait, Lease, StagingPool};
use crate::scratch::make_room;
use crate::{Error, Result, Route, Side, trace};

/// The most chunks of a download that the stream has yet to deliver. With fewer, a slot comes round again
/// while the workers' caches still hold it, and the link writes it at less than half its speed.
const ARRIVING: usize = 16;
/// The kernel is fastest when both sides agree modulo this.
const KERNEL_WORD: usize = 16;
/// Each piece of a chunk steps over the parts before it, so a chunk with more is one piece.
const MAX_SHARED_PARTS: usize = 512;
/// How long the calling thread watches a worker's last piece before it sleeps.
const SPIN: Duration = Duration::from_micros(200);

/// # Safety
///
/// As for [`run`](super::run).
pub(super) unsafe fn stage(
    staging: &Staging,
    transfer: Transfer,
    copy: &Located<'_>,
    on: &Executors<'_>,
) -> Result<Route> {
    let mover = on.mover.filter(|_| staging.by_mover);
    let alignment = if matches!(transfer, Transfer::Kernel { .. }) { KERNEL_WORD } else { 1 };
    let workers = mover.filter(|_| staging.piece_bytes > 0).and_then(|it| it.workers());
    workers.inspect(|it| it.rouse());
    let mut pipeline = Pipeline {
        on,
        transfer,
        pool: mover.map_or(on.stream.device.ring(), |it| it.staging()),
        workers,
        depth: mover.filter(|_| workers.is_some()).map_or(1, |it| 2 * it.limits().workers),
        next: Chunk::first(copy, staging, alignment),
        window: [const { None }; WINDOW],
        board: &Board::new(),
        leased: 0,
        passed_on: 0,
        retired: 0,
        done_bytes: 0,
        route: Route::NOTHING,
    };
    // SAFETY: the caller's contract.
    let result = unsafe {
        if staging.side == Side::Source { pipeline.upload() } else { pipeline.download() }
    };
    let (route, entries) = (pipeline.route, copy.checked.shape.entries());
    result.map(|()| route).map_err(|error| match error {
        Error::File { .. } | Error::Stopped { .. } => error,
        _ => error.after(route.calls() > 0, pipeline.entry().unwrap_or(0), entries),
    })
}

struct Leased<'a> {
    chunk: Chunk<'a>,
    size: Size,
    slot: Lease<'a>,
}

/// Chunks are numbered in order. Those in `retired..leased` hold a slot.
struct Pipeline<'a> {
    on: &'a Executors<'a>,
    transfer: Transfer,
    pool: &'a StagingPool,
    workers: Option<&'a dyn TaskRunner>,
    /// The most chunks of an upload that the host has yet to fill.
    depth: usize,
    next: Chunk<'a>,
    window: [Option<Leased<'a>>; WINDOW],
    board: &'a Board,
    leased: usize,
    /// How many chunks have begun their second copy.
    passed_on: usize,
    retired: usize,
    done_bytes: u64,
    route: Route,
}

/// The `unsafe` functions have the contract of [`stage`].
impl<'a> Pipeline<'a> {
    unsafe fn upload(&mut self) -> Result<()> {
        while self.retired < self.leased || self.next.entry().is_some() {
            let held = self.leased - self.retired;
            if held > 0 && !self.board.is_running(self.retired) {
                // What was read before a failure still goes up, and no stale byte after it.
                let failure = self.board.take_failure(self.retired);
                let filled = failure.as_ref().map_or(usize::MAX, |it| it.offset);
                // SAFETY: the slot is filled that far, and the caller vouches for the destination.
                unsafe { self.enqueue(self.retired, filled) }?;
                failure.map_or(Ok(()), |it| Err(it.error))?;
                self.passed_on += 1;
                self.retire()?;
            } else if held < self.depth && self.lease()? {
                // SAFETY: the slot is ours, and the caller vouches for the source.
                unsafe { self.copy_on_host(self.leased - 1) };
            } else if held == 0 {
                // SAFETY: the caller's contract.
                unsafe { self.copy_unstaged() }?;
            } else {
                self.wait_for_workers(self.retired);
            }
        }
        Ok(())
    }

    unsafe fn download(&mut self) -> Result<()> {
        while self.retired < self.leased || self.next.entry().is_some() {
            if self.retired < self.passed_on && !self.board.is_running(self.retired) {
                self.board.take_failure(self.retired).map_or(Ok(()), |it| Err(it.error))?;
                self.retire()?;
            } else if self.leased - self.passed_on < ARRIVING && self.lease()? {
                // SAFETY: the slot is ours, and the caller vouches for the source.
                unsafe { self.enqueue(self.leased - 1, usize::MAX) }?;
            } else if self.passed_on < self.leased {
                self.leased(self.passed_on).slot.wait()?;
                // SAFETY: the stream has reached this copy, so the destination is ours, and has
                // filled the slot.
                unsafe { self.copy_on_host(self.passed_on) };
                self.passed_on += 1;
            } else if self.retired < self.leased {
                self.wait_for_workers(self.retired);
            } else {
                // SAFETY: the caller's contract.
                unsafe { self.copy_unstaged() }?;
            }
        }
        Ok(())
    }

    /// Copies the next chunk by plain calls, and waits, since those may touch pageable memory late. A
    /// file's bytes pass through the heap.
    unsafe fn copy_unstaged(&mut self) -> Result<()> {
        let (chunk, mut after, mut heap) = (self.next, self.next, Vec::<u8>::new());
        let (size, on, is_upload) = (after.advance(), self.on, chunk.staging.side == Side::Source);
        let why = "there is no pinned memory for staging";
        on.mover.map_or_else(|| trace::fallback(|| Some(why)), |it| it.count_fallback(why));
        let mut slot = None;
        if chunk.copy.addresses.files.is_some() {
            make_room(&mut heap, size.slot_bytes)?;
            heap.resize(size.slot_bytes, 0);
            slot = Some(heap.as_mut_ptr().expose_provenance() as u64);
        }
        // SAFETY: the vector has room for the chunk, and the stream is not using it at that time.
        let on_host = |slot| unsafe { chunk.copy_range(slot, 0..size.slot_bytes) }.err();
        let failure = slot.filter(|_| is_upload).and_then(on_host);
        let filled = failure.as_ref().map_or(usize::MAX, |it| it.offset);
        // SAFETY: the caller vouches for both sides, and the vector lives, until the wait below.
        let (route, fence) =
            on.stream.fenced(None, || unsafe { chunk.send(on, None, slot, filled) })?;
        let finished =
            fence.finish("a chunk that had no pinned memory").map_err(FailedWait::or_abort);
        self.route = self.route.then(route?, false);
        finished?;
        let failure = failure.or_else(|| slot.filter(|_| !is_upload).and_then(on_host));
        failure.map_or(Ok(()), |it| Err(it.error))?;
        self.next = after;
        self.report(size)
    }

    /// Gives the next chunk a slot, and returns false if there is no chunk, or no slot for now.
    fn lease(&mut self) -> Result<bool> {
        if self.next.entry().is_none() || self.leased - self.retired == WINDOW {
            return Ok(false);
        }
        let mut after = self.next;
        let size = after.advance();
        let slot = match self.retired == self.leased {
            true => self.pool.lease(self.on.stream, size.slot_bytes)?,
            false => self.pool.try_lease(self.on.stream, size.slot_bytes)?,
        };
        let Some(slot) = slot else { return Ok(false) };
        self.window[self.leased % WINDOW] = Some(Leased { chunk: self.next, size, slot });
        (self.next, self.leased) = (after, self.leased + 1);
        Ok(true)
    }

    fn leased(&self, number: usize) -> &Leased<'a> {
        self.window[number % WINDOW].as_ref().expect("the chunk has a slot")
    }

    unsafe fn copy_on_host(&self, number: usize) {
        let &Leased { chunk, size: Size { slot_bytes, parts, .. }, ref slot } = self.leased(number);
        let piece = if parts <= MAX_SHARED_PARTS { chunk.staging.piece_bytes } else { slot_bytes };
        let slot = slot.address();
        // SAFETY: the caller's contract. Neither the slot nor `self` goes while the chunk is running.
        unsafe {
            match self.workers {
                Some(it) => {
                    it.push(Task::new((number, chunk), (slot, slot_bytes), piece, self.board))
                }
                None => {
                    _ = chunk
                        .copy_range(slot, 0..slot_bytes)
                        .map_err(|it| self.board.fail(number, it))
                }
            }
        }
    }

    /// Enqueues the copy between the start of a chunk's slot and the side that is not staged.
    unsafe fn enqueue(&mut self, number: usize, filled: usize) -> Result<()> {
        let Leased { chunk, slot, .. } =
            self.window[number % WINDOW].as_mut().expect("it is leased");
        let (on, by, address) = (self.on, Some(self.transfer), Some(slot.address()));
        // SAFETY: the slot outlasts this work, and the caller vouches for the other side.
        let sent = slot.enqueue(on.stream, || unsafe { chunk.send(on, by, address, filled) });
        self.route = self.route.then(sent?, true);
        Ok(())
    }

    fn wait_for_workers(&self, number: usize) {
        let mut idle_since = None;
        while self.board.is_running(number) {
            if self.workers.is_some_and(|it| it.help(self.board)) {
                idle_since = None;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() < SPIN {
                hint::spin_loop();
            } else {
                thread::park();
            }
        }
    }

    /// The oldest chunk must be done on the host.
    fn retire(&mut self) -> Result<()> {
        let size = self.leased(self.retired).size;
        self.window[self.retired % WINDOW] = None;
        self.retired += 1;
        self.report(size)
    }

    fn report(&mut self, done: Size) -> Result<()> {
        let Some(files) = self.next.copy.addresses.files else { return Ok(()) };
        self.done_bytes += done.copied_bytes as u64;
        match ((files.progress)(self.done_bytes).is_break(), self.entry()) {
            (true, Some(entry)) => Err(Error::Stopped { entry }),
            _ => Ok(()),
        }
    }

    /// The first of the caller's entries that may not be copied in full.
    fn entry(&self) -> Option<usize> {
        // A chunk that a worker has is as good as done, unless it is for a file.
        let first =
            if self.next.copy.addresses.files.is_some() { self.retired } else { self.passed_on };
        if first < self.leased { self.leased(first).chunk.entry() } else { self.next.entry() }
    }
}

impl Drop for Pipeline<'_> {
    fn drop(&mut self) {
        (self.retired..self.leased).for_each(|number| self.wait_for_workers(number));
    }
}
