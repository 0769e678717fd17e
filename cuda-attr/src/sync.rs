//! Locks and atomics. In this crate's unit tests they are those of the model checker, shuttle.

use std::sync::PoisonError;
#[cfg(not(test))]
pub(crate) use std::sync::{Condvar, Mutex, MutexGuard, RwLock, atomic};
#[cfg(not(test))]
pub(crate) use std::thread;

#[cfg(test)]
pub(crate) use shuttle::sync::{Condvar, Mutex, MutexGuard, RwLock, atomic};
#[cfg(test)]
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
    #[cfg(test)]
    thread::sleep(std::time::Duration::ZERO);
}
