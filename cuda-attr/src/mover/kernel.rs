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

/// The kernel, which is valid while its device lives.
pub(super) struct Kernel {
    function: Handle<CUfunc_st>,
    priority: i32,
}

impl Kernel {
    pub fn load(device: &Device, priority: i32) -> Result<Self> {
        let (driver, function) = (device.driver(), device.function(PTX, c"cuda_attr_move")?);
        let (_entered, mut least, mut greatest) = (device.context().enter()?, 0, 0);
        if driver.functions().cuCtxGetStreamPriorityRange.is_some() {
            // SAFETY: both are writable.
            unsafe { call!(driver, cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) }?;
        }
        Ok(Self { function, priority: priority.max(greatest).min(least) })
    }

    /// # Safety
    ///
    /// The job must be safe to run when the stream reaches it.
    pub unsafe fn launch(&self, stream: &ActiveStream<'_>, grid: u32, job: &Job) -> Result<()> {
        let (driver, function, mut parameters) =
            (stream.driver(), self.function.0, [ptr::from_ref(job).cast_mut().cast()]);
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
        // SAFETY: the kernel takes one `Job`, which the driver copies, and the caller vouches for it.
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
