//! What the simulator runs in place of the mover's kernels: the same jobs, carried out in Rust.

#![allow(unsafe_code)]

use super::abi::{
    GatherAxis, GatherJob, Job, JobSpan, MANY_AXES, ManyAxesJob, PatchAxis, PatchJob,
    REPORTS_FAULTS, RowAxis, SmallBlocks, StridedJob,
};
use super::job::WORD;
use super::loaded::{NAMES, STRIDED_NAMES};
use crate::copy::Span;
use crate::copy::check::{Axes, Axis, AxisList, positions};
#[cfg(feature = "convert")]
use crate::engine::convert::with_converting_kernels;
#[cfg(feature = "convert")]
use crate::engine::packing::with_packing_kernels;
use crate::sim::{Config, KernelRun, Launch, host_pointer};

/// A kernel that the configuration has already comes first, and stays.
pub(crate) fn with_kernels(config: Config) -> Config {
    let stand_ins: [fn(&Launch) -> KernelRun; 8] =
        [general, general, small_blocks, layout, layout, patches, gather, many_axes];
    #[cfg(feature = "convert")]
    let config = with_packing_kernels(with_converting_kernels(config));
    let names = NAMES.iter().chain(&STRIDED_NAMES).map(|name| name.to_string_lossy());
    names.zip(stand_ins).fold(config, |config, (name, run)| config.kernel(&name, run))
}

/// # Safety
///
/// The address must be of live simulated memory that holds more than `index` of them.
unsafe fn read<T>(address: u64, index: usize) -> T {
    // SAFETY: the caller promises live simulated memory that holds this element.
    unsafe { host_pointer(address).cast::<T>().add(index).read_unaligned() }
}

/// # Safety
///
/// The span must lie in what the running kernel has declared.
unsafe fn copy(Span { src, dst, bytes }: Span) {
    // SAFETY: the simulator keeps declared memory alive. A user's pair may name one block twice.
    unsafe { host_pointer(src).copy_to(host_pointer(dst), bytes) }
}

/// Copies spans that are known at the launch.
fn copying(spans: Vec<Span>) -> KernelRun {
    let declared = spans.clone();
    // SAFETY: each span is declared below.
    let run = KernelRun::new(move || spans.iter().for_each(|&span| unsafe { copy(span) }));
    declared
        .into_iter()
        .fold(run, |run, span| run.reads(span.src, span.bytes).writes(span.dst, span.bytes))
}

fn rows<const ROOM: usize>(
    first: [u64; 2],
    bytes: usize,
    axes: AxisList<ROOM>,
) -> impl Iterator<Item = Span> {
    (0..positions(&axes)).map(move |row| {
        let [src, dst] = Axis::locate(&axes, first, row);
        Span { src, dst, bytes }
    })
}

fn small_blocks(launch: &Launch) -> KernelRun {
    // SAFETY: the mover passes one `SmallBlocks`.
    let job = unsafe { launch.argument::<SmallBlocks>(0) };
    let span = |entry| {
        // SAFETY: the mover has written this many pairs.
        let pair = unsafe { read::<[u32; 2]>(job.pairs_at, entry) };
        let [src, dst] =
            [0, 1].map(|side| job.bases[side] + u64::from(pair[side]) * job.strides[side]);
        Span { src, dst, bytes: job.bytes as usize }
    };
    copying((0..job.pairs as usize).map(span).collect()).reads(job.pairs_at, 8 * job.pairs as usize)
}

/// The `unsafe` functions read the job's tables, so they may be called only during its launch or its run.
impl Job {
    unsafe fn base(&self, side: usize, index: usize) -> u64 {
        let index = side * self.sources as usize + index;
        // SAFETY: the mover has written every base that its entries name.
        if self.bases_at == 0 { self.carried[index] } else { unsafe { read(self.bases_at, index) } }
    }

    unsafe fn span(&self, entry: usize) -> Span {
        // SAFETY: the mover has written a span for each entry.
        let JobSpan { offsets, bytes, bases } = unsafe {
            match self.entries_at {
                0 => self.carried[self.carried_bases as usize..]
                    .as_ptr()
                    .cast::<JobSpan>()
                    .add(entry)
                    .read(),
                at => read(at, entry),
            }
        };
        // SAFETY: the caller promises that the job's tables are alive.
        let [src, dst] =
            [0, 1].map(|side| unsafe { self.base(side, bases[side].into()) } + offsets[side]);
        Span { src, dst, bytes: bytes as usize }
    }

    unsafe fn pair(&self, entry: usize) -> [u32; 2] {
        if self.index_bytes > 0 {
            // SAFETY: there is an index of this size for each entry.
            let listed = unsafe {
                match self.index_bytes {
                    8 => read::<u64>(self.entries_at, entry).try_into().unwrap_or(u32::MAX),
                    _ => read(self.entries_at, entry),
                }
            };
            return if self.scatters == 0 {
                [listed, entry as u32]
            } else {
                [entry as u32, listed]
            };
        }
        match self.entries_at {
            0 => bytemuck::cast(self.carried[self.carried_bases as usize + entry]),
            // SAFETY: there is a pair for each entry.
            at => unsafe { read(at, entry) },
        }
    }

    unsafe fn rows_of(&self, pair: [u32; 2]) -> impl Iterator<Item = Span> {
        let axis = |raw: &RowAxis| Axis {
            len: raw.len as usize,
            strides: raw.strides.map(|stride| stride as isize),
        };
        let axes = Axes::from_iter(self.axes[..self.axis_count as usize].iter().map(axis));
        (0..self.sources as usize).flat_map(move |layer| {
            // SAFETY: the caller promises that the job's tables are alive.
let first = |side| unsafe { self.base(side, layer) } + u64::from(pair[side]) * self.block_strides[side];
            rows([0, 1].map(first), self.row_bytes as usize, axes)
        })
    }

    /// The user's pairs are not written yet at the launch, and may name any block.
    unsafe fn copying_unchecked(self) -> KernelRun {
        let reports = u32::from(self.is_unchecked) == REPORTS_FAULTS;
        // SAFETY: every block, the count and the place for faults are declared below.
        let mut run = KernelRun::new(move || unsafe {
            let count = if self.count_at == 0 { self.entries } else { read(self.count_at, 0) };
            let faults = (self.rejected_at != 0).then(|| host_pointer(self.rejected_at));
            if let Some(report) = faults.filter(|_| reports && count > self.entries) {
                report.cast::<u64>().add(1).write(u64::from(self.entries) << 32 | u64::from(count));
            }
            for entry in 0..count.min(self.entries) {
                let pair = self.pair(entry as usize);
                match ((0..2).find(|&side| pair[side] >= self.blocks[side]), faults) {
                    (None, _) => self.rows_of(pair).for_each(|row| copy(row)),
                    (Some(side), Some(report)) if reports => {
                        let low = (side as u32) << 31 | (entry + 1);
                        report
                            .cast::<u64>()
                            .write(u64::from(self.blocks[side]) << 32 | u64::from(low));
                    }
                    (Some(_), Some(counter)) => {
                        *counter.cast::<u32>() = counter.cast::<u32>().read().wrapping_add(1)
                    }
                    (Some(_), None) => {}
                }
            }
        });
        for block in 0..self.blocks[0] {
            // SAFETY: this is the launch, so the job's tables are alive.
            run = unsafe { self.rows_of([block, 0]) }
                .fold(run, |run, row| run.reads(row.src, row.bytes));
        }
        for block in 0..self.blocks[1] {
            // SAFETY: this is the launch, so the job's tables are alive.
            run = unsafe { self.rows_of([0, block]) }
                .fold(run, |run, row| run.writes(row.dst, row.bytes));
        }
        let size = |address, bytes| if address == 0 { 0 } else { bytes };
        let fault_bytes = if reports { size_of::<[u64; 2]>() } else { size_of::<u32>() };
        run.reads(self.count_at, size(self.count_at, size_of::<u32>()))
            .writes(self.rejected_at, size(self.rejected_at, fault_bytes))
    }
}

fn general(launch: &Launch) -> KernelRun {
    // SAFETY: the mover passes one `Job`.
    let job = unsafe { launch.argument::<Job>(0) };
    let entries = 0..job.entries as usize;
    let entry_bytes = match (job.row_bytes, job.index_bytes) {
        (0, _) => size_of::<JobSpan>(),
        (_, 0) => size_of::<u64>(),
        (_, bytes) => bytes.into(),
    };
    let table_bytes = if job.entries_at == 0 { 0 } else { entries.len() * entry_bytes };
    // SAFETY: this is the launch, so the job's tables are alive.
    let run = unsafe {
        match (job.row_bytes, job.is_unchecked) {
            (0, _) => copying(entries.map(|entry| job.span(entry)).collect()),
            (_, 0) => copying(entries.flat_map(|entry| job.rows_of(job.pair(entry))).collect()),
            _ => job.copying_unchecked(),
        }
    };
    run.reads(job.entries_at, table_bytes)
}

fn layout(launch: &Launch) -> KernelRun {
    // SAFETY: the mover passes one `StridedJob`.
    let job = unsafe { launch.argument::<StridedJob>(0) };
    let mut axes = job.axes[..job.axis_count as usize].iter().map(|raw| Axis {
        len: (raw.last_start + u64::from(raw.extent)) as usize,
        strides: raw.strides.map(|stride| stride as isize),
    });
    let bytes = axes.next().map_or(1, |row| row.len) * job.unit as usize;
    // SAFETY: this is the launch, and the mover has written an origin for each copy of the layout.
    unsafe {
        repeating(
            job.first,
            bytes,
            Axes::from_iter(axes),
            (job.origins_at, job.tiles / job.layout_tiles),
        )
    }
}

/// Copies a layout once for each of `count` origins, or once in place if their address is 0.
///
/// # Safety
///
/// The origins must be live simulated memory.
unsafe fn repeating(
    first: [u64; 2],
    bytes: usize,
    axes: Axes,
    (origins_at, count): (u64, u32),
) -> KernelRun {
    let count = count as usize;
    let first_row = |index| {
        // SAFETY: the caller promises this many origins.
        let listed = (origins_at != 0).then(|| unsafe { read(origins_at, index) });
        let origin: [u64; 2] = listed.unwrap_or_default();
        [0, 1].map(|side| first[side].wrapping_add(origin[side]))
    };
    let first_rows = Vec::from_iter((0..count).map(|index| (first_row(index), [bytes; 2])));
    let origins_bytes = if origins_at == 0 { 0 } else { count * size_of::<[u64; 2]>() };
    copying_rows(first_rows, axes).reads(origins_at, origins_bytes)
}

fn many_axes(launch: &Launch) -> KernelRun {
    // SAFETY: the mover passes one `ManyAxesJob`.
    let job = unsafe { launch.argument::<ManyAxesJob>(0) };
    let axes = job.axes[..job.axis_count as usize].iter().map(|raw| Axis {
        len: raw.len as usize,
        strides: raw.strides.map(|stride| stride as isize),
    });
    copying_rows(
        vec![(job.first, [job.unit as usize; 2])],
        AxisList::<{ MANY_AXES as usize }>::from_iter(axes),
    )
}

fn patches(launch: &Launch) -> KernelRun {
    // SAFETY: the mover passes one `PatchJob`.
    let job = unsafe { launch.argument::<PatchJob>(0) };
    let [unit, rows, columns] = [job.unit, job.rows, job.columns].map(|count| count as usize);
    // A line that is shorter than a word adjoins the next.
    let pitch = |side: usize, line: usize| match line * unit {
        WORD => job.word_strides[side] as isize,
        bytes => bytes as isize,
    };
    let within = [
        Axis { len: rows, strides: [pitch(0, columns), unit as isize] },
        Axis { len: columns, strides: [unit as isize, pitch(1, rows)] },
    ];
    let between = job.axes.map(|PatchAxis { strides, len, .. }| Axis {
        len: len as usize,
        strides: strides.map(|stride| stride as isize),
    });
    let axes = Axes::from_iter(within.into_iter().chain(between));
    // SAFETY: this is the launch, and the mover has written an origin for each copy of the layout.
    unsafe { repeating(job.first, unit, axes, (job.origins_at, job.tiles / job.layout_tiles)) }
}

fn gather(launch: &Launch) -> KernelRun {
    // SAFETY: the mover passes one `GatherJob`.
    let job = unsafe { launch.argument::<GatherJob>(0) };
    let (unit, mut axes) = (job.unit as usize, Axes::default());
    for GatherAxis { len, stride, .. } in &job.axes[..job.axis_count as usize] {
        let strides = [*stride as i32 as isize, positions(&axes) as isize];
        axes.push(Axis { len: *len as usize, strides: strides.map(|units| units * unit as isize) });
    }
    copying_rows(vec![(job.first, [unit; 2])], axes)
}

fn copying_rows<const ROOM: usize>(
    first_rows: Vec<([u64; 2], [usize; 2])>,
    axes: AxisList<ROOM>,
) -> KernelRun {
    // SAFETY: each row is declared.
    running_on_rows(first_rows, axes, |starts, [bytes, _]| unsafe {
        copy(Span::new(starts, bytes))
    })
}

/// Declares some rows, each repeated along the axes, and runs `action` on every one. A row is its start and its
/// bytes on each side.
pub(crate) fn running_on_rows<const ROOM: usize>(
    first_rows: Vec<([u64; 2], [usize; 2])>,
    axes: AxisList<ROOM>,
    action: impl Fn([u64; 2], [usize; 2]) + Send + Sync + 'static,
) -> KernelRun {
    let repeated = move |&(first, bytes): &([u64; 2], [usize; 2])| {
        (0..positions(&axes)).map(move |row| (Axis::locate(&axes, first, row), bytes))
    };
    let [reads, writes] = [0, 1].map(|side| {
        Vec::from_iter(
            first_rows
                .iter()
                .flat_map(|(first, bytes)| touched_ranges(first[side], bytes[side], &axes, side)),
        )
    });
    let run = KernelRun::new(move || {
        first_rows.iter().flat_map(repeated).for_each(|(starts, bytes)| action(starts, bytes))
    });
    let run = reads.into_iter().fold(run, |run, (start, bytes)| run.reads(start, bytes));
    writes.into_iter().fold(run, |run, (start, bytes)| run.writes(start, bytes))
}

/// The start and size of each range that one side touches, exactly. The other side's order does not matter here, so
/// that a transpose is one range and not one for each element.
fn touched_ranges(
    first: u64,
    row_bytes: usize,
    axes: &[Axis],
    side: usize,
) -> impl Iterator<Item = (u64, usize)> + use<> {
    let moving = axes.iter().filter(|axis| axis.strides[side] != 0);
    let mut first = [first; 2];
    let (bytes, axes) = AxisList::<{ MANY_AXES as usize }>::simplified(
        moving.map(|axis| Axis { len: axis.len, strides: [axis.strides[side]; 2] }),
        row_bytes,
        &mut first,
    );
    rows(first, bytes, axes).map(|row| (row.src, row.bytes))
}
