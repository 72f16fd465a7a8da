//! How a subscriber on a device gets a message that is in other memory.
//!
//! It takes the original, and claims the job of copying it. If it wins, it copies into its own
//! pool and offers the copy in its own ring. Either way it then waits for the claimer's offer, and
//! takes that as it would a message, so its own copies reach it as they reach its peers. If the
//! claimer leaves, dies or overruns, it claims the job anew.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    Error, Kind, Result,
    domain::Direction,
    os::event::Deadline,
    queue::{Claim, ClaimBoard, Entry, Look, Ring},
    recv::{Link, LinkReader, Links, Share, Take},
    send::Sender,
};

/// How many ended peers' pools are kept for the copies that are still in them.
const ENDED_PEERS: usize = 4;

pub(crate) struct Uploader<T: Kind + ?Sized> {
    sender: Arc<Sender>,
    patience: Duration,
    /// A link from each subscriber in the domain, this one included.
    peers: Vec<Peer<T>>,
    /// One copy at a time, since they share one engine anyway.
    waiting: Option<Waiting<T>>,
    /// How often it has begun to wait for some claimer.
    waits: u64,
    offered: Vec<Offered>,
    /// When the node's thread will next wake the subscriber to look at its patience.
    alarm: Option<Instant>,
}

struct Peer<T: Kind + ?Sized> {
    feed: LinkReader<T>,
    /// Copies taken since it ended.
    outlived: usize,
}

struct Waiting<T: Kind + ?Sized> {
    original: Share<T::Info>,
    /// Its position in its publisher's ring.
    position: u64,
    board: ClaimBoard,
    row: u8,
    claimer: Claimer,
}

enum Claimer {
    /// Nobody that can be relied on: at most one whose claim proved empty.
    Nobody(Option<Claim>),
    /// This subscriber, at this position of its ring.
    Us(u64),
    Peer(Claim, Deadline),
}

/// The standing offers of one publisher's messages.
struct Offered {
    publisher: u64,
    ring: Ring,
    board: ClaimBoard,
    /// Each message's position in that ring, and its copy's in ours.
    offers: Vec<(u64, u64)>,
}

impl<T: Kind + ?Sized> Uploader<T> {
    pub(crate) fn new(sender: Arc<Sender>, patience: Duration) -> Self {
        Self {
            sender,
            patience,
            peers: Vec::new(),
            waiting: None,
            waits: 0,
            offered: Vec::new(),
            alarm: None,
        }
    }

    pub(crate) fn add(&mut self, feed: LinkReader<T>) {
        self.peers.push(Peer { feed, outlived: 0 });
    }

    pub(crate) fn feeds(&self) -> impl Iterator<Item = &LinkReader<T>> {
        self.peers.iter().map(|peer| &peer.feed)
    }

    pub(crate) fn refresh(&mut self) {
        self.peers.iter_mut().for_each(|peer| peer.feed.refresh());
        let mut excess =
            self.feeds().filter(|feed| feed.closed).count().saturating_sub(ENDED_PEERS);
        self.peers.retain(|peer| {
            let goes = peer.feed.closed && excess > 0;
            excess -= usize::from(goes);
            !goes
        });
    }

    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    pub(crate) fn waits(&self) -> u64 {
        self.waits
    }

    /// The subscriber has caught up, so what ended peers copied is of no more use.
    pub(crate) fn rest(&mut self) {
        if self.waiting.is_none() {
            self.peers.retain(|peer| !peer.feed.closed);
            self.withdraw_passed();
        }
    }

    /// Tells the peers how far a link has been read without a copy, as past evicted messages, so
    /// that they keep none of theirs for those. No copy may be awaited.
    pub(crate) fn report_passed(link: &Link, position: u64) {
        if let Some((board, row)) = &link.row {
            board.report(*row, position, false);
        }
    }

    /// Begins to wait for a copy of a message that was just taken.
    pub(crate) fn begin(&mut self, original: Share<T::Info>, position: u64) {
        if let Some((board, row)) = original.link.row.clone() {
            board.report(row, position, true);
            let claimer = Claimer::Nobody(None);
            self.waiting = Some(Waiting { original, position, board, row, claimer });
        }
    }

    /// The copy, if it has come. After an error the message is counted as missed.
    pub(crate) fn poll(&mut self) -> Result<Option<Share<T::Info>>> {
        let Some(mut waiting) = self.waiting.take() else { return Ok(None) };
        let outcome = self.pursue(&mut waiting);
        if matches!(outcome, Ok(Take::Later | Take::NoRoom)) {
            self.waiting = Some(waiting);
            return Ok(None);
        }
        waiting.board.report(waiting.row, waiting.position + 1, false);
        let Links { counters, owner, event, .. } = &*waiting.original.link.incoming;
        // An ended peer was at most a queue's depth ahead, for each publisher.
        self.peers.retain_mut(|peer| {
            peer.outlived += usize::from(peer.feed.closed);
            peer.outlived <= 2 * owner.depth
        });
        match outcome.inspect_err(|_| counters.unreadable.add(1))? {
            Take::Got(copy, _) => Ok(Some(copy)),
            _ => {
                counters.overtaken.add(1);
                // There is a newer message to come back for.
                event.notify();
                Ok(None)
            }
        }
    }

    /// `Empty` means that the message is no longer worth a copy.
    fn pursue(&mut self, waiting: &mut Waiting<T>) -> Result<Take<T::Info>> {
        // Each turn but the last finds a claim empty. So many can only be garbage on the board.
        for _ in 0..crate::limits::ENDPOINTS {
            match waiting.claimer {
                Claimer::Nobody(broken) => {
                    self.waits += 1;
                    let (us, offer) = (self.sender.owner.id, self.sender.next_offer());
                    match waiting.board.claim(waiting.position, (waiting.row, us), offer, broken) {
                        Ok(()) => self.copy(waiting)?,
                        Err(claim) => {
                            waiting.claimer = Claimer::Peer(claim, Deadline::after(self.patience));
                        }
                    }
                }
                Claimer::Us(offer) => {
                    self.sender.hasten();
                    let us = self.sender.owner.id;
                    return match self.take_offer(us, |_| Some(offer), waiting)? {
                        Take::Empty => Err(self.sender.take_fault().unwrap_or_else(|| {
                            Error::device(self.sender.owner.domain, "a copy could not be read back")
                        })),
                        taken => Ok(taken),
                    };
                }
                Claimer::Peer(claim, deadline) => {
                    let claimer = waiting.board.claimer(claim).unwrap_or(0);
                    match self.take_offer(claimer, |ring| claim.offer(ring), waiting)? {
                        Take::Later if deadline.passed() => {}
                        // The offer may have been withdrawn just before we said that we waited,
                        // because newer messages had filled our depth. A second copy would be waste.
                        Take::Empty if waiting.is_overtaken() => return Ok(Take::Empty),
                        Take::Empty => {}
                        taken => return Ok(taken),
                    }
                    waiting.claimer = Claimer::Nobody(Some(claim));
                }
            }
        }
        self.copy(waiting).map(|()| Take::Later)
    }

    /// `Later` if the offer may still come, and `Empty` if it will not.
    fn take_offer(
        &mut self,
        claimer: u64,
        offer: impl Fn(&Ring) -> Option<u64>,
        waiting: &Waiting<T>,
    ) -> Result<Take<T::Info>> {
        let Some(Peer { feed, .. }) = self.peers.iter_mut().find(|f| f.feed.sender() == claimer)
        else {
            // The link from a peer that has only just joined is among the news.
            let may_come = waiting.original.link.incoming.has_news();
            return Ok(if may_come { Take::Later } else { Take::Empty });
        };
        match offer(&feed.reader.ring).map(|position| feed.reader.ring.look(position)) {
            Some(Look::Found(found)) => feed.take_copy(&found, &waiting.original),
            Some(Look::NotYet) if !feed.closed => Ok(Take::Later),
            _ => Ok(Take::Empty),
        }
    }

    fn copy(&mut self, waiting: &mut Waiting<T>) -> Result<()> {
        self.withdraw_passed();
        let (original, link) = (&waiting.original, &waiting.original.link);
        let entry = Entry {
            len: original.body.len as u64,
            origin: original.header.publisher(),
            sequence: original.header.sequence(),
            ..Entry::default()
        };
        let direction =
            if link.offer.memory.is_host() { Direction::Upload } else { Direction::Direct };
        let align = original.message_type.as_ref().map_or(1, |known| known.element_align());
        let offer = self.sender.next_offer();
        // SAFETY: the share keeps the body held, and its link, which mapped it for this domain.
        unsafe {
            self.sender.offer(entry, (direction, original.body.address, align), original.clone())
        }?;
        waiting.claimer = Claimer::Us(offer);

        let publisher = link.offer.link.sender;
        let index = self.offered.iter().position(|known| known.publisher == publisher);
        let index = index.unwrap_or_else(|| {
            let (ring, board) = (link.ring.clone(), waiting.board.clone());
            self.offered.push(Offered { publisher, ring, board, offers: Vec::new() });
            self.offered.len() - 1
        });
        self.offered[index].offers.push((waiting.position, offer));
        Ok(())
    }

    /// Withdraws the offers that no living subscriber will come for. None of ours is pending here.
    fn withdraw_passed(&mut self) {
        let mut passed = Vec::new();
        for Offered { ring, board, offers, .. } in &mut self.offered {
            let living =
                |id: u64| self.peers.iter().any(|f| !f.feed.closed && f.feed.sender() == id);
            let interests: Vec<_> = board.interests().filter(|row| living(row.reader)).collect();
            let head = ring.head();
            let unwanted = |&mut (at, _): &mut _| !interests.iter().any(|row| row.covers(at, head));
            passed.extend(offers.extract_if(.., unwanted).map(|(_, offer)| offer));
        }
        self.offered.retain(|offered| !offered.offers.is_empty());
        if !passed.is_empty() {
            self.sender.withdraw(&passed);
        }
    }

    /// Asks to be woken by the copy that is awaited, or when patience with its claimer ends.
    pub(crate) fn announce_sleep(&mut self) {
        // Ahead of need, so that no wait for a copy depends on a peer's background thread.
        self.peers.iter_mut().for_each(|peer| peer.feed.send_wake_event());
        let Some(waiting) = &self.waiting else { return };
        self.peers.iter_mut().for_each(|peer| peer.feed.announce_sleep());
        // An earlier alarm will do, since the subscriber comes back here after it.
        if let Claimer::Peer(_, Deadline(Some(end))) = waiting.claimer
            && self.alarm.is_none_or(|alarm| alarm <= Instant::now())
        {
            let incoming = &waiting.original.link.incoming;
            incoming.node_thread.notify_at(*self.alarm.insert(end), &incoming.event);
        }
    }
}

impl<T: Kind + ?Sized> Waiting<T> {
    fn is_overtaken(&self) -> bool {
        let link = &self.original.link;
        !link.offer.lossless
            && link.ring.is_overtaken(self.position, link.incoming.owner.depth as u64)
    }
}
