//! What routing is told, and what it answers.

use super::{Load, StreamState};
use crate::support::Support;
use crate::{Method, Policy, Side};

/// All that routing knows besides the copy.
#[derive(Clone, Copy)]
pub(crate) struct Capabilities<'a> {
    pub driver: &'a Support,
    pub device_count: usize,
    /// The longest distance between rows that the driver's 3D calls take.
    pub max_pitch: usize,
    /// The most that the device's own staging memory takes at once.
    pub slot_bytes: usize,
    pub policy: Policy,
    pub stream: StreamState,
    /// Whether buffers keep the memory alive and ordered. If not, the caller does.
    pub tracked: bool,
    pub mover: Option<&'a MoverLimits>,
    /// Set if the copy's entries are on the device already.
    pub table: Option<&'a Table>,
    /// Whether the caller has undertaken to order the launches of a graph.
    pub may_enter_graph: bool,
}

/// Entries in device memory: a plan's, or the user's pairs of blocks.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(feature = "mover"), expect(dead_code))]
pub(crate) struct Table {
    pub address: u64,
    pub entries: u32,
    /// Of all the entries.
    pub load: Load,
    /// The size of the largest span, or 0 if the entries are pairs.
    pub span_bytes: usize,
    /// The bitwise or of the spans' offsets and sizes.
    pub alignment_bits: u64,
    /// For the user's pairs, which the host has not seen: the addresses of their count and of the
    /// count of bad ones, each 0 if there is none.
    pub unchecked: Option<[u64; 2]>,
}

/// What a mover has, and where its routes change.
#[derive(Clone, Copy)]
pub(crate) struct MoverLimits {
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

/// How one copy is carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Steps {
    /// What moves the bytes; with staging, between pinned memory and the other side.
    pub transfer: Transfer,
    pub staging: Option<Staging>,
    /// Whether the call must wait for the copy, since its source may then be gone.
    pub waits: bool,
    /// Whether the copy goes into a graph, which must keep its memory alive, and is not ordered.
    pub enters_graph: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transfer {
    Driver(Method),
    /// If other streams hold all the memory for descriptors, the driver copies by `fallback`.
    Kernel {
        thread_blocks: u32,
        load: Load,
        fallback: Method,
    },
    /// A strided kernel, once for each layout.
    Strided {
        thread_blocks: u32,
    },
    /// The kernel, on the copy's table.
    Table {
        thread_blocks: u32,
    },
}

/// A pageable side, or a file, goes through pinned memory, a chunk at a time. A chunk for which there is none
/// goes by plain calls, and is waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Staging {
    pub side: Side,
    pub chunk_bytes: usize,
    /// Whether it uses the mover's memory and workers, and not the device's memory alone.
    pub by_mover: bool,
    /// What one thread copies at a time; 0 if the calling thread does it all.
    pub piece_bytes: usize,
    pub bypasses_cache: bool,
    /// For the strided kernel that takes each slab; 0 if every layout goes row by row.
    pub slab_thread_blocks: u32,
    /// A slab takes gaps of up to this size along, for the kernel to skip.
    pub max_gap: usize,
}

impl Steps {
    #[inline(always)]
    pub fn needs_strided_kernels(&self) -> bool {
        matches!(self.transfer, Transfer::Strided { .. })
            || self.staging.is_some_and(|it| it.slab_thread_blocks > 0)
    }
}
