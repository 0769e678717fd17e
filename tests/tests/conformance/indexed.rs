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
            (pending(rig, &[[1, 2]])?, [(); 3].map(|()| rig.stream().unwrap()));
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

#[test]
fn without_a_counter_a_bad_index_fails_the_next_wait_and_only_that() {
    type Wait = fn(&Stream, &PinnedBuffer<u8>) -> Result<()>;
    let waits: [Wait; 7] = [
        |stream, _| stream.synchronize(),
        |stream, _| stream.device().synchronize(),
        |stream, _| stream.record_event()?.synchronize(),
        |stream, _| futures_lite::future::block_on(stream.record_event()?.into_future()),
        |stream, _| stream.device().alloc::<u8>(1)?.to_vec(stream).map(drop),
        |stream, written| written.to_vec(&stream.device().new_stream()?).map(drop),
        |_, written| written.as_slice().map(drop),
    ];
    both_kernels(|rig| {
        let (stream, bystander, source) =
            (rig.stream()?, rig.stream()?, on_device(rig, b"aabbcc")?);
        let (queue, indices) = (rig.movers()[0].on(&stream)?, pending(rig, &[2_i64, 3])?);
        for wait in waits {
            let mut gathered = pinned(rig, b"....")?;
            source.copy_indexed_to(&mut gathered, 2, DevicePairs::gather(&indices), &queue)?;
            bystander.synchronize()?;
            assert_error!(
                wait(&stream, &gathered),
                Error::DeviceIndexOutOfRange { side: Side::Source, entry: 1, blocks: 3, .. }
            );
            stream.synchronize()?;
            assert_eq!(gathered.as_slice()?, b"cc..");
        }

        let (mut four_blocks, count) = (rig.device.alloc(8)?, pending(rig, &[3])?);
        source.copy_indexed_to(
            &mut four_blocks,
            2,
            DevicePairs::scatter(&indices).count(&count),
            &queue,
        )?;
        assert_error!(stream.synchronize(), Error::DeviceCountOutOfRange { count: 3, len: 2, .. });
        source.copy_indexed_to(
            &mut four_blocks.view_mut(..6)?,
            2,
            DevicePairs::scatter(&indices),
            &queue,
        )?;
        assert_error!(
            stream.synchronize(),
            Error::DeviceIndexOutOfRange { side: Side::Destination, .. }
        );
        Ok(())
    });
}

#[test]
fn a_bad_index_fails_its_own_transfer_and_the_guards_of_its_destination() {
    both_kernels(|rig| {
        let (host, gpu) =
            (host_pool(rig, 3, 4, 48)?, gpu_pool(rig, 3, Geometry::layer_major(1, 4, 48), 192)?);
        let (stream, good, bad) =
            (rig.stream()?, pending(rig, &[[0, 1]])?, pending(rig, &[[4, 0]])?);
        let evict = |pairs| {
            gpu.copy_indexed_to(&host, DevicePairs::new(pairs), &rig.movers()[0].on(&stream)?)
        };
        let (first, second, third) = (evict(&good)?, evict(&bad)?, evict(&good)?);
        third.wait().and(first.wait())?;
        for result in [
            second.wait(),
            second.is_complete().map(drop),
            futures_lite::future::block_on(second.into_future()),
        ] {
            assert_error!(result, Error::DeviceIndexOutOfRange { entry: 0, blocks: 4, .. });
        }
        stream.synchronize()?;
        evict(&bad)?;
        assert_error!(host.read_block(0), Error::DeviceIndexOutOfRange { .. });
        Ok(())
    });
}

#[test]
fn a_bad_index_in_a_graph_fails_a_wait_after_each_launch_that_meets_one() {
    both_kernels(|rig| {
        let (stream, other) = (rig.stream()?, rig.stream()?);
        let (mut cache, mut pairs) = (on_device(rig, b"aabbcc")?, rig.device.alloc::<[u32; 2]>(1)?);
        // SAFETY: the launches and all other uses of the buffers are on one stream.
        let queue = unsafe { rig.movers()[0].on(&stream)?.capturable() };
        let capture = || cache.copy_indexed_within(2, DevicePairs::new(&pairs), &queue).map(drop);
        let graph = cuda_attr_tests::graph::Graph::capture(&stream, capture)?;
        for to in [1, 3, 2, 7] {
            pairs.copy_from_slice(&[[0, to]], &stream)?;
            // SAFETY: as above.
            unsafe { graph.launch() };
            assert_eq!(stream.synchronize().is_err(), to > 2);
            other.synchronize()?;
        }
        drop(graph);
        rig.device.synchronize()
    });
}

#[test]
fn a_bad_index_that_no_wait_meets_becomes_a_drop_error() -> Result<()> {
    let driver = Driver::simulated(Config::default())?;
    {
        let device = driver.device(0)?;
        let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
        let (mut cache, mut pairs) = (device.alloc::<u8>(6)?, device.alloc(1)?);
        pairs.copy_from_slice(&[[0, 3]], &stream)?;
        cache.copy_indexed_within(2, DevicePairs::new(&pairs), &mover.on(&stream)?)?;
    }
    assert!(matches!(driver.take_drop_errors()[..], [Error::DeviceIndexOutOfRange { .. }]));
    assert_eq!(driver.simulator().unwrap().live_resources(), [""; 0]);
    Ok(())
}
