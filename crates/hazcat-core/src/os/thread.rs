//! Background threads.

use std::{
    mem::MaybeUninit,
    process, ptr,
    thread::{self, Thread},
};

use crate::{Result, error::During};

/// Starts a detached thread with all signals blocked, so that the application's handlers run on
/// the application's threads and interrupt its calls.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<Thread> {
    let mut all = MaybeUninit::uninit();
    let mut before = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises `all` before it is read, and `before` is only written.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let started = thread::Builder::new().name(name.into()).spawn(|| {
        let _guard = MustFinish::new();
        work();
    });
    // SAFETY: the call above filled `before`; it fails only for an unknown first argument.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    started.map(|handle| handle.thread().clone()).during("start a thread")
}

/// Aborts the process if a panic unwinds through it.
///
/// Only a user's own domain or allocator can cause one. Unwinding would free memory that a device
/// is using, or leave a node deaf, whereas a death is something that peers recover from.
pub(crate) struct MustFinish {
    was_unwinding: bool,
}

impl MustFinish {
    pub(crate) fn new() -> Self {
        Self { was_unwinding: thread::panicking() }
    }
}

impl Drop for MustFinish {
    fn drop(&mut self) {
        if thread::panicking() && !self.was_unwinding {
            process::abort();
        }
    }
}
