//! Work that the host does in the background, which ends as an event does.

use std::sync::{Arc, OnceLock};
use std::task::{Poll, Wake, Waker};
use std::{mem, process};

use super::Fences;
use crate::sync::{Condvar, Mutex, ignore_poison, lock};
use crate::{Error, Result, contain_panic, trace};

pub(crate) struct HostWork {
    outcome: OnceLock<Outcome>,
    wakers: Mutex<Vec<Waker>>,
    ended: Condvar,
    /// The thread that does it does not exist in a child of `fork`.
    process: u32,
}

pub(crate) struct Outcome {
    pub result: Result<()>,
    /// After a failure, the GPU's work that it could not wait for: its own, and that which it came after.
    pub unfinished: Fences,
}

impl HostWork {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            outcome: OnceLock::new(),
            wakers: Mutex::default(),
            ended: Condvar::new(),
            process: process::id(),
        })
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.get()
    }

    /// `meanwhile` runs once the outcome is known, and before any waker, which may be the user's code.
    pub fn end(&self, outcome: Outcome, meanwhile: impl FnOnce()) {
        self.outcome.get_or_init(|| outcome);
        let wakers = mem::take(&mut *lock(&self.wakers));
        self.ended.notify_all();
        meanwhile();
        wakers.into_iter().for_each(|waker| _ = contain_panic(|| waker.wake()));
    }

    pub fn wait(&self) -> &Outcome {
        if self.outcome().is_none() && self.process == process::id() {
            let _span = trace::wait("a transfer to or from files", || true);
            drop(ignore_poison(
                self.ended.wait_while(lock(&self.wakers), |_| self.outcome().is_none()),
            ));
        }
        let forked = Err(Error::FilePool { why: "cannot finish a transfer in a child of `fork`" });
        self.outcome.get_or_init(|| Outcome { result: forked, unfinished: Fences::default() })
    }

    /// Wakes it once, as soon as the work has ended.
    pub fn wake_at_end(&self, waker: Waker) {
        let mut wakers = lock(&self.wakers);
        if self.outcome().is_none() {
            return wakers.push(waker);
        }
        drop(wakers);
        waker.wake();
    }
}

/// A future's wait for some work. Dropping it lets go of the waker.
pub(crate) struct HostWatch {
    work: Arc<HostWork>,
    relay: Arc<Relay>,
}

/// Wakes the future's latest waker.
#[derive(Default)]
struct Relay(Mutex<Option<Waker>>);

impl Relay {
    /// A waker is the user's code, so it is given back to be used outside the lock.
    fn replace(&self, waker: Option<Waker>) -> Option<Waker> {
        mem::replace(&mut *lock(&self.0), waker)
    }
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.replace(None).into_iter().for_each(Waker::wake);
    }
}

impl HostWatch {
    pub fn new(work: Arc<HostWork>) -> Self {
        let relay = Arc::<Relay>::default();
        work.wake_at_end(Arc::clone(&relay).into());
        Self { work, relay }
    }

    pub fn poll(&self, waker: Waker) -> Poll<Result<()>> {
        self.relay.replace(Some(waker));
        self.work.outcome().map_or(Poll::Pending, |outcome| Poll::Ready(outcome.result.clone()))
    }
}

impl Drop for HostWatch {
    fn drop(&mut self) {
        self.relay.replace(None);
    }
}
