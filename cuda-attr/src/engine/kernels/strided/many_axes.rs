//! Works out the parameters of the kernel for layouts that have more axes than the other kernels take.

use super::gather::divisor;
use crate::Side;
use crate::copy::Piece;
use crate::copy::check::{Axis, AxisList, MAX_AXES, positions};
use crate::engine::kernels::WORD;
use crate::engine::kernels::abi::{
    DividedAxis, MANY_AXES, MANY_AXES_REPEATS, ManyAxesJob, THREADS,
};
use crate::kinds::{DESTINATION, SOURCE};

/// If the inner axes alone cover this much, a launch of a faster kernel for each position of the others is better.
const LARGE_PIECE_BYTES: usize = 4 << 20;

/// The first axes stay with the threads until they have this many positions, so that a warp's units are neighbours.
const WARP: usize = 32;

impl ManyAxesJob {
    /// The job of a piece with more than `MAX_AXES` axes, if this kernel suits it. `host` is the side on the host.
    pub fn new(piece: &Piece<'_>, host: Option<Side>) -> Option<Self> {
        let (first, row_bytes) = (piece.first_row.starts(), piece.first_row.bytes);
        let pitches = piece.axes.iter().map(|axis| axis.pitch(SOURCE) | axis.pitch(DESTINATION));
        let bits = pitches.fold(row_bytes | WORD, |bits, pitch| bits | pitch);
        let unit: usize = 1 << (bits as u64 | first[SOURCE] | first[DESTINATION]).trailing_zeros();
        let row = Axis { len: row_bytes / unit, strides: [unit as isize; 2] };
        let all = piece.axes.iter().copied().chain([row]).filter(|axis| axis.len > 1);
        let mut axes = AxisList::<{ MANY_AXES as usize }>::from_iter(all);
        // Neighbouring threads take neighbouring units on the side where scattered accesses cost most.
        let costly_side = host.unwrap_or(Side::Destination);
        axes.sort_unstable_by_key(|axis| axis.pitch(costly_side as usize));
        let divided_axes = move_repeated_axes_last(&mut axes, costly_side.other());
        let (divided, repeated) = axes.split_at(divided_axes);

        let units = i32::try_from(positions(divided)).ok()? as u32;
        if row_bytes * positions(&piece.axes[..MAX_AXES]) >= LARGE_PIECE_BYTES {
            return None;
        }
        let mut job = Self {
            first,
            unit: unit as u32,
            divided_axes: divided_axes as u32,
            units,
            repeats: positions(repeated) as u32,
            distances: Default::default(),
            axis_count: axes.len() as u32,
            is_download: (host == Some(Side::Destination)).into(),
            axes: [DividedAxis::default(); MANY_AXES as usize],
        };
        for position in 0..positions(repeated) {
            job.distances[position] = Axis::locate(repeated, [0; 2], position);
        }
        for (raw, axis) in job.axes.iter_mut().zip(&*axes) {
            let len = axis.len as u32;
            let (shift, reciprocal) = divisor(len);
            *raw = DividedAxis {
                strides: axis.strides.map(|stride| stride as u64),
                len,
                shift,
                reciprocal,
            };
        }
        Some(job)
    }

    pub fn tiles(&self) -> u32 {
        self.units.div_ceil(THREADS)
    }
}

/// Chooses a few short axes for each thread to walk by itself, which spares it most divisions, and returns the number
/// of the others. It prefers those whose units are neighbours on `side`.
fn move_repeated_axes_last(axes: &mut [Axis], side: Side) -> usize {
    let kept =
        (0..axes.len()).find(|&count| positions(&axes[..count]) >= WARP).unwrap_or(axes.len());
    let mut divided = axes.len();
    loop {
        let room = MANY_AXES_REPEATS as usize / positions(&axes[divided..]);
        let fitting = (kept..divided).filter(|&index| axes[index].len <= room);
        let Some(best) = fitting.min_by_key(|&index| axes[index].pitch(side as usize)) else {
            return divided;
        };
        axes[best..divided].rotate_left(1);
        divided -= 1;
    }
}
