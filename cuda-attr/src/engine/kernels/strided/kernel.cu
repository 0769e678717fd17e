// The mover's kernels for strided layouts. `cargo xtask regen-ptx` compiles them to kernel.ptx.
//
// The copy is cut into equal boxes, called tiles, and a thread block moves one at a time. The last
// tile of an axis is shifted back to overlap its neighbour, so no tile is ragged and no access needs
// a bounds check. Negative strides wrap around.

#include "../prelude.cuh"
#include "gather.cuh"
#include "many_axes.cuh"
#include "patches.cuh"

#define UNROLL 4
#define NOWHERE 0xffffffff

typedef struct {
    u64 first, second;
} Offsets;

FUNCTION u32 divide(u32 index, Divisor by) { return (u64)(index * 2) * by.reciprocal >> 32; }

// Finds several positions at once, since fetching a step costs as much as using it. The outermost step
// goes on for ever.
FUNCTION void locate_all(const Walk *walk, u32 *indices, Offsets *at, u32 count) {
    UNROLLED for (u32 k = 0; k < count; k++) {
        at[k].first = indices[k] * walk->steps[0].carries[0];
        at[k].second = indices[k] * walk->steps[0].carries[1];
    }
    NOT_UNROLLED for (u32 number = 1; number < walk->count; number++) {
        Step step = walk->steps[number];
        UNROLLED for (u32 k = 0; k < count; k++) {
            indices[k] = (u64)indices[k] * step.reciprocal >> 32;
            at[k].first += indices[k] * step.carries[0];
            at[k].second += indices[k] * step.carries[1];
        }
    }
}

FUNCTION Offsets locate(const Walk *walk, u32 index) {
    Offsets at;
    locate_all(walk, &index, &at, 1);
    return at;
}

// How far the layout that a tile belongs to lies from the first.
FUNCTION Offsets find_origin(const StridedJob *job, u32 index) {
    Offsets none = {0, 0};
    return job->origins_at ? AT(Offsets, job->origins_at + index / job->layout_tiles * sizeof(Offsets)) : none;
}

// The addresses of the first element of a layout's tile. If its neighbours on both sides overlap it, this
// sets `is_covered`.
FUNCTION Offsets find_tile(const StridedJob *job, Offsets origin, u32 index, u32 *is_covered) {
    Offsets at = {job->first[0] + origin.first, job->first[1] + origin.second};
    NOT_UNROLLED for (u32 axis = 0; index != 0 && axis < job->axis_count; axis++) {
        u32 tiles = job->axes[axis].tiles;
        if (tiles == 1) continue;
        u64 start = (u64)(index % tiles) * job->axes[axis].step;
        if (start > job->axes[axis].last_start) start = job->axes[axis].last_start;
        if (index % tiles - 1 < job->axes[axis].covered) *is_covered = 1;
        at.first += start * job->axes[axis].strides[0];
        at.second += start * job->axes[axis].strides[1];
        index /= tiles;
    }
    return at;
}

// Each thread has `depth` loads in flight. More than 4 would spill registers on Turing.
#define COPY_UNITS(type, depth)                                                              \
    for (u32 first = thread; first < count; first += THREADS * depth) {                      \
        u32 indices[depth];                                                                  \
        Offsets at[depth];                                                                   \
        type values[depth];                                                                  \
        UNROLLED for (u32 k = 0; k < depth; k++)                                             \
            indices[k] = first + k * THREADS < count ? first + k * THREADS : first;          \
        locate_all(&job->stores, indices, at, depth);                                         \
        UNROLLED for (u32 k = 0; k < depth; k++) values[k] = AT(type, tile.first + at[k].second); \
        UNROLLED for (u32 k = 0; k < depth; k++)                                             \
            if (first + k * THREADS < count) AT(type, tile.second + at[k].first) = values[k]; \
    }

// Layouts from a table and downloads need more registers, so they have fewer loads in flight.
FUNCTION void copy_rows(const StridedJob *job, u32 is_plain) {
    for (u32 index = blockIdx.x, count = job->stores.positions; index < job->tiles; index += gridDim.x) {
        Offsets none = {0, 0};
        u32 unused;
        Offsets tile = is_plain ? find_tile(job, none, index, &unused)
                                : find_tile(job, find_origin(job, index), index % job->layout_tiles, &unused);
        FOR_EACH_THREAD(thread) {
            if (is_plain) {
                if (job->unit == 16) COPY_UNITS(uint4, 4)
                else if (job->unit == 8) COPY_UNITS(u64, 4)
                else if (job->unit == 4) COPY_UNITS(u32, 4)
                else if (job->unit == 2) COPY_UNITS(u16, 4)
                else COPY_UNITS(u8, 4)
                continue;
            }
            if (job->unit == 16 && count <= THREADS) COPY_UNITS(uint4, 1)
            else if (job->unit == 16) COPY_UNITS(uint4, 2)
            else if (job->unit == 8) COPY_UNITS(u64, 4)
            else if (job->unit == 4) COPY_UNITS(u32, 4)
            else if (job->unit == 2) COPY_UNITS(u16, 4)
            else COPY_UNITS(u8, 4)
            // This never returns, but the warp must wait to know that.
            if (job->is_download && thread % WARP == 0 && thread < count &&
                after_store_to(tile.second + locate(&job->stores, thread).first, job->is_download))
                return;
        }
    }
}

// Each thread moves units straight across, in the destination's order. This is for wide units, and for
// layouts whose accesses no order would gather.
KERNEL(THREADS, 4) void cuda_attr_strided_rows(const StridedJob job) {
    if (job.origins_at || job.is_download) copy_rows(&job, 0);
    else copy_rows(&job, 1);
}

// Permutes the words of each 128 bytes, so that threads which gather from rows a word's worth of
// units apart use different banks.
FUNCTION u32 swizzle(u32 offset, u32 bits, u32 unit) { return offset ^ (offset / (WORD / unit) & bits); }

// Loads the aligned words that hold each run of the source. A byte's place in `staged` agrees with its
// address modulo a word. No load leaves the range from the source's first byte to its last, so a word
// across either end is loaded byte by byte.
FUNCTION void load_tile(const StridedJob *job, u64 corner, u64 first_word, u8 *staged, u32 thread, u32 unit) {
    u32 count = job->loads.positions * job->load_words.len;
    for (u32 first = thread; first < count; first += THREADS * UNROLL) {
        uint4 words[UNROLL] = {{0}};
        u32 runs[UNROLL], offsets[UNROLL], to[UNROLL], partial = 0;
        Offsets at[UNROLL];
        UNROLLED for (u32 k = 0; k < UNROLL; k++) {
            runs[k] = divide(first + k * THREADS, job->load_words);
            offsets[k] = (first + k * THREADS - runs[k] * job->load_words.len) * WORD;
        }
        locate_all(&job->loads, runs, at, UNROLL);
        UNROLLED for (u32 k = 0; k < UNROLL; k++) {
            u32 skew = (corner + at[k].first) % WORD;
            u64 from = corner + at[k].first - skew + offsets[k];
            to[k] = swizzle(corner % WORD + at[k].second - skew + offsets[k], job->swizzle, unit);
            if (first + k * THREADS >= count || offsets[k] >= job->load_bytes + skew) to[k] = NOWHERE;
            else if (from - first_word < job->whole_bytes) words[k] = AT(uint4, from);
            else partial |= 1 << k;
        }
        UNROLLED for (u32 k = 0; k < UNROLL; k++)
            if (to[k] != NOWHERE) *(uint4 *)(staged + to[k]) = words[k];
        NOT_UNROLLED for (u32 index = first; partial; partial >>= 1, index += THREADS) {
            if (partial % 2 == 0) continue;
            u32 run = divide(index, job->load_words), offset = (index - run * job->load_words.len) * WORD;
            Offsets start = locate(&job->loads, run);
            u32 skew = (corner + start.first) % WORD;
            for (u32 byte = offset; byte < offset + WORD; byte++)
                if (byte - skew < job->load_bytes)
                    staged[swizzle(corner % WORD + start.second - skew + byte, job->swizzle, unit)] =
                        AT(u8, corner + start.first - skew + byte);
        }
    }
}

FUNCTION u32 read_unit(const u8 *staged, u32 offset, u32 bits, u32 unit) {
    const u8 *at = staged + swizzle(offset, bits, unit);
    return unit == 4 ? *(const u32 *)at : unit == 2 ? *(const u16 *)at : *at;
}

// Reads a word's worth of units that adjoin, forwards or backwards from `start`, 4 bytes at a time. Those
// are never swizzled.
FUNCTION void read_adjoining(const u8 *staged, u32 start, u32 is_backwards, u32 *parts, u32 unit) {
    u32 lowest = is_backwards ? start + unit - WORD : start, quads[5], forwards[4];
    UNROLLED for (u32 k = 0; k < 5; k++) quads[k] = *(const u32 *)(staged + lowest / 4 * 4 + k * 4);
    UNROLLED for (u32 k = 0; k < 4; k++)
        forwards[k] = ((u64)quads[k + 1] << 32 | quads[k]) >> lowest % 4 * 8;
    UNROLLED for (u32 k = 0; k < 4; k++) {
        u32 mirror = forwards[3 - k] << 16 | forwards[3 - k] >> 16;
        if (unit == 1) mirror = (mirror & 0x00ff00ff) << 8 | (mirror >> 8 & 0x00ff00ff);
        parts[k] = is_backwards ? mirror : forwards[k];
    }
}

#define GATHER_UNITS(distance, bits)             \
    UNROLLED for (u32 k = 0; k < per_word; k++) \
        parts[k * unit / 4] += read_unit(staged, start + distance, bits, unit) << k * unit % 4 * 8

// Stores the aligned words of each run of the destination. `places` says where each unit of a period
// lies in `staged`. A warp takes a few words of several runs, which spreads it over the banks.
FUNCTION void store_words(const StridedJob *job, u64 dst, u32 origin, const u8 *staged, const u32 *places,
                          u32 thread, u32 unit) {
    u32 per_word = WORD / unit, count = job->group_words.len * job->runs.len * job->store_groups;
    for (u32 index = thread; index < count; index += THREADS) {
        u32 rest = divide(index, job->group_words), group = divide(rest, job->runs);
        u32 word = index - (rest - group) * job->group_words.len;
        Offsets at = locate(&job->stores, rest - group * job->runs.len);
        u32 first = -(u32)(dst + at.first) % WORD / unit + word * per_word;
        if (first + per_word > job->store_units) continue;
        u32 periods = divide(first, job->period), parts[4] = {0, 0, 0, 0};
        u32 start = origin + at.second + periods * job->period_stride;
        const u32 *place = places + (first - periods * job->period.len);
        if (job->period.len > 1) GATHER_UNITS(place[k], SWIZZLE);
        else if (unit == 4 || job->swizzle) GATHER_UNITS(k * job->period_stride, SWIZZLE);
        else if (job->period_stride == unit || job->period_stride == -unit)
            read_adjoining(staged, start, job->period_stride != unit, parts, unit);
        else GATHER_UNITS(k * job->period_stride, 0);
        uint4 value = {parts[0], parts[1], parts[2], parts[3]};
        AT(uint4, dst + at.first + first * unit) = value;
    }
}

// Stores the units before and after the aligned words of each run, or all of a short run.
FUNCTION void store_loose_units(const StridedJob *job, u64 dst, u32 origin, const u8 *staged,
                                const u32 *places, u32 thread, u32 unit) {
    u32 per_word = WORD / unit, units = job->store_units;
    for (u32 index = thread; index < job->loose_units.len * job->runs.len; index += THREADS) {
        u32 run = divide(index, job->loose_units), position = index - run * job->loose_units.len;
        Offsets at = locate(&job->stores, run);
        u32 head = job->store_groups ? -(u32)(dst + at.first) % WORD / unit : units;
        u32 tail = head + (units - head) / per_word * per_word;
        UNROLLED for (u32 is_tail = 0; is_tail < 2; is_tail++) {
            u32 k = is_tail ? tail + position : position;
            if (k >= (is_tail ? units : head)) continue;
            u32 periods = divide(k, job->period);
            u32 place = places[k - periods * job->period.len] + periods * job->period_stride;
            u32 value = read_unit(staged, origin + at.second + place, job->swizzle, unit);
            u64 to = dst + at.first + k * unit;
            if (unit == 4) AT(u32, to) = value;
            if (unit == 2) AT(u16, to) = value;
            if (unit == 1) AT(u8, to) = value;
        }
    }
}

FUNCTION void copy_tiles(const StridedJob *job, u8 *staged, u32 *places, u32 unit) {
    FOR_EACH_THREAD(thread) {
        // A word may start at the end of a period.
        for (u32 k = thread; k < job->period.len + WORD; k += THREADS)
            places[k] = locate(&job->units, k).second;
    }
    u64 stored = 0;
    for (u32 index = blockIdx.x; index < job->tiles; index += gridDim.x) {
        Offsets moved = find_origin(job, index);
        u32 is_covered = 0;
        Offsets tile = find_tile(job, moved, job->origins_at ? index % job->layout_tiles : index, &is_covered);
        u64 corner = tile.first - job->corner;
        FOR_EACH_THREAD(thread) {
            // The barrier makes the other threads wait for this one.
            u32 zero = after_store_to(thread == 0 ? stored : 0, job->is_download);
            load_tile(job, corner + zero, job->first_word + moved.first, staged, thread, unit);
        }
        stored = tile.second;
        __syncthreads();
        FOR_EACH_THREAD(thread) {
            u32 origin = corner % WORD + job->origin;
            store_words(job, tile.second, origin, staged, places, thread, unit);
            // The ends of each run then lie in its neighbours' words.
            if (!is_covered) store_loose_units(job, tile.second, origin, staged, places, thread, unit);
        }
        __syncthreads();
    }
}

// Each tile is read in the source's order and written in the destination's, through shared memory, so
// that both sides move whole words whatever the layout and the alignment.
KERNEL(THREADS) void cuda_attr_strided_tiles(const StridedJob job) {
    // `read_adjoining` looks a little past what it needs.
    SHARED uint4 staged[(SHARED_TILE_BYTES + 128) / WORD];
    SHARED u32 places[MAX_PERIOD + WORD];
    // Each branch is compiled for its constant.
    if (job.unit == 4) copy_tiles(&job, (u8 *)staged, places, 4);
    else if (job.unit == 2) copy_tiles(&job, (u8 *)staged, places, 2);
    else copy_tiles(&job, (u8 *)staged, places, 1);
}
