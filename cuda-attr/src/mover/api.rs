//! The mover, and what it holds.

use std::fmt;
use std::sync::Arc;

use super::kernel::Kernel;
use super::launch::Launches;
use super::ring::Ring;
use super::route::Limits;
use super::staging::Workers;
use super::stats::Counters;
use super::{MoverConfig, MoverQueue, MoverStats};
use crate::device::{ActiveStream, FailedWait, StagingPool};
use crate::stream::Tracker;
use crate::sys::CUdevice_attribute;
use crate::{Device, Error, MemoryKind, Result, Stream, trace};
#[cfg(doc)]
use crate::{Policy, Route};

const MIN_PINNED_BYTES: usize = 64 << 10;
const MAX_SLOT_BYTES: usize = 2 << 20;
const MAX_GRID: u32 = 1 << 30;
const THREAD_BLOCKS_PER_MULTIPROCESSOR: u32 = 16;

/// Sends each copy by the fastest route that leaves other kernels alone: the driver, a ring on the device, a
/// copy kernel, a strided kernel, or staging by worker threads.
///
/// Give [`mover.on(&stream)`](Self::on) to any copy, safe or raw, in place of the stream. The
/// checks and guarantees stay the same, and the [`Route`] says which way the bytes went.
///
/// ```
/// # use cuda_attr::{CopyAttributes, Driver, Method, Mover, MoverConfig};
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// # let (host, mut gpu) = (device.alloc_pinned::<u8>(1 << 20)?, device.alloc::<u8>(1 << 20)?);
/// let mover = Mover::new(&device, MoverConfig::new())?;
/// let pairs = Vec::from_iter((0..100).map(|block| (99 - block, block)));
/// let route = host.copy_blocks_to(&mut gpu, 4096, &pairs, &mover.on(&stream)?, CopyAttributes::new())?;
/// assert_eq!((route.method(), route.calls()), (Method::Kernel, 1));
/// # Ok::<(), cuda_attr::Error>(())
/// ```
///
/// Make one for a device, and share it among threads and streams. It holds a loaded kernel, worker
/// threads and bounded pinned memory. A copy blocks only while its own stream's share of that memory is
/// in use; if other streams hold it all, the driver's calls take over. A staged download returns once
/// its bytes have arrived. Dropping a mover waits for its work.
///
/// What lies in long runs on the host crosses the link by copy engine, through a
/// [ring](MoverConfig::ring_bytes) on the device, and costs a running model least. So keep the layers of a
/// block together on the host, as [`Geometry::block_major`](crate::Geometry::block_major) does, and list pairs
/// in the host's order. Everything else crosses by a kernel that keeps little in flight.
///
/// The first large strided copy loads the kernels for those, which waits for the whole device;
/// [`MoverConfig::preload_strided`] does that at the start instead.
///
/// The kernel passes compute work that is queued, by its [priority](MoverConfig::priority), but must
/// wait for some running thread block to end.
///
/// A mover works on every driver and stream, so [`Policy::Native`] acts as [`Policy::Compatible`].
/// Under [`Policy::Plain`] it launches no kernel. The kernel and staging keep stream order, and
/// have no use for hints.
pub struct Mover {
    pub(super) device: Device,
    config: MoverConfig,
    pub(super) limits: Limits,
    /// `None` if kernels are forbidden.
    kernel: Option<Result<Kernel>>,
    pub(super) staging: StagingPool,
    pub(super) ring: Arc<Ring>,
    /// Counts each launch that takes no pinned memory as a read, for the drop to wait for.
    unleased: Tracker,
    pub(super) workers: Workers,
    pub(super) counters: Counters,
}

impl Mover {
    /// Starts the workers. A device's first mover also loads the kernel, which can take a tenth of a
    /// second and waits for the whole device. If the kernel
    /// does not load, the mover uses the driver, and [`kernel_error`](Self::kernel_error) says why.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let mover = Mover::new(&device, MoverConfig::new())?;
    /// assert_eq!(mover.kernel_error(), None);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::TooSmall`], [`Error::CannotStart`] or [`Error::Driver`].
    pub fn new(device: &Device, config: MoverConfig) -> Result<Self> {
        let found = config.pinned_bytes;
        if found < MIN_PINNED_BYTES {
            return Err(Error::TooSmall {
                what: "a mover's pinned memory",
                found,
                min: MIN_PINNED_BYTES,
            });
        }
        let multiprocessors =
            device.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let whole_device = multiprocessors as u32 * THREAD_BLOCKS_PER_MULTIPROCESSOR;
        let strided_thread_blocks = config.max_thread_blocks.min(MAX_GRID);
        let config = config.max_thread_blocks(config.max_thread_blocks.min(whole_device));

        let slot_bytes = (1 << (found / 8).ilog2()).min(MAX_SLOT_BYTES);
        let workers = Workers::start(config.threads)?;
        let kernel = (config.max_thread_blocks > 0).then(|| Kernel::load(device, config.priority));
        trace::fallback(|| {
            matches!(kernel, Some(Err(_))).then_some("a mover's kernel did not load")
        });
        let thread_blocks =
            if matches!(kernel, Some(Ok(_))) { config.max_thread_blocks } else { 0 };
        if let (Some(Ok(kernel)), true) = (&kernel, config.preload_strided) {
            kernel.load_strided(device);
        }
        let ring = Arc::new(Ring::new(device.releases(), config.ring_bytes));
        device.caches().add(&ring);
        Ok(Self {
            device: device.clone(),
            unleased: Tracker::new(device, MemoryKind::Device),
            config,
            limits: Limits {
                thread_blocks,
                strided_thread_blocks,
                link_thread_blocks: config.link_thread_blocks.min(thread_blocks),
                has_strided_kernels: true,
                kernel_min_entries: config.kernel_min_entries,
                kernel_max_link_entry_bytes: config.kernel_max_link_entry_bytes,
                staging_min_bytes: config.staging_min_bytes,
                slot_bytes,
                workers: config.threads,
                ring_slot_bytes: ring.slot_bytes,
                ring_min_run_bytes: config.ring_min_run_bytes,
            },
            ring,
            workers,
            counters: Counters::default(),
            kernel,
            staging: StagingPool::new(device.releases(), slot_bytes, found / slot_bytes, found),
        })
    }

    /// Why a kernel did not load, if one did not.
    pub fn kernel_error(&self) -> Option<&Error> {
        self.kernel.as_ref()?.as_ref().map_or_else(Some, Kernel::strided_error)
    }

    /// The mover's counters. This does not wait for any work.
    pub fn stats(&self) -> MoverStats {
        self.counters.read(self.staging.held_bytes(), self.ring.held_bytes())
    }

    /// The queue that runs copies on `stream` through this mover. It costs nothing to make.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let (mover, mut gpu) = (Mover::new(&device, MoverConfig::new())?, device.alloc::<u8>(1 << 20)?);
    /// assert!(gpu.copy_from_slice(&vec![1; 1 << 20], &mover.on(&stream)?)?.is_staged());
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::DifferentDrivers`], or [`Error::WrongContext`] for a stream of another device.
    pub fn on<'a>(&'a self, stream: &'a Stream) -> Result<MoverQueue<'a>> {
        self.device.driver().require_same(stream.device().driver())?;
        if self.device.as_raw() != stream.device().as_raw() {
            return Err(Error::WrongContext { what: "stream" });
        }
        Ok(MoverQueue { mover: self, stream, may_enter_graph: false })
    }

    pub(super) fn launches<'a>(&'a self, stream: &'a ActiveStream<'a>) -> Launches<'a> {
        let Some(Ok(kernel)) = &self.kernel else { unreachable!("the limits allow no launch") };
        Launches { kernel, stream, descriptors: &self.staging, unleased: &self.unleased }
    }

    pub(super) fn count_fallback(&self, why: &'static str) {
        self.counters.count_fallback();
        trace::fallback(|| Some(why));
    }

    /// Loads them if that has not been tried, and returns whether they are there.
    pub(super) fn load_strided_kernels(&self) -> bool {
        matches!(&self.kernel, Some(Ok(kernel)) if kernel.load_strided(&self.device))
    }
}

impl Drop for Mover {
    fn drop(&mut self) {
        let failed = self.unleased.finish().err();
        let is_in_doubt = failed.as_ref().is_some_and(FailedWait::is_in_doubt);
        failed.map(|failed| failed.report(self.device.context()));
        if !self.staging.free() || is_in_doubt {
            // The device's last handle would unload the kernel under its work.
            std::mem::forget(self.device.clone());
        }
    }
}

impl fmt::Debug for Mover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mover")
            .field("device", &self.device.ordinal())
            .field("config", &self.config)
            .field("kernel_error", &self.kernel_error())
            .finish_non_exhaustive()
    }
}
