//! The pipeline that takes a pageable side through pinned slots, with any number of workers.
//!
//! Each chunk is copied twice: by the host between the pageable side and a slot, and by the stream
//! between the slot and the other side. The calling thread makes every driver call, since the
//! per-thread stream is its own. It waits for a slot only while it holds none, and then only for its
//! own stream's work.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};
use std::{slice, thread};

use super::host::Chunk;
use super::{Accelerator, Addresses, Executors, Located, Span, Task};
use crate::copy::check::{Checked, Entry, List, Placement, Shape};
use crate::copy::route::{Staging, Transfer};
use crate::device::{FailedWait, Lease, StagingPool};
use crate::{AccessOrder, CopyAttributes, Feature, Method, Result, Route, Side};

/// The most chunks that are under way at once.
const WINDOW: usize = 32;
/// The most chunks of a download that the stream has yet to deliver.
const ARRIVING: usize = 4;
/// The kernel is fastest when both sides agree modulo this.
const KERNEL_WORD: usize = 16;

/// # Safety
///
/// As for [`run`](super::run).
pub(super) unsafe fn stage(
    staging: Staging,
    transfer: Transfer,
    copy: &Located<'_>,
    on: &Executors<'_>,
) -> Result<Route> {
    let mover = on.mover.filter(|_| staging.by_mover);
    let alignment = if matches!(transfer, Transfer::Kernel { .. }) { KERNEL_WORD } else { 1 };
    let running = [const { AtomicBool::new(false) }; WINDOW];
    let mut pipeline = Pipeline {
        on,
        copy,
        staging,
        transfer,
        pool: mover.map_or(on.stream.device.ring(), |it| it.staging()),
        workers: mover.filter(|it| it.limits().workers > 0),
        next: Chunk::first(copy.rows(), staging, alignment),
        window: [const { None }; WINDOW],
        running: &running,
        leased: 0,
        passed_on: 0,
        retired: 0,
        route: Route::NOTHING,
    };
    // SAFETY: the caller's contract.
    let result = unsafe {
        if staging.side == Side::Source { pipeline.upload() } else { pipeline.download() }
    };
    let (route, entries) = (pipeline.route, copy.checked.shape.entries());
    result
        .map(|()| route)
        .map_err(|error| error.after(route.calls() > 0, pipeline.entry(), entries))
}

/// Chunks are numbered in order. Those in `retired..leased` hold a slot.
struct Pipeline<'a> {
    on: &'a Executors<'a>,
    copy: &'a Located<'a>,
    staging: Staging,
    transfer: Transfer,
    pool: &'a StagingPool,
    workers: Option<&'a dyn Accelerator>,
    next: Chunk<'a>,
    window: [Option<(Chunk<'a>, Lease<'a>)>; WINDOW],
    /// Whether a worker is using each place of the window.
    running: &'a [AtomicBool; WINDOW],
    leased: usize,
    /// How many chunks have begun their second copy.
    passed_on: usize,
    retired: usize,
    route: Route,
}

/// The `unsafe` functions have the contract of [`stage`].
impl Pipeline<'_> {
    unsafe fn upload(&mut self) -> Result<()> {
        let depth = self.workers.map_or(1, |it| 2 * it.limits().workers);
        while self.retired < self.leased || self.next.entry().is_some() {
            let has_time = self.retired == self.leased || self.is_running(self.retired);
            if has_time && self.leased - self.retired < depth && self.lease()? {
                // SAFETY: the slot is ours, and the caller vouches for the source.
                unsafe { self.copy_on_host(self.leased - 1) };
            } else if self.retired == self.leased {
                // SAFETY: the caller's contract.
                unsafe { self.copy_unstaged() }?;
            } else {
                self.wait_for_worker(self.retired);
                // SAFETY: the slot is filled, and the caller vouches for the destination.
                unsafe { self.enqueue(self.retired) }?;
                self.passed_on += 1;
                self.retire();
            }
        }
        Ok(())
    }

    unsafe fn download(&mut self) -> Result<()> {
        while self.retired < self.leased || self.next.entry().is_some() {
            if self.retired < self.passed_on && !self.is_running(self.retired) {
                self.retire();
            } else if self.leased - self.passed_on < ARRIVING && self.lease()? {
                // SAFETY: the slot is ours, and the caller vouches for the source.
                unsafe { self.enqueue(self.leased - 1) }?;
            } else if let Some((_, slot)) = self.window[self.passed_on % WINDOW]
                .as_ref()
                .filter(|_| self.passed_on < self.leased)
            {
                slot.wait()?;
                // SAFETY: the stream has reached this copy, so the destination is ours, and has
                // filled the slot.
                unsafe { self.copy_on_host(self.passed_on) };
                self.passed_on += 1;
            } else if self.retired < self.leased {
                self.retire();
            } else {
                // SAFETY: the caller's contract.
                unsafe { self.copy_unstaged() }?;
            }
        }
        Ok(())
    }

    /// Copies the next chunk by plain calls, and waits, since those may touch pageable memory late.
    unsafe fn copy_unstaged(&mut self) -> Result<()> {
        let mut after = self.next;
        let spans = after.parts().map(|(part, _)| part);
        let (on, plain) = (self.on, Transfer::Driver(Method::Plain));
        // SAFETY: the caller vouches for both sides until the wait below.
        let (route, fence) = on
            .stream
            .fenced(None, || unsafe { transfer(on, plain, spans, CopyAttributes::new()) })?;
        let finished = fence.finish().map_err(FailedWait::or_abort);
        self.route = self.route.then(route?, false);
        finished.map(|()| self.next = after)
    }

    /// Gives the next chunk a slot, and returns false if there is no chunk, or no slot for now.
    fn lease(&mut self) -> Result<bool> {
        if self.next.entry().is_none() || self.leased - self.retired == WINDOW {
            return Ok(false);
        }
        let mut after = self.next;
        let bytes = after.parts().last().map_or(0, |(part, offset)| offset + part.bytes);
        let slot = match self.retired == self.leased {
            true => self.pool.lease(self.on.stream, bytes)?,
            false => self.pool.try_lease(self.on.stream, bytes)?,
        };
        let Some(slot) = slot else { return Ok(false) };
        self.window[self.leased % WINDOW] = Some((self.next, slot));
        (self.next, self.leased) = (after, self.leased + 1);
        Ok(true)
    }

    unsafe fn copy_on_host(&self, number: usize) {
        let (chunk, slot) = self.window[number % WINDOW].as_ref().expect("the chunk has a slot");
        let (chunk, slot, running) = (*chunk, slot.address(), &self.running[number % WINDOW]);
        let is_whole_copy = number == 0 && self.next.entry().is_none() && self.leased == 1;
        // SAFETY: the caller's contract. Neither the slot nor `self` goes while the flag is set.
        unsafe {
            match self.workers.filter(|_| !is_whole_copy) {
                Some(workers) => {
                    running.store(true, Ordering::Relaxed);
                    workers.start(Task { chunk, slot, running, caller: thread::current() });
                }
                None => chunk.copy(slot),
            }
        }
    }

    /// Enqueues the copy between a chunk's slot and the side that is not staged.
    unsafe fn enqueue(&mut self, number: usize) -> Result<()> {
        let (chunk, slot) = self.window[number % WINDOW].as_mut().expect("the chunk has a slot");
        let (mut chunk, address, whole) = (*chunk, slot.address(), self.copy.checked);
        let spans = chunk.parts().map(|(part, offset)| match self.staging.side {
            Side::Source => Span { src: address + offset as u64, ..part },
            Side::Destination => Span { dst: address + offset as u64, ..part },
        });
        let attributes = match whole.attributes.order {
            // A mover has no use for hints.
            _ if self.staging.by_mover => CopyAttributes::new(),
            AccessOrder::Stream => whole.attributes,
            // Nothing writes the slot later, and `DuringApiCall` would block on it.
            _ => whole.attributes.src_access_order(AccessOrder::Any),
        };
        // SAFETY: the slot outlasts this work, and the caller vouches for the other side.
        let sent = slot.enqueue(self.on.stream, || unsafe {
            transfer(self.on, self.transfer, spans, attributes)
        });
        self.route = self.route.then(sent?, true);
        Ok(())
    }

    fn is_running(&self, number: usize) -> bool {
        self.running[number % WINDOW].load(Ordering::Acquire)
    }

    fn wait_for_worker(&self, number: usize) {
        while self.is_running(number) {
            thread::park();
        }
    }

    fn retire(&mut self) {
        self.wait_for_worker(self.retired);
        self.window[self.retired % WINDOW] = None;
        self.retired += 1;
    }

    /// The first of the caller's entries that may not be copied in full.
    fn entry(&self) -> usize {
        let waiting =
            self.window[self.passed_on % WINDOW].as_ref().filter(|_| self.passed_on < self.leased);
        waiting.map_or(&self.next, |(chunk, _)| chunk).entry().unwrap_or(0)
    }
}

impl Drop for Pipeline<'_> {
    fn drop(&mut self) {
        while self.retired < self.leased {
            self.retire();
        }
    }
}

/// # Safety
///
/// As for [`run`](super::run), of the spans, of which there must be some.
unsafe fn transfer(
    on: &Executors<'_>,
    by: Transfer,
    mut spans: impl Iterator<Item = Span>,
    attributes: CopyAttributes,
) -> Result<Route> {
    let first = spans.next().expect("a chunk is not empty");
    let (shape, addresses) = match spans.next() {
        None => (
            Shape::Span(first.bytes),
            Addresses::new(slice::from_ref(&first.src), slice::from_ref(&first.dst)),
        ),
        Some(second) => {
            let mut list = List::default();
            list.set_attributes(attributes)?;
            for Span { src, dst, bytes } in [first, second].into_iter().chain(spans) {
                list.push(0, Entry { from: (0, src as usize), to: (0, dst as usize), len: bytes });
            }
            (Shape::List(list), Addresses::ABSOLUTE)
        }
    };
    let checked = Checked::new(shape, [Placement::Other; 2], Feature::Baseline, attributes);
    // SAFETY: the caller's contract.
    unsafe { on.transfer(by, &Located { checked: &checked, addresses, keeps_order: &[] }) }
}
