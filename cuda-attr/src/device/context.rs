//! Holds a CUDA context, and makes it current for the length of a call.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::ptr;

use crate::driver::{Handle, call};
use crate::sys::{
    CUcontext, CUctx_st, CUdevice, CUresult, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus,
};
use crate::{Driver, Error, Result, trace};

pub(crate) struct Context {
    pub driver: Driver,
    handle: Handle<CUctx_st>,
    /// The device whose primary context we retained, or `None` for a borrowed context.
    retained: Option<CUdevice>,
    /// Another library's handle, which keeps a context alive that we did not retain.
    pub owner: Option<Owner>,
}

/// A value from another library that keeps one of its resources alive. We hold it only to drop it later.
pub(crate) type Owner = AssertUnwindSafe<Box<dyn std::any::Any + Send + Sync>>;

#[derive(Default)]
pub(crate) struct MemoryInfo {
    pub free: usize,
    pub total: usize,
}

impl Context {
    pub fn retain_primary(driver: &Driver, device: CUdevice) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is writable.
        unsafe { call!(driver, cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        let driver = driver.clone();
        Ok(Self { driver, handle: Handle(raw), retained: Some(device), owner: None })
    }

    /// # Safety
    ///
    /// `raw` must be a context of `driver` that outlives the result.
    pub unsafe fn borrow(driver: &Driver, raw: CUcontext) -> Self {
        Self { driver: driver.clone(), handle: Handle(raw), retained: None, owner: None }
    }

    pub fn raw(&self) -> CUcontext {
        self.handle.0
    }

    pub fn is_borrowed(&self) -> bool {
        self.retained.is_none() && self.owner.is_none()
    }

    /// Makes the context current until the guard drops.
    #[inline(always)]
    pub fn enter(&self) -> Result<Entered<'_>> {
        let mut current = ptr::null_mut();
        // SAFETY: `current` is writable.
        unsafe { call!(self.driver, cuCtxGetCurrent(&mut current)) }?;
        let pushed = (current != self.raw()).then_some(self);
        if pushed.is_some() {
            // SAFETY: the context lives as long as `self`.
            unsafe { call!(self.driver, cuCtxPushCurrent_v2(self.raw())) }?;
        }
        Ok(Entered { pushed, on_this_thread: PhantomData })
    }

    /// Like [`enter`](Self::enter), for calls that wait, poll, allocate or free. Those would
    /// otherwise fail, and ruin the graph, while anyone in the process captures in global mode.
    pub fn enter_relaxed(&self) -> Result<Relaxed<'_>> {
        let entered = self.enter()?;
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: `mode` is writable.
        unsafe { call!(self.driver, cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        Ok(Relaxed { driver: &self.driver, mode, _entered: entered })
    }

    fn pop(&self) {
        let mut popped = ptr::null_mut();
        // SAFETY: `popped` is writable.
        self.driver.report(unsafe { call!(self.driver, cuCtxPopCurrent_v2(&mut popped)) });
    }

    pub fn device_handle(&self) -> Result<CUdevice> {
        let _entered = self.enter()?;
        let mut handle = 0;
        // SAFETY: `handle` is writable.
        unsafe { call!(self.driver, cuCtxGetDevice(&mut handle)) }.map(|()| handle)
    }

    pub fn memory_info(&self) -> Result<MemoryInfo> {
        let _entered = self.enter_relaxed()?;
        let mut info = MemoryInfo::default();
        // SAFETY: both fields are writable.
        unsafe { call!(self.driver, cuMemGetInfo_v2(&mut info.free, &mut info.total)) }
            .map(|()| info)
    }

    /// Enabling access that is enabled already is not an error.
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        self.driver.require_same(&peer.driver)?;
        let _entered = self.enter_relaxed()?;
        // SAFETY: `peer` keeps its context alive.
        let enabled = unsafe { call!(self.driver, cuCtxEnablePeerAccess(peer.raw(), 0)) };
        let code = enabled.as_ref().err().and_then(Error::code);
        if code == Some(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) {
            Ok(())
        } else {
            enabled
        }
    }

    pub fn synchronize(&self) -> Result<()> {
        let _span = trace::wait("the whole device", || true);
        let _entered = self.enter_relaxed()?;
        // SAFETY: the call takes no pointer.
        unsafe { call!(self.driver, cuCtxSynchronize()) }
    }

    /// # Safety
    ///
    /// The stream must be alive, and this context current.
    #[inline(always)]
    pub unsafe fn is_capturing(&self, stream: CUstream) -> Result<bool> {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the caller promises a live stream, and `status` is writable.
        unsafe { call!(self.driver, cuStreamIsCapturing(stream, &mut status)) }?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// Whether a drop may put work on the stream, and be sure to disturb no capture.
    ///
    /// # Safety
    ///
    /// As for [`is_capturing`](Self::is_capturing).
    pub unsafe fn takes_work_now(&self, stream: CUstream) -> bool {
        // SAFETY: this function has the same contract as `is_capturing`.
        match unsafe { self.is_capturing(stream) } {
            Ok(is_capturing) => return !is_capturing,
            // The legacy stream says this while a blocking stream captures.
            Err(error) if error.code() == Some(CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) => {}
            Err(error) => self.driver.report(Err(error)),
        }
        false
    }

    /// Drops an owner with this context current. Another library's destructor may need that, or would otherwise make
    /// the context current and leave it so.
    pub fn drop_inside(&self, owner: Owner) {
        let entered = self.enter_relaxed();
        drop(owner);
        self.driver.report(entered.map(drop));
    }

    /// Releases a resource from a `Drop`, and returns whether that worked.
    ///
    /// `release` is never tried twice: a failed call may have freed the handle all the same.
    pub fn release(&self, release: impl FnOnce(&Driver) -> Result<()>) -> bool {
        let entered = self.enter_relaxed().or_else(|error| {
            self.driver.report(Err(error));
            self.enter_relaxed()
        });
        let result = entered.and_then(|_entered| release(&self.driver));
        let released = result.is_ok();
        self.driver.report(result);
        released
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(device) = self.retained {
            // SAFETY: this undoes our own retain, and all that used the context held `self`.
            self.driver.report(unsafe { call!(self.driver, cuDevicePrimaryCtxRelease_v2(device)) });
        }
    }
}

/// Restores the thread's previous context when it is dropped.
pub(crate) struct Entered<'a> {
    pushed: Option<&'a Context>,
    on_this_thread: PhantomData<*const ()>,
}

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(context) = self.pushed {
            context.pop();
        }
    }
}

/// Restores the thread's previous capture mode and context when it is dropped.
pub(crate) struct Relaxed<'a> {
    driver: &'a Driver,
    mode: CUstreamCaptureMode,
    _entered: Entered<'a>,
}

impl Drop for Relaxed<'_> {
    fn drop(&mut self) {
        let Self { driver, mode, .. } = self;
        // SAFETY: `mode` is writable.
        driver.report(unsafe { call!(driver, cuThreadExchangeStreamCaptureMode(mode)) });
    }
}
