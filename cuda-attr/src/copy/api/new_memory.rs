//! Copies into new memory that was never zeroed: a buffer from a memory pool, or a `Vec`.

#![allow(unsafe_code)]

use bytemuck::Pod;

use crate::memory::write_new_vec;
use crate::order::Tracked;
use crate::storage::{Storage, StorageMut};
use crate::{Buffer, MemoryPool, Queue, Result};

impl<S: StorageMut> MemoryPool<S> {
    /// Allocates a copy of a buffer, with no zeroing first.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let pool = device.new_device_pool(1 << 20)?;
    /// let text = device.register(b"abc".to_vec())?;
    /// assert_eq!(pool.alloc_from(&text, &stream)?.to_vec(&stream)?, b"abc");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`alloc`](Self::alloc) and of [`Buffer::copy_to`].
    pub fn alloc_from<T: Pod>(
        &self,
        source: &Buffer<T, impl Storage>,
        queue: &impl Queue,
    ) -> Result<Buffer<T, S>> {
        // SAFETY: the buffer is returned only if the copy into all of it was enqueued.
        let mut buffer = unsafe { self.alloc_uninit(source.len(), queue.target().stream) }?;
        buffer.copy_from(source, queue).map(|_| buffer)
    }

    /// Allocates a copy of a slice, with no zeroing first. The slice is free on return.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let pool = device.new_device_pool(1 << 20)?;
    /// assert_eq!(pool.alloc_from_slice(&[1, 2, 3], &stream)?.to_vec(&stream)?, [1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`alloc`](Self::alloc) and of [`Buffer::copy_from_slice`].
    pub fn alloc_from_slice<T: Pod>(
        &self,
        source: &[T],
        queue: &impl Queue,
    ) -> Result<Buffer<T, S>> {
        // SAFETY: the buffer is returned only if the copy into all of it was enqueued.
        let mut buffer = unsafe { self.alloc_uninit(source.len(), queue.target().stream) }?;
        buffer.copy_from_slice(source, queue).map(|_| buffer)
    }
}

impl<T: Pod, S: Storage> Buffer<T, S> {
    /// Copies this buffer to a new `Vec`, and waits for that.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// assert_eq!(device.alloc::<f32>(2)?.to_vec(&stream)?, [0.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory), or [`Error::Driver`](crate::Error::Driver) if the wait fails.
    pub fn to_vec(&self, queue: &impl Queue) -> Result<Vec<T>> {
        // SAFETY: a whole copy only writes its destination, and writes all of it.
        let vec = unsafe {
            write_new_vec(queue.target().device(), self.len(), |vec| self.copy_to(vec, queue))
        }?;
        self.tracker().follow_up_result().map(|()| vec)
    }
}
