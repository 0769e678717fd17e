//! Routing a converting copy, and carrying it out.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::rescaled::{Converter, Rescaled};
use super::route::{ConvertingWay, choose_converter, choose_way};
use crate::copy::accelerator::Submit;
use crate::copy::check::{Checked, Shape};
use crate::copy::exec::{Executor, Located, Steps};
use crate::copy::route::{Capabilities, CopySize};
use crate::copy::side::{Bases, Place};
use crate::copy::staging::{Files, Staging};
use crate::mover::ring::copy_through_ring;
use crate::mover::route::Limits;
use crate::mover::{MoverCore, graph, staging};
use crate::number::Conversion;
use crate::stream::Keeper;
use crate::{CopyAttributes, Feature, Method, Policy, Result, Route};

/// As [`Accelerator::route`](crate::copy::accelerator::Accelerator::route), which always has steps.
pub(in crate::mover) fn route(
    mover: &MoverCore,
    copy: &Located<'_>,
    conversion: Conversion,
    on: &Capabilities<'_>,
    submit: &mut Submit<'_>,
) -> Result<Route> {
    let mut limits = mover.limits().without_kernels_if(on.policy == Policy::Plain);
    let (mut converter, mut side) = choose_converter(copy, conversion, on, &limits)?;
    if converter != Converter::Host
        && let Err(cause) = mover.convert_kernels.load(&mover.device)
    {
        (converter, side) =
            choose_converter(copy, conversion, on, &limits.without_kernels_if(true))
                .map_err(|_| cause.clone())?;
        mover.count_fallback("the converting kernels did not load");
    }
    let (rescaled, strided) = Rescaled::new(copy, conversion, converter, side)?;
    if strided.regions.is_empty() {
        return submit(Some(&ConvertingSteps { mover, restated: None, bytes: 0 }));
    }

    let [stored, unit] = [conversion.stored_bytes(), rescaled.unit()].map(|bytes| bytes as u64);
    let progress =
        |bytes: u64| (copy.files().expect("only files report").progress)(bytes / unit * stored);
    let files = copy.files().map(|files| Files { starts: &[], progress: &progress, ..*files });
    let places = copy.places.each_ref().map(|place| {
        let bases = match (&place.bases, &files) {
            (Bases::Files(_), Some(files)) => Bases::Files(files),
            _ => Bases::Absolute(0),
        };
        Place { bases, conversion: None, ..*place }
    });
    let checked = Checked::new(Shape::Strided(strided), Feature::CopyBatch, CopyAttributes::new());
    let restated =
        &Located { table: Some(&rescaled), ..Located::new(&checked, &places, copy.is_tracked) };

    let mut way = choose_way(restated, &rescaled, on, &limits)?;
    let moves_boxes = converter == Converter::Host
        && matches!(way, ConvertingWay::Staged(staged) if staged.boxes.is_some());
    if moves_boxes && !mover.load_strided_kernels() {
        mover.count_fallback("the strided kernels did not load");
        limits = Limits { has_strided_kernels: false, ..limits };
        way = choose_way(restated, &rescaled, on, &limits)?;
    }
    let bytes = CopySize::of(copy, on.max_pitch).bytes;
    submit(Some(&ConvertingSteps { mover, restated: Some((restated, way)), bytes }))
}

struct ConvertingSteps<'a> {
    mover: &'a MoverCore,
    /// Unless the copy is empty.
    restated: Option<(&'a Located<'a>, ConvertingWay)>,
    /// Of the source.
    bytes: usize,
}

impl Steps for ConvertingSteps<'_> {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn fallback_reason(&self) -> Option<&'static str> {
        None
    }

    fn staging(&self) -> Option<&Staging> {
        if let Some((_, ConvertingWay::Staged(staged))) = &self.restated {
            Some(&staged.staging)
        } else {
            None
        }
    }

    unsafe fn run(
        &self,
        _: &Located<'_>,
        on: Executor<'_>,
        graph_owners: Option<&[Arc<Keeper>]>,
    ) -> Result<Route> {
        let (mover, (copy, way)) = (self.mover, self.restated.expect("the copy is not empty"));
        let (width, ring) = match way {
            ConvertingWay::Staged(staged) => {
                // SAFETY: the restated copy has the same memory, for which the caller vouches.
                return unsafe { staging::stage(mover, &staged, copy, on) };
            }
            ConvertingWay::Kernel { width, ring } => (width, ring),
        };
        if let Some(ring) = &ring
            // SAFETY: as above.
            && let Some(route) = unsafe { copy_through_ring(mover, ring, copy, on) }?
        {
            return Ok(route);
        }
        let (rescaled, entries) =
            (Rescaled::of(copy).expect("it is restated"), copy.checked.shape.entries());
        // SAFETY: as above.
        let launch = || unsafe { rescaled.launch(mover, on.stream, copy.pieces(), width, entries) };
        match graph_owners {
            Some(owners) => {
                graph::keep_alive(on.stream, owners.to_vec())?;
                launch().map(|nodes| Route::new(Method::Kernel, nodes))
            }
            None => mover.launches(on.stream).recorded(launch),
        }
    }
}
