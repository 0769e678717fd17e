//! A reference for converting numbers, which searches among the results and shares no code with the crate.

use cuda_attr::NumberType::{self, Bf16, F16, F32, F64, U8};
use cuda_attr::{CopyAttributes, Number, Queue, Result, View, ViewMut};
use fastrand::Rng;

use crate::random;

/// Each pair of types that a copy converts.
pub fn conversions() -> impl Iterator<Item = (NumberType, NumberType)> + Clone {
    let from = [U8, F16, Bf16, F32, F64].into_iter();
    from.flat_map(|from| [F16, Bf16, F32].map(|to| (from, to))).filter(|(from, to)| from != to)
}

/// The bits of the fraction, and those of infinity.
fn format_of(number: NumberType) -> (u32, u64) {
    match number {
        F16 => (10, 0x7c00),
        Bf16 => (7, 0x7f80),
        F32 => (23, 0x7f80_0000),
        _ => unreachable!("{number} is no result"),
    }
}

/// The size of the positive number with these bits. Infinity counts as the next power of two.
pub fn magnitude(number: NumberType, bits: u64) -> f64 {
    let (fraction_bits, infinity) = format_of(number);
    let (exponent, fraction) = (bits >> fraction_bits, bits & ((1 << fraction_bits) - 1));
    let units = if exponent == 0 { fraction } else { fraction + (1 << fraction_bits) };
    let power =
        exponent.max(1) as i64 - (infinity >> fraction_bits) as i64 / 2 - i64::from(fraction_bits);
    units as f64 * f64::from_bits(((1023 + power) as u64) << 52)
}

fn decode(number: NumberType, bytes: &[u8]) -> f64 {
    let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let sign = 1 << (8 * bytes.len() - 1);
    let size = match number {
        U8 => return bits as f64,
        F64 => return f64::from_bits(bits),
        _ if bits & !sign > format_of(number).1 => f64::NAN,
        _ if bits & !sign == format_of(number).1 => f64::INFINITY,
        _ => magnitude(number, bits & !sign),
    };
    if bits & sign == 0 { size } else { -size }
}

fn encode(number: NumberType, value: f64) -> u64 {
    let (mut below, mut above) = (0, format_of(number).1);
    while above - below > 1 {
        let middle = u64::midpoint(below, above);
        *if magnitude(number, middle) <= value.abs() { &mut below } else { &mut above } = middle;
    }
    let tie = f64::midpoint(magnitude(number, below), magnitude(number, above));
    let nearest =
        if value.abs() < tie || value.abs() == tie && below % 2 == 0 { below } else { above };
    let sign = u64::from(value.is_sign_negative()) << (8 * number.bytes() - 1);
    if value.is_nan() { format_of(number).1 + 1 } else { sign | nearest }
}

pub fn convert((from, to): (NumberType, NumberType), source: &[u8]) -> Vec<u8> {
    let each = |bytes| encode(to, decode(from, bytes)).to_le_bytes().into_iter().take(to.bytes());
    source.chunks(from.bytes()).flat_map(each).collect()
}

fn is_nan(number: NumberType, bytes: &[u8]) -> bool {
    decode(number, bytes).is_nan()
}

/// The first number that differs. Any two NaNs are the same.
pub fn first_difference(number: NumberType, found: &[u8], expected: &[u8]) -> Option<usize> {
    assert_eq!(found.len(), expected.len());
    let mut pairs = found.chunks(number.bytes()).zip(expected.chunks(number.bytes()));
    pairs.position(|(found, expected)| {
        found != expected && !(is_nan(number, found) && is_nan(number, expected))
    })
}

/// Converts a random layout of the aligned numbers among some bytes, and the same on the reference.
pub(crate) fn convert_layout<F: Number, T: Number>(
    random: &mut Rng,
    (source, from): (View<'_, u8>, &[u8]),
    (destination, to): (&mut ViewMut<'_, u8>, &mut [u8]),
    queue: &dyn Queue,
) -> Result<()> {
    let aligned = |address: u64, bytes: usize, size: usize| {
        let start = (address.wrapping_neg() as usize % size).min(bytes);
        start..start + (bytes - start) / size * size
    };
    let read = aligned(source.address(), from.len(), size_of::<F>());
    let written = aligned(destination.address(), to.len(), size_of::<T>());
    let lens = [read.len() / size_of::<F>(), written.len() / size_of::<T>()];
    if lens.contains(&0) {
        return Ok(());
    }
    let shape = random::shape(random, lens[0].min(lens[1]).min(200));
    let [src, dst] = lens.map(|len| random::layout(random, &shape, len));
    let number = |at: usize| &from[read.start + at * size_of::<F>()..][..size_of::<F>()];
    // A NaN has no one result for the reference to hold.
    if random::positions(&src).into_iter().any(|at| is_nan(F::TYPE, number(at))) {
        return Ok(());
    }
    for (at, into) in random::positions(&src).into_iter().zip(random::positions(&dst)) {
        let result = convert((F::TYPE, T::TYPE), number(at));
        to[written.start + into * size_of::<T>()..][..size_of::<T>()].copy_from_slice(&result);
    }
    let (source, mut destination) =
        (source.view(read)?.cast::<F>()?, destination.view_mut(written)?.cast::<T>()?);
    source
        .converted()?
        .copy_strided_to(&mut destination, src, dst, &queue, CopyAttributes::new())
        .map(drop)
}

/// Calls `$function::<From, To>($arguments)` with the types of this pair.
#[macro_export]
macro_rules! with_types {
    ($pair:expr, $function:ident($($argument:expr),*)) => {{
        use cuda_attr::NumberType::{Bf16, F16, F32, F64, U8};
        use half::{bf16, f16};
        match $pair {
            (U8, F16) => $function::<u8, f16>($($argument),*),
            (U8, Bf16) => $function::<u8, bf16>($($argument),*),
            (U8, F32) => $function::<u8, f32>($($argument),*),
            (F16, Bf16) => $function::<f16, bf16>($($argument),*),
            (F16, F32) => $function::<f16, f32>($($argument),*),
            (Bf16, F16) => $function::<bf16, f16>($($argument),*),
            (Bf16, F32) => $function::<bf16, f32>($($argument),*),
            (F32, F16) => $function::<f32, f16>($($argument),*),
            (F32, Bf16) => $function::<f32, bf16>($($argument),*),
            (F64, F16) => $function::<f64, f16>($($argument),*),
            (F64, Bf16) => $function::<f64, bf16>($($argument),*),
            (F64, F32) => $function::<f64, f32>($($argument),*),
            other => unreachable!("{other:?} is not converted"),
        }
    }};
}
