//! Transfers in the background: cancelling them, and the copies that are deferred behind them.

use std::sync::Arc;

use futures_lite::future::{block_on, poll_once};

use crate::block_pools::{gpu_pool, holds, host_pool};
use crate::disk_cache::{ALL, SMALL, cache};
use crate::prelude::*;

#[test]
fn a_chain_behind_a_restore_does_not_block_and_passes_on_only_its_bad_blocks() {
    each_rig(|rig| {
        let (disk, host, gpu) = (
            cache(rig, &file_of(&[]), SMALL)?,
            host_pool(rig, 2, 4, 16)?,
            gpu_pool(rig, 1, SMALL, 128)?,
        );
        let (stream, mover) = (rig.stream()?, &rig.movers()[0]);
        let queue = mover.on(&stream)?;
        host.copy_to(&disk, &ALL[..2], &queue, NONE)?.wait()?;
        let plan = host.plan_copy_to(&gpu, &[(1, 1), (2, 2)], &queue, NONE)?;

        let gate = rig.gate(&rig.stream()?)?;
        let restore =
            disk.copy_to(&host, &[(1, 0), (0, 1), (3, 2)], &mover.on(&gate.stream)?, NONE)?;
        let plain =
            gate.passes("a copy on a plain stream", || host.copy_to(&gpu, &[(0, 0)], &stream, ANY));
        let planned = gate.passes("a plan", || plan.submit(&queue));
        let second = gate.passes("a second link", || gpu.copy_to(&host, &[(0, 3)], &queue, NONE));
        assert_eq!(
            [&plain, &planned, &second].map(|link| link.route().method()),
            [Method::Deferred; 3]
        );
        assert_eq!((host.stats().reads.queued, host.stats().writes.queued), (2, 2));
        assert!(block_on(poll_once((&second).into_future())).is_none());
        let missing_device = NONE.src_location(Location::Device(99));
        assert_error!(
            host.copy_to(&gpu, &[(0, 3)], &stream, missing_device),
            Error::NoSuchDevice { .. }
        );
        drop(gate);

        block_on((&second).into_future())?;
        assert!(holds(&host, 3, 1)? && plain.is_complete()?);
        assert_eq!(
            (restore.failed_pairs(), planned.failed_pairs()),
            (&[(3, 2)][..], &[(2, 2)][..])
        );
        assert_eq!(gpu.spoiled_blocks(), [2]);
        assert_ne!(
            gpu.copy_to(&host, &[(1, 3)], &stream, NONE)?.route().method(),
            Method::Deferred
        );
        assert!(holds(&host, 3, 0)?);
        Ok(())
    });
}

#[test]
fn a_chain_into_another_librarys_memory_keeps_the_order_of_its_stream() {
    one_rig(|rig| {
        let (disk, host, stream) =
            (cache(rig, &file_of(&[]), SMALL)?, host_pool(rig, 2, 4, 16)?, rig.stream()?);
        let (queue, theirs) = (rig.movers()[0].on(&stream)?, Arc::new(on_device(rig, &[0; 128])?));
        // SAFETY: the owner keeps the memory, and uses it only on `stream`.
        let lent = unsafe {
            DeviceBuffer::from_owner(&rig.device, theirs.address(), 128, Arc::clone(&theirs))
        }?;
        let gpu = BlockPool::new(vec![lent], SMALL)?;
        rig.kernels.stall(&stream, std::time::Duration::from_millis(20));
        host.copy_to(&disk, &[(1, 0)], &queue, NONE)?;
        disk.copy_to(&host, &[(0, 0)], &queue, NONE)?;
        assert_ne!(host.copy_to(&gpu, &[(0, 0)], &queue, NONE)?.route().method(), Method::Deferred);
        assert_eq!(theirs.view(..32)?.to_vec(&stream)?, pattern(1, 32));
        Ok(())
    });
}

#[test]
fn a_cancelled_transfer_moves_nothing_more_and_leaves_its_destinations_invalid() {
    one_rig(|rig| {
        let (file, host, stream) = (file_of(&[]), host_pool(rig, 2, 4, 16)?, rig.stream()?);
        let (disk, queue) = (cache(rig, &file, SMALL)?, rig.movers()[0].on(&stream)?);
        let finished = host.copy_to(&disk, &ALL[..2], &queue, NONE)?;
        finished.wait()?;
        finished.cancel();
        finished.wait()?;

        let gate = rig.gate(&stream)?;
        let restore = disk.copy_to(&host, &[(0, 2)], &queue, NONE)?;
        let spill = host.copy_to(&disk, &[(3, 1)], &queue, NONE)?;
        gate.passes("cancelling", || Ok([&restore, &spill].map(Transfer::cancel)));
        drop((spill, gate));
        assert_eq!(restore.wait(), Err(Error::Cancelled));
        assert_error!(disk.sync(), Error::SpoiledBlock { block: 1, .. });
        assert_eq!((host.spoiled_blocks(), disk.stats().writes.failures), (vec![2], 0));
        host.clear_failures(&[2])?;
        assert!(holds(&host, 2, 2)?);

        drop(disk);
        assert_eq!(cache(rig, &file, SMALL)?.stored_blocks()?.len(), 1);
        Ok(())
    });
}

#[test]
fn cancelling_a_transfer_that_is_under_way_ends_it_one_way_or_the_other() {
    const LEN: usize = 30_000;
    one_rig(|rig| {
        let geometry = Geometry::block_major(2, 16, LEN);
        let (disk, host, stream) =
            (cache(rig, &file_of(&[]), geometry)?, host_pool(rig, 2, 16, LEN)?, rig.stream()?);
        let (gpu, queue) = (gpu_pool(rig, 1, geometry, 32 * LEN)?, rig.movers()[1].on(&stream)?);
        host.copy_to(&disk, &reversed(16), &queue, NONE)?.wait()?;
        for micros in (0..20).map(|round| round * round * 10) {
            let restore = disk.copy_to(&gpu, &reversed(16), &queue, NONE)?;
            std::thread::sleep(std::time::Duration::from_micros(micros));
            restore.cancel();
            match restore.wait() {
                Err(error) => {
                    assert_eq!((error, gpu.spoiled_blocks().len()), (Error::Cancelled, 16))
                }
                Ok(()) => {
                    gpu.copy_to(&host, &[(15, 0)], &stream, NONE)?;
                    assert!(holds(&host, 0, 15)?);
                }
            }
        }
        Ok(())
    });
}
