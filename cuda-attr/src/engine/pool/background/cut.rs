//! Cuts a transfer into pieces whose rows are neighbours in the files. A *row* is one block in one layer.

use std::ops::Range;

/// Large enough for a disk and for the link, and small enough for the CPU's cache and for a prompt turn of the queue.
pub(super) const PIECE_BYTES: usize = 1 << 20;

/// Some layers of some of a transfer's pairs, which are sorted by their place in the files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Piece {
    pub pairs: Range<usize>,
    pub layers: Range<usize>,
    /// Whether the files keep the blocks of a layer together, rather than the layers of a block.
    pub is_layer_major: bool,
}

impl Piece {
    /// The pair and the layer of each row, in the order of the files.
    pub fn rows(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        let (pairs, layers) = (self.pairs.len(), self.layers.len());
        (0..pairs * layers).map(move |row| {
            let (pair, layer) = if self.is_layer_major {
                (row % pairs, row / pairs)
            } else {
                (row / layers, row % layers)
            };
            (self.pairs.start + pair, self.layers.start + layer)
        })
    }

    /// How many rows lie between two layers, and between two pairs, when the rows are packed in that order.
    pub fn strides(&self) -> [usize; 2] {
        if self.is_layer_major { [self.pairs.len(), 1] } else { [1, self.layers.len()] }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Cut {
    /// The axis along which rows are neighbours in the files.
    inner: CutAxis,
    outer: CutAxis,
    is_layer_major: bool,
}

#[derive(Clone, Copy)]
struct CutAxis {
    len: usize,
    step: usize,
}

impl CutAxis {
    /// Cuts `len` into the fewest equal steps of at most `most`.
    fn new(len: usize, most: usize) -> Self {
        Self { len, step: len.div_ceil(len.div_ceil(most.max(1))) }
    }

    fn steps(self) -> usize {
        self.len.div_ceil(self.step)
    }

    fn range(self, index: usize) -> Range<usize> {
        index * self.step..self.len.min((index + 1) * self.step)
    }
}

impl Cut {
    /// There must be a pair and a layer. A piece has at most `most_rows`, but never less than one row.
    pub fn new(pairs: usize, layers: usize, most_rows: usize, is_layer_major: bool) -> Self {
        let (inner, outer) = if is_layer_major { (pairs, layers) } else { (layers, pairs) };
        Self {
            inner: CutAxis::new(inner, most_rows),
            outer: CutAxis::new(outer, most_rows / inner),
            is_layer_major,
        }
    }

    pub fn pieces(self) -> usize {
        self.inner.steps() * self.outer.steps()
    }

    /// The rows of the largest piece.
    pub fn most_rows(self) -> usize {
        self.inner.step * self.outer.step
    }

    pub fn piece(self, index: usize) -> Piece {
        let inner = self.inner.range(index % self.inner.steps());
        let outer = self.outer.range(index / self.inner.steps());
        let (pairs, layers) = if self.is_layer_major { (inner, outer) } else { (outer, inner) };
        Piece { pairs, layers, is_layer_major: self.is_layer_major }
    }
}

#[cfg(test)]
mod tests {
    use super::Cut;

    #[test]
    fn the_pieces_hold_every_row_once_in_the_order_of_the_files() {
        for case in 0..9 * 9 * 30 * 2 {
            let (pairs, layers, most_rows) = (1 + case % 9, 1 + case / 9 % 9, case / 81 % 30);
            let is_layer_major = case >= 9 * 9 * 30;
            let cut = Cut::new(pairs, layers, most_rows, is_layer_major);
            assert!(cut.most_rows() <= most_rows.max(1));

            let pieces = Vec::from_iter((0..cut.pieces()).map(|index| cut.piece(index)));
            let place = |(pair, layer)| {
                if is_layer_major { layer * pairs + pair } else { pair * layers + layer }
            };
            assert!(pieces.iter().flat_map(|piece| piece.rows()).map(place).eq(0..pairs * layers));
        }
    }
}
