//! Tells routing which kernels and how much memory a mover has, and the sizes at which its routes change.

use crate::Side;
use crate::copy::Placement;
use crate::engine::kernels::WORD;

/// The strided kernels count tiles in 32 bits.
const MAX_STRIDED_BYTES: usize = 1 << 40;
/// From entries of this size on, the driver's batch keeps the link busy, but it also keeps the calling thread busy.
pub(crate) const BATCH_ENTRY_BYTES: usize = 32 << 10;
/// Beside a model's long kernels, ours can wait for an SM for as long as the link takes for this much. Up to this size,
/// a batch is therefore worth the calling thread's time.
const SHORT_COPY_BYTES: usize = 32 << 20;
/// From entries of this size on, a batch is faster than a kernel that writes to the host or whose entries are
/// unaligned.
const LONG_ENTRY_BYTES: usize = 64 << 10;
/// A kernel uploads aligned entries of up to this size about as fast as a batch, and the call returns sooner.
const MAX_UPLOAD_ENTRY_BYTES: usize = 256 << 10;

/// How a kernel is launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LaunchWidth {
    /// The most thread blocks that the launch may have.
    pub thread_blocks: u32,
    /// The side that is on the host, if the copy crosses the link.
    pub host: Option<Side>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MoverLimits {
    /// The most thread blocks for a copy within the device. It is 0 if there is no kernel.
    pub thread_blocks: u32,
    /// The same, for the strided kernels, whose thread blocks are short-lived.
    pub strided_thread_blocks: u32,
    /// The most thread blocks for a copy to or from the host. It is at most `thread_blocks`.
    pub link_thread_blocks: u32,
    /// Whether the strided kernels have loaded, or may yet.
    pub has_strided_kernels: bool,
    #[cfg(feature = "convert")]
    pub has_converting_kernels: bool,
    pub kernel_min_entries: usize,
    pub kernel_max_link_entry_bytes: Option<usize>,
    pub staging_min_bytes: usize,
    pub slot_bytes: usize,
    pub workers: usize,
    /// It is 0 if there is no ring.
    pub ring_slot_bytes: usize,
    pub ring_min_run_bytes: usize,
}

impl MoverLimits {
    pub fn without_kernels_if(&self, forbidden: bool) -> Self {
        if forbidden { Self { thread_blocks: 0, link_thread_blocks: 0, ..*self } } else { *self }
    }

    /// The limits for a copy across the link that a kernel should take if it can, with this many times fewer thread
    /// blocks than usual.
    pub fn sparing_copy_engines(self, narrowing: u32) -> Self {
        Self {
            link_thread_blocks: self.link_thread_blocks.div_ceil(narrowing),
            kernel_min_entries: 1,
            kernel_max_link_entry_bytes: Some(usize::MAX),
            ring_slot_bytes: 0,
            ..self
        }
    }

    /// Whether a kernel is better than the copy engines for entries of this size, in a copy of `total` bytes.
    pub fn is_small_entry(&self, host: Side, bytes: usize, total: usize) -> bool {
        match self.kernel_max_link_entry_bytes {
            Some(most) => bytes <= most,
            None if total <= SHORT_COPY_BYTES => bytes < BATCH_ENTRY_BYTES,
            None if host == Side::Destination || !bytes.is_multiple_of(WORD) => {
                bytes < LONG_ENTRY_BYTES
            }
            None => bytes <= MAX_UPLOAD_ENTRY_BYTES,
        }
    }

    /// The width of the copy kernel, if it can take a copy between these places.
    pub fn width(&self, placement: [Placement; 2]) -> Option<LaunchWidth> {
        use Placement::{Device, Pinned};
        let (thread_blocks, host) = match placement {
            [Device, Device] => (self.thread_blocks, None),
            [Pinned, Device] => (self.link_thread_blocks, Some(Side::Source)),
            [Device, Pinned] => (self.link_thread_blocks, Some(Side::Destination)),
            _ => return None,
        };
        (thread_blocks > 0).then_some(LaunchWidth { thread_blocks, host })
    }

    /// The same for the strided kernels, for a copy of this size.
    pub fn strided_width(&self, placement: [Placement; 2], bytes: usize) -> Option<LaunchWidth> {
        let width = self
            .width(placement)
            .filter(|_| self.has_strided_kernels && bytes < MAX_STRIDED_BYTES)?;
        Some(if width.host.is_some() {
            width
        } else {
            LaunchWidth { thread_blocks: self.strided_thread_blocks, ..width }
        })
    }
}
