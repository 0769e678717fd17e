//! What the simulator runs in place of each kernel.

use std::slice;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use cuda_attr::sim::{Config, KernelRun, Launch, host_pointer};

/// `Job` in the mover's `kernel.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Job {
    descriptors: u64,
    src: u64,
    dst: u64,
    block_bytes: u64,
    tiles: u64,
    word_shift: u32,
    ragged: u32,
    repeats: u32,
    pairs: u32,
}

unsafe extern "C" {
    /// Each range is a start, an end, and where that memory really is.
    fn run_mover_kernel(job: &Job, thread_blocks: u32, ranges: *const [u64; 3], count: usize);
}

/// The size of the job's descriptors, and the source, destination and size behind each.
fn spans(job: &Job) -> (usize, Vec<[u64; 3]>) {
    let (descriptors, bytes) = (host_pointer(job.descriptors), job.block_bytes);
    if bytes == 0 {
        // SAFETY: the mover has written this many tiles.
        let tiles: &[[u64; 3]] =
            unsafe { slice::from_raw_parts(descriptors.cast(), job.tiles as usize) };
        return (size_of_val(tiles), tiles.to_vec());
    }
    let (count, repeats) = (job.pairs as usize, job.repeats as usize);
    // SAFETY: the mover has written this many pairs.
    let pairs: &[[u32; 2]] = unsafe { slice::from_raw_parts(descriptors.cast(), count * repeats) };
    let span = |&[from, to]: &[u32; 2]| {
        [job.src + u64::from(from) * bytes, job.dst + u64::from(to) * bytes, bytes]
    };
    (size_of_val(pairs), pairs[..count].iter().map(span).collect())
}

/// Declares what the descriptors say now. The kernel itself reads them when it runs, so descriptors
/// that are reused too early give wrong bytes or an abort.
fn mover(launch: &Launch) -> KernelRun {
    assert_eq!(launch.block, [256, 1, 1]);
    // SAFETY: the mover passes one `Job`.
    let (job, thread_blocks) = (unsafe { launch.argument::<Job>(0) }, launch.grid[0]);
    let (descriptor_bytes, spans) = spans(&job);
    let mut reads = vec![(job.descriptors, descriptor_bytes as u64)];
    reads.extend(spans.iter().map(|&[src, _, bytes]| (src, bytes)));
    let writes = Vec::from_iter(spans.iter().map(|&[_, dst, bytes]| (dst, bytes)));

    let range = |&(start, bytes)| [start, start + bytes, host_pointer(start) as u64];
    let mut allowed: Vec<[u64; 3]> = reads.iter().chain(&writes).map(range).collect();
    allowed.sort_unstable();
    // Sources may nest, so each range reaches as far as any before it.
    (1..allowed.len()).for_each(|i| allowed[i][1] = allowed[i][1].max(allowed[i - 1][1]));
    // SAFETY: the kernel is confined to ranges that the simulator keeps alive.
    let body =
        move || unsafe { run_mover_kernel(&job, thread_blocks, allowed.as_ptr(), allowed.len()) };
    let run = KernelRun::new(body);
    let run = reads.into_iter().fold(run, |run, (start, bytes)| run.reads(start, bytes as usize));
    writes.into_iter().fold(run, |run, (start, bytes)| run.writes(start, bytes as usize))
}

fn stall(launch: &Launch) -> KernelRun {
    // SAFETY: the kernel takes one `u64`.
    KernelRun::new(|| ()).lasting(Duration::from_nanos(unsafe { launch.argument(0) }))
}

fn gate(launch: &Launch) -> KernelRun {
    // SAFETY: the kernel takes an address and a duration.
    let (flag, longest) = unsafe { (launch.argument::<u64>(0), launch.argument(1)) };
    let deadline = Instant::now() + Duration::from_nanos(longest);
    // SAFETY: a `Gate` keeps its flag alive until this has run.
    let flag = unsafe { AtomicU32::from_ptr(host_pointer(flag).cast()) };
    KernelRun::new(|| ())
        .until(move || flag.load(Ordering::Acquire) != 0 || Instant::now() > deadline)
}

fn add_one(launch: &Launch) -> KernelRun {
    // SAFETY: the kernel takes an address and a count.
    let (address, count) = unsafe { (launch.argument::<u64>(0), launch.argument::<usize>(1)) };
    let body = move || {
        // SAFETY: the simulator checks the declared range, and keeps it alive.
        let values =
            unsafe { slice::from_raw_parts_mut(host_pointer(address).cast::<u32>(), count) };
        values.iter_mut().for_each(|value| *value = value.wrapping_add(1));
    };
    KernelRun::new(body).writes(address, count * size_of::<u32>())
}

/// Gives a simulated driver the mover's kernel and the helper kernels.
pub fn with_kernels(config: Config) -> Config {
    config
        .kernel("cuda_attr_move", mover)
        .kernel("stall", stall)
        .kernel("gate", gate)
        .kernel("add_one", add_one)
}
