//! A call in flight.

use std::{
    fmt,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Weak},
    time::Duration,
};

use super::calls::Calls;
use crate::{Error, Host, Kind, Loan, Result, error::During, wait::SetupWait};

/// A request that has been sent, from [`Client::send`](crate::Client::send).
///
/// It ends in a response, in [`NoServer`](Error::NoServer) as soon as its server is gone, in
/// [`Unanswered`](Error::Unanswered) if the server gives it up, or by being dropped. It may move
/// to another thread, and outlive its client.
#[must_use = "dropping a call discards its response"]
pub struct Call<R: Kind + ?Sized, D = Host> {
    shared: Arc<Calls<R, D>>,
    sequence: u64,
    is_answered: bool,
    setup_wait: SetupWait,
}

impl<R: Kind + ?Sized, D> Call<R, D> {
    #[inline]
    pub(super) fn new(shared: Arc<Calls<R, D>>, sequence: u64) -> Self {
        Self { shared, sequence, is_answered: false, setup_wait: SetupWait::default() }
    }

    /// Its number, which no other call of its client has, and which is the
    /// [sequence number](crate::Header::sequence) of its request and its response.
    pub fn id(&self) -> u64 {
        self.sequence
    }

    /// The response, if it has come and no other thread is reading this client's responses just now.
    ///
    /// # Errors
    ///
    /// [`NoServer`](Error::NoServer) or [`Unanswered`](Error::Unanswered) if it never will, and as for
    /// [`Subscriber::try_recv`](crate::Subscriber::try_recv).
    pub fn try_recv(&mut self) -> Result<Option<Loan<R, D>>> {
        let found = self.shared.try_recv(self.sequence, &mut self.setup_wait)?;
        self.is_answered = found.is_some();
        Ok(found)
    }

    /// Waits for the response. After a time-out the call is still in flight.
    ///
    /// # Errors
    ///
    /// [`Timeout`](Error::Timeout), and as for [`try_recv`](Self::try_recv).
    #[inline]
    pub fn wait(&mut self, timeout: Duration) -> Result<Loan<R, D>> {
        let found = if timeout.is_zero() {
            self.try_recv()
        } else {
            self.shared.wait(self.sequence, timeout)
        };
        let timeout = || Error::Timeout { service: self.shared.service.clone(), waited: timeout };
        found?.ok_or_else(timeout).inspect(|_| self.is_answered = true)
    }

    /// Waits for the response without blocking the thread. It is cancel-safe, so
    /// `tokio::time::timeout` gives it a time-out.
    ///
    /// # Errors
    ///
    /// As for [`try_recv`](Self::try_recv).
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime that has I/O enabled.
    #[cfg(feature = "tokio")]
    pub async fn wait_async(&mut self) -> Result<Loan<R, D>> {
        use super::calls::Look;

        let (shared, sequence) = (&self.shared, self.sequence);
        let response =
            shared.sleep(|| Ok(shared.look(sequence, Look::BeforeSleep)?.response())).await;
        response.inspect(|_| self.is_answered = true)
    }

    pub(crate) fn probe(&self) -> Result<Probe<R, D>> {
        Probe::new(&self.shared, Some(self.sequence))
    }

    /// Whether the server that got this call is still there, even if it has answered.
    pub(crate) fn has_server(&self) -> bool {
        self.shared.requests.is_heard(self.sequence, &[])
    }
}

/// Tells a selector about a call, or about all of a client's, and keeps none of them alive.
pub(crate) struct Probe<R: Kind + ?Sized, D> {
    /// A copy of the client's descriptor, which has an event whenever one of its calls may have
    /// news. Epoll takes each descriptor only once.
    pub(crate) fd: Arc<OwnedFd>,
    shared: Weak<Calls<R, D>>,
    call: Option<u64>,
}

impl<R: Kind + ?Sized, D> Probe<R, D> {
    pub(super) fn new(shared: &Arc<Calls<R, D>>, call: Option<u64>) -> Result<Self> {
        shared.origin.check()?;
        let fd = shared.table.poller.as_fd().try_clone_to_owned().during("copy a descriptor")?;
        Ok(Self { fd: fd.into(), shared: Arc::downgrade(shared), call })
    }

    pub(crate) fn is_open(&self) -> bool {
        self.shared.upgrade().is_some_and(|shared| self.call.is_none_or(|it| shared.table.has(it)))
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.shared.upgrade().is_some_and(|shared| match self.call {
            Some(call) => shared.is_ready(call),
            None => !matches!(shared.first_ready(), Ok(None)),
        })
    }
}

impl<R: Kind + ?Sized, D> Drop for Call<R, D> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_answered {
            self.shared.give_up(self.sequence);
        }
    }
}

impl<R: Kind + ?Sized, D> fmt::Debug for Call<R, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Call").field(&self.shared.service).field(&self.sequence).finish()
    }
}
