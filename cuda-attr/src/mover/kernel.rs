//! The loaded copy kernel.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr;

use super::job::{Job, THREADS};
use crate::device::ActiveStream;
use crate::driver::{Handle, call};
use crate::sys::{CUfunc_st, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig};
use crate::{Device, Result};

static PTX: &CStr =
    match CStr::from_bytes_with_nul(concat!(include_str!("kernel.ptx"), "\0").as_bytes()) {
        Ok(ptx) => ptx,
        Err(_) => panic!("PTX is text"),
    };

/// The kernels, which are valid while their device lives.
pub(super) struct Kernel {
    general: Handle<CUfunc_st>,
    small: Handle<CUfunc_st>,
    priority: i32,
}

impl Kernel {
    pub fn load(device: &Device, priority: i32) -> Result<Self> {
        let (driver, general) = (device.driver(), device.function(PTX, c"cuda_attr_move")?);
        let small = device.function(PTX, c"cuda_attr_move_small")?;
        let (_entered, mut least, mut greatest) = (device.context().enter()?, 0, 0);
        if driver.functions().cuCtxGetStreamPriorityRange.is_some() {
            // SAFETY: both are writable.
            unsafe { call!(driver, cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) }?;
        }
        Ok(Self { general, small, priority: priority.max(greatest).min(least) })
    }

    /// # Safety
    ///
    /// The job must be safe to run when the stream reaches it.
    pub unsafe fn launch(
        &self,
        stream: &ActiveStream<'_>,
        thread_blocks: u32,
        job: &Job,
    ) -> Result<()> {
        // That kernel carries no pairs.
        let small = job.as_small_blocks(thread_blocks).filter(|_| job.entries_at != 0);
        let (function, grid, job) = match &small {
            Some((job, grid)) => (self.small.0, *grid, ptr::from_ref(job).cast_mut().cast()),
            None => (self.general.0, job.grid(thread_blocks), ptr::from_ref(job).cast_mut().cast()),
        };
        let (driver, mut parameters) = (stream.driver(), [job]);
        let (parameters, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
        let id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY;
        let mut priority = CUlaunchAttribute { id, value: bytemuck::cast([self.priority; 16]) };
        let config = CUlaunchConfig {
            gridDimX: grid,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: THREADS,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: stream.raw(),
            attrs: &mut priority,
            numAttrs: 1,
        };
        // SAFETY: the kernel takes that one job, which the driver copies, and the caller vouches for it.
        unsafe {
            match driver.functions().cuLaunchKernelEx {
                Some(_) => call!(driver, cuLaunchKernelEx(&config, function, parameters, extra)),
                None => call!(
                    driver,
                    cuLaunchKernel(
                        function,
                        grid,
                        1,
                        1,
                        THREADS,
                        1,
                        1,
                        0,
                        stream.raw(),
                        parameters,
                        extra
                    )
                ),
            }
        }
    }
}
