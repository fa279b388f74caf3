//! Locking.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning: no lock here is held while an invariant is broken.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
