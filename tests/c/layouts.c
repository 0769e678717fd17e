// Sizes and offsets as the C compiler sees them. tests/loader.rs lists them in the same order.

#include <stddef.h>

#include "abi.h"

#define SIZE(type) sizeof(type), _Alignof(type)

const size_t c_layouts[24] = {
    SIZE(CUmemLocation),
    offsetof(CUmemLocation, id),
    SIZE(CUmemcpyAttributes),
    offsetof(CUmemcpyAttributes, srcLocHint),
    offsetof(CUmemcpyAttributes, dstLocHint),
    offsetof(CUmemcpyAttributes, flags),
    SIZE(CUmemcpy3DOperand),
    offsetof(CUmemcpy3DOperand, op.ptr.ptr),
    offsetof(CUmemcpy3DOperand, op.ptr.rowLength),
    offsetof(CUmemcpy3DOperand, op.ptr.layerHeight),
    offsetof(CUmemcpy3DOperand, op.ptr.locHint),
    offsetof(CUmemcpy3DOperand, op.array.array),
    offsetof(CUmemcpy3DOperand, op.array.offset.x),
    offsetof(CUmemcpy3DOperand, op.array.offset.z),
    SIZE(CUDA_MEMCPY3D_BATCH_OP),
    offsetof(CUDA_MEMCPY3D_BATCH_OP, dst),
    offsetof(CUDA_MEMCPY3D_BATCH_OP, extent.width),
    offsetof(CUDA_MEMCPY3D_BATCH_OP, extent.depth),
    offsetof(CUDA_MEMCPY3D_BATCH_OP, srcAccessOrder),
    offsetof(CUDA_MEMCPY3D_BATCH_OP, flags),
};
