// The mover's kernels that convert numbers. `cargo xtask regen-ptx` compiles them to kernel.ptx.
//
// Every number passes through a float, which holds each narrower type exactly.

#include "../kernels/prelude.cuh"
#include "./abi.h"

#define UNROLL (TILE_GROUPS / THREADS)

#ifdef __CUDACC__
FUNCTION float from_f16(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

FUNCTION u16 to_f16(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

typedef struct {
    u64 src, dst;
} Addresses;

FUNCTION u32 size_of(u32 type) { return type == NUMBER_U8 ? 1 : type == NUMBER_F32 ? 4 : type == NUMBER_F64 ? 8 : 2; }

// On the way to a narrower type, an inexact float is made odd. The second rounding then cannot take it for a tie.
FUNCTION float from_f64(double exact, u32 to) {
    float nearest = exact;
    if (to == NUMBER_F32 || nearest == exact || nearest != nearest) return nearest;
    u32 is_beyond = exact > 0 ? nearest > exact : nearest < exact;
    return __uint_as_float((__float_as_uint(nearest) - is_beyond) | 1);
}

FUNCTION float decode(u64 bits, u32 from, u32 to) {
    if (from == NUMBER_U8) return (u8)bits;
    if (from == NUMBER_F16) return from_f16(bits);
    if (from == NUMBER_F64) return from_f64(__longlong_as_double(bits), to);
    return __uint_as_float(from == NUMBER_BF16 ? bits << 16 : bits);
}

FUNCTION u32 encode(float value, u32 to) {
    u32 bits = __float_as_uint(value);
    if (to == NUMBER_F32) return bits;
    if (to == NUMBER_F16) return to_f16(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

FUNCTION u64 load_one(u64 address, u32 from) {
    u32 size = size_of(from);
    return size == 1 ? AT(u8, address) : size == 2 ? AT(u16, address) : size == 4 ? AT(u32, address) : AT(u64, address);
}

FUNCTION void store_one(u64 address, u32 bits, u32 to) {
    if (to == NUMBER_F32) AT(u32, address) = bits;
    else AT(u16, address) = bits;
}

// The bytes of a group, as they are stored.
typedef struct {
    u64 words[GROUP_LEN];
} Group;

FUNCTION Group load_group(u64 address, u32 from) {
    Group group = {{0}};
    if (size_of(from) == 1) group.words[0] = AT(u32, address);
    if (size_of(from) == 2) group.words[0] = AT(u64, address);
    UNROLLED for (u32 k = 0; k < size_of(from) / 4; k++) {
        uint4 word = AT(uint4, address + k * WORD);
        group.words[2 * k] = (u64)word.y << 32 | word.x;
        group.words[2 * k + 1] = (u64)word.w << 32 | word.z;
    }
    return group;
}

FUNCTION void store_group(u64 address, Group group, u32 from, u32 to) {
    u32 bits[GROUP_LEN];
    UNROLLED for (u32 k = 0; k < GROUP_LEN; k++) {
        u32 byte = k * size_of(from);
        bits[k] = encode(decode(group.words[byte / 8] >> byte % 8 * 8, from, to), to);
    }
    uint4 word = {bits[0], bits[1], bits[2], bits[3]};
    if (to == NUMBER_F32) AT(uint4, address) = word;
    else AT(u64, address) = (u64)(bits[3] << 16 | bits[2]) << 32 | (bits[1] << 16 | bits[0]);
}

FUNCTION u32 is_group_aligned(u64 address, u32 type) {
    return address % (type == NUMBER_F64 ? WORD : GROUP_LEN * size_of(type)) == 0;
}

// The entry that a tile belongs to. It makes `tile` count from that entry's first.
FUNCTION ConvertEntry find_entry(const ConvertJob *job, u64 *tile) {
    u32 low = 0;
    for (u32 high = job->entry_count - 1; low < high;) {
        u32 middle = (low + high) / 2;
        if (job->entries[middle].tiles_so_far > *tile) high = middle;
        else low = middle + 1;
    }
    if (low > 0) *tile -= job->entries[low - 1].tiles_so_far;
    return job->entries[low];
}

// Moves to the position with this index along the axes from `axis` on.
FUNCTION Addresses locate(const ConvertJob *job, Addresses at, u32 axis, u64 index) {
    NOT_UNROLLED for (; axis < job->axis_count; axis++) {
        u64 rest = index / job->axes[axis].len, position = index - rest * job->axes[axis].len;
        at.src += position * job->axes[axis].strides[0];
        at.dst += position * job->axes[axis].strides[1];
        index = rest;
    }
    return at;
}

// Converts this thread's groups of a tile, and returns an address that it has stored to, or 0.
FUNCTION u64 convert_groups(const ConvertJob *job, ConvertEntry entry, u64 first, u32 from) {
    u32 to = job->types[1], lens[UNROLL] = {0}, is_whole[UNROLL] = {0};
    u64 per_row = (entry.row_len + GROUP_LEN - 1) / GROUP_LEN;
    Addresses at[UNROLL] = {{0}};
    Group groups[UNROLL] = {{{0}}};
    UNROLLED for (u32 k = 0; k < UNROLL; k++) {
        u64 index = first + k * THREADS;
        if (index >= per_row * job->rows) continue;
        u64 row = job->axis_count ? index / per_row : 0, start = (index - row * per_row) * GROUP_LEN;
        Addresses in_first_row = {entry.first[0] + start * size_of(from), entry.first[1] + start * size_of(to)};
        at[k] = locate(job, in_first_row, 0, row);
        lens[k] = entry.row_len - start < GROUP_LEN ? entry.row_len - start : GROUP_LEN;
        is_whole[k] = lens[k] == GROUP_LEN && is_group_aligned(at[k].src, from) && is_group_aligned(at[k].dst, to);
    }
    UNROLLED for (u32 k = 0; k < UNROLL; k++)
        if (is_whole[k]) groups[k] = load_group(at[k].src, from);
    UNROLLED for (u32 k = 0; k < UNROLL; k++) {
        if (is_whole[k]) store_group(at[k].dst, groups[k], from, to);
        else NOT_UNROLLED for (u32 number = 0; number < lens[k]; number++) {
            float value = decode(load_one(at[k].src + number * size_of(from), from), from, to);
            store_one(at[k].dst + number * size_of(to), encode(value, to), to);
        }
    }
    return at[0].dst;
}

// The same for a tile that is one aligned run of whole groups, which needs no arithmetic for each.
FUNCTION u64 convert_run(const ConvertJob *job, ConvertEntry entry, u64 first, u32 from) {
    u32 to = job->types[1], apart = THREADS * GROUP_LEN;
    u64 src = entry.first[0] + first * GROUP_LEN * size_of(from), dst = entry.first[1] + first * GROUP_LEN * size_of(to);
    Group groups[UNROLL];
    UNROLLED for (u32 k = 0; k < UNROLL; k++) groups[k] = load_group(src + k * apart * size_of(from), from);
    UNROLLED for (u32 k = 0; k < UNROLL; k++) store_group(dst + k * apart * size_of(to), groups[k], from, to);
    return dst;
}

FUNCTION void convert_rows(const ConvertJob *job, u32 from) {
    for (u64 index = blockIdx.x; index < job->entries[job->entry_count - 1].tiles_so_far; index += gridDim.x) {
        u64 tile = index;
        ConvertEntry entry = find_entry(job, &tile);
        u32 is_run = job->axis_count == 0 && (tile + 1) * TILE_GROUPS * GROUP_LEN <= entry.row_len &&
                     is_group_aligned(entry.first[0], from) && is_group_aligned(entry.first[1], job->types[1]);
        FOR_EACH_THREAD(thread) {
            u64 first = tile * TILE_GROUPS + thread;
            u64 stored = is_run ? convert_run(job, entry, first, from) : convert_groups(job, entry, first, from);
            // This never returns, but the warp must wait to know that.
            if (thread % WARP == 0 && after_store_to(stored, job->is_download)) return;
        }
    }
}

// How the threads share a tile. Neighbours take neighbouring positions of its inner axis, which is 1 << shift long,
// and each then steps along the outer one.
typedef struct {
    u32 inner, outer, step;
} Share;

FUNCTION Share share_of(u32 thread, u32 shift) {
    Share share = {thread & ((1 << shift) - 1), thread >> shift, THREADS >> shift ? THREADS >> shift : 1};
    return share;
}

// What lies in a tile: x runs along the destination's innermost axis, and y along the source's.
typedef struct {
    Addresses corner;
    u32 x_end, y_end;
} Tile;

// The lines of `staged` are one longer than the tile, which spreads its columns over the banks.
FUNCTION u32 line_start(const ConvertJob *job, u32 y) { return (y << job->shifts[0]) + y; }

FUNCTION void load_tile(const ConvertJob *job, Tile tile, float *staged, u32 thread, u32 from) {
    Share share = share_of(thread, job->shifts[1]);
    u64 apart = share.step * job->axes[0].strides[0];
    NOT_UNROLLED for (u32 y = share.inner; y < tile.y_end; y += THREADS) {
        u64 src = tile.corner.src + share.outer * job->axes[0].strides[0] + y * job->axes[1].strides[0];
        float *line = staged + line_start(job, y);
        NOT_UNROLLED for (u32 x = share.outer; x < tile.x_end; x += UNROLL * share.step) {
            u64 loaded[UNROLL] = {0};
            UNROLLED for (u32 k = 0; k < UNROLL; k++, src += apart)
                if (x + k * share.step < tile.x_end) loaded[k] = load_one(src, from);
            UNROLLED for (u32 k = 0; k < UNROLL; k++)
                if (x + k * share.step < tile.x_end) line[x + k * share.step] = decode(loaded[k], from, job->types[1]);
        }
    }
}

FUNCTION void store_tile(const ConvertJob *job, Tile tile, const float *staged, u32 thread, u32 to) {
    Share share = share_of(thread, job->shifts[0]);
    u64 apart = share.step * job->axes[1].strides[1];
    NOT_UNROLLED for (u32 x = share.inner; x < tile.x_end; x += THREADS) {
        u64 dst = tile.corner.dst + x * job->axes[0].strides[1] + share.outer * job->axes[1].strides[1];
        NOT_UNROLLED for (u32 y = share.outer; y < tile.y_end; y += share.step, dst += apart)
            store_one(dst, encode(staged[line_start(job, y) + x], to), to);
    }
}

// Reads a tile in the source's order, and writes it in the destination's.
FUNCTION void convert_tiles(const ConvertJob *job, float *staged, u32 from) {
    u32 width = 1 << job->shifts[0], height = 1 << job->shifts[1];
    ConvertAxis along = job->axes[0], across = job->axes[1];
    u64 columns = (along.len + width - 1) >> job->shifts[0], lines = (across.len + height - 1) >> job->shifts[1];
    for (u64 index = blockIdx.x; index < job->entries[job->entry_count - 1].tiles_so_far; index += gridDim.x) {
        u64 tile = index;
        ConvertEntry entry = find_entry(job, &tile);
        u64 left = tile % columns * width, top = tile / columns % lines * height;
        Addresses in_first = {entry.first[0] + left * along.strides[0] + top * across.strides[0],
                              entry.first[1] + left * along.strides[1] + top * across.strides[1]};
        Tile part = {locate(job, in_first, 2, tile / columns / lines),
                     (u32)(along.len - left < width ? along.len - left : width),
                     (u32)(across.len - top < height ? across.len - top : height)};
        FOR_EACH_THREAD(thread) load_tile(job, part, staged, thread, from);
        __syncthreads();
        FOR_EACH_THREAD(thread) {
            // Each branch is compiled for its constant.
            if (job->types[1] == NUMBER_F16) store_tile(job, part, staged, thread, NUMBER_F16);
            else if (job->types[1] == NUMBER_BF16) store_tile(job, part, staged, thread, NUMBER_BF16);
            else store_tile(job, part, staged, thread, NUMBER_F32);
            // The barrier makes the other threads wait for this one.
            if (thread == 0) staged[0] += after_store_to(part.corner.dst, job->is_download);
        }
        __syncthreads();
    }
}

// Each branch is compiled for its constant.
#define FOR_THE_SOURCE_TYPE(function, ...)                                  \
    if (job.types[0] == NUMBER_U8) function(__VA_ARGS__, NUMBER_U8);          \
    else if (job.types[0] == NUMBER_F16) function(__VA_ARGS__, NUMBER_F16);   \
    else if (job.types[0] == NUMBER_BF16) function(__VA_ARGS__, NUMBER_BF16); \
    else if (job.types[0] == NUMBER_F32) function(__VA_ARGS__, NUMBER_F32);   \
    else function(__VA_ARGS__, NUMBER_F64)

// Each thread converts groups of neighbours, in the destination's order.
KERNEL(THREADS, 3) void cuda_attr_convert_rows(const ConvertJob job) { FOR_THE_SOURCE_TYPE(convert_rows, &job); }

// For layouts whose two sides have different innermost axes. A tile is at least two numbers wide.
KERNEL(THREADS, 4) void cuda_attr_convert_tiles(const ConvertJob job) {
    SHARED float staged[TILE_LEN + TILE_LEN / 2];
    FOR_THE_SOURCE_TYPE(convert_tiles, &job, staged);
}
