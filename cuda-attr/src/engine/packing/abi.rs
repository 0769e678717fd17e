// Generated from abi.h by `cargo xtask regen-ptx`. Do not edit.

pub const TILE_VALUES: u32 = 2048;
pub const NOTE_BYTES: u32 = 64;
pub const MAX_ESCAPES: u32 = 31;
pub const OVERFLOWED: u32 = 255;
pub const HAS_ZERO_CODE: u32 = 128;
pub const COUNTERS: u32 = 64;
pub const COUNTER_STRIDE: u32 = 128;
pub const PACK_LAYERS: u32 = 160;
pub const PACK_PAIRS: u32 = 320;
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct PackPair {
    pub plain: u32,
    pub packed: u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct PackJob {
    pub packed_at: u64,
    pub overflow_at: u64,
    pub packed_stride: u64,
    pub plain_stride: u64,
    pub slot_at: u64,
    pub slot_stride: u64,
    pub counters_at: u64,
    pub row_values: u32,
    pub packed_row_bytes: u32,
    pub layer_count: u32,
    pub pair_count: u32,
    pub layers: [u64; 160usize],
    pub pairs: [PackPair; 320usize],
}
