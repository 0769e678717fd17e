// Kernels that the GPU tests and the benchmark need. Every loop in them is bounded.

typedef unsigned int u32;
typedef unsigned long long u64;

static __device__ u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// Holds its stream up.
extern "C" __global__ void stall(u64 duration) {
    u64 start = nanoseconds();
    for (u32 i = 0; i < 1u << 30 && nanoseconds() - start < duration; i++) {
    }
}

// Holds its stream, and the multiprocessors that it fills, until the host opens it.
extern "C" __global__ __launch_bounds__(1024, 2) void gate(volatile u32 *open, u64 longest) {
    u64 start = nanoseconds();
    for (u32 i = 0; threadIdx.x == 0 && i < 1u << 30 && !*open && nanoseconds() - start < longest; i++) {
    }
    __syncthreads();
}

extern "C" __global__ void add_one(u32 *values, u64 count) {
    for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        values[i] += 1;
}

extern "C" __global__ void add(const u32 *first, const u32 *second, u32 *sums) {
    u32 index = blockIdx.x * blockDim.x + threadIdx.x;
    sums[index] = first[index] + second[index];
}

// Pure arithmetic, to keep multiprocessors busy.
extern "C" __global__ void compute(float *sink, u32 iterations) {
    float a = threadIdx.x, b = blockIdx.x;
    for (u32 i = 0; i < iterations; i++) {
        a = a * 0.999f + 1.0f;
        b = b * 0.998f + a;
    }
    if (b == -1.0f) *sink = b;
}

enum Increment { ADD_32, CAS_32, ADD_64, CAS_64, ADD_FLOAT, CAS_FLOAT };

template <typename Word, typename Next> static __device__ bool swap_in(Word *word, Next next) {
    Word seen = *(volatile Word *)word;
    for (u32 attempt = 0; attempt < 64; attempt++) {
        Word found = atomicCAS_system(word, seen, next(seen));
        if (found == seen) return true;
        seen = found;
    }
    return false;
}

// Increments one word for a while, and reports how often it believes that it did.
extern "C" __global__ void contend(void *word, u32 increment, u64 duration, u64 *made) {
    u64 start = nanoseconds(), count = 0;
    for (u32 i = 0; i < 1u << 21 && nanoseconds() - start < duration; i++) {
        switch (increment) {
        // Using the old value makes each one wait for the last.
        case ADD_32: count += atomicAdd_system((u32 *)word, 1u) != ~0u; break;
        case ADD_64: count += atomicAdd_system((u64 *)word, 1ull) != ~0ull; break;
        case ADD_FLOAT: count += atomicAdd_system((float *)word, 1.0f) >= 0.0f; break;
        case CAS_32: count += swap_in((u32 *)word, [](u32 v) { return v + 1; }); break;
        case CAS_64: count += swap_in((u64 *)word, [](u64 v) { return v + 1; }); break;
        case CAS_FLOAT:
            count += swap_in((u32 *)word,
                             [](u32 v) { return __float_as_uint(__uint_as_float(v) + 1.0f); });
            break;
        }
    }
    *made = count;
}

// Faults the context.
extern "C" __global__ void fault() { __trap(); }
