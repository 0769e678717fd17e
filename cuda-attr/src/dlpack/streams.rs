//! Translates between our streams and the `stream` argument of Python's `__dlpack__`.

use std::ptr;

use super::refuse;
use crate::sys::CU_STREAM_LEGACY;
use crate::{Device, Result, Stream};

/// The number that stands for this stream in a call of `__dlpack__`. The producer makes that stream wait for its work.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// // SAFETY: the NULL stream always exists.
/// let default_stream = unsafe { Stream::borrow_raw(&device, std::ptr::null_mut()) }?;
/// assert_eq!(dlpack::stream_argument(&default_stream), 1);
/// # Ok::<(), Error>(())
/// ```
pub fn stream_argument(stream: &Stream) -> i64 {
    // The protocol forbids 0, which could mean either default stream. To the driver it means the legacy one.
    let handle = if stream.as_raw().is_null() { CU_STREAM_LEGACY } else { stream.as_raw() };
    handle.expose_provenance() as i64
}

/// Says how the consumer of an exported tensor is ordered after the work that is queued on it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Consumer {
    /// This stream waits for that work, on the GPU.
    Stream(Stream),
    /// Nothing waits, because the consumer has asked to do the ordering itself.
    Unordered,
}

impl From<&Stream> for Consumer {
    fn from(stream: &Stream) -> Self {
        Self::Stream(stream.clone())
    }
}

impl Consumer {
    /// Interprets the `stream` argument that a consumer passed to `__dlpack__`.
    ///
    /// `None` and 1 are the legacy default stream, 2 is the per-thread default stream, and -1 asks for no ordering. A
    /// larger number is a stream's handle.
    ///
    /// ```
    /// # use cuda_attr::{*, dlpack::Consumer};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// // SAFETY: neither argument is a stream's handle.
    /// unsafe {
    ///     assert!(matches!(Consumer::from_argument(&device, Some(-1))?, Consumer::Unordered));
    ///     assert!(Consumer::from_argument(&device, Some(0)).is_err());
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Dlpack`](crate::Error::Dlpack) for 0 or another negative number, and the errors of
    /// [`Stream::borrow_raw`].
    ///
    /// # Safety
    ///
    /// A handle must meet the contract of [`Stream::borrow_raw`].
    pub unsafe fn from_argument(device: &Device, stream: Option<i64>) -> Result<Self> {
        match stream.unwrap_or(1) {
            -1 => Ok(Self::Unordered),
            // The driver's handles for the two default streams are 1 and 2 as well.
            handle @ 1.. => {
                let handle = ptr::with_exposed_provenance_mut(handle as usize);
                // SAFETY: the default streams always exist, and the caller keeps any other stream alive.
                unsafe { Stream::borrow_raw(device, handle) }.map(Self::Stream)
            }
            other => Err(refuse(format!(
                "cannot go to stream {other}; pass 1 for the legacy default stream, or -1 for none"
            ))),
        }
    }
}
