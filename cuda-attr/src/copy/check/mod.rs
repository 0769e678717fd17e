//! Bounds, overlap and simplifying. Nothing here calls the driver.

mod axes;
mod blocks;
mod checked;
mod footprint;
mod list;
mod overlap;
mod placement;
mod strided;

pub(crate) use axes::{Axes, Axis, positions};
pub(crate) use blocks::Blocks;
pub(crate) use checked::{Checked, Shape};
pub(crate) use list::{Entry, List, Place, merge_adjacent};
pub(crate) use overlap::check_limit;
pub(crate) use placement::Placement;
pub(crate) use strided::{BUFFER_SPACING, Extent, Picked, Region, Strided, check_fits};
