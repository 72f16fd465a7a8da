//! Calls to the server, and what their failures mean.

use std::{
    os::fd::OwnedFd,
    sync::{Arc, Mutex, OnceLock},
    thread,
    time::{Duration, Instant},
};

use hazcat_core::{Call, Client, Error, Loan, Node, Result, Subscriber, domain::Fence};
use serde::de::DeserializeOwned;

use crate::{
    lock,
    protocol::{self, Chore, Holding, Request},
};

/// Between two tries to send to a server whose queue is full. Nothing rings when it has room.
pub(super) const NAP: Duration = Duration::from_micros(100);

pub(super) struct Line {
    pub(super) server: String,
    client: Client<[u8], [u8]>,
    timeout: Duration,
    faults: Mutex<Subscriber<[u8]>>,
    /// What the server has yet to be told to free, since its queue was full.
    unfreed: Mutex<Vec<Holding>>,
    /// Why the server has ended, once that is known.
    end: OnceLock<String>,
}

impl Line {
    pub(super) fn open(
        node: &Node,
        server: String,
        spin: Duration,
        timeout: Duration,
    ) -> Result<Arc<Self>> {
        // A node of its own. A domain is called under its endpoints' locks, for which their node's
        // thread may be waiting, and a call needs a node's thread.
        let node = Node::builder(node.name()).directory(node.directory()).build()?;
        let faults = Mutex::new(node.subscriber(&protocol::fault_topic(&server)).build()?);
        let client = node.client(&protocol::service(&server)).spin(spin).build()?;
        let (unfreed, end) = <_>::default();
        let line = Arc::new(Self { server, client, timeout, faults, unfreed, end });
        match line.client.wait_for_server(timeout) {
            Err(Error::NoServer { .. }) => {
                Err(line.error("it is not running; start `hazcat serve`"))
            }
            other => other.map(|()| line),
        }
    }

    pub(super) fn error(&self, reason: &str) -> Error {
        // The reason may be the server's own words.
        let reason = reason.replace(char::is_control, " ");
        Error::device(format!("the accelerator server {:?}", self.server), reason)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.end.get().is_some()
    }

    /// Why the server is gone.
    fn end(&self) -> &str {
        self.end.get_or_init(|| match lock(&self.faults).try_recv() {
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
            Err(self.error(self.end()))
        } else {
            Ok(())
        }
    }

    fn try_send(&self, request: &Request, fd: Option<&Arc<OwnedFd>>) -> Result<Option<Call<[u8]>>> {
        // Afterwards, so that freeing never takes the request's place in the queue.
        Ok(self.post(request, fd)?.inspect(|_| self.post_unfreed()))
    }

    /// `None` if the server's queue or the table of calls has no room now.
    fn post(&self, request: &Request, fd: Option<&Arc<OwnedFd>>) -> Result<Option<Call<[u8]>>> {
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

    /// The server's verdict, unless it is only the waiting that has failed.
    fn verdict<T: DeserializeOwned>(
        &self,
        response: &Result<Loan<[u8]>>,
    ) -> Option<Result<T, String>> {
        match response {
            Ok(response) => {
                match protocol::decode(response).unwrap_or_else(|it| Err(it.to_string())) {
                    // It is a newer server that answers.
                    Err(reason) if reason == protocol::UNKNOWN => Some(Err(self.end().into())),
                    verdict => Some(verdict),
                }
            }
            Err(Error::NoServer { .. }) => Some(Err(self.end().into())),
            Err(_) => None,
        }
    }

    /// Has a chore done, and returns its result with the response, which may have a descriptor.
    pub(super) fn ask<T: DeserializeOwned>(
        &self,
        chore: Chore,
        fd: Option<OwnedFd>,
    ) -> Result<(T, Loan<[u8]>)> {
        // A segment that was mapped after its client gave up would stand in the way for good.
        let timeout = if matches!(chore, Chore::Map { .. }) { Duration::MAX } else { self.timeout };
        let (request, fd, began) = (Request::Chore(chore), fd.map(Arc::new), Instant::now());
        let response = loop {
            match self.try_send(&request, fd.as_ref())? {
                Some(mut call) => break call.wait(timeout.saturating_sub(began.elapsed())),
                None if began.elapsed() < timeout => thread::sleep(NAP),
                None => {
                    let reason = format!("it took no request in {timeout:?}; see that it runs");
                    return Err(self.error(&reason));
                }
            }
        };
        let value = self.verdict(&response).transpose().map_err(|reason| self.error(&reason))?;
        let response = response?;
        value.map(|value| (value, response)).ok_or_else(|| self.error("it gave no verdict"))
    }

    /// Never waits. If the server's queue is full, it is told with the next request or free, and
    /// it frees all anyway when its client ends.
    pub(super) fn free(&self, holding: Holding) {
        lock(&self.unfreed).push(holding);
        self.post_unfreed();
    }

    fn post_unfreed(&self) {
        let mut unfreed = lock(&self.unfreed);
        if unfreed.is_empty() {
            return;
        }
        let sent = self.post(&Request::Free(unfreed.clone()), None);
        if matches!(sent, Ok(Some(_))) || self.has_ended() {
            unfreed.clear();
        }
    }

    /// Starts a launch or a copy, unless there is no room for it now.
    pub(super) fn try_start(self: &Arc<Self>, request: &Request) -> Result<Option<Ticket>> {
        let call = self.try_send(request, None)?.map(Mutex::new);
        Ok(call.map(|call| Ticket { line: self.clone(), call, verdict: OnceLock::new() }))
    }
}

/// A launch or a copy. It ends only when the server says so, or is gone.
pub(super) struct Ticket {
    line: Arc<Line>,
    call: Mutex<Call<[u8]>>,
    verdict: OnceLock<Result<(), String>>,
}

impl Ticket {
    pub(super) fn has_ended(&self) -> bool {
        self.verdict.get().is_some()
    }

    fn outcome(&self) -> Result<bool> {
        let verdict = self.verdict.get().map(Result::as_ref).transpose();
        verdict.map(|ended| ended.is_some()).map_err(|reason| self.line.error(reason))
    }

    fn settle(&self, response: &Result<Loan<[u8]>>) {
        self.line.verdict(response).into_iter().for_each(|verdict| _ = self.verdict.set(verdict));
    }

    /// As `Fence::poll`. A thread that is waiting for it will settle it.
    pub(super) fn poll(&self) -> Result<bool> {
        if let Ok(mut call) = self.call.try_lock()
            && !self.has_ended()
        {
            call.try_recv().transpose().iter().for_each(|response| self.settle(response));
        }
        self.outcome()
    }

    /// An error means that it failed, if it has ended, and otherwise that waiting did.
    pub(super) fn wait(&self) -> Result<()> {
        let mut call = lock(&self.call);
        if !self.has_ended() {
            let response = call.wait(Duration::MAX);
            self.settle(&response);
            if !self.has_ended() {
                response?;
            }
        }
        self.outcome().map(drop)
    }
}

/// The fence behind a launch, or behind none.
pub(super) struct Behind(pub(super) Option<Arc<Ticket>>);

impl Fence for Behind {
    fn poll(&mut self) -> Result<bool> {
        self.0.as_ref().map_or(Ok(true), |ticket| ticket.poll())
    }
}
