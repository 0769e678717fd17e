//! A buffer together with the layout of a tensor in it.

use std::fmt;

use dlpark::ffi::{DLDevice, DLDeviceType};

use super::element::{Element, assert_size};
use super::refuse;
use crate::copy::check::check_fits;
use crate::storage::OwnedStorage;
use crate::{Buffer, Layout, MemoryKind, Rejected, Result, Side, View, ViewMut};

/// A tensor in device, pinned or managed memory: a buffer, and the [`Layout`] of the tensor's elements in it.
///
/// The buffer of an imported tensor reaches from its lowest element to its highest. If the tensor is strided, the
/// elements in between may belong to other tensors, so give its layout to a strided copy rather than copying the whole
/// view. The [module's example](super) does so.
pub struct Tensor<T> {
    buffer: Box<dyn AnyBuffer<T>>,
    layout: Layout,
    is_read_only: bool,
}

/// A buffer whose storage type is hidden.
trait AnyBuffer<T>: Send + Sync {
    fn whole(&self) -> View<'_, T>;
    fn whole_mut(&mut self) -> ViewMut<'_, T>;
}

impl<T: Element, S: OwnedStorage> AnyBuffer<T> for Buffer<T, S> {
    fn whole(&self) -> View<'_, T> {
        self.as_view()
    }

    fn whole_mut(&mut self) -> ViewMut<'_, T> {
        self.view_mut(..).expect("every buffer holds its whole range")
    }
}

impl<T: Element> Tensor<T> {
    /// Makes a tensor of the elements that `layout` picks in `buffer`, so that you can [export](Self::export) it.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) if the layout does not fit, or
    /// [`Error::Dlpack`](crate::Error::Dlpack) if it has a number above `i64::MAX`. The error comes with the buffer.
    #[allow(clippy::result_large_err, reason = "the buffer must not be lost")]
    pub fn new<S: OwnedStorage>(
        buffer: Buffer<T, S>,
        layout: Layout,
    ) -> Result<Self, Rejected<Buffer<T, S>>> {
        const { assert_size::<T>() };
        let is_too_large = layout
            .shape()
            .iter()
            .chain(layout.strides())
            .any(|&number| i64::try_from(number).is_err());
        let checked = match is_too_large {
            true => Err(refuse("cannot have a length or a stride above i64::MAX")),
            false => check_fits(Side::Source, 0, layout.end(), buffer.len()),
        };
        match checked {
            Ok(()) => Ok(Self { buffer: Box::new(buffer), layout, is_read_only: false }),
            Err(error) => Err(Rejected { error, value: buffer }),
        }
    }

    /// Forbids writing the tensor, both through [`view_mut`](Self::view_mut) and for whoever it is exported to.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    /// Whether writing the tensor is forbidden.
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// Where the tensor's elements lie in its [view](Self::view).
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Borrows the buffer, as the source of a copy or for a kernel to read.
    pub fn view(&self) -> View<'_, T> {
        self.buffer.whole()
    }

    /// Borrows the buffer, as the destination of a copy or for a kernel to write.
    ///
    /// # Errors
    ///
    /// [`Error::Dlpack`](crate::Error::Dlpack) if the tensor is read-only.
    pub fn view_mut(&mut self) -> Result<ViewMut<'_, T>> {
        if self.is_read_only {
            return Err(refuse("is read-only; copy it to a buffer of your own, and write that"));
        }
        Ok(self.buffer.whole_mut())
    }

    /// The tensor's `DLDeviceType` and device id, as `__dlpack_device__` returns them.
    pub fn device(&self) -> (u32, i32) {
        let DLDevice { device_type, device_id } = self.dl_device();
        (device_type.0, device_id)
    }

    /// The specification gives pinned and managed memory the id 0.
    pub(super) fn dl_device(&self) -> DLDevice {
        let (device_type, device_id) = match self.view().kind() {
            MemoryKind::Device => (DLDeviceType::CUDA, self.view().device().ordinal() as i32),
            MemoryKind::Managed => (DLDeviceType::CUDAMANAGED, 0),
            _ => (DLDeviceType::CUDAHOST, 0),
        };
        DLDevice { device_type, device_id }
    }

    /// Borrows the buffer to order work on it, which a read-only tensor allows too.
    pub(super) fn view_for_ordering(&mut self) -> ViewMut<'_, T> {
        self.buffer.whole_mut()
    }
}

impl<T: Element> fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tensor")
            .field("buffer", &self.view())
            .field("layout", &self.layout)
            .field("is_read_only", &self.is_read_only)
            .finish()
    }
}
