//! Borrowing memory and streams of kinds that the simulator lacks. `replaced_calls.rs` stages the
//! driver's answers about virtual memory with no GPU.

use std::ffi::c_void;
use std::{mem, ptr};

use cuda_attr_tests::kernels::with_context;
use cudarc::driver::sys as cu;

use crate::prelude::*;

const MIB: usize = 1 << 20;

/// Maps 2 MiB of device memory at `address`, for the rest of the process.
fn map(address: u64, accessible: bool) {
    // SAFETY: zeros are valid properties, and the address is reserved.
    unsafe {
        let (mut properties, mut handle) = (mem::zeroed::<cu::CUmemAllocationProp>(), 0);
        properties.type_ = cu::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location.type_ = cu::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        cu::cuMemCreate(&mut handle, 2 * MIB, &properties, 0).result().unwrap();
        cu::cuMemMap(address, 2 * MIB, 0, handle, 0).result().unwrap();
        let flags = cu::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = cu::CUmemAccessDesc { location: properties.location, flags };
        if accessible {
            cu::cuMemSetAccess(address, 2 * MIB, &access, 1).result().unwrap();
        }
    }
}

fn reserve(bytes: usize, at: u64) -> u64 {
    let mut address = 0;
    // SAFETY: `address` is writable.
    unsafe { cu::cuMemAddressReserve(&mut address, bytes, 0, at, 0) }.result().unwrap();
    address
}

#[test]
#[ignore = "needs a GPU"]
fn virtual_memory_can_be_borrowed_as_far_as_it_is_mapped() {
    Rig::gpu().run(|rig| {
        let (start, mib) = (with_context(&rig.device, || reserve(128 * MIB, 0)), MIB as u64);
        with_context(&rig.device, || {
            // SAFETY: nothing is mapped there.
            unsafe { cu::cuMemAddressFree(start, 128 * MIB) }.result().unwrap();
            for half in [start, start + 32 * mib] {
                assert_eq!(reserve(32 * MIB, half), half);
            }
            [0, 2, 30, 32].into_iter().for_each(|at| map(start + at * mib, true));
            map(start + 34 * mib, false);
        });
        // SAFETY: what is mapped stays so, and one buffer at a time covers it.
        let borrow =
            |at, len| unsafe { DeviceBuffer::borrow_raw(&rig.device, start + at * mib, len) };
        for at in [0, 30] {
            assert_error!(borrow(at, 8 * MIB), Error::InvalidRange { len, .. } if len == 4 * MIB);
            rig.each_way(Feature::CopyBatch, |way| {
                let (bytes, mut memory) = (pattern(at, 4 * MIB), borrow(at, 4 * MIB)?);
                let source = on_device(rig, &bytes)?;
                source.copy_blocks_to(&mut memory, 4096, &reversed(1024), &way.queue, NONE)?;
                assert!(memory.to_vec(way.stream)? == reverse_blocks(&bytes, 4096));
                Ok(())
            })?;
        }
        Ok(())
    });
}

#[cfg(feature = "engine")]
#[test]
#[ignore = "needs a GPU"]
fn another_contexts_memory_is_copied_by_the_driver() {
    Rig::gpu().run(|rig| {
        let (stream, bytes) = (rig.stream()?, pattern(1, MIB));
        // SAFETY: the context outlives its memory, which is idle while it is borrowed.
        unsafe {
            let context = cudarc::driver::result::ctx::create_v3(0, 0).unwrap();
            let theirs = Device::borrow_raw(&rig.driver, context.cast())?.alloc::<u8>(MIB)?;
            let mut memory = DeviceBuffer::borrow_raw(&rig.device, theirs.address(), MIB)?;
            let (source, queue) = (on_device(rig, &bytes)?, rig.movers()[0].on(&stream)?);
            let route = source.copy_blocks_to(&mut memory, 4096, &reversed(256), &queue, NONE)?;
            assert_ne!(route.method(), Method::Kernel);
            assert!(memory.to_vec(&stream)? == reverse_blocks(&bytes, 4096));
            drop((memory, theirs));
            cu::cuCtxDestroy_v2(context).result().unwrap();
        }
        Ok(())
    });
}

/// A green context of the whole GPU, as a `CUcontext`, and a stream of it. They are never destroyed.
fn green_context() -> (sys::CUcontext, sys::CUstream) {
    type Handle = *mut c_void;
    let [mut description, mut green, mut context, mut stream] = [ptr::null_mut::<c_void>(); 4];
    let mut resource = [0_u64; 64];
    // SAFETY: these are the signatures in `cuda.h`, and `resource` is larger than a `CUdevResource`.
    unsafe {
        let library = libloading::Library::new(sys::LIBRARY_NAME).unwrap();
        macro_rules! call {
            ($name:ident($($argument:expr => $type:ty),*)) => {{
                let function = library.get::<unsafe extern "C" fn($($type),*) -> u32>(stringify!($name));
                assert_eq!(function.unwrap()($($argument),*), 0, stringify!($name));
            }};
        }
        let resource = resource.as_mut_ptr();
        call!(cuDeviceGetDevResource(0 => i32, resource => *mut u64, 1 => u32));
        call!(cuDevResourceGenerateDesc(&mut description => *mut Handle, resource => *mut u64, 1 => u32));
        call!(cuGreenCtxCreate(&mut green => *mut Handle, description => Handle, 0 => i32, 1 => u32));
        call!(cuCtxFromGreenCtx(&mut context => *mut Handle, green => Handle));
        call!(cuGreenCtxStreamCreate(&mut stream => *mut Handle, green => Handle, 1 => u32, 0 => i32));
    }
    (context.cast(), stream.cast())
}

#[cfg(feature = "engine")]
#[test]
#[ignore = "needs a GPU"]
fn a_green_contexts_stream_works_through_a_device_of_its_own() {
    Rig::gpu().run(|rig| {
        let ((context, raw), bytes) = (green_context(), pattern(2, MIB));
        // SAFETY: both handles live for ever.
        let stream = unsafe {
            assert_error!(Stream::borrow_raw(&rig.device, raw), Error::WrongContext { .. });
            Stream::borrow_raw(&Device::borrow_raw(&rig.driver, context)?, raw)?
        };
        let (green, mover) = (stream.device(), Mover::new(stream.device(), MoverConfig::new())?);
        let (mut first, mut second) = (green.alloc(MIB)?, green.alloc(MIB)?);
        on_device(rig, &bytes)?.copy_to(&mut first, &stream)?;
        let route =
            first.copy_blocks_to(&mut second, 4096, &reversed(256), &mover.on(&stream)?, NONE)?;
        assert_eq!(route.method(), Method::Kernel);
        assert!(second.to_vec(&rig.stream()?)? == reverse_blocks(&bytes, 4096));
        Ok(())
    });
}
