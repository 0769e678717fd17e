//! Works out the parameters of the gathering kernel, for the layouts that suit it.

use std::iter;

use crate::copy::Piece;
use crate::copy::check::{Axes, Axis, positions};
use crate::engine::kernels::WORD;
use crate::engine::kernels::abi::{GATHER_AXES, GatherAxis, GatherJob, THREADS};
use crate::kinds::{DESTINATION, SOURCE};

/// The device's caches hold lines of this size.
const LINE_BYTES: usize = 128;
/// A warp can read this much of the source in any order, and still touch few lines.
const NEAR_BYTES: usize = 2 * LINE_BYTES;

impl GatherJob {
    /// The job of a copy within the device, if its destination is packed and its source suits.
    pub fn new(piece: &Piece<'_>) -> Option<Self> {
        let mut first = [piece.first_row.src, piece.first_row.dst];
        let (row_bytes, outer) =
            Axes::simplified(piece.axes.iter().copied(), piece.first_row.bytes, &mut first);
        let bits = outer.iter().fold(row_bytes, |bits, axis| bits | axis.pitch(SOURCE));
        let unit: usize =
            1 << (bits as u64 | first[SOURCE] | first[DESTINATION] | WORD as u64).trailing_zeros();
        let row = Axis { len: row_bytes / unit, strides: [unit as isize; 2] };
        let axes = iter::once(row).filter(|row| row.len > 1).chain(outer.iter().copied());
        if !(1..=GATHER_AXES as usize).contains(&axes.clone().count()) {
            return None;
        }
        let axes = Axes::from_iter(axes);
        let is_packed = (0..axes.len())
            .all(|index| axes[index].pitch(DESTINATION) == unit * positions(&axes[..index]));
        // The kernel of tiles moves narrow units in whole words, which is no help where gaps take most of the time.
        let suits = match unit {
            1 => false,
            2 => axes.len() == 1 && axes[0].pitch(SOURCE) > unit,
            WORD if row_bytes >= LINE_BYTES => true,
            _ => is_read_in_order(&axes),
        };
        let fits = positions(&axes).max(reach(&axes) / unit) <= i32::MAX as usize;
        (is_packed && suits && fits).then(|| Self::of(first, unit, &axes))
    }

    fn of(first: [u64; 2], unit: usize, axes: &[Axis]) -> Self {
        let mut job = Self {
            first,
            unit: unit as u32,
            units: positions(axes) as u32,
            axis_count: axes.len() as u32,
            axes: Default::default(),
        };
        let mut inner = 0;
        for (raw, axis) in job.axes.iter_mut().zip(axes) {
            let (len, stride) = (axis.len as u32, (axis.strides[SOURCE] / unit as isize) as u32);
            let (shift, reciprocal) = divisor(len);
            *raw = GatherAxis { len, stride, carry: stride.wrapping_sub(inner), shift, reciprocal };
            inner = stride.wrapping_mul(len);
        }
        job
    }

    /// The launch needs all of these, since each thread moves one word's worth of units.
    pub fn thread_blocks(&self) -> u32 {
        self.units.div_ceil(THREADS * WORD as u32 / self.unit)
    }
}

/// The shift and the reciprocal with which a kernel divides any index below 2^31 by `len`.
pub(super) fn divisor(len: u32) -> (u32, u32) {
    let shift = len.next_power_of_two().ilog2();
    (shift, (1_u64 << (31 + shift)).div_ceil(len.into()) as u32)
}

/// The distance from the source's lowest unit to its highest.
fn reach(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| (axis.len - 1) * axis.pitch(SOURCE)).sum()
}

/// Whether the destination's order is also the source's, apart from inner axes that stay near.
fn is_read_in_order(axes: &[Axis]) -> bool {
    let near = (1..=axes.len()).take_while(|&count| reach(&axes[..count]) < NEAR_BYTES).count();
    axes[near..].is_sorted_by_key(|axis| axis.pitch(SOURCE))
}

// Buffers this large are too slow to simulate.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::copy::Span;

    fn job_of(len: usize, source_stride: isize) -> Option<GatherJob> {
        let axes = &[Axis { len, strides: [source_stride, 4] }];
        GatherJob::new(&Piece { entry: 0, buffers: [0; 2], first_row: Span::new([0; 2], 4), axes })
    }

    #[test]
    fn neither_an_index_nor_a_distance_may_reach_2_to_the_31() {
        assert!(job_of((1 << 31) - 1, 0).is_some() && job_of(1 << 31, 0).is_none());
        assert!(job_of(1 << 30, 8).is_some() && job_of((1 << 30) + 1, 8).is_none());
    }

    #[test]
    fn division_is_exact_up_to_the_last_index() {
        let last = i32::MAX as u64;
        for len in (1..31).flat_map(|bits| [1 << bits, (1 << bits) + 1, (2 << bits) - 1]) {
            let GatherAxis { reciprocal, shift, .. } = job_of(len as usize, 0).unwrap().axes[0];
            for index in [len - 1, len, last / len * len - 1, last / len * len, last] {
                assert_eq!((index * u64::from(reciprocal)) >> (31 + shift), index / len);
            }
        }
    }
}
