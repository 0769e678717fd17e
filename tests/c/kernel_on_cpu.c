// The mover's kernel, compiled from its own source for the simulator to run.

#include <stdint.h>
#include <stdlib.h>

typedef struct {
    _Alignas(16) unsigned x;
    unsigned y, z, w;
} uint4;

static _Thread_local struct { unsigned x; } blockIdx, gridDim;
// Told of every access to memory, and returns where that memory really is.
static _Thread_local void *(*locate)(void *context, uint64_t address, size_t bytes);
static _Thread_local void *locate_context;

static void *at(uint64_t address, size_t bytes, size_t alignment) {
    // A GPU faults on a misaligned access, which a CPU might let pass.
    if (address % alignment) abort();
    return locate(locate_context, address, bytes);
}

#define KERNEL static
#define FUNCTION static
#define SHARED
#define FOR_EACH_THREAD(thread) for (u32 thread = 0; thread < THREADS; thread++)
#define UNROLLED
#define AT(type, address) (*(type *)at(address, sizeof(type), _Alignof(type)))
#define __syncthreads()

#include "../../cuda-attr/src/mover/kernel.cu"

void run_mover_kernel(const Job *job, unsigned thread_blocks,
                      void *(*locator)(void *, uint64_t, size_t), void *context) {
    locate = locator;
    locate_context = context;
    gridDim.x = thread_blocks;
    for (blockIdx.x = 0; blockIdx.x < thread_blocks; blockIdx.x++) cuda_attr_move(*job);
}
