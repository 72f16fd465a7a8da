//! An eventfd: one side sleeps on it, the others ring it.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::{
    event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll},
    io::{Errno, read, write},
};

use crate::{Result, error::During};

#[derive(Clone, Debug)]
pub(crate) struct Event(pub(crate) Arc<OwnedFd>);

impl Event {
    pub(crate) fn new() -> Result<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        Ok(Self(Arc::new(eventfd(0, flags).during("create an eventfd")?)))
    }

    /// Takes a peer's descriptor, unless ringing it could block or raise SIGPIPE.
    pub(crate) fn adopt(fd: OwnedFd) -> Option<Self> {
        use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
        let kind = FileType::from_raw_mode(fstat(&fd).ok()?.st_mode);
        let harmless = !matches!(kind, FileType::Fifo | FileType::Socket)
            && fcntl_getfl(&fd).ok()?.contains(OFlags::NONBLOCK);
        harmless.then(|| Self(Arc::new(fd)))
    }

    pub(crate) fn notify(&self) {
        // It fails only when the counter is full, and then the event is ringing already.
        let _ = write(&self.0, &1u64.to_ne_bytes());
    }

    pub(crate) fn clear(&self) {
        // It fails only when the event is silent already.
        let _ = read(&self.0, &mut [0; 8]);
    }

    /// Sleeps until the event rings, a signal's handler has run, or the deadline.
    pub(crate) fn wait(&self, deadline: Deadline) -> Result<()> {
        wait_any(&mut [PollFd::new(self, PollFlags::IN)], deadline)
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sleeps until a descriptor is ready, a signal's handler has run, or the deadline.
pub(crate) fn wait_any(fds: &mut [PollFd<'_>], deadline: Deadline) -> Result<()> {
    match poll(fds, deadline.timespec().as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(error).during("wait"),
    }
}

/// The end of a wait. A time-out too long for the clock never ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline(pub(crate) Option<Instant>);

impl Deadline {
    pub(crate) const NEVER: Self = Self(None);

    pub(crate) fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout))
    }

    #[inline]
    pub(crate) fn passed(self) -> bool {
        self.0.is_some_and(|end| Instant::now() >= end)
    }

    pub(crate) fn timespec(self) -> Option<Timespec> {
        self.0?.saturating_duration_since(Instant::now()).try_into().ok()
    }
}
