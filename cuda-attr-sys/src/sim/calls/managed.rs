//! Prefetching and discarding managed memory.

use std::ffi::{c_uint, c_ulonglong};
use std::sync::Arc;

use super::{array, expand_runs};
use crate::sim::host_pointer;
use crate::sim::memory::{Kind, untagged};
use crate::sim::schedule::{Ranges, Work};
use crate::sim::state::{Answer, State, require};
use crate::*;

/// What discarded memory reads as.
const DISCARDED: u8 = 0xdd;

impl State {
    fn migrate(
        &mut self,
        stream: usize,
        addresses: &[u64],
        sizes: &[usize],
        discard: bool,
    ) -> Answer {
        let mut ranges = Ranges::default();
        for (&address, &bytes) in addresses.iter().zip(sizes) {
            require(bytes > 0 && self.classify(address, bytes)? == Kind::Managed)?;
            ranges.0.push(untagged(address)..untagged(address) + bytes as u64);
        }
        let mut work = Work::default();
        if discard {
            work.writes = ranges.clone();
            work.body = Some(Arc::new(move || {
                for range in &ranges.0 {
                    let bytes = (range.end - range.start) as usize;
                    // SAFETY: the range is ours, and is never really freed under queued work.
                    unsafe { host_pointer(range.start).write_bytes(DISCARDED, bytes) }
                }
            }));
        } else {
            work.reads = ranges;
        }
        self.enqueue(stream, work);
        Ok(())
    }

    unsafe fn migrate_batch(
        &mut self,
        (addresses, sizes, count): (*mut CUdeviceptr, *mut usize, usize),
        targets: Option<(*mut CUmemLocation, *mut usize, usize)>,
        discard: bool,
        flags: c_ulonglong,
        stream: CUstream,
    ) -> Answer {
        let stream = self.batch_stream(stream)?;
        require(flags == 0)?;
        (0..self.config.devices).try_for_each(|device| self.check_concurrent_access(device))?;
        // SAFETY: the real calls' contract.
        unsafe {
            if let Some((locations, starts, runs)) = targets {
                for location in expand_runs(array(locations, runs)?, array(starts, runs)?, count)? {
                    self.check_target(location)?;
                }
            }
            self.migrate(stream, array(addresses, count)?, array(sizes, count)?, discard)
        }
    }

    fn check_concurrent_access(&self, device: usize) -> Answer {
        let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
        require(self.attribute(device, attribute)? != 0)
    }

    fn check_target(&self, location: CUmemLocation) -> Answer {
        self.check_location(location)?;
        let id = location.id as usize;
        match location.type_ {
            CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE => self.check_concurrent_access(id),
            CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA => require(id < self.config.devices),
            other => require(other != CUmemLocationType::CU_MEM_LOCATION_TYPE_INVALID),
        }
    }

    pub fn cuMemPrefetchAsync(
        &mut self,
        address: CUdeviceptr,
        bytes: usize,
        device: CUdevice,
        stream: CUstream,
    ) -> Answer {
        let type_ = match device {
            CU_DEVICE_CPU => CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST,
            _ => CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        };
        self.cuMemPrefetchAsync_v2(address, bytes, CUmemLocation { type_, id: device }, 0, stream)
    }

    pub fn cuMemPrefetchAsync_v2(
        &mut self,
        address: CUdeviceptr,
        bytes: usize,
        location: CUmemLocation,
        flags: c_uint,
        stream: CUstream,
    ) -> Answer {
        self.current()?;
        require(flags == 0)?;
        self.check_target(location)?;
        let stream = self.running_stream(stream)?;
        self.migrate(stream, &[address], &[bytes], false)
    }

    pub unsafe fn cuMemPrefetchBatchAsync(
        &mut self,
        addresses: *mut CUdeviceptr,
        sizes: *mut usize,
        count: usize,
        locations: *mut CUmemLocation,
        starts: *mut usize,
        runs: usize,
        flags: c_ulonglong,
        stream: CUstream,
    ) -> Answer {
        let targets = Some((locations, starts, runs));
        // SAFETY: the real call's contract.
        unsafe { self.migrate_batch((addresses, sizes, count), targets, false, flags, stream) }
    }

    pub unsafe fn cuMemDiscardBatchAsync(
        &mut self,
        addresses: *mut CUdeviceptr,
        sizes: *mut usize,
        count: usize,
        flags: c_ulonglong,
        stream: CUstream,
    ) -> Answer {
        // SAFETY: the real call's contract.
        unsafe { self.migrate_batch((addresses, sizes, count), None, true, flags, stream) }
    }

    pub unsafe fn cuMemDiscardAndPrefetchBatchAsync(
        &mut self,
        addresses: *mut CUdeviceptr,
        sizes: *mut usize,
        count: usize,
        locations: *mut CUmemLocation,
        starts: *mut usize,
        runs: usize,
        flags: c_ulonglong,
        stream: CUstream,
    ) -> Answer {
        let targets = Some((locations, starts, runs));
        // SAFETY: the real call's contract.
        unsafe { self.migrate_batch((addresses, sizes, count), targets, true, flags, stream) }
    }
}
