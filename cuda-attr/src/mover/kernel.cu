// The mover's copy kernel. `cargo xtask regen-ptx` compiles it to kernel.ptx.
//
// It is also plain C: the tests define the macros below and run it on the CPU. For that, a thread
// keeps no state from one FOR_EACH_THREAD to the next.

#define THREADS 256
// Loads that each thread has in flight. The latency of the link is what limits one thread block.
#define UNROLL 8
#define WORD 16
#define WARP 32

#ifdef __CUDACC__
// A tighter bound spills the words in flight, which makes each load wait for the last.
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS, 2)
#define FUNCTION static __device__ __forceinline__
#define SHARED __shared__
#define FOR_EACH_THREAD(thread) for (u32 thread = threadIdx.x, once = 1; once; once = 0)
#define UNROLLED _Pragma("unroll")
#define AT(type, address) (*(type *)(address))
#endif

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;

// At most WORD << word_shift bytes.
typedef struct {
    u64 src, dst, bytes;
} Tile;

typedef struct {
    u32 from, to;
} Pair;

// `Job` in launch.rs has the same layout.
typedef struct {
    // Tiles; or Pairs of block indices, if block_bytes is not 0.
    u64 descriptors;
    u64 src, dst, block_bytes;
    u64 tiles;
    u32 word_shift;
    // Whether any address or size is not a multiple of WORD.
    u32 ragged;
    // The list of Pairs is there this many times. Reads of one line of host memory take turns, so
    // thread blocks that share a Pair read different copies of it.
    u32 repeats;
    u32 pairs;
} Job;

FUNCTION u64 smaller(u64 a, u64 b) { return a < b ? a : b; }

FUNCTION Tile find_tile(Job job, u64 index) {
    if (job.block_bytes == 0) return AT(Tile, job.descriptors + index * sizeof(Tile));
    u64 tile_bytes = (u64)WORD << job.word_shift;
    u64 tiles_per_block = (job.block_bytes + tile_bytes - 1) / tile_bytes;
    u64 copy = blockIdx.x % job.repeats * job.pairs + index / tiles_per_block;
    Pair pair = AT(Pair, job.descriptors + copy * sizeof(Pair));
    u64 offset = index % tiles_per_block * tile_bytes;
    Tile tile = {job.src + pair.from * job.block_bytes + offset,
                 job.dst + pair.to * job.block_bytes + offset,
                 smaller(tile_bytes, job.block_bytes - offset)};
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

KERNEL void cuda_attr_move(Job job) {
    // The descriptors are in host memory, so they are fetched once, side by side.
    SHARED Tile tiles[THREADS], parts[THREADS];

    u64 end = job.tiles * (blockIdx.x + 1) / gridDim.x;
    for (u64 first = job.tiles * blockIdx.x / gridDim.x; first < end; first += THREADS) {
        u32 count = smaller(THREADS, end - first);
        FOR_EACH_THREAD(thread) {
            if (thread < count) {
                tiles[thread] = find_tile(job, first + thread);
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
