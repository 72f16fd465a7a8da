//! A subscriber's links taken together: which to read next, and how to get ready to sleep.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    thread,
    time::Duration,
};

use crate::{
    Error, Info, Kind, Result,
    node::Registered,
    os::event::Deadline,
    recv::{LinkReader, Links, Share, Take},
    upload::Uploader,
};

/// The longest that a subscriber polls for a device before it sleeps.
pub(crate) const DEVICE_SPIN: Duration = Duration::from_millis(2);

pub(crate) struct Receiver<T: Kind + ?Sized> {
    /// Declared first, so that senders stop sending before the links are let go.
    pub(crate) registered: Registered,
    pub(crate) incoming: Arc<Links>,
    readers: Vec<LinkReader<T>>,
    /// The feed to try first, which goes round so that no publisher is starved.
    turn: usize,
    /// How many links it has ever had.
    adopted: u64,
    /// Whether any of them was a publisher's.
    has_met: bool,
    uploader: Option<Uploader<T>>,
    /// A message that a wait found, and the next call hands out.
    pub(crate) ready: Option<Share<T::Info>>,
}

/// A message that has left its queue.
pub(crate) struct Taken<I: Info> {
    pub(crate) share: Share<I>,
    /// Its position in its publisher's ring, if it is still in another domain. It is counted only
    /// when it has been copied or passed.
    pub(crate) uncopied: Option<u64>,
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
    pub(crate) fn new(
        registered: Registered,
        incoming: Arc<Links>,
        uploader: Option<Uploader<T>>,
    ) -> Self {
        let has_met = incoming.links().iter().any(|link| !link.carries_copies());
        Self {
            registered,
            incoming,
            readers: Vec::new(),
            turn: 0,
            adopted: 0,
            has_met,
            uploader,
            ready: None,
        }
    }

    /// The next message, without waiting.
    #[inline(always)]
    pub(crate) fn poll(&mut self) -> Result<Option<Share<T::Info>>> {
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
        self.incoming.counters.messages.add(1);
        self.incoming.counters.last_published.set(share.header.published().as_nanos() as u64);
    }

    /// Like `poll`, but a message in another domain stays there, until `begin_copy` or `pass`.
    pub(crate) fn poll_uncopied(&mut self) -> Result<Option<Taken<T::Info>>> {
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
    pub(crate) fn pass(&self, taken: Taken<T::Info>) {
        if let Some(position) = taken.uncopied {
            self.count(&taken.share);
            Uploader::<T>::report_passed(&taken.share.link, position + 1);
        }
    }

    /// Returns a message that needs no copy. For any other, `poll_copy` brings one.
    pub(crate) fn begin_copy(&mut self, taken: Taken<T::Info>) -> Option<Share<T::Info>> {
        let Some((position, uploader)) = taken.uncopied.zip(self.uploader.as_mut()) else {
            return Some(taken.share);
        };
        uploader.begin(taken.share, position);
        None
    }

    /// The copy, if it has come. One that is no longer [under way](Self::is_copying) was missed.
    pub(crate) fn poll_copy(&mut self) -> Result<Option<Share<T::Info>>> {
        self.catch_up()?;
        let copy = self.uploader.as_mut().map_or(Ok(None), Uploader::poll)?;
        Ok(copy.inspect(|copy| self.count(copy)))
    }

    pub(crate) fn is_copying(&self) -> bool {
        self.uploader.as_ref().is_some_and(Uploader::is_waiting)
    }

    /// The most unread messages of any publisher that does not wait for this subscriber.
    pub(crate) fn backlog(&self) -> Option<u64> {
        let lossy = self.readers.iter().filter(|feed| !feed.link.offer.lossless);
        lossy.map(|feed| feed.reader.ring.head().saturating_sub(feed.reader.cursor())).max()
    }

    /// Whether it has had publishers, and all have ended and been read to their ends.
    pub(crate) fn has_ended(&self) -> bool {
        let is_idle = self.ready.is_none() && !self.is_copying() && !self.incoming.has_news();
        self.has_met && self.readers.is_empty() && is_idle
    }

    /// Polls, briefly, while a copy is under way or a publisher's device is about to finish.
    pub(crate) fn poll_while_imminent(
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

    /// Like `poll`, but after `None` the event is silent, and will ring when there is more to do.
    pub(crate) fn poll_before_sleep(&mut self) -> Result<Option<Share<T::Info>>> {
        self.incoming.event.clear();
        self.announce_and_poll()
    }

    /// Like `poll_before_sleep`, but a event that is ringing already goes on ringing.
    pub(crate) fn announce_and_poll(&mut self) -> Result<Option<Share<T::Info>>> {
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

    /// Asks for the event to be rung. Look once more, and again from here if `shape` has changed.
    pub(crate) fn announce_sleep(&mut self) {
        self.readers.iter_mut().for_each(LinkReader::announce_sleep);
        self.uploader.iter_mut().for_each(Uploader::announce_sleep);
    }

    pub(crate) fn feed(&mut self, publisher: u64) -> Option<&mut LinkReader<T>> {
        self.readers.iter_mut().find(|feed| feed.sender() == publisher)
    }

    pub(crate) fn drop_attachments(&mut self) {
        self.readers.iter_mut().for_each(|feed| feed.attachment = None);
    }

    /// Whether some message has come that cannot be taken yet.
    pub(crate) fn is_behind(&self) -> bool {
        self.is_copying()
            || self.readers.iter().any(|feed| feed.reader.cursor() < feed.reader.ring.head())
    }

    /// Whether a device is about to finish a message.
    pub(crate) fn is_imminent(&self) -> bool {
        self.is_copying() || self.readers.iter().any(LinkReader::is_imminent)
    }

    /// Changes whenever there is something new to announce a sleep to.
    pub(crate) fn shape(&self) -> (u64, u64) {
        (self.adopted, self.uploader.as_ref().map_or(0, Uploader::waits))
    }

    /// What `search` comes to on most topics, which have one publisher and need no copy. `Later`
    /// means that this is not such a time.
    #[inline(always)]
    fn take_from_only_publisher(&mut self) -> Take<T::Info> {
        match &mut self.readers[..] {
            [feed] if self.uploader.is_none() && !feed.closed && !self.incoming.has_news() => {
                feed.take_plain()
            }
            _ => Take::Later,
        }
    }

    #[inline(never)]
    fn search(&mut self, copying: Copying) -> Result<Option<Taken<T::Info>>> {
        self.catch_up()?;
        if let Some(uploader) = &mut self.uploader
            && let Some(copy) = uploader.poll()?
        {
            return Ok(Some(Taken::here(copy)));
        }
        let mut room = self.has_room();
        let mut blocked = false;
        for _ in 0..self.readers.len() {
            let index = if self.turn < self.readers.len() { self.turn } else { 0 };
            self.turn = index + 1;
            let feed = &mut self.readers[index];
            let uploader = self.uploader.as_mut().filter(|_| feed.must_copy());
            if uploader.as_ref().is_some_and(|uploader| uploader.is_waiting()) {
                continue;
            }
            let (start, taken) = (feed.reader.cursor(), feed.take(room));
            let has_body = matches!(&taken, Ok(Take::Got(share, _)) if share.body.len > 0);
            let has_passed = !has_body && feed.reader.cursor() != start;
            // On request, an earlier message may still be held for a copy.
            if uploader.is_some() && has_passed && copying == Copying::AtOnce {
                Uploader::<T>::report_passed(&feed.link, feed.reader.cursor());
            }
            match (taken?, uploader) {
                (Take::Got(original, position), Some(uploader)) if original.body.len > 0 => {
                    if copying == Copying::OnRequest {
                        return Ok(Some(Taken { share: original, uncopied: Some(position) }));
                    }
                    uploader.begin(original, position);
                    if let Some(copy) = uploader.poll()? {
                        return Ok(Some(Taken::here(copy)));
                    }
                    // That used a hold, and other publishers may have messages that need no copy.
                    room = self.has_room();
                }
                (Take::Got(share, _), _) => return Ok(Some(Taken::here(share))),
                (Take::NoRoom, _) => blocked = true,
                (Take::Empty, _) if feed.closed => {
                    // Its sender has ended. Any message still unread was never finished.
                    self.incoming.counters.withdrawn.add(feed.link.unread());
                    self.readers.remove(index);
                    self.turn = index;
                }
                (Take::Empty | Take::Later, _) => {}
            }
        }
        if blocked {
            return self.out_of_holds(copying);
        }
        if let Some(uploader) = &mut self.uploader {
            uploader.rest();
        }
        Ok(None)
    }

    /// Learns what the node's thread has found out.
    #[inline]
    pub(crate) fn catch_up(&mut self) -> Result<()> {
        if self.incoming.has_news() { self.read_news() } else { Ok(()) }
    }

    #[cold]
    fn read_news(&mut self) -> Result<()> {
        let news = self.incoming.take_news();
        self.incoming.counters.unreadable.add(news.lost);
        self.has_met |= news.lost > 0 || news.links.iter().any(|link| !link.carries_copies());
        for link in news.links {
            self.adopted += 1;
            match &mut self.uploader {
                Some(uploader) if link.carries_copies() => uploader.add(LinkReader::new(link)),
                _ => self.readers.push(LinkReader::new(link)),
            }
        }
        self.readers.iter_mut().for_each(LinkReader::refresh);
        self.uploader.iter_mut().for_each(Uploader::refresh);
        news.error.map_or(Ok(()), Err)
    }

    fn all_readers(&self) -> impl Iterator<Item = &LinkReader<T>> {
        self.readers.iter().chain(self.uploader.iter().flat_map(Uploader::feeds))
    }

    #[inline]
    fn has_room(&self) -> bool {
        let limit = self.incoming.owner.holds;
        self.all_readers().map(LinkReader::slots).sum::<usize>() < limit
            || self.all_readers().map(LinkReader::holds).sum::<usize>() < limit
    }

    /// It is the user's error only if the user has all the loans, and not the device.
    #[cold]
    fn out_of_holds(&mut self, copying: Copying) -> Result<Option<Taken<T::Info>>> {
        // SeqCst: pairs with `Links::released`.
        self.incoming.starved.store(true, SeqCst);
        let releasing = self.incoming.releasing.load(SeqCst) > 0;
        if self.has_room() {
            // A hold came free during the search, or went with a link that had ended.
            return self.search(copying);
        }
        if !releasing && !self.is_copying() {
            let owner = &self.incoming.owner;
            return Err(Error::TooManyHolds { topic: owner.topic.clone(), limit: owner.holds });
        }
        Ok(None)
    }
}
