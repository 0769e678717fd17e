//! Tells whether the engine's threads still exist, which they do not in a child of `fork`.

use std::process;

/// The process that started some threads. A child of `fork` has none of them, so it must never wait for one.
#[derive(Clone, Copy)]
pub(crate) struct HomeProcess(u32);

impl HomeProcess {
    pub fn current() -> Self {
        Self(process::id())
    }

    pub fn is_current(self) -> bool {
        self.0 == process::id()
    }
}
