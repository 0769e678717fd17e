//! Splitting buffers, and changing their element type.

use bytemuck::Pod;

use super::allocation::byte_len;
use super::buffer::Buffer;
use super::range::resolve;
use crate::order::Tracked;
use crate::storage::{OwnedStorage, Storage};
use crate::{Error, Rejected, Result};

impl<T: Pod, S: OwnedStorage> Buffer<T, S> {
    /// Keeps the first `at` elements, and returns the rest as a buffer of its own. This does not wait.
    ///
    /// The parts are ordered separately, each after the work that is queued now. The memory is
    /// released when the last part is dropped, and borrowed memory must live until then.
    ///
    /// ```
    /// # let device = cuda_attr::Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut arena = device.alloc::<u8>(1024)?;
    /// let mut bias = arena.split_off(768)?.cast::<f32>()?;
    /// drop(arena);
    /// bias.fill(0.5, &stream)?;
    /// assert_eq!(bias.to_vec(&stream)?, [0.5; 64]);
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::InvalidRange`].
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        resolve(..at, self.len)?;
        let rest = Buffer::new(self.address_of(at), self.len - at, self.storage.split());
        self.len = at;
        Ok(rest)
    }
}

impl<T: Pod, S: Storage> Buffer<T, S> {
    /// The same bytes as elements of another type.
    ///
    /// ```
    /// # let device = cuda_attr::Driver::simulated(Default::default())?.device(0)?;
    /// let bytes = device.alloc::<u8>(16)?;
    /// assert_eq!(bytes.view(4..12)?.cast::<u32>()?.len(), 2);
    /// assert!(bytes.view(1..9)?.cast::<u32>().is_err());
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::BadCast`] or [`Error::UnsupportedElement`], together with the buffer.
    #[allow(clippy::result_large_err, reason = "the buffer must not be lost")]
    pub fn cast<U: Pod>(self) -> Result<Buffer<U, S>, Rejected<Self>> {
        let (address, bytes, align) = (self.address_of(0), self.byte_len(), align_of::<U>());
        let is_aligned = (address | self.tracker().facts.host_offset).is_multiple_of(align as u64);
        let error = match self.require_plain().and_then(|()| byte_len::<U>(1)) {
            Ok(size) if bytes.is_multiple_of(size) && (is_aligned || bytes == 0) => {
                return Ok(Buffer::new(address, bytes / size, self.storage));
            }
            Ok(size) => Error::BadCast { address, bytes, size, align },
            Err(error) => error,
        };
        Err(Rejected { error, value: self })
    }
}
