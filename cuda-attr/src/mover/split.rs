//! Carrying out a mixed batch, each entry by the way that suits it.

#![allow(unsafe_code)]

use super::MoverCore;
use super::launch::NO_DESCRIPTORS;
use super::route::{Split, Taker};
use crate::copy::check::positions;
use crate::copy::exec::{DriverCalls, Executor, Located};
use crate::{CopyAttributes, Result, Route};

/// # Safety
///
/// As for [`Steps::run`](crate::copy::exec::Steps::run).
pub(super) unsafe fn copy_in_shares(
    mover: &MoverCore,
    split: &Split,
    copy: &Located<'_>,
    on: Executor<'_>,
) -> Result<Route> {
    let (launches, entries, plain) =
        (mover.launches(on.stream), copy.checked.shape.entries(), CopyAttributes::new());
    let share_of = |taker| copy.pieces().filter(move |piece| split.taker(piece) == taker);
    let rows_of = |taker| {
        share_of(taker).flat_map(|piece| {
            (0..positions(piece.axes)).map(move |row| (piece.entry, piece.row(row)))
        })
    };
    // SAFETY: the caller's contract, of a share of the copy.
    let by_driver = |taker| unsafe {
        let calls = DriverCalls::new(on, split.call.method, copy);
        match split.call.takes_boxes {
            true => calls.send_boxes(share_of(taker), entries, [None; 2], plain),
            false => calls.send_spans(
                rows_of(taker).map(|(entry, span)| (entry, (span, plain))),
                entries,
                entries,
            ),
        }
    };
    // SAFETY: as above.
    let send = |taker| unsafe {
        match (taker, split.strided, &split.launch) {
            (Taker::StridedKernels, Some(width), _) => {
                launches.strided(share_of(taker), width, entries)
            }
            (Taker::CopyKernel, _, Some(launch)) => {
                launches.spans(launch, rows_of(taker), entries)?.map_or_else(
                    || {
                        mover.count_fallback(NO_DESCRIPTORS);
                        by_driver(taker)
                    },
                    Ok,
                )
            }
            _ => by_driver(taker),
        }
    };
    let mut route = Route::NOTHING;
    for taker in [Taker::StridedKernels, Taker::CopyKernel, Taker::Driver] {
        // A launch leaves its fence for the end of the copy, which this takes back since more may follow.
        let sent = on.stream.fenced(|| send(taker)).and_then(|(sent, _)| sent);
        // The shares are not in the caller's order, so no entry is sure to be copied.
        route =
            route.then(sent.map_err(|error| error.after(route.calls() > 0, 0, entries))?, false);
    }
    Ok(route)
}
