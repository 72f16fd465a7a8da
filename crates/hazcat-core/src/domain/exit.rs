//! Keeps background threads out of a driver that `exit` is tearing down.

use std::{
    any::{Any, TypeId},
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use super::Domain;

static EXITING: AtomicBool = AtomicBool::new(false);
static AT_WORK: AtomicUsize = AtomicUsize::new(0);

/// To be called before a background thread first works for `domain`.
///
/// `exit` runs the last handler first, and each type of domain may have loaded a driver with a
/// handler of its own. So ours is registered again after each.
pub(crate) fn guard(domain: &dyn Domain) {
    static GUARDED: Mutex<Vec<TypeId>> = Mutex::new(Vec::new());
    let id = (domain as &dyn Any).type_id();
    // A fork may have left it locked, and a handler too many does no harm.
    let mut guarded = GUARDED.try_lock();
    if guarded.as_ref().is_ok_and(|guarded| guarded.contains(&id)) {
        return;
    }
    // SAFETY: the handler lives as long as the program, and touches only atomics.
    unsafe { libc::atexit(stop_before_exit) };
    guarded.iter_mut().for_each(|guarded| guarded.push(id));
}

/// Runs work that calls a driver from a background thread, or parks the thread for good.
pub(crate) fn unless_exiting<T>(work: impl FnOnce() -> T) -> T {
    // SeqCst: with `stop_before_exit`, either it sees us at work or we see it.
    AT_WORK.fetch_add(1, SeqCst);
    if EXITING.load(SeqCst) {
        AT_WORK.fetch_sub(1, SeqCst);
        loop {
            thread::park();
        }
    }
    let outcome = work();
    AT_WORK.fetch_sub(1, SeqCst);
    outcome
}

extern "C" fn stop_before_exit() {
    EXITING.store(true, SeqCst);
    // Bounded, because a call may be stuck behind a kernel, or its thread lost in a fork.
    let start = Instant::now();
    while AT_WORK.load(SeqCst) > 0 && start.elapsed() < Duration::from_secs(1) {
        thread::sleep(Duration::from_micros(100));
    }
}
