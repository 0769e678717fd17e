//! The one place that chooses among a mover's ways.

use super::kernels::{is_kernel_faster, prefers_strided_kernels, required_width, strided_width};
use super::{CopyLaunch, Limits, Staged};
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
    Strided {
        thread_blocks: u32,
    },
    Staged(Staged),
}

impl Way {
    pub fn needs_strided_kernels(&self) -> bool {
        match self {
            Self::Kernel { .. } => false,
            Self::Strided { .. } => true,
            Self::Staged(staged) => staged.box_thread_blocks > 0,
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

    // 1. Only the kernel can read the user's indices, or be one node of a graph.
    if table.is_some_and(|table| enters_graph || table.is_unchecked()) {
        let launch = CopyLaunch::of(copy, size, required_width(limits, placement, size)?);
        return Ok(Some(Way::Kernel { launch, fallback: None }));
    }
    let is_layout =
        matches!(copy.checked.shape, Shape::Strided(_)) && !placement.contains(&Placement::File);
    if enters_graph && is_layout {
        return Ok(Some(Way::Strided { thread_blocks: strided_width(limits, copy, size)? }));
    }
    // 2. A graph would replay anything else after the mover's memory was reused.
    if is_capturing || size.bytes == 0 {
        return Ok(None);
    }
    // 3. Large layouts that the device can reach.
    if prefers_strided_kernels(limits, copy, size) {
        return Ok(Some(Way::Strided { thread_blocks: strided_width(limits, copy, size)? }));
    }
    // Layouts and pools can be too many boxes for any way that lists them.
    let within_limit = || check_limit(DRIVER_OPERATIONS, size.operations);

    // 4. Many small pieces that the device can reach. The kernel finds the rows of a block by itself, so
    //    there each counts as a piece.
    let is_blocks = matches!(copy.checked.shape, Shape::Blocks(_));
    let pieces = if is_blocks { CopySize::of_spans(size.rows, size.bytes) } else { size };
    if is_kernel_faster(limits, placement, pieces) {
        within_limit()?;
        let launch = CopyLaunch::of(copy, size, limits.width(placement, size.bytes));
        return Ok(Some(Way::Kernel { launch, fallback: Some(driver_call(copy, size, on)?) }));
    }
    // 5. Files, or enough pageable memory.
    let Some(staged) = Staged::of(copy, size, on, limits)? else { return Ok(None) };
    if staged.box_thread_blocks == 0 {
        within_limit()?;
    }
    Ok(Some(Way::Staged(staged)))
}
