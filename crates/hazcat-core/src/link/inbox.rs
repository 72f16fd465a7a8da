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

use super::{
    Connection, Inlet, Registration,
    wire::{LinkOffer, PoolKind},
};
use crate::{
    Domain, Error, Result,
    counters::Counters,
    domain::completion::Device,
    limits,
    os::{bell::Bell, lock},
    pool::Extent,
    queue::Page,
};

/// The node's thread, as a link sees it. Holding this keeps the thread running.
pub(crate) trait Exchange: Send + Sync {
    /// Handles what has arrived on a connection now, on the caller's thread.
    fn catch_up(&self, connection: &Connection);

    /// The same for every connection, those not yet accepted too.
    fn catch_up_all(&self);

    /// Rings a bell at a later time.
    fn ring_at(&self, time: Instant, bell: &Bell);
}

pub(crate) struct Inbox {
    pub(crate) owner: Arc<Registration>,
    pub(crate) domain: Arc<dyn Domain>,
    pub(crate) device: Option<Device>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) exchange: Arc<dyn Exchange>,
    /// Where the subscriber sleeps.
    pub(crate) bell: Bell,
    /// Dropped loans whose holds wait for the device, and whether the subscriber waits for one.
    pub(crate) releasing: AtomicUsize,
    pub(crate) starved: AtomicBool,
    /// Only a hint that `mail` is worth locking, so relaxed. A sleeper is woken after it is set,
    /// and the bell's system calls order the two.
    news: AtomicBool,
    mail: Mutex<Mail>,
    answered: Condvar,
}

#[derive(Default)]
struct Mail {
    /// Every link that the subscriber or a loan still has, by its source.
    links: Vec<(u64, Weak<Inlet>)>,
    news: News,
    /// The sources that `build` is waiting for, each with the connection that was asked.
    awaited: Vec<(u64, u64)>,
}

#[derive(Default)]
pub(crate) struct News {
    pub(crate) links: Vec<Arc<Inlet>>,
    pub(crate) error: Option<Error>,
    /// Unread messages of ended links that could not be kept.
    pub(crate) lost: u64,
}

impl Inbox {
    pub(crate) fn new(
        owner: Arc<Registration>,
        counters: Arc<Counters>,
        (domain, device): (Arc<dyn Domain>, Option<Device>),
        (exchange, bell): (Arc<dyn Exchange>, Bell),
    ) -> Arc<Self> {
        Arc::new(Self {
            owner,
            domain,
            device,
            counters,
            exchange,
            bell,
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
        self.bell.ring();
        self.answered.notify_all();
    }

    /// The links that are alive.
    pub(crate) fn inlets(&self) -> Vec<Arc<Inlet>> {
        lock(&self.mail).links.iter().filter_map(|(_, inlet)| inlet.upgrade()).collect()
    }

    /// The latest link from `source`, if it is alive.
    pub(crate) fn inlet(&self, source: u64) -> Option<Arc<Inlet>> {
        lock(&self.mail).links.iter().rfind(|(id, _)| *id == source)?.1.upgrade()
    }

    pub(crate) fn holds(&self) -> usize {
        self.inlets().iter().map(|inlet| inlet.page.holds().count()).sum()
    }

    /// Notes that `source` is being asked for a link, unless there is one already.
    pub(crate) fn expect(&self, source: u64, connection: &Connection) -> bool {
        let mut mail = lock(&self.mail);
        let linked = mail.links.iter().any(|(id, inlet)| *id == source && inlet.strong_count() > 0);
        if !linked && !mail.awaited.contains(&(source, connection.token)) {
            mail.awaited.push((source, connection.token));
        }
        !linked
    }

    /// Waits until every source that was asked has answered or died, or for `timeout`.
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
        let source = offer.link.source;
        let inlet = Arc::new(Inlet::attach(self, peer, offer, fds)?);
        let mut mail = lock(&self.mail);
        mail.links.retain(|(_, inlet)| inlet.strong_count() > 0);
        mail.links.push((source, Arc::downgrade(&inlet)));
        mail.news.links.push(inlet);
        mail.awaited.retain(|&(awaited, _)| awaited != source);
        self.notify(mail);
        Ok(())
    }

    /// No link will come from `source`. An error is for the subscriber's next call to return.
    pub(crate) fn decline(&self, source: Option<u64>, error: Option<Error>) {
        let mut mail = lock(&self.mail);
        mail.awaited.retain(|&(awaited, _)| Some(awaited) != source);
        mail.news.error = mail.news.error.take().or(error);
        self.notify(mail);
    }

    /// A link has come and gone unseen, with so many messages.
    pub(crate) fn lose(&self, source: u64, messages: u64) {
        let mut mail = lock(&self.mail);
        mail.news.lost = mail.news.lost.saturating_add(messages);
        drop(mail);
        self.decline(Some(source), None);
    }

    pub(crate) fn add_segment(
        &self,
        source: u64,
        (pool, extent): (PoolKind, Extent),
        fd: OwnedFd,
    ) -> Result<()> {
        if let Some(inlet) = self.inlet(source) {
            inlet.add_segment(pool, extent, fd)?;
            self.notify(lock(&self.mail));
        }
        Ok(())
    }

    /// Ends the links over a connection: one source's, or all. What they published stays readable.
    pub(crate) fn close(&self, connection: &Connection, source: Option<u64>) {
        let mut ended = self.inlets();
        ended.retain(|inlet| {
            inlet.connection.token == connection.token
                && source.is_none_or(|source| source == inlet.offer.link.source)
        });
        ended.iter().for_each(|inlet| inlet.close());

        let mut mail = lock(&self.mail);
        let awaited = mail.awaited.len();
        mail.awaited.retain(|&(_, token)| source.is_some() || token != connection.token);
        if ended.is_empty() && mail.awaited.len() == awaited {
            return;
        }
        // A subscriber that never looks must not gather ended links without bound.
        let News { links, lost, .. } = &mut mail.news;
        let mut excess = links.iter().filter(|inlet| inlet.is_closed()).count();
        excess = excess.saturating_sub(limits::ENDPOINTS);
        ended.extend(links.extract_if(.., |inlet| {
            let useless = inlet.is_closed() && (inlet.unread() == 0 || excess > 0);
            if useless {
                excess = excess.saturating_sub(1);
                *lost = lost.saturating_add(if inlet.is_relay() { 0 } else { inlet.unread() });
            }
            useless
        }));
        self.notify(mail);
    }

    /// The subscriber will take nothing more, so no source need keep anything for it, or wait.
    pub(crate) fn leave(&self) {
        for inlet in self.inlets() {
            inlet.page.set_cursor(Page::LEFT);
            inlet.source_bell.iter().for_each(Bell::ring);
            if let Some((board, seat)) = &inlet.seat {
                board.report(*seat, u64::MAX >> 1, false);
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
            self.bell.ring();
        }
    }
}
