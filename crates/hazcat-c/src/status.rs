//! Results, and the text of each thread's last error.

use std::{
    any::Any,
    cell::RefCell,
    ffi::{CString, c_char},
    panic::{AssertUnwindSafe, catch_unwind},
};

use hazcat::{Error, ErrorKind};

/// The result of a call: zero, `HAZCAT_NOTHING`, or an error. Later releases may add errors.
pub type hazcat_status = i32;

/// The call succeeded.
pub const HAZCAT_OK: hazcat_status = 0;
/// Nothing came in time. It is no error, and has no text.
pub const HAZCAT_NOTHING: hazcat_status = -1;
/// A node's or a topic's name breaks ROS 2's rules.
pub const HAZCAT_ERROR_NAME: hazcat_status = 1;
/// A setting or a count is outside its limit.
pub const HAZCAT_ERROR_LIMIT: hazcat_status = 2;
/// Another endpoint uses the topic with a different type.
pub const HAZCAT_ERROR_TYPE_MISMATCH: hazcat_status = 3;
/// Another node has a different shared-memory format.
pub const HAZCAT_ERROR_VERSION: hazcat_status = 4;
/// A pool is at its limit.
pub const HAZCAT_ERROR_POOL_FULL: hazcat_status = 5;
/// The subscriber holds as many loans as it may.
pub const HAZCAT_ERROR_TOO_MANY_HOLDS: hazcat_status = 6;
/// A lossless subscriber made no room in time.
pub const HAZCAT_ERROR_BACKPRESSURE: hazcat_status = 7;
/// A loan was given to an endpoint that did not lend it.
pub const HAZCAT_ERROR_FOREIGN_LOAN: hazcat_status = 8;
/// A service has no server.
pub const HAZCAT_ERROR_NO_SERVER: hazcat_status = 9;
/// A service has a server already.
pub const HAZCAT_ERROR_TAKEN: hazcat_status = 10;
/// No response came in time.
pub const HAZCAT_ERROR_TIMEOUT: hazcat_status = 11;
/// The server gave up a call.
pub const HAZCAT_ERROR_UNANSWERED: hazcat_status = 12;
/// An argument, a message or its type is not valid.
pub const HAZCAT_ERROR_INVALID: hazcat_status = 14;
/// A peer could not link, or sent something that makes no sense.
pub const HAZCAT_ERROR_PEER: hazcat_status = 15;
/// The directory in which nodes meet cannot be used.
pub const HAZCAT_ERROR_DIRECTORY: hazcat_status = 16;
/// The operating system refused.
pub const HAZCAT_ERROR_OS: hazcat_status = 17;
/// A device or its driver failed.
pub const HAZCAT_ERROR_DEVICE: hazcat_status = 18;
/// The handle was inherited through `fork`.
pub const HAZCAT_ERROR_FORKED: hazcat_status = 19;
/// The handle was made before `hazcat_threads_shutdown`.
pub const HAZCAT_ERROR_SHUT_DOWN: hazcat_status = 20;
/// A guard ended the wait.
pub const HAZCAT_ERROR_INTERRUPTED: hazcat_status = 21;
/// A pointer is null, or a handle is empty: released, published or moved from.
pub const HAZCAT_ERROR_EMPTY: hazcat_status = 1000;
/// Hazcat has a bug.
pub const HAZCAT_ERROR_INTERNAL: hazcat_status = 1001;

// cbindgen needs the numbers above as literals.
const _: () = {
    assert!(HAZCAT_ERROR_NAME == ErrorKind::Name as i32);
    assert!(HAZCAT_ERROR_LIMIT == ErrorKind::Limit as i32);
    assert!(HAZCAT_ERROR_TYPE_MISMATCH == ErrorKind::TypeMismatch as i32);
    assert!(HAZCAT_ERROR_VERSION == ErrorKind::Version as i32);
    assert!(HAZCAT_ERROR_POOL_FULL == ErrorKind::PoolFull as i32);
    assert!(HAZCAT_ERROR_TOO_MANY_HOLDS == ErrorKind::TooManyHolds as i32);
    assert!(HAZCAT_ERROR_BACKPRESSURE == ErrorKind::Backpressure as i32);
    assert!(HAZCAT_ERROR_FOREIGN_LOAN == ErrorKind::ForeignLoan as i32);
    assert!(HAZCAT_ERROR_NO_SERVER == ErrorKind::NoServer as i32);
    assert!(HAZCAT_ERROR_TAKEN == ErrorKind::Taken as i32);
    assert!(HAZCAT_ERROR_TIMEOUT == ErrorKind::Timeout as i32);
    assert!(HAZCAT_ERROR_UNANSWERED == ErrorKind::Unanswered as i32);
    assert!(HAZCAT_ERROR_INVALID == ErrorKind::Invalid as i32);
    assert!(HAZCAT_ERROR_PEER == ErrorKind::Peer as i32);
    assert!(HAZCAT_ERROR_DIRECTORY == ErrorKind::Directory as i32);
    assert!(HAZCAT_ERROR_OS == ErrorKind::Os as i32);
    assert!(HAZCAT_ERROR_DEVICE == ErrorKind::Device as i32);
    assert!(HAZCAT_ERROR_FORKED == ErrorKind::Forked as i32);
    assert!(HAZCAT_ERROR_SHUT_DOWN == ErrorKind::ShutDown as i32);
    assert!(HAZCAT_ERROR_INTERRUPTED == ErrorKind::Interrupted as i32);
};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// A status other than success. Making one sets the thread's last error.
#[repr(align(8))] // So that a result with it is moved in whole words.
pub(crate) struct Failure(hazcat_status);

impl Failure {
    pub(crate) const NOTHING: Self = Self(HAZCAT_NOTHING);

    #[cold]
    pub(crate) fn new(status: hazcat_status, text: impl ToString) -> Self {
        let text = CString::new(text.to_string().replace('\0', "\\0")).unwrap_or_default();
        // It is gone only while the thread ends.
        let _ = LAST_ERROR.try_with(|last| last.replace(text));
        Self(status)
    }

    #[cold]
    pub(crate) fn invalid(text: impl ToString) -> Self {
        Self::new(HAZCAT_ERROR_INVALID, text)
    }

    /// For what a callback has returned, which has set the text itself.
    pub(crate) fn check(status: hazcat_status) -> Result<()> {
        if status == HAZCAT_OK { Ok(()) } else { Err(Self(status)) }
    }

    #[cold]
    fn of_panic(panic: Box<dyn Any + Send>) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref().copied()).unwrap_or("a panic");
        Self::new(HAZCAT_ERROR_INTERNAL, format!("{text}; this is a bug in Hazcat, so report it"))
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        Self::new(error.kind() as hazcat_status, error)
    }
}

/// The body of every function, so that no panic reaches its caller.
#[inline(always)]
pub(crate) fn guarded(work: impl FnOnce() -> Result<()>) -> hazcat_status {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => HAZCAT_OK,
        Ok(Err(failure)) => failure.0,
        Err(panic) => Failure::of_panic(panic).0,
    }
}

pub(crate) fn free<T>(handle: Option<T>) {
    guarded(|| {
        drop(handle);
        Ok(())
    });
}

/// The cause and the cure of this thread's last error. It lasts until the thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
