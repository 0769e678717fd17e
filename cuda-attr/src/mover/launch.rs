//! The launches of one copy, with descriptors in the mover's pinned memory.

#![allow(unsafe_code)]

use std::{iter, ptr};

use super::job::{Bases, CARRIED_WORDS, Job, JobSpan, pack_pair};
use super::kernel::Kernel;
use crate::copy::check::{Blocks, Shape};
use crate::copy::exec::{Addresses, Located, Span, uncached};
use crate::copy::route::Load;
use crate::device::{ActiveStream, Lease, StagingPool};
use crate::{Error, Method, Result, Route};

/// Its `unsafe` functions have the contract of [`copy`](Self::copy), and return `None` if no memory
/// is left for descriptors.
pub(super) struct Launches<'a> {
    pub kernel: &'a Kernel,
    pub stream: &'a ActiveStream<'a>,
    pub descriptors: &'a StagingPool,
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
        let mut job = Job::of_spans(self.load, self.thread_blocks);
        job.set_blocks(blocks);
        let bases = Bases { addresses, offsets: blocks.offsets };
        let leased_bases = if job.set_bases(bases) { 0 } else { bases.len() };
        let slot_words = self.descriptors.slot_bytes / size_of::<u64>();
        let Some(per_launch @ 1..) = slot_words.checked_sub(leased_bases) else { return Ok(None) };

        for (index, pairs) in blocks.pairs.chunks(per_launch).enumerate() {
            let failed = |it: Error| it.after(index > 0, index * per_launch, blocks.pairs.len());
            job.entries = pairs.len() as u32;
            let is_carried = job.carried_bases as usize + pairs.len() <= CARRIED_WORDS;
            let grid = job.grid(self.thread_blocks) as usize;
            let repeats = if is_carried { 0 } else { (grid.min(per_launch) / pairs.len()).max(1) };
            let words = leased_bases + pairs.len() * repeats;
            let Some(lease) = self.lease(words * size_of::<u64>()).map_err(failed)? else {
                return Ok(None);
            };
            let table = ptr::with_exposed_provenance_mut::<u64>(lease.address() as usize);
            if leased_bases > 0 {
                // SAFETY: the lease is aligned, and has room for the bases.
                unsafe { uncached::write_words(table, bases.words()) };
                job.bases_at = lease.address();
            }
            if is_carried {
                let carried = &mut job.carried[job.carried_bases as usize..];
                iter::zip(carried, pairs).for_each(|(word, pair)| *word = pack_pair(pair));
                job.entries_at = 0;
            } else {
                let words = iter::repeat_n(pairs, repeats).flatten().map(pack_pair);
                // SAFETY: after the bases, the lease has room for every repeat of every pair.
                unsafe { uncached::write_words(table.add(leased_bases), words) };
                job.entries_at = lease.address() + (leased_bases * size_of::<u64>()) as u64;
                job.repeats = repeats as u32;
            }
            // SAFETY: the caller vouches for the blocks.
            unsafe { self.launch(lease, &job) }.map_err(failed)?;
        }
        Ok(Some(Route::new(Method::Kernel, blocks.pairs.len().div_ceil(per_launch))))
    }

    /// Each span comes with the first of the caller's `entries` behind it.
    unsafe fn spans(
        &self,
        spans: impl Iterator<Item = (usize, Span)>,
        entries: usize,
    ) -> Result<Option<Route>> {
        let mut job = Job::of_spans(self.load, self.thread_blocks);
        let tile_bytes = job.tile_bytes();
        let most_tiles = self.load.rows.saturating_add(self.load.bytes / tile_bytes);
        let capacity = most_tiles.min(self.descriptors.slot_bytes / size_of::<JobSpan>());
        let cut = |(entry, span): (usize, Span)| {
            (0..span.bytes).step_by(tile_bytes).map(move |at| (entry, span.part(at, tile_bytes)))
        };
        let (mut tiles, mut launches) = (spans.flat_map(cut).peekable(), 0);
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
            unsafe { self.launch(lease, &job) }.map_err(failed)?;
            launches += 1;
        }
        Ok(Some(Route::new(Method::Kernel, launches)))
    }

    /// Even a launch that needs no memory takes a lease, so that the mover's drop knows of it.
    fn lease(&self, bytes: usize) -> Result<Option<Lease<'_>>> {
        self.descriptors.lease(self.stream, bytes.max(1))
    }

    unsafe fn launch(&self, mut lease: Lease<'_>, job: &Job) -> Result<()> {
        let grid = job.grid(self.thread_blocks);
        // SAFETY: the lease outlasts the kernel, and the caller vouches for the rest.
        lease.enqueue(self.stream, || unsafe { self.kernel.launch(self.stream, grid, job) })
    }
}
