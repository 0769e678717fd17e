//! The driver's stream and event handles, with their lifetimes.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::{Arc, OnceLock};

use super::{Context, Owner, StreamLink};
use crate::driver::{Handle, call};
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sys::{
    CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUevent, CUevent_st, CUresult, CUstream,
    CUstream_flags, CUstream_st,
};
use crate::{Result, trace};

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

    pub(super) fn is_on_thread_of(self, other: Self) -> bool {
        self.thread == other.thread
    }

    /// Spreads streams over `0..count`.
    pub(super) fn bucket(self, count: usize) -> usize {
        (self.stream + self.thread) as usize % count
    }
}

fn unique_id() -> u64 {
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub(crate) struct RawStream {
    context: Arc<Context>,
    handle: Handle<CUstream_st>,
    owned: bool,
    id: u64,
    tickets: AtomicU64,
    link: OnceLock<Arc<StreamLink>>,
    /// Another library's handle, which keeps a borrowed stream alive.
    pub owner: Option<Owner>,
}

impl RawStream {
    pub fn create(context: &Arc<Context>, priority: i32) -> Result<Self> {
        let _entered = context.enter()?;
        let mut raw = ptr::null_mut();
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
        // SAFETY: `raw` is writable.
        unsafe { call!(context.driver, cuStreamCreateWithPriority(&mut raw, flags, priority)) }?;
        // SAFETY: the stream lives until we destroy it.
        let mut stream = unsafe { Self::borrow(context, raw) };
        stream.owned = true;
        Ok(stream)
    }

    /// # Safety
    ///
    /// `raw` must be a stream of `context` that outlives the result.
    pub unsafe fn borrow(context: &Arc<Context>, raw: CUstream) -> Self {
        let (context, tickets) = (Arc::clone(context), AtomicU64::new(0));
        let (id, link) = (unique_id(), OnceLock::new());
        Self { context, handle: Handle(raw), owned: false, id, tickets, link, owner: None }
    }

    #[inline]
    pub fn raw(&self) -> CUstream {
        self.handle.0
    }

    pub fn is_owned(&self) -> bool {
        self.owned
    }

    #[inline]
    pub fn is_legacy(&self) -> bool {
        self.raw().is_null() || self.raw() == CU_STREAM_LEGACY
    }

    /// The queue that this handle names on the calling thread.
    #[inline]
    pub fn id(&self) -> StreamId {
        StreamId::of(self.id, self.raw())
    }

    /// A reference that does not keep the stream alive.
    pub fn link(&self) -> &Arc<StreamLink> {
        // SAFETY: the drop below closes the link.
        self.link.get_or_init(|| Arc::new(unsafe { StreamLink::new(self.id, self.raw()) }))
    }

    /// Draw one after enqueuing work and before recording its event. An event then covers the work
    /// behind every lower ticket, however threads interleave, and no lock is needed.
    #[inline]
    pub fn next_ticket(&self) -> u64 {
        self.tickets.fetch_add(1, Ordering::AcqRel)
    }
}

impl Drop for RawStream {
    fn drop(&mut self) {
        if let Some(link) = self.link.get() {
            link.close(&self.context);
        }
        if self.owned {
            // SAFETY: the stream is ours. The driver lets its queued work finish.
            self.context.release(|driver| unsafe { call!(driver, cuStreamDestroy_v2(self.raw())) });
        }
        self.owner.take().into_iter().for_each(|owner| self.context.drop_inside(owner));
    }
}

pub(crate) struct RawEvent {
    pub context: Arc<Context>,
    handle: Handle<CUevent_st>,
    owned: bool,
}

impl RawEvent {
    /// `context` must be current.
    pub fn create(context: &Arc<Context>, flags: u32) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is writable.
        unsafe { call!(context.driver, cuEventCreate(&mut raw, flags)) }?;
        Ok(Self { context: Arc::clone(context), handle: Handle(raw), owned: true })
    }

    /// # Safety
    ///
    /// `raw` must be an event of `context` that outlives the result.
    pub unsafe fn borrow(context: &Arc<Context>, raw: CUevent) -> Self {
        Self { context: Arc::clone(context), handle: Handle(raw), owned: false }
    }

    #[inline]
    pub fn raw(&self) -> CUevent {
        self.handle.0
    }

    /// The stream must be alive, and its context current.
    #[inline(always)]
    pub(super) fn record(&self, stream: CUstream) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { call!(self.context.driver, cuEventRecord(self.raw(), stream)) }
    }

    /// After a failed record, whose error the caller has. It returns whether this one worked.
    #[cold]
    pub(super) fn record_again(&self, stream: CUstream) -> bool {
        self.record(stream).is_ok()
    }

    pub fn is_complete(&self) -> Result<bool> {
        let _entered = self.context.enter_relaxed()?;
        // SAFETY: the event lives as long as `self`.
        match unsafe { call!(self.context.driver, cuEventQuery(self.raw())) } {
            Err(error) if error.code() == Some(CUresult::CUDA_ERROR_NOT_READY) => Ok(false),
            result => result.map(|()| true),
        }
    }

    pub fn synchronize(&self, what: &'static str) -> Result<()> {
        let _span = trace::wait(what, || self.is_complete() == Ok(false));
        let _entered = self.context.enter_relaxed()?;
        // SAFETY: the event lives as long as `self`.
        unsafe { call!(self.context.driver, cuEventSynchronize(self.raw())) }
    }
}

impl Drop for RawEvent {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: the event is ours. Streams that wait for it are not affected.
            self.context.release(|driver| unsafe { call!(driver, cuEventDestroy_v2(self.raw())) });
        }
    }
}
