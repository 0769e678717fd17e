//! Bad input gets an error that names the cause, and nothing is enqueued.

use Side::{Destination, Source};

use crate::prelude::*;

#[test]
fn lengths_must_match() {
    each_rig(|rig| {
        let (stream, host, mut gpu) =
            (rig.stream()?, pinned(rig, &[1; 8])?, rig.device.alloc::<u8>(9)?);
        let results = rig.enqueues_nothing(|| {
            [
                host.copy_to(&mut gpu, &stream),
                host.copy_to_with(&mut gpu, &stream, ANY),
                gpu.copy_from_slice(&[0; 8], &stream),
                host.copy_to_slice(&mut [0; 9], &stream),
            ]
        });
        for result in results {
            assert_error!(result, Error::LengthMismatch { source_len: 8, destination_len: 9, .. });
        }
        Ok(())
    });
}

#[test]
#[allow(clippy::reversed_empty_ranges)]
fn a_view_must_lie_in_its_buffer() {
    each_rig(|rig| {
        let mut gpu = rig.device.alloc::<u32>(8)?;
        assert_error!(gpu.view(2..9), Error::InvalidRange { start: 2, end: 9, len: 8, .. });
        assert_error!(gpu.view_mut(5..4), Error::InvalidRange { start: 5, end: 4, .. });
        assert_error!(gpu.view(..=usize::MAX), Error::InvalidRange { .. });
        assert_error!(gpu.view(2..)?.view(..7), Error::InvalidRange { len: 6, .. });
        Ok(())
    });
}

#[test]
fn bad_blocks_are_named_in_small_pools_and_in_huge_ones() {
    each_rig(|rig| {
        // A bitset checks the first, and a sort the second.
        for blocks in [10, 17_000_000] {
            let (host, mut gpu) =
                (rig.device.alloc::<u16>(2 * blocks + 1)?, rig.device.alloc(2 * blocks + 1)?);
            rig.each_way(Feature::CopyBatch, |way| {
                rig.enqueues_nothing(|| {
                    let mut copy = |len, pairs: &[_]| host.copy_blocks_to(&mut gpu, len, pairs, &way.queue, NONE);
                    assert_error!(copy(2, &[(0, 0), (blocks, 1)]),
                        Error::BlockOutOfRange { side: Source, entry: 1, block, blocks: count, .. } if (block, count) == (blocks, blocks));
                    assert_error!(copy(2, &[(0, blocks)]), Error::BlockOutOfRange { side: Destination, entry: 0, .. });
                    assert_error!(copy(2, &[(0, usize::MAX)]), Error::BlockOutOfRange { .. });
                    assert_error!(copy(2, &[(0, 5), (1, 4), (2, 5)]), Error::Overlap { side: Destination, entry: 2, writer: 0, .. });
                    assert_error!(copy(usize::MAX, &[(0, 0)]), Error::SizeOverflow { .. });
                    let mut within = |pairs: &[_]| gpu.copy_blocks_within(2, pairs, &way.queue, NONE);
                    assert_error!(within(&[(7, 8), (1, 2), (3, 7)]), Error::Overlap { side: Source, entry: 0, writer: 2, .. });
                    assert_error!(within(&[(4, 4)]), Error::Overlap { side: Source, entry: 0, writer: 0, .. });
                });
                Ok(())
            })?;
        }
        Ok(())
    });
}

#[test]
fn batch_errors_use_the_callers_indices() {
    each_rig(|rig| {
        let (stream, sources) = (rig.stream()?, [pinned(rig, &[1; 32])?]);
        let mut destinations = [rig.device.alloc::<u8>(32)?, rig.device.alloc(32)?];
        let mut submit = |from, to, len| {
            let mut batch = Batch::new();
            // An empty entry, and two that merge.
            for (offset, len) in [(0, 8), (8, 0), (8, 8)] {
                batch.push((0, offset), (0, offset), len, NONE)?;
            }
            batch.push(from, to, len, NONE)?;
            rig.enqueues_nothing(|| batch.submit(&sources, &mut destinations, &stream))
        };
        assert_error!(
            submit((1, 0), (1, 0), 1),
            Error::NoSuchBuffer { side: Source, entry: 3, buffer: 1, buffers: 1, .. }
        );
        assert_error!(
            submit((0, 0), (2, 0), 0),
            Error::NoSuchBuffer { side: Destination, entry: 3, .. }
        );
        assert_error!(
            submit((0, 30), (1, 0), 3),
            Error::OutOfRange { side: Source, entry: 3, end: 33, len: 32, .. }
        );
        assert_error!(
            submit((0, 0), (1, usize::MAX), 2),
            Error::OutOfRange { side: Destination, entry: 3, .. }
        );
        assert_error!(
            submit((0, 0), (0, 15), 4),
            Error::Overlap { side: Destination, entry: 3, writer: 2, .. }
        );
        Ok(())
    });
}

#[test]
fn impossible_allocations_are_named() {
    #[derive(Clone, Copy)]
    #[repr(C, align(512))]
    struct OverAligned([u8; 512]);
    // SAFETY: it is 512 bytes with no padding, and any of them will do.
    unsafe impl bytemuck::Zeroable for OverAligned {}
    // SAFETY: as above.
    unsafe impl Pod for OverAligned {}

    each_rig(|rig| {
        let (device, huge) = (&rig.device, 1 << 50);
        assert_error!(device.alloc::<u64>(usize::MAX / 4), Error::SizeOverflow { each: 8, .. });
        assert_error!(device.alloc_pinned::<u8>(usize::MAX), Error::SizeOverflow { .. });
        assert_error!(device.alloc_pitched::<u8>(&[huge, huge]), Error::SizeOverflow { .. });
        assert_error!(device.alloc::<u8>(huge), Error::OutOfMemory { bytes, kind: MemoryKind::Device, .. } if bytes == huge);
        assert_error!(
            device.alloc_pinned::<u8>(huge),
            Error::OutOfMemory { kind: MemoryKind::Pinned, .. }
        );
        assert_error!(device.alloc::<()>(1), Error::UnsupportedElement { size: 0, .. });
        assert_error!(
            device.alloc_managed::<OverAligned>(1),
            Error::UnsupportedElement { align: 512, .. }
        );
        assert_error!(
            device.register(vec![(); 3]).map_err(Error::from),
            Error::UnsupportedElement { .. }
        );
        assert_error!(
            rig.stream()?.scope(|scope| scope.lend(&[()]).map(drop)),
            Error::UnsupportedElement { .. }
        );
        let count = rig.driver.device_count()?;
        assert_error!(rig.driver.device(count), Error::NoSuchDevice { ordinal, .. } if ordinal == count);
        Ok(())
    });
}

#[cfg(feature = "engine")]
#[test]
fn handles_of_two_drivers_do_not_mix() {
    each_rig(|rig| {
        let other = Driver::simulated(Config::default())?.device(0)?;
        let (stream, mut ours, mut theirs) =
            (rig.stream()?, rig.device.alloc::<u8>(8)?, other.alloc::<u8>(8)?);
        let (their_stream, mover) = (other.new_stream()?, &rig.movers()[0]);
        let event = their_stream.record_event()?;
        let results = rig.enqueues_nothing(|| {
            [
                ours.copy_to(&mut theirs, &stream).map(drop),
                theirs.copy_to_with(&mut ours, &stream, ANY).map(drop),
                theirs.copy_blocks_to(&mut ours, 1, &[], &stream, NONE).map(drop),
                ours.copy_from_slice(&[0; 8], &their_stream).map(drop),
                ours.to_vec(&their_stream).map(drop),
                stream.enqueue(&[theirs.as_bytes()], &mut [], |_| unreachable!()),
                stream.wait_event(&event),
                mover.on(&their_stream).map(drop),
                rig.device.can_access_peer(&other).map(drop),
            ]
        });
        assert_eq!(results, [const { Err(Error::DifferentDrivers) }; 9]);
        assert_eq!(stream.record_event()?.duration_since(&event), Err(Error::DifferentDrivers));
        Ok(())
    });
}

#[test]
fn more_than_the_limit_is_refused_at_once() {
    simulated(Config::default(), |rig, _| {
        const OVER: usize = (1 << 24) + 1;
        let (stream, source, mut destination) =
            (rig.stream()?, rig.device.alloc::<u8>(1)?, rig.device.alloc(OVER)?);
        let (from, to) = (Layout::new(&[OVER], &[0], 0)?, Layout::contiguous(&[OVER])?);
        // Zeroed pages that are never touched cost nothing.
        let (pairs, zeros) = (vec![(0, 0); OVER], vec![0; OVER]);
        let sizes = vec![0; OVER];
        let results = rig.enqueues_nothing(|| {
            [
                source.copy_blocks_to(&mut destination, 1, &pairs, &stream, NONE),
                source.copy_strided_to(&mut destination, from, to, &stream, NONE),
                // SAFETY: every entry is empty.
                unsafe {
                    raw::copy_batch(
                        &zeros,
                        &zeros,
                        &sizes,
                        raw::Direction::UNKNOWN,
                        &stream,
                        &[NONE],
                    )
                },
            ]
        });
        for result in results {
            assert_error!(result, Error::TooLarge { count: OVER, limit: 16_777_216, .. });
        }
        // The limit itself is allowed, so the next check has its turn.
        let at_the_limit = source.copy_blocks_to(&mut destination, 2, &pairs[1..], &stream, NONE);
        assert_error!(at_the_limit, Error::BlockOutOfRange { entry: 0, .. });
        Ok(())
    });
}

#[test]
#[should_panic = "something was enqueued"]
fn the_check_that_nothing_is_enqueued_notices_a_copy() {
    one_rig(|rig| {
        let (stream, host, mut gpu) = (rig.stream()?, pinned(rig, &[1])?, rig.device.alloc(1)?);
        rig.enqueues_nothing(|| host.copy_to(&mut gpu, &stream).map(drop))
    });
}
