//! The copies that a subscriber has made, for as long as another may come for them.

use std::sync::{Arc, Weak};

use crate::{
    queue::{ClaimBoard, Ring},
    recv::Link,
    send::Sender,
    wire::Features,
};

#[derive(Default)]
pub(super) struct Offers {
    shared: Vec<Offered>,
    /// The positions of the copies that only this subscriber knows of.
    private: Vec<u64>,
}

/// The standing offers of one publisher's messages.
struct Offered {
    link: Weak<Link>,
    ring: Ring,
    board: ClaimBoard,
    /// Each message's position in that ring, and its copy's in ours.
    offers: Vec<(u64, u64)>,
}

impl Offers {
    /// The copy at `offer` is of the message at `position` of a link that has this claim board.
    pub(super) fn add(&mut self, link: &Arc<Link>, board: &ClaimBoard, position: u64, offer: u64) {
        match self.shared.iter_mut().find(|known| known.link.as_ptr() == Arc::as_ptr(link)) {
            Some(known) => known.offers.push((position, offer)),
            None => self.shared.push(Offered {
                link: Arc::downgrade(link),
                ring: link.ring.clone(),
                board: board.clone(),
                offers: vec![(position, offer)],
            }),
        }
    }

    pub(super) fn add_private(&mut self, offer: u64) {
        self.private.push(offer);
    }

    /// Withdraws the offers that no living subscriber will come for. Those that are pending stay.
    /// `is_alive` tells that of a subscriber, unless it has not been heard of.
    pub(super) fn withdraw_passed(
        &mut self,
        sender: &Arc<Sender>,
        is_alive: impl Fn(u64) -> Option<bool>,
    ) {
        let pending = sender.pending_offers().start;
        let mut passed = Vec::from_iter(self.private.extract_if(.., |offer| *offer < pending));
        for Offered { link, ring, board, offers } in &mut self.shared {
            // One that has not been heard of is a newcomer, as long as the publisher clears the
            // rows of those that are gone.
            let clears_rows = || {
                let link = link.upgrade().filter(|link| !link.is_closed());
                link.is_some_and(|link| link.peer.features.contains(Features::CLEARED_ROWS))
            };
            let is_there = |reader| reader != 0 && is_alive(reader).unwrap_or_else(clears_rows);
            let interests: Vec<_> = board.interests().filter(|row| is_there(row.reader)).collect();
            let head = ring.head();
            let is_unwanted = |&mut (at, offer): &mut (u64, u64)| {
                offer < pending && !interests.iter().any(|row| row.covers(at, head))
            };
            passed.extend(offers.extract_if(.., is_unwanted).map(|(_, offer)| offer));
        }
        self.shared.retain(|offered| !offered.offers.is_empty());
        if !passed.is_empty() {
            sender.withdraw(&passed);
        }
    }
}
