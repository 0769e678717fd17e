//! Staging by the calling thread alone, through the device's own pinned memory.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::task::Poll;

use super::pipeline::{self, Slotted, Stager};
use super::{Chunk, Failure, RowChunk, Staging};
use crate::copy::exec::{DriverCalls, Located};
use crate::{AccessOrder, CopyAttributes, Result, Route, trace};

/// # Safety
///
/// As for [`Steps::run`](crate::copy::exec::Steps::run).
pub(crate) unsafe fn by_caller(
    staging: &Staging,
    copy: &Located<'_>,
    calls: DriverCalls<'_>,
) -> Result<Route> {
    let asked = copy.checked.attributes;
    // Nothing writes the slot later, and `DuringApiCall` would block on it.
    let attributes =
        if asked.reads_early() { asked.src_access_order(AccessOrder::Any) } else { asked };
    let stager = ByCaller { calls, attributes, failure: Cell::new(None) };
    let (first, pool) =
        (RowChunk::first(copy, staging, |_| true), calls.on.stream.device.staging());
    // SAFETY: the caller's contract.
    unsafe { pipeline::run(first, pool, calls, &stager) }
}

struct ByCaller<'a> {
    calls: DriverCalls<'a>,
    attributes: CopyAttributes,
    /// Of the last chunk that was started, which is always the next to be polled.
    failure: Cell<Option<Failure>>,
}

impl<'a> Stager<RowChunk<'a>> for ByCaller<'_> {
    unsafe fn start_on_host(&self, _: usize, Slotted { chunk, size, slot }: Slotted<RowChunk<'a>>) {
        // SAFETY: the caller's contract.
        self.failure.set(unsafe { chunk.copy_on_host(slot, 0..size.slot_bytes) }.err());
    }

    fn poll(&self, _: usize) -> Poll<Option<Failure>> {
        Poll::Ready(self.failure.take())
    }

    unsafe fn send(
        &self,
        Slotted { chunk, size, slot }: Slotted<RowChunk<'a>>,
        filled: usize,
    ) -> Result<Route> {
        // SAFETY: the caller's contract.
        unsafe { chunk.send(self.calls, self.attributes, chunk.spans(slot, filled), size.parts) }
    }

    fn note_fallback(&self, why: &'static str) {
        trace::fallback(|| Some(why));
    }
}
