//! Sleeping until some of a changing set of entities has news.
//!
//! No thread of the middleware receives. Whichever thread waits for an entity or takes from it
//! brings it up to date, and rings the bells of any others that wait for it.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, RawFd},
    ptr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use hazcat::monotonic_now;

use crate::{
    error::{Result, failure},
    lock,
};

/// What brings news: a publisher, a subscription, a service, a client or the graph.
pub(crate) trait Source: Send + Sync {
    /// Rung when it has news, or has other descriptors or times to watch.
    fn bells(&self) -> &Bells;

    /// Adds the descriptors that become readable when it needs an update, and returns when it will
    /// need one anyway. Without `for_events`, only its messages matter.
    fn watch(&self, for_events: bool, fds: &mut Vec<RawFd>) -> Option<Duration>;

    /// Takes in what has come, and what the time has brought.
    fn update(&self, for_events: bool);

    /// Tells its listeners what they have not been told.
    fn call_listeners(&self) {}

    /// `None` if it has no listener, or else whether some is for events.
    fn listens(&self) -> Option<bool> {
        None
    }
}

/// Wakes one thread, with a system call only if that may be asleep.
pub(crate) struct Bell {
    guard: hazcat::Guard,
    /// SeqCst: the sleeper sets it and then looks for news, and a ringer does the reverse. So at
    /// least one sees the other.
    may_sleep: AtomicBool,
}

impl Bell {
    pub(crate) fn ring(&self) {
        if self.may_sleep.swap(false, SeqCst) {
            self.guard.trigger();
        }
    }
}

/// Those of the threads that wait for one entity.
#[derive(Default)]
pub(crate) struct Bells(Mutex<Vec<Arc<Bell>>>);

impl Bells {
    pub(crate) fn add(&self, bell: &Arc<Bell>) {
        let mut bells = lock(&self.0);
        if !bells.iter().any(|known| Arc::ptr_eq(known, bell)) {
            bells.push(bell.clone());
        }
    }

    pub(crate) fn remove(&self, bell: &Arc<Bell>) {
        lock(&self.0).retain(|known| !Arc::ptr_eq(known, bell));
    }

    pub(crate) fn ring(&self) {
        lock(&self.0).iter().for_each(|bell| bell.ring());
    }
}

/// One thread's way to sleep: `prepare`, look for news, `watch` each source, `sleep`, and then
/// update those that `has_news`.
pub(crate) struct Sleeper {
    pub(crate) bell: Arc<Bell>,
    /// Plain numbers, since another thread may close one meanwhile. That only ends the sleep early.
    fds: Vec<RawFd>,
    polled: Vec<libc::pollfd>,
    /// For each source: where its descriptors end, and when it is due.
    sources: Vec<(usize, Option<Duration>)>,
    woke_at: Duration,
}

impl Sleeper {
    pub(crate) fn new() -> Result<Self> {
        let bell = Arc::new(Bell { guard: hazcat::Guard::new()?, may_sleep: false.into() });
        let (fds, polled, sources, woke_at) = <_>::default();
        Ok(Self { bell, fds, polled, sources, woke_at })
    }

    /// No ring after this is missed.
    pub(crate) fn prepare(&mut self) {
        self.fds.clear();
        self.sources.clear();
        self.bell.may_sleep.store(true, SeqCst);
    }

    pub(crate) fn watch(&mut self, source: Option<&dyn Source>, for_events: bool) {
        let due = source.and_then(|source| source.watch(for_events, &mut self.fds));
        self.sources.push((self.fds.len(), due));
    }

    /// Sleeps until there is news, a signal's handler has run, or `end`. Returns the time.
    pub(crate) fn sleep(&mut self, end: Option<Duration>) -> Result<Duration> {
        let all = self.fds.iter().copied().chain([self.bell.guard.as_fd().as_raw_fd()]);
        self.polled.clear();
        self.polled.extend(all.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }));
        let end = self.sources.iter().filter_map(|(_, due)| *due).chain(end).min();
        let left = end.map(|end| end.saturating_sub(monotonic_now()));
        let left = left.map(|it| libc::timespec {
            tv_sec: it.as_secs() as _,
            tv_nsec: it.subsec_nanos().into(),
        });
        let (fds, timeout) = (&mut self.polled, left.as_ref().map_or(ptr::null(), ptr::from_ref));
        // SAFETY: it writes only within the list, and reads the time-out if there is one.
        let outcome =
            unsafe { libc::ppoll(fds.as_mut_ptr(), fds.len() as _, timeout, ptr::null()) };
        let error = (outcome < 0).then(io::Error::last_os_error);
        self.bell.may_sleep.store(false, SeqCst);
        if fds.last().is_some_and(|bell| bell.revents != 0) {
            self.bell.guard.take();
        }
        self.woke_at = monotonic_now();
        match error.filter(|error| error.kind() != io::ErrorKind::Interrupted) {
            Some(error) => Err(failure(format!("cannot wait: {error}"))),
            None => Ok(self.woke_at),
        }
    }

    /// For the source that was given to `watch` in this place.
    pub(crate) fn has_news(&self, index: usize) -> bool {
        let start = index.checked_sub(1).map_or(0, |before| self.sources[before].0);
        let (end, due) = self.sources[index];
        self.polled[start..end].iter().any(|fd| fd.revents != 0)
            || due.is_some_and(|due| due <= self.woke_at)
    }
}

/// A flag that can be waited for. The wait that reports it clears it.
#[derive(Default)]
pub(crate) struct GuardCondition {
    /// SeqCst: see [`Bell`].
    is_triggered: AtomicBool,
    pub(crate) bells: Bells,
    /// The graph, if this is the condition that tells a node of its changes.
    pub(crate) source: Option<Arc<dyn Source>>,
}

impl GuardCondition {
    pub(crate) fn of(source: Arc<dyn Source>) -> Self {
        Self { source: Some(source), ..Self::default() }
    }

    pub(crate) fn trigger(&self) {
        self.is_triggered.store(true, SeqCst);
        self.bells.ring();
    }

    pub(crate) fn is_triggered(&self) -> bool {
        self.is_triggered.load(SeqCst)
    }

    pub(crate) fn take(&self) -> bool {
        self.is_triggered() && self.is_triggered.swap(false, SeqCst)
    }
}
