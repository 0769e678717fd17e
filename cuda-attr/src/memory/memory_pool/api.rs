//! The pool that users hold.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::{fmt, ptr, slice};

use bytemuck::Pod;

use super::store::{MemoryPoolStats, PoolStore};
use crate::driver::call;
use crate::error::OUTLIVES_BUFFERS;
use crate::memory::{Allocation, Release, byte_len};
use crate::order::{BufferAccess, NO_READS, Tracker, track};
use crate::storage::{OnDevice, Pinned, StorageMut};
use crate::{Buffer, Device, Error, MemoryKind, Policy, Result, Stream};

/// A source of device or pinned buffers. Dropping one does not wait for the GPU, and nor does allocating
/// one, unless the pool is at its limit or the system out of memory.
///
/// Its buffers are ordinary ones, and work with every copy. An allocation is the buffer's first
/// write, on the stream that you name: other streams and the host are ordered after it as after a copy,
/// and your own work on its [address](Buffer::address) must be too. A dropped buffer's memory is
/// reused once its queued work allows. If that work is all on the stream that it was allocated on, the drop
/// frees it there, so do not begin a graph capture on that stream while another thread drops it.
///
/// ```
/// # use cuda_attr::Driver;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let pool = device.new_device_pool(1 << 30)?;
/// for step in 0..100 {
///     let tokens = pool.alloc_from_slice(&[step; 16], &stream)?;
///     assert_eq!(tokens.to_vec(&stream)?, [step; 16]);
/// }
/// assert_eq!(pool.stats()?.peak_in_use, 512);
/// # Ok::<(), cuda_attr::Error>(())
/// ```
///
/// It rests on the driver's stream-ordered pools, which give idle memory up to any allocator that needs it,
/// once you have synchronized. Where the device or the driver lacks those, or a container forbids them, a
/// stream under [`Policy::Native`] gets an error, and any other an equivalent that keeps whole allocations.
/// Cloning is cheap, and each buffer keeps its pool alive.
#[doc(alias = "CUmemoryPool", alias = "cudaMallocAsync")]
pub struct MemoryPool<S> {
    store: Arc<PoolStore>,
    wrap: fn(Allocation) -> S,
}

impl Device {
    /// Creates a pool of device memory whose buffers may take up to `limit` bytes. It reserves nothing
    /// yet.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let pool = device.new_device_pool(1024)?;
    /// assert!(matches!(pool.alloc::<u8>(4096, &stream), Err(Error::PoolLimit { .. })));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Driver`].
    #[doc(alias = "cuMemPoolCreate")]
    pub fn new_device_pool(&self, limit: usize) -> Result<MemoryPool<OnDevice>> {
        let store = Arc::new(PoolStore::new(self, MemoryKind::Device, limit)?);
        Ok(MemoryPool { store, wrap: OnDevice })
    }

    /// Like [`new_device_pool`](Self::new_device_pool), for pinned memory on this device's NUMA node.
    /// Its allocations need [`Feature::PinnedPool`](crate::Feature::PinnedPool).
    ///
    /// ```
    /// # let device = cuda_attr::Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, logits) = (device.new_stream()?, device.alloc::<f32>(4)?);
    /// let pool = device.new_pinned_pool(usize::MAX)?;
    /// assert_eq!(pool.alloc_from(&logits, &stream)?.as_slice()?, [0.0; 4]);
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Driver`].
    pub fn new_pinned_pool(&self, limit: usize) -> Result<MemoryPool<Pinned>> {
        let store = Arc::new(PoolStore::new(self, MemoryKind::Pinned, limit)?);
        Ok(MemoryPool { store, wrap: Pinned })
    }
}

impl<S: StorageMut> MemoryPool<S> {
    /// Allocates `len` zeroed elements, in the order of `stream`.
    ///
    /// If dropped buffers hold the rest of the limit, the stream waits on the GPU for the streams that use
    /// them. If the system is out of memory, this trims the pool and [the device](Device::trim), which can
    /// wait for all work, and tries again.
    ///
    /// ```
    /// # use cuda_attr::{Driver, Error};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let pool = device.new_device_pool(4096)?;
    /// let counts = pool.alloc::<u32>(1024, &stream)?;
    /// assert_eq!(counts.to_vec(&stream)?, [0; 1024]);
    /// assert!(matches!(pool.alloc::<u8>(1, &stream), Err(Error::PoolLimit { .. })));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::PoolLimit`], [`Error::WrongContext`], [`Error::DifferentDrivers`],
    /// [`Error::Capturing`], [`Error::DriverTooOld`] or [`Error::Unsupported`] under
    /// [`Policy::Native`], and those of [`Device::alloc`].
    #[doc(alias = "cuMemAllocFromPoolAsync")]
    pub fn alloc<T: Pod>(&self, len: usize, stream: &Stream) -> Result<Buffer<T, S>> {
        self.allocate(len, stream, true)
    }

    /// Like [`alloc`](Self::alloc), without the zeroing.
    ///
    /// ```
    /// # let device = cuda_attr::Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, pool) = (device.new_stream()?, device.new_device_pool(usize::MAX)?);
    /// // SAFETY: the upload writes every element before anything reads one.
    /// let mut output = unsafe { pool.alloc_uninit::<u8>(3, &stream) }?;
    /// output.copy_from_slice(&[1, 2, 3], &stream)?;
    /// assert_eq!(output.to_vec(&stream)?, [1, 2, 3]);
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`alloc`](Self::alloc).
    ///
    /// # Safety
    ///
    /// Nothing may read an element before a copy or a kernel has written it, and no slice may be taken
    /// of the buffer before all of them are written.
    pub unsafe fn alloc_uninit<T: Pod>(&self, len: usize, stream: &Stream) -> Result<Buffer<T, S>> {
        self.allocate(len, stream, false)
    }

    fn allocate<T: Pod>(&self, len: usize, on: &Stream, zeroes: bool) -> Result<Buffer<T, S>> {
        let (PoolStore { device, kind, .. }, bytes) = (&*self.store, byte_len::<T>(len)?);
        device.driver().require_same(on.device().driver())?;
        if device.as_raw() != on.device().as_raw() {
            return Err(Error::WrongContext { what: "stream" });
        }
        let is_native = on.policy() == Policy::Native;
        if is_native {
            self.store.require_drivers_pool()?;
        }
        let _relaxed = device.context().enter_relaxed()?;
        device.releases().destroy_finished_pools();
        let stream = on.enter()?;
        stream.refuse_capture(OUTLIVES_BUFFERS)?;

        let dangling = ptr::dangling_mut::<T>().cast();
        let (mut allocation, mut address) =
            (Allocation::new(Tracker::new(device, *kind), dangling, Release::NOTHING), 0);
        let Allocation { tracker, host, release, .. } = &mut allocation;
        if bytes > 0 {
            let access = &mut BufferAccess { reads: NO_READS, writes: slice::from_mut(tracker) };
            // The fence covers the block's earlier uses too, even if the zeroing fails.
            track(&stream, access, || {
                let block = self.store.allocate(&stream, bytes, is_native)?;
                address = block.address;
                *release = Release::ToPool(Arc::clone(&self.store), block);
                host.0 = ptr::with_exposed_provenance_mut(address as usize);
                if !zeroes {
                    return Ok(());
                }
                // SAFETY: the block is this long, and this stream's to use.
                unsafe { call!(device.driver(), cuMemsetD8Async(address, 0, bytes, stream.raw())) }
            })?;
        }
        Ok(Buffer::new(address, len, (self.wrap)(allocation)))
    }

    /// Gives back the memory that no buffer and no queued work uses. This does not wait for that work.
    /// Without the driver's pools, pinned memory goes as a dropped buffer's does.
    ///
    /// ```
    /// # let device = cuda_attr::Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, pool) = (device.new_stream()?, device.new_device_pool(usize::MAX)?);
    /// pool.alloc::<u8>(1 << 20, &stream)?.to_vec(&stream)?;
    /// assert!(pool.stats()?.reserved >= 1 << 20);
    /// pool.trim()?;
    /// assert_eq!(pool.stats()?.reserved, 0);
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Driver`].
    #[doc(alias = "cuMemPoolTrimTo")]
    pub fn trim(&self) -> Result<()> {
        self.store.trim()
    }

    /// What the pool holds now.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`].
    pub fn stats(&self) -> Result<MemoryPoolStats> {
        self.store.stats()
    }
}

impl<S> Clone for MemoryPool<S> {
    fn clone(&self) -> Self {
        Self { store: Arc::clone(&self.store), wrap: self.wrap }
    }
}

impl<S> fmt::Debug for MemoryPool<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PoolStore { kind, limit, .. } = &*self.store;
        let mut text = f.debug_struct("MemoryPool");
        text.field("kind", kind).field("limit", limit).finish_non_exhaustive()
    }
}

const _: () = crate::assert_shareable::<(MemoryPool<OnDevice>, MemoryPool<Pinned>)>();
