//! Teaches the simulator what this crate needs beyond `cuda-attr`: its kernels, and one driver call.

use std::ffi::{c_int, c_void};
use std::num::Wrapping;
use std::ops::Add;
use std::slice;

use cuda_attr::sim::{Config, KernelRun, Launch, host_pointer};
use cuda_attr::sys::{CUfunction, CUresult};

use crate::kernel::SuggestSizes;

/// Adds this crate's stand-ins to a simulated driver.
pub fn with_stand_ins(config: Config) -> Config {
    config
        .kernel("sum_u64", sum::<Wrapping<u64>>)
        .kernel("sum_f32", sum::<f32>)
        .symbol(c"cuOccupancyMaxPotentialBlockSize", suggest_sizes as SuggestSizes as *const c_void)
}

/// The simulator cannot run PTX, so this does what `sum.cu` does.
fn sum<T: Copy + Add<Output = T>>(launch: &Launch) -> KernelRun {
    // SAFETY: the kernel takes an address, a length and another address.
    let (values, len, total) =
        unsafe { (launch.argument(0), launch.argument::<usize>(1), launch.argument(2)) };
    let body = move || {
        if len > 0 {
            // SAFETY: the simulator checks the ranges that are declared below, and keeps them alive.
            let (values, total) = unsafe {
                (
                    slice::from_raw_parts(host_pointer(values).cast::<T>(), len),
                    &mut *host_pointer(total).cast::<T>(),
                )
            };
            *total = values.iter().fold(*total, |sum, &value| sum + value);
        }
    };
    KernelRun::new(body).reads(values, len * size_of::<T>()).writes(total, size_of::<T>())
}

unsafe extern "C" fn suggest_sizes(
    grid_size: *mut c_int,
    block_size: *mut c_int,
    _: CUfunction,
    _: *const c_void,
    _: usize,
    _: c_int,
) -> CUresult {
    // SAFETY: the caller passes two writable numbers, as the driver's call requires.
    unsafe { (*grid_size, *block_size) = (8, 256) };
    CUresult::CUDA_SUCCESS
}
