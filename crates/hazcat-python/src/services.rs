//! Servers and clients.

use std::{sync::Arc, time::Duration};

use hazcat::{AnyDomain, Error, Untyped};
use pyo3::prelude::*;

use crate::{
    error::Result,
    loans::{Inbox, Outbox, collecting},
    message::Body,
    slot::{Patience, Slot},
    topics::send_draft,
};

#[pyclass(module = "hazcat._native", frozen)]
pub struct Server {
    pub slot: Arc<Slot<hazcat::Server<Untyped, Untyped, AnyDomain>>>,
    pub requests: Inbox,
    pub responses: Arc<Outbox>,
    pub spin: Duration,
    #[pyo3(get)]
    pub service: String,
}

#[pymethods]
impl Server {
    fn recv<'py>(
        &self,
        py: Python<'py>,
        timeout: Option<f64>,
    ) -> Result<Option<(Bound<'py, Body>, Reply)>> {
        let patience = Patience::new(timeout, self.spin)?;
        let receive = || self.slot.look_or_wait(py, patience, hazcat::Server::recv_timeout);
        let Some((request, reply)) = collecting(py, receive)? else { return Ok(None) };
        let reply = Reply { slot: Slot::new("reply", reply), outbox: self.responses.clone() };
        Ok(Some((self.requests.message(py, request)?, reply)))
    }

    fn close(&self, py: Python<'_>) {
        self.slot.close(py);
    }
}

#[pyclass(module = "hazcat._native", frozen)]
pub struct Reply {
    slot: Slot<hazcat::Reply<Untyped, AnyDomain>>,
    outbox: Arc<Outbox>,
}

impl Reply {
    pub fn lend<'py>(&self, py: Python<'py>, info: &[u8], len: usize) -> Result<Bound<'py, Body>> {
        self.outbox.loan(py, self.slot.with(|reply| reply.loan_sized(info.into(), len))?)
    }

    pub fn publish(&self, loan: &Body) -> Result<()> {
        loan.contents()?.publish(|place| {
            let reply = self.slot.take()?;
            Ok(send_draft(place, |draft| {
                reply.try_send(draft).map_err(|(reply, failure)| {
                    self.slot.put_back(reply);
                    failure
                })
            })?)
        })
    }
}

#[pymethods]
impl Reply {
    fn close(&self, py: Python<'_>) {
        self.slot.close(py);
    }
}

#[pyclass(module = "hazcat._native", frozen)]
pub struct Client {
    pub slot: Arc<Slot<hazcat::Client<Untyped, Untyped, AnyDomain>>>,
    pub requests: Outbox,
    pub responses: Arc<Inbox>,
    pub spin: Duration,
    #[pyo3(get)]
    pub service: String,
}

impl Client {
    pub fn lend<'py>(&self, py: Python<'py>, info: &[u8], len: usize) -> Result<Bound<'py, Body>> {
        self.requests.loan(py, self.slot.with(|client| client.loan_sized(info.into(), len))?)
    }

    pub fn publish(&self, loan: &Body) -> Result<Call> {
        let call = loan.contents()?.publish(|place| {
            self.slot.with(|client| send_draft(place, |draft| client.send(draft)))
        })?;
        Ok(Call { slot: Slot::new("call", call), inbox: self.responses.clone(), spin: self.spin })
    }
}

#[pymethods]
impl Client {
    /// Returns whether one is there.
    fn wait_for_server(&self, py: Python<'_>, timeout: Option<f64>) -> Result<bool> {
        let patience = Patience::new(timeout, Duration::ZERO)?;
        let found = self.slot.look_or_wait(py, patience, |client, time| {
            match client.wait_for_server(time) {
                Err(Error::NoServer { .. }) => Ok(None),
                outcome => outcome.map(Some),
            }
        });
        Ok(found?.is_some())
    }

    fn close(&self, py: Python<'_>) {
        self.slot.close(py);
    }
}

#[pyclass(module = "hazcat._native", frozen)]
pub struct Call {
    pub slot: Slot<hazcat::Call<Untyped, AnyDomain>>,
    inbox: Arc<Inbox>,
    spin: Duration,
}

#[pymethods]
impl Call {
    fn recv<'py>(&self, py: Python<'py>, timeout: Option<f64>) -> Result<Option<Bound<'py, Body>>> {
        let patience = Patience::new(timeout, self.spin)?;
        let receive = || {
            self.slot.look_or_wait(py, patience, |call, time| match call.wait(time) {
                Err(Error::Timeout { .. }) => Ok(None),
                outcome => outcome.map(Some),
            })
        };
        collecting(py, receive)?.map(|loan| self.inbox.message(py, loan)).transpose()
    }

    /// Raises in a child of `fork`.
    fn check_process(&self) -> Result<()> {
        Ok(self.slot.origin.check()?)
    }

    fn close(&self) {
        drop(self.slot.take());
    }
}
