//! Lending slices.

use std::panic::{self, AssertUnwindSafe};

use crate::prelude::*;

#[test]
fn what_one_copy_wrote_feeds_the_next() {
    each_rig(|rig| {
        let other = rig.stream()?;
        let (mut first, mut second) =
            (rig.device.alloc::<u8>(1 << 20)?, rig.device.alloc::<u8>(1 << 20)?);
        let mut seed = 0;
        rig.each_way(Feature::CopyWithAttributes, |way| {
            for size in SIZES {
                seed += 1;
                let attributes = NONE.src_access_order(ORDERS[seed % 3]);
                let (input, mut middle, mut output) =
                    (pattern(seed as u64, size), vec![0; size], vec![0; size]);
                let (mut first, mut second) = (first.view_mut(..size)?, second.view_mut(..size)?);
                way.stream.scope(|scope| {
                    let (mut middle, mut output) =
                        (scope.lend_mut(&mut middle)?, scope.lend_mut(&mut output)?);
                    scope.lend(&input)?.copy_to_with(&mut first, &way.queue, attributes)?;
                    rig.stall(&other);
                    first.copy_to_with(&mut middle, &other, NONE)?;
                    middle.copy_to(&mut second, &other)?;
                    second.copy_to_with(&mut output, &way.queue, attributes)
                })?;
                assert!(middle == input && output == input);
            }
            Ok(())
        })
    });
}

#[test]
fn a_scope_waits_on_an_error_and_on_a_panic() {
    each_rig(|rig| {
        let (stream, bytes) = (rig.stream()?, pattern(1, 1 << 20));
        let gpu = on_device(rig, &bytes)?;
        for panics in [false, true] {
            let mut output = vec![0; bytes.len()];
            let leave = || {
                stream.scope(|scope| -> Result<()> {
                    rig.stall(&stream);
                    gpu.copy_to_with(&mut scope.lend_mut(&mut output)?, &stream, NONE)?;
                    if panics { panic::resume_unwind(Box::new(())) } else { Err(Error::NoDevice) }
                })
            };
            let outcome = panic::catch_unwind(AssertUnwindSafe(leave));
            assert_eq!(outcome.ok(), (!panics).then_some(Err(Error::NoDevice)));
            assert!(output == bytes);
        }
        Ok(())
    });
}

#[test]
fn a_lent_source_may_change_once_the_scope_has_ended() {
    each_rig(|rig| {
        rig.each_way(Feature::CopyWithAttributes, |way| {
            for attributes in [NONE, DURING, ANY] {
                let (mut bytes, mut gpu) = (pattern(2, 1 << 20), rig.device.alloc(1 << 20)?);
                rig.stall(way.stream);
                let route = way.stream.scope(|scope| {
                    scope.lend(&bytes)?.copy_to_with(&mut gpu, &way.queue, attributes)
                })?;
                assert_eq!(route.is_staged(), way.is_mover);
                std::hint::black_box(&mut bytes).fill(0);
                assert!(gpu.to_vec(way.stream)? == pattern(2, 1 << 20));
            }
            Ok(())
        })
    });
}

#[test]
fn a_lent_source_never_overtakes_a_queued_write_to_its_destination() {
    each_rig(|rig| {
        let (stream, gpu, mut host) =
            (rig.stream()?, on_device(rig, &[1; 64])?, pinned(rig, &[0; 64])?);
        rig.stall(&stream);
        gpu.copy_to(&mut host, &stream)?;
        let route =
            stream.scope(|scope| scope.lend(&[2; 64])?.copy_to_with(&mut host, &stream, DURING))?;
        assert_eq!((host.as_slice()?, route.method()), (&[2; 64][..], Method::Plain));
        Ok(())
    });
}

#[test]
fn no_copy_gives_pageable_memory_to_an_attributed_call() {
    each_rig(|rig| {
        let (mut host, mut array) = (pinned(rig, &[1; 8])?, rig.device.alloc_array(&[8])?);
        let (row, mut batch) = (Layout::contiguous(&[8])?, Batch::new());
        batch.push((0, 0), (0, 0), 8, ANY)?;
        rig.each_way(Feature::CopyWithAttributes, |way| {
            let (queue, mut slice) = (&way.queue, [0; 8]);
            let mut routes = way.stream.scope(|scope| {
                let mut lent = scope.lend_mut(&mut slice)?;
                Ok(vec![
                    host.copy_to_with(&mut lent, queue, ANY)?,
                    lent.copy_to_with(&mut host, queue, ANY)?,
                    host.copy_blocks_to(&mut lent, 8, &[(0, 0)], queue, ANY)?,
                    lent.copy_blocks_within(4, &[(0, 1)], queue, ANY)?,
                    batch.submit(&[host.as_bytes()], &mut [lent.as_bytes_mut()], queue)?,
                    host.copy_strided_to(&mut lent, row, row, queue, ANY)?,
                    array.copy_from(&lent, row, &[0], queue, ANY)?,
                    array.copy_to(&mut lent, &[0], row, queue, ANY)?,
                    lent.copy_from_slice_with(&[2; 8], queue, ANY)?,
                ])
            })?;
            assert_eq!(slice, [2; 8]);
            let on_heap = raw::Direction::new(MemoryKind::Pageable, MemoryKind::Pageable);
            for attributes in [NONE, DURING] {
                let (src, dst) = (b"pageable".as_ptr() as u64, slice.as_mut_ptr() as u64);
                // SAFETY: both sides are this long, and the stream is waited for.
                routes.push(unsafe { raw::copy(src, dst, 8, on_heap, queue, attributes) }?);
                way.stream.synchronize()?;
            }
            assert_eq!(&slice, b"pageable");
            assert_eq!(routes.iter().position(|route| route.method() != Method::Plain), None);
            Ok(())
        })
    });
}
