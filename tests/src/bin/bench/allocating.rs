//! Allocating from pools, and pinning gigabytes.

use std::ptr;
use std::time::Instant;

use cuda_attr::MemoryPool;
use cuda_attr::storage::StorageMut;
use cuda_attr::sys::{CUmemLocationType as Place, *};
use cuda_attr_tests::ok;

use crate::Result;
use crate::bench::Bench;

const BYTES: usize = 1 << 20;
const CALLS: usize = 200;

pub fn run(bench: &Bench) -> Result {
    let device = &bench.device;
    pooled(
        bench,
        "alloc-device-1m",
        &device.new_device_pool(usize::MAX)?,
        Place::CU_MEM_LOCATION_TYPE_DEVICE,
    )?;
    pooled(
        bench,
        "alloc-pinned-1m",
        &device.new_pinned_pool(usize::MAX)?,
        Place::CU_MEM_LOCATION_TYPE_HOST_NUMA,
    )?;
    if bench.wants("pin-16g") { pinning(bench, "pin-16g", 16 << 30) } else { Ok(()) }
}

/// Allocates and drops, uninitialised and warm.
fn pooled(bench: &Bench, name: &str, pool: &MemoryPool<impl StorageMut>, type_: Place) -> Result {
    if !bench.wants(name) {
        return Ok(());
    }
    let (driver, stream, mut raw) = (bench.device.driver(), &bench.stream, ptr::null_mut());
    let properties = CUmemPoolProps {
        allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: CUmemLocation { type_, id: 0 },
        reserved: [0; 9],
    };
    let (kept, mut everything) = (CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
    // SAFETY: each value has its type, and nothing reads the memory.
    unsafe {
        ok!(driver, cuMemPoolCreate(&mut raw, &properties));
        ok!(driver, cuMemPoolSetAttribute(raw, kept, (&raw mut everything).cast()));
        bench.race(name, &["raw", "pool"], |contender| {
            let (start, mut address) = (Instant::now(), 0);
            for _ in 0..CALLS {
                if contender == "raw" {
                    ok!(driver, cuMemAllocFromPoolAsync(&mut address, BYTES, raw, stream.as_raw()));
                    ok!(driver, cuMemFreeAsync(address, stream.as_raw()));
                } else {
                    drop(pool.alloc_uninit::<u8>(BYTES, stream)?);
                }
            }
            let elapsed = start.elapsed();
            stream.synchronize()?;
            Ok(elapsed)
        })?;
        ok!(driver, cuMemPoolDestroy(raw));
    }
    Ok(())
}

/// Only the allocation is timed. The raw one is not zeroed.
fn pinning(bench: &Bench, name: &str, bytes: usize) -> Result {
    bench.race(name, &["raw", "safe"], |contender| {
        let (driver, start, mut pointer) = (bench.device.driver(), Instant::now(), ptr::null_mut());
        if contender == "safe" {
            let (buffer, elapsed) =
                (bench.device.alloc_pinned_large::<u8>(bytes, None)?, start.elapsed());
            assert_eq!(buffer.as_slice()?[bytes - 1], 0);
            return Ok(elapsed);
        }
        // SAFETY: `pointer` is writable, and nothing uses the memory.
        unsafe {
            ok!(
                driver,
                cuMemHostAlloc(
                    &mut pointer,
                    bytes,
                    CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP
                )
            );
            let elapsed = start.elapsed();
            ok!(driver, cuMemFreeHost(pointer));
            Ok(elapsed)
        }
    })
}
