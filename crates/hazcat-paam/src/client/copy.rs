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

use super::{Served, connection::RETRY_INTERVAL, pending::PendingRequest};
use crate::protocol::{MAX_QUEUED_LAUNCHES, Request};

/// The copies that are with the server at once. They leave calls for all launches, and some for
/// chores, since the thread that would end a copy may itself be waiting for memory to be mapped.
const MAX_COPIES_IN_FLIGHT: usize = limits::CALLS - MAX_QUEUED_LAUNCHES - 8;

/// Copies start in the order in which they were asked for. Relaxed: these count, and guard no memory.
#[derive(Default)]
pub(super) struct CopyOrder {
    requested: AtomicUsize,
    ended: AtomicUsize,
}

/// A copy that starts at the first poll that finds room for it, so that asking never waits.
pub(super) struct CopyFence {
    served: Served,
    request: Request,
    number: usize,
    pending: Option<PendingRequest>,
    has_ended: bool,
}

impl Served {
    pub(super) fn start_copy(&self, transfer: Transfer) -> Result<CopyFence> {
        let Transfer { direction, from, to, len, .. } = transfer;
        let request = Request::Copy { direction, from, to, len };
        let number = self.0.copies.requested.fetch_add(1, Relaxed);
        let mut copy =
            CopyFence { served: self.clone(), request, number, pending: None, has_ended: false };
        copy.try_start()?;
        Ok(copy)
    }
}

impl CopyFence {
    fn try_start(&mut self) -> Result<Option<&PendingRequest>> {
        let client = &self.served.0;
        if self.pending.is_none()
            && self.number < client.copies.ended.load(Relaxed) + MAX_COPIES_IN_FLIGHT
        {
            self.pending = PendingRequest::try_start(&client.connection, &self.request)?;
        }
        Ok(self.pending.as_ref())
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
                Some(pending) => return pending.wait(),
                None => thread::sleep(RETRY_INTERVAL),
            }
        }
    }
}

impl Fence for CopyFence {
    fn poll(&mut self) -> Result<bool> {
        if self.has_ended && self.pending.is_none() {
            return Err(Error::invalid("this copy could not be started"));
        }
        let passed =
            self.try_start().and_then(|pending| pending.map_or(Ok(false), PendingRequest::poll));
        if !matches!(passed, Ok(false)) {
            self.end();
        }
        passed
    }
}

impl Drop for CopyFence {
    fn drop(&mut self) {
        self.end();
    }
}
