//! Memory and arrays as the driver holds them: how each kind is made, and how it is released.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr;

use super::Context;
use crate::driver::{Handle, call};
use crate::sys::{
    CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUDA_ARRAY3D_DESCRIPTOR, CUarray_st,
    CUmemAttach_flags, CUmemPoolHandle_st,
};
use crate::{MemoryKind, Result};

/// Something that must be given back to the driver. Dropping it leaks it.
pub(crate) enum Resource {
    /// Device, managed or pinned memory. Pinned memory has one address for the host and the GPU.
    Memory {
        kind: MemoryKind,
        address: u64,
        bytes: usize,
    },
    Registration {
        host: Handle<u8>,
        backing: Backing,
    },
    Array {
        handle: Handle<CUarray_st>,
        descriptor: CUDA_ARRAY3D_DESCRIPTOR,
        bytes: usize,
    },
    /// One of the driver's pools, with the allocations that are still out.
    Pool {
        handle: Handle<CUmemPoolHandle_st>,
        allocations: Vec<u64>,
    },
}

/// Whose memory a registration locks.
#[derive(Clone, Copy)]
pub(crate) enum Backing {
    Borrowed,
    Heap(Layout),
    /// An anonymous mapping of this many bytes.
    #[cfg(target_os = "linux")]
    Mapping(usize),
}

impl Backing {
    /// # Safety
    ///
    /// `host` must be this backing's memory, which nothing may use again.
    pub unsafe fn free(self, host: *mut u8) {
        // SAFETY: the caller's contract.
        unsafe {
            match self {
                Self::Heap(layout) if layout.size() > 0 => alloc::dealloc(host, layout),
                #[cfg(target_os = "linux")]
                Self::Mapping(bytes) => _ = libc::munmap(host.cast(), bytes),
                _ => {}
            }
        }
    }

    fn bytes(self) -> usize {
        match self {
            Self::Borrowed => 0,
            Self::Heap(layout) => layout.size(),
            #[cfg(target_os = "linux")]
            Self::Mapping(bytes) => bytes,
        }
    }
}

impl Resource {
    /// Allocates memory that is not initialised, and returns its address. Every context can reach
    /// pinned memory.
    pub fn allocate(context: &Context, kind: MemoryKind, bytes: usize) -> Result<u64> {
        let (driver, _entered) = (&context.driver, context.enter_relaxed()?);
        let (mut address, mut host) = (0, ptr::null_mut());
        let global = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL.0;
        let everywhere = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: `address` and `host` are writable.
        let allocated = unsafe {
            match kind {
                MemoryKind::Device => call!(driver, cuMemAlloc_v2(&mut address, bytes)),
                MemoryKind::Managed => {
                    call!(driver, cuMemAllocManaged(&mut address, bytes, global))
                }
                _ => call!(driver, cuMemHostAlloc(&mut host, bytes, everywhere))
                    .map(|()| address = host.expose_provenance() as u64),
            }
        };
        allocated.map(|()| address).map_err(|error| error.allocating(bytes, kind))
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Memory { bytes, .. } | Self::Array { bytes, .. } => *bytes,
            Self::Registration { backing, .. } => backing.bytes(),
            Self::Pool { .. } => 0,
        }
    }

    /// Releases it, which for all but a pool waits for the whole device.
    ///
    /// # Safety
    ///
    /// It must be of this context, and no work may use it any more. A pool must have no allocations.
    pub unsafe fn release(self, context: &Context) {
        // SAFETY: each call undoes the one that made the resource, and the caller vouches for the rest.
        let released = context.release(|driver| unsafe {
            match &self {
                &Self::Memory { kind: MemoryKind::Pinned, address, .. } => {
                    call!(driver, cuMemFreeHost(ptr::with_exposed_provenance_mut(address as usize)))
                }
                &Self::Memory { address, .. } => call!(driver, cuMemFree_v2(address)),
                Self::Registration { host, .. } => {
                    call!(driver, cuMemHostUnregister(host.0.cast()))
                }
                Self::Array { handle, .. } => call!(driver, cuArrayDestroy(handle.0)),
                Self::Pool { handle, .. } => call!(driver, cuMemPoolDestroy(handle.0)),
            }
        });
        if let (Self::Registration { host, backing }, true) = (self, released) {
            // SAFETY: the driver has let go of the memory.
            unsafe { backing.free(host.0) }
        }
    }
}
