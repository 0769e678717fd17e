//! Every size, count, stride and offset that the driver or the kernel is given, beyond 32 bits.

use crate::prelude::*;

const FOUR_GIB: usize = 1 << 32;
const MARK: [u8; 8] = [1, 2, 3, 4, 5, 6, 7, 8];

#[test]
fn a_layer_of_2_to_the_32_rows_arrives() {
    one_rig(|rig| {
        // Zeroed pages that are never touched cost nothing.
        let mut heap = vec![0_u8; FOUR_GIB + 8192];
        heap[..8].copy_from_slice(&MARK);
        heap[FOUR_GIB + 4096..][..8].fill(9);
        let (mut far, mut gpu) = (rig.device.register(heap)?, rig.device.alloc::<u8>(128)?);
        let apart = Layout::new(&[2, 8], &[(FOUR_GIB + 4096) as isize, 1], 0)?;
        let near = Layout::new(&[2, 8], &[64, 2], 0)?;
        let mut offset = 0;
        rig.each_way(Feature::Copy3dWithAttributes, |way| {
            far.copy_strided_to(&mut gpu, apart, near, &way.queue, NONE)?;
            let found = gpu.to_vec(way.stream)?;
            let found = random::positions(&near).into_iter().map(|at| found[at]);
            assert!(found.eq([MARK, [9; 8]].concat()));

            offset += 8;
            gpu.copy_strided_to(&mut far.view_mut(offset..)?, near, apart, &way.queue, NONE)?;
            assert_eq!(far.as_slice()?[FOUR_GIB + 4096 + offset..][..8], [9; 8]);
            gpu.copy_from_slice(&[0; 128], way.stream).map(drop)
        })
    });
}

/// Copies between two large device buffers, and checks the bytes at each `(from, to)`.
fn check_far(
    rig: &Rig,
    probes: &[(usize, usize)],
    copy: impl Fn(&DeviceBuffer<u8>, &mut DeviceBuffer<u8>, &dyn Queue) -> Result<Route>,
) -> Result<()> {
    const LEN: usize = 5 * FOUR_GIB;
    let (mut source, mut destination) = (rig.device.alloc::<u8>(LEN)?, rig.device.alloc(LEN)?);
    let (stream, mut mark) = (rig.stream()?, 0);
    assert_eq!(destination.view(LEN - 8..)?.to_vec(&stream)?, [0; 8]);
    let (plain, moved) = (stream.clone().with_policy(Policy::Plain), rig.movers()[0].on(&stream)?);
    for queue in [&stream as &dyn Queue, &plain, &moved] {
        for (value, &(from, _)) in (mark + 1..).zip(probes) {
            source.view_mut(from..=from)?.copy_from_slice(&[value], &stream)?;
        }
        let route = copy(&source, &mut destination, queue)?;
        for &(from, to) in probes {
            mark += 1;
            assert_eq!(destination.view(to..=to)?.to_vec(&stream)?, [mark], "{from}, by {route}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU with 40 GiB"]
fn sizes_beyond_4_gib_arrive() {
    const LONG: usize = FOUR_GIB + 4099;
    Rig::gpu().run(|rig| {
        check_far(rig, &[(0, 0), (LONG - 1, LONG - 1)], |from, to, queue| {
            from.view(..LONG)?.copy_to_with(&mut to.view_mut(..LONG)?, &queue, NONE)
        })?;
        // Enough entries for the kernel, the last of them huge.
        check_far(rig, &[(LONG, 9), (2 * LONG - 1, LONG + 8)], |from, to, queue| {
            let mut batch = Batch::new();
            (0..8).try_for_each(|entry| batch.push((0, 8 - entry), (0, entry), 1, NONE))?;
            batch.push((0, LONG), (0, 9), LONG, NONE)?;
            batch.submit(&[from.as_bytes()], &mut [to.as_bytes_mut()], &queue)
        })?;
        for (len, count) in [(LONG, 2), (1 << 30, 9)] {
            check_far(
                rig,
                &[(0, (count - 1) * len), (count * len - 1, len - 1)],
                |from, to, queue| from.copy_blocks_to(to, len, &reversed(count), &queue, NONE),
            )?;
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU with 40 GiB"]
fn boxes_beyond_32_bits_arrive() {
    const G: isize = 1 << 30;
    Rig::gpu().run(|rig| {
        for (shape, far, near) in [
            // The width, the pitch, the height, the rows of a layer, and the rows of a box.
            (&[2, FOUR_GIB + 5][..], &[5 * G, 1][..], &[4 * G + 8, 1][..]),
            (&[3, 8], &[4 * G + 64, 1], &[16, 1]),
            (&[FOUR_GIB + 5], &[2], &[1]),
            (&[2, 2], &[8 * G - 2, 2], &[16, 3]),
            (&[2, 2], &[4 * G, 2], &[16, 4]),
            (&[9, 2], &[2 * G, 2], &[16, 4]),
            (&[17, 2], &[G, 2], &[16, 4]),
        ] {
            let (far, near) = (Layout::new(shape, far, 0)?, Layout::new(shape, near, 0)?);
            let last = |layout: Layout| -> usize {
                layout
                    .shape()
                    .iter()
                    .zip(layout.strides())
                    .map(|(len, stride)| (len - 1) * stride)
                    .sum()
            };
            for (from, to) in [(far, near), (near, far)] {
                check_far(rig, &[(0, 0), (last(from), last(to))], |source, destination, queue| {
                    source.copy_strided_to(destination, from, to, &queue, NONE)
                })?;
            }
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU with 10 GiB free"]
fn a_layout_of_more_than_2_to_the_32_elements_is_transposed() {
    one_rig(|rig| {
        let (stream, [rows, columns]) = (rig.stream()?, [70_001, 65_537]);
        let (packed, period) = (Layout::contiguous(&[columns, rows])?, pattern(1, 8191));
        let (mut source, mut target) =
            (rig.device.alloc(rows * columns)?, rig.device.alloc(rows * columns)?);
        let (mut seed, queue) = (rig.device.alloc(8191)?, rig.movers()[0].on(&stream)?);
        seed.copy_from_slice(&period, &stream)?;
        let repeats = [rows * columns / 8191, 8191];
        let (again, all) = (Layout::new(&repeats, &[0, 1], 0)?, Layout::contiguous(&repeats)?);
        seed.copy_strided_to(&mut source, again, all, &queue, NONE)?;

        let from = Layout::contiguous(&[rows, columns])?.permute(&[1, 0])?.reverse(1)?;
        assert_eq!(source.copy_strided_to(&mut target, from, packed, &queue, NONE)?.calls(), 1);
        for column in [0, 1, 30_677, 61_355, 61_356, columns - 1] {
            let expected = (0..rows).rev().map(|row| match row * columns + column {
                at if at < repeats[0] * 8191 => period[at % 8191],
                _ => 0,
            });
            let found = target.view(column * rows..(column + 1) * rows)?.to_vec(&stream)?;
            assert!(found.into_iter().eq(expected), "column {column}");
        }
        Ok(())
    });
}

#[test]
#[ignore = "needs a GPU with 40 GiB"]
fn sparse_words_are_packed_from_either_side_of_2_to_the_31() {
    const ROWS: usize = 1025;
    Rig::gpu().run(|rig| {
        for pitch in [(1 << 23) - 4, (1 << 23) + 4] {
            let (sparse, packed) = (
                Layout::new(&[ROWS, 4], &[pitch as isize, 1], 0)?,
                Layout::contiguous(&[ROWS, 4])?,
            );
            let (lowest, highest) = (0, (ROWS - 1) * pitch);
            for (from, ends) in
                [(sparse, [lowest, highest]), (sparse.reverse(0)?, [highest, lowest])]
            {
                let probes = [(ends[0], 0), (ends[1], 4 * (ROWS - 1))];
                check_far(rig, &probes, |source, destination, queue| {
                    source.copy_strided_to(destination, from, packed, &queue, NONE)
                })?;
            }
        }
        Ok(())
    });
}

#[test]
fn indices_on_the_device_cannot_name_2_to_the_32_blocks() {
    simulated(Config::default(), |rig, _| {
        let (stream, pairs) = (rig.stream()?, rig.device.alloc(0)?);
        let (far, mut gpu) = (rig.device.register(vec![0_u8; FOUR_GIB + 1])?, rig.device.alloc(1)?);
        let queue = rig.movers()[0].on(&stream)?;
        let mut copy = |blocks| {
            far.view(..blocks)?.copy_indexed_to(&mut gpu, 1, DevicePairs::new(&pairs), &queue)
        };
        assert_error!(copy(FOUR_GIB + 1), Error::TooLarge { what: "blocks", .. });
        copy(FOUR_GIB - 1).map(drop)
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_numa_node_that_lacks_the_memory_is_an_error() {
    one_rig(|rig| {
        assert_error!(
            rig.device.alloc_pinned_large::<u8>(1 << 46, Some(0)),
            Error::NumaNode { node: 0, .. }
        );
        Ok(())
    });
}
