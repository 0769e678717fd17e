//! Packed pools: every bit comes back, the kernels agree with the host, and what cannot work is refused.

use cuda_attr::storage::{OnDevice, Pinned};
use cuda_attr_tests::caches::Values;
use cuda_attr_tests::graph::Graph;
use cuda_attr_tests::packed_model::values_of;
use half::bf16;

use crate::prelude::*;

fn same(blocks: usize) -> Vec<(usize, usize)> {
    Vec::from_iter((0..blocks).map(|block| (block, block)))
}

fn gpu_pool(
    rig: &Rig,
    values: &[u16],
    layers: usize,
    len: usize,
) -> Result<BlockPool<bf16, OnDevice>> {
    let buffer = on_device(rig, bytemuck::cast_slice(values))?.cast()?;
    Ok(BlockPool::new(
        vec![buffer],
        Geometry::block_major(layers, values.len() / layers / len, len),
    )?)
}

fn read_all(pool: &BlockPool<bf16, Pinned>) -> Result<Vec<u16>> {
    let mut values = Vec::new();
    for block in 0..pool.block_count() {
        pool.read_block(block)?
            .layers()
            .for_each(|row| values.extend(row.iter().map(|value| value.to_bits())));
    }
    Ok(values)
}

/// The kernel packs what the host unpacks, and the other way round. It returns the bytes that crossed each way.
fn cross_check(
    rig: &Rig,
    mover: &Mover,
    values: &[u16],
    (layers, len): (usize, usize),
    method: Method,
) -> Result<u64> {
    let (stream, blocks) = (rig.stream()?, values.len() / layers / len);
    let queue = mover.on(&stream)?;
    let (by_kernel, by_host) = (
        BlockPool::packed(&rig.device, layers, blocks, len)?,
        BlockPool::packed(&rig.device, layers, blocks, len)?,
    );
    let route = gpu_pool(rig, values, layers, len)?
        .copy_to(&by_kernel, &reversed(blocks), &queue, NONE)?
        .route();
    assert_eq!((route.method(), route.bytes()), (method, 2 * values.len()));
    assert!(read_all(&by_kernel)?.chunks(layers * len).rev().eq(values.chunks(layers * len)));

    for (block, rows) in values.chunks(layers * len).enumerate() {
        let mut guard = by_host.write_block(block)?;
        guard
            .layers_mut()
            .zip(rows.chunks(len))
            .for_each(|(row, new)| row.copy_from_slice(bytemuck::cast_slice(new)));
    }
    let gpu = gpu_pool(rig, &vec![1; values.len()], layers, len)?;
    assert_eq!(by_host.copy_to(&gpu, &same(blocks), &queue, NONE)?.route().method(), method);
    assert!(values_of(&gpu, &queue, rig)? == values);
    // The same tiles overflow for both encoders.
    assert_eq!(by_kernel.stats().packed_bytes, by_host.stats().packed_bytes);
    Ok(by_kernel.stats().packed_bytes)
}

#[test]
fn the_kernels_and_the_host_agree_on_every_kind_of_value() {
    both_kernels(|rig| {
        let config =
            MoverConfig::new().ring_bytes(128 << 10).ring_min_run_bytes(1).link_turn_bytes(20_000);
        let movers = [
            (Mover::new(&rig.device, config)?, Method::Ring),
            (Mover::new(&rig.device, config.ring_bytes(0))?, Method::Kernel),
        ];
        for seed in 0..40 {
            let random = &mut Rng::with_seed(seed);
            let (layers, blocks, len) = (
                random.usize(1..4),
                random.usize(1..12),
                32 * pick(random, &[1, 2, 63, 64, 65, 96, 128]),
            );
            let values = Values::ALL[seed as usize % 5].generate(random, layers * blocks * len);
            let (mover, method) = &movers[seed as usize % 2];
            cross_check(rig, mover, &values, (layers, len), *method)?;
        }
        Ok(())
    });
}

#[test]
fn every_bit_pattern_comes_back_in_a_window_and_as_an_escape() {
    both_kernels(|rig| {
        // In order, a tile holds exactly one window. Among ones, each pattern is nearly always an escape.
        let in_order = Vec::from_iter(0..=u16::MAX);
        assert_eq!(
            cross_check(rig, &rig.movers()[0], &in_order, (2, 2048), Method::Kernel)?,
            32 * 3136
        );
        let among_ones =
            Vec::from_iter((0..=u16::MAX).step_by(5).flat_map(|bits| [bits, 0x3f80]).take(26_208));
        cross_check(rig, &rig.movers()[0], &among_ones, (3, 32), Method::Kernel).map(drop)
    });
}

#[test]
fn outliers_and_zeros_pack_and_random_bits_cost_little_more_than_plain() {
    both_kernels(|rig| {
        for (kind, least, most) in [
            (Values::Bell, 3136, 3136),
            (Values::Outliers, 3136, 3300),
            (Values::PartlyZeros, 3136, 3136),
            (Values::RandomBits, 4160, 4160),
        ] {
            let values = kind.generate(&mut Rng::with_seed(1), 48 * 2048);
            let per_tile =
                cross_check(rig, &rig.movers()[0], &values, (4, 3 * 2048), Method::Ring)? / 48;
            assert!((least..=most).contains(&per_tile), "{kind:?} takes {per_tile} bytes");
        }
        Ok(())
    });
}

#[test]
fn more_layers_and_pairs_than_one_launch_takes_all_arrive() {
    both_kernels(|rig| {
        let with_ring = Mover::new(&rig.device, MoverConfig::new().ring_min_run_bytes(1))?;
        for (layers, blocks) in [(161, 2), (1, 321)] {
            let values = Values::Special.generate(&mut Rng::with_seed(2), layers * blocks * 64);
            cross_check(rig, &with_ring, &values, (layers, 64), Method::Ring)?;
            cross_check(rig, &rig.movers()[0], &values, (layers, 64), Method::Kernel)?;
        }
        Ok(())
    });
}

#[test]
fn a_range_of_layers_moves_alone_by_a_plan_and_in_a_graph() {
    each_rig(|rig| {
        let values = Values::RandomBits.generate(&mut Rng::with_seed(3), 4 * 2 * 64);
        let (gpu, host) =
            (gpu_pool(rig, &values, 4, 64)?, BlockPool::packed(&rig.device, 4, 2, 64)?);
        let stream = rig.stream()?;
        // SAFETY: the graph is launched on the only stream that uses the pools, and is waited for.
        let queue = unsafe { rig.movers()[1].on(&stream)?.capturable() };
        gpu.layers(..2)?
            .plan_copy_to(&host.layers(2..)?, &[(1, 0)], &queue, NONE)?
            .submit(&queue)?
            .wait()?;
        let graph = Graph::capture(&stream, || {
            gpu.layers(3..)?.copy_to(&host.layers(1..2)?, &[(0, 1)], &queue, NONE).map(drop)
        })?;
        // SAFETY: as for the queue.
        unsafe { graph.launch() };
        stream.synchronize()?;

        let mut expected = vec![0; values.len()];
        expected[2 * 64..4 * 64].copy_from_slice(&values[4 * 64..6 * 64]);
        expected[5 * 64..6 * 64].copy_from_slice(&values[3 * 64..4 * 64]);
        assert_eq!(read_all(&host)?, expected);
        drop(graph);
        rig.device.synchronize()
    });
}

#[test]
fn a_packed_pool_spills_under_keys_and_the_files_hold_plain_values() {
    each_rig(|rig| {
        let (stream, geometry) = (rig.stream()?, Geometry::block_major(3, 4, 96));
        let queue = rig.movers()[0].on(&stream)?;
        let values = Values::Special.generate(&mut Rng::with_seed(4), 3 * 4 * 96);
        let (gpu, back) =
            (gpu_pool(rig, &values, 3, 96)?, gpu_pool(rig, &vec![0; values.len()], 3, 96)?);
        let (first, second) =
            (BlockPool::packed(&rig.device, 3, 4, 96)?, BlockPool::packed(&rig.device, 3, 4, 96)?);
        let disk = BlockPool::in_files(&rig.device, vec![file_of(&[])], geometry)?;
        let keyed = disk.keyed((0..4).map(|block| (block, BlockKey::from(block as u64))))?;
        gpu.copy_to(&first, &same(4), &queue, NONE)?;
        first.copy_to(&keyed, &same(4), &queue, NONE)?;
        keyed.copy_to(&second, &same(4), &queue, NONE)?;
        second.copy_to(&back, &same(4), &queue, NONE)?.wait()?;
        assert_eq!(values_of(&back, &queue, rig)?, values);
        assert_eq!(values_of(&disk, &queue, rig)?, values);

        let wrong_key = disk.keyed([(1, BlockKey::from(9_u64))])?;
        assert_error!(
            wrong_key.copy_to(&second, &[(1, 2)], &queue, NONE)?.wait(),
            Error::FileBlock { block: 1, .. }
        );
        assert_error!(second.read_block(2), Error::SpoiledBlock { .. });
        Ok(())
    });
}

#[test]
fn what_needs_plain_values_in_place_is_refused_beforehand() {
    one_rig(|rig| {
        let (stream, geometry) = (rig.stream()?, Geometry::block_major(1, 2, 64));
        let (queue, kernelless) = (rig.movers()[0].on(&stream)?, rig.movers()[2].on(&stream)?);
        let (packed, gpu) =
            (BlockPool::packed(&rig.device, 1, 2, 64)?, gpu_pool(rig, &[0; 128], 1, 64)?);
        let plain = BlockPool::new(vec![rig.device.alloc_pinned::<bf16>(128)?], geometry)?;
        let wide = BlockPool::new(vec![rig.device.alloc::<f32>(128)?], geometry)?;
        let unaligned = BlockPool::new(
            vec![rig.device.alloc::<bf16>(200)?],
            Geometry::strided(1, 2, 64, [200, 65]),
        )?;
        let (indices, whole) = (rig.device.alloc::<[u32; 2]>(1)?, Layout::contiguous(&[64])?);
        rig.device.synchronize()?;
        let refusals = rig.enqueues_nothing(|| {
            Ok::<_, Error>([
                (packed.part(whole).map(drop), "has no parts"),
                (packed.converted::<f32>().map(drop), "cannot be converted"),
                (packed.address(0, 0).map(drop), "no addresses"),
                (packed.clone().into_buffers().map(drop).map_err(Error::from), "no buffers"),
                (gpu.part(whole)?.copy_to(&packed, &same(1), &queue, NONE).map(drop), "no part"),
                (
                    wide.converted()?.copy_to(&packed, &same(1), &queue, NONE).map(drop),
                    "no conversion",
                ),
                (
                    packed.copy_indexed_to(&gpu, DevicePairs::new(&indices), &queue).map(drop),
                    "no indices",
                ),
                (gpu.copy_to(&packed, &same(1), &stream, NONE).map(drop), "needs a mover"),
                (packed.copy_to(&packed, &[(0, 1)], &queue, NONE).map(drop), "a plain pool"),
                (packed.copy_to(&plain, &same(1), &queue, NONE).map(drop), "the mover's device"),
                (packed.copy_to(&unaligned, &same(1), &queue, NONE).map(drop), "aligned to 16"),
                (BlockPool::packed(&rig.device, 1, 1, 48).map(drop), "a multiple of 32"),
            ])
        })?;
        for (result, text) in refusals {
            assert_error!(result, error @ Error::PackedPool { .. } if error.to_string().contains(text));
        }
        assert_error!(gpu.copy_to(&packed, &same(1), &kernelless, NONE), Error::NeedsKernel { .. });
        assert_error!(BlockPool::packed(&rig.device, 0, 1, 32), Error::TooSmall { .. });
        assert!(BlockPool::packed(&rig.device, 1 << 20, usize::MAX, 32).is_err());
        Ok(())
    });
}
