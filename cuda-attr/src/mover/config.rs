//! What a mover may use, and where its routes change.

use std::thread;

/// Limits and thresholds of a [`Mover`](crate::Mover). The defaults were measured on an H100 over
/// PCIe 5.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct MoverConfig {
    pub(super) max_thread_blocks: u32,
    pub(super) link_thread_blocks: Option<u32>,
    pub(super) pinned_bytes: usize,
    pub(super) threads: usize,
    pub(super) priority: i32,
    pub(super) kernel_min_entries: usize,
    pub(super) kernel_max_link_entry_bytes: usize,
    pub(super) staging_min_bytes: usize,
    pub(super) preload_strided: bool,
}

impl Default for MoverConfig {
    fn default() -> Self {
        Self::new()
    }
}

impl MoverConfig {
    /// The defaults.
    pub fn new() -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Self {
            max_thread_blocks: u32::MAX,
            link_thread_blocks: None,
            pinned_bytes: 64 << 20,
            threads: (cores * 3 / 4).min(12),
            priority: i32::MIN,
            kernel_min_entries: 8,
            kernel_max_link_entry_bytes: 256 << 10,
            staging_min_bytes: 1 << 20,
            preload_strided: false,
        }
    }

    /// Caps the thread blocks of 256 threads in any launch; 0 forbids kernels. By default a copy
    /// within the device takes up to 16 for each multiprocessor, or if it is strided, one for each tile.
    pub fn max_thread_blocks(self, count: u32) -> Self {
        Self { max_thread_blocks: count, ..self }
    }

    /// Sets how many thread blocks a copy to or from the host takes; 0 leaves such copies to the
    /// driver. The default is 16, or up to 256 for a copy of at most 2 MiB, which is over in a moment.
    /// A link faster than PCIe 5 may need more.
    pub fn link_thread_blocks(self, count: u32) -> Self {
        Self { link_thread_blocks: Some(count), ..self }
    }

    /// Sets the priority of the kernel's launches, whatever their stream's is. A lower number is a
    /// higher priority, and it is clamped to the device's range. The default is the highest, so that a
    /// copy passes compute work that is waiting for multiprocessors.
    ///
    /// ```
    /// # use cuda_attr::{Driver, Mover, MoverConfig};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let background = MoverConfig::new().priority(0);
    /// assert_ne!(background, MoverConfig::new());
    /// let mover = Mover::new(&device, background)?;
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Loads the kernels for strided layouts in [`Mover::new`](crate::Mover::new). Loading waits for the
    /// whole device, and by default the first copy or plan that needs them does it.
    ///
    /// ```
    /// # use cuda_attr::{Driver, Mover, MoverConfig};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let mover = Mover::new(&device, MoverConfig::new().preload_strided(true))?;
    /// assert_eq!(mover.kernel_error(), None);
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    pub fn preload_strided(self, preload: bool) -> Self {
        Self { preload_strided: preload, ..self }
    }

    /// Bounds the pinned memory for staging and for the kernel's descriptors, which is allocated as
    /// it is needed. One stream may fill three quarters of it. The default is 64 MiB, and the least is 64 KiB.
    pub fn pinned_bytes(self, bytes: usize) -> Self {
        Self { pinned_bytes: bytes, ..self }
    }

    /// Sets the worker threads that copy between slices and pinned memory; with 0, the calling
    /// thread does. The default is three quarters of the cores, and at most 12.
    pub fn threads(self, count: usize) -> Self {
        Self { threads: count, ..self }
    }

    /// Leaves copies of fewer entries than this to the driver. The default is 8.
    pub fn kernel_min_entries(self, count: usize) -> Self {
        Self { kernel_min_entries: count, ..self }
    }

    /// Leaves copies to or from the host to the driver if their mean entry is larger than this. The
    /// default is 256 KiB.
    pub fn kernel_max_link_entry_bytes(self, bytes: usize) -> Self {
        Self { kernel_max_link_entry_bytes: bytes, ..self }
    }

    /// Stages pageable copies of this size or more, and smaller ones only if they have enough
    /// entries for the kernel. The default is 1 MiB.
    pub fn staging_min_bytes(self, bytes: usize) -> Self {
        Self { staging_min_bytes: bytes, ..self }
    }
}
