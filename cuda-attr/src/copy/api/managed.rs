//! Moving and discarding managed memory.

#![allow(unsafe_code)]

use bytemuck::Pod;

use crate::copy::check::check_limit;
use crate::copy::exec::{Executor, input};
use crate::copy::route::driver_method;
use crate::copy::{QueueTarget, raw_location};
use crate::driver::call;
use crate::error::OUTLIVES_BUFFERS;
use crate::order::{Access, BufferAccess, NO_READS, Tracked, TrackedMut, Tracker, track};
use crate::storage::{Storage, StorageMut};
use crate::sys::{CU_DEVICE_CPU, CUmemLocation, CUmemLocationType};
use crate::{
    Buffer, Error, Feature, Location, MemoryKind, Method, Policy, Result, Route, Stream, View,
    ViewMut, trace,
};

impl Stream {
    /// Moves each range of managed memory to its location, ahead of its use. It needs
    /// [`Feature::PrefetchBatch`].
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let table = device.alloc_managed::<u8>(8192)?;
    /// let ranges = [(table.view(..4096)?, Location::Device(0)), (table.view(4096..)?, Location::Host)];
    /// assert_eq!(stream.prefetch(&ranges)?.calls(), 1);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::WrongMemoryKind`], [`Error::TooLarge`], [`Error::PartlySubmitted`], and those of
    /// [every copy](Buffer). [`Error::Unsupported`] names a device without concurrent managed access:
    /// a batch needs that of every device, and the fallback only of the devices that it names.
    #[doc(alias = "cuMemPrefetchBatchAsync", alias = "cuMemPrefetchAsync")]
    pub fn prefetch<T: Pod>(&self, ranges: &[(View<'_, T>, Location)]) -> Result<Route> {
        let list = Ranges::new(self, ranges.iter().map(|(view, to)| (view, Some(*to))))?;
        let access = &mut BufferAccess::<_, Tracker> { reads: ranges, writes: &mut [] };
        list.submit(self, access, Action::Prefetch)
    }

    /// Tells the driver that the contents of these ranges of managed memory are no longer needed,
    /// so that it need not migrate or keep them. It needs [`Feature::Discard`], under every policy.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut scratch = [device.alloc_managed::<u8>(4096)?];
    /// // SAFETY: all of it is written before it is read again.
    /// unsafe { stream.discard(&mut scratch) }?;
    /// scratch[0].fill(1, &stream)?;
    /// assert_eq!(scratch[0].as_slice()?, [1; 4096]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`prefetch`](Self::prefetch).
    ///
    /// # Safety
    ///
    /// Discarded bytes are indeterminate, and may differ from one read to the next. Until a copy or
    /// a kernel has overwritten them, nothing may read them, and no slice may be taken of their
    /// buffer.
    #[doc(alias = "cuMemDiscardBatchAsync")]
    pub unsafe fn discard<T: Pod>(
        &self,
        ranges: &mut [Buffer<T, impl StorageMut>],
    ) -> Result<Route> {
        let list = Ranges::new(self, ranges.iter().map(|view| (view, None)))?;
        list.submit(self, &mut BufferAccess { reads: NO_READS, writes: ranges }, Action::Discard)
    }

    /// Discards each range, then prefetches it, which moves no bytes. It needs
    /// [`Feature::PrefetchBatch`]; its fallback only prefetches.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut scratch = device.alloc_managed::<u8>(4096)?;
    /// // SAFETY: all of it is written before it is read again.
    /// unsafe { stream.discard_and_prefetch(&mut [(scratch.view_mut(..)?, Location::Device(0))]) }?;
    /// scratch.fill(1, &stream)?;
    /// assert_eq!(scratch.as_slice()?, [1; 4096]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`prefetch`](Self::prefetch).
    ///
    /// # Safety
    ///
    /// As for [`discard`](Self::discard).
    #[doc(alias = "cuMemDiscardAndPrefetchBatchAsync")]
    pub unsafe fn discard_and_prefetch<T: Pod>(
        &self,
        ranges: &mut [(ViewMut<'_, T>, Location)],
    ) -> Result<Route> {
        let list = Ranges::new(self, ranges.iter().map(|(view, to)| (view, Some(*to))))?;
        let access = &mut BufferAccess { reads: NO_READS, writes: ranges };
        list.submit(self, access, Action::DiscardAndPrefetch)
    }
}

impl<B: Tracked> Tracked for (B, Location) {
    fn tracker(&self) -> &Tracker {
        self.0.tracker()
    }
}

impl<B: TrackedMut> TrackedMut for (B, Location) {
    fn tracker_mut(&mut self) -> &mut Tracker {
        self.0.tracker_mut()
    }
}

#[derive(Clone, Copy)]
enum Action {
    Prefetch,
    Discard,
    DiscardAndPrefetch,
}

/// The ranges that are not empty, in the arrays that the driver takes.
#[derive(Default)]
struct Ranges {
    addresses: Vec<u64>,
    sizes: Vec<usize>,
    locations: Vec<CUmemLocation>,
    /// The caller's entry behind each range.
    indices: Vec<usize>,
    entries: usize,
}

impl Ranges {
    fn new<'a, T: Pod, S: Storage + 'a>(
        stream: &Stream,
        ranges: impl ExactSizeIterator<Item = (&'a Buffer<T, S>, Option<Location>)>,
    ) -> Result<Self> {
        check_limit("entries", ranges.len())?;
        let mut list = Self { entries: ranges.len(), ..Self::default() };
        for (entry, (view, location)) in ranges.enumerate() {
            let (expected, found) = (MemoryKind::Managed, view.kind());
            if found != expected {
                return Err(Error::WrongMemoryKind { entry, expected, found });
            }
            if let Some(Location::Device(ordinal)) = location {
                stream.device().require_concurrent_managed_access(ordinal)?;
            }
            let location = raw_location(location);
            if !view.is_empty() {
                list.addresses.push(view.address_of(0));
                list.sizes.push(view.byte_len());
                list.locations.push(location);
                list.indices.push(entry);
            }
        }
        Ok(list)
    }

    /// `access` must cover the buffers that the list was made from.
    fn submit(&self, on: &Stream, access: &mut dyn Access, action: Action) -> Result<Route> {
        let bytes = self.sizes.iter().sum();
        trace::copy(self.entries, || Ok(self.send(on, access, action)?.of_bytes(bytes)))
    }

    fn send(&self, on: &Stream, access: &mut dyn Access, action: Action) -> Result<Route> {
        let active = &on.enter()?;
        active.refuse_capture(OUTLIVES_BUFFERS)?;
        let is_discard = matches!(action, Action::Discard);
        let feature = if is_discard { Feature::Discard } else { Feature::PrefetchBatch };
        let (device, found) = (on.device(), QueueTarget::of(on).routing_facts(active)?);
        let mut method = driver_method(feature, found.policy, found.driver, found.stream)?;
        if method == Method::Batch {
            let may_fall_back = found.policy != Policy::Native && feature.has_fallback();
            let require = |ordinal| device.require_concurrent_managed_access(ordinal);
            match (0..found.device_count).try_for_each(require) {
                Err(Error::Unsupported { .. }) if may_fall_back => method = Method::Plain,
                result => result?,
            }
        }
        let (driver, stream) = (active.driver(), active.raw());
        access.require_driver(driver)?;
        if self.sizes.is_empty() {
            return Ok(Route::NOTHING);
        }
        let is_weakened = method == Method::Plain && found.policy != Policy::Plain;
        trace::fallback(|| {
            is_weakened.then_some("the driver, the stream or a device lacks batched prefetches")
        });
        // Each range is a run of its own.
        let starts: Vec<usize> = (0..self.sizes.len()).collect();
        let send = |part: &mut dyn Iterator<Item = usize>| {
            let first = part.next().expect("a call has a range");
            let (count, starts) = (1 + part.count(), input(&starts));
            let (address, size, location) =
                (self.addresses[first], self.sizes[first], self.locations[first]);
            let (addresses, sizes) = (input(&self.addresses[first..]), input(&self.sizes[first..]));
            let locations = input(&self.locations[first..]);
            // SAFETY: each array holds `count` values, and `track` keeps the ranges alive.
            unsafe {
                match (method, action) {
                    (Method::Plain, _) if driver.functions().cuMemPrefetchAsync_v2.is_some() => {
                        call!(driver, cuMemPrefetchAsync_v2(address, size, location, 0, stream))
                    }
                    (Method::Plain, _) => {
                        // Before CUDA 12.2, a prefetch cannot name a NUMA node.
                        let on_device =
                            location.type_ == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
                        let device = if on_device { location.id } else { CU_DEVICE_CPU };
                        call!(driver, cuMemPrefetchAsync(address, size, device, stream))
                    }
                    (_, Action::Prefetch) => call!(
                        driver,
                        cuMemPrefetchBatchAsync(
                            addresses, sizes, count, locations, starts, count, 0, stream
                        )
                    ),
                    (_, Action::Discard) => {
                        call!(driver, cuMemDiscardBatchAsync(addresses, sizes, count, 0, stream))
                    }
                    (_, Action::DiscardAndPrefetch) => call!(
                        driver,
                        cuMemDiscardAndPrefetchBatchAsync(
                            addresses, sizes, count, locations, starts, count, 0, stream
                        )
                    ),
                }
            }
        };
        let calls = Executor::new(active, on);
        let ranges = self.indices.iter().copied().zip(0..);
        track(active, access, || calls.in_calls(method, ranges, self.entries, send, |_, _| []))
    }
}
