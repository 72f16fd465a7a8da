//! Copies, of which any number may be asked for, though only so many can be with the server.

use std::{
    mem,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use hazcat_core::{
    Error, Result,
    domain::{Fence, Transfer},
    limits,
};

use super::{
    Served,
    line::{NAP, Ticket},
};
use crate::protocol::{QUEUE, Request};

/// The copies that are with the server at once. They leave calls for all launches, and some for
/// chores, since the thread that would end a copy may itself be waiting for memory to be mapped.
const IN_FLIGHT: usize = limits::CALLS - QUEUE - 8;

/// Copies start in the order in which they were asked for. Relaxed: these count, and guard no memory.
#[derive(Default)]
pub(super) struct Turns {
    asked: AtomicUsize,
    ended: AtomicUsize,
}

/// A copy that starts at the first poll that finds room for it, so that asking never waits.
pub(super) struct Copying {
    served: Served,
    request: Request,
    turn: usize,
    ticket: Option<Ticket>,
    has_ended: bool,
}

impl Served {
    pub(super) fn start_copy(&self, transfer: Transfer) -> Result<Copying> {
        let Transfer { direction, from, to, len, .. } = transfer;
        let request = Request::Copy { direction, from, to, len };
        let turn = self.0.copies.asked.fetch_add(1, Relaxed);
        let mut copy =
            Copying { served: self.clone(), request, turn, ticket: None, has_ended: false };
        copy.try_start()?;
        Ok(copy)
    }
}

impl Copying {
    fn try_start(&mut self) -> Result<Option<&Ticket>> {
        let client = &self.served.0;
        if self.ticket.is_none() && self.turn < client.copies.ended.load(Relaxed) + IN_FLIGHT {
            self.ticket = client.line.try_start(&self.request)?;
        }
        Ok(self.ticket.as_ref())
    }

    /// Makes room for a later copy, once.
    fn end(&mut self) {
        if !mem::replace(&mut self.has_ended, true) {
            self.served.0.copies.ended.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn wait(mut self) -> Result<()> {
        loop {
            match self.try_start()? {
                Some(ticket) => return ticket.wait(),
                None => thread::sleep(NAP),
            }
        }
    }
}

impl Fence for Copying {
    fn poll(&mut self) -> Result<bool> {
        if self.has_ended && self.ticket.is_none() {
            return Err(Error::invalid("this copy could not be started"));
        }
        let passed = self.try_start().and_then(|ticket| ticket.map_or(Ok(false), Ticket::poll));
        if !matches!(passed, Ok(false)) {
            self.end();
        }
        passed
    }
}

impl Drop for Copying {
    fn drop(&mut self) {
        self.end();
    }
}
