//! Locking.

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

/// Ignores poisoning: no lock here is held while an invariant is broken.
#[inline(always)]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    match mutex.try_lock() {
        Ok(guard) => guard,
        Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
        Err(TryLockError::WouldBlock) => lock_contended(mutex),
    }
}

/// Stays away for a moment, so that threads on one hot key take turns in runs. Watching the lock, as
/// `Mutex` does, would move its cache line between them on every call.
#[cold]
fn lock_contended<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    for pauses in [16, 32, 64, 128] {
        (0..pauses).for_each(|_| std::hint::spin_loop());
        if let Ok(guard) = mutex.try_lock() {
            return guard;
        }
    }
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
