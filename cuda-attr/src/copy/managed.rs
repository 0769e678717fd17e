//! Moving and discarding managed memory.

use bytemuck::Pod;

use super::dispatch::Dispatch;
use super::queue::Sealed;
use super::send::input;
use super::work::check_limit;
use crate::device::raw_location;
use crate::driver::call;
use crate::storage::{Storage, StorageMut};
use crate::stream::{NOTHING, Tracked, TrackedMut, Tracker, track};
use crate::sys::{CU_DEVICE_CPU, CUmemLocation, CUmemLocationType};
use crate::{
    Buffer, Error, Feature, Location, MemoryKind, Method, Result, Route, Stream, View, ViewMut,
};

impl Stream {
    /// Moves each range of managed memory to its location, ahead of its use. It needs
    /// [`Feature::PrefetchBatch`].
    ///
    /// # Errors
    ///
    /// [`Error::WrongMemoryKind`], [`Error::TooLarge`], [`Error::PartlySubmitted`], and those of
    /// [every copy](Buffer). [`Error::Unsupported`] names a device without concurrent managed access:
    /// a batch needs that of every device, and the fallback only of the devices that it names.
    #[doc(alias = "cuMemPrefetchBatchAsync", alias = "cuMemPrefetchAsync")]
    pub fn prefetch<T: Pod>(&self, ranges: &[(View<'_, T>, Location)]) -> Result<Route> {
        let dispatch = open(self, Feature::PrefetchBatch)?;
        let list = Ranges::new(&dispatch, ranges.iter().map(|(view, to)| (view, Some(*to))))?;
        list.submit(&dispatch, ranges, &mut [] as &mut [Tracker], Action::Prefetch)
    }

    /// Tells the driver that the contents of these ranges of managed memory are no longer needed,
    /// so that it need not migrate or keep them. It needs [`Feature::Discard`], under every policy.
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
        let dispatch = open(self, Feature::Discard)?;
        let list = Ranges::new(&dispatch, ranges.iter().map(|view| (view, None)))?;
        list.submit(&dispatch, NOTHING, ranges, Action::Discard)
    }

    /// Discards each range, then prefetches it, which moves no bytes. It needs
    /// [`Feature::PrefetchBatch`]; its fallback only prefetches.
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
        let dispatch = open(self, Feature::PrefetchBatch)?;
        let list = Ranges::new(&dispatch, ranges.iter().map(|(view, to)| (view, Some(*to))))?;
        list.submit(&dispatch, NOTHING, ranges, Action::DiscardAndPrefetch)
    }
}

fn open(stream: &Stream, feature: Feature) -> Result<Dispatch<'_>> {
    let (mut dispatch, device) = (Dispatch::open(stream.target(), feature)?, stream.device());
    if dispatch.method != Method::Plain {
        let may_fall_back = stream.policy() != crate::Policy::Native && feature.has_fallback();
        match (0..device.device_count())
            .try_for_each(|it| device.require_concurrent_managed_access(it))
        {
            Err(Error::Unsupported { .. }) if may_fall_back => dispatch.method = Method::Plain,
            result => result?,
        }
    }
    Ok(dispatch)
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
    origins: Vec<usize>,
    entries: usize,
}

impl Ranges {
    fn new<'a, T: Pod, S: Storage + 'a>(
        dispatch: &Dispatch<'_>,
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
                dispatch.lane.device.require_concurrent_managed_access(ordinal)?;
            }
            let location = raw_location(location);
            if !view.is_empty() {
                list.addresses.push(view.address_of(0));
                list.sizes.push(view.byte_len());
                list.locations.push(location);
                list.origins.push(entry);
            }
        }
        Ok(list)
    }

    /// `reads` and `writes` must be the buffers that the list was made from.
    fn submit(
        &self,
        dispatch: &Dispatch<'_>,
        reads: &[impl Tracked],
        writes: &mut [impl TrackedMut],
        action: Action,
    ) -> Result<Route> {
        if self.sizes.is_empty() {
            return dispatch.nothing(reads, writes);
        }
        let (driver, stream) = (dispatch.lane.driver(), dispatch.lane.raw());
        // Each range is a run of its own.
        let starts: Vec<usize> = (0..self.sizes.len()).collect();
        let send = |part: std::ops::Range<usize>| {
            let (first, count, starts) = (part.start, part.len(), input(&starts));
            let (address, size, location) =
                (self.addresses[first], self.sizes[first], self.locations[first]);
            let (addresses, sizes) = (input(&self.addresses[first..]), input(&self.sizes[first..]));
            let locations = input(&self.locations[first..]);
            // SAFETY: each array holds `count` values, and `track` keeps the ranges alive.
            unsafe {
                match (dispatch.method, action) {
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
        let sender = dispatch.sender(dispatch.method);
        track(&dispatch.lane, reads, writes, || {
            sender.in_calls(self.sizes.len(), self.entries, |index| self.origins[index], send)
        })
    }
}
