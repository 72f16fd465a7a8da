//! Making links no faster than peers take them.
//!
//! A link that waits in an outbox keeps a descriptor open. A publisher that meets thousands of
//! subscribers would run out of those, so once half are in use, a link is made only for a
//! connection that has nothing waiting.

use std::{collections::BTreeMap, os::fd::AsRawFd, sync::Arc, thread, time::Duration};

use rustix::{
    io::fcntl_dupfd_cloexec,
    process::{Resource, getrlimit},
};

use super::{PEER_TIMEOUT, router::Router};
use crate::{
    os::{Lock, event::Deadline},
    wire::{Connection, Registration},
};

/// The most links that wait for one connection. Any more are found again by listing their topics.
const MOST_POSTPONED: usize = 1 << 16;

/// The links that wait for one connection, by sender and receiver.
pub(super) type Postponed = BTreeMap<(u64, u64), Registration>;

impl Router {
    pub(super) fn has_room_for_link(&self, connection: &Connection) -> bool {
        // A new descriptor gets the lowest number that is free.
        let is_roomy = || {
            let lowest = fcntl_dupfd_cloexec(&self.epoll, 0).map(|fd| fd.as_raw_fd() as u64);
            let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
            lowest.is_ok_and(|lowest| lowest < limit / 2)
        };
        !connection.is_congested() || is_roomy()
    }

    /// Returns whether there is room before the peer is taken to be stopped.
    pub(super) fn await_room_for_link(&self, connection: &Connection) -> bool {
        let deadline = Deadline::after(PEER_TIMEOUT);
        while !self.has_room_for_link(connection) {
            if deadline.passed() {
                return false;
            }
            thread::sleep(Duration::from_millis(1));
            connection.flush();
        }
        true
    }

    /// Has the node's thread make a link when there is room for it.
    pub(super) fn postpone(&self, connection: &Connection, sender: u64, receiver: Registration) {
        let Some(served) = self.served(connection.token) else { return };
        let mut postponed = served.postponed.lock();
        if postponed.len() < MOST_POSTPONED {
            postponed.insert((sender, receiver.id), receiver);
            drop(postponed);
            // The room may have come just now, and its event be over.
            self.retry_soon();
        } else {
            drop(postponed);
            self.relink_later();
        }
    }

    pub(super) fn link_postponed(&self, connection: &Arc<Connection>, postponed: &Lock<Postponed>) {
        while !postponed.lock().is_empty() && self.has_room_for_link(connection) {
            let next = postponed.lock().pop_first();
            if let Some(((sender, _), receiver)) = next {
                self.subscribe(connection, sender, &receiver);
            }
        }
    }
}
