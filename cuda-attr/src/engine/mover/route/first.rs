//! The cases that a mover tries in turn, to find the route for a copy that converts nothing.

use super::kernels::{CopyKernel, CopyLaunch, faster_kernel, faster_strided, required};
use super::limits::{LaunchWidth, MoverLimits};
use super::split::Split;
use super::staging::StagedRoute;
use crate::Result;
use crate::copy::check::{Shape, check_limit};
use crate::copy::route::{CopySize, DriverCall, RoutingFacts, StreamState, driver_call};
use crate::engine::copy::EngineCopy;
use crate::error::DRIVER_OPERATIONS;

/// How a mover carries out a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MoverRoute {
    /// The copy kernel, on the copy's table if it has one. If other streams hold all the memory for
    /// descriptors, the driver copies by `fallback`. A copy that has none needs no such memory.
    Kernel {
        launch: CopyLaunch,
        fallback: Option<DriverCall>,
    },
    /// A strided kernel, once for each layout.
    Strided(LaunchWidth),
    /// The driver's own calls.
    Driver(DriverCall),
    Split(Split),
    Staged(StagedRoute),
    /// A kernel that converts numbers.
    #[cfg(feature = "convert")]
    Converting(LaunchWidth),
}

impl MoverRoute {
    pub fn needs_strided_kernels(&self) -> bool {
        match self {
            Self::Kernel { launch, .. } => launch.kernel == CopyKernel::Strided,
            Self::Strided(_) => true,
            Self::Driver(_) => false,
            #[cfg(feature = "convert")]
            Self::Converting(_) => false,
            Self::Split(split) => split.strided.is_some(),
            Self::Staged(staged) => staged.boxes.is_some(),
        }
    }
}

/// The first case that fits decides. With `None` the copy is left to the core.
pub(super) fn first_route(
    copy: &EngineCopy<'_>,
    size: CopySize,
    on: &RoutingFacts<'_>,
    limits: &MoverLimits,
) -> Result<Option<MoverRoute>> {
    let (placement, table) = (copy.placement(), copy.table());
    let is_capturing = on.stream == StreamState::Capturing;
    let enters_graph = is_capturing && copy.is_tracked;
    let strided = limits.strided_width(placement, size.bytes);

    // 1. Only the kernel can read the user's indices, or be one node of a graph.
    if table.is_some_and(|table| enters_graph || table.is_unchecked()) {
        let launch =
            CopyLaunch::of(copy, size, required(limits.width(placement), limits, placement)?, None);
        return Ok(Some(MoverRoute::Kernel { launch, fallback: None }));
    }
    let is_layout = matches!(copy.validated.shape, Shape::Strided(_)) && copy.files.is_none();
    if enters_graph && is_layout {
        return Ok(Some(MoverRoute::Strided(required(strided, limits, placement)?)));
    }
    // 2. Whatever else needs no staging enters a graph too: by the driver's calls, or with a table of its own.
    if enters_graph
        && copy.files.is_none()
        && !placement.iter().any(|placement| placement.may_be_pageable())
    {
        check_limit(DRIVER_OPERATIONS, size.operations)?;
        let call = driver_call(copy, size, on)?;
        let width = limits
            .width(placement)
            .filter(|_| size.bytes > 0 && size.operations >= limits.kernel_min_entries);
        let by_kernel = |width| MoverRoute::Kernel {
            launch: CopyLaunch::general(size, width),
            fallback: Some(call),
        };
        return Ok(Some(width.map_or(MoverRoute::Driver(call), by_kernel)));
    }
    // A graph would replay the rest after the mover's memory was reused.
    if is_capturing || size.bytes == 0 {
        return Ok(None);
    }
    // 3. Entries so unlike that no one way suits them all.
    if let Some(split) = Split::of(copy, size, on, limits)? {
        return Ok(Some(MoverRoute::Split(split)));
    }
    // 4. Large layouts that the device can reach.
    if let Some(width) = faster_strided(limits, copy, size) {
        return Ok(Some(MoverRoute::Strided(width)));
    }
    // Layouts and pools can be too many boxes for any way that lists them.
    let within_limit = || check_limit(DRIVER_OPERATIONS, size.operations);

    // 5. Many small pieces that the device can reach. The kernel finds the rows of a block by itself, so
    //    there each counts as a piece.
    let is_blocks = matches!(copy.validated.shape, Shape::Blocks(_));
    let pieces = if is_blocks { CopySize::of_spans(size.rows, size.bytes) } else { size };
    if let Some(width) = faster_kernel(limits, placement, pieces) {
        within_limit()?;
        let launch = CopyLaunch::of(copy, size, width, strided);
        return Ok(Some(MoverRoute::Kernel {
            launch,
            fallback: Some(driver_call(copy, size, on)?),
        }));
    }
    // 6. Files, or enough pageable memory.
    let Some(staged) = StagedRoute::of(copy, size, on, limits)? else { return Ok(None) };
    if staged.boxes.is_none() {
        within_limit()?;
    }
    Ok(Some(MoverRoute::Staged(staged)))
}

/// Whether a plan of this copy is better off without a table.
pub(crate) fn prefers_strided_kernels(
    copy: &EngineCopy<'_>,
    size: CopySize,
    limits: &MoverLimits,
) -> bool {
    faster_strided(limits, copy, size).is_some()
}
