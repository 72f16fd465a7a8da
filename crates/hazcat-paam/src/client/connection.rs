//! A client's connection to its server: it sends requests, and turns failures into errors.

use std::{
    os::fd::{BorrowedFd, OwnedFd},
    sync::{Arc, Mutex, OnceLock},
    thread,
    time::{Duration, Instant},
};

use hazcat_core::{
    __internal::{descriptor_of, uninterrupted},
    Call, Client, Error, Loan, Node, Result, Subscriber,
};
use serde::de::DeserializeOwned;

use crate::{
    lock,
    protocol::{self, Request, Resource, SetupRequest},
};

/// How long to sleep before trying again when the server's queue is full. No notification comes
/// when it has room.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_micros(100);

/// How often to look whether a server that has left a call unanswered has ended.
const END_CHECK: Duration = Duration::from_millis(1);

pub(super) struct Connection {
    pub(super) server: String,
    client: Client<[u8], [u8]>,
    /// How long the user has asked it to poll for a response.
    pub(super) spin: Duration,
    timeout: Duration,
    /// Receives the fault that ended the server, if there was one.
    faults: Mutex<Subscriber<[u8]>>,
    /// Resources that could not be freed yet, because the server's queue was full.
    unsent_frees: Mutex<Vec<Resource>>,
    /// Why the server has ended, once that is known.
    end_reason: OnceLock<String>,
}

impl Connection {
    pub(super) fn open(
        node: &Node,
        server: String,
        spin: Duration,
        timeout: Duration,
    ) -> Result<Arc<Self>> {
        // The connection needs its own node. The thread of a `Served` endpoint's node may call its
        // domain, and a call through that same node needs that thread.
        let node = protocol::sibling(node)?;
        let faults = Mutex::new(node.subscriber(&protocol::fault_topic(&server)).build()?);
        let client = node.client(&protocol::service(&server)).spin(spin).build()?;
        let (unsent_frees, end_reason) = <_>::default();
        let connection =
            Arc::new(Self { server, client, spin, timeout, faults, unsent_frees, end_reason });
        match connection.client.wait_for_server(timeout) {
            Err(Error::NoServer { .. }) => {
                Err(connection.error("it is not running; start `hazcat serve`"))
            }
            other => other.map(|()| connection),
        }
    }

    pub(super) fn error(&self, reason: &str) -> Error {
        // The text may come from the server, so keep control characters out of the user's logs.
        let reason = reason.replace(char::is_control, " ");
        Error::device(format!("the accelerator server {:?}", self.server), reason)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.end_reason.get().is_some()
    }

    /// As `Fence::descriptor`, unless the call has news now.
    pub(super) fn descriptor(&self, call: &Call<[u8]>) -> Option<BorrowedFd<'_>> {
        descriptor_of(&self.client, call)
    }

    /// Records that the server is gone, and returns why.
    fn end_reason(&self) -> &str {
        self.end_reason.get_or_init(|| match lock(&self.faults).try_recv() {
            Ok(Some(fault)) => {
                format!(
                    "it ended with a fault; connect again when it is restarted: {}",
                    String::from_utf8_lossy(&fault)
                )
            }
            _ => "it has stopped or died; connect again when it is restarted".into(),
        })
    }

    /// Fails if the server is known to be gone.
    pub(super) fn check(&self) -> Result<()> {
        if self.has_ended() || !self.client.has_server() {
            Err(self.error(self.end_reason()))
        } else {
            Ok(())
        }
    }

    /// Sends a request, and then any unsent frees. Returns `None` if there is no room for it now.
    pub(super) fn try_send(
        &self,
        request: &Request,
        fd: Option<&Arc<OwnedFd>>,
    ) -> Result<Option<Call<[u8]>>> {
        // The frees go second, so that they never take the last free slot from the request.
        Ok(self.try_send_one(request, fd)?.inspect(|_| _ = self.send_frees()))
    }

    /// Sends only this request. Returns `None` if the server's queue is full, or this client has
    /// its maximum of calls in flight.
    fn try_send_one(
        &self,
        request: &Request,
        fd: Option<&Arc<OwnedFd>>,
    ) -> Result<Option<Call<[u8]>>> {
        self.check()?;
        let request = protocol::encode(request, |len| self.client.loan_slice(len))?;
        let sent = match fd {
            Some(fd) => self.client.send_with(request, fd.clone()),
            None => self.client.send(request),
        };
        match sent.map_err(Error::from) {
            Err(Error::Backpressure { .. } | Error::Limit { .. }) => Ok(None),
            sent => sent.map(Some),
        }
    }

    /// How a request ended: with the server's answer, or with an error because the server is gone.
    /// Returns `None` if only the wait for the response failed, so that the request may still be
    /// running.
    pub(super) fn outcome<T: DeserializeOwned>(
        &self,
        response: &Result<Loan<[u8]>>,
    ) -> Option<Result<T, String>> {
        match response {
            Ok(response) => {
                match protocol::decode(response).unwrap_or_else(|it| Err(it.to_string())) {
                    // The server was restarted, and the new one does not know this client.
                    Err(reason) if reason == protocol::UNKNOWN_CLIENT => {
                        Some(Err(self.end_reason().into()))
                    }
                    outcome => Some(outcome),
                }
            }
            Err(Error::NoServer { .. }) => Some(Err(self.end_reason().into())),
            // Its node sends nothing more, so the server treats it as it does a dead client.
            Err(error @ Error::ShutDown) => Some(Err(error.to_string())),
            Err(_) => None,
        }
    }

    /// Sends a set-up request, and waits for its result.
    pub(super) fn call<T: DeserializeOwned>(&self, setup: SetupRequest) -> Result<T> {
        let (request, began) = (Request::Setup(setup), Instant::now());
        let mut call = self.retry(began, || self.try_send(&request, None))?;
        let response = wait_for_end(&mut call, self.time_left(began));
        match self.outcome(&response) {
            Some(outcome) => outcome.map_err(|reason| self.error(&reason)),
            None => Err(self.wait_error(response)),
        }
    }

    /// What is left of the time-out of a request that `began` then.
    pub(super) fn time_left(&self, began: Instant) -> Duration {
        self.timeout.saturating_sub(began.elapsed())
    }

    /// Repeats `attempt` until it gives a value, or the time-out of a request that `began` then.
    pub(super) fn retry<T>(
        &self,
        began: Instant,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        loop {
            match attempt()? {
                Some(value) => return Ok(value),
                None if began.elapsed() < self.timeout => thread::sleep(RETRY_INTERVAL),
                None => {
                    let reason =
                        format!("it took no request in {:?}; see that it runs", self.timeout);
                    return Err(self.error(&reason));
                }
            }
        }
    }

    /// The error of a response that has no `outcome`.
    pub(super) fn wait_error(&self, response: Result<Loan<[u8]>>) -> Error {
        response.err().unwrap_or_else(|| self.error("it gave no answer"))
    }

    /// Tells the server to free a resource, without waiting. If its queue is full, it is told with
    /// the next request or free. It frees everything anyway when its client ends.
    pub(super) fn free(&self, resource: Resource) {
        lock(&self.unsent_frees).push(resource);
        self.send_frees();
    }

    /// Sends the unsent frees if there is room, and returns whether none is left.
    pub(super) fn send_frees(&self) -> bool {
        let mut unsent_frees = lock(&self.unsent_frees);
        if unsent_frees.is_empty() {
            return true;
        }
        let sent = self.try_send_one(&Request::Free(unsent_frees.clone()), None);
        if matches!(sent, Ok(Some(_))) || self.has_ended() {
            unsent_frees.clear();
        }
        unsent_frees.is_empty()
    }
}

/// Waits for a response, or for the server's end.
///
/// A server leaves requests unanswered while it is ending, and their work may run until it has. So
/// an unanswered call has not ended.
pub(super) fn wait_for_end(call: &mut Call<[u8]>, timeout: Duration) -> Result<Loan<[u8]>> {
    let began = Instant::now();
    loop {
        // The request would run on, and its memory must not be reused meanwhile.
        match uninterrupted(|| call.wait(timeout.saturating_sub(began.elapsed()))) {
            Err(Error::Unanswered { .. }) if began.elapsed() < timeout => thread::sleep(END_CHECK),
            response => return response,
        }
    }
}
