//! The links over which the subscribers of one domain read each other's copies.

use std::collections::VecDeque;

use crate::{Kind, limits, recv::LinkReader};

/// How many ended subscribers' pools are kept for the copies that are still in them.
const MOST_ENDED: usize = 4;

/// A link from each subscriber in the domain, this one included.
pub(super) struct Peers<T: Kind + ?Sized> {
    peers: Vec<Peer<T>>,
    /// The identities of the latest subscribers whose links have ended.
    ended: VecDeque<u64>,
}

struct Peer<T: Kind + ?Sized> {
    reader: LinkReader<T>,
    /// Copies taken since it ended.
    outlived: usize,
}

impl<T: Kind + ?Sized> Peers<T> {
    pub(super) fn new() -> Self {
        Self { peers: Vec::new(), ended: VecDeque::new() }
    }

    pub(super) fn add(&mut self, reader: LinkReader<T>) {
        self.peers.push(Peer { reader, outlived: 0 });
    }

    pub(super) fn readers(&self) -> impl Iterator<Item = &LinkReader<T>> {
        self.peers.iter().map(|peer| &peer.reader)
    }

    pub(super) fn reader(&mut self, subscriber: u64) -> Option<&mut LinkReader<T>> {
        self.peers.iter_mut().map(|peer| &mut peer.reader).rfind(|it| it.sender() == subscriber)
    }

    /// Whether a subscriber is alive, unless it has not been heard of.
    pub(super) fn is_alive(&self, subscriber: u64) -> Option<bool> {
        let is_linked = self.readers().any(|it| it.sender() == subscriber && !it.is_closed);
        (is_linked || self.ended.contains(&subscriber)).then_some(is_linked)
    }

    /// Catches up with the node's thread.
    pub(super) fn refresh(&mut self) {
        for Peer { reader, .. } in self.peers.iter_mut().filter(|peer| !peer.reader.is_closed) {
            reader.refresh();
            if reader.is_closed {
                self.ended.truncate(limits::DEVICE_SUBSCRIBERS - 1);
                self.ended.push_front(reader.sender());
            }
        }
        let excess = self.readers().filter(|it| it.is_closed).count().saturating_sub(MOST_ENDED);
        self.peers.extract_if(.., |peer| peer.reader.is_closed).take(excess).for_each(drop);
    }

    /// A copy has been taken. An ended subscriber was at most a queue's depth ahead for each
    /// publisher, so after some such it has no more to give.
    pub(super) fn count_copy(&mut self, depth: usize) {
        self.peers.retain_mut(|peer| {
            peer.outlived += usize::from(peer.reader.is_closed);
            peer.outlived <= 2 * depth
        });
    }

    pub(super) fn drop_ended(&mut self) {
        self.peers.retain(|peer| !peer.reader.is_closed);
    }
}
