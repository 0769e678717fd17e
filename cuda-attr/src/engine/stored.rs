//! Detaches a validated copy from its caller, so that a plan or a background transfer can keep it.

use std::borrow::Cow;

use crate::Result;
use crate::copy::check::{Blocks, List, Shape, Strided, ValidatedCopy};
use crate::scratch::make_room;

impl ValidatedCopy<'_> {
    /// Returns a copy that borrows nothing, and holds no more memory than it needs.
    pub fn to_stored(&self) -> Result<ValidatedCopy<'static>> {
        let shape = match &self.shape {
            Shape::Span(bytes) => Shape::Span(*bytes),
            Shape::List(list) => Shape::List(List {
                items: exact_copy(&list.items)?.into(),
                attributes: exact_copy(&list.attributes)?.into(),
                is_read_early: exact_copy(&list.is_read_early)?.into(),
                ..*list
            }),
            Shape::Blocks(blocks) => {
                Shape::Blocks(Blocks { pairs: Cow::Owned(exact_copy(&blocks.pairs)?), ..*blocks })
            }
            Shape::Strided(strided) => Shape::Strided(Strided {
                regions: exact_copy(&strided.regions)?.into(),
                excess: exact_copy(&strided.excess)?,
                ..*strided
            }),
        };
        Ok(ValidatedCopy::new(shape, self.feature, self.attributes))
    }
}

/// The thread's scratch vectors may be far larger than their contents, so a stored copy does not take them over.
fn exact_copy<T: Copy>(items: &[T]) -> Result<Vec<T>> {
    let mut copy = Vec::new();
    make_room(&mut copy, items.len())?;
    copy.extend_from_slice(items);
    Ok(copy)
}
