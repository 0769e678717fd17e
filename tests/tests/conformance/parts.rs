//! Parts of one allocation, casts, slices of views, and fills.

use crate::prelude::*;

#[test]
fn parts_are_ordered_separately_and_the_last_one_releases() {
    each_rig(|rig| {
        let (idle, bytes) = (rig.stream()?, pattern(1, 256));
        let source = on_device(rig, &[9; 128])?;
        for kind in Kind::ALL {
            let mut front = kind.filled(&idle, &bytes)?;
            let mut back = front.split_off(128)?;
            idle.synchronize()?;
            let gate = rig.gate(&rig.stream()?)?;
            source.copy_to(&mut back.view_mut(), &gate.stream)?;
            assert!(gate.passes("the other part", || front.read(&idle)) == bytes[..128]);
            gate.passes("its drop", || {
                drop(front);
                Ok(())
            });
            drop(gate);
            assert_eq!(back.read(&idle)?, [9; 128]);
        }
        Ok(())
    });
}

#[test]
fn each_part_comes_after_the_work_on_the_whole() {
    each_rig(|rig| {
        let (first, second, bytes) = (rig.stream()?, rig.stream()?, pattern(2, 256));
        let (mut gpu, mut out) = (rig.device.alloc(256)?, rig.device.alloc_pinned(256)?);
        rig.stall(&first);
        gpu.copy_from_slice(&bytes, &first)?;
        assert!(gpu.split_off(200)?.to_vec(&second)? == bytes[200..]);
        rig.stall(&first);
        gpu.copy_to(&mut out.view_mut(..200)?, &first)?;
        gpu.split_off(100)?.fill(0, &second)?;
        assert!(out.view(..200)?.as_slice()? == &bytes[..200]);
        assert_error!(gpu.split_off(101), Error::InvalidRange { end: 101, len: 100, .. });
        Ok(())
    });
}

#[test]
fn parts_of_a_pool_buffer_go_without_waiting_and_keep_their_order() {
    each_rig(|rig| {
        let (pool, idle) = (rig.device.new_device_pool(4096)?, rig.stream()?);
        let mut front = pool.alloc_from_slice(&[3_u8; 4096], &idle)?;
        let (back, mut out) = (front.split_off(96)?, rig.device.alloc_pinned(4000)?);
        let gate = rig.gate(&rig.stream()?)?;
        back.copy_to(&mut out, &gate.stream)?;
        gate.passes("dropping the parts", || {
            drop((back, front));
            Ok(())
        });
        // The memory is either still held, or reused in order.
        let reused = pool.alloc::<u8>(4096, &idle);
        drop((gate, reused));
        assert_eq!(out.as_slice()?, [3; 4000]);
        Ok(())
    });
}

#[test]
fn a_cast_checks_size_and_alignment_and_loses_nothing() {
    each_rig(|rig| {
        let mut words = pinned(rig, &[1, 0, 0, 0, 2, 0, 0, 0, 3])?;
        assert_error!(
            words.view(1..5)?.cast::<u32>().map_err(Error::from),
            Error::BadCast { bytes: 4, align: 4, .. }
        );
        assert_error!(
            words.view(..)?.cast::<()>().map_err(Error::from),
            Error::UnsupportedElement { .. }
        );
        words = words.cast::<u32>().unwrap_err().value;
        assert_eq!(words.split_off(9)?.cast::<u64>()?.as_slice()?, [0_u64; 0]);
        words.split_off(8)?;
        assert_eq!(words.cast::<u32>()?.as_slice()?, [1, 2]);
        Ok(())
    });
}

#[test]
fn into_vec_refuses_a_part_and_a_cast() {
    each_rig(|rig| {
        let refused = rig.device.register(vec![5_u32; 4])?.cast::<u8>()?.into_vec().unwrap_err();
        assert!(matches!(refused.error, Error::CannotGiveBack { .. }));
        let mut front = rig.device.register(refused.value.cast::<u32>()?.into_vec()?)?;
        let back = front.split_off(1)?;
        assert_eq!(back.view(1..)?.as_slice()?, [5, 5]);
        assert_error!(back.into_vec().map_err(Error::from), Error::CannotGiveBack { .. });
        assert_error!(front.into_vec().map_err(Error::from), Error::CannotGiveBack { .. });
        Ok(())
    });
}

#[test]
fn a_view_of_host_memory_is_a_slice_once_its_work_is_done() {
    each_rig(|rig| {
        let (stream, gpu) = (rig.stream()?, on_device(rig, b"abcd")?);
        assert_error!(
            gpu.view(..)?.as_slice(),
            Error::WrongMemoryKind { found: MemoryKind::Device, .. }
        );
        for kind in [Kind::Pinned, Kind::Managed, Kind::Registered] {
            let mut host = kind.zeroed(&rig.device, 4)?;
            rig.stall(&stream);
            gpu.copy_to(&mut host.view_mut(), &stream)?;
            assert_eq!(host.view().view(1..3)?.as_slice()?, b"bc");
        }
        let mut lent = [0; 4];
        stream.scope(|scope| {
            let mut view = scope.lend_mut(&mut lent)?;
            gpu.copy_to(&mut view, &stream)?;
            view.as_mut_slice().map(|bytes| bytes[0] = b'A')
        })?;
        assert_eq!(&lent, b"Abcd");
        Ok(())
    });
}

#[test]
fn a_fill_sets_exactly_its_elements() {
    each_rig(|rig| {
        let stream = rig.device.new_stream()?;
        for kind in Kind::ALL {
            for (value, len) in
                [([7, 7, 7], 100), ([1, 2, 3], 0), ([1, 2, 3], 5), ([1, 2, 3], 100_001)]
            {
                let mut memory = kind.zeroed(&rig.device, len * 3 + 2)?;
                memory.view_mut().view_mut(1..=len * 3)?.cast::<[u8; 3]>()?.fill(value, &stream)?;
                assert!(memory.read(&stream)? == [&[0][..], &value.repeat(len), &[0]].concat());
            }
        }
        Ok(())
    });
}

#[test]
fn a_fill_takes_the_calls_that_its_docs_promise() {
    simulated(Config::default(), |rig, simulator| {
        let (stream, len) = (rig.stream()?, 256 << 10);
        let count = || ["cuMemset", "cuMemcpy"].map(|call| simulator.calls(call));
        // The last is an upload of 64 KiB, and two doublings.
        for (kind, value, expected) in [
            (Kind::Device, 0x0707_u16, [1, 0]),
            (Kind::Pinned, 0x0707, [1, 0]),
            (Kind::Pinned, 0x0708, [0, 0]),
            (Kind::Device, 0x0708, [0, 3]),
        ] {
            let (mut memory, before) = (kind.zeroed(&rig.device, len)?, count());
            memory.view_mut().cast()?.fill(value, &stream)?;
            assert_eq!(
                [0, 1].map(|index| count()[index] - before[index]),
                expected,
                "{kind:?} {value:x}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_batch_within_one_set_of_buffers_refuses_to_read_what_it_writes() {
    each_rig(|rig| {
        rig.each_way(Feature::CopyBatch, |way| {
            let (mut buffers, mut batch) =
                ([on_device(rig, b"abcd")?, on_device(rig, b"efgh")?], Batch::new());
            let entry = BatchEntry {
                source: 1,
                source_offset: 2,
                destination: 0,
                destination_offset: 1,
                len: 2,
            };
            batch.push_entry(entry, ANY)?;
            batch.push((1, 3), (1, 0), 1, NONE)?;
            batch.submit_within(&mut buffers, &way.queue)?;
            assert_eq!(
                [buffers[0].to_vec(way.stream)?, buffers[1].to_vec(way.stream)?],
                [b"aghd", b"hfgh"]
            );
            batch.push((0, 2), (1, 1), 1, NONE)?;
            let refused = rig.enqueues_nothing(|| batch.submit_within(&mut buffers, &way.queue));
            assert_error!(refused, Error::Overlap { side: Side::Source, entry: 2, writer: 0, .. });
            Ok(())
        })
    });
}
