//! The answering end of a service.

use std::{
    any::Any,
    fmt,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, Mutex},
    time::Duration,
};

use super::builder::Settings;
use crate::{
    Host, InfoOnly, Kind, Loan, LoanMut, PublishError, Publisher, Result, Subscriber, Waitable,
    api::sealed,
    os::{fork::Origin, lock},
    send::Extras,
};

/// Answers requests of the kind `Q` with responses of the kind `R`, both in the domain `D`.
///
/// A service has one server and up to 254 clients, which take turns. Each has a pool of responses
/// to itself, so none can hold up another. A client's death frees what it held at once, and its
/// pool when the server next looks for a request. Dropping the server fails its clients' calls.
///
/// ```
/// # use std::time::Duration;
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// let mut server = node.server::<[f32], f32>("/sum").build()?;
/// std::thread::spawn(move || -> hazcat::Result<()> {
///     loop {
///         let (numbers, reply) = server.recv()?;
///         let mut sum = reply.loan()?;
///         *sum = numbers.iter().sum();
///         reply.send(sum)?;
///     }
/// });
///
/// let client = node.client::<[f32], f32>("/sum").build()?;
/// client.wait_for_server(Duration::from_secs(5))?;
/// let mut numbers = client.loan_slice(3)?;
/// numbers.copy_from_slice(&[1.0, 2.0, 4.0]);
/// assert_eq!(*client.call(numbers, Duration::from_secs(5))?, 7.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Server<Q: Kind + ?Sized, R: Kind + ?Sized, D = Host> {
    requests: Subscriber<Q, D>,
    _sign: Subscriber<R, InfoOnly>,
    settings: Settings,
}

/// What a server has for one client, from its first call until it has left.
struct Caller<R: Kind + ?Sized, D> {
    responses: Mutex<Publisher<R, D>>,
    session: Mutex<Option<Arc<dyn Any + Send + Sync>>>,
    origin: Origin,
}

/// The way to answer one request. It may move to another thread, and be sent in any order.
///
/// If it is dropped, the call goes on waiting until its time-out.
#[must_use = "the client waits for a response"]
pub struct Reply<R: Kind + ?Sized, D = Host> {
    caller: Arc<Caller<R, D>>,
    sequence: u64,
}

type Request<Q, R, D> = (Loan<Q, D>, Reply<R, D>);

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D> Server<Q, R, D> {
    pub(super) fn new(
        requests: Subscriber<Q, D>,
        _sign: Subscriber<R, InfoOnly>,
        settings: Settings,
    ) -> Self {
        Self { requests, _sign, settings }
    }

    /// The service's full name.
    pub fn service(&self) -> &str {
        &self.settings.name
    }
}

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D: 'static> Server<Q, R, D> {
    /// The next request, if one is there now.
    ///
    /// # Errors
    ///
    /// As for [`Subscriber::try_recv`], or if there is no way back to a new client. The server
    /// goes on working after any of these.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Request<Q, R, D>>> {
        self.requests.try_recv()?.map(|request| self.accept(request)).transpose()
    }

    /// Waits for the next request.
    ///
    /// # Errors
    ///
    /// As for [`try_recv`](Self::try_recv).
    #[inline]
    pub fn recv(&mut self) -> Result<Request<Q, R, D>> {
        self.requests.recv().and_then(|request| self.accept(request))
    }

    /// Waits for the next request, or returns `None` after `timeout`.
    ///
    /// # Errors
    ///
    /// As for [`try_recv`](Self::try_recv).
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Request<Q, R, D>>> {
        self.requests.recv_timeout(timeout)?.map(|request| self.accept(request)).transpose()
    }

    /// Waits for the next request, as [`Subscriber::recv_async`] does.
    ///
    /// # Errors
    ///
    /// As for [`try_recv`](Self::try_recv).
    #[cfg(feature = "tokio")]
    pub async fn recv_async(&mut self) -> Result<Request<Q, R, D>> {
        self.requests.recv_async().await.and_then(|request| self.accept(request))
    }

    #[inline]
    fn accept(&mut self, request: Loan<Q, D>) -> Result<Request<Q, R, D>> {
        let (client, sequence) = (request.header().publisher(), request.header().sequence());
        let attachment = self.requests.attachment(client);
        let known =
            attachment.as_ref().and_then(|attachment| (**attachment).clone()?.downcast().ok());
        let caller = match known {
            Some(caller) => caller,
            None => {
                let responses = Mutex::new(self.settings.responder(client)?);
                let caller =
                    Arc::new(Caller { responses, session: <_>::default(), origin: Origin::here() });
                attachment.into_iter().for_each(|attachment| *attachment = Some(caller.clone()));
                caller
            }
        };
        Ok((request, Reply { caller, sequence }))
    }
}

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D> Drop for Server<Q, R, D> {
    /// Responses that wait for a device get to their clients before those hear of the end.
    fn drop(&mut self) {
        self.requests.drop_attachments();
    }
}

loans!([D] Reply<T, D>, Reply<[T], D>, Reply<T, D>);

impl<R: Kind + ?Sized, D> Reply<R, D> {
    /// As [`Publisher::loan_sized`].
    #[inline]
    pub fn loan_sized(&self, info: R::Info, len: usize) -> Result<LoanMut<R, D>> {
        self.caller.origin.check()?;
        lock(&self.caller.responses).loan_sized(info, len)
    }

    /// Sends the response. That the client has left, or has given the call up, is no error.
    ///
    /// # Errors
    ///
    /// As for [`Publisher::publish`].
    #[inline]
    pub fn send(self, response: LoanMut<R, D>) -> Result<(), PublishError<R, D>> {
        self.send_extras(response, None)
    }

    #[inline]
    fn send_extras(
        self,
        response: LoanMut<R, D>,
        descriptor: Option<&Arc<OwnedFd>>,
    ) -> Result<(), PublishError<R, D>> {
        if let Err(error) = self.caller.origin.check() {
            return Err(PublishError::new(error, response));
        }
        let extras = Extras { sequence: Some(self.sequence), descriptor };
        lock(&self.caller.responses).publish_with(response, extras).map(drop)
    }

    /// Whether the client is still there to be answered.
    pub fn has_client(&self) -> bool {
        !self.caller.origin.is_inherited() && lock(&self.caller.responses).subscriber_count() > 0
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

impl<R: Kind + ?Sized> Reply<R> {
    /// Like [`send`](Self::send), with a descriptor that a client on the host can
    /// [take](Loan::take_descriptor) from the response.
    ///
    /// # Errors
    ///
    /// As for `send`.
    pub fn send_with(
        self,
        response: LoanMut<R>,
        descriptor: impl Into<Arc<OwnedFd>>,
    ) -> Result<(), PublishError<R>> {
        self.send_extras(response, Some(&descriptor.into()))
    }
}

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D> AsFd for Server<Q, R, D> {
    /// As [a subscriber's](Subscriber::as_fd).
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.requests.as_fd()
    }
}

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D> Waitable for Server<Q, R, D> {}

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D> sealed::Waitable for Server<Q, R, D> {
    fn is_ready(&mut self, before_sleep: bool, rang: bool) -> Result<bool> {
        self.requests.is_ready(before_sleep, rang)
    }

    fn event(&self) -> BorrowedFd<'_> {
        self.requests.event()
    }

    fn spin(&self) -> Duration {
        self.requests.spin()
    }
}

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D> fmt::Debug for Server<Q, R, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Server").field(&self.service()).finish()
    }
}

impl<R: Kind + ?Sized, D> fmt::Debug for Reply<R, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Reply").field(&self.sequence).finish()
    }
}
