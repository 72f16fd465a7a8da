//! How endpoints find each other: each registers, and then lists its topic. Of two that start
//! together, at least one sees the other, and either can set up their link.

use std::{fs, io::ErrorKind, time::Duration};

use rustix::event::epoll::EventFlags;

use super::{
    PEER_TIMEOUT,
    listing::Listing,
    router::{Endpoint, LISTENER, Router},
};
use crate::{
    Error, Result,
    counters::Refusals,
    error::During,
    limits,
    os::{event::Deadline, socket::nobody_there},
    wire::{self, Frame},
};

/// How often a node without inotify looks for its files.
const PATROL: Duration = Duration::from_secs(1);

impl Router {
    /// Opens the node's socket, or a new one if its name was removed.
    pub(crate) fn listen(&mut self) -> Result<()> {
        let socket = self.directory.listen(self.greeting.node)?;
        self.poll_for(&socket, LISTENER, EventFlags::IN).during("poll a socket")?;
        self.accept();
        self.listener = Some(socket);
        self.watch.directory(&self.directory.path);
        self.watch.file(&self.directory.socket_path(self.greeting.node));
        self.patrol();
        Ok(())
    }

    /// Closes the socket. Connections stay, for the loans that outlive the node.
    pub(crate) fn withdraw(&mut self) {
        if self.listener.take().is_some() {
            let _ = fs::remove_file(self.directory.socket_path(self.greeting.node));
            if self.directory.has_leftovers() {
                self.directory.sweep();
            }
        }
    }

    /// Adds an endpoint. Even after an error it must be removed with `leave`.
    pub(crate) fn join(&mut self, endpoint: &Endpoint) -> Result<()> {
        self.endpoints.insert(endpoint.registration.id, endpoint.clone());
        // Without its socket, others would sweep the registration away as a dead node's.
        if !self.directory.socket_path(self.greeting.node).exists() {
            self.repair_in(Duration::ZERO);
            self.must_relink = true;
            self.listen()?;
        }
        self.vet(endpoint)?;
        self.register(endpoint)?;
        let peers = self.peers(endpoint)?;
        self.admit(endpoint, &peers)?;
        self.meet(endpoint, &peers, Deadline::after(PEER_TIMEOUT))?;
        self.serve_self();
        Ok(())
    }

    pub(crate) fn leave(&mut self, endpoint: &Endpoint) {
        self.directory.unregister(&endpoint.registration);
        self.endpoints.remove(&endpoint.registration.id);
    }

    fn register(&mut self, Endpoint { registration, .. }: &Endpoint) -> Result<()> {
        self.directory.register(registration)?;
        self.watch.file(&self.directory.endpoint_path(registration));
        self.patrol();
        Ok(())
    }

    /// The endpoints on the same topic, this one among them.
    fn peers(&self, endpoint: &Endpoint) -> Result<Vec<Listing>> {
        self.directory.list(&endpoint.registration.topic)
    }

    /// Checks an endpoint before it registers, lest a version, type or domain that will be refused
    /// gets others refused meanwhile. One that is like another on the topic brings none, which
    /// spares most of a crowd the listing.
    fn vet(&mut self, endpoint: &Endpoint) -> Result<()> {
        let ours = Listing::of(&endpoint.registration);
        let is_like = |peer: &Listing| ours.is_like(peer);
        let mut peers = self.directory.list_until(&endpoint.registration.topic, is_like)?;
        if peers.last().is_some_and(is_like) {
            return Ok(());
        }
        peers.push(ours);
        self.admit(endpoint, &peers)
    }

    fn admit(&mut self, endpoint: &Endpoint, peers: &[Listing]) -> Result<()> {
        self.check_conflicts(endpoint, peers)?;
        self.check_limits(peers)
    }

    /// Refuses a topic on which a living endpoint has another version or type, and tells it why.
    fn check_conflicts(&mut self, endpoint: &Endpoint, peers: &[Listing]) -> Result<()> {
        let ours = Listing::of(&endpoint.registration);
        let (mut first, mut found_dead) = (None, false);
        for peer in peers.iter().filter(|peer| conflict(&ours, peer)) {
            if self.directory.is_dead(peer.node) {
                found_dead = true;
                continue;
            }
            if peer.version != wire::VERSION {
                // Our greeting is what tells it.
                let _ = self.route(peer.node);
                first.get_or_insert(Error::Version { ours: wire::VERSION, theirs: peer.version });
                continue;
            }
            let Ok(Some(theirs)) = self.directory.read(&endpoint.registration.topic, peer) else {
                continue;
            };
            if let (Err(error), Ok(to)) =
                (theirs.check_type(&endpoint.registration), self.route(peer.node))
            {
                to.send(
                    &Frame::Refused { endpoint: theirs.id, reason: Refusals::shorten(error) },
                    [],
                );
            }
            first = first.or(endpoint.registration.check_type(&theirs).err());
        }
        if found_dead {
            self.directory.sweep();
        }
        self.serve_self();
        first.map_or(Ok(()), Err)
    }

    fn check_limits(&self, peers: &[Listing]) -> Result<()> {
        let check = |peers: &[Listing]| {
            let mut domains: Vec<_> = peers.iter().map(|peer| peer.domain).collect();
            domains.sort_unstable();
            domains.dedup();
            limits::check("the endpoints of a topic", peers.len(), 0, limits::ENDPOINTS)?;
            limits::check("the domains of a topic", domains.len(), 0, limits::DOMAINS)
        };
        check(peers).or_else(|_| {
            self.directory.sweep();
            let living = peers.iter().filter(|peer| !self.directory.is_dead(peer.node));
            check(&living.cloned().collect::<Vec<_>>())
        })
    }

    /// Makes the links that this endpoint readers, and asks for those that feed it. Links that stand
    /// already are left as they are.
    fn meet(&mut self, endpoint: &Endpoint, peers: &[Listing], patience: Deadline) -> Result<()> {
        let Endpoint { registration, counters, sender, incoming } = endpoint;
        let ours = Listing::of(registration);
        let mut found_dead = false;
        for peer in peers.iter().filter(|peer| !conflict(&ours, peer)) {
            let sender = sender.as_ref().filter(|_| ours.feeds(peer));
            let incoming = incoming.as_ref().filter(|_| peer.feeds(&ours));
            if sender.is_none() && incoming.is_none() {
                continue;
            }
            let connection = match self.route_by(peer.node, patience) {
                Err(error) if nobody_there(&error) => {
                    found_dead = true;
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let reason = "it is stopped, and its backlog of 64 new peers is full; \
                        it will be linked when it runs again";
                    counters.refused.note(&format!("{:016x}", peer.node), reason);
                    self.relink_later();
                    continue;
                }
                other => {
                    other.map_err(|error| self.directory.failure("connect to a node", error))?
                }
            };
            if let Some(sender) = sender {
                let receiver = self.directory.read(&registration.topic, peer);
                let receiver = receiver
                    .map(|receiver| receiver.filter(|receiver| registration.serves(receiver)));
                match receiver.and_then(|receiver| {
                    receiver.map_or(Ok(()), |receiver| sender.link(&connection, &receiver))
                }) {
                    Err(error @ (Error::Os { .. } | Error::Directory { .. })) => return Err(error),
                    // What is wrong with one peer is no reason to fail this endpoint.
                    Err(error) => _ = counters.refused.note(&format!("{:016x}", peer.node), error),
                    Ok(()) => {}
                }
            }
            if incoming.is_some_and(|incoming| incoming.expect(peer.endpoint, &connection)) {
                let receiver = Box::new((**registration).clone());
                connection.send(&Frame::Subscribe { sender: peer.endpoint, receiver }, []);
            }
        }
        if found_dead {
            self.directory.sweep();
        }
        Ok(())
    }

    /// Puts back whatever was removed from the directory, and meets those who came meanwhile.
    pub(crate) fn repair(&mut self) {
        self.repair_at = None;
        if self.listener.is_none() {
            return;
        }
        let mut relink = std::mem::take(&mut self.must_relink);
        if !self.directory.socket_path(self.greeting.node).exists() {
            relink = true;
            if let Err(error) = self.listen() {
                for endpoint in self.endpoints.values() {
                    endpoint.counters.refused.note("", &error);
                }
                return self.relink_later();
            }
        }
        for endpoint in self.endpoints.values().cloned().collect::<Vec<_>>() {
            let missing = !self.directory.endpoint_path(&endpoint.registration).exists();
            let registered = if missing { self.register(&endpoint) } else { Ok(()) };
            if missing || relink {
                let peers = registered.and_then(|()| self.peers(&endpoint));
                if let Err(error) = peers
                    .and_then(|peers| self.meet(&endpoint, &peers, Deadline::after(Duration::ZERO)))
                {
                    endpoint.counters.refused.note("", error);
                    self.relink_later();
                }
            }
        }
        self.patrol();
    }

    fn patrol(&mut self) {
        if !self.watch.is_complete {
            self.repair_in(PATROL);
        }
    }
}

fn conflict(ours: &Listing, theirs: &Listing) -> bool {
    let types = [ours.message_type, theirs.message_type];
    ours.version != theirs.version || (types[0] != types[1] && !types.contains(&0))
}
