//! Opening a device, and the state that everything on it shares.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fmt;
use std::sync::Arc;

use super::{Context, EventPool, RawStream, StagingPool};
use crate::driver::call;
use crate::sys::{CUcontext, CUdevice, CUdevice_attribute, CUresult};
use crate::{Driver, Error, Result};

/// The ring that uploads from slices go through.
const RING_SLOT_BYTES: usize = 2 << 20;
const RING_SLOTS: usize = 8;

/// A GPU and a context on it. Cloning is cheap, and whatever is made from a device keeps it alive.
///
/// Any thread may use it. Each call leaves the thread's current context as it found it.
#[doc(alias = "CUdevice", alias = "CUcontext")]
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    context: Arc<Context>,
    handle: CUdevice,
    ordinal: usize,
    device_count: usize,
    max_pitch: usize,
    events: Arc<EventPool>,
    ring: StagingPool,
    /// New memory is zeroed here. The legacy stream would not order that before later work.
    zeroing: Arc<RawStream>,
}

impl Driver {
    /// The number of GPUs that the driver sees.
    ///
    /// # Errors
    ///
    /// [`Error::NoDevice`] if there is none, or [`Error::DriverMismatch`].
    #[doc(alias = "cuInit", alias = "cuDeviceGetCount")]
    pub fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: `count` is writable.
        unsafe {
            call!(self, cuInit(0))?;
            call!(self, cuDeviceGetCount(&mut count))?;
        }
        Ok(count.try_into().unwrap_or(0))
    }

    /// Opens a GPU in its primary context, which the CUDA runtime, cudarc and PyTorch use too.
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchDevice`], [`Error::NoDevice`], [`Error::DriverMismatch`] or
    /// [`Error::Driver`].
    #[doc(alias = "cuDeviceGet", alias = "cuDevicePrimaryCtxRetain")]
    pub fn device(&self, ordinal: usize) -> Result<Device> {
        let count = self.device_count()?;
        let handle = self.device_handle(ordinal, count)?;
        Device::new(Context::retain_primary(self, handle)?, handle, ordinal, count)
    }

    pub(crate) fn device_handle(&self, ordinal: usize, count: usize) -> Result<CUdevice> {
        if ordinal >= count {
            return Err(Error::NoSuchDevice { ordinal, count });
        }
        let mut handle = 0;
        // SAFETY: `handle` is writable.
        unsafe { call!(self, cuDeviceGet(&mut handle, ordinal as i32)) }?;
        Ok(handle)
    }

    pub(crate) fn device_attribute(
        &self,
        device: CUdevice,
        attribute: CUdevice_attribute,
    ) -> Result<i32> {
        let mut value = 0;
        // SAFETY: `value` is writable.
        unsafe { call!(self, cuDeviceGetAttribute(&mut value, attribute, device)) }?;
        Ok(value)
    }

    pub(crate) fn device_name(&self, device: CUdevice) -> Result<String> {
        let mut name = [0_u8; 256];
        // SAFETY: `name` has room for this many bytes, and one more.
        unsafe { call!(self, cuDeviceGetName(name.as_mut_ptr().cast(), 255, device)) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }
}

impl Device {
    fn new(
        context: Context,
        handle: CUdevice,
        ordinal: usize,
        device_count: usize,
    ) -> Result<Self> {
        let attribute = |attribute| context.driver.device_attribute(handle, attribute);
        if attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING)? == 0 {
            return Err(Error::Unsupported { ordinal, what: "unified addressing" });
        }
        let max_pitch = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_PITCH)? as usize;
        let context = Arc::new(context);
        Ok(Self(Arc::new(Inner {
            events: EventPool::new(&context),
            ring: StagingPool::new(&context, RING_SLOT_BYTES, RING_SLOTS),
            zeroing: Arc::new(RawStream::create(&context, 0)?),
            context,
            handle,
            ordinal,
            device_count,
            max_pitch,
        })))
    }

    /// Works in a context that someone else owns. For a primary context, [`Driver::device`] is
    /// simpler, and safe.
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
        let count = driver.device_count()?;
        // SAFETY: the caller keeps the context alive.
        let context = unsafe { Context::borrow(driver, context) };
        let mut handle = 0;
        let entered = context.enter()?;
        // SAFETY: `handle` is writable.
        unsafe { call!(driver, cuCtxGetDevice(&mut handle)) }?;
        drop(entered);
        for ordinal in 0..count {
            if driver.device_handle(ordinal, count)? == handle {
                return Self::new(context, handle, ordinal, count);
            }
        }
        Err(Error::NoSuchDevice { ordinal: handle as usize, count })
    }

    /// The context's handle, which is valid while this device lives.
    #[inline]
    pub fn as_raw(&self) -> CUcontext {
        self.0.context.raw()
    }

    /// The driver that this device belongs to.
    #[inline]
    pub fn driver(&self) -> &Driver {
        &self.0.context.driver
    }

    /// The device's number, as given to [`Driver::device`].
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// The device's name, such as "NVIDIA H100 80GB HBM3".
    ///
    /// # Errors
    ///
    /// [`Error::Driver`].
    #[doc(alias = "cuDeviceGetName")]
    pub fn name(&self) -> Result<String> {
        self.driver().device_name(self.0.handle)
    }

    /// Waits for all work in the context, other libraries' too.
    ///
    /// While any thread captures a graph in the context, this fails and ruins that capture. Wait for
    /// a stream or an event there.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`], if any of that work faulted or a stream is capturing.
    #[doc(alias = "cuCtxSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        self.0.context.synchronize()
    }

    /// Whether this device can reach the memory of `peer` directly.
    ///
    /// # Errors
    ///
    /// [`Error::OwnPeer`], [`Error::DifferentDrivers`] or [`Error::Driver`].
    #[doc(alias = "cuDeviceCanAccessPeer")]
    pub fn can_access_peer(&self, peer: &Self) -> Result<bool> {
        let (ours, theirs) = self.pair_with(peer)?;
        let mut can = 0;
        // SAFETY: `can` is writable.
        unsafe { call!(self.driver(), cuDeviceCanAccessPeer(&mut can, ours, theirs)) }?;
        Ok(can != 0)
    }

    /// Lets this device reach the memory of `peer` directly, in that direction only. Copies between
    /// devices work without it, but pass through the host. Enabling it twice is no error.
    ///
    /// # Errors
    ///
    /// [`Error::NoPeerAccess`], and those of [`can_access_peer`](Self::can_access_peer).
    #[doc(alias = "cuCtxEnablePeerAccess")]
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        if !self.can_access_peer(peer)? {
            return Err(Error::NoPeerAccess { from: self.ordinal(), to: peer.ordinal() });
        }
        let _entered = self.0.context.enter_relaxed()?;
        // SAFETY: the peer's context is alive.
        match unsafe { call!(self.driver(), cuCtxEnablePeerAccess(peer.as_raw(), 0)) } {
            Err(it) if it.code() == Some(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) => {
                Ok(())
            }
            result => result,
        }
    }

    pub(crate) fn pair_with(&self, peer: &Self) -> Result<(CUdevice, CUdevice)> {
        self.driver().require_same(peer.driver())?;
        if self.ordinal() == peer.ordinal() {
            return Err(Error::OwnPeer { ordinal: self.ordinal() });
        }
        Ok((self.0.handle, peer.0.handle))
    }

    pub(crate) fn attribute(&self, attribute: CUdevice_attribute) -> Result<i32> {
        self.driver().device_attribute(self.0.handle, attribute)
    }

    /// Refuses if the device with this ordinal, which need not be this one, cannot use managed
    /// memory while the host does.
    pub(crate) fn require_concurrent_managed_access(&self, ordinal: usize) -> Result<()> {
        let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
        let handle = self.driver().device_handle(ordinal, self.device_count())?;
        match self.driver().device_attribute(handle, attribute)? {
            0 => Err(Error::Unsupported {
                ordinal,
                what: "concurrent managed access, without which managed memory cannot be moved, \
                       or used by the host while a kernel runs; use pinned memory instead",
            }),
            _ => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn device_count(&self) -> usize {
        self.0.device_count
    }

    pub(crate) fn handle(&self) -> CUdevice {
        self.0.handle
    }

    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    #[inline]
    pub(crate) fn max_pitch(&self) -> usize {
        self.0.max_pitch
    }

    pub(crate) fn ring(&self) -> &StagingPool {
        &self.0.ring
    }

    #[inline]
    pub(super) fn events(&self) -> &Arc<EventPool> {
        &self.0.events
    }

    pub(crate) fn raw_zeroing_stream(&self) -> &Arc<RawStream> {
        &self.0.zeroing
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device")
            .field("ordinal", &self.ordinal())
            .field("driver", self.driver())
            .finish()
    }
}
