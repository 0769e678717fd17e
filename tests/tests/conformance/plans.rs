//! Copies that are checked once.

use crate::block_pools::{gpu_pool, holds, host_pool};
use crate::prelude::*;

#[test]
fn each_kind_of_plan_runs_again_on_other_buffers_at_any_alignment() {
    each_rig(|rig| {
        rig.each_way(Feature::Copy3dBatch, |way| {
            let (host, gpu) =
                ([rig.device.alloc_pinned::<u8>(16_384)?], [rig.device.alloc(16_384)?]);
            let (mut batch, grid) = (Batch::new(), Layout::contiguous(&[64, 256])?);
            reversed(64)
                .iter()
                .try_for_each(|pair| batch.push((0, pair.0 * 256), (0, pair.1 * 256), 256, ANY))?;
            let rows = reversed(64)
                .into_iter()
                .map(|pair| Ok((grid.index(0, pair.0)?, grid.index(0, pair.1)?)));
            let plans = [
                Plan::blocks(&host[0], &gpu[0], 256, &reversed(64), &way.queue, ANY)?,
                Plan::batch(&mut batch, &host, &gpu, &way.queue)?,
                Plan::strided(
                    &host[0],
                    &gpu[0],
                    &rows.collect::<Result<Vec<_>>>()?,
                    &way.queue,
                    ANY,
                )?,
            ];
            for (plan, offset) in plans.iter().flat_map(|plan| [(plan, 0), (plan, 3)]) {
                let (bytes, range) = (pattern(offset as u64, 16_400), offset..offset + 16_384);
                let (mut source, mut target) =
                    (rig.device.alloc_pinned(16_400)?, rig.device.alloc(16_400)?);
                // The source is still being written, on another stream.
                let (other, original) = (rig.stream()?, on_device(rig, &bytes)?);
                rig.stall(&other);
                original.copy_to(&mut source, &other)?;
                plan.submit(
                    &[source.view(range.clone())?],
                    &mut [target.view_mut(..16_384)?],
                    &way.queue,
                )?;
                assert!(
                    target.to_vec(&other)?
                        == [reverse_blocks(&bytes[range], 256), vec![0; 16]].concat()
                );
            }
            Ok(())
        })
    });
}

#[test]
fn a_plan_among_many_buffers_is_one_launch_and_outlives_its_mover() {
    both_kernels(|rig| {
        // The addresses of the second set do not fit in a launch.
        for count in [10, 250] {
            let (stream, mut batch) = (rig.stream()?, Batch::new());
            let sources =
                Vec::from_iter((0..count).map(|index| on_device(rig, &[index as u8; 40]).unwrap()));
            let mut targets = Vec::from_iter((0..count).map(|_| rig.device.alloc(40).unwrap()));
            reversed(count)
                .iter()
                .try_for_each(|pair| batch.push((pair.0, 1), (pair.1, 0), 39, NONE))?;
            let mover = Mover::new(&rig.device, MoverConfig::new())?;
            let plan = Plan::batch(&mut batch, &sources, &targets, &mover.on(&stream)?)?;
            drop((mover, batch));
            rig.stall(&stream);
            let route = plan.submit(&sources, &mut targets, &rig.movers()[0].on(&stream)?)?;
            assert_eq!((route.method(), route.calls()), (Method::Kernel, 1));
            assert_ne!(plan.submit(&sources, &mut targets, &stream)?.method(), Method::Kernel);
            drop(plan);
            assert_eq!(targets[count - 6].to_vec(&stream)?, [&[5; 39][..], &[0]].concat());
        }
        Ok(())
    });
}

#[test]
fn a_plan_refuses_buffers_that_it_was_not_checked_for() {
    each_rig(|rig| {
        let (stream, device) = (rig.stream()?, &rig.device);
        let (mut a, mut b) = ([on_device(rig, b"abcd")?], [on_device(rig, b"efgh")?]);
        let (mut short, host) = ([on_device(rig, b"ijk")?], [device.alloc_pinned::<u8>(4)?]);
        let swap = [(0, 1), (1, 0)];
        let plan = Plan::blocks(&a[0], &b[0], 2, &swap, &stream, NONE)?;
        rig.enqueues_nothing(|| {
            assert_error!(
                plan.submit(&a, &mut short, &stream),
                Error::UnlikePlan { side: Side::Destination, what: "its length", .. }
            );
            assert_error!(
                plan.submit(&short, &mut b, &stream),
                Error::UnlikePlan { side: Side::Source, .. }
            );
            assert_error!(
                plan.submit(&host, &mut b, &stream),
                Error::UnlikePlan { what: "its kind", .. }
            );
            assert_error!(
                plan.submit(&a[..0], &mut b, &stream),
                Error::CountMismatch { expected: 1, found: 0, .. }
            );
            assert_error!(plan.submit_within(&mut a, &stream), Error::UnlikePlan { .. });
            assert_error!(
                Plan::blocks(&a[0], &a[0], 2, &swap, &stream, NONE),
                Error::Overlap { side: Side::Source, .. }
            );
            assert_error!(
                Plan::blocks(&a[0], &b[0], 2, &[(0, 2)], &stream, NONE),
                Error::BlockOutOfRange { .. }
            );
        });
        Ok(())
    });
}

#[test]
fn a_plan_refuses_another_devices_memory() {
    simulated(Config::default().devices(2), |rig, _| {
        let (ours, mut theirs) =
            ([rig.device.alloc::<u8>(64)?], [rig.driver.device(1)?.alloc(64)?]);
        let stream = rig.stream()?;
        let queue = rig.movers()[0].on(&stream)?;
        let plan = Plan::blocks(&ours[0], &rig.device.alloc(64)?, 4, &reversed(16), &queue, NONE)?;
        assert_error!(
            plan.submit(&ours, &mut theirs, &queue),
            Error::UnlikePlan { what: "its device", .. }
        );
        Ok(())
    });
}

#[test]
fn a_plan_on_the_device_refuses_another_drivers_memory_and_reads_early_only_if_it_may() {
    simulated(Config::default(), |rig, _| {
        let (mut host, mut gpu) = ([pinned(rig, &[1; 64])?], [rig.device.alloc::<u8>(64)?]);
        let theirs = [Driver::simulated(Config::default())?.device(0)?.alloc_pinned(64)?];
        let stream = rig.stream()?;
        let queue = rig.movers()[0].on(&stream)?;
        let plan = Plan::blocks(&host[0], &gpu[0], 4, &reversed(16), &queue, ANY)?;
        assert_error!(plan.submit(&theirs, &mut gpu, &queue), Error::DifferentDrivers);
        assert!(!plan.submit(&host, &mut gpu, &queue)?.kept_stream_order());
        gpu[0].copy_to(&mut host[0], &stream)?;
        assert!(plan.submit(&host, &mut gpu, &queue)?.kept_stream_order());
        Ok(())
    });
}

#[test]
fn a_plan_between_pools_is_ordered_block_by_block() {
    each_rig(|rig| {
        rig.each_way(Feature::CopyBatch, |way| {
            let (host, gpu) =
                (host_pool(rig, 8, 4, 32)?, gpu_pool(rig, 8, Geometry::layer_major(1, 2, 32), 64)?);
            let up = host.plan_copy_to(&gpu, &[(0, 1), (1, 0)], &way.queue, ANY)?;
            let down = gpu.plan_copy_to(&host, &[(0, 2)], &way.queue, ANY)?;
            drop(gpu);
            let (other, guard) = (rig.stream()?, host.write_block(1)?);
            assert_error!(up.submit(&way.queue), Error::BlockInUse { block: 1, .. });
            drop(guard);
            rig.stall(way.stream);
            up.submit(&way.queue)?;
            down.submit(&other)?;
            assert!(holds(&host, 2, 1)? && holds(&host, 3, 3)?);
            Ok(())
        })
    });
}

#[test]
fn two_views_of_one_buffer_are_not_the_same_buffer() {
    one_rig(|rig| {
        let (stream, mut gpu) = (rig.stream()?, rig.device.alloc::<u8>(12)?);
        let plan = Plan::blocks(&gpu.view(..8)?, &gpu.view(8..)?, 4, &[(0, 0)], &stream, NONE)?;
        assert_error!(
            plan.submit_within(&mut [gpu.view_mut(8..)?], &stream),
            Error::UnlikePlan { .. }
        );
        Ok(())
    });
}

#[test]
fn a_plan_over_many_tensors_runs_with_no_pinned_memory_for_their_addresses() {
    simulated(Config::default(), |rig, _| {
        let (stream, mover) =
            (rig.stream()?, Mover::new(&rig.device, MoverConfig::new().pinned_bytes(64 << 10))?);
        let tensors = |seed: u64| {
            (0..520)
                .map(|index| on_device(rig, &pattern(seed + index, 32)))
                .collect::<Result<Vec<_>>>()
        };
        let (sources, mut destinations, mut batch) = (tensors(0)?, tensors(1)?, Batch::new());
        (0..520).try_for_each(|index| batch.push((index, 0), (index, 0), 32, NONE))?;
        let (queue, geometry) = (mover.on(&stream)?, Geometry::layer_major(1, 2, 16));
        let (plan, pool) = (
            Plan::batch(&mut batch, &sources, &destinations, &queue)?,
            BlockPool::new(tensors(2)?, geometry)?,
        );
        let pool_plan = pool.plan_copy_to(&pool, &[(0, 1)], &queue, NONE)?;
        let (host, mut last) =
            (crate::block_pools::host_pool(rig, 520, 2, 16)?, rig.device.alloc_pinned(32)?);

        assert_eq!(plan.submit(&sources, &mut destinations, &queue)?.method(), Method::Batch);
        let route = pool_plan.submit(&queue)?.route();
        assert_eq!((route.method(), route.calls()), (Method::Kernel, 3));
        pool.copy_to(&host, &[(1, 1)], &stream, NONE)?;
        destinations[519].copy_to(&mut last, &stream)?;
        assert_eq!(last.as_slice()?, pattern(519, 32));
        assert_eq!(host.read_block(1)?.layer(519)?, pattern(521, 16));
        Ok(())
    });
}
