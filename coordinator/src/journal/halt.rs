//! Halts the journal when code that changes the coordinator's state panics.
//!
//! A panic leaves that state half changed, so nothing that follows from it may be stored or
//! acknowledged. A halted journal takes no more writes, and the process ends. The next start rebuilds
//! the state from what was journalled before the panic.

use std::ops::{Deref, DerefMut};

use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use super::Journal;

impl Journal {
    /// Wraps a background task, so that its panic halts the journal.
    pub(crate) fn halt_on_panic<F: Future>(&self, task: F) -> impl Future<Output = F::Output> + use<F> {
        let halted = self.halted.clone();
        async move {
            let _guard = HaltOnPanic(&halted);
            task.await
        }
    }
}

/// A mutex that halts the journal if its holder panics.
pub(crate) struct HaltingMutex<T> {
    value: Mutex<T>,
    halted: CancellationToken,
}

impl<T> HaltingMutex<T> {
    pub(crate) fn new(journal: &Journal, value: T) -> Self {
        Self { value: Mutex::new(value), halted: journal.halted.clone() }
    }

    pub(crate) fn lock(&self) -> HaltingGuard<'_, T> {
        HaltingGuard { _halt: HaltOnPanic(&self.halted), value: self.value.lock() }
    }
}

/// The held lock of a [`HaltingMutex`].
pub(crate) struct HaltingGuard<'a, T> {
    /// Declared first, so that the journal is halted before the next holder sees the value.
    _halt: HaltOnPanic<'a>,
    value: MutexGuard<'a, T>,
}

impl<T> Deref for HaltingGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for HaltingGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// A guard that cancels its token if a panic drops it.
pub(super) struct HaltOnPanic<'a>(pub(super) &'a CancellationToken);

impl Drop for HaltOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.cancel();
        }
    }
}
