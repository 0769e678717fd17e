//! The axes of a strided copy, and their simplest form.

use std::ops::{Deref, DerefMut};

use crate::kinds::{DESTINATION, SOURCE};

/// The most axes of one piece of a copy. A layout that has more, once simplified, is cut into several.
pub(crate) const MAX_AXES: usize = 8;

/// A dimension of a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Axis {
    pub len: usize,
    /// The bytes between neighbours in the source, and in the destination.
    pub strides: [isize; 2],
}

impl Axis {
    /// Where the position with this index lies on each side, if the first lies at `at`.
    #[inline]
    pub fn locate(axes: &[Self], mut at: [u64; 2], mut index: usize) -> [u64; 2] {
        for axis in axes {
            at = axis.advance(at, index % axis.len);
            index /= axis.len;
        }
        at
    }

    #[inline]
    pub fn advance(self, at: [u64; 2], steps: usize) -> [u64; 2] {
        [0, 1].map(|side| at[side].wrapping_add_signed(steps as i64 * self.strides[side] as i64))
    }

    /// The distance between neighbours on one side, whichever way the axis runs.
    pub fn pitch(self, side: usize) -> usize {
        self.strides[side].unsigned_abs()
    }

    /// The same positions in an order that runs forwards on this side. It moves `first` to suit.
    pub fn forwards(self, side: usize, first: &mut [u64; 2]) -> Self {
        if self.strides[side] >= 0 {
            return self;
        }
        *first = self.advance(*first, self.len - 1);
        Self { strides: self.strides.map(|stride| -stride), ..self }
    }

    /// Whether this axis carries on, on both sides, where `inner` ends.
    fn continues(self, inner: Self) -> bool {
        self.strides.map(Some)
            == inner.strides.map(|stride| stride.checked_mul(inner.len.try_into().ok()?))
    }
}

/// Axes, innermost first.
pub(crate) type Axes = AxisList<MAX_AXES>;

#[derive(Clone, Copy)]
pub(crate) struct AxisList<const ROOM: usize> {
    axes: [Axis; ROOM],
    count: usize,
}

impl<const ROOM: usize> Default for AxisList<ROOM> {
    fn default() -> Self {
        Self { axes: [Axis::default(); ROOM], count: 0 }
    }
}

impl<const ROOM: usize> AxisList<ROOM> {
    /// The bytes of the longest contiguous row, and the fewest axes along which it repeats, in the
    /// destination's order and direction. It moves `first` to the row that now comes first.
    pub fn simplified(
        axes: impl Iterator<Item = Axis>,
        element_bytes: usize,
        first: &mut [u64; 2],
    ) -> (usize, Self) {
        let mut axes =
            Self::from_iter(axes.filter(|axis| axis.len > 1).map(|axis| axis.forwards(1, first)));
        // An element is an axis of bytes. Whatever merges into it makes the row longer.
        let row_bytes = axes.absorb_into(Axis { len: element_bytes, strides: [1, 1] }).len;
        axes.sort_unstable_by_key(|axis| axis.strides[DESTINATION]);
        let mut merged = Self::default();
        while !axes.is_empty() {
            let innermost = axes.remove(0);
            merged.push(axes.absorb_into(innermost));
        }
        (row_bytes, merged)
    }

    /// Takes out the shortest axes until the rest fit one piece, and returns both lists. The innermost axis of
    /// each side stays, so that the piece's accesses are still near each other.
    pub fn split_off_excess(mut self) -> (Axes, Self) {
        let mut excess = Self::default();
        while self.count > MAX_AXES {
            let source_innermost = (0..self.count).min_by_key(|&index| self[index].pitch(SOURCE));
            let candidates = (1..self.count).rev().filter(|&index| Some(index) != source_innermost);
            let shortest = candidates.min_by_key(|&index| self[index].len);
            excess.push(self.remove(shortest.expect("there are many axes")));
        }
        (self.iter().copied().collect(), excess)
    }

    pub fn push(&mut self, axis: Axis) {
        self.axes[self.count] = axis;
        self.count += 1;
    }

    fn remove(&mut self, index: usize) -> Axis {
        self.axes[index..self.count].rotate_left(1);
        self.count -= 1;
        self.axes[self.count]
    }

    /// Takes out every axis that lengthens `inner`.
    fn absorb_into(&mut self, mut inner: Axis) -> Axis {
        while let Some(index) = self.iter().position(|outer| outer.continues(inner)) {
            inner.len = inner.len.saturating_mul(self.remove(index).len);
        }
        inner
    }
}

/// How many positions the axes have, or `usize::MAX` if that is fewer.
#[inline]
pub(crate) fn positions(axes: &[Axis]) -> usize {
    axes.iter().fold(1, |count, axis| count.saturating_mul(axis.len))
}

impl<const ROOM: usize> FromIterator<Axis> for AxisList<ROOM> {
    fn from_iter<I: IntoIterator<Item = Axis>>(axes: I) -> Self {
        let mut all = Self::default();
        axes.into_iter().for_each(|axis| all.push(axis));
        all
    }
}

impl<const ROOM: usize> Deref for AxisList<ROOM> {
    type Target = [Axis];

    #[inline]
    fn deref(&self) -> &[Axis] {
        &self.axes[..self.count]
    }
}

impl<const ROOM: usize> DerefMut for AxisList<ROOM> {
    fn deref_mut(&mut self) -> &mut [Axis] {
        &mut self.axes[..self.count]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(row_bytes: usize, axes: &[Axis], first: [u64; 2]) -> Vec<[u64; 2]> {
        let rows = (0..positions(axes)).map(|row| Axis::locate(axes, first, row));
        let mut all = Vec::from_iter(
            rows.flat_map(|at| (0..row_bytes as u64).map(move |byte| at.map(|at| at + byte))),
        );
        all.sort_unstable();
        all
    }

    #[test]
    fn simplifying_pairs_the_same_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let stride = |_| random.choice([-6, -2, 0, 2, 4, 6, 12]).unwrap();
            let strides = [0; 6].map(stride);
            let axes = Axes::from_iter(
                strides
                    .chunks(2)
                    .map(|pair| Axis { len: random.usize(1..4), strides: [pair[0], pair[1]] }),
            );
            let mut first = [1000; 2];
            let (row_bytes, simple) = Axes::simplified(axes.iter().copied(), 2, &mut first);
            assert_eq!(bytes(row_bytes, &simple, first), bytes(2, &axes, [1000; 2]));
            assert!(simple.iter().all(|axis| axis.len > 1 && axis.strides[1] >= 0));
            assert!(simple.is_sorted_by_key(|axis| axis.pitch(1)));
        }
    }

    #[test]
    fn axes_that_continue_each_other_merge_even_backwards() {
        let axes = [(5, [-48, -24]), (3, [-16, -8]), (4, [2, 2])]
            .map(|(len, strides)| Axis { len, strides });
        let mut first = [1000; 2];
        let (row_bytes, simple) = Axes::simplified(axes.into_iter(), 2, &mut first);
        assert_eq!(
            (row_bytes, &*simple, first),
            (8, &[Axis { len: 15, strides: [16, 8] }][..], [776, 888])
        );
    }
}
