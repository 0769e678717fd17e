//! Submitting a copy for the buffers that it names.

#![allow(unsafe_code)]

use std::slice;

use bytemuck::Pod;

use super::check::{Checked, Placement, Shape};
use super::exec::Addresses;
use super::queue::Target;
use super::route::Table;
use super::submit::submit;
use crate::scratch::Scratch;
use crate::storage::{Storage, StorageMut};
use crate::stream::{Access, Both, Buffers, Tracked, Tracker};
use crate::{Buffer, CopyAttributes, Feature, Result, Route, View};

/// Carries out a copy from one buffer to another, or with no `source` within one.
///
/// # Safety
///
/// The shape must have been checked for these buffers.
pub(super) unsafe fn submit_between<T: Pod>(
    source: Option<View<'_, T>>,
    destination: &mut Buffer<T, impl StorageMut>,
    (shape, feature): (Shape<'_>, Feature),
    target: Target<'_>,
    attributes: CopyAttributes,
) -> Result<Route> {
    let locate = |it: View<'_, T>| (it.address_of(0), Placement::of(&it, target.stream.device()));
    let (dst, to) = locate(destination.as_view());
    let (src, from) = source.map_or((dst, to), locate);
    let checked = Checked::new(shape, [from, to], feature, attributes);
    let buffers = &mut Buffers { reads: source.as_slice(), writes: slice::from_mut(destination) };
    // SAFETY: the caller's contract.
    unsafe { submit(&checked, Addresses::new(&[src], &[dst]), Some(buffers), target) }
}

pub(super) fn placement_of(
    buffers: &Buffers<'_, impl Tracked, impl Tracked>,
    target: Target<'_>,
) -> [Placement; 2] {
    let device = target.stream.device();
    let to = Placement::of_all(buffers.writes, device);
    [if buffers.reads.is_empty() { to } else { Placement::of_all(buffers.reads, device) }, to]
}

/// Carries out a copy among lists of buffers.
///
/// # Safety
///
/// The copy must have been checked for these buffers.
pub(super) unsafe fn submit_among<T: Pod>(
    checked: &Checked<'_>,
    buffers: Buffers<'_, Buffer<T, impl Storage>, Buffer<T, impl StorageMut>>,
    table: Option<TableUse<'_>>,
    target: Target<'_>,
) -> Result<Route> {
    let mut all = Scratch::with_room(buffers.reads.len() + buffers.writes.len())?;
    all.extend(buffers.reads.iter().map(|it| it.address_of(0)));
    all.extend(buffers.writes.iter().map(|it| it.address_of(0)));
    let (from, to) = all.split_at(buffers.reads.len());
    let addresses = Addresses::new(if from.is_empty() { to } else { from }, to);
    // SAFETY: the caller's contract.
    unsafe { submit_tabled(checked, addresses, &mut { buffers }, table, target) }
}

/// A table, with the buffers that a launch on it reads and writes besides the copy's own.
pub(super) struct TableUse<'a> {
    pub table: &'a Table,
    pub reads: &'a [&'a Tracker],
    pub writes: Option<&'a mut Tracker>,
}

/// Like [`submit`], for a copy that may have a table.
///
/// # Safety
///
/// As for [`submit`]. The table must be of this copy, and on the target's device.
pub(super) unsafe fn submit_tabled(
    checked: &Checked<'_>,
    addresses: Addresses<'_>,
    access: &mut dyn Access,
    table: Option<TableUse<'_>>,
    target: Target<'_>,
) -> Result<Route> {
    let Some(TableUse { table, reads, writes }) = table else {
        // SAFETY: the caller's contract.
        return unsafe { submit(checked, addresses, Some(access), target) };
    };
    let both = &mut Both(
        access,
        Buffers { reads, writes: writes.map(slice::from_mut).unwrap_or_default() },
    );
    // SAFETY: the caller's contract.
    unsafe { submit(checked, Addresses { table: Some(table), ..addresses }, Some(both), target) }
}
