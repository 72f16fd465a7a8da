//! Sending within Linux's limit on the descriptors that a user's processes have in flight.

use std::{
    sync::atomic::{
        AtomicBool, AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
    time::Duration,
};

use rustix::{
    io::Errno,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};

use crate::os::now_ns;

/// How long no descriptor is sent after the limit was met. A send that fails so makes its socket
/// report room, which would otherwise have the node's thread try again at once, for ever.
const PAUSE: Duration = Duration::from_millis(2);

/// When this process last passed a descriptor, and last met the limit, in nanoseconds. Relaxed: they
/// guard no memory.
static LAST_PASSED: AtomicU64 = AtomicU64::new(0);
static LAST_REFUSED: AtomicU64 = AtomicU64::new(0);

fn since(time: &AtomicU64) -> Duration {
    Duration::from_nanos(now_ns().saturating_sub(time.load(Relaxed)))
}

/// The time since this process last passed a descriptor.
pub(super) fn idle_time() -> Duration {
    since(&LAST_PASSED)
}

/// Runs a `send` that passes descriptors.
pub(super) fn pass(send: impl Fn() -> Result<(), Errno>) -> Result<(), Errno> {
    if since(&LAST_REFUSED) < PAUSE {
        return Err(Errno::TOOMANYREFS);
    }
    let outcome = up_to_hard_limit(send);
    match outcome {
        Ok(()) => LAST_PASSED.store(now_ns(), Relaxed),
        Err(Errno::TOOMANYREFS) => LAST_REFUSED.store(now_ns(), Relaxed),
        Err(_) => {}
    }
    outcome
}

/// Sends, if need be with the soft limit of open files lifted for that one call.
///
/// Linux holds the descriptors that *all* of a user's processes have in flight against the sender's
/// soft limit, commonly 1,024. Those sent to a stopped process stay in flight, so without this a
/// few hundred links to it would keep every other process from linking. The limit is put back since
/// programs that use `select` rely on it.
fn up_to_hard_limit(send: impl Fn() -> Result<(), Errno>) -> Result<(), Errno> {
    // Not a mutex, which a fork could leave locked. Whoever finds it taken tries again later.
    // Acquire pairs with the Release below, so that no thread takes the lifted limit for the usual.
    static LIFTED: AtomicBool = AtomicBool::new(false);
    let mut outcome = send();
    if outcome == Err(Errno::TOOMANYREFS) && !LIFTED.swap(true, Acquire) {
        let usual = getrlimit(Resource::Nofile);
        let lifted = Rlimit { current: usual.maximum, ..usual };
        if lifted != usual && setrlimit(Resource::Nofile, lifted).is_ok() {
            outcome = send();
            // Unless the program has set a limit of its own meanwhile. Lowering cannot fail.
            if getrlimit(Resource::Nofile) == lifted {
                let _ = setrlimit(Resource::Nofile, usual);
            }
        }
        LIFTED.store(false, Release);
    }
    outcome
}
