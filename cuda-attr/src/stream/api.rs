//! The public `Stream`, with its policy and its other settings.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroUsize;
use std::sync::Arc;

use super::policy::Policy;
#[cfg(doc)]
use crate::Error;
use crate::device::{RawStream, WaitScope};
use crate::order::ActiveStream;
use crate::sys::CUstream;
use crate::{Device, Result, trace};

/// A queue of work on one device.
///
/// A clone is the same stream, with settings of its own. Dropping a stream does not wait: its
/// queued work goes on, and keeps its buffers alive.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// let up = device.new_stream()?;
/// let down = device.new_stream()?;
/// let mut gpu = device.alloc::<u8>(4)?;
/// gpu.copy_from_slice(b"abcd", &up)?;
/// drop(up);
/// assert_eq!(gpu.to_vec(&down)?, b"abcd");
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "CUstream")]
#[derive(Clone)]
pub struct Stream {
    pub(crate) raw: Arc<RawStream>,
    pub(super) device: Device,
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
        Ok(Stream::new(self, Arc::new(RawStream::create(self.context(), priority)?)))
    }

    /// The private stream on which new memory is zeroed.
    pub(crate) fn zeroing_stream(&self) -> Stream {
        Stream::new(self, Arc::clone(&self.releases().zeroing)).with_policy(Policy::Plain)
    }
}

impl Stream {
    pub(crate) fn new(device: &Device, raw: Arc<RawStream>) -> Self {
        let device = device.clone();
        Self { raw, device, policy: Policy::default(), batch_limit: NonZeroUsize::MAX }
    }

    /// The stream's handle, which is valid while this stream lives.
    ///
    /// Work that you enqueue with it on this crate's buffers belongs inside
    /// [`enqueue`](Self::enqueue). Do not begin a graph capture while another thread is in a call
    /// on this stream.
    pub fn as_raw(&self) -> CUstream {
        self.raw.raw()
    }

    /// Sets what happens when the driver cannot take the call asked for.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let text = device.register(b"abcd".to_vec())?;
    /// let mut gpu = device.alloc::<u8>(4)?;
    /// let plain = device.new_stream()?.with_policy(Policy::Plain);
    /// assert_eq!(text.copy_to_with(&mut gpu, &plain, CopyAttributes::new())?.method(), Method::Plain);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn with_policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Splits batches, so that no driver call has more than this many entries. A batch between pinned and device memory
    /// is always split into calls of at most 128, and an upload of over 32 starts with a call of 8, since the driver is
    /// faster with those.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let text = device.register(b"abcd".to_vec())?;
    /// let mut gpu = device.alloc::<u8>(4)?;
    /// let limited = device.new_stream()?.with_batch_limit(2.try_into().unwrap());
    /// assert_eq!(text.copy_blocks_to(&mut gpu, 1, &[(0, 3), (1, 2), (2, 1)], &limited, CopyAttributes::new())?.calls(), 2);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn with_batch_limit(self, entries: NonZeroUsize) -> Self {
        Self { batch_limit: entries, ..self }
    }

    /// What happens when the driver cannot take the call asked for.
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
        let _entered = self.enter()?;
        self.raw.priority()
    }

    /// Waits for all the work that this stream has been given, including any that goes on in the background on the
    /// host.
    ///
    /// # Errors
    ///
    /// [`Error::Capturing`], or [`Error::Driver`] if some work faulted.
    #[doc(alias = "cuStreamSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let _relaxed = self.device.context().enter_relaxed()?;
        let stream = self.enter()?;
        stream.refuse_capture("waiting for it would ruin the graph")?;
        let _span = trace::wait("a stream", || true);
        let follow_up = self.device.follow_up(WaitScope::Stream(&self.raw));
        self.raw.synchronize()?;
        self.device.releases().settle()?;
        follow_up.map_or(Ok(()), |follow_up| follow_up.wait())
    }

    #[inline(always)]
    pub(crate) fn enter(&self) -> Result<ActiveStream<'_>> {
        ActiveStream::enter(&self.device, &self.raw)
    }

    pub(crate) fn batch_limit(&self) -> usize {
        self.batch_limit.get()
    }
}

/// Two streams are equal if they have the same handle in the same context, whatever their settings are.
impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.device == other.device && self.as_raw() == other.as_raw()
    }
}

impl Eq for Stream {}

impl Hash for Stream {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_raw().hash(state);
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
