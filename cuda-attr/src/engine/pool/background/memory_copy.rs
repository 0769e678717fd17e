//! Makes a job's copies between memory, on streams that no user sees.

#![allow(unsafe_code)]

use std::any::Any;
use std::slice;
use std::sync::Arc;

use super::side::Operand;
use crate::copy::check::{Blocks, Shape, ValidatedCopy};
use crate::copy::{QueueTarget, Request};
use crate::engine::mover::MoverState;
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

    /// Copies these pairs of blocks, and waits for that.
    ///
    /// # Safety
    ///
    /// The operands must describe live memory. Nothing else may write the pairs' sources or use their destinations,
    /// until this has returned and any unfinished work has ended.
    pub unsafe fn copy(
        &self,
        [source, destination]: [Operand<'_>; 2],
        pairs: &[(usize, usize)],
        stream: &Stream,
    ) -> Result<(), FailedCopy> {
        let blocks = Blocks::between_grids(
            [source.grid, destination.grid],
            source.element_bytes,
            pairs,
            false,
        )?;
        let validated =
            ValidatedCopy::new(Shape::Blocks(blocks), Feature::CopyBatch, self.attributes);
        let endpoints = [source.endpoint, destination.endpoint];
        let extension = self.mover.as_ref().map(|mover| mover as &dyn Any);
        let target = QueueTarget { stream, policy: self.policy, extension, may_enter_graph: false };

        let mut record = Tracker::new(&self.device, MemoryKind::Device);
        let access = &mut BufferAccess { reads: NO_READS, writes: slice::from_mut(&mut record) };
        // SAFETY: the copy was validated for these endpoints, and the caller has reserved its blocks.
        let sent = unsafe {
            submit_uncounted(
                Request::new(&validated, &endpoints, Some(access)),
                Extras::NONE,
                target,
            )
        };
        let arrived = record.wait_for_all();
        let unfinished =
            record.take_fences().into_iter().filter(|fence| !fence.is_known_complete()).collect();
        sent.and(arrived).map_err(|error| FailedCopy { error, unfinished })
    }
}
