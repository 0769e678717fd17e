//! Memory pools, on the driver's pools and without them.

use std::thread;

use cuda_attr::storage::StorageMut;
use cuda_attr::sys::{CUdevice_attribute as Attribute, CUresult};

use crate::prelude::*;

const MIB: usize = 1 << 20;

fn without_pools() -> Config {
    Config::default().attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 0)
}

/// Runs a generic function on a pool of each kind, with this limit.
macro_rules! each_pool {
    ($limit:expr, $case:ident) => {{
        let both = |rig: &Rig| {
            $case(rig, &rig.device.new_device_pool($limit)?)?;
            $case(rig, &rig.device.new_pinned_pool($limit)?)
        };
        each_rig(both);
        simulated(without_pools(), |rig, _| both(rig));
    }};
}

#[cfg(feature = "engine")]
#[test]
fn pool_buffers_are_zeroed_or_filled_and_ordered_across_streams() {
    fn case(rig: &Rig, pool: &MemoryPool<impl StorageMut>) -> Result<()> {
        let other = rig.stream()?;
        rig.each_way(Feature::PinnedPool, |way| {
            if way.stream.policy() == Policy::Native
                && let Err(error) = pool.alloc::<u8>(0, way.stream)
            {
                assert!(matches!(error, Error::DriverTooOld { .. } | Error::Unsupported { .. }));
                return Ok(());
            }
            let bytes = pattern(1, 1 << 17);
            rig.stall(way.stream);
            let first = pool.alloc_from_slice(&bytes, &way.queue)?;
            let mut second = pool.alloc_from(&first, &other)?;
            first.copy_blocks_to(
                &mut second,
                4096,
                &reversed(32),
                &rig.movers()[0].on(&other)?,
                ANY,
            )?;
            drop(first);
            assert!(
                pool.alloc::<u8>(bytes.len(), way.stream)?.to_vec(&other)? == vec![0; bytes.len()]
            );
            assert!(second.to_vec(&way.queue)? == reverse_blocks(&bytes, 4096));
            Ok(())
        })?;
        assert!(pool.stats()?.allocations >= 6);
        Ok(())
    }
    each_pool!(usize::MAX, case);
}

#[test]
fn a_pool_keeps_to_its_limit_and_counts() {
    fn case(rig: &Rig, pool: &MemoryPool<impl StorageMut>) -> Result<()> {
        let (busy, idle, mut out) = (rig.stream()?, rig.stream()?, rig.device.alloc(2 * MIB)?);
        let (first, second) = (
            pool.alloc_from_slice(&vec![7_u8; 2 * MIB], &busy)?,
            pool.alloc::<u8>(MIB - 1, &busy)?,
        );
        assert_error!(
            pool.alloc::<u8>(2 * MIB, &idle),
            Error::PoolLimit { bytes, held, limit, .. } if [bytes, held, limit] == [2 * MIB, 3 * MIB, 4 * MIB]
        );
        // At the limit, a block is reused behind its work.
        let gate = rig.gate(&busy)?;
        first.copy_to(&mut out, &busy)?;
        drop(first);
        let third = gate.passes("allocating", || pool.alloc::<u8>(2 * MIB, &idle));
        drop(gate);
        assert!(out.to_vec(&idle)? == vec![7; 2 * MIB] && third.to_vec(&idle)? == vec![0; 2 * MIB]);
        let MemoryPoolStats { in_use, peak_in_use, reserved, allocations, .. } = pool.stats()?;
        assert!((in_use, peak_in_use, allocations) == (3 * MIB, 3 * MIB, 3) && reserved >= in_use);

        // Dropped blocks of other sizes make way.
        drop((second, third));
        rig.device.synchronize()?;
        assert_eq!(pool.alloc::<u8>(4 * MIB, &idle)?.view(..1)?.to_vec(&idle)?, [0]);
        pool.trim()?;
        assert_eq!(pool.stats().map(|stats| (stats.in_use, stats.reserved))?, (0, 0));
        Ok(())
    }
    each_pool!(4 * MIB, case);
}

#[test]
fn native_asks_for_the_drivers_own_pools() {
    simulated(Config::new(12, 1), |rig, _| {
        let error =
            rig.device.new_pinned_pool(512)?.alloc::<u8>(1, &rig.device.new_stream()?).unwrap_err();
        assert!(
            error.to_string().contains("requires CUDA 12.2")
                && error.to_string().contains("Compatible")
        );
        Ok(())
    });
    simulated(without_pools().devices(2), |rig, _| {
        let pool = rig.device.new_device_pool(512)?;
        assert_error!(pool.alloc::<u8>(1, &rig.device.new_stream()?), Error::Unsupported { .. });
        assert_error!(
            pool.alloc::<u8>(1, &rig.driver.device(1)?.new_stream()?),
            Error::WrongContext { .. }
        );
        Ok(())
    });
}

#[test]
fn what_a_pool_keeps_idle_goes_to_other_allocations() {
    simulated(Config::default().memory_bytes(16 * MIB), |rig, _| {
        let (stream, other, pool) =
            (rig.stream()?, rig.stream()?, rig.device.new_device_pool(usize::MAX)?);
        for is_shared in [false, true] {
            let buffer = pool.alloc::<u8>(10 * MIB, &stream)?;
            if is_shared {
                buffer.view(..1)?.to_vec(&other)?;
            }
            drop(buffer);
            rig.device.synchronize()?;
            rig.device.alloc::<u8>(11 * MIB)?;
            rig.device.synchronize()?;
        }
        Ok(())
    });
}

#[test]
fn an_allocation_costs_the_same_however_many_buffers_were_dropped() {
    for config in [Config::default(), without_pools()] {
        simulated(config, |rig, simulator| {
            let (pool, gate) = (rig.device.new_device_pool(usize::MAX)?, rig.gate(&rig.stream()?)?);
            let buffers: Result<Vec<_>> =
                (0..500).map(|_| pool.alloc::<u8>(1, &gate.stream)).collect();
            drop(buffers?);
            let (idle, before) = (rig.stream()?, simulator.calls(""));
            let _buffer = pool.alloc::<u8>(1, &idle)?;
            assert!(simulator.calls("") - before < 40);
            Ok(())
        });
    }
}

#[test]
fn threads_whose_live_buffers_stay_under_the_limit_are_never_refused() {
    fn case(rig: &Rig, pool: &MemoryPool<impl StorageMut + Sync>) -> Result<()> {
        let churn = |seed| {
            let (stream, mut random) = (rig.stream()?, Rng::with_seed(seed));
            (0..40).try_for_each(|_| pool.alloc::<u8>(random.usize(1..=8) << 10, &stream).map(drop))
        };
        thread::scope(|scope| {
            let threads = Vec::from_iter((0..4).map(|seed| scope.spawn(move || churn(seed))));
            threads.into_iter().try_for_each(|thread| thread.join().unwrap())
        })
    }
    each_pool!(32 << 10, case);
}

#[test]
fn a_pool_that_is_dropped_with_work_queued_keeps_no_memory() {
    simulated(Config::default().memory_bytes(16 * MIB), |rig, _| {
        let (gate, pool) = (rig.gate(&rig.stream()?)?, rig.device.new_device_pool(usize::MAX)?);
        gate.passes("dropping a pool", || {
            pool.alloc::<u8>(10 * MIB, &gate.stream).map(|buffer| drop((buffer, pool)))
        });
        drop(gate);
        rig.device.alloc::<u8>(11 * MIB).map(drop)
    });
}

#[test]
fn a_pool_is_destroyed_only_once_its_frees_have_finished() {
    simulated(Config::default(), |rig, simulator| {
        let (gate, pool) = (rig.gate(&rig.stream()?)?, rig.device.new_device_pool(MIB)?);
        drop((pool.alloc::<u8>(8, &gate.stream)?, pool, rig.device.new_device_pool(MIB)?));
        assert_eq!(simulator.calls("cuMemPoolDestroy"), 1);
        drop(gate);
        rig.device.trim();
        assert_eq!(simulator.calls("cuMemPoolDestroy"), 2);
        Ok(())
    });
}

#[test]
fn peer_access_extends_to_a_pools_memory() {
    simulated(Config::default().devices(2).peer_link(0, 1, sim::AtomicMasks::FULL), |rig, _| {
        let (peer, stream) = (rig.driver.device(1)?, rig.stream()?);
        let theirs = peer.new_stream()?;
        let earlier = peer.new_device_pool(MIB)?.alloc::<u8>(4, &theirs)?;
        rig.device.enable_peer_access(&peer)?;
        for mut buffer in [earlier, peer.new_device_pool(MIB)?.alloc::<u8>(4, &theirs)?] {
            rig.kernels.add_one(&stream, &mut buffer.as_bytes_mut(), || ())?;
            assert_eq!(buffer.to_vec(&stream)?, 1_u32.to_ne_bytes());
        }
        Ok(())
    });
}

#[test]
fn without_the_drivers_pools_dropped_buffers_make_way_and_nothing_waits() {
    simulated(Config::new(12, 8), |rig, simulator| {
        let (stream, pool) = (rig.stream()?, rig.device.new_pinned_pool(16 * MIB)?);
        let gate = rig.gate(&rig.stream()?)?;
        let before = simulator.calls("cuMemHostAlloc");
        for round in 0..30 {
            gate.passes("allocating", || pool.alloc::<u8>([10, 12][round % 2] * MIB, &stream));
        }
        assert!(simulator.calls("cuMemHostAlloc") - before <= 2);
        Ok(())
    });
}

#[test]
fn a_host_pool_that_a_container_refuses_is_stood_in_for() {
    for call in
        ["cuMemPoolCreate", "cuMemPoolSetAttribute", "cuMemPoolSetAccess", "cuMemAllocFromPool"]
    {
        for code in [CUresult::CUDA_ERROR_NOT_SUPPORTED, CUresult::CUDA_ERROR_INVALID_VALUE] {
            simulated(Config::default(), |rig, simulator| {
                simulator.set_fault(Some(sim::Fault::new(code).on(call)));
                let buffer =
                    rig.device.new_pinned_pool(MIB)?.alloc_from_slice(b"abc", &rig.stream()?)?;
                assert_eq!(buffer.as_slice()?, b"abc");
                simulator.set_fault(None);
                Ok(())
            });
        }
    }
}

#[test]
fn a_pool_that_is_dropped_with_work_queued_is_released_by_the_next_call_after_that_work() {
    let next_calls: [fn(&Rig) -> Result<()>; 3] = [
        |rig| rig.device.alloc_pinned::<u8>(1).map(drop),
        |rig| {
            rig.device.new_device_pool(1 << 20)?.alloc::<u8>(1, &rig.stream()?).map(std::mem::drop)
        },
        |rig| rig.stream()?.synchronize(),
    ];
    one_rig(|rig| {
        // This asks the driver itself, since `free_memory` would be such a call.
        let free_bytes = || {
            let (mut free, mut total) = (0, 0);
            // SAFETY: both are writable.
            cuda_attr_tests::kernels::with_context(&rig.device, || unsafe {
                ok!(rig.driver, cuMemGetInfo_v2(&mut free, &mut total))
            });
            free
        };
        for next_call in next_calls {
            let (pool, stream) = (rig.device.new_device_pool(1 << 30)?, rig.stream()?);
            // SAFETY: nothing reads the buffer.
            let buffer = unsafe { pool.alloc_uninit::<u8>(300 << 20, &stream) }?;
            let gate = rig.gate(&stream)?;
            gate.passes("the drops", || {
                drop((buffer, pool));
                Ok(())
            });
            let (held, done) = (free_bytes(), stream.record_event()?);
            gate.open();
            assert!(done.wait_timeout(std::time::Duration::from_secs(20))?);
            next_call(rig)?;
            assert!(free_bytes() >= held + (250 << 20));
        }
        Ok(())
    });
}

#[test]
fn a_driver_that_predates_the_attribute_for_pinned_pools_still_gives_one() {
    for minor in [2, 8] {
        simulated(Config::new(12, minor), |rig, simulator| {
            rig.device.new_pinned_pool(1 << 20)?.alloc::<u8>(64, &rig.device.new_stream()?)?;
            assert_eq!(simulator.calls("cuMemAllocFromPoolAsync"), 1);
            Ok(())
        });
    }
}
