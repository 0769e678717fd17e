//! Strided layouts.

use std::fmt;
use std::ops::RangeBounds;

use super::range::resolve;
use crate::{Error, Result};

pub(crate) const MAX_DIMENSIONS: usize = 8;

/// Which elements of a buffer a strided copy touches: a shape, strides and an offset, as in NumPy
/// or DLPack.
///
/// Strides and the offset count elements. There are up to 8 dimensions, outermost first.
///
/// ```
/// # use cuda_attr::Layout;
/// let grid = Layout::contiguous(&[64, 32, 16])?;
/// let face = grid.index(2, 15)?.slice(0, 1..63)?;
/// assert_eq!((face.shape(), face.strides(), face.offset()), (&[62, 32][..], &[512, 16][..], 527));
/// # Ok::<(), cuda_attr::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layout {
    dimensions: usize,
    shape: [usize; MAX_DIMENSIONS],
    strides: [usize; MAX_DIMENSIONS],
    offset: usize,
}

impl Layout {
    /// A layout with the given strides. A stride of 0 repeats an element, which suits a source.
    ///
    /// # Errors
    ///
    /// [`Error::NegativeStride`], [`Error::Dimensions`], [`Error::CountMismatch`] or
    /// [`Error::SizeOverflow`].
    pub fn new(shape: &[usize], strides: &[isize], offset: usize) -> Result<Self> {
        let mut layout = Self { offset, ..Self::with_shape(shape)? };
        if strides.len() != shape.len() {
            let (expected, found) = (shape.len(), strides.len());
            return Err(Error::CountMismatch { what: "strides", expected, found });
        }
        let mut last = offset;
        for (axis, (&len, &stride)) in shape.iter().zip(strides).enumerate() {
            // An axis that is never stepped along may have any stride.
            if stride < 0 && len > 1 {
                return Err(Error::NegativeStride { axis, stride });
            }
            let each = stride.unsigned_abs();
            layout.strides[axis] = each;
            last = (len.saturating_sub(1).checked_mul(each))
                .and_then(|reach| last.checked_add(reach))
                .ok_or(Error::SizeOverflow { what: "the layout's reach", count: len, each })?;
        }
        Ok(layout)
    }

    /// The packed, row-major layout of `shape`, from the start of the buffer.
    ///
    /// # Errors
    ///
    /// [`Error::Dimensions`] or [`Error::SizeOverflow`].
    pub fn contiguous(shape: &[usize]) -> Result<Self> {
        Self::padded(shape, 1).map(|(layout, _)| layout)
    }

    /// Pads rows to a multiple of `row_multiple`, and also returns the length that this takes.
    pub(super) fn padded(shape: &[usize], row_multiple: usize) -> Result<(Self, usize)> {
        let mut layout = Self::with_shape(shape)?;
        let (mut each, mut multiple) = (1_usize, row_multiple);
        for (axis, &count) in shape.iter().enumerate().rev() {
            layout.strides[axis] = each;
            each = (count.checked_next_multiple_of(multiple))
                .and_then(|padded| padded.checked_mul(each))
                .ok_or(Error::SizeOverflow { what: "the layout's length", count, each })?;
            multiple = 1;
        }
        Ok((layout, each))
    }

    fn with_shape(shape: &[usize]) -> Result<Self> {
        let dimensions = shape.len();
        let mut layout = Self { dimensions, shape: [0; 8], strides: [0; 8], offset: 0 };
        let too_many = Error::Dimensions { found: dimensions, min: 0, max: MAX_DIMENSIONS };
        layout.shape.get_mut(..dimensions).ok_or(too_many)?.copy_from_slice(shape);
        Ok(layout)
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.dimensions]
    }

    /// The distance between neighbours along each axis.
    pub fn strides(&self) -> &[usize] {
        &self.strides[..self.dimensions]
    }

    /// The position of the first element in the buffer.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Keeps a range of one axis.
    ///
    /// # Errors
    ///
    /// [`Error::BadAxis`] or [`Error::InvalidRange`].
    pub fn slice(mut self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = resolve(range, self.len_of(axis)?)?;
        if !range.is_empty() {
            self.offset += range.start * self.strides[axis];
        }
        self.shape[axis] = range.len();
        Ok(self)
    }

    /// Keeps every `step`th position of one axis.
    ///
    /// # Errors
    ///
    /// [`Error::BadAxis`], or [`Error::TooSmall`] for a step of 0.
    pub fn step_by(mut self, axis: usize, step: usize) -> Result<Self> {
        if step == 0 {
            return Err(Error::TooSmall { what: "the step", found: 0, min: 1 });
        }
        self.shape[axis] = self.len_of(axis)?.div_ceil(step);
        if self.shape[axis] > 1 {
            self.strides[axis] *= step;
        }
        Ok(self)
    }

    /// Keeps one position of an axis, and removes that axis.
    ///
    /// # Errors
    ///
    /// [`Error::BadAxis`] or [`Error::InvalidRange`].
    pub fn index(self, axis: usize, index: usize) -> Result<Self> {
        let mut layout = self.slice(axis, index..=index)?;
        for values in [&mut layout.shape, &mut layout.strides] {
            values[axis] = 0;
            values[axis..].rotate_left(1);
        }
        layout.dimensions -= 1;
        Ok(layout)
    }

    /// Reorders the axes: the new axis `i` is the old axis `axes[i]`.
    ///
    /// # Errors
    ///
    /// [`Error::CountMismatch`] or [`Error::BadAxis`].
    pub fn permute(self, axes: &[usize]) -> Result<Self> {
        let (mut layout, dimensions) = (self, self.dimensions);
        if axes.len() != dimensions {
            return Err(Error::CountMismatch {
                what: "axes",
                expected: dimensions,
                found: axes.len(),
            });
        }
        for (new, &axis) in axes.iter().enumerate() {
            if axes[..new].contains(&axis) {
                return Err(Error::BadAxis { axis, dimensions });
            }
            layout.shape[new] = self.len_of(axis)?;
            layout.strides[new] = self.strides[axis];
        }
        Ok(layout)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.shape().contains(&0)
    }

    /// The least length of a buffer that holds every element.
    pub(crate) fn end(&self) -> usize {
        if self.is_empty() {
            return 0;
        }
        let reach = self.shape().iter().zip(self.strides()).map(|(len, stride)| (len - 1) * stride);
        (self.offset + reach.sum::<usize>()).saturating_add(1)
    }

    fn len_of(&self, axis: usize) -> Result<usize> {
        self.shape().get(axis).copied().ok_or(Error::BadAxis { axis, dimensions: self.dimensions })
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layout")
            .field("shape", &self.shape())
            .field("strides", &self.strides())
            .field("offset", &self.offset)
            .finish()
    }
}
