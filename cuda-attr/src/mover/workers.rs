//! Threads that copy between host memory and host memory. They never call the driver.

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::{mem, process, ptr};

use crate::copy::work::Span;
use crate::{Error, Result, lock};

/// A way to copy bytes, with the contract of [`ptr::copy_nonoverlapping`].
pub(super) type CopyBytes = unsafe fn(*const u8, *mut u8, usize);

struct Task {
    spans: Vec<Span>,
    copy: CopyBytes,
    /// Dropping this is the signal.
    _done: Sender<()>,
}

pub(super) struct Workers {
    tasks: Option<Sender<Task>>,
    threads: Vec<JoinHandle<()>>,
    /// The threads do not exist in a child of `fork`.
    process: u32,
}

/// Copies in progress. Dropping it waits for them.
pub(super) struct Running(Receiver<()>);

impl Workers {
    pub fn start(count: usize) -> Result<Self> {
        let (sender, receiver) = mpsc::channel::<Task>();
        let receiver = Arc::new(Mutex::new(receiver));
        let mut workers = Self { tasks: Some(sender), threads: Vec::new(), process: process::id() };
        for _ in 0..count {
            let receiver = Arc::clone(&receiver);
            let work = move || {
                let next = || lock(&receiver).recv();
                while let Ok(task) = next() {
                    // SAFETY: the caller of `run` vouches for the spans until the task is dropped.
                    unsafe { task.run() }
                }
            };
            let thread = thread::Builder::new().name("cuda-attr-mover".to_owned()).spawn(work);
            let what = "a mover's worker thread";
            workers
                .threads
                .push(thread.map_err(|it| Error::CannotStart { what, reason: it.to_string() })?);
        }
        Ok(workers)
    }

    pub fn count(&self) -> usize {
        if self.process == process::id() { self.threads.len() } else { 0 }
    }

    /// Copies the spans on a worker, or with `here` on this thread.
    ///
    /// # Safety
    ///
    /// The spans must be host memory that nothing else uses until the result has been dropped, and
    /// the result must not be forgotten.
    pub unsafe fn run(&self, spans: Vec<Span>, copy: CopyBytes, here: bool) -> Running {
        let (done, running) = mpsc::channel();
        let task = Task { spans, copy, _done: done };
        let unsent = match &self.tasks {
            Some(tasks) if !here && self.count() > 0 => tasks.send(task).err().map(|it| it.0),
            _ => Some(task),
        };
        if let Some(task) = unsent {
            // SAFETY: the caller's contract.
            unsafe { task.run() }
        }
        Running(running)
    }
}

impl Task {
    /// # Safety
    ///
    /// As for [`Workers::run`].
    unsafe fn run(self) {
        for &Span { src, dst, bytes } in &self.spans {
            let src = ptr::with_exposed_provenance::<u8>(src as usize);
            // SAFETY: the caller vouches for the spans.
            unsafe { (self.copy)(src, ptr::with_exposed_provenance_mut(dst as usize), bytes) }
        }
    }
}

impl Running {
    pub fn is_done(&self) -> bool {
        self.0.try_recv() == Err(TryRecvError::Disconnected)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Nothing is ever sent, so this returns once the task is gone.
        let _ = self.0.recv();
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if self.process != process::id() {
            return mem::forget((self.tasks.take(), mem::take(&mut self.threads)));
        }
        self.tasks = None;
        for thread in self.threads.drain(..) {
            // A worker has nothing in it that can panic.
            let _ = thread.join();
        }
    }
}
