//! Copies that no one way suits: mixed batches, parts of blocks, and odd sizes.

use crate::prelude::*;

/// Runs a case within the device, up and down. It gets the source's bytes, and returns the destination's.
fn each_direction(
    len: usize,
    case: impl Fn(&[u8], View<'_, u8>, ViewMut<'_, u8>, &MoverQueue<'_>) -> Result<Vec<u8>>,
) {
    both_kernels(|rig| {
        let (stream, bytes) = (rig.stream()?, pattern(1, len));
        let mover = Mover::new(&rig.device, MoverConfig::new().kernel_max_link_entry_bytes(2000))?;
        for (from, to) in [
            (Kind::Device, Kind::Device),
            (Kind::Pinned, Kind::Device),
            (Kind::Device, Kind::Pinned),
        ] {
            let (source, mut destination) =
                (from.filled(&stream, &bytes)?, to.zeroed(&rig.device, len)?);
            let expected =
                case(&bytes, source.view(), destination.view_mut(), &mover.on(&stream)?)?;
            assert!(destination.view().to_vec(&stream)? == expected, "{from:?} to {to:?}");
        }
        Ok(())
    });
}

#[test]
fn a_large_layout_among_many_small_ones_takes_one_launch_more() {
    each_direction(300 * 300 + 100 * 16, |bytes, source, mut destination, queue| {
        let rows = Layout::contiguous(&[300, 300])?;
        let mut pairs = (0..100)
            .map(|index| {
                Layout::new(&[2, 3], &[8, 1], 300 * 300 + 16 * index).map(|small| (small, small))
            })
            .collect::<Result<Vec<_>>>()?;
        pairs.insert(50, (rows.permute(&[1, 0])?, rows));
        let route = source.copy_strided_batch_to(&mut destination, &pairs, queue, NONE)?;
        assert_eq!((route.method(), route.calls()), (Method::Kernel, 2));
        let mut expected = vec![0; bytes.len()];
        pairs.iter().for_each(|(from, to)| random::copy_strided(bytes, &mut expected, from, to));
        Ok(expected)
    });
}

#[test]
fn a_large_entry_does_not_send_the_small_ones_to_the_driver() {
    each_direction(100_000, |bytes, source, destination, queue| {
        let (mut batch, mut expected) = (Batch::new(), vec![0; bytes.len()]);
        for (offset, len) in (0..20).map(|index| (32 * index, 9)).chain([(1000, 99_000)]) {
            batch.push((0, offset), (0, offset), len, NONE)?;
            expected[offset..][..len].copy_from_slice(&bytes[offset..][..len]);
        }
        let crosses_link = source.kind() != destination.kind();
        let route = batch.submit(&[source], &mut [destination], queue)?;
        assert_eq!(
            (route.method(), route.calls()),
            (Method::Kernel, 1 + usize::from(crosses_link))
        );
        Ok(expected)
    });
}

#[test]
fn blocks_of_any_size_and_alignment_arrive_whole() {
    for (len, skew) in [(15, 0), (33, 1), (66, 2), (100, 4), (1025, 7), (1992, 8)] {
        each_direction(9 * len + 8, |bytes, source, mut destination, queue| {
            let route = source.view(skew..)?.copy_blocks_to(
                &mut destination,
                len,
                &reversed(9),
                queue,
                NONE,
            )?;
            assert_eq!(route.method(), Method::Kernel);
            Ok([&reverse_blocks(&bytes[skew..][..9 * len], len)[..], &[0; 8]].concat())
        });
    }
}

#[test]
fn transposed_blocks_of_a_pool_cross_the_link_by_kernel_or_through_the_ring() {
    const LEN: usize = 24 * 40;
    both_kernels(|rig| {
        let (stream, bytes, rows) =
            (rig.stream()?, pattern(1, 2 * 10 * LEN), Layout::contiguous(&[24, 40])?);
        let columns = Layout::contiguous(&[40, 24])?.permute(&[1, 0])?;
        let config = MoverConfig::new().ring_min_run_bytes(LEN);
        for (geometry, method) in [
            (Geometry::layer_major(2, 10, LEN), Method::Kernel),
            (Geometry::block_major(2, 10, LEN), Method::Ring),
        ] {
            let mover = Mover::new(
                &rig.device,
                config.ring_bytes(if method == Method::Ring { 1 << 20 } else { 0 }),
            )?;
            let (host, back) = (
                BlockPool::new(vec![pinned(rig, &bytes)?], geometry)?,
                BlockPool::new(vec![rig.device.alloc_pinned::<u8>(bytes.len())?], geometry)?,
            );
            let gpu =
                crate::block_pools::gpu_pool(rig, 2, Geometry::layer_major(1, 10, LEN), 10 * LEN)?;
            let queue = mover.on(&stream)?;
            assert_eq!(
                host.copy_to(&gpu.part(columns)?, &reversed(10), &queue, NONE)?.route().method(),
                method
            );

            gpu.part(columns.reverse(1)?)?.copy_to(&back, &reversed(10), &queue, NONE)?;
            for (block, layer) in (0..10).flat_map(|block| [(block, 0), (block, 1)]) {
                let mut expected = vec![0; LEN];
                random::copy_strided(
                    host.read_block(block)?.layer(layer)?,
                    &mut expected,
                    &rows.reverse(1)?,
                    &rows,
                );
                assert!(back.read_block(block)?.layer(layer)? == expected);
            }
        }
        Ok(())
    });
}

#[test]
fn transposed_blocks_within_the_device_take_one_launch_in_any_order() {
    const LEN: usize = 96 * 64;
    both_kernels(|rig| {
        let (stream, bytes) = (rig.stream()?, pattern(1, 12 * LEN));
        let geometry = Geometry::layer_major(1, 12, LEN);
        let (rows, columns) =
            (Layout::contiguous(&[96, 64])?, Layout::contiguous(&[64, 96])?.permute(&[1, 0])?);
        let source = BlockPool::new(vec![on_device(rig, &bytes)?], geometry)?;
        let shuffled = Vec::from_iter((0..12).map(|block| (block * 5 % 12, block * 7 % 12)));
        // With bytes, a patch does not cover these blocks, and with words of 4 it does.
        for (pairs, unit) in [(reversed(12), 1), (shuffled.clone(), 1), (shuffled, 4)] {
            let target = BlockPool::new(vec![rig.device.alloc::<u8>(12 * LEN)?], geometry)?;
            let (from, to) = match unit {
                1 => (columns, rows),
                _ => (
                    Layout::contiguous(&[32, 48, 4])?.permute(&[1, 0, 2])?,
                    Layout::contiguous(&[48, 32, 4])?,
                ),
            };

            let route = source
                .part(from)?
                .copy_to(&target, &pairs, &rig.movers()[0].on(&stream)?, NONE)?
                .route();
            assert_eq!((route.method(), route.calls()), (Method::Kernel, 1));
            let mut expected = vec![0; 12 * LEN];
            for &(read, written) in &pairs {
                random::copy_strided(
                    &bytes[read * LEN..],
                    &mut expected[written * LEN..],
                    &from,
                    &to,
                );
            }
            assert!(target.into_buffers()?[0].to_vec(&stream)? == expected);
        }
        Ok(())
    });
}
