//! Decides whether a kernel or the host converts a copy, and which route it takes. Nothing here calls the driver.

use super::number_type::Conversion;
use super::rescaled::{Converter, Rescaled};
use crate::copy::Placement::{Array, Device, Pageable, PartlyPageable, Pinned};
use crate::copy::check::{Shape, ValidatedCopy, check_limit};
use crate::copy::route::{CopySize, DriverCall, RoutingFacts, StreamState};
use crate::copy::{Bases, Endpoint, ResolvedCopy};
use crate::engine::copy::{EngineCopy, EntrySource};
use crate::engine::mover::route::{LaunchWidth, MoverLimits, MoverRoute, StagedRoute, required};
use crate::engine::staging::Staging;
use crate::error::{DRIVER_OPERATIONS, STAGED_IN_GRAPH};
use crate::kinds::SOURCE;
use crate::{CopyAttributes, Error, Feature, Method, Result, Side};

/// A converting copy, restated so that both its sides have one size of element.
pub(crate) struct Restated {
    rescaled: Rescaled,
    validated: ValidatedCopy<'static>,
    endpoints: [Endpoint<'static>; 2],
}

impl Restated {
    /// Returns `None` for a copy that converts nothing.
    pub fn of(
        copy: &EngineCopy<'_>,
        on: &RoutingFacts<'_>,
        limits: &MoverLimits,
    ) -> Result<Option<Self>> {
        let Some(conversion) = copy.endpoints[SOURCE].encoding.map(Conversion::of) else {
            return Ok(None);
        };
        let (converter, side) = choose_converter(copy, conversion, on, limits)?;
        let (rescaled, strided) = Rescaled::new(copy, conversion, converter, side)?;
        let absolute = |endpoint: &Endpoint<'_>| Endpoint {
            bases: Bases::Absolute(0),
            encoding: None,
            ..*endpoint
        };
        Ok(Some(Self {
            rescaled,
            validated: ValidatedCopy::new(
                Shape::Strided(strided),
                Feature::CopyBatch,
                CopyAttributes::new(),
            ),
            endpoints: copy.endpoints.each_ref().map(absolute),
        }))
    }

    pub fn copy<'a>(&'a self, original: &EngineCopy<'a>) -> EngineCopy<'a> {
        EngineCopy {
            resolved: ResolvedCopy::new(&self.validated, &self.endpoints, original.is_tracked),
            files: original.files,
            entries: EntrySource::Rescaled(&self.rescaled),
        }
    }
}

/// The side that has to go through the mover's pinned memory, if one has.
fn staged_side(copy: &EngineCopy<'_>) -> Option<Side> {
    copy.file_side().or(match copy.placement() {
        [Pageable, _] => Some(Side::Source),
        [_, Pageable] => Some(Side::Destination),
        _ => None,
    })
}

/// Returns the converter, and the side that it reads or writes directly.
fn choose_converter(
    copy: &EngineCopy<'_>,
    conversion: Conversion,
    on: &RoutingFacts<'_>,
    limits: &MoverLimits,
) -> Result<(Converter, Side)> {
    let placement = copy.placement();
    if placement.iter().any(|placement| matches!(placement, Array | PartlyPageable)) {
        return Err(Error::CannotConvert { why: "a side is an array, or is only partly pageable" });
    }
    // A plan of a converting copy has no table.
    if copy.table().is_some() {
        return Err(Error::CannotConvert { why: "its indices are on the device" });
    }
    if let Shape::Blocks(blocks) = &copy.validated.shape {
        check_limit("layers of blocks", blocks.pairs.len().saturating_mul(blocks.layers))?;
    }

    let width =
        |placement| limits.strided_width(placement, 0).filter(|_| limits.has_converting_kernels);
    let Some(staged) = staged_side(copy) else {
        let reached = if placement == [Pinned; 2] { [Device, Pinned] } else { placement };
        let width = required(width(reached), limits, reached)?;
        return Ok((Converter::Kernel(width), width.host.map_or(Side::Destination, Side::other)));
    };
    if on.stream == StreamState::Capturing {
        return Err(STAGED_IN_GRAPH);
    }
    // The narrower type crosses the link. But reading a file is slower than the link, and keeps the host's threads
    // busy, so a file's numbers go up as they are stored.
    let (sizes, near) = (conversion.sizes(), staged.other());
    let is_read_from_file = copy.file_side() == Some(Side::Source);
    let suits_kernel = placement[near as usize] == Device
        && (is_read_from_file || sizes[staged as usize] <= sizes[near as usize]);
    Ok(match width(staged.pair(Pinned, Device)).filter(|_| suits_kernel) {
        Some(width) => (Converter::Kernel(width), near),
        None => (Converter::Host, staged),
    })
}

/// `copy` is the restated copy.
pub(crate) fn converting_route(
    copy: &EngineCopy<'_>,
    size: CopySize,
    rescaled: &Rescaled,
    on: &RoutingFacts<'_>,
    limits: &MoverLimits,
) -> Result<MoverRoute> {
    match (staged_side(copy), rescaled.converter) {
        // An empty copy is never run.
        _ if size.bytes == 0 => {
            Ok(MoverRoute::Driver(DriverCall { method: Method::Nothing, takes_boxes: false }))
        }
        (Some(side), _) => {
            let staged = StagedRoute::at(side, copy, size, on, limits)?;
            if staged.boxes.is_none() {
                check_limit(DRIVER_OPERATIONS, size.operations)?;
            }
            let staging = Staging { unit: rescaled.unit(), ..staged.staging };
            let fits_ring = side == Side::Source && limits.slot_bytes <= limits.ring_slot_bytes;
            let ring_width = fits_ring
                .then_some(LaunchWidth { thread_blocks: limits.thread_blocks, host: None });
            Ok(MoverRoute::Staged(StagedRoute { staging, ring_width, ..staged }))
        }
        (None, Converter::Kernel(width)) => Ok(MoverRoute::Converting(width)),
        (None, Converter::Host) => unreachable!("the host converts only what is staged"),
    }
}
