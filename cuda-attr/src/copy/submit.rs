//! The one way from a checked copy to the driver: route it, order it, run it and record it.

#![allow(unsafe_code)]

use std::slice;

use bytemuck::Pod;

use super::check::{Checked, Placement, Shape};
use super::exec::{self, Addresses, Executors, Located};
use super::queue::Target;
use super::route::{Capabilities, StreamState, Table, Transfer, choose};
use crate::device::{ActiveStream, FailedWait};
use crate::scratch::Scratch;
use crate::storage::{Storage, StorageMut};
use crate::stream::{Access, Both, Buffers, Tracked, Tracker, track};
use crate::{AccessOrder, Buffer, CopyAttributes, Feature, Result, Route, View};

/// Carries out a copy. A raw copy has no `access`.
///
/// # Safety
///
/// The copy must have been checked for the memory at `addresses`, as seen from the target's device.
/// `access` must cover all of that memory but a short-lived source, or else the caller must keep the
/// contract of [`raw`](crate::raw).
pub(super) unsafe fn submit(
    copy: &Checked<'_>,
    addresses: Addresses<'_>,
    access: Option<&mut dyn Access>,
    target: Target<'_>,
) -> Result<Route> {
    // SAFETY: the caller's contract.
    unsafe { submit_inline(copy, addresses, access, target) }
}

/// The body of [`submit`]. A small copy, where nanoseconds count, has its own instance, from which
/// the compiler drops every other shape. That is why what this calls is `#[inline(always)]`.
///
/// # Safety
///
/// As for [`submit`].
#[inline(always)]
pub(super) unsafe fn submit_inline(
    checked: &Checked<'_>,
    addresses: Addresses<'_>,
    mut access: Option<&mut (impl Access + ?Sized)>,
    target: Target<'_>,
) -> Result<Route> {
    let stream = &target.stream.enter()?;
    let table = addresses.table;
    let steps = choose(
        checked,
        &Capabilities { table, ..capabilities(stream, target, access.is_some())? },
    )?;
    // Mixing drivers is a mistake even when there is nothing to copy.
    access.as_ref().map_or(Ok(()), |it| it.require_driver(stream.driver()))?;
    if table.map_or_else(|| checked.shape.is_empty(), |it| it.load.bytes == 0) {
        return Ok(Route::NOTHING);
    }
    if let (true, Transfer::Table { thread_blocks }, Some(mover), Some(access)) =
        (steps.enters_graph, steps.transfer, target.mover, &access)
    {
        let mut owners = Vec::new();
        access.each_tracker(&mut |tracker| {
            // The caller cannot order a launch after work that they cannot see.
            tracker.wait_for_zeroing();
            owners.extend((!tracker.must_release_at_drop).then(|| tracker.share()));
        });
        let copy = Located { checked, addresses, keeps_order: &[] };
        // SAFETY: the graph keeps our memory alive, and the caller has undertaken the rest.
        return unsafe { mover.launch_table(stream, &copy, thread_blocks, Some(owners)) };
    }

    let written = match &mut access {
        Some(access) => access.claim().and_then(|()| sources_being_written(checked, &**access))?,
        None => None,
    };
    let copy = Located { checked, addresses, keeps_order: written.as_ref().map_or(&[], |it| it) };
    let on = Executors { stream, batch_limit: target.stream.batch_limit(), mover: target.mover };
    // SAFETY: the steps were chosen for this copy. Its memory is looked after by `track`, by the wait
    // below, or by the caller, and a source that may yet be written keeps stream order.
    let run = || unsafe { exec::run(&steps, &copy, &on) };
    match access {
        Some(access) => Ok(track(stream, access, run)?.keeping_stream_order(written.is_some())),
        None if steps.waits => {
            let (route, fence) = stream.fenced(None, run)?;
            let finished = fence.finish().map_err(FailedWait::or_abort);
            route.and_then(|route| finished.map(|()| route))
        }
        None => run(),
    }
}

#[inline(always)]
pub(super) fn capabilities<'a>(
    stream: &ActiveStream<'a>,
    target: Target<'a>,
    tracked: bool,
) -> Result<Capabilities<'a>> {
    Ok(Capabilities {
        driver: stream.driver().support(),
        device_count: stream.device.device_count(),
        max_pitch: stream.device.max_pitch(),
        slot_bytes: stream.device.ring().slot_bytes,
        policy: target.stream.policy(),
        stream: match () {
            () if stream.is_capturing()? => StreamState::Capturing,
            () if stream.is_legacy() => StreamState::Legacy,
            () => StreamState::Ordinary,
        },
        tracked,
        mover: target.mover.map(|it| it.limits()),
        table: None,
        may_enter_graph: target.may_enter_graph,
    })
}

/// For each source, whether an early read was asked for while a write may be pending; or `None` if
/// that holds for none. Such a read would race, so the permission is withdrawn.
#[inline(always)]
fn sources_being_written(
    copy: &Checked<'_>,
    access: &(impl Access + ?Sized),
) -> Result<Option<Scratch<bool>>> {
    let is_early = |it: &CopyAttributes| it.order != AccessOrder::Stream;
    let mut flags = match &copy.shape {
        Shape::List(list) if list.attributes.iter().any(is_early) => {
            let mut flags = Scratch::default();
            for item in
                list.items.iter().filter(|it| is_early(&list.attributes[it.attributes as usize]))
            {
                let (source, len) = (item.buffers[0] as usize, flags.len());
                flags.resize(len.max(source + 1), false);
                flags[source] = true;
            }
            flags
        }
        // A short-lived source is no buffer, so nothing is queued on it.
        _ if is_early(&copy.attributes) && !copy.short_lived_source => {
            let mut flags = Scratch::default();
            flags.push(true);
            flags
        }
        _ => return Ok(None),
    };
    for (source, flag) in flags.iter_mut().enumerate().filter(|(_, flag)| **flag) {
        *flag = access.write_may_be_pending(source)?;
    }
    Ok(flags.contains(&true).then_some(flags))
}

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
