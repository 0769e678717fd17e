//! Memory stays alive and ordered, whatever the program does next.

use std::hint::black_box;
use std::mem;

use crate::prelude::*;

#[test]
fn a_slice_overwritten_on_return_arrives_intact() {
    each_rig(|rig| {
        let mut gpu = rig.device.alloc::<u8>(4 << 20)?;
        rig.each_way(Feature::CopyWithAttributes, |way| {
            let hinted =
                ORDERS.map(|order| NONE.src_access_order(order).overlap_with_compute(true));
            for (seed, attributes) in (0..).zip([NONE, DURING, ANY].into_iter().chain(hinted)) {
                rig.stall(way.stream);
                let expected = SIZES.map(|size| pattern(seed + size as u64, size));
                for (index, mut bytes) in expected.clone().into_iter().enumerate() {
                    let mut part = gpu.view_mut(index << 20..(index << 20) + bytes.len())?;
                    assert!(part.copy_from_slice_with(&bytes, &way.queue, attributes)?.is_staged());
                    black_box(&mut bytes).fill(0);
                }
                let found = gpu.to_vec(way.stream)?;
                assert!(
                    found
                        .chunks(1 << 20)
                        .zip(&expected)
                        .all(|(part, bytes)| part.starts_with(bytes))
                );
            }
            Ok(())
        })
    });
}

#[test]
fn an_early_read_never_overtakes_a_queued_write() {
    each_rig(|rig| {
        let (writer, size) = (rig.stream()?, 1 << 17);
        let (mut middle, mut out) = (rig.device.alloc(size)?, rig.device.alloc_pinned(size)?);
        let whole = Layout::contiguous(&[size])?;
        let mut seed = 0;
        rig.each_way(Feature::Copy3dWithAttributes, |way| {
            for form in 0..4 {
                seed += 1;
                let (source, attributes) =
                    (pinned(rig, &pattern(seed, size))?, [ANY, DURING][seed as usize / 4 % 2]);
                let stream = if form % 2 == 0 { way.stream } else { &writer };
                rig.stall(stream);
                source.copy_to(&mut middle, stream)?;
                let route = match form {
                    0 => middle.copy_to_with(&mut out, &way.queue, attributes)?,
                    1 => {
                        middle.copy_blocks_to(&mut out, size, &[(0, 0)], &way.queue, attributes)?
                    }
                    2 => middle.copy_strided_to(&mut out, whole, whole, &way.queue, attributes)?,
                    _ => {
                        let mut batch = Batch::new();
                        batch.push((0, 0), (0, 0), size, attributes)?;
                        batch.submit(&[middle.as_bytes()], &mut [out.as_bytes_mut()], &way.queue)?
                    }
                };
                assert!(route.kept_stream_order() || !rig.holds_work);
                assert!(out.as_slice()? == source.as_slice()?);
                assert!(
                    !middle.copy_to_with(&mut out, &way.queue, attributes)?.kept_stream_order()
                );
            }
            Ok(())
        })
    });
}

#[test]
fn host_access_waits_for_the_copy() {
    each_rig(|rig| {
        rig.each_way(Feature::CopyBatch, |way| {
            for kind in [Kind::Pinned, Kind::Managed, Kind::Registered] {
                let bytes = pattern(7, 1 << 17);
                let (mut host, mut gpu) =
                    (kind.filled(way.stream, &bytes)?, rig.device.alloc(bytes.len())?);
                rig.stall(way.stream);
                host.view().copy_blocks_to(&mut gpu, 4096, &reversed(32), &way.queue, NONE)?;
                host.write(0, &vec![0; bytes.len()], way.stream)?;
                rig.stall(way.stream);
                gpu.copy_blocks_to(&mut host.view_mut(), 4096, &reversed(32), &way.queue, NONE)?;
                assert!(host.read(way.stream)? == bytes);
            }
            Ok(())
        })
    });
}

#[test]
fn host_access_waits_for_no_other_work() {
    each_rig(|rig| {
        let (stream, gpu) = (rig.stream()?, on_device(rig, &[5; 64])?);
        let (mut first, mut second) = (rig.device.alloc_pinned(64)?, rig.device.alloc_pinned(64)?);
        gpu.copy_to(&mut first, &stream)?;
        rig.stall(&stream);
        gpu.copy_to(&mut second, &stream)?;
        let after = stream.record_event()?;
        assert_eq!(first.as_mut_slice()?, [5; 64]);
        assert!(!rig.holds_work || !after.is_complete()?);
        Ok(())
    });
}

#[test]
fn every_reader_finishes_before_a_write_or_a_drop() {
    each_rig(|rig| {
        for (size, drops) in SIZES.into_iter().flat_map(|size| [(size, false), (size, true)]) {
            let bytes = pattern(8, size);
            let (mut shared, zeros) = (on_device(rig, &bytes)?, rig.device.alloc::<u8>(size)?);
            let mut copies = [rig.device.alloc_pinned(size)?, rig.device.alloc_pinned(size)?];
            let streams = [rig.stream()?, rig.stream()?, rig.stream()?];
            // The first reader is the slow one, so the second must not hide it.
            rig.stall(&streams[0]);
            shared.copy_to(&mut copies[0], &streams[0])?;
            shared.copy_to(&mut copies[1], &streams[1])?;
            if drops {
                drop(shared);
            } else {
                zeros.copy_to(&mut shared, &streams[2])?;
                streams[2].synchronize()?;
            }
            assert!(copies[0].as_slice()? == bytes && copies[1].as_slice()? == bytes);
        }
        Ok(())
    });
}

#[test]
fn forgetting_a_view_or_a_future_frees_nothing_early() {
    each_rig(|rig| {
        let (stream, bytes) = (rig.stream()?, pattern(9, 1 << 17));
        let (host, mut gpu) = (pinned(rig, &bytes)?, rig.device.alloc::<u8>(bytes.len())?);
        rig.stall(&stream);
        let mut view = gpu.as_bytes_mut();
        host.copy_to(&mut view, &stream)?;
        #[allow(clippy::forget_non_drop)]
        mem::forget(view);
        drop(stream.record_event()?.into_future());
        drop((host, stream));
        assert!(gpu.to_vec(&rig.stream()?)? == bytes);
        Ok(())
    });
}

#[test]
fn a_users_kernel_is_ordered_like_a_copy_even_if_its_launcher_panics() {
    each_rig(|rig| {
        let (host, mut gpu) = (pinned(rig, &[1; 4096])?, rig.device.alloc(4096)?);
        let streams = [rig.stream()?, rig.stream()?, rig.stream()?];
        rig.stall(&streams[0]);
        host.copy_to(&mut gpu, &streams[0])?;
        rig.kernels.add_one(&streams[1], &mut gpu, || ())?;
        rig.stall(&streams[0]);
        let launch = || {
            rig.kernels.add_one(&streams[0], &mut gpu, || std::panic::resume_unwind(Box::new(7)))
        };
        let payload = std::panic::catch_unwind(std::panic::AssertUnwindSafe(launch)).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&7));
        assert!(gpu.to_vec(&streams[2])? == [3, 1, 1, 1].repeat(1024));
        Ok(())
    });
}

#[test]
fn a_copy_on_one_stream_is_one_call_and_one_record() {
    simulated(Config::default(), |rig, simulator| {
        let (stream, host, mut gpu) =
            (rig.stream()?, pinned(rig, &[1; 64])?, on_device(rig, &[2; 64])?);
        let mut other = on_device(rig, &[3; 64])?;
        let mut round =
            || host.copy_to_with(&mut gpu, &stream, ANY).and(gpu.copy_to(&mut other, &stream));
        (0..3).try_for_each(|_| round().map(drop))?;
        let count = || {
            ["cuMemcpy", "cuEventRecord", "cuEvent", "cuStreamWait"]
                .map(|call| simulator.calls(call))
        };
        let before = count();
        (0..50).try_for_each(|_| round().map(drop))?;
        assert_eq!(count(), [before[0] + 100, before[1] + 100, before[2] + 100, before[3]]);
        Ok(())
    });
}

#[test]
fn a_second_stream_waits_for_a_writer_once() {
    simulated(Config::default(), |rig, simulator| {
        let (stream, source, mut host) =
            (rig.stream()?, rig.device.alloc::<u8>(8)?, pinned(rig, &[1; 8])?);
        (0..5).try_for_each(|_| source.copy_to(&mut host, &stream).map(drop))?;
        assert_eq!(simulator.calls("cuStreamWaitEvent"), 1);
        Ok(())
    });
}

#[test]
fn a_buffer_forgets_the_streams_that_have_finished_with_it() {
    simulated(Config::default(), |rig, simulator| {
        let (source, mut sink) = (pinned(rig, &[1; 8])?, rig.device.alloc(8)?);
        for _ in 0..1000 {
            let stream = rig.stream()?;
            source.copy_to(&mut sink, &stream)?;
            stream.synchronize()?;
        }
        assert!(simulator.calls("cuEventCreate") < 20);
        Ok(())
    });
}

#[test]
fn a_buffer_keeps_every_stream_that_has_not_finished() {
    simulated(Config::default(), |rig, simulator| {
        let mut source = pinned(rig, &[1; 8])?;
        let mut sinks = (0..20).map(|_| rig.device.alloc(8)).collect::<Result<Vec<_>>>()?;
        for sink in &mut sinks {
            source.copy_to(sink, &rig.stream()?)?;
        }
        // Readers are asked about now and then, not on every copy.
        assert!((8..=2 * 20).contains(&simulator.calls("cuEventQuery")));
        source.as_mut_slice()?.fill(2);
        for sink in &sinks {
            assert_eq!(sink.to_vec(&rig.stream()?)?, [1; 8]);
        }
        Ok(())
    });
}

#[test]
fn warm_copies_neither_create_nor_destroy_events() {
    simulated(Config::default(), |rig, simulator| {
        let (stream, mut batch) = (rig.stream()?, Batch::new());
        let (x, mut yz) = ([pinned(rig, &[1])?], [on_device(rig, &[0])?, on_device(rig, &[0])?]);
        (0..2).try_for_each(|buffer| batch.push((0, 0), (buffer, 0), 1, NONE))?;
        let mut round = || -> Result<()> {
            batch.submit(&x, &mut yz, &stream)?;
            x[0].copy_to(&mut yz[1], &stream)?;
            yz[0].to_vec(&stream)?;
            stream.scope(|scope| scope.lend(&[1])?.copy_to(&mut pinned(rig, &[0])?, &stream))?;
            Ok(())
        };
        (0..4).try_for_each(|_| round())?;
        let count = || ["cuEventCreate", "cuEventDestroy"].map(|call| simulator.calls(call));
        let before = count();
        (0..20).try_for_each(|_| round())?;
        assert_eq!(count(), before);
        Ok(())
    });
}
