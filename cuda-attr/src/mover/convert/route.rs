//! Who converts a copy, and which way it goes. Nothing here calls the driver.

use super::rescaled::{Converter, Rescaled};
use crate::copy::Placement::{self, Array, Device, File, Pageable, PartlyPageable, Pinned};
use crate::copy::check::{Shape, check_limit};
use crate::copy::exec::Located;
use crate::copy::route::{Capabilities, CopySize, StreamState};
use crate::copy::staging::Staging;
use crate::error::{DRIVER_OPERATIONS, STAGED_IN_GRAPH};
use crate::mover::route::{Limits, RingWay, Staged, Way, Width, required};
use crate::number::Conversion;
use crate::{Error, Result, Side};

#[derive(Clone, Copy)]
pub(super) enum ConvertingWay {
    /// The ring is tried first.
    Kernel {
        width: Width,
        ring: Option<RingWay>,
    },
    Staged(Staged),
}

fn staged_side(placement: [Placement; 2]) -> Option<Side> {
    match placement {
        [File, _] => Some(Side::Source),
        [_, File] => Some(Side::Destination),
        [Pageable, _] => Some(Side::Source),
        [_, Pageable] => Some(Side::Destination),
        _ => None,
    }
}

/// The converter, and the side that it is next to.
pub(super) fn choose_converter(
    copy: &Located<'_>,
    conversion: Conversion,
    on: &Capabilities<'_>,
    limits: &Limits,
) -> Result<(Converter, Side)> {
    let placement = copy.placement();
    if placement.iter().any(|placement| matches!(placement, Array | PartlyPageable)) {
        return Err(Error::CannotConvert { why: "a side is an array, or is only partly pageable" });
    }
    // A plan of a converting copy has no table.
    if copy.table.is_some() {
        return Err(Error::CannotConvert { why: "its indices are on the device" });
    }
    if let Shape::Blocks(blocks) = &copy.checked.shape {
        check_limit("layers of blocks", blocks.pairs.len().saturating_mul(blocks.layers))?;
    }
    let other = |side| if side == Side::Source { Side::Destination } else { Side::Source };
    let width = |placement| limits.strided_width(placement, 0);
    let Some(staged) = staged_side(placement) else {
        let reached = if placement == [Pinned; 2] { [Device, Pinned] } else { placement };
        let width = required(width(reached), limits, reached)?;
        return Ok((Converter::Kernel(width), width.host.map_or(Side::Destination, other)));
    };
    if on.stream == StreamState::Capturing {
        return Err(STAGED_IN_GRAPH);
    }
    // The narrower type crosses the link.
    let (sizes, near) = (conversion.sizes(), other(staged));
    let suits_kernel =
        placement[near as usize] == Device && sizes[staged as usize] <= sizes[near as usize];
    Ok(match width(staged.pair(Pinned, Device)).filter(|_| suits_kernel) {
        Some(width) => (Converter::Kernel(width), near),
        None => (Converter::Host, staged),
    })
}

/// `copy` is the restated one, and is not empty.
pub(super) fn choose_way(
    copy: &Located<'_>,
    rescaled: &Rescaled,
    on: &Capabilities<'_>,
    limits: &Limits,
) -> Result<ConvertingWay> {
    let size = CopySize::of(copy, on.max_pitch);
    match (staged_side(copy.placement()), rescaled.converter) {
        (Some(side), _) => {
            let staged = Staged::at(side, copy, size, on, limits)?;
            if staged.boxes.is_none() {
                check_limit(DRIVER_OPERATIONS, size.operations)?;
            }
            let staging = Staging { unit: rescaled.unit(), ..staged.staging };
            Ok(ConvertingWay::Staged(Staged { staging, ..staged }))
        }
        (_, Converter::Kernel(width)) if copy.placement().contains(&Device) => {
            let ring = RingWay::instead_of(&Way::Strided(width), copy, size, on, limits)?;
            Ok(ConvertingWay::Kernel { width, ring })
        }
        (_, Converter::Kernel(width)) => Ok(ConvertingWay::Kernel { width, ring: None }),
        (_, Converter::Host) => unreachable!("the host converts only what is staged"),
    }
}
