//! Locks and atomics. Under `--cfg shuttle` they are those of that model checker, which `cargo xtask interleavings`
//! runs.

use std::sync::PoisonError;
#[cfg(not(shuttle))]
pub(crate) use std::sync::{Condvar, Mutex, MutexGuard, RwLock, atomic};
#[cfg(not(shuttle))]
pub(crate) use std::thread;

#[cfg(shuttle)]
pub(crate) use shuttle::sync::{Condvar, Mutex, MutexGuard, RwLock, atomic};
#[cfg(shuttle)]
pub(crate) use shuttle::thread;

/// No lock here guards an invariant that a panic could break, so poison is ignored.
#[inline]
pub(crate) fn ignore_poison<T>(locked: Result<T, PoisonError<T>>) -> T {
    locked.unwrap_or_else(PoisonError::into_inner)
}

#[inline(always)]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    ignore_poison(mutex.lock())
}

/// Lets the model checker run another thread, as a driver call would.
#[inline(always)]
pub(crate) fn may_switch_threads() {
    #[cfg(shuttle)]
    thread::sleep(std::time::Duration::ZERO);
}
