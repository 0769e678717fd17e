// Generated from abi.h by `cargo xtask regen-ptx`. Do not edit.

pub const THREADS: u32 = 256;
pub const THIN_THREADS: u32 = 1024;
pub const ALIGNED_UNROLL: u32 = 8;
pub const RAGGED_UNROLL: u32 = 2;
pub const WORD: u32 = 16;
pub const CARRIED_WORDS: u32 = 474;
pub const STRIDED_AXES: u32 = 9;
pub const PATCH_AXES: u32 = 3;
pub const GATHER_AXES: u32 = 5;
pub const MANY_AXES: u32 = 33;
pub const MANY_AXES_REPEATS: u32 = 8;
pub const MAX_PATCH_WORDS: u32 = 4;
pub const SHARED_TILE_BYTES: u32 = 36864;
pub const MAX_PERIOD: u32 = 512;
pub const SWIZZLE: u32 = 112;
pub const COUNTS_FAULTS: u32 = 1;
pub const REPORTS_FAULTS: u32 = 2;
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct RowAxis {
    pub len: u64,
    pub strides: [u64; 2usize],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct Job {
    pub entries_at: u64,
    pub bases_at: u64,
    pub count_at: u64,
    pub rejected_at: u64,
    pub row_bytes: u64,
    pub block_strides: [u64; 2usize],
    pub tiles_per_entry: u64,
    pub entries: u32,
    pub repeats: u32,
    pub blocks: [u32; 2usize],
    pub sources: u32,
    pub carried_bases: u32,
    pub word_shift: u32,
    pub ragged: u16,
    pub is_unchecked: u16,
    pub index_bytes: u16,
    pub scatters: u16,
    pub axis_count: u32,
    pub is_upload: u32,
    pub is_download: u32,
    pub axes: [RowAxis; 8usize],
    pub carried: [u64; 474usize],
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct JobSpan {
    pub offsets: [u64; 2usize],
    pub bytes: u32,
    pub bases: [u16; 2usize],
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct SmallBlocks {
    pub pairs_at: u64,
    pub bases: [u64; 2usize],
    pub strides: [u64; 2usize],
    pub pairs: u32,
    pub bytes: u32,
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct Divisor {
    pub len: u32,
    pub reciprocal: u32,
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct TiledAxis {
    pub strides: [u64; 2usize],
    pub last_start: u64,
    pub extent: u32,
    pub tiles: u32,
    pub step: u32,
    pub covered: u32,
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct Step {
    pub carries: [u64; 2usize],
    pub reciprocal: u32,
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct Walk {
    pub count: u32,
    pub positions: u32,
    pub steps: [Step; 9usize],
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct StridedJob {
    pub first: [u64; 2usize],
    pub first_word: u64,
    pub whole_bytes: u64,
    pub corner: u64,
    pub origins_at: u64,
    pub layout_tiles: u32,
    pub tiles: u32,
    pub is_download: u32,
    pub axis_count: u32,
    pub unit: u32,
    pub origin: u32,
    pub load_bytes: u32,
    pub store_units: u32,
    pub period_stride: u32,
    pub swizzle: u32,
    pub store_groups: u32,
    pub load_words: Divisor,
    pub group_words: Divisor,
    pub runs: Divisor,
    pub loose_units: Divisor,
    pub period: Divisor,
    pub axes: [TiledAxis; 9usize],
    pub loads: Walk,
    pub stores: Walk,
    pub units: Walk,
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct PatchAxis {
    pub strides: [u64; 2usize],
    pub len: u32,
    pub shift: u32,
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct PatchJob {
    pub first: [u64; 2usize],
    pub word_strides: [u64; 2usize],
    pub axes: [PatchAxis; 3usize],
    pub origins_at: u64,
    pub layout_tiles: u32,
    pub tiles: u32,
    pub unit: u32,
    pub rows: u32,
    pub columns: u32,
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct GatherAxis {
    pub len: u32,
    pub stride: u32,
    pub carry: u32,
    pub shift: u32,
    pub reciprocal: u32,
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct GatherJob {
    pub first: [u64; 2usize],
    pub unit: u32,
    pub units: u32,
    pub axis_count: u32,
    pub axes: [GatherAxis; 5usize],
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct DividedAxis {
    pub strides: [u64; 2usize],
    pub len: u32,
    pub shift: u32,
    pub reciprocal: u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ManyAxesJob {
    pub first: [u64; 2usize],
    pub unit: u32,
    pub axis_count: u32,
    pub is_download: u32,
    pub divided_axes: u32,
    pub units: u32,
    pub repeats: u32,
    pub distances: [[u64; 2usize]; 8usize],
    pub axes: [DividedAxis; 33usize],
}
