//! What the simulator runs in place of each kernel.

use std::slice;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use cuda_attr::sim::{Config, KernelRun, Launch, host_pointer};

use crate::mover_kernel::{
    mover, small_blocks, strided_gather, strided_many_axes, strided_patches, strided_rows,
    strided_tiles, thin,
};
use crate::{convert_kernel, packing_kernel};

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

pub fn with_helpers(config: Config) -> Config {
    config.kernel("stall", stall).kernel("gate", gate).kernel("add_one", add_one)
}

/// Gives a simulated driver the helper kernels, and the real source of the mover's.
pub fn with_kernels(config: Config) -> Config {
    with_helpers(config)
        .kernel("cuda_attr_move", mover)
        .kernel("cuda_attr_move_thin", thin)
        .kernel("cuda_attr_move_small", small_blocks)
        .kernel("cuda_attr_strided_rows", strided_rows)
        .kernel("cuda_attr_strided_tiles", strided_tiles)
        .kernel("cuda_attr_strided_patches", strided_patches)
        .kernel("cuda_attr_strided_gather", strided_gather)
        .kernel("cuda_attr_strided_many_axes", strided_many_axes)
        .kernel("cuda_attr_pack", packing_kernel::pack)
        .kernel("cuda_attr_unpack", packing_kernel::unpack)
        .kernel("cuda_attr_convert_rows", convert_kernel::rows)
        .kernel("cuda_attr_convert_tiles", convert_kernel::tiles)
}
