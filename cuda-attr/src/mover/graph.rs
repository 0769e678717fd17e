//! Making a graph that is being captured an owner of memory.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use crate::device::ActiveStream;
use crate::driver::call;
use crate::stream::Keeper;
use crate::sys::{CUstreamCaptureStatus, CUuserObject_flags, CUuserObjectRetain_flags};
use crate::{Device, Error, Result};

/// What a graph keeps alive. The device keeps the kernel loaded.
struct Kept {
    device: Device,
    owners: Vec<Arc<Keeper>>,
}

/// The driver calls this once the graph can run no more, on a thread that may not call it back.
unsafe extern "C" fn give_back(kept: *mut c_void) {
    // SAFETY: `keep_alive` gave the driver this box, and the driver gives it back once.
    let Kept { device, owners } = *unsafe { Box::from_raw(kept.cast::<Kept>()) };
    // Giving up a share that is not the last releases nothing.
    let last_shares = owners.into_iter().filter_map(Arc::into_inner);
    Arc::clone(device.returned()).add(device, last_shares.map(|keeper| Box::new(keeper) as _));
}

pub(super) fn keep_alive(stream: &ActiveStream<'_>, owners: Vec<Arc<Keeper>>) -> Result<()> {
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
