//! Bounds, overlap and simplifying. Nothing here calls the driver.

mod axes;
mod blocks;
mod checked;
mod footprint;
mod list;
mod overlap;
mod pairs;
mod strided;

pub(crate) use axes::{Axes, Axis, positions};
pub(crate) use blocks::{BlockGrid, Blocks};
pub(crate) use checked::{Checked, Shape};
pub(crate) use list::{Entry, List, Position, merge_adjacent};
pub(crate) use overlap::{Interval, check_limit};
#[cfg(feature = "convert")]
pub(crate) use strided::Region;
pub(crate) use strided::{Extent, Picked, Strided, check_fits};
