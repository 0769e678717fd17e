//! How files are read and written: with `O_DIRECT`, in place, and in few calls of the system.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use crate::files::{contents, go_on};
use crate::prelude::*;

pub fn reopen(file: &File, [reads, writes]: [bool; 2], flags: i32) -> File {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    File::options().read(reads).write(writes).custom_flags(flags).open(path).unwrap()
}

/// A counter of this thread's, such as `syscr`.
fn io_counter(name: &str) -> usize {
    let report = fs::read_to_string("/proc/thread-self/io").unwrap();
    report
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")?.parse().ok())
        .unwrap()
}

#[test]
fn a_direct_file_is_read_and_written_at_any_offset_and_length() {
    const LEN: usize = (1 << 20) + 14;
    let old = pattern(1, LEN);
    let ranges = [
        (0, LEN),
        (88, 1 << 19),
        (4096, 8192),
        (4095, 2),
        (8200, 9),
        (LEN - 5000, 5000),
        (0, 4097),
    ];
    one_rig(|rig| {
        rig.each_way(Feature::Baseline, |way| {
            // This leaves the next slot of the staging memory out of step with the pages.
            rig.device.alloc(4)?.copy_from_slice(&[0_u8; 4], &way.queue)?;
            for (kind, (start, len)) in [Kind::Device, Kind::Pinned]
                .into_iter()
                .flat_map(|kind| ranges.map(|range| (kind, range)))
            {
                let (file, mut batch, mut memory) =
                    (file_of(&old), FileBatch::new(), kind.zeroed(&rig.device, len)?);
                let direct = reopen(&file, [true; 2], libc::O_DIRECT);
                batch.push((0, start as u64), (0, 0), len)?;
                batch.read(&[&direct], &mut [memory.view_mut()], &way.queue, go_on)?;
                assert!(
                    memory.read(way.stream)? == old[start..][..len],
                    "{len} bytes from {start}"
                );

                let new = pattern(2, len);
                memory.write(0, &new, way.stream)?;
                batch.write(&[&direct], &[memory.view()], &way.queue, go_on)?;
                assert!(
                    contents(&file) == [&old[..start], &new, &old[start + len..]].concat(),
                    "{len} bytes to {start}"
                );
            }
            Ok(())
        })
    });
}

#[test]
fn neighbours_in_one_page_of_a_direct_file_are_all_written_and_it_grows_no_further() {
    one_rig(|rig| {
        let (bytes, mut batch) = (pattern(1, 600 * 1001), FileBatch::new());
        let source = [on_device(rig, &bytes)?];
        (0..600)
            .map(|index| index * 7 % 600 * 1001)
            .try_for_each(|at| batch.push((0, at as u64), (0, at), 1001))?;
        rig.each_way(Feature::Baseline, |way| {
            let file = file_of(&[]);
            batch.write(
                &[&reopen(&file, [false, true], libc::O_DIRECT)],
                &source,
                &way.queue,
                go_on,
            )?;
            assert!(contents(&file) == bytes);
            Ok(())
        })
    });
}

#[test]
fn a_direct_file_that_shrinks_fails_at_its_new_end() {
    one_rig(|rig| {
        let (file, mut batch, mut gpu) =
            (file_of(&pattern(1, 1 << 20)), FileBatch::new(), [rig.device.alloc::<u8>(1 << 20)?]);
        batch.push((0, 5), (0, 0), 1_000_000)?;
        let result = batch.read(
            &[&reopen(&file, [true, false], libc::O_DIRECT)],
            &mut gpu,
            &rig.stream()?,
            |done| {
                file.set_len(700_001).unwrap();
                go_on(done)
            },
        );
        assert_error!(
            result,
            Error::File { offset: 700_001, ref source, .. } if source.kind() == std::io::ErrorKind::UnexpectedEof
        );
        Ok(())
    });
}

#[test]
fn half_the_columns_of_a_matrix_take_few_reads() {
    simulated(Config::default(), |rig, _| {
        let (bytes, stream, mut batch) =
            (pattern(1, 2 * 1024 * 4096), rig.stream()?, FileBatch::new());
        batch.push_strided((0, 0), (0, 0), Layout::contiguous(&[1024, 4096])?.slice(1, 2048..)?)?;
        let (file, expected) = (
            file_of(&bytes),
            Vec::from_iter(bytes.chunks(8192).flat_map(|row| &row[4096..]).copied()),
        );
        let mover = Mover::new(&rig.device, MoverConfig::new().threads(0))?;
        for (kind, queue) in [
            (Kind::Device, &stream as &dyn Queue),
            (Kind::Pinned, &stream),
            (Kind::Device, &mover.on(&stream)?),
        ] {
            let (mut memory, before) =
                (kind.zeroed(&rig.device, expected.len())?, ["syscr", "rchar"].map(io_counter));
            batch.read(&[&file], &mut [memory.view_mut().cast::<u16>()?], &queue, go_on)?;
            let (reads, read) = (io_counter("syscr") - before[0], io_counter("rchar") - before[1]);
            assert!(
                read / reads >= 32 << 10 && read <= 2 * expected.len(),
                "{reads} reads of {read} bytes"
            );
            assert!(memory.read(&stream)? == expected);
        }
        Ok(())
    });
}

#[test]
fn files_go_straight_to_and_from_pinned_memory_after_its_queued_work() {
    one_rig(|rig| {
        let (bytes, mut batch) = (pattern(1, 3 << 20), FileBatch::new());
        let (file, gpu, other) =
            (file_of(&bytes), on_device(rig, &pattern(2, 3 << 20))?, rig.stream()?);
        batch.push((0, 0), (0, 0), bytes.len())?;
        rig.each_way(Feature::Baseline, |way| {
            let (mut host, output) = ([rig.device.alloc_pinned(bytes.len())?], file_of(&[]));
            rig.stall(&other);
            gpu.copy_to(&mut host[0], &other)?;
            let written = batch.write(&[&output], &host, &way.queue, go_on)?;
            rig.stall(&other);
            gpu.copy_to(&mut host[0], &other)?;
            let read = batch.read(&[&file], &mut host, &way.queue, go_on)?;
            assert!(
                [read, written]
                    .iter()
                    .all(|route| route.method() == Method::File && !route.is_staged())
            );
            assert!(host[0].as_slice()? == bytes && contents(&output) == pattern(2, 3 << 20));
            Ok(())
        })
    });
}

#[test]
fn a_file_that_is_open_the_other_way_is_refused_before_any_is_touched() {
    one_rig(|rig| {
        let (file, mut batch, mut gpu) =
            (file_of(b"abcd"), FileBatch::new(), [on_device(rig, b"wxyz")?]);
        (0..2).try_for_each(|index| batch.push((index, 0), (0, 2 * index), 2))?;
        let [reading, writing] =
            [[true, false], [false, true]].map(|access| reopen(&file_of(b"efgh"), access, 0));
        let stream = rig.stream()?;
        rig.enqueues_nothing(|| {
            assert_error!(
                batch.write(&[&file, &reading], &gpu, &stream, go_on),
                Error::FileAccess { entry: 1, side: Side::Destination, .. }
            );
            assert_error!(
                batch.read(&[&file, &writing], &mut gpu, &stream, go_on),
                Error::FileAccess { entry: 1, side: Side::Source, .. }
            );
        });
        assert_eq!(contents(&file), b"abcd");
        Ok(())
    });
}
