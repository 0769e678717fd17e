//! Everything taken from `cuda.h`. The lists are closed, down to enum variants, so that a newer
//! header gives the same output.

pub const FUNCTIONS: &str = "
    cuInit cuDriverGetVersion cuGetErrorName
    cuDeviceGet cuDeviceGetCount cuDeviceGetName cuDeviceGetAttribute cuDeviceGetP2PAttribute
    cuDeviceCanAccessPeer cuDeviceGetHostAtomicCapabilities cuDeviceGetP2PAtomicCapabilities
    cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2
    cuCtxGetCurrent cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxGetDevice cuCtxSynchronize
    cuCtxEnablePeerAccess cuCtxGetStreamPriorityRange
    cuStreamCreateWithPriority cuStreamDestroy_v2 cuStreamGetPriority cuStreamGetCtx cuStreamQuery
    cuStreamSynchronize cuStreamWaitEvent cuStreamIsCapturing cuThreadExchangeStreamCaptureMode
    cuStreamBeginCapture_v2 cuStreamEndCapture
    cuGraphInstantiateWithFlags cuGraphLaunch cuGraphExecDestroy cuGraphDestroy
    cuUserObjectCreate cuUserObjectRelease cuGraphRetainUserObject
    cuEventCreate cuEventDestroy_v2 cuEventRecord cuEventQuery cuEventSynchronize
    cuMemGetInfo_v2 cuMemAlloc_v2 cuMemAllocManaged cuMemFree_v2 cuMemHostAlloc cuMemFreeHost
    cuMemHostRegister_v2 cuMemHostUnregister cuMemHostGetDevicePointer_v2 cuPointerGetAttributes
    cuMemGetAddressRange_v2 cuArray3DCreate_v2 cuArrayDestroy
    cuMemPoolCreate cuMemPoolDestroy cuMemPoolSetAttribute cuMemPoolGetAttribute cuMemPoolSetAccess
    cuMemPoolTrimTo cuMemAllocFromPoolAsync cuMemFreeAsync
    cuMemsetD8Async cuMemcpyAsync cuMemcpy3DAsync_v2
    cuMemcpyBatchAsync_v2 cuMemcpy3DBatchAsync_v2
    cuMemcpyWithAttributesAsync cuMemcpy3DWithAttributesAsync
    cuMemPrefetchAsync_v2 cuMemPrefetchBatchAsync cuMemDiscardBatchAsync
    cuMemDiscardAndPrefetchBatchAsync
    cuModuleLoadData cuModuleUnload cuModuleGetFunction cuLaunchKernel cuLaunchKernelEx
";

/// Types that no listed function names.
pub const TYPES: &str = "
    CUatomicOperationCapability CUmemcpyFlags CUmemLocationType CUmemAttach_flags CUstream_flags
    CUevent_flags CUlaunchAttributeID CUmemAllocationType CUmemAllocationHandleType
    CUuserObject_flags CUuserObjectRetain_flags
";

pub const CONSTANTS: &str = "
    CU_MEMHOSTALLOC_PORTABLE CU_MEMHOSTALLOC_DEVICEMAP
    CU_MEMHOSTREGISTER_PORTABLE CU_MEMHOSTREGISTER_DEVICEMAP CU_MEMHOSTREGISTER_READ_ONLY
";

/// Enum variants, as a common prefix and the names that follow it.
pub const VARIANTS: &[(&str, &str)] = &[
    ("CUDA_", "SUCCESS"),
    (
        "CUDA_ERROR_",
        "INVALID_VALUE OUT_OF_MEMORY NOT_INITIALIZED DEINITIALIZED STUB_LIBRARY NO_DEVICE
         INVALID_DEVICE INVALID_CONTEXT NO_BINARY_FOR_GPU ECC_UNCORRECTABLE NVLINK_UNCORRECTABLE
         PEER_ACCESS_UNSUPPORTED CONTAINED INVALID_HANDLE ILLEGAL_STATE NOT_FOUND NOT_READY
         ILLEGAL_ADDRESS LAUNCH_TIMEOUT PEER_ACCESS_ALREADY_ENABLED CONTEXT_IS_DESTROYED ASSERT
         OPERATING_SYSTEM
         NOT_PERMITTED
         HOST_MEMORY_ALREADY_REGISTERED HOST_MEMORY_NOT_REGISTERED HARDWARE_STACK_ERROR
         ILLEGAL_INSTRUCTION MISALIGNED_ADDRESS INVALID_ADDRESS_SPACE INVALID_PC LAUNCH_FAILED
         TENSOR_MEMORY_LEAK NOT_SUPPORTED SYSTEM_DRIVER_MISMATCH COMPAT_NOT_SUPPORTED_ON_DEVICE
         MPS_CLIENT_TERMINATED STREAM_CAPTURE_UNSUPPORTED STREAM_CAPTURE_INVALIDATED
         STREAM_CAPTURE_IMPLICIT EXTERNAL_DEVICE UNKNOWN",
    ),
    (
        "CU_DEVICE_ATTRIBUTE_",
        "MAX_PITCH TEXTURE_ALIGNMENT MULTIPROCESSOR_COUNT UNIFIED_ADDRESSING
         COMPUTE_CAPABILITY_MAJOR COMPUTE_CAPABILITY_MINOR MANAGED_MEMORY
         HOST_NATIVE_ATOMIC_SUPPORTED PAGEABLE_MEMORY_ACCESS CONCURRENT_MANAGED_ACCESS
         PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED
         ATOMIC_REDUCTION_SUPPORTED MEMORY_POOLS_SUPPORTED HOST_NUMA_ID
         HOST_NUMA_MEMORY_POOLS_SUPPORTED CLUSTER_LAUNCH",
    ),
    (
        "CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE",
        "1D_WIDTH 2D_WIDTH 2D_HEIGHT 3D_WIDTH 3D_HEIGHT 3D_DEPTH 3D_WIDTH_ALTERNATE
         3D_HEIGHT_ALTERNATE 3D_DEPTH_ALTERNATE",
    ),
    (
        "CU_DEVICE_P2P_ATTRIBUTE_",
        "ACCESS_SUPPORTED NATIVE_ATOMIC_SUPPORTED ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED",
    ),
    (
        "CU_ATOMIC_OPERATION_",
        "INTEGER_ADD INTEGER_MIN INTEGER_MAX INTEGER_INCREMENT INTEGER_DECREMENT AND OR XOR
         EXCHANGE CAS FLOAT_ADD FLOAT_MIN FLOAT_MAX",
    ),
    (
        "CU_ATOMIC_CAPABILITY_",
        "SIGNED UNSIGNED REDUCTION SCALAR_32 SCALAR_64 SCALAR_128 VECTOR_32x4",
    ),
    ("CU_MEMCPY_SRC_ACCESS_ORDER_", "INVALID STREAM DURING_API_CALL ANY"),
    ("CU_MEMCPY_FLAG_", "DEFAULT PREFER_OVERLAP_WITH_COMPUTE"),
    ("CU_MEMCPY_OPERAND_TYPE_", "POINTER ARRAY"),
    ("CU_MEM_LOCATION_TYPE_", "INVALID DEVICE HOST HOST_NUMA HOST_NUMA_CURRENT"),
    ("CU_MEMORYTYPE_", "HOST DEVICE ARRAY UNIFIED"),
    ("CU_MEM_ALLOCATION_TYPE_", "INVALID PINNED"),
    ("CU_MEM_HANDLE_TYPE_", "NONE"),
    ("CU_MEM_ACCESS_FLAGS_", "PROT_NONE PROT_READWRITE"),
    (
        "CU_MEMPOOL_ATTR_",
        "REUSE_ALLOW_INTERNAL_DEPENDENCIES RELEASE_THRESHOLD RESERVED_MEM_CURRENT",
    ),
    ("CU_LAUNCH_ATTRIBUTE_", "IGNORE PRIORITY CLUSTER_DIMENSION"),
    ("CU_MEM_ATTACH_", "GLOBAL"),
    (
        "CU_POINTER_ATTRIBUTE_",
        "MEMORY_TYPE DEVICE_POINTER IS_MANAGED DEVICE_ORDINAL RANGE_START_ADDR RANGE_SIZE
         CONTEXT MEMPOOL_HANDLE",
    ),
    (
        "CU_AD_FORMAT_",
        "UNSIGNED_INT8 UNSIGNED_INT16 UNSIGNED_INT32 SIGNED_INT8 SIGNED_INT16 SIGNED_INT32 HALF
         FLOAT",
    ),
    ("CU_STREAM_", "DEFAULT NON_BLOCKING"),
    ("CU_STREAM_CAPTURE_STATUS_", "NONE ACTIVE INVALIDATED"),
    ("CU_STREAM_CAPTURE_MODE_", "GLOBAL THREAD_LOCAL RELAXED"),
    ("CU_USER_OBJECT_", "NO_DESTRUCTOR_SYNC"),
    ("CU_GRAPH_USER_OBJECT_", "MOVE"),
    ("CU_EVENT_", "DEFAULT BLOCKING_SYNC DISABLE_TIMING"),
];
