//! Plans and indices inside someone else's graph.

use std::thread;
use std::time::{Duration, Instant};

use cuda_attr_tests::graph::Graph;

use crate::block_pools::{gpu_pool, holds, host_pool};
use crate::prelude::*;

fn capturable<'a>(mover: &'a Mover, stream: &'a Stream) -> Result<MoverQueue<'a>> {
    // SAFETY: each case launches on that stream, and waits for it before any other use.
    mover.on(stream).map(|queue| unsafe { queue.capturable() })
}

#[test]
fn a_graph_takes_new_indices_at_each_launch() {
    both_kernels(|rig| {
        // The addresses of the second pool do not fit in a launch.
        for layers in [160, 240] {
            let (stream, mut pairs) = (rig.stream()?, rig.device.alloc::<[u32; 2]>(2)?);
            let host = host_pool(rig, layers, 4, 16)?;
            let gpu = gpu_pool(rig, layers, Geometry::layer_major(1, 4, 16), 64)?;
            let queue = capturable(&rig.movers()[0], &stream)?;
            host.copy_to(&gpu, &[(0, 0), (1, 1)], &queue, NONE)?;
            let graph = Graph::capture(&stream, || {
                gpu.copy_indexed_to(&gpu, DevicePairs::new(&pairs), &queue).map(drop)
            })?;
            for step in [[[0, 2], [1, 3]], [[3, 0], [2, 2]]] {
                pairs.copy_from_slice(&step, &stream)?;
                // SAFETY: see `capturable`.
                unsafe { graph.launch() };
            }
            gpu.copy_to(&host, &[(0, 0), (1, 1), (2, 2)], &stream, NONE)?;
            assert!(holds(&host, 0, 1)? && holds(&host, 1, 1)? && holds(&host, 2, 0)?);
            drop(graph);
        }
        rig.device.synchronize()
    });
}

#[test]
fn a_graph_keeps_alive_whatever_is_dropped_and_lets_go_when_it_has_run() {
    each_rig(|rig| {
        let (stream, bytes, device) = (rig.stream()?, pattern(1, 4096), &rig.device);
        let (mover, pool) =
            (Mover::new(device, MoverConfig::new())?, device.new_device_pool(1 << 20)?);
        let (source, mut middle) = ([pinned(rig, &bytes)?], [device.alloc::<u8>(4096)?]);
        let (mut pooled, mut out) =
            ([pool.alloc::<u8>(4096, &stream)?], [device.register(vec![0_u8; 4096])?]);
        let queue = capturable(&mover, &stream)?;
        let graph = Graph::capture(&stream, || {
            // Alone, one block would go to the driver.
            let up = Plan::blocks(&source[0], &middle[0], 4096, &[(0, 0)], &queue, NONE)?;
            let across = Plan::blocks(&middle[0], &pooled[0], 256, &reversed(16), &queue, NONE)?;
            let down = Plan::blocks(&pooled[0], &out[0], 4096, &[(0, 0)], &queue, NONE)?;
            assert_eq!(up.submit(&source, &mut middle, &queue)?.method(), Method::Kernel);
            across.submit(&middle, &mut pooled, &queue)?;
            down.submit(&pooled, &mut out, &queue).map(drop)
        })?;
        drop((source, middle, pooled, mover));
        // These would take the memory over, if it had been released.
        let others = (
            pinned(rig, &[9; 4096])?,
            on_device(rig, &[9; 4096])?,
            pool.alloc_from_slice(&[9_u8; 4096], &stream)?,
        );
        device.synchronize()?;

        let gate = rig.gate(&stream)?;
        // SAFETY: see `capturable`.
        unsafe { graph.launch() };
        drop(graph);
        let [out] = out;
        let mut refused = out.into_vec().expect_err("the graph has yet to run");
        assert!(matches!(refused.error, Error::CannotGiveBack { .. }));
        drop(gate);
        stream.synchronize()?;
        assert_eq!(
            (others.1.to_vec(&stream)?, others.2.to_vec(&stream)?),
            (vec![9; 4096], vec![9; 4096])
        );

        // The driver lets go on a thread of its own.
        let deadline = Instant::now() + Duration::from_secs(10);
        let found = loop {
            match refused.value.into_vec() {
                Ok(found) => break found,
                Err(again) if Instant::now() < deadline => refused = again,
                Err(again) => return Err(again.error),
            }
            thread::sleep(Duration::from_millis(1));
        };
        assert!(found == reverse_blocks(&bytes, 256));
        Ok(())
    });
}

#[test]
fn a_capture_refuses_all_else_and_survives() {
    each_rig(|rig| {
        let (stream, bytes, mover) = (rig.stream()?, [1_u8; 64], &rig.movers()[0]);
        let (host, mut gpu) = ([pinned(rig, &bytes)?], [rig.device.alloc::<u8>(64)?]);
        let (plain, queue, pairs) =
            (mover.on(&stream)?, capturable(mover, &stream)?, rig.device.alloc(1)?);
        let plan = Plan::blocks(&host[0], &gpu[0], 4, &reversed(16), &queue, NONE)?;
        Graph::capture(&stream, || {
            assert_error!(plan.submit(&host, &mut gpu, &plain), Error::Capturing { .. });
            assert_error!(host[0].copy_to(&mut gpu[0], &plain), Error::Capturing { .. });
            assert_error!(plain.enqueue(&[], &mut [], drop), Error::Capturing { .. });
            assert_error!(gpu[0].copy_from_slice(&bytes, &queue), Error::Capturing { why, .. } if why.contains("slice"));
            assert_error!(queue.enqueue(&[rig.device.wrap_slice(&bytes)?.as_bytes()], &mut [], drop), Error::Capturing { .. });
            stream.scope(|scope| {
                let lent = [scope.lend(&bytes)?];
                let plan = Plan::blocks(&lent[0], &gpu[0], 4, &reversed(16), &queue, NONE)?;
                assert_error!(plan.submit(&lent, &mut gpu, &queue), Error::Capturing { .. });
                assert_error!(
                    lent[0].copy_indexed_to(&mut gpu[0], 4, DevicePairs::new(&pairs), &queue),
                    Error::NeedsKernel { .. }
                );
                Ok(())
            })
        })
        .map(drop)
    });
}

#[test]
fn a_capture_releases_nothing_of_an_earlier_graph() {
    one_rig(|rig| {
        let (stream, mut gpu, row) =
            (rig.stream()?, rig.device.alloc::<u8>(8)?, Layout::contiguous(&[4])?);
        let queue = capturable(&rig.movers()[0], &stream)?;
        // Releasing this much pinned memory waits for the whole device.
        let large = rig.device.alloc_pinned::<u8>(257 << 20)?;
        let earlier = Graph::capture(&stream, || {
            large.copy_strided_to(&mut gpu, row, row, &queue, NONE).map(drop)
        })?;
        let gate = rig.gate(&rig.stream()?)?;
        drop((large, earlier));
        let later = gate.passes("a capture", || {
            Graph::capture(&stream, || {
                drop((
                    rig.device.alloc::<u8>(1)?,
                    Plan::blocks(&gpu, &gpu, 4, &[(0, 1)], &queue, NONE)?,
                ));
                gpu.copy_strided_within(row, Layout::new(&[4], &[1], 4)?, &queue, NONE).map(drop)
            })
        });
        drop((gate, later));
        rig.device.synchronize()
    });
}

#[test]
fn a_graph_may_hold_the_last_handle_of_its_device() -> Result<()> {
    let driver = Driver::simulated(Config::default())?;
    let device = driver.device(0)?;
    let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    let (mut gpu, row) = (device.alloc::<u8>(8)?, Layout::contiguous(&[4])?);
    let graph = Graph::capture(&stream, || {
        gpu.copy_strided_within(
            row,
            Layout::new(&[4], &[1], 4)?,
            &capturable(&mover, &stream)?,
            NONE,
        )
        .map(drop)
    })?;
    let executable = graph.into_raw();
    drop((gpu, mover, stream, device));
    // SAFETY: the executable is ours. The simulator refuses any call from the graph's destructor.
    unsafe { ok!(driver, cuGraphExecDestroy(executable)) };
    driver.device(0)?.trim();
    let simulator = driver.simulator().unwrap();
    assert_eq!((simulator.problems(), simulator.live_resources()), (vec![], vec![]));
    Ok(())
}

#[test]
fn plain_copies_and_the_users_own_work_enter_a_graph_that_keeps_their_memory() {
    each_rig(|rig| {
        for mover in rig.movers() {
            let (stream, bytes, mut out) =
                (rig.stream()?, pattern(1, 4096), rig.device.alloc_pinned(4096)?);
            let (host, queue) = (pinned(rig, &bytes)?, capturable(mover, &stream)?);
            let [mut first, mut second, mut third] =
                [(); 3].map(|()| rig.device.alloc::<u8>(4096).unwrap());
            let address = third.address();
            let graph = Graph::capture(&stream, || {
                host.copy_to(&mut first, &queue)?;
                first.copy_blocks_to(&mut second, 64, &reversed(64), &queue, NONE)?;
                // SAFETY: the work keeps to the buffer and the stream that `enqueue` was given.
                queue.enqueue(&[], &mut [third.as_bytes_mut()], |raw| unsafe {
                    ok!(rig.driver, cuMemsetD8Async(address, 9, 4096, raw))
                })?;
                second.view(..0)?.copy_to(&mut out.view_mut(..0)?, &queue)?;
                second.copy_to_with(&mut out, &queue, ANY).map(drop)
            })?;
            drop((host, first, second, third));
            rig.device.synchronize()?;
            assert_eq!(out.as_slice()?, [0; 4096]);
            // SAFETY: see `capturable`.
            unsafe { graph.launch() };
            stream.synchronize()?;
            assert!(out.as_slice()? == reverse_blocks(&bytes, 64));
        }
        rig.device.synchronize()
    });
}
