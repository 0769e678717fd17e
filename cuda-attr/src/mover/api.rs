//! The mover, and how it plugs into a copy.

#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use super::job::Job;
use super::kernel::Kernel;
use super::launch::Launches;
use super::stats::Counters;
use super::workers::Workers;
use super::{MoverConfig, MoverQueue, MoverStats, graph, table};
#[cfg(doc)]
use crate::Policy;
use crate::copy::check::Checked;
use crate::copy::exec::{Accelerator, Located, TaskRunner};
use crate::copy::route::{Load, MoverLimits, Table, prefers_strided_kernels};
use crate::device::{ActiveStream, FailedWait, StagingPool};
use crate::stream::{Keeper, Tracked, Tracker};
use crate::sys::CUdevice_attribute;
use crate::{Device, DeviceBuffer, Error, MemoryKind, Method, Result, Route, Stream, trace};

const MIN_PINNED_BYTES: usize = 64 << 10;
const MAX_SLOT_BYTES: usize = 2 << 20;
const MAX_GRID: u32 = 1 << 30;
const LINK_THREAD_BLOCKS: u32 = 16;
const BRIEF_THREAD_BLOCKS: u32 = 256;
const THREAD_BLOCKS_PER_MULTIPROCESSOR: u32 = 16;

/// Sends each copy by the fastest route: the driver, a copy kernel, a strided kernel, or staging by worker threads.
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
/// let pairs = Vec::from_iter((0..100).map(|block| (block, 99 - block)));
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
    device: Device,
    config: MoverConfig,
    limits: MoverLimits,
    /// `None` if kernels are forbidden.
    kernel: Option<Result<Kernel>>,
    staging: StagingPool,
    /// Counts each launch that takes no pinned memory as a read, for the drop to wait for.
    unleased: Tracker,
    workers: Workers,
    counters: Counters,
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
        let link = config.link_thread_blocks;
        Ok(Self {
            device: device.clone(),
            unleased: Tracker::new(device, MemoryKind::Device),
            config,
            limits: MoverLimits {
                thread_blocks,
                strided_thread_blocks,
                link_thread_blocks: link.unwrap_or(LINK_THREAD_BLOCKS).min(thread_blocks),
                brief_thread_blocks: link.unwrap_or(BRIEF_THREAD_BLOCKS).min(thread_blocks),
                has_strided_kernels: true,
                kernel_min_entries: config.kernel_min_entries,
                kernel_max_link_entry_bytes: config.kernel_max_link_entry_bytes,
                staging_min_bytes: config.staging_min_bytes,
                slot_bytes,
                workers: config.threads,
            },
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
        self.counters.read(self.staging.held_bytes())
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

    fn launches<'a>(
        &'a self,
        stream: &'a ActiveStream<'a>,
        load: Load,
        thread_blocks: u32,
    ) -> Launches<'a> {
        let Some(Ok(kernel)) = &self.kernel else { unreachable!("the limits allow no launch") };
        let (descriptors, unleased) = (&self.staging, &self.unleased);
        Launches { kernel, stream, descriptors, unleased, load, thread_blocks }
    }
}

impl Accelerator for Mover {
    fn limits(&self) -> &MoverLimits {
        &self.limits
    }

    fn staging(&self) -> &StagingPool {
        &self.staging
    }

    fn count_copy(&self, route: &Route) {
        self.counters.count_copy(route);
    }

    fn count_fallback(&self, why: &'static str) {
        self.counters.count_fallback();
        trace::fallback(|| Some(why));
    }

    fn workers(&self) -> Option<&dyn TaskRunner> {
        self.workers.exist().then_some(&self.workers)
    }

    fn load_strided_kernels(&self) -> bool {
        matches!(&self.kernel, Some(Ok(kernel)) if kernel.load_strided(&self.device))
    }

    unsafe fn launch_strided(
        &self,
        stream: &ActiveStream<'_>,
        copy: &Located<'_>,
        thread_blocks: u32,
        owners: Option<Vec<Arc<Keeper>>>,
    ) -> Result<Route> {
        let enters_graph = owners.map(|it| graph::keep_alive(stream, it)).transpose()?.is_some();
        // SAFETY: the caller's contract.
        unsafe { self.launches(stream, Load::default(), thread_blocks).strided(copy, enters_graph) }
    }

    unsafe fn launch(
        &self,
        stream: &ActiveStream<'_>,
        copy: &Located<'_>,
        load: Load,
        thread_blocks: u32,
    ) -> Result<Option<Route>> {
        // SAFETY: the caller's contract.
        unsafe { self.launches(stream, load, thread_blocks).copy(copy) }
    }

    fn tabulate(
        &self,
        copy: &Checked<'_>,
        buffers: [usize; 2],
    ) -> Result<Option<(Table, DeviceBuffer<u64>)>> {
        let load = Load::of(copy, self.device.max_pitch());
        if prefers_strided_kernels(&self.limits, copy, load) && self.load_strided_kernels() {
            return Ok(None);
        }
        table::tabulate(&self.device, &self.limits, (copy, load), buffers)
    }

    unsafe fn launch_table(
        &self,
        stream: &ActiveStream<'_>,
        copy: &Located<'_>,
        thread_blocks: u32,
        owners: Option<Vec<Arc<Keeper>>>,
    ) -> Result<Route> {
        let job = &mut Job::of_spans(table::tile_bytes_of(copy, thread_blocks));
        let bases = table::fill(job, copy);
        let launches = self.launches(stream, Load::default(), thread_blocks);
        let Some(mut owners) = owners else {
            // SAFETY: the caller's contract.
            return unsafe { launches.table(job, bases) };
        };
        // The mover's own memory is reused long before the graph has run for the last time.
        let bases = bases.map(|it| self.device.upload(&Vec::from_iter(it.words()))).transpose()?;
        if let Some(bases) = &bases {
            job.bases_at = bases.address_of(0);
            owners.push(bases.tracker().share());
        }
        graph::keep_alive(stream, owners)?;
        // SAFETY: the graph keeps the bases and the kernel alive, and the caller vouches for the rest.
        unsafe { launches.kernel.launch(stream, thread_blocks, job) }?;
        Ok(Route::new(Method::Kernel, 1))
    }
}

impl Drop for Mover {
    fn drop(&mut self) {
        let failed = self.unleased.finish().err();
        let is_in_doubt = failed.as_ref().is_some_and(FailedWait::is_in_doubt);
        failed.map(|it| it.report(self.device.context()));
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
