//! The element types of a CUDA array.

use bytemuck::Pod;

use crate::sys::CUarray_format;

mod sealed {
    pub trait Format {
        const FORMAT: super::CUarray_format;
        const CHANNELS: u32;
    }
}

/// What an [`Array`](super::Array) can hold: `f32` or an integer of 8, 16 or 32 bits, alone or as
/// `[T; 2]` or `[T; 4]`. This trait is sealed.
#[doc(alias = "CUarray_format")]
pub trait ArrayElement: Pod + sealed::Format {}

macro_rules! elements {
    ($($channel:ty: $format:ident),*) => {
        $(elements!($format: $channel = 1, [$channel; 2] = 2, [$channel; 4] = 4);)*
    };
    ($format:ident: $($type:ty = $channels:literal),*) => {$(
        impl ArrayElement for $type {}

        impl sealed::Format for $type {
            const FORMAT: CUarray_format = CUarray_format::$format;
            const CHANNELS: u32 = $channels;
        }
    )*};
}

elements!(
    u8: CU_AD_FORMAT_UNSIGNED_INT8,
    u16: CU_AD_FORMAT_UNSIGNED_INT16,
    u32: CU_AD_FORMAT_UNSIGNED_INT32,
    i8: CU_AD_FORMAT_SIGNED_INT8,
    i16: CU_AD_FORMAT_SIGNED_INT16,
    i32: CU_AD_FORMAT_SIGNED_INT32,
    f32: CU_AD_FORMAT_FLOAT
);
