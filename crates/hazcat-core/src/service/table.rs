//! A client's calls in flight, and what is known of each.

use std::sync::Arc;

use crate::{
    Error, Info, Result, limits,
    os::{Lock, event::Poller},
    recv::Share,
};

pub(super) struct Table<I: Info> {
    calls: Lock<Vec<Entry<I>>>,
    most_calls: usize,
    /// Wakes every thread and task that waits for this client.
    pub(super) poller: Arc<Poller>,
}

struct Entry<I: Info> {
    /// Its request's sequence number.
    call: u64,
    response: Option<Share<I>>,
    /// What a selector met while it looked for the response, for the call itself to return.
    failure: Option<Box<Error>>,
    outlook: Outlook,
}

/// Whether a call's response may still come.
#[derive(Clone)]
pub(super) struct Outlook {
    /// Every server that got it has said that it will not, or it was lost on its way.
    pub(super) is_unanswered: bool,
    /// How many servers got it, and those that have said so.
    servers: usize,
    pub(super) declined: Vec<u64>,
    pub(super) server: ServerState,
}

impl Outlook {
    /// A server will not answer or, with `None`, the request or a response was lost.
    pub(super) fn decline(&mut self, server: Option<u64>) {
        let new = server.filter(|server| !self.declined.contains(server));
        self.declined.extend(new);
        self.is_unanswered |= server.is_none() || self.declined.len() >= self.servers;
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ServerState {
    There,
    /// It has ended, but what it sent before may not have been read yet.
    Ending,
    Gone,
}

pub(super) enum Status<I: Info> {
    Answered(Share<I>),
    Waiting(Outlook),
}

impl<I: Info> Table<I> {
    pub(super) fn new(poller: Arc<Poller>, most_calls: usize) -> Arc<Self> {
        let calls = Lock::new(Vec::with_capacity(most_calls.min(limits::CALLS)));
        Arc::new(Self { calls, most_calls, poller })
    }

    fn check_room_for(&self, calls: usize) -> Result<()> {
        limits::check("a client's calls in flight", calls, 1, self.most_calls)
    }

    pub(super) fn check_room(&self) -> Result<()> {
        self.check_room_for(self.calls.lock().len() + 1)
    }

    #[inline]
    pub(super) fn add(&self, call: u64, servers: usize) -> Result<()> {
        let mut calls = self.calls.lock();
        self.check_room_for(calls.len() + 1)?;
        let server = if servers > 0 { ServerState::There } else { ServerState::Gone };
        calls.push(Entry {
            call,
            response: None,
            failure: None,
            outlook: Outlook { is_unanswered: false, servers, declined: Vec::new(), server },
        });
        Ok(())
    }

    /// Ends the call if it has its response.
    #[inline]
    pub(super) fn status(&self, call: u64) -> Result<Status<I>> {
        let mut calls = self.calls.lock();
        let Some(index) = calls.iter().position(|entry| entry.call == call) else {
            return Err(Error::invalid("this call has had its response; send another request"));
        };
        let Some(response) = calls[index].response.take() else {
            let entry = &mut calls[index];
            return entry
                .failure
                .take()
                .map_or(Ok(Status::Waiting(entry.outlook.clone())), |it| Err(*it));
        };
        calls.swap_remove(index);
        Ok(Status::Answered(response))
    }

    pub(super) fn has(&self, call: u64) -> bool {
        self.calls.lock().iter().any(|entry| entry.call == call)
    }

    /// The outlook of a call that has neither a response nor a failure to return.
    pub(super) fn outlook(&self, call: u64) -> Option<Outlook> {
        let calls = self.calls.lock();
        let entry = calls.iter().find(|entry| entry.call == call)?;
        (entry.response.is_none() && entry.failure.is_none()).then(|| entry.outlook.clone())
    }

    /// The first call that has a response or a failure to return, or else every call's outlook.
    pub(super) fn first_settled(&self) -> Result<u64, Vec<(u64, Outlook)>> {
        let calls = self.calls.lock();
        let settled = calls.iter().filter(|it| it.response.is_some() || it.failure.is_some());
        let outlooks = || calls.iter().map(|it| (it.call, it.outlook.clone())).collect();
        settled.map(|entry| entry.call).min().ok_or_else(outlooks)
    }

    pub(super) fn store_failure(&self, call: u64, error: Error) {
        // Whatever is left here is dropped once the lock is released.
        let mut spare = Some(Box::new(error));
        if let Some(entry) = self.calls.lock().iter_mut().find(|entry| entry.call == call) {
            std::mem::swap(&mut entry.failure, &mut spare);
        }
    }

    /// Keeps a response for its call, or drops it if that was given up or has one already.
    pub(super) fn store(&self, response: Share<I>) {
        // Whatever is left here is dropped once the lock is released.
        let (call, mut spare) = (response.header.sequence(), Some(response));
        let is_waiting = |entry: &&mut Entry<I>| entry.call == call && entry.response.is_none();
        if let Some(entry) = self.calls.lock().iter_mut().find(is_waiting) {
            std::mem::swap(&mut entry.response, &mut spare);
        }
    }

    #[inline]
    pub(super) fn remove(&self, call: u64) {
        let mut calls = self.calls.lock();
        let index = calls.iter().position(|entry| entry.call == call);
        let removed = index.map(|index| calls.swap_remove(index));
        drop(calls);
        drop(removed);
    }

    /// Changes a call's outlook, and wakes whoever waits for it.
    pub(super) fn update(&self, call: u64, change: impl FnOnce(&mut Outlook)) {
        if let Some(entry) = self.calls.lock().iter_mut().find(|entry| entry.call == call) {
            change(&mut entry.outlook);
        }
        self.poller.notify();
    }
}
