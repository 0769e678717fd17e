//! Turns another library's DLPack tensor into a buffer with a layout.

use std::any::type_name;
use std::sync::{Arc, OnceLock};
use std::{ptr, slice};

use dlpark::ffi::{DLDevice, DLDeviceType, DLTensor};

use super::element::Element;
use super::managed::ManagedTensor;
use super::refuse;
use super::tensor::Tensor;
use crate::memory::{MAX_DIMENSIONS, checked_size, describe};
use crate::{
    Device, DeviceBuffer, Error, Layout, ManagedBuffer, MemoryKind, PinnedBuffer, Rejected, Result,
    Stream,
};

impl<T: Element> Tensor<T> {
    /// Imports a tensor in the memory of the stream's device, in managed memory, or in pinned host memory. This
    /// copies nothing and does not wait.
    ///
    /// `stream` is the stream that you named to the producer, which has made it wait for the tensor's contents. Later
    /// uses on any other stream, or on the host, are ordered after that point. The result keeps the producer's memory
    /// alive. Dropping it waits for the work on it, and then calls the producer's deleter.
    ///
    /// # Errors
    ///
    /// [`Error::WrongNumberType`] unless the elements are of type `T`; [`Error::Dlpack`] for a tensor on another device
    /// or with an invalid shape; [`Error::Dimensions`]; [`Error::Capturing`]; and the errors of
    /// [`DeviceBuffer::borrow_raw`]. The error comes with the tensor.
    ///
    /// # Safety
    ///
    /// - The tensor's elements must be initialised by work that is ordered before this point of `stream`.
    /// - You must order the producer's later uses of the memory against your own, and also any uses through another
    ///   imported tensor that shares it. It is enough to put them all on one stream.
    /// - While you hold a host slice of the view, nothing else may write any of it, gaps included.
    pub unsafe fn import(
        tensor: ManagedTensor,
        stream: &Stream,
    ) -> Result<Self, Rejected<ManagedTensor>> {
        // The buffer gets the tensor only once nothing can fail any more, so that an error can hand it back.
        let owner = Arc::new(OnceLock::new());
        // SAFETY: `tensor` keeps the memory alive until `owner` takes it over, and the caller orders its other uses.
        match unsafe { Self::wrap(&tensor, Arc::clone(&owner), stream) } {
            Ok(imported) => {
                owner.get_or_init(|| tensor);
                Ok(imported)
            }
            Err(error) => Err(Rejected { error, value: tensor }),
        }
    }

    /// # Safety
    ///
    /// As for [`import`](Self::import). If this succeeds, the caller must put the tensor into `owner`.
    unsafe fn wrap(
        tensor: &ManagedTensor,
        owner: Arc<OnceLock<ManagedTensor>>,
        stream: &Stream,
    ) -> Result<Self> {
        let (description, device) = (tensor.description(), stream.device());
        let is_on_host = check_device(description.device, device)?;
        if tensor.data_type() != T::DATA_TYPE {
            return Err(Error::WrongNumberType {
                numbers: tensor.data_type().to_string(),
                element: type_name::<T>(),
            });
        }
        let layout = layout_of(tensor, size_of::<T>() as i64)?;
        let len = layout.end();
        let address = lowest_address(description, &layout, size_of::<T>())?;

        // SAFETY: the range holds the tensor's elements, which the caller has initialised and keeps alive through
        // `owner`. The caller also orders every other use of it. A read-only tensor never gives a view to write.
        let mut imported = unsafe {
            if is_on_host {
                let pointer = ptr::with_exposed_provenance_mut(address as usize);
                Self::new(PinnedBuffer::from_owner(device, pointer, len, owner)?, layout)?
            } else if len > 0 && describe(device, address, 0)?.kind == MemoryKind::Managed {
                // Some producers call managed memory device memory, so the driver decides.
                Self::new(ManagedBuffer::from_owner(device, address, len, owner)?, layout)?
            } else {
                Self::new(DeviceBuffer::from_owner(device, address, len, owner)?, layout)?
            }
        };
        // This records the producer's work as the buffer's last write.
        stream.enqueue(&[], &mut [imported.view_for_ordering().as_bytes_mut()], drop)?;
        Ok(if tensor.is_read_only() { imported.read_only() } else { imported })
    }
}

/// Returns whether the tensor is in host memory.
fn check_device(found: DLDevice, device: &Device) -> Result<bool> {
    match found.device_type {
        // PyTorch labels pinned memory as the CPU's. The driver will refuse it if it is pageable.
        DLDeviceType::CPU | DLDeviceType::CUDAHOST => Ok(true),
        DLDeviceType::CUDA if usize::try_from(found.device_id) != Ok(device.ordinal()) => {
            Err(refuse(format!(
                "is on CUDA device {}, but the stream is on device {}",
                found.device_id,
                device.ordinal()
            )))
        }
        DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED => Ok(false),
        DLDeviceType(other) => {
            Err(refuse(format!("is on a device of DLDeviceType {other}, which CUDA cannot reach")))
        }
    }
}

/// The tensor's layout, counted from its lowest element.
fn layout_of(tensor: &ManagedTensor, element_bytes: i64) -> Result<Layout> {
    let &DLTensor { ndim, shape, strides, .. } = tensor.description();
    let dimensions = usize::try_from(ndim).map_err(|_| refuse(format!("has {ndim} dimensions")))?;
    if dimensions > MAX_DIMENSIONS {
        return Err(Error::Dimensions { found: dimensions, min: 0, max: MAX_DIMENSIONS });
    }
    if dimensions > 0 && shape.is_null() {
        return Err(refuse(format!("has {ndim} dimensions, but no shape")));
    }
    let read = |array: *mut i64| {
        // SAFETY: in the valid struct that a `ManagedTensor` owns, an array that is not null has a number for each
        // axis.
        (!array.is_null()).then(|| unsafe { slice::from_raw_parts(array, dimensions) })
    };

    let lengths = read(shape).unwrap_or_default();
    let shape: Vec<usize> = lengths
        .iter()
        .map(|&len| len.try_into())
        .collect::<Result<_, _>>()
        .map_err(|_| refuse(format!("has the negative shape {lengths:?}")))?;
    // Absent strides mean a packed, row-major tensor. The strides of an empty tensor mean nothing.
    let Some(strides) = read(strides).filter(|_| !shape.contains(&0)) else {
        return Layout::contiguous(&shape);
    };

    // CuPy divides a negative byte stride as an unsigned number. The result is right only in wrapping arithmetic.
    let signed = |&stride: &i64| match stride.wrapping_mul(element_bytes) {
        bytes if bytes < 0 && bytes % element_bytes == 0 => bytes / element_bytes,
        _ => stride,
    };
    // An axis of one element may have any stride, even the one that cannot be negated.
    let strides =
        Vec::from_iter(strides.iter().map(|stride| signed(stride).max(-i64::MAX) as isize));
    // The buffer starts at the lowest element, so the first one lies above it by the reach of the negative strides.
    let backwards = shape.iter().zip(&strides).filter(|(_, stride)| stride.is_negative());
    let reaches = backwards.map(|(len, stride)| (len - 1).saturating_mul(stride.unsigned_abs()));
    Layout::signed(&shape, &strides, reaches.fold(0, usize::saturating_add))
}

/// DLPack points at the element whose indices are all 0, which a negative stride puts above the lowest one.
fn lowest_address(description: &DLTensor, layout: &Layout, element_bytes: usize) -> Result<u64> {
    if layout.end() == 0 {
        return Ok(0);
    }
    let below = checked_size(layout.by_ref().first(), element_bytes)?;
    let first = (description.data.expose_provenance() as u64).checked_add(description.byte_offset);
    first
        .and_then(|first| first.checked_sub(below as u64))
        .ok_or_else(|| refuse("reaches outside the address space"))
}
