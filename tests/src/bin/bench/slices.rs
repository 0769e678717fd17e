//! Slices of every size, both ways, and the host's own speed.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;
use crate::bench::{Bench, Outputs, POOL_BYTES, copying_threads};
use crate::blocks::{Case, FROM_HEAP, TO_HEAP};

pub fn run(bench: &Bench, sweep: bool) -> Result {
    for (way, direction) in [("h2d", FROM_HEAP), ("d2h", TO_HEAP)] {
        let named = [4 << 20, 16 << 20, 128 << 20].map(|bytes| ("", bytes));
        let powers = (12..=30).filter(|_| sweep).map(|power| ("sweep-", 1 << power));
        for (prefix, bytes) in named.into_iter().chain(powers) {
            let name = format!("{prefix}{way}-vec-{bytes}");
            let mut contenders = vec!["safe", "cudarc", "mover", "contiguous"];
            contenders.extend((name == "h2d-vec-134217728").then_some("threads"));
            Case { direction, count: 1, bytes }.race(bench, &name, &contenders)?;
        }
        // These two race apart from the mover, whose workers leave a slice in the caches of other cores.
        for bytes in (16..=30).step_by(2).map(|power| 1 << power) {
            Case { direction, count: 1, bytes }.race(
                bench,
                &format!("slice-{way}-{bytes}"),
                &["safe", "cudarc"],
            )?;
        }
    }
    if bench.wants("host-memcpy-1g") {
        bench.race("host-memcpy-1g", &["threads", "link-beside-threads"], |contender| {
            host_copy(bench, POOL_BYTES, contender != "threads")
        })?;
    }
    Ok(())
}

/// Copies from the heap to pinned memory, on as many threads as a default mover and its caller make. It
/// times that, or else an upload of other pinned memory while the threads are at it.
pub fn host_copy(bench: &Bench, bytes: usize, times_link: bool) -> Result<Duration> {
    let share = bytes.div_ceil(copying_threads());
    let (ready, again) = (&Barrier::new(bytes.div_ceil(share) + 1), &AtomicBool::new(times_link));
    let Outputs { host, gpu, .. } = &mut *bench.outputs.borrow_mut();
    let parts =
        host.as_mut_slice()?[..bytes].chunks_mut(share).zip(bench.heap_in[..bytes].chunks(share));
    thread::scope(|scope| {
        let threads = Vec::from_iter(parts.map(|(to, from)| {
            scope.spawn(move || {
                ready.wait();
                let start = Instant::now();
                to.copy_from_slice(from);
                while again.load(Ordering::Relaxed) {
                    to.copy_from_slice(from);
                }
                (start, Instant::now())
            })
        }));
        ready.wait();
        let upload =
            || bench.until_done(|| Ok(bench.host_in.copy_to(gpu, &bench.stream).map(drop)?));
        let link = times_link.then(upload);
        again.store(false, Ordering::Relaxed);
        // Starting and ending the threads is no part of the copy.
        let (start, end) =
            (threads.into_iter().map(|thread| thread.join().expect("it only copies")))
                .reduce(|(first, last), (start, end)| (first.min(start), last.max(end)))
                .expect("there is a thread");
        link.unwrap_or(Ok(end - start))
    })
}
