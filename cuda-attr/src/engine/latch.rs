//! A signal that is given once, for which threads and futures can wait.

use std::collections::BTreeMap;
use std::mem;
use std::task::Waker;
use std::time::Duration;

use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Condvar, Mutex, ignore_poison, lock};

#[derive(Default)]
pub(crate) struct Latch {
    is_open: AtomicBool,
    waiters: Mutex<Waiters>,
    opened: Condvar,
}

#[derive(Default)]
struct Waiters {
    /// Notifying the condition variable takes a system call even if no thread waits.
    has_threads: bool,
    wakers: BTreeMap<Subscription, Waker>,
    subscriptions: u64,
}

/// Names a waker that a latch holds, so that a cancelled future can take it back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Subscription(u64);

impl Latch {
    pub fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Acquire)
    }

    pub fn open(&self) {
        let mut waiters = lock(&self.waiters);
        self.is_open.store(true, Ordering::Release);
        let (has_threads, wakers) = (waiters.has_threads, mem::take(&mut waiters.wakers));
        drop(waiters);
        if has_threads {
            self.opened.notify_all();
        }
        wakers.into_values().for_each(Waker::wake);
    }

    /// Blocks until the latch opens, or for at most `timeout`.
    pub fn wait(&self, timeout: Duration) {
        let mut waiters = lock(&self.waiters);
        waiters.has_threads = true;
        drop(ignore_poison(self.opened.wait_timeout_while(waiters, timeout, |_| !self.is_open())));
    }

    /// Wakes `waker` once the latch is open, which may be at once. The thread that opens the latch runs the waker,
    /// so it must be one of this crate's, and must not block.
    pub fn subscribe(&self, waker: Waker) -> Subscription {
        let mut waiters = lock(&self.waiters);
        waiters.subscriptions += 1;
        let subscription = Subscription(waiters.subscriptions);
        if self.is_open() {
            drop(waiters);
            waker.wake();
        } else {
            waiters.wakers.insert(subscription, waker);
        }
        subscription
    }

    pub fn unsubscribe(&self, subscription: Subscription) {
        let _waker = lock(&self.waiters).wakers.remove(&subscription);
    }
}
