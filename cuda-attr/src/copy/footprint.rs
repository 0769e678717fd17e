//! Overlap of strided copies. The test is exact, and nothing here calls the driver.
//!
//! Layouts are first told apart by their outer bounds, then by where they fall within each stride,
//! which settles tiles and columns of a shared grid however many rows they have. Only layouts that
//! still interleave after that are compared row by row.

use std::cell::Cell;

use super::check::{Extent, find_clash, with_extents};
use super::scratch::with_scratch;
use super::work::check_limit;
use crate::memory::MAX_DIMENSIONS;
use crate::{Error, Layout, Result, Side};

/// The bytes that one side of one entry touches: a contiguous row, repeated along some axes.
#[derive(Clone, Copy)]
pub(crate) struct Footprint {
    side: Side,
    entry: usize,
    start: u64,
    row_bytes: u64,
    /// Stride in bytes and length, innermost first. Unused axes have a length of 1.
    axes: [(u64, u64); MAX_DIMENSIONS],
    /// Where it falls under the projection in use.
    shadow: Extent,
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

    fn rows(&self) -> impl Iterator<Item = Extent> + '_ {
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
pub(crate) fn check_footprints(footprints: impl Iterator<Item = Footprint>) -> Result<()> {
    thread_local!(static ALL: Cell<Vec<Footprint>> = Cell::default());

    with_scratch(&ALL, |all| {
        all.extend(footprints);
        let mut rows_compared = 0;
        for written in all.iter().filter(|it| it.side == Side::Destination && !it.is_nested()) {
            if written.has_more_bytes_than_room() {
                let Footprint { side, entry, .. } = *written;
                return Err(Error::Overlap { side, entry, writer: entry });
            }
            compare_rows(std::slice::from_ref(written), &mut rows_compared)?;
        }
        separate(all, u64::MAX, MAX_DIMENSIONS, &mut rows_compared)
    })
}

/// Splits `group` by where its members fall modulo `period`, and looks closer at each cluster.
fn separate(
    group: &mut [Footprint],
    period: u64,
    depth: usize,
    rows_compared: &mut usize,
) -> Result<()> {
    let base = group.iter().map(|it| it.start).min().unwrap_or(0);
    let mut wraps = false;
    for footprint in &mut *group {
        let start = (footprint.start - base) % period;
        let end = start.saturating_add(footprint.reach(|stride| !stride.is_multiple_of(period)));
        wraps |= end > period;
        footprint.shadow = (start, end);
    }
    group.sort_unstable_by_key(|it| it.shadow);

    let mut rest = group;
    while let Some(first) = rest.first() {
        let mut end = first.shadow.1;
        let joins = |it: &&Footprint| {
            let joins = wraps || it.shadow.0 < end;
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
            Some(period) if depth > 0 => separate(cluster, period, depth - 1, rows_compared)?,
            _ => compare_rows(cluster, rows_compared)?,
        }
    }
    Ok(())
}

fn compare_rows(group: &[Footprint], rows_compared: &mut usize) -> Result<()> {
    *rows_compared =
        group.iter().fold(*rows_compared, |sum, it| sum.saturating_add(it.row_count()));
    check_limit("rows of interleaved layouts compared", *rows_compared)?;
    let rows = |side| {
        let footprints = group.iter().filter(move |it| it.side == side);
        footprints.flat_map(|it| it.rows().map(|row| (it.entry, row)))
    };
    with_extents(|writes| {
        writes.extend(rows(Side::Destination).map(|(_, row)| row));
        match find_clash(writes, rows(Side::Source).map(|(_, row)| row)) {
            Some(clash) => Err(clash.name(rows(Side::Source), rows(Side::Destination))),
            None => Ok(()),
        }
    })
}
