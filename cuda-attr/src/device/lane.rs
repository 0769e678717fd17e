//! A stream with its context current: the state in which work is enqueued.

use super::{Blank, Context, Device, Entered, Marker, RawStream, StreamId};
use crate::driver::call;
use crate::sys::{CUstream, CUstreamCaptureStatus};
use crate::{Driver, Error, Result};

pub(crate) struct Lane<'a> {
    pub device: &'a Device,
    stream: &'a RawStream,
    pub id: StreamId,
    _entered: Entered<'a>,
}

impl<'a> Lane<'a> {
    /// `stream` must belong to `device`.
    #[inline(always)]
    pub fn enter(device: &'a Device, stream: &'a RawStream) -> Result<Self> {
        Ok(Self { device, stream, id: stream.id(), _entered: device.context().enter()? })
    }

    #[inline]
    pub fn driver(&self) -> &'a Driver {
        self.device.driver()
    }

    #[inline]
    pub fn raw(&self) -> CUstream {
        self.stream.raw()
    }

    #[inline]
    pub fn is_legacy(&self) -> bool {
        self.stream.is_legacy()
    }

    pub fn is_in(&self, context: &Context) -> bool {
        self.device.as_raw() == context.raw()
    }

    #[inline(always)]
    pub fn is_capturing(&self) -> Result<bool> {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is alive, and `status` is writable.
        unsafe { call!(self.driver(), cuStreamIsCapturing(self.raw(), &mut status)) }?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    #[inline(always)]
    pub fn refuse_capture(&self, why: &'static str) -> Result<()> {
        if self.is_capturing()? { Err(Error::Capturing { why }) } else { Ok(()) }
    }

    /// Runs `enqueue`, then gives `keep` a marker that covers its work. It does so even if
    /// `enqueue` fails, since a failed call may have enqueued something.
    #[inline(always)]
    pub fn mark<R>(
        &self,
        spare: Option<Blank>,
        enqueue: impl FnOnce() -> Result<R>,
        keep: impl FnOnce(Marker),
    ) -> Result<R> {
        let blank = self.device.0.markers.take(spare)?;
        let result = enqueue();
        let (marker, recorded) = blank.record(self.stream, self.id);
        keep(marker);
        let value = result?;
        recorded.map(|()| value)
    }

    /// Whether later work on this stream is ordered after `marker` as things stand.
    #[inline]
    pub fn follows(&self, marker: &Marker) -> bool {
        marker.stream() == self.id || marker.is_known_complete()
    }

    /// Orders later work on this stream after `marker`.
    #[inline(always)]
    pub fn follow(&self, marker: &Marker) -> Result<()> {
        if self.follows(marker) {
            return Ok(());
        }
        match marker.event() {
            // SAFETY: both handles are alive.
            Some(event) => unsafe { call!(self.driver(), cuStreamWaitEvent(self.raw(), event, 0)) },
            None => marker.wait(),
        }
    }
}
