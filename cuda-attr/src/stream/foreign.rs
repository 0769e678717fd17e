//! Wraps the contexts, streams and events of other libraries.

#![allow(unsafe_code)]

use std::panic::AssertUnwindSafe;
use std::ptr;
use std::sync::Arc;

use super::api::Stream;
use super::event::Event;
use crate::device::{Context, Owner, RawEvent, RawStream};
use crate::driver::call;
use crate::sys::{CUcontext, CUevent, CUstream};
use crate::{Device, Driver, Error, Rejected, Result};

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
        // SAFETY: the caller keeps the stream alive for as long as the result lives.
        unsafe { Self::wrap(device, stream, None) }
    }

    /// Like [`borrow_raw`](Self::borrow_raw), for a stream that `owner` keeps alive, such as another crate's stream
    /// object. The result and its clones hold `owner`.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let theirs = std::sync::Arc::new(device.new_stream()?);
    /// // SAFETY: `theirs` owns the stream.
    /// let stream = unsafe { Stream::from_owner(&device, theirs.as_raw(), theirs) }?;
    /// assert_eq!(device.alloc::<u8>(2)?.to_vec(&stream)?, [0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`borrow_raw`](Self::borrow_raw).
    ///
    /// # Safety
    ///
    /// As for [`borrow_raw`](Self::borrow_raw), except that the stream need stay alive only while `owner` does.
    pub unsafe fn from_owner(
        device: &Device,
        stream: CUstream,
        owner: Arc<impl Send + Sync + ?Sized + 'static>,
    ) -> Result<Self> {
        // SAFETY: the caller promises that the owner keeps the stream alive, and the result holds the owner.
        unsafe { Self::wrap(device, stream, Some(AssertUnwindSafe(Box::new(owner)))) }
    }

    /// # Safety
    ///
    /// The stream must outlive the result, or else be kept alive by the owner.
    unsafe fn wrap(device: &Device, stream: CUstream, owner: Option<Owner>) -> Result<Self> {
        let _entered = device.context().enter()?;
        let mut context = ptr::null_mut();
        // SAFETY: the caller promises a live stream, and `context` is writable.
        unsafe { call!(device.driver(), cuStreamGetCtx(stream, &mut context)) }?;
        if context != device.as_raw() {
            return Err(Error::WrongContext { what: "stream" });
        }
        // SAFETY: the stream is in this context, and the caller or the owner keeps it alive.
        let mut raw = unsafe { RawStream::borrow(device.context(), stream) };
        raw.owner = owner;
        Ok(Self::new(device, Arc::new(raw)))
    }

    /// Gives up a stream that this crate created, and returns its handle. Its queued work goes on.
    ///
    /// You must destroy the handle with `cuStreamDestroy`. Keep a [`Device`] until then, or the context may go away.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let handle = device.new_stream()?.into_raw()?;
    /// let destroy = device.driver().functions().cuStreamDestroy_v2.expect("every driver has it");
    /// // SAFETY: the handle is ours, and is not used again.
    /// device.driver().check("cuStreamDestroy", device.with_context(|| unsafe { destroy(handle) })?)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::CannotGiveBack`] if the stream has clones or belongs to other code, together with the stream.
    pub fn into_raw(mut self) -> Result<CUstream, Rejected<Self>> {
        let why = match Arc::get_mut(&mut self.raw) {
            Some(raw) if raw.is_owned() => {
                raw.disown();
                return Ok(raw.raw());
            }
            Some(_) => "other code owns the stream",
            None => "the stream has clones",
        };
        Err(Rejected { error: Error::CannotGiveBack { why }, value: self })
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
