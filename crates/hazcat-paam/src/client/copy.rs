//! Copies between domains. Only a limited number are sent to the server at once, and the others
//! wait in the client.

use std::{
    mem,
    os::fd::BorrowedFd,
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

/// The most copies that are sent and unfinished. This leaves calls free for every queued launch,
/// and 8 for set-up requests: the thread that would complete a copy may itself be waiting for
/// memory to be mapped.
const MAX_COPIES_IN_FLIGHT: usize = limits::CALLS - MAX_QUEUED_LAUNCHES - 8;

/// Counts copies, so that they start in the order in which they were requested. Relaxed: the
/// counters guard no other memory.
#[derive(Default)]
pub(super) struct CopyOrder {
    requested: AtomicUsize,
    ended: AtomicUsize,
}

/// The fence of a copy. If the copy could not be sent at once, a later poll sends it, so that
/// requesting a copy never blocks.
pub(super) struct CopyFence {
    served: Served,
    request: Request,
    /// Its position in the `CopyOrder`.
    number: usize,
    /// `None` until it has been sent.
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

    /// Counts this copy as ended, which lets a later one start. A second call does nothing.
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

    fn descriptor(&mut self) -> Option<BorrowedFd<'_>> {
        self.pending.as_ref()?.descriptor()
    }
}

impl Drop for CopyFence {
    fn drop(&mut self) {
        self.end();
    }
}
