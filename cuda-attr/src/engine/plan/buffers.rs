//! Plans of copies between buffers.

#![allow(unsafe_code)]

use std::{fmt, ptr, slice};

use bytemuck::Pod;

use super::stored::StoredCopy;
use crate::copy::check::ValidatedCopy;
use crate::copy::{Endpoint, Pattern, QueueTarget, Sides};
use crate::kinds::SOURCE;
use crate::memory::Encoding;
use crate::order::{Access, Tracked};
use crate::storage::{Storage, StorageMut};
use crate::{
    Batch, Buffer, CopyAttributes, Error, Feature, Layout, MemoryKind, Queue, Result, Route, Side,
};

/// A copy that is checked once, and submitted any number of times, on any buffers of the same lengths
/// and kinds. Each submission is ordered like any copy.
///
/// Made and submitted through a mover, it keeps its entries on the device, and takes one launch and
/// no work for each entry. Making it then waits for that upload alone, and dropping it waits for its
/// launches. On a plain stream it takes the driver's calls.
///
/// Give the same buffers as the sources and the destinations to plan a copy within them.
///
/// ```
/// # use cuda_attr::{CopyAttributes, Driver, Plan};
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let mut host = [device.alloc_pinned::<u8>(4)?];
/// let mut gpu = [device.alloc::<u8>(4)?];
/// let swap = Plan::blocks(&host[0], &gpu[0], 2, &[(0, 1), (1, 0)], &stream, CopyAttributes::new())?;
/// for (input, output) in [(b"abcd", b"cdab"), (b"1234", b"3412")] {
///     host[0].as_mut_slice()?.copy_from_slice(input);
///     swap.submit(&host, &mut gpu, &stream)?;
///     assert_eq!(gpu[0].to_vec(&stream)?, output);
/// }
/// # Ok::<(), cuda_attr::Error>(())
/// ```
pub struct Plan {
    stored: StoredCopy,
    /// The sources, and the destinations.
    buffers: [Vec<Planned>; 2],
    /// Whether no entry reads what one writes, even if both sides are the same buffers.
    is_within: bool,
}

/// What a buffer must be like.
#[derive(PartialEq)]
struct Planned {
    bytes: usize,
    kind: MemoryKind,
    encoding: Option<Encoding>,
}

fn describe<T: Pod>(buffer: &Buffer<T, impl Storage>) -> Planned {
    Planned { bytes: buffer.byte_len(), kind: buffer.kind(), encoding: buffer.encoding() }
}

fn are_same<T: Pod>(these: &[Buffer<T, impl Storage>], those: &[Buffer<T, impl Storage>]) -> bool {
    these.len() == those.len()
        && these.iter().zip(those).all(|(a, b)| {
            ptr::eq(a.tracker(), b.tracker())
                && (a.address_of(0), a.len(), a.encoding())
                    == (b.address_of(0), b.len(), b.encoding())
        })
}

impl Plan {
    /// Plans [`Buffer::copy_blocks_to`].
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let text = [device.register(b"aabb".to_vec())?];
    /// let mut gpu = [device.alloc::<u8>(2)?];
    /// let plan = Plan::blocks(&text[0], &gpu[0], 2, &[(1, 0)], &stream, CopyAttributes::new())?;
    /// plan.submit(&text, &mut gpu, &stream)?;
    /// assert_eq!(gpu[0].to_vec(&stream)?, b"bb");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of that copy's input, [`Error::OutOfMemory`] or [`Error::Driver`].
    pub fn blocks<T: Pod>(
        source: &Buffer<T, impl Storage>,
        destination: &Buffer<T, impl Storage>,
        block_len: usize,
        pairs: &[(usize, usize)],
        queue: &impl Queue,
        attributes: impl Into<CopyAttributes>,
    ) -> Result<Self> {
        let pattern = Pattern::Blocks { block_len, pairs };
        Self::of_pattern(
            source,
            destination,
            pattern,
            Feature::CopyBatch,
            attributes.into(),
            queue.target(),
        )
    }

    /// Plans [`Buffer::copy_strided_batch_to`].
    ///
    /// ```
    /// # use cuda_attr::{CopyAttributes, Driver, Layout, Plan};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut grid = [device.alloc::<u8>(4)?];
    /// let layout = Layout::contiguous(&[2, 2])?;
    /// grid[0].copy_from_slice(b"abcd", &stream)?;
    /// let columns = [(layout.index(1, 0)?, layout.index(1, 1)?)];
    /// let plan = Plan::strided(&grid[0], &grid[0], &columns, &stream, CopyAttributes::new())?;
    /// plan.submit_within(&mut grid, &stream)?;
    /// assert_eq!(grid[0].to_vec(&stream)?, b"aacc");
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`blocks`](Self::blocks).
    pub fn strided<T: Pod>(
        source: &Buffer<T, impl Storage>,
        destination: &Buffer<T, impl Storage>,
        pairs: &[(Layout, Layout)],
        queue: &impl Queue,
        attributes: impl Into<CopyAttributes>,
    ) -> Result<Self> {
        let pattern = Pattern::Layouts(pairs);
        Self::of_pattern(
            source,
            destination,
            pattern,
            Feature::Copy3dBatch,
            attributes.into(),
            queue.target(),
        )
    }

    /// Plans [`Batch::submit`], with the entries that the batch has now.
    ///
    /// ```
    /// # use cuda_attr::{Batch, CopyAttributes, Driver, Plan};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// # let (host, mut gpu) = ([device.alloc_pinned::<u8>(4)?], [device.alloc::<u8>(4)?]);
    /// let mut batch = Batch::new();
    /// batch.push((0, 0), (0, 2), 2, CopyAttributes::new())?;
    /// let plan = Plan::batch(&mut batch, &host, &gpu, &stream)?;
    /// assert_eq!(plan.submit(&host, &mut gpu, &stream)?.calls(), 1);
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`blocks`](Self::blocks).
    pub fn batch<T: Pod>(
        batch: &mut Batch,
        sources: &[Buffer<T, impl Storage>],
        destinations: &[Buffer<T, impl Storage>],
        queue: &impl Queue,
    ) -> Result<Self> {
        Self::new(sources, destinations, queue.target(), |_, within| {
            batch.check(sources, destinations, within)
        })
    }

    fn of_pattern<T: Pod>(
        source: &Buffer<T, impl Storage>,
        destination: &Buffer<T, impl Storage>,
        pattern: Pattern<'_>,
        feature: Feature,
        attributes: CopyAttributes,
        target: QueueTarget<'_>,
    ) -> Result<Self> {
        Self::new(
            slice::from_ref(source),
            slice::from_ref(destination),
            target,
            |endpoints, within| {
                Ok(ValidatedCopy::new(
                    pattern.check(endpoints, endpoints[SOURCE].element_bytes::<T>(), within)?,
                    feature,
                    attributes,
                ))
            },
        )
    }

    /// `check` is told whether the sources are the destinations.
    fn new<'a, T: Pod>(
        sources: &[Buffer<T, impl Storage>],
        destinations: &[Buffer<T, impl Storage>],
        target: QueueTarget<'_>,
        check: impl FnOnce(&[Endpoint<'_>; 2], bool) -> Result<ValidatedCopy<'a>>,
    ) -> Result<Self> {
        destinations.iter().try_for_each(Buffer::require_plain)?;
        let (is_within, device) = (are_same(sources, destinations), target.device());
        let endpoints =
            [Endpoint::of_buffers(sources, device)?, Endpoint::of_buffers(destinations, device)?];
        let stored = StoredCopy::new(&check(&endpoints, is_within)?, &endpoints, target)?;
        let buffers =
            [sources.iter().map(describe).collect(), destinations.iter().map(describe).collect()];
        Ok(Self { stored, buffers, is_within })
    }

    /// Enqueues the copy. A plan of blocks or layouts has one buffer on each side.
    ///
    /// # Errors
    ///
    /// [`Error::CountMismatch`], [`Error::UnlikePlan`], [`Error::PartlySubmitted`], and those of
    /// [every copy](Buffer).
    pub fn submit<T: Pod>(
        &self,
        sources: &[Buffer<T, impl Storage>],
        destinations: &mut [Buffer<T, impl StorageMut>],
        queue: &impl Queue,
    ) -> Result<Route> {
        self.check(Side::Source, sources)?;
        self.check(Side::Destination, destinations)?;
        let target = queue.target();
        let sides = Sides::between_all(sources, destinations, target.device())?;
        // SAFETY: `check` has found the buffers of both sides to be like the planned ones.
        unsafe { self.send(sides, target) }
    }

    /// Enqueues a copy that was planned within one set of buffers.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut text = [device.register(b"aabb".to_vec())?];
    /// let plan = Plan::blocks(&text[0], &text[0], 2, &[(1, 0)], &stream, CopyAttributes::new())?;
    /// plan.submit_within(&mut text, &stream)?;
    /// assert_eq!(text[0].as_slice()?, b"bbbb");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`submit`](Self::submit).
    pub fn submit_within<T: Pod, S: StorageMut>(
        &self,
        buffers: &mut [Buffer<T, S>],
        queue: &impl Queue,
    ) -> Result<Route> {
        if !self.is_within {
            return Err(Error::UnlikePlan {
                side: Side::Destination,
                buffer: 0,
                what: "being a source too; a plan for separate buffers takes `submit`",
            });
        }
        self.check(Side::Destination, buffers)?;
        // SAFETY: these buffers are like the planned ones, which were both sides too.
        unsafe { self.send(Sides::within_all(buffers, queue.target().device())?, queue.target()) }
    }

    fn check<T: Pod>(&self, side: Side, buffers: &[Buffer<T, impl Storage>]) -> Result<()> {
        let planned = &self.buffers[side as usize];
        if planned.len() != buffers.len() {
            return Err(Error::CountMismatch {
                what: "buffers",
                expected: planned.len(),
                found: buffers.len(),
            });
        }
        for (buffer, (planned, found)) in
            planned.iter().zip(buffers.iter().map(describe)).enumerate()
        {
            if *planned != found {
                let what = if planned.encoding != found.encoding {
                    "its conversion"
                } else if planned.bytes == found.bytes {
                    "its kind"
                } else {
                    "its length"
                };
                return Err(Error::UnlikePlan { side, buffer, what });
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The buffers of the sides must be like the planned ones.
    unsafe fn send(&self, sides: Sides<'_, impl Access>, target: QueueTarget<'_>) -> Result<Route> {
        self.stored.check_placement(sides.endpoints())?;
        // SAFETY: the copy was checked for buffers just like these.
        self.stored.with_entries(target, |entries| unsafe {
            sides.submit_with(&self.stored.validated, entries, target).map(|(route, _)| route)
        })
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("entries", &self.stored.validated.shape.entries())
            .finish_non_exhaustive()
    }
}
