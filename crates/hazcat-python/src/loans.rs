//! Wraps Rust's loans as `Loan` and `LoanMut` objects, each with the kind that knows how to read it.

use std::sync::Mutex;

use hazcat::{ErrorKind, Header, MessageType};
use pyo3::{prelude::*, sync::PyOnceLock};

use crate::{
    device::SharedDevice,
    error::Result,
    kind::Kind,
    lock,
    memory::{Draft, Memory, Received},
    message::{Body, Contents},
    types::Type,
};

/// What an endpoint needs to make loans.
pub struct Outbox {
    pub kind: Kind,
    pub device: SharedDevice,
}

impl Outbox {
    pub fn loan<'py>(&self, py: Python<'py>, draft: Draft) -> Result<Bound<'py, Body>> {
        static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let extent = (draft.info().clone(), draft.len()).into();
        let (kind, memory) = (self.kind.clone_ref(py), Memory::draft(draft, self.device.clone()));
        Contents { memory, kind, header: Header::default().into(), extent }
            .into_object(CLASS.import(py, "hazcat._loan_mut", "LoanMut")?)
    }
}

/// What an endpoint needs to make messages.
pub struct Inbox {
    /// `None` if it takes its publishers' types.
    declared: Option<Kind>,
    /// The last of those. It is locked only with the GIL, so never at a `fork`.
    announced: Mutex<Option<(MessageType, Kind)>>,
    device: SharedDevice,
}

impl Inbox {
    pub fn new(declared: Option<Kind>, device: SharedDevice) -> Self {
        Self { declared, announced: Mutex::new(None), device }
    }

    pub fn message<'py>(&self, py: Python<'py>, loan: Received) -> Result<Bound<'py, Body>> {
        static CLASS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let kind = match &self.declared {
            Some(kind) => kind.clone_ref(py),
            None => self.announced_kind(py, loan.message_type())?,
        };
        let (header, extent) =
            (loan.header().clone().into(), (loan.info().clone(), loan.len()).into());
        Contents { memory: Memory::received(loan, self.device.clone()), kind, header, extent }
            .into_object(CLASS.import(py, "hazcat._loan", "Loan")?)
    }

    fn announced_kind(&self, py: Python<'_>, message_type: &MessageType) -> Result<Kind> {
        static KIND_OF: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if let Some((known, kind)) = &*lock(&self.announced)
            && (known, known.schema()) == (message_type, message_type.schema())
        {
            return Ok(kind.clone_ref(py));
        }
        let kind_of = KIND_OF.import(py, "hazcat._kinds", "announced")?;
        let (kind, known) = Kind::of(&kind_of.call1((Type::new(message_type.clone()),))?)?;
        // It is dropped after the lock, since that may run Python code.
        let _before = lock(&self.announced).replace((known, kind.clone_ref(py)));
        Ok(kind)
    }
}

/// Calls `receive` again after a collection of garbage if too many messages are kept, since they may
/// be only in cycles.
pub fn collecting<R>(py: Python<'_>, receive: impl Fn() -> Result<R>) -> Result<R> {
    match receive() {
        Err(failure) if failure.is(ErrorKind::TooManyHolds) => {
            py.import("gc")?.call_method0("collect")?;
            receive()
        }
        outcome => outcome,
    }
}
