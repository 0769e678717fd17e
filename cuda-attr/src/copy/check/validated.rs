//! The form that every copy has once it has passed the checks.

use super::blocks::Blocks;
use super::list::List;
use super::strided::Strided;
use crate::{CopyAttributes, Feature};

/// A copy that has passed the checks, as sizes and offsets in bytes. It lies within its sides, and
/// no destination overlaps another part of the copy.
///
/// It holds no address of a buffer, so it can be stored, and submitted for any sides of the same
/// lengths. The offsets of a raw copy may be its addresses.
pub(crate) struct ValidatedCopy<'a> {
    pub shape: Shape<'a>,
    /// The driver's call that the caller asked for.
    pub feature: Feature,
    /// A list has attributes of its own for each entry.
    pub attributes: CopyAttributes,
}

#[allow(clippy::large_enum_variant, reason = "a box would make a warm copy allocate")]
// With a tag of its own, the compiler sees that a shape which was matched once is still the same.
#[repr(u8)]
pub(crate) enum Shape<'a> {
    /// This many bytes, from the start of the source to the start of the destination.
    Span(usize),
    List(List),
    Blocks(Blocks<'a>),
    Strided(Strided),
}

impl<'a> ValidatedCopy<'a> {
    #[inline(always)]
    pub fn new(shape: Shape<'a>, feature: Feature, attributes: CopyAttributes) -> Self {
        Self { shape, feature, attributes }
    }
}

impl Shape<'_> {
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
