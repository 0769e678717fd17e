// The kernel for layouts that have more axes than the others take. Each thread finds its first unit by dividing, and
// its others at fixed distances from that one.

#define MOVE_UNITS(type)                                                          \
    {                                                                             \
        type values[MANY_AXES_REPEATS];                                           \
        UNROLLED for (u32 k = 0; k < MANY_AXES_REPEATS; k++)                      \
            if (k < job.repeats) values[k] = AT(type, src + job.distances[k][0]); \
        UNROLLED for (u32 k = 0; k < MANY_AXES_REPEATS; k++)                      \
            if (k < job.repeats) AT(type, dst + job.distances[k][1]) = values[k]; \
    }

KERNEL(THREADS, 2) void cuda_attr_strided_many_axes(const ManyAxesJob job) {
    for (u32 tile = blockIdx.x; tile <= (job.units - 1) / THREADS; tile += gridDim.x) FOR_EACH_THREAD(thread) {
        u32 index = tile * THREADS + thread;
        if (index < job.units) {
            u64 src = job.first[0], dst = job.first[1];
            NOT_UNROLLED for (u32 number = 0; number < job.divided_axes; number++) {
                DividedAxis axis = job.axes[number];
                u32 rest = (u32)((u64)(index * 2) * axis.reciprocal >> 32) >> axis.shift;
                u32 position = index - rest * axis.len;
                src += position * axis.strides[0], dst += position * axis.strides[1];
                index = rest;
            }
            if (job.unit == 16) MOVE_UNITS(uint4)
            else if (job.unit == 8) MOVE_UNITS(u64)
            else if (job.unit == 4) MOVE_UNITS(u32)
            else if (job.unit == 2) MOVE_UNITS(u16)
            else MOVE_UNITS(u8)
            // This never returns, but the warp must wait to know that.
            if (thread % WARP == 0 && after_store_to(dst, job.is_download)) return;
        }
    }
}
