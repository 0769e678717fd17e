//! What a block pool remembers of the work on its blocks, and what it lets go of.

use cuda_attr::sim::Fault;
use cuda_attr::sys::CUresult;
use cuda_attr_tests::graph::Graph;

use crate::block_pools::{gpu_pool, holds, host_pool};
use crate::prelude::*;

const GEOMETRY: Geometry = Geometry::layer_major(1, 4, 16);

#[test]
fn a_copy_waits_for_the_later_of_two_writes_on_one_stream_whichever_it_names_first() {
    each_rig(|rig| {
        for back in [[(0, 2), (1, 3)], [(1, 3), (0, 2)]] {
            let (host, gpu) = (host_pool(rig, 1, 4, 16)?, gpu_pool(rig, 1, GEOMETRY, 64)?);
            let (up, down) = (rig.stream()?, rig.stream()?);
            for block in 0..2 {
                rig.stall(&up);
                host.copy_to(&gpu, &[(block, block)], &up, NONE)?;
            }
            gpu.copy_to(&host, &back, &down, NONE)?;
            assert!(holds(&host, 2, 0)? && holds(&host, 3, 1)?);
        }
        Ok(())
    });
}

#[test]
fn a_read_by_device_indices_waits_for_every_write_and_for_no_read() {
    each_rig(|rig| {
        let (host, gpu) = (host_pool(rig, 1, 4, 16)?, gpu_pool(rig, 1, GEOMETRY, 64)?);
        let (other, stream, out) = (rig.stream()?, rig.stream()?, host_pool(rig, 1, 4, 16)?);
        let (queue, mut pairs) = (rig.movers()[0].on(&stream)?, rig.device.alloc(1)?);
        pairs.copy_from_slice(&[[1, 0]], &stream)?;
        rig.stall(&other);
        host.copy_to(&gpu, &[(3, 1)], &other, NONE)?;
        gpu.copy_indexed_to(&out, DevicePairs::new(&pairs), &queue)?;
        assert!(holds(&out, 0, 3)?);

        let gate = rig.gate(&other)?;
        gpu.copy_to(&host, &[(1, 0)], &other, NONE)?;
        gate.passes("another read", || {
            gpu.copy_indexed_to(&out, DevicePairs::new(&pairs), &queue)?.wait()
        });
        let (stats, guard) = (gpu.stats(), out.read_block(2)?);
        assert_eq!((stats.blocks_read, stats.blocks_written), (2 * 4 + 1, 1));
        assert_eq!((out.stats().guarded_blocks, guard.layers().len()), (1, 1));
        Ok(())
    });
}

#[test]
fn an_early_read_is_allowed_unless_a_write_to_its_blocks_may_be_pending() {
    one_rig(|rig| {
        let (host, gpu, stream) =
            (host_pool(rig, 1, 4, 16)?, gpu_pool(rig, 1, GEOMETRY, 64)?, rig.stream()?);
        host.write_block(0)?.layer_mut(0)?.copy_from_slice(&pattern(2, 16));
        rig.stall(&stream);
        host.copy_to(&gpu, &[(0, 0)], &stream, NONE)?;
        let keeps_order = |block| {
            gpu.copy_to(&host, &[(block, 1)], &stream, ANY)
                .map(|transfer| transfer.route().kept_stream_order())
        };
        assert_eq!((keeps_order(2)?, keeps_order(0)?), (false, true));
        assert!(holds(&host, 1, 2)?);
        Ok(())
    });
}

#[test]
fn a_graph_keeps_the_buffers_of_a_dropped_pool() {
    both_kernels(|rig| {
        let (stream, out) = (rig.stream()?, host_pool(rig, 1, 4, 16)?);
        let (host, gpu) = (host_pool(rig, 1, 4, 16)?, gpu_pool(rig, 1, GEOMETRY, 64)?);
        // SAFETY: the graph is launched on this stream, and waited for before any other use.
        let queue = unsafe { rig.movers()[0].on(&stream)?.capturable() };
        let plans = (
            host.plan_copy_to(&gpu, &[(3, 1)], &queue, NONE)?,
            gpu.plan_copy_to(&out, &[(1, 0)], &queue, NONE)?,
        );
        let graph = Graph::capture(&stream, || {
            plans.0.submit(&queue).and(plans.1.submit(&queue)).map(drop)
        })?;
        drop((plans, host, gpu));
        rig.device.synchronize()?;
        // SAFETY: as above.
        unsafe { graph.launch() };
        stream.synchronize()?;
        assert!(holds(&out, 0, 3)?);
        drop(graph);
        rig.device.synchronize()
    });
}

#[test]
fn a_pool_refuses_another_drivers_stream() {
    simulated(Config::default(), |rig, _| {
        let (pool, theirs) =
            (host_pool(rig, 1, 4, 16)?, Driver::simulated(Config::default())?.device(0)?);
        assert_error!(
            pool.copy_to(&pool, &[(0, 1)], &theirs.new_stream()?, NONE),
            Error::DifferentDrivers
        );
        Ok(())
    });
}

#[test]
fn a_pool_lets_go_of_finished_work() {
    simulated(Config::default(), |rig, simulator| {
        let (pool, stream) = (host_pool(rig, 1, 1000, 1)?, rig.stream()?);
        for block in 1..1000 {
            pool.copy_to(&pool, &[(0, block)], &stream, NONE)?.wait()?;
        }
        assert!(simulator.calls("cuEventCreate") < 100);
        Ok(())
    });
}

#[test]
fn a_block_whose_read_is_forgotten_is_read_again_while_older_work_is_pending() {
    one_rig(|rig| {
        let (host, gpu) =
            (host_pool(rig, 1, 100, 1)?, gpu_pool(rig, 1, Geometry::layer_major(1, 2, 1), 2)?);
        let (idle, gate) = (rig.stream()?, rig.gate(&rig.stream()?)?);
        host.copy_to(&gpu, &[(0, 0)], &gate.stream, NONE)?;
        for block in (1..100).chain([1]) {
            gate.passes("a read", || host.copy_to(&gpu, &[(block, 1)], &idle, NONE)?.wait());
        }
        assert!(host.try_write_block(0)?.is_none() && host.try_write_block(1)?.is_some());
        Ok(())
    });
}

#[test]
fn memory_is_leaked_if_the_work_on_one_part_could_not_be_waited_for() -> Result<()> {
    let driver = Driver::simulated(Config::default())?;
    let (device, simulator) = (driver.device(0)?, driver.simulator().unwrap());
    let (mut whole, stream) = (device.alloc::<u8>(64)?, device.new_stream()?);
    let mut part = whole.split_off(32)?;
    part.fill(1, &stream)?;
    simulator.set_fault(Some(Fault::new(CUresult::CUDA_ERROR_UNKNOWN).for_good()));
    drop(part);
    simulator.set_fault(None);
    drop(whole);
    device.synchronize()?;
    assert_eq!((simulator.calls("cuMemFree"), simulator.problems()), (0, vec![]));
    Ok(())
}
