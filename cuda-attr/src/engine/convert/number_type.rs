//! The types of number that a copy can convert.

use std::any::TypeId;
use std::fmt;

use bytemuck::Pod;

use crate::memory::Encoding;
use crate::{Error, Result};

/// A type of number that a copy can convert, as a value.
///
/// A copy converts among `f32`, `f16` and `bf16`, and to those from `f64` and `u8`. It rounds once, to the nearest
/// value and on a tie to the even one. Subnormals, infinities and signed zeros are exact, and a NaN stays some NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NumberType {
    /// `u8`, as the integers from 0 to 255.
    U8,
    /// IEEE 754's binary16: `half::f16`.
    F16,
    /// The upper half of an `f32`: `half::bf16`.
    Bf16,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
}

impl NumberType {
    /// In the order of the declaration.
    const ALL: [Self; 5] = [Self::U8, Self::F16, Self::Bf16, Self::F32, Self::F64];

    /// The size of one number.
    pub const fn bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }
}

impl fmt::Display for NumberType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::U8 => "u8",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        })
    }
}

/// An element that has a [`NumberType`]. It is sealed.
pub trait Number: Pod + Sealed {
    /// Its type, as a value.
    const TYPE: NumberType;
}

pub trait Sealed {}

macro_rules! numbers {
    ($($element:ty => $name:ident),*) => {$(
        impl Sealed for $element {}

        impl Number for $element {
            const TYPE: NumberType = NumberType::$name;
        }
    )*};
}

numbers!(u8 => U8, half::f16 => F16, half::bf16 => Bf16, f32 => F32, f64 => F64);

/// From what a source holds to what a copy of it delivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Conversion {
    pub(crate) from: NumberType,
    pub(crate) to: NumberType,
}

impl Conversion {
    /// It is `None` if the types are the same.
    pub(crate) fn between(from: NumberType, to: NumberType) -> Result<Option<Self>> {
        match to {
            _ if from == to => Ok(None),
            NumberType::U8 | NumberType::F64 => Err(Error::NoSuchConversion { from, to }),
            _ => Ok(Some(Self { from, to })),
        }
    }

    /// The form in which a view carries the conversion.
    pub(crate) fn encoding(self) -> Encoding {
        Encoding {
            stored_bytes: self.from.bytes() as u8,
            code: (self.from as u8) << 4 | self.to as u8,
        }
    }

    pub(crate) fn of(encoding: Encoding) -> Self {
        let [from, to] = [encoding.code >> 4, encoding.code & 15]
            .map(|index| NumberType::ALL[usize::from(index)]);
        Self { from, to }
    }

    /// The size of an element of the source, and of the destination.
    pub(crate) fn sizes(self) -> [usize; 2] {
        [self.from.bytes(), self.to.bytes()]
    }
}

/// Refuses if `T` is a type of number other than the one with this name, such as `bf16` or `I64`. Any other
/// element, such as a framework's own newtype, says nothing of what it holds, and passes.
pub(crate) fn require_number_type<T: Pod>(name: &str) -> Result<()> {
    use half::{bf16, f16};
    macro_rules! named {
        ($($number:ident),*) => { [$((TypeId::of::<$number>(), stringify!($number))),*] };
    }
    let numbers = named![u8, i8, u16, i16, u32, i32, u64, i64, u128, i128, f16, bf16, f32, f64];
    let pointer_sized = [(TypeId::of::<usize>(), "u64"), (TypeId::of::<isize>(), "i64")];
    match numbers.into_iter().chain(pointer_sized).find(|&(id, _)| id == TypeId::of::<T>()) {
        Some((_, element)) if !element.eq_ignore_ascii_case(name) => {
            Err(Error::WrongNumberType { numbers: name.to_lowercase(), element })
        }
        _ => Ok(()),
    }
}
