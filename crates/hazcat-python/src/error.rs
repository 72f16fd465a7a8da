//! Hazcat's errors as the exceptions of `hazcat._errors`.

use hazcat::{Error, ErrorKind};
use pyo3::{exceptions::PyBaseException, prelude::*};

pub type Result<T> = std::result::Result<T, Failure>;

/// What a call raises. It becomes an exception only on its way out, so making one needs no GIL.
pub enum Failure {
    Hazcat(Error),
    /// Something was used that is closed, or is otherwise past use.
    Closed(String),
    Python(PyErr),
}

impl Failure {
    pub fn invalid(reason: impl ToString) -> Self {
        Error::invalid(reason).into()
    }

    pub fn is(&self, kind: ErrorKind) -> bool {
        matches!(self, Self::Hazcat(error) if error.kind() == kind)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Hazcat(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let (class, text) = match failure {
            Failure::Python(error) => return error,
            Failure::Closed(text) => ("ClosedError", text),
            Failure::Hazcat(error) => (class_of(error.kind()), text_of(&error)),
        };
        Python::attach(|py| {
            let raise = || {
                let exception = py.import("hazcat._errors")?.call_method1(class, (text,))?;
                Ok(PyErr::from_value(exception.cast_into::<PyBaseException>()?.into_any()))
            };
            raise().unwrap_or_else(|other| other)
        })
    }
}

fn class_of(kind: ErrorKind) -> &'static str {
    use ErrorKind as Kind;
    match kind {
        Kind::Name | Kind::Limit | Kind::Invalid | Kind::ForeignLoan => "InvalidError",
        Kind::TypeMismatch => "TypeMismatchError",
        Kind::PoolFull | Kind::TooManyHolds => "FullError",
        Kind::Timeout | Kind::Backpressure => "TimeoutError",
        Kind::NoServer | Kind::Taken | Kind::Unanswered => "ServiceError",
        Kind::Device => "DeviceError",
        Kind::Forked | Kind::ShutDown => "ClosedError",
        _ => "Error",
    }
}

/// The message, with the cure as Python spells it.
fn text_of(error: &Error) -> String {
    match error {
        Error::TooManyHolds { topic, limit, .. } => format!(
            "{limit} messages of {topic} are being kept, by themselves or by their arrays and \
             tensors, which is this subscriber's limit; keep a `.copy()` of each instead, or raise \
             `hold_limit`"
        ),
        Error::PoolFull { holders, .. } if !holders.is_empty() => {
            format!("{error}. To keep a message for long, keep a `.copy()`")
        }
        other => other.to_string(),
    }
}
