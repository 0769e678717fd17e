//! Large copies through a mover cross the link in turns, so that other streams' small copies pass.

use cuda_attr_tests::graph::Graph;

use crate::prelude::*;

const TURN: usize = 4096;

fn short_turns(rig: &Rig) -> Result<Mover> {
    let config =
        MoverConfig::new().link_turn_bytes(TURN).ring_bytes(16 * TURN).ring_min_run_bytes(256);
    Mover::new(&rig.device, config.staging_min_bytes(TURN))
}

/// Copies `bytes` up and down again in each way that takes the copy engines, and calls `after_each` after every copy.
fn copy_every_way(rig: &Rig, bytes: &[u8], mut after_each: impl FnMut(Route)) -> Result<()> {
    let (mover, stream) = (short_turns(rig)?, rig.stream()?);
    let queue = mover.on(&stream)?;
    let host = pinned(rig, bytes)?;
    let halves = Layout::contiguous(&[2, 3, bytes.len() / 6])?.slice(2, ..bytes.len() / 12)?;
    let blocks = reversed(bytes.len() / 256);
    for way in 0..4 {
        let (mut gpu, mut back) =
            (rig.device.alloc::<u8>(bytes.len())?, rig.device.alloc_pinned(bytes.len())?);
        let mut expected = bytes.to_vec();
        rig.device.synchronize()?;
        match way {
            0 => {
                after_each(host.copy_to_with(&mut gpu, &queue, ANY)?);
                after_each(gpu.copy_to(&mut back, &queue)?);
            }
            1 => {
                let home = Vec::from_iter(blocks.iter().map(|&(from, to)| (to, from)));
                after_each(host.copy_blocks_to(&mut gpu, 256, &blocks, &queue, NONE)?);
                after_each(gpu.copy_blocks_to(&mut back, 256, &home, &queue, NONE)?);
            }
            2 => {
                after_each(host.copy_strided_to(&mut gpu, halves, halves, &queue, NONE)?);
                after_each(gpu.copy_strided_to(&mut back, halves, halves, &queue, NONE)?);
                expected.fill(0);
                random::copy_strided(bytes, &mut expected, &halves, &halves);
            }
            _ => {
                after_each(gpu.copy_from_slice(bytes, &queue)?);
                after_each(gpu.copy_to_slice(back.as_mut_slice()?, &queue)?);
            }
        }
        assert!(back.as_slice()? == expected, "way {way}");
    }
    Ok(())
}

#[test]
fn copies_in_turns_move_the_right_bytes() {
    each_rig(|rig| {
        copy_every_way(rig, &pattern(1, 15 * TURN), |route| {
            assert_ne!(route.method(), Method::Kernel)
        })
    });
}

#[test]
fn no_route_sends_more_than_a_turn_without_a_pause() {
    simulated(Config::default(), |rig, simulator| {
        let mut fills = 0;
        let mut copies = 0;
        let bytes = pattern(1, 15 * TURN);
        copy_every_way(rig, &bytes, |route| {
            let entries = simulator.take_copies();
            assert!(entries.iter().all(|entry| entry.bytes <= TURN), "{route}");
            assert!(route.calls() >= route.bytes() / TURN, "{route}");
            let pauses = simulator.calls("cuMemsetD8Async") - fills;
            assert!(pauses as usize + 1 >= route.bytes() / TURN, "{route} paused {pauses} times");
            fills += pauses;
            copies += 1;
        })?;
        assert_eq!(copies, 8);
        Ok(())
    });
}

#[test]
fn a_turn_goes_on_from_one_copy_to_the_next() {
    simulated(Config::default(), |rig, simulator| {
        let (mover, stream) = (short_turns(rig)?, rig.stream()?);
        let (host, mut gpu) = (pinned(rig, &[1; TURN / 4])?, rig.device.alloc(TURN / 4)?);
        let before = simulator.calls("cuMemsetD8Async");
        for _ in 0..13 {
            host.copy_to(&mut gpu, &mover.on(&stream)?)?;
        }
        assert_eq!(simulator.calls("cuMemsetD8Async") - before, 3);
        Ok(())
    });
}

#[test]
fn while_one_stream_holds_an_engine_another_copies_by_kernel_and_does_not_wait() {
    both_kernels(|rig| {
        let (mover, other, bytes) = (short_turns(rig)?, rig.stream()?, pattern(1, 3 * TURN));
        let (host, mut back) = (pinned(rig, &bytes)?, rig.device.alloc_pinned(bytes.len())?);
        let (mut held, mut gpu) =
            (on_device(rig, &[0; 3 * TURN])?, on_device(rig, &[0; 3 * TURN])?);
        let gate = rig.gate(&rig.stream()?)?;
        assert_eq!(host.copy_to(&mut held, &mover.on(&gate.stream)?)?.method(), Method::Plain);

        let queue = mover.on(&other)?;
        gate.passes("an upload", || {
            assert_eq!(host.copy_to(&mut gpu, &queue)?.method(), Method::Kernel);
            other.synchronize()
        });
        assert_eq!(
            gpu.copy_to(&mut back, &queue)?.method(),
            Method::Plain,
            "downloads have an engine of their own"
        );
        assert_eq!(
            host.view(..16)?.copy_to(&mut gpu.view_mut(..16)?, &queue)?.method(),
            Method::Plain
        );

        gate.open();
        gate.stream.synchronize()?;
        assert!(back.as_slice()? == bytes);
        assert_eq!(host.copy_to(&mut gpu, &queue)?.method(), Method::Plain);
        Ok(())
    });
}

#[test]
fn a_large_copy_enters_a_graph_as_a_kernel() {
    both_kernels(|rig| {
        let (mover, stream, bytes) = (short_turns(rig)?, rig.stream()?, pattern(1, 2 * TURN));
        let (host, mut gpu) = (pinned(rig, &bytes)?, on_device(rig, &[0; 2 * TURN])?);
        // SAFETY: the graph is launched on the only stream that uses the buffers.
        let queue = unsafe { mover.on(&stream)?.capturable() };
        let graph = Graph::capture(&stream, || {
            host.copy_to(&mut gpu, &queue).map(|route| assert_eq!(route.method(), Method::Kernel))
        })?;
        // SAFETY: both buffers are idle, and the download below is on the graph's stream.
        unsafe { graph.launch() };
        assert!(gpu.to_vec(&stream)? == bytes);
        drop(graph);
        rig.device.synchronize()
    });
}

#[test]
fn gentle_downloads_go_by_kernel_and_uploads_still_by_copy_engine() {
    both_kernels(|rig| {
        let mover = Mover::new(
            &rig.device,
            MoverConfig::new().link_turn_bytes(TURN).gentle_downloads(true),
        )?;
        let (stream, bytes) = (rig.stream()?, pattern(1, 3 * TURN));
        let queue = mover.on(&stream)?;
        let (mut gpu, mut back) =
            (rig.device.alloc::<u8>(bytes.len())?, rig.device.alloc_pinned(bytes.len())?);
        assert_eq!(pinned(rig, &bytes)?.copy_to(&mut gpu, &queue)?.method(), Method::Plain);
        assert_eq!(gpu.copy_to(&mut back, &queue)?.method(), Method::Kernel);
        assert!(back.as_slice()? == bytes && gpu.to_vec(&queue)? == bytes);
        Ok(())
    });
}

#[test]
fn the_pieces_of_a_restore_from_disk_all_cross_the_link_on_one_stream() {
    const BLOCK: usize = 1 << 20;
    const BLOCKS: usize = 12;
    simulated(Config::default(), |rig, simulator| {
        let (mover, stream) =
            (Mover::new(&rig.device, MoverConfig::new().threads(4))?, rig.stream()?);
        let (queue, bytes) = (mover.on(&stream)?, pattern(1, BLOCKS * BLOCK));
        let geometry = Geometry::block_major(1, BLOCKS, BLOCK);
        let disk = BlockPool::<u8, _>::in_raw_files(&rig.device, vec![file_of(&bytes)], geometry)?;
        let gpu = BlockPool::new(vec![rig.device.alloc(bytes.len())?], geometry)?;
        let pairs = Vec::from_iter((0..BLOCKS).map(|block| (block, block)));

        let streams = simulator.calls("cuStreamCreate");
        disk.copy_to(&gpu, &pairs, &queue, NONE)?.wait()?;
        assert_eq!(simulator.calls("cuStreamCreate") - streams, 1);
        assert_eq!(simulator.calls("cuLaunch"), 0, "a piece found the copy engine taken");
        assert!(gpu.into_buffers()?[0].to_vec(&stream)? == bytes);
        Ok(())
    });
}

#[test]
fn a_copy_that_no_kernel_may_take_still_pauses() {
    simulated(Config::default(), |rig, simulator| {
        let config = MoverConfig::new().link_turn_bytes(TURN).gentle_downloads(true);
        let (mover, bytes) = (Mover::new(&rig.device, config)?, pattern(1, 4 * TURN));
        let (host, mut back) = (pinned(rig, &bytes)?, rig.device.alloc_pinned(bytes.len())?);
        let (mut held, mut gpu) =
            (on_device(rig, &[0; 4 * TURN])?, on_device(rig, &[0; 4 * TURN])?);
        let plain = rig.stream()?.with_policy(Policy::Plain);
        let gate = rig.gate(&rig.stream()?)?;
        host.copy_to(&mut held, &mover.on(&gate.stream)?)?;

        let before = simulator.calls("cuMemsetD8Async");
        gate.passes("an upload beside the holder", || {
            host.copy_to(&mut gpu, &mover.on(&plain)?)?;
            plain.synchronize()
        });
        assert_eq!(simulator.calls("cuMemsetD8Async") - before, 4);
        gate.open();

        let before = simulator.calls("cuMemsetD8Async");
        gpu.copy_to(&mut back, &mover.on(&plain)?)?;
        assert_eq!(simulator.calls("cuMemsetD8Async") - before, 3, "a gentle download");
        assert!(back.as_slice()? == bytes);
        Ok(())
    });
}

#[test]
fn a_pause_allocates_nothing() {
    simulated(Config::default(), |rig, simulator| {
        let (mover, stream) = (short_turns(rig)?, rig.stream()?);
        let (host, mut gpu) = (pinned(rig, &[1; 3 * TURN])?, rig.device.alloc(3 * TURN)?);
        let allocations = simulator.calls("cuMemAlloc");
        assert_eq!(host.copy_to(&mut gpu, &mover.on(&stream)?)?.calls(), 3);
        assert_eq!(simulator.calls("cuMemAlloc"), allocations);
        Ok(())
    });
}

#[test]
fn a_default_mover_times_its_turns_and_keeps_them_within_bounds() {
    const BYTES: usize = 28 << 20;
    each_rig(|rig| {
        let (mover, stream) = (Mover::new(&rig.device, MoverConfig::new())?, rig.stream()?);
        let mut host = rig.device.alloc_pinned::<u32>(BYTES / 4)?;
        let mut gpu = rig.device.alloc::<u32>(BYTES / 4)?;
        for round in 0..3 {
            host.as_mut_slice()?[BYTES / 4 - 1] = round;
            let route = host.copy_to(&mut gpu, &mover.on(&stream)?)?;
            assert!((2..=14).contains(&route.calls()), "{route}");
            assert_eq!(gpu.view(BYTES / 4 - 1..)?.to_vec(&stream)?, [round]);
        }
        Ok(())
    });
}

#[test]
fn turns_are_timed_unless_their_length_is_set() {
    for (config, timed) in
        [(MoverConfig::new(), 2), (MoverConfig::new().link_turn_bytes(8 << 20), 0)]
    {
        simulated(Config::default(), |rig, simulator| {
            let (mover, stream) = (Mover::new(&rig.device, config)?, rig.stream()?);
            let (host, mut gpu) =
                (rig.device.alloc_pinned::<u8>(8 << 20)?, rig.device.alloc(8 << 20)?);
            for _ in 0..3 {
                host.copy_to(&mut gpu, &mover.on(&stream)?)?;
                stream.synchronize()?;
            }
            assert_eq!(simulator.calls("cuEventElapsedTime"), timed);
            Ok(())
        });
    }
}

#[test]
fn the_chunks_of_a_large_slice_are_timed_although_they_are_far_shorter_than_a_turn() {
    for (bytes, is_timed) in [(16 << 20, true), (4 << 20, false)] {
        simulated(Config::default(), |rig, simulator| {
            let (mover, stream) = (Mover::new(&rig.device, MoverConfig::new())?, rig.stream()?);
            let queue = mover.on(&stream)?;
            let (mut slice, mut gpu) = (vec![7_u8; bytes], rig.device.alloc(bytes)?);
            for _ in 0..2 {
                gpu.copy_from_slice(&slice, &queue)?;
                gpu.copy_to_slice(&mut slice, &queue)?;
            }
            let directions = if is_timed { 2 } else { 0 };
            assert_eq!(simulator.calls("cuEventElapsedTime"), directions);
            Ok(())
        });
    }
}

#[test]
fn a_mover_that_is_dropped_keeps_the_memory_of_its_queued_pauses() {
    each_rig(|rig| {
        let (mover, stream, bytes) = (short_turns(rig)?, rig.stream()?, pattern(1, 3 * TURN));
        let (host, mut gpu) = (pinned(rig, &bytes)?, rig.device.alloc(bytes.len())?);
        rig.stall(&stream);
        host.copy_to(&mut gpu, &mover.on(&stream)?)?;
        drop(mover);
        rig.device.trim();
        assert!(gpu.to_vec(&stream)? == bytes);
        Ok(())
    });
}
