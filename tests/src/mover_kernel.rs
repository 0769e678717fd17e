//! The mover's kernel on the simulator: its own source, confined to what its job names.

use cuda_attr::sim::{KernelRun, Launch, host_pointer};

use crate::abi::{
    GatherJob, Job, JobSpan, ManyAxesJob, PatchJob, REPORTS_FAULTS, SmallBlocks, StridedJob,
    THIN_THREADS, THREADS, WORD,
};

/// The thread blocks, and the threads of each.
pub type Size = [u32; 2];
type Run = unsafe extern "C" fn(&Job, &Size, *const [u64; 3], usize);
type RunStrided = unsafe extern "C" fn(&StridedJob, &Size, *const [u64; 3], usize);

unsafe extern "C" {
    fn run_rows_kernel(job: &StridedJob, size: &Size, ranges: *const [u64; 3], count: usize);
    fn run_tiles_kernel(job: &StridedJob, size: &Size, ranges: *const [u64; 3], count: usize);
    fn run_patches_kernel(job: &PatchJob, size: &Size, ranges: *const [u64; 3], count: usize);
    fn run_gather_kernel(job: &GatherJob, size: &Size, ranges: *const [u64; 3], count: usize);
    fn run_many_axes_kernel(job: &ManyAxesJob, size: &Size, ranges: *const [u64; 3], count: usize);
    /// Each range is a start, an end, and where that memory really is.
    fn run_mover_kernel(job: &Job, size: &Size, ranges: *const [u64; 3], count: usize);
    fn run_thin_kernel(job: &Job, size: &Size, ranges: *const [u64; 3], count: usize);
    fn run_small_kernel(job: &SmallBlocks, size: &Size, ranges: *const [u64; 3], count: usize);
}

/// The starts and sizes of what a kernel reads, and of what it writes.
#[derive(Default)]
pub struct Touched(pub [Vec<(u64, u64)>; 2]);

impl Touched {
    fn read<T: Copy>(&mut self, address: u64, index: usize) -> T {
        let address = address + (index * size_of::<T>()) as u64;
        self.0[0].push((address, size_of::<T>() as u64));
        // SAFETY: the mover names only tables that it has written.
        unsafe { host_pointer(address).cast::<T>().read() }
    }

    /// Declares the accesses, and gives `body` the sorted ranges that it must keep to.
    pub fn run(self, body: impl Fn(&[[u64; 3]]) + Send + Sync + 'static) -> KernelRun {
        let range = |&(start, bytes)| [start, start + bytes, host_pointer(start) as u64];
        let mut allowed = Vec::from_iter(self.0.iter().flatten().map(range));
        allowed.sort_unstable();
        // Sources may nest, so each range reaches as far as any before it.
        (1..allowed.len()).for_each(|i| allowed[i][1] = allowed[i][1].max(allowed[i - 1][1]));
        let (run, [reads, writes]) = (KernelRun::new(move || body(&allowed)), self.0);
        let run = reads.into_iter().fold(run, |run, (at, bytes)| run.reads(at, bytes as usize));
        writes.into_iter().fold(run, |run, (at, bytes)| run.writes(at, bytes as usize))
    }
}

impl Job {
    fn base(&self, touched: &mut Touched, side: usize, index: usize) -> u64 {
        let index = side * self.sources as usize + index;
        if self.bases_at == 0 { self.carried[index] } else { touched.read(self.bases_at, index) }
    }

    fn touch_spans(&self, touched: &mut Touched) {
        for index in 0..self.entries as usize {
            let span = match self.entries_at {
                // SAFETY: the mover has written this many spans after the bases.
                0 => unsafe { self.carried[2..].as_ptr().cast::<JobSpan>().add(index).read() },
                at => touched.read(at, index),
            };
            for side in 0..2 {
                let start = self.base(touched, side, span.bases[side].into()) + span.offsets[side];
                touched.0[side].push((start, span.bytes.into()));
            }
        }
    }

    fn touch_block(&self, touched: &mut Touched, side: usize, block: u32) {
        for layer in 0..self.sources as usize {
            let base = self.base(touched, side, layer);
            let mut rows = vec![base + u64::from(block) * self.block_strides[side]];
            for axis in &self.axes[..self.axis_count as usize] {
                let along = |row: u64| {
                    (0..axis.len)
                        .map(move |step| row.wrapping_add(step.wrapping_mul(axis.strides[side])))
                };
                rows = rows.into_iter().flat_map(along).collect();
            }
            touched.0[side].extend(rows.into_iter().map(|row| (row, self.row_bytes)));
        }
    }

    fn touch_pairs(&self, touched: &mut Touched) {
        let entries = self.entries as usize;
        if self.entries_at != 0 {
            let entry_bytes = if self.index_bytes == 0 { 8 } else { self.index_bytes.into() };
            touched.0[0]
                .push((self.entries_at, entry_bytes * u64::from(self.entries * self.repeats)));
        }
        if self.is_unchecked != 0 {
            // The pairs are not written yet, and may name any block.
            for (side, counter) in [self.count_at, self.rejected_at].into_iter().enumerate() {
                (0..self.blocks[side]).for_each(|block| self.touch_block(touched, side, block));
                let is_report = side == 1 && u32::from(self.is_unchecked) == REPORTS_FAULTS;
                touched.0[side]
                    .extend((counter != 0).then_some((counter, if is_report { 16 } else { 4 })));
            }
            return;
        }
        for entry in 0..entries {
            let pair = match self.entries_at {
                0 => self.carried[self.carried_bases as usize + entry],
                // SAFETY: the mover has written this many pairs.
                at => unsafe { host_pointer(at).cast::<u64>().add(entry).read() },
            };
            self.touch_block(touched, 0, pair as u32);
            self.touch_block(touched, 1, (pair >> 32) as u32);
        }
    }
}

/// Declares what the descriptors say now. The kernel itself reads them when it runs, so descriptors
/// that are reused too early give wrong bytes or an abort.
fn blocks_or_spans(launch: &Launch, run: Run) -> KernelRun {
    // SAFETY: the mover passes one `Job`.
    let (job, size) = (unsafe { launch.argument::<Job>(0) }, [launch.grid[0], launch.block[0]]);
    let mut touched = Touched::default();
    match job.row_bytes {
        0 => job.touch_spans(&mut touched),
        _ => job.touch_pairs(&mut touched),
    }
    // SAFETY: the kernel is confined to ranges that the simulator keeps alive.
    touched.run(move |ranges| unsafe { run(&job, &size, ranges.as_ptr(), ranges.len()) })
}

pub fn mover(launch: &Launch) -> KernelRun {
    assert_eq!(launch.block, [THREADS, 1, 1]);
    blocks_or_spans(launch, run_mover_kernel)
}

pub fn thin(launch: &Launch) -> KernelRun {
    assert!(launch.block[0] <= THIN_THREADS);
    blocks_or_spans(launch, run_thin_kernel)
}

pub fn small_blocks(launch: &Launch) -> KernelRun {
    // SAFETY: the mover passes one `SmallBlocks`.
    let (job, size) =
        (unsafe { launch.argument::<SmallBlocks>(0) }, [launch.grid[0], launch.block[0]]);
    let mut touched = Touched::default();
    for entry in 0..job.pairs as usize {
        for (side, block) in touched.read::<[u32; 2]>(job.pairs_at, entry).into_iter().enumerate() {
            touched.0[side]
                .push((job.bases[side] + u64::from(block) * job.strides[side], job.bytes.into()));
        }
    }
    // SAFETY: the kernel is confined to ranges that the simulator keeps alive.
    touched
        .run(move |ranges| unsafe { run_small_kernel(&job, &size, ranges.as_ptr(), ranges.len()) })
}

/// The start and the size of the range that holds a unit at `first`, repeated along axes that reach this far.
fn hull(first: u64, unit: u32, reaches: impl Iterator<Item = i64> + Clone) -> (u64, u64) {
    let below: i64 = reaches.clone().map(|reach| reach.min(0)).sum();
    (
        first.wrapping_add_signed(below),
        reaches.map(i64::unsigned_abs).sum::<u64>() + u64::from(unit),
    )
}

/// The two hulls of a layout, moved by each of `count` origins.
fn repeated(hulls: [(u64, u64); 2], origins_at: u64, count: u32) -> Touched {
    let mut touched = Touched::default();
    for index in 0..count as usize {
        let origin: [u64; 2] =
            if origins_at == 0 { [0; 2] } else { touched.read(origins_at, index) };
        for (side, (start, bytes)) in hulls.into_iter().enumerate() {
            touched.0[side].push((start.wrapping_add(origin[side]), bytes));
        }
    }
    touched
}

/// Each side is confined to the range from its lowest byte to its highest.
fn strided(launch: &Launch, run: RunStrided) -> KernelRun {
    // SAFETY: the mover passes one `Job`.
    let (job, size) =
        (unsafe { launch.argument::<StridedJob>(0) }, [launch.grid[0], launch.block[0]]);
    let hull_of = |side: usize| {
        let axes = job.axes[..job.axis_count as usize].iter();
        let reaches = axes.map(|axis| {
            (axis.last_start as i64 + i64::from(axis.extent) - 1) * axis.strides[side] as i64
        });
        hull(job.first[side], job.unit, reaches)
    };
    let touched = repeated([0, 1].map(hull_of), job.origins_at, job.tiles / job.layout_tiles);
    // SAFETY: the kernel is confined to ranges that the simulator keeps alive.
    touched.run(move |ranges| unsafe { run(&job, &size, ranges.as_ptr(), ranges.len()) })
}

pub fn strided_rows(launch: &Launch) -> KernelRun {
    strided(launch, run_rows_kernel)
}

pub fn strided_tiles(launch: &Launch) -> KernelRun {
    strided(launch, run_tiles_kernel)
}

/// Each side is confined as for the other strided kernels.
pub fn strided_patches(launch: &Launch) -> KernelRun {
    // SAFETY: the mover passes one `PatchJob`.
    let (job, size) =
        (unsafe { launch.argument::<PatchJob>(0) }, [launch.grid[0], launch.block[0]]);
    let words = job.rows * job.columns * job.unit / WORD;
    let hulls = [0, 1].map(|side| {
        let axes = job.axes.iter().map(|axis| (axis.len, axis.strides[side]));
        let reaches = axes
            .chain([(words, job.word_strides[side])])
            .map(|(len, stride)| i64::from(len - 1) * stride as i64);
        hull(job.first[side], WORD, reaches)
    });
    let touched = repeated(hulls, job.origins_at, job.tiles / job.layout_tiles);
    // SAFETY: the kernel is confined to ranges that the simulator keeps alive.
    touched.run(move |ranges| unsafe {
        run_patches_kernel(&job, &size, ranges.as_ptr(), ranges.len())
    })
}

pub fn strided_gather(launch: &Launch) -> KernelRun {
    // SAFETY: the mover passes one `GatherJob`.
    let (job, size) =
        (unsafe { launch.argument::<GatherJob>(0) }, [launch.grid[0], launch.block[0]]);
    let reaches = job.axes[..job.axis_count as usize]
        .iter()
        .map(|axis| i64::from(axis.len - 1) * i64::from(axis.stride as i32) * i64::from(job.unit));
    let source = hull(job.first[0], job.unit, reaches);
    let destination = (job.first[1], u64::from(job.units) * u64::from(job.unit));
    // SAFETY: the kernel is confined to ranges that the simulator keeps alive.
    Touched([vec![source], vec![destination]])
        .run(move |ranges| unsafe { run_gather_kernel(&job, &size, ranges.as_ptr(), ranges.len()) })
}

pub fn strided_many_axes(launch: &Launch) -> KernelRun {
    // SAFETY: the mover passes one `ManyAxesJob`.
    let job = unsafe { launch.argument::<ManyAxesJob>(0) };
    let size = [launch.grid[0], launch.block[0]];
    let hulls = [0, 1].map(|side| {
        let axes = job.axes[..job.axis_count as usize].iter();
        hull(
            job.first[side],
            job.unit,
            axes.map(|axis| i64::from(axis.len - 1) * axis.strides[side] as i64),
        )
    });
    // SAFETY: the kernel is confined to ranges that the simulator keeps alive.
    repeated(hulls, 0, 1).run(move |ranges| unsafe {
        run_many_axes_kernel(&job, &size, ranges.as_ptr(), ranges.len())
    })
}
