//! How a route's thread sleeps, and how others wake it.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Instant,
};

use rustix::{
    event::{EventfdFlags, PollFd, PollFlags, eventfd, poll},
    io::{read, write},
};

use crate::{Error, Result};

/// An eventfd, with the reasons for which it may have rung. They are SeqCst, which costs nothing
/// beside the system calls, and are set before a ring and read after a sleep, so none is missed.
pub(crate) struct Bell {
    fd: OwnedFd,
    graph_changed: AtomicBool,
    stopped: AtomicBool,
}

impl Bell {
    pub(crate) fn new() -> Result<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|error| Error::ros("create an eventfd", error))?;
        Ok(Self { fd, graph_changed: false.into(), stopped: false.into() })
    }

    pub(crate) fn ring(&self) {
        // It fails only when the counter is full, and then the bell is ringing already.
        let _ = write(&self.fd, &1u64.to_ne_bytes());
    }

    pub(crate) fn ring_for_graph(&self) {
        self.graph_changed.store(true, SeqCst);
        self.ring();
    }

    pub(crate) fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.ring();
    }

    /// Whether the graph has changed since this was last asked.
    pub(crate) fn take_graph_change(&self) -> bool {
        self.graph_changed.swap(false, SeqCst)
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    /// Sleeps until it rings, another descriptor is readable, or the deadline. It may end sooner.
    pub(crate) fn sleep(&self, others: &[BorrowedFd<'_>], deadline: Option<Instant>) {
        let all = others.iter().copied().chain([self.fd.as_fd()]);
        let mut fds: Vec<_> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let left = deadline.map(|end| end.saturating_duration_since(Instant::now()));
        let _ = poll(&mut fds, left.and_then(|left| left.try_into().ok()).as_ref());
        let _ = read(&self.fd, &mut [0; 8]);
    }
}
