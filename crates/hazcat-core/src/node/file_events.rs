//! What a node hears of its directory: that its own files were removed, as by a cleaner of `/tmp`,
//! and for its watchers, which nodes have changed.
//!
//! Both come by one inotify instance, since a user commonly has only 128.

use std::{
    collections::BTreeMap,
    mem::{self, MaybeUninit},
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
};

use rustix::fs::inotify::{self, ReadFlags, Reader, WatchFlags};

use super::{inotify::Inotify, listing::hex};
use crate::{
    Result,
    os::{event::Event, lock},
};

/// The most events to read in one go, so that a node that never stops writing holds up nobody.
const MOST_EVENTS: usize = 65_536;

pub(super) struct FileEvents {
    pub(super) inotify: Inotify,
    directory: PathBuf,
    /// Locked while events are read and passed on, so that a watcher that has read finds them all.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    inboxes: Vec<Weak<Inbox>>,
    is_directory_watched: bool,
}

/// What one watcher has yet to look at.
pub(super) struct Inbox {
    pub(super) event: Event,
    hints: Mutex<Hints>,
}

#[derive(Clone, Default)]
pub(super) struct Hints {
    /// The nodes that may have changed, each with whether its journal was closed.
    pub(super) nodes: BTreeMap<u64, bool>,
    /// Events were lost, so any node may have.
    pub(super) is_incomplete: bool,
}

/// What one reading found.
#[derive(Default)]
pub(super) struct Seen {
    pub(super) own_files: bool,
    pub(super) other_nodes: bool,
}

impl FileEvents {
    pub(super) fn new(directory: PathBuf) -> Self {
        Self { inotify: Inotify::new(), directory, state: Mutex::default() }
    }

    /// Watches the directory, which may be a new one by now.
    pub(super) fn watch_directory(&self) {
        let mut state = lock(&self.state);
        self.set_watch(&mut state);
        state.tell(&Hints { is_incomplete: true, ..<_>::default() });
    }

    pub(super) fn wake_watchers(&self) {
        lock(&self.state).tell(&Hints { is_incomplete: true, ..<_>::default() });
    }

    /// Whether watchers are told of every change.
    pub(super) fn is_directory_watched(&self) -> bool {
        lock(&self.state).is_directory_watched
    }

    fn set_watch(&self, state: &mut State) {
        state.inboxes.retain(|inbox| inbox.strong_count() > 0);
        let mut flags = WatchFlags::MOVE_SELF;
        if !state.inboxes.is_empty() {
            flags |= WatchFlags::MOVED_TO | WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
            flags |= WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::EXCL_UNLINK;
        }
        let add = |fd| inotify::add_watch(fd, &self.directory, flags).is_ok();
        state.is_directory_watched = self.inotify.fd().is_some_and(add);
    }

    pub(super) fn add_inbox(&self) -> Result<Arc<Inbox>> {
        let inbox = Arc::new(Inbox { event: Event::new()?, hints: Mutex::default() });
        let mut state = lock(&self.state);
        state.inboxes.push(Arc::downgrade(&inbox));
        self.set_watch(&mut state);
        inbox.add(&Hints { is_incomplete: true, ..<_>::default() });
        Ok(inbox)
    }

    /// Reads the events that have come, on any thread, and fills the inboxes.
    pub(super) fn read(&self) -> Seen {
        let (mut seen, mut hints) = (Seen::default(), Hints::default());
        let Some(fd) = self.inotify.fd() else { return seen };
        let (mut state, mut buffer) = (lock(&self.state), [MaybeUninit::uninit(); 4096]);
        let (mut reader, mut count) = (Reader::new(fd, &mut buffer), 0);
        while count < MOST_EVENTS || !reader.is_buffer_empty() {
            let Ok(event) = reader.next() else { break };
            count += 1;
            hints.is_incomplete |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            // Only the watch on the directory gives names.
            let Some(name) = event.file_name().map(|name| name.to_string_lossy()) else {
                seen.own_files = true;
                continue;
            };
            seen.other_nodes = true;
            if let Some(node) =
                name.strip_suffix(".log").or(name.strip_suffix(".sock")).and_then(hex)
            {
                *hints.nodes.entry(node).or_default() |=
                    event.events().contains(ReadFlags::CLOSE_WRITE);
            }
        }
        if state.inboxes.iter().any(|inbox| inbox.strong_count() == 0) {
            self.set_watch(&mut state);
        }
        state.tell(&hints);
        seen
    }
}

impl State {
    fn tell(&self, hints: &Hints) {
        if hints.is_incomplete || !hints.nodes.is_empty() {
            self.inboxes.iter().filter_map(Weak::upgrade).for_each(|inbox| inbox.add(hints));
        }
    }
}

impl Inbox {
    fn add(&self, more: &Hints) {
        let mut hints = lock(&self.hints);
        hints.is_incomplete |= more.is_incomplete;
        for (&node, &was_closed) in &more.nodes {
            *hints.nodes.entry(node).or_default() |= was_closed;
        }
        self.event.notify();
    }

    /// Afterwards its event is clear until there are more.
    pub(super) fn take(&self) -> Hints {
        let mut hints = lock(&self.hints);
        self.event.clear();
        mem::take(&mut hints)
    }
}
