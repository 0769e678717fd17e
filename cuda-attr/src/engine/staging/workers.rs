//! Threads that copy between pinned memory and other host memory or files. They never call the driver.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{hint, mem};

use super::task::{ChunkProgress, Task};
use crate::engine::fork::HomeProcess;
use crate::sync::{Condvar, Mutex, MutexGuard, lock};
use crate::{Result, threads};

/// How long a worker looks for another task before it sleeps. Waking takes longer than most tasks.
const SPIN: Duration = Duration::from_micros(200);
const PAUSES: usize = 16;
/// Room for the tasks of a few copies, so that a warm one does not allocate.
const QUEUED_TASKS: usize = 128;

pub(crate) struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    process: HomeProcess,
}

struct Shared {
    queue: Mutex<TaskQueue>,
    /// Lets a spinning worker watch the queue without the lock.
    has_tasks: AtomicBool,
    roused: Condvar,
}

struct TaskQueue {
    tasks: VecDeque<Task<'static>>,
    has_sleepers: bool,
    closed: bool,
}

impl Workers {
    pub fn start(count: usize) -> Result<Self> {
        let tasks = VecDeque::with_capacity(QUEUED_TASKS);
        let queue = Mutex::new(TaskQueue { tasks, has_sleepers: false, closed: false });
        let shared = Arc::new(Shared { queue, has_tasks: false.into(), roused: Condvar::new() });
        let mut workers = Self { shared, threads: Vec::new(), process: HomeProcess::current() };
        for _ in 0..count {
            let shared = Arc::clone(&workers.shared);
            workers
                .threads
                .push(threads::spawn("mover", "a mover's worker thread", move || shared.work())?);
        }
        Ok(workers)
    }

    pub fn exist(&self) -> bool {
        !self.threads.is_empty() && self.process.is_current()
    }

    pub(super) fn count(&self) -> usize {
        self.threads.len()
    }

    /// Wakes the workers, since tasks are about to come.
    pub(super) fn rouse(&self) {
        self.shared.rouse(self.shared.lock());
    }

    /// # Safety
    ///
    /// As for [`Task::run`]. All that the task borrows must live until its `ChunkProgress` shows it done.
    pub(super) unsafe fn push(&self, task: Task<'_>) {
        // SAFETY: the caller keeps the borrows alive for as long as a worker has them.
        let task = unsafe { mem::transmute::<Task<'_>, Task<'static>>(task) };
        let mut queue = self.shared.lock();
        queue.tasks.push_back(task);
        self.shared.has_tasks.store(true, Ordering::Relaxed);
        self.shared.rouse(queue);
    }

    /// Runs a share of one of the tasks that report to `progress` here, and returns false if none is waiting.
    pub(super) fn help(&self, progress: &ChunkProgress) -> bool {
        if !self.shared.has_tasks.load(Ordering::Relaxed) {
            return false;
        }
        let queue = self.shared.lock();
        let index = queue.tasks.iter().position(|task| task.is_on(progress));
        index.is_some_and(|index| self.shared.run_share(queue, index))
    }
}

impl Shared {
    /// The lock is held for moments, and sleeping on it would take far longer.
    fn lock(&self) -> MutexGuard<'_, TaskQueue> {
        let try_lock = |_| self.queue.try_lock().inspect_err(|_| hint::spin_loop()).ok();
        (0..1000).find_map(try_lock).unwrap_or_else(|| lock(&self.queue))
    }

    fn rouse(&self, mut queue: MutexGuard<'_, TaskQueue>) {
        if mem::take(&mut queue.has_sleepers) {
            drop(queue);
            self.roused.notify_all();
        }
    }

    /// Runs the next share of the task with this index, and returns whether there was one.
    fn run_share(&self, mut queue: MutexGuard<'_, TaskQueue>, index: usize) -> bool {
        let Some(task) = queue.tasks.get_mut(index) else { return false };
        let share = task.split_off_share().or_else(|| queue.tasks.remove(index));
        if queue.tasks.is_empty() {
            self.has_tasks.store(false, Ordering::Relaxed);
        }
        drop(queue);
        // SAFETY: the caller of `push` vouches for the task.
        share.map(|share| unsafe { share.run() }).is_some()
    }

    fn work(&self) {
        loop {
            let mut queue = lock(&self.queue);
            if queue.closed {
                return;
            }
            if queue.tasks.is_empty() {
                queue.has_sleepers = true;
                drop(self.roused.wait(queue));
            } else {
                self.run_share(queue, 0);
            }
            let mut idle_since = Instant::now();
            while idle_since.elapsed() < SPIN {
                let queue = self.has_tasks.load(Ordering::Relaxed).then(|| self.queue.try_lock());
                match queue.and_then(Result::ok).is_some_and(|queue| self.run_share(queue, 0)) {
                    true => idle_since = Instant::now(),
                    // Trying the lock again at once would take its cache line from the thread that has it.
                    false => (0..PAUSES).for_each(|_| hint::spin_loop()),
                }
            }
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        let threads = mem::take(&mut self.threads);
        if !self.process.is_current() {
            return mem::forget(threads);
        }
        lock(&self.shared.queue).closed = true;
        self.shared.roused.notify_all();
        // A worker has nothing in it that can panic.
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}
