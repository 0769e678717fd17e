//! Converts a chunk of a staged upload within the device, after a copy engine has brought it to the ring.
//!
//! A converting kernel that is narrow enough to spare a model reads pinned memory at only half the link's rate.
#![allow(unsafe_code)]

use std::iter;

use super::rescaled::Rescaled;
use crate::copy::Span;
use crate::copy::exec::DriverCalls;
use crate::engine::kernels::Launches;
use crate::engine::mover::MoverState;
use crate::engine::mover::route::LaunchWidth;
use crate::engine::ring::{SlotContents, through_slots};
use crate::engine::staging::Chunk;
use crate::{CopyAttributes, Result, Route, Side};

pub(crate) struct StagedUpload<'a> {
    pub mover: &'a MoverState,
    pub rescaled: &'a Rescaled,
    pub calls: DriverCalls<'a>,
    pub chunk: Chunk<'a>,
    /// The pinned memory that holds the chunk, and how many of its bytes the host has filled.
    pub pinned: u64,
    pub filled: usize,
    /// The width of the kernel within the device.
    pub width: LaunchWidth,
}

impl StagedUpload<'_> {
    /// Returns `None` if the ring has no room.
    ///
    /// # Safety
    ///
    /// The chunk must belong to an ordered copy and fit in a slot of the ring. Nothing may write its pinned memory
    /// until the stream has read it.
    pub unsafe fn send(self) -> Result<Option<Route>> {
        let (mover, stream, counts) = (self.mover, self.calls.on.stream, (1, self.entries()));
        // SAFETY: the caller has ordered the copy, and the chunk fits.
        unsafe { through_slots(mover, stream, Side::Source, counts, iter::once(self)) }
    }

    fn entries(&self) -> usize {
        self.chunk.rows.copy.validated.shape.entries()
    }
}

impl SlotContents for StagedUpload<'_> {
    fn is_whole_blocks(&self) -> bool {
        false
    }

    unsafe fn cross(&self, slot: u64) -> Result<Route> {
        let span = Span::new([self.pinned, slot], self.filled);
        // SAFETY: both slots are reserved for this chunk, and both hold `filled` bytes.
        unsafe {
            self.calls.send_spans(iter::once((0, (span, CopyAttributes::new()))), 1, self.entries())
        }
    }

    unsafe fn launch(&self, launches: &Launches<'_>, slot: u64) -> Result<Option<Route>> {
        let Self { mover, rescaled, chunk, filled, width, .. } = *self;
        // SAFETY: the ring's slot now holds what the pinned one did, and the chunk's destination is ordered.
        unsafe { rescaled.launch_chunk(mover, launches.stream, chunk, (slot, filled), width) }
            .map(Some)
    }
}
