//! Runs the wakers of users' futures, on threads that do nothing else.
//!
//! A waker is the user's code, and may block: it can drop its task, whose buffers then wait for their work. So it
//! never runs on a thread that other work needs. One thread normally runs all of a device's wakers. If one of them
//! takes too long, another thread takes over the rest.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use crate::sync::{Condvar, Mutex, ignore_poison, lock};
use crate::{Result, contain_panic, threads};

/// How long one waker may hold up the others.
const PATIENCE: Duration = Duration::from_millis(5);
/// A thread that has had nothing to do for this long ends.
pub(super) const LINGER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct WakerThreads {
    state: Mutex<State>,
    has_wakers: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Waker>,
    /// Threads that are not inside a waker, including those that are still starting.
    idle_threads: usize,
    /// When the latest waker started, unless it has returned.
    busy_since: Option<Instant>,
}

impl WakerThreads {
    fn wake(self: &Arc<Self>, waker: Waker) {
        let mut state = lock(&self.state);
        if self.keep_one_idle(&mut state).is_err() {
            // Running the waker here is a lesser evil than a task that never wakes.
            drop(state);
            contain_panic(|| waker.wake());
            return;
        }
        state.queue.push_back(waker);
        drop(state);
        self.has_wakers.notify_one();
    }

    fn keep_one_idle(self: &Arc<Self>, state: &mut State) -> Result<()> {
        if state.idle_threads == 0 {
            let this = Arc::clone(self);
            threads::spawn("wake", "a thread to wake futures", move || this.run_wakers())?;
            state.idle_threads = 1;
        }
        Ok(())
    }

    fn run_wakers(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        loop {
            let is_idle = |state: &mut State| state.queue.is_empty();
            state = ignore_poison(self.has_wakers.wait_timeout_while(state, LINGER, is_idle)).0;
            if state.queue.is_empty() {
                state.idle_threads -= 1;
                return;
            }
            let busy_for = state.busy_since.map(|since| since.elapsed());
            if let Some(remaining) = busy_for.and_then(|time| PATIENCE.checked_sub(time)) {
                state = ignore_poison(self.has_wakers.wait_timeout(state, remaining)).0;
                continue;
            }

            let (waker, started) = (state.queue.pop_front(), Instant::now());
            state.idle_threads -= 1;
            state.busy_since = Some(started);
            // If no thread can start, this one comes back for the rest.
            if !state.queue.is_empty() && self.keep_one_idle(&mut state).is_ok() {
                self.has_wakers.notify_one();
            }
            drop(state);
            contain_panic(|| waker.map(Waker::wake));

            state = lock(&self.state);
            state.idle_threads += 1;
            state.busy_since.take_if(|since| *since == started);
        }
    }
}

/// A waker that is safe to run on any thread, since it only hands a future's latest waker to the [`WakerThreads`].
pub(crate) struct Relay {
    waker: Mutex<Option<Waker>>,
    threads: Arc<WakerThreads>,
}

impl Relay {
    pub fn new(threads: &Arc<WakerThreads>) -> Arc<Self> {
        Arc::new(Self { waker: Mutex::new(None), threads: Arc::clone(threads) })
    }

    /// Returns the previous waker, so that its destructor runs outside the lock.
    pub fn replace(&self, waker: Option<Waker>) -> Option<Waker> {
        mem::replace(&mut *lock(&self.waker), waker)
    }
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        if let Some(waker) = self.replace(None) {
            self.threads.wake(waker);
        }
    }
}
