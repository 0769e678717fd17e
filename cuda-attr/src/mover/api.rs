//! The mover, and how it plugs into a copy.

#![allow(unsafe_code)]

use std::fmt;

use super::MoverConfig;
use super::kernel::Kernel;
use super::launch::Launches;
use super::workers::Workers;
#[cfg(doc)]
use crate::Policy;
use crate::copy::exec::{Accelerator, Located, Task};
use crate::copy::queue::{Sealed, Target};
use crate::copy::route::{Load, MoverLimits};
use crate::device::{ActiveStream, StagingPool};
use crate::sys::CUdevice_attribute;
use crate::{Device, Error, Queue, Result, Route, Stream};

const MIN_PINNED_BYTES: usize = 64 << 10;
const MAX_SLOT_BYTES: usize = 2 << 20;
const THREAD_BLOCKS_PER_MULTIPROCESSOR: u32 = 16;

/// Sends each copy by the fastest route: the driver, a copy kernel, or staging by worker threads.
///
/// Give [`mover.on(&stream)`](Self::on) to any copy, safe or raw, in place of the stream. The
/// checks and guarantees stay the same, and the [`Route`] says which way the bytes went.
///
/// ```
/// # use cuda_attr::{CopyAttributes, Driver, Mover, MoverConfig};
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// # let (host, mut gpu) = (device.alloc_pinned::<u8>(1 << 20)?, device.alloc::<u8>(1 << 20)?);
/// let mover = Mover::new(&device, MoverConfig::new())?;
/// let pairs = [(0, 7), (3, 1), (9, 4)];
/// host.copy_blocks_to(&mut gpu, 4096, &pairs, &mover.on(&stream)?, CopyAttributes::new())?;
/// # Ok::<(), cuda_attr::Error>(())
/// ```
///
/// Make one for a device, and share it among threads and streams. It holds a loaded kernel, worker
/// threads and bounded pinned memory. A copy blocks only while its own stream's share of that memory is
/// in use; if other streams hold it all, the driver's calls take over. A staged download returns once
/// its bytes have arrived. Dropping a mover waits for its work.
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
    workers: Workers,
}

impl Mover {
    /// Starts the workers. A device's first mover also loads the kernel, which can take a tenth of a
    /// second and waits for the whole device. If the kernel
    /// does not load, the mover uses the driver, and [`kernel_error`](Self::kernel_error) says why.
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
        let config = config.max_thread_blocks(config.max_thread_blocks.min(whole_device));

        let slot_bytes = (1 << (found / 8).ilog2()).min(MAX_SLOT_BYTES);
        let workers = Workers::start(config.threads)?;
        let kernel = (config.max_thread_blocks > 0).then(|| Kernel::load(device, config.priority));
        let thread_blocks =
            if matches!(kernel, Some(Ok(_))) { config.max_thread_blocks } else { 0 };
        Ok(Self {
            device: device.clone(),
            config,
            limits: MoverLimits {
                thread_blocks,
                link_thread_blocks: config.link_thread_blocks.min(thread_blocks),
                kernel_min_entries: config.kernel_min_entries,
                kernel_max_link_entry_bytes: config.kernel_max_link_entry_bytes,
                staging_min_bytes: config.staging_min_bytes,
                slot_bytes,
                workers: config.threads,
            },
            workers,
            kernel,
            staging: StagingPool::new(device.releases(), slot_bytes, found / slot_bytes, found),
        })
    }

    /// Why the kernel did not load, if it did not.
    pub fn kernel_error(&self) -> Option<&Error> {
        self.kernel.as_ref()?.as_ref().err()
    }

    /// The queue that runs copies on `stream` through this mover. It costs nothing to make.
    ///
    /// # Errors
    ///
    /// [`Error::DifferentDrivers`], or [`Error::WrongContext`] for a stream of another device.
    pub fn on<'a>(&'a self, stream: &'a Stream) -> Result<MoverQueue<'a>> {
        self.device.driver().require_same(stream.device().driver())?;
        if self.device.as_raw() != stream.device().as_raw() {
            return Err(Error::WrongContext { what: "stream" });
        }
        Ok(MoverQueue { mover: self, stream })
    }
}

impl Accelerator for Mover {
    fn limits(&self) -> &MoverLimits {
        &self.limits
    }

    fn staging(&self) -> &StagingPool {
        &self.staging
    }

    unsafe fn start(&self, task: Task<'_>) {
        // SAFETY: the caller's contract.
        unsafe { self.workers.run(task) }
    }

    unsafe fn launch(
        &self,
        stream: &ActiveStream<'_>,
        copy: &Located<'_>,
        load: Load,
        thread_blocks: u32,
    ) -> Result<Option<Route>> {
        let Some(Ok(kernel)) = &self.kernel else { unreachable!("the limits allow no launch") };
        // SAFETY: the caller's contract.
        unsafe {
            Launches { kernel, stream, descriptors: &self.staging, load, thread_blocks }.copy(copy)
        }
    }
}

impl Drop for Mover {
    fn drop(&mut self) {
        // Every launch takes a lease, so the pool knows of them all.
        if !self.staging.free() {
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

/// A [`Mover`] on a stream, from [`Mover::on`].
#[derive(Clone, Copy, Debug)]
pub struct MoverQueue<'a> {
    mover: &'a Mover,
    stream: &'a Stream,
}

impl Queue for MoverQueue<'_> {}

impl Sealed for MoverQueue<'_> {
    fn target(&self) -> Target<'_> {
        Target { stream: self.stream, mover: Some(self.mover) }
    }
}

const _: () = crate::assert_shareable::<(Mover, MoverQueue<'_>)>();
