//! Blocks and general batches.

use std::num::NonZeroUsize;

use crate::prelude::*;

#[test]
fn random_blocks_agree_with_the_reference() {
    each_rig(|rig| {
        let (mut random, bytes) = (Rng::with_seed(1), pattern(1, 200_000));
        rig.each_way(Feature::CopyBatch, |way| {
            for _ in 0..4 {
                let source = pick(&mut random, &Kind::ALL).filled(way.stream, &bytes)?;
                let mut destination =
                    pick(&mut random, &Kind::ALL).zeroed(&rig.device, bytes.len())?;
                let mut expected = vec![0; bytes.len()];
                for _ in 0..6 {
                    let len = pick(&mut random, &[1, 3, 16, 100, 4096, 5001, 65_537]);
                    let [from, to] = [(); 2].map(|()| pick(&mut random, &[0, 0, 1, 4, 16]));
                    let blocks = ((bytes.len() - 16) / len).min(300);
                    let (pairs, attributes) = (
                        random::block_pairs(&mut random, blocks, blocks),
                        random::attributes(&mut random),
                    );
                    let (source, mut destination) = (source.view(), destination.view_mut());
                    source.view(from..)?.copy_blocks_to(
                        &mut destination.view_mut(to..)?,
                        len,
                        &pairs,
                        &way.queue,
                        attributes,
                    )?;
                    random::copy_blocks(&bytes[from..], &mut expected[to..], len, &pairs);
                }
                assert!(destination.read(way.stream)? == expected);
            }
            Ok(())
        })
    });
}

#[test]
fn random_batches_across_mixed_buffers_agree_with_the_reference() {
    each_rig(|rig| {
        let (mut random, mut batch, stream) = (Rng::with_seed(2), Batch::new(), rig.stream()?);
        let inputs = [0, 1, 2, 3].map(|index| pattern(index, 150_000 - 1001 * index as usize));
        let sources: Vec<_> = Kind::ALL
            .iter()
            .zip(&inputs)
            .map(|(kind, bytes)| kind.filled(&stream, bytes).unwrap())
            .collect();
        let mut destinations = Kind::ALL.map(|kind| kind.zeroed(&rig.device, 140_000).unwrap());
        let mut expected = [(); 4].map(|()| vec![0; 140_000]);
        rig.each_way(Feature::CopyBatch, |way| {
            for round in 0..8 {
                // Without managed memory, and with one kind on a side, the mover's kernel can run.
                let (from, to) =
                    [(0..4, 0..4), (0..2, 0..1), (0..1, 0..2), (3..4, 0..1)][round % 4].clone();
                batch.clear();
                for buffer in to.clone() {
                    for (offset, len) in random::ranges(&mut random, 140_000) {
                        let (source, start) =
                            (random.usize(from.clone()), pick(&mut random, &[offset, offset / 2]));
                        let attributes =
                            if round < 4 { random::attributes(&mut random) } else { ANY };
                        batch.push(
                            (source - from.start, start),
                            (buffer, offset),
                            len,
                            attributes,
                        )?;
                        expected[buffer][offset..][..len]
                            .copy_from_slice(&inputs[source][start..][..len]);
                    }
                }
                let reads: Vec<_> = sources[from].iter().map(|buffer| buffer.view()).collect();
                let mut writes: Vec<_> =
                    destinations[to].iter_mut().map(|buffer| buffer.view_mut()).collect();
                batch.submit(&reads, &mut writes, &way.queue)?;
                for (destination, expected) in destinations.iter().zip(&expected) {
                    assert!(destination.read(way.stream)? == *expected);
                }
            }
            Ok(())
        })
    });
}

#[test]
fn the_overlap_test_agrees_with_brute_force() {
    each_rig(|rig| {
        let (mut random, stream, sources) =
            (Rng::with_seed(3), rig.stream()?, [rig.device.alloc::<u8>(40)?]);
        let mut destinations = [rig.device.alloc::<u8>(40)?, rig.device.alloc(40)?];
        for _ in 0..500 {
            let entries: Vec<_> = (0..random.usize(..6))
                .map(|_| (random.usize(..2), random.usize(..30), random.usize(..10)))
                .collect();
            let mut batch = Batch::new();
            entries.iter().try_for_each(|&(buffer, start, len)| {
                batch.push((0, start), (buffer, start), len, NONE)
            })?;
            assert_eq!((batch.len(), batch.is_empty()), (entries.len(), entries.is_empty()));
            let meet = |a: usize, b: usize| {
                let ((x, x_start, x_len), (y, y_start, y_len)) = (entries[a], entries[b]);
                a != b
                    && x == y
                    && (x_start..x_start + x_len)
                        .any(|index| (y_start..y_start + y_len).contains(&index))
            };
            match batch.submit(&sources, &mut destinations, &stream) {
                Err(Error::Overlap { entry, writer, .. }) => assert!(meet(entry, writer)),
                result => assert!(
                    result.is_ok() && !(0..entries.len()).any(|a| (0..a).any(|b| meet(a, b)))
                ),
            }

            let pairs: Vec<_> =
                (0..random.usize(..4)).map(|_| (random.usize(..10), random.usize(..10))).collect();
            let clashes = pairs.iter().enumerate().any(|(index, &(from, to))| {
                pairs.iter().any(|pair| pair.1 == from)
                    || pairs[..index].iter().any(|pair| pair.1 == to)
            });
            assert_eq!(
                destinations[0].copy_blocks_within(4, &pairs, &stream, NONE).is_err(),
                clashes
            );
        }
        Ok(())
    });
}

#[test]
fn blocks_move_inside_one_buffer() {
    each_rig(|rig| {
        rig.each_way(Feature::CopyBatch, |way| {
            let mut expected = pattern(4, 8 * 70_000);
            let (mut pool, pairs) = (on_device(rig, &expected)?, [(0, 7), (0, 1), (4, 2), (5, 3)]);
            pool.copy_blocks_within(70_000, &pairs, &way.queue, ANY)?;
            random::copy_blocks(&expected.clone(), &mut expected, 70_000, &pairs);
            assert!(pool.to_vec(way.stream)? == expected);
            Ok(())
        })
    });
}

#[test]
fn a_huge_batch_with_a_cap_keeps_each_entrys_attributes() {
    const ENTRIES: usize = 100_000;
    let case = |rig: &Rig| {
        let stream = rig.stream()?.with_batch_limit(NonZeroUsize::new(100).unwrap());
        let bytes = pattern(5, ENTRIES * 8);
        let (sources, mut destinations, mut batch) =
            ([pinned(rig, &bytes)?], [rig.device.alloc(bytes.len())?], Batch::new());
        for (from, to) in reversed(ENTRIES) {
            batch.push(
                (0, from * 8),
                (0, to * 8),
                8,
                ANY.overlap_with_compute(from / 1000 % 3 == 1),
            )?;
        }
        let route = batch.submit(&sources, &mut destinations, &stream)?;
        assert_eq!(route.calls(), if route.method() == Method::Plain { ENTRIES } else { 1 + 1000 });
        assert!(destinations[0].to_vec(&stream)? == reverse_blocks(&bytes, 8));
        Ok(())
    };
    if on_gpu() {
        Rig::gpu().run(case);
    }
    for minor in [0, 2] {
        simulated(Config::new(13, minor).log_copies(true), |rig, simulator| {
            case(rig)?;
            let flags = simulator
                .take_copies()
                .into_iter()
                .filter_map(|copy| Some(copy.attributes?.flags == 1));
            assert!(flags.eq((0..ENTRIES).map(|entry| entry / 1000 % 3 == 1)));
            Ok(())
        });
    }
}

#[test]
fn only_entries_adjacent_on_both_sides_of_one_allocation_merge() {
    simulated(Config::default().log_copies(true), |rig, simulator| {
        let (stream, host, mut gpu) =
            (rig.stream()?, pinned(rig, &[1; 64])?, rig.device.alloc::<u8>(64)?);
        let sizes = || Vec::from_iter(simulator.take_copies().iter().map(|copy| copy.bytes));
        let pairs = [(0, 0), (1, 1), (2, 2), (3, 4), (5, 5), (6, 6)];
        host.copy_blocks_to(&mut gpu, 8, &pairs, &stream, NONE)?;
        assert_eq!(sizes(), [24, 8, 16]);
        stream.scope(|scope| {
            scope.lend(&[1; 64])?.copy_blocks_to(&mut gpu, 8, &pairs, &stream, NONE)
        })?;
        assert_eq!(sizes(), [8; 6]);

        let mut batch = Batch::new();
        for (source, offset, len, attributes) in
            [(0, 0, 8, NONE), (0, 8, 0, NONE), (0, 8, 8, NONE), (0, 16, 8, ANY), (1, 24, 8, ANY)]
        {
            batch.push((source, offset), (0, offset), len, attributes)?;
        }
        assert_eq!(
            batch.submit(&[host.as_bytes(); 2], &mut [gpu.as_bytes_mut()], &stream)?.calls(),
            1
        );
        assert_eq!(sizes(), [16, 8, 8]);
        let mut lent = [0; 64];
        stream.scope(|scope| {
            batch.submit(&[host.as_bytes(); 2], &mut [scope.lend_mut(&mut lent)?], &stream)
        })?;
        assert_eq!(sizes(), [8; 4]);
        Ok(())
    });
}

#[test]
fn a_split_batch_says_how_much_was_submitted() {
    simulated(Config::default(), |rig, simulator| {
        let bytes = pattern(6, 80);
        let pairs = [(0, 0), (1, 1), (3, 3), (5, 5), (6, 6), (8, 8)];
        let capped = rig.stream()?.with_batch_limit(NonZeroUsize::new(2).unwrap());
        for (stream, successes, submitted) in
            [(capped, 1, 3), (rig.stream()?.with_policy(Policy::Plain), 3, 5)]
        {
            let (host, mut gpu) = (pinned(rig, &bytes)?, rig.device.alloc(80)?);
            let fault = sim::Fault::new(sys::CUresult(12_345)).on("cuMemcpy");
            simulator.set_fault(Some(fault.clone()));
            assert_error!(
                host.copy_blocks_to(&mut gpu, 8, &pairs, &stream, NONE),
                Error::Driver { name: None, .. }
            );
            simulator.set_fault(Some(fault.after(successes)));
            let error = host.copy_blocks_to(&mut gpu, 8, &pairs, &stream, NONE).unwrap_err();
            assert!(
                matches!(error, Error::PartlySubmitted { submitted: it, total: 6, .. } if it == submitted),
                "{error}"
            );
            assert_eq!(error.code(), Some(sys::CUresult(12_345)));
            let mut expected = vec![0; 80];
            random::copy_blocks(&bytes, &mut expected, 8, &pairs[..submitted]);
            assert_eq!(gpu.to_vec(&stream)?, expected);
        }
        Ok(())
    });
}

#[test]
fn a_batch_counts_elements_and_asks_about_each_source_once() {
    simulated(Config::default(), |rig, simulator| {
        let (stream, mut batch) = (rig.stream()?, Batch::new());
        let (mut sources, mut out) = ([rig.device.alloc::<u32>(4)?], [rig.device.alloc(4)?]);
        sources[0].copy_from_slice(&[1, 2, 3, u32::MAX], &stream)?;
        for (from, to, len) in [(2, 0, 2), (1, 2, 1), (0, 3, 1)] {
            batch.push((0, from), (0, to), len, ANY)?;
        }
        let before = simulator.calls("cuEventQuery");
        batch.submit(&sources, &mut out, &stream)?;
        assert_eq!(simulator.calls("cuEventQuery") - before, 1);
        assert_eq!(out[0].to_vec(&stream)?, [3, u32::MAX, 2, 1]);
        assert_eq!(format!("{batch:?}"), "Batch { len: 3, .. }");
        Ok(())
    });
}

#[test]
fn a_long_batch_across_the_link_goes_in_short_calls_that_keep_each_entrys_attributes() {
    simulated(Config::default().log_copies(true), |rig, simulator| {
        let (stream, bytes) = (rig.device.new_stream()?, pattern(1, 300));
        let (host, mut gpu, mut batch) =
            ([pinned(rig, &bytes)?], [on_device(rig, &[0; 300])?], Batch::new());
        let overlaps = |entry: usize| entry % 100 >= 20;
        for entry in 0..300 {
            batch.push(
                (0, entry),
                (0, 299 - entry),
                1,
                NONE.overlap_with_compute(overlaps(entry)),
            )?;
        }
        simulator.take_copies();
        // The calls have 8, 128, 128 and 36 entries.
        assert_eq!(batch.submit(&host, &mut gpu, &stream)?.calls(), 4);
        let sent = simulator.take_copies();
        assert!(
            sent.iter().map(|copy| copy.attributes.unwrap().flags != 0).eq((0..300).map(overlaps))
        );
        assert_eq!(gpu[0].to_vec(&stream)?, reverse_blocks(&bytes, 1));

        let mut back = [rig.device.alloc_pinned(300)?];
        assert_eq!(
            batch.submit(&gpu, &mut back, &stream)?.calls(),
            3,
            "a download has no short call"
        );
        let few = reversed(32);
        assert_eq!(host[0].copy_blocks_to(&mut gpu[0], 1, &few, &stream, NONE)?.calls(), 1);

        // Within the device, one call is fastest.
        let mut other = [rig.device.alloc(300)?];
        assert_eq!(batch.submit(&gpu, &mut other, &stream)?.calls(), 1);
        let second_call =
            sim::Fault::new(sys::CUresult::CUDA_ERROR_UNKNOWN).on("cuMemcpyBatch").after(1);
        simulator.set_fault(Some(second_call));
        assert_error!(
            batch.submit(&host, &mut gpu, &stream),
            Error::PartlySubmitted { submitted: 8, total: 300, .. }
        );
        Ok(())
    });
}

#[test]
fn one_overlap_among_many_aligned_entries_is_found() {
    one_rig(|rig| {
        let stream = rig.stream()?;
        let (source, mut target) =
            ([rig.device.alloc::<u8>(1 << 20)?], [rig.device.alloc(1 << 20)?]);
        // The last entry is short, crosses a word of the bitmap, or is longer than one.
        for (start, len, writer) in
            [(80, 16, Some(1)), (1008, 32, Some(16)), (16, 48, None), (32_000, 2064, Some(500))]
        {
            let mut batch = Batch::new();
            for entry in 0..501 {
                let offset = if entry == 500 { 34_048 } else { 64 * entry };
                batch.push((0, 0), (0, offset), if entry == 1 { 32 } else { 16 }, NONE)?;
            }
            batch.push((0, 0), (0, start), len, NONE)?;
            let found = match batch.submit(&source, &mut target, &stream) {
                Err(Error::Overlap { entry: 501, writer, .. }) => Some(writer),
                other => other.map(|_| None)?,
            };
            assert_eq!(found, writer);
        }
        Ok(())
    });
}
