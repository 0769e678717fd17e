// The kernels that pack and unpack bf16 blocks. `cargo xtask regen-ptx` compiles them to kernel.ptx.
//
// A thread block takes one tile at a time. codec.rs describes the format, and defines the terms.

#include "../kernels/prelude.cuh"
#include "./abi.h"

#define PER_THREAD (TILE_VALUES / THREADS)
#define EXPONENTS 128
#define CODES 8

typedef struct {
    u64 plain, note, lows, codes, overflow;
    // How many threads have values in it.
    u32 threads;
} Tile;

FUNCTION u32 tiles_per_row(const PackJob *job) { return (job->row_values + TILE_VALUES - 1) / TILE_VALUES; }

FUNCTION Tile find_tile(const PackJob *job, u32 index) {
    u32 row = index / tiles_per_row(job), number = index % tiles_per_row(job);
    u32 pair = row / job->layer_count, layer = row % job->layer_count;
    u32 first = number * TILE_VALUES, values = job->row_values - first < TILE_VALUES ? job->row_values - first : TILE_VALUES;
    u64 in_pool = job->pairs[pair].packed * job->packed_stride;
    Tile tile;
    tile.plain = job->layers[layer] + job->pairs[pair].plain * job->plain_stride + 2 * first;
    tile.note = job->slot_at ? job->slot_at + pair * job->slot_stride : job->packed_at + in_pool;
    tile.note += (u64)layer * job->packed_row_bytes + number * (NOTE_BYTES + TILE_VALUES * 3 / 2);
    tile.lows = tile.note + NOTE_BYTES;
    tile.codes = tile.lows + values;
    tile.overflow = job->overflow_at + in_pool + ((u64)layer * job->row_values + first) / 2;
    tile.threads = values / PER_THREAD;
    return tile;
}

FUNCTION void count_overflow(const PackJob *job, u64 bytes) {
    FOR_EACH_THREAD(thread) {
        if (thread == 0 && bytes) ADD_TO_COUNTER(job->counters_at + blockIdx.x % COUNTERS * COUNTER_STRIDE, bytes);
    }
}

FUNCTION u32 value_in(uint4 word, u32 k) {
    u32 quad = k < 2 ? word.x : k < 4 ? word.y : k < 6 ? word.z : word.w;
    return quad >> k % 2 * 16 & 0xffff;
}

// Encodes one thread's values, and adds its escapes to the list in any order.
FUNCTION void encode(Tile tile, u32 thread, uint4 word, u32 window, u32 has_overflowed, u16 *escapes, u32 *listed) {
    u32 base = window % EXPONENTS, has_zero_code = window / EXPONENTS, codes = 0, uppers = 0, escaped = 0;
    u64 lows = 0;
    UNROLLED for (u32 k = 0; k < PER_THREAD; k++) {
        u32 value = value_in(word, k), exponent = value >> 8 & 0x7f, code = exponent % CODES;
        if (!has_overflowed) {
            if (exponent - base < CODES - has_zero_code) code = exponent - base;
            else if (has_zero_code && exponent == 0) code = CODES - 1;
            else escaped |= 1 << k;
        }
        lows |= (u64)(value & 0xff) << 8 * k;
        codes |= (value >> 15 << 3 | code) << 4 * k;
        uppers |= exponent / CODES << 4 * k;
    }
    AT(u64, tile.lows + thread * sizeof(u64)) = lows;
    AT(u32, tile.codes + thread * sizeof(u32)) = codes;
    if (has_overflowed) AT(u32, tile.overflow + thread * sizeof(u32)) = uppers;
    NOT_UNROLLED for (u32 k = 0; escaped >> k; k++) {
        if (escaped >> k & 1) escapes[SHARED_ADD(listed, 1)] = (thread * PER_THREAD + k) << 4 | (uppers >> 4 * k & 15);
    }
}

KERNEL(THREADS) void cuda_attr_pack(const PackJob job) {
    SHARED uint4 words[THREADS];
    // How many values have each exponent. A window may reach past the last.
    SHARED u32 counts[EXPONENTS + CODES];
    // The best window in the low 8 bits, and above them how many values it covers.
    SHARED u32 best, listed;
    SHARED u16 escapes[MAX_ESCAPES];
    u64 overflow_bytes = 0;
    for (u32 index = blockIdx.x; index < job.pair_count * job.layer_count * tiles_per_row(&job); index += gridDim.x) {
        Tile tile = find_tile(&job, index);
        u32 values = tile.threads * PER_THREAD;
        FOR_EACH_THREAD(thread) {
            if (thread < tile.threads) words[thread] = AT(uint4, tile.plain + thread * WORD);
            if (thread < EXPONENTS + CODES) counts[thread] = 0;
            if (thread == 0) best = listed = 0;
        }
        __syncthreads();
        FOR_EACH_THREAD(thread) {
            if (thread >= tile.threads) continue;
            uint4 word = words[thread];
            UNROLLED for (u32 k = 0; k < PER_THREAD; k++) SHARED_ADD(&counts[value_in(word, k) >> 8 & 0x7f], 1);
        }
        __syncthreads();
        // Each thread tries one window. Only a window that leaves few enough escapes is of any use.
        FOR_EACH_THREAD(thread) {
            u32 base = thread % EXPONENTS, covered = 0;
            UNROLLED for (u32 code = 0; code < CODES - 1; code++) covered += counts[base + code];
            covered += thread < EXPONENTS ? counts[base + CODES - 1] : base > 0 ? counts[0] : 0;
            if (covered + MAX_ESCAPES >= values) SHARED_MAX(&best, covered << 8 | thread);
        }
        __syncthreads();
        u32 window = best & 0xff, has_overflowed = best == 0, count = has_overflowed ? 0 : values - (best >> 8);
        FOR_EACH_THREAD(thread) {
            if (thread < tile.threads) encode(tile, thread, words[thread], window, has_overflowed, escapes, &listed);
        }
        __syncthreads();
        FOR_EACH_THREAD(thread) {
            if (thread > MAX_ESCAPES) continue;
            u32 place = (thread + 1) % (MAX_ESCAPES + 1), entry = 0;
            if (thread < count) {
                entry = escapes[thread], place = 1;
                NOT_UNROLLED for (u32 other = 0; other < count; other++) place += escapes[other] < entry;
            }
            if (place == 0) entry = (has_overflowed ? OVERFLOWED : count) << 8 | window;
            // Stores to the host must not pile up. The next barrier makes the other threads wait for this one.
            u64 on_host = has_overflowed ? tile.overflow : job.slot_at ? 0 : tile.lows;
            AT(u16, tile.note + place * sizeof(u16) + after_store_to(thread == 0 ? on_host : 0, job.pair_count > 0)) = entry;
        }
        if (has_overflowed) overflow_bytes += values / 2;
    }
    count_overflow(&job, overflow_bytes);
}

FUNCTION uint4 decode(Tile tile, u32 thread, u64 lows, u32 codes, const u16 *note) {
    u32 base = note[0] % EXPONENTS, has_zero_code = note[0] & HAS_ZERO_CODE, count = note[0] >> 8;
    u32 uppers = 0, escaped = 0, quads[4] = {0, 0, 0, 0};
    if (count > MAX_ESCAPES) uppers = AT(u32, tile.overflow + thread * sizeof(u32)), escaped = 0xff;
    else NOT_UNROLLED for (u32 number = 1; number <= count; number++) {
        u32 k = (note[number] >> 4) - thread * PER_THREAD;
        if (k < PER_THREAD) uppers |= (u32)(note[number] & 15) << 4 * k, escaped |= 1 << k;
    }
    UNROLLED for (u32 k = 0; k < PER_THREAD; k++) {
        u32 code = codes >> 4 * k & 7, sign = codes >> (4 * k + 3) & 1;
        u32 exponent = has_zero_code && code == CODES - 1 ? 0 : (base + code) % EXPONENTS;
        if (escaped >> k & 1) exponent = (uppers >> 4 * k & 15) * CODES + code;
        quads[k / 2] |= (sign << 15 | exponent << 8 | (u32)(lows >> 8 * k & 0xff)) << k % 2 * 16;
    }
    uint4 word = {quads[0], quads[1], quads[2], quads[3]};
    return word;
}

KERNEL(THREADS) void cuda_attr_unpack(const PackJob job) {
    SHARED u64 lows[THREADS];
    SHARED u32 codes[THREADS];
    SHARED u16 note[NOTE_BYTES / sizeof(u16)];
    u64 overflow_bytes = 0;
    for (u32 index = blockIdx.x; index < job.pair_count * job.layer_count * tiles_per_row(&job); index += gridDim.x) {
        Tile tile = find_tile(&job, index);
        // The tile may be on the host, so all of it is fetched at once.
        FOR_EACH_THREAD(thread) {
            u64 low = thread < tile.threads ? AT(u64, tile.lows + thread * sizeof(u64)) : 0;
            u32 code = thread < tile.threads ? AT(u32, tile.codes + thread * sizeof(u32)) : 0;
            if (thread <= MAX_ESCAPES) note[thread] = AT(u16, tile.note + thread * sizeof(u16));
            lows[thread] = low, codes[thread] = code;
        }
        __syncthreads();
        if (note[0] >> 8 > MAX_ESCAPES) overflow_bytes += tile.threads * PER_THREAD / 2;
        FOR_EACH_THREAD(thread) {
            if (thread < tile.threads) AT(uint4, tile.plain + thread * WORD) = decode(tile, thread, lows[thread], codes[thread], note);
        }
        __syncthreads();
    }
    count_overflow(&job, overflow_bytes);
}
