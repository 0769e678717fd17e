//! Decides exactly whether the layouts of a strided copy overlap.
//!
//! Layouts are first told apart by their outer bounds, then by where they fall within each stride,
//! as a group and then two by two. That settles tiles and columns of a shared grid however many rows
//! they have. Only layouts that still interleave after that are compared row by row.

use super::axes::MAX_AXES;
use super::overlap::{Interval, LIMIT, check_disjoint, check_limit, check_pieces};
use crate::memory::{LayoutRef, MAX_DIMENSIONS};
use crate::scratch::Scratch;
use crate::{Error, Result, Side};

/// One side of an entry, which has been found to fit.
#[derive(Clone, Copy)]
pub(crate) struct PlacedLayout<'a> {
    pub buffer: usize,
    /// The offset of element 0 in the buffer, in bytes.
    pub start: u64,
    pub layout: LayoutRef<'a>,
}

/// The bytes that one side of one entry touches: a contiguous row, repeated along some axes.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    side: Side,
    entry: usize,
    buffer: usize,
    start: u64,
    row_bytes: u64,
    /// Innermost first. Unused axes have a length of 1.
    axes: [Repeat; MAX_AXES],
    /// Where it falls modulo the stride that is being looked at.
    range_mod_stride: Interval,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Repeat {
    /// In bytes.
    stride: u64,
    len: u64,
}

const UNUSED: Repeat = Repeat { stride: u64::MAX, len: 1 };

impl Footprint {
    /// Adds the footprint of a layout that is not empty, or several if it has too many axes for one. The list
    /// keeps room for `later` more.
    pub fn add(
        all: &mut Scratch<Self>,
        later: usize,
        (side, entry): (Side, usize),
        picked: &PlacedLayout<'_>,
        element_bytes: usize,
    ) -> Result<()> {
        let PlacedLayout { buffer, start, layout } = *picked;
        let start = start + (layout.offset * element_bytes) as u64;
        let footprint = |start, row_bytes, axes| {
            let range_mod_stride = Interval::default();
            Self { side, entry, buffer, start, row_bytes, axes, range_mod_stride }
        };
        if layout.shape.len() <= MAX_AXES {
            let (row_bytes, axes) = repeats(side, layout, element_bytes);
            all.push(footprint(start, row_bytes, axes));
            return Ok(());
        }
        let (row_bytes, axes) = repeats::<MAX_DIMENSIONS>(side, layout, element_bytes);
        let (&inner, outer) = axes.split_first_chunk().expect("a layout has more room");
        let count =
            outer.iter().fold(1, |count: usize, axis| count.saturating_mul(axis.len as usize));
        if count > 1 {
            check_pieces(all.len().saturating_add(count))?;
            all.make_room(count + later)?;
        }
        let starts = (0..count as u64).map(|index| locate(outer.iter().copied(), start, index));
        all.extend(starts.map(|start| footprint(start, row_bytes, inner)));
        Ok(())
    }

    fn axes(&self) -> impl Iterator<Item = Repeat> + '_ {
        self.axes.iter().copied().take_while(|axis| axis.len > 1)
    }

    fn row_count(&self) -> usize {
        self.axes().fold(1, |count, axis| count.saturating_mul(axis.len as usize))
    }

    fn rows(&self) -> impl Iterator<Item = Interval> + Clone + '_ {
        (0..self.row_count() as u64).map(|index| {
            Interval::new(locate(self.axes(), self.start, index), self.row_bytes as usize)
        })
    }

    /// The distance from the first byte to the end of the last, along the axes that `counts`.
    fn reach(&self, counts: impl Fn(u64) -> bool) -> u64 {
        let axes = self.axes().filter(|axis| counts(axis.stride));
        self.row_bytes + axes.map(|axis| axis.stride * (axis.len - 1)).sum::<u64>()
    }

    /// Whether each axis steps over all that lies within it, so that no byte is reached twice.
    fn is_nested(&self) -> bool {
        let step =
            |reach, Repeat { stride, len }| (stride >= reach).then(|| reach + stride * (len - 1));
        self.axes().try_fold(self.row_bytes, step).is_some()
    }

    fn has_more_bytes_than_room(&self) -> bool {
        (self.row_count() as u64).saturating_mul(self.row_bytes) > self.reach(|_| true)
    }
}

/// The bytes of a row, and the axes along which it repeats, innermost first.
fn repeats<const ROOM: usize>(
    side: Side,
    layout: LayoutRef<'_>,
    element_bytes: usize,
) -> (u64, [Repeat; ROOM]) {
    let mut axes = [UNUSED; ROOM];
    for (axis, (&len, &stride)) in axes.iter_mut().zip(layout.shape.iter().zip(layout.strides)) {
        // Reading an element again touches nothing new.
        if len > 1 && (stride > 0 || side == Side::Destination) {
            *axis = Repeat { stride: (stride * element_bytes) as u64, len: len as u64 };
        }
    }
    axes.sort_unstable();
    let mut row_bytes = element_bytes as u64;
    while axes[0].stride == row_bytes {
        row_bytes *= axes[0].len;
        axes[0] = UNUSED;
        axes.rotate_left(1);
    }
    (row_bytes, axes)
}

/// Where the position with this index starts.
fn locate(axes: impl Iterator<Item = Repeat>, start: u64, index: u64) -> u64 {
    let step = |(start, rest), Repeat { stride, len }| (start + rest % len * stride, rest / len);
    axes.fold((start, index), step).0
}

/// Checks that no destination overlaps itself or any other footprint.
pub(super) fn check_footprints(all: &mut [Footprint]) -> Result<()> {
    let mut rows_compared = 0;
    let destinations = all.iter().filter(|footprint| footprint.side == Side::Destination);
    for written in destinations.filter(|footprint| !footprint.is_nested()) {
        if written.has_more_bytes_than_room() {
            let Footprint { side, entry, .. } = *written;
            return Err(Error::Overlap { side, entry, writer: entry });
        }
        compare_rows(std::slice::from_ref(written), &mut rows_compared)?;
    }
    if !all.is_sorted_by_key(|footprint| footprint.buffer) {
        all.sort_unstable_by_key(|footprint| footprint.buffer);
    }
    let mut compare =
        |cluster: &mut [Footprint]| compare_rows(unresolved(cluster), &mut rows_compared);
    all.chunk_by_mut(|a, b| a.buffer == b.buffer)
        .try_for_each(|in_buffer| separate(in_buffer, u64::MAX, MAX_AXES, &mut compare))
}

/// Checks that a lone destination, which is not empty, reaches no element twice.
pub(crate) fn check_written(layout: LayoutRef<'_>, element_bytes: usize) -> Result<()> {
    let (mut all, picked) = (Scratch::with_room(1)?, PlacedLayout { buffer: 0, start: 0, layout });
    Footprint::add(&mut all, 0, (Side::Destination, 0), &picked, element_bytes)?;
    check_footprints(&mut all)
}

/// Splits `group` by where its members fall modulo `period`, and looks closer at each cluster.
/// `unsettled` gets the clusters that no stride tells apart.
fn separate<E>(
    group: &mut [Footprint],
    period: u64,
    depth: usize,
    unsettled: &mut impl FnMut(&mut [Footprint]) -> Result<(), E>,
) -> Result<(), E> {
    let is_cut = project(group, period);
    let mut rest = group;
    while let Some(first) = rest.first() {
        let mut end = first.range_mod_stride.end;
        let joins = |footprint: &&Footprint| {
            let joins = !is_cut || footprint.range_mod_stride.start < end;
            end = end.max(footprint.range_mod_stride.end);
            joins
        };
        let count = rest.iter().take_while(joins).count();
        let (cluster, after) = rest.split_at_mut(count);
        rest = after;
        if count == 1 || cluster.iter().all(|footprint| footprint.side == Side::Source) {
            continue;
        }
        let strides = cluster.iter().flat_map(Footprint::axes).map(|axis| axis.stride);
        match strides.filter(|&stride| stride < period).max() {
            Some(period) if depth > 0 => separate(cluster, period, depth - 1, unsettled)?,
            _ => unsettled(cluster)?,
        }
    }
    Ok(())
}

/// Sets and sorts the ranges modulo the period, which are arcs of a circle of length `period`. Returns whether the
/// circle could be cut between two of them; none then wraps around.
fn project(group: &mut [Footprint], period: u64) -> bool {
    let mut cast_from = |origin: u64| {
        for footprint in &mut *group {
            let start = footprint.start % period;
            let start = start.checked_sub(origin).unwrap_or_else(|| start + (period - origin));
            let len = footprint.reach(|stride| !stride.is_multiple_of(period));
            footprint.range_mod_stride = Interval { start, end: start.saturating_add(len) };
        }
        group.sort_unstable_by_key(|footprint| footprint.range_mod_stride);
        let highest = group.iter().map(|footprint| footprint.range_mod_stride.end).max()?;
        let mut end = highest.saturating_sub(period);
        let is_free = |footprint: &&Footprint| {
            let is_free = footprint.range_mod_stride.start >= end;
            end = end.max(footprint.range_mod_stride.end);
            is_free
        };
        if highest > period {
            group.iter().find(is_free).map(|footprint| footprint.range_mod_stride.start)
        } else {
            Some(0)
        }
    };
    cast_from(0).is_some_and(|cut| cut == 0 || cast_from(cut) == Some(0))
}

/// The members of `cluster` that cannot be told apart from some other, if comparing them two by two
/// is quicker than listing their rows; otherwise all of it.
fn unresolved(cluster: &mut [Footprint]) -> &[Footprint] {
    if cluster.len().saturating_pow(2) > row_count(cluster).min(LIMIT) {
        return cluster;
    }
    let are_apart = |a, b| separate(&mut [a, b], u64::MAX, MAX_AXES, &mut |_| Err(())).is_ok();
    let mut count = 0;
    for index in 0..cluster.len() {
        let mut others = (0..cluster.len()).filter(|&other| other != index);
        if !others.all(|other| are_apart(cluster[index], cluster[other])) {
            cluster.swap(count, index);
            count += 1;
        }
    }
    &cluster[..count]
}

fn compare_rows(group: &[Footprint], rows_compared: &mut usize) -> Result<()> {
    let count = row_count(group);
    *rows_compared = rows_compared.saturating_add(count);
    check_limit("rows of interleaved layouts compared", *rows_compared)?;
    let rows = |side| {
        let footprints = group.iter().filter(move |footprint| footprint.side == side);
        footprints.flat_map(|footprint| footprint.rows().map(|row| (footprint.entry, row)))
    };
    check_disjoint(rows(Side::Source), rows(Side::Destination), &mut Scratch::with_room(count)?)
}

fn row_count(group: &[Footprint]) -> usize {
    group.iter().fold(0, |sum, footprint| sum.saturating_add(footprint.row_count()))
}
