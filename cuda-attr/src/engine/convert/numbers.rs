//! Converting numbers on the host, with the same results as the kernels.

use bytemuck::{Pod, cast_slice, cast_slice_mut, pod_read_unaligned};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::number_type::{Conversion, NumberType};

/// This many numbers are converted at a time, through `f32`.
const BATCH: usize = 128;

impl Conversion {
    /// The two hold equally many numbers, at any alignment.
    pub(super) fn apply(self, source: &[u8], destination: &mut [u8]) {
        if (self.from, self.to) == (NumberType::F32, NumberType::Bf16) {
            return round_to_bf16(source, destination);
        }
        let ([from, to], mut floats) = (self.sizes(), [0.0; BATCH]);
        let mut halves = [f16::ZERO; BATCH];
        for (source, destination) in
            source.chunks(BATCH * from).zip(destination.chunks_mut(BATCH * to))
        {
            let count = source.len() / from;
            let (floats, halves) = (&mut floats[..count], &mut halves[..count]);
            match self.from {
                NumberType::U8 => decode(source, floats, |value: u8| value.into()),
                NumberType::F16 => {
                    cast_slice_mut(halves).copy_from_slice(source);
                    halves.convert_to_f32_slice(floats);
                }
                NumberType::Bf16 => decode(source, floats, bf16::to_f32),
                NumberType::F32 => cast_slice_mut(floats).copy_from_slice(source),
                NumberType::F64 if self.to == NumberType::F32 => {
                    decode(source, floats, |value: f64| value as f32)
                }
                NumberType::F64 => decode(source, floats, round_to_odd),
            }
            match self.to {
                NumberType::F16 => halves.convert_from_f32_slice(floats),
                NumberType::Bf16 => round_to_bf16(cast_slice(floats), cast_slice_mut(halves)),
                _ => {}
            }
            destination.copy_from_slice(if to == 2 {
                cast_slice(halves)
            } else {
                cast_slice(floats)
            });
        }
    }
}

fn decode<T: Pod>(source: &[u8], floats: &mut [f32], widen: impl Fn(T) -> f32) {
    for (float, bytes) in floats.iter_mut().zip(source.chunks_exact(size_of::<T>())) {
        *float = widen(pod_read_unaligned(bytes));
    }
}

/// `half` rounds one number at a time, which is slower than reading a file. This loop is vectorised.
fn round_to_bf16(floats: &[u8], halves: &mut [u8]) {
    for (half, &float) in halves.as_chunks_mut().0.iter_mut().zip(floats.as_chunks().0) {
        let bits = i32::from_ne_bytes(float);
        let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
        let kept = if f32::from_ne_bytes(float).is_nan() { i32::MAX } else { rounded };
        *half = ((kept >> 16) as i16).to_ne_bytes();
    }
}

/// An inexact result is made odd, so that rounding it again to a narrower type cannot take it for a tie. `half`'s
/// own conversions from `f64` round twice.
fn round_to_odd(exact: f64) -> f32 {
    let nearest = exact as f32;
    if f64::from(nearest) == exact || exact.is_nan() {
        return nearest;
    }
    let is_beyond = f64::from(nearest).abs() > exact.abs();
    f32::from_bits((nearest.to_bits() - u32::from(is_beyond)) | 1)
}
