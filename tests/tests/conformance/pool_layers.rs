//! Pools under a scheduler: layer by layer, and from many threads.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;

use crate::block_pools::{gpu_pool, holds, host_pool};
use crate::prelude::*;

#[test]
fn work_on_one_layer_passes_another_layer_of_its_block_that_is_still_loading() {
    each_rig(|rig| {
        let (host, out) = (host_pool(rig, 3, 2, 16)?, host_pool(rig, 3, 2, 16)?);
        let (gpu, compute) =
            (gpu_pool(rig, 3, Geometry::layer_major(1, 2, 16), 32)?, rig.stream()?);
        let queue = rig.movers()[1].on(&compute)?;
        let plan = gpu.layers(..1)?.plan_copy_to(&out.layers(..1)?, &[(0, 0)], &queue, NONE)?;
        host.layers(..1)?.copy_to(&gpu.layers(..1)?, &[(1, 0)], &queue, NONE)?;
        let gate = rig.gate(&rig.stream()?)?;
        host.layers(1..)?.copy_to(&gpu.layers(1..)?, &[(1, 0)], &gate.stream, NONE)?;

        gate.passes("a kernel", || {
            gpu.layers(..1)?.enqueue(&compute, &[0], &[0], drop)?;
            compute.synchronize()
        });
        gate.passes("a plan", || plan.submit(&queue)?.wait());
        gate.passes("a guard", || host.layers(..1)?.write_block(1).map(drop));
        assert!(
            host.layers(2..)?.try_write_block(1)?.is_none() && host.try_write_block(1)?.is_none()
        );
        let eviction = gpu.copy_to(&out, &[(0, 0)], &queue, NONE)?;
        assert!(!eviction.is_complete()?);
        drop(gate);
        assert!(holds(&out, 0, 1)?);
        Ok(())
    });
}

#[test]
fn a_guard_refuses_only_work_on_its_own_layers() {
    one_rig(|rig| {
        let (pool, stream) = (host_pool(rig, 3, 2, 4)?, rig.stream()?);
        let (first, middle, last) = (pool.layers(..1)?, pool.layers(1..2)?, pool.layers(2..)?);
        let (mut writing, reading) = (first.write_block(0)?, last.read_block(0)?);
        last.copy_to(&middle, &[(0, 0)], &stream, NONE)?;
        writing.layer_mut(0)?.fill(0);
        assert_eq!(middle.read_block(0)?.layer(0)?, reading.layer(0)?);
        assert_error!(
            middle.copy_to(&last, &[(1, 0)], &stream, NONE),
            Error::BlockInUse { block: 0, .. }
        );
        assert_error!(pool.layers(..2)?.read_block(0), Error::BlockInUse { block: 0, .. });
        assert_eq!(pool.stats().guarded_blocks, 1);
        Ok(())
    });
}

/// Far more calls are queued than a pool keeps in its short list.
#[test]
fn old_work_on_other_layers_is_remembered_under_newer_writes() {
    one_rig(|rig| {
        let (host, stream) = (host_pool(rig, 2, 200, 4)?, rig.stream()?);
        let gpu = gpu_pool(rig, 1, Geometry::layer_major(2, 200, 4), 1600)?;
        let (out, gate) = (host_pool(rig, 2, 2, 4)?, rig.gate(&rig.stream()?)?);
        let (other, guard) = (rig.gate(&rig.stream()?)?, host.write_block(199)?);
        host.layers(1..)?.copy_to(&gpu.layers(1..)?, &[(7, 0)], &gate.stream, NONE)?;
        for block in (0..150).chain([0]) {
            host.layers(..1)?.copy_to(&gpu.layers(..1)?, &[(7, block)], &other.stream, NONE)?;
        }
        drop(other);
        assert_error!(
            host.copy_to(&gpu, &[(199, 199)], &stream, NONE),
            Error::BlockInUse { block: 199, .. }
        );
        gate.passes("another block", || gpu.copy_to(&out, &[(1, 1)], &stream, NONE)?.wait());
        assert!(!gpu.copy_to(&out, &[(0, 0)], &stream, NONE)?.is_complete()?);
        assert!(host.try_write_block(7)?.is_none());
        drop((gate, guard));
        assert!(holds(&out, 0, 7)?);
        Ok(())
    });
}

#[test]
fn a_stream_that_waits_for_a_transfer_holds_its_later_work_back() {
    each_rig(|rig| {
        let (host, gpu) =
            (host_pool(rig, 1, 2, 16)?, gpu_pool(rig, 1, Geometry::layer_major(1, 2, 16), 32)?);
        let (stream, gate) = (rig.stream()?, rig.gate(&rig.stream()?)?);
        let transfer = host.copy_to(&gpu, &[(1, 0)], &gate.stream, NONE)?;
        gate.passes("the call", || stream.wait_transfer(&transfer));
        let later = stream.record_event()?;
        assert!(!later.wait_timeout(std::time::Duration::from_millis(5))?);
        drop(gate);
        later.synchronize()?;
        assert!(transfer.is_complete()?);

        let stranger = Driver::simulated(Config::default())?.device(0)?.new_stream()?;
        assert_error!(stranger.wait_transfer(&transfer), Error::DifferentDrivers);
        Ok(())
    });
}

/// Each reader leaves its `enqueue` only once the other has entered the next, or has been held back. So there
/// is no moment at which the block is free, unless the pool makes one.
#[test]
fn readers_that_always_overlap_do_not_starve_a_writer() {
    const ENOUGH: usize = 5000;
    one_rig(|rig| {
        let (pool, entered, has_written) =
            (host_pool(rig, 1, 1, 4)?, AtomicUsize::new(0), AtomicBool::new(false));
        let read = || {
            let stream = rig.stream().unwrap();
            while !has_written.load(SeqCst) && entered.load(SeqCst) < ENOUGH {
                let overlap = |_| {
                    let number = entered.fetch_add(1, SeqCst) + 1;
                    for _ in (0..20).take_while(|_| entered.load(SeqCst) == number) {
                        thread::sleep(std::time::Duration::from_millis(1));
                    }
                };
                pool.enqueue(&stream, &[0], &[], overlap).unwrap();
            }
        };
        thread::scope(|scope| {
            scope.spawn(read);
            scope.spawn(read);
            while entered.load(SeqCst) < 2 {
                thread::yield_now();
            }
            pool.enqueue(&rig.stream()?, &[], &[0], |_| has_written.store(true, SeqCst))
        })?;
        assert!(entered.load(SeqCst) < ENOUGH);
        Ok(())
    });
}

#[test]
fn a_call_inside_an_enqueue_passes_a_call_that_waits_for_that_enqueue() {
    one_rig(|rig| {
        let (pool, stream, other) = (host_pool(rig, 1, 2, 4)?, rig.stream()?, rig.stream()?);
        let (pool, (inside, has_entered)) = (&pool, mpsc::channel());
        thread::scope(|scope| {
            scope.spawn(move || {
                has_entered.recv().unwrap();
                pool.copy_to(pool, &[(0, 1)], &other, NONE).unwrap();
            });
            pool.enqueue(&stream, &[], &[0], |_| {
                inside.send(()).unwrap();
                // The other call has then most likely taken its place. The order of the two is the same either way.
                thread::sleep(std::time::Duration::from_millis(2));
                pool.enqueue(&stream, &[], &[1], drop)
            })?
        })?;
        assert!(holds(pool, 1, 0)?);
        Ok(())
    });
}
