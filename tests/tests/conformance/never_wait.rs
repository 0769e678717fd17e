//! A call waits only for work that it depends on. Each case holds a stream on a gate.

use std::pin::pin;
use std::thread;
use std::time::Duration;

use cuda_attr_tests::kernels::with_context;
use futures_lite::future::{block_on, poll_once};

use crate::prelude::*;

#[cfg(feature = "engine")]
#[test]
fn allocating_and_dropping_pass_a_kernel_that_fills_the_gpu() {
    each_rig(|rig| {
        let (device, stream) = (&rig.device, rig.stream()?);
        let mover = Mover::new(device, MoverConfig::new())?;
        let idle = Kind::ALL.map(|kind| kind.filled(&stream, &[1; 4096]).unwrap());
        let (array, mut gpu) = (device.alloc_array::<u8>(&[64, 64])?, device.alloc::<u8>(1 << 20)?);
        gpu.copy_from_slice(&vec![1; 1 << 20], &mover.on(&stream)?)?;
        device.synchronize()?;

        let gate = rig.full_gate()?;
        gate.passes("dropping idle memory", || {
            drop((idle, array, gpu, mover));
            Ok(())
        });
        for kind in Kind::ALL {
            gate.passes("dropping new memory", || kind.zeroed(device, 1 << 20).map(drop));
        }
        for _ in 0..2 {
            gate.passes("an array", || device.alloc_array::<u8>(&[1024, 1024]).map(drop));
        }
        gate.passes("a large pinned buffer", || {
            device.alloc_pinned_large::<u8>(1 << 20, None).map(drop)
        });
        gate.passes("a second mover", || Mover::new(device, MoverConfig::new()).map(drop));
        gate.passes("a second handle", || {
            let again = rig.driver.device(0)?;
            again.alloc_pinned::<u8>(8)?.copy_from_slice(&[1; 8], &again.new_stream()?)?;
            // SAFETY: the rig keeps the context alive.
            unsafe { Device::borrow_raw(&rig.driver, device.as_raw()) }.map(drop)
        });
        Ok(())
    });
}

#[cfg(feature = "engine")]
#[test]
fn every_other_call_passes_a_gate() {
    each_rig(|rig| {
        let (device, bytes) = (&rig.device, pattern(1, 1 << 20));
        rig.movers();
        // The driver loads a kernel at its first launch, which waits for the whole device.
        rig.kernels.add_one(&rig.stream()?, &mut device.alloc(4)?, || ())?;
        let gate = rig.gate(&rig.stream()?)?;
        gate.passes("the queries", || {
            device.name().and(device.free_memory()).and(rig.driver.atomic_facts())?;
            device.new_stream_with_priority(-1)?.priority()
        });
        rig.each_way(Feature::Copy3dWithAttributes, |way| {
            let (queue, row) = (&way.queue, Layout::contiguous(&[64])?);
            let (host, mut gpu) =
                gate.passes("allocating", || Ok((pinned(rig, &bytes)?, device.alloc(1 << 20)?)));
            gate.passes("a single copy", || host.copy_to_with(&mut gpu, queue, DURING));
            gate.passes("blocks", || {
                host.copy_blocks_to(&mut gpu, 16_384, &reversed(64), queue, ANY)
            });
            gate.passes("a strided copy", || host.copy_strided_to(&mut gpu, row, row, queue, NONE));
            gate.passes("a batch", || {
                let mut batch = Batch::new();
                batch.push((0, 0), (0, 8), 8, NONE)?;
                batch.submit(&[host.as_bytes()], &mut [gpu.as_bytes_mut()], queue)
            });
            gate.passes("an array", || {
                device.alloc_array(&[64])?.copy_from(&gpu, row, &[0], queue, NONE)
            });
            gate.passes("a kernel", || rig.kernels.add_one(way.stream, &mut gpu, || ()));
            gate.passes("a scope", || {
                way.stream.scope(|scope| scope.lend(&bytes)?.copy_to(&mut gpu, queue))
            });
            gate.passes("a raw copy", || {
                // SAFETY: both sides are this long, and the call waits for the copy.
                unsafe {
                    raw::copy(
                        host.address(),
                        gpu.address(),
                        8,
                        raw::Direction::UNKNOWN,
                        queue,
                        DURING,
                    )
                }
            });
            gate.passes("an upload", || gpu.copy_from_slice(&bytes, queue));
            assert!(gate.passes("a download", || gpu.to_vec(queue)) == bytes);
            gate.passes("a prefetch", || {
                let managed = device.alloc_managed::<u8>(4096)?;
                rig.stream()?.prefetch(&[(managed.as_bytes(), Location::Host)])?;
                Ok(managed.as_slice()?[0])
            });
            gate.passes("waiting", || {
                block_on(way.stream.record_event()?.into_future())?;
                way.stream.synchronize()
            });
            Ok(())
        })
    });
}

#[test]
fn an_upload_passes_streams_that_hold_the_staging_memory() {
    each_rig(|rig| {
        // Eight hold a byte each; then two hold all that they can, and the rest takes the reserve.
        for sizes in
            [&[1; 8][..], &[16 << 20], &[16 << 20, 8 << 20, 2 << 20, 2 << 20, 2 << 20, 2 << 20]]
        {
            let mut sinks =
                sizes.iter().map(|&len| rig.device.alloc(len)).collect::<Result<Vec<_>>>()?;
            let (idle, mut small) = (rig.stream()?, on_device(rig, &[0; 4])?);
            rig.device.synchronize()?;
            let gate = rig.gate(&rig.stream()?)?;
            for sink in &mut sinks {
                let stream = rig.stream()?;
                stream.wait_event(&gate.passed)?;
                gate.passes("a queued upload", || {
                    sink.copy_from_slice(&vec![7_u8; sink.len()], &stream)
                });
            }
            let route = gate.passes("the upload", || small.copy_from_slice(&[1, 2, 3, 4], &idle));
            assert_eq!(route.is_staged(), sizes.len() != 6);
            assert_eq!(gate.passes("its download", || small.to_vec(&idle)), [1, 2, 3, 4]);
            drop(gate);
            for sink in &sinks {
                assert!(sink.to_vec(&idle)? == vec![7; sink.len()]);
            }
        }
        Ok(())
    });
}

#[cfg(feature = "engine")]
#[test]
fn descriptors_may_take_the_memory_that_the_user_allowed() {
    const ENTRIES: usize = 327_680;
    one_rig(|rig| {
        let (mover, bytes) = (
            Mover::new(&rig.device, MoverConfig::new().pinned_bytes(1 << 30).ring_bytes(0))?,
            pattern(2, ENTRIES),
        );
        let (host, mut gpu, mut batch) =
            ([pinned(rig, &bytes)?], [rig.device.alloc(ENTRIES)?], Batch::new());
        reversed(ENTRIES)
            .into_iter()
            .try_for_each(|(from, to)| batch.push((0, from), (0, to), 1, NONE))?;
        let gate = rig.gate(&rig.stream()?)?;
        let route =
            gate.passes("submitting", || batch.submit(&host, &mut gpu, &mover.on(&gate.stream)?));
        drop(gate);
        assert!(
            route.method() == Method::Kernel
                && gpu[0].to_vec(&rig.stream()?)? == reverse_blocks(&bytes, 1)
        );
        Ok(())
    });
}

#[cfg(feature = "engine")]
#[test]
fn the_driver_takes_over_when_other_streams_hold_all_of_a_movers_memory() {
    one_rig(|rig| {
        let config = MoverConfig::new().pinned_bytes(64 << 10).staging_min_bytes(1).threads(0);
        let (mover, bytes, idle) =
            (Mover::new(&rig.device, config)?, pattern(3, 8192), rig.stream()?);
        let (host, mut gpu) = (pinned(rig, &bytes)?, rig.device.alloc(8192)?);
        let mut sinks = [(); 8].map(|()| rig.device.alloc(8192).unwrap());
        rig.device.synchronize()?;
        let (gate, queue) = (rig.gate(&rig.stream()?)?, mover.on(&idle)?);
        for sink in &mut sinks {
            let stream = rig.stream()?;
            stream.wait_event(&gate.passed)?;
            assert!(
                gate.passes("a queued upload", || sink
                    .copy_from_slice(&bytes, &mover.on(&stream)?))
                    .is_staged()
            );
        }
        let route = gate
            .passes("blocks", || host.copy_blocks_to(&mut gpu, 8, &reversed(1024), &queue, NONE));
        assert_ne!(route.method(), Method::Kernel);
        assert!(gate.passes("a download", || gpu.to_vec(&queue)) == reverse_blocks(&bytes, 8));
        drop(gate);
        Ok(())
    });
}

#[test]
fn pool_buffers_come_and_go_under_work_on_several_streams() {
    each_rig(|rig| {
        let (idle, other, mut out) = (rig.stream()?, rig.stream()?, rig.device.alloc_pinned(4096)?);
        let gate = rig.gate(&rig.stream()?)?;
        other.wait_event(&gate.passed)?;
        let pools = gate.passes("making pools", || {
            Ok((rig.device.new_device_pool(1 << 30)?, rig.device.new_pinned_pool(1 << 30)?))
        });
        gate.passes("a future that owns buffers, cancelled", || {
            block_on(poll_once(pin!(async {
                let host = pools.1.alloc::<u8>(4096, &gate.stream)?;
                let mut gpu = pools.0.alloc_from(&host, &gate.stream)?;
                gpu.copy_from_slice(&[7; 4096], &gate.stream)?;
                gpu.copy_to(&mut out, &other)?;
                gate.stream.record_event()?.await
            })))
            .map_or(Ok(()), |result| result.map(|()| panic!("the gate is closed")))
        });
        // The dropped blocks are the right size, but using one would mean waiting.
        assert_eq!(
            gate.passes("a device buffer", || pools.0.alloc::<u8>(4096, &idle)?.to_vec(&idle)),
            [0; 4096]
        );
        gate.passes("a pinned buffer", || Ok(pools.1.alloc::<u8>(4096, &idle)?.as_slice()?[0]));
        gate.passes("trimming", || pools.0.trim().and(pools.1.trim()).and(pools.0.stats()));
        gate.passes("dropping the pools", || {
            drop(pools);
            Ok(())
        });
        drop(gate);
        assert_eq!(out.as_slice()?, [7; 4096]);
        Ok(())
    });
}

/// Without this, the cases above would pass on a simulator that never stalls.
#[test]
fn a_plain_free_stalls_every_thread_and_a_full_gpu_stalls_device_copies() {
    one_rig(|rig| {
        let (stream, mut address) = (rig.stream()?, 0);
        let (source, mut destination) = (on_device(rig, &[1; 64])?, on_device(rig, &[0; 64])?);
        // SAFETY: `address` is writable.
        with_context(&rig.device, || unsafe { ok!(rig.driver, cuMemAlloc_v2(&mut address, 64)) });
        let gate = rig.full_gate()?;
        // The gate's thread blocks need a moment to start.
        thread::sleep(Duration::from_millis(20));
        source.copy_to(&mut destination, &stream)?;
        assert!(!stream.record_event()?.wait_timeout(Duration::from_millis(50))?);
        thread::scope(|scope| {
            // SAFETY: nothing uses the memory.
            let free = || unsafe { ok!(rig.driver, cuMemFree_v2(address)) };
            let free = scope.spawn(move || with_context(&rig.device, free));
            thread::sleep(Duration::from_millis(100));
            let bystander = scope.spawn(|| source.copy_to(&mut destination, &stream));
            thread::sleep(Duration::from_millis(100));
            let stalled = !free.is_finished() && !bystander.is_finished();
            gate.open();
            assert!(stalled);
        });
        Ok(())
    });
}
