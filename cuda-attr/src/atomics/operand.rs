//! What each operation needs of the GPU and of a link.

use super::capabilities::AtomicCapabilities as Bits;
use super::terms::{AtomicOperand, AtomicOperation as Op};

impl AtomicOperand {
    /// No link has a bit for 16.
    fn width(self) -> Option<Bits> {
        match self {
            Self::F16 | Self::Bf16 => None,
            Self::I32 | Self::U32 | Self::F32 | Self::F16x2 | Self::Bf16x2 => Some(Bits::SCALAR_32),
            Self::I64 | Self::U64 | Self::F64 => Some(Bits::SCALAR_64),
            Self::B128 | Self::F32x4 => Some(Bits::SCALAR_128),
        }
    }

    fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F16x2 | Self::Bf16x2)
    }

    /// What a compare-and-swap loop for this operand swaps.
    pub(super) fn swapped(self) -> Self {
        if self.is_half() { Self::U32 } else { self }
    }

    pub(super) fn suits(self, operation: Op) -> bool {
        let is_float = matches!(self, Self::F32 | Self::F64 | Self::F32x4) || self.is_half();
        match operation {
            Op::Exchange | Op::CompareAndSwap => true,
            Op::FloatAdd | Op::FloatMin | Op::FloatMax => is_float,
            _ => !is_float,
        }
    }

    /// The first compute capability with an `atom` instruction for this pair, by the PTX manual.
    pub(super) fn instruction_since(self, operation: Op) -> Option<(u32, u32)> {
        match (operation, self) {
            // Only the vector forms of `atom` compare floats.
            (Op::FloatMin | Op::FloatMax, Self::F16x2 | Self::Bf16x2) => Some((9, 0)),
            (Op::FloatMin | Op::FloatMax, _) | (Op::Exchange, Self::F16 | Self::Bf16) => None,
            (Op::FloatAdd, Self::Bf16 | Self::Bf16x2) => Some((9, 0)),
            (Op::FloatAdd, Self::F16) | (Op::CompareAndSwap, Self::F16 | Self::Bf16) => {
                Some((7, 0))
            }
            (Op::Exchange | Op::CompareAndSwap, Self::B128) | (_, Self::F32x4) => Some((9, 0)),
            (_, Self::B128) => None,
            (Op::IntegerIncrement | Op::IntegerDecrement, operand) if operand != Self::U32 => None,
            (Op::FloatAdd, Self::F64 | Self::F16x2) => Some((6, 0)),
            // The rest are older than any GPU that CUDA 12 drives.
            _ => Some((0, 0)),
        }
    }

    /// The bits that a link must have for this pair, unless no bits can vouch for it.
    pub(super) fn link_needs(self, operation: Op) -> Option<Bits> {
        match operation {
            // Only a comparison gives another result for signed operands.
            Op::IntegerMin | Op::IntegerMax | Op::IntegerIncrement | Op::IntegerDecrement => {
                let signed = matches!(self, Self::I32 | Self::I64);
                Some(self.width()?.union(if signed { Bits::SIGNED } else { Bits::UNSIGNED }))
            }
            Op::FloatAdd | Op::FloatMin | Op::FloatMax if self == Self::F32x4 => {
                Some(Bits::VECTOR_32X4)
            }
            // A float of 32 bits is an `f32` to the link.
            Op::FloatAdd | Op::FloatMin | Op::FloatMax if self.is_half() => None,
            _ => self.width(),
        }
    }
}
