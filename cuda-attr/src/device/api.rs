//! Opens a device, and holds the state that every stream and buffer on it shares.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::context::Context;
use super::extension::{Extension, FollowUp, WaitScope};
use crate::order::EventPool;
use crate::reclaim::{DeferredDrops, PoolAccess, Releases, StagingPool};
use crate::stream::Watcher;
use crate::sync::ignore_poison;
use crate::sys::{CUcontext, CUdevice, CUdevice_attribute};
use crate::{Driver, Error, Location, Result};

/// Uploads from slices pass through this many slots of pinned memory. One stream may hold at most the quota.
const STAGING_SLOT_BYTES: usize = 2 << 20;
const STAGING_SLOTS: usize = 16;
const STAGING_QUOTA: usize = 16 << 20;

/// The open devices, each with the address of its context. Handles of one context share one state, so
/// that only the last of them has anything to release.
static OPEN: Mutex<Vec<(usize, Weak<Inner>)>> = Mutex::new(Vec::new());

/// A GPU and a context on it. Cloning is cheap, and whatever is made from a device keeps it alive.
/// All handles of one context share their state, and dropping the last waits for the device.
///
/// Any thread may use it. Each call leaves the thread's current context as it found it.
///
/// ```
/// # use cuda_attr::*;
/// # let driver = Driver::simulated(Default::default())?;
/// let device = driver.device(0)?;
/// let stream = device.new_stream()?;
/// let buffer = device.alloc::<u8>(2)?;
/// drop(device); // The stream and the buffer keep it alive.
/// assert_eq!(buffer.to_vec(&stream)?, [0, 0]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "CUdevice", alias = "CUcontext")]
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    context: Arc<Context>,
    handle: CUdevice,
    ordinal: usize,
    device_count: usize,
    max_pitch: usize,
    /// It is dropped first, because it may still release memory.
    extension: OnceLock<Box<dyn Extension>>,
    events: Arc<EventPool>,
    staging: StagingPool,
    releases: Arc<Releases>,
    deferred_drops: Arc<DeferredDrops>,
    pool_access: PoolAccess,
    watcher: Arc<Watcher>,
}

impl Driver {
    /// The number of GPUs that the driver sees.
    ///
    /// # Errors
    ///
    /// [`Error::NoDevice`] if there is none, or [`Error::DriverMismatch`].
    #[doc(alias = "cuInit", alias = "cuDeviceGetCount")]
    pub fn device_count(&self) -> Result<usize> {
        self.init_and_count_devices()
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
}

impl Device {
    fn new(context: Context, handle: CUdevice, ordinal: usize, count: usize) -> Result<Self> {
        let key = context.raw().addr();
        let known = ignore_poison(OPEN.lock()).clone();
        let in_context = known.iter().filter(|(context, _)| *context == key);
        // A handle that retains its context cannot rest on one that only borrows it.
        let serves = |inner: &Arc<Inner>| {
            inner.context.driver == context.driver
                && (context.is_borrowed() || !inner.context.is_borrowed())
        };
        if let Some(inner) = in_context.filter_map(|(_, inner)| inner.upgrade()).find(serves) {
            return Ok(Self(inner));
        }

        let attribute = |attribute| context.driver.device_attribute(handle, attribute);
        if attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING)? == 0 {
            return Err(Error::Unsupported { ordinal, what: "unified addressing" });
        }
        let max_pitch = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_PITCH)? as usize;
        let is_stream_ordered =
            attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0;
        let context = Arc::new(context);
        let releases = Releases::new(&context, is_stream_ordered)?;
        let inner = Arc::new(Inner {
            extension: OnceLock::new(),
            events: EventPool::new(&context),
            staging: StagingPool::new(&releases, STAGING_SLOT_BYTES, STAGING_SLOTS, STAGING_QUOTA),
            deferred_drops: Arc::default(),
            pool_access: PoolAccess::default(),
            watcher: Arc::default(),
            releases,
            context,
            handle,
            ordinal,
            device_count: count,
            max_pitch,
        });
        let mut open = ignore_poison(OPEN.lock());
        open.retain(|(_, inner)| inner.strong_count() > 0);
        open.push((key, Arc::downgrade(&inner)));
        Ok(Self(inner))
    }

    pub(crate) fn in_context(context: Context) -> Result<Self> {
        let driver = &context.driver.clone();
        let count = driver.device_count()?;
        let handle = context.device_handle()?;
        for ordinal in 0..count {
            if driver.device_handle(ordinal, count)? == handle {
                return Self::new(context, handle, ordinal, count);
            }
        }
        Err(Error::NoSuchDevice { ordinal: handle as usize, count })
    }

    /// The context's handle, which is valid while this device lives.
    pub fn as_raw(&self) -> CUcontext {
        self.0.context.raw()
    }

    /// The driver that this device belongs to.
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

    /// The device's compute capability, as its major and its minor number.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// assert!(device.compute_capability()? >= (8, 0));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Driver`].
    pub fn compute_capability(&self) -> Result<(u32, u32)> {
        self.driver().compute_capability(self.0.handle)
    }

    /// Runs `body` with this device's context current, as most raw driver calls need. The thread gets its previous
    /// context back afterwards, even if `body` panics.
    ///
    /// For work on this crate's buffers, use [`Stream::enqueue`](crate::Stream::enqueue), which also orders it.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let get_info = device.driver().functions().cuMemGetInfo_v2.expect("every driver has it");
    /// let mut free = 0;
    /// let mut total = 0;
    /// // SAFETY: both outputs are writable.
    /// let code = device.with_context(|| unsafe { get_info(&mut free, &mut total) })?;
    /// device.driver().check("cuMemGetInfo", code)?;
    /// assert!(0 < free && free <= total);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Driver`] if the context cannot be made current. `body` has not run then.
    #[doc(alias = "cuCtxPushCurrent", alias = "cuCtxSetCurrent")]
    pub fn with_context<R>(&self, body: impl FnOnce() -> R) -> Result<R> {
        let _entered = self.0.context.enter()?;
        Ok(body())
    }

    /// Waits for all work in the context, other libraries' too, and then [trims](Self::trim).
    ///
    /// While any thread captures a graph in the context, this fails and ruins that capture. Wait for
    /// a stream or an event there.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`], if any of that work faulted or a stream is capturing.
    #[doc(alias = "cuCtxSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let follow_up = self.follow_up(WaitScope::Device);
        self.0.context.synchronize()?;
        let result = follow_up.map_or(Ok(()), |follow_up| follow_up.wait());
        self.release_unused(false);
        result
    }

    /// Releases the memory that dropped buffers, arrays and movers have left for reuse, what only a
    /// destroyed graph still held, and the ring of each mover, which [`synchronize`](Self::synchronize) leaves.
    ///
    /// The driver cannot free pinned, registered or managed memory, or an array, without waiting for
    /// the whole device and holding up every other thread. So a drop keeps up to 256 MiB of those, and
    /// this call does the waiting, if there is anything to release. Errors go to
    /// [`Driver::take_drop_errors`].
    ///
    /// ```
    /// # let device = cuda_attr::Driver::simulated(Default::default())?.device(0)?;
    /// let before = device.free_memory()?;
    /// drop(device.alloc_managed::<u8>(1 << 20)?);
    /// device.trim();
    /// assert_eq!(device.free_memory()?, before);
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    pub fn trim(&self) {
        self.release_unused(true);
    }

    /// Returns whether any memory came back.
    fn release_unused(&self, gives_up_caches: bool) -> bool {
        let had_deferred_drops = self.0.deferred_drops.collect();
        let extension = self.0.extension.get();
        let had_caches = extension.is_some_and(|state| state.release_unused(gives_up_caches));
        self.0.releases.trim() || had_deferred_drops || had_caches
    }

    /// Runs `allocate`, and once more after a trim if it ran out of memory.
    pub(crate) fn retry_after_trim<R>(&self, mut allocate: impl FnMut() -> Result<R>) -> Result<R> {
        self.driver().report(self.0.releases.settle());
        match allocate() {
            Err(Error::OutOfMemory { .. }) if self.release_unused(true) => allocate(),
            result => result,
        }
    }

    /// The bytes of the GPU's memory that no process has allocated.
    ///
    /// ```
    /// # let device = cuda_attr::Driver::simulated(Default::default())?.device(0)?;
    /// let before = device.free_memory()?;
    /// let cache = device.alloc::<u8>(1 << 20)?;
    /// assert!(device.free_memory()? <= before - cache.len());
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Driver`].
    #[doc(alias = "cuMemGetInfo")]
    pub fn free_memory(&self) -> Result<usize> {
        self.0.releases.settle()?;
        self.0.context.memory_info().map(|info| info.free)
    }

    /// Whether this device can reach the memory of `peer` directly.
    ///
    /// # Errors
    ///
    /// [`Error::OwnPeer`], [`Error::DifferentDrivers`] or [`Error::Driver`].
    #[doc(alias = "cuDeviceCanAccessPeer")]
    pub fn can_access_peer(&self, peer: &Self) -> Result<bool> {
        let (ours, theirs) = self.pair_with(peer)?;
        self.driver().can_access_peer(ours, theirs)
    }

    /// Lets this device reach the memory of `peer` directly, in that direction only. Copies between
    /// devices work without it, but pass through the host. It extends to the peer's
    /// [memory pools](crate::MemoryPool), later ones too. Enabling it twice is no error.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let driver = Driver::simulated(sim::Config::default().devices(2).peer_link(0, 1, sim::AtomicMasks::FULL))?;
    /// // A link runs from the first to the second.
    /// let first = driver.device(0)?;
    /// let second = driver.device(1)?;
    /// first.enable_peer_access(&second)?;
    /// assert!(matches!(second.enable_peer_access(&first), Err(Error::NoPeerAccess { .. })));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NoPeerAccess`], and those of [`can_access_peer`](Self::can_access_peer).
    #[doc(alias = "cuCtxEnablePeerAccess")]
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        if !self.can_access_peer(peer)? {
            return Err(Error::NoPeerAccess { from: self.ordinal(), to: peer.ordinal() });
        }
        self.0.context.enable_peer_access(&peer.0.context)?;
        peer.0.pool_access.grant(self.ordinal())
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

    pub(crate) fn device_count(&self) -> usize {
        self.0.device_count
    }

    pub(crate) fn handle(&self) -> CUdevice {
        self.0.handle
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    pub(crate) fn max_pitch(&self) -> usize {
        self.0.max_pitch
    }

    pub(crate) fn staging(&self) -> &StagingPool {
        &self.0.staging
    }

    pub(crate) fn events(&self) -> &Arc<EventPool> {
        &self.0.events
    }

    pub(crate) fn releases(&self) -> &Arc<Releases> {
        &self.0.releases
    }

    pub(crate) fn deferred_drops(&self) -> &Arc<DeferredDrops> {
        &self.0.deferred_drops
    }

    pub(crate) fn pool_access(&self) -> &PoolAccess {
        &self.0.pool_access
    }

    /// Returns whatever a wait for this scope must cover besides the GPU's work.
    #[inline]
    pub(crate) fn follow_up(&self, scope: WaitScope<'_>) -> Option<Arc<dyn FollowUp>> {
        self.0.extension.get()?.follow_up(scope)
    }

    pub(crate) fn extension_slot(&self) -> &OnceLock<Box<dyn Extension>> {
        &self.0.extension
    }

    pub(crate) fn watcher(&self) -> &Arc<Watcher> {
        &self.0.watcher
    }

    /// The NUMA node nearest to the device, if the driver knows of one.
    pub(crate) fn numa_node(&self) -> Result<Option<u16>> {
        if self.driver().version() < crate::Version::new(12, 2) {
            return Ok(None);
        }
        Ok(self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID)?.try_into().ok())
    }
}

/// Two handles are equal if they are of one context.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.driver() == other.driver() && self.as_raw() == other.as_raw()
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_raw().hash(state);
    }
}

impl From<&Device> for Location {
    fn from(device: &Device) -> Self {
        Self::Device(device.ordinal())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ordinal, driver) = (self.ordinal(), self.driver());
        f.debug_struct("Device").field("ordinal", &ordinal).field("driver", driver).finish()
    }
}
