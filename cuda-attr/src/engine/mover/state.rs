//! What a mover holds. Its background transfers share that, wherever the mover itself is moved.

use std::sync::{Arc, OnceLock};

use super::config::MoverConfig;
use super::stats::Counters;
use super::turns::CopyEngines;
use crate::copy::QueueTarget;
#[cfg(feature = "convert")]
use crate::engine::convert::converting_kernels;
use crate::engine::copy::EngineCopy;
#[cfg(feature = "convert")]
use crate::engine::kernels::LazyModule;
use crate::engine::kernels::{Kernels, Launches, UploadedTable};
use crate::engine::mover::route::{LazyKernels, MoverLimits, prefers_strided_kernels};
#[cfg(feature = "convert")]
use crate::engine::packing::packing_kernels;
use crate::engine::pool::background::DiskThreads;
use crate::engine::ring::Ring;
use crate::engine::staging::Workers;
use crate::kinds::SOURCE;
use crate::order::{ActiveStream, FailedWait, Tracker};
use crate::reclaim::StagingPool;
use crate::sys::CUdevice_attribute;
use crate::{Device, Error, MemoryKind, Result, trace};

const MIN_PINNED_BYTES: usize = 64 << 10;
const MAX_SLOT_BYTES: usize = 4 << 20;
const MAX_GRID: u32 = 1 << 30;
const THREAD_BLOCKS_PER_MULTIPROCESSOR: u32 = 16;

pub(crate) struct MoverState {
    pub device: Device,
    pub config: MoverConfig,
    /// The limits that hold once the copy kernels have loaded.
    limits: MoverLimits,
    pub kernel: Kernels,
    #[cfg(feature = "convert")]
    pub convert_kernels: LazyModule,
    #[cfg(feature = "convert")]
    pub packing_kernels: LazyModule,
    pub staging: StagingPool,
    pub ring: Arc<Ring>,
    pub engines: CopyEngines,
    /// Counts each launch that takes no pinned memory as a read, for the drop to wait for.
    unleased: Tracker,
    pub workers: Workers,
    disk_workers: OnceLock<Workers>,
    pub counters: Counters,
    pub disk_threads: DiskThreads,
}

impl MoverState {
    pub fn new(device: &Device, config: MoverConfig) -> Result<Arc<Self>> {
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
        let (kernel, thread_blocks) =
            (Kernels::new(device, config.priority)?, config.max_thread_blocks);
        let has_kernels = thread_blocks > 0 && kernel.copying.load(device).is_ok();
        trace::fallback(|| kernel.copying.error().map(|_| "a mover's kernel did not load"));
        #[cfg(feature = "convert")]
        let (convert_kernels, packing_kernels) = (converting_kernels(), packing_kernels());
        // Loading waits for the whole device, so no copy should have to. `kernel_error` reports a failure.
        if has_kernels {
            let _ = kernel.strided.load(device);
            #[cfg(feature = "convert")]
            let _ = [convert_kernels.load(device), packing_kernels.load(device)];
        }
        let has_link_kernel = config.link_thread_blocks.min(thread_blocks) > 0;
        let engines = CopyEngines::new(device, &config, has_link_kernel)?;
        let ring = Arc::new(Ring::new(device.releases(), config.ring_bytes));
        device.engine().add_ring(&ring);
        Ok(Arc::new(Self {
            disk_threads: DiskThreads::new(),
            disk_workers: OnceLock::new(),
            device: device.clone(),
            unleased: Tracker::new(device, MemoryKind::Device),
            config,
            limits: MoverLimits {
                thread_blocks,
                strided_thread_blocks,
                link_thread_blocks: config.link_thread_blocks.min(thread_blocks),
                has_strided_kernels: true,
                #[cfg(feature = "convert")]
                has_converting_kernels: true,
                kernel_min_entries: config.kernel_min_entries,
                kernel_max_link_entry_bytes: config.kernel_max_link_entry_bytes,
                staging_min_bytes: config.staging_min_bytes,
                slot_bytes,
                workers: config.threads,
                ring_slot_bytes: ring.slot_bytes,
                ring_min_run_bytes: config.ring_min_run_bytes,
            },
            ring,
            engines,
            workers,
            counters: Counters::default(),
            kernel,
            #[cfg(feature = "convert")]
            convert_kernels,
            #[cfg(feature = "convert")]
            packing_kernels,
            staging: StagingPool::new(device.releases(), slot_bytes, found / slot_bytes, found),
        }))
    }

    /// Returns the mover behind a queue, or `None` for a plain stream.
    pub fn behind(target: QueueTarget<'_>) -> Option<&Arc<Self>> {
        target.extension?.downcast_ref()
    }

    /// What a copy may use now. If the copy kernels ran out of memory while they loaded, this tries them again.
    pub fn limits(&self) -> MoverLimits {
        let has_kernels =
            self.limits.thread_blocks > 0 && self.kernel.copying.load(&self.device).is_ok();
        self.limits.without_kernels_if(!has_kernels)
    }

    pub fn launches<'a>(&'a self, stream: &'a ActiveStream<'a>) -> Launches<'a> {
        Launches {
            kernel: &self.kernel,
            stream,
            descriptors: &self.staging,
            unleased: &self.unleased,
        }
    }

    /// Threads that wait for a disk take no core, and the disk wants many reads in flight.
    pub fn disk_workers(&self) -> &Workers {
        let start = || {
            Workers::start(2 * self.config.threads)
                .ok()
                .map(|started| self.disk_workers.get_or_init(|| started))
        };
        self.disk_workers.get().or_else(start).unwrap_or(&self.workers)
    }

    pub fn count_fallback(&self, why: &'static str) {
        self.counters.count_fallback();
        trace::fallback(|| Some(why));
    }

    /// Returns whether a module is loaded, and tries it again if it ran out of memory before. A module that is not
    /// loaded is struck from `limits`.
    pub fn load_kernels(&self, needed: Option<LazyKernels>, limits: &mut MoverLimits) -> bool {
        let (module, is_usable, why) = match needed {
            None => return true,
            Some(LazyKernels::Strided) => (
                &self.kernel.strided,
                &mut limits.has_strided_kernels,
                "the strided kernels did not load",
            ),
            #[cfg(feature = "convert")]
            Some(LazyKernels::Converting) => (
                &self.convert_kernels,
                &mut limits.has_converting_kernels,
                "the converting kernels did not load",
            ),
        };
        *is_usable = module.load(&self.device).is_ok();
        if !*is_usable {
            self.count_fallback(why);
        }
        *is_usable
    }

    /// Puts the entries of a plan on the device, if the copy kernel is the best route for it.
    pub fn upload_entries(&self, copy: &EngineCopy<'_>) -> Result<Option<UploadedTable>> {
        let size = copy.size(self.device.max_pitch());
        let limits = self.limits();
        let goes_by_layout = || {
            prefers_strided_kernels(copy, size, &limits)
                && self.kernel.strided.load(&self.device).is_ok()
        };
        if copy.endpoints[SOURCE].encoding.is_some() || goes_by_layout() {
            return Ok(None);
        }
        UploadedTable::new(copy, size, &self.device, &limits)
    }
}

impl Drop for MoverState {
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
