//! Blocks whose indices are on the device.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::{iter, slice};

use bytemuck::Pod;

use super::index_report::IndexReport;
use super::state::MoverState;
use crate::copy::check::{Shape, ValidatedCopy, check_limit};
use crate::copy::route::CopySize;
use crate::copy::{Pattern, Placement, QueueTarget, Sides};
use crate::engine::follow_up::FollowUps;
use crate::engine::kernels::{Entries, Faults, Table};
use crate::engine::pool::BlockSet;
use crate::engine::submit::DeviceEntries;
use crate::kinds::{DESTINATION, SOURCE};
use crate::order::{Access, BufferAccess, Tracked, TrackedMut, Tracker};
use crate::storage::{OwnedStorage, Storage, StorageMut};
use crate::{
    BlockPool, Buffer, CopyAttributes, Error, Feature, MemoryKind, Queue, Result, Route, Side,
    Transfer, View, ViewMut,
};

const MAX_BYTES: usize = 1 << 44;

/// Pairs of a source block and a destination block in device memory, where your own kernel may have
/// just written them. A copy reads them when it runs, and is ordered on these buffers as on its own.
///
/// A pair with a block out of range moves nothing, so no index can reach memory outside the two sides. The next wait
/// for the copy then fails with [`Error::DeviceIndexOutOfRange`], unless you asked to skip such pairs with
/// [`rejected`](Self::rejected). That wait may be for the stream, an event, the transfer, the device, or host access
/// to what the stream wrote. For a copy in a graph, it is a wait for any stream.
///
/// If two pairs have one destination, each of its bytes comes from either source. Within one buffer or
/// pool, a block that is both read and written gives each byte from before or after.
///
/// Only a mover's kernel can read them.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
/// # let (mut cache, mut pairs, mut rejected) = (device.alloc(6)?, device.alloc(2)?, device.alloc(1)?);
/// let queue = mover.on(&stream)?;
/// cache.copy_from_slice(b"aabbcc", &queue)?;
/// pairs.copy_from_slice(&[[0, 2], [1, 99]], &queue)?; // Your kernel would write these.
/// cache.copy_indexed_within(2, DevicePairs::new(&pairs).rejected(&mut rejected), &queue)?;
/// assert_eq!((cache.to_vec(&queue)?, rejected.to_vec(&queue)?), (b"aabbaa".into(), vec![1]));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct DevicePairs<'a> {
    pairs: View<'a, u8>,
    entry_bytes: usize,
    /// If the entries are the indices of one side alone: that side, and the most blocks that they can name.
    list: Option<(Side, usize)>,
    count: Option<View<'a, u32>>,
    rejected: Option<ViewMut<'a, u32>>,
}

/// What a list of blocks on the device can hold: `u32`, `i32`, `u64` or `i64`. A negative index is out of range.
/// This trait is sealed.
pub trait BlockIndex: Pod + sealed::Index {}

mod sealed {
    pub trait Index {
        /// The kernel reads a negative index as a large one, which no side may have.
        const MOST_BLOCKS: usize;
    }
}

macro_rules! block_indices {
    ($($type:ty: $most:expr),*) => {$(
        impl BlockIndex for $type {}

        impl sealed::Index for $type {
            const MOST_BLOCKS: usize = $most as usize;
        }
    )*};
}

block_indices!(u32: u32::MAX, i32: i32::MAX, u64: u32::MAX, i64: u32::MAX);

impl<'a> DevicePairs<'a> {
    /// Takes all of these pairs, which must be aligned to 8 bytes. They and the counters must be on the
    /// stream's device.
    pub fn new(pairs: &'a Buffer<[u32; 2], impl Storage>) -> Self {
        Self {
            pairs: pairs.as_bytes(),
            entry_bytes: size_of::<[u32; 2]>(),
            list: None,
            count: None,
            rejected: None,
        }
    }

    /// Copies the blocks that a plain list names, in order, to the first blocks of the destination.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mover = Mover::new(&device, MoverConfig::new())?;
    /// let mut indices = device.alloc::<i64>(2)?;
    /// indices.copy_from_slice(&[2, 0], &stream)?;
    /// let host = device.register(b"aabbcc".to_vec())?;
    /// let mut gpu = device.alloc(6)?;
    /// host.copy_indexed_to(&mut gpu, 2, DevicePairs::gather(&indices), &mover.on(&stream)?)?;
    /// assert_eq!(gpu.to_vec(&stream)?, b"ccaa\0\0");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn gather(sources: &'a Buffer<impl BlockIndex, impl Storage>) -> Self {
        Self::of_list(sources, Side::Source)
    }

    /// Copies the first blocks of the source, in order, to the blocks that a plain list names.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mover = Mover::new(&device, MoverConfig::new())?;
    /// let mut indices = device.alloc::<u32>(2)?;
    /// indices.copy_from_slice(&[2, 0], &stream)?;
    /// let host = device.register(b"aabbcc".to_vec())?;
    /// let mut gpu = device.alloc(6)?;
    /// host.copy_indexed_to(&mut gpu, 2, DevicePairs::scatter(&indices), &mover.on(&stream)?)?;
    /// assert_eq!(gpu.to_vec(&stream)?, b"bb\0\0aa");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scatter(destinations: &'a Buffer<impl BlockIndex, impl Storage>) -> Self {
        Self::of_list(destinations, Side::Destination)
    }

    fn of_list<I: BlockIndex>(indices: &'a Buffer<I, impl Storage>, side: Side) -> Self {
        let list = Some((side, I::MOST_BLOCKS));
        Self {
            pairs: indices.as_bytes(),
            entry_bytes: size_of::<I>(),
            list,
            count: None,
            rejected: None,
        }
    }

    /// Takes only as many pairs as this one element says. If it says more than there are, all are taken, and the next
    /// wait fails with [`Error::DeviceCountOutOfRange`] unless there is a [`rejected`](Self::rejected) counter.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// # let mover = Mover::new(&device, MoverConfig::new())?;
    /// # let (queue, mut cache, mut pairs) = (mover.on(&stream)?, device.alloc::<u8>(6)?, device.alloc(2)?);
    /// cache.copy_from_slice(b"aabbcc", &queue)?;
    /// pairs.copy_from_slice(&[[0, 1], [0, 2]], &queue)?;
    /// let mut count = device.alloc(1)?;
    /// count.fill(1, &stream)?;
    /// cache.copy_indexed_within(2, DevicePairs::new(&pairs).count(&count), &queue)?;
    /// assert_eq!(cache.to_vec(&queue)?, b"aaaacc");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn count(self, count: &'a Buffer<u32, impl Storage>) -> Self {
        Self { count: Some(count.as_view()), ..self }
    }

    /// Skips each pair that is out of range, without an error, and adds 1 to this one element for it. The element is
    /// never reset.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// # let mover = Mover::new(&device, MoverConfig::new())?;
    /// # let (queue, mut cache, mut pairs) = (mover.on(&stream)?, device.alloc::<u8>(6)?, device.alloc(2)?);
    /// cache.copy_from_slice(b"aabbcc", &queue)?;
    /// pairs.copy_from_slice(&[[0, 1], [0, 2]], &queue)?;
    /// let mut rejected = device.alloc::<u32>(1)?;
    /// // With blocks of 3, there is no block 2.
    /// cache.copy_indexed_within(3, DevicePairs::new(&pairs).rejected(&mut rejected), &queue)?;
    /// assert_eq!(rejected.to_vec(&queue)?, [1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn rejected(self, rejected: &'a mut Buffer<u32, impl StorageMut>) -> Self {
        Self {
            rejected: Some(rejected.view_mut(..).expect("every buffer holds its whole range")),
            ..self
        }
    }

    /// Checks the buffers, and runs `submit` with their table. `validated` is of blocks, with no pairs.
    fn with_entries<R>(
        mut self,
        validated: &ValidatedCopy<'_>,
        target: QueueTarget<'_>,
        submit: impl FnOnce(Option<DeviceEntries<'_>>) -> Result<R>,
    ) -> Result<(R, Option<Arc<IndexReport>>)> {
        let Shape::Blocks(blocks) = &validated.shape else { unreachable!() };
        let limit = self.list.map_or(u32::MAX as usize, |(_, most)| most);
        let count = blocks.counts[SOURCE].max(blocks.counts[DESTINATION]);
        if count > limit {
            return Err(Error::TooLarge { what: "blocks", count, limit });
        }
        let (address, entries) = (self.pairs.address_of(0), self.pairs.len() / self.entry_bytes);
        check_limit("entries", entries)?;
        // Without a count, the host knows every block of the side that is not listed.
        let in_order = self.list.map(|(side, _)| side.other());
        if let Some(side) = in_order.filter(|&side| {
            self.count.is_none() && entries > blocks.counts[side as usize] && blocks.row_bytes > 0
        }) {
            let blocks = blocks.counts[side as usize];
            return Err(Error::BlockOutOfRange { side, entry: blocks, block: blocks, blocks });
        }
        if !address.is_multiple_of(self.entry_bytes as u64) {
            return Err(Error::BadAddress {
                entry: 0,
                address,
                problem: "is not aligned to 8 bytes, as pairs must be",
            });
        }
        let words = [self.count, self.rejected.as_ref().map(Buffer::as_view)];
        if let Some(found) = words.iter().flatten().map(Buffer::len).find(|&len| len != 1) {
            return Err(Error::CountMismatch { what: "elements in a counter", expected: 1, found });
        }
        let trackers =
            iter::once(self.pairs.tracker()).chain(words.iter().flatten().map(Tracked::tracker));
        for (entry, tracker) in trackers.enumerate() {
            match (tracker.facts.kind, Placement::of(tracker, target.device())) {
                (_, Placement::Device) => {}
                (MemoryKind::Device, _) => {
                    return Err(Error::WrongContext { what: "index buffer" });
                }
                (found, _) => {
                    return Err(Error::WrongMemoryKind {
                        entry,
                        expected: MemoryKind::Device,
                        found,
                    });
                }
            }
        }

        let [count_at, rejected_at] = words.map(|word| word.map_or(0, |word| word.address_of(0)));
        let rows = entries.saturating_mul(blocks.rows_per_block());
        // This bounds the kernel's loops too, even where a block is larger than its buffer.
        let (bytes, limit) = (rows.saturating_mul(blocks.row_bytes), MAX_BYTES);
        if bytes > limit {
            return Err(Error::TooLarge { what: "bytes", count: bytes, limit });
        }
        if MoverState::behind(target).is_none() {
            return Err(Error::NeedsKernel { why: "it was given a stream and not a mover" });
        }
        let (len, size) = (entries as u32, CopySize::of_spans(rows, bytes));
        let report =
            if self.rejected.is_none() { Some(IndexReport::new(target.device())?) } else { None };
        let table = &Table {
            address,
            len,
            entries: Entries::UserPairs {
                count_at,
                faults: report.as_ref().map_or(Faults::CountedAt(rejected_at), |report| {
                    Faults::ReportedAt(report.address())
                }),
                list: self.list.map(|(side, _)| (self.entry_bytes as u16, side)),
            },
            size,
        };
        let reads = &[
            self.pairs.tracker(),
            self.count.as_ref().map_or(self.pairs.tracker(), Tracked::tracker),
        ];
        let mut report_tracker = Tracker::new(target.device(), MemoryKind::Pinned);
        let written = self.rejected.as_mut().map_or(&mut report_tracker, TrackedMut::tracker_mut);
        let result = submit(Some(DeviceEntries {
            table,
            access: &mut BufferAccess { reads, writes: slice::from_mut(written) },
        }));
        // A call that failed may have launched the kernel all the same.
        report.as_ref().inspect(|report| report.list(report_tracker, target.stream));
        Ok((result?, report))
    }

    fn copy(
        self,
        sides: Sides<'_, impl Access>,
        block_len: usize,
        target: QueueTarget<'_>,
    ) -> Result<Route> {
        let shape = sides.check(Pattern::Blocks { block_len, pairs: &[] })?;
        let validated = ValidatedCopy::new(shape, Feature::Baseline, CopyAttributes::new());
        // SAFETY: the kernel keeps to the blocks that the sides have.
        let ((route, _), _) = self.with_entries(&validated, target, |entries| unsafe {
            sides.submit_with(&validated, entries, target)
        })?;
        Ok(route)
    }
}

impl<T: Pod, S: Storage> Buffer<T, S> {
    /// Like [`copy_blocks_to`](Self::copy_blocks_to), with pairs that are on the device. It is one
    /// launch of a mover's kernel.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// # let mover = Mover::new(&device, MoverConfig::new())?;
    /// # let (queue, mut cache, mut pairs) = (mover.on(&stream)?, device.alloc::<u8>(6)?, device.alloc(2)?);
    /// cache.copy_from_slice(b"aabbcc", &queue)?;
    /// pairs.copy_from_slice(&[[0, 1], [0, 2]], &queue)?;
    /// let mut out = device.alloc::<u8>(6)?;
    /// cache.copy_indexed_to(&mut out, 2, DevicePairs::new(&pairs), &queue)?;
    /// assert_eq!(out.to_vec(&queue)?, b"\0\0aaaa");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NeedsKernel`], [`Error::TooLarge`], [`Error::SizeOverflow`], [`Error::BlockOutOfRange`] for a list
    /// that is longer than its other side; and for the buffers of the
    /// pairs, [`Error::WrongMemoryKind`], [`Error::WrongContext`], [`Error::BadAddress`] or
    /// [`Error::CountMismatch`].
    pub fn copy_indexed_to(
        &self,
        destination: &mut Buffer<T, impl StorageMut>,
        block_len: usize,
        pairs: DevicePairs<'_>,
        queue: &impl Queue,
    ) -> Result<Route> {
        pairs.copy(
            Sides::between(self, destination, queue.target().device()),
            block_len,
            queue.target(),
        )
    }
}

impl<T: Pod, S: StorageMut> Buffer<T, S> {
    /// Like [`copy_indexed_to`](Self::copy_indexed_to), inside this buffer.
    ///
    /// # Errors
    ///
    /// As for [`copy_indexed_to`](Self::copy_indexed_to).
    pub fn copy_indexed_within(
        &mut self,
        block_len: usize,
        pairs: DevicePairs<'_>,
        queue: &impl Queue,
    ) -> Result<Route> {
        pairs.copy(Sides::within(self, queue.target().device()), block_len, queue.target())
    }
}

impl<T: Pod, S: OwnedStorage> BlockPool<T, S> {
    /// Like [`copy_to`](Self::copy_to), with pairs that are on the device. The host cannot know the
    /// blocks, so this counts as reading every block here, and writing every block of `destination`.
    /// A copy that enters a graph gives a transfer that is complete already.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// # let mover = Mover::new(&device, MoverConfig::new())?;
    /// # let (queue, mut cache, mut pairs) = (mover.on(&stream)?, device.alloc::<u8>(6)?, device.alloc(2)?);
    /// cache.copy_from_slice(b"aabbcc", &queue)?;
    /// pairs.copy_from_slice(&[[0, 1], [0, 2]], &queue)?;
    /// let geometry = Geometry::layer_major(1, 3, 2);
    /// let gpu = BlockPool::new(vec![cache], geometry)?;
    /// let host = BlockPool::new(vec![device.alloc_pinned(6)?], geometry)?;
    /// gpu.copy_indexed_to(&host, DevicePairs::new(&pairs), &queue)?;
    /// assert_eq!(host.read_block(2)?.layer(0)?, b"aa");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`Buffer::copy_indexed_to`], [`Error::UnlikePools`], [`Error::ShapeMismatch`], and
    /// [`Error::BlockInUse`] if any guard conflicts.
    pub fn copy_indexed_to(
        &self,
        destination: &BlockPool<T, impl OwnedStorage>,
        pairs: DevicePairs<'_>,
        queue: &impl Queue,
    ) -> Result<Transfer> {
        let why = "takes no indices from the device";
        self.refuse_packed(why).and(destination.refuse_packed(why))?;
        let (validated, target) =
            (self.check_copy(destination, &[], CopyAttributes::new())?, queue.target());
        let sides = self.sides(destination, [BlockSet::All; 2], target);
        // SAFETY: the kernel keeps to the blocks that the pools have, and the sides cover them all.
        let (mut transfer, report) = pairs.with_entries(&validated, target, |entries| unsafe {
            sides.transfer(&validated, entries, target)
        })?;
        if let Some(report) = report {
            destination.follow_ups().add_for_every_stream(Arc::clone(&report) as _);
            transfer.follow_ups = FollowUps::of_call(report);
        }
        Ok(transfer)
    }
}

/// Lets one list of reads hold the trackers of buffers with different element types.
impl Tracked for &Tracker {
    fn tracker(&self) -> &Tracker {
        self
    }
}
