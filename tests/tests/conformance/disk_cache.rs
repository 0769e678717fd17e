//! What a pool in the checked format promises about its blocks: right bytes under the right key, or an error.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use cuda_attr::storage::{InFiles, Pinned};

use crate::block_pools::{gpu_pool, holds, host_pool};
use crate::file_calls::reopen;
use crate::files::contents;
use crate::prelude::*;

pub const SMALL: Geometry = Geometry::block_major(2, 4, 16);
pub const ALL: [(usize, usize); 4] = [(0, 0), (1, 1), (2, 2), (3, 3)];

pub fn cache(rig: &Rig, file: &File, geometry: Geometry) -> Result<BlockPool<u8, InFiles>> {
    Ok(BlockPool::in_files(&rig.device, vec![file.try_clone().unwrap()], geometry)?)
}

/// The block of the files that a transfer failed at, and why.
fn fault(transfer: Result<Transfer>) -> Option<(usize, BlockFault)> {
    let Err(Error::FileBlock { block, cause, .. }) = transfer.and_then(|transfer| transfer.wait())
    else {
        return None;
    };
    if let Error::BadBlock { fault, .. } = *cause { Some((block, *fault)) } else { None }
}

fn listed(disk: &BlockPool<u8, InFiles>) -> Result<Vec<(usize, Option<BlockKey>)>> {
    Ok(disk.stored_blocks()?.iter().map(|stored| (stored.block, stored.key)).collect())
}

fn blank(rig: &Rig, like: &BlockPool<u8, Pinned>) -> Result<BlockPool<u8, Pinned>> {
    let (layers, blocks, len) = (like.layer_count(), like.block_count(), like.block_len());
    Ok(BlockPool::new(
        vec![rig.device.alloc_pinned(layers * blocks * len)?],
        Geometry::block_major(layers, blocks, len),
    )?)
}

#[test]
fn blocks_come_back_after_a_restart_in_every_geometry() {
    // The rows of the last are longer than its mover's slots of pinned memory.
    let cases = [
        (3, Geometry::layer_major(1, 5, 5000), 0),
        (1, Geometry::layer_major(3, 5, 4096), libc::O_DIRECT),
        (1, Geometry::layer_major(3, 5, 3000), 0),
        (1, Geometry::strided(3, 5, 5000, [25_100, 5003]), libc::O_DIRECT),
        (1, Geometry::block_major(3, 5, 70_001), libc::O_DIRECT),
    ];
    each_rig(|rig| {
        for (mover, (count, geometry, flags)) in rig.movers().iter().cycle().zip(cases) {
            let (stream, len) = (rig.stream()?, geometry.block_len());
            let (queue, files) =
                (mover.on(&stream)?, Vec::from_iter((0..count).map(|_| file_of(&[]))));
            let open = |writes| {
                let files = files.iter().map(|file| reopen(file, [true, writes], flags));
                BlockPool::in_files(&rig.device, files.collect(), geometry)
            };
            let (host, gpu) = (
                host_pool(rig, 3, 5, len)?,
                gpu_pool(rig, 3, Geometry::layer_major(1, 4, len), 4 * len)?,
            );

            let disk = open(true)?;
            rig.stall(&stream);
            host.copy_to(&gpu, &[(0, 1), (3, 2)], &queue, NONE)?;
            gpu.plan_copy_to(&disk, &[(1, 4), (2, 3)], &queue, NONE)?.submit(&queue)?;
            host.copy_to(&disk, &[(1, 1), (2, 0)], &queue, ANY)?;
            drop(disk);

            let (disk, back) = (open(false)?, blank(rig, &host)?);
            assert_eq!(listed(&disk)?, [0, 1, 3, 4].map(|block| (block, None)));
            for layers in [0..1, 1..3] {
                disk.layers(layers.clone())?.copy_to(
                    &gpu.layers(layers)?,
                    &[(1, 0), (0, 3)],
                    &queue,
                    NONE,
                )?;
            }
            disk.copy_to(&back, &[(4, 0), (3, 3)], &queue, NONE)?;
            gpu.copy_to(&back, &[(0, 1), (3, 2)], &stream, NONE)?;
            for block in 0..4 {
                assert!(holds(&back, block, block)?, "{geometry:?}");
            }
        }
        Ok(())
    });
}

#[test]
fn only_the_blocks_that_are_unwritten_or_damaged_fail() {
    one_rig(|rig| {
        let (file, stream, host) = (file_of(&[]), rig.stream()?, host_pool(rig, 2, 4, 16)?);
        let (disk, gpu, queue) = (
            cache(rig, &file, SMALL)?,
            gpu_pool(rig, 1, SMALL, 128)?,
            rig.movers()[0].on(&stream)?,
        );
        host.copy_to(&disk, &ALL[..3], &queue, NONE)?.wait()?;
        let in_layer_1_of_block_1 =
            contents(&file).windows(16).position(|bytes| bytes == &pattern(1, 32)[16..]).unwrap();
        file.write_all_at(&[pattern(1, 32)[16] ^ 1], in_layer_1_of_block_1 as u64).unwrap();

        let back = blank(rig, &host)?;
        let restores = [
            disk.copy_to(&back, &reversed(4), &queue, NONE)?,
            disk.copy_to(&gpu, &reversed(4), &queue, NONE)?,
        ];
        for restore in restores {
            assert_eq!(restore.failed_pairs(), [(1, 2), (3, 0)]);
            assert_eq!(restore.wait().unwrap_err().kind(), ErrorKind::InvalidData);
            assert!(matches!(fault(Ok(restore)), Some((1, BlockFault::Damaged { layer: 1, .. }))));
        }
        assert_eq!([back.spoiled_blocks(), gpu.spoiled_blocks()], [[0, 2]; 2]);
        assert!(holds(&back, 3, 0)? && holds(&back, 1, 2)?);
        gpu.copy_to(&back, &[(3, 0)], &stream, NONE)?;
        assert!(holds(&back, 0, 0)?);

        assert!(matches!(
            fault(disk.copy_to(&gpu, &[(3, 0)], &queue, NONE)),
            Some((3, BlockFault::NotWritten { layer: 0, .. }))
        ));
        disk.layers(..1)?.copy_to(&gpu.layers(..1)?, &[(1, 2)], &queue, NONE)?.wait()?;
        let (reads, writes) = (disk.stats().reads, disk.stats().writes);
        assert_eq!(
            [
                (reads.bytes, reads.queued, reads.failures),
                (writes.bytes, writes.queued, writes.failures)
            ],
            [(144, 0, 3), (96, 0, 0)]
        );
        Ok(())
    });
}

#[test]
fn a_file_that_is_put_back_under_an_open_pool_serves_no_old_bytes() {
    one_rig(|rig| {
        let (file, stream, host) = (file_of(&[]), rig.stream()?, host_pool(rig, 2, 4, 16)?);
        let (disk, queue) = (cache(rig, &file, SMALL)?, rig.movers()[0].on(&stream)?);
        host.copy_to(&disk, &[(0, 0)], &queue, NONE)?.wait()?;
        let backup = contents(&file);
        host.copy_to(&disk, &[(1, 0)], &queue, NONE)?.wait()?;
        file.write_all_at(&backup, 0).unwrap();
        assert!(matches!(
            fault(disk.copy_to(&host, &[(0, 2)], &queue, NONE)),
            Some((0, BlockFault::Damaged { .. }))
        ));
        Ok(())
    });
}

#[test]
fn a_block_is_served_only_under_the_key_that_all_its_layers_were_written_with() {
    one_rig(|rig| {
        let (file, stream, host) = (file_of(&[]), rig.stream()?, host_pool(rig, 2, 4, 16)?);
        let (queue, back) = (rig.movers()[0].on(&stream)?, blank(rig, &host)?);
        let [long, short, empty] =
            [BlockKey::from([7; 32]), BlockKey::new(&[0])?, BlockKey::new(&[])?];
        let disk = cache(rig, &file, SMALL)?;
        host.copy_to(&disk.keyed([(0, long), (1, short), (2, empty)])?, &ALL[..3], &queue, NONE)?;
        drop(disk);

        let disk = cache(rig, &file, SMALL)?;
        assert_eq!(listed(&disk)?, [(0, Some(long)), (1, Some(short)), (2, Some(empty))]);
        let restore =
            |block, key| disk.keyed([(block, key)])?.copy_to(&back, &[(block, 0)], &queue, NONE);
        restore(1, short)?.wait()?;
        assert!(holds(&back, 0, 1)?);
        assert!(
            matches!(fault(restore(1, empty)), Some((1, BlockFault::WrongKey { stored, .. })) if stored == Some(short))
        );

        // One layer under a new key must not pass the old key's other layer off as its own.
        let rekeyed = disk.keyed([(0, short)])?;
        host.layers(..1)?.copy_to(&rekeyed.layers(..1)?, &[(3, 0)], &queue, NONE)?;
        assert!(matches!(
            fault(restore(0, short)),
            Some((0, BlockFault::NotWritten { layer: 1, .. }))
        ));
        assert_eq!(listed(&disk)?.len(), 2);
        host.layers(1..)?.copy_to(&rekeyed.layers(1..)?, &[(3, 0)], &queue, NONE)?;
        restore(0, short)?.wait()?;
        assert!(holds(&back, 0, 3)?);

        host.layers(1..)?.copy_to(&disk.layers(1..)?, &[(3, 1)], &queue, NONE)?;
        assert!(matches!(
            fault(restore(1, short)),
            Some((1, BlockFault::WrongKey { stored: None, .. }))
        ));
        let refused =
            rig.enqueues_nothing(|| host.copy_to(&rekeyed, &[(0, 0), (1, 2)], &queue, NONE));
        assert_eq!(fault(refused), Some((2, BlockFault::NoKeyGiven)));
        assert_error!(disk.keyed([(4, long)]), Error::NoSuchBlock { .. });
        assert_error!(disk.keyed([(0, long), (0, short)]), Error::FilePool { .. });
        Ok(())
    });
}

#[test]
fn part_of_a_block_is_written_only_over_bytes_that_are_known_to_be_right() {
    one_rig(|rig| {
        let (file, stream, host) = (file_of(&[]), rig.stream()?, host_pool(rig, 2, 4, 16)?);
        let (disk, queue, back) =
            (cache(rig, &file, SMALL)?, rig.movers()[0].on(&stream)?, blank(rig, &host)?);
        let odd = Layout::new(&[8], &[2], 1)?;
        let write_part =
            |block| host.part(odd)?.copy_to(&disk.part(odd)?, &[(1, block)], &queue, NONE);
        assert!(matches!(fault(write_part(2)), Some((2, BlockFault::NotWritten { .. }))));

        host.copy_to(&disk, &[(0, 0)], &queue, NONE)?;
        write_part(0)?.wait()?;
        disk.copy_to(&back, &[(0, 0)], &queue, NONE)?;
        let mixed = (0..32).map(|index| pattern(index as u64 % 2, 32)[index]);
        assert!(back.read_block(0)?.layers().flatten().copied().eq(mixed));

        let first_byte = contents(&file).len() - 4096;
        file.write_all_at(&[!pattern(0, 1)[0]], first_byte as u64).unwrap();
        assert!(matches!(fault(write_part(0)), Some((0, BlockFault::Damaged { layer: 0, .. }))));
        Ok(())
    });
}

/// Runs `body` while the descriptor `fd` names another file.
fn while_replaced<R>(fd: i32, original: &File, by: &str, body: impl FnOnce() -> R) -> R {
    let other = File::options().read(true).write(true).open(by).unwrap();
    // SAFETY: both descriptors are open, and stay so.
    let replace = |file: &File| assert_eq!(unsafe { libc::dup2(file.as_raw_fd(), fd) }, fd);
    replace(&other);
    let result = body();
    replace(original);
    result
}

/// A pool, its descriptor, and a clone of its file.
type ExposedPool = (BlockPool<u8, InFiles>, i32, File);

fn both_formats(rig: &Rig) -> Result<[ExposedPool; 2]> {
    let files = [(); 2].map(|()| file_of(&[0; 128]));
    let [(checked_fd, checked_clone), (raw_fd, raw_clone)] =
        files.each_ref().map(|file| (file.as_raw_fd(), file.try_clone().unwrap()));
    let [checked, raw] = files;
    Ok([
        (BlockPool::in_files(&rig.device, vec![checked], SMALL)?, checked_fd, checked_clone),
        (BlockPool::in_raw_files(&rig.device, vec![raw], SMALL)?, raw_fd, raw_clone),
    ])
}

#[test]
fn a_failed_flush_spoils_what_was_written_since_the_last_good_one() {
    one_rig(|rig| {
        let (stream, host) = (rig.stream()?, host_pool(rig, 2, 4, 16)?);
        let (queue, back) = (rig.movers()[0].on(&stream)?, blank(rig, &host)?);
        for (disk, fd, file) in both_formats(rig)? {
            host.copy_to(&disk, &ALL[..2], &queue, NONE)?;
            disk.sync()?;
            host.copy_to(&disk, &ALL[1..3], &queue, NONE)?.wait()?;
            assert_error!(
                while_replaced(fd, &file, "/dev/null", || disk.sync()),
                Error::FlushFailed { file: 0, .. }
            );

            assert_error!(disk.sync(), Error::SpoiledBlock { block: 1, .. });
            assert_eq!(disk.spoiled_blocks(), [1, 2]);
            assert!(listed(&disk).is_err() || listed(&disk)? == [(0, None)]);
            assert_eq!(disk.copy_to(&back, &ALL[..3], &queue, NONE)?.failed_pairs(), &ALL[1..3]);
            host.copy_to(&disk, &ALL[1..3], &queue, NONE)?;
            disk.sync()?;
        }
        Ok(())
    });
}

#[test]
fn a_failure_that_no_one_has_seen_becomes_a_drop_error() {
    one_rig(|rig| {
        let (stream, host) = (rig.stream()?, host_pool(rig, 2, 4, 16)?);
        let queue = rig.movers()[0].on(&stream)?;
        for (disk, fd, file) in both_formats(rig)? {
            while_replaced(fd, &file, "/dev/full", || {
                let gate = rig.gate(&stream)?;
                drop(host.copy_to(&disk, &[(0, 0)], &queue, NONE)?);
                let dropped_later = host.copy_to(&disk, &[(1, 1)], &queue, NONE)?;
                let seen = host.copy_to(&disk, &[(2, 2)], &queue, NONE)?;
                drop(gate);
                stream.synchronize()?;
                assert_eq!(seen.clone().wait().unwrap_err().kind(), ErrorKind::Io);
                drop((dropped_later, seen));
                Ok::<_, Error>(())
            })?;
            let errors = rig.driver.take_drop_errors();
            assert!(
                matches!(
                    errors[..],
                    [Error::FileBlock { block: 0, .. }, Error::FileBlock { block: 1, .. }]
                ),
                "{errors:?}"
            );
        }
        Ok(())
    });
}
