//! What a call on block pools leaves behind for later calls.

use crate::Result;
use crate::device::{Fence, Fences};
use crate::sync::atomic::{AtomicBool, Ordering};

pub(crate) enum Work {
    /// The call gave up before it enqueued anything.
    Nothing,
    /// The fence also covers all that the call had to come after.
    Enqueued(Fence),
    Guard {
        is_held: AtomicBool,
    },
}

impl Work {
    pub(super) fn is_known_finished(&self) -> bool {
        match self {
            Self::Nothing => true,
            Self::Enqueued(fence) => fence.is_known_complete(),
            Self::Guard { is_held } => !is_held.load(Ordering::Acquire),
        }
    }

    pub(super) fn is_held_guard(&self) -> bool {
        matches!(self, Self::Guard { .. }) && !self.is_known_finished()
    }

    pub(super) fn fence(&self) -> Option<&Fence> {
        if let Self::Enqueued(fence) = self { Some(fence) } else { None }
    }
}

/// The work that a use must come after.
#[derive(Default)]
pub(crate) struct Earlier {
    pub fences: Fences,
}

impl Earlier {
    pub(crate) fn add(&mut self, work: &Work) {
        self.fences.extend(work.fence().cloned());
    }

    pub(super) fn is_complete(&self) -> Result<bool> {
        self.fences.are_complete()
    }

    pub(super) fn wait(&mut self) -> Result<()> {
        self.fences.iter().try_for_each(|fence| fence.wait("the work on a block"))
    }
}
