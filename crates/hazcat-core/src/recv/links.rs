//! Where a node's thread leaves news for a subscriber: links, segments, deaths and errors.

use std::{
    mem,
    os::fd::OwnedFd,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::{Duration, Instant},
};

use super::Link;
use crate::{
    Domain, Error, Result,
    counters::Counters,
    domain::fence_thread::Device,
    limits,
    os::{event::Event, lock},
    pool::Extent,
    queue::Page,
    wire::{Connection, LinkOffer, PoolKind, Registration},
};

/// The node's thread, as a link sees it. Holding this keeps the thread running.
pub(crate) trait NodeThread: Send + Sync {
    /// Handles what has arrived on a connection now, on the caller's thread.
    fn catch_up(&self, connection: &Connection);

    /// The same for every connection, those not yet accepted too.
    fn catch_up_all(&self);

    /// Rings a event at a later time.
    fn notify_at(&self, time: Instant, event: &Event);
}

pub(crate) struct Links {
    pub(crate) owner: Arc<Registration>,
    pub(crate) domain: Arc<dyn Domain>,
    pub(crate) device: Option<Device>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) node_thread: Arc<dyn NodeThread>,
    /// Where the subscriber sleeps.
    pub(crate) event: Event,
    /// Dropped loans whose holds wait for the device, and whether the subscriber waits for one.
    pub(crate) releasing: AtomicUsize,
    pub(crate) starved: AtomicBool,
    /// Only a hint that `mail` is worth locking, so relaxed. A sleeper is woken after it is set,
    /// and the event's system calls order the two.
    news: AtomicBool,
    mail: Mutex<Mail>,
    answered: Condvar,
}

#[derive(Default)]
struct Mail {
    /// Every link that the subscriber or a loan still has, by its sender.
    links: Vec<(u64, Weak<Link>)>,
    news: News,
    /// The senders that `build` is waiting for, each with the connection that was asked.
    awaited: Vec<(u64, u64)>,
}

#[derive(Default)]
pub(crate) struct News {
    pub(crate) links: Vec<Arc<Link>>,
    pub(crate) error: Option<Error>,
    /// Unread messages of ended links that could not be kept.
    pub(crate) lost: u64,
}

impl Links {
    pub(crate) fn new(
        owner: Arc<Registration>,
        counters: Arc<Counters>,
        (domain, device): (Arc<dyn Domain>, Option<Device>),
        (node_thread, event): (Arc<dyn NodeThread>, Event),
    ) -> Arc<Self> {
        Arc::new(Self {
            owner,
            domain,
            device,
            counters,
            node_thread,
            event,
            releasing: AtomicUsize::new(0),
            starved: AtomicBool::new(false),
            news: AtomicBool::new(false),
            mail: Mutex::default(),
            answered: Condvar::new(),
        })
    }

    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        self.news.load(Relaxed)
    }

    pub(crate) fn take_news(&self) -> News {
        let mut mail = lock(&self.mail);
        self.news.store(false, Relaxed);
        mem::take(&mut mail.news)
    }

    fn notify(&self, mail: MutexGuard<'_, Mail>) {
        self.news.store(true, Relaxed);
        drop(mail);
        self.event.notify();
        self.answered.notify_all();
    }

    /// The links that are alive.
    pub(crate) fn links(&self) -> Vec<Arc<Link>> {
        lock(&self.mail).links.iter().filter_map(|(_, link)| link.upgrade()).collect()
    }

    /// The latest link from `sender`, if it is alive.
    pub(crate) fn link(&self, sender: u64) -> Option<Arc<Link>> {
        lock(&self.mail).links.iter().rfind(|(id, _)| *id == sender)?.1.upgrade()
    }

    pub(crate) fn holds(&self) -> usize {
        self.links().iter().map(|link| link.page.holds().count()).sum()
    }

    /// Notes that `sender` is being asked for a link, unless there is one already.
    pub(crate) fn expect(&self, sender: u64, connection: &Connection) -> bool {
        let mut mail = lock(&self.mail);
        let linked = mail.links.iter().any(|(id, link)| *id == sender && link.strong_count() > 0);
        if !linked && !mail.awaited.contains(&(sender, connection.token)) {
            mail.awaited.push((sender, connection.token));
        }
        !linked
    }

    /// Waits until every sender that was asked has answered or died, or for `timeout`.
    pub(crate) fn await_links(&self, timeout: Duration) -> Result<()> {
        let waiting = |mail: &mut Mail| !mail.awaited.is_empty() && mail.news.error.is_none();
        let woken = self.answered.wait_timeout_while(lock(&self.mail), timeout, waiting);
        woken.unwrap_or_else(PoisonError::into_inner).0.news.error.take().map_or(Ok(()), Err)
    }

    pub(crate) fn attach(
        self: &Arc<Self>,
        peer: (&Arc<Connection>, &str),
        offer: LinkOffer,
        fds: Vec<OwnedFd>,
    ) -> Result<()> {
        let sender = offer.link.sender;
        let link = Arc::new(Link::attach(self, peer, offer, fds)?);
        let mut mail = lock(&self.mail);
        mail.links.retain(|(_, link)| link.strong_count() > 0);
        mail.links.push((sender, Arc::downgrade(&link)));
        mail.news.links.push(link);
        mail.awaited.retain(|&(awaited, _)| awaited != sender);
        self.notify(mail);
        Ok(())
    }

    /// No link will come from `sender`. An error is for the subscriber's next call to return.
    pub(crate) fn decline(&self, sender: Option<u64>, error: Option<Error>) {
        let mut mail = lock(&self.mail);
        mail.awaited.retain(|&(awaited, _)| Some(awaited) != sender);
        mail.news.error = mail.news.error.take().or(error);
        self.notify(mail);
    }

    /// A link has come and gone unseen, with so many messages.
    pub(crate) fn lose(&self, sender: u64, messages: u64) {
        let mut mail = lock(&self.mail);
        mail.news.lost = mail.news.lost.saturating_add(messages);
        drop(mail);
        self.decline(Some(sender), None);
    }

    pub(crate) fn add_segment(
        &self,
        sender: u64,
        (pool, extent): (PoolKind, Extent),
        fd: OwnedFd,
    ) -> Result<()> {
        if let Some(link) = self.link(sender) {
            link.add_segment(pool, extent, fd)?;
            self.notify(lock(&self.mail));
        }
        Ok(())
    }

    /// Ends the links over a connection: one sender's, or all. What they published stays readable.
    pub(crate) fn close(&self, connection: &Connection, sender: Option<u64>) {
        let mut ended = self.links();
        ended.retain(|link| {
            link.connection.token == connection.token
                && sender.is_none_or(|sender| sender == link.offer.link.sender)
        });
        ended.iter().for_each(|link| link.close());

        let mut mail = lock(&self.mail);
        let awaited = mail.awaited.len();
        mail.awaited.retain(|&(_, token)| sender.is_some() || token != connection.token);
        if ended.is_empty() && mail.awaited.len() == awaited {
            return;
        }
        // A subscriber that never looks must not gather ended links without bound.
        let News { links, lost, .. } = &mut mail.news;
        let mut excess = links.iter().filter(|link| link.is_closed()).count();
        excess = excess.saturating_sub(limits::ENDPOINTS);
        ended.extend(links.extract_if(.., |link| {
            let useless = link.is_closed() && (link.unread() == 0 || excess > 0);
            if useless {
                excess = excess.saturating_sub(1);
                *lost = lost.saturating_add(if link.carries_copies() { 0 } else { link.unread() });
            }
            useless
        }));
        self.notify(mail);
    }

    /// The subscriber will take nothing more, so no sender need keep anything for it, or wait.
    pub(crate) fn leave(&self) {
        for link in self.links() {
            link.page.set_cursor(Page::LEFT);
            link.sender_event.iter().for_each(Event::notify);
            if let Some((board, row)) = &link.row {
                board.report(*row, u64::MAX >> 1, false);
            }
        }
        self.take_news();
    }

    /// A dropped loan's hold has come free, now that the device has finished with it.
    pub(crate) fn released(&self) {
        // SeqCst: pairs with `Subscriber`'s check for room. Either it sees this hold free, or we
        // see that it waits for one.
        self.releasing.fetch_sub(1, SeqCst);
        if self.starved.swap(false, SeqCst) {
            self.event.notify();
        }
    }
}
