//! Keeps background threads out of a driver that `exit` is tearing down.

use std::{
    any::TypeId,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
    time::Duration,
};

use super::{Lock, event::Deadline, fork::PerProcess};

static EXITING: AtomicBool = AtomicBool::new(false);
/// How many background threads may be in a driver.
static IN_DRIVER: PerProcess<AtomicUsize> = PerProcess::new();

/// To be called before a background thread first works for a domain of this type.
///
/// `exit` runs the last handler first, and each type of domain may have loaded a driver with a
/// handler of its own. So ours is registered again after each.
pub(crate) fn guard(domain: TypeId) {
    static GUARDED: PerProcess<Lock<Vec<TypeId>>> = PerProcess::new();
    let is_guarded = GUARDED.get().lock().contains(&domain);
    if !is_guarded {
        // SAFETY: the handler lives as long as this code is loaded, and takes no lock.
        unsafe { libc::atexit(stop_before_exit) };
        GUARDED.get().lock().push(domain);
    }
}

/// Whether background threads have stopped for good, so that nobody may wait for their work.
pub(crate) fn has_begun() -> bool {
    // SeqCst: see `enter_driver`.
    EXITING.load(SeqCst)
}

/// Delays `exit` while it lives.
pub(crate) struct InDriver(());

/// Lets a background thread call drivers, unless the process is exiting.
pub(crate) fn enter_driver() -> Option<InDriver> {
    // SeqCst: with `stop_before_exit`, either it sees this count or we see its flag.
    IN_DRIVER.get().fetch_add(1, SeqCst);
    let entered = InDriver(());
    (!has_begun()).then_some(entered)
}

impl Drop for InDriver {
    fn drop(&mut self) {
        IN_DRIVER.get().fetch_sub(1, SeqCst);
    }
}

extern "C" fn stop_before_exit() {
    EXITING.store(true, SeqCst);
    // Bounded, because a call may be stuck behind a kernel.
    let deadline = Deadline::after(Duration::from_secs(1));
    while IN_DRIVER.get().load(SeqCst) > 0 && !deadline.passed() {
        thread::sleep(Duration::from_micros(100));
    }
}
