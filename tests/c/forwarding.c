// A libcuda.so that forwards each call to a table of functions, so that cudarc can run on the simulator.

#include <stdint.h>

// Every argument of a driver call is passed as one integer, and a callee ignores those that it lacks.
typedef uintptr_t W;
#define PARAMETERS W a, W b, W c, W d, W e, W f, W g, W h, W i, W j, W k
typedef int (*Call)();

#define SYMBOL(name)       \
    Call forwarded_##name; \
    int name(PARAMETERS) { return forwarded_##name(a, b, c, d, e, f, g, h, i, j, k); }
#include "symbols.inc"

// cudarc also uses these, which the table does not have.

int cuCtxSetCurrent(W context) {
    W current = 0;
    int code = forwarded_cuCtxGetCurrent(&current);
    if (!code && current) code = forwarded_cuCtxPopCurrent_v2(&current);
    return code || !context ? code : forwarded_cuCtxPushCurrent_v2(context);
}

int cuGetErrorString(W code, W text) { return forwarded_cuGetErrorName(code, text); }
int cuStreamCreate(W stream, W flags) { return forwarded_cuStreamCreateWithPriority(stream, flags, 0); }
int cuMemAllocAsync(W address, W bytes) { return forwarded_cuMemAlloc_v2(address, bytes); }

#define COPY(name) \
    int name(W dst, W src, W bytes, W stream) { return forwarded_cuMemcpyAsync(dst, src, bytes, stream); }
COPY(cuMemcpyHtoDAsync_v2)
COPY(cuMemcpyDtoHAsync_v2)
COPY(cuMemcpyDtoDAsync_v2)

int cuMemcpyPeerAsync(W dst, W dst_context, W src, W src_context, W bytes, W stream) {
    return forwarded_cuMemcpyAsync(dst, src, bytes, stream);
}
