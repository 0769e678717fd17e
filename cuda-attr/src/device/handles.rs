//! Owns or borrows the driver's stream and event handles, and wraps the calls on them.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::{Arc, OnceLock};

use super::context::{Context, Owner};
use super::stream_id::{StreamId, unique_id};
use crate::driver::{Handle, call};
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use crate::sync::{RwLock, ignore_poison};
use crate::sys::{CU_STREAM_LEGACY, CUresult, CUstream, CUstream_flags, CUstream_st};
use crate::sys::{CUevent, CUevent_flags, CUevent_st};
use crate::{Result, trace};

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

    pub fn raw(&self) -> CUstream {
        self.handle.0
    }

    /// Leaves the stream undestroyed when this is dropped.
    pub fn disown(&mut self) {
        self.owned = false;
    }

    pub fn is_owned(&self) -> bool {
        self.owned
    }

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

    /// Whether the stream is capturing a graph. The driver refuses a default stream unless its context is current.
    #[inline(always)]
    pub fn is_capturing(&self) -> Result<bool> {
        // SAFETY: `self` keeps the stream alive.
        unsafe { self.context.is_capturing(self.raw()) }
    }

    #[inline(always)]
    pub fn record(&self, event: &RawEvent) -> Result<()> {
        // SAFETY: `self` keeps the stream alive.
        unsafe { event.record(self.raw()) }
    }

    pub fn wait_event(&self, event: &RawEvent) -> Result<()> {
        self.context.driver.require_same(&event.context.driver)?;
        // SAFETY: the two references keep both handles alive, and they belong to one driver.
        unsafe { call!(self.context.driver, cuStreamWaitEvent(self.raw(), event.raw(), 0)) }
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: `self` keeps the stream alive.
        unsafe { call!(self.context.driver, cuStreamSynchronize(self.raw())) }
    }

    pub fn priority(&self) -> Result<i32> {
        let mut priority = 0;
        // SAFETY: `self` keeps the stream alive, and `priority` is writable.
        unsafe { call!(self.context.driver, cuStreamGetPriority(self.raw(), &mut priority)) }
            .map(|()| priority)
    }

    /// Returns the stream's next ticket, which is a number that orders its events. Draw one after enqueuing work and
    /// before recording its event. An event then covers the work behind every lower ticket, however threads interleave,
    /// and no lock is needed.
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

    pub fn raw(&self) -> CUevent {
        self.handle.0
    }

    /// # Safety
    ///
    /// The stream must be alive, and belong to this event's driver.
    #[inline(always)]
    unsafe fn record(&self, stream: CUstream) -> Result<()> {
        // SAFETY: `self` keeps the event alive, and the caller promises the same of the stream.
        unsafe { call!(self.context.driver, cuEventRecord(self.raw(), stream)) }
    }

    /// The milliseconds between two complete events of one context.
    pub fn milliseconds_since(&self, earlier: &Self) -> Result<f32> {
        self.context.driver.require_same(&earlier.context.driver)?;
        let _entered = self.context.enter_relaxed()?;
        let (driver, mut elapsed) = (&self.context.driver, 0.0);
        // SAFETY: the two references keep both events alive, and `elapsed` is writable.
        unsafe { call!(driver, cuEventElapsedTime(&mut elapsed, earlier.raw(), self.raw())) }?;
        Ok(elapsed)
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

/// A reference to a stream that does not keep it alive, for freeing memory in that stream's order.
pub(crate) struct StreamLink {
    id: u64,
    /// Only the stream's own drop writes, so readers never wait for each other.
    state: RwLock<LinkState>,
    /// Whether the stream has frees that the host has not waited for.
    pub has_frees: AtomicBool,
    /// Whether the device lists it among the streams that may have some.
    pub is_listed: AtomicBool,
}

enum LinkState {
    Open(Handle<CUstream_st>),
    /// The stream has been dropped. If it had frees, this event comes after them.
    Closed(Option<Arc<RawEvent>>),
}

impl StreamLink {
    /// # Safety
    ///
    /// The stream must stay alive until the link has been closed.
    unsafe fn new(id: u64, stream: CUstream) -> Self {
        let state = RwLock::new(LinkState::Open(Handle(stream)));
        Self { id, state, has_frees: false.into(), is_listed: false.into() }
    }

    /// Runs `body` on the stream, unless that has been dropped.
    #[inline]
    pub fn with<R>(&self, body: impl FnOnce(CUstream, StreamId) -> R) -> Option<R> {
        match &*ignore_poison(self.state.read()) {
            LinkState::Open(stream) => Some(body(stream.0, StreamId::of(self.id, stream.0))),
            LinkState::Closed(_) => None,
        }
    }

    /// An event after the stream's frees, unless it is capturing. The context must be current.
    pub fn end(&self, context: &Arc<Context>) -> Result<Option<Arc<RawEvent>>> {
        ignore_poison(self.state.read()).end(context)
    }

    fn close(&self, context: &Arc<Context>) {
        let (mut state, mut end) = (ignore_poison(self.state.write()), None);
        if self.has_frees.load(Ordering::Acquire) {
            context.release(|_| state.end(context).map(|event| end = event));
        }
        *state = LinkState::Closed(end);
    }
}

impl LinkState {
    fn end(&self, context: &Arc<Context>) -> Result<Option<Arc<RawEvent>>> {
        match self {
            Self::Closed(end) => Ok(end.clone()),
            // SAFETY: an open link's stream is alive.
            Self::Open(stream) if !unsafe { context.takes_work_now(stream.0) } => Ok(None),
            Self::Open(stream) => {
                let event = RawEvent::create(context, CUevent_flags::CU_EVENT_DISABLE_TIMING.0)?;
                // SAFETY: an open link's stream is alive, and `context` is that stream's.
                unsafe { event.record(stream.0) }.map(|()| Some(Arc::new(event)))
            }
        }
    }
}
