//! Adds a copy to a graph that is being captured, and makes that graph an owner of the copy's memory.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use super::state::MoverState;
use crate::copy::exec::{DriverCalls, Executor};
use crate::driver::call;
use crate::engine::copy::EngineCopy;
use crate::engine::kernels::UploadedTable;
use crate::engine::kernels::abi::Job;
use crate::engine::mover::route::{Choice, MoverRoute};
use crate::order::{Access, ActiveStream, SharedOwner, Tracked};
use crate::sys::{CUstreamCaptureStatus, CUuserObject_flags, CUuserObjectRetain_flags};
use crate::{Device, Error, Method, Result, Route, trace};

/// Adds the copy's nodes to the graph. Nothing is ordered or recorded, because we cannot see the graph's launches.
///
/// # Safety
///
/// `access` must hold the trackers of the copy's memory, `choice` must have been made for the copy, and the user must
/// have promised to order the launches.
pub(super) unsafe fn enter_graph(
    mover: &MoverState,
    choice: &Choice,
    copy: &EngineCopy<'_>,
    access: &dyn Access,
    on: Executor<'_>,
) -> Result<Route> {
    let stream = on.stream;
    access.require_driver(stream.driver())?;
    if choice.work.bytes == 0 {
        return Ok(Route::NOTHING);
    }
    trace::fallback(|| choice.work.fallback_reason);
    let mut owners = graph_owners(access);

    // The mover's own memory is reused long before a graph has run for the last time. So the entries of a kernel
    // node, and any base addresses that do not fit in its parameters, get device memory that the graph owns.
    let mut job = None;
    if let MoverRoute::Kernel { launch, .. } = &choice.route {
        let uploaded = match copy.table() {
            Some(_) => None,
            None => UploadedTable::new(
                copy,
                copy.size(mover.device.max_pitch()),
                &mover.device,
                &mover.limits(),
            )?,
        };
        owners.extend(uploaded.as_ref().map(|uploaded| uploaded.memory.tracker().share()));
        if let Some(table) = copy.table().or(uploaded.as_ref().map(|uploaded| &uploaded.table)) {
            let job = job.insert(Job::of_spans(launch));
            let bases = table.bases(copy);
            if !table.fill(job, copy, bases) {
                let bases = mover.device.upload(&Vec::from_iter(bases.words()))?;
                job.bases_at = bases.address_of(0);
                owners.push(bases.tracker().share());
            }
        }
    }
    keep_alive(stream, owners)?;

    let entries = copy.validated.shape.entries();
    let by_kernels = |nodes| Route::new(Method::Kernel, nodes);
    // SAFETY: the graph now keeps the memory, the table and the kernels alive. The caller promises that the route is
    // this copy's, and that the user orders each launch.
    let route = unsafe {
        match (&choice.route, &job) {
            (MoverRoute::Kernel { launch, .. }, Some(job)) => {
                mover.kernel.launch(stream, launch, job).map(|()| by_kernels(1))
            }
            (MoverRoute::Driver(call) | MoverRoute::Kernel { fallback: Some(call), .. }, None) => {
                DriverCalls::new(on, call.method, copy).send(copy, call.takes_boxes)
            }
            (MoverRoute::Strided(width), _) => mover
                .kernel
                .launch_strided(stream, copy.whole_pieces(), *width, entries)
                .map(by_kernels),
            #[cfg(feature = "convert")]
            (MoverRoute::Converting(width), _) => {
                let rescaled = copy.rescaled().expect("a converting copy is restated");
                rescaled.launch(mover, stream, copy.pieces(), *width, entries).map(by_kernels)
            }
            _ => unreachable!("routing lets nothing else into a graph"),
        }
    };
    Ok(route?.of_bytes(choice.work.bytes))
}

/// Takes a share of each allocation, for a graph to hold.
pub(crate) fn graph_owners(access: &dyn Access) -> Vec<Arc<SharedOwner>> {
    let mut owners = Vec::new();
    access.each_tracker(&mut |tracker| {
        // The user cannot order a launch after work that they cannot see.
        tracker.wait_for_zeroing();
        owners.extend((!tracker.facts.must_release_at_drop).then(|| tracker.share()));
    });
    owners
}

/// What a graph keeps alive. The device keeps the kernel loaded.
struct Kept {
    device: Device,
    owners: Vec<Arc<SharedOwner>>,
}

/// The driver calls this once the graph can run no more, on a thread that may not call it back.
unsafe extern "C" fn give_back(kept: *mut c_void) {
    // SAFETY: `keep_alive` gave the driver this box, and the driver gives it back once.
    let Kept { device, owners } = *unsafe { Box::from_raw(kept.cast::<Kept>()) };
    // Giving up a share that is not the last releases nothing.
    let last_shares = owners.into_iter().filter_map(Arc::into_inner);
    Arc::clone(device.deferred_drops())
        .add(device, last_shares.map(|shared_owner| Box::new(shared_owner) as _));
}

/// Makes the graph that the stream is capturing hold these owners, through a CUDA user object.
pub(crate) fn keep_alive(stream: &ActiveStream<'_>, owners: Vec<Arc<SharedOwner>>) -> Result<()> {
    let (driver, mut graph, mut object) = (stream.driver(), null_mut(), null_mut());
    let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: the stream is alive, and each output is writable or null.
    unsafe {
        call!(
            driver,
            cuStreamGetCaptureInfo_v2(
                stream.raw(),
                &mut status,
                null_mut(),
                &mut graph,
                null_mut(),
                null_mut()
            )
        )
    }?;
    if status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE {
        return Err(Error::Capturing { why: "an earlier error has ruined that capture" });
    }
    let kept = Box::into_raw(Box::new(Kept { device: stream.device.clone(), owners }));
    let (no_sync, moves) = (
        CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0,
        CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE.0,
    );
    // SAFETY: the box is ours until the object exists, and the object's one reference is ours until
    // the graph has it.
    unsafe {
        call!(driver, cuUserObjectCreate(&mut object, kept.cast(), Some(give_back), 1, no_sync))
            .inspect_err(|_| drop(Box::from_raw(kept)))?;
        call!(driver, cuGraphRetainUserObject(graph, object, 1, moves))
            .inspect_err(|_| driver.report(call!(driver, cuUserObjectRelease(object, 1))))
    }
}
