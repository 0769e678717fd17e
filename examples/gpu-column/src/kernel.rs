//! Loads the kernel of `sum.cu`, and launches it. All of the GPU path's `unsafe` is here.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ptr;

use cuda_attr::storage::StorageMut;
use cuda_attr::sys::{CUfunction, CUmodule, CUresult};
use cuda_attr::{Buffer, Device, DeviceBuffer, Result, Stream, Version};

use crate::Number;

const PTX: &str = concat!(include_str!("sum.ptx"), "\0");
const IN_EVERY_DRIVER: &str = "every driver since CUDA 12.0 has this call";

/// The signature of `cuOccupancyMaxPotentialBlockSize`, a call that `cuda-attr` does not bind.
pub(crate) type SuggestSizes = unsafe extern "C" fn(
    grid_size: *mut c_int,
    block_size: *mut c_int,
    function: CUfunction,
    shared_bytes_callback: *const c_void,
    shared_bytes: usize,
    block_size_limit: c_int,
) -> CUresult;

/// A loaded module, which is unloaded when this is dropped.
#[derive(Debug)]
struct Module {
    device: Device,
    raw: CUmodule,
}

impl Module {
    fn load(device: &Device) -> Result<Self> {
        let load = device.driver().functions().cuModuleLoadData.expect(IN_EVERY_DRIVER);
        let mut raw = ptr::null_mut();
        // SAFETY: the PTX ends in a NUL, and `raw` is writable.
        let code = device.with_context(|| unsafe { load(&mut raw, PTX.as_ptr().cast()) })?;
        device.driver().check("cuModuleLoadData", code)?;
        Ok(Self { device: device.clone(), raw })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let unload = self.device.driver().functions().cuModuleUnload.expect(IN_EVERY_DRIVER);
        // SAFETY: `Column::sum` has waited for each launch. If this fails, the module goes with its context.
        let _ = self.device.with_context(|| unsafe { unload(self.raw) });
    }
}

#[derive(Debug)]
pub(crate) struct SumKernel<T> {
    module: Module,
    function: CUfunction,
    grid_size: u32,
    block_size: u32,
    number: PhantomData<T>,
}

// SAFETY: the driver lets any thread use its handles.
unsafe impl<T> Send for SumKernel<T> {}
// SAFETY: launching does not change the handles.
unsafe impl<T> Sync for SumKernel<T> {}

impl<T: Number> SumKernel<T> {
    pub fn load(device: &Device) -> Result<Self> {
        let driver = device.driver();
        let get_function = driver.functions().cuModuleGetFunction.expect(IN_EVERY_DRIVER);
        // SAFETY: `SuggestSizes` is the call's signature in `cuda.h`.
        let suggest_sizes = unsafe {
            driver.lookup::<SuggestSizes>(c"cuOccupancyMaxPotentialBlockSize", Version::new(6, 5))
        }?;

        let module = Module::load(device)?;
        let mut function = ptr::null_mut();
        let mut grid_size = 0;
        let mut block_size = 0;
        device.with_context(|| {
            // SAFETY: the module is loaded, and `function` is writable.
            let code = unsafe { get_function(&mut function, module.raw, T::KERNEL.as_ptr()) };
            driver.check("cuModuleGetFunction", code)?;
            // SAFETY: the function is that module's, and both sizes are writable.
            let code = unsafe {
                suggest_sizes(&mut grid_size, &mut block_size, function, ptr::null(), 0, 0)
            };
            driver.check("cuOccupancyMaxPotentialBlockSize", code)
        })??;
        Ok(Self {
            module,
            function,
            grid_size: grid_size as u32,
            block_size: block_size as u32,
            number: PhantomData,
        })
    }

    /// Queues a kernel that adds `values` to the one element of `total`.
    pub fn launch(
        &self,
        values: &DeviceBuffer<T>,
        total: &mut Buffer<T, impl StorageMut>,
        stream: &Stream,
    ) -> Result<()> {
        assert_eq!(total.len(), 1);
        let device = &self.module.device;
        let launch = device.driver().functions().cuLaunchKernel.expect(IN_EVERY_DRIVER);
        let mut values_address = values.address();
        let mut len = values.len();
        let mut total_address = total.address();
        let mut arguments: [*mut c_void; 3] = [
            (&raw mut values_address).cast(),
            (&raw mut len).cast(),
            (&raw mut total_address).cast(),
        ];

        // `enqueue` puts the launch behind the earlier work on both buffers, and their later uses behind the launch.
        let code =
            stream.enqueue(&[values.as_bytes()], &mut [total.as_bytes_mut()], |raw_stream| {
                let grid = self.grid_size;
                let block = self.block_size;
                let extra = ptr::null_mut();
                // SAFETY: these are the kernel's arguments. It reads only `values`, and writes only `total`.
                unsafe {
                    launch(
                        self.function,
                        grid,
                        1,
                        1,
                        block,
                        1,
                        1,
                        0,
                        raw_stream,
                        arguments.as_mut_ptr(),
                        extra,
                    )
                }
            })?;
        device.driver().check("cuLaunchKernel", code)
    }
}
