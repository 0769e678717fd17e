// What the host tells the kernels. `cargo xtask regen-ptx` makes abi.rs from this.
//
// Where there are two of something, the first is the source's and the second the destination's.

#define THREADS 256
// The most threads in a block of the thin kernel.
#define THIN_THREADS 1024
// The words that a thread has in flight, where all are aligned and where they are not.
#define ALIGNED_UNROLL 8
#define RAGGED_UNROLL 2
#define WORD 16
// With these, a Job fills the 4 KiB that every driver allows for parameters.
#define CARRIED_WORDS 474
// A layout's eight, and the row.
#define STRIDED_AXES 9
#define PATCH_AXES 3
#define GATHER_AXES 5
// A layout's 32, and the row.
#define MANY_AXES 33
#define MANY_AXES_REPEATS 8
// A thread holds a whole patch in its registers.
#define MAX_PATCH_WORDS 4
#define SHARED_TILE_BYTES 36864
#define MAX_PERIOD 512
// The bits that number the words within 128 bytes, which is one of each bank.
#define SWIZZLE 0x70

// The values of a Job's is_unchecked besides 0: what the kernel does about an index that is out of range.
#define COUNTS_FAULTS 1
#define REPORTS_FAULTS 2

typedef struct {
    u64 len, strides[2];
} RowAxis;

// A launch of the copy kernel.
typedef struct {
    // JobSpans, or pairs of 32-bit block indices. If it is 0, they are carried after the bases.
    u64 entries_at;
    // The address of each source, then of each destination. If it is 0, they are carried.
    u64 bases_at;
    // If it is not 0, a u32 that may lower the number of entries.
    u64 count_at;
    // Under COUNTS_FAULTS, a u32 that counts the pairs with a block out of range. Under REPORTS_FAULTS, two u64s that
    // stay 0 while all is well. The first describes one bad pair: its position plus 1 in bits 0 to 30, whether the
    // destination's block was the bad one in bit 31, and above that the number of blocks on that side. The second
    // holds a count that exceeded the list, and above that the list's length. If this is 0, nothing is written.
    u64 rejected_at;
    // It is 0 if the entries are spans.
    u64 row_bytes;
    u64 block_strides[2], tiles_per_entry;
    u32 entries;
    // The pairs are there this many times. Reads of one line of host memory take turns, so thread
    // blocks that share a pair read different copies of it.
    u32 repeats;
    u32 blocks[2], sources, carried_bases;
    // A tile has at most WORD << word_shift bytes.
    u32 word_shift;
    // Whether any address or size is not a multiple of a word.
    u16 ragged;
    // It is not 0 if the pairs are the user's, so that the kernel must check them.
    u16 is_unchecked;
    // If it is not 0, each entry is one index of this size, and is paired with its position. It is the source's,
    // unless the job scatters.
    u16 index_bytes, scatters;
    u32 axis_count;
    // For the thin kernel: whether the source is on the host, and whether the destination is. Each is 0 or 1.
    u32 is_upload, is_download;
    RowAxis axes[STRIDED_AXES - 1];
    // Small tables ride in the launch itself, which saves a trip over the link.
    u64 carried[CARRIED_WORDS];
} Job;

// At most one tile, whose offsets count from two of the job's bases.
typedef struct {
    u64 offsets[2];
    u32 bytes;
    u16 bases[2];
} JobSpan;

// A launch of the kernel for small blocks.
typedef struct {
    u64 pairs_at, bases[2], strides[2];
    u32 pairs, bytes;
} SmallBlocks;

// Division by multiplying, which is exact while the dividend times `len` is at most 2^31.
typedef struct {
    u32 len, reciprocal;
} Divisor;

// An axis of a whole strided copy.
typedef struct {
    u64 strides[2];
    // Where its last tile starts.
    u64 last_start;
    u32 extent, tiles;
    // From one tile to the next. It is less than the extent if neighbours overlap by a word.
    u32 step;
    // How many tiles after the first are overlapped like that on both sides.
    u32 covered;
} TiledAxis;

// An index is divided by the length of each axis in turn, and each quotient is multiplied by a carry.
// That takes no remainders.
typedef struct {
    // What to add when the inner axis wraps around: this axis's strides, less all of that one.
    u64 carries[2];
    // 2^32 over the inner axis's length.
    u32 reciprocal;
} Step;

// Axes within a tile, innermost first, each with two strides.
typedef struct {
    u32 count, positions;
    Step steps[STRIDED_AXES];
} Walk;

// A launch of a strided kernel. A run is a contiguous range of one side of a tile. The kernel of rows
// uses no field about runs.
typedef struct {
    // The addresses of the first element.
    u64 first[2];
    // The aligned words that lie wholly between the source's lowest byte and its highest.
    u64 first_word, whole_bytes;
    // How far a tile's lowest source byte lies before its first.
    u64 corner;
    // If it is not 0, the layout is copied many times: each is moved by a pair of u64s here, which are
    // multiples of a word.
    u64 origins_at;
    // The tiles of one layout, and of all.
    u32 layout_tiles, tiles;
    // Whether the destination is on the host: 0 or 1.
    u32 is_download;
    u32 axis_count;
    // The size of what is moved whole: a power of two that divides every address and stride.
    u32 unit;
    // How far a tile's first element lies after its lowest, in shared memory.
    u32 origin;
    // The length of a run of the source, and of the destination.
    u32 load_bytes, store_units;
    // The distance in shared memory between periods.
    u32 period_stride;
    // The bits of an offset in shared memory that are permuted: SWIZZLE, or perhaps none if units have 1 or 2 bytes
    // and the period is 1.
    u32 swizzle;
    // Into how many groups of words a run of the destination is cut; 0 if it is too short for words.
    u32 store_groups;
    // The most words that a run of the source touches.
    Divisor load_words;
    Divisor group_words;
    // The runs of the destination.
    Divisor runs;
    // The threads for each run that store what is not in a whole word.
    Divisor loose_units;
    // The units of a run of the destination, not counting its outermost axis.
    Divisor period;
    TiledAxis axes[STRIDED_AXES];
    // From run to run of the source: there, and in shared memory.
    Walk loads;
    // From run to run of the destination: there, and in shared memory. For the kernel of rows, from unit
    // to unit: in the destination, and in the source.
    Walk stores;
    // Within a run of the destination: there, and in shared memory.
    Walk units;
} StridedJob;

// An axis along which patches repeat. A thread block takes 1 << shift of them at a time.
typedef struct {
    u64 strides[2];
    u32 len, shift;
} PatchAxis;

// A launch of the kernel of patches. A patch is a small matrix of units, which the source holds row by row and
// the destination column by column, each in a few aligned words.
typedef struct {
    u64 first[2];
    // From one word of a patch to the next.
    u64 word_strides[2];
    PatchAxis axes[PATCH_AXES];
    // These three are as in a StridedJob.
    u64 origins_at;
    u32 layout_tiles, tiles;
    u32 unit, rows, columns;
} PatchJob;

// An axis of the source, counted in units. A negative stride wraps around.
typedef struct {
    u32 len, stride;
    // As for a Step: the stride, less all of the inner axis.
    u32 carry;
    // The length is at most 1 << shift. With 2^(31 + shift) over it, division is exact for every index below 2^31.
    u32 shift, reciprocal;
} GatherAxis;

// A launch of the gathering kernel. The axes are in the order of the destination, which is packed.
typedef struct {
    u64 first[2];
    u32 unit, units, axis_count;
    GatherAxis axes[GATHER_AXES];
} GatherJob;

typedef struct {
    u64 strides[2];
    // These divide as a GatherAxis does.
    u32 len, shift, reciprocal;
} DividedAxis;

// A launch of the kernel for layouts of very many axes.
typedef struct {
    u64 first[2];
    u32 unit, axis_count, is_download;
    // Each thread takes one of the `units` positions of the first axes, and all `repeats` positions of the others.
    u32 divided_axes, units, repeats;
    u64 distances[MANY_AXES_REPEATS][2];
    DividedAxis axes[MANY_AXES];
} ManyAxesJob;
