//! Boxes and strided views.

use std::collections::HashMap;

use crate::prelude::*;

fn random_views_of<T: Pod + PartialEq>(rig: &Rig, seed: u64) -> Result<()> {
    const LEN: usize = 30_000;
    let (mut random, stream) = (Rng::with_seed(seed), rig.stream()?);
    let mut values = vec![T::zeroed(); LEN];
    bytemuck::cast_slice_mut(&mut values).copy_from_slice(&pattern(seed, LEN * size_of::<T>()));
    let (mut host, mut gpu) = (rig.device.alloc_pinned::<T>(LEN)?, rig.device.alloc::<T>(LEN)?);
    host.as_mut_slice()?.copy_from_slice(&values);
    gpu.copy_from(&host, &stream)?;
    let (mut host_out, mut gpu_out) =
        (rig.device.alloc_pinned::<T>(LEN)?, rig.device.alloc::<T>(LEN)?);
    let mut expected = [vec![T::zeroed(); LEN], vec![T::zeroed(); LEN]];
    rig.each_way(Feature::Copy3dWithAttributes, |way| {
        for round in 0..24 {
            let source = if round % 3 == 0 { host.view(..)? } else { gpu.view(..)? };
            let to_host = round % 3 == 1;
            let mut destination =
                if to_host { host_out.view_mut(..)? } else { gpu_out.view_mut(..)? };
            let attributes = random::attributes(&mut random);
            // Each pair writes its own third of the destination.
            let pairs: Vec<_> = (0..random.usize(1..=3))
                .map(|third| {
                    let shape = random::shape(&mut random, 1200);
                    let (mut from, to) = (
                        random::layout(&mut random, &shape, LEN),
                        random::layout(&mut random, &shape, LEN / 3),
                    );
                    let signed = |layout: &Layout| {
                        Vec::from_iter(layout.strides().iter().map(|&stride| stride as isize))
                    };
                    if shape.len() > 1 && random.u8(..8) == 0 {
                        from = Layout::new(
                            &shape,
                            &[&[0], &signed(&from)[1..]].concat(),
                            from.offset(),
                        )
                        .unwrap();
                    }
                    (
                        from,
                        Layout::new(&shape, &signed(&to), to.offset() + third * LEN / 3).unwrap(),
                    )
                })
                .collect();
            match pairs[..] {
                [(from, to)] => {
                    source.copy_strided_to(&mut destination, from, to, &way.queue, attributes)?
                }
                _ => source.copy_strided_batch_to(
                    &mut destination,
                    &pairs,
                    &way.queue,
                    attributes,
                )?,
            };
            let expected = &mut expected[usize::from(to_host)];
            pairs.iter().for_each(|(from, to)| random::copy_strided(&values, expected, from, to));
            assert!(destination.to_vec(way.stream)? == *expected, "{pairs:?}");
        }
        Ok(())
    })
}

#[test]
fn random_views_of_bytes_agree_with_the_reference() {
    each_rig(|rig| random_views_of::<u8>(rig, 1));
}

#[test]
fn random_views_of_odd_sized_elements_agree_with_the_reference() {
    each_rig(|rig| random_views_of::<[u16; 3]>(rig, 2));
}

#[test]
fn tall_and_deep_boxes_arrive() {
    each_rig(|rig| {
        let bytes = pattern(3, 1_200_000);
        let (host, mut gpu) = (pinned(rig, &bytes)?, rig.device.alloc(bytes.len())?);
        let tall = Layout::new(&[70_000, 3], &[8, 1], 1)?;
        let deep = Layout::new(&[70_000, 2, 1], &[6, 2, 1], 600_000)?;
        let mut expected = vec![0; bytes.len()];
        for (layout, policy) in [(tall, Policy::Plain), (deep, Policy::Compatible)] {
            let route = host.copy_strided_to(
                &mut gpu,
                layout,
                layout,
                &rig.stream()?.with_policy(policy),
                NONE,
            )?;
            assert_eq!(route.calls(), 1);
            random::copy_strided(&bytes, &mut expected, &layout, &layout);
        }
        assert!(gpu.to_vec(&rig.stream()?)? == expected);
        Ok(())
    });
}

#[test]
fn a_copy_takes_the_fewest_operations() {
    let config = Config::default()
        .log_copies(true)
        .attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_PITCH, 4000);
    simulated(config, |rig, simulator| {
        let (stream, source, mut destination) =
            (rig.stream()?, rig.device.alloc::<u16>(50_000)?, rig.device.alloc(50_000)?);
        let mut operations = |from: Layout, to: Option<Layout>| -> Result<usize> {
            let to = to.unwrap_or(Layout::contiguous(from.shape())?);
            let route = source.copy_strided_to(&mut destination, from, to, &stream, NONE)?;
            let count = simulator.take_copies().len();
            assert_eq!(
                route.method(),
                if count == 1 { Method::WithAttributes } else { Method::Batch }
            );
            Ok(count)
        };
        let (cube, four) = (Layout::contiguous(&[10, 10, 10])?, Layout::contiguous(&[3, 9, 5, 8])?);
        let inner = |layout: Layout| {
            (0..layout.shape().len()).try_fold(layout, |inner, axis| inner.slice(axis, 1..))
        };
        assert_eq!(operations(Layout::contiguous(&[2; 8])?, None)?, 1);
        assert_eq!(operations(inner(cube)?, None)?, 1);
        assert_eq!(operations(cube.index(2, 4)?.slice(1, 1..)?, None)?, 1);
        assert_eq!(operations(four.slice(3, 1..)?, None)?, 1);
        // The order of the axes does not matter, if both sides share it.
        let turned = inner(cube)?.permute(&[2, 0, 1])?;
        assert_eq!(operations(turned, Some(turned))?, 1);
        // The two longest axes go into the box.
        assert_eq!(operations(inner(four)?, None)?, 2);
        assert_eq!(operations(Layout::contiguous(&[4, 30])?.permute(&[1, 0])?, None)?, 4);
        // A layer that is no whole number of rows, a repeated row, and a pitch over the limit.
        assert_eq!(operations(Layout::new(&[3, 7, 2], &[29, 4, 1], 0)?, None)?, 3);
        assert_eq!(operations(Layout::new(&[5, 6], &[0, 1], 0)?, None)?, 5);
        assert_eq!(operations(Layout::new(&[5, 6], &[2000, 1], 0)?, None)?, 1);
        assert_eq!(operations(Layout::new(&[5, 6], &[2001, 1], 0)?, None)?, 5);
        Ok(())
    });
}

#[test]
fn the_overlap_test_agrees_with_brute_force() {
    each_rig(|rig| {
        let (mut random, stream, pool) =
            (Rng::with_seed(4), rig.stream()?, rig.device.alloc::<u16>(600)?);
        rig.device.synchronize()?;
        let (mut accepted, mut refused) = (0, 0);
        for _ in 0..1500 {
            let shared = [
                pick(&mut random, &[20, 36]),
                pick(&mut random, &[4, 6]),
                pick(&mut random, &[1, 1, 2]),
            ];
            let mut layout = |shape: &[usize]| {
                let strides = match random.bool() {
                    true => shared,
                    false => [random.isize(0..30), random.isize(0..9), random.isize(0..4)],
                };
                Layout::new(shape, &strides, random.usize(..150)).unwrap()
            };
            let shapes = [[2, 2, 2], [1, 3, 1], [3, 1, 2], [1, 2, 3]];
            let pairs: Vec<_> = (0..1 + accepted % 3)
                .map(|i| shapes[(refused + i) % 4])
                .map(|tile| (layout(&tile), layout(&tile)))
                .collect();

            let mut writers = HashMap::<usize, Vec<usize>>::new();
            for (entry, (_, to)) in pairs.iter().enumerate() {
                random::positions(to)
                    .into_iter()
                    .for_each(|at| writers.entry(at).or_default().push(entry));
            }
            let read = |entry: usize| {
                random::positions(&pairs[entry].0).into_iter().filter_map(|at| writers.get(&at))
            };
            // SAFETY: the layouts lie in the pool, whose contents do not matter, on one stream.
            let result = unsafe {
                raw::copy_strided(
                    pool.address(),
                    pool.address(),
                    2,
                    &pairs,
                    raw::Direction::UNKNOWN,
                    &stream,
                    NONE,
                )
            };
            match &result {
                Err(Error::Overlap { side: Side::Source, entry, writer, .. }) => {
                    assert!(read(*entry).any(|entries| entries.contains(writer)))
                }
                Err(Error::Overlap { entry, writer, .. }) => {
                    let has_both = |entries: &Vec<usize>| {
                        entries
                            .iter()
                            .enumerate()
                            .any(|(i, a)| a == writer && entries[i + 1..].contains(entry))
                    };
                    assert!(writers.values().any(has_both), "{pairs:?}");
                }
                _ => {
                    assert!(
                        result.is_ok() && writers.values().all(|entries| entries.len() == 1),
                        "{pairs:?}"
                    );
                    assert!(
                        (0..pairs.len()).all(|entry| read(entry).next().is_none()),
                        "{pairs:?}"
                    );
                }
            }
            *if result.is_ok() { &mut accepted } else { &mut refused } += 1;
        }
        assert!(accepted > 200 && refused > 200);
        stream.synchronize()
    });
}

#[test]
fn tiles_of_a_grid_are_told_apart_without_listing_their_rows() {
    simulated(Config::default(), |rig, _| {
        // Listing these rows would be over the limit. The last check is the driver's: no such memory.
        let grid = Layout::contiguous(&[1 << 13, 1 << 14, 64])?;
        let halves = |layout: Layout, axis| {
            [0, 1].map(|half| {
                layout
                    .slice(
                        axis,
                        half * layout.shape()[axis] / 2..(half + 1) * layout.shape()[axis] / 2,
                    )
                    .unwrap()
            })
        };
        let tiles = halves(grid, 0)
            .into_iter()
            .flat_map(|tile| halves(tile, 1))
            .flat_map(|tile| halves(tile, 2));
        let mut pairs: Vec<_> = tiles.map(|tile| (tile, tile)).collect();
        let (stream, small) = (rig.stream()?, rig.device.alloc::<u8>(8)?);
        // SAFETY: the simulator refuses a range that leaves its allocation.
        let copy = |pairs: &[_]| unsafe {
            raw::copy_strided(
                small.address(),
                (1 << 40) + 8,
                1,
                pairs,
                raw::Direction::UNKNOWN,
                &stream,
                NONE,
            )
        };
        assert_error!(
            copy(&pairs),
            Error::CrossesAllocations { side: Side::Source, entry: 0, available: 8, .. }
        );
        pairs.push(pairs[0]);
        assert_error!(copy(&pairs), Error::TooLarge { .. });

        // Nor are the rows of one layout listed if they barely fit, or clearly do not.
        let rows =
            |stride| Layout::new(&[1 << 13; 2], &[stride, 2], 0).map(|layout| [(layout, layout)]);
        assert_error!(copy(&rows((1 << 14) - 1)?), Error::CrossesAllocations { .. });
        assert_error!(copy(&rows(2)?), Error::Overlap { entry: 0, writer: 0, .. });
        Ok(())
    });
}

#[test]
fn a_view_that_cannot_be_copied_says_why() {
    each_rig(|rig| {
        let (stream, host, mut gpu) =
            (rig.stream()?, pinned(rig, &[1; 64])?, rig.device.alloc::<u8>(64)?);
        let packed = Layout::contiguous(&[4, 8])?;
        let mut copy = |from, to| {
            rig.enqueues_nothing(|| {
                host.copy_strided_batch_to(
                    &mut gpu,
                    &[(packed.slice(0, ..0)?, packed.slice(0, ..0)?), (from, to)],
                    &stream,
                    NONE,
                )
            })
        };
        // The driver would take a pitch of 0 as packed.
        for pitch in [0, 7] {
            let error = copy(packed, Layout::new(&[4, 8], &[pitch, 1], 0)?).unwrap_err();
            assert!(
                matches!(error, Error::Overlap { entry: 1, writer: 1, .. })
                    && error.to_string().contains("overlaps itself")
            );
        }
        let past_the_end = Layout::new(&[4, 8], &[8, 1], 33)?;
        assert_error!(
            copy(past_the_end, packed),
            Error::OutOfRange { side: Side::Source, entry: 1, end: 65, len: 64, .. }
        );
        assert_error!(
            copy(packed, past_the_end),
            Error::OutOfRange { side: Side::Destination, .. }
        );
        assert_error!(
            copy(packed, packed.permute(&[1, 0])?),
            Error::ShapeMismatch { entry: 1, .. }
        );
        Ok(())
    });
}

#[test]
fn layouts_slice_like_numpy_and_refuse_nonsense() -> Result<()> {
    let grid = Layout::contiguous(&[4, 5, 6])?;
    let view = grid.slice(1, 1..)?.step_by(1, 3)?.index(0, 2)?.permute(&[1, 0])?;
    assert_eq!(view, Layout::new(&[6, 2], &[1, 18], 66)?);
    assert_eq!(grid.step_by(0, usize::MAX)?.shape(), [1, 5, 6]);
    assert_eq!(Layout::new(&[1, 2], &[-9, 1], 0)?.shape(), [1, 2]);
    assert_error!(
        Layout::new(&[2, 2], &[2, -1], 1),
        Error::NegativeStride { axis: 1, stride: -1, .. }
    );
    assert_error!(
        Layout::new(&[2], &[1, 1], 0),
        Error::CountMismatch { expected: 1, found: 2, .. }
    );
    assert_error!(Layout::new(&[3, 2], &[isize::MAX, 2], 0), Error::SizeOverflow { .. });
    assert_error!(Layout::contiguous(&[1; 33]), Error::Dimensions { found: 33, max: 32, .. });
    assert_error!(grid.slice(3, ..), Error::BadAxis { axis: 3, dimensions: 3, .. });
    assert_error!(grid.index(0, 4), Error::InvalidRange { len: 4, .. });
    assert_error!(grid.step_by(0, 0), Error::TooSmall { .. });
    assert_error!(grid.permute(&[0, 1, 1]), Error::BadAxis { axis: 1, .. });
    assert_error!(grid.permute(&[0, 1]), Error::CountMismatch { .. });
    Ok(())
}

#[test]
fn an_axis_of_one_may_have_any_stride() {
    each_rig(|rig| {
        let (stream, mut host, mut gpu) =
            (rig.stream()?, rig.device.alloc_pinned(2)?, rig.device.alloc(2)?);
        host.as_mut_slice()?.copy_from_slice(&[1_u32, 2]);
        let row = Layout::new(&[1, 2], &[isize::MAX, 1], 0)?;
        host.copy_strided_to(&mut gpu, row, row, &stream, NONE)?;
        assert_eq!(gpu.to_vec(&stream)?, [1, 2]);
        Ok(())
    });
}

#[test]
fn tiles_in_any_arrangement_are_told_apart_without_listing_their_rows() {
    const H: usize = 5_000_000;
    let staggered = [(0..H, 2..4), (1..2 * H, 0..1), (H..2 * H, 1..3)];
    // No straight cut separates these.
    let pinwheel = [(0..H, 0..4), (0..2 * H, 4..6), (2 * H..3 * H, 2..6), (H..3 * H, 0..2)];
    simulated(Config::default(), |rig, _| {
        let (stream, small) = (rig.stream()?, rig.device.alloc::<u8>(8)?);
        for (tiles, scale) in [(&staggered[..], 1), (&staggered, 4), (&pinwheel, 1)] {
            let grid = Layout::contiguous(&[3 * H * scale, 8])?;
            let mut pairs = Vec::new();
            for (rows, columns) in tiles {
                let tile = grid.slice(0, rows.start * scale..rows.end * scale)?;
                pairs.push(tile.slice(1, columns.clone()).map(|tile| (tile, tile))?);
            }
            let (src, any) = (small.address(), raw::Direction::UNKNOWN);
            // The last check is the driver's: there is no such memory.
            assert_error!(
                // SAFETY: the simulator refuses a range that leaves its allocation.
                unsafe { raw::copy_strided(src, 1 << 40, 1, &pairs, any, &stream, NONE) },
                Error::CrossesAllocations { .. }
            );
        }
        Ok(())
    });
}
