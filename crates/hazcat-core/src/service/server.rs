//! The answering end of a service.

use std::{
    fmt,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

use super::{
    Reply,
    builder::Settings,
    reply::{Caller, RequestLink},
};
use crate::{
    Host, InfoOnly, Kind, Loan, Result, Subscriber, Waitable,
    api::{forward_waitable, sealed},
};

/// With more clients than this, a new one's responses keep no descriptors for later listeners. That
/// is what lets 254 clients fit in the usual limit of 1,024 descriptors.
const CROWD: usize = 32;

/// Answers requests of the kind `Q` with responses of the kind `R`, both in the domain `D`.
///
/// A service has one server, unless it is [shared](crate::ServerBuilder::shared), and up to 254
/// clients, whose requests come in the order of their
/// sending. Each has a pool of responses to itself, so none can hold up another. A client's death
/// frees what it held at once, and its pool when the server next looks for a request.
/// Dropping the server fails its clients' calls.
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
    _type_marker: Subscriber<R, InfoOnly>,
    settings: Settings,
}

type Request<Q, R, D> = (Loan<Q, D>, Reply<R, D>);

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D> Server<Q, R, D> {
    pub(super) fn new(
        requests: Subscriber<Q, D>,
        _type_marker: Subscriber<R, InfoOnly>,
        settings: Settings,
    ) -> Self {
        requests.receiver.links.on_loss(|link, call| {
            if let Some(requests) = RequestLink::of(link) {
                requests.end_call(call);
            }
        });
        Self { requests, _type_marker, settings }
    }

    pub(crate) fn requests(&mut self) -> &mut Subscriber<Q, D> {
        &mut self.requests
    }

    /// Its identity, which no other endpoint has had.
    pub fn id(&self) -> u64 {
        self.requests.id()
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
        let reader = self.requests.receiver.reader(client);
        let known = reader.and_then(|reader| reader.attachment.clone()?.downcast().ok());
        let caller = known.map_or_else(|| self.add_caller(client, sequence), Ok)?;
        Ok((request, Reply::new(caller, sequence)))
    }

    /// Makes the way back to a new client, or else ends its call.
    #[cold]
    fn add_caller(&mut self, client: u64, call: u64) -> Result<Arc<Caller<R, D>>> {
        let receiver = &mut *self.requests.receiver;
        let requests = receiver.links.from(client).and_then(|link| RequestLink::of(&link));
        let responses = self.settings.responder(client).inspect_err(|_| {
            if let Some(requests) = &requests {
                requests.end_call(call);
            }
        })?;
        if receiver.reader_count() > CROWD && responses.subscriber_count() > 0 {
            responses.sender().close_spare_descriptors();
        }
        let caller = Caller::new(responses, requests);
        if let Some(reader) = receiver.reader(client) {
            reader.attachment = Some(caller.clone());
        }
        Ok(caller)
    }
}

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D> Drop for Server<Q, R, D> {
    /// Responses that wait for a device get to their clients before those hear of the end.
    fn drop(&mut self) {
        if !self.requests.receiver.origin.is_inherited() {
            self.requests.receiver.drop_attachments();
        }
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
    forward_waitable!(self => self.requests);
}

impl<Q: Kind + ?Sized, R: Kind + ?Sized, D> fmt::Debug for Server<Q, R, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Server").field(&self.service()).finish()
    }
}
