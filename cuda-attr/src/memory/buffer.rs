//! Buffers, and views of them.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::{fmt, ptr, slice};

use bytemuck::Pod;

use super::encoding::Encoding;
use super::range::resolve;
use crate::error::ONLY_COPIES_CONVERT;
use crate::order::{Tracked, TrackedMut, Tracker};
use crate::storage::{
    Exclusive, HostStorage, Managed, OnDevice, Pinned, Registered, Shared, Storage, StorageMut,
};
use crate::sys::CUdeviceptr;
use crate::{Device, Error, MemoryKind, Result};

/// A run of `T` that copies can read or write: an allocation, or a view of part of one.
///
/// Use it through its aliases: [`DeviceBuffer`], [`PinnedBuffer`], [`ManagedBuffer`],
/// [`RegisteredBuffer`], [`View`] and [`ViewMut`]. All of them copy to and from each other.
///
/// A buffer remembers the queued work that uses it, and its views share that record. Using it on
/// another stream makes that stream wait on the GPU. Host access and `Drop` wait for this buffer's
/// work, not for the stream's.
///
/// Lengths and offsets count elements. Copies return without waiting, unless their docs say
/// otherwise. Besides the errors that it lists, each copy can fail with
/// [`Error::DifferentDrivers`], [`Error::Capturing`] and [`Error::Driver`]; and each that takes
/// attributes with [`Error::DriverTooOld`], [`Error::LegacyStream`] and, for a location hint,
/// [`Error::NoSuchDevice`].
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let mut host = device.alloc_pinned::<u8>(4)?;
/// let mut gpu = device.alloc::<u8>(4)?;
/// host.as_mut_slice()?.copy_from_slice(b"abcd");
/// host.copy_to(&mut gpu, &stream)?;
/// // Another stream needs no event of yours: it waits for that copy by itself.
/// assert_eq!(gpu.view(1..)?.to_vec(&device.new_stream()?)?, b"bcd");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Buffer<T, S> {
    address: u64,
    pub(super) len: usize,
    pub(crate) storage: S,
    element: PhantomData<fn() -> T>,
}

/// Memory on a GPU, from [`Device::alloc`](crate::Device::alloc).
pub type DeviceBuffer<T> = Buffer<T, OnDevice>;

/// Page-locked host memory, from [`Device::alloc_pinned`](crate::Device::alloc_pinned).
pub type PinnedBuffer<T> = Buffer<T, Pinned>;

/// Memory that migrates on demand, from [`Device::alloc_managed`](crate::Device::alloc_managed).
pub type ManagedBuffer<T> = Buffer<T, Managed>;

/// A `Vec`, page-locked by [`Device::register`](crate::Device::register).
pub type RegisteredBuffer<T> = Buffer<T, Registered>;

/// Memory that only copies read, from [`Device::register_read_only`](crate::Device::register_read_only).
pub type ReadOnlyBuffer<T> = Buffer<T, super::storage::ReadOnly>;

/// An ordinary slice as a source, from [`Device::wrap_slice`](crate::Device::wrap_slice).
pub type SliceBuffer<'a, T> = Buffer<T, super::storage::Slice<'a>>;

/// Part of a buffer of any kind, to read. It is `Copy`.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// let gpu = device.alloc::<u8>(4)?;
/// let host = device.alloc_pinned::<u8>(4)?;
/// let mixed: [View<'_, u8>; 2] = [gpu.view(..)?, host.view(2..)?];
/// assert_eq!(mixed.map(|view| view.kind()), [MemoryKind::Device, MemoryKind::Pinned]);
/// # Ok::<(), Error>(())
/// ```
pub type View<'a, T> = Buffer<T, Shared<'a>>;

/// Part of a buffer of any kind, to read or write.
pub type ViewMut<'a, T> = Buffer<T, Exclusive<'a>>;

impl<T: Pod, S: Storage> Buffer<T, S> {
    pub(crate) fn new(address: u64, len: usize, storage: S) -> Self {
        Self { address, len, storage, element: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The kind of memory.
    pub fn kind(&self) -> MemoryKind {
        self.tracker().facts.kind
    }

    /// The device that the buffer was made for. A lent slice has its scope's.
    pub fn device(&self) -> &Device {
        &self.tracker().device
    }

    /// The address of the first element, for the GPU. It can differ from the host's.
    ///
    /// Launch kernels on it inside [`Stream::enqueue`](crate::Stream::enqueue), so that the buffer
    /// knows of them.
    ///
    /// New device and managed memory is zeroed on a stream of this crate's. So that no work of yours
    /// can race with that, this waits for the zeroing, and for nothing else that is queued on the
    /// buffer. Zeroing may itself wait for a kernel that fills the GPU. If the wait fails, the error
    /// goes to [`Driver::take_drop_errors`](crate::Driver::take_drop_errors).
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let gpu = device.alloc::<f32>(4)?;
    /// assert_eq!(gpu.view(1..)?.address(), gpu.address() + 4);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "CUdeviceptr", alias = "cuMemHostGetDevicePointer")]
    pub fn address(&self) -> CUdeviceptr {
        self.tracker().wait_for_zeroing();
        self.address
    }

    /// Borrows a range, or with `..` all of the buffer.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let text = device.register(b"abcd".to_vec())?;
    /// assert_eq!(text.view(1..3)?.to_vec(&stream)?, b"bc");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::InvalidRange`].
    pub fn view(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        let range = resolve(range, self.len)?;
        Ok(Buffer::new(self.address_of(range.start), range.len(), self.as_view().storage))
    }

    /// Borrows all of the buffer as bytes, to list it beside buffers of other element types.
    pub fn as_bytes(&self) -> View<'_, u8> {
        let storage = Shared { tracker: self.tracker(), encoding: None };
        Buffer::new(self.address, self.byte_len(), storage)
    }

    pub(crate) fn as_view(&self) -> View<'_, T> {
        let storage = Shared { tracker: self.tracker(), encoding: self.encoding() };
        Buffer::new(self.address, self.len, storage)
    }

    /// A lent slice may span several host registrations, and no driver copy may cross two.
    pub(crate) fn is_one_allocation(&self) -> bool {
        self.kind() != MemoryKind::Pageable
    }

    pub(crate) fn byte_len(&self) -> usize {
        self.len * self.element_bytes()
    }

    /// The size of an element as it is stored. A view with an encoding stores another type than `T`.
    pub(crate) fn element_bytes(&self) -> usize {
        self.encoding().map_or(size_of::<T>(), Encoding::stored_bytes)
    }

    pub(crate) fn encoding(&self) -> Option<Encoding> {
        self.storage.encoding()
    }

    /// Refuses a view whose memory holds no `T`.
    pub(crate) fn require_plain(&self) -> Result<()> {
        self.encoding().map_or(Ok(()), |_| Err(ONLY_COPIES_CONVERT))
    }

    /// The start of `len` aligned, initialised elements.
    fn host_pointer(&self) -> Result<*mut T> {
        self.require_plain()?;
        match self.kind() {
            found @ MemoryKind::Device => {
                Err(Error::WrongMemoryKind { entry: 0, expected: MemoryKind::Pinned, found })
            }
            _ if self.is_empty() => Ok(ptr::dangling_mut()),
            _ => Ok(self.tracker().facts.host_pointer(self.address)),
        }
    }

    /// Unlike [`address`](Self::address), this never waits. `index` must be at most the length.
    pub(crate) fn address_of(&self, index: usize) -> u64 {
        self.address + (index * self.element_bytes()) as u64
    }
}

impl<T: Pod, S: StorageMut> Buffer<T, S> {
    /// Borrows a range to write to, or with `..` all of the buffer.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut gpu = device.alloc::<u8>(3)?;
    /// gpu.view_mut(1..)?.copy_from_slice(&[1, 2], &stream)?;
    /// assert_eq!(gpu.to_vec(&stream)?, [0, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::InvalidRange`].
    pub fn view_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        let range = resolve(range, self.len)?;
        Ok(Buffer::new(self.address_of(range.start), range.len(), Exclusive(self.tracker_mut())))
    }

    /// Like [`as_bytes`](Self::as_bytes), to write to.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut gpu = device.alloc::<u16>(1)?;
    /// gpu.as_bytes_mut().fill(0xab, &stream)?;
    /// assert_eq!(gpu.to_vec(&stream)?, [0xabab]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn as_bytes_mut(&mut self) -> ViewMut<'_, u8> {
        Buffer::new(self.address, self.byte_len(), Exclusive(self.tracker_mut()))
    }

    pub(crate) fn host_slice_mut(&mut self) -> Result<&mut [T]> {
        let pointer = self.host_pointer()?;
        self.tracker_mut().wait_for_all()?;
        self.tracker().follow_up_result()?;
        // SAFETY: no work is queued, and queuing any needs a borrow of `self`.
        Ok(unsafe { slice::from_raw_parts_mut(pointer, self.len) })
    }
}

impl<T: Pod, S: HostStorage> Buffer<T, S> {
    /// Waits for the queued writes to this buffer, and borrows its elements.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut host = device.register(vec![1_u8; 2])?;
    /// device.alloc(2)?.copy_to(&mut host, &stream)?;
    /// assert_eq!(host.as_slice()?, [0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Driver`], if the wait fails.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.as_view().as_slice()
    }

    /// Waits for all queued work on this buffer, and borrows its elements to change them.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut host = device.alloc_pinned::<u8>(2)?;
    /// let mut gpu = device.alloc(2)?;
    /// host.copy_to(&mut gpu, &stream)?;
    /// host.as_mut_slice()?.fill(1); // This waits until the copy has read it.
    /// assert_eq!(gpu.to_vec(&stream)?, [0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Driver`], if the wait fails.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.host_slice_mut()
    }
}

impl<'a, T: Pod> View<'a, T> {
    /// Waits for the queued writes to the buffer, and borrows the view's elements.
    ///
    /// # Errors
    ///
    /// [`Error::WrongMemoryKind`] for device memory, or [`Error::Driver`] if the wait fails.
    pub fn as_slice(&self) -> Result<&'a [T]> {
        let pointer = self.host_pointer()?;
        self.tracker().wait_for_writer()?;
        self.tracker().follow_up_result()?;
        // SAFETY: no write is queued, and queuing one needs the borrow of the buffer to end.
        Ok(unsafe { slice::from_raw_parts(pointer, self.len) })
    }
}

impl<'a, T: Pod> ViewMut<'a, T> {
    pub(crate) fn into_view(self) -> View<'a, T> {
        Buffer::new(self.address, self.len, Shared { tracker: self.storage.0, encoding: None })
    }

    /// As for a [`View`].
    ///
    /// # Errors
    ///
    /// [`Error::WrongMemoryKind`] for device memory, or [`Error::Driver`] if the wait fails.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.as_view().as_slice()
    }

    /// Waits for all queued work on the buffer, and borrows the view's elements to change them.
    ///
    /// # Errors
    ///
    /// [`Error::WrongMemoryKind`] for device memory, or [`Error::Driver`] if the wait fails.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.host_slice_mut()
    }
}

impl<T, S: Storage> Tracked for Buffer<T, S> {
    fn tracker(&self) -> &Tracker {
        self.storage.tracker()
    }
}

impl<T, S: StorageMut> TrackedMut for Buffer<T, S> {
    fn tracker_mut(&mut self) -> &mut Tracker {
        self.storage.tracker_mut()
    }
}

impl<T, S: Storage> fmt::Debug for Buffer<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("kind", &self.tracker().facts.kind)
            .field("address", &format_args!("{:#x}", self.address))
            .field("len", &self.len)
            .finish()
    }
}
