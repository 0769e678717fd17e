//! What a mover has, and where its routes change.

use crate::copy::Placement;

/// A copy of this size crosses the link in 50 µs or so, and then latency is what limits it.
const BRIEF_BYTES: usize = 2 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// For a copy within the device. It is 0 if there is no kernel.
    pub thread_blocks: u32,
    /// The same, for the strided kernels, whose thread blocks are short-lived.
    pub strided_thread_blocks: u32,
    /// For a copy to or from the host. It is at most `thread_blocks`.
    pub link_thread_blocks: u32,
    /// The same, for a copy that is over in a moment.
    pub brief_thread_blocks: u32,
    /// Whether the strided kernels have loaded, or may yet.
    pub has_strided_kernels: bool,
    pub kernel_min_entries: usize,
    pub kernel_max_link_entry_bytes: usize,
    pub staging_min_bytes: usize,
    pub slot_bytes: usize,
    pub workers: usize,
}

impl Limits {
    pub fn without_kernels_if(&self, forbidden: bool) -> Self {
        if forbidden {
            Self { thread_blocks: 0, link_thread_blocks: 0, brief_thread_blocks: 0, ..*self }
        } else {
            *self
        }
    }

    /// The thread blocks to launch, or 0 if no kernel can take such a copy.
    pub fn width(&self, placement: [Placement; 2], bytes: usize) -> u32 {
        use Placement::{Device, Pinned};
        match placement {
            [Device, Device] => self.thread_blocks,
            [Pinned, Device] | [Device, Pinned] if bytes <= BRIEF_BYTES => self.brief_thread_blocks,
            [Pinned, Device] | [Device, Pinned] => self.link_thread_blocks,
            _ => 0,
        }
    }
}
