//! Work that the host does in the background, which ends as an event does.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::engine::follow_up::{FollowUpItem, Progress, Waiter};
use crate::engine::fork::HomeProcess;
use crate::engine::latch::Latch;
use crate::order::Fences;
use crate::{Error, Result, trace};

pub(crate) struct DiskCompletion {
    outcome: OnceLock<Outcome>,
    pub ended: Latch,
    process: HomeProcess,
}

pub(crate) struct Outcome {
    pub result: Result<()>,
    /// After a failure, the GPU's work that it could not wait for: its own, and that which it came after.
    pub unfinished: Fences,
}

impl DiskCompletion {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            outcome: OnceLock::new(),
            ended: Latch::default(),
            process: HomeProcess::current(),
        })
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.get().filter(|_| self.ended.is_open() || !self.process.is_current())
    }

    pub fn end(&self, outcome: Outcome) {
        self.outcome.get_or_init(|| outcome);
        self.ended.open();
    }

    pub fn wait(&self) -> &Outcome {
        if !self.ended.is_open() && self.process.is_current() {
            let _span = trace::wait("a transfer to or from files", || true);
            self.ended.wait(Duration::MAX);
        }
        let forked = Err(Error::FilePool { why: "cannot finish a transfer in a child of `fork`" });
        self.outcome.get_or_init(|| Outcome { result: forked, unfinished: Fences::default() })
    }
}

impl FollowUpItem for DiskCompletion {
    fn latch(&self) -> Option<&Latch> {
        Some(&self.ended)
    }

    fn wait(&self) {
        self.wait();
    }

    /// A failure belongs to the transfer and to the blocks that it spoils, and not to the rest of the stream.
    fn result_for(&self, waiter: Waiter) -> Result<()> {
        self.outcome()
            .filter(|_| waiter == Waiter::Call)
            .map_or(Ok(()), |outcome| outcome.result.clone())
    }

    fn progress(&self) -> Progress {
        if self.ended.is_open() { Progress::Done } else { Progress::Pending }
    }
}
