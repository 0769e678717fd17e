// The gathering kernel: it fills a packed destination in order, and finds each unit's source by dividing. With no
// tile to find, no barrier and few parameters, it is some microseconds faster than the kernels of rows and of tiles.

// Turns the indices of `count` units into their distances from the source's first.
FUNCTION void find_sources(const GatherJob *job, u32 *indices, u32 *distances, u32 count) {
    UNROLLED for (u32 k = 0; k < count; k++) distances[k] = indices[k] * job->axes[0].carry;
    UNROLLED for (u32 axis = 1; axis < GATHER_AXES; axis++) {
        if (axis == job->axis_count) break;
        GatherAxis inner = job->axes[axis - 1];
        UNROLLED for (u32 k = 0; k < count; k++) {
            indices[k] = (u32)((u64)(indices[k] * 2) * inner.reciprocal >> 32) >> inner.shift;
            distances[k] += indices[k] * job->axes[axis].carry;
        }
    }
}

// Each thread has a word's worth of units in flight. Those past the end repeat the last.
#define GATHER(type)                                                                                      \
    {                                                                                                     \
        enum { DEPTH = WORD / sizeof(type) };                                                             \
        u32 first = blockIdx.x * THREADS * DEPTH + thread, indices[DEPTH], distances[DEPTH];              \
        type values[DEPTH];                                                                               \
        UNROLLED for (u32 k = 0; k < DEPTH; k++)                                                          \
            indices[k] = first + k * THREADS < job.units ? first + k * THREADS : job.units - 1;           \
        find_sources(&job, indices, distances, DEPTH);                                                    \
        UNROLLED for (u32 k = 0; k < DEPTH; k++)                                                          \
            values[k] = AT(type, job.first[0] + (u64)(int)distances[k] * sizeof(type));                   \
        UNROLLED for (u32 k = 0; k < DEPTH; k++)                                                          \
            if (first + k * THREADS < job.units)                                                          \
                AT(type, job.first[1] + ((u64)first + k * THREADS) * sizeof(type)) = values[k];           \
    }

KERNEL(THREADS) void cuda_attr_strided_gather(const GatherJob job) {
    FOR_EACH_THREAD(thread) {
        if (job.unit == 16) GATHER(uint4)
        else if (job.unit == 8) GATHER(u64)
        else if (job.unit == 4) GATHER(u32)
        else GATHER(u16)
    }
}
