//! Blocks whose indices are on the device.

#![allow(unsafe_code)]

use std::{iter, slice};

use bytemuck::Pod;

use crate::copy::check::{Blocks, Checked, Placement, Shape, check_limit};
use crate::copy::queue::Target;
use crate::copy::route::{Load, Table};
use crate::copy::with_buffers::{TableUse, placement_of, submit_among, submit_tabled};
use crate::memory::{Claim, byte_len};
use crate::storage::{OwnedStorage, Storage, StorageMut};
use crate::stream::{Buffers, Tracked, TrackedMut};
use crate::{
    BlockPool, Buffer, CopyAttributes, Error, Feature, MemoryKind, Queue, Result, Route, Transfer,
    View, ViewMut,
};

const MAX_BYTES: usize = 1 << 44;

/// Pairs of a source block and a destination block in device memory, where your own kernel may have
/// just written them. A copy reads them when it runs, and is ordered on these buffers as on its own.
///
/// A pair with a block out of range moves nothing, so no index can reach memory outside the two sides.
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
    pairs: View<'a, [u32; 2]>,
    count: Option<View<'a, u32>>,
    rejected: Option<ViewMut<'a, u32>>,
}

impl<'a> DevicePairs<'a> {
    /// Takes all of these pairs, which must be aligned to 8 bytes. They and the counters must be on the
    /// stream's device.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// # let mover = Mover::new(&device, MoverConfig::new())?;
    /// # let (queue, mut cache, mut pairs) = (mover.on(&stream)?, device.alloc::<u8>(6)?, device.alloc(2)?);
    /// cache.copy_from_slice(b"aabbcc", &queue)?;
    /// pairs.copy_from_slice(&[[0, 1], [0, 2]], &queue)?;
    /// cache.copy_indexed_within(2, DevicePairs::new(&pairs), &queue)?;
    /// assert_eq!(cache.to_vec(&queue)?, b"aaaaaa");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(pairs: &'a Buffer<[u32; 2], impl Storage>) -> Self {
        Self { pairs: pairs.as_view(), count: None, rejected: None }
    }

    /// Takes only as many pairs as this one element says, or all if it says more.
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

    /// Adds 1 to this one element for each pair that is out of range. It is never reset.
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
        Self { rejected: Some(rejected.as_view_mut()), ..self }
    }

    /// Checks the buffers, and runs `submit` with their table. `checked` is of blocks, with no pairs.
    fn with_table(
        mut self,
        checked: &Checked<'_>,
        target: Target<'_>,
        submit: impl FnOnce(Option<TableUse<'_>>) -> Result<Route>,
    ) -> Result<Route> {
        let Shape::Blocks(blocks) = &checked.shape else { unreachable!() };
        let (count, limit) = (blocks.counts[0].max(blocks.counts[1]), u32::MAX as usize);
        if count > limit {
            return Err(Error::TooLarge { what: "blocks", count, limit });
        }
        let (address, entries) = (self.pairs.address_of(0), self.pairs.len());
        check_limit("entries", entries)?;
        if !address.is_multiple_of(8) {
            return Err(Error::BadAddress {
                entry: 0,
                address,
                problem: "is not aligned to 8 bytes, as pairs must be",
            });
        }
        let words = [self.count, self.rejected.as_ref().map(Buffer::as_view)];
        if let Some(found) = words.iter().flatten().map(Buffer::len).find(|&it| it != 1) {
            return Err(Error::CountMismatch { what: "elements in a counter", expected: 1, found });
        }
        let trackers =
            iter::once(self.pairs.tracker()).chain(words.iter().flatten().map(Tracked::tracker));
        for (entry, tracker) in trackers.enumerate() {
            match (tracker.kind, Placement::of(tracker, target.stream.device())) {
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

        let unchecked = Some(words.map(|it| it.map_or(0, |it| it.address_of(0))));
        let rows = entries.saturating_mul(blocks.rows_per_block());
        // This bounds the kernel's loops too, even where a block is larger than its buffer.
        let (bytes, limit) = (rows.saturating_mul(blocks.bytes), MAX_BYTES);
        if bytes > limit {
            return Err(Error::TooLarge { what: "bytes", count: bytes, limit });
        }
        let load = Load { operations: rows, rows, bytes };
        let table =
            &Table { address, entries: entries as u32, load, unchecked, ..Table::default() };
        let reads = &[
            self.pairs.tracker(),
            self.count.as_ref().map_or(self.pairs.tracker(), Tracked::tracker),
        ];
        submit(Some(TableUse {
            table,
            reads,
            writes: self.rejected.as_mut().map(TrackedMut::tracker_mut),
        }))
    }
}

fn copy_indexed<T: Pod>(
    source: Option<View<'_, T>>,
    destination: &mut Buffer<T, impl StorageMut>,
    block_len: usize,
    pairs: DevicePairs<'_>,
    target: Target<'_>,
) -> Result<Route> {
    let lens = [source.map_or(destination.len(), |it| it.len()), destination.len()];
    let blocks =
        Blocks::check(byte_len::<T>(block_len)?, &[], lens.map(|it| it / block_len.max(1)), false)?;
    let buffers = Buffers { reads: source.as_slice(), writes: slice::from_mut(destination) };
    let placement = placement_of(&buffers, target);
    let checked =
        Checked::new(Shape::Blocks(blocks), placement, Feature::Baseline, CopyAttributes::new());
    // SAFETY: the kernel keeps to the blocks that the buffers have.
    pairs.with_table(&checked, target, |table| unsafe {
        submit_among(&checked, buffers, table, target)
    })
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
    /// [`Error::NeedsKernel`], [`Error::TooLarge`], [`Error::SizeOverflow`]; and for the buffers of the
    /// pairs, [`Error::WrongMemoryKind`], [`Error::WrongContext`], [`Error::BadAddress`] or
    /// [`Error::CountMismatch`].
    pub fn copy_indexed_to(
        &self,
        destination: &mut Buffer<T, impl StorageMut>,
        block_len: usize,
        pairs: DevicePairs<'_>,
        queue: &impl Queue,
    ) -> Result<Route> {
        copy_indexed(Some(self.as_view()), destination, block_len, pairs, queue.target())
    }
}

impl<T: Pod, S: StorageMut> Buffer<T, S> {
    /// Like [`copy_indexed_to`](Self::copy_indexed_to), inside this buffer.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// # let mover = Mover::new(&device, MoverConfig::new())?;
    /// # let (queue, mut cache, mut pairs) = (mover.on(&stream)?, device.alloc::<u8>(6)?, device.alloc(2)?);
    /// cache.copy_from_slice(b"aabbcc", &queue)?;
    /// pairs.copy_from_slice(&[[0, 1], [0, 2]], &queue)?;
    /// cache.copy_indexed_within(1, DevicePairs::new(&pairs), &queue)?;
    /// assert_eq!(cache.to_vec(&queue)?, b"aaabcc");
    /// # Ok::<(), Error>(())
    /// ```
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
        copy_indexed(None, self, block_len, pairs, queue.target())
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
    /// let (gpu, host) = (BlockPool::new(vec![cache], geometry)?, BlockPool::new(vec![device.alloc_pinned(6)?], geometry)?);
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
        let (target, device) = (queue.target(), queue.target().stream.device());
        let checked = self.check_copy(destination, &[], device, CopyAttributes::new())?;
        let [mut reads, mut writes] = [self.uses(iter::empty()), destination.uses(iter::empty())];
        (reads.is_whole, writes.is_whole) = (true, true);
        let mut claim = Claim::new(reads, writes);
        let route = pairs.with_table(&checked, target, |table| {
            // SAFETY: the kernel keeps to the blocks that the pools have, and the claim covers them.
            unsafe {
                submit_tabled(&checked, self.addresses(destination), &mut claim, table, target)
            }
        })?;
        Ok(Transfer::new(route, claim.fence(), device))
    }
}
