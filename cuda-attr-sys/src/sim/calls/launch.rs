//! Kernels.

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::time::Instant;

use super::array;
use crate::sim::memory::{Kind, untagged};
use crate::sim::schedule::{Ranges, Work};
use crate::sim::state::{Answer, State, answer, as_pointer, new_handle, require};
use crate::sim::{Launch, Problem};
use crate::*;

const THREADS_PER_MULTIPROCESSOR: u64 = 2048;

impl State {
    /// A kernel that strays is not refused, as a copy is: it would fault the context.
    fn kernel_ranges(&mut self, device: usize, spans: &[(u64, usize)]) -> Answer<Ranges> {
        let mut ranges = Ranges::default();
        for &(address, bytes) in spans.iter().filter(|span| span.1 > 0) {
            if !self.kernel_reaches(device, address, bytes) {
                let problem = format!("a kernel cannot reach {bytes} bytes at {address:#x}");
                self.problems.push(Problem::Invalid(problem));
                return Err(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
            }
            ranges.0.push(untagged(address)..untagged(address) + bytes as u64);
        }
        Ok(ranges)
    }

    /// Unlike a copy, a kernel may go on from one host registration into the next.
    fn kernel_reaches(&mut self, device: usize, mut address: u64, mut bytes: usize) -> bool {
        while let Some(found) =
            self.memory.find(address).filter(|found| found.kind == Kind::Registered)
            && let available = (found.range().end - untagged(address)) as usize
            && available < bytes
        {
            (address, bytes) = (address + available as u64, bytes - available);
        }
        let is_mapped = self.memory.find(address).is_none_or(|found| {
            match found.pool.and_then(|pool| self.pools.get(&pool)) {
                Some(pool) => pool.accessors.contains(&device),
                None if found.kind == Kind::Device && found.device != device => {
                    self.enabled_peers.contains(&(device, found.device))
                }
                None => true,
            }
        });
        is_mapped && self.classify(address, bytes).is_ok_and(|kind| kind != Kind::Pageable)
    }

    pub unsafe fn cuModuleLoadData(
        &mut self,
        module: *mut CUmodule,
        image: *const c_void,
    ) -> Answer {
        self.current()?;
        require(!image.is_null())?;
        if self.config.kernels.is_empty() {
            return Err(CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU);
        }
        let handle = new_handle();
        self.modules.insert(handle);
        // SAFETY: the real call's contract.
        unsafe { answer(module, as_pointer(handle)) }
    }

    pub fn cuModuleUnload(&mut self, module: CUmodule) -> Answer {
        self.modules.take(&module.addr()).map(drop).ok_or_else(|| self.invalid_handle("module"))
    }

    pub unsafe fn cuModuleGetFunction(
        &mut self,
        function: *mut CUfunction,
        module: CUmodule,
        name: *const c_char,
    ) -> Answer {
        if !self.modules.contains(&module.addr()) {
            return Err(self.invalid_handle("module"));
        }
        // SAFETY: the real call's contract.
        let name = unsafe { CStr::from_ptr(name) }.to_bytes();
        let index = self.config.kernels.iter().position(|kernel| kernel.name.as_bytes() == name);
        let handle = module.addr() << 16 | index.ok_or(CUresult::CUDA_ERROR_NOT_FOUND)?;
        // SAFETY: the real call's contract.
        unsafe { answer(function, as_pointer(handle)) }
    }

    pub fn cuLaunchKernel(
        &mut self,
        function: CUfunction,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        _shared_bytes: c_uint,
        stream: CUstream,
        parameters: *mut *mut c_void,
        _extra: *mut *mut c_void,
    ) -> Answer {
        let (grid, block, stream) =
            ([grid_x, grid_y, grid_z], [block_x, block_y, block_z], self.stream(stream)?);
        let priority = self.streams[&stream].priority;
        self.launch(
            function,
            &Launch { grid, block, priority, cluster: [1; 3], parameters },
            stream,
        )
    }

    pub unsafe fn cuLaunchKernelEx(
        &mut self,
        config: *const CUlaunchConfig,
        function: CUfunction,
        parameters: *mut *mut c_void,
        _extra: *mut *mut c_void,
    ) -> Answer {
        // SAFETY: the real call's contract.
        let config = unsafe { array(config, 1) }?[0];
        let stream = self.stream(config.hStream)?;
        let (mut priority, mut cluster) = (self.streams[&stream].priority, [1; 3]);
        // SAFETY: the real call's contract, which allows no attributes.
        let attributes = unsafe { array(config.attrs, config.numAttrs as usize) };
        for attribute in attributes.unwrap_or_default() {
            if attribute.id == CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY {
                priority = attribute.value[0] as i32;
            }
            if attribute.id == CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION {
                let [both, z, ..] = attribute.value;
                cluster = [both as u32, (both >> 32) as u32, z as u32];
            }
        }
        let grid = [config.gridDimX, config.gridDimY, config.gridDimZ];
        let device = self.current()?;
        let has_clusters =
            self.attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? != 0;
        require(has_clusters || cluster == [1; 3])?;
        require(grid.iter().zip(cluster).all(|(blocks, each)| blocks.is_multiple_of(each)))?;
        let block = [config.blockDimX, config.blockDimY, config.blockDimZ];
        self.launch(function, &Launch { grid, block, priority, cluster, parameters }, stream)
    }

    fn launch(&mut self, function: CUfunction, launch: &Launch, stream: usize) -> Answer {
        let (device, Launch { grid, block, .. }) = (self.current()?, launch);
        if !self.modules.contains(&(function.addr() >> 16)) {
            return Err(self.invalid_handle("function"));
        }
        require(!grid.contains(&0) && block.iter().all(|threads| (1..=1024).contains(threads)))?;
        let kernel = &self.config.kernels[function.addr() & 0xffff];
        let run = (kernel.launch)(launch);
        let threads =
            grid.iter().chain(block).fold(1_u64, |all, &extent| all.saturating_mul(extent.into()));
        let multiprocessors =
            self.attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let work = Work {
            reads: self.kernel_ranges(device, &run.reads)?,
            writes: self.kernel_ranges(device, &run.writes)?,
            not_before: Instant::now().checked_add(run.duration),
            until: run.until,
            fills_device: threads >= multiprocessors as u64 * THREADS_PER_MULTIPROCESSOR,
            needs_multiprocessor: true,
            body: Some(run.body),
            ..Work::default()
        };
        self.enqueue(stream, work);
        Ok(())
    }
}
