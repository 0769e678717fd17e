//! Threads that copy between host memory and host memory. They never call the driver.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::{mem, process};

use crate::copy::exec::Task;
use crate::{Error, Result, lock};

pub(super) struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    /// The threads do not exist in a child of `fork`.
    process: u32,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<TaskQueue>,
    changed: Condvar,
}

#[derive(Default)]
struct TaskQueue {
    tasks: VecDeque<Task<'static>>,
    closed: bool,
}

impl Workers {
    pub fn start(count: usize) -> Result<Self> {
        let mut workers =
            Self { shared: Arc::default(), threads: Vec::new(), process: process::id() };
        for _ in 0..count {
            let shared = Arc::clone(&workers.shared);
            let thread = thread::Builder::new()
                .name("cuda-attr-mover".to_owned())
                .spawn(move || shared.work());
            let what = "a mover's worker thread";
            workers
                .threads
                .push(thread.map_err(|it| Error::CannotStart { what, reason: it.to_string() })?);
        }
        Ok(workers)
    }

    /// # Safety
    ///
    /// As for [`Task::run`]. All that the task borrows must live until it has signalled.
    pub unsafe fn run(&self, task: Task<'_>) {
        if self.threads.is_empty() || self.process != process::id() {
            // SAFETY: the caller's contract.
            return drop(unsafe { task.run() });
        }
        // SAFETY: the caller keeps the borrows alive for as long as a worker has them.
        let task = unsafe { mem::transmute::<Task<'_>, Task<'static>>(task) };
        lock(&self.shared.queue).tasks.push_back(task);
        self.shared.changed.notify_one();
    }
}

impl Shared {
    fn work(&self) {
        let is_idle = |it: &mut TaskQueue| it.tasks.is_empty() && !it.closed;
        let next = || {
            let queue = self.changed.wait_while(lock(&self.queue), is_idle);
            queue.unwrap_or_else(PoisonError::into_inner).tasks.pop_front()
        };
        while let Some(task) = next() {
            // SAFETY: the caller of `run` vouches for the task.
            drop(unsafe { task.run() });
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        let threads = mem::take(&mut self.threads);
        if self.process != process::id() {
            return mem::forget(threads);
        }
        lock(&self.shared.queue).closed = true;
        self.shared.changed.notify_all();
        // A worker has nothing in it that can panic.
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}
