// Generated from NVIDIA's cuda.h by `cargo xtask regen-bindings`. Do not edit.

pub mod types {
    use crate::{CUlaunchAttribute, CUmemLocation};
    pub const CU_MEMHOSTALLOC_PORTABLE: u32 = 1;
    pub const CU_MEMHOSTALLOC_DEVICEMAP: u32 = 2;
    pub const CU_MEMHOSTREGISTER_PORTABLE: u32 = 1;
    pub const CU_MEMHOSTREGISTER_DEVICEMAP: u32 = 2;
    pub const CU_MEMHOSTREGISTER_READ_ONLY: u32 = 8;
    pub type CUdeviceptr_v2 = ::core::ffi::c_ulonglong;
    pub type CUdeviceptr = CUdeviceptr_v2;
    pub type CUdevice_v1 = ::core::ffi::c_int;
    pub type CUdevice = CUdevice_v1;
    #[repr(C)]
    #[derive(Debug)]
    pub struct CUctx_st {
        _unused: [u8; 0],
    }
    pub type CUcontext = *mut CUctx_st;
    #[repr(C)]
    #[derive(Debug)]
    pub struct CUmod_st {
        _unused: [u8; 0],
    }
    pub type CUmodule = *mut CUmod_st;
    #[repr(C)]
    #[derive(Debug)]
    pub struct CUfunc_st {
        _unused: [u8; 0],
    }
    pub type CUfunction = *mut CUfunc_st;
    #[repr(C)]
    #[derive(Debug)]
    pub struct CUarray_st {
        _unused: [u8; 0],
    }
    pub type CUarray = *mut CUarray_st;
    #[repr(C)]
    #[derive(Debug)]
    pub struct CUevent_st {
        _unused: [u8; 0],
    }
    pub type CUevent = *mut CUevent_st;
    #[repr(C)]
    #[derive(Debug)]
    pub struct CUstream_st {
        _unused: [u8; 0],
    }
    pub type CUstream = *mut CUstream_st;
    #[repr(C)]
    #[derive(Debug)]
    pub struct CUgraph_st {
        _unused: [u8; 0],
    }
    pub type CUgraph = *mut CUgraph_st;
    #[repr(C)]
    #[derive(Debug)]
    pub struct CUgraphExec_st {
        _unused: [u8; 0],
    }
    pub type CUgraphExec = *mut CUgraphExec_st;
    #[repr(C)]
    #[derive(Debug)]
    pub struct CUmemPoolHandle_st {
        _unused: [u8; 0],
    }
    pub type CUmemoryPool = *mut CUmemPoolHandle_st;
    #[repr(C)]
    #[derive(Debug)]
    pub struct CUuserObject_st {
        _unused: [u8; 0],
    }
    pub type CUuserObject = *mut CUuserObject_st;
    impl CUmemAttach_flags_enum {
        pub const CU_MEM_ATTACH_GLOBAL: CUmemAttach_flags_enum = CUmemAttach_flags_enum(
            1,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUmemAttach_flags_enum(pub ::core::ffi::c_uint);
    pub use self::CUmemAttach_flags_enum as CUmemAttach_flags;
    impl CUstream_flags_enum {
        pub const CU_STREAM_DEFAULT: CUstream_flags_enum = CUstream_flags_enum(0);
        pub const CU_STREAM_NON_BLOCKING: CUstream_flags_enum = CUstream_flags_enum(1);
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUstream_flags_enum(pub ::core::ffi::c_uint);
    pub use self::CUstream_flags_enum as CUstream_flags;
    impl CUevent_flags_enum {
        pub const CU_EVENT_DEFAULT: CUevent_flags_enum = CUevent_flags_enum(0);
        pub const CU_EVENT_BLOCKING_SYNC: CUevent_flags_enum = CUevent_flags_enum(1);
        pub const CU_EVENT_DISABLE_TIMING: CUevent_flags_enum = CUevent_flags_enum(2);
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUevent_flags_enum(pub ::core::ffi::c_uint);
    pub use self::CUevent_flags_enum as CUevent_flags;
    impl CUatomicOperation_enum {
        pub const CU_ATOMIC_OPERATION_INTEGER_ADD: CUatomicOperation_enum = CUatomicOperation_enum(
            0,
        );
        pub const CU_ATOMIC_OPERATION_INTEGER_MIN: CUatomicOperation_enum = CUatomicOperation_enum(
            1,
        );
        pub const CU_ATOMIC_OPERATION_INTEGER_MAX: CUatomicOperation_enum = CUatomicOperation_enum(
            2,
        );
        pub const CU_ATOMIC_OPERATION_INTEGER_INCREMENT: CUatomicOperation_enum = CUatomicOperation_enum(
            3,
        );
        pub const CU_ATOMIC_OPERATION_INTEGER_DECREMENT: CUatomicOperation_enum = CUatomicOperation_enum(
            4,
        );
        pub const CU_ATOMIC_OPERATION_AND: CUatomicOperation_enum = CUatomicOperation_enum(
            5,
        );
        pub const CU_ATOMIC_OPERATION_OR: CUatomicOperation_enum = CUatomicOperation_enum(
            6,
        );
        pub const CU_ATOMIC_OPERATION_XOR: CUatomicOperation_enum = CUatomicOperation_enum(
            7,
        );
        pub const CU_ATOMIC_OPERATION_EXCHANGE: CUatomicOperation_enum = CUatomicOperation_enum(
            8,
        );
        pub const CU_ATOMIC_OPERATION_CAS: CUatomicOperation_enum = CUatomicOperation_enum(
            9,
        );
        pub const CU_ATOMIC_OPERATION_FLOAT_ADD: CUatomicOperation_enum = CUatomicOperation_enum(
            10,
        );
        pub const CU_ATOMIC_OPERATION_FLOAT_MIN: CUatomicOperation_enum = CUatomicOperation_enum(
            11,
        );
        pub const CU_ATOMIC_OPERATION_FLOAT_MAX: CUatomicOperation_enum = CUatomicOperation_enum(
            12,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUatomicOperation_enum(pub ::core::ffi::c_uint);
    pub use self::CUatomicOperation_enum as CUatomicOperation;
    impl CUatomicOperationCapability_enum {
        pub const CU_ATOMIC_CAPABILITY_SIGNED: CUatomicOperationCapability_enum = CUatomicOperationCapability_enum(
            1,
        );
        pub const CU_ATOMIC_CAPABILITY_UNSIGNED: CUatomicOperationCapability_enum = CUatomicOperationCapability_enum(
            2,
        );
        pub const CU_ATOMIC_CAPABILITY_REDUCTION: CUatomicOperationCapability_enum = CUatomicOperationCapability_enum(
            4,
        );
        pub const CU_ATOMIC_CAPABILITY_SCALAR_32: CUatomicOperationCapability_enum = CUatomicOperationCapability_enum(
            8,
        );
        pub const CU_ATOMIC_CAPABILITY_SCALAR_64: CUatomicOperationCapability_enum = CUatomicOperationCapability_enum(
            16,
        );
        pub const CU_ATOMIC_CAPABILITY_SCALAR_128: CUatomicOperationCapability_enum = CUatomicOperationCapability_enum(
            32,
        );
        pub const CU_ATOMIC_CAPABILITY_VECTOR_32x4: CUatomicOperationCapability_enum = CUatomicOperationCapability_enum(
            64,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUatomicOperationCapability_enum(pub ::core::ffi::c_uint);
    pub use self::CUatomicOperationCapability_enum as CUatomicOperationCapability;
    impl CUarray_format_enum {
        pub const CU_AD_FORMAT_UNSIGNED_INT8: CUarray_format_enum = CUarray_format_enum(
            1,
        );
        pub const CU_AD_FORMAT_UNSIGNED_INT16: CUarray_format_enum = CUarray_format_enum(
            2,
        );
        pub const CU_AD_FORMAT_UNSIGNED_INT32: CUarray_format_enum = CUarray_format_enum(
            3,
        );
        pub const CU_AD_FORMAT_SIGNED_INT8: CUarray_format_enum = CUarray_format_enum(8);
        pub const CU_AD_FORMAT_SIGNED_INT16: CUarray_format_enum = CUarray_format_enum(
            9,
        );
        pub const CU_AD_FORMAT_SIGNED_INT32: CUarray_format_enum = CUarray_format_enum(
            10,
        );
        pub const CU_AD_FORMAT_HALF: CUarray_format_enum = CUarray_format_enum(16);
        pub const CU_AD_FORMAT_FLOAT: CUarray_format_enum = CUarray_format_enum(32);
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUarray_format_enum(pub ::core::ffi::c_uint);
    pub use self::CUarray_format_enum as CUarray_format;
    impl CUdevice_attribute_enum {
        pub const CU_DEVICE_ATTRIBUTE_MAX_PITCH: CUdevice_attribute_enum = CUdevice_attribute_enum(
            11,
        );
        pub const CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT: CUdevice_attribute_enum = CUdevice_attribute_enum(
            14,
        );
        pub const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: CUdevice_attribute_enum = CUdevice_attribute_enum(
            16,
        );
        pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH: CUdevice_attribute_enum = CUdevice_attribute_enum(
            21,
        );
        pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH: CUdevice_attribute_enum = CUdevice_attribute_enum(
            22,
        );
        pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT: CUdevice_attribute_enum = CUdevice_attribute_enum(
            23,
        );
        pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH: CUdevice_attribute_enum = CUdevice_attribute_enum(
            24,
        );
        pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT: CUdevice_attribute_enum = CUdevice_attribute_enum(
            25,
        );
        pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH: CUdevice_attribute_enum = CUdevice_attribute_enum(
            26,
        );
        pub const CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING: CUdevice_attribute_enum = CUdevice_attribute_enum(
            41,
        );
        pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE: CUdevice_attribute_enum = CUdevice_attribute_enum(
            47,
        );
        pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE: CUdevice_attribute_enum = CUdevice_attribute_enum(
            48,
        );
        pub const CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE: CUdevice_attribute_enum = CUdevice_attribute_enum(
            49,
        );
        pub const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: CUdevice_attribute_enum = CUdevice_attribute_enum(
            75,
        );
        pub const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: CUdevice_attribute_enum = CUdevice_attribute_enum(
            76,
        );
        pub const CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY: CUdevice_attribute_enum = CUdevice_attribute_enum(
            83,
        );
        pub const CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED: CUdevice_attribute_enum = CUdevice_attribute_enum(
            86,
        );
        pub const CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS: CUdevice_attribute_enum = CUdevice_attribute_enum(
            88,
        );
        pub const CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS: CUdevice_attribute_enum = CUdevice_attribute_enum(
            89,
        );
        pub const CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES: CUdevice_attribute_enum = CUdevice_attribute_enum(
            100,
        );
        pub const CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: CUdevice_attribute_enum = CUdevice_attribute_enum(
            115,
        );
        pub const CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH: CUdevice_attribute_enum = CUdevice_attribute_enum(
            120,
        );
        pub const CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID: CUdevice_attribute_enum = CUdevice_attribute_enum(
            134,
        );
        pub const CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED: CUdevice_attribute_enum = CUdevice_attribute_enum(
            142,
        );
        pub const CU_DEVICE_ATTRIBUTE_ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED: CUdevice_attribute_enum = CUdevice_attribute_enum(
            147,
        );
        pub const CU_DEVICE_ATTRIBUTE_ATOMIC_REDUCTION_SUPPORTED: CUdevice_attribute_enum = CUdevice_attribute_enum(
            148,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUdevice_attribute_enum(pub ::core::ffi::c_uint);
    pub use self::CUdevice_attribute_enum as CUdevice_attribute;
    impl CUpointer_attribute_enum {
        pub const CU_POINTER_ATTRIBUTE_CONTEXT: CUpointer_attribute_enum = CUpointer_attribute_enum(
            1,
        );
        pub const CU_POINTER_ATTRIBUTE_MEMORY_TYPE: CUpointer_attribute_enum = CUpointer_attribute_enum(
            2,
        );
        pub const CU_POINTER_ATTRIBUTE_DEVICE_POINTER: CUpointer_attribute_enum = CUpointer_attribute_enum(
            3,
        );
        pub const CU_POINTER_ATTRIBUTE_IS_MANAGED: CUpointer_attribute_enum = CUpointer_attribute_enum(
            8,
        );
        pub const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: CUpointer_attribute_enum = CUpointer_attribute_enum(
            9,
        );
        pub const CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: CUpointer_attribute_enum = CUpointer_attribute_enum(
            11,
        );
        pub const CU_POINTER_ATTRIBUTE_RANGE_SIZE: CUpointer_attribute_enum = CUpointer_attribute_enum(
            12,
        );
        pub const CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: CUpointer_attribute_enum = CUpointer_attribute_enum(
            17,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUpointer_attribute_enum(pub ::core::ffi::c_uint);
    pub use self::CUpointer_attribute_enum as CUpointer_attribute;
    impl CUmemorytype_enum {
        pub const CU_MEMORYTYPE_HOST: CUmemorytype_enum = CUmemorytype_enum(1);
        pub const CU_MEMORYTYPE_DEVICE: CUmemorytype_enum = CUmemorytype_enum(2);
        pub const CU_MEMORYTYPE_ARRAY: CUmemorytype_enum = CUmemorytype_enum(3);
        pub const CU_MEMORYTYPE_UNIFIED: CUmemorytype_enum = CUmemorytype_enum(4);
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUmemorytype_enum(pub ::core::ffi::c_uint);
    pub use self::CUmemorytype_enum as CUmemorytype;
    pub type CUhostFn = ::core::option::Option<
        unsafe extern "C" fn(userData: *mut ::core::ffi::c_void),
    >;
    impl CUlaunchAttributeID_enum {
        pub const CU_LAUNCH_ATTRIBUTE_IGNORE: CUlaunchAttributeID_enum = CUlaunchAttributeID_enum(
            0,
        );
        pub const CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: CUlaunchAttributeID_enum = CUlaunchAttributeID_enum(
            4,
        );
        pub const CU_LAUNCH_ATTRIBUTE_PRIORITY: CUlaunchAttributeID_enum = CUlaunchAttributeID_enum(
            8,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUlaunchAttributeID_enum(pub ::core::ffi::c_uint);
    pub use self::CUlaunchAttributeID_enum as CUlaunchAttributeID;
    #[repr(C)]
    #[derive(Debug, Copy, Clone)]
    pub struct CUlaunchConfig_st {
        pub gridDimX: ::core::ffi::c_uint,
        pub gridDimY: ::core::ffi::c_uint,
        pub gridDimZ: ::core::ffi::c_uint,
        pub blockDimX: ::core::ffi::c_uint,
        pub blockDimY: ::core::ffi::c_uint,
        pub blockDimZ: ::core::ffi::c_uint,
        pub sharedMemBytes: ::core::ffi::c_uint,
        pub hStream: CUstream,
        pub attrs: *mut CUlaunchAttribute,
        pub numAttrs: ::core::ffi::c_uint,
    }
    #[allow(clippy::unnecessary_operation, clippy::identity_op)]
    const _: () = {
        [
            "Size of CUlaunchConfig_st",
        ][::core::mem::size_of::<CUlaunchConfig_st>() - 56usize];
        [
            "Alignment of CUlaunchConfig_st",
        ][::core::mem::align_of::<CUlaunchConfig_st>() - 8usize];
        [
            "Offset of field: CUlaunchConfig_st::gridDimX",
        ][::core::mem::offset_of!(CUlaunchConfig_st, gridDimX) - 0usize];
        [
            "Offset of field: CUlaunchConfig_st::gridDimY",
        ][::core::mem::offset_of!(CUlaunchConfig_st, gridDimY) - 4usize];
        [
            "Offset of field: CUlaunchConfig_st::gridDimZ",
        ][::core::mem::offset_of!(CUlaunchConfig_st, gridDimZ) - 8usize];
        [
            "Offset of field: CUlaunchConfig_st::blockDimX",
        ][::core::mem::offset_of!(CUlaunchConfig_st, blockDimX) - 12usize];
        [
            "Offset of field: CUlaunchConfig_st::blockDimY",
        ][::core::mem::offset_of!(CUlaunchConfig_st, blockDimY) - 16usize];
        [
            "Offset of field: CUlaunchConfig_st::blockDimZ",
        ][::core::mem::offset_of!(CUlaunchConfig_st, blockDimZ) - 20usize];
        [
            "Offset of field: CUlaunchConfig_st::sharedMemBytes",
        ][::core::mem::offset_of!(CUlaunchConfig_st, sharedMemBytes) - 24usize];
        [
            "Offset of field: CUlaunchConfig_st::hStream",
        ][::core::mem::offset_of!(CUlaunchConfig_st, hStream) - 32usize];
        [
            "Offset of field: CUlaunchConfig_st::attrs",
        ][::core::mem::offset_of!(CUlaunchConfig_st, attrs) - 40usize];
        [
            "Offset of field: CUlaunchConfig_st::numAttrs",
        ][::core::mem::offset_of!(CUlaunchConfig_st, numAttrs) - 48usize];
    };
    impl Default for CUlaunchConfig_st {
        fn default() -> Self {
            let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
            unsafe {
                ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
                s.assume_init()
            }
        }
    }
    pub type CUlaunchConfig = CUlaunchConfig_st;
    impl CUstreamCaptureStatus_enum {
        pub const CU_STREAM_CAPTURE_STATUS_NONE: CUstreamCaptureStatus_enum = CUstreamCaptureStatus_enum(
            0,
        );
        pub const CU_STREAM_CAPTURE_STATUS_ACTIVE: CUstreamCaptureStatus_enum = CUstreamCaptureStatus_enum(
            1,
        );
        pub const CU_STREAM_CAPTURE_STATUS_INVALIDATED: CUstreamCaptureStatus_enum = CUstreamCaptureStatus_enum(
            2,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUstreamCaptureStatus_enum(pub ::core::ffi::c_uint);
    pub use self::CUstreamCaptureStatus_enum as CUstreamCaptureStatus;
    impl CUstreamCaptureMode_enum {
        pub const CU_STREAM_CAPTURE_MODE_GLOBAL: CUstreamCaptureMode_enum = CUstreamCaptureMode_enum(
            0,
        );
        pub const CU_STREAM_CAPTURE_MODE_THREAD_LOCAL: CUstreamCaptureMode_enum = CUstreamCaptureMode_enum(
            1,
        );
        pub const CU_STREAM_CAPTURE_MODE_RELAXED: CUstreamCaptureMode_enum = CUstreamCaptureMode_enum(
            2,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUstreamCaptureMode_enum(pub ::core::ffi::c_uint);
    pub use self::CUstreamCaptureMode_enum as CUstreamCaptureMode;
    impl cudaError_enum {
        pub const CUDA_SUCCESS: cudaError_enum = cudaError_enum(0);
        pub const CUDA_ERROR_INVALID_VALUE: cudaError_enum = cudaError_enum(1);
        pub const CUDA_ERROR_OUT_OF_MEMORY: cudaError_enum = cudaError_enum(2);
        pub const CUDA_ERROR_NOT_INITIALIZED: cudaError_enum = cudaError_enum(3);
        pub const CUDA_ERROR_DEINITIALIZED: cudaError_enum = cudaError_enum(4);
        pub const CUDA_ERROR_PROFILER_DISABLED: cudaError_enum = cudaError_enum(5);
        pub const CUDA_ERROR_PROFILER_NOT_INITIALIZED: cudaError_enum = cudaError_enum(
            6,
        );
        pub const CUDA_ERROR_PROFILER_ALREADY_STARTED: cudaError_enum = cudaError_enum(
            7,
        );
        pub const CUDA_ERROR_PROFILER_ALREADY_STOPPED: cudaError_enum = cudaError_enum(
            8,
        );
        pub const CUDA_ERROR_STUB_LIBRARY: cudaError_enum = cudaError_enum(34);
        pub const CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER: cudaError_enum = cudaError_enum(
            36,
        );
        pub const CUDA_ERROR_DEVICE_UNAVAILABLE: cudaError_enum = cudaError_enum(46);
        pub const CUDA_ERROR_NO_DEVICE: cudaError_enum = cudaError_enum(100);
        pub const CUDA_ERROR_INVALID_DEVICE: cudaError_enum = cudaError_enum(101);
        pub const CUDA_ERROR_DEVICE_NOT_LICENSED: cudaError_enum = cudaError_enum(102);
        pub const CUDA_ERROR_INVALID_IMAGE: cudaError_enum = cudaError_enum(200);
        pub const CUDA_ERROR_INVALID_CONTEXT: cudaError_enum = cudaError_enum(201);
        pub const CUDA_ERROR_CONTEXT_ALREADY_CURRENT: cudaError_enum = cudaError_enum(
            202,
        );
        pub const CUDA_ERROR_MAP_FAILED: cudaError_enum = cudaError_enum(205);
        pub const CUDA_ERROR_UNMAP_FAILED: cudaError_enum = cudaError_enum(206);
        pub const CUDA_ERROR_ARRAY_IS_MAPPED: cudaError_enum = cudaError_enum(207);
        pub const CUDA_ERROR_ALREADY_MAPPED: cudaError_enum = cudaError_enum(208);
        pub const CUDA_ERROR_NO_BINARY_FOR_GPU: cudaError_enum = cudaError_enum(209);
        pub const CUDA_ERROR_ALREADY_ACQUIRED: cudaError_enum = cudaError_enum(210);
        pub const CUDA_ERROR_NOT_MAPPED: cudaError_enum = cudaError_enum(211);
        pub const CUDA_ERROR_NOT_MAPPED_AS_ARRAY: cudaError_enum = cudaError_enum(212);
        pub const CUDA_ERROR_NOT_MAPPED_AS_POINTER: cudaError_enum = cudaError_enum(213);
        pub const CUDA_ERROR_ECC_UNCORRECTABLE: cudaError_enum = cudaError_enum(214);
        pub const CUDA_ERROR_UNSUPPORTED_LIMIT: cudaError_enum = cudaError_enum(215);
        pub const CUDA_ERROR_CONTEXT_ALREADY_IN_USE: cudaError_enum = cudaError_enum(
            216,
        );
        pub const CUDA_ERROR_PEER_ACCESS_UNSUPPORTED: cudaError_enum = cudaError_enum(
            217,
        );
        pub const CUDA_ERROR_INVALID_PTX: cudaError_enum = cudaError_enum(218);
        pub const CUDA_ERROR_INVALID_GRAPHICS_CONTEXT: cudaError_enum = cudaError_enum(
            219,
        );
        pub const CUDA_ERROR_NVLINK_UNCORRECTABLE: cudaError_enum = cudaError_enum(220);
        pub const CUDA_ERROR_JIT_COMPILER_NOT_FOUND: cudaError_enum = cudaError_enum(
            221,
        );
        pub const CUDA_ERROR_UNSUPPORTED_PTX_VERSION: cudaError_enum = cudaError_enum(
            222,
        );
        pub const CUDA_ERROR_JIT_COMPILATION_DISABLED: cudaError_enum = cudaError_enum(
            223,
        );
        pub const CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY: cudaError_enum = cudaError_enum(
            224,
        );
        pub const CUDA_ERROR_UNSUPPORTED_DEVSIDE_SYNC: cudaError_enum = cudaError_enum(
            225,
        );
        pub const CUDA_ERROR_CONTAINED: cudaError_enum = cudaError_enum(226);
        pub const CUDA_ERROR_INVALID_SOURCE: cudaError_enum = cudaError_enum(300);
        pub const CUDA_ERROR_FILE_NOT_FOUND: cudaError_enum = cudaError_enum(301);
        pub const CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND: cudaError_enum = cudaError_enum(
            302,
        );
        pub const CUDA_ERROR_SHARED_OBJECT_INIT_FAILED: cudaError_enum = cudaError_enum(
            303,
        );
        pub const CUDA_ERROR_OPERATING_SYSTEM: cudaError_enum = cudaError_enum(304);
        pub const CUDA_ERROR_INVALID_HANDLE: cudaError_enum = cudaError_enum(400);
        pub const CUDA_ERROR_ILLEGAL_STATE: cudaError_enum = cudaError_enum(401);
        pub const CUDA_ERROR_LOSSY_QUERY: cudaError_enum = cudaError_enum(402);
        pub const CUDA_ERROR_NOT_FOUND: cudaError_enum = cudaError_enum(500);
        pub const CUDA_ERROR_NOT_READY: cudaError_enum = cudaError_enum(600);
        pub const CUDA_ERROR_ILLEGAL_ADDRESS: cudaError_enum = cudaError_enum(700);
        pub const CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: cudaError_enum = cudaError_enum(
            701,
        );
        pub const CUDA_ERROR_LAUNCH_TIMEOUT: cudaError_enum = cudaError_enum(702);
        pub const CUDA_ERROR_LAUNCH_INCOMPATIBLE_TEXTURING: cudaError_enum = cudaError_enum(
            703,
        );
        pub const CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED: cudaError_enum = cudaError_enum(
            704,
        );
        pub const CUDA_ERROR_PEER_ACCESS_NOT_ENABLED: cudaError_enum = cudaError_enum(
            705,
        );
        pub const CUDA_ERROR_PRIMARY_CONTEXT_ACTIVE: cudaError_enum = cudaError_enum(
            708,
        );
        pub const CUDA_ERROR_CONTEXT_IS_DESTROYED: cudaError_enum = cudaError_enum(709);
        pub const CUDA_ERROR_ASSERT: cudaError_enum = cudaError_enum(710);
        pub const CUDA_ERROR_TOO_MANY_PEERS: cudaError_enum = cudaError_enum(711);
        pub const CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED: cudaError_enum = cudaError_enum(
            712,
        );
        pub const CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED: cudaError_enum = cudaError_enum(
            713,
        );
        pub const CUDA_ERROR_HARDWARE_STACK_ERROR: cudaError_enum = cudaError_enum(714);
        pub const CUDA_ERROR_ILLEGAL_INSTRUCTION: cudaError_enum = cudaError_enum(715);
        pub const CUDA_ERROR_MISALIGNED_ADDRESS: cudaError_enum = cudaError_enum(716);
        pub const CUDA_ERROR_INVALID_ADDRESS_SPACE: cudaError_enum = cudaError_enum(717);
        pub const CUDA_ERROR_INVALID_PC: cudaError_enum = cudaError_enum(718);
        pub const CUDA_ERROR_LAUNCH_FAILED: cudaError_enum = cudaError_enum(719);
        pub const CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE: cudaError_enum = cudaError_enum(
            720,
        );
        pub const CUDA_ERROR_TENSOR_MEMORY_LEAK: cudaError_enum = cudaError_enum(721);
        pub const CUDA_ERROR_NOT_PERMITTED: cudaError_enum = cudaError_enum(800);
        pub const CUDA_ERROR_NOT_SUPPORTED: cudaError_enum = cudaError_enum(801);
        pub const CUDA_ERROR_SYSTEM_NOT_READY: cudaError_enum = cudaError_enum(802);
        pub const CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: cudaError_enum = cudaError_enum(
            803,
        );
        pub const CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE: cudaError_enum = cudaError_enum(
            804,
        );
        pub const CUDA_ERROR_MPS_CONNECTION_FAILED: cudaError_enum = cudaError_enum(805);
        pub const CUDA_ERROR_MPS_RPC_FAILURE: cudaError_enum = cudaError_enum(806);
        pub const CUDA_ERROR_MPS_SERVER_NOT_READY: cudaError_enum = cudaError_enum(807);
        pub const CUDA_ERROR_MPS_MAX_CLIENTS_REACHED: cudaError_enum = cudaError_enum(
            808,
        );
        pub const CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED: cudaError_enum = cudaError_enum(
            809,
        );
        pub const CUDA_ERROR_MPS_CLIENT_TERMINATED: cudaError_enum = cudaError_enum(810);
        pub const CUDA_ERROR_CDP_NOT_SUPPORTED: cudaError_enum = cudaError_enum(811);
        pub const CUDA_ERROR_CDP_VERSION_MISMATCH: cudaError_enum = cudaError_enum(812);
        pub const CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED: cudaError_enum = cudaError_enum(
            900,
        );
        pub const CUDA_ERROR_STREAM_CAPTURE_INVALIDATED: cudaError_enum = cudaError_enum(
            901,
        );
        pub const CUDA_ERROR_STREAM_CAPTURE_MERGE: cudaError_enum = cudaError_enum(902);
        pub const CUDA_ERROR_STREAM_CAPTURE_UNMATCHED: cudaError_enum = cudaError_enum(
            903,
        );
        pub const CUDA_ERROR_STREAM_CAPTURE_UNJOINED: cudaError_enum = cudaError_enum(
            904,
        );
        pub const CUDA_ERROR_STREAM_CAPTURE_ISOLATION: cudaError_enum = cudaError_enum(
            905,
        );
        pub const CUDA_ERROR_STREAM_CAPTURE_IMPLICIT: cudaError_enum = cudaError_enum(
            906,
        );
        pub const CUDA_ERROR_CAPTURED_EVENT: cudaError_enum = cudaError_enum(907);
        pub const CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD: cudaError_enum = cudaError_enum(
            908,
        );
        pub const CUDA_ERROR_TIMEOUT: cudaError_enum = cudaError_enum(909);
        pub const CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE: cudaError_enum = cudaError_enum(
            910,
        );
        pub const CUDA_ERROR_EXTERNAL_DEVICE: cudaError_enum = cudaError_enum(911);
        pub const CUDA_ERROR_INVALID_CLUSTER_SIZE: cudaError_enum = cudaError_enum(912);
        pub const CUDA_ERROR_FUNCTION_NOT_LOADED: cudaError_enum = cudaError_enum(913);
        pub const CUDA_ERROR_INVALID_RESOURCE_TYPE: cudaError_enum = cudaError_enum(914);
        pub const CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION: cudaError_enum = cudaError_enum(
            915,
        );
        pub const CUDA_ERROR_KEY_ROTATION: cudaError_enum = cudaError_enum(916);
        pub const CUDA_ERROR_STREAM_DETACHED: cudaError_enum = cudaError_enum(917);
        pub const CUDA_ERROR_UNKNOWN: cudaError_enum = cudaError_enum(999);
    }
    #[repr(transparent)]
    #[must_use]
    #[derive(Copy, Clone, Hash, PartialEq, Eq)]
    pub struct cudaError_enum(pub ::core::ffi::c_uint);
    pub use self::cudaError_enum as CUresult;
    impl CUdevice_P2PAttribute_enum {
        pub const CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED: CUdevice_P2PAttribute_enum = CUdevice_P2PAttribute_enum(
            2,
        );
        pub const CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED: CUdevice_P2PAttribute_enum = CUdevice_P2PAttribute_enum(
            3,
        );
        pub const CU_DEVICE_P2P_ATTRIBUTE_ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED: CUdevice_P2PAttribute_enum = CUdevice_P2PAttribute_enum(
            5,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUdevice_P2PAttribute_enum(pub ::core::ffi::c_uint);
    pub use self::CUdevice_P2PAttribute_enum as CUdevice_P2PAttribute;
    #[repr(C)]
    #[derive(Debug, Copy, Clone)]
    pub struct CUDA_MEMCPY3D_st {
        pub srcXInBytes: usize,
        pub srcY: usize,
        pub srcZ: usize,
        pub srcLOD: usize,
        pub srcMemoryType: CUmemorytype,
        pub srcHost: *const ::core::ffi::c_void,
        pub srcDevice: CUdeviceptr,
        pub srcArray: CUarray,
        pub reserved0: *mut ::core::ffi::c_void,
        pub srcPitch: usize,
        pub srcHeight: usize,
        pub dstXInBytes: usize,
        pub dstY: usize,
        pub dstZ: usize,
        pub dstLOD: usize,
        pub dstMemoryType: CUmemorytype,
        pub dstHost: *mut ::core::ffi::c_void,
        pub dstDevice: CUdeviceptr,
        pub dstArray: CUarray,
        pub reserved1: *mut ::core::ffi::c_void,
        pub dstPitch: usize,
        pub dstHeight: usize,
        pub WidthInBytes: usize,
        pub Height: usize,
        pub Depth: usize,
    }
    #[allow(clippy::unnecessary_operation, clippy::identity_op)]
    const _: () = {
        [
            "Size of CUDA_MEMCPY3D_st",
        ][::core::mem::size_of::<CUDA_MEMCPY3D_st>() - 200usize];
        [
            "Alignment of CUDA_MEMCPY3D_st",
        ][::core::mem::align_of::<CUDA_MEMCPY3D_st>() - 8usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::srcXInBytes",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, srcXInBytes) - 0usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::srcY",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, srcY) - 8usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::srcZ",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, srcZ) - 16usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::srcLOD",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, srcLOD) - 24usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::srcMemoryType",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, srcMemoryType) - 32usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::srcHost",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, srcHost) - 40usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::srcDevice",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, srcDevice) - 48usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::srcArray",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, srcArray) - 56usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::reserved0",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, reserved0) - 64usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::srcPitch",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, srcPitch) - 72usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::srcHeight",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, srcHeight) - 80usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::dstXInBytes",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, dstXInBytes) - 88usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::dstY",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, dstY) - 96usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::dstZ",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, dstZ) - 104usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::dstLOD",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, dstLOD) - 112usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::dstMemoryType",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, dstMemoryType) - 120usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::dstHost",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, dstHost) - 128usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::dstDevice",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, dstDevice) - 136usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::dstArray",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, dstArray) - 144usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::reserved1",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, reserved1) - 152usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::dstPitch",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, dstPitch) - 160usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::dstHeight",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, dstHeight) - 168usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::WidthInBytes",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, WidthInBytes) - 176usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::Height",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, Height) - 184usize];
        [
            "Offset of field: CUDA_MEMCPY3D_st::Depth",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_st, Depth) - 192usize];
    };
    impl Default for CUDA_MEMCPY3D_st {
        fn default() -> Self {
            let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
            unsafe {
                ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
                s.assume_init()
            }
        }
    }
    pub type CUDA_MEMCPY3D_v2 = CUDA_MEMCPY3D_st;
    pub type CUDA_MEMCPY3D = CUDA_MEMCPY3D_v2;
    #[repr(C)]
    #[derive(Debug, Copy, Clone)]
    pub struct CUDA_ARRAY3D_DESCRIPTOR_st {
        pub Width: usize,
        pub Height: usize,
        pub Depth: usize,
        pub Format: CUarray_format,
        pub NumChannels: ::core::ffi::c_uint,
        pub Flags: ::core::ffi::c_uint,
    }
    #[allow(clippy::unnecessary_operation, clippy::identity_op)]
    const _: () = {
        [
            "Size of CUDA_ARRAY3D_DESCRIPTOR_st",
        ][::core::mem::size_of::<CUDA_ARRAY3D_DESCRIPTOR_st>() - 40usize];
        [
            "Alignment of CUDA_ARRAY3D_DESCRIPTOR_st",
        ][::core::mem::align_of::<CUDA_ARRAY3D_DESCRIPTOR_st>() - 8usize];
        [
            "Offset of field: CUDA_ARRAY3D_DESCRIPTOR_st::Width",
        ][::core::mem::offset_of!(CUDA_ARRAY3D_DESCRIPTOR_st, Width) - 0usize];
        [
            "Offset of field: CUDA_ARRAY3D_DESCRIPTOR_st::Height",
        ][::core::mem::offset_of!(CUDA_ARRAY3D_DESCRIPTOR_st, Height) - 8usize];
        [
            "Offset of field: CUDA_ARRAY3D_DESCRIPTOR_st::Depth",
        ][::core::mem::offset_of!(CUDA_ARRAY3D_DESCRIPTOR_st, Depth) - 16usize];
        [
            "Offset of field: CUDA_ARRAY3D_DESCRIPTOR_st::Format",
        ][::core::mem::offset_of!(CUDA_ARRAY3D_DESCRIPTOR_st, Format) - 24usize];
        [
            "Offset of field: CUDA_ARRAY3D_DESCRIPTOR_st::NumChannels",
        ][::core::mem::offset_of!(CUDA_ARRAY3D_DESCRIPTOR_st, NumChannels) - 28usize];
        [
            "Offset of field: CUDA_ARRAY3D_DESCRIPTOR_st::Flags",
        ][::core::mem::offset_of!(CUDA_ARRAY3D_DESCRIPTOR_st, Flags) - 32usize];
    };
    impl Default for CUDA_ARRAY3D_DESCRIPTOR_st {
        fn default() -> Self {
            let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
            unsafe {
                ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
                s.assume_init()
            }
        }
    }
    pub type CUDA_ARRAY3D_DESCRIPTOR_v2 = CUDA_ARRAY3D_DESCRIPTOR_st;
    pub type CUDA_ARRAY3D_DESCRIPTOR = CUDA_ARRAY3D_DESCRIPTOR_v2;
    impl CUmemAllocationHandleType_enum {
        pub const CU_MEM_HANDLE_TYPE_NONE: CUmemAllocationHandleType_enum = CUmemAllocationHandleType_enum(
            0,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUmemAllocationHandleType_enum(pub ::core::ffi::c_uint);
    pub use self::CUmemAllocationHandleType_enum as CUmemAllocationHandleType;
    impl CUmemAccess_flags_enum {
        pub const CU_MEM_ACCESS_FLAGS_PROT_NONE: CUmemAccess_flags_enum = CUmemAccess_flags_enum(
            0,
        );
        pub const CU_MEM_ACCESS_FLAGS_PROT_READWRITE: CUmemAccess_flags_enum = CUmemAccess_flags_enum(
            3,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUmemAccess_flags_enum(pub ::core::ffi::c_uint);
    pub use self::CUmemAccess_flags_enum as CUmemAccess_flags;
    impl CUmemLocationType_enum {
        pub const CU_MEM_LOCATION_TYPE_INVALID: CUmemLocationType_enum = CUmemLocationType_enum(
            0,
        );
        pub const CU_MEM_LOCATION_TYPE_DEVICE: CUmemLocationType_enum = CUmemLocationType_enum(
            1,
        );
        pub const CU_MEM_LOCATION_TYPE_HOST: CUmemLocationType_enum = CUmemLocationType_enum(
            2,
        );
        pub const CU_MEM_LOCATION_TYPE_HOST_NUMA: CUmemLocationType_enum = CUmemLocationType_enum(
            3,
        );
        pub const CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT: CUmemLocationType_enum = CUmemLocationType_enum(
            4,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUmemLocationType_enum(pub ::core::ffi::c_uint);
    pub use self::CUmemLocationType_enum as CUmemLocationType;
    impl CUmemAllocationType_enum {
        pub const CU_MEM_ALLOCATION_TYPE_INVALID: CUmemAllocationType_enum = CUmemAllocationType_enum(
            0,
        );
        pub const CU_MEM_ALLOCATION_TYPE_PINNED: CUmemAllocationType_enum = CUmemAllocationType_enum(
            1,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUmemAllocationType_enum(pub ::core::ffi::c_uint);
    pub use self::CUmemAllocationType_enum as CUmemAllocationType;
    #[repr(C)]
    #[derive(Debug, Copy, Clone)]
    pub struct CUmemAccessDesc_st {
        pub location: CUmemLocation,
        pub flags: CUmemAccess_flags,
    }
    #[allow(clippy::unnecessary_operation, clippy::identity_op)]
    const _: () = {
        [
            "Size of CUmemAccessDesc_st",
        ][::core::mem::size_of::<CUmemAccessDesc_st>() - 12usize];
        [
            "Alignment of CUmemAccessDesc_st",
        ][::core::mem::align_of::<CUmemAccessDesc_st>() - 4usize];
        [
            "Offset of field: CUmemAccessDesc_st::location",
        ][::core::mem::offset_of!(CUmemAccessDesc_st, location) - 0usize];
        [
            "Offset of field: CUmemAccessDesc_st::flags",
        ][::core::mem::offset_of!(CUmemAccessDesc_st, flags) - 8usize];
    };
    impl Default for CUmemAccessDesc_st {
        fn default() -> Self {
            let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
            unsafe {
                ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
                s.assume_init()
            }
        }
    }
    pub type CUmemAccessDesc_v1 = CUmemAccessDesc_st;
    pub type CUmemAccessDesc = CUmemAccessDesc_v1;
    impl CUmemPool_attribute_enum {
        pub const CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES: CUmemPool_attribute_enum = CUmemPool_attribute_enum(
            3,
        );
        pub const CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: CUmemPool_attribute_enum = CUmemPool_attribute_enum(
            4,
        );
        pub const CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: CUmemPool_attribute_enum = CUmemPool_attribute_enum(
            5,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUmemPool_attribute_enum(pub ::core::ffi::c_uint);
    pub use self::CUmemPool_attribute_enum as CUmemPool_attribute;
    impl CUmemcpyFlags_enum {
        pub const CU_MEMCPY_FLAG_DEFAULT: CUmemcpyFlags_enum = CUmemcpyFlags_enum(0);
        pub const CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE: CUmemcpyFlags_enum = CUmemcpyFlags_enum(
            1,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUmemcpyFlags_enum(pub ::core::ffi::c_uint);
    pub use self::CUmemcpyFlags_enum as CUmemcpyFlags;
    impl CUmemcpySrcAccessOrder_enum {
        pub const CU_MEMCPY_SRC_ACCESS_ORDER_INVALID: CUmemcpySrcAccessOrder_enum = CUmemcpySrcAccessOrder_enum(
            0,
        );
        pub const CU_MEMCPY_SRC_ACCESS_ORDER_STREAM: CUmemcpySrcAccessOrder_enum = CUmemcpySrcAccessOrder_enum(
            1,
        );
        pub const CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL: CUmemcpySrcAccessOrder_enum = CUmemcpySrcAccessOrder_enum(
            2,
        );
        pub const CU_MEMCPY_SRC_ACCESS_ORDER_ANY: CUmemcpySrcAccessOrder_enum = CUmemcpySrcAccessOrder_enum(
            3,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUmemcpySrcAccessOrder_enum(pub ::core::ffi::c_uint);
    pub use self::CUmemcpySrcAccessOrder_enum as CUmemcpySrcAccessOrder;
    #[repr(C)]
    #[derive(Debug, Copy, Clone)]
    pub struct CUmemcpyAttributes_st {
        pub srcAccessOrder: CUmemcpySrcAccessOrder,
        pub srcLocHint: CUmemLocation,
        pub dstLocHint: CUmemLocation,
        pub flags: ::core::ffi::c_uint,
    }
    #[allow(clippy::unnecessary_operation, clippy::identity_op)]
    const _: () = {
        [
            "Size of CUmemcpyAttributes_st",
        ][::core::mem::size_of::<CUmemcpyAttributes_st>() - 24usize];
        [
            "Alignment of CUmemcpyAttributes_st",
        ][::core::mem::align_of::<CUmemcpyAttributes_st>() - 4usize];
        [
            "Offset of field: CUmemcpyAttributes_st::srcAccessOrder",
        ][::core::mem::offset_of!(CUmemcpyAttributes_st, srcAccessOrder) - 0usize];
        [
            "Offset of field: CUmemcpyAttributes_st::srcLocHint",
        ][::core::mem::offset_of!(CUmemcpyAttributes_st, srcLocHint) - 4usize];
        [
            "Offset of field: CUmemcpyAttributes_st::dstLocHint",
        ][::core::mem::offset_of!(CUmemcpyAttributes_st, dstLocHint) - 12usize];
        [
            "Offset of field: CUmemcpyAttributes_st::flags",
        ][::core::mem::offset_of!(CUmemcpyAttributes_st, flags) - 20usize];
    };
    impl Default for CUmemcpyAttributes_st {
        fn default() -> Self {
            let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
            unsafe {
                ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
                s.assume_init()
            }
        }
    }
    pub type CUmemcpyAttributes_v1 = CUmemcpyAttributes_st;
    pub type CUmemcpyAttributes = CUmemcpyAttributes_v1;
    impl CUmemcpy3DOperandType_enum {
        pub const CU_MEMCPY_OPERAND_TYPE_POINTER: CUmemcpy3DOperandType_enum = CUmemcpy3DOperandType_enum(
            1,
        );
        pub const CU_MEMCPY_OPERAND_TYPE_ARRAY: CUmemcpy3DOperandType_enum = CUmemcpy3DOperandType_enum(
            2,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUmemcpy3DOperandType_enum(pub ::core::ffi::c_uint);
    pub use self::CUmemcpy3DOperandType_enum as CUmemcpy3DOperandType;
    #[repr(C)]
    #[derive(Debug, Default, Copy, Clone)]
    pub struct CUoffset3D_st {
        pub x: usize,
        pub y: usize,
        pub z: usize,
    }
    #[allow(clippy::unnecessary_operation, clippy::identity_op)]
    const _: () = {
        ["Size of CUoffset3D_st"][::core::mem::size_of::<CUoffset3D_st>() - 24usize];
        [
            "Alignment of CUoffset3D_st",
        ][::core::mem::align_of::<CUoffset3D_st>() - 8usize];
        [
            "Offset of field: CUoffset3D_st::x",
        ][::core::mem::offset_of!(CUoffset3D_st, x) - 0usize];
        [
            "Offset of field: CUoffset3D_st::y",
        ][::core::mem::offset_of!(CUoffset3D_st, y) - 8usize];
        [
            "Offset of field: CUoffset3D_st::z",
        ][::core::mem::offset_of!(CUoffset3D_st, z) - 16usize];
    };
    pub type CUoffset3D_v1 = CUoffset3D_st;
    pub type CUoffset3D = CUoffset3D_v1;
    #[repr(C)]
    #[derive(Debug, Default, Copy, Clone)]
    pub struct CUextent3D_st {
        pub width: usize,
        pub height: usize,
        pub depth: usize,
    }
    #[allow(clippy::unnecessary_operation, clippy::identity_op)]
    const _: () = {
        ["Size of CUextent3D_st"][::core::mem::size_of::<CUextent3D_st>() - 24usize];
        [
            "Alignment of CUextent3D_st",
        ][::core::mem::align_of::<CUextent3D_st>() - 8usize];
        [
            "Offset of field: CUextent3D_st::width",
        ][::core::mem::offset_of!(CUextent3D_st, width) - 0usize];
        [
            "Offset of field: CUextent3D_st::height",
        ][::core::mem::offset_of!(CUextent3D_st, height) - 8usize];
        [
            "Offset of field: CUextent3D_st::depth",
        ][::core::mem::offset_of!(CUextent3D_st, depth) - 16usize];
    };
    pub type CUextent3D_v1 = CUextent3D_st;
    pub type CUextent3D = CUextent3D_v1;
    #[repr(C)]
    #[derive(Copy, Clone)]
    pub struct CUmemcpy3DOperand_st {
        pub type_: CUmemcpy3DOperandType,
        pub op: CUmemcpy3DOperand_st__bindgen_ty_1,
    }
    #[repr(C)]
    #[derive(Copy, Clone)]
    pub union CUmemcpy3DOperand_st__bindgen_ty_1 {
        pub ptr: CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_1,
        pub array: CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_2,
    }
    #[repr(C)]
    #[derive(Debug, Default, Copy, Clone)]
    pub struct CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_1 {
        pub ptr: CUdeviceptr,
        pub rowLength: usize,
        pub layerHeight: usize,
        pub locHint: CUmemLocation,
    }
    #[allow(clippy::unnecessary_operation, clippy::identity_op)]
    const _: () = {
        [
            "Size of CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_1",
        ][::core::mem::size_of::<CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_1>()
            - 32usize];
        [
            "Alignment of CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_1",
        ][::core::mem::align_of::<CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_1>()
            - 8usize];
        [
            "Offset of field: CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_1::ptr",
        ][::core::mem::offset_of!(CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_1, ptr)
            - 0usize];
        [
            "Offset of field: CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_1::rowLength",
        ][::core::mem::offset_of!(
            CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_1, rowLength
        ) - 8usize];
        [
            "Offset of field: CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_1::layerHeight",
        ][::core::mem::offset_of!(
            CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_1, layerHeight
        ) - 16usize];
        [
            "Offset of field: CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_1::locHint",
        ][::core::mem::offset_of!(
            CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_1, locHint
        ) - 24usize];
    };
    #[repr(C)]
    #[derive(Debug, Copy, Clone)]
    pub struct CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_2 {
        pub array: CUarray,
        pub offset: CUoffset3D,
    }
    #[allow(clippy::unnecessary_operation, clippy::identity_op)]
    const _: () = {
        [
            "Size of CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_2",
        ][::core::mem::size_of::<CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_2>()
            - 32usize];
        [
            "Alignment of CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_2",
        ][::core::mem::align_of::<CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_2>()
            - 8usize];
        [
            "Offset of field: CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_2::array",
        ][::core::mem::offset_of!(
            CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_2, array
        ) - 0usize];
        [
            "Offset of field: CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_2::offset",
        ][::core::mem::offset_of!(
            CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_2, offset
        ) - 8usize];
    };
    impl Default for CUmemcpy3DOperand_st__bindgen_ty_1__bindgen_ty_2 {
        fn default() -> Self {
            let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
            unsafe {
                ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
                s.assume_init()
            }
        }
    }
    #[allow(clippy::unnecessary_operation, clippy::identity_op)]
    const _: () = {
        [
            "Size of CUmemcpy3DOperand_st__bindgen_ty_1",
        ][::core::mem::size_of::<CUmemcpy3DOperand_st__bindgen_ty_1>() - 32usize];
        [
            "Alignment of CUmemcpy3DOperand_st__bindgen_ty_1",
        ][::core::mem::align_of::<CUmemcpy3DOperand_st__bindgen_ty_1>() - 8usize];
        [
            "Offset of field: CUmemcpy3DOperand_st__bindgen_ty_1::ptr",
        ][::core::mem::offset_of!(CUmemcpy3DOperand_st__bindgen_ty_1, ptr) - 0usize];
        [
            "Offset of field: CUmemcpy3DOperand_st__bindgen_ty_1::array",
        ][::core::mem::offset_of!(CUmemcpy3DOperand_st__bindgen_ty_1, array) - 0usize];
    };
    impl Default for CUmemcpy3DOperand_st__bindgen_ty_1 {
        fn default() -> Self {
            let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
            unsafe {
                ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
                s.assume_init()
            }
        }
    }
    #[allow(clippy::unnecessary_operation, clippy::identity_op)]
    const _: () = {
        [
            "Size of CUmemcpy3DOperand_st",
        ][::core::mem::size_of::<CUmemcpy3DOperand_st>() - 40usize];
        [
            "Alignment of CUmemcpy3DOperand_st",
        ][::core::mem::align_of::<CUmemcpy3DOperand_st>() - 8usize];
        [
            "Offset of field: CUmemcpy3DOperand_st::type_",
        ][::core::mem::offset_of!(CUmemcpy3DOperand_st, type_) - 0usize];
        [
            "Offset of field: CUmemcpy3DOperand_st::op",
        ][::core::mem::offset_of!(CUmemcpy3DOperand_st, op) - 8usize];
    };
    impl Default for CUmemcpy3DOperand_st {
        fn default() -> Self {
            let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
            unsafe {
                ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
                s.assume_init()
            }
        }
    }
    pub type CUmemcpy3DOperand_v1 = CUmemcpy3DOperand_st;
    pub type CUmemcpy3DOperand = CUmemcpy3DOperand_v1;
    #[repr(C)]
    #[derive(Copy, Clone)]
    pub struct CUDA_MEMCPY3D_BATCH_OP_st {
        pub src: CUmemcpy3DOperand,
        pub dst: CUmemcpy3DOperand,
        pub extent: CUextent3D,
        pub srcAccessOrder: CUmemcpySrcAccessOrder,
        pub flags: ::core::ffi::c_uint,
    }
    #[allow(clippy::unnecessary_operation, clippy::identity_op)]
    const _: () = {
        [
            "Size of CUDA_MEMCPY3D_BATCH_OP_st",
        ][::core::mem::size_of::<CUDA_MEMCPY3D_BATCH_OP_st>() - 112usize];
        [
            "Alignment of CUDA_MEMCPY3D_BATCH_OP_st",
        ][::core::mem::align_of::<CUDA_MEMCPY3D_BATCH_OP_st>() - 8usize];
        [
            "Offset of field: CUDA_MEMCPY3D_BATCH_OP_st::src",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_BATCH_OP_st, src) - 0usize];
        [
            "Offset of field: CUDA_MEMCPY3D_BATCH_OP_st::dst",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_BATCH_OP_st, dst) - 40usize];
        [
            "Offset of field: CUDA_MEMCPY3D_BATCH_OP_st::extent",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_BATCH_OP_st, extent) - 80usize];
        [
            "Offset of field: CUDA_MEMCPY3D_BATCH_OP_st::srcAccessOrder",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_BATCH_OP_st, srcAccessOrder) - 104usize];
        [
            "Offset of field: CUDA_MEMCPY3D_BATCH_OP_st::flags",
        ][::core::mem::offset_of!(CUDA_MEMCPY3D_BATCH_OP_st, flags) - 108usize];
    };
    impl Default for CUDA_MEMCPY3D_BATCH_OP_st {
        fn default() -> Self {
            let mut s = ::core::mem::MaybeUninit::<Self>::uninit();
            unsafe {
                ::core::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
                s.assume_init()
            }
        }
    }
    pub type CUDA_MEMCPY3D_BATCH_OP_v1 = CUDA_MEMCPY3D_BATCH_OP_st;
    pub type CUDA_MEMCPY3D_BATCH_OP = CUDA_MEMCPY3D_BATCH_OP_v1;
    impl CUuserObject_flags_enum {
        pub const CU_USER_OBJECT_NO_DESTRUCTOR_SYNC: CUuserObject_flags_enum = CUuserObject_flags_enum(
            1,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUuserObject_flags_enum(pub ::core::ffi::c_uint);
    pub use self::CUuserObject_flags_enum as CUuserObject_flags;
    impl CUuserObjectRetain_flags_enum {
        pub const CU_GRAPH_USER_OBJECT_MOVE: CUuserObjectRetain_flags_enum = CUuserObjectRetain_flags_enum(
            1,
        );
    }
    #[repr(transparent)]
    #[derive(Debug, Copy, Clone, Hash, PartialEq, Eq)]
    pub struct CUuserObjectRetain_flags_enum(pub ::core::ffi::c_uint);
    pub use self::CUuserObjectRetain_flags_enum as CUuserObjectRetain_flags;
}
pub mod names {
    use crate::CUresult;
    pub const RESULTS: &[(CUresult, &core::ffi::CStr)] = &[
        (CUresult::CUDA_SUCCESS, c"CUDA_SUCCESS"),
        (CUresult::CUDA_ERROR_INVALID_VALUE, c"CUDA_ERROR_INVALID_VALUE"),
        (CUresult::CUDA_ERROR_OUT_OF_MEMORY, c"CUDA_ERROR_OUT_OF_MEMORY"),
        (CUresult::CUDA_ERROR_NOT_INITIALIZED, c"CUDA_ERROR_NOT_INITIALIZED"),
        (CUresult::CUDA_ERROR_DEINITIALIZED, c"CUDA_ERROR_DEINITIALIZED"),
        (CUresult::CUDA_ERROR_PROFILER_DISABLED, c"CUDA_ERROR_PROFILER_DISABLED"),
        (
            CUresult::CUDA_ERROR_PROFILER_NOT_INITIALIZED,
            c"CUDA_ERROR_PROFILER_NOT_INITIALIZED",
        ),
        (
            CUresult::CUDA_ERROR_PROFILER_ALREADY_STARTED,
            c"CUDA_ERROR_PROFILER_ALREADY_STARTED",
        ),
        (
            CUresult::CUDA_ERROR_PROFILER_ALREADY_STOPPED,
            c"CUDA_ERROR_PROFILER_ALREADY_STOPPED",
        ),
        (CUresult::CUDA_ERROR_STUB_LIBRARY, c"CUDA_ERROR_STUB_LIBRARY"),
        (
            CUresult::CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER,
            c"CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER",
        ),
        (CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE, c"CUDA_ERROR_DEVICE_UNAVAILABLE"),
        (CUresult::CUDA_ERROR_NO_DEVICE, c"CUDA_ERROR_NO_DEVICE"),
        (CUresult::CUDA_ERROR_INVALID_DEVICE, c"CUDA_ERROR_INVALID_DEVICE"),
        (CUresult::CUDA_ERROR_DEVICE_NOT_LICENSED, c"CUDA_ERROR_DEVICE_NOT_LICENSED"),
        (CUresult::CUDA_ERROR_INVALID_IMAGE, c"CUDA_ERROR_INVALID_IMAGE"),
        (CUresult::CUDA_ERROR_INVALID_CONTEXT, c"CUDA_ERROR_INVALID_CONTEXT"),
        (
            CUresult::CUDA_ERROR_CONTEXT_ALREADY_CURRENT,
            c"CUDA_ERROR_CONTEXT_ALREADY_CURRENT",
        ),
        (CUresult::CUDA_ERROR_MAP_FAILED, c"CUDA_ERROR_MAP_FAILED"),
        (CUresult::CUDA_ERROR_UNMAP_FAILED, c"CUDA_ERROR_UNMAP_FAILED"),
        (CUresult::CUDA_ERROR_ARRAY_IS_MAPPED, c"CUDA_ERROR_ARRAY_IS_MAPPED"),
        (CUresult::CUDA_ERROR_ALREADY_MAPPED, c"CUDA_ERROR_ALREADY_MAPPED"),
        (CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU, c"CUDA_ERROR_NO_BINARY_FOR_GPU"),
        (CUresult::CUDA_ERROR_ALREADY_ACQUIRED, c"CUDA_ERROR_ALREADY_ACQUIRED"),
        (CUresult::CUDA_ERROR_NOT_MAPPED, c"CUDA_ERROR_NOT_MAPPED"),
        (CUresult::CUDA_ERROR_NOT_MAPPED_AS_ARRAY, c"CUDA_ERROR_NOT_MAPPED_AS_ARRAY"),
        (
            CUresult::CUDA_ERROR_NOT_MAPPED_AS_POINTER,
            c"CUDA_ERROR_NOT_MAPPED_AS_POINTER",
        ),
        (CUresult::CUDA_ERROR_ECC_UNCORRECTABLE, c"CUDA_ERROR_ECC_UNCORRECTABLE"),
        (CUresult::CUDA_ERROR_UNSUPPORTED_LIMIT, c"CUDA_ERROR_UNSUPPORTED_LIMIT"),
        (
            CUresult::CUDA_ERROR_CONTEXT_ALREADY_IN_USE,
            c"CUDA_ERROR_CONTEXT_ALREADY_IN_USE",
        ),
        (
            CUresult::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
            c"CUDA_ERROR_PEER_ACCESS_UNSUPPORTED",
        ),
        (CUresult::CUDA_ERROR_INVALID_PTX, c"CUDA_ERROR_INVALID_PTX"),
        (
            CUresult::CUDA_ERROR_INVALID_GRAPHICS_CONTEXT,
            c"CUDA_ERROR_INVALID_GRAPHICS_CONTEXT",
        ),
        (CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE, c"CUDA_ERROR_NVLINK_UNCORRECTABLE"),
        (
            CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
            c"CUDA_ERROR_JIT_COMPILER_NOT_FOUND",
        ),
        (
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
            c"CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
        ),
        (
            CUresult::CUDA_ERROR_JIT_COMPILATION_DISABLED,
            c"CUDA_ERROR_JIT_COMPILATION_DISABLED",
        ),
        (
            CUresult::CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY,
            c"CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY",
        ),
        (
            CUresult::CUDA_ERROR_UNSUPPORTED_DEVSIDE_SYNC,
            c"CUDA_ERROR_UNSUPPORTED_DEVSIDE_SYNC",
        ),
        (CUresult::CUDA_ERROR_CONTAINED, c"CUDA_ERROR_CONTAINED"),
        (CUresult::CUDA_ERROR_INVALID_SOURCE, c"CUDA_ERROR_INVALID_SOURCE"),
        (CUresult::CUDA_ERROR_FILE_NOT_FOUND, c"CUDA_ERROR_FILE_NOT_FOUND"),
        (
            CUresult::CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND,
            c"CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND",
        ),
        (
            CUresult::CUDA_ERROR_SHARED_OBJECT_INIT_FAILED,
            c"CUDA_ERROR_SHARED_OBJECT_INIT_FAILED",
        ),
        (CUresult::CUDA_ERROR_OPERATING_SYSTEM, c"CUDA_ERROR_OPERATING_SYSTEM"),
        (CUresult::CUDA_ERROR_INVALID_HANDLE, c"CUDA_ERROR_INVALID_HANDLE"),
        (CUresult::CUDA_ERROR_ILLEGAL_STATE, c"CUDA_ERROR_ILLEGAL_STATE"),
        (CUresult::CUDA_ERROR_LOSSY_QUERY, c"CUDA_ERROR_LOSSY_QUERY"),
        (CUresult::CUDA_ERROR_NOT_FOUND, c"CUDA_ERROR_NOT_FOUND"),
        (CUresult::CUDA_ERROR_NOT_READY, c"CUDA_ERROR_NOT_READY"),
        (CUresult::CUDA_ERROR_ILLEGAL_ADDRESS, c"CUDA_ERROR_ILLEGAL_ADDRESS"),
        (
            CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
            c"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES",
        ),
        (CUresult::CUDA_ERROR_LAUNCH_TIMEOUT, c"CUDA_ERROR_LAUNCH_TIMEOUT"),
        (
            CUresult::CUDA_ERROR_LAUNCH_INCOMPATIBLE_TEXTURING,
            c"CUDA_ERROR_LAUNCH_INCOMPATIBLE_TEXTURING",
        ),
        (
            CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
            c"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED",
        ),
        (
            CUresult::CUDA_ERROR_PEER_ACCESS_NOT_ENABLED,
            c"CUDA_ERROR_PEER_ACCESS_NOT_ENABLED",
        ),
        (
            CUresult::CUDA_ERROR_PRIMARY_CONTEXT_ACTIVE,
            c"CUDA_ERROR_PRIMARY_CONTEXT_ACTIVE",
        ),
        (CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED, c"CUDA_ERROR_CONTEXT_IS_DESTROYED"),
        (CUresult::CUDA_ERROR_ASSERT, c"CUDA_ERROR_ASSERT"),
        (CUresult::CUDA_ERROR_TOO_MANY_PEERS, c"CUDA_ERROR_TOO_MANY_PEERS"),
        (
            CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
            c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
        ),
        (
            CUresult::CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
            c"CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED",
        ),
        (CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR, c"CUDA_ERROR_HARDWARE_STACK_ERROR"),
        (CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION, c"CUDA_ERROR_ILLEGAL_INSTRUCTION"),
        (CUresult::CUDA_ERROR_MISALIGNED_ADDRESS, c"CUDA_ERROR_MISALIGNED_ADDRESS"),
        (
            CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE,
            c"CUDA_ERROR_INVALID_ADDRESS_SPACE",
        ),
        (CUresult::CUDA_ERROR_INVALID_PC, c"CUDA_ERROR_INVALID_PC"),
        (CUresult::CUDA_ERROR_LAUNCH_FAILED, c"CUDA_ERROR_LAUNCH_FAILED"),
        (
            CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE,
            c"CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE",
        ),
        (CUresult::CUDA_ERROR_TENSOR_MEMORY_LEAK, c"CUDA_ERROR_TENSOR_MEMORY_LEAK"),
        (CUresult::CUDA_ERROR_NOT_PERMITTED, c"CUDA_ERROR_NOT_PERMITTED"),
        (CUresult::CUDA_ERROR_NOT_SUPPORTED, c"CUDA_ERROR_NOT_SUPPORTED"),
        (CUresult::CUDA_ERROR_SYSTEM_NOT_READY, c"CUDA_ERROR_SYSTEM_NOT_READY"),
        (
            CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH,
            c"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH",
        ),
        (
            CUresult::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE,
            c"CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE",
        ),
        (
            CUresult::CUDA_ERROR_MPS_CONNECTION_FAILED,
            c"CUDA_ERROR_MPS_CONNECTION_FAILED",
        ),
        (CUresult::CUDA_ERROR_MPS_RPC_FAILURE, c"CUDA_ERROR_MPS_RPC_FAILURE"),
        (CUresult::CUDA_ERROR_MPS_SERVER_NOT_READY, c"CUDA_ERROR_MPS_SERVER_NOT_READY"),
        (
            CUresult::CUDA_ERROR_MPS_MAX_CLIENTS_REACHED,
            c"CUDA_ERROR_MPS_MAX_CLIENTS_REACHED",
        ),
        (
            CUresult::CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED,
            c"CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED",
        ),
        (
            CUresult::CUDA_ERROR_MPS_CLIENT_TERMINATED,
            c"CUDA_ERROR_MPS_CLIENT_TERMINATED",
        ),
        (CUresult::CUDA_ERROR_CDP_NOT_SUPPORTED, c"CUDA_ERROR_CDP_NOT_SUPPORTED"),
        (CUresult::CUDA_ERROR_CDP_VERSION_MISMATCH, c"CUDA_ERROR_CDP_VERSION_MISMATCH"),
        (
            CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
        ),
        (
            CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
            c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
        ),
        (CUresult::CUDA_ERROR_STREAM_CAPTURE_MERGE, c"CUDA_ERROR_STREAM_CAPTURE_MERGE"),
        (
            CUresult::CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
            c"CUDA_ERROR_STREAM_CAPTURE_UNMATCHED",
        ),
        (
            CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
            c"CUDA_ERROR_STREAM_CAPTURE_UNJOINED",
        ),
        (
            CUresult::CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
            c"CUDA_ERROR_STREAM_CAPTURE_ISOLATION",
        ),
        (
            CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
            c"CUDA_ERROR_STREAM_CAPTURE_IMPLICIT",
        ),
        (CUresult::CUDA_ERROR_CAPTURED_EVENT, c"CUDA_ERROR_CAPTURED_EVENT"),
        (
            CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
            c"CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD",
        ),
        (CUresult::CUDA_ERROR_TIMEOUT, c"CUDA_ERROR_TIMEOUT"),
        (
            CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE,
            c"CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE",
        ),
        (CUresult::CUDA_ERROR_EXTERNAL_DEVICE, c"CUDA_ERROR_EXTERNAL_DEVICE"),
        (CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE, c"CUDA_ERROR_INVALID_CLUSTER_SIZE"),
        (CUresult::CUDA_ERROR_FUNCTION_NOT_LOADED, c"CUDA_ERROR_FUNCTION_NOT_LOADED"),
        (
            CUresult::CUDA_ERROR_INVALID_RESOURCE_TYPE,
            c"CUDA_ERROR_INVALID_RESOURCE_TYPE",
        ),
        (
            CUresult::CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION,
            c"CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION",
        ),
        (CUresult::CUDA_ERROR_KEY_ROTATION, c"CUDA_ERROR_KEY_ROTATION"),
        (CUresult::CUDA_ERROR_STREAM_DETACHED, c"CUDA_ERROR_STREAM_DETACHED"),
        (CUresult::CUDA_ERROR_UNKNOWN, c"CUDA_ERROR_UNKNOWN"),
    ];
}
pub mod prototypes {
    use crate::*;
    unsafe extern "C" {
        pub fn cuGetErrorName(
            error: CUresult,
            pStr: *mut *const ::core::ffi::c_char,
        ) -> CUresult;
        pub fn cuInit(Flags: ::core::ffi::c_uint) -> CUresult;
        pub fn cuDriverGetVersion(driverVersion: *mut ::core::ffi::c_int) -> CUresult;
        pub fn cuDeviceGet(
            device: *mut CUdevice,
            ordinal: ::core::ffi::c_int,
        ) -> CUresult;
        pub fn cuDeviceGetCount(count: *mut ::core::ffi::c_int) -> CUresult;
        pub fn cuDeviceGetName(
            name: *mut ::core::ffi::c_char,
            len: ::core::ffi::c_int,
            dev: CUdevice,
        ) -> CUresult;
        pub fn cuDeviceGetAttribute(
            pi: *mut ::core::ffi::c_int,
            attrib: CUdevice_attribute,
            dev: CUdevice,
        ) -> CUresult;
        pub fn cuDeviceGetHostAtomicCapabilities(
            capabilities: *mut ::core::ffi::c_uint,
            operations: *const CUatomicOperation,
            count: ::core::ffi::c_uint,
            dev: CUdevice,
        ) -> CUresult;
        pub fn cuDevicePrimaryCtxRetain(pctx: *mut CUcontext, dev: CUdevice) -> CUresult;
        pub fn cuDevicePrimaryCtxRelease_v2(dev: CUdevice) -> CUresult;
        pub fn cuCtxPushCurrent_v2(ctx: CUcontext) -> CUresult;
        pub fn cuCtxPopCurrent_v2(pctx: *mut CUcontext) -> CUresult;
        pub fn cuCtxGetCurrent(pctx: *mut CUcontext) -> CUresult;
        pub fn cuCtxGetDevice(device: *mut CUdevice) -> CUresult;
        pub fn cuCtxSynchronize() -> CUresult;
        pub fn cuCtxGetStreamPriorityRange(
            leastPriority: *mut ::core::ffi::c_int,
            greatestPriority: *mut ::core::ffi::c_int,
        ) -> CUresult;
        pub fn cuModuleLoadData(
            module: *mut CUmodule,
            image: *const ::core::ffi::c_void,
        ) -> CUresult;
        pub fn cuModuleUnload(hmod: CUmodule) -> CUresult;
        pub fn cuModuleGetFunction(
            hfunc: *mut CUfunction,
            hmod: CUmodule,
            name: *const ::core::ffi::c_char,
        ) -> CUresult;
        pub fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize) -> CUresult;
        pub fn cuMemAlloc_v2(dptr: *mut CUdeviceptr, bytesize: usize) -> CUresult;
        pub fn cuMemFree_v2(dptr: CUdeviceptr) -> CUresult;
        pub fn cuMemGetAddressRange_v2(
            pbase: *mut CUdeviceptr,
            psize: *mut usize,
            dptr: CUdeviceptr,
        ) -> CUresult;
        pub fn cuMemFreeHost(p: *mut ::core::ffi::c_void) -> CUresult;
        pub fn cuMemHostAlloc(
            pp: *mut *mut ::core::ffi::c_void,
            bytesize: usize,
            Flags: ::core::ffi::c_uint,
        ) -> CUresult;
        pub fn cuMemHostGetDevicePointer_v2(
            pdptr: *mut CUdeviceptr,
            p: *mut ::core::ffi::c_void,
            Flags: ::core::ffi::c_uint,
        ) -> CUresult;
        pub fn cuMemAllocManaged(
            dptr: *mut CUdeviceptr,
            bytesize: usize,
            flags: ::core::ffi::c_uint,
        ) -> CUresult;
        pub fn cuMemHostRegister_v2(
            p: *mut ::core::ffi::c_void,
            bytesize: usize,
            Flags: ::core::ffi::c_uint,
        ) -> CUresult;
        pub fn cuMemHostUnregister(p: *mut ::core::ffi::c_void) -> CUresult;
        pub fn cuMemcpyAsync(
            dst: CUdeviceptr,
            src: CUdeviceptr,
            ByteCount: usize,
            hStream: CUstream,
        ) -> CUresult;
        pub fn cuMemcpy3DAsync_v2(
            pCopy: *const CUDA_MEMCPY3D,
            hStream: CUstream,
        ) -> CUresult;
        pub fn cuMemcpyBatchAsync_v2(
            dsts: *mut CUdeviceptr,
            srcs: *mut CUdeviceptr,
            sizes: *mut usize,
            count: usize,
            attrs: *mut CUmemcpyAttributes,
            attrsIdxs: *mut usize,
            numAttrs: usize,
            hStream: CUstream,
        ) -> CUresult;
        pub fn cuMemcpy3DBatchAsync_v2(
            numOps: usize,
            opList: *mut CUDA_MEMCPY3D_BATCH_OP,
            flags: ::core::ffi::c_ulonglong,
            hStream: CUstream,
        ) -> CUresult;
        pub fn cuMemcpyWithAttributesAsync(
            dst: CUdeviceptr,
            src: CUdeviceptr,
            size: usize,
            attr: *mut CUmemcpyAttributes,
            hStream: CUstream,
        ) -> CUresult;
        pub fn cuMemcpy3DWithAttributesAsync(
            op: *mut CUDA_MEMCPY3D_BATCH_OP,
            flags: ::core::ffi::c_ulonglong,
            hStream: CUstream,
        ) -> CUresult;
        pub fn cuMemsetD8Async(
            dstDevice: CUdeviceptr,
            uc: ::core::ffi::c_uchar,
            N: usize,
            hStream: CUstream,
        ) -> CUresult;
        pub fn cuArrayDestroy(hArray: CUarray) -> CUresult;
        pub fn cuArray3DCreate_v2(
            pHandle: *mut CUarray,
            pAllocateArray: *const CUDA_ARRAY3D_DESCRIPTOR,
        ) -> CUresult;
        pub fn cuMemFreeAsync(dptr: CUdeviceptr, hStream: CUstream) -> CUresult;
        pub fn cuMemPoolTrimTo(pool: CUmemoryPool, minBytesToKeep: usize) -> CUresult;
        pub fn cuMemPoolSetAttribute(
            pool: CUmemoryPool,
            attr: CUmemPool_attribute,
            value: *mut ::core::ffi::c_void,
        ) -> CUresult;
        pub fn cuMemPoolGetAttribute(
            pool: CUmemoryPool,
            attr: CUmemPool_attribute,
            value: *mut ::core::ffi::c_void,
        ) -> CUresult;
        pub fn cuMemPoolSetAccess(
            pool: CUmemoryPool,
            map: *const CUmemAccessDesc,
            count: usize,
        ) -> CUresult;
        pub fn cuMemPoolCreate(
            pool: *mut CUmemoryPool,
            poolProps: *const CUmemPoolProps,
        ) -> CUresult;
        pub fn cuMemPoolDestroy(pool: CUmemoryPool) -> CUresult;
        pub fn cuMemAllocFromPoolAsync(
            dptr: *mut CUdeviceptr,
            bytesize: usize,
            pool: CUmemoryPool,
            hStream: CUstream,
        ) -> CUresult;
        pub fn cuMemPrefetchAsync_v2(
            devPtr: CUdeviceptr,
            count: usize,
            location: CUmemLocation,
            flags: ::core::ffi::c_uint,
            hStream: CUstream,
        ) -> CUresult;
        pub fn cuMemPrefetchBatchAsync(
            dptrs: *mut CUdeviceptr,
            sizes: *mut usize,
            count: usize,
            prefetchLocs: *mut CUmemLocation,
            prefetchLocIdxs: *mut usize,
            numPrefetchLocs: usize,
            flags: ::core::ffi::c_ulonglong,
            hStream: CUstream,
        ) -> CUresult;
        pub fn cuMemDiscardBatchAsync(
            dptrs: *mut CUdeviceptr,
            sizes: *mut usize,
            count: usize,
            flags: ::core::ffi::c_ulonglong,
            hStream: CUstream,
        ) -> CUresult;
        pub fn cuMemDiscardAndPrefetchBatchAsync(
            dptrs: *mut CUdeviceptr,
            sizes: *mut usize,
            count: usize,
            prefetchLocs: *mut CUmemLocation,
            prefetchLocIdxs: *mut usize,
            numPrefetchLocs: usize,
            flags: ::core::ffi::c_ulonglong,
            hStream: CUstream,
        ) -> CUresult;
        pub fn cuPointerGetAttributes(
            numAttributes: ::core::ffi::c_uint,
            attributes: *mut CUpointer_attribute,
            data: *mut *mut ::core::ffi::c_void,
            ptr: CUdeviceptr,
        ) -> CUresult;
        pub fn cuStreamCreateWithPriority(
            phStream: *mut CUstream,
            flags: ::core::ffi::c_uint,
            priority: ::core::ffi::c_int,
        ) -> CUresult;
        pub fn cuStreamGetPriority(
            hStream: CUstream,
            priority: *mut ::core::ffi::c_int,
        ) -> CUresult;
        pub fn cuStreamGetCtx(hStream: CUstream, pctx: *mut CUcontext) -> CUresult;
        pub fn cuStreamWaitEvent(
            hStream: CUstream,
            hEvent: CUevent,
            Flags: ::core::ffi::c_uint,
        ) -> CUresult;
        pub fn cuStreamBeginCapture_v2(
            hStream: CUstream,
            mode: CUstreamCaptureMode,
        ) -> CUresult;
        pub fn cuThreadExchangeStreamCaptureMode(
            mode: *mut CUstreamCaptureMode,
        ) -> CUresult;
        pub fn cuStreamEndCapture(hStream: CUstream, phGraph: *mut CUgraph) -> CUresult;
        pub fn cuStreamIsCapturing(
            hStream: CUstream,
            captureStatus: *mut CUstreamCaptureStatus,
        ) -> CUresult;
        pub fn cuStreamQuery(hStream: CUstream) -> CUresult;
        pub fn cuStreamSynchronize(hStream: CUstream) -> CUresult;
        pub fn cuStreamDestroy_v2(hStream: CUstream) -> CUresult;
        pub fn cuEventCreate(
            phEvent: *mut CUevent,
            Flags: ::core::ffi::c_uint,
        ) -> CUresult;
        pub fn cuEventRecord(hEvent: CUevent, hStream: CUstream) -> CUresult;
        pub fn cuEventQuery(hEvent: CUevent) -> CUresult;
        pub fn cuEventSynchronize(hEvent: CUevent) -> CUresult;
        pub fn cuEventDestroy_v2(hEvent: CUevent) -> CUresult;
        pub fn cuLaunchKernel(
            f: CUfunction,
            gridDimX: ::core::ffi::c_uint,
            gridDimY: ::core::ffi::c_uint,
            gridDimZ: ::core::ffi::c_uint,
            blockDimX: ::core::ffi::c_uint,
            blockDimY: ::core::ffi::c_uint,
            blockDimZ: ::core::ffi::c_uint,
            sharedMemBytes: ::core::ffi::c_uint,
            hStream: CUstream,
            kernelParams: *mut *mut ::core::ffi::c_void,
            extra: *mut *mut ::core::ffi::c_void,
        ) -> CUresult;
        pub fn cuLaunchKernelEx(
            config: *const CUlaunchConfig,
            f: CUfunction,
            kernelParams: *mut *mut ::core::ffi::c_void,
            extra: *mut *mut ::core::ffi::c_void,
        ) -> CUresult;
        pub fn cuGraphInstantiateWithFlags(
            phGraphExec: *mut CUgraphExec,
            hGraph: CUgraph,
            flags: ::core::ffi::c_ulonglong,
        ) -> CUresult;
        pub fn cuGraphLaunch(hGraphExec: CUgraphExec, hStream: CUstream) -> CUresult;
        pub fn cuGraphExecDestroy(hGraphExec: CUgraphExec) -> CUresult;
        pub fn cuGraphDestroy(hGraph: CUgraph) -> CUresult;
        pub fn cuUserObjectCreate(
            object_out: *mut CUuserObject,
            ptr: *mut ::core::ffi::c_void,
            destroy: CUhostFn,
            initialRefcount: ::core::ffi::c_uint,
            flags: ::core::ffi::c_uint,
        ) -> CUresult;
        pub fn cuUserObjectRelease(
            object: CUuserObject,
            count: ::core::ffi::c_uint,
        ) -> CUresult;
        pub fn cuGraphRetainUserObject(
            graph: CUgraph,
            object: CUuserObject,
            count: ::core::ffi::c_uint,
            flags: ::core::ffi::c_uint,
        ) -> CUresult;
        pub fn cuDeviceCanAccessPeer(
            canAccessPeer: *mut ::core::ffi::c_int,
            dev: CUdevice,
            peerDev: CUdevice,
        ) -> CUresult;
        pub fn cuCtxEnablePeerAccess(
            peerContext: CUcontext,
            Flags: ::core::ffi::c_uint,
        ) -> CUresult;
        pub fn cuDeviceGetP2PAttribute(
            value: *mut ::core::ffi::c_int,
            attrib: CUdevice_P2PAttribute,
            srcDevice: CUdevice,
            dstDevice: CUdevice,
        ) -> CUresult;
        pub fn cuDeviceGetP2PAtomicCapabilities(
            capabilities: *mut ::core::ffi::c_uint,
            operations: *const CUatomicOperation,
            count: ::core::ffi::c_uint,
            srcDevice: CUdevice,
            dstDevice: CUdevice,
        ) -> CUresult;
    }
}
