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
use crate::{Error, Kind, Result, link::Inbox, node::Membership, os::bell::Deadline};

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
    relay: Option<Relay<T>>,
    /// A message that a wait found, and the next call hands out.
    pub(super) ready: Option<Share<T::Info>>,
}

impl<T: Kind + ?Sized> Receiver<T> {
    pub(super) fn new(membership: Membership, inbox: Arc<Inbox>, relay: Option<Relay<T>>) -> Self {
        Self { membership, inbox, feeds: Vec::new(), turn: 0, adopted: 0, relay, ready: None }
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
            Take::Later | Take::NoRoom => self.search()?,
        };
        if let Some(share) = &found {
            self.inbox.counters.messages.add(1);
            self.inbox.counters.last_published.set(share.header.published().as_nanos() as u64);
        }
        Ok(found)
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
            self.feeds.iter_mut().for_each(Feed::announce_sleep);
            self.relay.iter_mut().for_each(Relay::announce_sleep);
            let found = self.poll()?;
            // That look may have found new links, or begun a copy, which know of no sleep yet.
            if found.is_some() || self.shape() == before {
                return Ok(found);
            }
        }
    }

    pub(super) fn feed(&mut self, publisher: u64) -> Option<&mut Feed<T>> {
        self.feeds.iter_mut().find(|feed| feed.source() == publisher)
    }

    pub(super) fn forget_memos(&mut self) {
        self.feeds.iter_mut().for_each(|feed| feed.memo = None);
    }

    /// Whether some message has come that cannot be taken yet.
    pub(super) fn is_behind(&self) -> bool {
        self.relay.as_ref().is_some_and(Relay::is_waiting)
            || self.feeds.iter().any(|feed| feed.reader.cursor() < feed.reader.ring.head())
    }

    /// Whether a device is about to finish a message.
    pub(super) fn is_imminent(&self) -> bool {
        self.relay.as_ref().is_some_and(Relay::is_waiting)
            || self.feeds.iter().any(Feed::is_imminent)
    }

    /// Changes whenever there is something new to announce a sleep to.
    fn shape(&self) -> (u64, u64) {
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
    fn search(&mut self) -> Result<Option<Share<T::Info>>> {
        if self.inbox.has_news() {
            self.read_news()?;
        }
        if let Some(relay) = &mut self.relay
            && let Some(copy) = relay.poll()?
        {
            return Ok(Some(copy));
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
            if relay.is_some() && !has_body && feed.reader.cursor() != start {
                Relay::report_passed(feed);
            }
            match (taken?, relay) {
                (Take::Got(original, position), Some(relay)) if original.body.len > 0 => {
                    relay.begin(original, position);
                    if let Some(copy) = relay.poll()? {
                        return Ok(Some(copy));
                    }
                    // That used a hold, and other publishers may have messages that need no copy.
                    room = self.has_room();
                }
                (Take::Got(share, _), _) => return Ok(Some(share)),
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
            return self.out_of_holds();
        }
        if let Some(relay) = &mut self.relay {
            relay.rest();
        }
        Ok(None)
    }

    #[cold]
    fn read_news(&mut self) -> Result<()> {
        let news = self.inbox.take_news();
        self.inbox.counters.unreadable.add(news.lost);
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
    fn out_of_holds(&mut self) -> Result<Option<Share<T::Info>>> {
        // SeqCst: pairs with `Inbox::released`.
        self.inbox.starved.store(true, SeqCst);
        let releasing = self.inbox.releasing.load(SeqCst) > 0;
        if self.has_room() {
            // A hold came free during the search, or went with a link that had ended.
            return self.search();
        }
        if !releasing && !self.relay.as_ref().is_some_and(Relay::is_waiting) {
            let owner = &self.inbox.owner;
            return Err(Error::TooManyHolds { topic: owner.topic.clone(), limit: owner.holds });
        }
        Ok(None)
    }
}
