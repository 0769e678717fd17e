//! A job as the rest of the engine sees it: work on the host that ends as an event does.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::threads::{JobQueue, Ticket};
use crate::engine::follow_up::{FollowUpItem, Progress, Waiter};
use crate::engine::fork::HomeProcess;
use crate::engine::latch::Latch;
use crate::order::Fences;
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Mutex, lock};
use crate::{Driver, Error, Result, trace};

pub(crate) struct BackgroundWork {
    outcome: OnceLock<Outcome>,
    pub ended: Latch,
    process: HomeProcess,
    ticket: Option<Ticket>,
    is_cancelled: AtomicBool,
    /// Where a failure goes, once the user has dropped every handle that could have returned it.
    report_to: Mutex<Option<Driver>>,
}

pub(crate) struct Outcome {
    /// The error of the first pair that failed.
    pub result: Result<()>,
    pub failed_pairs: Vec<(usize, usize)>,
    /// After a failure, the GPU's work that it could not wait for: its own, and that which it came after.
    pub unfinished: Fences,
}

impl BackgroundWork {
    pub(super) fn new(ticket: Option<Ticket>) -> Arc<Self> {
        Arc::new(Self {
            outcome: OnceLock::new(),
            ended: Latch::default(),
            process: HomeProcess::current(),
            ticket,
            is_cancelled: false.into(),
            report_to: Mutex::new(None),
        })
    }

    #[cfg(test)]
    pub fn that_never_ends() -> Arc<Self> {
        Self::new(None)
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.get().filter(|_| self.ended.is_open() || !self.process.is_current())
    }

    pub(super) fn end(&self, outcome: Outcome) {
        let outcome = self.outcome.get_or_init(|| outcome);
        let driver = lock(&self.report_to).take();
        driver.into_iter().for_each(|driver| self.report(outcome, &driver));
        self.ended.open();
    }

    pub fn wait(&self) -> &Outcome {
        if !self.ended.is_open() && self.process.is_current() {
            let _span = trace::wait("a transfer to or from files", || true);
            self.ended.wait(Duration::MAX);
        }
        self.outcome.get_or_init(|| Outcome {
            result: Err(Error::FilePool { why: "cannot finish a transfer in a child of `fork`" }),
            failed_pairs: Vec::new(),
            unfinished: Fences::default(),
        })
    }

    pub(super) fn queue(&self) -> Option<Arc<JobQueue>> {
        self.ticket.as_ref().filter(|_| self.process.is_current())?.queue.upgrade()
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Acquire)
    }

    fn report(&self, outcome: &Outcome, driver: &Driver) {
        if outcome.result != Err(Error::Cancelled) {
            driver.report(outcome.result.clone());
        }
    }
}

/// A wait for a stream covers the work, but a failure belongs to the transfer and to the blocks that it spoils.
impl FollowUpItem for BackgroundWork {
    fn latch(&self) -> Option<&Latch> {
        Some(&self.ended)
    }

    fn wait(&self) {
        self.wait();
    }

    fn result_for(&self, _: Waiter) -> Result<()> {
        Ok(())
    }

    fn progress(&self) -> Progress {
        if self.ended.is_open() { Progress::Done } else { Progress::Pending }
    }
}

/// What a `Transfer`, its clones and their futures share. If none of them has returned the work's failure when the last
/// is dropped, that failure goes to the driver's drop errors.
pub(crate) struct WorkHandle {
    work: Arc<BackgroundWork>,
    driver: Driver,
    has_returned_result: AtomicBool,
}

impl WorkHandle {
    pub(super) fn new(work: Arc<BackgroundWork>, driver: &Driver) -> Arc<Self> {
        Arc::new(Self { work, driver: driver.clone(), has_returned_result: false.into() })
    }

    pub fn cancel(&self) {
        if self.work.process.is_current() {
            self.work.is_cancelled.store(true, Ordering::Release);
            self.work.ticket.iter().for_each(Ticket::withdraw);
        }
    }

    /// Waits for the work.
    pub fn failed_pairs(&self) -> &[(usize, usize)] {
        let outcome = self.work.wait();
        self.has_returned_result.store(true, Ordering::Relaxed);
        &outcome.failed_pairs
    }
}

impl FollowUpItem for WorkHandle {
    fn latch(&self) -> Option<&Latch> {
        self.work.latch()
    }

    fn wait(&self) {
        self.work.wait();
    }

    fn result_for(&self, _: Waiter) -> Result<()> {
        let Some(outcome) = self.work.outcome() else { return Ok(()) };
        self.has_returned_result.store(true, Ordering::Relaxed);
        outcome.result.clone()
    }

    fn progress(&self) -> Progress {
        self.work.progress()
    }
}

impl Drop for WorkHandle {
    fn drop(&mut self) {
        if !self.has_returned_result.load(Ordering::Relaxed) && self.work.process.is_current() {
            // `end` sets the outcome before it takes this lock, so exactly one of us reports.
            let mut report_to = lock(&self.work.report_to);
            match self.work.outcome.get() {
                Some(outcome) => self.work.report(outcome, &self.driver),
                None => *report_to = Some(self.driver.clone()),
            }
        }
    }
}
