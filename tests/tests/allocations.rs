//! What copies allocate. The C driver allocates only with malloc, which is not counted.

use std::alloc::{GlobalAlloc, Layout as AllocLayout, System};
use std::cell::Cell;
use std::num::NonZeroUsize;

use cuda_attr::*;
use cuda_attr_tests::c_driver;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it only counts, and leaves the rest to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: AllocLayout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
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
