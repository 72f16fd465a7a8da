//! What threads sleep on, and how they are woken.

use std::{
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use rustix::{
    event::{
        EventfdFlags, PollFd, PollFlags, Timespec,
        epoll::{self, EventData, EventFlags},
        eventfd, poll,
    },
    io::{Errno, read, write},
};

use super::{Lock, fork::PerProcess, interrupt};
use crate::{Error, Result, error::During};

/// An eventfd: readable from `notify` until `clear`. It can be sent to another process.
#[derive(Clone, Debug)]
pub(crate) struct Event(pub(crate) Arc<OwnedFd>);

impl Event {
    pub(crate) fn new() -> Result<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        Ok(Self(Arc::new(eventfd(0, flags).during("create an eventfd")?)))
    }

    /// Takes a peer's descriptor, unless writing to it could block or raise SIGPIPE.
    pub(crate) fn adopt(fd: OwnedFd) -> Option<Self> {
        use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
        let kind = FileType::from_raw_mode(fstat(&fd).ok()?.st_mode);
        let harmless = !matches!(kind, FileType::Fifo | FileType::Socket)
            && fcntl_getfl(&fd).ok()?.contains(OFlags::NONBLOCK);
        harmless.then(|| Self(Arc::new(fd)))
    }

    pub(crate) fn notify(&self) {
        self.add(1);
    }

    #[inline]
    pub(crate) fn add(&self, count: u64) {
        // It fails only when the counter is full, and then the event is set already.
        let _ = write(&self.0, &count.min(u64::MAX - 1).to_ne_bytes());
    }

    pub(crate) fn clear(&self) {
        self.take();
    }

    /// Clears it, and returns its count.
    pub(crate) fn take(&self) -> u64 {
        let mut count = [0; 8];
        // It fails only when the event is clear already.
        read(&self.0, &mut count).map_or(0, |_| u64::from_ne_bytes(count))
    }

    /// Sleeps until the event is set, a signal's handler has run, or the deadline.
    pub(crate) fn wait(&self, deadline: Deadline) -> Result<()> {
        wait_for(self, deadline)
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Linux refuses more than this many ways to one file through two epoll instances (`path_limits` in
/// `fs/eventpoll.c`). Each subscriber in a selector is such a way to each of its publishers' events.
pub(crate) fn too_many_selectors() -> Error {
    Error::Limit { what: "one publisher's subscribers in selectors", asked: 501, min: 0, max: 500 }
}

/// An epoll instance that becomes readable whenever a descriptor that it watches is written to.
pub(crate) struct Epoll(OwnedFd);

impl Epoll {
    /// How many events one call takes.
    const EVENTS: usize = 32;

    pub(crate) fn new() -> Result<Self> {
        epoll::create(epoll::CreateFlags::CLOEXEC).during("create an epoll instance").map(Self)
    }

    /// Watches an eventfd or another epoll instance. The caller may close `fd` afterwards: the
    /// watch lasts until every process has closed it.
    pub(crate) fn watch(&self, fd: impl AsFd) -> Result<()> {
        // An eventfd is always writable, so `OUT` keeps a wake-up even if someone clears it.
        let flags = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        match epoll::add(&self.0, fd, EventData::new_u64(0), flags) {
            Err(Errno::EXIST) => Ok(()),
            Err(Errno::INVAL) => Err(too_many_selectors()),
            added => added.during("watch an eventfd"),
        }
    }

    pub(crate) fn clear(&self) {
        while self.take_events(Some(Duration::ZERO)) == Self::EVENTS {}
    }

    /// Sleeps until it is readable, a signal's handler has run, or the deadline. It clears itself
    /// then, or at the start of the next wait, which so ends early.
    pub(crate) fn wait(&self, deadline: Deadline) -> Result<()> {
        match Self::timeout_for(deadline) {
            Some(timeout) => _ = self.take_events(timeout),
            // Clearing before the sleep keeps a system call from delaying the caller after it.
            None if self.take_events(Some(Duration::ZERO)) > 0 => {}
            None => wait_for(self, deadline)?,
        }
        Ok(())
    }

    /// Like `wait`, and appends the keys of all that are ready, of which there are at most `watched`.
    /// Some may come twice.
    pub(crate) fn wait_for_keys(
        &self,
        keys: &mut Vec<usize>,
        watched: usize,
        deadline: Deadline,
    ) -> Result<()> {
        const BATCH: usize = 128;
        let mut timeout = match Self::timeout_for(deadline) {
            Some(timeout) => timeout.and_then(|it| Timespec::try_from(it).ok()),
            None => wait_for(self, deadline).map(|()| Some(Timespec::default()))?,
        };
        // The kernel puts those that it has reported last in line, so each batch brings others.
        for _ in 0..=watched / BATCH {
            let mut events = [MaybeUninit::uninit(); BATCH];
            // It fails only for a signal.
            let Ok((ready, room)) = epoll::wait(&self.0, &mut events, timeout.as_ref()) else {
                break;
            };
            keys.extend(ready.iter().map(|event| event.data.u64() as usize));
            if !room.is_empty() {
                break;
            }
            timeout = Some(Timespec::default());
        }
        Ok(())
    }

    /// The time-out to give `epoll_wait`, if that can do the sleeping. It counts whole milliseconds
    /// in 31 bits, and cannot be interrupted by a guard.
    fn timeout_for(deadline: Deadline) -> Option<Option<Duration>> {
        let left = deadline.left();
        let millis = left.map(|left| left.as_millis().min(1 << 30) as u64);
        let can_sleep = millis != Some(0) && !interrupt::is_possible();
        (can_sleep || left == Some(Duration::ZERO)).then(|| millis.map(Duration::from_millis))
    }

    /// Returns how many it has taken.
    fn take_events(&self, timeout: Option<Duration>) -> usize {
        let mut events = [MaybeUninit::uninit(); Self::EVENTS];
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // It fails only for a signal.
        epoll::wait(&self.0, &mut events, timeout.as_ref()).map_or(0, |(taken, _)| taken.len())
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Where a subscriber sleeps. It watches its publishers' events, and other threads of its own
/// process can wake it too.
pub(crate) struct Poller {
    pub(crate) epoll: Epoll,
    trigger: Trigger,
}

/// How its own process wakes a [`Poller`].
enum Trigger {
    /// By asking epoll to look again at an eventfd that is always writable. Nobody writes that one,
    /// so several pollers share it, and a subscriber costs little more than one descriptor.
    Shared(Arc<OwnedFd>),
    /// By a write, which wakes all waiters even if the poller is readable already.
    Own(Event),
}

/// Pollers that share a trigger. Linux limits how many nested epoll instances may reach one file.
const POLLERS_PER_TRIGGER: usize = 8;

impl Poller {
    /// For one waiter at a time, who clears it.
    pub(crate) fn new() -> Result<Arc<Self>> {
        static LATEST: PerProcess<Lock<Weak<OwnedFd>>> = PerProcess::new();
        let latest = LATEST.get().lock().clone();
        let trigger = match latest.upgrade() {
            Some(trigger) if Arc::strong_count(&trigger) <= POLLERS_PER_TRIGGER => trigger,
            _ => Event::new()?.0,
        };
        *LATEST.get().lock() = Arc::downgrade(&trigger);
        let epoll = Epoll::new()?;
        epoll::add(&epoll, &trigger, EventData::new_u64(0), EventFlags::ET)
            .during("watch an eventfd")?;
        Ok(Arc::new(Self { epoll, trigger: Trigger::Shared(trigger) }))
    }

    /// For any number of waiters. None clears it: each watches it with an [`Epoll`] of its own.
    pub(crate) fn for_many_waiters(trigger: Event) -> Result<Arc<Self>> {
        let epoll = Epoll::new()?;
        epoll.watch(&trigger)?;
        Ok(Arc::new(Self { epoll, trigger: Trigger::Own(trigger) }))
    }

    pub(crate) fn notify(&self) {
        match &self.trigger {
            Trigger::Shared(trigger) => {
                let flags = EventFlags::OUT | EventFlags::ET;
                // Changing a watch that exists cannot fail.
                let _ = epoll::modify(&self.epoll, trigger, EventData::new_u64(0), flags);
            }
            Trigger::Own(event) => event.notify(),
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl std::os::fd::AsRawFd for Poller {
    fn as_raw_fd(&self) -> std::os::fd::RawFd {
        self.as_fd().as_raw_fd()
    }
}

/// Sleeps until a descriptor is ready, a signal's handler has run, or the deadline. It fails if
/// the thread is [interrupted](interrupt).
pub(crate) fn wait_any(fds: &mut [PollFd<'_>], mut deadline: Deadline) -> Result<()> {
    if interrupt::is_possible() && !deadline.passed() {
        interrupt::sleep(fds, deadline)?;
        // Again, since the caller reads which are ready from its own array.
        deadline = Deadline::after(Duration::ZERO);
    }
    match poll(fds, deadline.timespec().as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(error).during("wait"),
    }
}

/// Like `wait_any`, until one descriptor is readable.
fn wait_for(fd: &impl AsFd, deadline: Deadline) -> Result<()> {
    let mut fds = [PollFd::new(fd, PollFlags::IN)];
    match interrupt::is_possible() && !deadline.passed() {
        true => interrupt::sleep(&fds, deadline),
        false => wait_any(&mut fds, deadline),
    }
}

/// The end of a wait. A time-out too long for the clock never ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline(pub(crate) Option<Instant>);

impl Deadline {
    pub(crate) const NEVER: Self = Self(None);

    pub(crate) fn after(timeout: Duration) -> Self {
        if timeout == Duration::MAX {
            Self::NEVER
        } else {
            Self(Instant::now().checked_add(timeout))
        }
    }

    #[inline]
    pub(crate) fn passed(self) -> bool {
        self.0.is_some_and(|end| Instant::now() >= end)
    }

    /// The time until it passes, unless it never does.
    pub(crate) fn left(self) -> Option<Duration> {
        Some(self.0?.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn timespec(self) -> Option<Timespec> {
        self.left()?.try_into().ok()
    }
}
