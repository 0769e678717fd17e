//! Pool buffers that start out as a copy.

#![allow(unsafe_code)]

use bytemuck::Pod;

use crate::storage::{Storage, StorageMut};
use crate::{Buffer, MemoryPool, Queue, Result};

impl<S: StorageMut> MemoryPool<S> {
    /// Allocates a copy of a buffer, with no zeroing first. See
    /// [`new_pinned_pool`](crate::Device::new_pinned_pool) for an example.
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

    /// Allocates a copy of a slice, with no zeroing first. The slice is free on return. See
    /// [`MemoryPool`] for an example.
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
