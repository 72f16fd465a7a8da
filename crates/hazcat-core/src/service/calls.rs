//! What a client and its calls share: the responses, sorted to whoever waits for them.
//!
//! Any number of threads and tasks may wait at once. None ever silences the event. Each has it in an
//! edge-triggered set of its own, so every ring wakes them all, and none can take another's.

use std::{
    hint,
    os::fd::OwnedFd,
    sync::{Arc, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use rustix::event::epoll::{self, EventData, EventFlags};

use super::builder::Settings;
use crate::{
    Error, InfoOnly, Kind, Loan, Result, Subscriber,
    api::DEVICE_SPIN,
    error::During,
    limits,
    os::{
        event::{Deadline, Event},
        fork::Origin,
        lock,
    },
    send::Sender,
};

/// While spinning, the server is looked for once in so many polls, since that reads a line that it
/// is about to write.
const POLLS: usize = 256;

pub(super) struct Calls<R: Kind + ?Sized, D> {
    pub(super) service: String,
    pub(super) requests: Arc<Sender>,
    /// That sender's publisher. Once it has left, nothing more would be heard of the server.
    _publisher: Arc<dyn Send + Sync>,
    pub(super) event: Event,
    pub(super) origin: Origin,
    spin: Duration,
    state: Mutex<State<R, D>>,
    _sign: Subscriber<R, InfoOnly>,
}

pub(super) struct State<R: Kind + ?Sized, D> {
    responses: Subscriber<R, D>,
    /// The calls in flight, by their requests' sequence numbers.
    pub(super) calls: Vec<(u64, Option<Loan<R, D>>)>,
    /// Sets of `epoll` that nobody sleeps in now.
    idle_epolls: Vec<OwnedFd>,
}

/// How thoroughly to look for a response.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Look {
    Quick,
    /// Fails if it will never come.
    ForServer,
    /// And if it has not come, the event will ring when that may have changed.
    BeforeSleep,
}

impl<R: Kind + ?Sized, D> State<R, D> {
    /// Sorts what has come, until the response to the call `wanted` is there, and ends that call.
    #[inline]
    fn sort(&mut self, wanted: u64, look: Look) -> Result<Option<Loan<R, D>>> {
        let Some(index) = self.calls.iter().position(|(call, _)| *call == wanted) else {
            return Err(Error::invalid("this call has had its response; send another request"));
        };
        while self.calls[index].1.is_none() {
            let next = match look {
                Look::BeforeSleep => self.responses.try_recv_announcing(),
                _ => self.responses.try_recv(),
            };
            let Some(response) = next? else { return Ok(None) };
            let sequence = response.header().sequence();
            if let Some((_, slot)) = self.calls.iter_mut().find(|(call, _)| *call == sequence) {
                *slot = Some(response);
            }
        }
        Ok(self.calls.swap_remove(index).1)
    }
}

impl<R: Kind + ?Sized, D> Calls<R, D> {
    pub(super) fn new(
        settings: &Settings,
        (requests, _publisher): (Arc<Sender>, Arc<dyn Send + Sync>),
        (responses, _sign): (Subscriber<R, D>, Subscriber<R, InfoOnly>),
        event: Event,
    ) -> Arc<Self> {
        let calls = Vec::with_capacity(limits::CALLS);
        let state = Mutex::new(State { responses, calls, idle_epolls: Vec::new() });
        let (service, spin) = (settings.name.clone(), settings.spin);
        Arc::new(Self {
            service,
            requests,
            _publisher,
            event,
            origin: Origin::here(),
            spin,
            state,
            _sign,
        })
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, State<R, D>> {
        lock(&self.state)
    }

    pub(super) fn no_server(&self) -> Error {
        Error::NoServer { service: self.service.clone() }
    }

    #[inline]
    pub(super) fn look(&self, call: u64, look: Look) -> Result<Option<Loan<R, D>>> {
        self.origin.check()?;
        let mut state = self.lock();
        match state.sort(call, look)? {
            None if look != Look::Quick && !self.requests.is_heard(call) => {
                // A response that was sent before the end may be on another connection.
                state.responses.catch_up();
                match state.sort(call, look)? {
                    None if !state.responses.is_behind() => Err(self.no_server()),
                    found => Ok(found),
                }
            }
            found => Ok(found),
        }
    }

    /// Ends a call that nobody waits for, and lets go of any responses to such calls.
    pub(super) fn give_up(&self, call: u64) {
        if !self.origin.is_inherited() {
            let mut state = self.lock();
            let _ = state.sort(call, Look::Quick);
            state.calls.retain(|(other, _)| *other != call);
        }
    }

    #[inline]
    pub(super) fn wait(&self, call: u64, timeout: Duration) -> Result<Loan<R, D>> {
        let mut ends = None;
        let deadline = loop {
            for _ in 0..if self.spin.is_zero() { 1 } else { POLLS } {
                match self.look(call, Look::Quick)? {
                    Some(response) => return Ok(response),
                    None => hint::spin_loop(),
                }
            }
            // The clock costs more than a look.
            let [spin, deadline] =
                *ends.get_or_insert_with(|| [self.spin, timeout].map(Deadline::after));
            if spin.passed() || deadline.passed() {
                break deadline;
            } else if let Some(response) = self.look(call, Look::ForServer)? {
                return Ok(response);
            }
        };
        let found = self.sleep_until(deadline, || {
            let end = Deadline::after(DEVICE_SPIN);
            while self.lock().responses.is_imminent() && !end.passed() && !deadline.passed() {
                match self.look(call, Look::Quick)? {
                    None => thread::yield_now(),
                    found => return Ok(found),
                }
            }
            self.look(call, Look::BeforeSleep)
        })?;
        found.ok_or_else(|| Error::Timeout { service: self.service.clone(), waited: timeout })
    }

    /// Calls `find` after each ring of the event, until it finds something or the deadline.
    #[inline(never)]
    pub(super) fn sleep_until<M>(
        &self,
        deadline: Deadline,
        mut find: impl FnMut() -> Result<Option<M>>,
    ) -> Result<Option<M>> {
        let spare = self.lock().idle_epolls.pop();
        let epoll_fd = spare.map_or_else(|| self.new_epoll(), Ok)?;
        let found = loop {
            match find() {
                // It fails only for a signal.
                Ok(None) if !deadline.passed() => {
                    let mut events = [std::mem::MaybeUninit::uninit()];
                    _ = epoll::wait(&epoll_fd, &mut events, deadline.timespec().as_ref());
                }
                found => break found,
            }
        };
        self.lock().idle_epolls.push(epoll_fd);
        found
    }

    #[cold]
    fn new_epoll(&self) -> Result<OwnedFd> {
        let epoll_fd = epoll::create(epoll::CreateFlags::CLOEXEC).during("create an epoll set")?;
        epoll::add(&epoll_fd, &self.event, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)
            .during("poll an eventfd")?;
        Ok(epoll_fd)
    }

    /// Like `sleep_until`, for a task.
    #[cfg(feature = "tokio")]
    pub(super) async fn sleep<M>(&self, mut find: impl FnMut() -> Result<Option<M>>) -> Result<M> {
        use tokio::io::{Interest, unix::AsyncFd};

        if let Some(found) = find()? {
            return Ok(found);
        }
        // A copy of the descriptor, since a runtime takes each only once.
        let event = self.event.0.try_clone().during("copy an eventfd")?;
        // SAFETY: the reactor owns that very descriptor.
        let reactor = unsafe { AsyncFd::register_with_interest(event, Interest::READABLE) };
        let reactor = reactor.during("register with tokio")?;
        loop {
            reactor.readable().await.during("wait in tokio")?.clear_ready();
            if let Some(found) = find()? {
                return Ok(found);
            }
        }
    }
}
