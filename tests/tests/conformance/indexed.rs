//! Blocks whose indices are on the device.

use crate::block_pools::{gpu_pool, holds, host_pool};
use crate::prelude::*;

/// A buffer that is still being written.
pub fn pending<T: Pod>(rig: &Rig, values: &[T]) -> Result<DeviceBuffer<T>> {
    let (mut buffer, stream) = (rig.device.alloc(values.len())?, rig.stream()?);
    rig.stall(&stream);
    buffer.copy_from_slice(values, &stream).map(|_| buffer)
}

#[test]
fn random_indices_move_the_good_pairs_and_count_the_bad() {
    both_kernels(|rig| {
        let (mut random, stream) = (Rng::with_seed(1), rig.stream()?);
        for (round, len) in [1, 16, 100, 4096, 40_000].into_iter().cycle().take(20).enumerate() {
            let mut targets = Vec::from_iter(0..30);
            random.shuffle(&mut targets);
            let mut index = |good: u32, end: u32| {
                pick(&mut random, &[good, good, end, end + 1, 1 << 31, u32::MAX])
            };
            let pairs =
                Vec::from_iter(targets.into_iter().map(|to| [index(to % 20, 20), index(to, 30)]));
            let count = pick(&mut random, &[0, 17, 30, 31, u32::MAX]);
            // Neither side ends at the end of a block, or of its allocation.
            let (bytes, mut expected) = (pattern(round as u64, 22 * len), vec![0; 32 * len]);
            let (source, mut gpu) = (pinned(rig, &bytes)?, rig.device.alloc(32 * len)?);
            let (indices, limit, mut rejected) =
                (pending(rig, &pairs)?, pending(rig, &[count])?, pending(rig, &[5])?);
            let route = source.view(..21 * len - 1)?.copy_indexed_to(
                &mut gpu.view_mut(..31 * len - 1)?,
                len,
                DevicePairs::new(&indices).count(&limit).rejected(&mut rejected),
                &rig.movers()[round % 2].on(&stream)?,
            )?;
            let taken =
                pairs.iter().take(count as usize).map(|pair| (pair[0] as usize, pair[1] as usize));
            let (good, bad): (Vec<_>, Vec<_>) = taken.partition(|pair| pair.0 < 20 && pair.1 < 30);
            random::copy_blocks(&bytes, &mut expected, len, &good);
            assert_eq!(rejected.to_vec(&rig.stream()?)?, [5 + bad.len() as u32]);
            assert!(gpu.to_vec(&stream)? == expected && route.calls() == 1);
        }
        Ok(())
    });
}

#[test]
fn two_pairs_with_one_destination_give_bytes_of_either_source() {
    both_kernels(|rig| {
        let (stream, mut gpu) =
            (rig.stream()?, on_device(rig, &[[1; 512], [2; 512], [0; 512]].concat())?);
        let pairs = pending(rig, &[[0, 2], [1, 2]])?;
        gpu.copy_indexed_within(512, DevicePairs::new(&pairs), &rig.movers()[0].on(&stream)?)?;
        assert!(gpu.to_vec(&stream)?[1024..].iter().all(|byte| [1, 2].contains(byte)));
        Ok(())
    });
}

#[test]
fn between_pools_it_counts_as_using_every_block() {
    each_rig(|rig| {
        let (host, gpu) =
            (host_pool(rig, 3, 4, 48)?, gpu_pool(rig, 3, Geometry::layer_major(1, 4, 48), 192)?);
        let (pairs, [first, second, third]) =
            (pending(rig, &[[1, 2], [9, 0]])?, [(); 3].map(|()| rig.stream().unwrap()));
        let up = |stream| {
            host.copy_indexed_to(&gpu, DevicePairs::new(&pairs), &rig.movers()[0].on(stream)?)
        };
        let down = |stream| {
            gpu.copy_indexed_to(&host, DevicePairs::new(&pairs), &rig.movers()[0].on(stream)?)
        };

        let (reader, writer) = (host.read_block(0)?, host.write_block(3)?);
        assert_error!(rig.enqueues_nothing(|| up(&first)), Error::BlockInUse { block: 3, .. });
        drop(writer);
        assert_error!(rig.enqueues_nothing(|| down(&first)), Error::BlockInUse { block: 0, .. });

        let gate = rig.gate(&first)?;
        up(&first)?;
        drop(reader);
        assert!(host.try_write_block(3)?.is_none() && host.try_read_block(3)?.is_some());
        gpu.copy_to(&gpu, &[(2, 1)], &second, NONE)?;
        down(&third)?;
        assert!(host.try_read_block(0)?.is_none());
        drop(gate);
        assert!(holds(&host, 2, 1)? && holds(&host, 0, 0)?);
        Ok(())
    });
}

#[test]
fn what_the_kernel_cannot_take_is_refused() {
    both_kernels(|rig| {
        let (stream, device, pairs) = (rig.stream()?, &rig.device, pending(rig, &[[0, 1]; 2])?);
        let (mut gpu, mut managed) = (device.alloc::<u8>(64)?, device.alloc_managed::<u8>(64)?);
        let (on_host, words) = (device.alloc_pinned::<[u32; 2]>(1)?, device.alloc::<u32>(3)?);
        let (queue, all) = (rig.movers()[0].on(&stream)?, || DevicePairs::new(&pairs));
        rig.enqueues_nothing(|| {
            assert_error!(gpu.copy_indexed_within(8, all(), &stream), Error::NeedsKernel { .. });
            assert_error!(
                gpu.copy_indexed_within(8, all(), &rig.movers()[2].on(&stream)?),
                Error::NeedsKernel { .. }
            );
            assert_error!(managed.copy_indexed_within(8, all(), &queue), Error::NeedsKernel { .. });
            assert_error!(
                gpu.copy_indexed_within(8, DevicePairs::new(&on_host), &queue),
                Error::WrongMemoryKind { .. }
            );
            assert_error!(
                gpu.copy_indexed_within(8, all().count(&words), &queue),
                Error::CountMismatch { found: 3, .. }
            );
            assert_error!(gpu.copy_indexed_within(1 << 60, all(), &queue), Error::TooLarge { .. });
            let odd = words.view(1..)?.cast()?;
            assert_error!(
                gpu.copy_indexed_within(8, DevicePairs::new(&odd), &queue),
                Error::BadAddress { .. }
            );
            assert_eq!(gpu.copy_indexed_within(0, all(), &queue)?.calls(), 0);
            Ok(())
        })
    });
}

#[test]
fn a_list_of_any_type_gathers_and_scatters_and_its_bad_indices_move_nothing() {
    fn case<I: BlockIndex>(rig: &Rig, indices: [I; 5]) -> Result<()> {
        let (stream, bytes, indices) = (rig.stream()?, pattern(1, 5 * 48), pending(rig, &indices)?);
        let (source, queue) = (pinned(rig, &bytes)?, rig.movers()[0].on(&stream)?);
        for (pairs, good) in [
            (DevicePairs::gather(&indices), [(4, 0), (1, 3)]),
            (DevicePairs::scatter(&indices), [(0, 4), (3, 1)]),
        ] {
            let (mut gpu, mut rejected, mut expected) =
                (rig.device.alloc(bytes.len())?, rig.device.alloc(1)?, vec![0; bytes.len()]);
            source.copy_indexed_to(&mut gpu, 48, pairs.rejected(&mut rejected), &queue)?;
            random::copy_blocks(&bytes, &mut expected, 48, &good);
            assert_eq!((gpu.to_vec(&stream)?, rejected.to_vec(&stream)?), (expected, vec![3]));
        }
        let too_short = source.copy_indexed_to(
            &mut rig.device.alloc(4 * 48)?,
            48,
            DevicePairs::gather(&indices),
            &queue,
        );
        assert_error!(too_short, Error::BlockOutOfRange { side: Side::Destination, block: 4, .. });
        Ok(())
    }
    both_kernels(|rig| {
        case(rig, [4_u32, 5, u32::MAX, 1, 1 << 31])?;
        case(rig, [4_i32, 5, -1, 1, i32::MIN])?;
        case(rig, [4_u64, 5, 1 << 32, 1, u64::MAX])?;
        case(rig, [4_i64, -1, (1 << 32) + 2, 1, i64::MIN])
    });
}
