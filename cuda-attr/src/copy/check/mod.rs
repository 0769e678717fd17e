//! Checks the bounds and the overlap of a copy, and simplifies it. Nothing here calls the driver.

mod axes;
mod blocks;
mod footprint;
mod list;
mod overlap;
mod pairs;
mod strided;
mod validated;

pub(crate) use axes::{Axes, Axis, AxisList, MAX_AXES, positions};
pub(crate) use blocks::Blocks;
pub(crate) use footprint::{PlacedLayout, check_written};
pub(crate) use list::{Entry, List, Position, merge_adjacent};
pub(crate) use overlap::{Interval, check_limit};
pub(crate) use pairs::check_pairs;
#[allow(unused_imports, reason = "only some builds restate a strided copy")]
pub(crate) use strided::Region;
pub(crate) use strided::{Extent, Strided, axes_of, check_fits, check_shapes};
pub(crate) use validated::{Shape, ValidatedCopy};
