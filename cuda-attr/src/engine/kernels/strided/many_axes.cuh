// The kernel for layouts that have more axes than the others take. Each thread finds its units by dividing.

#define UNITS_PER_THREAD (MANY_AXES_TILE / THREADS)

#define MOVE_UNITS(type)                                                                     \
    {                                                                                        \
        type values[UNITS_PER_THREAD];                                                       \
        UNROLLED for (u32 k = 0; k < UNITS_PER_THREAD; k++) values[k] = AT(type, src[k]);    \
        UNROLLED for (u32 k = 0; k < UNITS_PER_THREAD; k++)                                  \
            if (first + k * THREADS < job.units) AT(type, dst[k]) = values[k];               \
    }

KERNEL(THREADS, 4) void cuda_attr_strided_many_axes(const ManyAxesJob job) {
    for (u32 tile = blockIdx.x; tile <= (job.units - 1) / MANY_AXES_TILE; tile += gridDim.x) FOR_EACH_THREAD(thread) {
        u32 first = tile * MANY_AXES_TILE + thread, indices[UNITS_PER_THREAD];
        u64 src[UNITS_PER_THREAD], dst[UNITS_PER_THREAD];
        // Units past the end load the last one again, and store nothing.
        UNROLLED for (u32 k = 0; k < UNITS_PER_THREAD; k++) {
            indices[k] = first + k * THREADS < job.units ? first + k * THREADS : job.units - 1;
            src[k] = job.first[0], dst[k] = job.first[1];
        }
        NOT_UNROLLED for (u32 number = 0; number < job.axis_count; number++) {
            DividedAxis axis = job.axes[number];
            UNROLLED for (u32 k = 0; k < UNITS_PER_THREAD; k++) {
                u32 rest = (u32)((u64)(indices[k] * 2) * axis.reciprocal >> 32) >> axis.shift;
                u32 position = indices[k] - rest * axis.len;
                src[k] += position * axis.strides[0], dst[k] += position * axis.strides[1];
                indices[k] = rest;
            }
        }
        if (job.unit == 16) MOVE_UNITS(uint4)
        else if (job.unit == 8) MOVE_UNITS(u64)
        else if (job.unit == 4) MOVE_UNITS(u32)
        else if (job.unit == 2) MOVE_UNITS(u16)
        else MOVE_UNITS(u8)
        // This never returns, but the warp must wait to know that.
        if (thread % WARP == 0 && first < job.units && after_store_to(dst[0], job.is_download)) return;
    }
}
