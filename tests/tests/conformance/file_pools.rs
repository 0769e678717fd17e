//! Block pools in raw files, and what both formats share: ordering, waiting and failures.

use std::fs::File;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;
use std::{mem, pin::Pin, thread};

use cuda_attr::storage::InFiles;
use futures_lite::future::block_on;

use crate::block_pools::{gpu_pool, holds, host_pool};
use crate::file_calls::reopen;
use crate::files::contents;
use crate::prelude::*;

const SMALL: Geometry = Geometry::block_major(2, 4, 16);

fn disk_pool(rig: &Rig, file: &File, geometry: Geometry) -> Result<BlockPool<u8, InFiles>> {
    Ok(BlockPool::in_raw_files(&rig.device, vec![file.try_clone().unwrap()], geometry)?)
}

fn cause(result: Result<()>) -> Option<(usize, ErrorKind)> {
    let Err(Error::FileBlock { block, cause, .. }) = result else { return None };
    if let Error::File { source, .. } = *cause { Some((block, source.kind())) } else { None }
}

#[test]
fn blocks_move_through_all_three_tiers_in_every_geometry() {
    let geometries = [
        (3, Geometry::layer_major(1, 5, 5000), 0),
        (1, Geometry::block_major(3, 5, 5000), 0),
        (1, Geometry::strided(3, 5, 5000, [25_100, 5003]), libc::O_DIRECT),
    ];
    each_rig(|rig| {
        for (mover, (files, geometry, flags)) in rig.movers().iter().zip(geometries) {
            let open = |_| reopen(&file_of(&[0; 80_000]), [true; 2], flags);
            let disk =
                BlockPool::in_raw_files(&rig.device, (0..files).map(open).collect(), geometry)?;
            let (host, streams) = (host_pool(rig, 3, 6, 5000)?, [rig.stream()?, rig.stream()?]);
            let gpu = gpu_pool(rig, 3, Geometry::layer_major(1, 4, 5000), 20_000)?;
            let (first, second) = (mover.on(&streams[0])?, mover.on(&streams[1])?);
            rig.stall(&streams[0]);
            host.copy_to(&gpu, &[(0, 1)], &first, NONE)?;
            gpu.plan_copy_to(&disk, &[(1, 4)], &second, NONE)?.submit(&second)?;
            host.copy_to(&disk, &[(1, 0), (2, 1)], &second, ANY)?;
            for layers in [0..1, 1..3] {
                disk.layers(layers.clone())?.copy_to(
                    &gpu.layers(layers)?,
                    &[(0, 1), (4, 2)],
                    &first,
                    NONE,
                )?;
            }
            let last = disk.copy_to(&host, &[(1, 3)], &first, NONE)?;
            assert_eq!((last.route().method(), last.route().bytes()), (Method::File, 15_000));
            gpu.copy_to(&host, &[(1, 4), (2, 5)], &streams[1], NONE)?;
            assert!(
                holds(&host, 3, 2)? && holds(&host, 4, 1)? && holds(&host, 5, 0)?,
                "{geometry:?}"
            );
            block_on(last.into_future())?;
        }
        Ok(())
    });
}

/// Element `i` of layer `l` of block `b` is `100 b + 10 l + i`, and two elements of padding follow each block.
#[test]
fn a_file_holds_only_the_blocks_where_the_geometry_puts_them() {
    const STORED: &[u8] = include_bytes!("../data/three_blocks.bin");
    one_rig(|rig| {
        let (geometry, stream) = (Geometry::strided(2, 3, 4, [4, 10]), rig.stream()?);
        let (queue, output) = (rig.movers()[0].on(&stream)?, file_of(&[0xff; STORED.len()]));
        let stored = BlockPool::in_raw_files(
            &rig.device,
            vec![reopen(&file_of(STORED), [true, false], 0)],
            geometry,
        )?;
        let host = BlockPool::new(
            vec![rig.device.alloc_pinned::<u16>(24)?],
            Geometry::layer_major(2, 3, 4),
        )?;
        stored.copy_to(&host, &reversed(3), &queue, NONE)?;
        assert!(host.read_block(0)?.layers().eq([[200, 201, 202, 203], [210, 211, 212, 213]]));

        let written =
            BlockPool::in_raw_files(&rig.device, vec![output.try_clone().unwrap()], geometry)?;
        host.copy_to(&written, &reversed(3), &queue, NONE)?;
        written.sync()?;
        assert_eq!(contents(&output), STORED);
        Ok(())
    });
}

#[test]
fn a_transfer_of_files_waits_in_the_background_and_other_blocks_pass_it() {
    each_rig(|rig| {
        let (disk, host, gpu) = (
            disk_pool(rig, &file_of(&[0; 128]), SMALL)?,
            host_pool(rig, 2, 4, 16)?,
            gpu_pool(rig, 1, SMALL, 128)?,
        );
        let (stream, mover) = (rig.stream()?, &rig.movers()[0]);
        let (queue, gate) = (mover.on(&stream)?, rig.gate(&rig.stream()?)?);
        host.copy_to(&gpu, &[(0, 0)], &gate.stream, NONE)?;
        // There are more of these than the mover has threads for.
        let held = Vec::from_iter((0..8).flat_map(|_| {
            [
                gate.passes("a spill", || gpu.copy_to(&disk, &[(0, 0)], &queue, NONE)),
                gate.passes("a restore", || disk.copy_to(&host, &[(0, 1)], &queue, NONE)),
            ]
        }));
        let behind_stream = gate
            .passes("a spill", || host.copy_to(&disk, &[(3, 3)], &mover.on(&gate.stream)?, NONE));
        gate.passes("other blocks", || {
            host.copy_to(&disk, &[(2, 2)], &queue, NONE)?;
            disk.copy_to(&gpu, &[(2, 2)], &queue, NONE)?.wait()?;
            gpu.copy_to(&host, &[(2, 2)], &stream, NONE)?.wait()
        });
        assert!(
            held.iter().chain([&behind_stream]).all(|transfer| transfer.is_complete() == Ok(false))
        );
        assert!(host.try_read_block(1)?.is_none());
        drop(gate);
        stream.wait_transfer(&held[15])?;
        assert!(
            held.iter().all(|transfer| transfer.is_complete() == Ok(true)) && holds(&host, 1, 0)?
        );
        Ok(())
    });
}

#[test]
fn a_file_that_fails_at_any_chunk_names_its_block_and_spoils_what_was_to_be_written() {
    const LEN: usize = 40_000;
    let (geometry, pairs) =
        (Geometry::block_major(1, 9, LEN), Vec::from_iter((0..9).map(|block| (block, 8 - block))));
    one_rig(|rig| {
        let stream = rig.stream()?;
        for (mover, bad) in rig.movers().iter().flat_map(|mover| [0, 4, 8].map(|bad| (mover, bad)))
        {
            let (file, queue) = (file_of(&pattern(1, 9 * LEN)), mover.on(&stream)?);
            let (disk, host, gpu) = (
                disk_pool(rig, &file, geometry)?,
                host_pool(rig, 1, 9, LEN)?,
                gpu_pool(rig, 1, geometry, 9 * LEN)?,
            );
            file.set_len((bad * LEN + 7) as u64).unwrap();
            let expected = Some((bad, ErrorKind::UnexpectedEof));
            assert_eq!(cause(disk.copy_to(&gpu, &pairs, &queue, NONE)?.wait()), expected);
            assert_eq!(
                cause(block_on(disk.copy_to(&host, &pairs, &queue, NONE)?.into_future())),
                expected
            );
            assert_error!(host.read_block(8 - bad), Error::SpoiledBlock { block, .. } if block == 8 - bad);
            assert_error!(
                gpu.enqueue(&stream, &[], &[0], drop),
                Error::SpoiledBlock { block: 0, .. }
            );

            // Each layer is a file, of which one has no room or takes no offset.
            let pipe = File::from(std::os::fd::OwnedFd::from(std::io::pipe().unwrap().1));
            let full = File::options().write(true).open("/dev/full").unwrap();
            for (broken, kind) in [(full, ErrorKind::StorageFull), (pipe, ErrorKind::NotSeekable)] {
                let mut files = Vec::from_iter((0..8).map(|_| file_of(&[0; 2 * LEN])));
                files.insert(bad, broken);
                let disk =
                    BlockPool::in_raw_files(&rig.device, files, Geometry::layer_major(1, 2, LEN))?;
                let gpu = gpu_pool(rig, 9, Geometry::layer_major(1, 1, LEN), LEN)?;
                assert_eq!(
                    cause(gpu.copy_to(&disk, &[(0, 1)], &queue, NONE)?.wait()),
                    Some((1, kind))
                );
                let first_good = usize::from(bad == 0);
                let restore = disk.layers(first_good..=first_good)?.copy_to(
                    &gpu.layers(..1)?,
                    &[(1, 0)],
                    &queue,
                    NONE,
                )?;
                assert_error!(restore.wait(), Error::SpoiledBlock { block: 1, .. });
            }
        }
        Ok(())
    });
}

#[test]
fn a_failed_restore_reaches_all_that_was_queued_behind_it_until_its_block_is_replaced() {
    one_rig(|rig| {
        let (file, stream, host, gpu) = (
            file_of(&[0; 128]),
            rig.stream()?,
            host_pool(rig, 2, 4, 16)?,
            gpu_pool(rig, 1, SMALL, 128)?,
        );
        let (disk, other) =
            (disk_pool(rig, &file, SMALL)?, disk_pool(rig, &file_of(&[0; 128]), SMALL)?);
        let (queue, indices) = (rig.movers()[0].on(&stream)?, rig.device.alloc(1)?);
        let gate = rig.gate(&stream)?;
        let restore = disk.copy_to(&gpu, &[(3, 1)], &queue, NONE)?;
        let spill = gpu.copy_to(&other, &[(1, 2)], &queue, NONE)?;
        let last = other.copy_to(&host, &[(2, 0)], &queue, NONE)?;
        file.set_len(0).unwrap();
        drop(gate);
        assert_error!(
            gpu.copy_to(&host, &[(1, 1)], &stream, NONE).and_then(|copy| copy.wait()),
            Error::SpoiledBlock { block: 1, .. }
        );
        assert_error!(
            gpu.copy_indexed_to(&host, DevicePairs::new(&indices), &queue),
            Error::SpoiledBlock { block: 1, .. }
        );
        assert_error!(stream.wait_transfer(&restore), Error::FileBlock { block: 3, .. });
        assert_error!(last.wait(), Error::SpoiledBlock { block: 2, cause, .. } if matches!(*cause, Error::FileBlock { block: 3, .. }));
        assert_error!(spill.wait(), Error::SpoiledBlock { block: 1, .. });
        assert_error!(other.sync(), Error::SpoiledBlock { block: 2, .. });

        let half = Layout::contiguous(&[8])?;
        assert_error!(
            host.part(half)?.copy_to(&gpu.part(half)?, &[(3, 1)], &stream, NONE),
            Error::SpoiledBlock { .. }
        );
        host.layers(..1)?.copy_to(&gpu.layers(..1)?, &[(3, 1)], &stream, NONE)?;
        gpu.layers(..1)?.enqueue(&stream, &[1], &[], drop)?;
        assert_error!(gpu.enqueue(&stream, &[1], &[], drop), Error::SpoiledBlock { .. });
        host.copy_to(&other, &[(3, 2)], &queue, NONE)?;
        other.copy_to(&gpu, &[(2, 1)], &queue, NONE)?;
        gpu.copy_to(&host, &[(1, 1)], &stream, NONE)?;
        assert!(holds(&host, 1, 3)? && host.write_block(0).is_err());
        host.clear_failures(&[0])?;
        host.write_block(0).map(drop)
    });
}

#[test]
fn dropping_or_forgetting_anything_lets_a_transfer_of_files_finish() {
    one_rig(|rig| {
        for dropped_first in 0..3 {
            let (file, stream, mover) = (
                file_of(&[0; 128]),
                rig.stream()?,
                Mover::new(&rig.device, MoverConfig::new().threads(1))?,
            );
            let (disk, host) = (disk_pool(rig, &file, SMALL)?, host_pool(rig, 2, 4, 16)?);
            rig.stall(&stream);
            let transfer = host.copy_to(&disk, &[(3, 0)], &mover.on(&stream)?, NONE)?;
            mem::forget(transfer.clone().into_future());
            let mut owners: [Option<Box<dyn Send>>; 3] =
                [Some(Box::new(mover)), Some(Box::new(disk)), Some(Box::new(host))];
            drop((stream, owners[dropped_first].take()));
            assert!(transfer.is_complete()? && contents(&file)[..32] == pattern(3, 32));
        }
        Ok(())
    });
}

#[test]
fn what_a_pool_in_files_cannot_do_is_refused_at_once() {
    one_rig(|rig| {
        let (file, stream, host) = (file_of(&[0; 128]), rig.stream()?, host_pool(rig, 2, 4, 16)?);
        let (disk, queue, indices) =
            (disk_pool(rig, &file, SMALL)?, rig.movers()[0].on(&stream)?, rig.device.alloc(1)?);
        let read_only = disk_pool(rig, &reopen(&file, [true, false], 0), SMALL)?;
        let appending = disk_pool(rig, &reopen(&file, [true; 2], libc::O_APPEND), SMALL)?;
        assert_error!(
            disk_pool(rig, &file_of(&[0; 127]), SMALL),
            Error::GeometryTooLarge { end: 128, len: 127, .. }
        );
        rig.enqueues_nothing(|| {
            assert_error!(host.copy_to(&disk, &[(0, 0)], &stream, NONE), Error::FilePool { .. });
            assert_error!(disk.copy_to(&disk, &[(0, 1)], &queue, NONE), Error::FilePool { .. });
            assert_error!(disk.address(0, 0), Error::FilePool { .. });
            assert_error!(
                disk.copy_indexed_to(&host, DevicePairs::new(&indices), &queue),
                Error::NeedsKernel { .. }
            );
            assert_error!(
                host.copy_to(&read_only, &[(0, 0)], &queue, NONE),
                Error::FileAccess { side: Side::Destination, .. }
            );
            assert_error!(
                host.copy_to(&appending, &[(0, 0)], &queue, NONE),
                Error::AppendingFile { .. }
            );
            assert_error!(
                host.copy_to(&disk, &[(0, 4)], &queue, NONE),
                Error::BlockOutOfRange { block: 4, .. }
            );
        });
        let guard = host.read_block(0)?;
        assert_error!(
            disk.copy_to(&host, &[(0, 0)], &queue, NONE),
            Error::BlockInUse { block: 0, .. }
        );
        drop(guard);
        let captured = cuda_attr_tests::graph::Graph::capture(&stream, || {
            host.copy_to(&disk, &[(0, 0)], &queue, NONE).map(drop)
        });
        assert_error!(captured, Error::Capturing { .. });
        assert!(
            host.copy_to(&disk, &[], &queue, NONE)?.is_complete()? && contents(&file) == [0; 128]
        );
        Ok(())
    });
}

#[test]
fn every_wait_for_a_stream_covers_its_transfers_of_files() {
    let waits: [fn(&Stream) -> Result<()>; 6] = [
        Stream::synchronize,
        |stream| stream.device().synchronize(),
        |stream| stream.record_event()?.synchronize(),
        |stream| stream.record_event()?.wait_timeout(Duration::from_secs(20)).map(drop),
        |stream| block_on(stream.record_event()?.into_future()),
        // SAFETY: the stream outlives this second wrapper of its handle.
        |stream| unsafe { Stream::borrow_raw(stream.device(), stream.as_raw()) }?.synchronize(),
    ];
    one_rig(|rig| {
        let (disk, host) = (disk_pool(rig, &file_of(&[0; 128]), SMALL)?, host_pool(rig, 2, 4, 16)?);
        let (stream, other) = (rig.stream()?, rig.stream()?);
        for wait in waits {
            // The spill waits for a kernel on another stream, so its own stream is idle at once.
            host.enqueue(&other, &[], &[0], |_| {
                rig.kernels.stall(&other, Duration::from_millis(10))
            })?;
            let spill = host.copy_to(&disk, &[(0, 0)], &rig.movers()[0].on(&stream)?, NONE)?;
            wait(&stream)?;
            assert_eq!(spill.is_complete(), Ok(true));
        }
        Ok(())
    });
}

/// Stands for a task that its waker drops, as an executor that is shutting down does.
struct DropsItsTask<T>(Mutex<Option<T>>, mpsc::Sender<&'static str>);

impl<T: Send> Wake for DropsItsTask<T> {
    fn wake(self: Arc<Self>) {
        self.1.send("woken").unwrap();
        drop(self.0.lock().unwrap().take());
        self.1.send("dropped").unwrap();
    }
}

#[test]
fn a_waker_that_blocks_holds_up_no_transfer_and_no_other_future() {
    one_rig(|rig| {
        let (disk, host) = (disk_pool(rig, &file_of(&[0; 128]), SMALL)?, host_pool(rig, 2, 4, 16)?);
        let (mover, gpu) = (&rig.movers()[0], gpu_pool(rig, 1, SMALL, 128)?);
        // A kernel's first launch waits for the device, so it must come before the gates.
        rig.stall(&rig.stream()?);
        let (early, late) = (rig.gate(&rig.stream()?)?, rig.gate(&rig.stream()?)?);
        let mut awaited = host.copy_to(&gpu, &[(0, 0)], &early.stream, NONE)?.into_future();
        let spill = host.copy_to(&disk, &[(1, 1)], &mover.on(&late.stream)?, NONE)?;
        // Dropping the pool waits for the spill, which only the device's poller can start.
        let (sender, news) = mpsc::channel();
        let waker = Waker::from(Arc::new(DropsItsTask(Mutex::new(Some(disk)), sender)));
        assert!(Pin::new(&mut awaited).poll(&mut Context::from_waker(&waker)).is_pending());
        early.open();
        assert_eq!(news.recv_timeout(Duration::from_secs(10)), Ok("woken"));

        let (sender, finished) = mpsc::channel();
        rig.kernels.stall(&early.stream, Duration::from_millis(10));
        let other = host.copy_to(&gpu, &[(2, 2)], &early.stream, NONE)?;
        thread::spawn(move || sender.send(block_on(other.into_future())));
        late.passes("another future", || finished.recv_timeout(Duration::from_secs(10)).unwrap());
        late.open();
        assert_eq!(news.recv_timeout(Duration::from_secs(10)), Ok("dropped"));
        spill.wait()
    });
}

#[test]
fn a_part_passes_through_a_slot_even_to_the_host_and_its_route_says_so() {
    one_rig(|rig| {
        let (geometry, stream) = (Geometry::block_major(1, 1, 4), rig.stream()?);
        let disk = BlockPool::<u8, _>::in_raw_files(&rig.device, vec![file_of(b"abcd")], geometry)?;
        let host = BlockPool::new(vec![rig.device.alloc_pinned(4)?], geometry)?;
        let (queue, half) = (rig.movers()[0].on(&stream)?, Layout::contiguous(&[2])?);
        assert!(
            disk.part(half)?
                .copy_to(&host.part(half)?, &[(0, 0)], &queue, NONE)?
                .route()
                .is_staged()
        );
        assert_eq!(host.read_block(0)?.layer(0)?, b"ab\0\0");
        assert!(!disk.copy_to(&host, &[(0, 0)], &queue, NONE)?.route().is_staged());
        Ok(())
    });
}
