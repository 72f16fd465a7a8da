//! A node's tables of endpoints and connections, and the reading of those connections.
//!
//! There is no lock on a node as a whole. Each table has a [`Lock`] that is held for one lookup or
//! change, so a thread that waits for a stopped peer in `build` holds up no other.

use std::{
    collections::HashMap,
    io, mem,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, OnceLock},
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use rustix::{
    event::epoll::{self, EventData, EventFlags},
    io::Errno,
};

use super::{
    Endpoint, directory::Directory, file_events::FileEvents, journal::Journal, pacing::Postponed,
};
use crate::{
    Error, Refusal, Result,
    attributes::Attributes,
    counters::Refusals,
    error::During,
    handoff::log_later,
    os::{
        Lock,
        event::{Deadline, Event},
        lock,
        socket::Socket,
    },
    wire::{self, Connection, Features, Frame, Greeting, Progress},
};

/// The keys of epoll's events. Connections have those above, and never the same twice.
pub(super) const EVENT: u64 = 0;
pub(super) const LISTENER: u64 = 1;
pub(super) const INOTIFY: u64 = 2;

/// When to try again after running short of descriptors or memory, for which there is no event.
const RETRY: Duration = Duration::from_millis(20);
/// Too many descriptors in flight is normal while many nodes start. If none could be sent for so long
/// it is reported, since it then means that some process is stopped.
const CONGESTION: Duration = Duration::from_secs(5);
/// How long to let a removal finish before putting files back, so that `rm -r` does not fail.
const SETTLE: Duration = Duration::from_millis(50);
/// When to try again for a link that could not be made.
const RELINK: Duration = Duration::from_millis(500);
/// The most packets to read in one go, so that a peer that never stops sending holds up nobody.
const MOST_PACKETS: usize = 4096;

pub(crate) struct Router {
    // Declared first, so that peers hear of our end before the slow closing of inotify.
    connections: Lock<Connections>,
    pub(crate) endpoints: Lock<HashMap<u64, Arc<Endpoint>>>,
    /// `None` once the node has withdrawn. It is locked while the socket is made or removed.
    pub(crate) listener: Mutex<Option<Arc<Socket>>>,
    pub(super) greeting: Greeting,
    pub(super) ros_domain: Option<u32>,
    pub(super) directory: Directory,
    /// Locked while the file is written.
    pub(super) journal: Mutex<Journal>,
    /// As the journal has them, for the node's thread to read without waiting for that.
    pub(super) attributes: Lock<Arc<Attributes>>,
    pub(super) files: FileEvents,
    pub(super) epoll: OwnedFd,
    /// Wakes the node's thread.
    pub(super) event: Event,
    pub(super) thread: OnceLock<ThreadId>,
    pub(super) timers: Lock<Timers>,
    /// Nodes whose packets could not be used.
    pub(super) refused: Refusals,
    spare_buffer: Lock<wire::PacketBuffer>,
}

#[derive(Default)]
struct Connections {
    by_token: HashMap<u64, Arc<Served>>,
    /// The token of a connection to each node that we know to have one with.
    routes: HashMap<u64, u64>,
    /// The ends of the node's connection with itself.
    loopback: Vec<u64>,
    /// How many there have ever been.
    count: u64,
}

pub(super) struct Served {
    connection: Arc<Connection>,
    /// Locked while its packets are handled, which keeps them in order.
    handling: Mutex<()>,
    pub(super) postponed: Lock<Postponed>,
}

/// What the node's thread has to do later.
#[derive(Clone, Copy, Default)]
pub(super) struct Timers {
    pub(super) retry_at: Option<Instant>,
    pub(super) repair_at: Option<Instant>,
    /// Whether the next retry is for more than sends that have failed.
    must_serve_all: bool,
    /// Whether the next repair must list every topic again.
    pub(super) must_relink: bool,
    /// Whether endpoints have been told of the present shortage.
    is_short: bool,
}

impl Router {
    pub(super) fn new(
        greeting: Greeting,
        ros_domain: Option<u32>,
        directory: Directory,
    ) -> Result<Self> {
        let router = Self {
            connections: Lock::default(),
            endpoints: Lock::default(),
            listener: Mutex::default(),
            journal: Mutex::new(Journal::new(directory.clone(), &greeting, ros_domain)),
            attributes: Lock::default(),
            files: FileEvents::new(directory.path.clone()),
            greeting,
            ros_domain,
            directory,
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).during("create an epoll instance")?,
            event: Event::new()?,
            thread: OnceLock::new(),
            timers: Lock::default(),
            refused: Refusals::default(),
            spare_buffer: Lock::default(),
        };
        router.poll_for(&router.event, EVENT, EventFlags::IN).during("poll an eventfd")?;
        if let Some(fd) = router.files.inotify.fd() {
            let flags = EventFlags::IN | EventFlags::ONESHOT;
            router.poll_for(fd, INOTIFY, flags).during("poll inotify")?;
        }
        Ok(router)
    }

    /// Passes on what has happened in the directory, and returns whether any of it was for watchers.
    pub(super) fn read_file_events(&self) -> bool {
        let seen = self.files.read();
        if seen.own_files {
            self.repair_in(SETTLE);
        }
        seen.other_nodes
    }

    /// For the node's thread, which inotify wakes only once for each call of this.
    pub(super) fn await_file_events(&self) {
        if let Some(fd) = self.files.inotify.fd() {
            let flags = EventFlags::IN | EventFlags::ONESHOT;
            // Changing a watch that exists cannot fail.
            let _ = epoll::modify(&self.epoll, fd, EventData::new_u64(INOTIFY), flags);
        }
    }

    /// Edge-triggered, so that what cannot be taken just now does not keep the thread busy.
    pub(super) fn poll_for(&self, fd: impl AsFd, key: u64, flags: EventFlags) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, fd, EventData::new_u64(key), flags | EventFlags::ET)?)
    }

    pub(crate) fn endpoint(&self, id: u64) -> Option<Arc<Endpoint>> {
        self.endpoints.lock().get(&id).cloned()
    }

    pub(super) fn all_endpoints(&self) -> Vec<Arc<Endpoint>> {
        self.endpoints.lock().values().cloned().collect()
    }

    pub(crate) fn all_connections(&self) -> Vec<Arc<Connection>> {
        self.connections.lock().by_token.values().map(|it| it.connection.clone()).collect()
    }

    fn add_connection(&self, socket: Socket) -> io::Result<Arc<Connection>> {
        let mut connections = self.connections.lock();
        connections.count += 1;
        let token = INOTIFY + connections.count;
        drop(connections);
        let socket = Arc::new(socket);
        let connection =
            Arc::new(Connection::new(token, socket.clone(), &self.greeting, self.event.clone()));
        let capabilities =
            Frame::Capabilities { features: Features::ALL, ros_domain: self.ros_domain };
        connection.queue(&capabilities, []);
        // Listed before it is polled, since an event for an unknown token would be lost.
        let served = Arc::new(Served {
            connection: connection.clone(),
            handling: <_>::default(),
            postponed: <_>::default(),
        });
        self.connections.lock().by_token.insert(token, served);
        if let Err(error) = self.poll_for(&socket, token, EventFlags::IN | EventFlags::OUT) {
            self.hang_up(&connection);
            return Err(error);
        }
        connection.flush();
        Ok(connection)
    }

    /// A connection to a node, made if there is none. A node whose backlog is full may only be
    /// busy, and has until the deadline to make room.
    pub(super) fn route(&self, node: u64, deadline: Deadline) -> io::Result<Arc<Connection>> {
        let connections = self.connections.lock();
        let known = connections.routes.get(&node).and_then(|token| connections.by_token.get(token));
        if let Some(known) = known {
            return Ok(known.connection.clone());
        }
        drop(connections);
        let connection = if node == self.greeting.node {
            let (near, far) = Socket::pair()?;
            let (near, far) = (self.add_connection(near)?, self.add_connection(far)?);
            self.connections.lock().loopback.extend([far.token, near.token]);
            near
        } else {
            self.add_connection(self.directory.connect_by(node, deadline)?)?
        };
        self.add_route(node, &connection);
        Ok(connection)
    }

    /// Two threads, or two nodes, may connect at once. Then both connections stay, and one is used.
    pub(super) fn add_route(&self, node: u64, connection: &Connection) {
        let mut connections = self.connections.lock();
        if connections.by_token.contains_key(&connection.token) {
            connections.routes.entry(node).or_insert(connection.token);
        }
    }

    /// Sends what fits, and returns whether that was all.
    pub(super) fn flush(&self) -> bool {
        let mut unflushed = self.all_connections();
        unflushed.retain(|connection| !connection.is_flushed());
        unflushed.iter().for_each(|connection| connection.flush());
        unflushed.iter().all(|connection| connection.is_flushed())
    }

    pub(crate) fn accept(&self) {
        let listener = lock(&self.listener).clone();
        if let Some(listener) = listener {
            self.accept_from(&listener);
        }
    }

    pub(super) fn accept_from(&self, listener: &Socket) {
        while let Some(next) = listener.accept().transpose() {
            match next.and_then(|socket| self.add_connection(socket)) {
                // At once: after a long stop the backlog is mostly of peers that are gone. Accepted
                // all together, they could take the descriptors that reading to their ends needs.
                Ok(connection) => self.serve(connection.token),
                Err(error) => {
                    let errno = Errno::from_io_error(&error).unwrap_or(Errno::IO);
                    return self.report_shortage("accept a connection", errno);
                }
            }
        }
    }

    pub(crate) fn serve_all(&self) {
        self.accept();
        self.all_connections().iter().for_each(|connection| self.serve(connection.token));
    }

    /// Handles what the node has sent itself, so that links within it stand when `build` returns.
    pub(super) fn serve_self(&self) {
        let tokens = self.connections.lock().loopback.clone();
        tokens.into_iter().for_each(|token| self.serve(token));
    }

    /// Serves the connections that another thread has read from, or has failed to send on.
    pub(super) fn serve_handed_over(&self) {
        let mut is_congested = false;
        for connection in self.all_connections() {
            // Descriptors in flight count for the whole user. While one connection cannot send any,
            // trying hundreds more would only take the time in which peers could receive some.
            let may_send = connection
                .failure()
                .is_some_and(|(errno, _)| errno != Errno::TOOMANYREFS || !is_congested);
            if may_send || !connection.incoming.is_empty() {
                self.serve(connection.token);
                is_congested |= matches!(connection.failure(), Some((Errno::TOOMANYREFS, _)));
            }
        }
    }

    pub(super) fn served(&self, token: u64) -> Option<Arc<Served>> {
        self.connections.lock().by_token.get(&token).cloned()
    }

    /// Sends what waits on a connection, and handles what has arrived.
    pub(super) fn serve(&self, token: u64) {
        let Some(served) = self.served(token) else { return };
        let (connection, _handling) = (&served.connection, lock(&served.handling));
        connection.flush();
        match connection.failure() {
            None => {}
            Some((Errno::TOOMANYREFS, lasted)) if lasted < CONGESTION => {
                self.set_timer(|timers| &mut timers.retry_at, RETRY);
            }
            Some((errno @ Errno::TOOMANYREFS, _)) => self.report_shortage(
                "pass descriptors while so many wait for stopped processes",
                errno,
            ),
            Some((errno, _)) => self.report_shortage("send to a peer", errno),
        }
        let mut buffer = mem::take(&mut *self.spare_buffer.lock());
        match buffer.get() {
            Ok(buffer) => self.read(connection, buffer),
            Err(errno) => self.report_shortage("receive from a peer", errno),
        }
        mem::swap(&mut buffer, &mut self.spare_buffer.lock());
        self.link_postponed(connection, &served.postponed);
    }

    fn read(&self, connection: &Arc<Connection>, buffer: &mut [u8]) {
        for _ in 0..MOST_PACKETS {
            let progress = connection.read(buffer);
            while let Some(incoming) = connection.incoming.pop() {
                self.handle(connection, *incoming);
            }
            match progress {
                Progress::Read | Progress::Busy => {}
                Progress::Drained => return,
                Progress::Failed(errno) => {
                    return self.report_shortage("receive from a peer", errno);
                }
            }
        }
        self.retry_soon();
    }

    /// The peer is dead, or has let go of everything: release its holds and end its links.
    pub(super) fn hang_up(&self, connection: &Connection) {
        if let Some(socket) = connection.socket() {
            let _ = epoll::delete(&self.epoll, &socket);
        }
        // First, so that no other thread makes a link over it after those below have ended.
        connection.close();
        let mut connections = self.connections.lock();
        let removed = connections.by_token.remove(&connection.token);
        connections.routes.retain(|_, token| *token != connection.token);
        drop(connections);
        drop(removed);
        for endpoint in self.all_endpoints() {
            if let Some(sender) = &endpoint.sender {
                sender.unlink(connection, None);
            }
            if let Some(links) = &endpoint.links {
                links.close(connection, None);
            }
        }
    }

    /// Lists a refusal and logs it, unless it is listed already. Returns whether it was new.
    pub(super) fn refuse(&self, list: &Refusals, node: &str, reason: impl ToString) -> bool {
        let Some(Refusal { node, reason }) = list.add(node, reason) else { return false };
        log_later(move || tracing::warn!(peer = ?node, ?reason, "refused a peer"));
        true
    }

    /// Nothing is lost, since all stays queued in the kernel or an outbox. But the user must know.
    fn report_shortage(&self, action: &'static str, errno: Errno) {
        self.retry_soon();
        if mem::replace(&mut self.timers.lock().is_short, true) {
            return;
        }
        let error = || Error::Os { action, error: errno.into() };
        for endpoint in self.all_endpoints() {
            self.refuse(&endpoint.counters.refused, "", error());
            if let Some(links) = &endpoint.links {
                links.decline(None, Some(error()));
            }
        }
    }

    /// Tries again all that a shortage stopped.
    pub(super) fn retry(&self) {
        let mut timers = self.timers.lock();
        timers.retry_at = None;
        let must_serve_all = mem::take(&mut timers.must_serve_all);
        drop(timers);
        if must_serve_all {
            self.serve_all()
        } else {
            self.serve_handed_over()
        }
        let mut timers = self.timers.lock();
        timers.is_short &= timers.retry_at.is_some();
    }

    pub(super) fn retry_soon(&self) {
        self.timers.lock().must_serve_all = true;
        self.set_timer(|timers| &mut timers.retry_at, RETRY);
    }

    pub(super) fn relink_later(&self) {
        self.timers.lock().must_relink = true;
        self.repair_in(RELINK);
    }

    pub(super) fn repair_in(&self, delay: Duration) {
        self.set_timer(|timers| &mut timers.repair_at, delay);
    }

    /// Sets a timer, unless it is set for an earlier time.
    fn set_timer(&self, timer: impl Fn(&mut Timers) -> &mut Option<Instant>, delay: Duration) {
        let time = Instant::now() + delay;
        let mut timers = self.timers.lock();
        if timer(&mut timers).is_none_or(|planned| time < planned) {
            *timer(&mut timers) = Some(time);
            drop(timers);
            // The node's thread looks at its timers before it sleeps.
            if self.thread.get() != Some(&thread::current().id()) {
                self.event.notify();
            }
        }
    }
}
