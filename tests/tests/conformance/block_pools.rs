//! Pools that threads and streams share.

use std::mem;
use std::pin::pin;

use cuda_attr::storage::{OnDevice, Pinned};
use futures_lite::future::{block_on, poll_once};

use crate::prelude::*;

pub fn gpu_pool(
    rig: &Rig,
    buffers: usize,
    geometry: Geometry,
    len: usize,
) -> Result<BlockPool<u8, OnDevice>> {
    let buffers = (0..buffers).map(|_| rig.device.alloc(len)).collect::<Result<_>>()?;
    rig.device.synchronize()?;
    Ok(BlockPool::new(buffers, geometry)?)
}

/// Each block holds the pattern of its index.
pub fn host_pool(
    rig: &Rig,
    layers: usize,
    blocks: usize,
    len: usize,
) -> Result<BlockPool<u8, Pinned>> {
    let bytes = Vec::from_iter((0..blocks).flat_map(|index| pattern(index as u64, layers * len)));
    Ok(BlockPool::new(vec![pinned(rig, &bytes)?], Geometry::block_major(layers, blocks, len))?)
}

pub fn holds(pool: &BlockPool<u8, Pinned>, block: usize, original: usize) -> Result<bool> {
    let expected = pattern(original as u64, pool.layer_count() * pool.block_len());
    Ok(pool.read_block(block)?.layers().flatten().eq(&expected))
}

#[test]
fn blocks_move_between_pools_of_every_geometry() {
    each_rig(|rig| {
        let geometries = [
            (6, Geometry::layer_major(1, 9, 48)),
            (1, Geometry::layer_major(6, 9, 48)),
            (1, Geometry::block_major(6, 9, 48)),
            (2, Geometry::strided(3, 9, 48, [51, 160])),
        ];
        rig.each_way(Feature::CopyBatch, |way| {
            for (buffers, geometry) in geometries {
                let (host, gpu) =
                    (host_pool(rig, 6, 8, 48)?, gpu_pool(rig, buffers, geometry, 2600)?);
                host.copy_to(&gpu, &[(0, 4), (1, 5), (2, 0)], &way.queue, ANY)?;
                gpu.copy_to(&gpu, &[(4, 8), (4, 7), (0, 1)], &way.queue, ANY)?;
                gpu.copy_to(&host, &[(8, 3), (7, 4), (5, 5), (1, 6)], &way.queue, DURING)?;
                for (block, original) in [0, 1, 2, 0, 0, 1, 2, 7].into_iter().enumerate() {
                    assert!(holds(&host, block, original)?, "block {block} of {geometry:?}");
                }
            }
            Ok(())
        })
    });
}

#[test]
fn a_mover_takes_one_launch_however_many_layers_and_pairs_there_are() {
    one_rig(|rig| {
        let stream = rig.stream()?;
        // The tables ride in the launch; then the pairs do not fit; then the layers do not.
        for (layers, blocks) in [(160, 8), (160, 200), (300, 8), (300, 600)] {
            let (host, back) =
                (host_pool(rig, layers, blocks, 16)?, host_pool(rig, layers, blocks, 16)?);
            let gpu = gpu_pool(rig, layers, Geometry::layer_major(1, blocks, 16), blocks * 16)?;
            // Descriptors for pairs x layers would take many launches of this mover.
            let mover = rig.mover_without_ring()?;
            let queue = mover.on(&stream)?;
            let route = host.copy_to(&gpu, &reversed(blocks), &queue, NONE)?.route();
            assert_eq!((route.method(), route.calls()), (Method::Kernel, 1));
            gpu.copy_to(&back, &[(0, 0), (1, 1)], &stream, NONE)?;
            assert!(holds(&back, 0, blocks - 1)? && holds(&back, 1, blocks - 2)?);
        }
        Ok(())
    });
}

#[test]
fn the_driver_gets_boxes_only_where_they_are_fewer() {
    simulated(Config::default(), |rig, simulator| {
        let (host, stream) = (host_pool(rig, 4, 4, 8)?, rig.device.new_stream()?);
        for (buffers, geometry, call) in [
            (4, Geometry::layer_major(1, 4, 8), "cuMemcpyBatchAsync"),
            (1, Geometry::block_major(4, 4, 8), "cuMemcpyBatchAsync"),
            (1, Geometry::layer_major(4, 4, 8), "cuMemcpy3DBatchAsync"),
        ] {
            let (gpu, before) = (gpu_pool(rig, buffers, geometry, 128)?, simulator.calls(call));
            assert_eq!(host.copy_to(&gpu, &reversed(4), &stream, NONE)?.route().calls(), 1);
            assert_eq!(simulator.calls(call), before + 1, "{geometry:?}");
        }
        Ok(())
    });
}

#[test]
fn a_copy_takes_some_layers_and_a_part_of_each_block() {
    each_rig(|rig| {
        rig.each_way(Feature::CopyBatch, |way| {
            let (host, back) = (host_pool(rig, 4, 2, 96)?, host_pool(rig, 2, 2, 32)?);
            let gpu = gpu_pool(rig, 2, Geometry::layer_major(1, 2, 32), 64)?;
            let heads = Layout::contiguous(&[2, 3, 16])?.index(1, 1)?;
            host.layers(1..)?.layers(1..)?.part(heads)?.copy_to(
                &gpu,
                &[(1, 0)],
                &way.queue,
                NONE,
            )?;
            gpu.copy_to(&back, &[(0, 1)], &way.queue, NONE)?;
            let expected = pattern(1, 4 * 96);
            let expected = expected[2 * 96..].chunks(16).skip(1).step_by(3).flatten();
            assert!(back.read_block(1)?.layers().flatten().eq(expected) && holds(&back, 0, 0)?);
            Ok(())
        })
    });
}

#[test]
fn any_range_of_layers_is_found_across_buffers_with_a_part_on_both_sides() {
    each_rig(|rig| {
        let registered = |seeds: [u64; 2]| -> Result<_> {
            let buffers = seeds.iter().map(|&seed| Ok(rig.device.register(pattern(seed, 48))?));
            Ok(BlockPool::new(buffers.collect::<Result<_>>()?, Geometry::layer_major(3, 2, 8))?)
        };
        let (block, stream) = (Layout::contiguous(&[8])?, rig.stream()?);
        let source = registered([1, 2])?.part(block.slice(0, 4..)?)?;
        let layers_of = |seeds: [u64; 2]| seeds.map(|seed| pattern(seed, 48)).concat();
        for range in (0..6).flat_map(|start| (start + 1..=6).map(move |end| start..end)) {
            let target = registered([3, 4])?.part(block.slice(0, ..4)?)?;
            let (from, to) = (source.layers(range.clone())?, target.layers(range.clone())?);
            from.copy_to(&to, &[(1, 0)], &stream, NONE)?;
            let mut expected = layers_of([3, 4]);
            for (index, layer) in range.clone().enumerate() {
                expected[16 * layer..][..4]
                    .copy_from_slice(&layers_of([1, 2])[16 * layer + 12..][..4]);
                assert_eq!(to.read_block(0)?.layer(index)?, &expected[16 * layer..][..8]);
            }
            let first_blocks = expected.chunks(8).step_by(2);
            assert!(target.read_block(0)?.layers().eq(first_blocks), "layers {range:?}");
        }
        Ok(())
    });
}

#[test]
fn other_blocks_pass_a_held_stream_and_its_own_blocks_wait() {
    each_rig(|rig| {
        rig.each_way(Feature::CopyBatch, |way| {
            let (host, gpu) = (
                host_pool(rig, 4, 8, 64)?,
                gpu_pool(rig, 4, Geometry::layer_major(1, 4, 64), 256)?,
            );
            host.copy_to(&gpu, &[(0, 0), (1, 1), (2, 2)], &way.queue, NONE)?.wait()?;
            let gate = rig.gate(&rig.stream()?)?;
            gpu.enqueue(&gate.stream, &[1], &[2], drop)?;

            // A block that the held stream only reads can be read.
            gate.passes("an eviction", || {
                block_on(gpu.copy_to(&host, &[(0, 4), (1, 5)], &way.queue, ANY)?.into_future())
            });
            gate.passes("a restore", || host.copy_to(&gpu, &[(3, 3)], &way.queue, ANY)?.wait());
            assert!(gate.passes("host reads", || Ok(holds(&host, 4, 0)? && holds(&host, 5, 1)?)));

            let other = rig.stream()?;
            let read = gate.passes("submitting", || gpu.copy_to(&host, &[(2, 6)], &way.queue, ANY));
            let write = gate.passes("submitting", || host.copy_to(&gpu, &[(7, 1)], &other, NONE));
            assert!(read.route().kept_stream_order());
            assert!(!other.record_event()?.wait_timeout(std::time::Duration::from_millis(5))?);
            assert_eq!((read.is_complete()?, write.is_complete()?), (false, false));
            assert!(host.try_read_block(6)?.is_none() && host.try_write_block(7)?.is_none());
            assert!(host.try_read_block(7)?.is_some());
            gate.passes("a host write", || host.write_block(0).map(drop));

            let mut future = pin!(read.into_future());
            assert_eq!(block_on(poll_once(&mut future)), None);
            drop(gate);
            block_on(future)?;
            assert!(host.try_read_block(6)?.is_some() && holds(&host, 6, 2)?);
            Ok(())
        })
    });
}

#[test]
fn a_write_waits_for_every_reader_however_many_calls_came_between() {
    each_rig(|rig| {
        let (host, gpu) =
            (host_pool(rig, 1, 4, 64)?, gpu_pool(rig, 1, Geometry::layer_major(1, 4, 64), 256)?);
        let (idle, gate) = (rig.stream()?, rig.gate(&rig.stream()?)?);
        host.copy_to(&gpu, &[(0, 0)], &gate.stream, NONE)?;
        for _ in 0..200 {
            gate.passes("another reader", || {
                host.copy_to(&gpu, &[(0, 1), (0, 2)], &idle, NONE)?.wait()
            });
        }
        assert!(host.try_write_block(0)?.is_none());
        Ok(())
    });
}

#[test]
fn a_pool_comes_after_its_buffers_work_and_its_drop_waits_for_its_own() {
    each_rig(|rig| {
        let (first, second, geometry) =
            (rig.stream()?, rig.stream()?, Geometry::layer_major(1, 1, 64));
        let (mut gpu, source) = (rig.device.alloc(64)?, pinned(rig, &pattern(9, 64))?);
        rig.stall(&first);
        source.copy_to(&mut gpu, &first)?;
        let (gpu, host) = (BlockPool::new(vec![gpu], geometry)?, host_pool(rig, 1, 1, 64)?);
        let transfer = gpu.clone().copy_to(&host, &[(0, 0)], &second, ANY)?;
        drop(gpu);
        assert!(transfer.is_complete()? && holds(&host, 0, 9)?);
        Ok(())
    });
}

#[test]
fn a_dropped_pool_waits_for_the_zeroing_of_each_of_its_buffers() {
    let case = |rig: &Rig, other: &Device| {
        let mut used = rig.device.alloc::<u8>(1 << 20)?;
        used.copy_from_slice(&pattern(1, 1 << 20), &rig.stream()?)?;
        drop(BlockPool::new(
            vec![used, other.alloc(1 << 20)?],
            Geometry::layer_major(1, 1, 1 << 20),
        )?);
        // These take the memory over, where a late zeroing would wipe them.
        let later = [on_device(rig, &pattern(2, 1 << 20))?, on_device(rig, &pattern(2, 1 << 20))?];
        other.synchronize()?;
        later.iter().try_for_each(|buffer| {
            buffer.to_vec(&rig.stream()?).map(|found| assert!(found == pattern(2, 1 << 20)))
        })
    };
    each_rig(|rig| case(rig, &rig.device));
    simulated(Config::default().devices(2), |rig, _| case(rig, &rig.driver.device(1)?));
}

#[test]
fn a_block_becomes_readable_after_an_event_could_not_be_recorded() {
    for lasts in [false, true] {
        simulated(Config::default(), |rig, simulator| {
            let (host, gpu) =
                (host_pool(rig, 1, 2, 8)?, gpu_pool(rig, 1, Geometry::layer_major(1, 2, 8), 16)?);
            let (stream, fault) = (
                rig.stream()?,
                sim::Fault::new(sys::CUresult::CUDA_ERROR_UNKNOWN).on("cuEventRecord"),
            );
            simulator.set_fault(Some(if lasts { fault.for_good() } else { fault }));
            assert_error!(gpu.copy_to(&host, &[(0, 0)], &stream, NONE), Error::Driver { .. });
            simulator.set_fault(None);
            assert_eq!(rig.driver.take_drop_errors().is_empty(), !lasts);
            stream.synchronize()?;
            assert!(host.try_read_block(0)?.is_some());
            Ok(())
        });
    }
}

#[test]
fn a_pool_of_too_many_layers_is_refused_at_once() {
    one_rig(|rig| {
        let layers = (1 << 24) + 1;
        let refused = BlockPool::new(
            vec![rig.device.alloc::<u8>(layers)?],
            Geometry::layer_major(layers, 1, 1),
        );
        assert_error!(refused.map_err(Error::from), Error::TooLarge { what: "layers", .. });
        Ok(())
    });
}

#[test]
fn a_call_that_fails_to_order_itself_leaves_the_earlier_work_on_record() {
    simulated(Config::default(), |rig, simulator| {
        let (host, gpu) =
            (host_pool(rig, 1, 2, 8)?, gpu_pool(rig, 1, Geometry::layer_major(1, 2, 8), 16)?);
        let gate = rig.gate(&rig.stream()?)?;
        gpu.copy_to(&host, &[(0, 0)], &gate.stream, NONE)?;
        let other = rig.stream()?;
        simulator.set_fault(Some(
            sim::Fault::new(sys::CUresult::CUDA_ERROR_UNKNOWN).on("cuStreamWaitEvent"),
        ));
        assert_error!(gpu.copy_to(&host, &[(1, 0)], &other, NONE), Error::Driver { .. });
        assert!(host.try_read_block(0)?.is_none());
        Ok(())
    });
}

#[test]
fn bad_pools_are_refused_with_their_buffers() {
    one_rig(|rig| {
        let new = |lens: &[usize], geometry| {
            let buffers =
                Vec::from_iter(lens.iter().map(|&len| rig.device.alloc::<u8>(len).unwrap()));
            BlockPool::new(buffers, geometry).map_err(|refused| {
                assert_eq!(refused.value.len(), lens.len());
                refused.error
            })
        };
        let (packed, huge) =
            (Geometry::layer_major(2, 4, 8), Geometry::layer_major(3, usize::MAX, 8));
        assert_error!(
            new(&[64, 63], packed),
            Error::GeometryTooLarge { buffer: 1, end: 64, len: 63, .. }
        );
        assert_error!(new(&[64], huge), Error::GeometryTooLarge { end: usize::MAX, .. });
        assert_error!(
            new(&[64], Geometry::strided(2, 4, 8, [31, 8])),
            Error::GeometryOverlaps { layer_stride: 31, .. }
        );
        assert_error!(new(&[], packed), Error::TooSmall { found: 0, .. });
        assert_error!(new(&[64], Geometry::layer_major(2, 0, 8)), Error::TooSmall { found: 0, .. });
        // A stride that is never stepped along may be anything.
        let one = new(&[8], Geometry::strided(1, 1, 8, [usize::MAX; 2]))?;
        one.copy_to(&host_pool(rig, 1, 1, 8)?, &[(0, 0)], &rig.stream()?, NONE)?.wait()?;
        let wide = vec![rig.device.alloc_pinned::<u16>(8)?];
        let wide = BlockPool::new(wide, Geometry::strided(1, 1, 8, [usize::MAX; 2]))?;
        assert_eq!(wide.read_block(0)?.layer(0)?, [0; 8]);
        Ok(())
    });
}

#[test]
fn bad_copies_are_named_and_enqueue_nothing() {
    each_rig(|rig| {
        let (host, gpu) =
            (host_pool(rig, 2, 4, 8)?, gpu_pool(rig, 2, Geometry::layer_major(1, 3, 8), 24)?);
        let (wider, stream) = (host_pool(rig, 2, 4, 9)?, rig.stream()?);
        let row = |len| Layout::contiguous(&[len]).unwrap();
        rig.enqueues_nothing(|| {
            let up = |pairs: &[_]| host.copy_to(&gpu, pairs, &stream, NONE);
            assert_error!(
                up(&[(0, 0), (3, 3)]),
                Error::BlockOutOfRange {
                    side: Side::Destination,
                    entry: 1,
                    block: 3,
                    blocks: 3,
                    ..
                }
            );
            assert_error!(
                up(&[(4, 0)]),
                Error::BlockOutOfRange { side: Side::Source, block: 4, .. }
            );
            assert_error!(
                up(&[(0, 1), (2, 1)]),
                Error::Overlap { side: Side::Destination, entry: 1, writer: 0, .. }
            );
            assert_error!(
                gpu.copy_to(&gpu.clone(), &[(0, 1), (1, 2)], &stream, NONE),
                Error::Overlap { side: Side::Source, .. }
            );
            assert_error!(
                host.layers(1..3),
                Error::LayerOutOfRange { start: 1, end: 3, layers: 2, .. }
            );
            assert_error!(host.address(2, 0), Error::LayerOutOfRange { start: 2, .. });
            assert_error!(host.address(0, 4), Error::NoSuchBlock { block: 4, blocks: 4, .. });
            assert_error!(host.read_block(4), Error::NoSuchBlock { block: 4, .. });
            assert_error!(
                gpu.enqueue(&stream, &[0], &[3], drop),
                Error::BlockOutOfRange { side: Side::Destination, .. }
            );
            assert_error!(
                wider.copy_to(&gpu, &[], &stream, NONE),
                Error::UnlikePools { in_source: 9, in_destination: 8, .. }
            );
            assert_error!(
                host.layers(..1)?.copy_to(&gpu, &[], &stream, NONE),
                Error::UnlikePools { what: "layers", .. }
            );
            assert_error!(host.part(row(9)), Error::InvalidRange { end: 9, len: 8, .. });
            assert_error!(
                host.part(Layout::contiguous(&[1; 8])?),
                Error::Dimensions { found: 8, max: 7, .. }
            );
            assert_error!(
                host.part(row(2))?.copy_to(&gpu.part(row(3))?, &[], &stream, NONE),
                Error::ShapeMismatch { .. }
            );
            let repeating = gpu.part(Layout::new(&[8], &[0], 0)?)?;
            assert_error!(
                host.copy_to(&repeating, &[(0, 0)], &stream, NONE),
                Error::Overlap { side: Side::Destination, .. }
            );
            assert!(
                up(&[])?.is_complete()?
                    && host
                        .layers(..0)?
                        .copy_to(&gpu.layers(2..)?, &[(0, 0)], &stream, NONE)?
                        .is_complete()?
            );
            Ok(())
        })
    });
}

#[test]
fn a_block_that_the_host_is_using_refuses_what_conflicts() {
    each_rig(|rig| {
        let (pool, stream) = (host_pool(rig, 1, 4, 8)?, rig.stream()?);
        let copy = |pair| pool.copy_to(&pool, &[pair], &stream, NONE);
        let (reader, second, writer) =
            (pool.read_block(0)?, pool.read_block(0)?, pool.write_block(1)?);
        drop(second);
        rig.enqueues_nothing(|| {
            assert_error!(copy((2, 0)), Error::BlockInUse { block: 0, .. });
            assert_error!(copy((1, 2)), Error::BlockInUse { block: 1, .. });
            assert_error!(
                pool.enqueue(&stream, &[], &[0], drop),
                Error::BlockInUse { block: 0, .. }
            );
            assert_error!(pool.try_write_block(0), Error::BlockInUse { block: 0, .. });
            assert_error!(pool.read_block(1), Error::BlockInUse { block: 1, .. });
        });
        copy((0, 2))?;
        drop(reader);
        mem::forget(writer);
        copy((3, 0))?;
        assert_error!(copy((3, 1)), Error::BlockInUse { block: 1, .. });
        // Waiting here would never end.
        assert_error!(
            pool.enqueue(&stream, &[], &[3], |_| copy((3, 2)))?,
            Error::BlockInUse { block: 3, .. }
        );
        assert!(holds(&pool, 0, 3)? && holds(&pool, 2, 0)?);
        Ok(())
    });
}
