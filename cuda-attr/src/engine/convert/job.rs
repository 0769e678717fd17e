//! Works out the parameters of one launch of a converting kernel.

use super::abi::{
    CONVERT_AXES, CONVERT_ENTRIES, ConvertAxis, ConvertEntry, ConvertJob, GROUP_LEN, NUMBER_BF16,
    NUMBER_F16, NUMBER_F32, NUMBER_F64, NUMBER_U8, TILE_GROUPS, TILE_LEN,
};
use super::number_type::NumberType;
use super::rescaled::Rescaled;
use crate::Side;
use crate::copy::Piece;
use crate::copy::check::{Axes, Axis, positions};
use crate::engine::mover::route::LaunchWidth;
use crate::kinds::{DESTINATION, SOURCE};

const _: () = assert!(size_of::<ConvertJob>() <= 4096);

/// A tile is square unless an axis is shorter than this.
const TILE_SIDE: usize = (TILE_LEN as usize).isqrt();

/// A tile holds no more than one matrix, so smaller matrices go faster number by number.
const MIN_PLANE_LEN: usize = TILE_LEN as usize / 8;

/// In the order of the kernels' names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ConvertKernel {
    Rows,
    Tiles,
}

pub(super) fn code_of(number: NumberType) -> u32 {
    match number {
        NumberType::U8 => NUMBER_U8,
        NumberType::F16 => NUMBER_F16,
        NumberType::Bf16 => NUMBER_BF16,
        NumberType::F32 => NUMBER_F32,
        NumberType::F64 => NUMBER_F64,
    }
}

/// Pieces of a restated copy that have the same axes, with their real addresses.
pub(super) struct ConvertLaunch<'a> {
    rescaled: &'a Rescaled,
    /// As the pieces have them.
    axes: Axes,
    pub kind: ConvertKernel,
    pub job: ConvertJob,
}

impl<'a> ConvertLaunch<'a> {
    pub fn new(rescaled: &'a Rescaled, first: &Piece<'_>, width: LaunchWidth) -> Self {
        let (given, side) = (Axes::from_iter(first.axes.iter().copied()), rescaled.side as usize);
        let mut axes = Axes::from_iter(given.iter().copied().filter(|axis| axis.len > 1));
        axes.iter_mut()
            .for_each(|axis| axis.strides[side] = rescaled.real_bytes(axis.strides[side]));
        axes.sort_unstable_by_key(|axis| axis.pitch(DESTINATION));
        let read_in_order = (0..axes.len()).filter(|&index| axes[index].pitch(SOURCE) > 0);
        let (kind, shift) = match read_in_order.min_by_key(|&index| axes[index].pitch(SOURCE)) {
            Some(across @ 1..)
                if first.first_row.bytes == rescaled.unit()
                    && axes[0].len * axes[across].len >= MIN_PLANE_LEN =>
            {
                axes.swap(1, across);
                let [along, across] =
                    [0, 1].map(|index| axes[index].len.min(TILE_SIDE).next_power_of_two());
                let width = if along < across { along } else { TILE_LEN as usize / across };
                (ConvertKernel::Tiles, width.ilog2())
            }
            _ => (ConvertKernel::Rows, 0),
        };
        let raw = |axis: &Axis| ConvertAxis {
            len: axis.len as u64,
            strides: axis.strides.map(|stride| stride as u64),
        };
        let mut job = ConvertJob {
            types: [rescaled.conversion.from, rescaled.conversion.to].map(code_of),
            entry_count: 0,
            axis_count: axes.len() as u32,
            shifts: [shift, TILE_LEN.ilog2() - shift],
            is_download: (width.host == Some(Side::Destination)).into(),
            rows: positions(&axes) as u64,
            axes: [ConvertAxis::default(); CONVERT_AXES as usize],
            entries: [ConvertEntry::default(); CONVERT_ENTRIES as usize],
        };
        job.axes.iter_mut().zip(&*axes).for_each(|(place, axis)| *place = raw(axis));
        let mut load = Self { rescaled, axes: given, kind, job };
        load.add(first);
        load
    }

    /// Returns whether the piece could join the others.
    pub fn add(&mut self, piece: &Piece<'_>) -> bool {
        let (count, row_len) =
            (self.job.entry_count as usize, (piece.first_row.bytes / self.rescaled.unit()) as u64);
        if count == self.job.entries.len()
            || *self.axes != *piece.axes
            || self.kind == ConvertKernel::Tiles && row_len > 1
        {
            return false;
        }
        let tiles = match self.kind {
            ConvertKernel::Rows => {
                (row_len.div_ceil(GROUP_LEN.into()) * self.job.rows).div_ceil(TILE_GROUPS.into())
            }
            ConvertKernel::Tiles => {
                let [along, across] = [0, 1].map(|index| self.job.axes[index].len);
                let (planes, shifts) = (self.job.rows / along / across, self.job.shifts);
                along.div_ceil(1 << shifts[0]) * across.div_ceil(1 << shifts[1]) * planes
            }
        };
        let (mut first, side) = (piece.first_row.starts(), self.rescaled.side as usize);
        first[side] = self.rescaled.real_address(first[side]);
        self.job.entries[count] =
            ConvertEntry { first, row_len, tiles_so_far: self.tiles() + tiles };
        self.job.entry_count += 1;
        true
    }

    pub fn tiles(&self) -> u64 {
        self.job.entries[..self.job.entry_count as usize]
            .last()
            .map_or(0, |entry| entry.tiles_so_far)
    }
}
