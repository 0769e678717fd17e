//! The threads that run a mover's jobs.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};

use super::schedule::{Demand, Kind, Place, Schedule, Turn};
use crate::device::StreamId;
use crate::engine::fork::HomeProcess;
use crate::sync::{Condvar, Mutex, MutexGuard, ignore_poison, lock};
use crate::{Device, Result, Side, Stream, threads, trace};

/// The schedule usually needs fewer.
const MAX_THREADS: usize = 64;

/// A job, as the threads see it.
pub(super) trait Task: Send + Sync {
    /// # Safety
    ///
    /// The job's pools must be alive, and nothing else may use its blocks. Each piece must be run at most once.
    unsafe fn run(&self, piece: usize);

    /// Gives up a handle. The last one ends the job, since by then no piece is running and none will start.
    fn release(self: Arc<Self>);
}

/// A mover's handle of its queue. Threads start as the schedule needs them, and stay until the mover is dropped.
pub(crate) struct DiskThreads {
    pub(super) queue: Arc<JobQueue>,
    /// Streams that no piece is using.
    pub(super) streams: Mutex<Vec<Stream>>,
    /// The streams on which pieces cross the link, for restores and for spills. On streams of their own, most pieces
    /// would find the copy engine taken, and their kernels together would slow a model.
    link_streams: [LinkStream; 2],
    process: HomeProcess,
}

#[derive(Default)]
struct LinkStream {
    stream: OnceLock<Stream>,
    /// A piece holds this while it enqueues its copy.
    enqueueing: Mutex<()>,
}

#[derive(Default)]
pub(super) struct JobQueue {
    state: Mutex<State>,
    has_work: Condvar,
    all_ended: Condvar,
}

#[derive(Default)]
struct State {
    schedule: Schedule<StreamId, Arc<dyn Task>>,
    /// Jobs that only have to be ended. They take no turn.
    cancelled: VecDeque<Arc<dyn Task>>,
    /// Jobs that are reserved, waiting, ready or running.
    unfinished: usize,
    reservations: u64,
    threads: usize,
    idle_threads: usize,
    is_closed: bool,
}

impl DiskThreads {
    pub fn new() -> Self {
        Self {
            queue: Arc::default(),
            streams: Mutex::default(),
            link_streams: Default::default(),
            process: HomeProcess::current(),
        }
    }

    /// The stream for the pieces whose files are on this side.
    pub(super) fn link_stream(&self, device: &Device, files: Side) -> Result<&Stream> {
        let link = &self.link_streams[files as usize];
        if let Some(stream) = link.stream.get() {
            return Ok(stream);
        }
        // The first pieces start together, and only one of them should make the stream.
        let _alone = lock(&link.enqueueing);
        let made =
            link.stream.get().map_or_else(|| device.new_stream(), |made| Ok(made.clone()))?;
        Ok(link.stream.get_or_init(|| made))
    }

    /// Keeps other pieces from enqueueing on that stream.
    pub(super) fn lock_link_stream(&self, files: Side) -> MutexGuard<'_, ()> {
        lock(&self.link_streams[files as usize].enqueueing)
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
    /// Lets the threads start on a job. `is_cancelled` is asked under the lock, so that no cancellation is missed.
    ///
    /// # Safety
    ///
    /// Until the job has ended, its pools must be alive and nothing else may use its blocks.
    pub unsafe fn schedule(
        &self,
        job: Arc<dyn Task>,
        demand: Demand,
        is_cancelled: impl FnOnce() -> bool,
    ) {
        let queue = self.queue.upgrade().expect("the job's reservation holds the queue");
        let mut state = lock(&queue.state);
        match is_cancelled() {
            true => state.cancelled.push_back(job),
            false => state.schedule.add(self.place, demand, job),
        }
        queue.call_for_thread(&mut state);
    }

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

impl JobQueue {
    /// Returns `None` if the queue's mover is gone.
    pub fn reserve(self: &Arc<Self>, kind: Kind, stream: StreamId) -> Result<Option<Reservation>> {
        let mut state = lock(&self.state);
        if state.is_closed {
            return Ok(None);
        }
        if state.threads == 0 {
            self.start_thread(&mut state)?;
        }
        state.unfinished += 1;
        state.reservations += 1;
        let place = Place { kind, stream, number: state.reservations };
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
                // SAFETY: whoever scheduled the job has given it its blocks, and the schedule gives each piece once.
                unsafe { job.run(turn.piece) };
            }
            job.release();
            let mut state = lock(&self.state);
            state.idle_threads += 1;
            turn.into_iter().for_each(|turn| state.schedule.end(turn));
        }
    }

    /// Waits for a piece, or for a cancelled job, which has no turn. It returns `None` once the queue is closed.
    fn take(self: &Arc<Self>) -> Option<(Arc<dyn Task>, Option<Turn>)> {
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
