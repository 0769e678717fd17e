//! Random inputs, and the plain CPU reference for them.

use cuda_attr::{AccessOrder, CopyAttributes, Layout, Location};
use fastrand::Rng;

pub const ORDERS: [AccessOrder; 3] =
    [AccessOrder::Stream, AccessOrder::DuringApiCall, AccessOrder::Any];

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

pub fn attributes(random: &mut Rng) -> CopyAttributes {
    let places =
        [Location::Device(0), Location::Host, Location::HostNuma(0), Location::HostNumaCurrent];
    let attributes = CopyAttributes::new().src_access_order(pick(random, &ORDERS));
    match random.u8(..6) {
        0 => attributes.src_location(pick(random, &places)),
        1 => attributes.dst_location(pick(random, &places)),
        2 => attributes.overlap_with_compute(true),
        _ => attributes,
    }
}

/// Pairs of blocks with distinct destinations, some of them in adjacent runs.
pub fn block_pairs(random: &mut Rng, sources: usize, destinations: usize) -> Vec<(usize, usize)> {
    let mut targets = Vec::from_iter(0..destinations);
    let in_runs = random.bool();
    if !in_runs {
        random.shuffle(&mut targets);
    }
    targets.truncate(if sources == 0 { 0 } else { random.usize(..=destinations.min(48)) });
    let mut from = 0;
    let pair = |to| {
        from = if in_runs && random.u8(..4) > 0 {
            (from + 1) % sources
        } else {
            random.usize(..sources)
        };
        (from, to)
    };
    targets.into_iter().map(pair).collect()
}

/// Disjoint ranges of `0..len` as starts and lengths. Some are empty, and some adjacent.
pub fn ranges(random: &mut Rng, len: usize) -> Vec<(usize, usize)> {
    let alignment = pick(random, &[1, 1, 4, 16]);
    let mut cuts: Vec<_> =
        (0..random.usize(..12)).map(|_| random.usize(..=len) / alignment * alignment).collect();
    cuts.sort_unstable();
    cuts.windows(2)
        .filter(|_| random.u8(..4) > 0)
        .map(|pair| (pair[0], pair[1] - pair[0]))
        .collect()
}

/// A shape of up to 8 dimensions and at most `max_elements`.
pub fn shape(random: &mut Rng, max_elements: usize) -> Vec<usize> {
    let mut room = max_elements.max(1);
    let dimensions = pick(random, &[0, 1, 2, 2, 3, 3, 4, 5, 8]);
    let axis = |_| {
        let longest = pick(random, &[2, 3, 6, 40]);
        let len = random.usize(1..=room.min(longest));
        room /= len;
        len
    };
    (0..dimensions).map(axis).collect()
}

/// A layout of `shape` in `len` elements, which has room for it, that reaches no element twice.
pub fn layout(random: &mut Rng, shape: &[usize], len: usize) -> Layout {
    let mut order = Vec::from_iter((0..shape.len()).rev());
    if random.u8(..4) == 0 {
        random.shuffle(&mut order);
    }
    let (mut strides, mut reach) = (vec![0; shape.len()], 1);
    let mut rest: usize = shape.iter().product();
    for axis in order {
        let widest = len / rest;
        let wish = pick(random, &[reach, reach, reach * 2, reach + 1, reach + 5]);
        let stride = wish.min(widest);
        strides[axis] = stride as isize;
        (reach, rest) = (stride * shape[axis], rest / shape[axis]);
    }
    let layout = Layout::new(shape, &strides, random.usize(..=len - reach)).expect("it is valid");
    let reversed = (0..shape.len()).filter(|_| random.u8(..8) == 0);
    reversed.fold(layout, |layout, axis| layout.reverse(axis).expect("it has that axis"))
}

/// The position of each element, in row-major order.
pub fn positions(layout: &Layout) -> Vec<usize> {
    let axes = layout.shape().iter().zip(layout.strides()).enumerate();
    axes.fold(vec![layout.offset()], |outer, (axis, (&len, &stride))| {
        let step = move |index| if layout.is_reversed(axis) { len - 1 - index } else { index };
        outer
            .iter()
            .flat_map(|start| (0..len).map(move |index| start + step(index) * stride))
            .collect()
    })
}

pub fn copy_strided<T: Copy>(source: &[T], destination: &mut [T], from: &Layout, to: &Layout) {
    positions(from)
        .into_iter()
        .zip(positions(to))
        .for_each(|(from, to)| destination[to] = source[from]);
}

pub fn copy_blocks(source: &[u8], destination: &mut [u8], len: usize, pairs: &[(usize, usize)]) {
    for &(from, to) in pairs {
        destination[to * len..][..len].copy_from_slice(&source[from * len..][..len]);
    }
}
