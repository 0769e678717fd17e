//! Capturing a graph as another library would.

use std::ptr;

use cuda_attr::sys::{CUgraphExec, CUstreamCaptureMode};
use cuda_attr::{Result, Stream};

use crate::kernels::with_context;
use crate::ok;

#[derive(Debug)]
pub struct Graph {
    executable: CUgraphExec,
    stream: Stream,
}

impl Graph {
    /// Captures in the strictest mode, and keeps only the executable.
    pub fn capture(stream: &Stream, body: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (device, raw) = (stream.device(), stream.as_raw());
        let (mut graph, mut executable, driver) =
            (ptr::null_mut(), ptr::null_mut(), device.driver());
        // SAFETY: the stream is alive, and the handles are writable.
        let result = with_context(device, || unsafe {
            ok!(
                driver,
                cuStreamBeginCapture_v2(raw, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)
            );
            let result = body();
            ok!(driver, cuStreamEndCapture(raw, &mut graph));
            ok!(driver, cuGraphInstantiateWithFlags(&mut executable, graph, 0));
            ok!(driver, cuGraphDestroy(graph));
            result
        });
        let graph = Self { executable, stream: stream.clone() };
        result.map(|()| graph)
    }

    /// The caller must destroy the executable.
    pub fn into_raw(mut self) -> CUgraphExec {
        std::mem::replace(&mut self.executable, ptr::null_mut())
    }

    /// # Safety
    ///
    /// The contract of `MoverQueue::capturable`.
    pub unsafe fn launch(&self) {
        let (device, stream) = (self.stream.device(), self.stream.as_raw());
        // SAFETY: the caller's contract.
        with_context(device, || unsafe {
            ok!(device.driver(), cuGraphLaunch(self.executable, stream))
        });
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if self.executable.is_null() {
            return;
        }
        let device = self.stream.device();
        // SAFETY: the executable is ours.
        with_context(device, || unsafe {
            ok!(device.driver(), cuGraphExecDestroy(self.executable))
        });
    }
}
