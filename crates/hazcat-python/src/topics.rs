//! Publishers, subscribers and the synchronizer.

use std::{sync::Arc, time::Duration};

use hazcat::{AnyDomain, Error, PublishError, Untyped};
use pyo3::{prelude::*, types::PyDict};

use crate::{
    error::{Failure, Result},
    exit::closed_at_exit,
    graph::endpoint_status,
    loans::{Inbox, Outbox, collecting},
    memory::Draft,
    message::Body,
    slot::{LONGEST_QUEUE, Patience, Slot, duration},
};

type AnySubscriber = hazcat::Subscriber<Untyped, AnyDomain>;

/// Gives the draft in `place` to `send`, and puts it back if that fails.
pub fn send_draft<R>(
    place: &mut Option<Draft>,
    send: impl FnOnce(Draft) -> std::result::Result<R, PublishError<Untyped, AnyDomain>>,
) -> hazcat::Result<R> {
    send(place.take().expect("a draft is sent only once")).map_err(|failure| {
        let (error, draft) = failure.into_parts();
        *place = Some(draft);
        error
    })
}

#[pyclass(module = "hazcat._native", frozen)]
pub struct Publisher {
    pub slot: Arc<Slot<hazcat::Publisher<Untyped, AnyDomain>>>,
    pub outbox: Outbox,
    /// How long it waits for lossless subscribers, which the endpoint itself does in shorter spells.
    pub lossless: Option<Duration>,
    #[pyo3(get)]
    pub topic: String,
}

#[pymethods]
impl Publisher {
    fn flush(&self, py: Python<'_>) -> Result<()> {
        let patience = Patience::new(None, Duration::ZERO)?;
        self.slot.wait(py, patience, |publisher, _| publisher.flush().map(Some)).map(drop)
    }

    fn subscriber_count(&self) -> Result<usize> {
        self.slot.with(|publisher| Ok(publisher.subscriber_count()))
    }

    fn status<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        endpoint_status(py, &self.slot.with(|publisher| Ok(publisher.status()))?)
    }

    fn close(&self, py: Python<'_>) {
        self.slot.close(py);
    }
}

impl Publisher {
    pub fn lend<'py>(&self, py: Python<'py>, info: &[u8], len: usize) -> Result<Bound<'py, Body>> {
        self.outbox.loan(py, self.slot.with(|publisher| publisher.loan_sized(info.into(), len))?)
    }

    pub fn publish(&self, py: Python<'_>, loan: &Body) -> Result<()> {
        loan.contents()?.publish(|place| match self.lossless {
            None => self.slot.with(|it| send_draft(place, |draft| it.publish(draft))),
            Some(timeout) => self.publish_losslessly(py, place, timeout),
        })
    }

    fn publish_losslessly(
        &self,
        py: Python<'_>,
        place: &mut Option<Draft>,
        timeout: Duration,
    ) -> Result<()> {
        let (mut refusal, mut patience) = (None, Patience { timeout, spin: Duration::ZERO });
        loop {
            let sent = self.slot.wait(py, patience, |publisher, _| {
                match send_draft(place, |draft| publisher.publish(draft)) {
                    Err(error @ Error::Backpressure { .. }) => refusal = Some(error),
                    outcome => return outcome.map(Some),
                }
                Ok(None)
            })?;
            if sent.is_some() {
                return Ok(());
            } else if let Some(mut error) = refusal {
                if let Error::Backpressure { waited, .. } = &mut error {
                    *waited = timeout;
                }
                return Err(error.into());
            }
            // Other threads have had the publisher all that time, so it only waits for one try.
            patience.timeout = LONGEST_QUEUE;
        }
    }
}

#[pyclass(module = "hazcat._native", frozen)]
pub struct Subscriber {
    pub slot: Arc<Slot<AnySubscriber>>,
    pub inbox: Arc<Inbox>,
    pub spin: Duration,
    #[pyo3(get)]
    pub topic: String,
}

#[pymethods]
impl Subscriber {
    fn recv<'py>(&self, py: Python<'py>, timeout: Option<f64>) -> Result<Option<Bound<'py, Body>>> {
        let patience = Patience::new(timeout, self.spin)?;
        let receive = || self.slot.look_or_wait(py, patience, AnySubscriber::recv_timeout);
        collecting(py, receive)?.map(|loan| self.inbox.message(py, loan)).transpose()
    }

    fn missed(&self) -> Result<u64> {
        self.slot.with(|subscriber| Ok(subscriber.missed()))
    }

    fn publisher_count(&self) -> Result<usize> {
        self.slot.with(|subscriber| Ok(subscriber.publisher_count()))
    }

    fn status<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        endpoint_status(py, &self.slot.with(|subscriber| Ok(subscriber.status()))?)
    }

    fn close(&self, py: Python<'_>) {
        self.slot.close(py);
    }
}

#[pyclass(module = "hazcat._native", frozen)]
pub struct Synchronizer {
    pub slot: Arc<Slot<hazcat::Synchronizer<Vec<AnySubscriber>>>>,
    inboxes: Vec<Arc<Inbox>>,
    spin: Duration,
}

#[pymethods]
impl Synchronizer {
    /// It takes the subscribers' endpoints, which closes them.
    #[new]
    fn new(subscribers: Vec<Py<Subscriber>>, tolerance: f64) -> Result<Self> {
        let (subscribers, most) = (subscribers.iter().map(Py::get), hazcat::limits::SYNCHRONIZED);
        let tolerance = duration(tolerance)?;
        if !(1..=most).contains(&subscribers.len()) {
            return Err(Failure::invalid(format!("a synchronizer takes 1 to {most} subscribers")));
        }
        let mut endpoints = Vec::new();
        for subscriber in subscribers.clone() {
            match subscriber.slot.take() {
                Ok(endpoint) => endpoints.push(endpoint),
                Err(failure) => {
                    subscribers.zip(endpoints).for_each(|(owner, it)| owner.slot.put_back(it));
                    return Err(failure);
                }
            }
        }
        let synchronizer = hazcat::Synchronizer::approximate(endpoints, tolerance)?;
        Ok(Self {
            slot: closed_at_exit("synchronizer", synchronizer),
            inboxes: subscribers.clone().map(|subscriber| subscriber.inbox.clone()).collect(),
            spin: subscribers.map(|subscriber| subscriber.spin).max().unwrap_or_default(),
        })
    }

    fn recv<'py>(
        &self,
        py: Python<'py>,
        timeout: Option<f64>,
    ) -> Result<Option<Vec<Bound<'py, Body>>>> {
        let patience = Patience::new(timeout, self.spin)?;
        let receive = || {
            self.slot.look_or_wait(py, patience, |synchronizer, time| match time.is_zero() {
                true => synchronizer.try_recv(),
                false => synchronizer.recv_timeout(time),
            })
        };
        let Some(loans) = collecting(py, receive)? else { return Ok(None) };
        self.inboxes.iter().zip(loans).map(|(inbox, it)| inbox.message(py, it).map(Some)).collect()
    }

    fn unpaired(&self) -> Result<u64> {
        self.slot.with(|synchronizer| Ok(synchronizer.unpaired()))
    }

    fn close(&self, py: Python<'_>) {
        self.slot.close(py);
    }
}
