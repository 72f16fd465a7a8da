//! What a subscription knows of its publishers: who they are, and whether they are alive.

use std::{
    collections::HashMap,
    os::fd::{AsFd, AsRawFd, RawFd},
    time::Duration,
};

use hazcat::{__internal::marks::ORIGIN, LinkChange, LinkEvent, LinkEvents};

use crate::{
    error::warn,
    events::{Events, Kind},
    graph::keys::{self, Gid},
    qos::Qos,
};

pub(super) struct Peers {
    node: hazcat::Node,
    pub(super) links: LinkEvents,
    /// Those that have ended stay until their last messages have been read.
    all: HashMap<u64, Peer>,
    has_ended_peers: bool,
    /// Whether the user wants to hear of liveliness, without which no assertion is read.
    pub(super) follows_liveliness: bool,
}

pub(super) struct Peer {
    pub(super) gid: Gid,
    pub(super) qos: Qos,
    /// Its id or, if it mirrors a publisher on another machine, that one's.
    origin: u64,
    has_ended: bool,
    life: Life,
    assertions: Option<hazcat::Subscriber<u8>>,
}

#[derive(Clone, Copy)]
enum Life {
    /// It is in neither count: it has ended, or has not yet asserted that it is alive.
    Uncounted,
    /// Until this time, or for as long as it is linked.
    Alive(Option<Duration>),
    NotAlive,
}

impl Peer {
    fn set_life(&mut self, life: Life, events: &mut Events) {
        let counts =
            |life| [matches!(life, Life::Alive(_)), matches!(life, Life::NotAlive)].map(i64::from);
        let (old, new) = (counts(self.life), counts(life));
        events.change(Kind::Liveliness, new[0] - old[0], new[1] - old[1]);
        self.life = life;
    }

    fn expire(&mut self, time: Duration, events: &mut Events) {
        if matches!(self.life, Life::Alive(Some(end)) if end <= time) {
            self.set_life(Life::NotAlive, events);
        }
    }
}

impl Peers {
    pub(super) fn new(node: hazcat::Node, links: LinkEvents) -> Self {
        Self { node, links, all: HashMap::new(), has_ended_peers: false, follows_liveliness: false }
    }

    pub(super) fn read_links(&mut self, events: &mut Events) {
        while let Ok(Some(LinkEvent { peer: id, change, .. })) = self.links.try_recv() {
            match change {
                LinkChange::Made { attributes, .. } => {
                    let (gid, qos) = (Gid::of(id, &attributes), Qos::of_peer(&attributes));
                    let mut peer = Peer {
                        gid,
                        qos,
                        origin: attributes.get(ORIGIN).and_then(|it| it.parse().ok()).unwrap_or(id),
                        has_ended: false,
                        life: Life::Uncounted,
                        assertions: None,
                    };
                    events.change(Kind::Matched, 1, 1);
                    if !qos.must_assert() {
                        peer.set_life(Life::Alive(None), events);
                    }
                    self.all.insert(id, peer);
                }
                LinkChange::Ended => {
                    let Some(peer) = self.all.get_mut(&id) else { continue };
                    events.change(Kind::Matched, 0, -1);
                    peer.set_life(Life::Uncounted, events);
                    (peer.has_ended, peer.assertions, self.has_ended_peers) = (true, None, true);
                }
                LinkChange::Refused { cause, .. } => events.refuse(&cause),
                _ => {}
            }
        }
    }

    /// The publisher of a message. Its link was told of before the message could be received.
    pub(super) fn of_message(&mut self, publisher: u64, events: &mut Events) -> Option<&Peer> {
        if !self.all.contains_key(&publisher) {
            self.read_links(events);
        }
        self.all.get(&publisher)
    }

    /// For when every message that had come has been read.
    pub(super) fn forget_ended(&mut self) {
        if std::mem::take(&mut self.has_ended_peers) {
            self.all.retain(|_, peer| !peer.has_ended);
        }
    }

    pub(super) fn check_liveliness(&mut self, now: Duration, events: &mut Events) {
        let follows = self.follows_liveliness;
        for peer in
            self.all.values_mut().filter(|it| follows && it.qos.must_assert() && !it.has_ended)
        {
            if peer.assertions.is_none() {
                let builder = self
                    .node
                    .subscriber(&keys::liveliness_topic(peer.origin))
                    .link_timeout(Duration::ZERO);
                peer.assertions = builder.build().inspect_err(|error| warn(error)).ok();
            }
            while let Some(Ok(Some(assertion))) =
                peer.assertions.as_mut().map(hazcat::Subscriber::try_recv)
            {
                let time = assertion.header().published();
                peer.set_life(Life::Alive(Some(time + peer.qos.lease)), events);
            }
            peer.expire(now, events);
        }
    }

    /// As [`Source::watch`](crate::wait::Source::watch).
    pub(super) fn watch(&self, fds: &mut Vec<RawFd>) -> Option<Duration> {
        fds.push(self.links.as_fd().as_raw_fd());
        let followed = self.all.values().take_while(|_| self.follows_liveliness);
        fds.extend(
            followed.clone().filter_map(|peer| Some(peer.assertions.as_ref()?.as_fd().as_raw_fd())),
        );
        followed.filter_map(|peer| if let Life::Alive(end) = peer.life { end } else { None }).min()
    }
}
