// The mover's kernels for blocks and spans. `cargo xtask regen-ptx` compiles them to kernel.ptx.

#include "prelude.cuh"

// At most WORD << word_shift bytes.
typedef struct {
    u64 src, dst, bytes;
} Tile;

FUNCTION u64 smaller(u64 a, u64 b) { return a < b ? a : b; }

FUNCTION u64 base(const Job *job, u32 index) {
    return job->bases_at ? AT(u64, job->bases_at + index * sizeof(u64)) : job->carried[index];
}

FUNCTION Tile find_span(const Job *job, u64 index) {
    JobSpan span;
    if (job->entries_at) {
        span = AT(JobSpan, job->entries_at + index * sizeof(JobSpan));
    } else {
        u32 first = job->carried_bases + index * (sizeof(JobSpan) / sizeof(u64));
        JobSpan carried = {{job->carried[first], job->carried[first + 1]}, (u32)job->carried[first + 2], {0, 0}};
        span = carried;
    }
    Tile tile = {base(job, span.bases[0]) + span.offsets[0],
                 base(job, job->sources + span.bases[1]) + span.offsets[1], span.bytes};
    return tile;
}

FUNCTION Tile find_in_block(const Job *job, u64 index) {
    u32 entry = index / job->tiles_per_entry;
    u64 rest = index % job->tiles_per_entry, pair;
    if (job->index_bytes) {
        u64 at = job->entries_at + (u64)entry * job->index_bytes;
        // No side has a block with the largest index.
        u64 listed = smaller(job->index_bytes == 8 ? AT(u64, at) : AT(u32, at), 0xffffffff);
        pair = job->scatters ? entry | listed << 32 : listed | (u64)entry << 32;
    } else if (job->entries_at) {
        u64 copy = (u64)(blockIdx.x % job->repeats) * job->entries + entry;
        pair = AT(u64, job->entries_at + copy * sizeof(u64));
    } else {
        pair = job->carried[job->carried_bases + entry];
    }
    u32 from = pair, to = pair >> 32;
    Tile tile = {0, 0, 0};
    if (job->is_unchecked && (from >= job->blocks[0] || to >= job->blocks[1])) {
        if (rest != 0 || !job->rejected_at) return tile;
        u32 side = from < job->blocks[0];
        u32 blocks = side ? job->blocks[1] : job->blocks[0];
        if (job->is_unchecked == COUNTS_FAULTS) INCREMENT(job->rejected_at);
        else AT(u64, job->rejected_at) = (u64)blocks << 32 | side << 31 | (entry + 1);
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

// The words of all tiles are numbered as one run, so that small tiles keep as many loads in flight
// as large ones.
FUNCTION void copy_words(const Tile *tiles, u32 count, u32 shift, u32 thread, u32 threads, u32 is_download) {
    u64 stored = 0;
    for (u32 first = thread; first < count << shift; first += threads * ALIGNED_UNROLL) {
        u32 zero = after_store_to(stored, is_download);
        // Without a value here, each word stays alive from one round to the next.
        uint4 words[ALIGNED_UNROLL] = {{0}};
        UNROLLED for (u32 k = 0; k < ALIGNED_UNROLL; k++) {
            u32 word = first + k * threads, tile = word >> shift;
            u32 offset = (word - (tile << shift)) * WORD;
            if (tile < count && offset < (u32)tiles[tile].bytes)
                words[k] = AT(uint4, tiles[tile].src + offset);
        }
        UNROLLED for (u32 k = 0; k < ALIGNED_UNROLL; k++) {
            u32 word = first + k * threads, tile = word >> shift;
            u32 offset = (word - (tile << shift)) * WORD;
            if (tile < count && offset < (u32)tiles[tile].bytes) {
                AT(uint4, tiles[tile].dst + offset + zero) = words[k];
                if (thread % WARP == 0) stored = tiles[tile].dst + offset;
            }
        }
    }
}

#define LOAD_UNITS(type) \
    UNROLLED for (u32 k = 0; k < WORD / sizeof(type); k++) \
        quads[k * sizeof(type) / 4] |= (u32)AT(type, address + k * sizeof(type)) << k * sizeof(type) % 4 * 8
#define STORE_UNITS(type) \
    UNROLLED for (u32 k = 0; k < WORD / sizeof(type); k++) \
        AT(type, address + k * sizeof(type)) = quads[k * sizeof(type) / 4] >> k * sizeof(type) % 4 * 8

// Loads the first `bytes` of a word at any address, in the widest units that fit.
FUNCTION uint4 load_word(u64 address, u32 bytes) {
    if (bytes == WORD && address % WORD == 0) return AT(uint4, address);
    u32 quads[4] = {0, 0, 0, 0};
    if (bytes == WORD && address % 4 == 0) LOAD_UNITS(u32);
    else if (bytes == WORD && address % 2 == 0) LOAD_UNITS(u16);
    else UNROLLED for (u32 k = 0; k < WORD; k++)
        if (k < bytes) quads[k / 4] |= (u32)AT(u8, address + k) << k % 4 * 8;
    uint4 word = {quads[0], quads[1], quads[2], quads[3]};
    return word;
}

FUNCTION void store_word(u64 address, u32 bytes, uint4 word) {
    u32 quads[4] = {word.x, word.y, word.z, word.w};
    if (bytes == WORD && address % WORD == 0) AT(uint4, address) = word;
    else if (bytes == WORD && address % 4 == 0) STORE_UNITS(u32);
    else if (bytes == WORD && address % 2 == 0) STORE_UNITS(u16);
    else UNROLLED for (u32 k = 0; k < WORD; k++)
        if (k < bytes) AT(u8, address + k) = quads[k / 4] >> k % 4 * 8;
}

// Words are aligned on the host's side, or else on the destination.
FUNCTION void copy_ragged(const Job *job, const Tile *tiles, u32 count, u32 thread) {
    u64 stored = 0;
    for (u32 first = thread; first < count << job->word_shift; first += blockDim.x * RAGGED_UNROLL) {
        uint4 words[RAGGED_UNROLL] = {{0}};
        Tile parts[RAGGED_UNROLL] = {{0}};
        UNROLLED for (u32 k = 0; k < RAGGED_UNROLL; k++) {
            u32 index = first + k * blockDim.x;
            if (index >= count << job->word_shift) continue;
            Tile tile = tiles[index >> job->word_shift];
            u32 offset = (index & ((1 << job->word_shift) - 1)) * WORD;
            u32 head = smaller(-(job->is_upload ? tile.src : tile.dst) % WORD, tile.bytes);
            if (offset == 0 && head) store_word(tile.dst, head, load_word(tile.src, head));
            if ((offset += head) >= tile.bytes) continue;
            Tile part = {tile.src + offset, tile.dst + offset, smaller(WORD, tile.bytes - offset)};
            parts[k] = part;
        }
        UNROLLED for (u32 k = 0; k < RAGGED_UNROLL; k++)
            if (parts[k].bytes) words[k] = load_word(parts[k].src, parts[k].bytes);
        u32 zero = after_store_to(stored, job->is_download);
        UNROLLED for (u32 k = 0; k < RAGGED_UNROLL; k++) {
            if (!parts[k].bytes) continue;
            store_word(parts[k].dst + zero, parts[k].bytes, words[k]);
            if (thread % WARP == 0) stored = parts[k].dst;
        }
    }
}

FUNCTION void copy_tiles(const Job *job, Tile *tiles, u32 is_thin) {
    u32 threads = is_thin ? blockDim.x : THREADS;
    u32 count_given = job->count_at ? AT(u32, job->count_at) : job->entries;
    if (count_given > job->entries && job->is_unchecked == REPORTS_FAULTS && job->rejected_at && blockIdx.x == 0) {
        FOR_EACH_THREAD(thread) {
            if (thread == 0) AT(u64, job->rejected_at + sizeof(u64)) = (u64)job->entries << 32 | count_given;
        }
    }
    u64 entries = smaller(count_given, job->entries);
    u64 all = entries * job->tiles_per_entry, end = all * (blockIdx.x + 1) / gridDim.x;
    for (u64 first = all * blockIdx.x / gridDim.x; first < end; first += threads) {
        u32 count = smaller(threads, end - first);
        // The descriptors may be in host memory, so they are fetched once, side by side.
        FOR_EACH_THREAD(thread) {
            u64 index = first + thread;
            if (thread < count) tiles[thread] = job->row_bytes ? find_in_block(job, index) : find_span(job, index);
        }
        __syncthreads();
        FOR_EACH_THREAD(thread) {
            if (is_thin && job->ragged) copy_ragged(job, tiles, count, thread);
            else copy_words(tiles, count, job->word_shift, thread, threads, is_thin ? job->is_download : 0);
        }
        __syncthreads();
    }
}

// Within the device, where every address and size is a multiple of a word.
KERNEL(THREADS, 2) void cuda_attr_move(const Job job) {
    SHARED Tile tiles[THREADS];
    copy_tiles(&job, tiles, 0);
}

// For the link, and for any alignment. A model's matrix products cannot share a multiprocessor with even one small
// thread block, and small ones spread over the device, so these are as large as can be: two fill PCIe 5.
KERNEL(THIN_THREADS, 1) void cuda_attr_move_thin(const Job job) {
    SHARED Tile tiles[THIN_THREADS];
    copy_tiles(&job, tiles, 1);
}

// Aligned blocks within the device that one warp can have in flight at once. With no barrier, no division and few
// parameters, this starts some microseconds sooner than the general kernel.
KERNEL(THREADS, 2) void cuda_attr_move_small(const SmallBlocks job) {
    FOR_EACH_THREAD(thread) {
        u32 warps = THREADS / WARP, first = thread % WARP * WORD;
        for (u32 entry = blockIdx.x * warps + thread / WARP; entry < job.pairs; entry += gridDim.x * warps) {
            u64 pair = AT(u64, job.pairs_at + entry * sizeof(u64));
            u64 src = job.bases[0] + (u32)pair * job.strides[0] + first;
            u64 dst = job.bases[1] + (pair >> 32) * job.strides[1] + first;
            uint4 words[ALIGNED_UNROLL] = {{0}};
            UNROLLED for (u32 k = 0; k < ALIGNED_UNROLL; k++)
                if (first + k * WARP * WORD < job.bytes) words[k] = AT(uint4, src + k * WARP * WORD);
            UNROLLED for (u32 k = 0; k < ALIGNED_UNROLL; k++)
                if (first + k * WARP * WORD < job.bytes) AT(uint4, dst + k * WARP * WORD) = words[k];
        }
    }
}
