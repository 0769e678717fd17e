// What the host tells the packing kernels. `cargo xtask regen-ptx` makes abi.rs from this. codec.rs has the format.

// Each of a thread block's 256 threads takes 8 values of a tile.
#define TILE_VALUES 2048
#define NOTE_BYTES 64
// A note has a header of 16 bits, and this many escapes.
#define MAX_ESCAPES 31
// In a header, the count of a tile that has more escapes than that.
#define OVERFLOWED 0xff
// In a header, the bit that says that the last code stands for the exponent 0.
#define HAS_ZERO_CODE 0x80
// Thread blocks count on this many words of host memory, a cache line apart, since adding to one is slow.
#define COUNTERS 64
#define COUNTER_STRIDE 128
// With these, a job stays within the 4 KiB that every driver allows for parameters.
#define PACK_LAYERS 160
#define PACK_PAIRS 320

typedef struct {
    // The index of a block in the plain pool, and in the packed one.
    u32 plain, packed;
} PackPair;

typedef struct {
    // Where block 0 of the packed pool has the job's first layer, and that layer's overflow.
    u64 packed_at, overflow_at;
    // The bytes between blocks.
    u64 packed_stride, plain_stride;
    // If it is not 0, the packed rows are here instead, in device memory. The pairs follow each other at this distance.
    u64 slot_at, slot_stride;
    // The counters of the bytes of overflow that have been moved.
    u64 counters_at;
    // The values of one block in one layer, and the bytes that they pack to.
    u32 row_values, packed_row_bytes;
    u32 layer_count, pair_count;
    // Where block 0 of the plain pool starts in each layer.
    u64 layers[PACK_LAYERS];
    PackPair pairs[PACK_PAIRS];
} PackJob;
