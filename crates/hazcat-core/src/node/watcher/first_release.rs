//! Follows the nodes that keep no journal, by listing every topic whenever any has changed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::event::{
    PollFd, PollFlags,
    epoll::{self, EventData, EventFlags},
};

use crate::{
    Error, Result,
    error::During,
    node::{directory::Directory, inotify::Inotify},
    os::{
        event::{Deadline, wait_any},
        socket::{Socket, nobody_there},
    },
    wire::Registration,
};

pub(super) struct Lister {
    /// Over the files' watch and the connections.
    epoll: OwnedFd,
    files: Inotify,
    /// A connection to each node that has endpoints. It carries nothing, and ends when that dies.
    connections: HashMap<u64, Socket>,
    has_all_connections: bool,
    /// What was read before, by endpoint, since a registration never changes.
    known: HashMap<u64, Registration>,
}

impl Lister {
    pub(super) fn new() -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).during("create an epoll set")?;
        let files = Inotify::new();
        if let Some(fd) = files.fd() {
            super::wake_on(&epoll, fd)?;
        }
        let (connections, known) = <_>::default();
        Ok(Self { epoll, files, connections, has_all_connections: false, known })
    }

    /// Whether its descriptor will tell of every change since the last `list`.
    pub(super) fn is_complete(&self) -> bool {
        self.files.is_complete() && self.has_all_connections
    }

    pub(super) fn has_news(&self) -> bool {
        !self.is_complete() || has_event(self.epoll.as_fd(), PollFlags::IN)
    }

    /// The endpoints of those among `nodes` that are alive.
    pub(super) fn list(
        &mut self,
        directory: &Directory,
        nodes: &BTreeSet<u64>,
    ) -> Result<BTreeMap<u64, Vec<&Registration>>> {
        self.files.drain();
        self.files.reset();
        self.has_all_connections = true;
        let (mut connections, mut known) =
            (mem::take(&mut self.connections), mem::take(&mut self.known));
        connections.retain(|_, connection| !has_event(connection.as_fd(), PollFlags::RDHUP));
        // Each directory is watched before it is listed, so that no change falls in between.
        self.files.entries(&directory.path);
        for topic in directory.topics()? {
            self.files.entries(&directory.topic_path(&topic));
            for listing in directory.list(&topic)?.iter().filter(|it| nodes.contains(&it.node)) {
                let known = known.remove(&listing.endpoint);
                match known.map_or_else(|| directory.read(&topic, listing), |it| Ok(Some(it))) {
                    Ok(Some(endpoint))
                        if self.is_alive(directory, listing.node, &mut connections) =>
                    {
                        self.known.insert(listing.endpoint, endpoint);
                    }
                    Err(shortage @ Error::Os { .. }) => return Err(shortage),
                    // It is gone, dead, damaged, or another user's.
                    _ => {}
                }
            }
        }
        let mut found = BTreeMap::<_, Vec<_>>::new();
        self.known.values().for_each(|it| found.entry(it.node).or_default().push(it));
        Ok(found)
    }

    /// If it is, it has a connection from now on: one of the `old` ones, or a new one.
    fn is_alive(
        &mut self,
        directory: &Directory,
        node: u64,
        old: &mut HashMap<u64, Socket>,
    ) -> bool {
        if self.connections.contains_key(&node) {
            return true;
        }
        let watch = |new: &Socket| {
            epoll::add(&self.epoll, new, EventData::new_u64(0), EventFlags::RDHUP).is_ok()
        };
        let connection = match old.remove(&node) {
            Some(connection) => Some(connection),
            None => match directory.connect(node) {
                Err(error) if nobody_there(&error) => return false,
                connection => connection.ok().filter(watch),
            },
        };
        self.has_all_connections &= connection.is_some();
        self.connections.extend(connection.map(|connection| (node, connection)));
        true
    }
}

fn has_event(fd: BorrowedFd<'_>, events: PollFlags) -> bool {
    let mut fds = [PollFd::new(&fd, events)];
    wait_any(&mut fds, Deadline::after(<_>::default())).is_err() || !fds[0].revents().is_empty()
}

impl AsFd for Lister {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
