//! Copies that convert numbers, against a reference.

use bytemuck::{cast_slice, pod_collect_to_vec};
use cuda_attr::NumberType::{Bf16, F16, F32, F64, U8};
use cuda_attr_tests::graph::Graph;
use cuda_attr_tests::numbers::{conversions, convert, first_difference, magnitude};
use cuda_attr_tests::with_types;
use half::{bf16, f16};

use crate::files::go_on;
use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Device,
    Pinned,
    Slice,
}

const PLACES: [Place; 3] = [Place::Device, Place::Pinned, Place::Slice];

/// Puts the source and the destination's old numbers in their places, runs `copy`, and returns the new ones.
fn convert_between<F: Number, T: Number>(
    stream: &Stream,
    [from, to]: [Place; 2],
    (source, before): (&[F], &[T]),
    copy: impl FnOnce(View<'_, T>, &mut ViewMut<'_, T>) -> Result<Route>,
) -> Result<(Vec<T>, Route)> {
    let kind = |place| if place == Place::Device { Kind::Device } else { Kind::Pinned };
    let (read, mut written) = (
        kind(from).filled(stream, cast_slice(source))?,
        kind(to).filled(stream, cast_slice(before))?,
    );
    let mut found = before.to_vec();
    let route = stream.scope(|scope| {
        let (lent, mut lent_mut) = (scope.lend(source)?, scope.lend_mut(&mut found)?);
        let source = if from == Place::Slice { lent.view(..)? } else { read.view().cast()? };
        let mut destination =
            if to == Place::Slice { lent_mut.view_mut(..)? } else { written.view_mut().cast()? };
        copy(source.converted()?, &mut destination)
    })?;
    Ok((if to == Place::Slice { found } else { pod_collect_to_vec(&written.read(stream)?) }, route))
}

#[track_caller]
fn assert_same<T: Number>(found: &[T], expected: &[T], what: impl std::fmt::Debug) {
    let difference = first_difference(T::TYPE, cast_slice(found), cast_slice(expected));
    assert_eq!(difference, None, "to {}: {what:?}", T::TYPE);
}

fn converted<F: Number, T: Number>(source: &[F]) -> Vec<T> {
    pod_collect_to_vec(&convert((F::TYPE, T::TYPE), cast_slice(source)))
}

/// Every value of a narrow type. Of a wide one: the edges, the ties of `to` with their neighbours, and a sample.
fn hard_values(from: NumberType, to: NumberType) -> Vec<u8> {
    let (mut random, step) = (Rng::with_seed(1), if on_gpu() { 1 } else { 13 });
    let (infinity, step) = match to {
        F16 => (0x7c00, step),
        Bf16 => (0x7f80, step),
        _ => (0x7f80_0000, step * 65_521),
    };
    let below = (0..infinity).step_by(step).chain(1..9).chain(infinity - 4..infinity);
    let ties = below.map(|bits| f64::midpoint(magnitude(to, bits), magnitude(to, bits + 1)));
    let edges = [0.0, f64::INFINITY, f64::NAN, f64::MAX, f32::MAX.into(), 1e-45, 1e-300, 5e-324];
    let values = Vec::from_iter(ties.chain(edges).flat_map(|value| [value, -value]));
    let sample = if on_gpu() { 1 << 18 } else { 1 << 12 };
    match from {
        U8 => (0..=u8::MAX).collect(),
        F32 => {
            let near = values
                .iter()
                .map(|&value| value as f32)
                .flat_map(|value| [value.next_down(), value, value.next_up()]);
            let odd_nans = [0x7f80_0001, 0xffff_ffff];
            let bits =
                near.map(f32::to_bits).chain(odd_nans).chain((0..sample).map(|_| random.u32(..)));
            bits.flat_map(u32::to_le_bytes).collect()
        }
        F64 => {
            let near = values.iter().flat_map(|value| [value.next_down(), *value, value.next_up()]);
            let mut in_range = || (random.f64() - 0.5) * 2_f64.powi(random.i32(-150..130));
            let odd_nan = f64::from_bits(0x7ff0_0000_0000_0001);
            near.chain([odd_nan])
                .chain((0..sample).map(|_| in_range()))
                .flat_map(f64::to_le_bytes)
                .collect()
        }
        _ => (0..=u16::MAX).flat_map(u16::to_le_bytes).collect(),
    }
}

fn round_hard_values<F: Number, T: Number>(rig: &Rig) -> Result<()> {
    let source: Vec<F> = pod_collect_to_vec(&hard_values(F::TYPE, T::TYPE));
    let (expected, stream) = (converted::<F, T>(&source), rig.stream()?);
    let (zeros, queue) = (vec![T::zeroed(); source.len()], rig.movers()[0].on(&stream)?);
    // The kernel converts the first, and the host the second.
    for places in [[Place::Device; 2], [Place::Slice; 2]] {
        let (found, _) = convert_between(&stream, places, (&source, &zeros), |from, to| {
            from.copy_to(to, &queue)
        })?;
        assert_same(&found, &expected, (F::TYPE, places));
    }
    Ok(())
}

#[test]
fn every_narrow_value_and_the_ties_of_the_wide_ones_are_rounded_once_to_even() {
    one_rig(|rig| conversions().try_for_each(|pair| with_types!(pair, round_hard_values(rig))));
}

#[test]
fn the_reference_knows_some_values_by_heart() {
    let to_f16 = |value: f64| converted::<f64, f16>(&[value])[0].to_bits();
    let values = [1.0, -0.0, 65_504.0, 65_519.9, 65_520.0, 2049.0, 2051.0, 2_049.000_000_1, 3e-8];
    assert_eq!(
        values.map(to_f16),
        [0x3c00, 0x8000, 0x7bff, 0x7bff, 0x7c00, 0x6800, 0x6802, 0x6801, 1]
    );
    assert_eq!(converted::<u8, bf16>(&[255])[0].to_bits(), 0x437f);
    assert_eq!(converted::<f16, f32>(&[f16::from_bits(1)]), [5.960_464_5e-8]);
}

fn convert_layouts<F: Number, T: Number>(rig: &Rig, random: &mut Rng) -> Result<()> {
    const LEN: usize = 12_000;
    let (stream, source) =
        (rig.stream()?, pod_collect_to_vec::<u8, F>(&pattern(1, LEN * size_of::<F>())));
    let (all, before) = (
        converted::<F, T>(&source),
        pod_collect_to_vec::<u8, T>(&pattern(2, LEN * size_of::<T>())),
    );
    for places in PLACES.into_iter().flat_map(|from| PLACES.map(|to| [from, to])) {
        let shapes = [random::shape(random, 3000), vec![67, 70], vec![2, 700, 3], vec![5, 1001]];
        let shape = &shapes[random.usize(..shapes.len())];
        let [from, mut to] = [(); 2].map(|()| random::layout(random, shape, LEN));
        if random.bool() {
            let reversed = Vec::from_iter(shape.iter().rev().copied());
            to = Layout::contiguous(&reversed)?.permute(&Vec::from_iter((0..shape.len()).rev()))?;
        }
        let movers = if places.contains(&Place::Slice) { 3 } else { 2 };
        let (queue, mut expected) =
            (rig.movers()[random.usize(..movers)].on(&stream)?, before.clone());
        let (found, route) =
            convert_between(&stream, places, (&source, &before), |source, destination| {
                source.copy_strided_to(destination, from, to, &queue, NONE)
            })?;
        random::copy_strided(&all, &mut expected, &from, &to);
        assert_same(&found, &expected, (F::TYPE, places, route, from, to));
        assert_eq!(route.bytes(), shape.iter().product::<usize>() * size_of::<F>());
    }
    Ok(())
}

#[test]
fn random_layouts_convert_between_all_places() {
    both_kernels(|rig| {
        let mut random = Rng::with_seed(2);
        let pairs = conversions().cycle().take(if on_gpu() { 120 } else { 24 });
        { pairs }.try_for_each(|pair| with_types!(pair, convert_layouts(rig, &mut random)))
    });
}

#[test]
fn a_long_run_converts_from_and_to_any_number() {
    both_kernels(|rig| {
        const LEN: usize = 10_000;
        let (stream, source, before) = (rig.stream()?, counting(LEN + 1), [f16::NEG_ONE; LEN + 1]);
        let queue = rig.movers()[0].on(&stream)?;
        for [from, to] in [[0, 0], [1, 0], [0, 1]] {
            let (found, _) = convert_between(
                &stream,
                [Place::Device; 2],
                (&source, &before),
                |source, destination| {
                    source
                        .view(from..from + LEN)?
                        .copy_to(&mut destination.view_mut(to..to + LEN)?, &queue)
                },
            )?;
            let mut expected = before;
            expected[to..][..LEN].copy_from_slice(&converted(&source[from..][..LEN]));
            assert_same(&found, &expected, (from, to));
        }
        Ok(())
    });
}

fn counting(len: usize) -> Vec<f32> {
    (0..len).map(|index| index as f32 / 3.0).collect()
}

#[test]
fn blocks_batches_and_plans_convert_on_every_driver() {
    each_rig(|rig| {
        let (stream, source, before) = (rig.stream()?, counting(300 * 7), vec![f16::ONE; 300 * 7]);
        let expected =
            Vec::from_iter(converted::<f32, f16>(&source).chunks(7).rev().flatten().copied());
        let (pairs, mut batch) = (reversed(300), Batch::new());
        pairs.iter().try_for_each(|&(from, to)| batch.push((0, 7 * from), (0, 7 * to), 7, ANY))?;
        for (way, places) in
            PLACES.into_iter().flat_map(|from| PLACES.map(|to| [from, to])).enumerate()
        {
            let queue = rig.movers()[way % 2].on(&stream)?;
            let (found, _) = convert_between(&stream, places, (&source, &before), |from, to| {
                let all = std::slice::from_mut(to);
                match way % 4 {
                    0 => from.copy_blocks_to(&mut all[0], 7, &pairs, &queue, NONE),
                    1 => batch.submit(&[from], all, &queue),
                    2 => Plan::blocks(&from, &all[0], 7, &pairs, &queue, NONE)?.submit(
                        &[from],
                        all,
                        &queue,
                    ),
                    _ => {
                        Plan::batch(&mut batch, &[from], all, &queue)?.submit(&[from], all, &queue)
                    }
                }
            })?;
            assert_same(&found, &expected, places);
        }
        Ok(())
    });
}

#[test]
fn a_part_of_a_converted_view_counts_its_numbers_and_long_runs_take_the_ring() {
    one_rig(|rig| {
        let (stream, source) = (rig.stream()?, counting(100_000));
        let (queue, mut gpu) = (rig.movers()[0].on(&stream)?, rig.device.alloc::<bf16>(99_997)?);
        let host = pinned(rig, cast_slice(&source))?.cast::<f32>()?;
        let view = host.converted::<bf16>()?;
        assert_eq!((view.len(), view.view(3..)?.as_bytes().len()), (100_000, 4 * 99_997));
        assert_eq!(view.view(3..)?.copy_to(&mut gpu, &queue)?.method(), Method::Ring);
        assert_same(&gpu.to_vec(&stream)?, &converted(&source[3..]), "up");
        let mut wide = rig.device.alloc_pinned::<f32>(99_997)?;
        assert_eq!(gpu.converted()?.copy_to(&mut wide, &queue)?.method(), Method::Ring);
        assert_same(wide.as_slice()?, &converted::<bf16, f32>(&converted(&source[3..])), "down");
        Ok(())
    });
}

#[test]
fn the_narrower_type_of_a_slice_crosses_the_link() {
    simulated(Config::default().log_copies(true), |rig, simulator| {
        let (stream, len) = (rig.stream()?, 1000);
        let queue = rig.movers()[0].on(&stream)?;
        let (mut narrow, mut wide) = (rig.device.alloc::<f16>(len)?, rig.device.alloc::<f32>(len)?);
        let by_engines = || simulator.take_copies().iter().map(|copy| copy.bytes).sum::<usize>();
        rig.device.wrap_slice(&counting(len))?.converted()?.copy_to(&mut narrow, &queue)?;
        assert_eq!(by_engines(), 2 * len);
        narrow.converted::<f32>()?.to_vec(&queue)?;
        assert_eq!(by_engines(), 2 * len);
        // Here the kernel reads or writes the narrow numbers in the staging slot.
        let route =
            rig.device.wrap_slice(&vec![f16::ONE; len])?.converted()?.copy_to(&mut wide, &queue)?;
        assert_eq!(wide.converted::<f16>()?.to_vec(&queue)?, vec![f16::ONE; len]);
        assert_eq!((route.method(), by_engines()), (Method::Kernel, 0));
        Ok(())
    });
}

#[test]
fn a_kernel_narrows_what_is_read_from_a_file() {
    one_rig(|rig| {
        let (stream, wide) = (rig.stream()?, counting(1000));
        let (file, mut narrow) =
            (file_of(bytemuck::cast_slice(&wide)), [rig.device.alloc::<f16>(1000)?]);
        let mut batch = FileBatch::new().converted(F32, F16)?;
        batch.push((0, 0), (0, 0), 1000)?;
        let route = batch.read(&[&file], &mut narrow, &rig.movers()[0].on(&stream)?, go_on)?;
        assert_eq!(route.method(), Method::Kernel);
        assert_eq!(narrow[0].to_vec(&stream)?, converted(&wide));
        Ok(())
    });
}

#[test]
fn slices_convert_while_another_stream_holds_all_the_movers_pinned_memory() {
    one_rig(|rig| {
        let config = MoverConfig::new().pinned_bytes(64 << 10).staging_min_bytes(0);
        let (mover, stream) = (Mover::new(&rig.device, config)?, rig.stream()?);
        let source = counting(10_000);
        let (mut narrow, mut wide) =
            (rig.device.alloc::<f16>(10_000)?, rig.device.alloc::<f32>(10_000)?);

        let (queue, mut holders) = (mover.on(&stream)?, Vec::new());
        for bytes in [48 << 10, 8 << 10, 8 << 10] {
            let (mut gpu, gate) = (on_device(rig, &vec![0; bytes])?, rig.gate(&rig.stream()?)?);
            gpu.copy_from_slice(&vec![1; bytes], &mover.on(&gate.stream)?)?;
            holders.push((gate, gpu));
        }
        let expected = converted::<f32, f16>(&source);
        rig.device.wrap_slice(&source)?.converted()?.copy_to(&mut narrow, &queue)?;
        rig.device.wrap_slice(&expected)?.converted()?.copy_to(&mut wide, &queue)?;
        assert_same(&wide.converted()?.to_vec(&queue)?, &expected, "by the kernel");
        assert_same(
            &narrow.converted::<f32>()?.to_vec(&queue)?,
            &converted(&expected),
            "by the host",
        );
        holders.iter().for_each(|(gate, _)| gate.open());
        assert!(mover.stats().fallbacks >= 4, "{:?}", mover.stats());
        Ok(())
    });
}

#[test]
fn pools_convert_among_the_device_the_host_and_a_file() {
    each_rig(|rig| {
        let (device, stream, source) = (&rig.device, rig.stream()?, counting(3 * 4 * 10));
        let queue = rig.movers()[1].on(&stream)?;
        let tensors =
            source.chunks(40).map(|layer| Ok(on_device(rig, cast_slice(layer))?.cast::<f32>()?));
        let gpu = BlockPool::new(tensors.collect::<Result<_>>()?, Geometry::layer_major(1, 4, 10))?;
        let (whole, file) = (Geometry::block_major(3, 4, 10), tempfile::tempfile().unwrap());
        let disk = BlockPool::<f16, _>::in_files(device, vec![file], whole)?;
        let host = BlockPool::new(vec![device.alloc_pinned::<bf16>(120)?], whole)?;
        gpu.converted()?.copy_to(&disk, &[(1, 3)], &queue, NONE)?;
        disk.converted()?.copy_to(&gpu, &[(3, 0)], &queue, NONE)?;
        disk.converted()?.copy_to(&host, &[(3, 2)], &queue, NONE)?;
        let mirrored = gpu.converted()?.part(Layout::contiguous(&[10])?.reverse(0)?)?;
        mirrored
            .layers(1..)?
            .plan_copy_to(&host.layers(1..)?, &[(0, 1)], &queue, NONE)?
            .submit(&queue)?;
        for (layer, numbers) in source.chunks(40).enumerate() {
            let mut expected = converted::<f16, bf16>(&converted(&numbers[10..20]));
            assert_same(host.read_block(2)?.layer(layer)?, &expected, layer);
            if layer == 0 {
                expected.fill(bf16::ZERO)
            } else {
                expected.reverse()
            }
            assert_same(host.read_block(1)?.layer(layer)?, &expected, layer);
        }
        Ok(())
    });
}

#[cfg(target_os = "linux")]
fn convert_a_file<F: Number, T: Number>(rig: &Rig) -> Result<()> {
    let (stream, bytes) = (rig.stream()?, pattern(3, 89 + 36_000 * size_of::<F>()));
    let (all, file) = (converted::<F, T>(&pod_collect_to_vec(&bytes[89..])), file_of(&bytes));
    let direct = crate::file_calls::reopen(&file, [true, false], libc::O_DIRECT);
    let [usual, eager, without_kernel] = rig.movers();
    let ways = [(&file, usual), (&direct, eager), (&direct, without_kernel)];
    let matrix = Layout::contiguous(&[90, 100])?;
    // The first is one row of several chunks.
    for from in [Layout::contiguous(&[36_000])?, matrix.slice(1, 33..77)?, matrix.permute(&[1, 0])?]
    {
        let expected = Vec::from_iter(random::positions(&from).into_iter().map(|at| all[at]));
        let kinds = [Kind::Device, Kind::Pinned, Kind::Managed].into_iter();
        for (kind, (file, mover)) in kinds.flat_map(|kind| ways.map(|way| (kind, way))) {
            let (mut batch, mut done) = (FileBatch::new().converted(F::TYPE, T::TYPE)?, 0);
            batch.push_strided((0, 89), (0, 0), from)?;
            let mut memory = kind.zeroed(&rig.device, size_of_val(&expected[..]))?;
            batch.read(
                &[file],
                &mut [memory.view_mut().cast::<T>()?],
                &mover.on(&stream)?,
                |bytes| {
                    done = bytes;
                    crate::files::go_on(bytes)
                },
            )?;
            assert_same(
                &pod_collect_to_vec(&memory.read(&stream)?),
                &expected,
                (F::TYPE, kind, from),
            );
            assert_eq!(done as usize, expected.len() * size_of::<F>());
        }
    }
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn ranges_of_files_convert_from_any_offset() {
    one_rig(|rig| conversions().try_for_each(|pair| with_types!(pair, convert_a_file(rig))));
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_shrinks_leaves_no_stale_number_in_the_destination() {
    one_rig(|rig| {
        let (stream, len) = (rig.stream()?, 20_000);
        for kind in [Kind::Device, Kind::Pinned] {
            let file = file_of(cast_slice(&vec![1.0_f32; len]));
            let (mut batch, mut memory) =
                (FileBatch::new().converted(F32, F16)?, kind.zeroed(&rig.device, 2 * len)?);
            batch.push((0, 0), (0, 0), len)?;
            let queue = rig.movers()[2].on(&stream)?;
            let result =
                batch.read(&[&file], &mut [memory.view_mut().cast::<f16>()?], &queue, |bytes| {
                    file.set_len(bytes).unwrap();
                    crate::files::go_on(bytes)
                });
            assert_error!(result, Error::File { entry: 0, .. });
            let read = file.metadata().unwrap().len() as usize / 4;
            let expected = Vec::from_iter((0..len).map(|at| f16::from(u8::from(at < read))));
            assert_same(&pod_collect_to_vec(&memory.read(&stream)?), &expected, kind);
        }
        Ok(())
    });
}

#[test]
fn a_conversion_enters_a_graph_which_keeps_its_memory() {
    each_rig(|rig| {
        let (stream, mut gpu) = (rig.stream()?, rig.device.alloc::<f32>(5)?);
        let pixels = on_device(rig, &[0, 1, 2, 128, 255])?;
        // SAFETY: the graph is launched on the one stream that uses the buffers.
        let queue = unsafe { rig.movers()[0].on(&stream)?.capturable() };
        let graph = Graph::capture(&stream, || {
            let slice = rig.device.wrap_slice(&[0_u8; 5])?;
            assert_error!(slice.converted()?.copy_to(&mut gpu, &queue), Error::Capturing { .. });
            pixels.converted()?.copy_to(&mut gpu, &queue).map(drop)
        })?;
        drop(pixels);
        // SAFETY: as above.
        unsafe { graph.launch() };
        assert_eq!(gpu.to_vec(&stream)?, [0.0, 1.0, 2.0, 128.0, 255.0]);
        drop(graph);
        rig.device.synchronize()
    });
}

#[test]
fn nothing_but_a_movers_copy_reads_a_converted_view() {
    one_rig(|rig| {
        let (device, stream) = (&rig.device, rig.stream()?);
        let (queue, without_kernel) = (rig.movers()[0].on(&stream)?, rig.movers()[2].on(&stream)?);
        let (narrow, plain) = (device.alloc_pinned::<u8>(64)?, device.alloc_pinned::<f32>(16)?);
        let (mut gpu, mut managed) = ([device.alloc::<f32>(64)?], device.alloc_managed::<f32>(64)?);
        let (view, pairs) = (narrow.converted::<f32>()?, device.alloc::<[u32; 2]>(1)?);
        let (mut array, row) = (device.alloc_array::<f32>(&[64])?, Layout::contiguous(&[64])?);
        let (file, mut batch, mut ranges) =
            (tempfile::tempfile().unwrap(), Batch::new(), FileBatch::new());
        file.set_len(1024).unwrap();
        batch.push((0, 0), (0, 0), 16, NONE)?;
        ranges.push((0, 0), (0, 0), 64)?;
        let (converting, mut odd) = (ranges.clone().converted(U8, F16)?, device.alloc::<u8>(129)?);
        let plan = Plan::batch(&mut batch, &[view], &gpu, &queue)?;
        let go_on = |_| std::ops::ControlFlow::Continue(());
        rig.enqueues_nothing(|| {
            let refusals = [
                view.copy_to(&mut gpu[0], &stream).map(drop),
                view.as_slice().map(drop),
                view.view(1..)?.as_slice().map(drop),
                view.cast::<u8>().map(drop).map_err(Error::from),
                view.converted::<f16>().map(drop),
                view.copy_indexed_to(&mut gpu[0], 4, DevicePairs::new(&pairs), &queue).map(drop),
                array.copy_from(&view, row, &[0], &queue, NONE).map(drop),
                batch.submit(&[plain.view(..)?, view], &mut gpu, &queue).map(drop),
                Plan::batch(&mut batch, &[view], &[view], &queue).map(drop),
                ranges.write(&[&file], &[view], &queue, go_on).map(drop),
                converting.read(&[&file], &mut gpu, &queue, go_on).map(drop),
                converting
                    .read(&[&file], &mut [odd.view_mut(1..)?.cast::<[u8; 2]>()?], &queue, go_on)
                    .map(drop),
                converting.write(&[&file], &[plain.view(..)?], &queue, go_on).map(drop),
            ];
            let count = refusals.len();
            for (index, refusal) in refusals.into_iter().enumerate() {
                assert!(
                    matches!(refusal, Err(Error::CannotConvert { .. }))
                        || index == count - 3
                            && matches!(refusal, Err(Error::WrongNumberType { .. })),
                    "{index}: {refusal:?}"
                );
            }
            assert_error!(
                plan.submit(&[plain.view(..)?], &mut gpu, &queue),
                Error::UnlikePlan { .. }
            );
            assert_error!(
                plain.converted::<u8>(),
                Error::NoSuchConversion { from: F32, to: U8, .. }
            );
            assert_error!(plain.converted::<f64>(), Error::NoSuchConversion { .. });
            assert_error!(view.copy_to(&mut managed, &queue), Error::NeedsKernel { .. });
            assert_error!(view.copy_to(&mut gpu[0], &without_kernel), Error::NeedsKernel { .. });
            assert_error!(
                view.view(1..)?.copy_to(&mut gpu[0], &queue),
                Error::LengthMismatch { .. }
            );
            assert_eq!(view.view(..0)?.copy_to(&mut gpu[0].view_mut(..0)?, &queue)?.calls(), 0);
            Ok(())
        })
    });
}

#[test]
fn a_converted_pool_is_only_a_source() {
    one_rig(|rig| {
        let (stream, geometry) = (rig.stream()?, Geometry::layer_major(1, 2, 8));
        let narrow = BlockPool::new(vec![rig.device.alloc_pinned::<u8>(16)?], geometry)?;
        let wide = BlockPool::new(vec![rig.device.alloc::<f32>(16)?], geometry)?;
        let (handle, queue) = (narrow.converted::<f32>()?, rig.movers()[0].on(&stream)?);
        assert_eq!(handle.address(0, 1)?, narrow.address(0, 1)?);
        assert_error!(handle.read_block(1), Error::CannotConvert { .. });
        assert_error!(wide.copy_to(&handle, &[(0, 1)], &queue, NONE), Error::CannotConvert { .. });
        assert_error!(handle.copy_to(&wide, &[(0, 1)], &stream, NONE), Error::CannotConvert { .. });
        drop(narrow);
        assert_error!(handle.into_buffers().map_err(Error::from), Error::CannotConvert { .. });
        Ok(())
    });
}

#[test]
fn no_converting_copy_loads_a_kernel() {
    simulated(Config::default(), |rig, simulator| {
        let mover = Mover::new(&rig.device, MoverConfig::new())?;
        let (stream, calls) = (rig.stream()?, simulator.calls("cuModule"));
        let (source, mut target) = (rig.device.alloc::<u8>(64)?, rig.device.alloc::<f32>(64)?);
        let route = source.converted()?.copy_to(&mut target, &mover.on(&stream)?)?;
        assert_eq!((route.method(), simulator.calls("cuModule")), (Method::Kernel, calls));
        Ok(())
    });
}

#[test]
fn if_the_kernels_do_not_load_the_host_still_converts_slices() {
    simulated(Config::default(), |rig, simulator| {
        let (stream, mut gpu, pixels) =
            (rig.stream()?, rig.device.alloc::<f32>(2)?, on_device(rig, &[1, 2])?);
        let fault = sim::Fault::new(sys::CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU);
        simulator.set_fault(Some(fault.on("cuModuleLoadData").after(2)));
        let mover = Mover::new(&rig.device, MoverConfig::new())?;
        let queue = mover.on(&stream)?;
        assert_error!(
            pixels.converted()?.copy_to(&mut gpu, &queue),
            Error::Driver { call: "cuModuleLoadData", .. }
        );
        rig.device.wrap_slice(&[3_u8, 4])?.converted()?.copy_to(&mut gpu, &queue)?;
        assert_eq!(gpu.to_vec(&stream)?, [3.0, 4.0]);
        Ok(())
    });
}

#[test]
fn many_blocks_in_many_layers_are_no_race_on_the_simulator() {
    let case = |rig: &Rig| {
        let (stream, mut cache) = (rig.stream()?, rig.device.alloc::<f32>(80 * 64 * 4)?);
        cache.fill(0.5, &stream)?;
        let source = BlockPool::new(vec![cache], Geometry::layer_major(80, 64, 4))?;
        let halves = rig.device.alloc::<half::f16>(80 * 64 * 4)?;
        let destination = BlockPool::new(vec![halves], Geometry::layer_major(80, 64, 4))?;
        source.converted()?.copy_to(
            &destination,
            &reversed(64),
            &rig.movers()[0].on(&stream)?,
            NONE,
        )?;
        assert_eq!(
            destination.into_buffers()?[0].to_vec(&stream)?,
            [half::f16::from_f32(0.5); 80 * 64 * 4]
        );
        Ok(())
    };
    both_kernels(case);
}

#[test]
fn a_large_staged_upload_is_converted_in_the_ring() {
    both_kernels(|rig| {
        let (mover, stream) = (Mover::new(&rig.device, MoverConfig::new())?, rig.stream()?);
        let bytes = pattern(1, (600 << 10) + 3);
        let mut gpu = rig.device.alloc::<f32>(bytes.len())?;
        rig.device.wrap_slice(&bytes)?.converted()?.copy_to(&mut gpu, &mover.on(&stream)?)?;
        assert!(gpu.to_vec(&stream)?.into_iter().eq(bytes.into_iter().map(f32::from)));
        assert_ne!(mover.stats().ring_bytes, 0);
        Ok(())
    });
}
