//! What is set for the whole process, or for a thread.

use std::{
    ffi::{CString, c_char, c_void},
    io::{self, Write},
    ptr,
    sync::{Once, PoisonError, RwLock},
};

use hazcat::threads;

use crate::{
    arguments::{list, optional_text, timeout},
    status::{Failure, guarded, hazcat_status},
};

/// Sets this thread's last error, and returns `status`. It is for callbacks and for wrappers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_set_error(
    status: hazcat_status,
    text: *const c_char,
) -> hazcat_status {
    // SAFETY: see the crate.
    guarded(|| Err(Failure::new(status, unsafe { optional_text(text, "text") }?.unwrap_or(""))))
}

/// Is given each of Hazcat's warnings, on any thread. It must not call Hazcat.
pub type hazcat_logger = Option<unsafe extern "C" fn(user: *mut c_void, text: *const c_char)>;

/// The logger, and the address that it is passed.
static LOGGER: RwLock<(hazcat_logger, usize)> = RwLock::new((None, 0));

pub(crate) fn start_logging() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| hazcat::__internal::log_to(log));
}

fn log(level: u8, text: String) {
    const WARNING: u8 = 30;
    if level < WARNING {
        return;
    }
    // It is only tried, since a child of `fork` may inherit it locked.
    match LOGGER.try_read().as_deref() {
        Ok(&(Some(logger), user)) => {
            let text = CString::new(text.replace('\0', "\\0")).unwrap_or_default();
            // SAFETY: the user has given the function for this argument, for any thread.
            unsafe { logger(ptr::with_exposed_provenance_mut(user), text.as_ptr()) }
        }
        _ => drop(io::stderr().write_all(format!("hazcat: {text}\n").as_bytes())),
    }
}

/// Sends warnings to `logger`, or with null to stderr, where they go at first. The logger before it
/// is not called once this has returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_set_logger(logger: hazcat_logger, user: *mut c_void) {
    *LOGGER.write().unwrap_or_else(PoisonError::into_inner) = (logger, user.expose_provenance());
}

/// The release of this library, such as `0.2.0`.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Gives Hazcat's threads a real-time priority from 1 to 99, or with zero an ordinary one.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_threads_set_priority(priority: u8) -> hazcat_status {
    guarded(|| Ok(threads::set_priority(priority)?))
}

/// Keeps Hazcat's threads to these cores.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_threads_set_cores(
    cores: *const usize,
    count: usize,
) -> hazcat_status {
    // SAFETY: see the crate.
    guarded(|| Ok(threads::set_cores(unsafe { list(cores, count, "cores") }?)?))
}

/// Ends every node of this process, and Hazcat's threads. Their endpoints then give
/// `HAZCAT_ERROR_SHUT_DOWN`, and must still be freed. No program has to call it.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_threads_shutdown(timeout_ns: i64) -> hazcat_status {
    guarded(|| Ok(threads::shutdown(timeout(timeout_ns))?))
}
