//! Reusable batches across many buffers.

use std::fmt;

use bytemuck::Pod;

use super::check::{Extent, check_spans};
use super::dispatch::Dispatch;
use super::queue::Queue;
use super::scratch::Scratch;
use super::work::{Span, SpanList, Work, check_limit};
use crate::storage::{Storage, StorageMut};
use crate::{AccessOrder, Buffer, CopyAttributes, Error, Feature, Result, Route, Side};

/// A list of copies between many buffers, each with attributes of its own, sent in one driver call.
///
/// Entries name buffers by their position in the lists given to [`submit`](Self::submit), so a
/// batch borrows nothing in between. Once it has grown, filling and submitting it again allocates
/// nothing.
///
/// ```
/// # use cuda_attr::{Batch, CopyAttributes, Driver};
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let (host, weights) = (device.alloc_pinned::<f32>(64)?, device.alloc::<f32>(64)?);
/// let mut layers = [device.alloc::<f32>(32)?, device.alloc::<f32>(32)?];
///
/// let mut batch = Batch::new();
/// batch.push((0, 8), (1, 0), 16, CopyAttributes::new())?; // host[8..24] to layers[1][..16]
/// batch.push((1, 0), (0, 0), 32, CopyAttributes::new())?; // weights[..32] to layers[0]
/// batch.submit(&[host.view(..)?, weights.view(..)?], &mut layers, &stream)?;
/// # Ok::<(), cuda_attr::Error>(())
/// ```
#[doc(alias = "cuMemcpyBatchAsync")]
#[derive(Default)]
pub struct Batch {
    entries: Vec<Entry>,
    /// Runs of entries with equal attributes, each with the index just past it.
    runs: Vec<(CopyAttributes, usize)>,
    list: SpanList,
    extents: Vec<Extent>,
    /// For each source, whether it may be read early, once that has been asked.
    may_read_early: Vec<Option<bool>>,
}

#[derive(Clone, Copy)]
struct Entry {
    from: (usize, usize),
    to: (usize, usize),
    len: usize,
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
    /// [`Error::TooLarge`] if the batch has 2^24 entries already.
    #[inline]
    pub fn push(
        &mut self,
        from: (usize, usize),
        to: (usize, usize),
        len: usize,
        attributes: CopyAttributes,
    ) -> Result<()> {
        let count = self.entries.len() + 1;
        check_limit("entries", count)?;
        self.entries.push(Entry { from, to, len });
        match self.runs.last_mut() {
            Some((last, end)) if *last == attributes => *end = count,
            _ => self.runs.push((attributes, count)),
        }
        Ok(())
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
        let dispatch = Dispatch::open(queue.target(), Feature::CopyBatch)?;
        self.lower(&dispatch, sources, destinations)?;
        let entries = self.entries.iter().map(|entry| entry.span(sources, destinations));
        // A source and a destination cannot alias: one is borrowed shared, the other exclusively.
        check_spans(self.list.spans(), entries, false, &mut self.extents)?;
        // SAFETY: every entry was found to lie in its buffers.
        unsafe { dispatch.tracked(sources, destinations, Work::List(&self.list)) }
    }

    fn lower<T: Pod>(
        &mut self,
        dispatch: &Dispatch<'_>,
        sources: &[Buffer<T, impl Storage>],
        destinations: &[Buffer<T, impl Storage>],
    ) -> Result<()> {
        self.list.clear();
        self.list.entries = self.entries.len();
        self.may_read_early.clear();
        self.may_read_early.resize(sources.len(), None);
        let mut index = 0;
        for &(attributes, end) in &self.runs {
            dispatch.check_hints(attributes)?;
            for run in self.entries[index..end].chunk_by(Entry::is_followed_by) {
                let locate = |index, entry: &Entry| -> Result<_> {
                    let source = locate(sources, Side::Source, index, entry.from, entry.len)?;
                    Ok((
                        source,
                        locate(destinations, Side::Destination, index, entry.to, entry.len)?,
                    ))
                };
                // If the last of a run of adjacent entries fits, they all do. If not, the error is
                // that of the first which does not.
                let (first, last) = (&run[0], &run[run.len() - 1]);
                let (source, destination) = locate(index, last).map_err(|error| {
                    (index..)
                        .zip(run)
                        .find_map(|(index, it)| locate(index, it).err())
                        .unwrap_or(error)
                })?;
                let may_read_early = &mut self.may_read_early[first.from.0];
                if attributes.order != AccessOrder::Stream && may_read_early.is_none() {
                    *may_read_early = Some(dispatch.permit(attributes, source)? == attributes);
                }
                let permitted = match may_read_early {
                    Some(true) => attributes,
                    _ => attributes.src_access_order(AccessOrder::Stream),
                };
                let merged = [Entry { len: last.from.1 + last.len - first.from.1, ..*first }];
                let may_merge = source.is_one_allocation() && destination.is_one_allocation();
                for (index, entry) in (index..).zip(if may_merge { &merged } else { run }) {
                    self.list.push(index, entry.span(sources, destinations), permitted);
                }
                index += run.len();
            }
        }
        Ok(())
    }
}

impl Entry {
    #[inline]
    fn is_followed_by(&self, next: &Self) -> bool {
        let end = |(buffer, offset): (usize, usize)| Some((buffer, offset.checked_add(self.len)?));
        (end(self.from), end(self.to)) == (Some(next.from), Some(next.to))
    }

    /// The entry must have passed [`locate`].
    fn span<T: Pod>(
        &self,
        sources: &[Buffer<T, impl Storage>],
        destinations: &[Buffer<T, impl Storage>],
    ) -> Span {
        Span {
            src: sources[self.from.0].address_of(self.from.1),
            dst: destinations[self.to.0].address_of(self.to.1),
            bytes: self.len * size_of::<T>(),
        }
    }
}

#[inline(always)]
fn locate<T: Pod, S: Storage>(
    buffers: &[Buffer<T, S>],
    side: Side,
    entry: usize,
    (buffer, offset): (usize, usize),
    len: usize,
) -> Result<&Buffer<T, S>> {
    let Some(found) = buffers.get(buffer) else {
        return Err(Error::NoSuchBuffer { side, entry, buffer, buffers: buffers.len() });
    };
    let end = offset.saturating_add(len);
    if end > found.len() {
        return Err(Error::OutOfRange { side, entry, end, len: found.len() });
    }
    Ok(found)
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len()).finish_non_exhaustive()
    }
}
