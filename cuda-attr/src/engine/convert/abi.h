// What the host tells the converting kernels. `cargo xtask regen-ptx` makes abi.rs from this.
//
// Where there are two of something, the first is the source's and the second the destination's.

#define NUMBER_U8 0
#define NUMBER_F16 1
#define NUMBER_BF16 2
#define NUMBER_F32 3
#define NUMBER_F64 4

// A thread converts this many neighbours in a row at once, and a thread block this many groups or numbers.
#define GROUP_LEN 4
#define TILE_GROUPS 1024
#define TILE_LEN 4096
#define CONVERT_AXES 8
// With these, a job stays within the 4 KiB that every driver allows for parameters.
#define CONVERT_ENTRIES 120

typedef struct {
    u64 len;
    // In bytes. Negative ones wrap around.
    u64 strides[2];
} ConvertAxis;

// A row of numbers, repeated along the job's axes.
typedef struct {
    u64 first[2];
    u64 row_len;
    // The tiles of this entry and of all before it.
    u64 tiles_so_far;
} ConvertEntry;

typedef struct {
    u32 types[2];
    u32 entry_count, axis_count;
    // For the kernel of tiles, whose rows are single numbers: a tile is 1 << shift long on each of the first two axes,
    // which are the destination's innermost and the source's.
    u32 shifts[2];
    u32 is_download;
    // The product of the axes' lengths.
    u64 rows;
    ConvertAxis axes[CONVERT_AXES];
    ConvertEntry entries[CONVERT_ENTRIES];
} ConvertJob;
