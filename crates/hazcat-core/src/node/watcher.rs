//! Tells a program when endpoints come and go, without polling.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use rustix::{
    event::{
        PollFd, PollFlags,
        epoll::{self, EventFlags},
    },
    time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
        timerfd_settime,
    },
};

use super::{Node, inotify::Inotify};
use crate::{
    Error, NodeStatus, Result, Survey,
    counters::Counters,
    error::During,
    os::{
        event::{Deadline, wait_any},
        socket::{Socket, nobody_there},
    },
    wire::{self, Registration},
};

/// Follows the endpoints in a node's directory, from [`Node::watch`].
///
/// Its [descriptor](Self::as_fd) becomes readable when they may have changed, by a death too, and
/// stays so until the next [`survey`](Self::survey). Meanwhile it uses no CPU.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// let mut watcher = node.watch()?;
/// let speed = node.publisher::<f32>("/speed").build()?;
/// assert_eq!(watcher.survey()?.topics(), ["/speed"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Watcher {
    node: Node,
    /// Over the files' watch, the timer and the connections.
    epoll: OwnedFd,
    files: Inotify,
    /// Set while something cannot be watched, to look again in a second.
    timer: OwnedFd,
    /// A connection to each node that has endpoints. It carries nothing, and ends when that dies.
    connections: HashMap<u64, Socket>,
    has_all_connections: bool,
    /// What was read before, by endpoint, since a registration never changes.
    known: HashMap<u64, Registration>,
}

impl Watcher {
    pub(crate) fn new(node: Node) -> Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let watcher = Self {
            node,
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).during("create an epoll set")?,
            files: Inotify::new(),
            timer: timerfd_create(TimerfdClockId::Monotonic, flags).during("create a timer")?,
            connections: HashMap::new(),
            has_all_connections: true,
            known: HashMap::new(),
        };
        for fd in watcher.files.fd().into_iter().chain([watcher.timer.as_fd()]) {
            watcher.wake_on(fd, EventFlags::IN)?;
        }
        // Nothing is watched before the first survey, so that is due at once.
        watcher.set_timer(Timespec { tv_sec: 0, tv_nsec: 1 }).map(|()| watcher)
    }

    /// The living nodes that have endpoints and share a ROS domain with this one, as they have
    /// registered. It asks no node, so a stopped one does not delay it, and all counters are zero.
    pub fn survey(&mut self) -> Result<Survey> {
        self.node.0.origin.check()?;
        self.files.drain();
        self.files.reset();
        self.has_all_connections = true;
        let survey = self.look();
        let is_watched = survey.is_ok() && self.files.is_complete() && self.has_all_connections;
        self.set_timer(Timespec { tv_sec: (!is_watched).into(), tv_nsec: 0 })?;
        survey
    }

    fn look(&mut self) -> Result<Survey> {
        let directory = self.node.router().directory.clone();
        let (mut connections, mut known) =
            (std::mem::take(&mut self.connections), std::mem::take(&mut self.known));
        connections.retain(|_, connection| !has_ended(connection));
        let mut nodes = BTreeMap::<u64, NodeStatus>::new();
        // Each directory is watched before it is listed, so that no change falls in between.
        self.files.entries(&directory.path);
        for topic in directory.topics()? {
            self.files.entries(&directory.topic_path(&topic));
            for listing in directory.list(&topic)? {
                let known = known.remove(&listing.endpoint);
                let endpoint = match known
                    .map_or_else(|| directory.read(&topic, &listing), |it| Ok(Some(it)))
                {
                    Ok(Some(endpoint)) => endpoint,
                    Err(shortage @ Error::Os { .. }) => return Err(shortage),
                    // It is gone, damaged, or another user's.
                    Ok(None) | Err(_) => continue,
                };
                if endpoint.meets(self.node.ros_domain())
                    && self.is_alive(listing.node, &mut connections)
                {
                    let node = nodes.entry(listing.node).or_default();
                    node.id = listing.node;
                    node.name.clone_from(&endpoint.node_name);
                    node.ros_domain = endpoint.extensions.ros_domain;
                    node.endpoints.push(endpoint.status(&Counters::default(), 0));
                }
                self.known.insert(listing.endpoint, endpoint);
            }
        }
        Ok(Survey::sorted(nodes.into_values().collect(), wire::VERSION))
    }

    /// If it is, it has a connection from now on: one of the `old` ones, or a new one.
    fn is_alive(&mut self, node: u64, old: &mut HashMap<u64, Socket>) -> bool {
        if self.connections.contains_key(&node) {
            return true;
        }
        let connection = match old.remove(&node) {
            Some(connection) => Some(connection),
            None => match self.node.router().directory.connect(node) {
                Err(error) if nobody_there(&error) => return false,
                connection => connection
                    .ok()
                    .filter(|new| self.wake_on(new.as_fd(), EventFlags::RDHUP).is_ok()),
            },
        };
        self.has_all_connections &= connection.is_some();
        self.connections.extend(connection.map(|connection| (node, connection)));
        true
    }

    fn wake_on(&self, fd: BorrowedFd<'_>, events: EventFlags) -> Result<()> {
        epoll::add(&self.epoll, fd, epoll::EventData::new_u64(0), events)
            .during("watch for changes")
    }

    /// Clears the timer, and starts it anew unless `after` is zero.
    fn set_timer(&self, after: Timespec) -> Result<()> {
        let once = Itimerspec { it_value: after, it_interval: Timespec::default() };
        timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once).during("set a timer")?;
        Ok(())
    }
}

fn has_ended(connection: &Socket) -> bool {
    let mut fds = [PollFd::new(connection, PollFlags::RDHUP)];
    wait_any(&mut fds, Deadline::after(<_>::default())).is_err() || !fds[0].revents().is_empty()
}

impl AsFd for Watcher {
    /// A descriptor for `poll`, `epoll` or any event loop. Do not read from it.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Watcher").field(&self.node.directory()).finish()
    }
}
