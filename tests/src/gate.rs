//! A kernel that holds a stream until the test lets it go, so that no test needs a clock.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use cuda_attr::{Event, PinnedBuffer, Result, Stream};

use crate::Rig;
use crate::kernels::argument;

/// A gate opens by itself after this long, so a call that waits for it fails its test and ends.
const LONGEST: Duration = Duration::from_secs(20);
/// Thread blocks of 1024 that fill an H100, and the simulator.
const RESIDENT: u32 = 132 * 2;

/// Dropping it opens it.
#[derive(Debug)]
pub struct Gate {
    pub stream: Stream,
    /// Completes once the gate has opened.
    pub passed: Event,
    flag: PinnedBuffer<u32>,
}

impl Rig {
    /// Holds `stream` with one thread.
    pub fn gate(&self, stream: &Stream) -> Result<Gate> {
        self.close(stream, [1, 1])
    }

    /// Holds a new stream with a kernel that fills every multiprocessor.
    pub fn full_gate(&self) -> Result<Gate> {
        self.close(&self.stream()?, [RESIDENT, 1024])
    }

    fn close(&self, stream: &Stream, threads: [u32; 2]) -> Result<Gate> {
        let (flag, longest) = (self.device.alloc_pinned(1)?, LONGEST.as_nanos() as u64);
        let address = flag.address();
        // SAFETY: these are the kernel's arguments, and the gate's drop waits for it.
        unsafe {
            self.kernels.launch(
                c"gate",
                threads,
                stream.as_raw(),
                &mut [argument(&address), argument(&longest)],
            )
        };
        Ok(Gate { passed: stream.record_event()?, stream: stream.clone(), flag })
    }
}

impl Gate {
    /// Runs `action`, and checks that it did not wait for the gate.
    #[track_caller]
    pub fn passes<R>(&self, what: &str, action: impl FnOnce() -> Result<R>) -> R {
        let result = action().unwrap_or_else(|error| panic!("{what}: {error}"));
        assert_eq!(self.passed.is_complete(), Ok(false), "{what} waited for unrelated work");
        result
    }

    pub fn open(&self) {
        // SAFETY: pinned memory has one address, and only the kernel reads the flag.
        unsafe { AtomicU32::from_ptr(self.flag.address() as *mut u32) }.store(1, Ordering::Release);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
        let _ = self.passed.synchronize();
    }
}
