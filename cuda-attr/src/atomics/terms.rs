//! The operations and operands of atomics, which errors name too.

use std::fmt;

#[cfg(feature = "serde")]
use serde::{Deserialize, Serialize};

/// An atomic operation that a link may support.
#[doc(alias = "CUatomicOperation")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(Serialize, Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum AtomicOperation {
    /// Integer addition.
    IntegerAdd,
    /// Integer minimum.
    IntegerMin,
    /// Integer maximum.
    IntegerMax,
    /// An increment that wraps to 0 past a bound.
    IntegerIncrement,
    /// A decrement that wraps to a bound past 0.
    IntegerDecrement,
    /// Bitwise and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
    /// An unconditional swap.
    Exchange,
    /// A swap if the old value is the expected one.
    #[doc(alias = "CAS")]
    CompareAndSwap,
    /// Floating-point addition.
    FloatAdd,
    /// Floating-point minimum.
    FloatMin,
    /// Floating-point maximum.
    FloatMax,
}

impl AtomicOperation {
    /// Every operation, in the driver's order.
    pub const ALL: &[Self] = &[
        Self::IntegerAdd,
        Self::IntegerMin,
        Self::IntegerMax,
        Self::IntegerIncrement,
        Self::IntegerDecrement,
        Self::And,
        Self::Or,
        Self::Xor,
        Self::Exchange,
        Self::CompareAndSwap,
        Self::FloatAdd,
        Self::FloatMin,
        Self::FloatMax,
    ];
}

impl fmt::Display for AtomicOperation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::IntegerAdd => "integer add",
            Self::IntegerMin => "integer min",
            Self::IntegerMax => "integer max",
            Self::IntegerIncrement => "increment",
            Self::IntegerDecrement => "decrement",
            Self::And => "and",
            Self::Or => "or",
            Self::Xor => "xor",
            Self::Exchange => "exchange",
            Self::CompareAndSwap => "compare and swap",
            Self::FloatAdd => "float add",
            Self::FloatMin => "float min",
            Self::FloatMax => "float max",
        })
    }
}

/// The type of the word that an atomic operates on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(Serialize, Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum AtomicOperand {
    /// `i32`.
    I32,
    /// `u32`.
    U32,
    /// `i64`.
    I64,
    /// `u64`.
    U64,
    /// An integer of 128 bits.
    B128,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// Four `f32`. Arithmetic on them is atomic for each, not for all four at once.
    F32x4,
    /// A half-precision float. Its compare-and-swap loop works on the aligned 32 bits that hold it.
    F16,
    /// A `bfloat16`, as for [`F16`](Self::F16).
    Bf16,
    /// Two `f16` in 32 bits. Arithmetic on them is atomic for each, not for both at once.
    F16x2,
    /// Two `bfloat16`, as for [`F16x2`](Self::F16x2).
    Bf16x2,
}

impl AtomicOperand {
    /// Every operand type.
    pub const ALL: &[Self] = &[
        Self::I32,
        Self::U32,
        Self::I64,
        Self::U64,
        Self::B128,
        Self::F32,
        Self::F64,
        Self::F32x4,
        Self::F16,
        Self::Bf16,
        Self::F16x2,
        Self::Bf16x2,
    ];
}

impl fmt::Display for AtomicOperand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
