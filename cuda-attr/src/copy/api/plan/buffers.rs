//! Plans of copies between buffers.

#![allow(unsafe_code)]

use std::{fmt, ptr, slice};

use bytemuck::Pod;

use super::stored::{SIDES, Stored};
use crate::copy::check::{Blocks, Checked, Extent, Placement, Shape, Strided};
use crate::copy::queue::Target;
use crate::copy::with_buffers::{placement_of, submit_among};
use crate::memory::byte_len;
use crate::storage::{Storage, StorageMut};
use crate::stream::{Buffers, Tracked};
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
/// let (mut host, mut gpu) = ([device.alloc_pinned::<u8>(4)?], [device.alloc::<u8>(4)?]);
/// let swap = Plan::blocks(&host[0], &gpu[0], 2, &[(0, 1), (1, 0)], &stream, CopyAttributes::new())?;
/// for (input, output) in [(b"abcd", b"cdab"), (b"1234", b"3412")] {
///     host[0].as_mut_slice()?.copy_from_slice(input);
///     swap.submit(&host, &mut gpu, &stream)?;
///     assert_eq!(gpu[0].to_vec(&stream)?, output);
/// }
/// # Ok::<(), cuda_attr::Error>(())
/// ```
pub struct Plan {
    stored: Stored,
    /// The size in bytes and the kind of each source, and of each destination.
    buffers: [Vec<(usize, MemoryKind)>; 2],
    /// Whether no entry reads what one writes, even if both sides are the same buffers.
    is_within: bool,
}

fn describe<T: Pod>(buffer: &Buffer<T, impl Storage>) -> (usize, MemoryKind) {
    (buffer.byte_len(), buffer.kind())
}

fn are_same<T: Pod>(these: &[Buffer<T, impl Storage>], those: &[Buffer<T, impl Storage>]) -> bool {
    these.len() == those.len()
        && these.iter().zip(those).all(|(a, b)| {
            ptr::eq(a.tracker(), b.tracker())
                && (a.address_of(0), a.len()) == (b.address_of(0), b.len())
        })
}

impl Plan {
    /// Plans [`Buffer::copy_blocks_to`].
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let (text, mut gpu) = ([device.register(b"aabb".to_vec())?], [device.alloc::<u8>(2)?]);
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
        attributes: CopyAttributes,
    ) -> Result<Self> {
        let counts = [source.len(), destination.len()].map(|len| len / block_len.max(1));
        let check = |within| {
            Blocks::check(byte_len::<T>(block_len)?, pairs, counts, within).map(Shape::Blocks)
        };
        let (sources, destinations) = (slice::from_ref(source), slice::from_ref(destination));
        Self::new(sources, destinations, check, (Feature::CopyBatch, attributes), queue.target())
    }

    /// Plans [`Buffer::copy_strided_batch_to`].
    ///
    /// ```
    /// # use cuda_attr::{CopyAttributes, Driver, Layout, Plan};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let (mut grid, layout) = ([device.alloc::<u8>(4)?], Layout::contiguous(&[2, 2])?);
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
        attributes: CopyAttributes,
    ) -> Result<Self> {
        let extents = [source.len(), destination.len()].map(|len| Extent { start: 0, len });
        let check =
            |within| Strided::check(pairs, extents, size_of::<T>(), within).map(Shape::Strided);
        let (sources, destinations) = (slice::from_ref(source), slice::from_ref(destination));
        Self::new(sources, destinations, check, (Feature::Copy3dBatch, attributes), queue.target())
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
        let check = |within| batch.take_list(sources, destinations, within).map(Shape::List);
        Self::new(
            sources,
            destinations,
            check,
            (Feature::CopyBatch, CopyAttributes::new()),
            queue.target(),
        )
    }

    fn new<'a, T: Pod>(
        sources: &[Buffer<T, impl Storage>],
        destinations: &[Buffer<T, impl Storage>],
        check: impl FnOnce(bool) -> Result<Shape<'a>>,
        (feature, attributes): (Feature, CopyAttributes),
        target: Target<'_>,
    ) -> Result<Self> {
        let (is_within, device) = (are_same(sources, destinations), target.stream.device());
        let placement =
            [Placement::of_all(sources, device), Placement::of_all(destinations, device)];
        let checked = Checked::new(check(is_within)?, placement, feature, attributes);
        let stored = Stored::new(checked, [sources.len(), destinations.len()], target)?;
        let buffers =
            [sources.iter().map(describe).collect(), destinations.iter().map(describe).collect()];
        Ok(Self { stored, buffers, is_within })
    }

    /// Enqueues the copy. A plan of blocks or layouts has one buffer on each side.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let (host, mut gpu) = ([device.alloc_pinned::<u8>(4)?], [device.alloc::<u8>(4)?]);
    /// let plan = Plan::blocks(&host[0], &gpu[0], 2, &[(1, 0)], &stream, CopyAttributes::new())?;
    /// assert!(plan.submit(&[device.alloc_pinned(4)?], &mut gpu, &stream).is_ok());
    /// assert!(plan.submit(&[device.alloc_pinned(3)?], &mut gpu, &stream).is_err());
    /// # Ok::<(), Error>(())
    /// ```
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
        self.check(0, sources)?;
        self.send(Buffers { reads: sources, writes: destinations }, queue.target())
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
                what: "being a source too",
            });
        }
        self.send(Buffers { reads: &[] as &[Buffer<T, S>], writes: buffers }, queue.target())
    }

    fn check<T: Pod>(&self, side: usize, buffers: &[Buffer<T, impl Storage>]) -> Result<()> {
        let (planned, side) = (&self.buffers[side], SIDES[side]);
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
                let what = if planned.0 == found.0 { "its kind" } else { "its length" };
                return Err(Error::UnlikePlan { side, buffer, what });
            }
        }
        Ok(())
    }

    /// The sources must have been checked.
    fn send<T: Pod>(
        &self,
        buffers: Buffers<'_, Buffer<T, impl Storage>, Buffer<T, impl StorageMut>>,
        target: Target<'_>,
    ) -> Result<Route> {
        self.check(1, buffers.writes)?;
        let mut placement = placement_of(&buffers, target);
        if self.buffers[0].is_empty() {
            placement[0] = self.stored.checked.placement[0];
        }
        self.stored.with_table(placement, target, |table| {
            // SAFETY: the copy was checked for buffers just like these.
            unsafe { submit_among(&self.stored.checked, buffers, table, target) }
        })
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("entries", &self.stored.checked.shape.entries())
            .finish_non_exhaustive()
    }
}
