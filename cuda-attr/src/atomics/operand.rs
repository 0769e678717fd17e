//! What each operation needs of the GPU and of a link.

use super::AtomicCapabilities as Bits;
use crate::{AtomicOperand, AtomicOperation as Op};

impl AtomicOperand {
    fn width(self) -> Bits {
        match self {
            Self::I32 | Self::U32 | Self::F32 => Bits::SCALAR_32,
            Self::I64 | Self::U64 | Self::F64 => Bits::SCALAR_64,
            Self::B128 | Self::F32x4 => Bits::SCALAR_128,
        }
    }

    pub(super) fn suits(self, operation: Op) -> bool {
        let is_float = matches!(self, Self::F32 | Self::F64 | Self::F32x4);
        match operation {
            Op::Exchange | Op::CompareAndSwap => true,
            Op::FloatAdd | Op::FloatMin | Op::FloatMax => is_float,
            _ => !is_float,
        }
    }

    /// The first compute capability with an `atom` instruction for this pair, by the PTX manual.
    pub(super) fn instruction_since(self, operation: Op) -> Option<(u32, u32)> {
        match (operation, self) {
            (Op::FloatMin | Op::FloatMax, _) => None,
            (Op::Exchange | Op::CompareAndSwap, Self::B128) | (_, Self::F32x4) => Some((9, 0)),
            (_, Self::B128) => None,
            (Op::IntegerIncrement | Op::IntegerDecrement, it) if it != Self::U32 => None,
            (Op::FloatAdd, Self::F64) => Some((6, 0)),
            // The rest are older than any GPU that CUDA 12 drives.
            _ => Some((0, 0)),
        }
    }

    /// The bits that a link must have for this pair.
    pub(super) fn link_needs(self, operation: Op) -> Bits {
        match operation {
            // Only a comparison gives another result for signed operands.
            Op::IntegerMin | Op::IntegerMax | Op::IntegerIncrement | Op::IntegerDecrement => {
                let signed = matches!(self, Self::I32 | Self::I64);
                self.width().union(if signed { Bits::SIGNED } else { Bits::UNSIGNED })
            }
            Op::FloatAdd | Op::FloatMin | Op::FloatMax if self == Self::F32x4 => Bits::VECTOR_32X4,
            _ => self.width(),
        }
    }
}
