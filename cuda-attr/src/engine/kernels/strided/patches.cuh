// The kernel of patches: transposes that need no shared memory, since each thread has whole words on both sides.
// It has no barrier and few parameters, so it is some microseconds faster than the kernel of tiles.

FUNCTION void transpose_patch(const PatchJob *job, u64 src, u64 dst, u32 unit, u32 rows, u32 columns) {
    u32 quads[MAX_PATCH_WORDS * 4], per_word = WORD / unit, mask = ~0u >> (32 - 8 * unit);
    UNROLLED for (u32 k = 0; k < rows * columns / per_word; k++, src += job->word_strides[0]) {
        uint4 word = AT(uint4, src);
        quads[4 * k] = word.x, quads[4 * k + 1] = word.y, quads[4 * k + 2] = word.z, quads[4 * k + 3] = word.w;
    }
    UNROLLED for (u32 k = 0; k < rows * columns / per_word; k++, dst += job->word_strides[1]) {
        u32 parts[4] = {0, 0, 0, 0};
        UNROLLED for (u32 place = 0; place < per_word; place++) {
            u32 to = k * per_word + place, from = to % rows * columns + to / rows;
            parts[place * unit / 4] |= (quads[from * unit / 4] >> from * unit % 4 * 8 & mask) << place * unit % 4 * 8;
        }
        uint4 word = {parts[0], parts[1], parts[2], parts[3]};
        AT(uint4, dst) = word;
    }
}

// Each case is compiled for its constants, which keeps the patch in registers.
#define SHAPE(unit, rows, columns) ((unit) << 16 | (rows) << 8 | (columns))
#define PATCH(unit, rows, columns) \
    case SHAPE(unit, rows, columns): transpose_patch(&job, src, dst, unit, rows, columns); break;
#define CHANNELS(unit, count) PATCH(unit, WORD / unit, count) PATCH(unit, count, WORD / unit)

KERNEL(THREADS) void cuda_attr_strided_patches(const PatchJob job) {
    for (u32 index = blockIdx.x; index < job.tiles; index += gridDim.x) FOR_EACH_THREAD(thread) {
        u64 src = job.first[0], dst = job.first[1];
        u32 tile = index, within = thread, is_inside = 1;
        if (job.origins_at) {
            u32 layout = index / job.layout_tiles;
            uint4 origin = AT(uint4, job.origins_at + (u64)layout * WORD);
            src += (u64)origin.y << 32 | origin.x;
            dst += (u64)origin.w << 32 | origin.z;
            tile -= layout * job.layout_tiles;
        }
        UNROLLED for (u32 number = 0; number < PATCH_AXES; number++) {
            PatchAxis axis = job.axes[number];
            u32 tiles = ((axis.len - 1) >> axis.shift) + 1, rest = number + 1 < PATCH_AXES ? tile / tiles : 0;
            u32 position = ((tile - rest * tiles) << axis.shift) + (within & ((1 << axis.shift) - 1));
            is_inside &= position < axis.len;
            src += position * axis.strides[0];
            dst += position * axis.strides[1];
            tile = rest;
            within >>= axis.shift;
        }
        if (is_inside) switch (SHAPE(job.unit, job.rows, job.columns)) {
            CHANNELS(1, 2) CHANNELS(1, 3) CHANNELS(1, 4)
            CHANNELS(2, 2) CHANNELS(2, 3) CHANNELS(2, 4)
            CHANNELS(4, 2) CHANNELS(4, 3) PATCH(4, 4, 4)
        }
    }
}
