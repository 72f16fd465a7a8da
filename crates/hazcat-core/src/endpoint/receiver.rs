//! A subscriber's links taken together: which to read next, and how to get ready to sleep.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    thread,
    time::Duration,
};

use super::{
    feed::{Feed, Take},
    loan::Share,
    relay::Relay,
};
use crate::{Error, Info, Kind, Result, link::Inbox, node::Membership, os::bell::Deadline};

/// The longest that a subscriber polls for a device before it sleeps.
pub(crate) const DEVICE_SPIN: Duration = Duration::from_millis(2);

pub(super) struct Receiver<T: Kind + ?Sized> {
    /// Declared first, so that sources stop sending before the links are let go.
    pub(super) membership: Membership,
    pub(super) inbox: Arc<Inbox>,
    feeds: Vec<Feed<T>>,
    /// The feed to try first, which goes round so that no publisher is starved.
    turn: usize,
    /// How many links it has ever had.
    adopted: u64,
    /// Whether any of them was a publisher's.
    has_met: bool,
    relay: Option<Relay<T>>,
    /// A message that a wait found, and the next call hands out.
    pub(super) ready: Option<Share<T::Info>>,
}

/// A message that has left its queue.
pub(super) struct Taken<I: Info> {
    pub(super) share: Share<I>,
    /// Its position in its publisher's ring, if it is still in another domain. It is counted only
    /// when it has been copied or passed.
    pub(super) uncopied: Option<u64>,
}

impl<I: Info> Taken<I> {
    fn here(share: Share<I>) -> Self {
        Self { share, uncopied: None }
    }
}

/// When a message in another domain is copied.
#[derive(Clone, Copy, PartialEq)]
enum Copying {
    AtOnce,
    OnRequest,
}

impl<T: Kind + ?Sized> Receiver<T> {
    pub(super) fn new(membership: Membership, inbox: Arc<Inbox>, relay: Option<Relay<T>>) -> Self {
        let has_met = inbox.inlets().iter().any(|inlet| !inlet.is_relay());
        Self {
            membership,
            inbox,
            feeds: Vec::new(),
            turn: 0,
            adopted: 0,
            has_met,
            relay,
            ready: None,
        }
    }

    /// The next message, without waiting.
    #[inline(always)]
    pub(super) fn poll(&mut self) -> Result<Option<Share<T::Info>>> {
        if let Some(share) = self.ready.take() {
            return Ok(Some(share));
        }
        let found = match self.take_from_only_publisher() {
            Take::Got(share, _) => Some(share),
            Take::Empty => None,
            Take::Later | Take::NoRoom => self.search(Copying::AtOnce)?.map(|taken| taken.share),
        };
        if let Some(share) = &found {
            self.count(share);
        }
        Ok(found)
    }

    #[inline(always)]
    fn count(&self, share: &Share<T::Info>) {
        self.inbox.counters.messages.add(1);
        self.inbox.counters.last_published.set(share.header.published().as_nanos() as u64);
    }

    /// Like `poll`, but a message in another domain stays there, until `begin_copy` or `pass`.
    pub(super) fn poll_uncopied(&mut self) -> Result<Option<Taken<T::Info>>> {
        if let Some(share) = self.ready.take() {
            return Ok(Some(Taken::here(share)));
        }
        let found = self.search(Copying::OnRequest)?;
        if let Some(Taken { share, uncopied: None }) = &found {
            self.count(share);
        }
        Ok(found)
    }

    /// Lets go of a message without a copy.
    pub(super) fn pass(&self, taken: Taken<T::Info>) {
        if let Some(position) = taken.uncopied {
            self.count(&taken.share);
            Relay::<T>::report_passed(&taken.share.inlet, position + 1);
        }
    }

    /// Returns a message that needs no copy. For any other, `poll_copy` brings one.
    pub(super) fn begin_copy(&mut self, taken: Taken<T::Info>) -> Option<Share<T::Info>> {
        let Some((position, relay)) = taken.uncopied.zip(self.relay.as_mut()) else {
            return Some(taken.share);
        };
        relay.begin(taken.share, position);
        None
    }

    /// The copy, if it has come. One that is no longer [under way](Self::is_copying) was missed.
    pub(super) fn poll_copy(&mut self) -> Result<Option<Share<T::Info>>> {
        self.catch_up()?;
        let copy = self.relay.as_mut().map_or(Ok(None), Relay::poll)?;
        Ok(copy.inspect(|copy| self.count(copy)))
    }

    pub(super) fn is_copying(&self) -> bool {
        self.relay.as_ref().is_some_and(Relay::is_waiting)
    }

    /// The most unread messages of any publisher that does not wait for this subscriber.
    pub(super) fn backlog(&self) -> Option<u64> {
        let lossy = self.feeds.iter().filter(|feed| !feed.inlet.offer.lossless);
        lossy.map(|feed| feed.reader.ring.head().saturating_sub(feed.reader.cursor())).max()
    }

    /// Whether it has had publishers, and all have ended and been read to their ends.
    pub(super) fn has_ended(&self) -> bool {
        let is_idle = self.ready.is_none() && !self.is_copying() && !self.inbox.has_news();
        self.has_met && self.feeds.is_empty() && is_idle
    }

    /// Polls, briefly, while a copy is under way or a publisher's device is about to finish.
    pub(super) fn poll_while_imminent(
        &mut self,
        deadline: Deadline,
    ) -> Result<Option<Share<T::Info>>> {
        let mut end = None;
        while self.is_imminent()
            && !end.get_or_insert_with(|| Deadline::after(DEVICE_SPIN)).passed()
            && !deadline.passed()
        {
            thread::yield_now();
            if let Some(share) = self.poll()? {
                return Ok(Some(share));
            }
        }
        Ok(None)
    }

    /// Like `poll`, but after `None` the bell is silent, and will ring when there is more to do.
    pub(super) fn poll_before_sleep(&mut self) -> Result<Option<Share<T::Info>>> {
        self.inbox.bell.silence();
        self.announce_and_poll()
    }

    /// Like `poll_before_sleep`, but a bell that is ringing already goes on ringing.
    pub(super) fn announce_and_poll(&mut self) -> Result<Option<Share<T::Info>>> {
        loop {
            let before = self.shape();
            self.announce_sleep();
            let found = self.poll()?;
            // That look may have found new links, or begun a copy, which know of no sleep yet.
            if found.is_some() || self.shape() == before {
                return Ok(found);
            }
        }
    }

    /// Asks for the bell to be rung. Look once more, and again from here if `shape` has changed.
    pub(super) fn announce_sleep(&mut self) {
        self.feeds.iter_mut().for_each(Feed::announce_sleep);
        self.relay.iter_mut().for_each(Relay::announce_sleep);
    }

    pub(super) fn feed(&mut self, publisher: u64) -> Option<&mut Feed<T>> {
        self.feeds.iter_mut().find(|feed| feed.source() == publisher)
    }

    pub(super) fn forget_memos(&mut self) {
        self.feeds.iter_mut().for_each(|feed| feed.memo = None);
    }

    /// Whether some message has come that cannot be taken yet.
    pub(super) fn is_behind(&self) -> bool {
        self.is_copying()
            || self.feeds.iter().any(|feed| feed.reader.cursor() < feed.reader.ring.head())
    }

    /// Whether a device is about to finish a message.
    pub(super) fn is_imminent(&self) -> bool {
        self.is_copying() || self.feeds.iter().any(Feed::is_imminent)
    }

    /// Changes whenever there is something new to announce a sleep to.
    pub(super) fn shape(&self) -> (u64, u64) {
        (self.adopted, self.relay.as_ref().map_or(0, Relay::waits))
    }

    /// What `search` comes to on most topics, which have one publisher and need no copy. `Later`
    /// means that this is not such a time.
    #[inline(always)]
    fn take_from_only_publisher(&mut self) -> Take<T::Info> {
        match &mut self.feeds[..] {
            [feed] if self.relay.is_none() && !feed.closed && !self.inbox.has_news() => {
                feed.take_plain()
            }
            _ => Take::Later,
        }
    }

    #[inline(never)]
    fn search(&mut self, copying: Copying) -> Result<Option<Taken<T::Info>>> {
        self.catch_up()?;
        if let Some(relay) = &mut self.relay
            && let Some(copy) = relay.poll()?
        {
            return Ok(Some(Taken::here(copy)));
        }
        let mut room = self.has_room();
        let mut blocked = false;
        for _ in 0..self.feeds.len() {
            let index = if self.turn < self.feeds.len() { self.turn } else { 0 };
            self.turn = index + 1;
            let feed = &mut self.feeds[index];
            let relay = self.relay.as_mut().filter(|_| feed.must_copy());
            if relay.as_ref().is_some_and(|relay| relay.is_waiting()) {
                continue;
            }
            let (start, taken) = (feed.reader.cursor(), feed.take(room));
            let has_body = matches!(&taken, Ok(Take::Got(share, _)) if share.body.len > 0);
            let has_passed = !has_body && feed.reader.cursor() != start;
            // On request, an earlier message may still be held for a copy.
            if relay.is_some() && has_passed && copying == Copying::AtOnce {
                Relay::<T>::report_passed(&feed.inlet, feed.reader.cursor());
            }
            match (taken?, relay) {
                (Take::Got(original, position), Some(relay)) if original.body.len > 0 => {
                    if copying == Copying::OnRequest {
                        return Ok(Some(Taken { share: original, uncopied: Some(position) }));
                    }
                    relay.begin(original, position);
                    if let Some(copy) = relay.poll()? {
                        return Ok(Some(Taken::here(copy)));
                    }
                    // That used a hold, and other publishers may have messages that need no copy.
                    room = self.has_room();
                }
                (Take::Got(share, _), _) => return Ok(Some(Taken::here(share))),
                (Take::NoRoom, _) => blocked = true,
                (Take::Empty, _) if feed.closed => {
                    // Its source has ended. Any message still unread was never finished.
                    self.inbox.counters.withdrawn.add(feed.inlet.unread());
                    self.feeds.remove(index);
                    self.turn = index;
                }
                (Take::Empty | Take::Later, _) => {}
            }
        }
        if blocked {
            return self.out_of_holds(copying);
        }
        if let Some(relay) = &mut self.relay {
            relay.rest();
        }
        Ok(None)
    }

    /// Learns what the node's thread has found out.
    #[inline]
    pub(super) fn catch_up(&mut self) -> Result<()> {
        if self.inbox.has_news() { self.read_news() } else { Ok(()) }
    }

    #[cold]
    fn read_news(&mut self) -> Result<()> {
        let news = self.inbox.take_news();
        self.inbox.counters.unreadable.add(news.lost);
        self.has_met |= news.lost > 0 || news.links.iter().any(|inlet| !inlet.is_relay());
        for inlet in news.links {
            self.adopted += 1;
            match &mut self.relay {
                Some(relay) if inlet.is_relay() => relay.add(Feed::new(inlet)),
                _ => self.feeds.push(Feed::new(inlet)),
            }
        }
        self.feeds.iter_mut().for_each(Feed::refresh);
        self.relay.iter_mut().for_each(Relay::refresh);
        news.error.map_or(Ok(()), Err)
    }

    fn all_feeds(&self) -> impl Iterator<Item = &Feed<T>> {
        self.feeds.iter().chain(self.relay.iter().flat_map(Relay::feeds))
    }

    #[inline]
    fn has_room(&self) -> bool {
        let limit = self.inbox.owner.holds;
        self.all_feeds().map(Feed::slots).sum::<usize>() < limit
            || self.all_feeds().map(Feed::holds).sum::<usize>() < limit
    }

    /// It is the user's error only if the user has all the loans, and not the device.
    #[cold]
    fn out_of_holds(&mut self, copying: Copying) -> Result<Option<Taken<T::Info>>> {
        // SeqCst: pairs with `Inbox::released`.
        self.inbox.starved.store(true, SeqCst);
        let releasing = self.inbox.releasing.load(SeqCst) > 0;
        if self.has_room() {
            // A hold came free during the search, or went with a link that had ended.
            return self.search(copying);
        }
        if !releasing && !self.is_copying() {
            let owner = &self.inbox.owner;
            return Err(Error::TooManyHolds { topic: owner.topic.clone(), limit: owner.holds });
        }
        Ok(None)
    }
}
