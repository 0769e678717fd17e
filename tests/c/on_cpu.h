// What lets the mover's kernels compile as C, for the simulator to run.

#include <stdint.h>
#include <stdlib.h>

typedef struct {
    _Alignas(16) unsigned x;
    unsigned y, z, w;
} uint4;

// Addresses that the job names, and where that memory really is.
typedef struct {
    uint64_t start, end;
    char *memory;
} Range;

static _Thread_local struct { unsigned x; } blockIdx, blockDim, gridDim;
static _Thread_local const Range *allowed;
static _Thread_local size_t allowed_count;

// Aborts on an access that is outside the job, or that a GPU would fault on as misaligned.
static void *checked(uint64_t address, size_t bytes, size_t alignment) {
    const Range *range = allowed;
    for (size_t count = allowed_count; count > 1; count -= count / 2)
        if (range[count / 2].start <= address) range += count / 2;
    if (address % alignment || address < range->start || address + bytes > range->end) abort();
    return range->memory + (address - range->start);
}

#define KERNEL(...) static
#define FUNCTION static
#define SHARED
#define FOR_EACH_THREAD(thread) for (u32 thread = 0; thread < blockDim.x; thread++)
#define UNROLLED
#define NOT_UNROLLED
#define AFRESH(address) AT(u8, address)
#define INCREMENT(address) AT(u32, address)++
#define ADD_TO_COUNTER(address, amount) __atomic_fetch_add(&AT(u64, address), amount, __ATOMIC_RELAXED)
#define SHARED_ADD(pointer, amount) __atomic_fetch_add(pointer, amount, __ATOMIC_RELAXED)
#define SHARED_MAX(pointer, value) (*(pointer) = *(pointer) > (value) ? *(pointer) : (value))
#define AT(type, address) (*(type *)checked(address, sizeof(type), _Alignof(type)))
#define __syncthreads()

// Defines a function that runs a kernel, confined to some sorted ranges.
#define RUNNER(name, kernel, Type)                                                        \
    void name(const Type *job, const unsigned *size, const Range *ranges, size_t count) { \
        allowed = ranges;                                                                 \
        allowed_count = count;                                                            \
        gridDim.x = size[0];                                                              \
        blockDim.x = size[1];                                                             \
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) kernel(*job);          \
    }
