//! Streams, events, and the ordering of work.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::{fmt, ptr};

use crate::device::{Lane, RawStream};
use crate::driver::call;
use crate::sys::CUstream;
use crate::{Device, Error, Result};

mod completion;
mod event;
mod policy;
mod tracker;

pub use completion::Completion;
pub use event::Event;
pub(crate) use policy::StreamState;
pub use policy::{Method, Policy};
pub(crate) use tracker::{NOTHING, Tracked, TrackedMut, Tracker, require_one_driver, track};

/// A queue of work on one device.
///
/// A clone is the same stream, with settings of its own. Dropping a stream does not wait: its
/// queued work goes on, and keeps its buffers alive.
#[doc(alias = "CUstream")]
#[derive(Clone)]
pub struct Stream {
    raw: Arc<RawStream>,
    device: Device,
    policy: Policy,
    batch_limit: NonZeroUsize,
}

impl Device {
    /// Creates a stream that does not synchronise with the legacy default stream.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`].
    #[doc(alias = "cuStreamCreate")]
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with_priority(0)
    }

    /// Like [`new_stream`](Self::new_stream). A lower number is a higher priority, and the driver
    /// clamps it to the device's range. Priority affects kernels, not the driver's copies.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`].
    #[doc(alias = "cuStreamCreateWithPriority")]
    pub fn new_stream_with_priority(&self, priority: i32) -> Result<Stream> {
        Ok(Stream::new(self, RawStream::create(self.context(), priority)?))
    }
}

impl Stream {
    fn new(device: &Device, raw: RawStream) -> Self {
        let (raw, device) = (Arc::new(raw), device.clone());
        Self { raw, device, policy: Policy::default(), batch_limit: NonZeroUsize::MAX }
    }

    /// Uses a stream that someone else owns. The NULL, legacy and per-thread handles work too.
    ///
    /// A green context's stream is not in the primary context. Give the result of
    /// `cuCtxFromGreenCtx` to [`Device::borrow_raw`], and borrow the stream for that device.
    ///
    /// # Errors
    ///
    /// [`Error::WrongContext`] if the stream is not in the device's context, or [`Error::Driver`].
    ///
    /// # Safety
    ///
    /// `stream` must stay alive until the result and its clones have been dropped; work that is
    /// queued by then does not need it. No graph capture may begin on it during a call that was
    /// given the result.
    #[doc(alias = "cuStreamGetCtx")]
    pub unsafe fn borrow_raw(device: &Device, stream: CUstream) -> Result<Self> {
        let _entered = device.context().enter()?;
        let mut context = ptr::null_mut();
        // SAFETY: the caller vouches for the stream, and `context` is writable.
        unsafe { call!(device.driver(), cuStreamGetCtx(stream, &mut context)) }?;
        if context != device.as_raw() {
            return Err(Error::WrongContext { what: "stream" });
        }
        // SAFETY: the stream is in this context, and the caller keeps it alive.
        Ok(Self::new(device, unsafe { RawStream::borrow(device.context(), stream) }))
    }

    /// The stream's handle, which is valid while this stream lives.
    ///
    /// Work that you enqueue with it on this crate's buffers belongs inside
    /// [`enqueue`](Self::enqueue). Do not begin a graph capture while another thread is in a call
    /// on this stream.
    #[inline]
    pub fn as_raw(&self) -> CUstream {
        self.raw.raw()
    }

    /// Sets what happens when the driver cannot take the call asked for.
    #[must_use]
    pub fn with_policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Splits batches, so that no driver call has more than this many entries.
    #[must_use]
    pub fn with_batch_limit(self, entries: NonZeroUsize) -> Self {
        Self { batch_limit: entries, ..self }
    }

    /// What happens when the driver cannot take the call asked for.
    #[inline]
    pub fn policy(&self) -> Policy {
        self.policy
    }

    /// The device that this stream runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The stream's priority, after clamping.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`].
    #[doc(alias = "cuStreamGetPriority")]
    pub fn priority(&self) -> Result<i32> {
        let lane = self.lane()?;
        let mut priority = 0;
        // SAFETY: the stream is alive, and `priority` is writable.
        unsafe { call!(lane.driver(), cuStreamGetPriority(lane.raw(), &mut priority)) }?;
        Ok(priority)
    }

    /// Waits for all the work on this stream.
    ///
    /// # Errors
    ///
    /// [`Error::Capturing`], or [`Error::Driver`] if some work faulted.
    #[doc(alias = "cuStreamSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let _relaxed = self.device.context().enter_relaxed()?;
        let lane = self.lane()?;
        lane.refuse_capture("waiting for it would ruin the graph")?;
        // SAFETY: the stream is alive.
        unsafe { call!(lane.driver(), cuStreamSynchronize(lane.raw())) }
    }

    #[inline(always)]
    pub(crate) fn lane(&self) -> Result<Lane<'_>> {
        Lane::enter(&self.device, &self.raw)
    }

    /// A lane for work on tracked memory.
    #[inline(always)]
    pub(crate) fn tracked_lane(&self) -> Result<Lane<'_>> {
        let lane = self.lane()?;
        lane.refuse_capture("a graph can outlive the buffers; capture copies with the raw layer")?;
        Ok(lane)
    }

    #[inline]
    pub(crate) fn batch_limit(&self) -> usize {
        self.batch_limit.get()
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("raw", &self.as_raw())
            .field("device", &self.device.ordinal())
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}
