//! An inotify instance, if the user has one to spare.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// A user has only so many inotify instances and watches. Without one, the node has to look for
/// itself now and then.
pub(crate) struct Inotify {
    inotify: Option<OwnedFd>,
    /// Relaxed: a thread that clears it also reads it, and acts on that.
    is_complete: AtomicBool,
}

impl Inotify {
    pub(crate) fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self { is_complete: inotify.is_some().into(), inotify }
    }

    /// Whether all that was to be watched is.
    pub(crate) fn is_complete(&self) -> bool {
        self.is_complete.load(Relaxed)
    }

    /// Forgets past failures, for a caller that is about to watch everything again.
    pub(crate) fn reset(&mut self) {
        self.is_complete = self.inotify.is_some().into();
    }

    pub(crate) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Watches a file for removal. A bound socket outlives its name, and shows only a change in
    /// its count of links, which is among its attributes.
    pub(crate) fn file(&self, path: &Path) {
        self.add(path, WatchFlags::ATTRIB | WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF);
    }

    /// Watches a directory for names that come and go, and for going itself.
    pub(crate) fn entries(&self, path: &Path) {
        let gone = WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF;
        self.add(path, WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::DELETE | gone);
    }

    fn add(&self, path: &Path, flags: WatchFlags) {
        let is_added = self.fd().is_some_and(|fd| inotify::add_watch(fd, path, flags).is_ok());
        self.is_complete.fetch_and(is_added, Relaxed);
    }

    /// Discards the events, since any of them calls for the same check.
    pub(crate) fn drain(&self) {
        while self.fd().is_some_and(|fd| rustix::io::read(fd, &mut [0; 4096]).is_ok()) {}
    }
}
