//! Launches the kernels for one copy. Entries that do not fit in a launch's parameters go into pinned memory.

#![allow(unsafe_code)]

use std::{iter, ptr};

use super::abi::{CARRIED_WORDS, Job, JobSpan};
use super::descriptors::{write_pairs, write_words};
use super::job::{JobBases, as_pairs, pack_pair, tiles};
use super::loaded::Kernels;
use super::table::Table;
use crate::copy::check::Blocks;
use crate::copy::{Piece, ResolvedCopy, Span};
use crate::engine::copy::EngineCopy;
use crate::engine::mover::route::{CopyKernel, CopyLaunch, LaunchWidth};
use crate::order::{ActiveStream, Tracker};
use crate::reclaim::{Lease, StagingPool};
use crate::{Error, Method, Result, Route};

/// The GPU starts on this many tiles while the host describes the rest. Each later launch is four times as large.
const FIRST_LAUNCH_TILES: usize = 12 << 10;

fn by_kernel(launches: usize) -> Route {
    if launches == 0 { Route::NOTHING } else { Route::new(Method::Kernel, launches) }
}

pub(crate) const NO_DESCRIPTORS: &str = "other streams hold all the pinned memory for descriptors";

/// Its `unsafe` functions have the contract of [`copy`](Self::copy), and return `None` if no memory
/// is left for descriptors.
pub(crate) struct Launches<'a> {
    pub kernel: &'a Kernels,
    pub stream: &'a ActiveStream<'a>,
    pub descriptors: &'a StagingPool,
    /// Records the launches that the pool does not know of.
    pub unleased: &'a Tracker,
}

impl Launches<'_> {
    /// # Safety
    ///
    /// The device must be able to reach the memory, which must stay valid and free of conflicting
    /// uses until the stream has run the copy. The launch must have been chosen for it.
    pub unsafe fn copy(&self, how: &CopyLaunch, copy: &EngineCopy<'_>) -> Result<Option<Route>> {
        // SAFETY: each arm gets the entries of `copy`, which the caller has ordered, with the launch that was chosen
        // for it.
        unsafe {
            match (copy.table(), as_pairs(&copy.validated.shape)) {
                (Some(table), _) if how.kernel != CopyKernel::Strided => {
                    self.table(how, table, copy)
                }
                (_, Some(blocks)) => self.blocks(how, blocks, JobBases::of_blocks(blocks, copy)),
                (_, None) => self.spans(how, copy.rows(), copy.validated.shape.entries()),
            }
        }
    }

    pub unsafe fn blocks(
        &self,
        how: &CopyLaunch,
        blocks: &Blocks<'_>,
        bases: JobBases<'_>,
    ) -> Result<Option<Route>> {
        if how.kernel == CopyKernel::Strided {
            // SAFETY: these are the caller's ordered blocks, and the launch names the strided kernel.
            return unsafe { self.strided_blocks(how.width, blocks, bases) };
        }
        let mut job = Job::of_spans(how);
        job.set_blocks(blocks, blocks.layers);
        let leased_bases = if job.set_bases(bases) { 0 } else { bases.len() };
        let slot_words = self.descriptors.slot_bytes / size_of::<u64>();
        let Some(per_launch @ 1..) = slot_words.checked_sub(leased_bases) else { return Ok(None) };

        for (index, pairs) in blocks.pairs.chunks(per_launch).enumerate() {
            let failed =
                |error: Error| error.after(index > 0, index * per_launch, blocks.pairs.len());
            let first_free = job.carried_bases as usize;
            (job.entries, job.entries_at) = (pairs.len() as u32, 0);
            let repeats = if how.kernel == CopyKernel::SmallBlocks {
                1
            } else if let Some(carried) = job.carried.get_mut(first_free..first_free + pairs.len())
            {
                iter::zip(carried, pairs).for_each(|(word, pair)| *word = pack_pair(pair));
                0
            } else {
                ((job.grid(how.width.thread_blocks).blocks as usize).min(per_launch) / pairs.len())
                    .max(1)
            };
            let mut lease = None;
            if let words @ 1.. = leased_bases + pairs.len() * repeats {
                lease = self.lease(words * size_of::<u64>()).map_err(failed)?;
                let Some(address) = lease.as_ref().map(Lease::address) else { return Ok(None) };
                let table = ptr::with_exposed_provenance_mut::<u64>(address as usize);
                if leased_bases > 0 {
                    // SAFETY: the lease is aligned, and has room for the bases.
                    unsafe { write_words(table, bases.words()) };
                    job.bases_at = address;
                }
                if repeats > 0 {
                    let (table, words) =
                        (table.wrapping_add(leased_bases), pairs.iter().map(pack_pair));
                    // SAFETY: after the bases, which come in twos, the lease has room for every repeat.
                    unsafe {
                        match repeats {
                            1 => write_pairs(table.cast(), pairs),
                            _ => write_words(table, iter::repeat_n(words, repeats).flatten()),
                        }
                    }
                    (job.entries_at, job.repeats) = (table.addr() as u64, repeats as u32);
                }
            }
            // SAFETY: the caller vouches for the blocks.
            unsafe { self.launch(how, lease, &job) }.map_err(failed)?;
        }
        Ok(Some(by_kernel(blocks.pairs.len().div_ceil(per_launch))))
    }

    /// Copies each layer of each block as the same layout, moved by an origin.
    unsafe fn strided_blocks(
        &self,
        width: LaunchWidth,
        blocks: &Blocks<'_>,
        bases: JobBases<'_>,
    ) -> Result<Option<Route>> {
        if let Some((starts, axes)) = bases.as_one_layout(blocks) {
            let piece = Piece {
                entry: 0,
                buffers: [0; 2],
                first_row: Span::new(starts, blocks.row_bytes),
                axes: &axes,
            };
            // SAFETY: the piece covers exactly the caller's blocks.
            return unsafe { self.strided(iter::once(piece), width, blocks.pairs.len()) }.map(Some);
        }
        let (total, per_launch) = (
            blocks.pairs.len() * blocks.layers,
            self.descriptors.slot_bytes / size_of::<[u64; 2]>(),
        );
        let mut first_rows = bases.first_rows(blocks).peekable();
        for done in (0..total).step_by(per_launch) {
            let failed =
                |error: Error| error.after(done > 0, done / blocks.layers, blocks.pairs.len());
            let (count, first) =
                (per_launch.min(total - done), *first_rows.peek().expect("some are left"));
            let Some(mut lease) = self.lease(count * size_of::<[u64; 2]>()).map_err(failed)? else {
                return Ok(None);
            };
            let origins = first_rows
                .by_ref()
                .take(count)
                .flat_map(|row| [0, 1].map(|side| row[side].wrapping_sub(first[side])));
            // SAFETY: the lease is aligned, and has room for the origins.
            unsafe {
                write_words(ptr::with_exposed_provenance_mut(lease.address() as usize), origins)
            };
            let piece = Piece {
                entry: 0,
                buffers: [0; 2],
                first_row: Span::new(first, blocks.row_bytes),
                axes: &blocks.axes,
            };
            let origins = (lease.address(), count);
            // SAFETY: the lease outlasts the kernel, and the caller vouches for the blocks.
            let launched = lease.enqueue(self.stream, || unsafe {
                self.kernel.launch_repeated(self.stream, &piece, origins, width)
            });
            launched.and_then(|()| lease.reclaim_finished(self.stream)).map_err(failed)?;
        }
        Ok(Some(by_kernel(total.div_ceil(per_launch))))
    }

    /// Each span comes with the first of the caller's `entries` behind it.
    pub unsafe fn spans(
        &self,
        how: &CopyLaunch,
        spans: impl Iterator<Item = (usize, Span)>,
        entries: usize,
    ) -> Result<Option<Route>> {
        let mut job = Job::of_spans(how);
        let most = how.tiles.min(self.descriptors.slot_bytes / size_of::<JobSpan>());
        let mut tiles = tiles(spans, how.tile_bytes).peekable();
        let mut launches = 0;
        while let Some(&(entry, _)) = tiles.peek() {
            let failed = |error: Error| error.after(launches > 0, entry, entries);
            let capacity = most
                .min(FIRST_LAUNCH_TILES.saturating_mul(4_usize.saturating_pow(launches as u32)));
            // A few ride in the launch itself, which saves a lease and a trip over the link.
            let (carried, mut lease) = (&mut job.carried[job.carried_bases as usize..], None);
            let mut table = carried.as_mut_ptr().cast::<JobSpan>();
            if size_of::<JobSpan>() * capacity > size_of_val(carried) {
                lease = self.lease(size_of::<JobSpan>() * capacity).map_err(failed)?;
                let Some(lease) = &lease else { return Ok(None) };
                table = ptr::with_exposed_provenance_mut(lease.address() as usize);
            }
            let (mut count, mut bits) = (0, 0);
            for (_, Span { src, dst, bytes }) in tiles.by_ref().take(capacity) {
                let span = JobSpan { offsets: [src, dst], bytes: bytes as u32, bases: [0; 2] };
                // SAFETY: the table is aligned, and has room for `capacity` tiles.
                unsafe { table.add(count).write(span) };
                count += 1;
                bits |= src | dst | bytes as u64;
            }
            (job.entries_at, job.entries) =
                (lease.as_ref().map_or(0, Lease::address), count as u32);
            job.note_alignment(bits);
            // SAFETY: the caller vouches for the spans.
            unsafe { self.launch(how, lease, &job) }.map_err(failed)?;
            launches += 1;
        }
        Ok(Some(by_kernel(launches)))
    }

    /// Bases that do not fit in the job go in a lease. With none, pairs go a few layers at a time.
    unsafe fn table(
        &self,
        how: &CopyLaunch,
        table: &Table,
        copy: &ResolvedCopy<'_>,
    ) -> Result<Option<Route>> {
        let (job, bases, mut lease) = (&mut Job::of_spans(how), table.bases(copy), None);
        if !table.fill(job, copy, bases) {
            let bytes = bases.len() * size_of::<u64>();
            lease = if bytes <= self.descriptors.slot_bytes { self.lease(bytes)? } else { None };
            job.bases_at = match (&lease, as_pairs(&copy.validated.shape)) {
                (Some(lease), _) => lease.address(),
                (None, Some(_)) => {
                    // SAFETY: this is the caller's ordered copy and its table.
                    return unsafe { self.table_by_layers(how, table, copy) }.map(Some);
                }
                (None, None) => return Ok(None),
            };
            // SAFETY: the lease is aligned, and has room for the bases.
            unsafe {
                write_words(ptr::with_exposed_provenance_mut(job.bases_at as usize), bases.words())
            };
        }
        // SAFETY: the job points at the ordered copy's table, and at bases that the job or the lease holds.
        unsafe { self.launch(how, lease, job) }.map(|()| Some(by_kernel(1)))
    }

    unsafe fn table_by_layers(
        &self,
        how: &CopyLaunch,
        table: &Table,
        copy: &ResolvedCopy<'_>,
    ) -> Result<Route> {
        let bases = table.bases(copy);
        let [sources, destinations] =
            bases.addresses.map(|all| all.chunks(CARRIED_WORDS as usize / 2));
        let launch = |launches: usize, (from, to)| {
            let job = &mut Job::of_spans(how);
            table.fill(job, copy, JobBases { addresses: [from, to], ..bases });
            if launches > 0 {
                // A bad pair counts once.
                job.rejected_at = 0;
            }
            // SAFETY: the job points at the ordered copy's table, and carries the bases of these layers.
            let launched = unsafe { self.kernel.launch(self.stream, how, job) };
            launched
                .map(|()| launches + 1)
                .map_err(|error| error.after(launches > 0, 0, table.len as usize))
        };
        self.recorded(|| sources.zip(destinations).try_fold(0, launch))
    }

    /// Launches a strided kernel for each piece, of this many entries.
    pub unsafe fn strided<'p>(
        &self,
        pieces: impl Iterator<Item = Piece<'p>>,
        width: LaunchWidth,
        entries: usize,
    ) -> Result<Route> {
        // SAFETY: the caller promises that the pieces belong to an ordered copy which the device can reach.
        self.recorded(|| unsafe { self.kernel.launch_strided(self.stream, pieces, width, entries) })
    }

    /// Records launches that take no descriptors. `launch` returns how many it made.
    pub fn recorded(&self, launch: impl FnOnce() -> Result<usize>) -> Result<Route> {
        let (launches, fence) = self.stream.fenced(launch)?;
        self.unleased.after_read(fence);
        launches.map(by_kernel)
    }

    fn lease(&self, bytes: usize) -> Result<Option<Lease<'_>>> {
        self.descriptors.lease_promptly(self.stream, bytes)
    }

    unsafe fn launch(&self, how: &CopyLaunch, lease: Option<Lease<'_>>, job: &Job) -> Result<()> {
        // SAFETY: the lease outlasts the kernel, and the caller vouches for the rest.
        let launch = || unsafe { self.kernel.launch(self.stream, how, job) };
        let Some(mut lease) = lease else {
            return self.recorded(|| launch().map(|()| 1)).map(drop);
        };
        lease.enqueue(self.stream, launch)?;
        lease.reclaim_finished(self.stream)
    }
}
