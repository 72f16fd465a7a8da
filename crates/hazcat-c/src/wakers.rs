//! Timers and guards.

use std::{ffi::c_void, mem::MaybeUninit};

use hazcat::{Guard, Timer};

use crate::{
    arguments::{give, given, make, timeout},
    node::hazcat_node,
    status::{Failure, free, guarded, hazcat_status},
};

/// Ticks with a period, on a node's clock. Any thread may use it.
pub struct hazcat_timer(pub(crate) Timer);

/// Makes a timer, whose first tick is one period from now.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_timer_new(
    node: Option<&hazcat_node>,
    period_ns: i64,
    out: Option<&mut MaybeUninit<*mut hazcat_timer>>,
) -> hazcat_status {
    make(out, || Ok(hazcat_timer(given(node, "node")?.0.clock().timer(timeout(period_ns))?)))
}

/// Waits for a tick, and takes all that there have been since the last were taken.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_timer_tick(
    timer: Option<&hazcat_timer>,
    out: Option<&mut MaybeUninit<u64>>,
) -> hazcat_status {
    give(out, || Ok(given(timer, "timer")?.0.tick()?))
}

/// Takes the ticks that there have been, which may be none.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_timer_try_tick(
    timer: Option<&hazcat_timer>,
    out: Option<&mut MaybeUninit<u64>>,
) -> hazcat_status {
    give(out, || Ok(given(timer, "timer")?.0.try_tick()?))
}

/// Frees a timer.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_timer_free(timer: Option<Box<hazcat_timer>>) {
    free(timer);
}

/// A flag that wakes a selector, or ends any other wait. Any thread may use it.
pub struct hazcat_guard(pub(crate) Guard);

/// Makes a guard.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_guard_new(
    out: Option<&mut MaybeUninit<*mut hazcat_guard>>,
) -> hazcat_status {
    make(out, || Ok(hazcat_guard(Guard::new()?)))
}

/// Raises a guard until it is taken. A signal handler may call this.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_guard_trigger(guard: Option<&hazcat_guard>) -> hazcat_status {
    guarded(|| given(guard, "guard").map(|guard| guard.0.trigger()))
}

/// Lowers a guard, and tells whether it was raised.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_guard_take(
    guard: Option<&hazcat_guard>,
    out: Option<&mut MaybeUninit<bool>>,
) -> hazcat_status {
    give(out, || Ok(given(guard, "guard")?.0.take()))
}

/// Calls `work(user)`, and returns what that returns. Meanwhile, while the guard is raised, each of
/// this thread's waits gives `HAZCAT_ERROR_INTERRUPTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_guard_interrupting(
    guard: Option<&hazcat_guard>,
    work: Option<unsafe extern "C" fn(user: *mut c_void) -> hazcat_status>,
    user: *mut c_void,
) -> hazcat_status {
    guarded(|| {
        let (guard, work) = (given(guard, "guard")?, given(work, "work")?);
        // SAFETY: the caller has given the function for this argument.
        Failure::check(guard.0.interrupting(|| unsafe { work(user) }))
    })
}

/// Frees a guard.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_guard_free(guard: Option<Box<hazcat_guard>>) {
    free(guard);
}
