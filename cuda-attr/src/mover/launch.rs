//! The launches of one copy, with descriptors in the mover's pinned memory.

#![allow(unsafe_code)]

use std::{iter, ptr};

use super::job::{Bases, Job, JobSpan, pack_pair, tile_bytes, tiles};
use super::kernel::Kernel;
use crate::copy::check::{Blocks, Shape};
use crate::copy::exec::{Addresses, Located, Span, uncached};
use crate::copy::route::Load;
use crate::device::{ActiveStream, Fence, Lease, StagingPool};
use crate::stream::Tracker;
use crate::{Error, MemoryKind, Method, Result, Route};

/// Its `unsafe` functions have the contract of [`copy`](Self::copy), and return `None` if no memory
/// is left for descriptors.
pub(super) struct Launches<'a> {
    pub kernel: &'a Kernel,
    pub stream: &'a ActiveStream<'a>,
    pub descriptors: &'a StagingPool,
    /// Records the launches that the pool does not know of.
    pub unleased: &'a Tracker,
    pub load: Load,
    pub thread_blocks: u32,
}

impl Launches<'_> {
    /// # Safety
    ///
    /// The device must be able to reach the memory, which must stay valid and free of conflicting
    /// uses until the stream has run the copy.
    pub unsafe fn copy(&self, copy: &Located<'_>) -> Result<Option<Route>> {
        // SAFETY: the caller's contract.
        unsafe {
            match &copy.checked.shape {
                // Filling the descriptors delays the launch, so a block's index has only 32 bits.
                Shape::Blocks(blocks) if blocks.has_narrow_indices() => {
                    self.blocks(blocks, copy.addresses)
                }
                shape => self.spans(copy.rows(), shape.entries()),
            }
        }
    }

    unsafe fn blocks(
        &self,
        blocks: &Blocks<'_>,
        addresses: Addresses<'_>,
    ) -> Result<Option<Route>> {
        let mut job = Job::of_spans(tile_bytes(self.load, self.thread_blocks));
        job.set_blocks(blocks);
        let bases = Bases { addresses, offsets: blocks.offsets };
        let leased_bases = if job.set_bases(bases) { 0 } else { bases.len() };
        let slot_words = self.descriptors.slot_bytes / size_of::<u64>();
        let Some(per_launch @ 1..) = slot_words.checked_sub(leased_bases) else { return Ok(None) };

        let mut last = None;
        for (index, pairs) in blocks.pairs.chunks(per_launch).enumerate() {
            let failed = |it: Error| it.after(index > 0, index * per_launch, blocks.pairs.len());
            let first_free = job.carried_bases as usize;
            (job.entries, job.entries_at) = (pairs.len() as u32, 0);
            let repeats =
                if let Some(carried) = job.carried.get_mut(first_free..first_free + pairs.len()) {
                    iter::zip(carried, pairs).for_each(|(word, pair)| *word = pack_pair(pair));
                    0
                } else if job.as_small_blocks(self.thread_blocks).is_some() {
                    1
                } else {
                    ((job.grid(self.thread_blocks) as usize).min(per_launch) / pairs.len()).max(1)
                };
            let mut lease = None;
            if let words @ 1.. = leased_bases + pairs.len() * repeats {
                lease = self.lease(words * size_of::<u64>()).map_err(failed)?;
                let Some(address) = lease.as_ref().map(Lease::address) else { return Ok(None) };
                let table = ptr::with_exposed_provenance_mut::<u64>(address as usize);
                if leased_bases > 0 {
                    // SAFETY: the lease is aligned, and has room for the bases.
                    unsafe { uncached::write_words(table, bases.words()) };
                    job.bases_at = address;
                }
                if repeats > 0 {
                    let (table, words) =
                        (table.wrapping_add(leased_bases), pairs.iter().map(pack_pair));
                    // SAFETY: after the bases, which come in twos, the lease has room for every repeat.
                    unsafe {
                        match repeats {
                            1 => uncached::write_pairs(table.cast(), pairs),
                            _ => uncached::write_words(
                                table,
                                iter::repeat_n(words, repeats).flatten(),
                            ),
                        }
                    }
                    (job.entries_at, job.repeats) = (table.addr() as u64, repeats as u32);
                }
            }
            // SAFETY: the caller vouches for the blocks.
            last = Some(unsafe { self.launch(lease, &job) }.map_err(failed)?);
        }
        Ok(last.map(|fence| self.finish(fence, blocks.pairs.len().div_ceil(per_launch))))
    }

    /// Each span comes with the first of the caller's `entries` behind it.
    unsafe fn spans(
        &self,
        spans: impl Iterator<Item = (usize, Span)>,
        entries: usize,
    ) -> Result<Option<Route>> {
        let mut job = Job::of_spans(tile_bytes(self.load, self.thread_blocks));
        let tile_bytes = job.tile_bytes();
        let most_tiles = self.load.rows.saturating_add(self.load.bytes / tile_bytes);
        let capacity = most_tiles.min(self.descriptors.slot_bytes / size_of::<JobSpan>());
        let (mut tiles, mut launches, mut last) = (tiles(spans, tile_bytes).peekable(), 0, None);
        while let Some(&(entry, _)) = tiles.peek() {
            let failed = |error: Error| error.after(launches > 0, entry, entries);
            let Some(lease) = self.lease(size_of::<JobSpan>() * capacity).map_err(failed)? else {
                return Ok(None);
            };
            let table = ptr::with_exposed_provenance_mut::<JobSpan>(lease.address() as usize);
            let (mut count, mut bits) = (0, 0);
            for (_, Span { src, dst, bytes }) in tiles.by_ref().take(capacity) {
                let span = JobSpan { offsets: [src, dst], bytes: bytes as u32, bases: [0; 2] };
                // SAFETY: the lease is aligned, and has room for `capacity` tiles.
                unsafe { table.add(count).write(span) };
                count += 1;
                bits |= src | dst | bytes as u64;
            }
            (job.entries_at, job.entries) = (lease.address(), count as u32);
            job.note_alignment(bits);
            // SAFETY: the caller vouches for the spans.
            last = Some(unsafe { self.launch(Some(lease), &job) }.map_err(failed)?);
            launches += 1;
        }
        Ok(last.map(|fence| self.finish(fence, launches)))
    }

    /// Launches a job on a table. If its bases did not fit in it, they go in a lease.
    pub unsafe fn table(&self, job: &mut Job, bases: Option<Bases<'_>>) -> Result<Route> {
        let mut lease = None;
        if let Some(bases) = bases {
            let bytes = bases.len() * size_of::<u64>();
            lease = if bytes <= self.descriptors.slot_bytes { self.lease(bytes)? } else { None };
            let no_room = Error::OutOfMemory { bytes, kind: MemoryKind::Pinned };
            job.bases_at = lease.as_ref().ok_or(no_room)?.address();
            let table = ptr::with_exposed_provenance_mut(job.bases_at as usize);
            // SAFETY: the lease is aligned, and has room for the bases.
            unsafe { uncached::write_words(table, bases.words()) };
        }
        // SAFETY: the caller's contract.
        unsafe { self.launch(lease, job) }.map(|fence| self.finish(fence, 1))
    }

    /// Launches a strided kernel for each piece. A graph that is being captured takes no fence.
    pub unsafe fn strided(&self, copy: &Located<'_>, enters_graph: bool) -> Result<Route> {
        let launch_all = || {
            copy.pieces().try_fold(0, |launches, piece| {
                // SAFETY: the caller's contract.
                unsafe { self.kernel.launch_strided(self.stream, self.thread_blocks, &piece) }
                    .map_err(|it| it.after(launches > 0, piece.entry, copy.checked.shape.entries()))
                    .map(|()| launches + 1)
            })
        };
        if enters_graph {
            return launch_all().map(|launches| Route::new(Method::Kernel, launches));
        }
        self.unleased(launch_all).map(|(launches, fence)| self.finish(fence, launches))
    }

    fn unleased<R>(&self, launch: impl FnOnce() -> Result<R>) -> Result<(R, Fence)> {
        let (result, fence) = self.stream.fenced(None, launch)?;
        self.unleased.after_read(fence.clone());
        result.map(|it| (it, fence))
    }

    fn lease(&self, bytes: usize) -> Result<Option<Lease<'_>>> {
        self.descriptors.lease_promptly(self.stream, bytes)
    }

    unsafe fn launch(&self, lease: Option<Lease<'_>>, job: &Job) -> Result<Fence> {
        // SAFETY: the lease outlasts the kernel, and the caller vouches for the rest.
        let launch = || unsafe { self.kernel.launch(self.stream, self.thread_blocks, job) };
        let Some(mut lease) = lease else { return self.unleased(launch).map(|((), fence)| fence) };
        lease.enqueue(self.stream, launch)?;
        Ok(lease.tidy(self.stream)?.expect("the lease has been used"))
    }

    /// The last launch's fence does for the whole copy.
    fn finish(&self, last: Fence, launches: usize) -> Route {
        self.stream.end_with(last);
        Route::new(Method::Kernel, launches)
    }
}
