//! Lending ordinary slices to copies.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::{fmt, mem};

use bytemuck::Pod;

use super::allocation::byte_len;
use super::buffer::{Buffer, SliceBuffer, View, ViewMut};
use crate::driver::Handle;
use crate::order::Tracker;
use crate::storage::{Exclusive, Slice};
use crate::sync::{Mutex, lock};
use crate::{Device, Error, MemoryKind, Result, Stream};

/// Lends slices to copies until [`Stream::scope`] returns.
pub struct Scope<'scope, 'env: 'scope> {
    /// `Stream::scope` owns these, not the closure, so nothing in it can skip the wait.
    loans: &'scope Loans,
    /// Invariance keeps `'scope` from shrinking to a local of the closure.
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env ()>,
}

struct Loans {
    stream: Stream,
    /// Whether a loan that can be handed back is not waited for.
    hands_back: bool,
    loans: Mutex<Vec<Loan>>,
}

struct Loan {
    /// A leaked box, which a view refers to.
    tracker: Handle<Tracker>,
    hand_back: Option<HandBack>,
}

/// Orders all of the lender's later uses of the memory after the work that a record has, on the GPU.
type HandBack = Box<dyn FnOnce(&mut Tracker) -> Result<()> + Send>;

impl Stream {
    /// Runs `body`, which may lend ordinary slices to copies with no staging, under any access
    /// order. Like [`std::thread::scope`], it waits for those copies on every way out, panics
    /// included. It waits for no other work.
    ///
    /// A lent slice is a view like any other, so what one copy wrote can feed the next, on this
    /// stream or another. Its copies go by plain calls, which may block, or through a mover: the
    /// driver's attributed calls are not safe on pageable memory. To have those, [register] it.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let input = *b"abcd";
    /// let mut output = [0; 4];
    /// let mut gpu = device.alloc(4)?;
    /// stream.scope(|scope| {
    ///     scope.lend(&input)?.copy_to(&mut gpu, &stream)?;
    ///     gpu.copy_to(&mut scope.lend_mut(&mut output)?, &stream)
    /// })?;
    /// assert_eq!(input, output);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// [register]: Device::register
    ///
    /// # Errors
    ///
    /// The error of `body`, or else [`Error::Driver`](crate::Error::Driver) if a wait failed.
    ///
    /// # Aborts
    ///
    /// If a wait fails, the scope waits for the whole context. If that fails too, and not because
    /// a fault has ended all work, the GPU may still use a slice that it was given, and the process aborts.
    pub fn scope<'env, R>(
        &self,
        body: impl for<'scope> FnOnce(Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        self.scope_that(false, body)
    }

    pub(crate) fn scope_that<'env, R>(
        &self,
        hands_back: bool,
        body: impl for<'scope> FnOnce(Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        let loans = Loans { stream: self.clone(), hands_back, loans: Mutex::default() };
        let result = body(Scope { loans: &loans, scope: PhantomData, env: PhantomData });
        // SAFETY: the views are limited to `'scope`, which has ended.
        let ended = unsafe { loans.end() };
        let value = result.inspect_err(|_| self.device().driver().report(ended.clone()))?;
        ended.map(|()| value)
    }
}

impl Device {
    /// An ordinary slice as the source of any copy, with no scope. Each copy has read it by the time it returns.
    ///
    /// Whole copies, blocks and batches go through pinned memory, as [`copy_from_slice`](Buffer::copy_from_slice)
    /// does, and do not wait. So a [`Batch`](crate::Batch) of these sends a step's small uploads together. A strided
    /// copy, and a batch that has other kinds of source too, waits for the stream to run it.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let tokens = [7_u32, 8, 9];
    /// let positions = [0_u32, 1];
    /// let mut gpu = [device.alloc(3)?, device.alloc(2)?];
    /// let mut batch = Batch::new();
    /// batch.push((0, 0), (0, 0), 3, CopyAttributes::new())?;
    /// batch.push((1, 0), (1, 0), 2, CopyAttributes::new())?;
    /// let sources = [device.wrap_slice(&tokens)?, device.wrap_slice(&positions)?];
    /// assert_eq!(batch.submit(&sources, &mut gpu, &stream)?.calls(), 1);
    /// assert_eq!(gpu[0].to_vec(&stream)?, tokens);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::UnsupportedElement`](crate::Error::UnsupportedElement).
    pub fn wrap_slice<'a, T: Pod>(&self, slice: &'a [T]) -> Result<SliceBuffer<'a, T>> {
        byte_len::<T>(slice.len())?;
        let mut tracker = Tracker::new(self, MemoryKind::Pageable);
        tracker.facts.is_short_lived = true;
        let address = slice.as_ptr().expose_provenance() as u64;
        Ok(Buffer::new(address, slice.len(), Slice(tracker, PhantomData)))
    }
}

impl<'scope, 'env> Scope<'scope, 'env> {
    /// Lends a slice for copies to read.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut gpu = device.alloc::<u8>(2)?;
    /// stream.scope(|scope| scope.lend(b"aabb")?.copy_blocks_to(&mut gpu, 2, &[(1, 0)], &stream, CopyAttributes::new()))?;
    /// assert_eq!(gpu.to_vec(&stream)?, b"bb");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::UnsupportedElement`](crate::Error::UnsupportedElement).
    pub fn lend<T: Pod>(&self, slice: &'env [T]) -> Result<View<'scope, T>> {
        byte_len::<T>(slice.len())?;
        let address = slice.as_ptr().expose_provenance() as u64;
        let tracker = Tracker::new(self.stream().device(), MemoryKind::Pageable);
        // SAFETY: the slice is borrowed for longer than the scope.
        Ok(unsafe { self.lend_raw(tracker, address, slice.len(), None) }.into_view())
    }

    /// Lends a slice for copies to read and write.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let gpu = device.alloc::<u8>(2)?;
    /// let mut found = [9; 4];
    /// stream.scope(|scope| gpu.copy_blocks_to(&mut scope.lend_mut(&mut found)?, 2, &[(0, 1)], &stream, CopyAttributes::new()))?;
    /// assert_eq!(found, [9, 9, 0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::UnsupportedElement`](crate::Error::UnsupportedElement).
    pub fn lend_mut<T: Pod>(&self, slice: &'env mut [T]) -> Result<ViewMut<'scope, T>> {
        byte_len::<T>(slice.len())?;
        let address = slice.as_mut_ptr().expose_provenance() as u64;
        let tracker = Tracker::new(self.stream().device(), MemoryKind::Pageable);
        // SAFETY: the slice is borrowed exclusively for longer than the scope.
        Ok(unsafe { self.lend_raw(tracker, address, slice.len(), None) })
    }

    pub(crate) fn stream(&self) -> &'scope Stream {
        &self.loans.stream
    }

    /// # Safety
    ///
    /// The elements must outlive the scope, and the tracker must know of all conflicting work on them
    /// until then. Unless they are borrowed exclusively, the result must only be read.
    pub(crate) unsafe fn lend_raw<T: Pod>(
        &self,
        tracker: Tracker,
        address: u64,
        len: usize,
        hand_back: Option<HandBack>,
    ) -> ViewMut<'scope, T> {
        let tracker = Box::into_raw(Box::new(tracker));
        let hand_back = hand_back.filter(|_| self.loans.hands_back);
        lock(&self.loans.loans).push(Loan { tracker: Handle(tracker), hand_back });
        // SAFETY: nothing else uses the box until `'scope` has ended.
        Buffer::new(address, len, Exclusive(unsafe { &mut *tracker }))
    }
}

impl Loans {
    /// # Safety
    ///
    /// No view of a loan may be used again.
    unsafe fn end(&self) -> Result<()> {
        let loans = mem::take(&mut *lock(&self.loans));
        let mut result = Ok(());
        // Every loan is ended, even after a failure.
        for Loan { tracker, hand_back } in loans {
            // SAFETY: `lend_raw` leaked this box, and its view is gone.
            let mut tracker = unsafe { Box::from_raw(tracker.0) };
            let handed = hand_back.map(|hand_back| hand_back(&mut tracker));
            if handed != Some(Ok(())) {
                let finished = tracker.finish_loan();
                result = result.and(handed.unwrap_or(Ok(()))).and(finished);
            }
        }
        result
    }
}

impl Drop for Loans {
    fn drop(&mut self) {
        // SAFETY: the views borrow `self`.
        self.stream.device().driver().report(unsafe { self.end() });
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

/// Lends a slice to `copy`, which is this crate's own code, and waits for the work that it enqueues.
pub(crate) fn lend_briefly<T: Pod, R>(
    device: &Device,
    slice: &mut [T],
    copy: impl FnOnce(&mut ViewMut<'_, T>) -> Result<R>,
) -> Result<R> {
    let mut tracker = Tracker::new(device, MemoryKind::Pageable);
    let address = slice.as_mut_ptr().expose_provenance() as u64;
    let result = copy(&mut Buffer::new(address, slice.len(), Exclusive(&mut tracker)));
    let finished = tracker.finish_loan();
    result.and_then(|value| finished.map(|()| value))
}

/// Makes a `Vec` of `len` elements, which `copy` writes. If the GPU may still be writing after a failure, the memory
/// is leaked.
///
/// # Safety
///
/// `copy` must not read the elements, and if it succeeds, it must have enqueued a write of them all.
pub(crate) unsafe fn write_new_vec<T: Pod, R>(
    device: &Device,
    len: usize,
    copy: impl FnOnce(&mut ViewMut<'_, T>) -> Result<R>,
) -> Result<Vec<T>> {
    let (mut vec, mut tracker) = (Vec::<T>::new(), Tracker::new(device, MemoryKind::Pageable));
    let too_large =
        |_| Error::out_of_memory(len.saturating_mul(size_of::<T>()), MemoryKind::Pageable);
    vec.try_reserve_exact(len).map_err(too_large)?;
    let address = vec.as_mut_ptr().expose_provenance() as u64;
    let enqueued = copy(&mut Buffer::new(address, len, Exclusive(&mut tracker)));
    if let Err(failed) = tracker.finish() {
        if failed.is_in_doubt() && tracker.is_exposed() {
            mem::forget(vec);
        }
        return enqueued.and(Err(failed.into_error()));
    }
    enqueued.and(tracker.follow_up_result())?;
    // SAFETY: the `Vec` has room for `len` elements, and the write of all of them has finished.
    unsafe { vec.set_len(len) };
    Ok(vec)
}
