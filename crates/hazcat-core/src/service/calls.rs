//! What a client and its calls share: the responses, sorted to whoever waits for them.
//!
//! Any number of threads and tasks may wait at once. One at a time reads the responses, for all of
//! them, and none waits for its turn. None ever clears the client's poller either. Each watches it
//! with an edge-triggered epoll instance of its own, so that every wake-up reaches them all.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst, fence},
    },
    time::Duration,
};

use super::{
    builder::Settings,
    table::{Outlook, ServerState, Status, Table},
};
use crate::{
    Error, InfoOnly, Kind, Loan, Result, Subscriber,
    api::receiver::Receiver,
    handoff::NodeThread,
    os::{
        Lock,
        event::{Deadline, Epoll},
        fork::Origin,
        try_lock,
    },
    recv::Share,
    send::Sender,
    wait::{SetupWait, Waiter, wait},
};

pub(super) struct Calls<R: Kind + ?Sized, D> {
    pub(super) service: String,
    pub(super) requests: Arc<Sender>,
    /// That sender's publisher. Once it has left, nothing more would be heard of the server.
    _publisher: Arc<dyn Send + Sync>,
    pub(super) table: Arc<Table<R::Info>>,
    pub(super) origin: Origin,
    spin: Duration,
    responses: Mutex<Subscriber<R, D>>,
    /// Set by a thread that found `responses` taken and will sleep, for the holder to wake it.
    is_awaited: AtomicBool,
    /// Those that nobody sleeps on now.
    idle_epolls: Lock<Vec<Epoll>>,
    node: Arc<dyn NodeThread>,
    _type_marker: Subscriber<R, InfoOnly>,
}

/// How thoroughly to look for a response.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Look {
    Quick,
    /// Fails if it will never come.
    ForServer,
    /// And if it has not come, the poller is notified when that may have changed.
    BeforeSleep,
}

pub(super) enum Found<M> {
    Response(M),
    Nothing,
    /// Another thread of this process is about to finish what the call waits for.
    InSetup,
}

impl<M> Found<M> {
    pub(super) fn response(self) -> Option<M> {
        if let Self::Response(response) = self { Some(response) } else { None }
    }
}

impl<R: Kind + ?Sized, D> Calls<R, D> {
    pub(super) fn new(
        settings: &Settings,
        (requests, _publisher): (Arc<Sender>, Arc<dyn Send + Sync>),
        (responses, _type_marker): (Subscriber<R, D>, Subscriber<R, InfoOnly>),
    ) -> Arc<Self> {
        let links = responses.receiver.links.clone();
        let table = Table::new(links.poller.clone(), settings.calls);
        let weak = Arc::downgrade(&table);
        let end_call = move |call, server| {
            if let Some(table) = weak.upgrade() {
                table.update(call, |outlook| outlook.decline(server));
            }
        };
        requests.on_loss(end_call.clone());
        links.on_loss(move |_, call| end_call(call, None));
        Arc::new(Self {
            service: settings.name.clone(),
            requests,
            _publisher,
            table,
            origin: links.origin,
            spin: settings.spin,
            responses: Mutex::new(responses),
            is_awaited: AtomicBool::new(false),
            idle_epolls: Lock::default(),
            node: links.node.clone(),
            _type_marker,
        })
    }

    pub(super) fn no_server(&self) -> Error {
        Error::NoServer { service: self.service.clone() }
    }

    /// Calls `read` with the responses, or with `None` if another thread is reading them. In that
    /// case a caller that `will_sleep` is woken when that thread is done.
    #[inline]
    fn with_responses<M>(
        &self,
        will_sleep: bool,
        read: impl FnOnce(Option<&mut Receiver<R>>) -> M,
    ) -> M {
        let mut responses = try_lock(&self.responses);
        if responses.is_none() && will_sleep {
            self.is_awaited.store(true, SeqCst);
            // SeqCst: pairs with the fence below. Either we get the lock, or its holder sees the flag.
            fence(SeqCst);
            responses = try_lock(&self.responses);
        }
        let outcome = read(responses.as_mut().map(|subscriber| &mut *subscriber.receiver));
        if responses.take().is_some() {
            fence(SeqCst);
            if self.is_awaited.load(SeqCst) && self.is_awaited.swap(false, SeqCst) {
                self.table.poller.notify();
            }
        }
        outcome
    }

    /// Reads responses until the one to `call`, and keeps the others for their calls.
    #[inline]
    fn sort(
        &self,
        responses: &mut Receiver<R>,
        call: u64,
        look: Look,
    ) -> Result<Option<Share<R::Info>>> {
        loop {
            let next = match look {
                Look::BeforeSleep => responses.look_before_sleep(Receiver::poll),
                _ => responses.poll(),
            };
            match next? {
                Some(other) if other.header.sequence() != call => self.table.store(other),
                found => return Ok(found),
            }
        }
    }

    #[inline]
    pub(super) fn look(&self, call: u64, look: Look) -> Result<Found<Loan<R, D>>> {
        self.origin.check()?;
        let (found, outlook, is_read) =
            self.with_responses(look == Look::BeforeSleep, |responses| {
                let outlook = match self.table.status(call)? {
                    Status::Answered(response) => {
                        return Ok((Found::Response(Loan::new(response)), None, true));
                    }
                    Status::Waiting(outlook) => Some(outlook).filter(|_| look != Look::Quick),
                };
                let Some(responses) = responses else {
                    return Ok((Found::Nothing, outlook, false));
                };
                Ok::<_, Error>(match self.sort(responses, call, look)? {
                    Some(response) => {
                        self.table.remove(call);
                        (Found::Response(Loan::new(response)), None, true)
                    }
                    None if outlook.is_none() => (Found::Nothing, None, false),
                    None if responses.is_in_setup() => (Found::InSetup, outlook, false),
                    None => (Found::Nothing, outlook, !responses.is_behind()),
                })
            })?;
        match outlook {
            Some(outlook) if self.is_ending(call, &outlook, is_read)? => Ok(Found::InSetup),
            _ => Ok(found),
        }
    }

    /// Whether `try_recv` would give a response or an error, which stay for it. After `false`, the
    /// poller is notified when that may have changed.
    pub(super) fn is_ready(&self, call: u64) -> bool {
        if self.origin.check().is_err() {
            return true;
        }
        let waiting = self.with_responses(true, |responses| {
            let outlook = self.table.outlook(call)?;
            let Some(responses) = responses else { return Some((outlook, false)) };
            match self.sort(responses, call, Look::BeforeSleep) {
                Ok(None) => return Some((outlook, !responses.is_behind())),
                Ok(Some(response)) => self.table.store(response),
                Err(error) => self.table.store_failure(call, error),
            }
            None
        });
        waiting.is_none_or(|(outlook, is_read)| self.is_ending(call, &outlook, is_read).is_err())
    }

    /// The first call for which `is_ready`. After `None`, the poller is notified when that may have
    /// changed.
    pub(super) fn first_ready(&self) -> Result<Option<u64>> {
        self.origin.check()?;
        let (waiting, is_read) = match self.table.first_settled() {
            Ok(call) => return Ok(Some(call)),
            Err(waiting) => self.with_responses(true, |responses| {
                let Some(responses) = responses else { return (waiting, false) };
                loop {
                    match responses.look_before_sleep(Receiver::poll) {
                        Ok(None) => return (waiting, !responses.is_behind()),
                        Ok(Some(response)) => self.table.store(response),
                        // It is of no one call, so the oldest gets it.
                        Err(error) => {
                            if let Some(oldest) = waiting.iter().map(|(call, _)| *call).min() {
                                self.table.store_failure(oldest, error);
                            }
                            return (waiting, false);
                        }
                    }
                }
            }),
        };
        let ended = waiting
            .iter()
            .filter(|(call, outlook)| self.is_ending(*call, outlook, is_read).is_err());
        Ok(self.table.first_settled().ok().or_else(|| ended.map(|(call, _)| *call).min()))
    }

    /// Fails if a call that has no response will get none. `is_read` tells whether all that had come
    /// by the time of `outlook` has been read. Returns whether the node's thread is about to tell.
    fn is_ending(&self, call: u64, outlook: &Outlook, is_read: bool) -> Result<bool> {
        let unanswered = || Error::Unanswered { service: self.service.clone() };
        // Once all have declined, it matters only whether any of them is still there.
        let declined = if outlook.is_unanswered { &[][..] } else { &outlook.declined };
        match outlook.server {
            ServerState::Gone if is_read && self.requests.is_heard(call, &[]) => Err(unanswered()),
            ServerState::Gone if is_read => Err(self.no_server()),
            ServerState::Gone => Ok(false),
            ServerState::Ending => Ok(true),
            ServerState::There if !self.requests.is_heard(call, declined) => {
                // A response that was sent before the end may be on another connection.
                self.table.update(call, |outlook| outlook.server = ServerState::Ending);
                let table = Arc::downgrade(&self.table);
                self.node.run_when_caught_up(Box::new(move || {
                    if let Some(table) = table.upgrade() {
                        table.update(call, |outlook| outlook.server = ServerState::Gone);
                    }
                }));
                Ok(true)
            }
            ServerState::There if outlook.is_unanswered => Err(unanswered()),
            ServerState::There => Ok(false),
        }
    }

    pub(super) fn try_recv(&self, call: u64, setup: &mut SetupWait) -> Result<Option<Loan<R, D>>> {
        loop {
            match self.look(call, Look::ForServer)? {
                Found::InSetup if setup.nap() => {}
                Found::InSetup => return Ok(None),
                found => {
                    setup.reset();
                    return Ok(found.response());
                }
            }
        }
    }

    /// Ends a call that nobody waits for, and lets go of any responses to such calls.
    pub(super) fn give_up(&self, call: u64) {
        if !self.origin.is_inherited() {
            self.table.remove(call);
            self.with_responses(false, |responses| {
                let _ = responses.map(|responses| self.sort(responses, call, Look::Quick));
            });
        }
    }

    #[inline]
    pub(super) fn wait(&self, call: u64, timeout: Duration) -> Result<Option<Loan<R, D>>> {
        wait(
            &mut ResponseWait { sleeper: Sleeper(self, None), call, spins: 0, early: None },
            self.spin,
            timeout,
        )
    }

    /// Returns whether there is a server before the time-out.
    pub(super) fn wait_for_server(&self, timeout: Duration) -> Result<bool> {
        Ok(wait(&mut Sleeper(self, None), Duration::ZERO, timeout)?.is_some())
    }

    pub(super) fn find_server(&self) -> Result<Option<()>> {
        self.origin.check()?;
        Ok((self.requests.readers() > 0).then_some(()))
    }

    /// Calls `find` after each wake-up, until it finds something.
    #[cfg(feature = "tokio")]
    pub(super) async fn sleep<M>(&self, mut find: impl FnMut() -> Result<Option<M>>) -> Result<M> {
        use std::os::fd::AsFd;

        use tokio::io::{Interest, unix::AsyncFd};

        use crate::error::During;

        if let Some(found) = find()? {
            return Ok(found);
        }
        // A copy of the descriptor, since a runtime takes each only once.
        let poller = self.table.poller.as_fd().try_clone_to_owned().during("copy a descriptor")?;
        // SAFETY: the reactor owns that very descriptor.
        let reactor = unsafe { AsyncFd::register_with_interest(poller, Interest::READABLE) };
        let reactor = reactor.during("register with tokio")?;
        loop {
            reactor.readable().await.during("wait in tokio")?.clear_ready();
            if let Some(found) = find()? {
                return Ok(found);
            }
        }
    }
}

/// One thread's way to sleep until the client is woken. By itself, it waits for a server.
struct Sleeper<'a, R: Kind + ?Sized, D>(&'a Calls<R, D>, Option<Epoll>);

impl<R: Kind + ?Sized, D> Sleeper<'_, R, D> {
    /// No wake-up after this is missed.
    fn prepare(&mut self) -> Result<()> {
        if self.1.is_none() {
            self.0.origin.check()?;
            let idle = self.0.idle_epolls.lock().pop();
            let new = || Epoll::new().and_then(|new| new.watch(&self.0.table.poller).map(|()| new));
            self.1 = Some(idle.map_or_else(new, Ok)?);
        }
        Ok(())
    }
}

impl<R: Kind + ?Sized, D> Drop for Sleeper<'_, R, D> {
    #[inline]
    fn drop(&mut self) {
        if let Some(epoll) = self.1.take() {
            self.0.idle_epolls.lock().push(epoll);
        }
    }
}

impl<R: Kind + ?Sized, D> Waiter for Sleeper<'_, R, D> {
    type Found = ();

    fn look(&mut self) -> Result<Option<()>> {
        self.0.find_server()
    }

    fn look_before_sleep(&mut self) -> Result<Option<()>> {
        self.prepare().and_then(|()| self.look())
    }

    fn sleep(&mut self, deadline: Deadline) -> Result<()> {
        self.1.as_ref().map_or(Ok(()), |epoll| epoll.wait(deadline))
    }
}

struct ResponseWait<'a, R: Kind + ?Sized, D> {
    sleeper: Sleeper<'a, R, D>,
    call: u64,
    spins: u32,
    /// What a thorough look found, for the next look to return.
    early: Option<Result<Loan<R, D>>>,
}

impl<R: Kind + ?Sized, D> Waiter for ResponseWait<'_, R, D> {
    type Found = Loan<R, D>;

    #[inline]
    fn look(&mut self) -> Result<Option<Loan<R, D>>> {
        match self.early.take() {
            Some(early) => early.map(Some),
            None => Ok(self.sleeper.0.look(self.call, Look::Quick)?.response()),
        }
    }

    fn look_before_sleep(&mut self) -> Result<Option<Loan<R, D>>> {
        if self.early.is_some() {
            return self.look();
        }
        self.sleeper.prepare()?;
        Ok(self.sleeper.0.look(self.call, Look::BeforeSleep)?.response())
    }

    fn sleep(&mut self, deadline: Deadline) -> Result<()> {
        self.sleeper.sleep(deadline)
    }

    fn must_stop_spinning(&mut self) -> bool {
        // Only now and then, since looking for the server reads a line that it is about to write.
        self.spins = self.spins.wrapping_add(1);
        if !self.spins.is_multiple_of(4) {
            return false;
        }
        let found = self.sleeper.0.look(self.call, Look::ForServer);
        let must_stop = !matches!(found, Ok(Found::Nothing));
        self.early = found.map(Found::response).transpose();
        must_stop
    }

    fn is_imminent(&mut self) -> bool {
        let is_imminent =
            |responses: Option<&mut Receiver<R>>| responses.is_some_and(|it| it.is_imminent());
        self.early.is_none() && self.sleeper.0.with_responses(false, is_imminent)
    }
}
