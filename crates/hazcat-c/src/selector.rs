//! The one wait.

use std::{
    ffi::c_int,
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

use hazcat::{Selectable, Selector};

use crate::{
    arguments::{HAZCAT_FOREVER, give, given, make, timeout},
    services::{Pending, hazcat_call, hazcat_server},
    status::{Failure, Result, free, guarded, hazcat_status},
    synchronizer::hazcat_synchronizer,
    topics::hazcat_subscriber,
    wakers::{hazcat_guard, hazcat_timer},
};

/// Waits for many things at once, each under a key of the caller's. A member that is freed leaves it.
pub struct hazcat_selector(Selector<u64>);

/// Makes a selector.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_selector_new(
    out: Option<&mut MaybeUninit<*mut hazcat_selector>>,
) -> hazcat_status {
    make(out, || Ok(hazcat_selector(Selector::new()?)))
}

fn add(selector: Option<&mut hazcat_selector>, key: u64, member: impl Selectable) -> Result<()> {
    Ok(given(selector, "selector")?.0.add(key, member)?)
}

/// Adds a subscriber, which is ready when it may have a message.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_selector_add_subscriber(
    selector: Option<&mut hazcat_selector>,
    key: u64,
    subscriber: Option<&mut hazcat_subscriber>,
) -> hazcat_status {
    guarded(|| add(selector, key, &mut given(subscriber, "subscriber")?.endpoint))
}

/// Adds a synchronizer, which is ready when it may have a set.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_selector_add_synchronizer(
    selector: Option<&mut hazcat_selector>,
    key: u64,
    synchronizer: Option<&mut hazcat_synchronizer>,
) -> hazcat_status {
    guarded(|| add(selector, key, &mut given(synchronizer, "synchronizer")?.sets))
}

/// Adds a server, which is ready when it may have a request.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_selector_add_server(
    selector: Option<&mut hazcat_selector>,
    key: u64,
    server: Option<&mut hazcat_server>,
) -> hazcat_status {
    guarded(|| add(selector, key, &mut given(server, "server")?.endpoint))
}

/// Adds a call, which is ready when it has its response or has failed.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_selector_add_call(
    selector: Option<&mut hazcat_selector>,
    key: u64,
    call: Option<&mut hazcat_call>,
) -> hazcat_status {
    guarded(|| add(selector, key, &Pending::of(call)?.0))
}

/// Adds a timer, which is ready until its ticks are taken.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_selector_add_timer(
    selector: Option<&mut hazcat_selector>,
    key: u64,
    timer: Option<&hazcat_timer>,
) -> hazcat_status {
    guarded(|| add(selector, key, &given(timer, "timer")?.0))
}

/// Adds a guard, which is ready until it is taken.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_selector_add_guard(
    selector: Option<&mut hazcat_selector>,
    key: u64,
    guard: Option<&hazcat_guard>,
) -> hazcat_status {
    guarded(|| add(selector, key, &given(guard, "guard")?.0))
}

/// Adds a copy of a file descriptor, which is ready when it can be read.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_selector_add_fd(
    selector: Option<&mut hazcat_selector>,
    key: u64,
    fd: c_int,
) -> hazcat_status {
    guarded(|| match fd {
        ..0 => Err(Failure::invalid(format!("{fd} is no file descriptor; pass one that is open"))),
        // SAFETY: it is not -1. It is only copied, which fails if it is not open.
        _ => add(selector, key, unsafe { BorrowedFd::borrow_raw(fd) }),
    })
}

/// Removes the member with this key, if there is one.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_selector_remove(
    selector: Option<&mut hazcat_selector>,
    key: u64,
) -> hazcat_status {
    guarded(|| given(selector, "selector").map(|selector| selector.0.remove(&key)))
}

/// The keys of the members that are ready. They last until the selector is next used.
#[repr(C)]
pub struct hazcat_ready {
    pub keys: *const u64,
    pub count: usize,
}

/// Waits until some members are ready. None is if the time-out has passed.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_selector_wait(
    selector: Option<&mut hazcat_selector>,
    timeout_ns: i64,
    out: Option<&mut MaybeUninit<hazcat_ready>>,
) -> hazcat_status {
    give(out, || {
        let timeout = (timeout_ns != HAZCAT_FOREVER).then(|| timeout(timeout_ns));
        let keys = given(selector, "selector")?.0.wait(timeout)?;
        Ok(hazcat_ready { keys: keys.as_ptr(), count: keys.len() })
    })
}

/// A descriptor that can be read when a member may be ready, for another event loop. It stays the
/// selector's.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_selector_fd(
    selector: Option<&hazcat_selector>,
    out: Option<&mut MaybeUninit<c_int>>,
) -> hazcat_status {
    give(out, || Ok(given(selector, "selector")?.0.as_fd().as_raw_fd()))
}

/// Frees a selector.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_selector_free(selector: Option<Box<hazcat_selector>>) {
    free(selector);
}
