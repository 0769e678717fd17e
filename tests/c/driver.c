// A small driver in C, for the real loader to open. Its copies finish at once. It checks that each
// argument arrives where C expects it, and allocates only with malloc.
//
// VERSION is what it reports and exports. INIT and GET_VERSION are those two calls' results.

#include <stdlib.h>
#include <string.h>

#include "abi.h"

enum { OK, INVALID_VALUE };

static char context, stream;
static _Thread_local void *current;

#define ANSWER(out, value) { *(out) = (value); return OK; }

int cuInit(unsigned flags) { return flags ? INVALID_VALUE : INIT; }
int cuDriverGetVersion(int *version) { *version = VERSION; return GET_VERSION; }
int cuDeviceGetCount(int *count) ANSWER(count, 1)
int cuDeviceGet(int *device, int ordinal) ANSWER(device, ordinal)
int cuDeviceGetAttribute(int *value, int attribute, int device) ANSWER(value, attribute == 11 ? 1 << 30 : 1)
int cuDevicePrimaryCtxRetain(void **out, int device) ANSWER(out, &context)
int cuDevicePrimaryCtxRelease_v2(int device) { return OK; }
int cuCtxGetCurrent(void **out) ANSWER(out, current)
int cuCtxPushCurrent_v2(void *pushed) ANSWER(&current, pushed)
int cuCtxPopCurrent_v2(void **popped) ANSWER(&current, NULL)
int cuThreadExchangeStreamCaptureMode(int *mode) { return OK; }
int cuStreamCreateWithPriority(void **out, unsigned flags, int priority) ANSWER(out, &stream)
int cuStreamDestroy_v2(void *handle) { return OK; }
int cuStreamIsCapturing(void *handle, int *status) ANSWER(status, 0)
int cuStreamWaitEvent(void *handle, void *event, unsigned flags) { return OK; }
int cuEventCreate(void **event, unsigned flags) ANSWER(event, malloc(1))
int cuEventDestroy_v2(void *event) { free(event); return OK; }
int cuEventRecord(void *event, void *handle) { return OK; }
int cuEventQuery(void *event) { return OK; }
int cuEventSynchronize(void *event) { return OK; }
int cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) ANSWER(address, (CUdeviceptr)malloc(bytes))
int cuMemFree_v2(CUdeviceptr address) { free((void *)address); return OK; }
int cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags) ANSWER(pointer, malloc(bytes))
int cuMemFreeHost(void *pointer) { free(pointer); return OK; }

int cuCtxGetStreamPriorityRange(int *least, int *greatest) { *least = *greatest = 0; return OK; }

int cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t bytes, void *handle) {
    memset((void *)dst, value, bytes);
    return OK;
}

int cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t bytes, void *handle) {
    if (handle != &stream) return INVALID_VALUE;
    memcpy((void *)dst, (void *)src, bytes);
    return OK;
}

// The tests send either no hints at all, or exactly these.
static inline int is_expected(CUmemcpyAttributes it) {
    int hinted = it.srcAccessOrder == 3 && it.srcLocHint.type == 3 && it.srcLocHint.id == 7 &&
                 it.dstLocHint.type == 1 && it.dstLocHint.id == 0 && it.flags == 1;
    return hinted || (it.srcAccessOrder && !it.srcLocHint.type && !it.dstLocHint.type && !it.flags);
}

#if VERSION >= 12080
int cuMemcpyBatchAsync(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
                       CUmemcpyAttributes *attributes, size_t *starts, size_t runs, size_t *failed,
                       void *handle) {
    *failed = -1;
    if (!runs || starts[0] || !is_expected(attributes[0])) return INVALID_VALUE;
    for (size_t i = 0; i < count; i++)
        if (cuMemcpyAsync(dsts[i], srcs[i], sizes[i], handle)) return INVALID_VALUE;
    return OK;
}

static CUdeviceptr row(CUmemcpy3DOperand it, size_t y, size_t z) {
    return it.op.ptr.ptr + (z * it.op.ptr.layerHeight + y) * it.op.ptr.rowLength;
}

int cuMemcpy3DBatchAsync(size_t count, CUDA_MEMCPY3D_BATCH_OP *operations, size_t *failed,
                         unsigned long long flags, void *handle) {
    *failed = -1;
    for (CUDA_MEMCPY3D_BATCH_OP *it = operations; it < operations + count; it++) {
        CUmemcpyAttributes attributes = {it->srcAccessOrder, it->src.op.ptr.locHint, it->dst.op.ptr.locHint, it->flags};
        if (flags || it->src.type != 1 || it->dst.type != 1 || !is_expected(attributes)) return INVALID_VALUE;
        for (size_t z = 0; z < it->extent.depth; z++)
            for (size_t y = 0; y < it->extent.height; y++)
                if (cuMemcpyAsync(row(it->dst, y, z), row(it->src, y, z), it->extent.width, handle))
                    return INVALID_VALUE;
    }
    return OK;
}
#endif

#if VERSION >= 13000
int cuMemcpyBatchAsync_v2(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
                          CUmemcpyAttributes *attributes, size_t *starts, size_t runs, void *handle) {
    size_t failed;
    return cuMemcpyBatchAsync(dsts, srcs, sizes, count, attributes, starts, runs, &failed, handle);
}

int cuMemcpy3DBatchAsync_v2(size_t count, CUDA_MEMCPY3D_BATCH_OP *operations,
                            unsigned long long flags, void *handle) {
    size_t failed;
    return cuMemcpy3DBatchAsync(count, operations, &failed, flags, handle);
}

// Each mask is its operation's number, plus a bit that no driver has defined.
int cuDeviceGetHostAtomicCapabilities(unsigned *masks, const int *operations, unsigned count, int device) {
    for (unsigned i = 0; i < count; i++) masks[i] = operations[i] | 1 << 20;
    return OK;
}

int cuDeviceGetP2PAtomicCapabilities(unsigned *masks, const int *operations, unsigned count, int src, int dst) {
    return INVALID_VALUE;
}
#endif

#if VERSION >= 13020
int cuMemcpyWithAttributesAsync(CUdeviceptr dst, CUdeviceptr src, size_t bytes,
                                CUmemcpyAttributes *attributes, void *handle) {
    return is_expected(*attributes) ? cuMemcpyAsync(dst, src, bytes, handle) : INVALID_VALUE;
}

int cuMemcpy3DWithAttributesAsync(CUDA_MEMCPY3D_BATCH_OP *operation, unsigned long long flags, void *handle) {
    return cuMemcpy3DBatchAsync_v2(1, operation, flags, handle);
}
#endif
