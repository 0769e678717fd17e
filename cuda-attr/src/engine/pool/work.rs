//! What a call on block pools leaves behind for later calls.

use std::sync::Arc;

use crate::Result;
use crate::engine::pool::background::BackgroundWork;
use crate::order::{Fence, Fences};
use crate::sync::atomic::{AtomicBool, Ordering};

pub(crate) enum QueuedWork {
    /// The call gave up before it enqueued anything.
    Nothing,
    /// The fence also covers all that the call had to come after.
    Enqueued(Fence),
    Guard {
        is_held: AtomicBool,
    },
    /// It ends after all that the call had to come after.
    OnHost(Arc<BackgroundWork>),
}

impl QueuedWork {
    pub(super) fn is_known_finished(&self) -> bool {
        match self {
            Self::Nothing => true,
            Self::Enqueued(fence) => fence.is_known_complete(),
            Self::Guard { is_held } => !is_held.load(Ordering::Acquire),
            Self::OnHost(work) => work
                .outcome()
                .is_some_and(|outcome| outcome.unfinished.iter().all(Fence::is_known_complete)),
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
pub(crate) struct Dependencies {
    pub fences: Fences,
    pub on_host: Vec<Arc<BackgroundWork>>,
}

impl Dependencies {
    pub(super) fn add(&mut self, work: &QueuedWork) {
        self.fences.extend(work.fence().cloned());
        if let QueuedWork::OnHost(work) = work {
            self.on_host.push(Arc::clone(work));
        }
    }

    /// After this, the fences cover all that is left. No stream can wait for the host without stalling others.
    pub fn wait_for_host(&mut self) {
        for work in self.on_host.drain(..) {
            self.fences.extend(work.wait().unfinished.iter().cloned());
        }
    }

    pub(super) fn is_complete(&mut self) -> Result<bool> {
        if self.on_host.iter().any(|work| work.outcome().is_none()) {
            return Ok(false);
        }
        self.wait_for_host();
        self.fences.are_complete()
    }

    pub fn wait(&mut self) -> Result<()> {
        self.wait_for_host();
        self.fences.iter().try_for_each(|fence| fence.wait("the work on a block"))
    }
}

impl Fences {
    /// Whether all the work has finished. It stops at the first fence that has not.
    pub fn are_complete(&self) -> Result<bool> {
        self.iter().try_fold(true, |so_far, fence| Ok(so_far && fence.is_complete()?))
    }
}
