//! The base class of publishers, clients and replies.
//!
//! `loan` and `publish` are here so that they run no Python code as a rule. Just after a wake-up,
//! each call of a Python function takes about half a microsecond.

use std::sync::Mutex;

use pyo3::{
    IntoPyObjectExt, intern,
    prelude::*,
    types::{PyBytes, PyDict, PyInt, PyString, PyTuple},
};

use crate::{
    error::{Failure, Result},
    lock,
    message::Body,
    services::{Client, Reply},
    topics::Publisher,
};

#[derive(FromPyObject)]
enum Endpoint {
    Publisher(Py<Publisher>),
    Client(Py<Client>),
    Reply(Py<Reply>),
}

/// What `hazcat._sending.Sender` derives from.
#[pyclass(module = "hazcat._native", subclass, frozen)]
pub struct Sender {
    endpoint: Endpoint,
    /// It is locked only with the GIL, so never at a `fork`.
    last_loan: Mutex<Option<LastLoan>>,
}

/// The arguments of the last `loan`, with the info and the length that they stand for.
type LastLoan = (Py<PyTuple>, Py<PyBytes>, usize);

#[pymethods]
impl Sender {
    #[new]
    #[pyo3(signature = (native, kind))]
    #[expect(unused_variables, reason = "the subclass takes it")]
    fn new(native: Endpoint, kind: &Bound<'_, PyAny>) -> Self {
        Self { endpoint: native, last_loan: Mutex::new(None) }
    }

    /// A message to fill in place. The arguments depend on the type:
    ///
    /// - Image: loan(width, height, encoding, step=None, size=None)
    /// - PointCloud2: loan(points, dtype, dense=False)
    /// - Tensor: loan(shape, dtype)
    /// - bytes, or a list: loan(count)
    /// - One number or struct: loan()
    ///
    /// Records have no fixed size, and so no loans. It raises `FullError` if the pool is at its limit.
    #[pyo3(signature = (*args, **kwargs))]
    fn loan<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> Result<Bound<'py, Body>> {
        let (py, last_loan) = (this.py(), &this.get().last_loan);
        // Comparing anything else may run Python code, or take a changed list for what it was.
        let is_simple = |argument: Bound<'_, PyAny>| {
            argument.is_exact_instance_of::<PyInt>() || argument.is_exact_instance_of::<PyString>()
        };
        let can_repeat = kwargs.is_none() && args.iter().all(is_simple);
        let repeated = lock(last_loan).as_ref().and_then(|(last, info, len)| {
            (can_repeat && args.eq(last).ok()?).then(|| (info.bind(py).clone(), *len))
        });
        if let Some((info, len)) = repeated {
            return Self::lend(this, info.as_bytes(), len);
        }
        let extent = this.call_method(intern!(py, "_extent_of"), args, kwargs)?;
        let (info, len): (Bound<'py, PyBytes>, usize) = extent.extract()?;
        if can_repeat {
            *lock(last_loan) = Some((args.clone().unbind(), info.clone().unbind(), len));
        }
        Self::lend(this, info.as_bytes(), len)
    }

    #[pyo3(name = "_lend")]
    fn lend<'py>(this: &Bound<'py, Self>, info: &[u8], len: usize) -> Result<Bound<'py, Body>> {
        let py = this.py();
        let loan = match &this.get().endpoint {
            Endpoint::Publisher(it) => it.get().lend(py, info, len),
            Endpoint::Client(it) => it.get().lend(py, info, len),
            Endpoint::Reply(it) => it.get().lend(py, info, len),
        }?;
        loan.setattr(intern!(py, "_sender"), this)?;
        loan.setattr(intern!(py, "_handed_out"), py.None())?;
        Ok(loan)
    }

    /// Sends a loan to every subscriber, without a copy.
    ///
    /// On a GPU it returns at once, and the message appears when the work that is queued on it is
    /// done. If this raises, the loan can be published again.
    #[pyo3(name = "_publish")]
    fn publish(this: &Bound<'_, Self>, loan: &Bound<'_, PyAny>) -> Result<Py<PyAny>> {
        let py = this.py();
        let is_own = loan.getattr(intern!(py, "_sender")).is_ok_and(|sender| sender.is(this));
        let Some(body) = loan.cast::<Body>().ok().filter(|_| is_own) else {
            let reason =
                "this is no `LoanMut` from this endpoint's `loan`; use `send`, which copies";
            return Err(Failure::invalid(reason));
        };
        if !loan.getattr(intern!(py, "_handed_out"))?.is_none() {
            loan.call_method0(intern!(py, "_finish"))?;
        }
        match &this.get().endpoint {
            Endpoint::Publisher(it) => it.get().publish(py, body.get())?,
            Endpoint::Client(it) => return Ok(it.get().publish(body.get())?.into_py_any(py)?),
            Endpoint::Reply(it) => it.get().publish(body.get())?,
        }
        Ok(py.None())
    }
}
