//! Owns one of DLPack's two C structs, and calls its deleter.

use std::ffi::c_void;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use dlpark::DlpackFlags;
use dlpark::ffi::{DLManagedTensor, DLManagedTensorVersioned, DLPACK_MAJOR_VERSION, DLTensor};

use super::element::DataType;
use super::refuse;
use crate::Result;

/// A DLPack tensor in its C form, which keeps its producer's memory alive until it is dropped.
///
/// The [module's example](super) shows it in use.
#[doc(alias = "DLManagedTensorVersioned", alias = "DLManagedTensor")]
pub struct ManagedTensor(pub(super) Pointer);

#[derive(Clone, Copy)]
pub(super) enum Pointer {
    Versioned(NonNull<DLManagedTensorVersioned>),
    Legacy(NonNull<DLManagedTensor>),
}

// SAFETY: the constructors require a deleter that any thread may call.
unsafe impl Send for ManagedTensor {}
// SAFETY: a shared reference only reads the struct, which nothing changes while we own it.
unsafe impl Sync for ManagedTensor {}

impl ManagedTensor {
    /// Takes over a `DLManagedTensorVersioned`, the struct of DLPack 1.0 and later.
    ///
    /// # Errors
    ///
    /// [`Error::Dlpack`](crate::Error::Dlpack) if the pointer is null, or if the tensor has another major version than
    /// 1. In the second case its deleter has been called, as the specification requires.
    ///
    /// # Safety
    ///
    /// The pointer must be null, or point to a valid struct that you own and do not use again. Any thread must be
    /// allowed to call its deleter.
    pub unsafe fn from_versioned(pointer: *mut c_void) -> Result<Self> {
        let pointer = non_null::<DLManagedTensorVersioned>(pointer)?;
        let tensor = Self(Pointer::Versioned(pointer));
        // SAFETY: the caller promises a valid struct, and every major version starts with this field.
        let version = unsafe { (*pointer.as_ptr()).version };
        if version.major != DLPACK_MAJOR_VERSION {
            let (major, minor) = (version.major, version.minor);
            return Err(refuse(format!(
                "has version {major}.{minor}; ask its producer for version {DLPACK_MAJOR_VERSION}"
            )));
        }
        Ok(tensor)
    }

    /// Takes over a `DLManagedTensor`, the struct from before DLPack 1.0.
    ///
    /// # Errors
    ///
    /// [`Error::Dlpack`](crate::Error::Dlpack) if the pointer is null.
    ///
    /// # Safety
    ///
    /// As for [`from_versioned`](Self::from_versioned).
    pub unsafe fn from_legacy(pointer: *mut c_void) -> Result<Self> {
        Ok(Self(Pointer::Legacy(non_null(pointer)?)))
    }

    /// Gives up the struct. Whoever gets the pointer must call its deleter.
    #[must_use = "the tensor is leaked unless its deleter is called"]
    pub fn into_raw(self) -> *mut c_void {
        match ManuallyDrop::new(self).0 {
            Pointer::Versioned(pointer) => pointer.as_ptr().cast(),
            Pointer::Legacy(pointer) => pointer.as_ptr().cast(),
        }
    }

    /// The type of the elements, from which you can choose the `T` to [import](super::Tensor::import) them as.
    pub fn data_type(&self) -> DataType {
        let dtype = self.description().dtype;
        DataType { code: dtype.code.0, bits: dtype.bits, lanes: dtype.lanes }
    }

    /// Whether the producer forbids writing. A legacy tensor cannot say so.
    pub fn is_read_only(&self) -> bool {
        // SAFETY: we own the struct, and the constructor has checked its version.
        matches!(self.0, Pointer::Versioned(pointer) if unsafe { pointer.as_ref() }.flags.contains(DlpackFlags::READ_ONLY))
    }

    pub(super) fn description(&self) -> &DLTensor {
        // SAFETY: we own the struct, and the constructor has checked its version.
        unsafe {
            match self.0 {
                Pointer::Versioned(pointer) => &pointer.as_ref().dl_tensor,
                Pointer::Legacy(pointer) => &pointer.as_ref().dl_tensor,
            }
        }
    }
}

fn non_null<T>(pointer: *mut c_void) -> Result<NonNull<T>> {
    NonNull::new(pointer.cast()).ok_or_else(|| refuse("is a null pointer"))
}

impl Drop for ManagedTensor {
    fn drop(&mut self) {
        // SAFETY: we own the struct, and do not use it again. Every major version has its deleter at the same place,
        // and a producer with nothing to free may leave it null.
        unsafe {
            match self.0 {
                Pointer::Versioned(pointer) => {
                    (*pointer.as_ptr()).deleter.map(|delete| delete(pointer.as_ptr()))
                }
                Pointer::Legacy(pointer) => {
                    (*pointer.as_ptr()).deleter.map(|delete| delete(pointer.as_ptr()))
                }
            };
        }
    }
}

impl fmt::Debug for ManagedTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManagedTensor")
            .field("data_type", &self.data_type())
            .finish_non_exhaustive()
    }
}
