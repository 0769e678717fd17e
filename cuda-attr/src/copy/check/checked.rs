//! What every copy becomes once it has passed the checks.

use super::{Blocks, List, Placement, Strided, positions};
use crate::{CopyAttributes, Feature};

/// A copy that has passed the checks, as sizes and offsets in bytes. It lies within its buffers, and
/// no destination overlaps another part of the copy.
///
/// It holds no address of a buffer, so it can be stored, and submitted for any buffers of the same
/// lengths and placement. A raw copy has no buffers: its offsets count from address 0.
pub(crate) struct Checked<'a> {
    pub shape: Shape<'a>,
    /// Where the sources live, and the destinations.
    pub placement: [Placement; 2],
    /// The driver's call that the caller asked for.
    pub feature: Feature,
    /// A list has attributes of its own for each entry.
    pub attributes: CopyAttributes,
    /// Whether the source may be gone, or changed, as soon as the call returns.
    pub short_lived_source: bool,
}

#[allow(clippy::large_enum_variant, reason = "a box would make a warm copy allocate")]
pub(crate) enum Shape<'a> {
    /// This many bytes, from the start of the source to the start of the destination.
    Span(usize),
    List(List),
    Blocks(Blocks<'a>),
    Strided(Strided),
}

impl<'a> Checked<'a> {
    #[inline(always)]
    pub fn new(
        shape: Shape<'a>,
        placement: [Placement; 2],
        feature: Feature,
        attributes: CopyAttributes,
    ) -> Self {
        Self { shape, placement, feature, attributes, short_lived_source: false }
    }

    pub fn into_owned(self) -> Checked<'static> {
        let shape = match self.shape {
            Shape::Span(bytes) => Shape::Span(bytes),
            Shape::List(list) => Shape::List(list),
            Shape::Blocks(blocks) => Shape::Blocks(blocks.into_owned()),
            Shape::Strided(strided) => Shape::Strided(strided),
        };
        Checked { shape, ..self }
    }
}

impl Shape<'_> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Span(bytes) => *bytes == 0,
            Self::List(list) => list.items.is_empty(),
            Self::Blocks(blocks) => blocks.bytes == 0 || blocks.pairs.is_empty(),
            Self::Strided(strided) => strided.regions.is_empty(),
        }
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        match self {
            Self::Span(bytes) => *bytes,
            Self::List(list) => list.items.iter().map(|it| it.bytes).sum(),
            Self::Blocks(it) => it.pairs.len() * it.rows_per_block() * it.bytes,
            Self::Strided(it) => {
                it.regions.iter().map(|it| positions(&it.axes) * it.row_bytes).sum()
            }
        }
    }

    /// How many entries the caller gave, empty ones included.
    pub fn entries(&self) -> usize {
        match self {
            Self::Span(_) => 1,
            Self::List(list) => list.entries,
            Self::Blocks(blocks) => blocks.pairs.len(),
            Self::Strided(strided) => strided.entries,
        }
    }
}
