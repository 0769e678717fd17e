//! Slices of every size, both ways, and the host's own speed.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;
use crate::bench::{Bench, POOL_BYTES};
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
        bench.race("host-memcpy-1g", &["threads"], |_| host_copy(bench))?;
    }
    Ok(())
}

/// From the heap to pinned memory, on as many threads as a default mover and its caller make.
fn host_copy(bench: &Bench) -> Result<Duration> {
    let threads = 1 + (thread::available_parallelism()?.get() * 3 / 4).min(12);
    let (share, ready) = (POOL_BYTES.div_ceil(threads), &Barrier::new(threads + 1));
    let host = &mut bench.outputs.borrow_mut().host;
    let parts = host.as_mut_slice()?.chunks_mut(share).zip(bench.heap_in.chunks(share));
    let start = thread::scope(|scope| {
        for (to, from) in parts {
            scope.spawn(move || {
                ready.wait();
                to.copy_from_slice(from);
            });
        }
        ready.wait();
        Instant::now()
    });
    Ok(start.elapsed())
}
