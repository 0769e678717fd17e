//! Holds a job back until all the work that it comes after has ended.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::task::{Wake, Waker};

use super::job::Job;
use crate::engine::pool::Dependencies;
use crate::order::Fence;
use crate::stream::Watched;
use crate::sync::atomic::{AtomicUsize, Ordering};
use crate::sync::{Mutex, lock};

/// Makes a job ready once it has been woken this often.
struct Countdown {
    remaining: AtomicUsize,
    job: Mutex<Option<Job>>,
}

impl Wake for Countdown {
    fn wake(self: Arc<Self>) {
        if self.remaining.fetch_sub(1, Ordering::AcqRel) == 1 {
            let job = lock(&self.job).take().expect("the count ends once");
            let (ticket, demand, work) =
                (job.reservation.ticket(), job.demand, Arc::clone(&job.work));
            // SAFETY: the earlier work has ended, so the caller of `send` has given the job its blocks.
            unsafe { ticket.schedule(Arc::new(job), demand, || work.is_cancelled()) };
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
            job.copy
                .copier
                .device
                .watcher()
                .watch(&Watched::Fence(fence.clone()), waker.clone())
                .ok()
        });
        watch.flatten().or_else(|| {
            waker.wake_by_ref();
            None
        })
    };
    job.watches = earlier.fences.iter().filter_map(watch).collect();
    job.copy.awaited = Mutex::new(earlier);
    *lock(&countdown.job) = Some(job);
    waker.wake();
}
