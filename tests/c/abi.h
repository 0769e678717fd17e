// The driver's structs, written from its documentation. `cargo xtask real-drivers` compiles
// layouts.c against the real cuda.h too.

#ifdef REAL_HEADER
#include REAL_HEADER
#else
#include <stddef.h>

typedef unsigned long long CUdeviceptr;

typedef struct {
    int type;
    int id;
} CUmemLocation;

typedef struct {
    int srcAccessOrder;
    CUmemLocation srcLocHint, dstLocHint;
    unsigned flags;
} CUmemcpyAttributes;

typedef struct {
    int type;
    union {
        struct {
            CUdeviceptr ptr;
            size_t rowLength, layerHeight;
            CUmemLocation locHint;
        } ptr;
        struct {
            void *array;
            struct { size_t x, y, z; } offset;
        } array;
    } op;
} CUmemcpy3DOperand;

typedef struct {
    CUmemcpy3DOperand src, dst;
    struct { size_t width, height, depth; } extent;
    int srcAccessOrder;
    unsigned flags;
} CUDA_MEMCPY3D_BATCH_OP;
#endif
