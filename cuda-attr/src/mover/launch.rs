//! Loading and launching the copy kernel.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::{iter, ptr};

use crate::copy::check::{Blocks, Shape};
use crate::copy::exec::{Located, Span, uncached};
use crate::copy::route::Load;
use crate::device::{ActiveStream, Lease, StagingPool};
use crate::driver::{Handle, call};
use crate::sys::{CUfunc_st, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig};
use crate::{Device, Method, Result, Route};

static PTX: &CStr =
    match CStr::from_bytes_with_nul(concat!(include_str!("kernel.ptx"), "\0").as_bytes()) {
        Ok(ptx) => ptx,
        Err(_) => panic!("PTX is text"),
    };
const THREADS: u32 = 256;
const WORD: usize = 16;
/// What one thread block has in flight at once, and the largest tile.
const ROUND_BYTES: usize = 32 << 10;

/// `Job` in `kernel.cu`.
#[derive(Default)]
#[repr(C)]
struct Job {
    descriptors: u64,
    src: u64,
    dst: u64,
    block_bytes: u64,
    tiles: u64,
    word_shift: u32,
    ragged: u32,
    repeats: u32,
    pairs: u32,
}

/// The kernel, which is valid while its device lives.
pub(super) struct Kernel {
    function: Handle<CUfunc_st>,
    priority: i32,
}

impl Kernel {
    pub fn load(device: &Device, priority: i32) -> Result<Self> {
        let (driver, function) = (device.driver(), device.function(PTX, c"cuda_attr_move")?);
        let (_entered, mut least, mut greatest) = (device.context().enter()?, 0, 0);
        if driver.functions().cuCtxGetStreamPriorityRange.is_some() {
            // SAFETY: both are writable.
            unsafe { call!(driver, cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) }?;
        }
        Ok(Self { function, priority: priority.max(greatest).min(least) })
    }

    /// # Safety
    ///
    /// The job must be safe to run when the stream reaches it.
    unsafe fn launch(&self, stream: &ActiveStream<'_>, grid: u32, mut job: Job) -> Result<()> {
        let (driver, function, mut parameters) =
            (stream.driver(), self.function.0, [(&raw mut job).cast()]);
        let (parameters, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
        let id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY;
        let mut priority = CUlaunchAttribute { id, value: bytemuck::cast([self.priority; 16]) };
        let config = CUlaunchConfig {
            gridDimX: grid,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: THREADS,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: stream.raw(),
            attrs: &mut priority,
            numAttrs: 1,
        };
        // SAFETY: the kernel takes one `Job`, which the driver copies, and the caller vouches for it.
        unsafe {
            match driver.functions().cuLaunchKernelEx {
                Some(_) => call!(driver, cuLaunchKernelEx(&config, function, parameters, extra)),
                None => call!(
                    driver,
                    cuLaunchKernel(
                        function,
                        grid,
                        1,
                        1,
                        THREADS,
                        1,
                        1,
                        0,
                        stream.raw(),
                        parameters,
                        extra
                    )
                ),
            }
        }
    }
}

/// The launches of one copy. Its `unsafe` functions have the contract of [`copy`](Self::copy), and
/// return `None` if no memory is left for descriptors.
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
                Shape::Blocks(blocks)
                    if blocks.counts.iter().all(|&it| u32::try_from(it).is_ok()) =>
                {
                    self.blocks(blocks, copy.span([0; 2], [0; 2], blocks.bytes))
                }
                shape => self.spans(copy.rows(), shape.entries()),
            }
        }
    }

    /// The span is from block 0 to block 0.
    unsafe fn blocks(
        &self,
        blocks: &Blocks<'_>,
        Span { src, dst, bytes }: Span,
    ) -> Result<Option<Route>> {
        let tile_bytes = tile_bytes(self.load, self.thread_blocks);
        let per_launch = self.descriptors.slot_bytes / size_of::<[u32; 2]>();
        for (index, pairs) in blocks.pairs.chunks(per_launch).enumerate() {
            let failed = |error: crate::Error| {
                error.after(index > 0, index * per_launch, blocks.pairs.len())
            };
            let tiles = (pairs.len() * bytes.div_ceil(tile_bytes)) as u64;
            let grid = grid(tiles, tile_bytes, self.thread_blocks) as usize;
            let repeats = (grid.min(per_launch) / pairs.len()).max(1);
            let room = size_of::<[u32; 2]>() * pairs.len() * repeats;
            let Some(lease) = self.descriptors.lease(self.stream, room).map_err(failed)? else {
                return Ok(None);
            };
            let words = iter::repeat_n(pairs, repeats).flatten();
            let words = words.map(|&(from, to)| bytemuck::cast([from as u32, to as u32]));
            // SAFETY: the lease is aligned, and has room for every repeat of every pair.
            unsafe {
                uncached::write_words(
                    ptr::with_exposed_provenance_mut(lease.address() as usize),
                    words,
                )
            };
            let (block_bytes, repeats, pairs) = (bytes as u64, repeats as u32, pairs.len() as u32);
            let ragged = is_ragged(src | dst | block_bytes);
            let job =
                Job { src, dst, block_bytes, tiles, ragged, repeats, pairs, ..Job::default() };
            // SAFETY: the caller vouches for the blocks.
            unsafe { self.launch(lease, job, tile_bytes) }.map_err(failed)?;
        }
        Ok(Some(Route::new(Method::Kernel, blocks.pairs.len().div_ceil(per_launch))))
    }

    /// Each span comes with the first of the caller's `entries` behind it.
    unsafe fn spans(
        &self,
        spans: impl Iterator<Item = (usize, Span)>,
        entries: usize,
    ) -> Result<Option<Route>> {
        let tile_bytes = tile_bytes(self.load, self.thread_blocks);
        let most_tiles = self.load.rows.saturating_add(self.load.bytes / tile_bytes);
        let capacity = most_tiles.min(self.descriptors.slot_bytes / size_of::<[u64; 3]>());
        let cut = |(entry, span): (usize, Span)| {
            (0..span.bytes).step_by(tile_bytes).map(move |at| (entry, span.part(at, tile_bytes)))
        };
        let (mut tiles, mut launches) = (spans.flat_map(cut).peekable(), 0);
        while let Some(&(entry, _)) = tiles.peek() {
            let failed = |error: crate::Error| error.after(launches > 0, entry, entries);
            let room = size_of::<[u64; 3]>() * capacity;
            let Some(lease) = self.descriptors.lease(self.stream, room).map_err(failed)? else {
                return Ok(None);
            };
            let descriptors =
                ptr::with_exposed_provenance_mut::<[u64; 3]>(lease.address() as usize);
            let (mut count, mut low_bits) = (0, 0);
            for (_, Span { src, dst, bytes }) in tiles.by_ref().take(capacity) {
                // SAFETY: the lease is aligned, and has room for `capacity` tiles.
                unsafe { descriptors.add(count).write([src, dst, bytes as u64]) };
                count += 1;
                low_bits |= src | dst | bytes as u64;
            }
            let job = Job { tiles: count as u64, ragged: is_ragged(low_bits), ..Job::default() };
            // SAFETY: the caller vouches for the spans.
            unsafe { self.launch(lease, job, tile_bytes) }.map_err(failed)?;
            launches += 1;
        }
        Ok(Some(Route::new(Method::Kernel, launches)))
    }

    /// `descriptors` must hold the job's tiles or pairs.
    unsafe fn launch(&self, mut descriptors: Lease<'_>, job: Job, tile_bytes: usize) -> Result<()> {
        let grid = grid(job.tiles, tile_bytes, self.thread_blocks);
        let job = Job {
            descriptors: descriptors.address(),
            word_shift: (tile_bytes / WORD).ilog2(),
            ..job
        };
        // SAFETY: the lease outlasts the kernel, and the caller vouches for the rest.
        descriptors.enqueue(self.stream, || unsafe { self.kernel.launch(self.stream, grid, job) })
    }
}

/// A power of two: about one row, but small enough to share the bytes evenly among thread blocks.
fn tile_bytes(load: Load, thread_blocks: u32) -> usize {
    let even_share = (load.bytes / thread_blocks as usize / 8).max(4096);
    (load.bytes / load.rows).min(even_share).clamp(WORD, ROUND_BYTES).next_power_of_two()
}

/// As many thread blocks as each have a full round of work, up to the limit.
fn grid(tiles: u64, tile_bytes: usize, thread_blocks: u32) -> u32 {
    let tiles_per_round = (ROUND_BYTES / tile_bytes).min(THREADS as usize);
    tiles.div_ceil(tiles_per_round as u64).min(thread_blocks.into()) as u32
}

fn is_ragged(low_bits: u64) -> u32 {
    (!low_bits.is_multiple_of(WORD as u64)).into()
}
