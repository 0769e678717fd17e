//! The public `Event`, and the calls that record one and wait for it.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use super::api::Stream;
use super::watcher::{Watcher, pause_after};
use crate::device::{FollowUp, RawEvent, StreamId, WaitScope};
use crate::sys::{CUevent, CUevent_flags};
use crate::{Error, Result, trace};

/// A point in a stream: it completes once the work before it has finished.
///
/// Poll it, wait for it, time it, make another stream wait for it, or `.await` it under any
/// executor. Cloning is cheap.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let mut gpu = device.alloc::<u8>(4)?;
/// let start = stream.record_event()?;
/// gpu.copy_from_slice(b"abcd", &stream)?;
/// stream.record_event()?.synchronize()?;
/// assert!(start.is_complete()?);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "CUevent")]
#[derive(Clone)]
pub struct Event {
    pub(super) raw: Arc<RawEvent>,
    /// The stream and the place in it, if we recorded the event.
    pub(super) position: Option<(StreamId, u64)>,
    pub(super) follow_up: Option<Arc<dyn FollowUp>>,
    pub(super) watcher: Arc<Watcher>,
}

impl Stream {
    /// Marks the work that this stream has been given so far.
    ///
    /// # Errors
    ///
    /// [`Error::Capturing`] or [`Error::Driver`].
    #[doc(alias = "cuEventCreate", alias = "cuEventRecord")]
    pub fn record_event(&self) -> Result<Event> {
        let stream = self.enter()?;
        stream.refuse_capture("an event in one never completes")?;
        // A thread that waits for it sleeps instead of spinning.
        let raw = RawEvent::create(self.device.context(), CUevent_flags::CU_EVENT_BLOCKING_SYNC.0)?;
        let position = Some((stream.id, self.raw.next_ticket()));
        self.raw.record(&raw)?;
        let follow_up = self.device.follow_up(WaitScope::Stream(&self.raw));
        let watcher = Arc::clone(self.device.watcher());
        Ok(Event { raw: Arc::new(raw), position, follow_up, watcher })
    }

    /// Makes later work on this stream wait for `event`, on the GPU. The event may be of another
    /// device.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let other = device.new_stream()?;
    /// let event = stream.record_event()?;
    /// other.wait_event(&event)?;
    /// other.synchronize()?;
    /// assert!(event.is_complete()?);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::DifferentDrivers`], [`Error::Capturing`] or [`Error::Driver`].
    #[doc(alias = "cuStreamWaitEvent")]
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        self.device.driver().require_same(&event.raw.context.driver)?;
        let stream = self.enter()?;
        stream.refuse_capture("it cannot wait for work outside that graph")?;
        stream.wait_event(&event.raw)
    }
}

impl Event {
    /// The event's handle, which is valid while this event lives.
    pub fn as_raw(&self) -> CUevent {
        self.raw.raw()
    }

    /// Whether the work before the event has finished. This does not wait.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`], if some work faulted.
    #[doc(alias = "cuEventQuery")]
    pub fn is_complete(&self) -> Result<bool> {
        Ok(self.raw.is_complete()?
            && self.follow_up.as_ref().map_or(Ok(true), |follow_up| follow_up.has_ended())?)
    }

    /// Waits until the work before the event has finished.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`], if some work faulted.
    #[doc(alias = "cuEventSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        self.raw.synchronize("an event")?;
        self.follow_up.as_ref().map_or(Ok(()), |follow_up| follow_up.wait())
    }

    /// Waits for at most `timeout`, and returns whether the event is complete. The driver has no
    /// timed wait, so this sleeps between polls, for a millisecond at most.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`], if some work faulted.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<bool> {
        let _span = trace::wait("an event", || self.raw.is_complete() == Ok(false));
        let start = Instant::now();
        while !self.is_complete()? {
            let waited = start.elapsed();
            if waited >= timeout {
                return Ok(false);
            }
            thread::sleep(pause_after(waited).min(timeout - waited));
        }
        Ok(true)
    }

    /// The time on the GPU from `earlier` to this event, or zero if that one came later. It waits
    /// for both.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut gpu = device.alloc::<u8>(4)?;
    /// let start = stream.record_event()?;
    /// gpu.copy_from_slice(b"abcd", &stream)?;
    /// assert!(stream.record_event()?.duration_since(&start)?.as_secs() < 10);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::WrongContext`] if they are of two devices, [`Error::DifferentDrivers`], or
    /// [`Error::Driver`], as for a borrowed event that has timing disabled.
    #[doc(alias = "cuEventElapsedTime")]
    pub fn duration_since(&self, earlier: &Self) -> Result<Duration> {
        let context = &self.raw.context;
        context.driver.require_same(&earlier.raw.context.driver)?;
        if context.raw() != earlier.raw.context.raw() {
            return Err(Error::WrongContext { what: "earlier event" });
        }
        earlier.synchronize()?;
        self.synchronize()?;
        let milliseconds = self.raw.milliseconds_since(&earlier.raw)?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1000.0).unwrap_or_default())
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Event").field(&self.as_raw()).finish()
    }
}
