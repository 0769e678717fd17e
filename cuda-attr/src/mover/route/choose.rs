//! The one place that chooses among a mover's ways.

use super::kernels::{faster_kernel, faster_strided, required};
use super::{CopyKernel, CopyLaunch, Limits, Split, Staged, Width};
use crate::copy::Placement;
use crate::copy::check::{Shape, check_limit};
use crate::copy::exec::Located;
use crate::copy::route::{Capabilities, CopySize, DriverCall, StreamState, driver_call};
use crate::error::DRIVER_OPERATIONS;
use crate::mover::table::Table;
use crate::{Policy, Result};

/// How a mover carries out a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    /// The copy kernel, on the copy's table if it has one. If other streams hold all the memory for
    /// descriptors, the driver copies by `fallback`. A copy that has none needs no such memory.
    Kernel {
        launch: CopyLaunch,
        fallback: Option<DriverCall>,
    },
    /// A strided kernel, once for each layout.
    Strided(Width),
    /// Plain copies, each a node of a graph.
    Nodes(DriverCall),
    Split(Split),
    Staged(Staged),
}

impl Way {
    pub fn needs_strided_kernels(&self) -> bool {
        match self {
            Self::Kernel { launch, .. } => launch.kernel == CopyKernel::Strided,
            Self::Strided(_) => true,
            Self::Nodes(_) => false,
            Self::Split(split) => split.strided.is_some(),
            Self::Staged(staged) => staged.boxes.is_some(),
        }
    }
}

/// The first case that fits decides. With `None` the copy is left to the core.
pub(crate) fn choose(
    copy: &Located<'_>,
    size: CopySize,
    on: &Capabilities<'_>,
    limits: &Limits,
) -> Result<Option<Way>> {
    let limits = &limits.without_kernels_if(on.policy == Policy::Plain);
    let (placement, table) = (copy.placement(), Table::of(copy));
    let is_capturing = on.stream == StreamState::Capturing;
    let enters_graph = is_capturing && copy.is_tracked;
    let strided = limits.strided_width(placement, size.bytes);

    // 1. Only the kernel can read the user's indices, or be one node of a graph.
    if table.is_some_and(|table| enters_graph || table.is_unchecked()) {
        let launch =
            CopyLaunch::of(copy, size, required(limits.width(placement), limits, placement)?, None);
        return Ok(Some(Way::Kernel { launch, fallback: None }));
    }
    let is_layout =
        matches!(copy.checked.shape, Shape::Strided(_)) && !placement.contains(&Placement::File);
    if enters_graph && is_layout {
        return Ok(Some(Way::Strided(required(strided, limits, placement)?)));
    }
    // 2. Whatever else needs no staging enters a graph too: by the driver's calls, or with a table of its own.
    if enters_graph
        && !placement
            .iter()
            .any(|&placement| placement.may_be_pageable() || placement == Placement::File)
    {
        check_limit(DRIVER_OPERATIONS, size.operations)?;
        let call = driver_call(copy, size, on)?;
        let width = limits
            .width(placement)
            .filter(|_| size.bytes > 0 && size.operations >= limits.kernel_min_entries);
        let by_kernel =
            |width| Way::Kernel { launch: CopyLaunch::general(size, width), fallback: Some(call) };
        return Ok(Some(width.map_or(Way::Nodes(call), by_kernel)));
    }
    // A graph would replay the rest after the mover's memory was reused.
    if is_capturing || size.bytes == 0 {
        return Ok(None);
    }
    // 3. Entries so unlike that no one way suits them all.
    if let Some(split) = Split::of(copy, size, on, limits)? {
        return Ok(Some(Way::Split(split)));
    }
    // 4. Large layouts that the device can reach.
    if let Some(width) = faster_strided(limits, copy, size) {
        return Ok(Some(Way::Strided(width)));
    }
    // Layouts and pools can be too many boxes for any way that lists them.
    let within_limit = || check_limit(DRIVER_OPERATIONS, size.operations);

    // 5. Many small pieces that the device can reach. The kernel finds the rows of a block by itself, so
    //    there each counts as a piece.
    let is_blocks = matches!(copy.checked.shape, Shape::Blocks(_));
    let pieces = if is_blocks { CopySize::of_spans(size.rows, size.bytes) } else { size };
    if let Some(width) = faster_kernel(limits, placement, pieces) {
        within_limit()?;
        let launch = CopyLaunch::of(copy, size, width, strided);
        return Ok(Some(Way::Kernel { launch, fallback: Some(driver_call(copy, size, on)?) }));
    }
    // 6. Files, or enough pageable memory.
    let Some(staged) = Staged::of(copy, size, on, limits)? else { return Ok(None) };
    if staged.boxes.is_none() {
        within_limit()?;
    }
    Ok(Some(Way::Staged(staged)))
}

/// Whether a plan of this copy is better off without a table.
pub(crate) fn prefers_strided_kernels(copy: &Located<'_>, size: CopySize, limits: &Limits) -> bool {
    faster_strided(limits, copy, size).is_some()
}
