//! One subscriber's links, as its own thread and its node's thread share them.

use std::{
    mem,
    os::fd::OwnedFd,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{Relaxed, SeqCst},
        },
    },
};

use super::Link;
use crate::{
    Domain, Error, LinkChange, Result,
    counters::Counters,
    domain::fence_thread::Device,
    handoff::{NodeThread, Worker},
    limits,
    marks::{LIFESPAN, ORIGIN},
    os::{
        Guard, Lock,
        event::{Deadline, Poller},
        fork::Origin,
    },
    queue::Page,
    wire::{Arrivals, Connection, Frame, LinkOffer, Peer, Registration},
};

/// How many ended publishers' unread messages are kept for a lossy subscriber.
const MOST_ENDED: usize = 256;

/// Whether a subscriber takes links from a node.
pub(crate) type PeerFilter = Box<dyn Fn(&Peer) -> bool + Send + Sync>;
type LossHandler = Box<dyn Fn(&Link, u64) + Send + Sync>;

pub(crate) struct LinksSettings {
    pub(crate) domain: Arc<dyn Domain>,
    pub(crate) device: Option<Device>,
    pub(crate) node: Arc<dyn NodeThread>,
    pub(crate) poller: Arc<Poller>,
    pub(crate) accepts: Option<PeerFilter>,
    pub(crate) spare_descriptors: usize,
}

pub(crate) struct Links {
    pub(crate) owner: Arc<Registration>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) domain: Arc<dyn Domain>,
    pub(crate) device: Option<Device>,
    pub(crate) node: Arc<dyn NodeThread>,
    /// Where the subscriber sleeps.
    pub(crate) poller: Arc<Poller>,
    pub(crate) origin: Origin,
    /// Has the driver map segments.
    pub(super) worker: Worker,
    accepts: Option<PeerFilter>,
    /// How many descriptors each link keeps for messages that have not been taken.
    pub(super) spare_descriptors: usize,
    /// Told the link and the number of each message that could not be copied.
    on_loss: OnceLock<LossHandler>,
    pub(super) expected: super::mirrored::Expected,
    /// Dropped loans whose holds wait for the device, and whether the subscriber waits for one.
    releasing: AtomicUsize,
    awaits_release: AtomicBool,
    /// Only a hint that `shared` is worth locking, so relaxed. A sleeper is woken after it is set,
    /// and the system calls order the two.
    has_news: AtomicBool,
    shared: Lock<Shared>,
}

#[derive(Default)]
struct Shared {
    /// Every link that the subscriber or a loan still has, by its sender.
    links: Vec<(u64, Weak<Link>)>,
    news: News,
    /// The senders that `build` is waiting for, each with the connection that was asked.
    awaited: Vec<(u64, u64)>,
    has_left: bool,
}

/// What the node's thread has found out since the subscriber last looked.
#[derive(Default)]
pub(crate) struct News {
    pub(crate) links: Vec<Arc<Link>>,
    pub(crate) error: Option<Error>,
    /// Messages of links that never arrived.
    pub(crate) unreadable: u64,
    /// Unread messages of ended links that were too many to keep.
    pub(crate) overtaken: u64,
}

impl Links {
    pub(crate) fn new(
        owner: Arc<Registration>,
        counters: Arc<Counters>,
        settings: LinksSettings,
    ) -> Arc<Self> {
        let LinksSettings { domain, device, node, poller, accepts, spare_descriptors } = settings;
        Arc::new(Self {
            owner,
            counters,
            domain,
            device,
            node,
            poller,
            origin: Origin::here(),
            worker: Worker::new("hazcat-map"),
            accepts,
            expected: <_>::default(),
            spare_descriptors,
            on_loss: OnceLock::new(),
            releasing: AtomicUsize::new(0),
            awaits_release: AtomicBool::new(false),
            has_news: AtomicBool::new(false),
            shared: Lock::default(),
        })
    }

    #[inline(always)]
    pub(crate) fn has_news(&self) -> bool {
        self.has_news.load(Relaxed)
    }

    pub(crate) fn take_news(&self) -> News {
        let mut shared = self.shared.lock();
        self.has_news.store(false, Relaxed);
        mem::take(&mut shared.news)
    }

    fn notify(&self, shared: Guard<'_, Shared>) {
        self.has_news.store(true, Relaxed);
        drop(shared);
        self.poller.notify();
    }

    /// Tells the subscriber that some link's segments have changed.
    pub(crate) fn notify_of_segments(&self) {
        self.notify(self.shared.lock());
    }

    /// The links that are alive.
    pub(crate) fn all(&self) -> Vec<Arc<Link>> {
        self.shared.lock().links.iter().filter_map(|(_, link)| link.upgrade()).collect()
    }

    /// The latest link from `sender`, if it is alive.
    pub(crate) fn from(&self, sender: u64) -> Option<Arc<Link>> {
        self.shared.lock().links.iter().rfind(|(id, _)| *id == sender)?.1.upgrade()
    }

    pub(crate) fn holds(&self) -> usize {
        self.all().iter().map(|link| link.page.holds().count()).sum()
    }

    /// How many ended publishers' unread messages are kept for it. Each costs a few mappings.
    pub(crate) fn most_ended(&self) -> usize {
        if self.owner.lossless { limits::DEPTH } else { MOST_ENDED }
    }

    /// Notes that `sender` is being asked for a link, unless there is one already.
    pub(crate) fn expect(&self, sender: u64, connection: &Connection) -> bool {
        let mut shared = self.shared.lock();
        let is_linked =
            shared.links.iter().any(|(id, link)| *id == sender && link.strong_count() > 0);
        // A connection is closed before `close` is called for it, which needs this lock.
        let is_needed = !is_linked && !connection.is_closed();
        if is_needed && !shared.awaited.contains(&(sender, connection.token)) {
            shared.awaited.push((sender, connection.token));
        }
        is_needed
    }

    /// Waits until every sender that was asked has answered or died, or until the deadline.
    pub(crate) fn await_links(&self, deadline: Deadline) -> Result<()> {
        loop {
            let mut shared = self.shared.lock();
            let (error, is_done) = (shared.news.error.take(), shared.awaited.is_empty());
            drop(shared);
            error.map_or_else(|| self.origin.check(), Err)?;
            if is_done || deadline.passed() {
                return Ok(());
            }
            self.poller.epoll.wait(deadline)?;
        }
    }

    /// Takes a new link, and returns whether it is wanted.
    pub(crate) fn attach(
        self: &Arc<Self>,
        connection: &Arc<Connection>,
        mut offer: (LinkOffer, Vec<OwnedFd>, Arc<Arrivals>),
    ) -> Result<bool> {
        let sender = offer.0.link.sender;
        let is_publisher = offer.0.message_type.is_some();
        if is_publisher && self.accepts.as_ref().is_some_and(|accepts| !accepts(&connection.peer()))
        {
            self.decline(Some(sender), None);
            return Ok(false);
        }
        let attributes = mem::take(&mut offer.0.extensions.attributes);
        // The link keeps only those that its reader needs.
        let kept = [LIFESPAN, ORIGIN].into_iter().filter_map(|key| attributes.get_key_value(key));
        offer.0.extensions.attributes.extend(kept.map(|(key, it)| (key.clone(), it.clone())));
        let link = Arc::new(Link::attach(self, connection, offer)?);
        let mut shared = self.shared.lock();
        if !shared.has_left {
            shared.links.retain(|(_, link)| link.strong_count() > 0);
            shared.links.push((sender, Arc::downgrade(&link)));
            shared.news.links.push(link.clone());
            shared.awaited.retain(|&(awaited, _)| awaited != sender);
            if is_publisher {
                // Under the lock, so that a `build` that has its link has the event too.
                let made = || LinkChange::Made { attributes };
                self.counters.link_events.queue(sender, &link.peer.name, made);
            }
        }
        self.notify(shared);
        self.counters.link_events.notify();
        Ok(true)
    }

    /// No link will come from `sender`. An error is for the subscriber's next call to return.
    pub(crate) fn decline(&self, sender: Option<u64>, error: Option<Error>) {
        let mut shared = self.shared.lock();
        shared.awaited.retain(|&(awaited, _)| Some(awaited) != sender);
        shared.news.error = shared.news.error.take().or(error);
        self.notify(shared);
    }

    /// A link has come and gone unseen, with so many messages.
    pub(crate) fn lose(&self, sender: u64, messages: u64) {
        let mut shared = self.shared.lock();
        shared.news.unreadable = shared.news.unreadable.saturating_add(messages);
        drop(shared);
        self.decline(Some(sender), None);
    }

    /// Ends the links over a connection: one sender's, or all. What they published stays readable.
    pub(crate) fn close(&self, connection: &Connection, sender: Option<u64>) {
        let mut ended =
            sender.map_or_else(|| self.all(), |sender| Vec::from_iter(self.from(sender)));
        ended.retain(|link| link.connection.token == connection.token);
        for link in ended.iter().filter(|link| link.close() && !link.carries_copies()) {
            let events = &self.counters.link_events;
            events.queue(link.offer.link.sender, &link.peer.name, || LinkChange::Ended);
            events.notify();
        }

        let mut shared = self.shared.lock();
        let awaited = shared.awaited.len();
        shared.awaited.retain(|&(_, token)| sender.is_some() || token != connection.token);
        if ended.is_empty() && shared.awaited.len() == awaited {
            return;
        }
        // A subscriber that never looks must not gather ended links without bound.
        let News { links, overtaken, .. } = &mut shared.news;
        ended.extend(links.extract_if(.., |link| link.is_closed() && link.unread() == 0));
        let excess =
            links.iter().filter(|link| link.is_closed()).count().saturating_sub(self.most_ended());
        for link in links.extract_if(.., |link| link.is_closed()).take(excess) {
            *overtaken =
                overtaken.saturating_add(if link.carries_copies() { 0 } else { link.unread() });
            ended.push(link);
        }
        self.notify(shared);
    }

    /// The subscriber will take nothing more, so no sender need keep anything for it, or wait.
    pub(crate) fn leave(&self) {
        self.shared.lock().has_left = true;
        for link in self.all() {
            link.page.set_cursor(Page::LEFT);
            link.notify_sender();
            link.notify_of_release();
            // Without loans the link is dropped next, and the sender hears of that.
            if link.offer.extensions.never_waits || link.page.holds().count() > 0 {
                link.connection.send(&Frame::Left(link.offer.link), []);
            }
            link.report_left();
        }
        self.take_news();
    }

    /// `tell` is called on the subscriber's thread.
    pub(crate) fn on_loss(&self, tell: impl Fn(&Link, u64) + Send + Sync + 'static) {
        let _ = self.on_loss.set(Box::new(tell));
    }

    pub(crate) fn report_loss(&self, link: &Link, sequence: u64) {
        if let Some(tell) = self.on_loss.get() {
            tell(link, sequence);
        }
    }

    /// A dropped loan's hold waits for the device.
    pub(super) fn begin_release(&self) {
        self.releasing.fetch_add(1, SeqCst);
    }

    /// That hold has come free.
    pub(super) fn end_release(&self) {
        // SeqCst: pairs with `await_release`. Either the subscriber finds this hold free, or we
        // see that it waits for one.
        self.releasing.fetch_sub(1, SeqCst);
        if self.awaits_release.swap(false, SeqCst) {
            self.poller.notify();
        }
    }

    /// Whether the device has yet to release a hold. If so, the subscriber is woken when it does.
    /// Look for room once more after this.
    pub(crate) fn await_release(&self) -> bool {
        // SeqCst: pairs with `end_release`.
        self.awaits_release.store(true, SeqCst);
        self.releasing.load(SeqCst) > 0
    }
}
