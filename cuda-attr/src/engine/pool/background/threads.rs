//! The threads that run a mover's jobs, each once nothing is left for it to wait for.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use super::job::Job;
use super::schedule::{Place, Schedule, Turn};
use crate::device::StreamId;
use crate::engine::fork::HomeProcess;
use crate::engine::pool::Dependencies;
use crate::order::Fence;
use crate::stream::Watched;
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::sync::{Condvar, Mutex, ignore_poison, lock};
use crate::{Result, Stream, threads, trace};

/// The schedule usually needs fewer.
const MAX_THREADS: usize = 64;

/// A mover's handle of its queue. Threads start as the schedule needs them, and stay until the mover is dropped.
pub(crate) struct DiskThreads {
    pub(super) queue: Arc<JobQueue>,
    /// Streams that no piece is using.
    pub(super) streams: Mutex<Vec<Stream>>,
    process: HomeProcess,
}

#[derive(Default)]
pub(super) struct JobQueue {
    state: Mutex<State>,
    has_work: Condvar,
    all_ended: Condvar,
}

#[derive(Default)]
struct State {
    schedule: Schedule<StreamId, Arc<Job>>,
    /// Jobs that only have to be ended. They take no turn.
    cancelled: VecDeque<Arc<Job>>,
    /// Jobs that are reserved, waiting, ready or running.
    unfinished: usize,
    reservations: u64,
    threads: usize,
    idle_threads: usize,
    is_closed: bool,
}

impl DiskThreads {
    pub fn new() -> Self {
        Self { queue: Arc::default(), streams: Mutex::default(), process: HomeProcess::current() }
    }

    /// Waits for every job, and lets the threads end.
    pub fn finish(&self) {
        if self.process.is_current() {
            let queue = &self.queue;
            let _span = trace::wait("a mover's transfers to or from files", || {
                lock(&queue.state).unfinished > 0
            });
            let waited =
                queue.all_ended.wait_while(lock(&queue.state), |state| state.unfinished > 0);
            ignore_poison(waited).is_closed = true;
            queue.has_work.notify_all();
        }
    }
}

/// Keeps a queue open, and a thread running, for one job.
pub(super) struct Reservation {
    queue: Arc<JobQueue>,
    place: Place<StreamId>,
}

impl Reservation {
    pub fn ticket(&self) -> Ticket {
        Ticket { queue: Arc::downgrade(&self.queue), place: self.place }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut state = lock(&self.queue.state);
        state.unfinished -= 1;
        if state.unfinished == 0 {
            self.queue.all_ended.notify_all();
        }
    }
}

/// Finds a job in its queue.
pub(super) struct Ticket {
    pub queue: Weak<JobQueue>,
    place: Place<StreamId>,
}

impl Ticket {
    /// Lets a cancelled job end without waiting for its turn.
    pub fn withdraw(&self) {
        let Some(queue) = self.queue.upgrade() else { return };
        let mut state = lock(&queue.state);
        if let Some(job) = state.schedule.withdraw(self.place) {
            state.cancelled.push_back(job);
            queue.call_for_thread(&mut state);
        }
    }
}

/// Makes a job ready once it has been woken this often.
struct Countdown {
    remaining: AtomicUsize,
    job: Mutex<Option<Job>>,
}

impl Wake for Countdown {
    fn wake(self: Arc<Self>) {
        if self.remaining.fetch_sub(1, Ordering::AcqRel) == 1 {
            let job = lock(&self.job).take().expect("the count ends once");
            let (queue, place) = (Arc::clone(&job.reservation.queue), job.reservation.place);
            let mut state = lock(&queue.state);
            match job.work.is_cancelled() {
                true => state.cancelled.push_back(Arc::new(job)),
                false => state.schedule.add(place, job.demand, Arc::new(job)),
            }
            queue.call_for_thread(&mut state);
        }
    }
}

/// Has a job run once `earlier` has ended.
///
/// # Safety
///
/// From then until the job's work has ended, its pools must be alive and nothing else may use its blocks.
pub(super) unsafe fn send(mut job: Job, earlier: Dependencies) {
    let remaining = AtomicUsize::new(earlier.fences.iter().len() + earlier.on_host.len() + 1);
    let countdown = Arc::new(Countdown { remaining, job: Mutex::new(None) });
    let waker = Waker::from(Arc::clone(&countdown));
    earlier.on_host.iter().for_each(|work| _ = work.ended.subscribe(waker.clone()));
    let watch = |fence: &Fence| {
        // A fence that cannot be watched is left for the disk thread to wait for.
        let watch = (!fence.is_known_complete()).then(|| {
            job.copier.device.watcher().watch(&Watched::Fence(fence.clone()), waker.clone()).ok()
        });
        watch.flatten().or_else(|| {
            waker.wake_by_ref();
            None
        })
    };
    job.watches = earlier.fences.iter().filter_map(watch).collect();
    job.earlier = Mutex::new(earlier);
    *lock(&countdown.job) = Some(job);
    waker.wake();
}

impl JobQueue {
    /// Returns `None` if the queue's mover is gone.
    pub fn reserve(
        self: &Arc<Self>,
        is_write: bool,
        stream: StreamId,
    ) -> Result<Option<Reservation>> {
        let mut state = lock(&self.state);
        if state.is_closed {
            return Ok(None);
        }
        if state.threads == 0 {
            self.start_thread(&mut state)?;
        }
        state.unfinished += 1;
        state.reservations += 1;
        let place = Place { is_write, stream, number: state.reservations };
        Ok(Some(Reservation { queue: Arc::clone(self), place }))
    }

    /// Wakes or starts a thread, if there is something for it to do.
    fn call_for_thread(self: &Arc<Self>, state: &mut State) {
        let is_wanted = state.schedule.can_start() || !state.cancelled.is_empty();
        if is_wanted && state.idle_threads > 0 {
            self.has_work.notify_one();
        } else if is_wanted && state.threads < MAX_THREADS {
            // If no more can start, the others take this too.
            let _ = self.start_thread(state);
        }
    }

    fn start_thread(self: &Arc<Self>, state: &mut State) -> Result<()> {
        let queue = Arc::clone(self);
        threads::spawn("files", "a thread for transfers to or from files", move || queue.work())?;
        state.threads += 1;
        state.idle_threads += 1;
        Ok(())
    }

    fn work(self: Arc<Self>) {
        while let Some((job, turn)) = self.take() {
            if let Some(turn) = &turn {
                // SAFETY: the job became ready, so `send`'s caller has given it the blocks.
                unsafe { job.run(turn.piece) };
            }
            if let Some(job) = Arc::into_inner(job) {
                job.end();
            }
            let mut state = lock(&self.state);
            state.idle_threads += 1;
            turn.into_iter().for_each(|turn| state.schedule.end(turn));
        }
    }

    /// Waits for a piece, or for a cancelled job, which has no turn. It returns `None` once the queue is closed.
    fn take(self: &Arc<Self>) -> Option<(Arc<Job>, Option<Turn>)> {
        let mut state = lock(&self.state);
        loop {
            let cancelled = state.cancelled.pop_front().map(|job| (job, None));
            if let Some(taken) =
                cancelled.or_else(|| state.schedule.start().map(|(job, turn)| (job, Some(turn))))
            {
                state.idle_threads -= 1;
                // Each thread calls two more, so that a large job soon has all of them.
                if state.schedule.can_start() || !state.cancelled.is_empty() {
                    self.call_for_thread(&mut state);
                    self.has_work.notify_one();
                }
                return Some(taken);
            }
            if state.is_closed {
                return None;
            }
            state = ignore_poison(self.has_work.wait(state));
        }
    }
}
