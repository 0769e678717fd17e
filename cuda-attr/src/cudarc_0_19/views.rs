//! Any number of our buffers in one launch of cudarc's.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, slice};

use bytemuck::Pod;
use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, LaunchArgs, PushKernelArg, SyncOnDrop,
};

use super::require_like_slice;
use crate::order::{
    Access, ActiveStream, BufferAccess, Fence, NO_READS, SpareEvent, Tracked, TrackedMut, Tracker,
};
use crate::storage::{Storage, StorageMut};
use crate::{Buffer, Driver, Error, Result, Stream};

/// Runs `enqueue`, which may take any of our device buffers as arguments of cudarc's kernels and libraries. That
/// work is ordered like a copy, with one event for all the buffers, so this does not block.
///
/// `stream` must have been made from cudarc's, and a kernel must be launched on that. cudarc's safe calls may use
/// another stream of the context, and then wait for their work.
///
/// ```no_run
/// # use cuda_attr::*;
/// # let theirs = cudarc::driver::CudaContext::new(0)?.new_stream()?;
/// let stream = Stream::try_from(&theirs)?;
/// let input = stream.device().alloc::<f32>(8)?;
/// let mut output = stream.device().alloc::<f32>(8)?;
/// cudarc_0_19::with_views(&stream, |views| {
///     let from = views.read(&input)?;
///     let mut to = views.write(&mut output)?;
///     // For a kernel: `theirs.launch_builder(&kernel).arg(&from).arg(&mut to)`.
///     Ok(theirs.memcpy_dtod(&from, &mut to))
/// })??;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// The error of `enqueue`, [`Error::NotCudarcStream`], [`Error::Capturing`] or
/// [`Error::Driver`].
pub fn with_views<'env, R>(
    stream: &'env Stream,
    enqueue: impl FnOnce(&Views<'env>) -> Result<R>,
) -> Result<R> {
    let theirs = stream.raw.owner.as_ref().and_then(|owner| owner.downcast_ref());
    let theirs = theirs.ok_or(Error::NotCudarcStream)?;
    let views = &Views { stream, theirs, reads: RefCell::default(), writes: RefCell::default() };
    stream.enqueue_on(&mut { views }, |_| enqueue(views))?
}

/// Gives views of buffers until [`with_views`] returns.
pub struct Views<'env> {
    stream: &'env Stream,
    theirs: &'env Arc<CudaStream>,
    reads: RefCell<Vec<&'env Tracker>>,
    writes: RefCell<Vec<&'env mut Tracker>>,
}

/// One of our buffers, for cudarc to read.
pub struct DeviceView<'a, T> {
    address: CUdeviceptr,
    len: usize,
    stream: &'a Arc<CudaStream>,
    /// The per-thread stream is another stream on another thread.
    on_this_thread: PhantomData<*const T>,
}

/// One of our buffers, for cudarc to read and write.
pub struct DeviceViewMut<'a, T>(DeviceView<'a, T>);

impl<'env> Views<'env> {
    /// Orders the stream after the queued writes to a buffer, and views it. [`with_views`] has an example.
    ///
    /// # Errors
    ///
    /// [`Error::WrongMemoryKind`], [`Error::WrongContext`], [`Error::DifferentDrivers`] or [`Error::Driver`].
    pub fn read<T: Pod>(&self, buffer: &'env Buffer<T, impl Storage>) -> Result<DeviceView<'_, T>> {
        let view = self.view(buffer)?;
        BufferAccess::<_, Tracker> { reads: slice::from_ref(buffer), writes: &mut [] }
            .order(&self.stream.enter()?)?;
        self.reads.borrow_mut().push(buffer.tracker());
        Ok(view)
    }

    /// Like [`read`](Self::read), after all queued work on the buffer, and to write it too.
    ///
    /// # Errors
    ///
    /// As for [`read`](Self::read).
    pub fn write<T: Pod>(
        &self,
        buffer: &'env mut Buffer<T, impl StorageMut>,
    ) -> Result<DeviceViewMut<'_, T>> {
        let view = self.view(buffer)?;
        BufferAccess { reads: NO_READS, writes: slice::from_mut(buffer) }
            .order(&self.stream.enter()?)?;
        self.writes.borrow_mut().push(buffer.tracker_mut());
        Ok(DeviceViewMut(view))
    }

    fn view<T: Pod>(&self, buffer: &Buffer<T, impl Storage>) -> Result<DeviceView<'_, T>> {
        self.stream.device().driver().require_same(buffer.device().driver())?;
        require_like_slice(buffer, self.theirs.context())?;
        Ok(DeviceView {
            address: buffer.address_of(0),
            len: buffer.len(),
            stream: self.theirs,
            on_this_thread: PhantomData,
        })
    }
}

/// Each buffer is checked and ordered as it is taken, so only the record is left.
impl Access for &Views<'_> {
    fn require_driver(&self, _: &Driver) -> Result<()> {
        Ok(())
    }

    fn each_tracker(&self, visit: &mut dyn FnMut(&Tracker)) {
        self.reads.borrow().iter().for_each(|tracker| visit(tracker));
        self.writes.borrow().iter().for_each(|tracker| visit(tracker));
    }

    fn write_may_be_pending(&self, _: usize) -> Result<bool> {
        Ok(true)
    }

    fn order(&mut self, _: &ActiveStream<'_>) -> Result<Option<SpareEvent>> {
        Ok(None)
    }

    fn record(&mut self, fence: Fence) {
        self.reads.take().into_iter().for_each(|tracker| tracker.after_read(fence.clone()));
        self.writes.take().into_iter().for_each(|tracker| tracker.after_write(fence.clone()));
    }
}

impl<T> DeviceView<'_, T> {
    /// The buffer's record covers only its own stream, so work on another is joined to that, and waited for.
    fn for_work_on<'a>(&self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        let is_other = stream.cu_stream() != self.stream.cu_stream()
            || stream.context() != self.stream.context();
        if is_other {
            stream.context().record_err(stream.join(self.stream));
        }
        (self.address, SyncOnDrop::Sync(is_other.then_some(stream)))
    }
}

impl<T> DeviceSlice<T> for DeviceView<'_, T> {
    fn len(&self) -> usize {
        self.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.stream
    }
}

impl<T> DeviceSlice<T> for DeviceViewMut<'_, T> {
    fn len(&self) -> usize {
        self.0.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.0.stream
    }
}

impl<T> DevicePtr<T> for DeviceView<'_, T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.for_work_on(stream)
    }
}

impl<T> DevicePtr<T> for DeviceViewMut<'_, T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.0.for_work_on(stream)
    }
}

impl<T> DevicePtrMut<T> for DeviceViewMut<'_, T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.0.for_work_on(stream)
    }
}

// SAFETY: the argument is a device pointer, as a slice's is, and the view outlives the launch.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b DeviceView<'_, T>> for LaunchArgs<'a> {
    fn arg(&mut self, view: &'b DeviceView<'_, T>) -> &mut Self {
        self.arg(&view.address)
    }
}

// SAFETY: the argument is a device pointer, as a slice's is, and the view outlives the launch.
unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b mut DeviceViewMut<'_, T>> for LaunchArgs<'a> {
    fn arg(&mut self, view: &'b mut DeviceViewMut<'_, T>) -> &mut Self {
        self.arg(&view.0.address)
    }
}

impl fmt::Debug for Views<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Views").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for DeviceView<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceView").field("len", &self.len).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for DeviceViewMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceViewMut").field("len", &self.0.len).finish_non_exhaustive()
    }
}
