//! Orders the user's own work, such as a kernel launch, on our buffers.

use std::panic::{self, AssertUnwindSafe};

use super::buffer::{View, ViewMut};
use crate::error::OUTLIVES_BUFFERS;
use crate::order::{Access, BufferAccess, Tracker, track};
use crate::sys::CUstream;
use crate::{Result, Stream};

impl Stream {
    /// Runs `launch`, which enqueues your own work on this stream, such as a kernel.
    ///
    /// The work is ordered after whatever is queued on `reads` and `writes`, and they stay alive
    /// and ordered as after a copy, even if `launch` panics. The context is current inside
    /// `launch`. Your unsafe code in it must keep to these buffers, write only to `writes`, and
    /// use this stream. The value that `launch` returns is passed through, so check a raw result code with
    /// [`Driver::check`](crate::Driver::check).
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// # let memset = device.driver().functions().cuMemsetD8Async.unwrap();
    /// let mut gpu = device.alloc::<u8>(2)?;
    /// let address = gpu.address();
    /// // SAFETY: the work keeps to the buffer and the stream that `enqueue` was given.
    /// let code = stream.enqueue(&[], &mut [gpu.as_bytes_mut()], |raw| unsafe { memset(address, 9, 2, raw) })?;
    /// device.driver().check("cuMemsetD8Async", code)?;
    /// assert_eq!(gpu.to_vec(&device.new_stream()?)?, [9, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::DifferentDrivers`](crate::Error::DifferentDrivers),
    /// [`Error::Capturing`](crate::Error::Capturing) or [`Error::Driver`](crate::Error::Driver).
    #[doc(alias = "cuLaunchKernel")]
    pub fn enqueue<R>(
        &self,
        reads: &[View<'_, u8>],
        writes: &mut [ViewMut<'_, u8>],
        launch: impl FnOnce(CUstream) -> R,
    ) -> Result<R> {
        self.enqueue_on(&mut BufferAccess { reads, writes }, launch)
    }

    pub(crate) fn enqueue_on<R>(
        &self,
        access: &mut impl Access,
        launch: impl FnOnce(CUstream) -> R,
    ) -> Result<R> {
        let stream = self.enter()?;
        stream.refuse_capture(OUTLIVES_BUFFERS)?;
        access.require_driver(stream.driver())?;
        access.claim()?;
        access.each_tracker(&mut Tracker::mark_exposed);
        let mut panicked = None;
        let tracked = track(&stream, access, || {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| launch(stream.raw())));
            Ok(outcome.map_err(|payload| panicked = Some(payload)))
        });
        if let Some(payload) = panicked {
            stream.driver().report(tracked.map(drop));
            panic::resume_unwind(payload);
        }
        tracked.map(|outcome| outcome.expect("`launch` did not panic"))
    }
}
