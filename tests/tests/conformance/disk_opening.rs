//! Which files a pool accepts, and what it says about those that it refuses.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use cuda_attr::storage::InFiles;
use half::{bf16, f16};

use crate::block_pools::{holds, host_pool};
use crate::disk_cache::{ALL, SMALL, cache};
use crate::file_calls::reopen;
use crate::files::contents;
use crate::prelude::*;

fn fault<T>(opened: Result<BlockPool<T, InFiles>, impl Into<Error>>) -> Option<(usize, OpenFault)> {
    if let Err(Error::CannotOpenPool { file, fault, .. }) = opened.map_err(Into::into) {
        Some((file, *fault))
    } else {
        None
    }
}

#[test]
fn a_mismatch_names_both_sides_and_changes_nothing() {
    one_rig(|rig| {
        let (device, file, long_name) = (&rig.device, file_of(&[]), "model/".repeat(100));
        let files = || vec![file.try_clone().unwrap()];
        let named = |identity: &str| DiskOptions::new().identity(identity);
        drop(named("llama").open_files::<f16>(device, files(), SMALL)?);
        let before = contents(&file);

        let errors = [
            (
                named("llama").open_files::<bf16>(device, files(), SMALL).unwrap_err(),
                ["is f16 of", "but bf16 of"],
            ),
            (
                named("llama").open_files::<[u8; 2]>(device, files(), SMALL).unwrap_err(),
                ["f16", "an unknown type of size 2"],
            ),
            (
                named("qwen").open_files::<f16>(device, files(), SMALL).unwrap_err(),
                ["\"llama\"", "\"qwen\""],
            ),
            (
                BlockPool::<f16, _>::in_files(device, files(), SMALL).unwrap_err(),
                ["\"llama\"", "none"],
            ),
            (
                named("llama")
                    .open_files::<f16>(device, files(), Geometry::layer_major(2, 4, 16))
                    .unwrap_err(),
                ["[16, 32]", "[64, 16]"],
            ),
            (
                named("llama")
                    .open_files::<f16>(device, files(), Geometry::block_major(2, 5, 16))
                    .unwrap_err(),
                ["4 blocks", "5 blocks"],
            ),
        ];
        for (error, sides) in errors {
            assert!(sides.iter().all(|side| error.to_string().contains(side)), "{error}");
            assert_eq!((error.error.kind(), error.value.len()), (ErrorKind::InvalidData, 1));
        }
        assert!(contents(&file) == before);

        // Long identities that differ only at their ends are told apart, and unused strides are not.
        file.set_len(0).unwrap();
        let open = |end, geometry| {
            named(&format!("{long_name}{end}")).open_files::<u8>(device, files(), geometry)
        };
        drop(open(1, Geometry::layer_major(1, 4, 16))?);
        assert!(matches!(
            fault(open(2, Geometry::layer_major(1, 4, 16))),
            Some((0, OpenFault::Mismatch { what: "identity", .. }))
        ));
        drop(open(1, Geometry::block_major(1, 4, 16))?);
        Ok(())
    });
}

#[test]
fn a_file_that_is_not_ours_is_refused_untouched() {
    one_rig(|rig| {
        let ours = file_of(&[]);
        drop(cache(rig, &ours, SMALL)?);
        ours.write_all_at(b"?", 100).unwrap();
        let sparse = file_of(&[]);
        sparse.write_all_at(b"x", 5 << 20).unwrap();
        let zeros_first = file_of(&[vec![0; 3 << 20], vec![1]].concat());
        let cases = [
            (file_of(b"x"), OpenFault::NoHeader),
            (sparse, OpenFault::NoHeader),
            (zeros_first, OpenFault::NoHeader),
            (ours, OpenFault::DamagedHeader),
        ];
        for (file, expected) in cases {
            let (before, new) = (contents(&file), file_of(&[]));
            let files = vec![new.try_clone().unwrap(), reopen(&file, [true; 2], libc::O_DIRECT)];
            assert_eq!(
                fault(BlockPool::<u8, _>::in_files(&rig.device, files, SMALL)),
                Some((1, expected))
            );
            assert!(contents(&file) == before && contents(&new).is_empty());
        }
        assert!(
            cache(rig, &file_of(b"x"), SMALL)
                .unwrap_err()
                .to_string()
                .contains("`BlockPool::in_raw_files`")
        );

        let huge_hole = file_of(&[0; 5000]);
        huge_hole.set_len(1 << 40).unwrap();
        cache(rig, &huge_hole, SMALL).map(drop)
    });
}

#[test]
fn the_files_of_a_pool_open_only_together_and_in_order() {
    one_rig(|rig| {
        let [first, second, other_first, other_second] = [(); 4].map(|()| file_of(&[]));
        let open = |files: &[&File]| {
            BlockPool::<u8, _>::in_files(
                &rig.device,
                files.iter().map(|file| file.try_clone().unwrap()).collect(),
                SMALL,
            )
        };
        drop((open(&[&first, &second])?, open(&[&other_first, &other_second])?));
        assert!(matches!(fault(open(&[&second, &first])), Some((0, OpenFault::Mismatch { .. }))));
        assert!(matches!(fault(open(&[&first])), Some((0, OpenFault::Mismatch { .. }))));
        assert!(matches!(
            fault(open(&[&first, &other_second])),
            Some((1, OpenFault::OtherPool { other: 0, .. }))
        ));
        assert!(matches!(
            fault(open(&[&first, &reopen(&first, [true; 2], 0)])),
            Some((1, OpenFault::SameFile { other: 0, .. }))
        ));
        assert_eq!(
            fault(open(&[&reopen(&first, [false, true], 0), &second])),
            Some((0, OpenFault::NotReadable))
        );
        for path in ["/", "/dev/zero"] {
            assert!(matches!(
                fault(open(&[&File::open(path).unwrap()])),
                Some((0, OpenFault::NotAFile { .. }))
            ));
        }
        for files in [
            vec![File::open("/").unwrap()],
            vec![first.try_clone().unwrap(), first.try_clone().unwrap()],
        ] {
            assert!(fault(BlockPool::<u8, _>::in_raw_files(&rig.device, files, SMALL)).is_some());
        }
        // This is what a crash during the first opening leaves.
        drop(open(&[&first, &file_of(&[])])?);
        Ok(())
    });
}

#[test]
fn a_file_has_one_writer_or_any_number_of_readers() {
    one_rig(|rig| {
        let (file, stream, host) = (file_of(&[]), rig.stream()?, host_pool(rig, 2, 4, 16)?);
        let [reader, other_writer] = [false, true].map(|writes| reopen(&file, [true, writes], 0));
        let writer = cache(rig, &file, SMALL)?;
        for rival in [&file, &reader, &other_writer] {
            assert_eq!(fault(cache(rig, rival, SMALL)), Some((0, OpenFault::InUse)));
        }
        drop(writer);

        let readers = [cache(rig, &reader, SMALL)?, cache(rig, &reader, SMALL)?];
        assert_eq!(fault(cache(rig, &other_writer, SMALL)), Some((0, OpenFault::InUse)));
        assert_error!(
            host.copy_to(&readers[0], &ALL, &rig.movers()[0].on(&stream)?, NONE),
            Error::FileAccess { .. }
        );
        readers[0].sync()?;
        drop(readers);
        cache(rig, &other_writer, SMALL).map(drop)
    });
}

#[test]
fn a_path_gets_a_private_file_with_its_room_reserved_and_direct_io() {
    one_rig(|rig| {
        let (folder, stream) = (tempfile::tempdir().unwrap(), rig.stream()?);
        let (path, geometry) = (folder.path().join("cache"), Geometry::block_major(2, 4, 1 << 16));
        let (host, queue) = (host_pool(rig, 2, 4, 1 << 16)?, rig.movers()[0].on(&stream)?);
        let missing = DiskOptions::new()
            .read_only(true)
            .open::<u8>(&rig.device, &path, geometry)
            .unwrap_err();
        assert!(
            missing.to_string().contains(&format!("{}: No such file", path.display())),
            "{missing}"
        );
        for bad in [
            Geometry::block_major(2, 0, 1),
            Geometry::block_major(2, usize::MAX, 2),
            Geometry::strided(2, 2, 2, [1, 1]),
        ] {
            assert!(
                DiskOptions::new().open::<u8>(&rig.device, &path, bad).is_err() && !path.exists()
            );
        }
        let too_large = DiskOptions::new().open::<u8>(
            &rig.device,
            &path,
            Geometry::block_major(1, 1 << 10, 1 << 37),
        );
        assert!(
            too_large.unwrap_err().to_string().contains("cannot reserve")
                && fs::metadata(&path).unwrap().blocks() < 64
        );

        let is_direct = || {
            let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
            let ours = descriptors
                .map(|entry| entry.path())
                .find(|link| fs::read_link(link).is_ok_and(|target| target == path));
            let fd = ours.unwrap().file_name().unwrap().to_str().unwrap().parse().unwrap();
            // SAFETY: the command takes no pointer.
            unsafe { libc::fcntl(fd, libc::F_GETFL) & libc::O_DIRECT != 0 }
        };
        let disk = DiskOptions::new().open(&rig.device, &path, geometry)?;
        let metadata = fs::metadata(&path).unwrap();
        assert!(
            metadata.mode() & 0o777 == 0o600 && metadata.blocks() * 512 >= 8 << 16 && is_direct()
        );
        host.copy_to(&disk, &[(1, 3)], &queue, NONE)?;
        drop(disk);

        let disk = DiskOptions::new().read_only(true).page_cache(true).open(
            &rig.device,
            &path,
            geometry,
        )?;
        disk.copy_to(&host, &[(3, 0)], &queue, NONE)?;
        assert!(holds(&host, 0, 1)? && !is_direct());
        Ok(())
    });
}

#[test]
fn a_direct_write_of_less_than_a_page_keeps_the_files_locks_and_flags() {
    one_rig(|rig| {
        let (stream, host, plain) = (rig.stream()?, host_pool(rig, 2, 4, 16)?, file_of(&[0; 128]));
        let file = reopen(&plain, [true; 2], libc::O_DIRECT | libc::O_DSYNC);
        let fd = file.as_raw_fd();
        // SAFETY: the descriptor is open, and neither call takes a pointer.
        let (locked, flags) =
            unsafe { (libc::lockf(fd, libc::F_TLOCK, 0), libc::fcntl(fd, libc::F_GETFL)) };
        let disk = BlockPool::in_raw_files(&rig.device, vec![file], SMALL)?;
        host.copy_to(&disk, &[(1, 1)], &rig.movers()[0].on(&stream)?, NONE)?.wait()?;

        let locks = fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).unwrap();
        assert!(locked == 0 && locks.contains("POSIX"), "{locks}");
        // SAFETY: the pool keeps the descriptor open.
        assert_eq!(unsafe { libc::fcntl(fd, libc::F_GETFL) }, flags);
        assert_eq!(contents(&plain)[32..64], pattern(1, 32));
        Ok(())
    });
}

/// The file has three blocks of two layers, with the elements of `three_blocks.bin`. Block 0 has the key `first`, block 1
/// was never written, and block 2 has no key.
#[test]
fn the_stored_file_of_format_2_opens() {
    const STORED: &[u8] = include_bytes!("../data/three_blocks.cache");
    one_rig(|rig| {
        let (geometry, stream) = (Geometry::strided(2, 3, 4, [4, 10]), rig.stream()?);
        let disk = DiskOptions::new().identity("a test").open_files::<u16>(
            &rig.device,
            vec![file_of(STORED)],
            geometry,
        )?;
        let keys =
            Vec::from_iter(disk.stored_blocks()?.iter().map(|stored| (stored.block, stored.key)));
        assert_eq!(keys, [(0, Some(BlockKey::new(b"first")?)), (2, None)]);

        let host = BlockPool::new(
            vec![rig.device.alloc_pinned::<u16>(24)?],
            Geometry::layer_major(2, 3, 4),
        )?;
        assert_eq!(
            disk.copy_to(&host, &reversed(3), &rig.movers()[0].on(&stream)?, NONE)?.failed_pairs(),
            [(1, 1)]
        );
        assert!(host.read_block(0)?.layers().eq([[200, 201, 202, 203], [210, 211, 212, 213]]));
        assert!(host.read_block(2)?.layers().eq([[0, 1, 2, 3], [10, 11, 12, 13]]));
        Ok(())
    });
}
