// What the mover's kernels share.
//
// They are also plain C: the tests define the macros below and run them on the CPU. For that, a
// thread keeps no state from one FOR_EACH_THREAD to the next.

#ifdef __CUDACC__
// It takes the threads of a block, and perhaps how many blocks an SM should hold. A bound that asks for too many spills
// the words in flight, which makes each load wait for the last. A Turing SM holds only 1,024 threads.
#define KERNEL(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__)
#define FUNCTION static __device__ __forceinline__
#define SHARED __shared__
#define FOR_EACH_THREAD(thread) for (u32 thread = threadIdx.x, once = 1; once; once = 0)
#define UNROLLED _Pragma("unroll")
#define NOT_UNROLLED _Pragma("unroll 1")
#define AT(type, address) (*(type *)(address))
#define AFRESH(address) (*(volatile u8 *)(address))
#define INCREMENT(address) atomicAdd((u32 *)(address), 1)
#define ADD_TO_COUNTER(address, amount) atomicAdd((u64 *)(address), amount)
#define SHARED_ADD(pointer, amount) atomicAdd(pointer, amount)
#define SHARED_MAX(pointer, value) atomicMax(pointer, value)
#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#include "abi.h"

#define WARP 32

// Stores to the host are posted: a warp goes on at once, and they queue behind the link, where they hold up
// the memory traffic of every other kernel. A read of the host waits for the stores before it. So each store's
// address depends on a read of what the warp stored last, and no more than that is ever queued. Reads of one
// line take turns, and hold up others meanwhile, so only one thread may read each.
//
// This is always 0, which the compiler cannot know.
FUNCTION u32 after_store_to(u64 address, u32 is_download) {
    return is_download && address ? AFRESH(address) & (is_download - 1) : 0;
}
