//! A node's connections and endpoints, and what it does with each frame that arrives.

use std::{
    collections::HashMap,
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::{
    event::epoll::{self, EventData, EventFlags},
    io::Errno,
};

use super::{directory::Directory, inotify::Inotify};
use crate::{
    EndpointStatus, Error, Result,
    counters::{Counters, Refusals},
    error::During,
    os::{
        event::{Deadline, Event},
        socket::{Received, Socket},
    },
    recv::Links,
    send::Sender,
    wire::{self, Connection, Frame, Greeting, LinkId, Registration},
};

/// The keys of epoll's events. Connections have those above, and never the same twice.
pub(crate) const BELL: u64 = 0;
pub(crate) const LISTENER: u64 = 1;
pub(crate) const WATCH: u64 = 2;

/// When to try again after running short of descriptors or memory, for which there is no event.
const RETRY: Duration = Duration::from_millis(20);
/// When too many descriptors in flight are no longer a crowd that is starting, but a stopped peer.
const CONGESTION: Duration = Duration::from_secs(5);
/// When to try again for a link that could not be made.
pub(crate) const RELINK: Duration = Duration::from_millis(500);

/// One of the node's own endpoints. A subscriber that uploads has both a sender and an incoming.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) registration: Arc<Registration>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) sender: Option<Arc<Sender>>,
    pub(crate) incoming: Option<Arc<Links>>,
}

impl Endpoint {
    pub(crate) fn status(&self) -> EndpointStatus {
        let holds = self.incoming.as_ref().map_or(0, |incoming| incoming.holds());
        self.registration.status(&self.counters, holds)
    }
}

struct Line {
    connection: Arc<Connection>,
    peer: Stage,
}

#[derive(Clone)]
enum Stage {
    Ungreeted,
    Greeted(Arc<str>),
    /// Nothing that it sends is understood. It is kept open all the same, as it may carry holds.
    Refused,
}

pub(crate) struct Router {
    // Declared first, so that peers hear of our end before the slow closing of `watch`.
    lines: HashMap<u64, Line>,
    /// A connection to each node that we know to have one with.
    routes: HashMap<u64, u64>,
    /// The two ends of the connection that the node has with itself.
    loopback: Vec<u64>,
    next_token: u64,
    pub(crate) greeting: Greeting,
    pub(crate) directory: Directory,
    pub(crate) listener: Option<Socket>,
    pub(crate) watch: Inotify,
    pub(crate) endpoints: HashMap<u64, Endpoint>,
    pub(crate) epoll: Arc<OwnedFd>,
    pub(crate) event: Event,
    pub(crate) retry_at: Option<Instant>,
    pub(crate) repair_at: Option<Instant>,
    /// Whether the next repair must list every topic again.
    pub(crate) must_relink: bool,
    /// Whether endpoints have been told of the present shortage.
    short: bool,
    refused: Refusals,
    buffer: Vec<u8>,
}

impl Router {
    pub(crate) fn new(greeting: Greeting, directory: Directory) -> Result<Self> {
        let epoll = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC).during("create an epoll")?);
        let board = Self {
            lines: HashMap::new(),
            routes: HashMap::new(),
            loopback: Vec::new(),
            next_token: WATCH + 1,
            greeting,
            directory,
            listener: None,
            event: Event::new()?,
            watch: Inotify::new(),
            endpoints: HashMap::new(),
            epoll,
            retry_at: None,
            repair_at: None,
            must_relink: false,
            short: false,
            refused: Refusals::default(),
            buffer: vec![0; wire::MAX_PACKET],
        };
        board.poll_for(&board.event, BELL, EventFlags::IN).during("poll an eventfd")?;
        if let Some(fd) = board.watch.fd() {
            board.poll_for(fd, WATCH, EventFlags::IN).during("poll inotify")?;
        }
        Ok(board)
    }

    /// Edge-triggered, so that what cannot be taken just now does not keep the thread busy.
    pub(crate) fn poll_for(&self, fd: impl AsFd, key: u64, flags: EventFlags) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, fd, EventData::new_u64(key), flags | EventFlags::ET)?)
    }

    fn add_line(&mut self, socket: Socket) -> io::Result<Arc<Connection>> {
        let token = self.next_token;
        self.next_token += 1;
        self.poll_for(&socket, token, EventFlags::IN | EventFlags::OUT)?;
        let connection =
            Arc::new(Connection::new(token, socket, &self.greeting, self.event.clone()));
        self.lines.insert(token, Line { connection: connection.clone(), peer: Stage::Ungreeted });
        Ok(connection)
    }

    /// A connection to a node, made if there is none.
    pub(crate) fn route(&mut self, node: u64) -> io::Result<Arc<Connection>> {
        self.route_by(node, Deadline::after(Duration::ZERO))
    }

    /// Gives a node whose backlog is full some time to make room, since it may only be busy.
    pub(crate) fn route_by(
        &mut self,
        node: u64,
        deadline: Deadline,
    ) -> io::Result<Arc<Connection>> {
        if let Some(line) = self.routes.get(&node).and_then(|token| self.lines.get(token)) {
            return Ok(line.connection.clone());
        }
        let connection = if node == self.greeting.node {
            let (near, far) = Socket::pair()?;
            let (near, far) = (self.add_line(near)?, self.add_line(far)?);
            self.loopback = vec![far.token, near.token];
            near
        } else {
            self.add_line(self.directory.connect_by(node, deadline)?)?
        };
        self.routes.insert(node, connection.token);
        Ok(connection)
    }

    /// Handles what the node has sent itself, so that links within it stand when `build` returns.
    pub(crate) fn serve_self(&mut self) {
        self.loopback.clone().into_iter().for_each(|token| self.serve(token));
    }

    pub(crate) fn is_flushed(&self) -> bool {
        self.lines.values().all(|line| line.connection.is_flushed())
    }

    pub(crate) fn accept(&mut self) {
        while let Some(next) = self.listener.as_ref().and_then(|socket| socket.accept().transpose())
        {
            match next.and_then(|socket| self.add_line(socket)) {
                // At once: after a long stop the backlog is mostly of peers that are gone. Accepted
                // all together, they could take the descriptors that reading to their ends needs.
                Ok(connection) => self.serve(connection.token),
                Err(error) => {
                    let errno = Errno::from_io_error(&error).unwrap_or(Errno::IO);
                    return self.fall_short("accept a connection", errno);
                }
            }
        }
    }

    /// Tries again all that a shortage stopped.
    pub(crate) fn retry(&mut self) {
        self.retry_at = None;
        self.serve_all();
        self.short &= self.retry_at.is_some();
    }

    pub(crate) fn serve_all(&mut self) {
        self.accept();
        let tokens: Vec<_> = self.lines.keys().copied().collect();
        tokens.into_iter().for_each(|token| self.serve(token));
    }

    pub(crate) fn retry_soon(&mut self) {
        self.retry_at.get_or_insert_with(|| Instant::now() + RETRY);
    }

    /// Like `retry_soon`, from any thread.
    fn ask_for_retry(&mut self) {
        if self.retry_at.is_none() {
            self.retry_soon();
            self.event.notify();
        }
    }

    /// Nothing is lost, since all stays queued in the kernel or an outbox. But the user must know.
    fn fall_short(&mut self, action: &'static str, errno: Errno) {
        self.ask_for_retry();
        if std::mem::replace(&mut self.short, true) {
            return;
        }
        let error = || Error::Os { action, error: errno.into() };
        for endpoint in self.endpoints.values() {
            endpoint.counters.refused.note("", error());
            endpoint.incoming.iter().for_each(|incoming| incoming.decline(None, Some(error())));
        }
    }

    /// Sends what waits on a connection, and handles what has arrived.
    pub(crate) fn serve(&mut self, token: u64) {
        let Some(connection) = self.lines.get(&token).map(|line| line.connection.clone()) else {
            return;
        };
        match connection.flush() {
            Ok(()) => {}
            Err(Errno::TOOMANYREFS) if connection.held_up() < CONGESTION => self.ask_for_retry(),
            Err(errno @ Errno::TOOMANYREFS) => {
                self.fall_short("pass descriptors while so many wait for stopped processes", errno);
            }
            Err(errno) => self.fall_short("send to a peer", errno),
        }
        // Bounded, so that a peer that never stops sending cannot keep the others waiting.
        for _ in 0..4096 {
            match connection.socket.receive(&mut self.buffer) {
                Ok(Received::Packet(len, fds)) => self.read(&connection, len, fds),
                Ok(Received::Nothing) => return,
                Ok(Received::EndOfFile) => return self.hang_up(&connection),
                Err(errno) => return self.fall_short("receive from a peer", errno),
            }
        }
        self.ask_for_retry();
    }

    /// The peer is dead, or has let go of everything: release its holds and end its links.
    fn hang_up(&mut self, connection: &Connection) {
        let _ = epoll::delete(&self.epoll, &connection.socket);
        self.lines.remove(&connection.token);
        self.routes.retain(|_, token| *token != connection.token);
        for endpoint in self.endpoints.values() {
            endpoint.sender.iter().for_each(|sender| sender.unlink(connection, None));
            endpoint.incoming.iter().for_each(|incoming| incoming.close(connection, None));
        }
    }

    fn read(&mut self, connection: &Arc<Connection>, len: usize, fds: Vec<OwnedFd>) {
        let bytes = &self.buffer[..len];
        let Some(line) = self.lines.get_mut(&connection.token) else { return };
        match line.peer.clone() {
            Stage::Ungreeted => {
                line.peer = Stage::Refused;
                match Greeting::decode(bytes).map(|peer| (peer.check_version(), peer)) {
                    Ok((Ok(()), peer)) => {
                        line.peer = Stage::Greeted(peer.name.into());
                        self.routes.entry(peer.node).or_insert(connection.token);
                    }
                    Ok((Err(error), peer)) => _ = self.refused.note(&peer.name, error),
                    Err(error) => _ = self.refused.note("", error),
                }
            }
            Stage::Greeted(name) => {
                let handled = Frame::decode(bytes).and_then(|frame| {
                    frame.map_or(Ok(()), |frame| self.handle(connection, &name, frame, fds))
                });
                if let Err(error) = handled {
                    self.refused.note(&name, error);
                }
            }
            Stage::Refused => {}
        }
    }

    fn sender(&self, id: u64) -> Option<&Arc<Sender>> {
        self.endpoints.get(&id)?.sender.as_ref()
    }

    fn incoming(&self, id: u64) -> Option<&Arc<Links>> {
        self.endpoints.get(&id)?.incoming.as_ref()
    }

    fn handle(
        &mut self,
        connection: &Arc<Connection>,
        peer: &str,
        frame: Frame,
        mut fds: Vec<OwnedFd>,
    ) -> Result<()> {
        let lacking = || Error::invalid("it sent a frame without its descriptor");
        match frame {
            Frame::Subscribe { sender, receiver } => {
                receiver.validate()?;
                let link = LinkId { sender, receiver: receiver.id };
                let Some(sender) =
                    self.sender(sender).filter(|sender| sender.owner.serves(&receiver))
                else {
                    connection.send(&Frame::Declined { link, reason: None }, []);
                    return Ok(());
                };
                if let Err(error) = sender.link(connection, &receiver) {
                    sender.counters.refused.note(peer, &error);
                    let reason = Some(Refusals::shorten(&error));
                    connection.send(&Frame::Declined { link, reason }, []);
                }
            }
            Frame::Link(offer) => {
                let link = offer.link;
                let incoming = self.incoming(link.receiver).cloned();
                let attached = incoming
                    .as_ref()
                    .map(|incoming| incoming.attach((connection, peer), *offer, fds));
                if !matches!(attached, Some(Ok(()))) {
                    connection.send(&Frame::Released(link), []);
                }
                if let Some(Err(error)) = attached {
                    self.fail_link(link, peer, error);
                }
            }
            Frame::Declined { link, reason: Some(reason) } => {
                let reason = format!("it could not link: {}", reason.escape_debug());
                self.fail_link(link, peer, Error::Peer { node: peer.into(), reason });
            }
            Frame::Declined { link, reason: None } => {
                self.incoming(link.receiver)
                    .inspect(|incoming| incoming.decline(Some(link.sender), None));
            }
            Frame::Segment { link, pool, extent } => {
                if let Some(incoming) = self.incoming(link.receiver) {
                    incoming.add_segment(
                        link.sender,
                        (pool, extent),
                        fds.pop().ok_or_else(lacking)?,
                    )?;
                }
            }
            Frame::Descriptor { link, sequence } => {
                let fd = fds.pop().ok_or_else(lacking)?;
                let link =
                    self.incoming(link.receiver).and_then(|incoming| incoming.link(link.sender));
                link.inspect(|link| link.attach_descriptor(sequence, fd));
            }
            Frame::Closed(link) => {
                self.incoming(link.receiver)
                    .inspect(|incoming| incoming.close(connection, Some(link.sender)));
            }
            Frame::Lost { link, messages } => {
                self.incoming(link.receiver)
                    .inspect(|incoming| incoming.lose(link.sender, messages));
            }
            Frame::WakeEvent(link) => {
                let event = fds.pop().and_then(Event::adopt).ok_or_else(lacking)?;
                self.sender(link.sender)
                    .inspect(|sender| sender.set_wake_event(link.receiver, &event));
            }
            Frame::Released(link) => {
                self.sender(link.sender)
                    .inspect(|sender| sender.unlink(connection, Some(link.receiver)));
            }
            Frame::Refused { endpoint, reason } => {
                if let Some(endpoint) = self.endpoints.get(&endpoint) {
                    endpoint.counters.refused.note(peer, reason);
                }
            }
            // One answer at a time, or a peer that asks and never reads would fill the outbox.
            Frame::Survey if connection.is_flushed() => {
                for endpoint in self.endpoints.values() {
                    connection.send(&Frame::Endpoint(Box::new(endpoint.status())), []);
                }
                connection.send(&Frame::Surveyed(self.refused.list()), []);
            }
            Frame::Survey | Frame::Endpoint(_) | Frame::Surveyed(_) => {}
        }
        Ok(())
    }

    /// Tells the subscriber, once, that a link failed, and asks for it again later.
    fn fail_link(&mut self, link: LinkId, peer: &str, error: Error) {
        if let Some(incoming) = self.incoming(link.receiver) {
            let is_new = incoming.counters.refused.note(peer, &error);
            incoming.decline(Some(link.sender), is_new.then_some(error));
            self.relink_later();
        }
    }

    pub(crate) fn relink_later(&mut self) {
        self.must_relink = true;
        self.repair_in(RELINK);
    }

    pub(crate) fn repair_in(&mut self, delay: Duration) {
        let time = Instant::now() + delay;
        if self.repair_at.is_none_or(|planned| time < planned) {
            self.repair_at = Some(time);
            self.event.notify();
        }
    }
}

#[cfg(test)]
impl Router {
    pub(crate) fn connections(&self) -> Vec<Arc<Connection>> {
        self.lines.values().map(|line| line.connection.clone()).collect()
    }
}
