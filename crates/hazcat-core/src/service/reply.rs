//! A server's way back to one client.

use std::{
    any::Any,
    fmt,
    os::fd::OwnedFd,
    panic::RefUnwindSafe,
    sync::{Arc, Mutex},
};

use crate::{
    Host, Kind, LoanMut, PublishError, Publisher, Result, Sendable,
    domain::CpuRead,
    os::{fork::Origin, lock},
    recv::Link,
    send::Extras,
    wire::{Connection, Features, Frame, LinkId},
};

/// What a server has for one client, from its first call until it has left.
pub(super) struct Caller<R: Kind + ?Sized, D> {
    responses: Publisher<R, D>,
    requests: Option<RequestLink>,
    session: Mutex<Option<Arc<dyn Any + Send + Sync>>>,
    origin: Origin,
}

/// The link of a client's requests, over which a call is ended without a response.
#[derive(Clone)]
pub(super) struct RequestLink(Arc<Connection>, LinkId);

impl RequestLink {
    /// `None` for a client of the first release, whose call ends at its time-out.
    pub(super) fn of(link: &Link) -> Option<Self> {
        let is_supported = link.peer.features.contains(Features::UNANSWERED_CALLS);
        is_supported.then(|| Self(link.connection.clone(), link.offer.link))
    }

    pub(super) fn end_call(&self, sequence: u64) {
        self.0.send(&Frame::Unanswered { link: self.1, sequence }, []);
    }
}

// No user code can unwind through a change to a publisher, and a session has a mutex.
impl<R: Kind + ?Sized, D> RefUnwindSafe for Caller<R, D> {}

impl<R: Kind + ?Sized, D> Caller<R, D> {
    pub(super) fn new(responses: Publisher<R, D>, requests: Option<RequestLink>) -> Arc<Self> {
        if let Some(requests) = requests.clone() {
            responses.sender().on_loss(move |sequence, _| requests.end_call(sequence));
        }
        Arc::new(Self { responses, requests, session: <_>::default(), origin: Origin::here() })
    }
}

/// The way to answer one request. It may move to another thread, and be sent in any order.
///
/// If it is dropped, or its `send` fails, the call ends in [`Unanswered`](crate::Error::Unanswered).
#[must_use = "the client waits for a response"]
pub struct Reply<R: Kind + ?Sized, D = Host> {
    caller: Arc<Caller<R, D>>,
    sequence: u64,
    is_sent: bool,
}

loans!([D] Reply<T, D>, Reply<[T], D>, Reply<T, D>);

impl<R: Kind + ?Sized, D> Reply<R, D> {
    #[inline]
    pub(super) fn new(caller: Arc<Caller<R, D>>, sequence: u64) -> Self {
        Self { caller, sequence, is_sent: false }
    }

    /// As [`Publisher::loan_sized`], but a full pool never evicts a response that is still unread.
    #[inline]
    pub fn loan_sized(&self, info: R::Info, len: usize) -> Result<LoanMut<R, D>> {
        self.caller.responses.loan_shared(info, len)
    }

    /// Sends the response. That the client has left, or has given the call up, is no error.
    ///
    /// # Errors
    ///
    /// As for [`Publisher::publish`].
    #[inline]
    pub fn send(self, response: LoanMut<R, D>) -> Result<(), PublishError<R, D>> {
        { self }.send_any(response, None)
    }

    /// Like [`send`](Self::send), but the call does not end if that fails.
    ///
    /// # Errors
    ///
    /// As for `send`, with this `Reply`, by which another response can be sent.
    #[inline]
    pub fn try_send(mut self, response: LoanMut<R, D>) -> Result<(), (Self, PublishError<R, D>)> {
        self.send_any(response, None).map_err(|failure| (self, failure))
    }

    #[inline]
    fn send_any(
        &mut self,
        response: LoanMut<R, D>,
        descriptor: Option<&Arc<OwnedFd>>,
    ) -> Result<(), PublishError<R, D>> {
        let extras = Extras { sequence: Some(self.sequence), descriptor, ..<_>::default() };
        self.caller.responses.publish_shared(response, extras).map(|_| self.is_sent = true)
    }

    /// Whether the client is still there to be answered.
    pub fn has_client(&self) -> bool {
        self.caller.responses.subscriber_count() > 0
    }

    /// The server's own state for this client, made at its first use.
    ///
    /// The server lets go of it once the client has left or died, and all its replies are sent or
    /// dropped. A client has one session: asking for another type replaces it.
    pub fn session<S: Any + Default + Send + Sync>(&self) -> Arc<S> {
        let mut session = lock(&self.caller.session);
        session.clone().and_then(|known| known.downcast().ok()).unwrap_or_else(|| {
            let new = Arc::<S>::default();
            *session = Some(new.clone());
            new
        })
    }
}

impl<R: Sendable + ?Sized, D: CpuRead> Reply<R, D> {
    /// Like [`send`](Self::send), with a record or a plain value, which it writes into a loan.
    ///
    /// # Errors
    ///
    /// As for [`Publisher::send`].
    #[inline]
    pub fn send_value(self, response: &R) -> Result<()> {
        let loan = response.fill(|info, len| self.loan_sized(info, len))?;
        Ok(self.send(loan)?)
    }
}

impl<R: Kind + ?Sized> Reply<R> {
    /// Like [`send`](Self::send), with a descriptor that a client on the host can
    /// [take](crate::Loan::take_descriptor) from the response.
    ///
    /// # Errors
    ///
    /// As for `send`.
    pub fn send_with(
        self,
        response: LoanMut<R>,
        descriptor: impl Into<Arc<OwnedFd>>,
    ) -> Result<(), PublishError<R>> {
        { self }.send_any(response, Some(&descriptor.into()))
    }
}

impl<R: Kind + ?Sized, D> Drop for Reply<R, D> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_sent
            && !self.caller.origin.is_inherited()
            && let Some(requests) = &self.caller.requests
        {
            requests.end_call(self.sequence);
        }
    }
}

impl<R: Kind + ?Sized, D> fmt::Debug for Reply<R, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Reply").field(&self.sequence).finish()
    }
}
