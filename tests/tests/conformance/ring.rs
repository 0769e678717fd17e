//! The ring: what takes it, how streams share it, and that nothing stale leaves it.

use cuda_attr::storage::Pinned;

use crate::block_pools::gpu_pool;
use crate::prelude::*;

const SLOT: usize = 4096;

fn small_ring(rig: &Rig) -> Result<Mover> {
    let config = MoverConfig::new().ring_bytes(4 * SLOT).ring_min_run_bytes(200);
    Mover::new(&rig.device, config)
}

fn host_pool(rig: &Rig, bytes: &[u8], geometry: Geometry) -> Result<BlockPool<u8, Pinned>> {
    Ok(BlockPool::new(vec![pinned(rig, bytes)?], geometry)?)
}

/// Blocks of 256 bytes that are in order on the host, and reversed on the device.
fn scatter(
    host: &PinnedBuffer<u8>,
    gpu: &mut DeviceBuffer<u8>,
    queue: &impl Queue,
) -> Result<Method> {
    Ok(host.copy_blocks_to(gpu, 256, &reversed(host.len() / 256), queue, NONE)?.method())
}

#[test]
fn blocks_that_are_whole_on_the_host_go_there_and_back_through_the_ring() {
    each_rig(|rig| {
        let (mover, stream) = (small_ring(rig)?, rig.stream()?);
        let queue = mover.on(&stream)?;
        for (len, tensors, count) in [(64, 5, 3), (64, 1, 40), (67, 5, 90)] {
            let (bytes, geometry) = (pattern(1, 5 * 100 * len), Geometry::block_major(5, 100, len));
            let (host, back) = (
                host_pool(rig, &bytes, geometry)?,
                host_pool(rig, &vec![0; bytes.len()], geometry)?,
            );
            let gpu = gpu_pool(
                rig,
                tensors,
                Geometry::layer_major(5 / tensors, 100, len),
                bytes.len() / tensors,
            )?;
            // Some neighbours adjoin on the host.
            let there = Vec::from_iter(
                (0..count).map(|index| ((index * 10 / 9 + 50) % 100, index * 37 % 100)),
            );
            let home = Vec::from_iter(there.iter().map(|&(from, to)| (to, from)));
            let plan = gpu.plan_copy_to(&back, &home, &queue, NONE)?;
            rig.stall(&stream);
            let routes =
                [host.copy_to(&gpu, &there, &queue, NONE)?.route(), plan.submit(&queue)?.route()];
            assert_eq!(routes.map(|route| route.method()), [Method::Ring; 2]);
            for (block, expected) in bytes.chunks(5 * len).enumerate() {
                let found = Vec::from_iter(back.read_block(block)?.layers().flatten().copied());
                let has_moved = there.iter().any(|&(from, _)| from == block);
                assert_eq!(
                    found,
                    if has_moved { expected.to_vec() } else { vec![0; 5 * len] },
                    "block {block}"
                );
            }
        }
        assert_eq!(
            (mover.stats().ring_copies, mover.stats().ring_bytes, mover.stats().fallbacks),
            (6, 3 * SLOT, 0)
        );
        Ok(())
    });
}

#[test]
fn a_transpose_and_a_list_take_the_ring_where_the_host_is_contiguous() {
    each_rig(|rig| {
        let (mover, stream, bytes) = (small_ring(rig)?, rig.stream()?, pattern(1, 150 * 201));
        let (queue, rows) = (mover.on(&stream)?, Layout::contiguous(&[150, 201])?);
        let (host, mut gpu, mut back) = (
            pinned(rig, &bytes)?,
            rig.device.alloc(bytes.len())?,
            rig.device.alloc_pinned(bytes.len())?,
        );
        let columns = Layout::contiguous(&[201, 150])?.permute(&[1, 0])?.reverse(0)?;
        assert_eq!(
            host.copy_strided_to(&mut gpu, rows, columns, &queue, NONE)?.method(),
            Method::Ring
        );
        assert_eq!(
            gpu.copy_strided_to(&mut back, columns, rows, &queue, NONE)?.method(),
            Method::Ring
        );
        let mut expected = vec![0; bytes.len()];
        random::copy_strided(&bytes, &mut expected, &rows, &columns);
        assert!(gpu.to_vec(&stream)? == expected && back.as_slice()? == bytes);

        let mut batch = Batch::new();
        (0..150)
            .try_for_each(|row| batch.push((0, 201 * (149 - row)), (0, 201 * row), 201, NONE))?;
        assert_eq!(
            batch.submit(&[gpu], &mut [back.as_bytes_mut()], &queue)?.method(),
            Method::Ring
        );
        assert!(back.as_slice()? == reverse_blocks(&expected, 201));
        Ok(())
    });
}

#[test]
fn what_lies_apart_on_the_host_keeps_out_of_the_ring_and_its_gaps_stay() {
    both_kernels(|rig| {
        let (mover, stream) = (small_ring(rig)?, rig.stream()?);
        let gpu = gpu_pool(rig, 4, Geometry::layer_major(1, 16, 64), 16 * 64)?;
        for geometry in [Geometry::layer_major(4, 16, 64), Geometry::strided(4, 16, 64, [80, 320])]
        {
            let host = host_pool(rig, &[7; 16 * 320], geometry)?;
            assert_eq!(
                gpu.copy_to(&host, &reversed(16), &mover.on(&stream)?, NONE)?.route().method(),
                Method::Kernel
            );
        }
        // Tensors that adjoin may still be separate allocations, which no one copy of the driver's can span.
        let mut whole = rig.device.alloc_pinned::<u8>(512)?;
        let halves = vec![whole.split_off(256)?, whole].into_iter().rev().collect();
        let host = BlockPool::new(halves, Geometry::layer_major(1, 1, 256))?;
        let gpu = gpu_pool(rig, 2, Geometry::layer_major(1, 8, 256), 8 * 256)?;
        let pairs = Vec::from_iter((0..8).map(|to| (0, to)));
        assert_eq!(
            host.copy_to(&gpu, &pairs, &mover.on(&stream)?, NONE)?.route().method(),
            Method::Kernel
        );
        assert_eq!(mover.stats().ring_bytes, 0);
        Ok(())
    });
}

#[test]
fn streams_do_not_wait_for_each_others_slots() {
    one_rig(|rig| {
        let (mover, bytes) = (small_ring(rig)?, pattern(1, 8 * SLOT));
        let host = pinned(rig, &bytes)?;
        let mut outputs =
            (0..4).map(|_| on_device(rig, &vec![0; bytes.len()])).collect::<Result<Vec<_>>>()?;
        let (first, idle) = (rig.gate(&rig.stream()?)?, rig.stream()?);
        assert_eq!(scatter(&host, &mut outputs[0], &mover.on(&first.stream)?)?, Method::Ring);
        let copy_beside = |output: &mut DeviceBuffer<u8>| {
            first.passes("a copy on another stream", || {
                let method = scatter(&host, output, &mover.on(&idle)?)?;
                idle.synchronize().map(|()| method)
            })
        };
        assert_eq!(copy_beside(&mut outputs[1]), Method::Ring);
        let second = rig.gate(&rig.stream()?)?;
        assert_eq!(scatter(&host, &mut outputs[2], &mover.on(&second.stream)?)?, Method::Ring);
        assert_eq!(copy_beside(&mut outputs[3]), Method::Kernel);
        assert_eq!((mover.stats().ring_bytes, mover.stats().fallbacks), (4 * SLOT, 1));
        drop((first, second));
        outputs.iter().try_for_each(|output| {
            output.to_vec(&idle).map(|found| assert!(found == reverse_blocks(&bytes, 256)))
        })
    });
}

#[test]
fn a_trim_gives_the_ring_up_even_with_work_queued() {
    each_rig(|rig| {
        let (mover, stream, bytes) = (small_ring(rig)?, rig.stream()?, pattern(1, 8 * SLOT));
        let (host, mut gpu) = (pinned(rig, &bytes)?, rig.device.alloc(bytes.len())?);
        assert_eq!(mover.stats().ring_bytes, 0);
        scatter(&host, &mut gpu, &mover.on(&stream)?)?;
        rig.device.synchronize()?;
        assert_eq!(mover.stats().ring_bytes, 3 * SLOT);
        rig.stall(&stream);
        scatter(&host, &mut gpu, &mover.on(&stream)?)?;
        rig.device.trim();
        assert_eq!(mover.stats().ring_bytes, 0);
        assert!(gpu.to_vec(&stream)? == reverse_blocks(&bytes, 256));
        Ok(())
    });
}

#[test]
fn a_full_device_neither_fails_a_copy_nor_loses_memory_to_the_ring() {
    simulated(Config::default().memory_bytes(24 << 20), |rig, _| {
        let (mover, stream, bytes) =
            (Mover::new(&rig.device, MoverConfig::new())?, rig.stream()?, pattern(1, 1 << 18));
        let (host, mut gpu) = (pinned(rig, &bytes)?, rig.device.alloc(bytes.len())?);
        assert_eq!(scatter(&host, &mut gpu, &mover.on(&stream)?)?, Method::Ring);
        let _large = rig.device.alloc::<u8>(12 << 20)?;
        assert_eq!(scatter(&host, &mut gpu, &mover.on(&stream)?)?, Method::Kernel);
        assert!(gpu.to_vec(&stream)? == reverse_blocks(&bytes, 256));
        Ok(())
    });
}

#[test]
fn no_stale_byte_leaves_the_ring_whichever_call_fails() {
    let fault = sim::Fault::new(sys::CUresult::CUDA_ERROR_UNKNOWN);
    for (is_upload, fault) in [true, false]
        .into_iter()
        .flat_map(|up| [(up, fault.clone()), (up, fault.clone().after_enqueuing())])
    {
        let mut has_failed = true;
        for call in 0.. {
            simulated(Config::default(), |rig, simulator| {
                let (mover, stream, len) = (small_ring(rig)?, rig.stream()?, 5 * SLOT);
                let queue = mover.on(&stream)?;
                scatter(&pinned(rig, &vec![9; len])?, &mut rig.device.alloc(len)?, &queue)?;
                let mut host = pinned(rig, &vec![if is_upload { 1 } else { 2 }; len])?;
                let mut gpu = on_device(rig, &vec![if is_upload { 2 } else { 1 }; len])?;
                let pairs = Vec::from_iter(reversed(len / 256).into_iter().rev());
                simulator.set_fault(Some(fault.clone().after(call)));
                let copied = match is_upload {
                    true => scatter(&host, &mut gpu, &queue).map(drop),
                    false => gpu.copy_blocks_to(&mut host, 256, &pairs, &queue, NONE).map(drop),
                };
                simulator.set_fault(None);
                has_failed = copied.is_err() | !rig.driver.take_drop_errors().is_empty();
                let found =
                    if is_upload { gpu.to_vec(&rig.stream()?)? } else { host.as_slice()?.to_vec() };
                assert!(
                    found.iter().all(|&byte| byte == 1 || byte == 2 && copied.is_err()),
                    "call {call}"
                );
                Ok(())
            });
            if !has_failed {
                assert!(call > 20, "five chunks take more calls than that");
                break;
            }
        }
    }
}
