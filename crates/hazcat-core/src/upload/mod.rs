//! How a subscriber on a device gets a message that is in other memory, with one copy for all.
//!
//! It takes the original, and claims the job of copying it on the publisher's claim board. If it
//! wins, it copies into its own pool and offers the copy in its own ring. Either way it then waits
//! for the claimer's offer, and takes that as it would a message, so its own copies reach it as they
//! reach the others. If the claimer leaves, dies or overruns, it claims the job anew.
//!
//! A stream-ordered subscriber does not wait for a copy of its own. It holds that position of its ring
//! before the offer is there, and its device's work is queued behind the copy.

mod offers;
mod peers;

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Release},
        },
    },
    time::{Duration, Instant},
};

use self::{offers::Offers, peers::Peers};
use crate::{
    Error, Info, Kind, Result,
    domain::Direction,
    limits,
    os::event::Deadline,
    queue::{Claim, ClaimBoard, Entry, Look, Ring},
    recv::{LinkReader, Links, Share, Take},
    send::{CopyRoom, Sender},
};

/// The most copies that a stream-ordered subscriber has queued. Two keep the device busy. More would
/// only hold the publisher's memory, and keep newer messages from overtaking.
const PENDING_COPIES: usize = 2;

pub(crate) struct Uploader<T: Kind + ?Sized> {
    sender: Arc<Sender>,
    patience: Duration,
    is_stream_ordered: bool,
    peers: Peers<T>,
    offers: Offers,
    /// The one message that it waits for. Copies share one engine anyway.
    upload: Option<Upload<T::Info>>,
    /// How often it has begun to wait for some claimer.
    waits: u64,
    /// Whether the last `poll` found the copy waiting for another thread of this process.
    pub(crate) is_in_setup: bool,
    /// When the node's thread will next wake the subscriber to look at its patience.
    alarm: Option<Instant>,
}

/// A message whose copy is awaited.
struct Upload<I: Info> {
    original: Share<I>,
    /// Its position in its publisher's ring.
    position: u64,
    board: ClaimBoard,
    row: u8,
    claimer: Claimer,
    /// Set once the node has handled all that was sent to it before the claim was seen.
    is_caught_up: Option<Arc<AtomicBool>>,
}

#[derive(Clone, Copy)]
enum Claimer {
    /// Nobody that can be relied on: at most one whose claim proved empty.
    Nobody(Option<Claim>),
    /// This subscriber, at this position of its ring. With the entry, if the copy is stream-ordered.
    Us(u64, Option<Entry>),
    Peer(Claim, Deadline),
}

impl<T: Kind + ?Sized> Uploader<T> {
    pub(crate) fn new(sender: Arc<Sender>, patience: Duration, is_stream_ordered: bool) -> Self {
        Self {
            sender,
            patience,
            is_stream_ordered,
            peers: Peers::new(),
            offers: Offers::default(),
            upload: None,
            waits: 0,
            is_in_setup: false,
            alarm: None,
        }
    }

    /// Takes the link from another subscriber of the domain, or from this one.
    pub(crate) fn add(&mut self, reader: LinkReader<T>) {
        self.peers.add(reader);
    }

    pub(crate) fn readers(&self) -> impl Iterator<Item = &LinkReader<T>> {
        self.peers.readers()
    }

    pub(crate) fn refresh(&mut self) {
        self.peers.refresh();
    }

    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.upload.is_some()
    }

    /// Whether the copy that is awaited is about to end.
    pub(crate) fn is_imminent(&self) -> bool {
        // This thread can finish a copy of its own, so for that it may spin on any core.
        let is_near = |reader: &LinkReader<T>| match self.upload.as_ref().map(|it| it.claimer) {
            Some(Claimer::Us(offer, _)) => {
                reader.sender() == self.sender.owner.id && reader.reader.ring.is_imminent(offer)
            }
            Some(Claimer::Peer(..)) => reader.is_imminent(reader.reader.ring.head()),
            Some(Claimer::Nobody(_)) | None => false,
        };
        self.peers.readers().any(is_near)
    }

    pub(crate) fn waits(&self) -> u64 {
        self.waits
    }

    /// The subscriber has no more messages, so what ended subscribers copied is of no more use.
    pub(crate) fn on_idle(&mut self) {
        if self.upload.is_none() {
            self.peers.drop_ended();
            self.withdraw_passed();
        }
    }

    fn withdraw_passed(&mut self) {
        self.offers.withdraw_passed(&self.sender, |subscriber| self.peers.is_alive(subscriber));
    }

    /// Begins to wait for a copy of a message that was just taken.
    pub(crate) fn begin(&mut self, original: Share<T::Info>, position: u64) {
        if let Some((board, row)) = original.link.row.clone() {
            board.report(row, position, true);
            self.waits += 1;
            let claimer = Claimer::Nobody(None);
            self.upload =
                Some(Upload { original, position, board, row, claimer, is_caught_up: None });
        }
    }

    /// The copy, if it has come. After an error the message is counted as missed, unless it is of a
    /// lossless link and only waits for the user to drop a loan.
    pub(crate) fn poll(&mut self) -> Result<Option<Share<T::Info>>> {
        self.is_in_setup = false;
        let Some(mut upload) = self.upload.take() else { return Ok(None) };
        let outcome =
            self.advance(&mut upload).unwrap_or_else(|error| Take::Failed(Box::new(error)));
        let (link, len) = (&upload.original.link, upload.original.body.len);
        let outcome = match outcome {
            Take::Got(copy, _) => Ok(Some(copy)),
            Take::Empty => Ok(None),
            Take::Failed(error) => Err(*error),
            Take::Retry | Take::Later | Take::InSetup | Take::NoRoom => {
                self.is_in_setup |= matches!(outcome, Take::InSetup);
                self.upload = Some(upload);
                return Ok(None);
            }
        };
        let is_full = matches!(outcome, Err(Error::PoolFull { .. }));
        if is_full && link.offer.lossless && self.sender.could_ever_fit(len) {
            self.upload = Some(upload);
            return outcome;
        }
        link.report_passed(upload.position + 1);
        let Links { counters, owner, poller, .. } = &*link.subscriber;
        self.peers.count_copy(owner.depth);
        match &outcome {
            Ok(Some(_)) => {}
            Ok(None) => {
                counters.overtaken.add(1);
                // There is a newer message to come back for.
                poller.notify();
            }
            Err(_) => {
                counters.unreadable.add(1);
                link.subscriber.report_loss(link, upload.original.header.sequence());
            }
        }
        outcome
    }

    /// `Empty` means that the message is no longer worth a copy.
    fn advance(&mut self, upload: &mut Upload<T::Info>) -> Result<Take<T::Info>> {
        // Each turn but the last finds a claim empty. So many can only be garbage on the board, and
        // then it copies for itself.
        for turn in 0.. {
            match upload.claimer {
                Claimer::Nobody(broken) => {
                    if let Some(waiting) =
                        self.claim(upload, broken, turn >= limits::DEVICE_SUBSCRIBERS)?
                    {
                        return Ok(waiting);
                    }
                    self.waits += 1;
                }
                Claimer::Us(offer, entry) => return self.take_own_copy(upload, offer, entry),
                Claimer::Peer(claim, deadline) => {
                    match self.take_peers_copy(upload, claim) {
                        Take::Later if deadline.passed() => {}
                        // The offer may have been withdrawn just before we said that we waited,
                        // because newer messages had filled our depth. A second copy would be waste.
                        Take::Empty if upload.is_overtaken() => break,
                        Take::Empty => {}
                        taken => return Ok(taken),
                    }
                    (upload.claimer, upload.is_caught_up) = (Claimer::Nobody(Some(claim)), None);
                }
            }
        }
        Ok(Take::Empty)
    }

    /// Finds the message a claimer, or returns what that has to wait for.
    fn claim(
        &mut self,
        upload: &mut Upload<T::Info>,
        broken: Option<Claim>,
        ignores_board: bool,
    ) -> Result<Option<Take<T::Info>>> {
        let standing = upload.board.standing_claim(upload.position, broken);
        if let Some(claim) = standing.filter(|_| !ignores_board) {
            upload.claimer = Claimer::Peer(claim, Deadline::after(self.patience));
            return Ok(None);
        }
        let room = match self.find_room(upload) {
            Ok(room) => room,
            Err(Take::Failed(error)) => return Err(*error),
            Err(waiting) => return Ok(Some(waiting)),
        };
        let (link, offer) = (&upload.original.link, self.sender.next_offer());
        // Others may keep what they are offered for ever. So a lossless subscriber never offers the
        // last room in its pool, or they could leave it with none.
        if ignores_board || (room.is_last && link.offer.lossless) {
            self.offers.add_private(offer);
        } else if let Err(claim) =
            upload.board.claim(upload.position, (upload.row, self.sender.owner.id), offer, broken)
        {
            self.sender.release_room(room);
            upload.claimer = Claimer::Peer(claim, Deadline::after(self.patience));
            return Ok(None);
        } else {
            self.offers.add(link, &upload.board, upload.position, offer);
        }
        upload.claimer = Claimer::Us(offer, self.copy(&upload.original, room)?);
        Ok(None)
    }

    fn find_room(&mut self, upload: &Upload<T::Info>) -> Result<CopyRoom, Take<T::Info>> {
        let pending = || self.sender.pending_offers().count();
        if pending() >= PENDING_COPIES {
            self.sender.poll_fences();
            if pending() >= PENDING_COPIES {
                // The end of a copy wakes the subscriber.
                return Err(Take::Later);
            }
        }
        let has_pending = pending() > 0;
        self.withdraw_passed();
        let (original, link) = (&upload.original, &upload.original.link);
        let align = original.message_type.as_ref().map_or(1, |known| known.element_align());
        let poll = || {
            let poller = link.subscriber.poller.clone();
            self.sender.poll_room((original.body.len, align), move || poller.notify())
        };
        let mut room = poll();
        if has_pending && matches!(room, Err(Error::PoolFull { .. })) {
            // The end of an earlier copy may free its block, and wakes the subscriber.
            return Err(Take::Later);
        }
        let may_wait = link.offer.lossless || self.is_stream_ordered;
        if may_wait && matches!(room, Err(Error::PoolFull { .. })) {
            // A loan that the user has dropped may still be in use on the device.
            let will_come_free = link.subscriber.await_release();
            room = poll();
            if will_come_free && matches!(room, Err(Error::PoolFull { .. })) {
                return Err(Take::Later);
            }
        }
        room.map_err(|error| Take::Failed(Box::new(error)))?.ok_or(Take::InSetup)
    }

    fn copy(&self, original: &Share<T::Info>, room: CopyRoom) -> Result<Option<Entry>> {
        let entry = Entry {
            len: original.body.len as u64,
            origin: original.header.publisher(),
            sequence: original.header.sequence(),
            ..Entry::default()
        };
        let is_on_host = original.link.offer.memory.is_host();
        let direction = if is_on_host { Direction::Upload } else { Direction::Direct };
        let (source, keep) = ((direction, original.body.address), original.keep_for_copy());
        // SAFETY: the room is for this body. The share keeps the body held, and its link, which
        // mapped it for this domain.
        unsafe { self.sender.offer((entry, room), source, keep, self.is_stream_ordered) }
    }

    fn take_own_copy(
        &mut self,
        upload: &Upload<T::Info>,
        offer: u64,
        ordered: Option<Entry>,
    ) -> Result<Take<T::Info>> {
        if ordered.is_none() {
            self.sender.poll_fences();
        }
        let take = |reader: &mut LinkReader<T>| match ordered {
            Some(entry) if matches!(reader.reader.ring.look(offer), Look::NotYet) => {
                reader.take_pending_copy((offer, &entry), &upload.original)
            }
            _ => take_offer(reader, |_| Some(offer), upload),
        };
        match self.peers.reader(self.sender.owner.id).map(take) {
            None | Some(Take::Empty) => Err(self.sender.take_fault().unwrap_or_else(|| {
                Error::device(self.sender.owner.domain, "a copy could not be read back")
            })),
            Some(taken) => Ok(taken),
        }
    }

    /// `Later` if the offer may still come, and `Empty` if it will not.
    fn take_peers_copy(&mut self, upload: &mut Upload<T::Info>, claim: Claim) -> Take<T::Info> {
        // The row of a claimer that is gone has been cleared, but its copy may have outlived it.
        let claimer = upload.board.claimer(claim).filter(|&claimer| claimer != 0).or_else(|| {
            let others = self.peers.readers().map(LinkReader::sender);
            others.filter(|&other| other != self.sender.owner.id).find(|&it| claim.may_be_of(it))
        });
        let Some(claimer) = claimer else { return Take::Empty };
        if let Some(reader) = self.peers.reader(claimer) {
            return take_offer(reader, |ring| claim.offer(ring), upload);
        } else if self.peers.is_alive(claimer).is_some() {
            return Take::Empty;
        }
        // A newcomer sends its link before it claims, so that is in a socket or among the news.
        let subscriber = &upload.original.link.subscriber;
        let is_caught_up = upload.is_caught_up.get_or_insert_with(|| {
            let (flag, poller) = (Arc::new(AtomicBool::new(false)), subscriber.poller.clone());
            let to_set = flag.clone();
            subscriber.node.run_when_caught_up(Box::new(move || {
                // Release: pairs with the load below, so that the news is seen with it.
                to_set.store(true, Release);
                poller.notify();
            }));
            flag
        });
        if is_caught_up.load(Acquire) && !subscriber.has_news() {
            return Take::Empty;
        }
        self.is_in_setup = true;
        Take::Later
    }

    /// Asks to be woken by the copy that is awaited, or when patience with its claimer ends.
    pub(crate) fn announce_sleep(&mut self) {
        let Some(upload) = &self.upload else { return };
        self.peers.readers().for_each(LinkReader::announce_sleep);
        // An earlier alarm will do, since the subscriber comes back here after it.
        if let Claimer::Peer(_, Deadline(Some(end))) = upload.claimer
            && self.alarm.is_none_or(|alarm| alarm <= Instant::now())
        {
            let subscriber = &upload.original.link.subscriber;
            let poller = Arc::downgrade(&subscriber.poller);
            let wake = move || _ = poller.upgrade().inspect(|poller| poller.notify());
            subscriber.node.run_at(*self.alarm.insert(end), Box::new(wake));
        }
    }
}

/// Takes the copy that `offer` finds in a subscriber's ring.
fn take_offer<T: Kind + ?Sized>(
    reader: &mut LinkReader<T>,
    offer: impl Fn(&Ring) -> Option<u64>,
    upload: &Upload<T::Info>,
) -> Take<T::Info> {
    match offer(&reader.reader.ring).map(|position| reader.reader.ring.look(position)) {
        Some(Look::Found(found)) => reader.take_copy(&found, &upload.original),
        Some(Look::NotYet) if !reader.is_closed => Take::Later,
        _ => Take::Empty,
    }
}

impl<I: Info> Upload<I> {
    fn is_overtaken(&self) -> bool {
        let link = &self.original.link;
        !link.offer.lossless
            && link.ring.is_overtaken(self.position, link.subscriber.owner.depth as u64)
    }
}
