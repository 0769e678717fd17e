// The mover's kernels for blocks and spans. `cargo xtask regen-ptx` compiles them to kernel.ptx.

#include "prelude.cuh"

// Loads that each thread has in flight. The latency of the link is what limits one thread block.
#define UNROLL 8
#define WARP 32

// At most WORD << word_shift bytes.
typedef struct {
    u64 src, dst, bytes;
} Tile;

FUNCTION u64 smaller(u64 a, u64 b) { return a < b ? a : b; }

FUNCTION u64 base(const Job *job, u32 index) {
    return job->bases_at ? AT(u64, job->bases_at + index * sizeof(u64)) : job->carried[index];
}

FUNCTION Tile find_span(const Job *job, u64 index) {
    JobSpan span = AT(JobSpan, job->entries_at + index * sizeof(JobSpan));
    Tile tile = {base(job, span.bases[0]) + span.offsets[0],
                 base(job, job->sources + span.bases[1]) + span.offsets[1], span.bytes};
    return tile;
}

FUNCTION Tile find_in_block(const Job *job, u64 index) {
    u32 entry = index / job->tiles_per_entry;
    u64 rest = index % job->tiles_per_entry, pair;
    if (job->entries_at) {
        u64 copy = (u64)(blockIdx.x % job->repeats) * job->entries + entry;
        pair = AT(u64, job->entries_at + copy * sizeof(u64));
    } else {
        pair = job->carried[job->carried_bases + entry];
    }
    u32 from = pair, to = pair >> 32;
    Tile tile = {0, 0, 0};
    if (job->is_unchecked && (from >= job->blocks[0] || to >= job->blocks[1])) {
        if (rest == 0 && job->rejected_at) INCREMENT(job->rejected_at);
        return tile;
    }
    u64 tile_bytes = (u64)WORD << job->word_shift;
    u64 tiles_per_row = (job->row_bytes + tile_bytes - 1) / tile_bytes;
    u64 offset = rest % tiles_per_row * tile_bytes;
    rest /= tiles_per_row;
    tile.src = from * job->block_strides[0] + offset;
    tile.dst = to * job->block_strides[1] + offset;
    tile.bytes = smaller(tile_bytes, job->row_bytes - offset);
    NOT_UNROLLED for (u32 axis = 0; axis < job->axis_count; axis++) {
        u64 position = rest % job->axes[axis].len;
        rest /= job->axes[axis].len;
        tile.src += position * job->axes[axis].strides[0];
        tile.dst += position * job->axes[axis].strides[1];
    }
    // What is left of the index is the layer.
    tile.src += base(job, rest);
    tile.dst += base(job, job->sources + rest);
    return tile;
}

// The part of a tile that whole words can move. It may be empty.
FUNCTION Tile aligned_part(Tile tile) {
    u64 head = (tile.src ^ tile.dst) % WORD ? tile.bytes : smaller(-tile.dst % WORD, tile.bytes);
    Tile part = {tile.src + head, tile.dst + head, (tile.bytes - head) / WORD * WORD};
    return part;
}

// The words of all tiles are numbered as one run, so that small tiles keep as many loads in flight
// as large ones.
FUNCTION void copy_words(const Tile *parts, u32 count, u32 shift, u32 thread) {
    for (u32 first = thread; first < count << shift; first += THREADS * UNROLL) {
        // Without a value here, each word stays alive from one round to the next.
        uint4 words[UNROLL] = {{0}};
        UNROLLED for (u32 k = 0; k < UNROLL; k++) {
            u32 word = first + k * THREADS, tile = word >> shift;
            u32 offset = (word - (tile << shift)) * WORD;
            if (tile < count && offset < (u32)parts[tile].bytes)
                words[k] = AT(uint4, parts[tile].src + offset);
        }
        UNROLLED for (u32 k = 0; k < UNROLL; k++) {
            u32 word = first + k * THREADS, tile = word >> shift;
            u32 offset = (word - (tile << shift)) * WORD;
            if (tile < count && offset < (u32)parts[tile].bytes)
                AT(uint4, parts[tile].dst + offset) = words[k];
        }
    }
}

#define COPY_BY_WARP(type, src, dst, bytes, lane)                                             \
    for (u32 first = lane * sizeof(type); first < bytes; first += WARP * UNROLL * sizeof(type)) { \
        type values[UNROLL] = {0};                                                            \
        UNROLLED for (u32 k = 0; k < UNROLL; k++) {                                           \
            u32 offset = first + k * WARP * sizeof(type);                                     \
            if (offset < bytes) values[k] = AT(type, src + offset);                           \
        }                                                                                     \
        UNROLLED for (u32 k = 0; k < UNROLL; k++) {                                           \
            u32 offset = first + k * WARP * sizeof(type);                                     \
            if (offset < bytes) AT(type, dst + offset) = values[k];                           \
        }                                                                                     \
    }

FUNCTION void copy_narrow(u64 src, u64 dst, u32 bytes, u32 lane) {
    if ((src | dst | bytes) % sizeof(u32) == 0) {
        COPY_BY_WARP(u32, src, dst, bytes, lane)
    } else {
        COPY_BY_WARP(u8, src, dst, bytes, lane)
    }
}

// Copies what lies before and after each aligned part.
FUNCTION void copy_edges(const Tile *tiles, const Tile *parts, u32 count, u32 thread) {
    for (u32 index = thread / WARP; index < count; index += THREADS / WARP) {
        Tile tile = tiles[index], part = parts[index];
        u32 head = part.dst - tile.dst, end = head + part.bytes;
        copy_narrow(tile.src, tile.dst, head, thread % WARP);
        copy_narrow(tile.src + end, tile.dst + end, tile.bytes - end, thread % WARP);
    }
}

KERNEL(2) void cuda_attr_move(const Job job) {
    // The descriptors may be in host memory, so they are fetched once, side by side.
    SHARED Tile tiles[THREADS], parts[THREADS];

    u64 entries = job.count_at ? smaller(AT(u32, job.count_at), job.entries) : job.entries;
    u64 all = entries * job.tiles_per_entry, end = all * (blockIdx.x + 1) / gridDim.x;
    for (u64 first = all * blockIdx.x / gridDim.x; first < end; first += THREADS) {
        u32 count = smaller(THREADS, end - first);
        FOR_EACH_THREAD(thread) {
            if (thread < count) {
                u64 index = first + thread;
                tiles[thread] = job.row_bytes ? find_in_block(&job, index) : find_span(&job, index);
                parts[thread] = aligned_part(tiles[thread]);
            }
        }
        __syncthreads();
        FOR_EACH_THREAD(thread) {
            copy_words(parts, count, job.word_shift, thread);
            if (job.ragged) copy_edges(tiles, parts, count, thread);
        }
        __syncthreads();
    }
}

// Aligned blocks that one warp can have in flight at once. With no barrier, no division and few
// parameters, this starts some microseconds sooner than the general kernel.
KERNEL(2) void cuda_attr_move_small(const SmallBlocks job) {
    FOR_EACH_THREAD(thread) {
        u32 warps = THREADS / WARP, first = thread % WARP * WORD;
        for (u32 entry = blockIdx.x * warps + thread / WARP; entry < job.pairs; entry += gridDim.x * warps) {
            u64 pair = AT(u64, job.pairs_at + entry * sizeof(u64));
            u64 src = job.bases[0] + (u32)pair * job.strides[0] + first;
            u64 dst = job.bases[1] + (pair >> 32) * job.strides[1] + first;
            uint4 words[UNROLL] = {{0}};
            UNROLLED for (u32 k = 0; k < UNROLL; k++)
                if (first + k * WARP * WORD < job.bytes) words[k] = AT(uint4, src + k * WARP * WORD);
            UNROLLED for (u32 k = 0; k < UNROLL; k++)
                if (first + k * WARP * WORD < job.bytes) AT(uint4, dst + k * WARP * WORD) = words[k];
        }
    }
}
