//! Loading and launching the copy kernel.

#![allow(unsafe_code)]

use std::iter::{self, Peekable};
use std::ptr;
use std::sync::Arc;

use crate::copy::check::{Blocks, Shape};
use crate::copy::exec::{Located, Span, uncached};
use crate::copy::route::Load;
use crate::device::{ActiveStream, Context, Lease, StagingPool};
use crate::driver::{Handle, call};
use crate::sys::{CUfunc_st, CUmod_st};
use crate::{Device, Method, Result, Route};

const PTX: &str = concat!(include_str!("kernel.ptx"), "\0");
const THREADS: u32 = 256;
const WORD: usize = 16;
/// What one thread block has in flight at once, and the largest tile.
const ROUND_BYTES: usize = 32 << 10;
const DESCRIPTOR_SLOTS: usize = 8;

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

pub(super) struct Kernel {
    context: Arc<Context>,
    module: Handle<CUmod_st>,
    function: Handle<CUfunc_st>,
    /// The kernel reads its descriptors from here, so this also knows of every launch.
    descriptors: StagingPool,
}

impl Kernel {
    pub fn load(device: &Device, descriptor_bytes: usize) -> Result<Self> {
        let (context, driver) = (device.context(), device.driver());
        let _entered = context.enter_relaxed()?;
        let mut module = ptr::null_mut();
        // SAFETY: the PTX ends in a NUL, and `module` is writable.
        unsafe { call!(driver, cuModuleLoadData(&mut module, PTX.as_ptr().cast())) }?;
        let mut kernel = Self {
            context: Arc::clone(context),
            module: Handle(module),
            function: Handle(ptr::null_mut()),
            descriptors: StagingPool::new(
                context,
                descriptor_bytes / DESCRIPTOR_SLOTS,
                DESCRIPTOR_SLOTS,
            ),
        };
        let (function, name) = (&mut kernel.function.0, c"cuda_attr_move".as_ptr());
        // SAFETY: the module is loaded, and `function` is writable.
        unsafe { call!(driver, cuModuleGetFunction(function, module, name)) }?;
        Ok(kernel)
    }

    /// # Safety
    ///
    /// The device must be able to reach the memory, which must stay valid and free of conflicting
    /// uses until the stream has run the copy.
    pub unsafe fn copy(
        &self,
        stream: &ActiveStream<'_>,
        copy: &Located<'_>,
        load: Load,
        thread_blocks: u32,
    ) -> Result<Route> {
        // SAFETY: the caller's contract.
        unsafe {
            match &copy.checked.shape {
                // Filling the descriptors delays the launch, so a block's index has only 32 bits.
                Shape::Blocks(blocks)
                    if blocks.counts.iter().all(|&it| u32::try_from(it).is_ok()) =>
                {
                    let first = copy.span([0; 2], [0; 2], blocks.bytes);
                    self.copy_blocks(stream, blocks, first, load, thread_blocks)
                }
                shape => self.copy_spans(stream, copy.rows(), shape.entries(), load, thread_blocks),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`copy`](Self::copy). The span is from block 0 to block 0.
    unsafe fn copy_blocks(
        &self,
        stream: &ActiveStream<'_>,
        blocks: &Blocks<'_>,
        Span { src, dst, bytes }: Span,
        load: Load,
        thread_blocks: u32,
    ) -> Result<Route> {
        let tile_bytes = tile_bytes(load, thread_blocks);
        let pairs_per_launch = self.descriptors.slot_bytes / size_of::<[u32; 2]>();
        let launch = |pairs: &[(usize, usize)]| {
            let tiles = (pairs.len() * bytes.div_ceil(tile_bytes)) as u64;
            let grid = grid(tiles, tile_bytes, thread_blocks) as usize;
            let repeats = (grid.min(pairs_per_launch) / pairs.len()).max(1);
            let lease =
                self.descriptors.lease(stream, size_of::<[u32; 2]>() * pairs.len() * repeats)?;
            let words = iter::repeat_n(pairs, repeats).flatten();
            let words = words.map(|&(from, to)| bytemuck::cast([from as u32, to as u32]));
            // SAFETY: the lease is aligned, and has room for every repeat of every pair.
            unsafe { uncached::write_words(lease.pointer().cast(), words) };
            let (block_bytes, repeats, pairs) = (bytes as u64, repeats as u32, pairs.len() as u32);
            let ragged = is_ragged(src | dst | block_bytes);
            let job =
                Job { src, dst, block_bytes, tiles, ragged, repeats, pairs, ..Job::default() };
            // SAFETY: the caller vouches for the blocks.
            unsafe { self.launch(stream, lease, job, tile_bytes, thread_blocks) }
        };
        for (index, pairs) in blocks.pairs.chunks(pairs_per_launch).enumerate() {
            launch(pairs)
                .map_err(|it| it.after(index > 0, index * pairs_per_launch, blocks.pairs.len()))?;
        }
        Ok(Route::new(Method::Kernel, blocks.pairs.len().div_ceil(pairs_per_launch)))
    }

    /// Each span comes with the first of the caller's `entries` behind it.
    ///
    /// # Safety
    ///
    /// As for [`copy`](Self::copy).
    unsafe fn copy_spans(
        &self,
        stream: &ActiveStream<'_>,
        spans: impl Iterator<Item = (usize, Span)>,
        entries: usize,
        load: Load,
        thread_blocks: u32,
    ) -> Result<Route> {
        let tile_bytes = tile_bytes(load, thread_blocks);
        let most_tiles = load.rows.saturating_add(load.bytes / tile_bytes);
        let capacity = most_tiles.min(self.descriptors.slot_bytes / size_of::<[u64; 3]>());
        let launch = |tiles: &mut Peekable<_>| {
            let lease = self.descriptors.lease(stream, size_of::<[u64; 3]>() * capacity)?;
            let descriptors = lease.pointer().cast::<[u64; 3]>();
            let (mut count, mut low_bits) = (0, 0);
            for (_, Span { src, dst, bytes }) in tiles.take(capacity) {
                // SAFETY: the lease is aligned, and has room for `capacity` tiles.
                unsafe { descriptors.add(count).write([src, dst, bytes as u64]) };
                count += 1;
                low_bits |= src | dst | bytes as u64;
            }
            let job = Job { tiles: count as u64, ragged: is_ragged(low_bits), ..Job::default() };
            // SAFETY: the caller vouches for the spans.
            unsafe { self.launch(stream, lease, job, tile_bytes, thread_blocks) }
        };
        let mut tiles = spans
            .flat_map(|(entry, span)| {
                (0..span.bytes)
                    .step_by(tile_bytes)
                    .map(move |at| (entry, span.part(at, tile_bytes)))
            })
            .peekable();
        let mut launches = 0;
        while let Some(&(entry, _)) = tiles.peek() {
            launch(&mut tiles).map_err(|error| error.after(launches > 0, entry, entries))?;
            launches += 1;
        }
        Ok(Route::new(Method::Kernel, launches))
    }

    /// # Safety
    ///
    /// `descriptors` must hold the job's tiles or pairs, and those must be safe to copy.
    unsafe fn launch(
        &self,
        stream: &ActiveStream<'_>,
        mut descriptors: Lease<'_>,
        job: Job,
        tile_bytes: usize,
        thread_blocks: u32,
    ) -> Result<()> {
        let grid = grid(job.tiles, tile_bytes, thread_blocks);
        let mut job = Job {
            descriptors: descriptors.address(),
            word_shift: (tile_bytes / WORD).ilog2(),
            ..job
        };
        let mut parameters = [(&raw mut job).cast()];
        let (function, parameters, extra) =
            (self.function.0, parameters.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the kernel takes one `Job`, which the driver copies. The lease outlasts the
        // kernel.
        descriptors.enqueue(stream, || unsafe {
            call!(
                stream.driver(),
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
            )
        })
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        if self.descriptors.free() {
            // SAFETY: the module is ours, and every launch has finished.
            self.context.release(|driver| unsafe { call!(driver, cuModuleUnload(self.module.0)) });
        }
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
