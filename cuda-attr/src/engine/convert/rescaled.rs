//! A converting copy, restated as if both its sides had the same size of element.
//!
//! The side next to the converter gets addresses of its own for that, in which each piece takes a range that is
//! apart from the others. Only the converter sees them, and turns them back into real ones.

use super::number_type::Conversion;
use crate::copy::check::{Axes, Axis, Region, Strided};
use crate::copy::{Piece, ResolvedCopy};
use crate::engine::mover::route::LaunchWidth;
use crate::kinds::{DESTINATION, SOURCE};
use crate::scratch::{Scratch, make_room};
use crate::{Error, Result, Side};

/// Each piece's range starts at a multiple of this, which is no less than any element or word.
const ALIGNMENT: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Converter {
    Kernel(LaunchWidth),
    /// The threads that fill or empty the staging slots.
    Host,
}

pub(crate) struct Rescaled {
    pub conversion: Conversion,
    pub converter: Converter,
    /// The side whose addresses are rescaled. The restated copy has the other side's elements.
    pub side: Side,
    /// In order.
    origins: Vec<Origin>,
}

/// The lowest byte of a piece on the rescaled side.
struct Origin {
    rescaled: u64,
    real: u64,
}

impl Rescaled {
    /// Returns the restated copy too, whose offsets are addresses.
    pub(super) fn new(
        copy: &ResolvedCopy<'_>,
        conversion: Conversion,
        converter: Converter,
        side: Side,
    ) -> Result<(Self, Strided)> {
        let mut rescaled = Self { conversion, converter, side, origins: Vec::new() };
        let (mut regions, mut end, sizes) = (Scratch::default(), 0_u64, conversion.sizes());
        let (side, unit) = (side as usize, rescaled.unit());
        // A copy is checked with the source's elements on both sides.
        let elements = |bytes: isize| bytes / sizes[SOURCE] as isize;
        for Piece { entry, buffers, first_row, axes } in
            copy.pieces().filter(|piece| piece.first_row.bytes > 0)
        {
            let base = copy.span(buffers, [0; 2], 0).dst;
            let mut offsets = [
                first_row.src,
                base + (first_row.dst - base) / sizes[SOURCE] as u64 * sizes[DESTINATION] as u64,
            ];
            let restate = |axis: &Axis| Axis {
                strides: axis.strides.map(|bytes| elements(bytes) * unit as isize),
                ..*axis
            };
            let (axes, row_bytes) =
                (Axes::from_iter(axes.iter().map(restate)), first_row.bytes / sizes[SOURCE] * unit);

            let reach = |axis: &Axis| (axis.pitch(side) * (axis.len - 1)) as u64;
            let below: u64 = axes.iter().filter(|axis| axis.strides[side] < 0).map(reach).sum();
            let bytes = axes.iter().map(reach).sum::<u64>() + row_bytes as u64;
            let real = offsets[side] - below / unit as u64 * sizes[side] as u64;
            offsets[side] = end + below;
            make_room(&mut rescaled.origins, 1).and(regions.make_room(1))?;
            rescaled.origins.push(Origin { rescaled: end, real });
            regions.push(Region { entry, buffers, offsets, row_bytes, axes });
            end += (bytes + 1).next_multiple_of(ALIGNMENT);
            if end > isize::MAX as u64 {
                return Err(Error::TooLarge {
                    what: "bytes",
                    count: end as usize,
                    limit: isize::MAX as usize,
                });
            }
        }
        Ok((
            rescaled,
            Strided { regions, excess: Vec::new(), entries: copy.validated.shape.entries() },
        ))
    }

    /// The bytes of the original source behind this many bytes of the restated copy.
    pub fn source_bytes(&self, bytes: u64) -> u64 {
        bytes / self.unit() as u64 * self.conversion.from.bytes() as u64
    }

    /// The size of the restated copy's elements.
    pub(super) fn unit(&self) -> usize {
        self.conversion.sizes()[1 - self.side as usize]
    }

    /// What a distance in the restated copy comes to on the rescaled side.
    pub(super) fn real_bytes(&self, bytes: isize) -> isize {
        bytes / self.unit() as isize * self.conversion.sizes()[self.side as usize] as isize
    }

    pub(super) fn real_address(&self, address: u64) -> u64 {
        let index = self.origins.partition_point(|origin| origin.rescaled <= address) - 1;
        let Origin { rescaled, real } = self.origins[index];
        real + self.real_bytes((address - rescaled) as isize) as u64
    }
}
