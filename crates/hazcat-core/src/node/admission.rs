//! Whether an endpoint may join its topic: its version and type must agree with the others', and
//! the topic must have room. Only endpoints that share a ROS domain with it count.

use std::time::Duration;

use super::{Endpoint, listing::Listing, refusal::tell_of_mismatch, router::Router};
use crate::{
    Error, Result, limits,
    os::event::Deadline,
    wire::{self, Registration},
};

impl Router {
    /// An endpoint that will be refused must not register, or it would get others refused
    /// meanwhile. One that is like another on the topic brings no new version, type or domain, so
    /// most of a crowd need not list the whole topic twice.
    pub(super) fn check_before_registering(&self, endpoint: &Endpoint) -> Result<()> {
        let ours = Listing::of(&endpoint.registration);
        let is_usual = endpoint.most_publishers == limits::ENDPOINTS
            && (endpoint.coexists || !endpoint.registration.has_schema());
        let is_like = |peer: &Listing| is_usual && ours.is_like(peer);
        let mut peers = self.directory.list_until(&endpoint.registration.topic, is_like)?;
        if peers.last().is_some_and(is_like) {
            return Ok(());
        }
        peers.push(ours);
        self.admit(endpoint, &peers)
    }

    /// `peers` are the endpoints on its topic, itself among them.
    pub(super) fn admit(&self, endpoint: &Endpoint, peers: &[Listing]) -> Result<()> {
        self.check_conflicts(endpoint, peers)?;
        check_limits(endpoint, peers.iter()).or_else(|_| {
            self.directory.sweep();
            let counts = |peer: &&Listing| {
                !self.directory.is_dead(peer.node)
                    && !self.is_elsewhere(&endpoint.registration.topic, peer)
            };
            check_limits(endpoint, peers.iter().filter(counts))
        })
    }

    /// Whether an endpoint is known to be in another ROS domain.
    fn is_elsewhere(&self, topic: &str, peer: &Listing) -> bool {
        self.ros_domain.is_some()
            && matches!(self.directory.read(topic, peer), Ok(Some(it)) if !it.meets(self.ros_domain))
    }

    /// Refuses a topic on which a living endpoint has another version or type, and tells it why.
    fn check_conflicts(&self, endpoint: &Endpoint, peers: &[Listing]) -> Result<()> {
        let ours = &*endpoint.registration;
        let (listing, now) = (Listing::of(ours), Deadline::after(Duration::ZERO));
        let (mut first, mut found_dead) = (None, false);
        // A name in the directory does not tell a schema, so those have to be read.
        let has_other_schema = |peer: &Listing| {
            ours.has_schema()
                && peer.message_type != 0
                && matches!(self.directory.read(&ours.topic, peer), Ok(Some(it)) if ours.check_type(&it).is_err())
        };
        let conflicts = |peer: &&Listing| match endpoint.coexists {
            true => peer.version != wire::VERSION,
            false => listing.conflicts_with(peer) || has_other_schema(peer),
        };
        for peer in peers.iter().filter(conflicts) {
            if self.directory.is_dead(peer.node) {
                found_dead = true;
            } else if peer.version != wire::VERSION {
                // Our greeting is what tells it.
                let _ = self.route(peer.node, now);
                first.get_or_insert(Error::Version { ours: wire::VERSION, theirs: peer.version });
            } else if let Ok(Some(theirs)) = self.directory.read(&ours.topic, peer)
                && theirs.meets(self.ros_domain)
            {
                let Err(error) = ours.check_type(&theirs) else { continue };
                if let Ok(to) = self.route(peer.node, now) {
                    tell_of_mismatch(ours, &theirs, &to);
                }
                first.get_or_insert(error);
            }
        }
        if found_dead {
            self.directory.sweep();
        }
        self.serve_self();
        first.map_or(Ok(()), Err)
    }

    /// The living subscribers of a topic that this node can meet.
    pub(crate) fn subscribers(&self, topic: &str) -> Result<Vec<Registration>> {
        let mut found = Vec::new();
        for peer in self.directory.list(topic)? {
            if peer.version == wire::VERSION
                && !peer.publishes
                && !self.directory.is_dead(peer.node)
            {
                match self.directory.read(topic, &peer) {
                    Ok(theirs) => found.extend(theirs.filter(|it| it.meets(self.ros_domain))),
                    Err(Error::Invalid { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(found)
    }
}

fn check_limits<'a>(endpoint: &Endpoint, peers: impl Iterator<Item = &'a Listing>) -> Result<()> {
    let ours = Listing::of(&endpoint.registration);
    let (mut domains, mut publishers, mut on_device) = (Vec::new(), 0, 0);
    for peer in peers {
        domains.push(peer.domain);
        publishers += usize::from(peer.publishes);
        on_device += usize::from(ours.uploads && peer.uploads && peer.domain == ours.domain);
    }
    let endpoints = domains.len();
    domains.sort_unstable();
    domains.dedup();
    if endpoint.most_publishers < limits::ENDPOINTS {
        limits::check("the clients of a service", publishers, 0, endpoint.most_publishers)?;
    }
    limits::check("the endpoints of a topic", endpoints, 0, limits::ENDPOINTS)?;
    let what = "the subscribers of a topic on one device";
    limits::check(what, on_device, 0, limits::DEVICE_SUBSCRIBERS)?;
    limits::check("the domains of a topic", domains.len(), 0, limits::DOMAINS)
}
