//! Failures as ROS has them: a code, and a message for the calling thread.

use std::{
    ffi::{CStr, CString},
    fmt::Display,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use hazcat::ErrorKind;

use crate::ros;

pub(crate) const LOGGER: &CStr = c"rmw_hazcat";

pub(crate) type Result<T = ()> = std::result::Result<T, Error>;

/// The values of `rmw_ret_t`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Code {
    Error = 1,
    Timeout = 2,
    Unsupported = 3,
    BadAlloc = 10,
    InvalidArgument = 11,
    IncorrectImplementation = 12,
    NoSuchNode = 203,
}

#[derive(Debug)]
pub(crate) struct Error {
    pub(crate) code: Code,
    /// Empty for an outcome that is no failure, such as a wait's time-out.
    pub(crate) message: String,
}

impl Code {
    #[cold]
    pub(crate) fn because(self, message: impl Display) -> Error {
        Error { code: self, message: message.to_string() }
    }
}

#[cold]
pub(crate) fn failure(message: impl Display) -> Error {
    Code::Error.because(message)
}

#[cold]
pub(crate) fn invalid(message: impl Display) -> Error {
    Code::InvalidArgument.because(message)
}

#[cold]
pub(crate) fn no_memory() -> Error {
    Code::BadAlloc.because("the allocator has no memory")
}

impl From<hazcat::Error> for Error {
    fn from(error: hazcat::Error) -> Self {
        match error.kind() {
            ErrorKind::PoolFull => Code::BadAlloc.because(error),
            ErrorKind::Backpressure => Code::Timeout.because(error),
            _ => failure(error),
        }
    }
}

/// Takes the outcome of one of ROS's own helpers, which fail for want of memory or a bad argument.
pub(crate) fn helper(code: i32) -> Result {
    match code {
        0 => Ok(()),
        _ if code == Code::InvalidArgument as i32 => Err(invalid("an argument is not initialised")),
        _ => Err(no_memory()),
    }
}

/// What an exported function returns.
pub(crate) trait Returned {
    type Success;
    fn success(value: Self::Success) -> Self;
    fn failure(code: Code) -> Self;
}

macro_rules! returned {
    ($([$($generic:ident)?] $type:ty, $success:ty, |$value:pat_param| $ok:expr, |$code:pat_param| $failed:expr;)*) => {$(
        impl<$($generic)?> Returned for $type {
            type Success = $success;

            fn success($value: $success) -> Self {
                $ok
            }

            fn failure($code: Code) -> Self {
                $failed
            }
        }
    )*};
}

returned! {
    [] ros::rmw_ret_t, (), |()| 0, |code| code as Self;
    [] bool, bool, |value| value, |_| false;
    [T] *mut T, *mut T, |value| value, |_| ptr::null_mut();
    [T] *const T, *const T, |value| value, |_| ptr::null();
}

/// Runs the body of an exported function. No panic leaves it.
#[inline]
pub(crate) fn run<R: Returned>(function: &str, body: impl FnOnce() -> Result<R::Success>) -> R {
    let outcome = catch_unwind(AssertUnwindSafe(body));
    match outcome.unwrap_or_else(|_| Err(failure("it panicked, which is a bug in rmw_hazcat"))) {
        Ok(value) => R::success(value),
        Err(Error { code, message }) => {
            if !message.is_empty() {
                let message = c_text(format!("{function}: {message}"));
                // SAFETY: both strings end in a zero, and are copied. A helper's error is replaced.
                unsafe {
                    ros::rcutils_reset_error();
                    ros::rcutils_set_error_state(message.as_ptr(), LOGGER.as_ptr(), 0);
                }
            }
            R::failure(code)
        }
    }
}

/// For what goes wrong outside any call that could return it.
#[cold]
pub(crate) fn warn(problem: impl Display) {
    const WARN: i32 = 30;
    // SAFETY: the format takes one string, which ends in a zero.
    unsafe {
        ros::rcutils_log(
            ptr::null(),
            WARN,
            LOGGER.as_ptr(),
            c"%s".as_ptr(),
            c_text(problem).as_ptr(),
        )
    };
}

/// Drops the messages that an entity cannot decode, as DDS does. An error would end its executor.
pub(crate) struct Unreadable {
    name: String,
    /// Relaxed: it guards no memory.
    has_warned: AtomicBool,
}

impl Unreadable {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.into(), has_warned: false.into() }
    }

    /// Whether a message was decoded. A fault of the caller's is still an error.
    pub(crate) fn passes(&self, decoded: Result) -> Result<bool> {
        match decoded {
            Err(Error { code: Code::Error, message }) => {
                if !self.has_warned.swap(true, Relaxed) {
                    let cure = "build its sender with the same definition";
                    warn(format_args!("{}: dropping messages: {message}; {cure}", self.name));
                }
                Ok(false)
            }
            other => other.map(|()| true),
        }
    }
}

/// Text for C, which cannot have a zero within it.
pub(crate) fn c_text(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', "\\0")).unwrap_or_default()
}
