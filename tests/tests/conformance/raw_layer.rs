//! Copies between plain addresses.

use std::hint::black_box;

use cuda_attr::raw::Direction;

use crate::prelude::*;

const UP: Direction = Direction::new(MemoryKind::Pinned, MemoryKind::Device);
const DOWN: Direction = Direction::new(MemoryKind::Device, MemoryKind::Pinned);
const FROM_HEAP: Direction = Direction::new(MemoryKind::Pageable, MemoryKind::Device);

#[test]
fn a_short_lived_source_may_change_on_return() {
    each_rig(|rig| {
        let (gpu, mut seed) = (on_device(rig, &vec![0; 1 << 20])?, 0);
        rig.each_way(Feature::CopyWithAttributes, |way| {
            for (form, size) in (0..4).flat_map(|form| [(form, 4096), (form, 1 << 20)]) {
                seed += 1;
                let (mut bytes, whole) = (pattern(seed, size), Layout::contiguous(&[size])?);
                let (src, dst, queue) = (bytes.as_ptr() as u64, gpu.address(), &way.queue);
                let attributes = DURING.overlap_with_compute(seed % 3 == 0);
                rig.stall(way.stream);
                // SAFETY: the source outlives the call, and the destination is waited for.
                unsafe {
                    match form {
                        0 => assert!(
                            raw::copy(src, dst, size, FROM_HEAP, queue, attributes)?.is_staged()
                        ),
                        1 => _ = raw::copy(src, dst, size, Direction::UNKNOWN, queue, attributes)?,
                        2 => {
                            _ = raw::copy_batch(
                                &[src, src + 8],
                                &[dst, dst + 8],
                                &[8, size - 8],
                                FROM_HEAP,
                                queue,
                                &[attributes; 2],
                            )?
                        }
                        _ => {
                            _ = raw::copy_strided(
                                src,
                                dst,
                                1,
                                &[(whole, whole)],
                                FROM_HEAP,
                                queue,
                                attributes,
                            )?
                        }
                    }
                }
                black_box(&mut bytes).fill(0);
                assert!(
                    gpu.view(..size)?.to_vec(way.stream)? == pattern(seed, size),
                    "form {form}"
                );
            }
            Ok(())
        })
    });
}

#[test]
fn two_streams_work_on_disjoint_blocks_of_one_pool() {
    each_rig(|rig| {
        rig.each_way(Feature::CopyBatch, |way| {
            let (on_host, on_gpu) = (pattern(1, 1 << 16), pattern(2, 1 << 16));
            let (host, gpu, other) =
                (pinned(rig, &on_host)?, on_device(rig, &on_gpu)?, rig.stream()?);
            let blocks = |base: u64, first| {
                Vec::from_iter((first..16).step_by(2).map(|block| base + block * 4096))
            };
            rig.stall(&other);
            // SAFETY: the blocks are disjoint, and both streams are waited for.
            let stalled = unsafe {
                raw::copy_batch(
                    &blocks(gpu.address(), 0),
                    &blocks(host.address(), 0),
                    &[4096; 8],
                    DOWN,
                    &other,
                    &[NONE],
                )?;
                raw::copy_batch(
                    &blocks(host.address(), 1),
                    &blocks(gpu.address(), 1),
                    &[4096; 8],
                    UP,
                    &way.queue,
                    &[ANY],
                )?;
                other.record_event()?
            };
            way.stream.synchronize()?;
            stalled.synchronize()?;
            let expected: Vec<_> = (0..1 << 16)
                .map(|i| if i / 4096 % 2 == 0 { on_gpu[i] } else { on_host[i] })
                .collect();
            assert!(host.as_slice()? == expected && gpu.to_vec(&other)? == expected);
            Ok(())
        })
    });
}

#[test]
fn a_raw_batch_makes_no_call_for_each_entry_and_keeps_their_attributes() {
    simulated(Config::default().log_copies(true), |rig, simulator| {
        let (stream, host, gpu) =
            (rig.stream()?, pinned(rig, &[1; 1000])?, on_device(rig, &[0; 1000])?);
        let [srcs, dsts] =
            [host.address(), gpu.address()].map(|base| Vec::from_iter(base..base + 1000));
        let attributes = Vec::from_iter((0..1000).map(|i| NONE.overlap_with_compute(i % 3 == 0)));
        let (before, _) = (simulator.calls(""), simulator.take_copies());
        // SAFETY: the stream is waited for.
        unsafe { raw::copy_batch(&srcs, &dsts, &[1; 1000], UP, &stream, &attributes) }?;
        assert_eq!(simulator.calls("") - before, 4 + 1 + (1000_u64 - 8).div_ceil(128));
        assert!(
            simulator
                .take_copies()
                .iter()
                .map(|copy| copy.attributes.unwrap().flags == 1)
                .eq((0..1000).map(|i| i % 3 == 0))
        );
        stream.synchronize()
    });
}

#[test]
fn raw_copies_are_checked() {
    each_rig(|rig| {
        let (stream, gpu) = (rig.stream()?, on_device(rig, &[0; 64])?);
        let (at, any, row) = (gpu.address(), Direction::UNKNOWN, Layout::contiguous(&[4])?);
        // SAFETY: each call is refused, or empty.
        rig.enqueues_nothing(|| unsafe {
            assert_error!(raw::copy(at, at + 7, 8, any, &stream, NONE), Error::Overlap { .. });
            assert_error!(
                raw::copy(0, at, 8, any, &stream, NONE),
                Error::BadAddress { address: 0, .. }
            );
            assert_error!(
                raw::copy(at, u64::MAX - 4, 8, any, &stream, NONE),
                Error::BadAddress { .. }
            );
            assert_error!(
                raw::copy(at, at + 8, 8, any, &stream, NONE.src_location(Location::Device(99))),
                Error::NoSuchDevice { .. }
            );
            assert_eq!(raw::copy(0, 0, 0, FROM_HEAP, &stream, DURING)?.method(), Method::Nothing);
            let batch = |srcs: &[_], dsts: &[_], sizes: &[_]| {
                raw::copy_batch(srcs, dsts, sizes, any, &stream, &[NONE])
            };
            assert_eq!(batch(&[], &[], &[])?.method(), Method::Nothing);
            assert_error!(
                batch(&[at], &[], &[1]),
                Error::CountMismatch { what: "destinations", .. }
            );
            assert_error!(batch(&[at], &[at + 8], &[]), Error::CountMismatch { what: "sizes", .. });
            assert_error!(
                raw::copy_batch(&[at], &[at + 8], &[1], any, &stream, &[]),
                Error::CountMismatch { what: "attributes", .. }
            );
            assert_error!(
                batch(&[at, 0, 0], &[at + 8, 0, at + 16], &[8, 0, 8]),
                Error::BadAddress { entry: 2, .. }
            );
            assert_error!(
                batch(&[at, 0, at + 15], &[at + 8, 0, at + 32], &[8, 0, 8]),
                Error::Overlap { side: Side::Source, entry: 2, writer: 0, .. }
            );
            assert_error!(
                batch(&[at, at], &[at + 8, at + 15], &[8, 8]),
                Error::Overlap { side: Side::Destination, entry: 1, writer: 0, .. }
            );
            assert_error!(
                raw::copy_strided(at, at + 8, 0, &[], any, &stream, NONE),
                Error::TooSmall { .. }
            );
            assert_error!(
                raw::copy_strided(0, at, 1, &[(row, row)], any, &stream, NONE),
                Error::BadAddress { .. }
            );
            assert_error!(
                raw::copy_strided(at, u64::MAX - 7, 2, &[(row, row)], any, &stream, NONE),
                Error::OutOfRange { .. }
            );
            Ok::<_, Error>(())
        })?;
        // SAFETY: ranges that only touch do not overlap, and the stream is waited for.
        unsafe {
            raw::copy(at, at + 8, 8, any, &stream, NONE)?;
            raw::copy_batch(&[at + 8, at + 8], &[at, at + 16], &[8, 8], any, &stream, &[NONE])?;
        }
        stream.synchronize()
    });
}

#[test]
fn an_entry_across_two_registrations_is_named_and_merging_never_makes_one() {
    const HALF: usize = 1 << 17;
    each_rig(|rig| {
        let mut storage = pattern(3, 2 * HALF + 4096);
        let start = storage.as_ptr().align_offset(4096);
        let (pool, stream) = (&mut storage[start..][..2 * HALF], rig.stream()?);
        let (expected, base) = (pool.to_vec(), pool.as_mut_ptr());
        // SAFETY: the pool outlives both registrations, and is only read.
        let halves = unsafe {
            [rig.device.register_raw(base, HALF)?, rig.device.register_raw(base.add(HALF), HALF)?]
        };
        let (src, mut gpu) = (halves[0].address(), on_device(rig, &vec![0; 2 * HALF])?);
        let (dst, middle) = (gpu.address(), HALF as u64);
        for stream in [stream.clone(), stream.clone().with_policy(Policy::Plain)] {
            // SAFETY: the ranges are alive, and the stream is waited for.
            let error = unsafe {
                raw::copy_batch(
                    &[src, src, src + middle - 8],
                    &[dst, dst, dst + 8],
                    &[8, 0, 16],
                    UP,
                    &stream,
                    &[NONE],
                )
            };
            let error = match error.unwrap_err() {
                Error::PartlySubmitted { submitted: 2, cause, .. } => *cause,
                error => error,
            };
            assert!(
                matches!(
                    error,
                    Error::CrossesAllocations { side: Side::Source, entry: 2, available: 8, .. }
                ),
                "{error}"
            );
            // SAFETY: as above.
            unsafe {
                raw::copy_batch(
                    &[src, src + middle],
                    &[dst, dst + middle],
                    &[HALF; 2],
                    UP,
                    &stream,
                    &[NONE],
                )
            }?;
            assert!(gpu.to_vec(&stream)? == expected);
        }
        let mut batch = Batch::new();
        (0..2).try_for_each(|half| batch.push((half, 0), (0, half * HALF), HALF, NONE))?;
        batch.submit(&halves, &mut [gpu.as_bytes_mut()], &stream)?;
        assert!(gpu.to_vec(&stream)? == expected);
        assert_error!(
            // SAFETY: the borrow is refused.
            unsafe { PinnedBuffer::borrow_raw(&rig.device, base, 2 * HALF) },
            Error::InvalidRange { len: HALF, .. }
        );
        Ok(())
    });
}

#[test]
fn the_box_that_leaves_its_allocation_is_named_to_the_byte() {
    simulated(Config::default(), |rig, _| {
        let (stream, source, destination) =
            (rig.stream()?, on_device(rig, &[1; 54])?, on_device(rig, &[0; 48])?);
        // From its first byte to its last, this box spans all of the source.
        let (fits, packed) =
            (Layout::new(&[2, 3, 4], &[40, 5, 1], 0)?, Layout::contiguous(&[2, 2, 3, 4])?);
        let pairs = [
            (fits, packed.index(0, 0)?),
            (Layout::new(&[2, 3, 4], &[40, 5, 1], 1)?, packed.index(0, 1)?),
        ];
        let (src, dst) = (source.address(), destination.address());
        assert_error!(
            // SAFETY: the simulator refuses a range that leaves its allocation.
            unsafe { raw::copy_strided(src, dst, 1, &pairs, Direction::UNKNOWN, &stream, NONE) },
            Error::CrossesAllocations { side: Side::Source, entry: 1, available: 53, .. }
        );
        stream.synchronize()
    });
}

#[test]
fn zeroing_never_lands_on_a_raw_copy() {
    each_rig(|rig| {
        // A GPU is so fast that only a large buffer is still being zeroed.
        let len = if on_gpu() { 2 << 30 } else { 4096 };
        let (stream, host) = (rig.stream()?, pinned(rig, &[7; 64])?);
        for _ in 0..5 {
            let gpu = rig.device.alloc::<u8>(len)?;
            let end = gpu.view(len - 64..)?;
            // SAFETY: both sides are this long, and the stream is waited for.
            unsafe { raw::copy(host.address(), end.address(), 64, UP, &stream, NONE) }?;
            stream.synchronize()?;
            assert_eq!(end.to_vec(&stream)?, [7; 64]);
        }
        Ok(())
    });
}

#[test]
fn only_taking_an_address_waits_and_for_the_zeroing_alone() {
    simulated(Config::default(), |rig, simulator| {
        let (stream, mut gpu) = (rig.stream()?, rig.device.alloc::<u8>(8)?);
        gpu.copy_from_slice(&[1; 8], &stream)?;
        gpu.copy_blocks_within(4, &[(0, 1)], &stream, NONE)?;
        let (copied, waits) = (stream.record_event()?, || simulator.calls("cuEventSynchronize"));
        assert_eq!(waits(), 0);
        assert_eq!([(); 2].map(|()| (gpu.address() != 0, waits())), [(true, 1); 2]);
        assert!(!copied.is_complete()?);

        let fresh = rig.device.alloc::<u8>(8)?;
        let fault = sim::Fault::new(sys::CUresult::CUDA_ERROR_UNKNOWN);
        simulator.set_fault(Some(fault.on("cuEventSynchronize")));
        assert_ne!(fresh.address(), 0);
        assert_eq!(rig.driver.take_drop_errors().len(), 1);
        Ok(())
    });
}
