//! Memory and arrays as the driver holds them: how each kind is made, and how it is released.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ops::RangeInclusive;
use std::ptr;

use crate::device::Context;
use crate::driver::{Handle, call};
use crate::sys::{
    CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE, CUDA_ARRAY3D_DESCRIPTOR, CUarray_st,
    CUmemAttach_flags,
};
use crate::{MemoryKind, Result};

/// Something that must be given back to the driver. Dropping it leaks it.
pub(crate) enum Resource {
    /// Device, managed or pinned memory. Pinned memory has one address for the host and the GPU.
    Memory { kind: MemoryKind, address: u64, bytes: usize },
    /// Registered host memory. If it is several registrations, `bounds` has the offset of each but the first.
    Registration { host: Handle<u8>, backing: Backing, bounds: Vec<usize> },
    /// A CUDA array.
    Array { handle: Handle<CUarray_st>, descriptor: CUDA_ARRAY3D_DESCRIPTOR, bytes: usize },
}

/// Any resource can be reused in place of another of the same class.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ResourceClass {
    NotReusable,
    Array { extent: [usize; 3], format: u32, channels: u32 },
    Memory { kind: u8, bytes: usize },
}

impl ResourceClass {
    pub fn memory(kind: MemoryKind, bytes: usize) -> Self {
        Self::Memory { kind: kind as u8, bytes }
    }

    /// Memory that holds this many bytes, and wastes at most half.
    pub fn fitting(kind: MemoryKind, bytes: usize) -> RangeInclusive<Self> {
        Self::memory(kind, bytes)..=Self::memory(kind, bytes.saturating_mul(2))
    }

    pub fn array(descriptor: &CUDA_ARRAY3D_DESCRIPTOR) -> Self {
        let CUDA_ARRAY3D_DESCRIPTOR { Width, Height, Depth, Format, NumChannels, .. } = *descriptor;
        Self::Array { extent: [Depth, Height, Width], format: Format.0, channels: NumChannels }
    }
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
        // SAFETY: the caller promises that `host` came from this backing's allocator, with this size, and is not used
        // again.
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
    /// Allocates memory that is not initialised. Every context can reach pinned memory.
    pub fn allocate(context: &Context, kind: MemoryKind, bytes: usize) -> Result<Self> {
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
        allocated.map_err(|error| error.allocating(bytes, kind))?;
        Ok(Self::Memory { kind, address, bytes })
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Memory { bytes, .. } | Self::Array { bytes, .. } => *bytes,
            Self::Registration { backing, .. } => backing.bytes(),
        }
    }

    /// The resource must be memory.
    pub fn address(&self) -> u64 {
        let Self::Memory { address, .. } = self else { unreachable!("only memory has an address") };
        *address
    }

    pub(super) fn class(&self) -> ResourceClass {
        match self {
            Self::Memory { kind, bytes, .. } => ResourceClass::memory(*kind, *bytes),
            Self::Array { descriptor, .. } => ResourceClass::array(descriptor),
            Self::Registration { .. } => ResourceClass::NotReusable,
        }
    }

    /// Releases it, which waits for the whole device.
    ///
    /// # Safety
    ///
    /// It must be of this context, and no work may use it any more.
    pub unsafe fn release(self, context: &Context) {
        // SAFETY: each call undoes the one that made the resource, and the caller vouches for the rest.
        let released = context.release(|driver| unsafe {
            match &self {
                &Self::Memory { kind: MemoryKind::Pinned, address, .. } => {
                    call!(driver, cuMemFreeHost(ptr::with_exposed_provenance_mut(address as usize)))
                }
                &Self::Memory { address, .. } => call!(driver, cuMemFree_v2(address)),
                Self::Registration { host, bounds, .. } => {
                    [0].iter().chain(bounds).try_for_each(|&start| {
                        call!(driver, cuMemHostUnregister(host.0.add(start).cast()))
                    })
                }
                Self::Array { handle, .. } => call!(driver, cuArrayDestroy(handle.0)),
            }
        });
        if let (Self::Registration { host, backing, .. }, true) = (self, released) {
            // SAFETY: the driver has let go of the memory.
            unsafe { backing.free(host.0) }
        }
    }
}
