//! What every way of receiving shares: a subscriber's links taken together.

use std::sync::Arc;

use crate::{
    Error, Info, Kind, Result, limits,
    node::Registered,
    queue::Found,
    recv::{LinkReader, Links, Share, Take},
    upload::Uploader,
    wait::{SetupWait, announce_and_look},
};

pub(crate) struct Receiver<T: Kind + ?Sized> {
    /// Declared first, so that senders stop sending before the links are let go.
    pub(crate) registered: Registered,
    pub(crate) links: Arc<Links>,
    /// One for each publisher, in the order in which they were linked.
    readers: Vec<LinkReader<T>>,
    /// How many links it has ever had.
    adopted: u64,
    /// Whether any of them was a publisher's.
    has_met: bool,
    uploader: Option<Uploader<T>>,
    /// A message that a wait set found, and the next call hands out.
    ready: Option<Share<T::Info>>,
    /// Whether the last look found a message that waits for another thread of this process.
    is_in_setup: bool,
    setup_wait: SetupWait,
    /// The publishers that the current search has given up on. Only its memory is kept.
    skipped: Vec<u64>,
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
        links: Arc<Links>,
        uploader: Option<Uploader<T>>,
    ) -> Self {
        Self {
            has_met: links.all().iter().any(|link| !link.carries_copies()),
            registered,
            links,
            readers: Vec::new(),
            adopted: 0,
            uploader,
            ready: None,
            is_in_setup: false,
            setup_wait: SetupWait::default(),
            skipped: Vec::new(),
        }
    }

    /// The next message, without waiting.
    #[inline(always)]
    pub(crate) fn poll(&mut self) -> Result<Option<Share<T::Info>>> {
        let found = if self.ready.is_some() { self.take_ready()? } else { self.find()? };
        if let Some(share) = &found {
            self.count(share);
        }
        Ok(found)
    }

    /// Like `poll`, but the message is not counted yet.
    #[inline(always)]
    fn find(&mut self) -> Result<Option<Share<T::Info>>> {
        // With one publisher and nothing to copy there is nothing to choose.
        if let [reader] = &mut self.readers[..]
            && self.uploader.is_none()
            && !reader.is_closed
            && !self.is_in_setup
            && !self.links.has_news()
        {
            let Some(found) = reader.peek() else { return Ok(None) };
            match reader.take(&found) {
                Take::Got(share, _) => return Ok(Some(share)),
                Take::Failed(error) => return Err(*error),
                _ => {}
            }
        }
        Ok(self.search(Copying::AtOnce)?.map(|taken| taken.share))
    }

    #[inline(always)]
    fn count(&self, share: &Share<T::Info>) {
        self.links.counters.messages.add(1);
        self.links.counters.last_published.set(share.header.published_ns());
    }

    /// Whether there is a message, which is then set aside for the next `poll`.
    pub(crate) fn make_ready(&mut self) -> Result<bool> {
        if self.ready.is_none() {
            self.ready = self.find()?;
        }
        Ok(self.ready.is_some())
    }

    #[cold]
    fn take_ready(&mut self) -> Result<Option<Share<T::Info>>> {
        self.drop_overtaken(false);
        self.ready.take().map_or_else(|| self.find(), |share| Ok(Some(share)))
    }

    /// Lets go of the message that was set aside, if it has expired or newer ones have filled the depth. If
    /// those have to be copied first, it does so only for a caller that `may_wait` for that.
    #[inline]
    pub(crate) fn drop_overtaken(&mut self, may_wait: bool) {
        let Some(header) = self.ready.as_ref().map(|share| &share.header) else { return };
        let (publisher, published) = (header.publisher(), header.published_ns());
        if self.reader(publisher).is_some_and(|reader| reader.is_expired(published)) {
            self.ready = None;
            return self.links.counters.withdrawn.add(1);
        }
        let reader = self.reader(publisher).filter(|reader| may_wait || !reader.must_copy());
        if reader.is_some_and(|reader| reader.is_last_overtaken()) {
            self.ready = None;
            self.links.counters.overtaken.add(1);
        }
    }

    /// For a call that does not block and has found nothing: whether to look again, after giving
    /// another thread a moment to finish the set-up that a message waits for.
    #[inline(always)]
    pub(crate) fn wait_for_setup(&mut self) -> bool {
        self.is_in_setup && self.setup_wait.nap()
    }

    pub(crate) fn is_in_setup(&self) -> bool {
        self.is_in_setup
    }

    fn set_in_setup(&mut self, is_in_setup: bool) {
        self.is_in_setup = is_in_setup || self.uploader.as_ref().is_some_and(|it| it.is_in_setup);
        if !self.is_in_setup {
            self.setup_wait.reset();
        }
    }

    /// Like `poll`, but a message in another domain stays there, until `begin_copy` or `pass`.
    pub(crate) fn poll_uncopied(&mut self) -> Result<Option<Taken<T::Info>>> {
        self.drop_overtaken(true);
        let found = match self.ready.take() {
            Some(share) => Some(Taken::here(share)),
            None => self.search(Copying::OnRequest)?,
        };
        if let Some(Taken { share, uncopied: None }) = &found {
            self.count(share);
        }
        Ok(found)
    }

    /// Lets go of a message without a copy.
    pub(crate) fn pass(&self, taken: Taken<T::Info>) {
        if let Some(position) = taken.uncopied {
            self.count(&taken.share);
            taken.share.link.report_passed(position + 1);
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
        let copy = self.uploader.as_mut().map_or(Ok(None), Uploader::poll);
        self.set_in_setup(false);
        Ok(copy?.inspect(|copy| self.count(copy)))
    }

    pub(crate) fn is_copying(&self) -> bool {
        self.uploader.as_ref().is_some_and(Uploader::is_waiting)
    }

    /// The most unread messages of any publisher that does not wait for this subscriber.
    pub(crate) fn backlog(&self) -> Option<u64> {
        let lossy = self.readers.iter().filter(|it| !it.link.offer.lossless);
        lossy.map(|it| it.reader.ring.head().saturating_sub(it.reader.cursor())).max()
    }

    /// Whether it has had publishers, and all have ended and been read to their ends.
    pub(crate) fn has_ended(&self) -> bool {
        let is_idle = self.ready.is_none() && !self.is_copying() && !self.links.has_news();
        self.has_met && self.readers.is_empty() && is_idle
    }

    /// Asks to be woken, and then calls `look`. After `None`, the poller becomes readable when there
    /// is more to do.
    pub(crate) fn look_before_sleep<F>(
        &mut self,
        look: impl Fn(&mut Self) -> Result<Option<F>>,
    ) -> Result<Option<F>> {
        // Here, since the caller may just have cleared the wake-up of a shutdown.
        self.links.origin.check()?;
        announce_and_look(self, Self::changes, Self::announce_sleep, look)
    }

    /// Leaves the poller readable if a receive may have something to do, and else asks to be woken.
    /// It takes no message.
    #[inline(never)]
    pub(crate) fn leave_readable_if_more(&mut self) {
        self.links.poller.epoll.clear();
        // Its fence orders this before the looks below, as before any sleep.
        self.announce_sleep();
        // Only a receive can tell what a device's subscriber has to do.
        let has_more = self.ready.is_some()
            || self.uploader.is_some()
            || self.links.has_news()
            || self.links.origin.check().is_err()
            || self.is_behind()
            || self.readers.iter().any(|reader| reader.is_closed);
        if has_more {
            self.links.poller.notify();
        }
    }

    pub(crate) fn announce_sleep(&mut self) {
        self.readers.iter().filter(|it| !it.is_closed).for_each(LinkReader::announce_sleep);
        if let Some(uploader) = &mut self.uploader {
            uploader.announce_sleep();
        }
    }

    /// Grows whenever there is something new to announce a sleep to.
    pub(crate) fn changes(&self) -> u64 {
        self.adopted + self.uploader.as_ref().map_or(0, Uploader::waits)
    }

    pub(crate) fn reader(&mut self, publisher: u64) -> Option<&mut LinkReader<T>> {
        self.readers.iter_mut().find(|reader| reader.sender() == publisher)
    }

    /// How many publishers it is reading.
    pub(crate) fn reader_count(&self) -> usize {
        self.readers.len()
    }

    pub(crate) fn drop_attachments(&mut self) {
        self.readers.iter_mut().for_each(|reader| reader.attachment = None);
    }

    /// Whether some message has come that cannot be taken yet.
    pub(crate) fn is_behind(&self) -> bool {
        self.is_copying()
            || self.readers.iter().any(|it| it.reader.cursor() < it.reader.ring.head())
    }

    /// Whether a device is about to finish a message.
    pub(crate) fn is_imminent(&self) -> bool {
        !self.is_in_setup
            && (self.uploader.as_ref().is_some_and(Uploader::is_imminent)
                || self.readers.iter().any(|it| it.is_imminent(it.reader.cursor())))
    }

    /// For a thread that spins anyway: looks whether its node's work on the device has ended.
    #[inline]
    pub(crate) fn poll_fences(&self) {
        if let Some(device) = self.links.device.as_ref().filter(|it| it.fence_thread.is_awaited()) {
            device.fence_thread.help();
        }
    }

    #[inline(never)]
    fn search(&mut self, copying: Copying) -> Result<Option<Taken<T::Info>>> {
        let mut is_in_setup = false;
        let found = self.take_oldest(copying, &mut is_in_setup);
        self.set_in_setup(is_in_setup);
        found
    }

    /// Takes the message that was published first, of those that can be taken now.
    fn take_oldest(
        &mut self,
        copying: Copying,
        is_in_setup: &mut bool,
    ) -> Result<Option<Taken<T::Info>>> {
        self.catch_up()?;
        if let Some(uploader) = &mut self.uploader
            && let Some(copy) = uploader.poll()?
        {
            return Ok(Some(Taken::here(copy)));
        }
        self.skipped.clear();
        // A take is repeated only if a publisher has just acted on its entry, or that has expired.
        // Past every full queue, some publisher is still pushing, and will wake us.
        for _ in 0..limits::DEPTH * (self.readers.len() + 1) {
            let Some((index, found)) = self.choose(copying)? else { break };
            if !self.has_room() && !self.wait_for_hold()? {
                return Ok(None);
            }
            let reader = &mut self.readers[index];
            let (start, taken) = (reader.reader.cursor(), reader.take(&found));
            let uploader = self.uploader.as_mut().filter(|_| reader.must_copy());
            match (taken, uploader) {
                (Take::Got(original, position), Some(uploader)) if original.body.len > 0 => {
                    if copying == Copying::OnRequest {
                        return Ok(Some(Taken { share: original, uncopied: Some(position) }));
                    }
                    uploader.begin(original, position);
                    if let Some(copy) = uploader.poll()? {
                        return Ok(Some(Taken::here(copy)));
                    }
                    // Other publishers may have messages that need no copy.
                }
                (taken, _) => {
                    report_passed(reader, start, copying);
                    match taken {
                        Take::Got(share, _) => return Ok(Some(Taken::here(share))),
                        Take::Failed(error) => return Err(*error),
                        // That is brief, so no newer message is let past it.
                        Take::InSetup => {
                            *is_in_setup = true;
                            return Ok(None);
                        }
                        Take::Later => self.skipped.push(reader.sender()),
                        Take::Empty | Take::Retry | Take::NoRoom => {}
                    }
                }
            }
        }
        if let Some(uploader) = &mut self.uploader {
            uploader.on_idle();
        }
        Ok(None)
    }

    /// The next message of the publisher whose next is the oldest, with that publisher's index.
    fn choose(&mut self, copying: Copying) -> Result<Option<(usize, Found)>> {
        if self.oldest(copying).is_none() {
            return Ok(None);
        }
        // An older message may have come meanwhile, from a publisher that was looked at earlier or
        // is new. All that was published before the one just found is there for a second look.
        self.catch_up()?;
        Ok(self.oldest(copying))
    }

    /// Looks at every publisher once, and lets go of those that have ended and have no more.
    fn oldest(&mut self, copying: Copying) -> Option<(usize, Found)> {
        let is_copying = self.is_copying();
        let (mut oldest, mut index) = (None::<(usize, Found)>, 0);
        self.readers.retain_mut(|reader| {
            let is_blocked = is_copying && reader.must_copy();
            if !is_blocked && !self.skipped.contains(&reader.sender()) {
                let (start, found) = (reader.reader.cursor(), reader.peek());
                report_passed(reader, start, copying);
                match found {
                    Some(found) => {
                        let is_older =
                            |(_, other): &(_, Found)| found.entry.published < other.entry.published;
                        if oldest.as_ref().is_none_or(is_older) {
                            oldest = Some((index, found));
                        }
                    }
                    None if reader.is_closed => {
                        // Any message that is still unread was never finished.
                        self.links.counters.withdrawn.add(reader.unread());
                        return false;
                    }
                    None => {}
                }
            }
            index += 1;
            true
        });
        oldest
    }

    /// Learns what the node's thread has found out.
    #[inline]
    pub(crate) fn catch_up(&mut self) -> Result<()> {
        if self.links.has_news() { self.read_news() } else { Ok(()) }
    }

    #[cold]
    fn read_news(&mut self) -> Result<()> {
        let (news, counters) = (self.links.take_news(), &self.links.counters);
        counters.unreadable.add(news.unreadable);
        counters.overtaken.add(news.overtaken);
        self.has_met |= news.unreadable > 0 || news.links.iter().any(|link| !link.carries_copies());
        for link in news.links {
            self.adopted += 1;
            match &mut self.uploader {
                Some(uploader) if link.carries_copies() => uploader.add(LinkReader::new(link)),
                _ => self.readers.push(LinkReader::new(link)),
            }
        }
        self.readers.iter_mut().for_each(LinkReader::refresh);
        if let Some(uploader) = &mut self.uploader {
            uploader.refresh();
        }
        // A subscriber that is slower than its publishers come and go keeps the newest of them.
        let ended = self.readers.iter().filter(|reader| reader.is_closed).count();
        let excess = ended.saturating_sub(self.links.most_ended());
        for reader in self.readers.extract_if(.., |reader| reader.is_closed).take(excess) {
            counters.overtaken.add(reader.unread());
        }
        news.error.map_or(Ok(()), Err)
    }

    fn all_readers(&self) -> impl Iterator<Item = &LinkReader<T>> {
        self.readers.iter().chain(self.uploader.iter().flat_map(Uploader::readers))
    }

    #[inline]
    fn has_room(&self) -> bool {
        let limit = self.links.owner.holds;
        self.all_readers().map(LinkReader::slots).sum::<usize>() < limit
            || self.all_readers().map(LinkReader::holds).sum::<usize>() < limit
    }

    /// With every hold in use: whether one has come free just now. If not, it is the user's error
    /// only if the user has all the loans, and not the device.
    #[cold]
    fn wait_for_hold(&self) -> Result<bool> {
        let will_come_free = self.links.await_release();
        let has_room = self.has_room();
        if !has_room && !will_come_free && !self.is_copying() {
            let owner = &self.links.owner;
            return Err(Error::TooManyHolds { topic: owner.topic.clone(), limit: owner.holds });
        }
        Ok(has_room)
    }
}

/// Tells the other subscribers of the domain that a reader has moved on from `start` without a
/// copy, so that they keep none for it. On request, an earlier message may still be held for one.
fn report_passed<T: Kind + ?Sized>(reader: &LinkReader<T>, start: u64, copying: Copying) {
    if copying == Copying::AtOnce && reader.reader.cursor() != start {
        reader.link.report_passed(reader.reader.cursor());
    }
}
