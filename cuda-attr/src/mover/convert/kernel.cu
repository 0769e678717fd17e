// The mover's kernels that convert numbers. `cargo xtask regen-ptx` compiles them to kernel.ptx.
//
// Every number passes through a float, which holds each narrower type exactly.

#include "../prelude.cuh"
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

FUNCTION void convert_rows(const ConvertJob *job, u32 from) {
    for (u64 index = blockIdx.x; index < job->entries[job->entry_count - 1].tiles_so_far; index += gridDim.x) {
        u64 tile = index;
        ConvertEntry entry = find_entry(job, &tile);
        FOR_EACH_THREAD(thread) {
            u64 stored = convert_groups(job, entry, tile * TILE_GROUPS + thread, from);
            // This never returns, but the warp must wait to know that.
            if (thread % WARP == 0 && after_store_to(stored, job->is_download)) return;
        }
    }
}

// Reads a tile in the source's order, and writes it in the destination's. The lines of `staged` are one longer
// than the tile, which spreads its columns over the banks.
FUNCTION void convert_tiles(const ConvertJob *job, u32 *staged, u32 from) {
    u32 to = job->types[1], width = 1 << job->shift, height = TILE_LEN >> job->shift;
    ConvertAxis along = job->axes[0], across = job->axes[1];
    u64 columns = (along.len + width - 1) / width, lines = (across.len + height - 1) / height;
    for (u64 index = blockIdx.x; index < job->entries[job->entry_count - 1].tiles_so_far; index += gridDim.x) {
        u64 tile = index;
        ConvertEntry entry = find_entry(job, &tile);
        u64 left = tile % columns * width, top = tile / columns % lines * height;
        Addresses in_first = {entry.first[0] + left * along.strides[0] + top * across.strides[0],
                              entry.first[1] + left * along.strides[1] + top * across.strides[1]};
        Addresses corner = locate(job, in_first, 2, tile / columns / lines);
        u32 x_end = along.len - left < width ? along.len - left : width;
        u32 y_end = across.len - top < height ? across.len - top : height;
        FOR_EACH_THREAD(thread) {
            NOT_UNROLLED for (u32 first = thread; first < TILE_LEN; first += THREADS * UNROLL) {
                u64 loaded[UNROLL] = {0};
                UNROLLED for (u32 k = 0; k < UNROLL; k++) {
                    u32 x = (first + k * THREADS) * width / TILE_LEN, y = (first + k * THREADS) & (height - 1);
                    if (x < x_end && y < y_end)
                        loaded[k] = load_one(corner.src + x * along.strides[0] + y * across.strides[0], from);
                }
                UNROLLED for (u32 k = 0; k < UNROLL; k++) {
                    u32 x = (first + k * THREADS) * width / TILE_LEN, y = (first + k * THREADS) & (height - 1);
                    staged[y * (width + 1) + x] = encode(decode(loaded[k], from, to), to);
                }
            }
        }
        __syncthreads();
        FOR_EACH_THREAD(thread) {
            for (u32 number = thread; number < TILE_LEN; number += THREADS) {
                u32 x = number & (width - 1), y = number >> job->shift;
                if (x < x_end && y < y_end)
                    store_one(corner.dst + x * along.strides[1] + y * across.strides[1], staged[number + y], to);
            }
            // The barrier makes the other threads wait for this one.
            if (thread == 0) staged[0] += after_store_to(corner.dst, job->is_download);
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
    SHARED u32 staged[TILE_LEN + TILE_LEN / 2];
    FOR_THE_SOURCE_TYPE(convert_tiles, &job, staged);
}
