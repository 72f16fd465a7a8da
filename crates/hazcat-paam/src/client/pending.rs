//! Launches and copies that have been sent to the server, and the fences that wait for them.

use std::{
    os::fd::BorrowedFd,
    sync::{Arc, Mutex, OnceLock},
    time::{Duration, Instant},
};

use hazcat_core::{Call, Loan, Result, domain::Fence};

use super::connection::{Connection, wait_for_end};
use crate::{lock, protocol::Request};

/// A launch or a copy that has been sent. It has no time-out: its memory is in use until the server
/// answers or is gone.
pub(super) struct PendingRequest {
    connection: Arc<Connection>,
    call: Mutex<Call<[u8]>>,
    sent: Instant,
    /// Set when the request has ended.
    outcome: OnceLock<Result<(), String>>,
}

impl PendingRequest {
    /// Sends a launch or a copy. Returns `None` if the server's queue has no room for it now.
    pub(super) fn try_start(
        connection: &Arc<Connection>,
        request: &Request,
    ) -> Result<Option<Self>> {
        let call = connection.try_send(request, None)?.map(Mutex::new);
        let (sent, outcome) = (Instant::now(), OnceLock::new());
        Ok(call.map(|call| Self { connection: connection.clone(), call, sent, outcome }))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.outcome.get().is_some()
    }

    /// Whether it has succeeded yet, or the error if it has failed.
    fn status(&self) -> Result<bool> {
        let outcome = self.outcome.get().map(Result::as_ref).transpose();
        outcome.map(|ended| ended.is_some()).map_err(|reason| self.connection.error(reason))
    }

    fn record_outcome(&self, response: &Result<Loan<[u8]>>) {
        if let Some(outcome) = self.connection.outcome(response) {
            let _ = self.outcome.set(outcome);
        }
    }

    /// As `Fence::poll`. It never blocks: a thread that holds the lock in `wait` records the
    /// outcome itself.
    pub(super) fn poll(&self) -> Result<bool> {
        if let Ok(mut call) = self.call.try_lock()
            && !self.has_ended()
            && let Some(response) = call.try_recv().transpose()
        {
            self.record_outcome(&response);
        }
        self.status()
    }

    /// As `Fence::descriptor`. There is none while the client is to spin, or while a thread is in
    /// `wait`, which would take the response and tell nobody.
    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        let call = self.call.try_lock().ok()?;
        let may_sleep = !self.has_ended() && self.sent.elapsed() >= self.connection.spin;
        may_sleep.then(|| self.connection.descriptor(&call))?
    }

    /// Waits for it to end. After an error, `has_ended` tells whether the request failed or only
    /// the wait did.
    pub(super) fn wait(&self) -> Result<()> {
        let mut call = lock(&self.call);
        if !self.has_ended() {
            let response = wait_for_end(&mut call, Duration::MAX);
            self.record_outcome(&response);
            if !self.has_ended() {
                response?;
            }
        }
        self.status().map(drop)
    }
}

/// A fence that passes when a launch has ended. Without a launch it has passed already.
pub(super) struct LaunchFence(pub(super) Option<Arc<PendingRequest>>);

impl Fence for LaunchFence {
    fn poll(&mut self) -> Result<bool> {
        self.0.as_ref().map_or(Ok(true), |pending| pending.poll())
    }

    fn descriptor(&mut self) -> Option<BorrowedFd<'_>> {
        self.0.as_ref()?.descriptor()
    }
}
