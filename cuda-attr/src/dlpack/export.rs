//! Hands a tensor to another library in DLPack's C form, and takes it back when that library calls the deleter.

use std::ffi::c_void;
use std::mem;
use std::ptr::{self, NonNull};

use dlpark::DlpackFlags;
use dlpark::ffi::{
    DLDataType, DLDataTypeCode, DLManagedTensor, DLManagedTensorVersioned, DLPACK_MAJOR_VERSION,
    DLPACK_MINOR_VERSION, DLPackVersion, DLTensor,
};

use super::element::Element;
use super::managed::{ManagedTensor, Pointer};
use super::refuse;
use super::streams::Consumer;
use super::tensor::Tensor;
use crate::order::{Tracked, TrackedMut};
use crate::{MemoryKind, Rejected, Result, contain_panic};

/// What an exported struct points at.
struct Exported<T> {
    tensor: Tensor<T>,
    shape: Vec<i64>,
    strides: Vec<i64>,
}

#[allow(clippy::result_large_err, reason = "the tensor must not be lost")]
impl<T: Element> Tensor<T> {
    /// Exports the tensor as a `DLManagedTensorVersioned`, without copying it.
    ///
    /// The consumer's stream waits on the GPU for all the work that is queued on the buffer. A consumer may read pinned
    /// or managed memory from the CPU, so for those this call waits too, unless the consumer is
    /// [`Unordered`](Consumer::Unordered).
    ///
    /// The buffer lives until the consumer calls the deleter. We cannot see the consumer's kernels, and frameworks call
    /// deleters while those are still queued. So the deleter waits for the whole device, as `cudaFree` does, and must
    /// not be called while a graph is being captured in the context.
    ///
    /// # Errors
    ///
    /// The errors of [`Stream::enqueue`](crate::Stream::enqueue), together with the tensor.
    pub fn export(self, consumer: &Consumer) -> Result<ManagedTensor, Rejected<Self>> {
        let flags = if self.is_read_only() { DlpackFlags::READ_ONLY } else { DlpackFlags::empty() };
        let (dl_tensor, manager_ctx) = self.hand_over(consumer)?;
        let version = DLPackVersion { major: DLPACK_MAJOR_VERSION, minor: DLPACK_MINOR_VERSION };
        let raw = DLManagedTensorVersioned {
            version,
            manager_ctx,
            deleter: Some(delete_versioned::<T>),
            flags,
            dl_tensor,
        };
        Ok(ManagedTensor(Pointer::Versioned(NonNull::from(Box::leak(Box::new(raw))))))
    }

    /// Like [`export`](Self::export), as the `DLManagedTensor` that consumers from before DLPack 1.0 expect.
    ///
    /// # Errors
    ///
    /// Those of [`export`](Self::export), and [`Error::Dlpack`](crate::Error::Dlpack) for a read-only tensor, since
    /// that struct cannot forbid writing.
    pub fn export_legacy(self, consumer: &Consumer) -> Result<ManagedTensor, Rejected<Self>> {
        if self.is_read_only() {
            let error =
                refuse("is read-only, which only a consumer of DLPack 1.0 or later can be told");
            return Err(Rejected { error, value: self });
        }
        let (dl_tensor, manager_ctx) = self.hand_over(consumer)?;
        let raw = DLManagedTensor { dl_tensor, manager_ctx, deleter: Some(delete_legacy::<T>) };
        Ok(ManagedTensor(Pointer::Legacy(NonNull::from(Box::leak(Box::new(raw))))))
    }

    /// Returns the tensor's description, and a boxed [`Exported`] that the description points into.
    fn hand_over(mut self, consumer: &Consumer) -> Result<(DLTensor, *mut c_void), Rejected<Self>> {
        if let Err(error) = self.order_before(consumer) {
            return Err(Rejected { error, value: self });
        }
        let layout = self.layout();
        let signed = |(axis, &stride): (usize, &usize)| {
            if layout.is_reversed(axis) { -(stride as i64) } else { stride as i64 }
        };
        let mut exported = Box::new(Exported {
            shape: layout.shape().iter().map(|&len| len as i64).collect(),
            strides: layout.strides().iter().enumerate().map(signed).collect(),
            tensor: self,
        });
        // Many consumers ignore the byte offset, so the pointer itself names the first element.
        let view = exported.tensor.view();
        let data = match layout.end() {
            0 => ptr::null_mut(),
            _ => view.tracker().facts.host_pointer(view.address_of(layout.by_ref().first())),
        };
        let description = DLTensor {
            data,
            device: exported.tensor.dl_device(),
            ndim: layout.shape().len() as i32,
            dtype: DLDataType {
                code: DLDataTypeCode(T::DATA_TYPE.code),
                bits: T::DATA_TYPE.bits,
                lanes: T::DATA_TYPE.lanes,
            },
            shape: exported.shape.as_mut_ptr(),
            strides: exported.strides.as_mut_ptr(),
            byte_offset: 0,
        };
        Ok((description, Box::into_raw(exported).cast()))
    }

    fn order_before(&mut self, consumer: &Consumer) -> Result<()> {
        let mut view = self.view_for_ordering();
        let Consumer::Stream(stream) = consumer else {
            // The consumer cannot order its work after a zeroing that it cannot see.
            view.tracker().wait_for_zeroing();
            return Ok(());
        };
        if view.kind() != MemoryKind::Device {
            view.tracker_mut().wait_for_all()?;
            view.tracker().follow_up_result()?;
        }
        stream.enqueue(&[], &mut [view.as_bytes_mut()], drop)
    }
}

/// # Safety
///
/// `raw` must be null, or come from [`Tensor::export`] for this `T` and not be used again.
unsafe extern "C" fn delete_versioned<T: Element>(raw: *mut DLManagedTensorVersioned) {
    if !raw.is_null() {
        // SAFETY: `export` leaked this box, and made its context in `hand_over`.
        unsafe { release::<T>(Box::from_raw(raw).manager_ctx) }
    }
}

/// # Safety
///
/// `raw` must be null, or come from [`Tensor::export_legacy`] for this `T` and not be used again.
unsafe extern "C" fn delete_legacy<T: Element>(raw: *mut DLManagedTensor) {
    if !raw.is_null() {
        // SAFETY: `export_legacy` leaked this box, and made its context in `hand_over`.
        unsafe { release::<T>(Box::from_raw(raw).manager_ctx) }
    }
}

/// # Safety
///
/// `context` must come from `hand_over` for this `T`, and not be used again.
unsafe fn release<T: Element>(context: *mut c_void) {
    // SAFETY: the caller promises that this is the box that `hand_over` leaked.
    let exported = unsafe { Box::from_raw(context.cast::<Exported<T>>()) };
    // The buffer's owner may be the user's code, and no panic may unwind into the consumer.
    contain_panic(|| {
        let device = exported.tensor.view().device().clone();
        let finished = device.context().synchronize();
        if finished.is_err() && device.context().synchronize().is_err() {
            // As in any drop, memory is leaked after two failed waits, since kernels may still be using it.
            mem::forget(exported);
        }
        device.driver().report(finished);
    });
}
