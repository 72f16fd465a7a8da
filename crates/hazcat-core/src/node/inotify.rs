//! Notices changes in the directory, such as a node's files being removed by a cleaner of `/tmp`.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// A user has only so many inotify instances and watches. Without one, the node has to look for
/// itself now and then.
pub(crate) struct Inotify {
    inotify: Option<OwnedFd>,
    pub(crate) is_complete: bool,
}

impl Inotify {
    pub(crate) fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self { is_complete: inotify.is_some(), inotify }
    }

    pub(crate) fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Watches a file for removal. A bound socket outlives its name, and shows only a change in
    /// its count of links, which is among its attributes.
    pub(crate) fn file(&mut self, path: &Path) {
        self.add(path, WatchFlags::ATTRIB | WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF);
    }

    /// Watches a directory for being renamed.
    pub(crate) fn directory(&mut self, path: &Path) {
        self.add(path, WatchFlags::MOVE_SELF);
    }

    /// Watches a directory for names that come and go, and for going itself.
    pub(crate) fn entries(&mut self, path: &Path) {
        let gone = WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF;
        self.add(path, WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::DELETE | gone);
    }

    fn add(&mut self, path: &Path, flags: WatchFlags) {
        self.is_complete &= self.fd().is_some_and(|fd| inotify::add_watch(fd, path, flags).is_ok());
    }

    /// Discards the events, since any of them calls for the same check.
    pub(crate) fn drain(&self) {
        while self.fd().is_some_and(|fd| rustix::io::read(fd, &mut [0; 4096]).is_ok()) {}
    }
}
