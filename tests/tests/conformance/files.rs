//! Copies between files and buffers.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;

use cuda_attr::sys::CUresult;

use crate::prelude::*;

/// The entries of a faulty copy, which are longer than any chunk of it.
const ENTRIES: usize = 9;
const LEN: usize = 300_001;
/// `pattern` has no such byte.
const OLD: u8 = 0;

pub fn go_on(_: u64) -> ControlFlow<()> {
    Continue(())
}

pub fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

/// Entry `odd` is of file 1, and the others of file 0, each at the same place in its file and buffer.
fn in_order(odd: usize) -> Result<FileBatch> {
    let mut batch = FileBatch::new();
    for entry in 0..ENTRIES {
        batch.push((usize::from(entry == odd), (entry * LEN) as u64), (0, entry * LEN), LEN)?;
    }
    Ok(batch)
}

fn assert_complete_before(entry: usize, found: &[u8], new: &[u8]) {
    assert!(found[..entry * LEN] == new[..entry * LEN], "an entry before {entry} is incomplete");
    assert!(
        found.iter().zip(new).all(|(found, new)| [OLD, *new].contains(found)),
        "a byte is stale"
    );
}

#[test]
fn random_ranges_and_layouts_are_read_and_written_back() {
    let (bytes, mut random) = ([1, 2].map(|seed| pattern(seed, 1 << 20)), Rng::with_seed(1));
    let files = bytes.each_ref().map(|contents| file_of(contents));
    one_rig(|rig| {
        rig.each_way(Feature::Baseline, |way| {
            for kind in [Kind::Device, Kind::Device, Kind::Pinned, Kind::Managed] {
                let (mut batch, mut expected) = (FileBatch::new(), vec![vec![OLD; 3], vec![]]);
                let mut written = [vec![OLD; 1 << 20], vec![OLD; 1 << 20]];
                let mut offset = random.usize(..9);
                while offset < 700_000 {
                    let (file, buffer, room) =
                        (random.usize(..2), random.usize(..2), random.usize(1..340_000));
                    let shape = match random.u8(..3) {
                        0 => vec![random.usize(..=room)],
                        1 => vec![(room / 40).min(600), pick(&mut random, &[1, 3, 17])],
                        _ => random::shape(&mut random, room.min(2000)),
                    };
                    let layout = match shape.contains(&0) || shape.len() == 1 {
                        true => Layout::contiguous(&shape)?,
                        false => random::layout(&mut random, &shape, room),
                    };
                    batch.push_strided(
                        (file, offset as u64),
                        (buffer, expected[buffer].len()),
                        layout,
                    )?;
                    for at in
                        random::positions(&layout).into_iter().map(|position| offset + position)
                    {
                        expected[buffer].push(bytes[file][at]);
                        written[file][at] = bytes[file][at];
                    }
                    offset += room;
                }
                let mut owners =
                    [0, 1].map(|index| kind.zeroed(&rig.device, expected[index].len()).unwrap());
                let mut buffers = owners.each_mut().map(|buffer| buffer.view_mut());
                let mut reports = vec![0];
                rig.stall(way.stream);
                batch.read(&files.each_ref(), &mut buffers, &way.queue, |done| {
                    reports.push(done as usize);
                    Continue(())
                })?;
                assert!(reports.is_sorted_by(|a, b| a < b));
                assert_eq!(reports.last(), Some(&(expected[0].len() + expected[1].len() - 3)));
                for (buffer, expected) in buffers.iter().zip(&expected) {
                    assert!(buffer.to_vec(way.stream)? == *expected, "{batch:?}");
                }
                let outputs = [(); 2].map(|()| file_of(&vec![OLD; 1 << 20]));
                batch.write(&outputs.each_ref(), &buffers, &way.queue, go_on)?;
                assert!(outputs.each_ref().map(contents) == written, "{batch:?}");
            }
            Ok(())
        })
    });
}

#[test]
fn a_write_sees_queued_work_and_grows_its_file() {
    each_rig(|rig| {
        rig.each_way(Feature::Baseline, |way| {
            let (other, file, mut batch) = (rig.stream()?, file_of(b"abc"), FileBatch::new());
            let (host, mut gpu) =
                (pinned(rig, &pattern(1, 4000))?, [rig.device.alloc::<u8>(4000)?]);
            rig.stall(&other);
            gpu[0].copy_from(&host, &other)?;
            batch.push((0, 3), (0, 1), 999)?;
            batch.write(&[&file], &[gpu[0].as_bytes().cast::<u32>()?], &way.queue, go_on)?;
            assert!(contents(&file) == [b"abc", &pattern(1, 4000)[4..]].concat());
            Ok(())
        })
    });
}

#[test]
fn bad_entries_are_refused_before_anything_is_enqueued() {
    one_rig(|rig| {
        let (stream, named) = (rig.stream()?, tempfile::NamedTempFile::new().unwrap());
        let (file, mut gpu) = (file_of(&[1; 64]), [rig.device.alloc::<u32>(16)?]);
        let appending = File::options().append(true).open(named.path()).unwrap();
        let after_a_good_one = |file, buffer, len| {
            let mut batch = FileBatch::new();
            batch
                .push((0, 0), (0, 0), 2)
                .and_then(|()| batch.push(file, buffer, len))
                .map(|()| batch)
        };
        rig.enqueues_nothing(|| {
            let mut read = |at, to, len| {
                after_a_good_one(at, to, len)?.read(&[&file], &mut gpu, &stream, go_on)
            };
            assert_error!(
                read((0, 57), (0, 2), 2),
                Error::PastEndOfFile { entry: 1, end: 65, len: 64, .. }
            );
            assert_error!(
                read((0, u64::MAX), (0, 2), 2),
                Error::PastEndOfFile { end: u64::MAX, .. }
            );
            assert_error!(read((0, 0), (0, 0), usize::MAX), Error::PastEndOfFile { .. });
            assert_error!(
                read((1, 0), (0, 2), 2),
                Error::NoSuchFile { entry: 1, file: 1, files: 1, .. }
            );
            assert_error!(
                read((0, 0), (1, 2), 2),
                Error::NoSuchBuffer { side: Side::Destination, entry: 1, buffer: 1, .. }
            );
            assert_error!(
                read((0, 0), (0, 15), 2),
                Error::OutOfRange { entry: 1, end: 17, len: 16, .. }
            );
            assert_error!(read((0, 0), (0, usize::MAX), 2), Error::SizeOverflow { .. });
            assert_error!(read((0, 8), (0, 1), 2), Error::Overlap { entry: 1, writer: 0, .. });
            let write = |at| {
                after_a_good_one(at, (0, 2), 2)?.write(&[&file, &appending], &gpu, &stream, go_on)
            };
            assert_error!(write((0, 7)), Error::Overlap { entry: 1, writer: 0, .. });
            assert_error!(write((1, 0)), Error::AppendingFile { entry: 1, .. });
            assert_error!(write((0, 1 << 48)), Error::PastEndOfFile { entry: 1, .. });
            let mut from_the_last_of_many = FileBatch::new();
            from_the_last_of_many.push((1 << 16, 1 << 48), (0, 0), 1).unwrap();
            assert_error!(
                from_the_last_of_many.write(&vec![&file; (1 << 16) + 1], &gpu, &stream, go_on),
                Error::PastEndOfFile { .. }
            );
            assert_eq!(
                FileBatch::new().read(&[], &mut gpu, &stream, go_on).map(|route| route.calls()),
                Ok(0)
            );
        });
        assert_eq!((contents(&file), fs::read(named.path()).unwrap()), (vec![1; 64], vec![]));
        Ok(())
    });
}

#[test]
fn a_file_that_fails_names_the_entry_and_leaves_no_stale_byte() {
    let (new, (reader, writer)) = (pattern(1, ENTRIES * LEN), io::pipe().unwrap());
    let [reader, writer] = [OwnedFd::from(reader), OwnedFd::from(writer)].map(File::from);
    let open = |path| File::options().read(true).write(true).open(path).unwrap();
    let (good, empty, full) = (file_of(&new), open("/dev/null"), open("/dev/full"));
    one_rig(|rig| {
        let source = [on_device(rig, &new)?];
        rig.each_way(Feature::Baseline, |way| {
            for bad in [0, ENTRIES / 2, ENTRIES - 1] {
                let check = |result: Result<Route>, cause| {
                    assert_error!(result, Error::File { entry, offset, ref source, .. }
                        if (entry, offset, source.kind()) == (bad, (bad * LEN) as u64, cause));
                };
                for (file, cause) in
                    [(&empty, ErrorKind::UnexpectedEof), (&reader, ErrorKind::NotSeekable)]
                {
                    let mut gpu = [rig.device.alloc::<u8>(new.len())?];
                    // This leaves other bytes in the slots.
                    rig.device
                        .alloc(new.len())?
                        .copy_from_slice(&pattern(2, new.len()), &way.queue)?;
                    check(in_order(bad)?.read(&[&good, file], &mut gpu, &way.queue, go_on), cause);
                    assert_complete_before(bad, &gpu[0].to_vec(way.stream)?, &new);
                }
                for (file, cause) in
                    [(&full, ErrorKind::StorageFull), (&writer, ErrorKind::NotSeekable)]
                {
                    let output = file_of(&vec![OLD; new.len()]);
                    check(
                        in_order(bad)?.write(&[&output, file], &source, &way.queue, go_on),
                        cause,
                    );
                    assert_complete_before(bad, &contents(&output), &new);
                }
            }
            Ok(())
        })
    });
}

#[test]
fn a_strided_range_that_fails_leaves_no_stale_byte() {
    let empty = File::open("/dev/null").unwrap();
    one_rig(|rig| {
        rig.each_way(Feature::Baseline, |way| {
            let layouts = [([300, 1000], [2000, 1]), ([500, 600], [1, 500])];
            for (shape, strides) in layouts {
                let (mut batch, mut gpu) = (FileBatch::new(), [rig.device.alloc::<u8>(LEN)?]);
                batch.push_strided((0, 0), (0, 0), Layout::new(&shape, &strides, 0)?)?;
                // This leaves other bytes in the slots.
                rig.device.alloc(LEN)?.copy_from_slice(&pattern(2, LEN), &way.queue)?;
                let result = batch.read(&[&empty], &mut gpu, &way.queue, go_on);
                assert_error!(result, Error::File { entry: 0, ref source, .. }
                    if source.kind() == ErrorKind::UnexpectedEof);
                assert!(
                    gpu[0].to_vec(way.stream)?.iter().all(|&byte| byte == OLD),
                    "a byte is stale"
                );
            }
            Ok(())
        })
    });
}

#[test]
fn progress_is_reported_every_2_mib_though_chunks_are_larger() {
    one_rig(|rig| {
        let (stream, len) = (rig.stream()?, (40 << 20) + 5);
        let (file, mut gpu) = (tempfile::tempfile().unwrap(), [rig.device.alloc::<u8>(len)?]);
        file.set_len(len as u64).unwrap();
        let (mut batch, mut reports) = (FileBatch::new(), vec![0]);
        batch.push((0, 0), (0, 0), len)?;
        batch.read(&[&file], &mut gpu, &rig.movers()[0].on(&stream)?, |done| {
            reports.push(done);
            Continue(())
        })?;
        assert!(reports.windows(2).all(|pair| pair[1] - pair[0] <= 2 << 20), "{reports:?}");
        assert_eq!(reports.last(), Some(&(len as u64)));
        Ok(())
    });
}

#[test]
fn a_file_that_shrinks_fails_at_its_new_end() {
    one_rig(|rig| {
        // Chunks are of 32 KiB, and the workers are at most four of them ahead.
        let (stream, new) = (rig.stream()?, pattern(1, ENTRIES * LEN));
        for (mover, end) in rig.movers()[1..]
            .iter()
            .flat_map(|queue| [200_000, 4 * LEN + 77, new.len() - 1].map(|end| (queue, end)))
        {
            let (file, mut gpu) = (file_of(&new), [rig.device.alloc::<u8>(new.len())?]);
            let result = in_order(ENTRIES)?.read(&[&file], &mut gpu, &mover.on(&stream)?, |_| {
                file.set_len(end as u64).unwrap();
                Continue(())
            });
            assert_error!(result, Error::File { entry, offset, ref source, .. }
                if (entry, offset, source.kind()) == (end / LEN, end as u64, ErrorKind::UnexpectedEof));
            assert_complete_before(end / LEN, &gpu[0].to_vec(&stream)?, &new);
        }
        Ok(())
    });
}

#[test]
fn the_caller_can_stop_a_copy_or_panic_in_it() {
    let new = pattern(1, ENTRIES * LEN);
    let file = file_of(&new);
    one_rig(|rig| {
        let (batch, source) = (in_order(ENTRIES)?, [on_device(rig, &new)?]);
        rig.each_way(Feature::Baseline, |way| {
            for limit in [0, 4 * LEN, 7 * LEN] {
                let stop = |done| if done > limit as u64 { Break(()) } else { Continue(()) };
                let (output, mut gpu) =
                    (file_of(&vec![OLD; new.len()]), rig.device.alloc::<u8>(new.len())?);
                let read = batch.read(&[&file], slice::from_mut(&mut gpu), &way.queue, stop);
                let written = batch.write(&[&output], &source, &way.queue, stop);
                for (result, found) in
                    [(read, gpu.to_vec(way.stream)?), (written, contents(&output))]
                {
                    let Err(Error::Stopped { entry, .. }) = result else { panic!("{result:?}") };
                    assert!((limit / LEN..limit / LEN + 2).contains(&entry), "{entry}");
                    assert_complete_before(entry, &found, &new);
                }
            }
            let mut gpu = [rig.device.alloc::<u8>(new.len())?];
            assert!(
                batch
                    .read(&[&file], &mut gpu, &way.queue, |done| match done == new.len() as u64 {
                        true => Break(()),
                        false => Continue(()),
                    })
                    .is_ok()
            );

            // The buffer must know of the chunk that is still queued, or another stream would pass it.
            let mut gpu = [rig.device.alloc::<u8>(new.len())?];
            rig.stall(way.stream);
            let panics = |_| std::panic::resume_unwind(Box::new(7));
            let caught = catch_unwind(AssertUnwindSafe(|| {
                batch.read(&[&file], &mut gpu, &way.queue, panics)
            }));
            assert_eq!(caught.unwrap_err().downcast_ref(), Some(&7));
            assert_eq!(gpu[0].view(..4096)?.to_vec(&rig.stream()?)?, new[..4096]);
            Ok(())
        })
    });
}

#[test]
fn with_no_pinned_memory_a_file_goes_through_the_heap() {
    extern "C" fn fail(_: *mut *mut std::ffi::c_void, _: usize, _: u32) -> CUresult {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY
    }
    one_rig(|rig| {
        let mut functions = rig.driver.functions().clone();
        functions.cuMemHostAlloc = Some(fail);
        // SAFETY: these are the driver's own functions, and one that does nothing.
        let device = unsafe { Driver::from_functions(functions) }?.device(0)?;
        let (stream, new, output) = (device.new_stream()?, pattern(1, ENTRIES * LEN), file_of(&[]));
        let (file, mut gpu) = (file_of(&new), [device.alloc::<u8>(new.len())?]);
        let mover = Mover::new(&device, MoverConfig::new())?;
        let queue = mover.on(&stream)?;
        let empty = File::open("/dev/null").unwrap();
        assert_error!(
            in_order(4)?.read(&[&file, &empty], &mut gpu, &queue, go_on),
            Error::File { entry: 4, .. }
        );
        assert_complete_before(4, &gpu[0].to_vec(&stream)?, &new);
        let full = File::options().write(true).open("/dev/full").unwrap();
        assert_error!(
            in_order(4)?.write(&[&output, &full], &gpu, &queue, go_on),
            Error::File { entry: 4, .. }
        );

        assert!(!in_order(ENTRIES)?.read(&[&file], &mut gpu, &queue, go_on)?.is_staged());
        in_order(ENTRIES)?.write(&[&output], &gpu, &queue, go_on)?;
        assert!(contents(&output) == new);

        let (mut columns, every_third) = (FileBatch::new(), Layout::new(&[900], &[3], 1)?);
        columns.push_strided((0, 0), (0, 0), every_third)?;
        columns.read(&[&file], &mut gpu, &queue, go_on)?;
        assert!(gpu[0].view(..900)?.to_vec(&stream)?.iter().eq(new[1..2700].iter().step_by(3)));
        Ok(())
    });
}
