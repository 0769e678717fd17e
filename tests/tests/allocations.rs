//! What copies allocate. The C driver allocates only with malloc, which is not counted.

use std::alloc::{GlobalAlloc, Layout as AllocLayout, System};
use std::cell::Cell;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use cuda_attr::*;
use cuda_attr_tests::{assert_error, c_driver};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
    static PEAK_BYTES: Cell<isize> = const { Cell::new(0) };
    /// Larger allocations fail.
    static LARGEST: Cell<usize> = const { Cell::new(usize::MAX) };
}

struct Counting;

// SAFETY: it only counts or refuses, and leaves the rest to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: AllocLayout) -> *mut u8 {
        if layout.size() > LARGEST.get() {
            return std::ptr::null_mut();
        }
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        PEAK_BYTES.set(PEAK_BYTES.get().max(LIVE_BYTES.get()));
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: AllocLayout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn warm_copies_of_every_shape_allocate_nothing() -> Result<()> {
    let device = c_driver("13.2")?.device(0)?;
    let streams = [
        device.new_stream()?,
        device.new_stream()?.with_batch_limit(NonZeroUsize::new(7).unwrap()),
    ];
    let (mut host, mut gpu) = (device.alloc_pinned::<u32>(1024)?, device.alloc::<u32>(1024)?);
    let (pairs, mut batch) =
        (Vec::from_iter((0..64).map(|block| (block, 63 - block))), Batch::new());
    let (any, half) = (
        CopyAttributes::new().src_access_order(AccessOrder::Any),
        Layout::contiguous(&[32, 32])?.slice(1, ..16)?,
    );
    let mut round = |index: usize| -> Result<()> {
        let (stream, other) = (&streams[index % 2], &streams[1 - index % 2]);
        host.as_mut_slice()?.fill(index as u32);
        host.copy_to_with(&mut gpu, stream, any)?;
        gpu.view(..8)?.copy_to(&mut host.view_mut(8..16)?, other)?;
        gpu.copy_from_slice(&[1; 1024], stream)?;
        gpu.copy_to_slice(&mut [0; 1024], stream)?;
        host.copy_blocks_to(&mut gpu, 16, &pairs, stream, any)?;
        host.copy_strided_to(&mut gpu, half, half, stream, any)?;
        batch.clear();
        pairs.iter().try_for_each(|&(from, to)| {
            batch.push((0, from), (0, to), 1, if from < 9 { any } else { CopyAttributes::new() })
        })?;
        batch.submit(&[host.view(..)?], &mut [gpu.view_mut(..)?], stream).map(drop)
    };
    (0..6).try_for_each(&mut round)?;
    let before = ALLOCATIONS.get();
    (0..100).try_for_each(&mut round)?;
    assert!(before > 0);
    assert_eq!(ALLOCATIONS.get(), before);
    Ok(())
}

#[test]
fn warm_slices_through_a_mover_allocate_nothing() -> Result<()> {
    let device = c_driver("13.2")?.device(0)?;
    let (stream, config) =
        (device.new_stream()?, MoverConfig::new().threads(2).max_thread_blocks(0));
    let (mover, mut bytes) = (Mover::new(&device, config)?, vec![1_u8; 4 << 20]);
    let (queue, mut gpu) = (mover.on(&stream)?, device.alloc(bytes.len())?);
    // How many chunks are under way at once is a matter of timing, so the pools warm up by chance.
    let mut is_quiet = || {
        let before = ALLOCATIONS.get();
        assert!(gpu.copy_from_slice(&bytes, &queue)?.is_staged());
        assert!(gpu.copy_to_slice(&mut bytes, &queue)?.is_staged());
        Ok::<_, Error>(ALLOCATIONS.get() == before)
    };
    let rounds = (0..60).map(|_| is_quiet()).collect::<Result<Vec<_>>>()?;
    assert!(rounds.iter().filter(|round| **round).count() >= 50, "{rounds:?}");
    Ok(())
}

#[test]
fn a_file_ten_times_the_movers_memory_takes_no_more() -> Result<()> {
    const BOUND: usize = 4 << 20;
    let driver = Driver::simulated(Default::default())?;
    let (device, file) = (driver.device(0)?, tempfile::tempfile().unwrap());
    let (stream, mover) =
        (device.new_stream()?, Mover::new(&device, MoverConfig::new().pinned_bytes(BOUND))?);
    let (queue, mut gpu, mut batch) =
        (mover.on(&stream)?, [device.alloc::<u8>(10 * BOUND)?], FileBatch::new());
    batch.push((0, 0), (0, 0), 10 * BOUND)?;
    // The simulator's pinned memory is on this heap too.
    let before = LIVE_BYTES.get();
    PEAK_BYTES.set(before);
    batch.write(&[&file], &gpu, &queue, |_| ControlFlow::Continue(()))?;
    batch.read(&[&file], &mut gpu, &queue, |_| ControlFlow::Continue(()))?;
    assert!((BOUND / 2..=BOUND).contains(&((PEAK_BYTES.get() - before) as usize)));
    Ok(())
}

#[test]
fn a_thread_does_not_keep_the_working_memory_of_a_huge_copy() -> Result<()> {
    const ENTRIES: usize = 300_000;
    let device = c_driver("13.2")?.device(0)?;
    let (stream, none) = (device.new_stream()?, CopyAttributes::new());
    let (host, mut gpu) = (device.alloc_pinned::<u8>(1)?, device.alloc(ENTRIES * 64)?);
    let pairs = Vec::from_iter((0..ENTRIES).map(|block| (0, block)));
    let (repeated, row) = (Layout::new(&[ENTRIES], &[0], 0)?, Layout::contiguous(&[ENTRIES])?);
    let before = LIVE_BYTES.get();
    host.copy_blocks_to(&mut gpu, 1, &pairs, &stream, none)?;
    host.copy_strided_to(&mut gpu, repeated, row, &stream, none)?;
    assert!(LIVE_BYTES.get() - before < 100_000);
    Ok(())
}

#[test]
fn the_most_boxes_that_a_copy_may_have_take_a_few_megabytes() -> Result<()> {
    const LEN: usize = 1 << 24;
    let device = c_driver("13.2")?.device(0)?;
    let (stream, mut one, mut gpu) =
        (device.new_stream()?, device.alloc_pinned(1)?, device.alloc(LEN)?);
    one.as_mut_slice()?[0] = 7_u8;
    let (repeated, row) = (Layout::new(&[LEN], &[0], 0)?, Layout::contiguous(&[LEN])?);
    let route = one.copy_strided_to(&mut gpu, repeated, row, &stream, CopyAttributes::new())?;
    assert!(PEAK_BYTES.get() < 16 << 20 && route.calls() == 256);
    assert!(gpu.to_vec(&stream)? == vec![7; LEN]);
    Ok(())
}

fn tiles(count: usize) -> Vec<(Layout, Layout)> {
    Vec::from_iter(
        (0..count)
            .map(|tile| Layout::new(&[2], &[2], 4 * tile).map(|layout| (layout, layout)).unwrap()),
    )
}

#[test]
fn a_thread_keeps_at_most_16_mib() -> Result<()> {
    let device = c_driver("13.2")?.device(0)?;
    let (stream, source, mut gpu) =
        (device.new_stream()?, device.alloc::<u8>(1 << 20)?, device.alloc(1 << 20)?);
    let (tiles, before) = (tiles(1 << 18), LIVE_BYTES.get());
    for count in [1 << 18, 60_000, 1 << 18] {
        source.copy_strided_batch_to(&mut gpu, &tiles[..count], &stream, CopyAttributes::new())?;
        assert!(LIVE_BYTES.get() - before < (16 << 20) + 10_000);
    }
    Ok(())
}

#[test]
fn a_large_allocation_that_fails_is_an_error() -> Result<()> {
    const COUNT: usize = 1 << 18;
    let (device, none) = (c_driver("13.2")?.device(0)?, CopyAttributes::new());
    let (stream, source, mut gpu) =
        (device.new_stream()?, device.alloc::<u8>(1 << 20)?, device.alloc(1 << 20)?);
    let (tiles, pairs, mut batch) =
        (tiles(COUNT), Vec::from_iter((0..COUNT).map(|index| (0, index))), Batch::new());
    pairs.iter().try_for_each(|&(_, to)| batch.push((0, 0), (0, to), 1, none))?;
    let (repeated, row) = (Layout::new(&[COUNT], &[0], 0)?, Layout::contiguous(&[COUNT])?);
    LARGEST.set(1 << 20);
    let results = [
        source.copy_strided_batch_to(&mut gpu, &tiles, &stream, none),
        source.copy_strided_to(&mut gpu, repeated, row, &stream, none),
        source.copy_blocks_to(&mut gpu, 1, &pairs, &stream, none),
        batch.submit(&[source.as_bytes()], &mut [gpu.as_bytes_mut()], &stream),
        batch.push((0, 0), (0, 0), 1, none).and_then(|()| source.copy_to(&mut gpu, &stream)),
    ];
    LARGEST.set(usize::MAX);
    for result in results {
        assert_error!(result, Error::OutOfMemory { kind: MemoryKind::Pageable, .. });
    }
    Ok(())
}

#[test]
fn a_plan_keeps_no_more_memory_than_its_own_entries_need() -> Result<()> {
    let device = c_driver("13.2")?.device(0)?;
    let (stream, source, destination) =
        (device.new_stream()?, device.alloc::<u8>(8192)?, device.alloc::<u8>(8192)?);
    let byte = |offset| Layout::new(&[1], &[1], offset).map(|layout| (layout, layout));
    let pairs = (0..8192).map(byte).collect::<Result<Vec<_>>>()?;
    let plan =
        |pairs: &[_]| Plan::strided(&source, &destination, pairs, &stream, CopyAttributes::new());
    // Each of these leaves large working memory with the thread.
    let overlapping = [&pairs[..], &pairs[..1]].concat();
    assert_error!(plan(&overlapping), Error::Overlap { .. });
    let (before, plans) =
        (LIVE_BYTES.get(), [(); 3].map(|()| (plan(&pairs[..1]), plan(&overlapping).is_err())));
    assert!(LIVE_BYTES.get() - before < 16 << 10 && plans.iter().all(|(small, _)| small.is_ok()));
    Ok(())
}

/// The count takes in what the simulator keeps for each event.
#[test]
fn ten_thousand_queued_transfers_of_a_large_file_keep_to_the_movers_bound() {
    const BOUND: usize = 256 << 10;
    const BLOCKS: usize = 10_000;
    cuda_attr_tests::one_rig(|rig| {
        let (file, geometry) =
            (tempfile::tempfile().unwrap(), Geometry::layer_major(1, BLOCKS, 512));
        file.set_len(512 * BLOCKS as u64).unwrap();
        let disk = BlockPool::in_files(&rig.device, vec![file], geometry)?;
        let gpu = BlockPool::new(vec![rig.device.alloc::<u8>(512 * BLOCKS)?], geometry)?;
        let (mover, stream) =
            (Mover::new(&rig.device, MoverConfig::new().pinned_bytes(BOUND))?, rig.stream()?);
        let (queue, all) =
            (mover.on(&stream)?, Vec::from_iter((0..BLOCKS).map(|block| (block, block))));
        let gate = rig.gate(&rig.stream()?)?;
        gpu.copy_to(&disk, &all, &mover.on(&gate.stream)?, CopyAttributes::new())?;

        let before = LIVE_BYTES.get();
        for pair in all.chunks(1) {
            disk.copy_to(&gpu, pair, &queue, CopyAttributes::new())?;
        }
        assert!(
            LIVE_BYTES.get() - before < 3000 * BLOCKS as isize,
            "{}",
            LIVE_BYTES.get() - before
        );
        assert_eq!(gate.passes("asking", || Ok(mover.stats())).pinned_bytes, 0);
        drop((gate, gpu));
        let stats = mover.stats();
        assert!(stats.pinned_bytes <= BOUND && stats.bytes == 2 * 512 * BLOCKS as u64, "{stats:?}");
        Ok(())
    });
}

#[test]
fn cancelled_futures_of_a_pending_transfer_hold_nothing() {
    cuda_attr_tests::simulated(Default::default(), |rig, _| {
        let mover = &rig.movers()[0];
        let (file, geometry) = (tempfile::tempfile().unwrap(), Geometry::layer_major(1, 1, 8));
        file.set_len(8).unwrap();
        let disk = BlockPool::in_files(&rig.device, vec![file], geometry)?;
        let (host, gate) = (
            BlockPool::new(vec![rig.device.alloc_pinned::<u8>(8)?], geometry)?,
            rig.gate(&rig.stream()?)?,
        );
        let spill =
            host.copy_to(&disk, &[(0, 0)], &mover.on(&gate.stream)?, CopyAttributes::new())?;
        let cancel = || {
            let polled = futures_lite::future::poll_once(spill.clone().into_future());
            assert!(futures_lite::future::block_on(polled).is_none());
        };
        cancel();
        let before = LIVE_BYTES.get();
        (0..10_000).for_each(|_| cancel());
        assert_eq!(LIVE_BYTES.get(), before);
        Ok(())
    });
}

#[test]
fn listing_ten_times_the_blocks_of_a_cache_takes_at_most_ten_times_the_memory() {
    cuda_attr_tests::simulated(Default::default(), |rig, _| {
        let held_for = |blocks| {
            let (file, geometry) =
                (tempfile::tempfile().unwrap(), Geometry::block_major(80, blocks, 16 << 10));
            let open = || {
                BlockPool::<u8, _>::in_files(&rig.device, vec![file.try_clone().unwrap()], geometry)
                    .unwrap()
            };
            drop(open());
            let (before, disk) = (LIVE_BYTES.get(), open());
            assert!(LIVE_BYTES.get() - before < 8 << 10, "opening reads no part of the index");
            assert_eq!(disk.stored_blocks(), Ok(Vec::new()));
            LIVE_BYTES.get() - before
        };
        let (few, many) = (held_for(10_000), held_for(100_000));
        assert!(many <= 10 * few && many < 70 * 100_000, "{few} and {many}");
        Ok(())
    });
}
