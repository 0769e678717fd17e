//! Launching the helper kernels of `kernels/helpers.cu`.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::time::Duration;

use cuda_attr::storage::StorageMut;
use cuda_attr::sys::{CUmodule, CUstream};
use cuda_attr::{Buffer, Device, Result, Stream};

use crate::{cu, ok};

pub const PTX: &str = concat!(include_str!("../kernels/helpers.ptx"), "\0");

/// Runs `body` with the device's context current, as raw calls need.
pub fn with_context<R>(device: &Device, body: impl FnOnce() -> R) -> R {
    device.with_context(body).expect("the context can be made current")
}

/// The address of a kernel's argument.
pub fn argument<T>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}

#[derive(Debug)]
pub struct Kernels {
    device: Device,
    module: usize,
}

impl Kernels {
    pub fn load(device: &Device) -> Self {
        let mut module = ptr::null_mut();
        // SAFETY: the PTX ends in a NUL.
        with_context(device, || unsafe {
            ok!(device.driver(), cuModuleLoadData(&mut module, PTX.as_ptr().cast()))
        });
        Self { device: device.clone(), module: module as usize }
    }

    /// # Safety
    ///
    /// The arguments must suit the kernel, and the memory that they name must outlive it.
    pub unsafe fn launch(
        &self,
        name: &CStr,
        [grid, block]: [u32; 2],
        stream: CUstream,
        arguments: &mut [*mut c_void],
    ) {
        let (driver, mut function, arguments) =
            (self.device.driver(), ptr::null_mut(), arguments.as_mut_ptr());
        // SAFETY: the caller's contract.
        with_context(&self.device, || unsafe {
            ok!(driver, cuModuleGetFunction(&mut function, self.module as CUmodule, name.as_ptr()));
            ok!(
                driver,
                cuLaunchKernel(
                    function,
                    grid,
                    1,
                    1,
                    block,
                    1,
                    1,
                    0,
                    stream,
                    arguments,
                    ptr::null_mut()
                )
            );
        });
    }

    /// Holds the stream up.
    pub fn stall(&self, stream: &Stream, duration: Duration) {
        let nanoseconds = duration.as_nanos() as u64;
        // SAFETY: the kernel takes one `u64`, and touches no memory.
        unsafe { self.launch(c"stall", [1, 1], stream.as_raw(), &mut [argument(&nanoseconds)]) }
    }

    /// Adds 1 to each whole `u32` of a buffer that the GPU can reach, then runs `afterwards`.
    pub fn add_one(
        &self,
        stream: &Stream,
        buffer: &mut Buffer<u8, impl StorageMut>,
        afterwards: impl FnOnce(),
    ) -> Result<()> {
        let (address, count) = (buffer.address(), buffer.len() / size_of::<u32>());
        stream.enqueue(&[], &mut [buffer.as_bytes_mut()], |raw| {
            // SAFETY: the kernel keeps to the buffer, which `enqueue` looks after.
            unsafe {
                self.launch(c"add_one", [8, 128], raw, &mut [argument(&address), argument(&count)])
            };
            afterwards();
        })
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        // A test may have left the context faulted.
        if self.device.synchronize().is_ok() {
            // SAFETY: every launch has finished.
            let _ = with_context(&self.device, || unsafe {
                cu!(self.device.driver(), cuModuleUnload(self.module as CUmodule))
            });
        }
    }
}
