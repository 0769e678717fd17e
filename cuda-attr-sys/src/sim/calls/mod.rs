//! The driver's calls, as methods of the state under their C names.
//!
//! An `unsafe` method has the contract of the real call: its pointers must be valid.

#![allow(clippy::too_many_arguments)]

use std::slice;

use super::state::{Answer, require};

mod copy;
mod copy_3d;
mod device;
mod graph;
mod launch;
mod managed;
mod memory;
mod pool;
mod stream;
mod transfer;

/// Refuses an empty array, as every call that takes one does.
///
/// # Safety
///
/// `pointer` must be null, or point to `count` values that outlive `'a`.
unsafe fn array<'a, T>(pointer: *const T, count: usize) -> Answer<&'a [T]> {
    require(!pointer.is_null() && count > 0)?;
    // SAFETY: it is not null, so the caller vouches for it.
    Ok(unsafe { slice::from_raw_parts(pointer, count) })
}

/// Expands runs of values, each given with the index of its first entry, to a value an entry.
fn expand_runs<T: Copy>(values: &[T], starts: &[usize], count: usize) -> Answer<Vec<T>> {
    require(starts[0] == 0)?;
    let mut expanded = Vec::with_capacity(count);
    for (&value, &end) in values.iter().zip(starts[1..].iter().chain([&count])) {
        require(expanded.len() < end && end <= count)?;
        expanded.resize(end, value);
    }
    Ok(expanded)
}
