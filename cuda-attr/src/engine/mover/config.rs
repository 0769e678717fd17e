//! The settings of a mover: the resources that it may use, and the sizes at which its routes change.

use std::thread;

/// Limits and thresholds of a [`Mover`](crate::Mover). The defaults were measured on an H100 over
/// PCIe 5.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// let modest = MoverConfig::new().threads(2).pinned_bytes(8 << 20).max_thread_blocks(64);
/// assert_eq!(Mover::new(&device, modest)?.kernel_error(), None);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct MoverConfig {
    pub(super) max_thread_blocks: u32,
    pub(super) link_thread_blocks: u32,
    pub(super) pinned_bytes: usize,
    pub(super) ring_bytes: usize,
    pub(super) ring_min_run_bytes: usize,
    pub(super) threads: usize,
    pub(super) priority: i32,
    pub(super) kernel_min_entries: usize,
    pub(super) kernel_max_link_entry_bytes: Option<usize>,
    pub(super) staging_min_bytes: usize,
    pub(super) link_turn_bytes: Option<usize>,
    pub(super) gentle_downloads: bool,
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
            link_thread_blocks: 16,
            pinned_bytes: 64 << 20,
            ring_bytes: 64 << 20,
            ring_min_run_bytes: 256 << 10,
            threads: (cores * 3 / 4).min(12),
            priority: i32::MIN,
            kernel_min_entries: 8,
            kernel_max_link_entry_bytes: None,
            staging_min_bytes: 1 << 20,
            link_turn_bytes: None,
            gentle_downloads: false,
        }
    }

    /// Caps the thread blocks of 256 threads in any launch; 0 forbids kernels. By default a copy
    /// within the device takes up to 16 for each multiprocessor, or if it is strided, one for each tile.
    pub fn max_thread_blocks(self, count: u32) -> Self {
        Self { max_thread_blocks: count, ..self }
    }

    /// Sets how many thread blocks of 256 threads a copy to or from the host takes; 0 leaves such copies to the
    /// driver. For aligned blocks and spans, one large one stands for up to eight, and takes one multiprocessor.
    /// The default is 16, which just fills PCIe 5. A faster link may need more, but more than the link can feed
    /// slows every other kernel down.
    pub fn link_thread_blocks(self, count: u32) -> Self {
        Self { link_thread_blocks: count, ..self }
    }

    /// Sets the priority of the kernel's launches, whatever their stream's is. A lower number is a
    /// higher priority, and it is clamped to the device's range. The default is the highest, so that a
    /// copy passes compute work that is waiting for multiprocessors. A graph keeps to it only if it is
    /// instantiated with `CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY`.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Sets how many bytes a copy may send across PCIe before it pauses to let the copies of other streams pass. Such a
    /// copy waits for about as long as the link takes for this much. By default the mover measures the link, and
    /// pauses after about 0.3 ms. That is 14 MiB on PCIe 5, and down to 2 MiB on slower links.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mover = Mover::new(&device, MoverConfig::new().link_turn_bytes(1 << 20))?;
    /// let host = device.alloc_pinned::<u8>(4 << 20)?;
    /// let mut gpu = device.alloc::<u8>(4 << 20)?;
    /// assert_eq!(host.copy_to(&mut gpu, &mover.on(&stream)?)?.calls(), 4);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn link_turn_bytes(self, bytes: usize) -> Self {
        Self { link_turn_bytes: Some(bytes), ..self }
    }

    /// Sends large downloads by a kernel that leaves part of PCIe free, and not by a copy engine. The default is
    /// `false`.
    ///
    /// Turn this on if your model launches its kernels one by one, and does not replay a CUDA graph. While a copy
    /// engine fills the link towards the host, each launch on any stream takes several times as long. Downloads then
    /// run at about 30 GB/s, and those to a packed pool at about 10 GB/s.
    pub fn gentle_downloads(self, are_gentle: bool) -> Self {
        Self { gentle_downloads: are_gentle, ..self }
    }

    /// Bounds the pinned memory for staging and for the kernel's descriptors, which is allocated as
    /// it is needed. One stream may fill three quarters of it. The default is 64 MiB, and the least is 64 KiB.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mover = Mover::new(&device, MoverConfig::new().pinned_bytes(1 << 20))?;
    /// device.alloc::<u8>(4 << 20)?.copy_from_slice(&vec![1; 4 << 20], &mover.on(&stream)?)?;
    /// assert!(mover.stats().pinned_bytes <= 1 << 20);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn pinned_bytes(self, bytes: usize) -> Self {
        Self { pinned_bytes: bytes, ..self }
    }

    /// Bounds the ring: device memory through which the copy engines take what lies in long runs on the host.
    /// It is allocated a quarter at a time as it is needed, and [`Device::trim`](crate::Device::trim) gives it
    /// up. The default is 64 MiB. A smaller ring leaves the link idle while a model's long kernels run, and
    /// below 16 KiB there is none.
    pub fn ring_bytes(self, bytes: usize) -> Self {
        Self { ring_bytes: bytes, ..self }
    }

    /// Takes a copy through the ring only if its mean run on the host has this size. The default is 256 KiB.
    pub fn ring_min_run_bytes(self, bytes: usize) -> Self {
        Self { ring_min_run_bytes: bytes, ..self }
    }

    /// Sets the worker threads that help the calling thread to copy between pinned memory and slices or
    /// files. They sleep once they have been idle for 200 µs. The default is three quarters of the cores, and at most
    /// 12. The first large copy with `O_DIRECT` starts twice as many more, to wait for the disk.
    pub fn threads(self, count: usize) -> Self {
        Self { threads: count, ..self }
    }

    pub(crate) fn worker_threads(&self) -> usize {
        self.threads
    }

    /// Leaves copies of fewer entries than this to the driver. The default is 8.
    pub fn kernel_min_entries(self, count: usize) -> Self {
        Self { kernel_min_entries: count, ..self }
    }

    /// Leaves copies to or from the host to the driver if their mean entry is larger than this. By default the driver
    /// gets entries from 32 KiB on in a copy of up to 32 MiB. In a longer copy it gets them from 64 KiB on, except that
    /// the kernel keeps aligned uploads of up to 256 KiB.
    pub fn kernel_max_link_entry_bytes(self, bytes: usize) -> Self {
        Self { kernel_max_link_entry_bytes: Some(bytes), ..self }
    }

    /// Stages pageable copies of this size or more, and smaller ones only if they have enough
    /// entries for the kernel. The default is 1 MiB.
    pub fn staging_min_bytes(self, bytes: usize) -> Self {
        Self { staging_min_bytes: bytes, ..self }
    }
}
