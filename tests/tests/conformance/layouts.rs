//! The mover's strided kernels, against `ndarray`.

use std::sync::mpsc;

use cuda_attr::sim::{self, Fault};
use cuda_attr::sys::CUresult;
use cuda_attr_tests::graph::Graph;
use ndarray::{ArrayViewD, ArrayViewMutD, Axis, IxDyn, Slice};

use crate::prelude::*;

/// How to cut a view of some shape out of a packed array.
#[derive(Debug)]
struct Cut {
    skipped: usize,
    stored: Vec<usize>,
    slices: Vec<Slice>,
    order: Vec<usize>,
}

impl Cut {
    /// An axis that is stored with a length of 1 can be broadcast.
    fn new(random: &mut Rng, shape: &[usize], may_broadcast: bool) -> Self {
        let mut order = Vec::from_iter(0..shape.len());
        if random.bool() {
            random.shuffle(&mut order);
        }
        let (mut stored, mut slices) = (shape.to_vec(), vec![Slice::from(..); shape.len()]);
        let (is_plain, mut room) = (random.u8(..4) == 0, 12.0);
        for (&axis, &len) in order.iter().zip(shape) {
            let len = if may_broadcast && random.u8(..12) == 0 { 1 } else { len };
            let mut step = pick(random, &[1, 1, 1, 1, 2, 3, 9]);
            let [mut before, mut after] = [(); 2].map(|()| pick(random, &[0, 0, 0, 1, 3, 16]));
            let growth = (before + len * step + after) as f64 / len as f64;
            match is_plain || growth > room {
                true => (step, before, after) = (1, 0, 0),
                false => room /= growth,
            }
            stored[axis] = before + len * step + after;
            let step = if random.u8(..6) == 0 { -(step as isize) } else { step as isize };
            slices[axis] = Slice::from(before..stored[axis] - after).step_by(step);
        }
        Self { skipped: pick(random, &[0, 0, 1, 3, 16]), stored, slices, order }
    }

    fn len(&self) -> usize {
        self.skipped + self.stored.iter().product::<usize>()
    }

    fn view<'a, T>(&self, all: &'a mut [T]) -> ArrayViewMutD<'a, T> {
        let mut view = ArrayViewMutD::from_shape(&*self.stored, &mut all[self.skipped..]).unwrap();
        view.slice_each_axis_inplace(|description| self.slices[description.axis.index()]);
        view.permuted_axes(&*self.order)
    }
}

fn layout_of<T>(view: &ArrayViewD<'_, T>, start: *const T) -> Result<Layout> {
    Layout::signed(
        view.shape(),
        view.strides(),
        (view.as_ptr().addr() - start.addr()) / size_of::<T>(),
    )
}

fn random_shape(random: &mut Rng, rank: usize, elements: usize) -> Vec<usize> {
    let mut room = elements;
    let axis = |left: usize| {
        let even = (room as f64).powf(1.0 / left as f64) as usize;
        let wish = pick(random, &[2, 3, 16, 64, even, even + 1, even.next_power_of_two()]);
        let len = if left == 1 { room } else { wish.min(room) }.max(1);
        room /= len;
        len
    };
    let mut shape = Vec::from_iter((1..=rank).rev().map(axis));
    random.shuffle(&mut shape);
    shape
}

/// Returns the routes of a copy on the device, up, down, up from a slice and down to one.
fn copy_every_way<T: Pod>(
    rig: &Rig,
    mover: &Mover,
    (source, before, expected): (&[T], &[T], &[T]),
    (from, to): (Layout, Layout),
) -> Result<[Route; 5]> {
    let (device, stream) = (&rig.device, rig.stream()?);
    let queue = &mover.on(&stream)?;
    let (mut gpu_in, mut gpu_out) = (device.alloc(source.len())?, device.alloc(before.len())?);
    let (mut host_in, mut host_out) =
        (device.alloc_pinned(source.len())?, device.alloc_pinned(before.len())?);
    host_in.as_mut_slice()?.copy_from_slice(source);
    gpu_in.copy_from(&host_in, &stream)?;
    let mut way = |way: usize| {
        let mut found = before.to_vec();
        host_out.as_mut_slice()?.copy_from_slice(before);
        gpu_out.copy_from(&host_out, &stream)?;
        let route = match way {
            0 => gpu_in.copy_strided_to(&mut gpu_out, from, to, queue, NONE),
            1 => host_in.copy_strided_to(&mut gpu_out, from, to, queue, NONE),
            2 => gpu_in.copy_strided_to(&mut host_out, from, to, queue, NONE),
            3 => stream.scope(|scope| {
                scope.lend(source)?.copy_strided_to(&mut gpu_out, from, to, queue, NONE)
            }),
            _ => stream.scope(|scope| {
                gpu_in.copy_strided_to(&mut scope.lend_mut(&mut found)?, from, to, queue, NONE)
            }),
        }?;
        match way {
            2 => found.copy_from_slice(host_out.as_slice()?),
            4 => {}
            _ => found = gpu_out.to_vec(&stream)?,
        }
        let is_right =
            bytemuck::cast_slice::<T, u8>(&found) == bytemuck::cast_slice::<T, u8>(expected);
        assert!(is_right, "way {way}, {} bytes, {route}: {from:?} to {to:?}", size_of::<T>());
        Ok::<_, Error>(route)
    };
    Ok([way(0)?, way(1)?, way(2)?, way(3)?, way(4)?])
}

fn copy_random_view<T: Pod>(
    rig: &Rig,
    mover: &Mover,
    random: &mut Rng,
    shape: &[usize],
) -> Result<[Route; 5]> {
    let (read, written) = (Cut::new(random, shape, true), Cut::new(random, shape, false));
    let [mut source, before] = [(1, &read), (2, &written)].map(|(seed, cut)| {
        let bytes = pattern(seed, cut.len() * size_of::<T>());
        Vec::from_iter(bytes.chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>))
    });
    let (mut expected, source_start) = (before.clone(), source.as_ptr());
    let (expected_start, from) = (expected.as_ptr(), read.view(&mut source));
    let (from, mut to) = (from.broadcast(IxDyn(shape)).unwrap(), written.view(&mut expected));
    to.assign(&from);
    let layouts = (layout_of(&from, source_start)?, layout_of(&to.view(), expected_start)?);
    copy_every_way(rig, mover, (&source, &before, &expected), layouts)
}

fn agree_with_ndarray<T: Pod>(rig: &Rig, seed: u64) -> Result<()> {
    let (mut random, mut by_kernel) = (Rng::with_seed(seed), 0);
    let rounds = if on_gpu() { 96 } else { 32 };
    for round in 0..rounds {
        let bytes = pick(&mut random, &[20_000, 60_000, if on_gpu() { 1 << 20 } else { 150_000 }]);
        let shape = random_shape(&mut random, 1 + round % 8, bytes / size_of::<T>());
        let mover = &rig.movers()[round / 8 % 2];
        let routes = copy_random_view::<T>(rig, mover, &mut random, &shape)?;
        by_kernel += usize::from((routes[0].method(), routes[0].calls()) == (Method::Kernel, 1));
    }
    assert!(by_kernel > rounds * 3 / 4, "only {by_kernel} took one launch");
    Ok(())
}

#[test]
fn random_views_of_narrow_elements_agree_with_ndarray() {
    both_kernels(|rig| {
        agree_with_ndarray::<u8>(rig, 1)?;
        agree_with_ndarray::<u16>(rig, 2)?;
        agree_with_ndarray::<[u8; 3]>(rig, 3)
    });
}

#[test]
fn random_views_of_wide_elements_agree_with_ndarray() {
    both_kernels(|rig| {
        agree_with_ndarray::<u32>(rig, 4)?;
        agree_with_ndarray::<u64>(rig, 8)?;
        agree_with_ndarray::<[u32; 3]>(rig, 12)?;
        agree_with_ndarray::<[u64; 2]>(rig, 16)
    });
}

#[test]
fn long_runs_that_start_within_a_word_are_stored_to_their_ends() {
    both_kernels(|rig| {
        let (mut random, mover) = (Rng::with_seed(7), &rig.movers()[0]);
        // With an odd length, the runs start at every byte of a word.
        let (source, before) = (pattern(1, 1601 * 67), pattern(2, 1601 * 67));
        let layouts =
            (Layout::contiguous(&[1601, 67])?.permute(&[1, 0])?, Layout::contiguous(&[67, 1601])?);
        copy_every_way(
            rig,
            &rig.movers()[1],
            (&source, &before, &expect(&source, &before, layouts)),
            layouts,
        )?;
        for round in 0..if on_gpu() { 200 } else { 24 } {
            let shape = [random.usize(20..70), random.usize(400..1200)];
            match round % 4 {
                0 => copy_random_view::<u8>(rig, mover, &mut random, &shape),
                1 => copy_random_view::<u16>(rig, mover, &mut random, &shape),
                2 => copy_random_view::<[u8; 3]>(rig, mover, &mut random, &shape),
                _ => copy_random_view::<u32>(rig, mover, &mut random, &shape),
            }?;
        }
        Ok(())
    });
}

#[test]
fn random_views_of_up_to_32_axes_agree_with_ndarray() {
    one_rig(|rig| {
        let mut random = Rng::with_seed(6);
        for rank in (9..=13).chain([20, 23, 32]) {
            let mut shape = Vec::from_iter((0..rank).map(|axis| if axis < 12 { 2 } else { 1 }));
            shape[0] = 3;
            random.shuffle(&mut shape);
            copy_random_view::<u16>(rig, &rig.movers()[rank % 2], &mut random, &shape)?;
        }
        Ok(())
    });
}

#[test]
fn many_axes_are_permuted_on_a_plain_stream_and_from_a_file() {
    each_rig(|rig| {
        let (bytes, stream) = (pattern(3, 1 << 11), rig.stream()?);
        let packed = Layout::contiguous(&[2; 11])?;
        let mirrored = packed.permute(&Vec::from_iter((0..11).rev()))?;
        let expected =
            Vec::from_iter((0..1_u16 << 11).map(|at| bytes[usize::from(at.reverse_bits() >> 5)]));
        let mut found = [rig.device.alloc(bytes.len())?, rig.device.alloc(bytes.len())?];
        on_device(rig, &bytes)?.copy_strided_to(&mut found[0], mirrored, packed, &stream, NONE)?;
        let (mut file, mut batch) = (tempfile::tempfile().unwrap(), FileBatch::new());
        std::io::Write::write_all(&mut file, &bytes).unwrap();
        batch.push_strided((0, 0), (1, 0), mirrored)?;
        batch.read(&[&file], &mut found, &stream, |_| std::ops::ControlFlow::Continue(()))?;
        found.iter().try_for_each(|found| found.to_vec(&stream).map(|all| assert!(all == expected)))
    });
}

#[test]
fn overlap_among_the_outermost_of_many_axes_is_found_and_too_many_pieces_are_refused() {
    one_rig(|rig| {
        let (stream, source) = (rig.stream()?, rig.device.alloc::<u8>(1 << 10)?);
        let mut destination = rig.device.alloc::<u8>(1 << 16)?;
        let mut strides = Vec::from_iter((0..10).map(|axis| 2 * 3_isize.pow(axis)));
        let mut copy = |from, to| source.copy_strided_to(&mut destination, from, to, &stream, NONE);
        let packed = Layout::contiguous(&[2; 10])?;
        copy(packed, Layout::new(&[2; 10], &strides, 0)?)?;
        strides[9] = strides[8];
        assert_error!(copy(packed, Layout::new(&[2; 10], &strides, 0)?), Error::Overlap { .. });
        let repeated = Layout::new(&[2; 32], &[0; 32], 0)?;
        assert_error!(copy(repeated, repeated), Error::TooLarge { .. });
        Ok(())
    });
}

#[test]
fn cutting_a_reversed_layout_picks_what_ndarray_picks() -> Result<()> {
    let (mut random, all) = (Rng::with_seed(5), Vec::from_iter(0..7 * 8 * 9));
    for _ in 0..500 {
        let mut view = ArrayViewD::from_shape(IxDyn(&[7, 8, 9]), &all).unwrap();
        let mut layout = Layout::contiguous(view.shape())?;
        while view.ndim() > 0 {
            let axis = random.usize(..view.ndim());
            let (len, step) = (view.shape()[axis], random.usize(1..4));
            let start = random.usize(..len);
            let end = random.usize(start + 1..=len);
            layout = match random.u8(..6) {
                0 => {
                    view = view.index_axis_move(Axis(axis), start);
                    layout.index(axis, start)
                }
                1 => {
                    view.slice_axis_inplace(Axis(axis), Slice::from(start..end));
                    layout.slice(axis, start..end)
                }
                2 => {
                    view.slice_axis_inplace(Axis(axis), Slice::from(..).step_by(step as isize));
                    layout.step_by(axis, step)
                }
                3 => {
                    view = view.reversed_axes();
                    layout.permute(&Vec::from_iter((0..view.ndim()).rev()))
                }
                _ => {
                    view.invert_axis(Axis(axis));
                    layout.reverse(axis)
                }
            }?;
            assert!(view.iter().eq(&random::positions(&layout)), "{layout:?}");
        }
    }
    assert_error!(
        Layout::signed(&[3], &[-2], 3),
        Error::NegativeStride { axis: 0, stride: -2, .. }
    );
    // An axis that goes nowhere has no direction.
    assert_eq!(Layout::signed(&[3, 1], &[0, -2], 0)?, Layout::new(&[3, 1], &[0, 2], 0)?);
    assert_error!(Layout::signed(&[3], &[isize::MIN], 3), Error::NegativeStride { .. });
    assert_error!(Layout::contiguous(&[3])?.reverse(1), Error::BadAxis { axis: 1, .. });
    Ok(())
}

fn transposed(side: usize) -> Result<(Layout, Layout)> {
    let rows = Layout::contiguous(&[side, side])?;
    Ok((rows.permute(&[1, 0])?, rows))
}

fn expect(source: &[u8], before: &[u8], (from, to): (Layout, Layout)) -> Vec<u8> {
    let mut expected = before.to_vec();
    random::copy_strided(source, &mut expected, &from, &to);
    expected
}

/// Three matrices of this shape in bytes, each with its lines `padding` bytes apart, and their packed transposes.
fn matrices(unit: usize, [rows, columns]: [usize; 2], padding: usize) -> Result<(Layout, Layout)> {
    let stored = Layout::contiguous(&[3, rows, columns + padding / unit, unit])?;
    let from = stored.slice(2, ..columns)?.permute(&[0, 2, 1, 3])?.reverse(0)?;
    Ok((from, Layout::contiguous(from.shape())?))
}

#[test]
fn channels_and_matrices_are_transposed_whether_or_not_their_words_are_whole() {
    both_kernels(|rig| {
        let mover = &rig.movers()[0];
        let stream = rig.stream()?;
        for (unit, short, padding) in [1, 2, 4].into_iter().flat_map(|unit| {
            [(2, 0), (3, 0), (4, 0), (5, 0), (36, 0), (36, 16), (36, 4), (3, 4)]
                .map(|(short, padding)| (unit, short, padding))
        }) {
            for shape in [[short, 1200], [1200, short], [short, 1202]] {
                let (from, to) = matrices(unit, shape, padding)?;
                let bytes = 3 * shape[0] * (shape[1] * unit + padding);
                let (source, before) = (pattern(1, bytes), pattern(2, bytes + 64));
                let mut found = on_device(rig, &before)?;
                on_device(rig, &source)?.copy_strided_to(
                    &mut found,
                    from,
                    to,
                    &mover.on(&stream)?,
                    NONE,
                )?;
                assert!(found.to_vec(&stream)? == expect(&source, &before, (from, to)), "{from:?}");
            }
        }
        Ok(())
    });
}

/// A simulated device on which this kernel moves nothing, and reports each launch.
fn watching(kernel: &str) -> Result<(Device, mpsc::Receiver<()>)> {
    let (sender, launches) = mpsc::channel();
    let config = Config::default().kernel(kernel, move |_| {
        sender.send(()).unwrap();
        sim::KernelRun::new(|| ())
    });
    Ok((Driver::simulated(config)?.device(0)?, launches))
}

#[test]
fn only_transposes_of_whole_aligned_words_take_the_kernel_of_patches() -> Result<()> {
    let (device, launches) = watching("cuda_attr_strided_patches")?;
    let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    let (source, mut destination) = (device.alloc::<u8>(1 << 20)?, device.alloc(1 << 20)?);
    for (unit, shape, padding, start, expected) in [
        (4, [36, 1200], 0, 0, 1),
        (4, [36, 1200], 16, 16, 1),
        (1, [1200, 3], 0, 0, 1),
        (2, [3, 1200], 0, 0, 1),
        (4, [36, 1200], 4, 0, 0),
        (4, [36, 1200], 0, 4, 0),
        (4, [36, 1202], 0, 0, 0),
        (1, [1200, 5], 0, 0, 0),
        (2, [4, 1200], 0, 0, 0),
    ] {
        let (from, to) = matrices(unit, shape, padding)?;
        source.view(start..)?.copy_strided_to(
            &mut destination,
            from,
            to,
            &mover.on(&stream)?,
            NONE,
        )?;
        assert_eq!(launches.try_iter().count(), expected, "{from:?} from {start}");
    }
    Ok(())
}

/// The layout in bytes of a view whose elements have this size, and its packed copy.
fn packing(unit: usize, shape: &[usize], strides: &[isize]) -> Result<(Layout, Layout)> {
    let strides = Vec::from_iter(strides.iter().map(|stride| stride * unit as isize).chain([1]));
    let below =
        shape.iter().zip(&strides).map(|(len, stride)| (len - 1) * -stride.min(&0) as usize);
    let from = Layout::signed(&[shape, &[unit]].concat(), &strides, below.sum())?;
    Ok((from, Layout::contiguous(from.shape())?))
}

#[test]
fn sparse_views_and_small_matrices_are_packed() {
    both_kernels(|rig| {
        let (stream, source) = (rig.stream()?, pattern(1, 1 << 20));
        let (queue, gpu) = (rig.movers()[0].on(&stream)?, on_device(rig, &source)?);
        for (shape, strides) in [
            (&[2049][..], &[3][..]),
            (&[4096], &[-2]),
            (&[1025], &[17]),
            (&[301, 7, 5], &[35, 1, 7]),
            (&[301, 3, 3], &[-9, 1, -3]),
            (&[700, 3], &[1, 0]),
            (&[600, 33], &[35, 1]),
            (&[5, 6, 7, 3, 32], &[32, 160, 960, 6720, 1]),
            (&[7, 5, 3, 3, 2], &[500, 70, 20, 5, 2]),
        ] {
            for unit in [2, 4, 8, 16] {
                let (from, to) = packing(unit, shape, strides)?;
                let before = pattern(2, unit * shape.iter().product::<usize>() + 64);
                let mut found = on_device(rig, &before)?;
                let route = gpu.copy_strided_to(&mut found, from, to, &queue, NONE)?;
                assert_eq!(route.method(), Method::Kernel, "{from:?}");
                assert!(found.to_vec(&stream)? == expect(&source, &before, (from, to)), "{from:?}");
            }
        }
        Ok(())
    });
}

#[test]
fn only_sources_that_are_read_nearly_in_order_take_the_gathering_kernel() -> Result<()> {
    let (device, launches) = watching("cuda_attr_strided_gather")?;
    let (stream, source) = (device.new_stream()?, device.alloc::<u8>(1 << 20)?);
    let mut destination = device.alloc(1 << 20)?;
    let mut launches = |(from, to), config| {
        let mover = Mover::new(&device, config)?;
        source.copy_strided_to(&mut destination, from, to, &mover.on(&stream)?, NONE)?;
        Ok::<_, Error>(launches.try_iter().count())
    };
    for (unit, shape, strides, expected) in [
        (2, &[4000][..], &[3][..], 1),
        (2, &[4000], &[-1], 0),
        (1, &[4000], &[3], 0),
        (4, &[300, 7, 5], &[35, 1, 7], 1),
        (2, &[300, 7, 5], &[35, 1, 7], 0),
        (4, &[30, 17, 15], &[255, 1, 17], 0),
        (16, &[30, 40, 8], &[8, 240, 1], 1),
        (16, &[30, 40, 7], &[7, 210, 1], 0),
        (4, &[7, 5, 3, 3, 2], &[500, 70, 20, 5, 2], 1),
        (4, &[2, 7, 5, 3, 3, 2], &[4000, 500, 70, 20, 5, 2], 0),
    ] {
        let found = launches(packing(unit, shape, strides)?, MoverConfig::new())?;
        assert_eq!(found, expected, "{unit} bytes, {shape:?} by {strides:?}");
    }
    let (sparse, packed) = packing(4, &[4000], &[3])?;
    assert_eq!(launches((sparse, sparse), MoverConfig::new())?, 0);
    for (thread_blocks, expected) in [(4, 1), (3, 0)] {
        let config = MoverConfig::new().max_thread_blocks(thread_blocks);
        assert_eq!(launches((sparse, packed), config)?, expected);
    }
    Ok(())
}

#[test]
fn one_channel_of_an_image_takes_a_kernel_whatever_the_memory() {
    both_kernels(|rig| {
        let (image, plane) =
            (Layout::contiguous(&[700, 1600, 3])?, Layout::contiguous(&[700, 1600])?);
        let (pixels, channel) = (pattern(1, 700 * 1600 * 3), pattern(2, 700 * 1600));
        let green = image.index(2, 1)?;
        for (source, before, layouts) in
            [(&pixels, &channel, (green, plane)), (&channel, &pixels, (plane, green))]
        {
            let bytes = (&source[..], &before[..], &expect(source, before, layouts)[..]);
            let mover = Mover::new(&rig.device, MoverConfig::new().ring_bytes(0))?;
            let routes = copy_every_way(rig, &mover, bytes, layouts)?;
            assert_eq!(routes.map(|route| route.method()), [Method::Kernel; 5]);
            assert_eq!(routes.map(|route| route.is_staged()), [false, false, false, true, true]);
            assert!(routes.iter().all(|route| route.calls() <= 14), "{routes:?}");
        }
        Ok(())
    });
}

#[test]
fn a_copy_within_one_buffer_may_interleave_but_not_overlap() {
    both_kernels(|rig| {
        let (before, pairs) = (pattern(1, 2000), Layout::contiguous(&[1000, 2])?);
        let (even, odd) = (pairs.index(1, 0)?.reverse(0)?, pairs.index(1, 1)?);
        rig.each_way(Feature::Copy3dWithAttributes, |way| {
            let mut buffer = rig.device.alloc(2000)?;
            buffer.copy_from_slice(&before, way.stream)?;
            let in_place = rig.enqueues_nothing(|| {
                buffer.copy_strided_within(even, even.reverse(0)?, &way.queue, NONE)
            });
            assert_error!(in_place, Error::Overlap { .. });
            buffer.copy_strided_within(even, odd, &way.queue, NONE)?;
            assert_eq!(buffer.to_vec(way.stream)?, expect(&before, &before, (even, odd)));
            Ok(())
        })
    });
}

#[test]
fn a_layout_over_the_drivers_limit_points_to_the_mover_which_copies_it() {
    both_kernels(|rig| {
        let (stream, len) = (rig.stream()?, (1 << 24) + 1);
        let (bytes, forwards) = (pattern(1, len), Layout::contiguous(&[len])?);
        let (mut source, mut mirrored) = (rig.device.alloc(len)?, rig.device.alloc(len)?);
        source.copy_from_slice(&bytes, &stream)?;
        let mut copy = |queue: &dyn Queue| {
            source.copy_strided_to(&mut mirrored, forwards.reverse(0)?, forwards, &queue, NONE)
        };
        let error = rig.enqueues_nothing(|| copy(&stream)).unwrap_err();
        assert!(matches!(error, Error::TooLarge { .. }) && error.to_string().contains("Mover"));
        assert_eq!(copy(&rig.movers()[0].on(&stream)?)?.calls(), 1);
        assert!(mirrored.to_vec(&stream)?.iter().eq(bytes.iter().rev()));
        Ok(())
    });
}

#[test]
fn no_strided_copy_loads_a_kernel() {
    simulated(Config::default(), |rig, simulator| {
        let (stream, (from, to)) = (rig.stream()?, transposed(64)?);
        let (source, mut target) = (rig.device.alloc::<u8>(4096)?, rig.device.alloc(4096)?);
        let mover = Mover::new(&rig.device, MoverConfig::new())?;
        let calls = simulator.calls("cuModule");
        let route = source.copy_strided_to(&mut target, from, to, &mover.on(&stream)?, NONE)?;
        assert_eq!((route.method(), simulator.calls("cuModule")), (Method::Kernel, calls));
        Ok(())
    });
}

#[test]
fn if_the_strided_kernels_do_not_load_the_driver_copies_and_the_mover_says_why() {
    simulated(Config::default(), |rig, simulator| {
        let (source, before, layouts) = (pattern(1, 4096), pattern(2, 4096), transposed(64)?);
        let code = CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU;
        simulator.set_fault(Some(Fault::new(code).on("cuModuleLoadData").after(1)));
        let mover = Mover::new(&rig.device, MoverConfig::new())?;
        copy_every_way(
            rig,
            &mover,
            (&source, &before, &expect(&source, &before, layouts)),
            layouts,
        )?;
        assert_eq!(mover.kernel_error().and_then(Error::code), Some(code));
        Ok(())
    });
}

#[test]
fn a_plan_of_a_large_layout_takes_one_launch_and_enters_a_graph() {
    both_kernels(|rig| {
        let (stream, layouts, bytes) = (rig.stream()?, transposed(300)?, pattern(1, 90_000));
        let (mut source, mut target) = ([rig.device.alloc(90_000)?], [rig.device.alloc(90_000)?]);
        let queue = rig.movers()[0].on(&stream)?;
        let plan = Plan::strided(&source[0], &target[0], &[layouts], &queue, NONE)?;
        source[0].copy_from_slice(&bytes, &stream)?;
        let route = plan.submit(&source, &mut target, &queue)?;
        assert_eq!((route.method(), route.calls()), (Method::Kernel, 1));
        assert_eq!(target[0].to_vec(&stream)?, expect(&bytes, &bytes, layouts));

        // SAFETY: the graph is launched on the one stream that uses the buffers.
        let queue = unsafe { queue.capturable() };
        let graph =
            Graph::capture(&stream, || plan.submit(&target, &mut source, &queue).map(drop))?;
        source[0].fill(0, &stream)?;
        drop((plan, target));
        // SAFETY: as above.
        unsafe { graph.launch() };
        assert_eq!(source[0].to_vec(&stream)?, bytes);
        drop(graph);
        rig.device.synchronize()
    });
}

#[test]
fn a_layout_that_keeps_many_axes_takes_one_launch_also_among_others() {
    const LEN: usize = 1 << 13;
    both_kernels(|rig| {
        let (stream, bytes) = (rig.stream()?, pattern(1, 2 * LEN));
        let packed = Layout::contiguous(&[2; 13])?;
        let turned = packed.permute(&Vec::from_iter((0..13).rev()))?.reverse(3)?;
        let small = Layout::new(&[4], &[2], LEN)?;
        let queue = rig.movers()[0].on(&stream)?;
        for (kinds, pairs) in [
            ([Kind::Device; 2], &[(turned, packed)][..]),
            ([Kind::Pinned, Kind::Device], &[(turned, packed)]),
            ([Kind::Device, Kind::Pinned], &[(packed, turned)]),
            ([Kind::Device; 2], &[(small, small), (turned, packed)]),
        ] {
            let mut expected = vec![0; 2 * LEN];
            pairs
                .iter()
                .for_each(|(from, to)| random::copy_strided(&bytes, &mut expected, from, to));
            let (on_gpu, on_host) = (on_device(rig, &bytes)?, pinned(rig, &bytes)?);
            let (mut to_gpu, mut to_host) =
                (rig.device.alloc::<u8>(2 * LEN)?, rig.device.alloc_pinned::<u8>(2 * LEN)?);
            let source =
                if kinds[0] == Kind::Device { on_gpu.as_bytes() } else { on_host.as_bytes() };
            let mut target = if kinds[1] == Kind::Device {
                to_gpu.as_bytes_mut()
            } else {
                to_host.as_bytes_mut()
            };
            assert_eq!(
                source.copy_strided_batch_to(&mut target, pairs, &queue, NONE)?.calls(),
                pairs.len()
            );
            assert!(target.to_vec(&stream)? == expected, "{kinds:?}");
        }
        Ok(())
    });
}
