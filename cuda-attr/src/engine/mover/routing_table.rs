//! A table of copies, and the route that each must take. No driver is involved.

use super::route::{Choice, MoverLimits, MoverRoute, StagedRoute, choose_route};
use crate::copy::Placement::{self, Array, Device, Other, Pageable, PartlyPageable, Pinned};
use crate::copy::check::{
    Axes, Axis, Blocks, Entry, Extent, List, Position, Shape, Strided, ValidatedCopy,
};
use crate::copy::exec::{UNCACHED_UPLOAD_BYTES, staging_chunk_bytes};
use crate::copy::route::{
    CopySize, DriverRoute, RoutingFacts, StreamState, admit, choose_driver_route,
};
use crate::copy::{Bases, Endpoint, ResolvedCopy};
use crate::driver::DriverSupport;
use crate::engine::copy::{EngineCopy, EntrySource};
use crate::engine::files::Files;
use crate::engine::kernels::{Entries, Faults, Table};
use crate::{CopyAttributes, Error, Feature, Layout, Location, Policy, Result, Side, Version};

/// What a user asks for. A count comes before a size in bytes.
#[derive(Clone, Copy, Debug)]
enum Ask {
    CopyTo(usize),
    CopyToWith(usize),
    /// An upload from a slice, or a raw `DuringApiCall` copy.
    ShortLived(usize),
    BlockPairs(usize, usize),
    Entries(usize, usize),
    /// Boxes, and the rows of 8 bytes in each.
    Boxes(usize, usize),
    BoxBatch(usize, usize),
    /// One box: its rows, and their size.
    Rows(usize, usize),
    /// Boxes of two rows of this size.
    WideBoxes(usize, usize),
    /// A pool's pairs, its buffers, and the rows of 8 bytes of a block in each.
    PoolPairs(usize, usize, usize),
    HintsAtDevice(usize),
    EntryHintsAtDevice(usize),
}

#[derive(Clone, Copy, Debug)]
struct Setting {
    version: (u32, u32),
    policy: Policy,
    stream: StreamState,
    tracked: bool,
    /// The mover's thread blocks, if there is a mover.
    mover: Option<u32>,
    workers: usize,
    has_strided_kernels: bool,
    kernel_max_link_entry_bytes: Option<usize>,
    ring_slot_bytes: usize,
    may_enter_graph: bool,
    /// If the entries are on the device, whether they are the user's.
    table: Option<bool>,
    file_side: Option<Side>,
}

const NATIVE: Setting = Setting {
    version: (13, 2),
    policy: Policy::Native,
    stream: StreamState::Ordinary,
    tracked: true,
    mover: None,
    workers: 4,
    has_strided_kernels: true,
    kernel_max_link_entry_bytes: Some(256 << 10),
    ring_slot_bytes: 0,
    may_enter_graph: false,
    table: None,
    file_side: None,
};
const COMPATIBLE: Setting = Setting { policy: Policy::Compatible, ..NATIVE };
const PLAIN: Setting = Setting { policy: Policy::Plain, ..NATIVE };
const MOVER: Setting = Setting { mover: Some(100), ..NATIVE };
const NO_KERNEL: Setting = Setting { mover: Some(0), ..NATIVE };
const UNSTRIDED: Setting = Setting { has_strided_kernels: false, ..MOVER };
const FEW_WORKERS: Setting = Setting { workers: 3, ..MOVER };
const GENTLE: Setting =
    Setting { kernel_max_link_entry_bytes: None, ring_slot_bytes: 16 * MIB, ..MOVER };
const IN_GRAPH: Setting =
    Setting { may_enter_graph: true, stream: StreamState::Capturing, ..MOVER };

impl Setting {
    fn on(self, major: u32, minor: u32) -> Self {
        Self { version: (major, minor), ..self }
    }

    fn legacy(self) -> Self {
        Self { stream: StreamState::Legacy, ..self }
    }

    fn capturing(self) -> Self {
        Self { stream: StreamState::Capturing, ..self }
    }

    fn planned(self) -> Self {
        Self { table: Some(false), ..self }
    }

    fn indexed(self) -> Self {
        Self { table: Some(true), ..self }
    }

    fn in_files(self, side: Side) -> Self {
        Self { file_side: Some(side), ..self }
    }

    fn raw(self) -> Self {
        Self { tracked: false, ..self }
    }
}

fn boxes(count: usize, rows: usize) -> Shape<'static> {
    // The source repeats along the outer axis, which no box can.
    let from = Layout::new(&[count, rows, 8], &[0, 16, 1], 0).unwrap();
    packing(from)
}

fn packing(from: Layout) -> Shape<'static> {
    let pair = (from, Layout::contiguous(from.shape()).unwrap());
    let everything = Extent { start: 0, len: usize::MAX };
    Shape::Strided(Strided::check(&[pair], [everything; 2], 1, false).unwrap())
}

fn blocks(count: usize, len: usize, pairs: &[(usize, usize)]) -> Blocks<'_> {
    Blocks::packed([count; 2], len, pairs, false).unwrap()
}

/// Gives `answer` the copy, and all else that routing knows.
fn pose<R>(
    (setting, ask, placement): (Setting, Ask, [Placement; 2]),
    answer: impl FnOnce(&EngineCopy<'_>, &RoutingFacts<'_>) -> R,
) -> R {
    let (mut attributes, mut list) = (CopyAttributes::new(), List::default());
    let pairs;
    let (shape, feature) = match ask {
        Ask::CopyTo(bytes) => (Shape::Span(bytes), Feature::Baseline),
        Ask::CopyToWith(bytes) | Ask::ShortLived(bytes) => {
            (Shape::Span(bytes), Feature::CopyWithAttributes)
        }
        Ask::BlockPairs(count, bytes) => {
            pairs = Vec::from_iter((0..count).map(|block| (0, block)));
            (Shape::Blocks(blocks(count, bytes, &pairs)), Feature::CopyBatch)
        }
        Ask::Entries(count, len) => {
            list.set_attributes(attributes).unwrap();
            let start = |buffer| Position { buffer, offset: 0 };
            (0..count).for_each(|index| {
                list.push(index, Entry { from: start(0), to: start(index), len })
            });
            (Shape::List(list), Feature::CopyBatch)
        }
        Ask::Boxes(count, rows) => (boxes(count, rows), Feature::Copy3dWithAttributes),
        Ask::BoxBatch(count, rows) => (boxes(count, rows), Feature::Copy3dBatch),
        Ask::Rows(rows, bytes) => {
            let from = Layout::new(&[rows, bytes], &[2 * bytes as isize, 1], 0).unwrap();
            let is_file = setting.file_side.is_some();
            (packing(from), if is_file { Feature::Baseline } else { Feature::Copy3dWithAttributes })
        }
        Ask::WideBoxes(count, bytes) => {
            let from = Layout::new(&[count, 2, bytes], &[0, 2 * bytes as isize, 1], 0).unwrap();
            (packing(from), Feature::Copy3dBatch)
        }
        Ask::PoolPairs(count, layers, rows) => {
            pairs = Vec::from_iter((0..count).map(|block| (0, block)));
            let axes = Axes::from_iter([Axis { len: rows, strides: [16, 16] }]);
            let blocks = blocks(count, 8, &pairs);
            (Shape::Blocks(Blocks { axes, layers, ..blocks }), Feature::CopyBatch)
        }
        Ask::EntryHintsAtDevice(ordinal) => {
            list.set_attributes(attributes.src_location(Location::Device(ordinal))).unwrap();
            (Shape::List(list), Feature::CopyBatch)
        }
        Ask::HintsAtDevice(ordinal) => {
            attributes = attributes.dst_location(Location::Device(ordinal));
            (Shape::Span(8), Feature::CopyWithAttributes)
        }
    };
    let (validated, bases) = (ValidatedCopy::new(shape, feature, attributes), [0; 4096]);
    let mut endpoints = placement.map(|placement| Endpoint::new(placement, Bases::Layers(&bases)));
    endpoints[0].is_short_lived = matches!(ask, Ask::ShortLived(_));
    let copy = ResolvedCopy::new(&validated, &endpoints, setting.tracked);

    let Setting { version: (major, minor), policy, stream, may_enter_graph, .. } = setting;
    let policy = if setting.mover.is_some() && policy == Policy::Native {
        Policy::Compatible
    } else {
        policy
    };
    let (version, old_batch) = (Version::new(major, minor), major < 13);
    let driver = &DriverSupport::lacking(version, [None; Feature::ALL.len()], [old_batch; 2]);
    let max_pitch = 1 << 30;
    let table = setting.table.map(|is_unchecked| {
        let entries = if is_unchecked {
            Entries::UserPairs { count_at: 0, faults: Faults::CountedAt(0), list: None }
        } else {
            Entries::Pairs
        };
        Table { address: 0, len: 0, entries, size: CopySize::of(&copy, max_pitch) }
    });
    let on = RoutingFacts { driver, device_count: 1, max_pitch, policy, stream, may_enter_graph };
    let files = setting.file_side.map(|side| Files { side, files: &[] });
    let entries = table.as_ref().map_or(EntrySource::Host, EntrySource::Device);
    answer(&EngineCopy { resolved: copy, files, entries }, &on)
}

fn limits(setting: Setting, thread_blocks: u32) -> MoverLimits {
    MoverLimits {
        thread_blocks,
        strided_thread_blocks: 10 * thread_blocks,
        link_thread_blocks: thread_blocks.min(16),
        has_strided_kernels: setting.has_strided_kernels,
        #[cfg(feature = "convert")]
        has_converting_kernels: true,
        kernel_min_entries: 8,
        kernel_max_link_entry_bytes: setting.kernel_max_link_entry_bytes,
        staging_min_bytes: MIB,
        slot_bytes: 2 * MIB,
        workers: setting.workers,
        ring_slot_bytes: setting.ring_slot_bytes,
        ring_min_run_bytes: 256 << 10,
    }
}

fn mover_choice(
    setting: Setting,
    copy: &EngineCopy<'_>,
    on: &RoutingFacts<'_>,
) -> Result<Option<Choice>> {
    let limits = setting.mover.map(|thread_blocks| {
        limits(setting, thread_blocks).without_kernels_if(on.policy == Policy::Plain)
    });
    limits.map(|limits| choose_route(copy, on, &limits)).transpose()
}

fn describe_steps(
    setting: Setting,
    copy: &EngineCopy<'_>,
    on: &RoutingFacts<'_>,
) -> Result<String> {
    let staging = |by, side: Side, chunk_bytes: usize, bypasses_cache| {
        format!(
            ", {side} by {by} in {} KiB{}",
            chunk_bytes >> 10,
            if bypasses_cache { " uncached" } else { "" }
        )
    };
    let note = |what, value| if value > 0 { format!(", {what} {value}") } else { String::new() };
    admit(copy, on)?;
    let steps = match mover_choice(setting, copy, on)?.map(|choice| (choice.route, choice.ring)) {
        Some((MoverRoute::Driver(call), _))
            if on.stream == StreamState::Capturing && copy.is_tracked =>
        {
            format!("{:?} nodes", call.method)
        }
        None | Some((MoverRoute::Driver(_), _)) => {
            let DriverRoute { call, work } = choose_driver_route(copy, on)?;
            let staged = match copy.file_side() {
                Some(side) => {
                    let how = StagedRoute::by_caller(copy, side, work.bytes, 2 * MIB).staging;
                    staging("caller", side, how.chunk_bytes, how.bypasses_cache)
                }
                None if copy.is_from_slice() => staging(
                    "caller",
                    Side::Source,
                    staging_chunk_bytes(work.bytes, 2 * MIB),
                    work.bytes >= UNCACHED_UPLOAD_BYTES,
                ),
                None => String::new(),
            };
            format!("{:?}{staged}", call.method)
        }
        Some((_, Some(ring))) => format!("Ring in {} by {:?}", ring.count, ring.method),
        Some((MoverRoute::Kernel { launch, .. }, _)) if copy.table().is_some() => {
            format!("Table {}", launch.width.thread_blocks)
        }
        Some((MoverRoute::Kernel { launch, .. }, _)) => {
            format!("Kernel {}", launch.width.thread_blocks)
        }
        Some((MoverRoute::Strided(width), _)) => format!("Strided {}", width.thread_blocks),
        #[cfg(feature = "convert")]
        Some((MoverRoute::Converting(_), _)) => "Converting".to_owned(),
        Some((MoverRoute::Split(_), _)) => "Split".to_owned(),
        Some((MoverRoute::Staged(staged), _)) => {
            let by_kernel =
                staged.launch.map(|launch| format!("Kernel {}", launch.width.thread_blocks));
            by_kernel.unwrap_or(format!("{:?}", staged.method))
                + &staging(
                    "mover",
                    staged.staging.side,
                    staged.staging.chunk_bytes,
                    staged.staging.bypasses_cache,
                )
                + &note("shares of", staged.share_bytes >> 10)
                + &note("boxes by", staged.boxes.map_or(0, |width| width.thread_blocks as usize))
                + &note("gaps of", staged.max_gap)
        }
    };
    Ok(steps + if copy.must_be_waited_for() { ", waits" } else { "" })
}

fn describe(setting: Setting, ask: Ask, placement: [Placement; 2]) -> String {
    match pose((setting, ask, placement), |copy, on| describe_steps(setting, copy, on)) {
        Ok(steps) => steps,
        Err(Error::DriverTooOld { required, .. }) => format!("needs {required}"),
        Err(Error::NeedsKernel { why }) if setting.table.is_some() => why.to_owned(),
        Err(Error::NeedsKernel { .. }) => "NeedsKernel".to_owned(),
        Err(Error::TooLarge { .. }) => "TooLarge".to_owned(),
        Err(Error::NoSuchDevice { .. }) => "NoSuchDevice".to_owned(),
        Err(Error::Capturing { .. }) => "Capturing".to_owned(),
        Err(Error::LegacyStream { .. }) => "LegacyStream".to_owned(),
        Err(error) => error.to_string(),
    }
}

const MIB: usize = 1 << 20;
const UP: [Placement; 2] = [Pinned, Device];
const DOWN: [Placement; 2] = [Device, Pinned];
const WITHIN: [Placement; 2] = [Device, Device];
const FROM_HEAP: [Placement; 2] = [Pageable, Device];
const TO_HEAP: [Placement; 2] = [Device, Pageable];

#[test]
fn each_copy_takes_its_route() {
    use Ask::*;
    #[rustfmt::skip]
    let table = [
        // Each shape, policy and driver.
        (NATIVE.on(12, 0), CopyTo(8), UP, "Plain"),
        (NATIVE, CopyToWith(8), UP, "WithAttributes"),
        (NATIVE.on(13, 0), CopyToWith(8), UP, "needs 13.2"),
        (COMPATIBLE.on(13, 0), CopyToWith(8), UP, "Batch"),
        (COMPATIBLE.on(12, 8), CopyToWith(8), UP, "OldBatch"),
        (COMPATIBLE.on(12, 4), CopyToWith(8), UP, "Plain"),
        (PLAIN, CopyToWith(8), UP, "Plain"),
        (NATIVE, BlockPairs(9, 8), DOWN, "Batch"),
        (NATIVE.on(12, 8), Entries(9, 8), [Other, Device], "OldBatch"),
        (NATIVE.on(12, 4), BlockPairs(9, 8), WITHIN, "needs 12.8"),
        (COMPATIBLE.on(12, 4), Entries(9, 8), WITHIN, "Plain"),
        (PLAIN, BlockPairs(9, 8), UP, "Plain"),
        (NATIVE, Boxes(1, 4), UP, "WithAttributes"),
        (NATIVE, Boxes(2, 4), UP, "Batch"),
        (NATIVE, BoxBatch(1, 4), UP, "Batch"),
        (NATIVE.raw(), BoxBatch(1, 4), UP, "WithAttributes"),
        (NATIVE.raw().on(13, 0), BoxBatch(1, 4), UP, "Batch"),
        (NATIVE.raw(), BoxBatch(2, 4), UP, "Batch"),
        (NATIVE.on(13, 0), Boxes(1, 4), UP, "needs 13.2"),
        (COMPATIBLE.on(12, 8), Boxes(2, 4), UP, "OldBatch"),
        (PLAIN, Boxes(2, 4), UP, "Plain"),
        (NATIVE, Boxes((1 << 24) + 1, 2), WITHIN, "TooLarge"),
        (PLAIN, HintsAtDevice(1), UP, "NoSuchDevice"),
        (NATIVE, HintsAtDevice(0), UP, "WithAttributes"),
        // Pageable memory.
        (NATIVE.on(13, 0), CopyToWith(8), FROM_HEAP, "Plain"),
        (NATIVE.on(12, 0), BlockPairs(9, 8), TO_HEAP, "Plain"),
        (NATIVE, Entries(9, 8), [PartlyPageable, Device], "Plain"),
        (NATIVE.legacy(), Boxes(1, 4), FROM_HEAP, "Plain"),
        (NATIVE, ShortLived(8), FROM_HEAP, "WithAttributes, source by caller in 256 KiB"),
        (NATIVE.on(13, 0), ShortLived(8), FROM_HEAP, "needs 13.2"),
        (NATIVE, ShortLived(8), [Pageable; 2], "Plain, source by caller in 256 KiB"),
        (NATIVE.raw(), ShortLived(8), UP, "WithAttributes, waits"),
        (NATIVE.raw(), ShortLived(8), [PartlyPageable; 2], "Plain, waits"),
        // The state of the stream.
        (NATIVE.legacy(), CopyTo(8), UP, "Plain"),
        (NATIVE.legacy(), BlockPairs(9, 8), UP, "LegacyStream"),
        (COMPATIBLE.legacy(), CopyToWith(8), UP, "Plain"),
        (COMPATIBLE.capturing(), CopyTo(8), UP, "Capturing"),
        (NATIVE.capturing().raw(), CopyToWith(8), UP, "Capturing"),
        (COMPATIBLE.capturing().raw(), Entries(9, 8), UP, "Plain"),
        (COMPATIBLE.capturing().raw(), ShortLived(8), UP, "Capturing"),
        (MOVER.capturing().raw(), Entries(9, 8), UP, "Plain"),
        (MOVER.legacy(), BlockPairs(9, 8), UP, "Kernel 16"),
        // A mover's kernel.
        (MOVER.on(12, 0), BlockPairs(8, 8), WITHIN, "Kernel 100"),
        (MOVER, BlockPairs(7, 8), WITHIN, "Batch"),
        (MOVER.on(13, 0), CopyToWith(8), WITHIN, "Batch"),
        (MOVER, Entries(8, 256 << 10), DOWN, "Kernel 16"),
        (MOVER, Entries(8, (256 << 10) + 1), DOWN, "Batch"),
        (MOVER, Entries(8, MIB), WITHIN, "Kernel 100"),
        (MOVER, Entries(0, 8), WITHIN, "Batch"),
        (MOVER, BlockPairs(8, 8), [Pinned; 2], "Batch"),
        (MOVER, BlockPairs(8, 8), [Other, Device], "Batch"),
        (MOVER, Boxes(8, 16), WITHIN, "Kernel 100"),
(MOVER, Boxes(8, 17), WITHIN, "Strided 1000"),
        (UNSTRIDED, Boxes(8, 512), WITHIN, "Kernel 100"),
        (UNSTRIDED, Boxes(8, 1024), WITHIN, "Batch"),
        (Setting { policy: Policy::Plain, ..MOVER }, BlockPairs(8, 8), WITHIN, "Plain"),
        (NO_KERNEL, BlockPairs(8, 8), WITHIN, "Batch"),
        // A mover's strided kernels.
        (MOVER, Rows(129, 8), WITHIN, "Strided 1000"),
        (MOVER, Rows(128, 8), WITHIN, "WithAttributes"),
        (MOVER, Rows(8, MIB / 8), WITHIN, "Strided 1000"),
        (MOVER, Rows(8, MIB / 8 - 1), WITHIN, "WithAttributes"),
        (MOVER, Rows(7, MIB), WITHIN, "WithAttributes"),
        (MOVER, Rows(4096, 1023), UP, "Strided 16"),
        (MOVER, Rows(4096, 1024), DOWN, "WithAttributes"),
        (MOVER, Rows(513, 8), [Other, Device], "WithAttributes"),
        (MOVER, Boxes((1 << 24) + 1, 2), WITHIN, "Strided 1000"),
        (MOVER, Boxes(1 << 36, 2), WITHIN, "TooLarge"),
        (UNSTRIDED, Boxes((1 << 24) + 1, 2), WITHIN, "TooLarge"),
        (NO_KERNEL, Rows(129, 8), WITHIN, "WithAttributes"),
        (Setting { policy: Policy::Plain, ..MOVER }, Rows(129, 8), WITHIN, "Plain"),
        (IN_GRAPH, Rows(2, 8), WITHIN, "Strided 1000"),
        (IN_GRAPH, Rows(2, 8), FROM_HEAP, "NeedsKernel"),
        (IN_GRAPH.in_files(Side::Source), Rows(2, 8), [Other, Device], "Capturing"),
        (IN_GRAPH.raw(), Rows(129, 8), WITHIN, "Plain"),
        (Setting { has_strided_kernels: false, ..IN_GRAPH }, Rows(2, 8), WITHIN, "NeedsKernel"),
        (MOVER, Rows(1, 8 * MIB), WITHIN, "WithAttributes"),
        (MOVER, WideBoxes(8, 128 << 10), UP, "Strided 16"),
        (MOVER, WideBoxes(8, (128 << 10) + 1), UP, "Batch"),
        (MOVER, WideBoxes(7, 128 << 10), UP, "Batch"),
        // Beside a model: the ring, and large entries on the copy engines.
        (GENTLE, BlockPairs(64, 4096), DOWN, "Ring in 1 by Batch"),
        (GENTLE, BlockPairs(63, 4096), DOWN, "Kernel 16"),
        (GENTLE, BlockPairs(8192, 4096), DOWN, "Ring in 2 by Batch"),
        (GENTLE.on(12, 4), BlockPairs(64, 4096), DOWN, "Ring in 1 by Plain"),
        (GENTLE, BlockPairs(64, 4096), UP, "Kernel 16"),
        (GENTLE, BlockPairs(64, 4096), WITHIN, "Kernel 100"),
        (GENTLE, Rows(32 << 10, 8), DOWN, "Ring in 1 by Batch"),
        (GENTLE, Rows(32 << 10, 8), UP, "Strided 16"),
        (GENTLE.raw(), Rows(32 << 10, 8), DOWN, "Strided 16"),
        (GENTLE.indexed(), BlockPairs(64, 4096), DOWN, "Table 16"),
        (GENTLE, Entries(8, (32 << 10) - 1), DOWN, "Kernel 16"),
        (GENTLE, Entries(1024, 32 << 10), DOWN, "Batch"),
        (GENTLE, Entries(1025, (64 << 10) - 1), DOWN, "Kernel 16"),
        (GENTLE, Entries(1025, 64 << 10), DOWN, "Batch"),
        (GENTLE, Entries(1024, 32 << 10), UP, "Batch"),
        (GENTLE, Entries(513, 64 << 10), UP, "Kernel 16"),
        (GENTLE, Entries(513, (64 << 10) + 2), UP, "Batch"),
        (GENTLE, Entries(513, (256 << 10) + 16), UP, "Batch"),
        // Graphs.
        (IN_GRAPH, CopyTo(8), UP, "Plain nodes"),
        (IN_GRAPH, BlockPairs(7, 8), WITHIN, "Plain nodes"),
        (IN_GRAPH, BlockPairs(8, 8), WITHIN, "Kernel 100"),
        // Pools, plans and indices.
        (NATIVE, EntryHintsAtDevice(1), UP, "NoSuchDevice"),
        (MOVER, PoolPairs(2, 2, 2), UP, "Kernel 16"),
        (MOVER, PoolPairs(1, 1, 7), UP, "Batch"),
        (MOVER, PoolPairs(1, 1, 8), UP, "Kernel 16"),
        (NATIVE, PoolPairs(4097, 4096, 1), UP, "TooLarge"),
        (Setting { policy: Policy::Plain, ..MOVER }, BlockPairs(8, 8), UP, "Plain"),
        (Setting { policy: Policy::Plain, ..MOVER }, BlockPairs(513, 4096), UP, "Plain"),
        (MOVER.planned(), BlockPairs(8, 8), WITHIN, "Table 100"),
        (MOVER.planned(), BlockPairs(1, 8), WITHIN, "Batch"),
        (IN_GRAPH.planned(), BlockPairs(1, 8), UP, "Table 16"),
        (MOVER.indexed(), BlockPairs(1, 8), WITHIN, "Table 100"),
        (NO_KERNEL.indexed(), BlockPairs(1, 8), WITHIN, "the kernel did not load, or is turned off"),
        // Files.
        (NATIVE.on(12, 0).in_files(Side::Source), Rows(1, 8), [Other, Device], "Plain, source by caller in 256 KiB"),
        (NATIVE.in_files(Side::Destination), Rows(4, MIB), [Pinned, Other], "Plain, destination by caller in 512 KiB"),
        (MOVER.in_files(Side::Source), Rows(1, 8), [Other, Other], "Plain, source by mover in 256 KiB, gaps of 4096"),
        (MOVER.in_files(Side::Destination), Rows(64, MIB), [Device, Other], "Batch, destination by mover in 2048 KiB uncached, shares of 512"),
        (MOVER.in_files(Side::Source), Rows(513, 8), [Other, Device], "Kernel 16, source by mover in 256 KiB, boxes by 16, gaps of 4096"),
        (MOVER.in_files(Side::Source), Rows(513, 8), [Other, Pinned], "Plain, source by mover in 256 KiB, gaps of 4096"),
        // A mover's staging.
        (MOVER, Rows(MIB, 1), FROM_HEAP, "Kernel 16, source by mover in 256 KiB uncached, shares of 64, boxes by 16"),
        (MOVER, Rows(MIB - 1, 1), FROM_HEAP, "Plain"),
        (MOVER, Boxes(8, 64), FROM_HEAP, "Kernel 16, source by mover in 256 KiB"),
        (MOVER, Rows(1024, 4096), TO_HEAP, "Kernel 16, destination by mover in 512 KiB, shares of 128"),
        (MOVER, Boxes(8, 1024), TO_HEAP, "Kernel 16, destination by mover in 256 KiB, boxes by 16"),
        (MOVER, Boxes((1 << 24) + 1, 2), TO_HEAP, "Kernel 16, destination by mover in 2048 KiB uncached, shares of 256, boxes by 16"),
        (UNSTRIDED, Boxes(8, 1024), TO_HEAP, "Plain"),
        (UNSTRIDED, Boxes((1 << 24) + 1, 2), TO_HEAP, "TooLarge"),
        (FEW_WORKERS, Boxes(8, 1024), FROM_HEAP, "Kernel 16, source by mover in 256 KiB, boxes by 16, gaps of 3"),
        (FEW_WORKERS.raw(), Boxes(8, 1024), FROM_HEAP, "Kernel 16, source by mover in 256 KiB, boxes by 16"),
        (MOVER, ShortLived(MIB), FROM_HEAP, "Batch, source by mover in 256 KiB uncached, shares of 64"),
        (MOVER, ShortLived(MIB - 1), FROM_HEAP, "WithAttributes, source by caller in 256 KiB uncached"),
        (MOVER, CopyTo(8 * MIB), TO_HEAP, "Batch, destination by mover in 1024 KiB, shares of 256"),
        (MOVER, CopyTo(32 * MIB), TO_HEAP, "Batch, destination by mover in 2048 KiB uncached, shares of 256"),
        (MOVER, BlockPairs(8192, 4096), TO_HEAP, "Kernel 16, destination by mover in 2048 KiB uncached, shares of 256"),
        (MOVER, BlockPairs(8, 8), FROM_HEAP, "Kernel 16, source by mover in 256 KiB"),
        (MOVER, BlockPairs(7, 8), FROM_HEAP, "Plain"),
        (MOVER, BlockPairs(8, MIB), [Pageable, Pinned], "Plain"),
        (NO_KERNEL, BlockPairs(8, 8), FROM_HEAP, "Plain"),
        (NO_KERNEL, BlockPairs(256, 4096), FROM_HEAP, "Batch, source by mover in 256 KiB uncached, shares of 64"),
        (NO_KERNEL, Boxes(1, MIB), FROM_HEAP, "Plain"),
    ];
    for (setting, ask, placement, expected) in table {
        assert_eq!(
            describe(setting, ask, placement),
            expected,
            "{ask:?} {placement:?} {setting:?}"
        );
    }
}

#[test]
fn the_axes_of_an_array_are_never_reordered() {
    let from = Layout::new(&[16, 16], &[1, 16], 0).unwrap();
    let strided = Strided::with_array(&from, &Layout::contiguous(&[16, 16]).unwrap(), 1).unwrap();
    let validated =
        ValidatedCopy::new(Shape::Strided(strided), Feature::Copy3dBatch, CopyAttributes::new());
    let endpoints = [Device, Array].map(|placement| Endpoint::new(placement, Bases::Absolute(0)));
    let size = CopySize::of(&ResolvedCopy::new(&validated, &endpoints, true), 1 << 30);
    assert_eq!(size, CopySize { operations: 16, rows: 256, bytes: 256 });
}

#[test]
fn a_weaker_call_than_was_asked_for_has_a_reason() {
    use Ask::*;
    let table = [
        (NATIVE, CopyToWith(8), UP, ""),
        (PLAIN, CopyToWith(8), UP, ""),
        (NATIVE, CopyTo(8), FROM_HEAP, ""),
        (MOVER.legacy(), BlockPairs(8, 8), UP, ""),
        (COMPATIBLE.on(13, 0), CopyToWith(8), UP, "the driver"),
        (COMPATIBLE.legacy(), CopyToWith(8), UP, "the legacy"),
        (COMPATIBLE.capturing().raw(), CopyToWith(8), UP, "a capturing"),
        (NATIVE, CopyToWith(8), FROM_HEAP, "pageable memory"),
    ];
    for (setting, ask, placement, expected) in table {
        let why = pose((setting, ask, placement), |copy, on| {
            let work = match mover_choice(setting, copy, on).unwrap() {
                Some(choice) => choice.work,
                None => choose_driver_route(copy, on).unwrap().work,
            };
            work.fallback_reason
        });
        assert_eq!(Vec::from_iter(why.unwrap_or("").split(' ').take(2)).join(" "), expected);
    }
}

#[test]
fn a_pools_rows_take_the_3d_batch_only_if_that_makes_them_fewer() {
    for (rows, needed) in [(1, Feature::CopyBatch), (2, Feature::Copy3dBatch)] {
        let steps = pose((NATIVE.on(12, 4), Ask::PoolPairs(1, 1, rows), UP), |copy, on| {
            choose_driver_route(copy, on)
        });
        assert!(matches!(steps, Err(Error::DriverTooOld { feature, .. }) if feature == needed));
    }
    let size =
        pose((NATIVE, Ask::PoolPairs(3, 5, 7), UP), |copy, on| CopySize::of(copy, on.max_pitch));
    assert_eq!(size, CopySize { operations: 15, rows: 105, bytes: 840 });
    // Rows that are too far apart for a box each take an operation.
    let size = pose((NATIVE, Ask::PoolPairs(3, 5, 7), UP), |copy, _| CopySize::of(copy, 15));
    assert_eq!(size.operations, 105);
}

#[test]
fn each_shape_knows_its_bytes_and_entries() {
    use Ask::*;
    let table = [
        (CopyTo(0), 0, 1),
        (BlockPairs(3, 0), 0, 3),
        (PoolPairs(3, 5, 7), 840, 3),
        (Rows(5, 7), 35, 1),
    ];
    for (ask, bytes, entries) in table {
        let found = pose((NATIVE, ask, UP), |copy, on| {
            (CopySize::of(copy, on.max_pitch).bytes, copy.validated.shape.entries())
        });
        assert_eq!(found, (bytes, entries));
    }
}
