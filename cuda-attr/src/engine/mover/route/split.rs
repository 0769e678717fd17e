//! Divides the entries of a mixed batch into groups, each of which takes the route that suits it.

use super::kernels::{CopyLaunch, are_large, beat_driver, faster_kernel};
use super::limits::{LaunchWidth, MoverLimits};
use crate::Result;
use crate::copy::Piece;
use crate::copy::check::{List, MAX_AXES, Shape, positions};
use crate::copy::route::{CopySize, DriverCall, RoutingFacts, driver_call};
use crate::engine::copy::EngineCopy;

/// Within the device, describing the tiles of an entry of this size takes longer than a call of its own.
const HUGE_ENTRY_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EntryRoute {
    StridedKernels,
    CopyKernel,
    Driver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Split {
    pub strided: Option<LaunchWidth>,
    pub launch: Option<CopyLaunch>,
    /// For the rest, and for the copy kernel's share if there is no memory for descriptors.
    pub call: DriverCall,
    limits: MoverLimits,
    bytes: usize,
}

impl Split {
    /// A split, if some entries would be far slower on the way that suits the whole.
    pub(super) fn of(
        copy: &EngineCopy<'_>,
        size: CopySize,
        on: &RoutingFacts<'_>,
        limits: &MoverLimits,
    ) -> Result<Option<Self>> {
        let Some(width) = limits.width(copy.placement()) else { return Ok(None) };
        let has_large_entry = |list: &List| {
            let largest = list.items.iter().map(|item| item.bytes).max().unwrap_or(0);
            !is_small_entry(limits, width, largest, size.bytes)
        };
        let strided = match &copy.validated.shape {
            // No layout among these is large.
            Shape::Strided(_) if !are_large(1, size) => return Ok(None),
            Shape::Strided(strided) if strided.regions.len() > 1 => {
                let width = limits.strided_width(copy.placement(), size.bytes);
                // Only the strided kernels take a layout of very many axes as one piece.
                if width.is_none() && !strided.excess.is_empty() {
                    return Ok(None);
                }
                width
            }
            // The kernel is about as fast for large entries as the driver, which is far slower for small ones.
            Shape::List(_) if faster_kernel(limits, copy.placement(), size).is_none() => None,
            Shape::List(list)
                if size.bytes >= HUGE_ENTRY_BYTES
                    && copy.table().is_none()
                    && has_large_entry(list) =>
            {
                None
            }
            _ => return Ok(None),
        };
        let (launch, call) = (Some(CopyLaunch::general(size, width)), driver_call(copy, size, on)?);
        let (mut split, mut shares) = (
            Self { strided, launch, call, limits: *limits, bytes: size.bytes },
            [CopySize::default(); 3],
        );
        for piece in copy.whole_pieces() {
            let (share, size) = (&mut shares[split.entry_route(&piece) as usize], size_of(&piece));
            *share = CopySize {
                operations: share.operations + 1,
                rows: share.rows + size.rows,
                bytes: share.bytes + size.bytes,
            };
        }
        let [large, small, rest] = shares;
        split.strided = strided.filter(|_| large.rows > 0);
        split.launch = (small.rows >= limits.kernel_min_entries.max(1))
            .then(|| CopyLaunch::general(small, width));
        let ways = [
            split.strided.is_some(),
            split.launch.is_some(),
            rest.rows > 0 || split.launch.is_none() && small.rows > 0,
        ];
        Ok((ways.into_iter().filter(|&is_used| is_used).count() > 1).then_some(split))
    }

    pub fn entry_route(&self, piece: &Piece<'_>) -> EntryRoute {
        let size = size_of(piece);
        let is_small =
            |launch: CopyLaunch| is_small_entry(&self.limits, launch.width, size.bytes, self.bytes);
        match are_large(1, size) {
            _ if piece.axes.len() > MAX_AXES => EntryRoute::StridedKernels,
            true if self.strided.is_some_and(|width| beat_driver(&self.limits, width, size)) => {
                EntryRoute::StridedKernels
            }
            false if self.launch.is_some_and(is_small) => EntryRoute::CopyKernel,
            _ => EntryRoute::Driver,
        }
    }
}

/// Whether the copy kernel should take an entry of this size, in a copy of `total` bytes.
fn is_small_entry(limits: &MoverLimits, width: LaunchWidth, bytes: usize, total: usize) -> bool {
    width.host.map_or(bytes < HUGE_ENTRY_BYTES, |host| limits.is_small_entry(host, bytes, total))
}

/// Counts a layout as one operation for each row of its outer axes, beyond the two that a box has.
fn size_of(piece: &Piece<'_>) -> CopySize {
    let rows = positions(piece.axes);
    CopySize {
        operations: positions(piece.axes.get(2..).unwrap_or(&[])),
        rows,
        bytes: rows * piece.first_row.bytes,
    }
}
