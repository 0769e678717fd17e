//! Wraps the contexts, streams and events of other libraries.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use super::api::Stream;
use super::event::Event;
use crate::device::{Context, RawEvent, RawStream};
use crate::driver::call;
use crate::sys::{CUcontext, CUevent, CUstream};
use crate::{Device, Driver, Error, Result};

impl Device {
    /// Works in a context that someone else owns. For a primary context, [`Driver::device`] is
    /// simpler, and safe.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (driver, their_context) = (device.driver(), device.as_raw());
    /// // SAFETY: its owner keeps the context alive.
    /// let borrowed = unsafe { Device::borrow_raw(driver, their_context) }?;
    /// assert_eq!(borrowed.as_raw(), their_context);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Driver`] if the driver does not know the context.
    ///
    /// # Safety
    ///
    /// `context` must be a context of `driver`. It must stay alive until this device, all that is
    /// made from it, and every buffer that is used on its streams have been dropped.
    #[doc(alias = "cuCtxGetDevice")]
    pub unsafe fn borrow_raw(driver: &Driver, context: CUcontext) -> Result<Self> {
        // SAFETY: the caller keeps the context alive.
        Self::in_context(unsafe { Context::borrow(driver, context) })
    }
}

impl Stream {
    /// Uses a stream that someone else owns. The NULL, legacy and per-thread handles work too.
    ///
    /// A green context's stream is not in the primary context. Give the result of
    /// `cuCtxFromGreenCtx` to [`Device::borrow_raw`], and borrow the stream for that device.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// // SAFETY: the per-thread stream always exists.
    /// let per_thread = unsafe { Stream::borrow_raw(&device, sys::CU_STREAM_PER_THREAD) }?;
    /// assert_eq!(device.alloc::<u8>(2)?.to_vec(&per_thread)?, [0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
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
        Ok(Self::new(device, Arc::new(unsafe { RawStream::borrow(device.context(), stream) })))
    }
}

impl Event {
    /// Uses an event that someone else owns and records.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// # let owner = stream.record_event()?;
    /// # let their_event = owner.as_raw();
    /// // SAFETY: its owner keeps the event alive.
    /// let event = unsafe { Event::borrow_raw(&device, their_event) };
    /// event.synchronize()?;
    /// assert!(event.is_complete()?);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// `event` must be an event in the device's context. It must stay alive until the result, its
    /// clones and their futures have been dropped.
    pub unsafe fn borrow_raw(device: &Device, event: CUevent) -> Self {
        // SAFETY: the caller keeps the event alive.
        let raw = Arc::new(unsafe { RawEvent::borrow(device.context(), event) });
        Self { raw, position: None, follow_up: None, watcher: Arc::clone(device.watcher()) }
    }
}
