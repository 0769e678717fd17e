//! Overlap of strided copies. The test is exact.
//!
//! Layouts are first told apart by their outer bounds, then by where they fall within each stride,
//! as a group and then two by two. That settles tiles and columns of a shared grid however many rows
//! they have. Only layouts that still interleave after that are compared row by row.

use super::overlap::{Interval, LIMIT, check_disjoint, check_limit};
use crate::memory::MAX_DIMENSIONS;
use crate::scratch::Scratch;
use crate::{Error, Layout, Result, Side};

/// The bytes that one side of one entry touches: a contiguous row, repeated along some axes.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    side: Side,
    entry: usize,
    start: u64,
    row_bytes: u64,
    /// Stride in bytes and length, innermost first. Unused axes have a length of 1.
    axes: [(u64, u64); MAX_DIMENSIONS],
    /// Where it falls modulo the stride that is being looked at.
    shadow: Interval,
}

impl Footprint {
    /// `layout` must not be empty, and must fit in the memory at `base`.
    pub fn new(side: Side, entry: usize, base: u64, layout: &Layout, element_bytes: usize) -> Self {
        const UNUSED: (u64, u64) = (u64::MAX, 1);
        let mut axes = [UNUSED; MAX_DIMENSIONS];
        for (axis, (&len, &stride)) in
            axes.iter_mut().zip(layout.shape().iter().zip(layout.strides()))
        {
            // Reading an element again touches nothing new.
            if len > 1 && (stride > 0 || side == Side::Destination) {
                *axis = ((stride * element_bytes) as u64, len as u64);
            }
        }
        axes.sort_unstable();
        let mut row_bytes = element_bytes as u64;
        while axes[0].0 == row_bytes {
            row_bytes *= axes[0].1;
            axes[0] = UNUSED;
            axes.rotate_left(1);
        }
        let start = base + (layout.offset() * element_bytes) as u64;
        Self { side, entry, start, row_bytes, axes, shadow: (0, 0) }
    }

    fn axes(&self) -> impl Iterator<Item = (u64, u64)> + '_ {
        self.axes.iter().copied().take_while(|&(_, len)| len > 1)
    }

    fn row_count(&self) -> usize {
        self.axes().fold(1, |count, (_, len)| count.saturating_mul(len as usize))
    }

    fn rows(&self) -> impl Iterator<Item = Interval> + Clone + '_ {
        (0..self.row_count() as u64).map(|index| {
            let step = |(start, rest), (stride, len)| (start + rest % len * stride, rest / len);
            let (start, _) = self.axes().fold((self.start, index), step);
            (start, start + self.row_bytes)
        })
    }

    /// The distance from the first byte to the end of the last, along the axes that `counts`.
    fn reach(&self, counts: impl Fn(u64) -> bool) -> u64 {
        let axes = self.axes().filter(|&(stride, _)| counts(stride));
        self.row_bytes + axes.map(|(stride, len)| stride * (len - 1)).sum::<u64>()
    }

    /// Whether each axis steps over all that lies within it, so that no byte is reached twice.
    fn is_nested(&self) -> bool {
        let step = |reach, (stride, len)| (stride >= reach).then(|| reach + stride * (len - 1));
        self.axes().try_fold(self.row_bytes, step).is_some()
    }

    fn has_more_bytes_than_room(&self) -> bool {
        (self.row_count() as u64).saturating_mul(self.row_bytes) > self.reach(|_| true)
    }
}

/// Checks that no destination overlaps itself or any other footprint.
pub(super) fn check_footprints(all: &mut [Footprint]) -> Result<()> {
    let mut rows_compared = 0;
    for written in all.iter().filter(|it| it.side == Side::Destination && !it.is_nested()) {
        if written.has_more_bytes_than_room() {
            let Footprint { side, entry, .. } = *written;
            return Err(Error::Overlap { side, entry, writer: entry });
        }
        compare_rows(std::slice::from_ref(written), &mut rows_compared)?;
    }
    separate(all, u64::MAX, MAX_DIMENSIONS, &mut |cluster| {
        compare_rows(entangled(cluster), &mut rows_compared)
    })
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
        let mut end = first.shadow.1;
        let joins = |it: &&Footprint| {
            let joins = !is_cut || it.shadow.0 < end;
            end = end.max(it.shadow.1);
            joins
        };
        let count = rest.iter().take_while(joins).count();
        let (cluster, after) = rest.split_at_mut(count);
        rest = after;
        if count == 1 || cluster.iter().all(|it| it.side == Side::Source) {
            continue;
        }
        let strides = cluster.iter().flat_map(Footprint::axes).map(|(stride, _)| stride);
        match strides.filter(|&stride| stride < period).max() {
            Some(period) if depth > 0 => separate(cluster, period, depth - 1, unsettled)?,
            _ => unsettled(cluster)?,
        }
    }
    Ok(())
}

/// Sets and sorts the shadows, which are arcs of a circle of length `period`. Returns whether the
/// circle could be cut between two of them; none then wraps around.
fn project(group: &mut [Footprint], period: u64) -> bool {
    let mut cast_from = |origin: u64| {
        for it in &mut *group {
            let start = it.start % period;
            let start = start.checked_sub(origin).unwrap_or_else(|| start + (period - origin));
            let len = it.reach(|stride| !stride.is_multiple_of(period));
            it.shadow = (start, start.saturating_add(len));
        }
        group.sort_unstable_by_key(|it| it.shadow);
        let mut end = group.iter().map(|it| it.shadow.1.saturating_sub(period)).max()?;
        let is_free = |it: &&Footprint| {
            let is_free = it.shadow.0 >= end;
            end = end.max(it.shadow.1);
            is_free
        };
        let wraps = group.iter().any(|it| it.shadow.1 > period);
        if wraps { group.iter().find(is_free).map(|it| it.shadow.0) } else { Some(0) }
    };
    cast_from(0).is_some_and(|cut| cut == 0 || cast_from(cut) == Some(0))
}

/// The members of `cluster` that cannot be told apart from some other, if comparing them two by two
/// is quicker than listing their rows; otherwise all of it.
fn entangled(cluster: &mut [Footprint]) -> &[Footprint] {
    if cluster.len().saturating_pow(2) > row_count(cluster).min(LIMIT) {
        return cluster;
    }
    let are_apart =
        |a, b| separate(&mut [a, b], u64::MAX, MAX_DIMENSIONS, &mut |_| Err(())).is_ok();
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
        let footprints = group.iter().filter(move |it| it.side == side);
        footprints.flat_map(|it| it.rows().map(|row| (it.entry, row)))
    };
    check_disjoint(rows(Side::Source), rows(Side::Destination), &mut Scratch::with_room(count)?)
}

fn row_count(group: &[Footprint]) -> usize {
    group.iter().fold(0, |sum, it| sum.saturating_add(it.row_count()))
}
