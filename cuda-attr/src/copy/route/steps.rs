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
}

/// What a mover has, and where its routes change.
#[derive(Clone, Copy)]
pub(crate) struct MoverLimits {
    /// For a copy within the device. It is 0 if there is no kernel.
    pub thread_blocks: u32,
    /// For a copy to or from the host. It is at most `thread_blocks`.
    pub link_thread_blocks: u32,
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
}

/// A pageable side goes through pinned memory, a chunk at a time. A chunk for which there is none
/// goes by plain calls, and is waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Staging {
    pub side: Side,
    pub chunk_bytes: usize,
    /// Whether it uses the mover's memory and workers, and not the device's memory alone.
    pub by_mover: bool,
    pub bypasses_cache: bool,
}
