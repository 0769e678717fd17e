//! The one list of driver calls.

/// Hands `$callback!` every row: first CUDA version, exported name, and signature.
///
/// A row marked `[hidden]` has an older signature that `cuda.h` no longer declares.
macro_rules! with_symbols {
    ($callback:ident) => {
        $callback! {
            2000 cuInit(flags: c_uint);
            2020 cuDriverGetVersion(version: *mut c_int);
            6000 cuGetErrorName(error: CUresult, name: *mut *const c_char);

            2000 cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
            2000 cuDeviceGetCount(count: *mut c_int);
            2000 cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
            2000 cuDeviceGetAttribute(
                value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
            8000 cuDeviceGetP2PAttribute(
                value: *mut c_int, attribute: CUdevice_P2PAttribute, src: CUdevice, dst: CUdevice);
            4000 cuDeviceCanAccessPeer(can: *mut c_int, device: CUdevice, peer: CUdevice);
            13000 cuDeviceGetHostAtomicCapabilities(
                masks: *mut c_uint, operations: *const CUatomicOperation, count: c_uint,
                device: CUdevice);
            13000 cuDeviceGetP2PAtomicCapabilities(
                masks: *mut c_uint, operations: *const CUatomicOperation, count: c_uint,
                src: CUdevice, dst: CUdevice);

            7000 cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
            11000 cuDevicePrimaryCtxRelease_v2(device: CUdevice);
            4000 cuCtxGetCurrent(context: *mut CUcontext);
            4000 cuCtxPushCurrent_v2(context: CUcontext);
            4000 cuCtxPopCurrent_v2(context: *mut CUcontext);
            2000 cuCtxGetDevice(device: *mut CUdevice);
            2000 cuCtxSynchronize();
            4000 cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
            5050 cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);

            5050 cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
            4000 cuStreamDestroy_v2(stream: CUstream);
            5050 cuStreamGetPriority(stream: CUstream, priority: *mut c_int);
            9020 cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
            2000 cuStreamQuery(stream: CUstream);
            2000 cuStreamSynchronize(stream: CUstream);
            3020 cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);

            10000 cuStreamIsCapturing(stream: CUstream, status: *mut CUstreamCaptureStatus);
            10010 cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);
            10010 cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
            10000 cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
            11040 cuGraphInstantiateWithFlags(
                executable: *mut CUgraphExec, graph: CUgraph, flags: c_ulonglong);
            10000 cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
            10000 cuGraphExecDestroy(executable: CUgraphExec);
            10000 cuGraphDestroy(graph: CUgraph);
            11030 cuStreamGetCaptureInfo_v2[hidden](
                stream: CUstream, status: *mut CUstreamCaptureStatus, id: *mut u64,
                graph: *mut CUgraph, dependencies: *mut *const c_void, count: *mut usize);
            11030 cuUserObjectCreate(
                object: *mut CUuserObject, data: *mut c_void, destroy: CUhostFn, references: c_uint,
                flags: c_uint);
            11030 cuUserObjectRelease(object: CUuserObject, references: c_uint);
            11030 cuGraphRetainUserObject(
                graph: CUgraph, object: CUuserObject, references: c_uint, flags: c_uint);

            2000 cuEventCreate(event: *mut CUevent, flags: c_uint);
            4000 cuEventDestroy_v2(event: CUevent);
            2000 cuEventRecord(event: CUevent, stream: CUstream);
            2000 cuEventQuery(event: CUevent);
            2000 cuEventSynchronize(event: CUevent);
            2000 cuEventElapsedTime[hidden](milliseconds: *mut f32, start: CUevent, end: CUevent);

            3020 cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
            3020 cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
            6000 cuMemAllocManaged(address: *mut CUdeviceptr, bytes: usize, flags: c_uint);
            3020 cuMemFree_v2(address: CUdeviceptr);
            2020 cuMemHostAlloc(pointer: *mut *mut c_void, bytes: usize, flags: c_uint);
            2000 cuMemFreeHost(pointer: *mut c_void);
            6050 cuMemHostRegister_v2(pointer: *mut c_void, bytes: usize, flags: c_uint);
            4000 cuMemHostUnregister(pointer: *mut c_void);
            3020 cuMemHostGetDevicePointer_v2(
                address: *mut CUdeviceptr, pointer: *mut c_void, flags: c_uint);
            7000 cuPointerGetAttributes(
                count: c_uint, attributes: *mut CUpointer_attribute, values: *mut *mut c_void,
                address: CUdeviceptr);
            3020 cuMemGetAddressRange_v2(
                start: *mut CUdeviceptr, bytes: *mut usize, address: CUdeviceptr);
            3020 cuArray3DCreate_v2(
                array: *mut CUarray, descriptor: *const CUDA_ARRAY3D_DESCRIPTOR);
            2000 cuArrayDestroy(array: CUarray);

            11020 cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
            11020 cuMemPoolDestroy(pool: CUmemoryPool);
            11020 cuMemPoolSetAttribute(
                pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
            11020 cuMemPoolGetAttribute(
                pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void);
            11020 cuMemPoolSetAccess(pool: CUmemoryPool, map: *const CUmemAccessDesc, count: usize);
            11020 cuMemPoolTrimTo(pool: CUmemoryPool, kept_bytes: usize);
            11020 cuMemAllocFromPoolAsync(
                address: *mut CUdeviceptr, bytes: usize, pool: CUmemoryPool, stream: CUstream);
            11020 cuMemFreeAsync(address: CUdeviceptr, stream: CUstream);

            3020 cuMemsetD8Async(dst: CUdeviceptr, value: c_uchar, bytes: usize, stream: CUstream);
            4000 cuMemcpyAsync(dst: CUdeviceptr, src: CUdeviceptr, bytes: usize, stream: CUstream);
            3020 cuMemcpy3DAsync_v2(copy: *const CUDA_MEMCPY3D, stream: CUstream);
            12080 cuMemcpyBatchAsync[hidden](
                dsts: *mut CUdeviceptr, srcs: *mut CUdeviceptr, sizes: *mut usize, count: usize,
                attributes: *mut CUmemcpyAttributes, starts: *mut usize, runs: usize,
                failed: *mut usize, stream: CUstream);
            13000 cuMemcpyBatchAsync_v2(
                dsts: *mut CUdeviceptr, srcs: *mut CUdeviceptr, sizes: *mut usize, count: usize,
                attributes: *mut CUmemcpyAttributes, starts: *mut usize, runs: usize,
                stream: CUstream);
            12080 cuMemcpy3DBatchAsync[hidden](
                count: usize, operations: *mut CUDA_MEMCPY3D_BATCH_OP, failed: *mut usize,
                flags: c_ulonglong, stream: CUstream);
            13000 cuMemcpy3DBatchAsync_v2(
                count: usize, operations: *mut CUDA_MEMCPY3D_BATCH_OP, flags: c_ulonglong,
                stream: CUstream);
            13020 cuMemcpyWithAttributesAsync(
                dst: CUdeviceptr, src: CUdeviceptr, bytes: usize,
                attributes: *mut CUmemcpyAttributes, stream: CUstream);
            13020 cuMemcpy3DWithAttributesAsync(
                operation: *mut CUDA_MEMCPY3D_BATCH_OP, flags: c_ulonglong, stream: CUstream);

            8000 cuMemPrefetchAsync[hidden](
                address: CUdeviceptr, bytes: usize, device: CUdevice, stream: CUstream);
            12020 cuMemPrefetchAsync_v2(
                address: CUdeviceptr, bytes: usize, location: CUmemLocation, flags: c_uint,
                stream: CUstream);
            13000 cuMemPrefetchBatchAsync(
                addresses: *mut CUdeviceptr, sizes: *mut usize, count: usize,
                locations: *mut CUmemLocation, starts: *mut usize, runs: usize,
                flags: c_ulonglong, stream: CUstream);
            13000 cuMemDiscardBatchAsync(
                addresses: *mut CUdeviceptr, sizes: *mut usize, count: usize, flags: c_ulonglong,
                stream: CUstream);
            13000 cuMemDiscardAndPrefetchBatchAsync(
                addresses: *mut CUdeviceptr, sizes: *mut usize, count: usize,
                locations: *mut CUmemLocation, starts: *mut usize, runs: usize,
                flags: c_ulonglong, stream: CUstream);

            2000 cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
            2000 cuModuleUnload(module: CUmodule);
            2000 cuModuleGetFunction(
                function: *mut CUfunction, module: CUmodule, name: *const c_char);
            4000 cuLaunchKernel(
                function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
                block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
                stream: CUstream, parameters: *mut *mut c_void, extra: *mut *mut c_void);
            11060 cuLaunchKernelEx(
                config: *const CUlaunchConfig, function: CUfunction, parameters: *mut *mut c_void,
                extra: *mut *mut c_void);
        }
    };
}

pub(crate) use with_symbols;
