//! An identity for a stream that is never reused.

use std::sync::atomic::Ordering;

use crate::sys::{CU_STREAM_PER_THREAD, CUstream};

/// Names one queue of work for ever. A handle would not: the driver reuses handles, and the
/// per-thread handle names another stream on each thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StreamId {
    stream: u64,
    thread: u64,
}

impl StreamId {
    /// An id that no stream has.
    pub fn unique() -> Self {
        Self { stream: unique_id(), thread: 0 }
    }

    /// The queue that the handle of this stream names on the calling thread.
    #[inline]
    pub(super) fn of(stream: u64, handle: CUstream) -> Self {
        thread_local!(static THREAD: u64 = unique_id());
        let thread = if handle == CU_STREAM_PER_THREAD { THREAD.with(|id| *id) } else { 0 };
        Self { stream, thread }
    }

    pub fn is_on_thread_of(self, other: Self) -> bool {
        self.thread == other.thread
    }

    /// Spreads streams over `0..count`.
    pub fn bucket(self, count: usize) -> usize {
        (self.stream + self.thread) as usize % count
    }
}

pub(super) fn unique_id() -> u64 {
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
