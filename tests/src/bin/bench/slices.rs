//! Slices of every size, both ways, and the host's own speed.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;
use crate::bench::{Bench, Outputs, POOL_BYTES};
use crate::blocks::{Case, FROM_HEAP, TO_HEAP};

pub fn run(bench: &Bench, sweep: bool) -> Result {
    for (way, direction) in [("h2d", FROM_HEAP), ("d2h", TO_HEAP)] {
        let named = [4 << 20, 16 << 20, 128 << 20].map(|bytes| ("", bytes));
        let powers = (12..=30).filter(|_| sweep).map(|power| ("sweep-", 1 << power));
        for (prefix, bytes) in named.into_iter().chain(powers) {
            let name = format!("{prefix}{way}-vec-{bytes}");
            Case { direction, count: 1, bytes }.race(
                bench,
                &name,
                &["safe", "cudarc", "mover", "contiguous"],
            )?;
        }
    }
    if bench.wants("host-memcpy-1g") {
        bench.race("host-memcpy-1g", &["threads", "link-beside-threads"], |contender| {
            host_copy(bench, contender != "threads")
        })?;
    }
    Ok(())
}

/// Copies from the heap to pinned memory, on as many threads as a default mover and its caller make. It
/// times that, or else an upload of other pinned memory while the threads are at it.
fn host_copy(bench: &Bench, times_link: bool) -> Result<Duration> {
    let threads = crate::bench::copying_threads();
    let (share, ready, again) =
        (POOL_BYTES.div_ceil(threads), &Barrier::new(threads + 1), &AtomicBool::new(times_link));
    let Outputs { host, gpu, .. } = &mut *bench.outputs.borrow_mut();
    let parts = host.as_mut_slice()?.chunks_mut(share).zip(bench.heap_in.chunks(share));
    let (start, link) = thread::scope(|scope| {
        for (to, from) in parts {
            scope.spawn(move || {
                ready.wait();
                to.copy_from_slice(from);
                while again.load(Ordering::Relaxed) {
                    to.copy_from_slice(from);
                }
            });
        }
        ready.wait();
        let upload =
            || bench.until_done(|| Ok(bench.host_in.copy_to(gpu, &bench.stream).map(drop)?));
        let timed = (Instant::now(), times_link.then(upload));
        again.store(false, Ordering::Relaxed);
        timed
    });
    link.unwrap_or_else(|| Ok(start.elapsed()))
}
