//! Allocation, views, and single copies.

use std::thread;

use crate::prelude::*;

#[test]
fn the_front_door_works() {
    each_rig(|rig| {
        let native = rig.driver.supports(Feature::CopyWithAttributes);
        let stream = rig.device.new_stream()?.with_policy(if native {
            Policy::Native
        } else {
            Policy::Compatible
        });
        let mut host = rig.device.alloc_pinned::<f32>(1024)?;
        let mut gpu = rig.device.alloc::<f32>(1024)?;
        (0..)
            .zip(host.as_mut_slice()?)
            .for_each(|(index, value)| *value = (index / 256 + 1) as f32);

        assert_eq!(host.copy_to(&mut gpu, &stream)?.method(), Method::Plain);
        assert_eq!(
            host.copy_to_with(&mut gpu, &stream, ANY)?.method() == Method::WithAttributes,
            native
        );
        host.copy_blocks_to(&mut gpu, 256, &[(0, 3), (2, 1)], &stream, ANY)?;
        assert_eq!(gpu.to_vec(&stream)?, [[1.0; 256], [3.0; 256], [3.0; 256], [1.0; 256]].concat());
        gpu.copy_from_slice(&[0.5; 1024], &stream)?;
        host.copy_from(&gpu, &stream)?;
        assert_eq!(host.as_slice()?, [0.5; 1024]);
        gpu.copy_from_slice_with(&[0.25; 1024], &stream, ANY)?;
        host.copy_from_with(&gpu, &stream, ANY)?;
        assert_eq!(host.as_slice()?, [0.25; 1024]);
        Ok(())
    });
}

#[test]
fn new_memory_is_zeroed_and_the_zeroing_never_lands_late() {
    each_rig(|rig| {
        let (stream, bytes) = (rig.stream()?, pattern(1, 100_000));
        for kind in Kind::ALL {
            drop(kind.filled(&stream, &bytes)?);
            assert!(kind.zeroed(&rig.device, bytes.len())?.read(&stream)? == vec![0; bytes.len()]);
            let mut memory = kind.zeroed(&rig.device, bytes.len())?;
            memory.view_mut().copy_from_slice(&bytes, &stream)?;
            stream.synchronize()?;
            rig.device.synchronize()?;
            assert!(memory.read(&stream)? == bytes);
        }
        Ok(())
    });
}

#[test]
fn every_kind_copies_to_every_kind_under_every_order() {
    each_rig(|rig| {
        let stream = rig.stream()?;
        let bytes = pattern(2, 70_000);
        for (from, to) in Kind::ALL.into_iter().flat_map(|from| Kind::ALL.map(|to| (from, to))) {
            let (source, mut destination) =
                (from.filled(&stream, &bytes)?, to.zeroed(&rig.device, 70_001)?);
            let mut start = 0;
            rig.each_way(Feature::CopyWithAttributes, |way| {
                for order in ORDERS {
                    start += 1;
                    let mut whole = destination.view_mut();
                    let mut part = whole.view_mut(1..=69_000)?;
                    let attributes = NONE.src_access_order(order).dst_location(Location::Host);
                    source
                        .view()
                        .view(start..start + 69_000)?
                        .copy_to_with(&mut part, &way.queue, attributes)?;
                    let expected = [&[0], &bytes[start..start + 69_000], &[0; 1000]].concat();
                    assert!(
                        destination.read(way.stream)? == expected,
                        "{from:?} to {to:?}, {order:?}"
                    );
                }
                Ok(())
            })?;
        }
        Ok(())
    });
}

#[test]
fn empty_buffers_and_views_copy_nothing() {
    each_rig(|rig| {
        rig.each_way(Feature::CopyWithAttributes, |way| {
            for kind in Kind::ALL {
                let (empty, mut other) = (kind.zeroed(&rig.device, 0)?, rig.device.alloc::<u8>(8)?);
                let mut none = other.view_mut(8..)?;
                assert!(none.is_empty() && !other.is_empty());
                none = other.view_mut(3..3)?;
                let routes = rig.enqueues_nothing(|| -> Result<_> {
                    Ok([
                        empty.view().copy_to_with(&mut none, &way.queue, ANY)?,
                        none.copy_from_slice_with(&[], &way.queue, ANY)?,
                        empty.view().copy_to_slice(&mut [], &way.queue)?,
                        empty.view().copy_blocks_to(&mut none, 4, &[], &way.queue, ANY)?,
                        empty.view().copy_blocks_to(&mut none, 0, &[(0, 0)], &way.queue, ANY)?,
                        Batch::new().submit(&[empty.view()], &mut [none], &way.queue)?,
                    ])
                })?;
                assert_eq!(
                    routes.map(|route| (route.method(), route.calls())),
                    [(Method::Nothing, 0); 6]
                );
                assert_eq!(empty.read(way.stream)?, [0_u8; 0]);
            }
            Ok(())
        })
    });
}

#[test]
fn an_upload_larger_than_the_ring_arrives() {
    each_rig(|rig| {
        let (stream, bytes) = (rig.stream()?, pattern(3, (20 << 20) + 5));
        let mut gpu = rig.device.alloc(bytes.len())?;
        rig.stall(&stream);
        let route = gpu.copy_from_slice(&bytes, &stream)?;
        assert_eq!(route.to_string(), "plain, 11 calls, staged");
        assert!(gpu.to_vec(&stream)? == bytes);
        Ok(())
    });
}

#[test]
fn many_small_uploads_do_not_wait_for_the_stream() {
    simulated(Config::default(), |rig, simulator| {
        let (stream, mut gpu) = (rig.stream()?, rig.device.alloc::<u32>(500)?);
        for index in 0..500 {
            gpu.view_mut(index..=index)?.copy_from_slice_with(&[index as u32], &stream, DURING)?;
        }
        assert_eq!(
            (simulator.calls("cuEventSynchronize"), simulator.calls("cuMemHostAlloc")),
            (0, 1)
        );
        assert!(gpu.to_vec(&stream)?.into_iter().eq(0..500));
        Ok(())
    });
}

#[test]
fn handles_work_from_any_thread_and_drop_in_any_order() {
    each_rig(|rig| {
        let bytes = pattern(4, 1 << 16);
        for first in 0..4 {
            let device = rig.driver.device(0)?;
            let stream = device.new_stream()?.with_policy(Policy::Compatible);
            let (host, mut gpu) = (pinned(rig, &bytes)?, device.alloc(bytes.len())?);
            let mut back = device.alloc_pinned(bytes.len())?;
            rig.stall(&stream);
            let copies =
                || host.copy_to_with(&mut gpu, &stream, ANY).and(gpu.copy_to(&mut back, &stream));
            thread::scope(|scope| scope.spawn(copies).join().unwrap())?;
            let mut handles: Vec<Box<dyn Send>> =
                vec![Box::new(device), Box::new(stream), Box::new(host), Box::new(gpu)];
            handles.rotate_left(first);
            thread::spawn(move || drop(handles)).join().unwrap();
            assert!(back.as_slice()? == bytes);
        }
        Ok(())
    });
}

#[test]
fn a_stream_has_its_priority_within_the_range() {
    each_rig(|rig| {
        let priority = |wish| rig.device.new_stream_with_priority(wish)?.priority();
        assert_eq!((rig.device.new_stream()?.priority()?, priority(-1)?, priority(7)?), (0, -1, 0));
        assert!((-100..-1).contains(&priority(i32::MIN)?));
        Ok(())
    });
}

#[test]
fn a_registered_vec_comes_back_after_its_work() {
    each_rig(|rig| {
        let (stream, bytes) = (rig.stream()?, pattern(5, 100_000));
        let mut vec = Vec::with_capacity(100_777);
        vec.resize(bytes.len(), 0);
        let (pointer, gpu) = (vec.as_ptr(), on_device(rig, &bytes)?);
        let mut registered = rig.device.register(vec)?;
        assert_eq!(registered.kind(), MemoryKind::Pinned);
        rig.stall(&stream);
        gpu.copy_to(&mut registered, &stream)?;
        let vec = registered.into_vec()?;
        assert!(vec == bytes);
        assert_eq!((vec.as_ptr(), vec.capacity()), (pointer, 100_777));
        assert_eq!(rig.device.register(Vec::<u64>::with_capacity(9))?.into_vec()?.capacity(), 9);
        Ok(())
    });
}

#[test]
fn a_failed_registration_or_release_loses_nothing() {
    simulated(Config::default(), |rig, simulator| {
        let fail = |call| {
            simulator
                .set_fault(Some(sim::Fault::new(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY).on(call)))
        };
        fail("cuMemHostRegister");
        let Rejected { error, value, .. } = rig.device.register(vec![7_u32; 10]).unwrap_err();
        assert!(matches!(error, Error::OutOfMemory { bytes: 40, kind: MemoryKind::Pinned, .. }));
        fail("cuMemHostUnregister");
        let buffer = rig.device.register(value)?.into_vec().unwrap_err().value;
        assert_eq!(buffer.into_vec()?, [7; 10]);
        Ok(())
    });
}

#[test]
fn pitched_rows_are_aligned_for_any_element() {
    each_rig(|rig| {
        let (buffer, layout) = rig.device.alloc_pitched::<[f32; 3]>(&[2, 5, 130])?;
        assert_eq!((layout.strides(), buffer.len()), (&[1280, 256, 1][..], 2560));
        assert_eq!(rig.device.alloc_pitched::<u8>(&[3, 513])?.1.strides(), [1024, 1]);
        Ok(())
    });
}
