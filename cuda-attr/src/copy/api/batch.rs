//! Reusable batches across many buffers.

#![allow(unsafe_code)]

use std::{fmt, mem};

use bytemuck::Pod;

use crate::copy::Sides;
use crate::copy::check::{Entry, Interval, List, Position, Shape, ValidatedCopy};
use crate::copy::check::{check_fits, check_limit, merge_adjacent};
use crate::error::require_at_most;
use crate::order::Access;
use crate::scratch::{Scratch, make_room};
use crate::storage::{Storage, StorageMut};
use crate::{Buffer, CopyAttributes, Error, Feature, Queue, Result, Route, Side};

/// A list of copies between many buffers, each with attributes of its own, sent as one batch.
///
/// Entries name buffers by their position in the lists given to [`submit`](Self::submit), so a
/// batch borrows nothing in between. Once it has grown, filling it again allocates nothing, and nor
/// does submitting up to 2^18 entries.
///
/// ```
/// # use cuda_attr::{Batch, CopyAttributes, Driver};
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let host = device.alloc_pinned::<f32>(64)?;
/// let weights = device.alloc::<f32>(64)?;
/// let mut layers = [device.alloc::<f32>(32)?, device.alloc::<f32>(32)?];
///
/// let mut batch = Batch::new();
/// batch.push((0, 8), (1, 0), 16, CopyAttributes::new())?; // host[8..24] to layers[1][..16]
/// batch.push((1, 0), (0, 0), 32, CopyAttributes::new())?; // weights[..32] to layers[0]
/// let route = batch.submit(&[host.view(..)?, weights.view(..)?], &mut layers, &stream)?;
/// assert_eq!((route.calls(), route.bytes()), (1, 48 * 4));
/// # Ok::<(), cuda_attr::Error>(())
/// ```
#[doc(alias = "cuMemcpyBatchAsync")]
#[derive(Default)]
pub struct Batch {
    entries: Vec<Entry>,
    runs: Vec<Run>,
    /// Working memory, kept here because a batch can be larger than a thread keeps.
    list: List,
    sorted: Scratch<Interval>,
}

/// Consecutive entries with equal attributes.
#[derive(Clone, Copy)]
struct Run {
    attributes: CopyAttributes,
    /// The index just past the last.
    end: usize,
}

/// One copy of a [`Batch`]. Offsets and the length count elements.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let text = [device.register(b"abc".to_vec())?];
/// let mut out = [device.alloc::<u8>(2)?];
/// let entry = BatchEntry { source: 0, source_offset: 1, destination: 0, destination_offset: 0, len: 2 };
/// let mut batch = Batch::new();
/// batch.push_entry(entry, CopyAttributes::new())?;
/// batch.submit(&text, &mut out, &stream)?;
/// assert_eq!(out[0].to_vec(&stream)?, b"bc");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BatchEntry {
    /// The index of the buffer to read.
    pub source: usize,
    /// Where to start reading.
    pub source_offset: usize,
    /// The index of the buffer to write.
    pub destination: usize,
    /// Where to start writing.
    pub destination_offset: usize,
    /// How much to copy.
    pub len: usize,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a copy of `len` elements. `from` and `to` are each a buffer's index and an offset in
    /// it.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] if the batch has 2^24 entries already, or [`Error::OutOfMemory`].
    #[inline(always)]
    pub fn push(
        &mut self,
        from: (usize, usize),
        to: (usize, usize),
        len: usize,
        attributes: impl Into<CopyAttributes>,
    ) -> Result<()> {
        let attributes = attributes.into();
        let count = self.entries.len() + 1;
        check_limit("entries", count)?;
        make_room(&mut self.entries, 1)?;
        match self.runs.last_mut() {
            Some(last) if last.attributes == attributes => last.end = count,
            _ => make_room(&mut self.runs, 1)
                .map(|()| self.runs.push(Run { attributes, end: count }))?,
        }
        let [from, to] = [from, to].map(|(buffer, offset)| Position { buffer, offset });
        self.entries.push(Entry { from, to, len });
        Ok(())
    }

    /// Like [`push`](Self::push), with a name for each number.
    ///
    /// ```
    /// # use cuda_attr::{Batch, BatchEntry, CopyAttributes, Driver};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut buffers = [device.alloc::<u8>(4)?, device.alloc::<u8>(4)?];
    /// buffers[0].copy_from_slice(b"abcd", &stream)?;
    /// let mut batch = Batch::new();
    /// let entry = BatchEntry { source: 0, source_offset: 2, destination: 1, destination_offset: 0, len: 2 };
    /// batch.push_entry(entry, CopyAttributes::new())?;
    /// batch.submit_within(&mut buffers, &stream)?;
    /// assert_eq!(buffers[1].to_vec(&stream)?, b"cd\0\0");
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`push`](Self::push).
    #[inline]
    pub fn push_entry(
        &mut self,
        entry: BatchEntry,
        attributes: impl Into<CopyAttributes>,
    ) -> Result<()> {
        let from = (entry.source, entry.source_offset);
        let to = (entry.destination, entry.destination_offset);
        self.push(from, to, entry.len, attributes)
    }

    /// Removes every entry, and keeps the memory.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.runs.clear();
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Checks every entry, then enqueues them all. It needs [`Feature::CopyBatch`].
    ///
    /// To mix kinds of memory in one list, pass [views](Buffer::view); to mix element types,
    /// [bytes](Buffer::as_bytes). Consecutive entries that are adjacent on both sides are merged.
    /// With a lent slice in either list, each entry takes a plain call. The entries stay in the
    /// batch.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let words = [device.register(b"ab".to_vec())?, device.register(b"cd".to_vec())?];
    /// let mut joined = [device.alloc::<u8>(4)?];
    /// let mut batch = Batch::new();
    /// batch.push((0, 0), (0, 2), 2, CopyAttributes::new())?;
    /// batch.push((1, 0), (0, 0), 2, CopyAttributes::new())?;
    /// batch.submit(&words, &mut joined, &stream)?;
    /// assert_eq!(joined[0].to_vec(&stream)?, b"cdab");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchBuffer`], [`Error::OutOfRange`], [`Error::Overlap`],
    /// [`Error::PartlySubmitted`], and those of [every copy](Buffer).
    pub fn submit<T: Pod>(
        &mut self,
        sources: &[Buffer<T, impl Storage>],
        destinations: &mut [Buffer<T, impl StorageMut>],
        queue: &impl Queue,
    ) -> Result<Route> {
        let validated = self.check(sources, destinations, false)?;
        let sides = Sides::between_all(sources, destinations, queue.target().device())?;
        // SAFETY: `check` has validated every entry against these buffers.
        unsafe { self.send(validated, sides, queue) }
    }

    /// Like [`submit`](Self::submit), where `buffers` are both the sources and the destinations. The
    /// entries have no order, so none may read what one writes.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut text = [device.register(b"ab..".to_vec())?];
    /// let mut batch = Batch::new();
    /// batch.push((0, 0), (0, 2), 2, CopyAttributes::new())?;
    /// batch.submit_within(&mut text, &stream)?;
    /// assert_eq!(text[0].as_slice()?, b"abab");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`submit`](Self::submit).
    pub fn submit_within<T: Pod, S: StorageMut>(
        &mut self,
        buffers: &mut [Buffer<T, S>],
        queue: &impl Queue,
    ) -> Result<Route> {
        let validated = self.check(buffers, buffers, true)?;
        let sides = Sides::within_all(buffers, queue.target().device())?;
        // SAFETY: `check` has validated every entry against these buffers, as both sides.
        unsafe { self.send(validated, sides, queue) }
    }

    /// # Safety
    ///
    /// The copy must have been checked for these sides.
    unsafe fn send(
        &mut self,
        validated: ValidatedCopy<'_>,
        sides: Sides<'_, impl Access>,
        queue: &dyn Queue,
    ) -> Result<Route> {
        // SAFETY: the caller has validated the copy for these sides.
        let route = unsafe { sides.submit(&validated, queue) };
        // The list's memory serves the next call.
        if let Shape::List(list) = validated.shape {
            self.list = list;
        }
        route
    }

    /// The result takes the batch's working memory.
    pub(crate) fn check<T: Pod>(
        &mut self,
        sources: &[Buffer<T, impl Storage>],
        destinations: &[Buffer<T, impl Storage>],
        within: bool,
    ) -> Result<ValidatedCopy<'static>> {
        let Self { entries, runs, list, sorted } = self;
        require_at_most("buffers", sources.len().max(destinations.len()), u32::MAX as usize)?;
        let check_bounds = |index, entry: &Entry| {
            check_bounds(sources, Side::Source, index, entry.from, entry.len)?;
            check_bounds(destinations, Side::Destination, index, entry.to, entry.len)
        };
        let may_merge = |entry: &Entry| {
            sources.get(entry.from.buffer).is_some_and(Buffer::is_one_allocation)
                && destinations.get(entry.to.buffer).is_some_and(Buffer::is_one_allocation)
        };
        let size = sources.first().map_or(size_of::<T>(), Buffer::element_bytes);
        let in_bytes = |Entry { from, to, len }| {
            let [from, to] =
                [from, to].map(|at: Position| Position { offset: at.offset * size, ..at });
            Entry { from, to, len: len * size }
        };

        list.reset(entries.len())?;
        let mut start = 0;
        for &Run { attributes, end } in runs.iter() {
            list.set_attributes(attributes)?;
            let indices = mem::replace(&mut start, end)..end;
            for (mut indices, merged) in merge_adjacent(indices, |index| entries[index], may_merge)
            {
                if let Err(error) = check_bounds(indices.start, &merged) {
                    // Name the first of the merged entries that is at fault.
                    indices.try_for_each(|index| check_bounds(index, &entries[index]))?;
                    return Err(error);
                }
                list.push(indices.start, in_bytes(merged));
            }
        }

        let (mut starts, mut end) = (Scratch::with_room(destinations.len())?, 0);
        starts.extend(destinations.iter().map(|buffer| {
            end += (buffer.len() * size) as u64;
            end - (buffer.len() * size) as u64
        }));
        // Two lists cannot alias: one is borrowed shared, the other exclusively.
        list.check_overlap(&starts, within, entries.iter().copied().map(in_bytes), sorted)?;
        list.finish()?;
        let shape = Shape::List(mem::take(list));
        Ok(ValidatedCopy::new(shape, Feature::CopyBatch, CopyAttributes::new()))
    }
}

#[inline(always)]
fn check_bounds<T: Pod>(
    buffers: &[Buffer<T, impl Storage>],
    side: Side,
    entry: usize,
    Position { buffer, offset }: Position,
    len: usize,
) -> Result<()> {
    let Some(found) = buffers.get(buffer) else {
        return Err(Error::NoSuchBuffer { side, entry, buffer, buffers: buffers.len() });
    };
    check_fits(side, entry, offset.saturating_add(len), found.len())
}

/// The clone has the entries, and none of the working memory.
impl Clone for Batch {
    fn clone(&self) -> Self {
        Self { entries: self.entries.clone(), runs: self.runs.clone(), ..Self::default() }
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len()).finish_non_exhaustive()
    }
}
