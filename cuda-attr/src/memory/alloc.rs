//! Allocating buffers.

#![allow(unsafe_code)]

use std::{ptr, slice};

use bytemuck::Pod;

use super::allocation::{Allocation, Placed, Release, byte_len};
use super::buffer::{Buffer, DeviceBuffer, ManagedBuffer, PinnedBuffer};
use super::layout::Layout;
#[cfg(doc)]
use crate::Error;
use crate::driver::call;
use crate::order::{BufferAccess, NO_READS, Tracked, Tracker, track};
use crate::reclaim::{CachedResource, Resource, ResourceClass};
use crate::storage::{Managed, OnDevice, Pinned, StorageMut};
use crate::sys::CUdevice_attribute;
use crate::{Device, MemoryKind, Result, Stream};

impl Device {
    /// Allocates `len` zeroed elements on the GPU. To allocate often, use a
    /// [`MemoryPool`](crate::MemoryPool).
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// assert_eq!(device.alloc::<u32>(3)?.to_vec(&stream)?, [0, 0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`], [`Error::SizeOverflow`], [`Error::UnsupportedElement`] or
    /// [`Error::Driver`].
    #[doc(alias = "cuMemAlloc")]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        let (address, allocation) = self.alloc_zeroed::<T>(len, MemoryKind::Device)?;
        Ok(Buffer::new(address, len, OnDevice(allocation)))
    }

    /// Allocates zeroed elements on the GPU, with each row padded to the alignment that the device
    /// likes best. The layout has the given shape, whose last axis is the row.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let (image, rows) = device.alloc_pitched::<u8>(&[480, 640])?;
    /// assert_eq!((rows.strides(), image.len()), (&[1024, 1][..], 480 * 1024));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Dimensions`], and those of [`alloc`](Self::alloc).
    #[doc(alias = "cuMemAllocPitch")]
    pub fn alloc_pitched<T: Pod>(&self, shape: &[usize]) -> Result<(DeviceBuffer<T>, Layout)> {
        let size = byte_len::<T>(1)?;
        let alignment =
            self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)?;
        // The alignment is a power of two; an element's size need not be.
        let elements = (alignment as usize).checked_shr(size.trailing_zeros()).unwrap_or(0).max(1);
        let (layout, len) = Layout::padded(shape, elements)?;
        Ok((self.alloc(len)?, layout))
    }

    /// Allocates `len` zeroed elements of page-locked host memory, which every device can reach.
    ///
    /// # Errors
    ///
    /// As for [`alloc`](Self::alloc).
    #[doc(alias = "cuMemHostAlloc")]
    pub fn alloc_pinned<T: Pod>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        let (address, allocation) = self.alloc_zeroed::<T>(len, MemoryKind::Pinned)?;
        Ok(Buffer::new(address, len, Pinned(allocation)))
    }

    /// Allocates `len` zeroed elements of managed memory.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] without concurrent managed access, as on Windows and WSL, where a
    /// host access crashes while any kernel runs. Otherwise as for [`alloc`](Self::alloc).
    #[doc(alias = "cuMemAllocManaged")]
    pub fn alloc_managed<T: Pod>(&self, len: usize) -> Result<ManagedBuffer<T>> {
        self.require_concurrent_managed_access(self.ordinal())?;
        let (address, allocation) = self.alloc_zeroed::<T>(len, MemoryKind::Managed)?;
        Ok(Buffer::new(address, len, Managed(allocation)))
    }

    pub(crate) fn alloc_uninit<T>(&self, len: usize, kind: MemoryKind) -> Result<Placed> {
        let bytes = byte_len::<T>(len)?;
        let dangling = ptr::dangling_mut::<T>().cast();
        let mut allocation = Allocation::new(Tracker::new(self, kind), dangling, Release::NOTHING);
        if bytes == 0 {
            return Ok((0, allocation));
        }
        self.releases().destroy_finished_pools();
        let resource = match self.releases().reuse(ResourceClass::fitting(kind, bytes)) {
            Some(CachedResource { resource, pending }) => {
                allocation.tracker.inherit(pending);
                resource
            }
            None => self.retry_after_trim(|| Resource::allocate(self.context(), kind, bytes))?,
        };
        let address = resource.address();
        allocation.release = Release::Resource(resource);
        if kind != MemoryKind::Device {
            allocation.host.0 = ptr::with_exposed_provenance_mut(address as usize);
        }
        Ok((address, allocation))
    }

    fn alloc_zeroed<T>(&self, len: usize, kind: MemoryKind) -> Result<Placed> {
        let (address, mut allocation) = self.alloc_uninit::<T>(len, kind)?;
        let (driver, bytes) = (self.driver(), len * size_of::<T>());
        if bytes == 0 {
            return Ok((address, allocation));
        }
        if kind == MemoryKind::Pinned {
            // SAFETY: the memory is ours, and this long.
            unsafe { allocation.host.0.write_bytes(0, bytes) };
            return Ok((address, allocation));
        }

        let _relaxed = self.context().enter_relaxed()?;
        let zeroing = self.zeroing_stream();
        let (stream, writes) = (zeroing.enter()?, slice::from_mut(&mut allocation.tracker));
        track(&stream, &mut BufferAccess { reads: NO_READS, writes }, || {
            // SAFETY: the memory is this long, and its tracker keeps it alive.
            unsafe { call!(driver, cuMemsetD8Async(address, 0, bytes, stream.raw())) }
        })?;
        allocation.tracker.mark_last_write_as_zeroing();
        Ok((address, allocation))
    }
}

impl<T: Pod, S: StorageMut> Buffer<T, S> {
    /// Sets every byte with the driver's memset, which refuses memory that the stream's device cannot reach.
    pub(crate) fn set_bytes(&mut self, value: u8, stream: &Stream) -> Result<()> {
        let driver = stream.device().driver();
        let bounds = self.tracker().facts.bounds;
        let mut address = self.address_of(0);
        let end = address + self.byte_len() as u64;
        stream.enqueue(&[], &mut [self.as_bytes_mut()], |raw| {
            while address < end {
                let bytes = bounds.room_at(address).min((end - address) as usize);
                // SAFETY: the range lies in the buffer, which `enqueue` keeps alive and ordered for this stream.
                unsafe { call!(driver, cuMemsetD8Async(address, value, bytes, raw)) }?;
                address += bytes as u64;
            }
            Ok(())
        })?
    }
}
