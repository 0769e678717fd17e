//! The packing kernels on the simulator: their own source, confined to what their job names.

use cuda_attr::sim::{KernelRun, Launch, host_pointer};

use crate::mover_kernel::{Size, Touched};
use crate::packing_abi::{COUNTER_STRIDE, COUNTERS, PackJob};

type Run = unsafe extern "C" fn(&PackJob, &Size, *const [u64; 3], usize);

unsafe extern "C" {
    fn run_pack(job: &PackJob, size: &Size, ranges: *const [u64; 3], count: usize);
    fn run_unpack(job: &PackJob, size: &Size, ranges: *const [u64; 3], count: usize);
}

/// `packed_side` is 0 if the kernel reads the packed rows, and 1 if it writes them.
fn confined(launch: &Launch, run: Run, packed_side: usize) -> KernelRun {
    // SAFETY: the mover passes one `PackJob`.
    let job = unsafe { launch.argument::<PackJob>(0) };
    let size = [launch.grid[0], launch.block[0]];
    let (layers, values) = (u64::from(job.layer_count), u64::from(job.row_values));
    let mut touched = Touched::default();
    for (position, pair) in (0..).zip(&job.pairs[..job.pair_count as usize]) {
        let in_pool = u64::from(pair.packed) * job.packed_stride;
        let packed = if job.slot_at == 0 {
            job.packed_at + in_pool
        } else {
            job.slot_at + position * job.slot_stride
        };
        touched.0[packed_side].push((packed, layers * u64::from(job.packed_row_bytes)));
        touched.0[packed_side].push((job.overflow_at + in_pool, layers * values / 2));
        let rows = job.layers[..layers as usize].iter();
        touched.0[1 - packed_side].extend(
            rows.map(|layer| (layer + u64::from(pair.plain) * job.plain_stride, 2 * values)),
        );
    }
    touched.run(move |ranges| {
        // Every launch may add to the counters, atomically, so they are allowed without being declared.
        let end = job.counters_at + u64::from(COUNTERS * COUNTER_STRIDE);
        let mut ranges =
            [ranges, &[[job.counters_at, end, host_pointer(job.counters_at) as u64]]].concat();
        ranges.sort_unstable();
        // SAFETY: the kernel is confined to the declared ranges, and to counters in the same allocation as some of them.
        unsafe { run(&job, &size, ranges.as_ptr(), ranges.len()) }
    })
}

pub fn pack(launch: &Launch) -> KernelRun {
    confined(launch, run_pack, 1)
}

pub fn unpack(launch: &Launch) -> KernelRun {
    confined(launch, run_unpack, 0)
}
