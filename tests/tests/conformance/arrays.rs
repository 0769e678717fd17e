//! CUDA arrays.

use crate::prelude::*;

fn random_boxes_of<T: ArrayElement + PartialEq>(rig: &Rig, full: &[usize]) -> Result<()> {
    const LEN: usize = 20_000;
    let (mut random, whole) = (Rng::with_seed(full.len() as u64), Layout::contiguous(full)?);
    let mut source = rig.device.alloc_pinned::<T>(LEN)?;
    // No float is a NaN.
    let bytes: Vec<_> = pattern(1, LEN * size_of::<T>()).iter().map(|byte| byte & 0x3f).collect();
    bytemuck::cast_slice_mut(source.as_mut_slice()?).copy_from_slice(&bytes);
    let part = |origin: &[usize], shape: &[usize]| {
        (0..full.len()).fold(whole, |layout, axis| {
            layout.slice(axis, origin[axis]..origin[axis] + shape[axis]).unwrap()
        })
    };
    rig.each_way(Feature::Copy3dWithAttributes, |way| {
        let (mut first, mut second) =
            (rig.device.alloc_array::<T>(full)?, rig.device.alloc_array::<T>(full)?);
        assert_eq!(first.shape(), full);
        let mut out = rig.device.alloc::<T>(LEN)?;
        let [mut in_first, mut in_second, mut in_out] = [(); 3].map(|()| vec![T::zeroed(); LEN]);
        for round in 0..9 {
            // The last round reads all of the second array, and so its zeros too.
            let shape: Vec<_> = full
                .iter()
                .map(|&len| if round == 8 { len } else { random.usize(1..=len) })
                .collect();
            let [a, b] = [(); 2].map(|()| {
                Vec::from_iter(
                    full.iter().zip(&shape).map(|(len, part)| random.usize(..=len - part)),
                )
            });
            let [from, to] = [(); 2].map(|()| random::layout(&mut random, &shape, LEN));
            let attributes = random::attributes(&mut random);
            if round < 8 {
                first.copy_from(&source, from, &a, &way.queue, attributes)?;
                random::copy_strided(source.as_slice()?, &mut in_first, &from, &part(&a, &shape));
                first.copy_to_array(&mut second, &b, &a, &shape, &way.queue, attributes)?;
                random::copy_strided(
                    &in_first,
                    &mut in_second,
                    &part(&b, &shape),
                    &part(&a, &shape),
                );
            }
            second.copy_to(&mut out, &b, to, &way.queue, attributes)?;
            random::copy_strided(&in_second, &mut in_out, &part(&b, &shape), &to);
        }
        assert!(out.to_vec(way.stream)? == in_out);
        Ok(())
    })
}

#[test]
fn random_boxes_agree_with_the_reference() {
    each_rig(|rig| {
        random_boxes_of::<u8>(rig, &[300])?;
        random_boxes_of::<[i16; 2]>(rig, &[17, 33])?;
        random_boxes_of::<[f32; 4]>(rig, &[5, 7, 9])
    });
}

#[test]
fn a_box_of_an_array_is_one_operation() {
    simulated(Config::default().log_copies(true), |rig, simulator| {
        let (stream, mut array) = (rig.stream()?, rig.device.alloc_array::<f32>(&[4, 5, 6])?);
        let (source, pitched) = rig.device.alloc_pitched::<f32>(&[4, 5, 6])?;
        simulator.take_copies();
        for layout in [
            pitched,
            pitched.slice(1, 2..3)?,
            pitched.slice(2, 3..4)?,
            Layout::contiguous(&[4, 5, 6])?,
        ] {
            assert_eq!(
                array.copy_from(&source, layout, &[0; 3], &stream, NONE)?.method(),
                Method::WithAttributes
            );
            assert_eq!(simulator.take_copies().len(), 1);
        }
        Ok(())
    });
}

#[test]
fn bad_boxes_are_refused() {
    each_rig(|rig| {
        let (stream, mut gpu) = (rig.stream()?, rig.device.alloc::<u8>(20)?);
        let (mut array, mut other) =
            (rig.device.alloc_array::<u8>(&[4, 6])?, rig.device.alloc_array(&[4, 5])?);
        let (small, whole) = (Layout::contiguous(&[2, 3])?, Layout::contiguous(&[4, 6])?);
        rig.enqueues_nothing(|| {
            assert_error!(
                array.copy_from(&gpu, small, &[1, 4], &stream, NONE),
                Error::OutOfRange { side: Side::Destination, end: 7, len: 6, .. }
            );
            assert_error!(
                array.copy_from(&gpu, whole, &[0, 0], &stream, NONE),
                Error::OutOfRange { side: Side::Source, end: 24, .. }
            );
            assert_error!(
                array.copy_from(&gpu, small, &[0], &stream, NONE),
                Error::CountMismatch { expected: 2, found: 1, .. }
            );
            assert_error!(
                array.copy_to(&mut gpu, &[0, 0], Layout::new(&[2, 3], &[2, 1], 0)?, &stream, NONE),
                Error::Overlap { .. }
            );
            assert_error!(
                array.copy_to_array(&mut other, &[0, 0], &[0, 0], &[4, 6], &stream, NONE),
                Error::OutOfRange { side: Side::Destination, .. }
            );
            assert_eq!(
                array.copy_to_array(&mut other, &[0, 0], &[0, 0], &[0, 5], &stream, NONE)?.method(),
                Method::Nothing
            );
            assert_error!(
                rig.device.alloc_array::<u8>(&[1; 4]),
                Error::Dimensions { found: 4, .. }
            );
            assert_error!(rig.device.alloc_array::<u8>(&[3, 0]), Error::TooSmall { .. });
            Ok(())
        })
    });
}

#[test]
fn an_axis_over_the_devices_limit_is_named() {
    each_rig(|rig| {
        for (shape, expected) in [
            (&[131_073][..], (0, 131_072)),
            (&[70_000, 2], (0, 65_536)),
            (&[2, 2, 20_000], (2, 16_384)),
            // A narrow array may be deeper than a wide one.
            (&[20_000, 2, 8193], (0, 16_384)),
            (&[32_769, 2, 2], (0, 32_768)),
        ] {
            assert_error!(
                rig.enqueues_nothing(|| rig.device.alloc_array::<u8>(shape)),
                Error::ArrayTooLarge { axis, len, limit, .. }
                    if (axis, limit) == expected && len == shape[axis]
            );
        }
        assert_eq!(rig.device.alloc_array::<u8>(&[16_385, 1, 2])?.shape(), [16_385, 1, 2]);
        Ok(())
    });
}
