//! The calling end of a service.

use std::{
    cell::Cell,
    fmt,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use super::{Call, Probe, calls::Calls};
use crate::{
    Error, Host, Kind, Loan, LoanMut, PublishError, Publisher, Result, Sendable, domain::CpuRead,
    send::Extras,
};

/// Calls a service with requests of the kind `Q`, for responses of the kind `R`, in the domain `D`.
///
/// Threads and tasks can share one, and its limit of [calls](crate::ClientBuilder::calls) in
/// flight. It outlasts its server: when another starts, calls go to that.
/// [`Server`](crate::Server) has an example.
pub struct Client<Q: Kind + ?Sized, R: Kind + ?Sized, D = Host> {
    requests: Arc<Publisher<Q, D>>,
    shared: Arc<Calls<R, D>>,
}

/// A descriptor that has an event when this call of the client may have news. `None` if it has some now.
pub fn descriptor_of<'a, Q: Kind + ?Sized, R: Kind + ?Sized, D>(
    client: &'a Client<Q, R, D>,
    call: &Call<R, D>,
) -> Option<BorrowedFd<'a>> {
    (!client.shared.is_ready(call.id())).then(|| client.shared.table.poller.as_fd())
}

loans!([R: Kind + ?Sized, D] Client<T, R, D>, Client<[T], R, D>, Client<T, R, D>);

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D> Client<Q, R, D> {
    pub(super) fn new(requests: Arc<Publisher<Q, D>>, shared: Arc<Calls<R, D>>) -> Self {
        Self { requests, shared }
    }

    /// As [`Publisher::loan_sized`].
    #[inline]
    pub fn loan_sized(&self, info: Q::Info, len: usize) -> Result<LoanMut<Q, D>> {
        self.requests.loan_shared(info, len)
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
    /// If it has its limit of [calls](crate::ClientBuilder::calls) in flight or a server's queue is
    /// full, and as for [`Publisher::publish`]. The error has the request.
    #[inline]
    pub fn send(&self, request: LoanMut<Q, D>) -> Result<Call<R, D>, PublishError<Q, D>> {
        self.send_any(request, None)
    }

    #[inline]
    fn send_any(
        &self,
        request: LoanMut<Q, D>,
        descriptor: Option<&Arc<OwnedFd>>,
    ) -> Result<Call<R, D>, PublishError<Q, D>> {
        // The call is listed before the server can see it, or another thread could find its
        // response and discard it.
        let (table, has_ended) = (&self.shared.table, Cell::new(false));
        let list = |call, servers| {
            has_ended.set(servers == 0);
            table.add(call, servers)
        };
        let extras = Extras { descriptor, on_numbered: Some(&list), ..<_>::default() };
        match self.requests.publish_shared(request, extras) {
            Ok(sequence) => {
                // Nothing else would wake a selector that has the client.
                if has_ended.get() {
                    table.poller.notify();
                }
                Ok(Call::new(self.shared.clone(), sequence))
            }
            // If both limits are reached, the caller's own is the one to name.
            Err(failure) if matches!(failure.error(), Error::Backpressure { .. }) => {
                Err(match table.check_room() {
                    Err(full) => PublishError::new(full, failure.into_loan()),
                    Ok(()) => failure,
                })
            }
            Err(failure) => Err(failure),
        }
    }

    /// The [number](Call::id) of a call in flight whose [`try_recv`](Call::try_recv) would give a
    /// response or an error, if there is one. In a [`Selector`](crate::Selector), the client is
    /// ready while there is.
    ///
    /// # Errors
    ///
    /// After a shutdown, or if it was inherited through `fork`.
    pub fn ready_call(&self) -> Result<Option<u64>> {
        self.shared.first_ready()
    }

    pub(crate) fn probe(&self) -> Result<Probe<R, D>> {
        Probe::new(&self.shared, None)
    }

    /// Its identity, which its requests' [headers](crate::Header::publisher) have.
    pub fn id(&self) -> u64 {
        self.requests.id()
    }

    /// Whether a server is there now.
    pub fn has_server(&self) -> bool {
        matches!(self.shared.find_server(), Ok(Some(())))
    }

    /// Waits until a server is there.
    ///
    /// # Errors
    ///
    /// [`NoServer`](Error::NoServer) after `timeout`.
    pub fn wait_for_server(&self, timeout: Duration) -> Result<()> {
        self.shared.wait_for_server(timeout)?.then_some(()).ok_or_else(|| self.shared.no_server())
    }

    /// Waits until a server is there, without blocking the thread.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime that has I/O enabled.
    #[cfg(feature = "tokio")]
    pub async fn wait_for_server_async(&self) -> Result<()> {
        self.shared.sleep(|| self.shared.find_server()).await
    }

    /// The service's full name.
    pub fn service(&self) -> &str {
        &self.shared.service
    }
}

impl<Q: Sendable + ?Sized, R: Kind + ?Sized, D: CpuRead> Client<Q, R, D> {
    /// Like [`call`](Self::call), with a record or a plain value, which it writes into a loan.
    ///
    /// # Errors
    ///
    /// As for [`send_value`](Self::send_value) and [`Call::wait`].
    #[inline]
    pub fn call_value(&self, request: &Q, timeout: Duration) -> Result<Loan<R, D>> {
        self.send_value(request)?.wait(timeout)
    }

    /// Like [`send`](Self::send), with a record or a plain value.
    ///
    /// # Errors
    ///
    /// As for `send` and [`Publisher::send`].
    #[inline]
    pub fn send_value(&self, request: &Q) -> Result<Call<R, D>> {
        Ok(self.send(request.fill(|info, len| self.loan_sized(info, len))?)?)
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
        self.send_any(request, Some(&descriptor.into()))
    }
}

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D> fmt::Debug for Client<Q, R, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Client").field(&self.shared.service).finish()
    }
}
