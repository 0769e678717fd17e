//! Memory pools, on the driver's pools and without them.

use cuda_attr::storage::StorageMut;
use cuda_attr::sys::CUdevice_attribute as Attribute;

use crate::prelude::*;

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
    const MIB: usize = 1 << 20;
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
        assert_eq!(pool.stats().map(|it| (it.in_use, it.reserved))?, (0, 0));
        Ok(())
    }
    each_pool!(4 * MIB, case);
}

#[test]
fn native_asks_for_the_drivers_own_pools() {
    simulated(Config::new(12, 8), |rig, _| {
        let error =
            rig.device.new_pinned_pool(512)?.alloc::<u8>(1, &rig.device.new_stream()?).unwrap_err();
        assert!(
            error.to_string().contains("requires CUDA 12.9")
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
fn a_warm_pool_does_not_ask_the_driver_for_memory() {
    simulated(Config::default(), |rig, simulator| {
        let (stream, pool) = (rig.stream()?, rig.device.new_device_pool(usize::MAX)?);
        (0..50).try_for_each(|_| pool.alloc::<u8>(1000, &stream).map(drop))?;
        assert_eq!(
            ["cuMemAlloc", "cuMemFree", "cuEventSync"].map(|it| simulator.calls(it)),
            [1, 0, 0]
        );
        Ok(())
    });
}
