//! The threads that run a mover's background transfers, each once nothing is left for it to wait for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};

use super::completion::{DiskCompletion, Outcome};
use crate::engine::fork::HomeProcess;
use crate::engine::pool::Dependencies;
use crate::order::Fence;
use crate::stream::{Watch, Watched, Watcher};
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::sync::{Condvar, Mutex, ignore_poison, lock};
use crate::{Result, Stream, threads, trace};

/// With several, a short transfer passes a long one. The workers share the reading and writing of each.
const MAX_THREADS: usize = 4;

pub(crate) struct DiskThreads {
    shared: Arc<JobQueue>,
    /// Streams that no transfer is using.
    pub(super) streams: Mutex<Vec<Stream>>,
    process: HomeProcess,
}

#[derive(Default)]
struct JobQueue {
    state: Mutex<State>,
    has_ready: Condvar,
    all_ended: Condvar,
}

#[derive(Default)]
struct State {
    ready: VecDeque<DiskJob>,
    /// Jobs that are waiting, ready or running.
    unfinished: usize,
    threads: usize,
    idle_threads: usize,
    is_closed: bool,
}

struct DiskJob {
    run: Box<dyn FnOnce(Dependencies) -> Outcome + Send>,
    earlier: Dependencies,
    work: Arc<DiskCompletion>,
    watches: Vec<Watch>,
}

/// Makes a job ready once it has been woken this often.
struct Countdown {
    remaining: AtomicUsize,
    job: Mutex<Option<DiskJob>>,
    shared: Arc<JobQueue>,
}

impl Wake for Countdown {
    fn wake(self: Arc<Self>) {
        if self.remaining.fetch_sub(1, Ordering::AcqRel) == 1 {
            let mut state = lock(&self.shared.state);
            state.ready.extend(lock(&self.job).take());
            if state.ready.len() > state.idle_threads && state.threads < MAX_THREADS {
                // If no more can start, the first takes this too.
                let _ = self.shared.start_thread(&mut state);
            }
            self.shared.has_ready.notify_one();
        }
    }
}

impl DiskThreads {
    pub fn new() -> Self {
        Self { shared: Arc::default(), streams: Mutex::default(), process: HomeProcess::current() }
    }

    /// Sees to it that there is a thread.
    pub(super) fn prepare(&self) -> Result<()> {
        let mut state = lock(&self.shared.state);
        if state.threads == 0 { self.shared.start_thread(&mut state) } else { Ok(()) }
    }

    /// Has `run` called once `earlier` has ended, and ends `work` with its outcome. It must be
    /// [prepared](Self::prepare).
    pub(super) fn send(
        &self,
        earlier: Dependencies,
        watcher: &Arc<Watcher>,
        work: Arc<DiskCompletion>,
        run: impl FnOnce(Dependencies) -> Outcome + Send + 'static,
    ) {
        lock(&self.shared.state).unfinished += 1;
        let remaining = AtomicUsize::new(earlier.fences.iter().len() + earlier.on_host.len() + 1);
        let countdown = Arc::new(Countdown {
            remaining,
            job: Mutex::new(None),
            shared: Arc::clone(&self.shared),
        });
        let waker = Waker::from(Arc::clone(&countdown));
        earlier.on_host.iter().for_each(|work| _ = work.ended.subscribe(waker.clone()));
        let watch = |fence: &Fence| {
            // A fence that cannot be watched is left for the disk thread to wait for.
            let watch = (!fence.is_known_complete())
                .then(|| watcher.watch(&Watched::Fence(fence.clone()), waker.clone()).ok());
            watch.flatten().or_else(|| {
                waker.wake_by_ref();
                None
            })
        };
        let watches = earlier.fences.iter().filter_map(watch).collect();
        *lock(&countdown.job) = Some(DiskJob { run: Box::new(run), earlier, work, watches });
        waker.wake();
    }

    /// Waits for every job, and lets the threads end.
    pub fn finish(&self) {
        if self.process.is_current() {
            let _span = trace::wait("a mover's transfers to or from files", || {
                lock(&self.shared.state).unfinished > 0
            });
            let waited = self
                .shared
                .all_ended
                .wait_while(lock(&self.shared.state), |state| state.unfinished > 0);
            ignore_poison(waited).is_closed = true;
            self.shared.has_ready.notify_all();
        }
    }
}

impl JobQueue {
    fn start_thread(self: &Arc<Self>, state: &mut State) -> Result<()> {
        let shared = Arc::clone(self);
        threads::spawn("files", "a thread for transfers to or from files", move || shared.work())?;
        (state.threads, state.idle_threads) = (state.threads + 1, state.idle_threads + 1);
        Ok(())
    }

    fn work(&self) {
        loop {
            let waited = self
                .has_ready
                .wait_while(lock(&self.state), |state| state.ready.is_empty() && !state.is_closed);
            let mut state = ignore_poison(waited);
            let Some(DiskJob { run, earlier, work, watches }) = state.ready.pop_front() else {
                return;
            };
            state.idle_threads -= 1;
            drop(state);
            // All that the job holds is dropped before it ends, so this thread is never the last owner.
            drop(watches);
            work.end(run(earlier));
            drop(work);
            let mut state = lock(&self.state);
            state.unfinished -= 1;
            state.idle_threads += 1;
            self.all_ended.notify_all();
        }
    }
}
