//! What bindgen cannot translate, or would translate differently for each header.

use core::ffi::c_int;
use core::ptr;

use crate::{
    CUdevice, CUlaunchAttributeID, CUmemAllocationHandleType, CUmemAllocationType,
    CUmemLocationType, CUstream,
};

/// A place where memory can live.
///
/// From CUDA 13.2 on, the header keeps `id` in an anonymous union. The layout is the same.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CUmemLocation {
    /// How to read `id`.
    pub type_: CUmemLocationType,
    /// A device ordinal or a NUMA node, where `type_` calls for one.
    pub id: c_int,
}

impl Default for CUmemLocation {
    fn default() -> Self {
        Self { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_INVALID, id: 0 }
    }
}

/// What a memory pool holds. Later headers name more of the reserved bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct CUmemPoolProps {
    /// It must be `CU_MEM_ALLOCATION_TYPE_PINNED`, which here means "not managed".
    pub allocType: CUmemAllocationType,
    /// How the pool can be exported.
    pub handleTypes: CUmemAllocationHandleType,
    /// Where its memory lives.
    pub location: CUmemLocation,
    /// Zeros give the defaults.
    pub reserved: [u64; 9],
}

impl CUmemPoolProps {
    /// The index in `reserved` of `maxSize`: the most bytes that the pool may grow to, from CUDA 12.2 on.
    pub const MAX_SIZE: usize = 1;
}

/// A setting of one launch. The header's value is a union of 64 bytes, with a member for each id.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct CUlaunchAttribute {
    /// How to read `value`.
    pub id: CUlaunchAttributeID,
    /// The union's bytes. At their start, a priority is a `c_int`, and a cluster's dimensions three `c_uint`s.
    pub value: [u64; 8],
}

/// The current context's legacy default stream, which a null handle also names.
pub const CU_STREAM_LEGACY: CUstream = ptr::without_provenance_mut(1);

/// The calling thread's default stream in the current context.
pub const CU_STREAM_PER_THREAD: CUstream = ptr::without_provenance_mut(2);

/// Stands for the host where a call takes a device.
pub const CU_DEVICE_CPU: CUdevice = -1;
