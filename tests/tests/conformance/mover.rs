//! What only the mover does. The other cases run through it too.

use std::thread;

use crate::prelude::*;

#[test]
fn the_kernel_is_right_for_every_size_and_alignment_in_one_launch() {
    each_rig(|rig| {
        let (stream, bytes) = (rig.stream()?, pattern(1, 1 << 20));
        let sizes = [1, 2, 3, 4, 12, 15, 16, 17, 31, 33, 100, 255, 1024, 4097];
        let (mut batch, mut expected, mut end) = (Batch::new(), vec![0; 1 << 21], 0);
        let alignments = (0..16).flat_map(|from| (0..16).map(move |to| (from, to)));
        let entries = alignments.flat_map(|(from, to)| sizes.map(|size| (from, to, size)));
        for (from, to, size) in
            entries.chain([(0, 0, 200_000), (5, 5, 70_001), (1, 2, 70_003), (4, 8, 70_004)])
        {
            let (from, to) = (end / 64 * 16 + from, usize::next_multiple_of(end + 1, 16) + to);
            batch.push((0, from), (0, to), size, NONE)?;
            expected[to..][..size].copy_from_slice(&bytes[from..][..size]);
            end = to + size;
        }
        for (from, to) in [
            (Kind::Pinned, Kind::Device),
            (Kind::Device, Kind::Registered),
            (Kind::Device, Kind::Device),
        ] {
            let (source, mut destination) =
                (from.filled(&stream, &bytes)?, to.zeroed(&rig.device, expected.len())?);
            let route = batch.submit(
                &[source.view()],
                &mut [destination.view_mut()],
                &rig.movers()[0].on(&stream)?,
            )?;
            assert_eq!(route.to_string(), "kernel");
            assert!(destination.read(&stream)? == expected, "{from:?} to {to:?}");
        }
        Ok(())
    });
}

#[test]
fn descriptors_are_not_reused_under_queued_launches() {
    each_rig(|rig| {
        let (stream, bytes) = (rig.stream()?, pattern(2, 64_000 * 16));
        let (host, mut gpu) = (pinned(rig, &bytes)?, rig.device.alloc(bytes.len())?);
        // Far more descriptors than this mover has room for.
        let mover = rig.mover_without_ring()?;
        let (queue, pairs) = (mover.on(&stream)?, reversed(64_000));
        rig.stall(&stream);
        for pairs in pairs[..32_000].chunks(800) {
            assert_eq!(host.copy_blocks_to(&mut gpu, 16, pairs, &queue, NONE)?.calls(), 1);
        }
        assert_eq!(host.copy_blocks_to(&mut gpu, 16, &pairs[32_000..], &queue, NONE)?.calls(), 8);
        assert!(gpu.to_vec(&stream)? == reverse_blocks(&bytes, 16));
        Ok(())
    });
}

#[test]
fn slices_are_staged_both_ways_whole_or_scattered_from_many_threads() {
    each_rig(|rig| {
        let round_trip = |mover: &Mover, seed, len: usize| -> Result<()> {
            let (stream, bytes) = (rig.stream()?, pattern(seed, len * 300));
            let (queue, mut gpu, mut back) =
                (mover.on(&stream)?, rig.device.alloc(bytes.len())?, vec![0; bytes.len()]);
            rig.stall(&stream);
            let routes =
                [gpu.copy_from_slice(&bytes, &queue)?, gpu.copy_to_slice(&mut back, &queue)?];
            // The other threads may hold all of a small mover's memory.
            assert!(routes.iter().all(Route::is_staged) || !std::ptr::eq(mover, &rig.movers()[0]));
            assert!(back == bytes);
            stream.scope(|scope| {
                assert!(
                    scope
                        .lend(&bytes)?
                        .copy_blocks_to(&mut gpu, len, &reversed(300), &queue, ANY)?
                        .is_staged()
                );
                gpu.copy_blocks_to(
                    &mut scope.lend_mut(&mut back)?,
                    len * 2,
                    &reversed(150),
                    &queue,
                    ANY,
                )
            })?;
            assert!(back == reverse_blocks(&reverse_blocks(&bytes, len), len * 2));
            Ok(())
        };
        for mover in rig.movers() {
            thread::scope(|scope| {
                for (seed, len) in [(1, 4096), (2, 4001), (3, 3504)] {
                    scope.spawn(move || round_trip(mover, seed, len).unwrap());
                }
            });
        }
        Ok(())
    });
}

#[test]
fn small_aligned_blocks_of_every_size_and_count_arrive() {
    both_kernels(|rig| {
        let stream = rig.stream()?;
        for (len, count) in [(256, 475), (272, 1001), (4080, 500), (4096, 2049), (4112, 500)] {
            let bytes = pattern(len as u64, len * count);
            let (host, queue) = (pinned(rig, &bytes)?, rig.movers()[0].on(&stream)?);
            let (mut first, mut second) =
                (rig.device.alloc(bytes.len())?, rig.device.alloc(bytes.len())?);
            host.copy_blocks_to(&mut first, len, &reversed(count), &queue, NONE)?;
            first.copy_blocks_to(&mut second, len, &reversed(count), &queue, NONE)?;
            assert!(
                first.to_vec(&stream)? == reverse_blocks(&bytes, len)
                    && second.to_vec(&stream)? == bytes
            );
        }
        Ok(())
    });
}

#[test]
fn dropping_a_mover_waits_for_a_launch_that_took_none_of_its_memory() {
    each_rig(|rig| {
        let (stream, mover) = (rig.stream()?, Mover::new(&rig.device, MoverConfig::new())?);
        let pool =
            BlockPool::new(vec![rig.device.alloc::<u8>(32)?], Geometry::layer_major(1, 32, 1))?;
        rig.stall(&stream);
        let transfer = pool.copy_to(&pool, &reversed(32)[..16], &mover.on(&stream)?, NONE)?;
        drop(mover);
        assert!(transfer.route().method() == Method::Kernel && transfer.is_complete()?);
        Ok(())
    });
}

#[test]
fn pinned_memory_stays_within_its_bound() {
    simulated(Config::default(), |rig, simulator| {
        let (stream, bytes) = (rig.stream()?, pattern(3, 8 << 20));
        let (mover, mut gpu) = (
            Mover::new(&rig.device, MoverConfig::new().pinned_bytes(300_000).threads(3))?,
            rig.device.alloc(bytes.len())?,
        );
        stream.scope(|scope| {
            scope.lend(&bytes)?.copy_blocks_to(
                &mut gpu,
                4096,
                &reversed(2048),
                &mover.on(&stream)?,
                NONE,
            )
        })?;
        assert!(gpu.to_vec(&mover.on(&stream)?)? == reverse_blocks(&bytes, 4096));
        let pinned = simulator
            .live_resources()
            .into_iter()
            .filter_map(|line| line.strip_suffix(" bytes (Pinned)")?.parse::<usize>().ok());
        assert!((190_000..=300_000).contains(&pinned.sum::<usize>()));
        assert_error!(
            Mover::new(&rig.device, MoverConfig::new().pinned_bytes(65_535)),
            Error::TooSmall { min: 65_536, .. }
        );
        Ok(())
    });
}

#[test]
fn routes_follow_the_kind_the_size_the_count_and_the_settings() {
    use Kind::{Device, Managed, Pinned};
    simulated(Config::default(), |rig, _| {
        let base = MoverConfig::new()
            .threads(0)
            .kernel_min_entries(4)
            .kernel_max_link_entry_bytes(64)
            .staging_min_bytes(1000);
        // `None` is a lent slice.
        let route =
            |config, policy, from: Option<Kind>, to: Option<Kind>, blocks, len| -> Result<String> {
                let (mover, stream) =
                    (Mover::new(&rig.device, config)?, rig.stream()?.with_policy(policy));
                let [source, mut destination] = [from, to]
                    .map(|kind| kind.unwrap_or(Pinned).zeroed(&rig.device, 4096).unwrap());
                let mut slice = [0; 4096];
                stream.scope(|scope| {
                    let source =
                        if from.is_some() { source.view() } else { scope.lend(&[0; 4096])? };
                    let mut destination = if to.is_some() {
                        destination.view_mut()
                    } else {
                        scope.lend_mut(&mut slice)?
                    };
                    Ok(source
                        .copy_blocks_to(
                            &mut destination,
                            len,
                            &reversed(blocks),
                            &mover.on(&stream)?,
                            NONE,
                        )?
                        .to_string())
                })
            };
        let (device, pinned, native) = (Some(Device), Some(Pinned), Policy::Native);
        let table = [
            (base, native, pinned, device, 4, 64, "kernel"),
            (base, native, device, pinned, 4, 64, "kernel"),
            (base, native, pinned, device, 3, 64, "batch"),
            (base, native, pinned, device, 4, 65, "batch"),
            (base, native, device, device, 4, 1000, "kernel"),
            (base, native, device, device, 3, 8, "batch"),
            (base, native, pinned, pinned, 4, 8, "batch"),
            (base, native, Some(Managed), device, 4, 8, "batch"),
            (base, native, None, device, 4, 8, "kernel, staged"),
            (base, native, device, None, 2, 500, "batch, staged"),
            (base, native, None, device, 2, 499, "plain, 2 calls"),
            (base, native, device, None, 2, 499, "plain, 2 calls"),
            (base, native, None, pinned, 4, 500, "plain, 4 calls"),
            (base, Policy::Plain, device, device, 4, 8, "plain, 4 calls"),
            (base.max_thread_blocks(0), native, device, device, 4, 8, "batch"),
            (base.max_thread_blocks(0), native, None, device, 4, 8, "plain, 4 calls"),
            (base.max_thread_blocks(0), native, None, device, 4, 250, "batch, staged"),
            (base.link_thread_blocks(0), native, pinned, device, 4, 8, "batch"),
            (base.link_thread_blocks(0), native, device, device, 4, 8, "kernel"),
        ];
        for (row, (config, policy, from, to, blocks, len, expected)) in
            table.into_iter().enumerate()
        {
            assert_eq!(route(config, policy, from, to, blocks, len)?, expected, "row {row}");
        }
        Ok(())
    });
}

#[test]
fn boxes_go_to_a_kernel_only_if_they_have_many_rows() {
    simulated(Config::default(), |rig, _| {
        let (stream, source, mut destination) =
            (rig.stream()?, rig.device.alloc::<u8>(1 << 16)?, rig.device.alloc(1 << 16)?);
        let queue = rig.movers()[0].on(&stream)?;
        let mut method = |boxes: usize, rows| -> Result<Method> {
            let column =
                |index: usize| Layout::new(&[rows], &[16], index).map(|layout| (layout, layout));
            let pairs = (0..boxes).map(column).collect::<Result<Vec<_>>>()?;
            Ok(source.copy_strided_batch_to(&mut destination, &pairs, &queue, NONE)?.method())
        };
        assert_eq!(
            [method(16, 80)?, method(1, 80)?, method(16, 4096)?],
            [Method::Kernel, Method::Batch, Method::Kernel]
        );
        Ok(())
    });
}

#[test]
fn short_copies_over_the_link_take_more_multiprocessors() -> Result<()> {
    let (sender, grids) = std::sync::mpsc::channel();
    let config = Config::default().kernel("cuda_attr_move_thin", move |launch| {
        sender.send((launch.grid[0], launch.block[0])).unwrap();
        sim::KernelRun::new(|| ())
    });
    let device = Driver::simulated(config)?.device(0)?;
    let (stream, mover) =
        (device.new_stream()?, Mover::new(&device, MoverConfig::new().ring_bytes(0))?);
    let (mut host, mut gpu) = (device.alloc_pinned::<u8>(32 << 20)?, device.alloc(32 << 20)?);
    for (blocks, expected) in [(512, (4, 512)), (4096, (4, 512)), (4097, (2, 1024))] {
        host.copy_blocks_to(&mut gpu, 4096, &reversed(blocks), &mover.on(&stream)?, NONE)?;
        gpu.copy_blocks_to(&mut host, 4096, &reversed(blocks), &mover.on(&stream)?, NONE)?;
        assert_eq!(Vec::from_iter(grids.try_iter()), [expected; 2], "{blocks} blocks");
    }
    Ok(())
}

#[test]
fn launches_keep_to_the_cap_carry_their_priority_and_pair_up_where_they_can() -> Result<()> {
    for (major, pair) in [(9, 2), (8, 1)] {
        let (sender, grids) = std::sync::mpsc::channel();
        let record = move |launch: &cuda_attr::sim::Launch| {
            sender
                .send((launch.grid[0], launch.cluster[0], launch.block[0], launch.priority))
                .unwrap();
            sim::KernelRun::new(|| ())
        };
        let config = Config::default()
            .attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, major)
            .kernel("cuda_attr_move", record.clone())
            .kernel("cuda_attr_move_thin", record.clone())
            .kernel("cuda_attr_move_small", record);
        let device = Driver::simulated(config)?.device(0)?;
        let (stream, host) = (device.new_stream()?, device.alloc_pinned::<u8>(32 << 20)?);
        let (gpu, mut out) = (device.alloc::<u8>(32 << 20)?, device.alloc(32 << 20)?);
        for (config, expected) in [
            (MoverConfig::new(), [(2, pair, 1024, -5), (1024, 1, 256, -5)]),
            (
                MoverConfig::new().max_thread_blocks(3).priority(-2),
                [(1, 1, 768, -2), (3, 1, 256, -2)],
            ),
            (
                MoverConfig::new().link_thread_blocks(24).priority(9),
                [(3, 1, 1024, 0), (1024, 1, 256, 0)],
            ),
            (MoverConfig::new().link_thread_blocks(20), [(2, pair, 1024, -5), (1024, 1, 256, -5)]),
        ] {
            let mover = Mover::new(&device, config.ring_bytes(0))?;
            for source in [host.as_bytes(), gpu.as_bytes()] {
                source.copy_blocks_to(
                    &mut out,
                    4096,
                    &reversed(8192),
                    &mover.on(&stream)?,
                    NONE,
                )?;
            }
            assert_eq!(Vec::from_iter(grids.try_iter()), expected);
        }
    }
    Ok(())
}

#[test]
fn a_kernel_that_does_not_load_is_reported_and_the_driver_takes_over() -> Result<()> {
    let device = Driver::simulated(Config::new(12, 4))?.device(0)?;
    let fault = sim::Fault::new(sys::CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU).on("cuModuleLoadData");
    device.driver().simulator().unwrap().set_fault(Some(fault));
    let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    assert!(matches!(mover.kernel_error(), Some(Error::Driver { call: "cuModuleLoadData", .. })));
    let (mut source, mut destination) = (device.alloc::<u8>(8)?, device.alloc(8)?);
    source.copy_from_slice(&[1, 2, 3, 4, 5, 6, 7, 8], &stream)?;
    let route =
        source.copy_blocks_to(&mut destination, 1, &reversed(8), &mover.on(&stream)?, NONE)?;
    assert_eq!(
        (route.method(), destination.to_vec(&stream)?),
        (Method::Plain, vec![8, 7, 6, 5, 4, 3, 2, 1])
    );
    Ok(())
}

#[test]
fn block_indices_beyond_32_bits_are_kept() {
    each_rig(|rig| {
        // Zeroed pages that are never touched cost nothing.
        let (mut pool, last) = (vec![0_u8; (1 << 32) + 1], 1 << 32);
        pool[last - 7..].copy_from_slice(&[8, 7, 6, 5, 4, 3, 2, 1]);
        let (pool, mut gpu, stream) =
            (rig.device.register(pool)?, rig.device.alloc(8)?, rig.stream()?);
        let pairs = Vec::from_iter((0..8).map(|index| (last - index, index)));
        let route =
            pool.copy_blocks_to(&mut gpu, 1, &pairs, &rig.movers()[0].on(&stream)?, NONE)?;
        assert_eq!(
            (route.method(), gpu.to_vec(&stream)?),
            (Method::Kernel, vec![1, 2, 3, 4, 5, 6, 7, 8])
        );
        Ok(())
    });
}

#[test]
fn a_few_large_blocks_are_shared_among_thread_blocks() {
    each_rig(|rig| {
        let (stream, bytes) = (rig.stream()?, pattern(4, 9 * 200_016));
        let (source, mut destination) = (on_device(rig, &bytes)?, rig.device.alloc(bytes.len())?);
        let queue = rig.movers()[0].on(&stream)?;
        let route = source.copy_blocks_to(&mut destination, 200_016, &reversed(9), &queue, NONE)?;
        assert_eq!(route.to_string(), "kernel");
        assert!(destination.to_vec(&stream)? == reverse_blocks(&bytes, 200_016));
        Ok(())
    });
}

#[test]
fn a_large_download_is_right_at_every_alignment() {
    // Odd blocks of over 32 MiB in all, which chunks then cut into pieces of many sizes.
    let case = |rig: &Rig| {
        let (stream, bytes) = (rig.stream()?, pattern(5, 2000 * 17_001));
        let (gpu, mut slice) = (on_device(rig, &bytes)?, vec![0; bytes.len()]);
        let mover = Mover::new(
            &rig.device,
            MoverConfig::new().pinned_bytes(256 << 10).max_thread_blocks(0),
        )?;
        let route = stream.scope(|scope| {
            let mut lent = scope.lend_mut(&mut slice)?;
            gpu.copy_blocks_to(&mut lent, 17_001, &reversed(2000), &mover.on(&stream)?, NONE)
        })?;
        let mut blocks = slice.chunks(17_001).zip(bytes.chunks(17_001).rev());
        assert!(route.is_staged() && blocks.all(|(found, expected)| found == expected));
        Ok(())
    };
    one_rig(case);
}

#[test]
fn a_batch_takes_the_kernel_only_if_the_device_reaches_every_source() {
    simulated(Config::default().devices(2), |rig, _| {
        let (stream, peer, mut batch) = (rig.stream()?, rig.driver.device(1)?, Batch::new());
        let (gpu, host) = (rig.device.alloc::<u8>(1)?, pinned(rig, &[1])?);
        let (managed, portable) = (rig.device.alloc_managed(1)?, peer.alloc_pinned::<u8>(1)?);
        let mut owner = peer.alloc_pinned::<u8>(1)?;
        // SAFETY: the owner outlives the borrow, and is not used beside it.
        let foreign =
            unsafe { PinnedBuffer::borrow_raw(&peer, owner.as_mut_slice()?.as_mut_ptr(), 1) }?;
        (0..8).try_for_each(|entry| batch.push((entry % 2, 0), (0, entry), 1, NONE))?;
        let (queue, mut out) = (rig.movers()[0].on(&stream)?, [rig.device.alloc(8)?]);
        for (row, (second, expected)) in [
            (gpu.as_bytes(), Method::Kernel),
            (host.as_bytes(), Method::Kernel),
            (portable.as_bytes(), Method::Kernel),
            (foreign.as_bytes(), Method::Batch),
            (managed.view(..)?, Method::Batch),
        ]
        .into_iter()
        .enumerate()
        {
            let route = batch.submit(&[gpu.as_bytes(), second], &mut out, &queue)?;
            assert_eq!(route.method(), expected, "row {row}");
        }
        Ok(())
    });
}

#[test]
fn kernels_that_ran_out_of_memory_while_loading_are_tried_again() {
    simulated(Config::default(), |rig, simulator| {
        let no_memory =
            || Some(sim::Fault::new(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY).on("cuModuleLoad"));
        let (stream, rows) = (rig.stream()?, Layout::contiguous(&[64, 64])?);
        let (source, mut destination) = (rig.device.alloc::<f32>(4096)?, rig.device.alloc(4096)?);
        simulator.set_fault(no_memory());
        let mover = Mover::new(&rig.device, MoverConfig::new())?;
        assert!(mover.kernel_error().is_some());
        let queue = mover.on(&stream)?;
        assert_eq!(
            source.copy_blocks_to(&mut destination, 8, &reversed(64), &queue, NONE)?.method(),
            Method::Kernel
        );

        simulator.set_fault(no_memory());
        let mut transpose =
            || source.copy_strided_to(&mut destination, rows.permute(&[1, 0])?, rows, &queue, NONE);
        transpose()?;
        assert!(mover.kernel_error().is_some() && mover.stats().fallbacks == 1);
        assert!(transpose()?.method() == Method::Kernel && mover.stats().fallbacks == 1);

        simulator.set_fault(no_memory());
        let mut halves = rig.device.alloc::<half::f16>(4096)?;
        assert!(source.converted()?.copy_to(&mut halves, &queue).is_err());
        source.converted()?.copy_to(&mut halves, &queue)?;
        assert_eq!(mover.kernel_error(), None);
        Ok(())
    });
}
