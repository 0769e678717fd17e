//! The driver's numbers for atomic operations, and its capability bits.

use std::fmt;
use std::ops::Index;

use super::terms::AtomicOperation;
use crate::sys::{CUatomicOperation as Raw, CUatomicOperationCapability as Bit};

impl AtomicOperation {
    pub(super) fn to_raw(self) -> Raw {
        match self {
            Self::IntegerAdd => Raw::CU_ATOMIC_OPERATION_INTEGER_ADD,
            Self::IntegerMin => Raw::CU_ATOMIC_OPERATION_INTEGER_MIN,
            Self::IntegerMax => Raw::CU_ATOMIC_OPERATION_INTEGER_MAX,
            Self::IntegerIncrement => Raw::CU_ATOMIC_OPERATION_INTEGER_INCREMENT,
            Self::IntegerDecrement => Raw::CU_ATOMIC_OPERATION_INTEGER_DECREMENT,
            Self::And => Raw::CU_ATOMIC_OPERATION_AND,
            Self::Or => Raw::CU_ATOMIC_OPERATION_OR,
            Self::Xor => Raw::CU_ATOMIC_OPERATION_XOR,
            Self::Exchange => Raw::CU_ATOMIC_OPERATION_EXCHANGE,
            Self::CompareAndSwap => Raw::CU_ATOMIC_OPERATION_CAS,
            Self::FloatAdd => Raw::CU_ATOMIC_OPERATION_FLOAT_ADD,
            Self::FloatMin => Raw::CU_ATOMIC_OPERATION_FLOAT_MIN,
            Self::FloatMax => Raw::CU_ATOMIC_OPERATION_FLOAT_MAX,
        }
    }
}

bitflags::bitflags! {
    /// The forms in which a link supports one operation natively. Bits that a newer driver defines
    /// are kept.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(sim::Config::default().host_atomics(sim::AtomicMasks::FULL))?.device(0)?;
    /// let table = device.host_atomic_capabilities(&[AtomicOperation::IntegerAdd])?;
    /// let wanted = AtomicCapabilities::UNSIGNED | AtomicCapabilities::SCALAR_64;
    /// assert!(table.get(AtomicOperation::IntegerAdd).unwrap().contains(wanted));
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "CUatomicOperationCapability")]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct AtomicCapabilities: u32 {
        /// On signed operands.
        const SIGNED = Bit::CU_ATOMIC_CAPABILITY_SIGNED.0;
        /// On unsigned operands.
        const UNSIGNED = Bit::CU_ATOMIC_CAPABILITY_UNSIGNED.0;
        /// The header does not say what this means. It is passed on, and no plan rests on it.
        const REDUCTION = Bit::CU_ATOMIC_CAPABILITY_REDUCTION.0;
        /// On 32-bit operands.
        const SCALAR_32 = Bit::CU_ATOMIC_CAPABILITY_SCALAR_32.0;
        /// On 64-bit operands.
        const SCALAR_64 = Bit::CU_ATOMIC_CAPABILITY_SCALAR_64.0;
        /// On 128-bit operands.
        const SCALAR_128 = Bit::CU_ATOMIC_CAPABILITY_SCALAR_128.0;
        /// On vectors of four 32-bit operands.
        const VECTOR_32X4 = Bit::CU_ATOMIC_CAPABILITY_VECTOR_32x4.0;
    }
}

impl fmt::Display for AtomicCapabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        bitflags::parser::to_writer(self, &mut text)?;
        let text = text.replace(" | ", " ").to_lowercase();
        f.pad(if self.is_empty() { "none" } else { &text })
    }
}

/// As the driver's mask, so that unknown bits survive.
#[cfg(feature = "serde")]
impl serde::Serialize for AtomicCapabilities {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.bits().serialize(serializer)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for AtomicCapabilities {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u32::deserialize(deserializer).map(Self::from_bits_retain)
    }
}

/// The atomic capabilities between a GPU and host memory, or between two GPUs, for each operation that was asked about.
/// It prints a line for each.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// let table = device.host_atomic_capabilities(AtomicOperation::ALL)?;
/// // Over PCIe, no operation is native.
/// assert!(table.iter().all(|(_, capabilities)| capabilities.is_empty()));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct AtomicTable(Vec<(AtomicOperation, AtomicCapabilities)>);

impl AtomicTable {
    /// The capabilities for `operation`, or `None` if it was not asked about.
    pub fn get(&self, operation: AtomicOperation) -> Option<AtomicCapabilities> {
        self.iter().find_map(|(listed, capabilities)| (listed == operation).then_some(capabilities))
    }

    /// The rows, in the order in which they were asked for.
    pub fn iter(&self) -> <&Self as IntoIterator>::IntoIter {
        self.into_iter()
    }
}

/// Looks up an operation, as [`get`](AtomicTable::get) does.
///
/// # Panics
///
/// It panics if the table was not asked about the operation.
impl Index<AtomicOperation> for AtomicTable {
    type Output = AtomicCapabilities;

    fn index(&self, operation: AtomicOperation) -> &AtomicCapabilities {
        let row = self.0.iter().find(|(listed, _)| *listed == operation);
        &row.unwrap_or_else(|| panic!("the table was not asked about {operation}")).1
    }
}

impl<'a> IntoIterator for &'a AtomicTable {
    type Item = (AtomicOperation, AtomicCapabilities);
    type IntoIter = std::iter::Copied<std::slice::Iter<'a, Self::Item>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter().copied()
    }
}

impl FromIterator<(AtomicOperation, AtomicCapabilities)> for AtomicTable {
    fn from_iter<I: IntoIterator<Item = (AtomicOperation, AtomicCapabilities)>>(rows: I) -> Self {
        Self(rows.into_iter().collect())
    }
}

impl fmt::Display for AtomicTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (operation, capabilities)) in self.iter().enumerate() {
            write!(f, "{}{operation:<18}{capabilities}", if index > 0 { "\n" } else { "" })?;
        }
        Ok(())
    }
}
