//! The axes of a strided copy, and their simplest form.

use std::ops::Deref;

use crate::Layout;
use crate::memory::MAX_DIMENSIONS;

/// A dimension of a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Axis {
    pub len: usize,
    /// The bytes between neighbours in the source, and in the destination.
    pub strides: [usize; 2],
}

impl Axis {
    /// How far the position with this index lies from the first, on each side.
    #[inline]
    pub fn offsets(axes: &[Self], mut index: usize) -> [usize; 2] {
        let mut offsets = [0; 2];
        for axis in axes {
            offsets = [0, 1].map(|side| offsets[side] + index % axis.len * axis.strides[side]);
            index /= axis.len;
        }
        offsets
    }

    /// Whether this axis carries on, on both sides, where `inner` ends.
    fn continues(self, inner: Self) -> bool {
        self.strides.map(Some) == inner.strides.map(|stride| stride.checked_mul(inner.len))
    }
}

/// Axes, innermost first.
#[derive(Clone, Copy, Default)]
pub(crate) struct Axes {
    axes: [Axis; MAX_DIMENSIONS],
    count: usize,
}

impl Axes {
    /// The bytes of the longest contiguous row, and the fewest axes along which it repeats, in the
    /// destination's order. The layouts have one shape, and fit in memory.
    pub fn simplified(from: &Layout, to: &Layout, element_bytes: usize) -> (usize, Self) {
        let all = from.shape().iter().zip(from.strides()).zip(to.strides());
        let mut axes =
            Self::from_iter(all.filter(|((len, _), _)| **len > 1).map(|((&len, src), dst)| Axis {
                len,
                strides: [src * element_bytes, dst * element_bytes],
            }));
        // An element is an axis of bytes. Whatever merges into it makes the row longer.
        let row_bytes = axes.absorb_into(Axis { len: element_bytes, strides: [1, 1] }).len;
        axes.axes[..axes.count].sort_unstable_by_key(|axis| axis.strides[1]);
        let mut merged = Self::default();
        while !axes.is_empty() {
            let innermost = axes.remove(0);
            merged.push(axes.absorb_into(innermost));
        }
        (row_bytes, merged)
    }

    fn push(&mut self, axis: Axis) {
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

impl FromIterator<Axis> for Axes {
    fn from_iter<I: IntoIterator<Item = Axis>>(axes: I) -> Self {
        let mut all = Self::default();
        axes.into_iter().for_each(|axis| all.push(axis));
        all
    }
}

impl Deref for Axes {
    type Target = [Axis];

    #[inline]
    fn deref(&self) -> &[Axis] {
        &self.axes[..self.count]
    }
}
