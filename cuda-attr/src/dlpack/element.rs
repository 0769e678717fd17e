//! Maps Rust's element types to DLPack's data types.

use std::fmt;

use bytemuck::Pod;
use dlpark::ffi::DLDataTypeCode as Code;

/// The type of a tensor's elements, as DLPack describes it. It prints as a name such as `float32`.
#[doc(alias = "DLDataType")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DataType {
    /// The specification's `DLDataTypeCode`, such as 2 for a float or 6 for a boolean.
    pub code: u8,
    /// The bits of one lane.
    pub bits: u8,
    /// How many numbers one element holds. It is 1 except for vector types.
    pub lanes: u16,
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Code(self.code) {
            Code::INT => write!(f, "int{}", self.bits),
            Code::UINT => write!(f, "uint{}", self.bits),
            Code::FLOAT => write!(f, "float{}", self.bits),
            Code::BFLOAT => write!(f, "bfloat{}", self.bits),
            Code::COMPLEX => write!(f, "complex{}", self.bits),
            Code::BOOL => write!(f, "bool{}", self.bits),
            Code(code) => write!(f, "DLPack's type {code} of {} bits", self.bits),
        }?;
        if self.lanes == 1 { Ok(()) } else { write!(f, "x{}", self.lanes) }
    }
}

/// An element type that has a DLPack data type.
///
/// Rust's integers and floats have one, and so do `half::f16` and `half::bf16`. For any other data type, implement
/// this trait for a wrapper of the same size:
///
/// ```
/// use cuda_attr::dlpack::{DataType, Element};
///
/// #[derive(Clone, Copy)]
/// #[repr(transparent)]
/// struct Flag(u8);
/// # unsafe impl bytemuck::Zeroable for Flag {}
/// # unsafe impl bytemuck::Pod for Flag {}
///
/// impl Element for Flag {
///     const DATA_TYPE: DataType = DataType { code: 6, bits: 8, lanes: 1 };
/// }
/// assert_eq!(Flag::DATA_TYPE.to_string(), "bool8");
/// ```
pub trait Element: Pod {
    /// The data type. Its size must be that of `Self`, or a [`Tensor`](super::Tensor) of it does not compile.
    const DATA_TYPE: DataType;
}

/// A consumer would read outside the buffer if the two sizes differed.
pub(super) const fn assert_size<T: Element>() {
    let DataType { bits, lanes, .. } = T::DATA_TYPE;
    assert!(
        bits as usize * lanes as usize == 8 * size_of::<T>(),
        "the data type has another size than the element"
    );
}

macro_rules! elements {
    ($code:ident: $($element:ty),*) => {$(
        impl Element for $element {
            const DATA_TYPE: DataType = DataType { code: Code::$code.0, bits: 8 * size_of::<Self>() as u8, lanes: 1 };
        }
    )*};
}

elements!(INT: i8, i16, i32, i64);
elements!(UINT: u8, u16, u32, u64);
elements!(FLOAT: half::f16, f32, f64);
elements!(BFLOAT: half::bf16);
