//! A layout's axes, wherever they are kept. A `Layout` has room for many, so the checks borrow them.

/// Its parts are those of a valid `Layout`.
#[derive(Clone, Copy)]
pub(crate) struct LayoutRef<'a> {
    pub shape: &'a [usize],
    pub strides: &'a [usize],
    /// Missing axes run forwards.
    pub reversed: &'a [bool],
    pub offset: usize,
}

impl LayoutRef<'_> {
    /// The position of the element whose indices are all 0, in a layout that is not empty.
    pub fn first(self) -> usize {
        let reversed = (0..self.reversed.len()).filter(|&axis| self.reversed[axis]);
        reversed
            .fold(self.offset, |first, axis| first + (self.shape[axis] - 1) * self.strides[axis])
    }

    /// The bytes from one position of an axis to the next, in a layout that fits in memory.
    pub fn step_bytes(self, axis: usize, element_bytes: usize) -> isize {
        let bytes = if self.shape[axis] > 1 { self.strides[axis] * element_bytes } else { 0 };
        if self.reversed.get(axis) == Some(&true) { -(bytes as isize) } else { bytes as isize }
    }

    pub fn is_empty(self) -> bool {
        self.shape.contains(&0)
    }

    /// The least length of a buffer that holds every element.
    pub fn end(self) -> usize {
        if self.is_empty() {
            return 0;
        }
        let reach = self.shape.iter().zip(self.strides).map(|(len, stride)| (len - 1) * stride);
        (self.offset + reach.sum::<usize>()).saturating_add(1)
    }
}
