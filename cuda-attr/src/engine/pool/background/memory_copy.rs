//! Makes a job's copies between memory, on streams that no user sees.

#![allow(unsafe_code)]

use std::any::Any;
use std::slice;
use std::sync::Arc;

use super::side::Operand;
use crate::copy::check::{Blocks, Shape, ValidatedCopy};
use crate::copy::{QueueTarget, Request};
use crate::engine::mover::MoverState;
#[cfg(feature = "convert")]
use crate::engine::packing::PackedSide;
use crate::engine::submit::{Extras, submit_uncounted};
use crate::order::{BufferAccess, Fences, NO_READS, Tracker};
use crate::sync::lock;
use crate::{CopyAttributes, Device, Error, Feature, MemoryKind, Policy, Result, Stream};

/// The queue that a job's call was given, without its stream.
pub(super) struct Copier {
    pub device: Device,
    pub mover: Option<Arc<MoverState>>,
    pub policy: Policy,
    pub attributes: CopyAttributes,
}

/// A copy that failed, with the work that may still be running.
pub(super) struct FailedCopy {
    pub error: Error,
    pub unfinished: Fences,
}

impl From<Error> for FailedCopy {
    fn from(error: Error) -> Self {
        Self { error, unfinished: Fences::default() }
    }
}

impl Copier {
    /// Lends a stream that nothing else is using.
    pub fn with_stream<R>(
        &self,
        body: impl FnOnce(&Stream) -> Result<R, FailedCopy>,
    ) -> Result<R, FailedCopy> {
        let idle = self.mover.as_ref().map(|mover| &mover.disk_threads.streams);
        let stream =
            idle.and_then(|idle| lock(idle).pop()).map_or_else(|| self.device.new_stream(), Ok)?;
        let result = body(&stream);
        idle.into_iter().zip([stream]).for_each(|(idle, stream)| lock(idle).push(stream));
        result
    }

    /// Enqueues a copy of these pairs of blocks, and returns the fences that cover it.
    ///
    /// # Safety
    ///
    /// The operands must describe live memory. Nothing else may write the pairs' sources or use their destinations,
    /// until the work that this returns has ended. That goes for the work in an error too.
    pub unsafe fn enqueue(
        &self,
        [source, destination]: [Operand<'_>; 2],
        pairs: &[(usize, usize)],
        stream: &Stream,
    ) -> Result<Fences, FailedCopy> {
        let blocks = Blocks::between_grids(
            [source.grid, destination.grid],
            source.element_bytes,
            pairs,
            false,
        )?;
        let validated =
            ValidatedCopy::new(Shape::Blocks(blocks), Feature::CopyBatch, self.attributes);
        let extras = Extras {
            #[cfg(feature = "convert")]
            packed: PackedSide::among([source.packing, destination.packing]),
            ..Extras::NONE
        };
        let endpoints = [source.endpoint, destination.endpoint];
        let extension = self.mover.as_ref().map(|mover| mover as &dyn Any);
        let target = QueueTarget { stream, policy: self.policy, extension, may_enter_graph: false };

        let mut record = Tracker::new(&self.device, MemoryKind::Device);
        let access = &mut BufferAccess { reads: NO_READS, writes: slice::from_mut(&mut record) };
        // SAFETY: the copy was validated for these endpoints, and the caller has reserved its blocks.
        let sent = unsafe {
            submit_uncounted(Request::new(&validated, &endpoints, Some(access)), extras, target)
        };
        let fences = record.take_fences().into_iter().collect();
        match sent {
            Ok(_) => Ok(fences),
            Err(error) => {
                let unfinished =
                    wait_for(fences).err().map(|failed| failed.unfinished).unwrap_or_default();
                Err(FailedCopy { error, unfinished })
            }
        }
    }
}

pub(super) fn wait_for(fences: Fences) -> Result<(), FailedCopy> {
    let waited = fences.iter().try_for_each(|fence| fence.wait("a piece of a transfer"));
    waited.map_err(|error| FailedCopy { error, unfinished: fences })
}
