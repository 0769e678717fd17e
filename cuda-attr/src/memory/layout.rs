//! Strided layouts.

use std::fmt;
use std::ops::RangeBounds;

use super::layout_ref::LayoutRef;
use super::range::resolve;
use crate::error::{require_at_least, require_count};
use crate::{Error, Result};

pub(crate) const MAX_DIMENSIONS: usize = 32;

/// Which elements of a buffer a strided copy touches: a shape, strides and an offset, as in NumPy
/// or DLPack.
///
/// Strides and the offset count elements. There are up to 32 dimensions, outermost first. An axis may
/// be [reversed](Self::reverse), which changes the order of the elements and not which they are.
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
    reversed: [bool; MAX_DIMENSIONS],
}

impl Layout {
    /// A layout with the given strides. A stride of 0 repeats an element, which suits a source.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// let padded = Layout::new(&[3, 4], &[8, 1], 0)?;
    /// assert_eq!(padded, Layout::contiguous(&[3, 8])?.slice(1, ..4)?);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NegativeStride`], [`Error::Dimensions`], [`Error::CountMismatch`] or
    /// [`Error::SizeOverflow`].
    pub fn new(shape: &[usize], strides: &[isize], offset: usize) -> Result<Self> {
        let mut layout = Self { offset, ..Self::with_shape(shape)? };
        require_count("strides", shape.len(), strides.len())?;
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

    /// A layout whose strides may be negative, as `ndarray`, NumPy and DLPack give them. `first` is the
    /// position of the element whose indices are all 0.
    ///
    /// ```
    /// # use cuda_attr::Layout;
    /// let upside_down = Layout::signed(&[3, 4], &[-4, 1], 8)?;
    /// assert_eq!(upside_down, Layout::contiguous(&[3, 4])?.reverse(0)?);
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`new`](Self::new), with [`Error::NegativeStride`] only for an axis that runs past the
    /// start of the buffer.
    pub fn signed(shape: &[usize], strides: &[isize], first: usize) -> Result<Self> {
        let (mut forwards, mut offset) = (strides.to_vec(), first);
        let mut reversed = Self::with_shape(shape)?.reversed;
        for (axis, (&len, stride)) in shape.iter().zip(&mut forwards).enumerate() {
            if *stride < 0 && len > 1 {
                let reach = if shape.contains(&0) { 0 } else { len - 1 };
                let lowest = offset.checked_sub(reach.saturating_mul(stride.unsigned_abs()));
                offset = lowest.ok_or(Error::NegativeStride { axis, stride: *stride })?;
                (*stride, reversed[axis]) = (stride.saturating_neg(), true);
            }
        }
        Ok(Self { reversed, ..Self::new(shape, &forwards, offset)? })
    }

    /// The packed, row-major layout of `shape`, from the start of the buffer.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// assert_eq!(Layout::contiguous(&[2, 3, 4])?.strides(), [12, 4, 1]);
    /// # Ok::<(), Error>(())
    /// ```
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
        let (zeros, reversed) = ([0; MAX_DIMENSIONS], [false; MAX_DIMENSIONS]);
        let mut layout = Self { dimensions, shape: zeros, strides: zeros, offset: 0, reversed };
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

    /// The position of the lowest element in the buffer. It is the first, unless an axis is reversed.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Whether this axis exists and runs towards lower positions.
    pub fn is_reversed(&self, axis: usize) -> bool {
        self.reversed.get(axis) == Some(&true)
    }

    /// Visits one axis in the opposite order.
    ///
    /// The driver copies only forwards, so without a mover each position of an axis that is reversed on
    /// just one side takes an operation of its own.
    ///
    /// ```
    /// # use cuda_attr::{CopyAttributes, Driver, Layout};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mut text, mut mirrored) = (device.new_stream()?, device.alloc(4)?, device.alloc(4)?);
    /// text.copy_from_slice(b"abcd", &stream)?;
    /// let rows = Layout::contiguous(&[2, 2])?;
    /// text.copy_strided_to(&mut mirrored, rows.reverse(1)?, rows, &stream, CopyAttributes::new())?;
    /// assert_eq!(mirrored.to_vec(&stream)?, b"badc");
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::BadAxis`].
    pub fn reverse(mut self, axis: usize) -> Result<Self> {
        self.len_of(axis)?;
        self.reversed[axis] ^= true;
        Ok(self)
    }

    /// Keeps a range of one axis.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// let rows = Layout::contiguous(&[4, 10])?.slice(0, 1..3)?;
    /// assert_eq!((rows.shape(), rows.offset()), (&[2, 10][..], 10));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::BadAxis`] or [`Error::InvalidRange`].
    pub fn slice(mut self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = resolve(range, self.len_of(axis)?)?;
        if !range.is_empty() {
            let skipped =
                if self.reversed[axis] { self.shape[axis] - range.end } else { range.start };
            self.offset += skipped * self.strides[axis];
        }
        self.shape[axis] = range.len();
        Ok(self)
    }

    /// Keeps every `step`th position of one axis.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// let even = Layout::contiguous(&[5])?.step_by(0, 2)?;
    /// assert_eq!((even.shape(), even.strides()), (&[3][..], &[2][..]));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::BadAxis`], or [`Error::TooSmall`] for a step of 0.
    pub fn step_by(mut self, axis: usize, step: usize) -> Result<Self> {
        require_at_least("the step", step, 1)?;
        let len = self.len_of(axis)?;
        if self.reversed[axis] {
            self.offset += len.saturating_sub(1) % step * self.strides[axis];
        }
        self.shape[axis] = len.div_ceil(step);
        if self.shape[axis] > 1 {
            self.strides[axis] *= step;
        }
        Ok(self)
    }

    /// Keeps one position of an axis, and removes that axis.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// let green = Layout::contiguous(&[100, 3])?.index(1, 1)?;
    /// assert_eq!(green, Layout::new(&[100], &[3], 1)?);
    /// # Ok::<(), Error>(())
    /// ```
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
        layout.reversed[axis] = false;
        layout.reversed[axis..].rotate_left(1);
        layout.dimensions -= 1;
        Ok(layout)
    }

    /// Reorders the axes: the new axis `i` is the old axis `axes[i]`.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// let planar = Layout::contiguous(&[480, 640, 3])?.permute(&[2, 0, 1])?;
    /// assert_eq!((planar.shape(), planar.strides()), (&[3, 480, 640][..], &[1, 1920, 3][..]));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::CountMismatch`] or [`Error::BadAxis`].
    pub fn permute(self, axes: &[usize]) -> Result<Self> {
        let (mut layout, dimensions) = (self, self.dimensions);
        require_count("axes", dimensions, axes.len())?;
        for (new, &axis) in axes.iter().enumerate() {
            if axes[..new].contains(&axis) {
                return Err(Error::BadAxis { axis, dimensions });
            }
            layout.shape[new] = self.len_of(axis)?;
            (layout.strides[new], layout.reversed[new]) = (self.strides[axis], self.reversed[axis]);
        }
        Ok(layout)
    }

    /// Moves a layout that starts at 0.
    pub(crate) fn starting_at(self, offset: usize) -> Result<Self> {
        let overflow = Error::SizeOverflow { what: "the layout's reach", count: offset, each: 1 };
        self.end().checked_add(offset).ok_or(overflow)?;
        Ok(Self { offset, ..self })
    }

    pub(crate) fn by_ref(&self) -> LayoutRef<'_> {
        let reversed = &self.reversed[..self.dimensions];
        LayoutRef { shape: self.shape(), strides: self.strides(), reversed, offset: self.offset }
    }

    /// The least length of a buffer that holds every element.
    pub(crate) fn end(&self) -> usize {
        self.by_ref().end()
    }

    fn len_of(&self, axis: usize) -> Result<usize> {
        self.shape().get(axis).copied().ok_or(Error::BadAxis { axis, dimensions: self.dimensions })
    }
}

impl fmt::Debug for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = f.debug_struct("Layout");
        text.field("shape", &self.shape()).field("strides", &self.strides());
        if self.reversed.contains(&true) {
            text.field("reversed", &&self.reversed[..self.dimensions]);
        }
        text.field("offset", &self.offset).finish()
    }
}
