//! The calling end of a service.

use std::{
    fmt,
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
    time::Duration,
};

use super::{Call, calls::Calls};
use crate::{
    Host, Kind, Loan, LoanMut, PublishError, Publisher, Result, limits,
    os::{event::Deadline, lock},
    send::Extras,
};

/// Calls a service with requests of the kind `Q`, for responses of the kind `R`, in the domain `D`.
///
/// Threads and tasks can share one, with up to [`limits::CALLS`] calls in flight among them. It
/// outlasts its server: when another starts, calls go to that. [`Server`](crate::Server) has an
/// example.
pub struct Client<Q: Kind + ?Sized, R: Kind + ?Sized, D = Host> {
    requests: Arc<Mutex<Publisher<Q, D>>>,
    shared: Arc<Calls<R, D>>,
}

loans!([R: Kind + ?Sized, D] Client<T, R, D>, Client<[T], R, D>, Client<T, R, D>);

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D> Client<Q, R, D> {
    pub(super) fn new(requests: Arc<Mutex<Publisher<Q, D>>>, shared: Arc<Calls<R, D>>) -> Self {
        Self { requests, shared }
    }

    /// As [`Publisher::loan_sized`].
    #[inline]
    pub fn loan_sized(&self, info: Q::Info, len: usize) -> Result<LoanMut<Q, D>> {
        self.shared.origin.check()?;
        lock(&self.requests).loan_sized(info, len)
    }

    /// Sends a request, and waits for its response.
    ///
    /// # Errors
    ///
    /// As for [`send`](Self::send) and [`Call::wait`].
    #[inline]
    pub fn call(&self, request: LoanMut<Q, D>, timeout: Duration) -> Result<Loan<R, D>> {
        self.send(request)?.wait(timeout)
    }

    /// Sends a request without waiting. If there is no server, the call fails at its first wait.
    ///
    /// # Errors
    ///
    /// If [`limits::CALLS`] calls are in flight or have not been read by the server, and as for
    /// [`Publisher::publish`]. The error has the request.
    #[inline]
    pub fn send(&self, request: LoanMut<Q, D>) -> Result<Call<R, D>, PublishError<Q, D>> {
        self.send_extras(request, Extras::default())
    }

    #[inline]
    fn send_extras(
        &self,
        request: LoanMut<Q, D>,
        extras: Extras<'_>,
    ) -> Result<Call<R, D>, PublishError<Q, D>> {
        if let Err(error) = self.shared.origin.check() {
            return Err(PublishError::new(error, request));
        }
        // Held until the call is listed, lest another thread find its response and discard it.
        let mut state = self.shared.lock();
        let calls = state.calls.len() + 1;
        if let Err(error) = limits::check("a client's calls in flight", calls, 1, limits::CALLS) {
            return Err(PublishError::new(error, request));
        }
        let sequence = lock(&self.requests).publish_with(request, extras)?;
        state.calls.push((sequence, None));
        Ok(Call::new(self.shared.clone(), sequence))
    }

    /// Whether a server is there now.
    pub fn has_server(&self) -> bool {
        !self.shared.origin.is_inherited() && self.shared.requests.readers() > 0
    }

    /// Waits until a server is there.
    ///
    /// # Errors
    ///
    /// [`NoServer`](crate::Error::NoServer) after `timeout`.
    pub fn wait_for_server(&self, timeout: Duration) -> Result<()> {
        self.shared.origin.check()?;
        let find = || Ok(self.has_server().then_some(()));
        self.shared
            .sleep_until(Deadline::after(timeout), find)?
            .ok_or_else(|| self.shared.no_server())
    }

    /// Waits until a server is there, without blocking the thread.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime that has I/O enabled.
    #[cfg(feature = "tokio")]
    pub async fn wait_for_server_async(&self) -> Result<()> {
        self.shared.origin.check()?;
        self.shared.sleep(|| Ok(self.has_server().then_some(()))).await
    }

    /// The service's full name.
    pub fn service(&self) -> &str {
        &self.shared.service
    }
}

impl<Q: Kind + ?Sized, R: Kind + ?Sized> Client<Q, R> {
    /// Like [`send`](Self::send), with a descriptor that a server on the host can
    /// [take](Loan::take_descriptor) from the request. It costs a system call on each side.
    ///
    /// # Errors
    ///
    /// As for `send`.
    pub fn send_with(
        &self,
        request: LoanMut<Q>,
        descriptor: impl Into<Arc<OwnedFd>>,
    ) -> Result<Call<R>, PublishError<Q>> {
        self.send_extras(request, Extras { descriptor: Some(&descriptor.into()), sequence: None })
    }
}

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D> fmt::Debug for Client<Q, R, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Client").field(&self.shared.service).finish()
    }
}
