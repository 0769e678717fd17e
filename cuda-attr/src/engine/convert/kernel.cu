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

// The numbers that one thread has in flight.
typedef struct {
    float values[UNROLL][GROUP_LEN];
} Numbers;

// Loads the groups that have their bit set in `whole`. All the loads come before the first use of one.
FUNCTION void load_groups(Numbers *numbers, const Addresses *at, u32 whole, u32 to, u32 from) {
    Group groups[UNROLL] = {{{0}}};
    UNROLLED for (u32 k = 0; k < UNROLL; k++) if (whole >> k & 1) groups[k] = load_group(at[k].src, from);
    UNROLLED for (u32 k = 0; k < UNROLL; k++) UNROLLED for (u32 number = 0; number < GROUP_LEN; number++) {
        u32 byte = number * size_of(from);
        numbers->values[k][number] = decode(groups[k].words[byte / 8] >> byte % 8 * 8, from, to);
    }
}

FUNCTION void store_groups(const Numbers *numbers, const Addresses *at, u32 whole, u32 to) {
    UNROLLED for (u32 k = 0; k < UNROLL; k++) {
        u32 bits[GROUP_LEN];
        UNROLLED for (u32 number = 0; number < GROUP_LEN; number++) bits[number] = encode(numbers->values[k][number], to);
        uint4 word = {bits[0], bits[1], bits[2], bits[3]};
        if (!(whole >> k & 1)) continue;
        if (to == NUMBER_F32) AT(uint4, at[k].dst) = word;
        else AT(u64, at[k].dst) = (u64)(bits[3] << 16 | bits[2]) << 32 | (bits[1] << 16 | bits[0]);
    }
}

// Each branch of these is compiled for its constant. They enclose as little as can be, because the driver compiles
// every branch when a mover starts.
#define FOR_THE_SOURCE_TYPE(function, ...)                                     \
    if (job->types[0] == NUMBER_U8) function(__VA_ARGS__, NUMBER_U8);          \
    else if (job->types[0] == NUMBER_F16) function(__VA_ARGS__, NUMBER_F16);   \
    else if (job->types[0] == NUMBER_BF16) function(__VA_ARGS__, NUMBER_BF16); \
    else if (job->types[0] == NUMBER_F32) function(__VA_ARGS__, NUMBER_F32);   \
    else function(__VA_ARGS__, NUMBER_F64)
#define FOR_THE_DESTINATION_TYPE(function, ...)                                \
    if (job->types[1] == NUMBER_F16) function(__VA_ARGS__, NUMBER_F16);        \
    else if (job->types[1] == NUMBER_BF16) function(__VA_ARGS__, NUMBER_BF16); \
    else function(__VA_ARGS__, NUMBER_F32)

FUNCTION u32 is_group_aligned(u64 address, u32 type) {
    return (address & ((type == NUMBER_F64 ? WORD : GROUP_LEN * size_of(type)) - 1)) == 0;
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

// Finds this thread's groups of a tile, and returns a bit for each that is whole and aligned. It converts the numbers
// of the other groups one by one.
FUNCTION u32 find_groups(const ConvertJob *job, ConvertEntry entry, u64 first, Addresses *at) {
    u32 from = job->types[0], to = job->types[1], whole = 0;
    u64 per_row = (entry.row_len + GROUP_LEN - 1) / GROUP_LEN;
    NOT_UNROLLED for (u32 k = 0; k < UNROLL && first + k * THREADS < per_row * job->rows; k++) {
        u64 index = first + k * THREADS;
        u64 row = job->axis_count ? index / per_row : 0, start = (index - row * per_row) * GROUP_LEN;
        Addresses in_first_row = {entry.first[0] + start * size_of(from), entry.first[1] + start * size_of(to)};
        Addresses group = locate(job, in_first_row, 0, row);
        // An index that is not a constant would move the array out of the registers.
        UNROLLED for (u32 place = 0; place < UNROLL; place++) if (place == k) at[place] = group;
        u32 len = entry.row_len - start < GROUP_LEN ? entry.row_len - start : GROUP_LEN;
        if (len == GROUP_LEN && is_group_aligned(group.src, from) && is_group_aligned(group.dst, to)) whole |= 1 << k;
        else NOT_UNROLLED for (u32 number = 0; number < len; number++) {
            float value = decode(load_one(group.src + number * size_of(from), from), from, to);
            store_one(group.dst + number * size_of(to), encode(value, to), to);
        }
    }
    return whole;
}

// The same for a tile that is one aligned run of whole groups, which needs no division.
FUNCTION u32 find_run(const ConvertJob *job, ConvertEntry entry, u64 first, Addresses *at) {
    UNROLLED for (u32 k = 0; k < UNROLL; k++) {
        u64 start = (first + k * THREADS) * GROUP_LEN;
        at[k].src = entry.first[0] + start * size_of(job->types[0]);
        at[k].dst = entry.first[1] + start * size_of(job->types[1]);
    }
    return (1 << UNROLL) - 1;
}

FUNCTION void convert_rows(const ConvertJob *job) {
    for (u64 index = blockIdx.x; index < job->entries[job->entry_count - 1].tiles_so_far; index += gridDim.x) {
        u64 tile = index;
        ConvertEntry entry = find_entry(job, &tile);
        u32 is_run = job->axis_count == 0 && (tile + 1) * TILE_GROUPS * GROUP_LEN <= entry.row_len &&
                     is_group_aligned(entry.first[0], job->types[0]) && is_group_aligned(entry.first[1], job->types[1]);
        FOR_EACH_THREAD(thread) {
            u64 first = tile * TILE_GROUPS + thread;
            Addresses at[UNROLL] = {{0}};
            u32 whole = is_run ? find_run(job, entry, first, at) : find_groups(job, entry, first, at);
            Numbers numbers;
            FOR_THE_SOURCE_TYPE(load_groups, &numbers, at, whole, job->types[1]);
            FOR_THE_DESTINATION_TYPE(store_groups, &numbers, at, whole);
            // This never returns, but the warp must wait to know that.
            if (thread % WARP == 0 && after_store_to(at[0].dst, job->is_download)) return;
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
FUNCTION void convert_tiles(const ConvertJob *job, float *staged) {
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
        FOR_EACH_THREAD(thread) {
            FOR_THE_SOURCE_TYPE(load_tile, job, part, staged, thread);
        }
        __syncthreads();
        FOR_EACH_THREAD(thread) {
            FOR_THE_DESTINATION_TYPE(store_tile, job, part, staged, thread);
            // The barrier makes the other threads wait for this one.
            if (thread == 0) staged[0] += after_store_to(part.corner.dst, job->is_download);
        }
        __syncthreads();
    }
}

// Each thread converts groups of neighbours, in the destination's order.
KERNEL(THREADS, 3) void cuda_attr_convert_rows(const ConvertJob job) { convert_rows(&job); }

// For layouts whose two sides have different innermost axes. A tile is at least two numbers wide.
KERNEL(THREADS, 4) void cuda_attr_convert_tiles(const ConvertJob job) {
    SHARED float staged[TILE_LEN + TILE_LEN / 2];
    convert_tiles(&job, staged);
}
