// Generated from abi.h by `cargo xtask regen-ptx`. Do not edit.

pub const NUMBER_U8: u32 = 0;
pub const NUMBER_F16: u32 = 1;
pub const NUMBER_BF16: u32 = 2;
pub const NUMBER_F32: u32 = 3;
pub const NUMBER_F64: u32 = 4;
pub const GROUP_LEN: u32 = 4;
pub const TILE_GROUPS: u32 = 1024;
pub const TILE_LEN: u32 = 4096;
pub const CONVERT_AXES: u32 = 8;
pub const CONVERT_ENTRIES: u32 = 120;
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct ConvertAxis {
    pub len: u64,
    pub strides: [u64; 2usize],
}
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct ConvertEntry {
    pub first: [u64; 2usize],
    pub row_len: u64,
    pub tiles_so_far: u64,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct ConvertJob {
    pub types: [u32; 2usize],
    pub entry_count: u32,
    pub axis_count: u32,
    pub shifts: [u32; 2usize],
    pub is_download: u32,
    pub rows: u64,
    pub axes: [ConvertAxis; 8usize],
    pub entries: [ConvertEntry; 120usize],
}
