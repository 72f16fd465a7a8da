//! The reading end of one link, which lives as long as its subscriber or any loan from it.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use super::Links;
use crate::{
    Error, Host, Result,
    domain::Access,
    limits,
    os::{
        Lock,
        dma_buf::{self, ReadStep},
        event::Event,
        fork::Origin,
        memory::{self, Peers, Words},
    },
    pool::Mapper,
    queue::{ClaimBoard, Page, Ring, SleepCount},
    wire::{Arrivals, Connection, Features, Frame, LinkOffer, Peer, PoolKind, Unmapped},
};

pub(crate) struct Link {
    pub(crate) offer: LinkOffer,
    /// The sender's node.
    pub(crate) peer: Peer,
    pub(crate) ring: Ring,
    pub(crate) page: Page,
    /// Where it agrees with others in its domain on who copies, if it has to copy.
    pub(crate) row: Option<(ClaimBoard, u8)>,
    /// Where the subscriber announces its sleep.
    pub(super) sleep_count: SleepCount,
    /// Where a lossless sender sleeps, until that has ended.
    room_event: Lock<Option<Event>>,
    /// Set if the sender publishes dma-bufs, and so must be told when one may have been let go.
    release_event: Option<Event>,
    pub(crate) origin: Origin,
    pub(crate) subscriber: Arc<Links>,
    /// Loans keep the connection open through this, and so keep their holds.
    pub(crate) connection: Arc<Connection>,
    pub(super) arrivals: Arc<Arrivals>,
    /// One for each kind of pool.
    mappers: [Mapper; 2],
    driver: Lock<DriverWork>,
    is_closed: AtomicBool,
    /// Whether the node's thread is to wake the subscriber when it has read all that has come.
    awaits_node: AtomicBool,
}

/// How the mapping of segments by a device's driver stands.
#[derive(Default)]
struct DriverWork {
    /// Whether the subscriber waits for it.
    is_awaited: bool,
    failure: Option<Error>,
}

impl Link {
    /// Checks and maps what a sender sent.
    pub(super) fn attach(
        subscriber: &Arc<Links>,
        connection: &Arc<Connection>,
        (offer, fds, arrivals): (LinkOffer, Vec<OwnedFd>, Arc<Arrivals>),
    ) -> Result<Self> {
        check_offer(subscriber, &offer)?;
        let (peer, sender) = (connection.peer(), offer.link.sender);
        // A publisher of the first release links whatever its schema.
        subscriber.owner.check_against(offer.message_type.as_ref(), &peer.name)?;
        let mut fds = fds.into_iter();
        let lacking = || Error::invalid("its link lacks a descriptor");
        let mut next = || fds.next().ok_or_else(lacking);
        let open = |fd: OwnedFd, maker, words, we| Words::open((fd.as_fd(), maker), words, we);

        let ring = Ring::new(open(next()?, sender, Ring::words(Ring::MAX_SLOTS), Peers::Read)?);
        memory::touch(ring.in_use());
        let page =
            Page::new(open(next()?, sender, Page::words(subscriber.owner.holds), Peers::Write)?);
        let mut row = None;
        if let Some(index) = offer.row {
            let words = ClaimBoard::words(limits::DEVICE_SUBSCRIBERS, Ring::MAX_SLOTS);
            let words = open(next()?, sender, words, Peers::Write)?;
            row = Some((ClaimBoard::new(words, limits::DEVICE_SUBSCRIBERS), index));
        }
        let mut room_event = None;
        if offer.has_room_event() {
            room_event = Some(Event::adopt(next()?).ok_or_else(lacking)?);
        }
        // Only the poller keeps the event on which the subscriber is woken, so that costs no
        // descriptor here.
        let sleep_count = match offer.extensions.sleep_count {
            Some(index) => {
                let words = open(next()?, peer.node, LinkOffer::SLEEP_PAGE_WORDS, Peers::Write)?;
                subscriber.poller.epoll.watch(Event::adopt(next()?).ok_or_else(lacking)?)?;
                let word = usize::from(index) * LinkOffer::SLEEP_COUNT_STRIDE % words.len();
                SleepCount::new(words, word)
            }
            None => {
                let event = Event::new()?;
                subscriber.poller.epoll.watch(&event)?;
                connection.send(&Frame::WakeEvent(offer.link), [event.0]);
                page.sleep_count()
            }
        };
        let mut release_event = None;
        if offer.extensions.has_dma_bufs {
            release_event = Some(Event::adopt(next()?).ok_or_else(lacking)?);
        }
        Ok(Self {
            mappers: [
                Mapper::new(subscriber.domain.clone(), offer.pool(PoolKind::Bodies)),
                Mapper::new(Arc::new(Host), offer.pool(PoolKind::Metadata)),
            ],
            offer,
            peer,
            ring,
            page,
            row,
            sleep_count,
            room_event: Lock::new(room_event),
            release_event,
            origin: subscriber.origin,
            subscriber: subscriber.clone(),
            connection: connection.clone(),
            arrivals,
            driver: Lock::default(),
            is_closed: AtomicBool::new(false),
            awaits_node: AtomicBool::new(false),
        })
    }

    /// Whether the sender is another subscriber, which offers its copies.
    pub(crate) fn carries_copies(&self) -> bool {
        self.offer.message_type.is_none()
    }

    /// Whether the sender has ended. If so, its ring is final and all its segments have arrived.
    pub(crate) fn is_closed(&self) -> bool {
        // Acquire: pairs with `close`.
        self.is_closed.load(Acquire)
    }

    /// Returns whether it was open.
    pub(super) fn close(&self) -> bool {
        // Release: pairs with `is_closed`. The socket ordered the sender's last push before this.
        let was_closed = self.is_closed.swap(true, Release);
        let event = self.room_event.lock().take();
        drop(event);
        !was_closed
    }

    /// Messages published and not yet passed, whether or not they have reached the ring.
    pub(crate) fn unread(&self) -> u64 {
        self.ring.promised().saturating_sub(self.page.cursor())
    }

    /// Wakes a lossless sender that waits for room.
    pub(super) fn notify_sender(&self) {
        let event = self.room_event.lock().clone();
        if let Some(event) = event {
            event.notify();
        }
    }

    /// To be called when a hold was cleared or the cursor has moved, and a dma-buf may have come free
    /// by that. The system call orders those stores before the sender's look.
    #[inline]
    pub(super) fn notify_of_release(&self) {
        if let Some(event) = &self.release_event {
            event.notify();
        }
    }

    /// Tells the driver of the dma-buf with this offset of a read, if this link maps bodies.
    #[cold]
    pub(super) fn sync_dma_buf(&self, offset: u64, step: ReadStep) -> Result<()> {
        self.arrivals.dma_buf(offset).map_or(Ok(()), |files| dma_buf::sync(&files, step))
    }

    /// Tells the other subscribers of its domain that it wants no copy below `position`.
    pub(crate) fn report_passed(&self, position: u64) {
        if let Some((board, row)) = &self.row {
            board.report(*row, position, false);
        }
    }

    pub(super) fn report_left(&self) {
        if let Some((board, row)) = &self.row {
            board.report_left(*row);
        }
    }

    /// The descriptor that came with a message, which was sent before that was published.
    pub(crate) fn take_descriptor(&self, sequence: u64) -> Option<OwnedFd> {
        self.arrivals.take_descriptor(sequence).or_else(|| {
            self.connection.read_until(|| self.arrivals.has_descriptor(sequence));
            self.arrivals.take_descriptor(sequence)
        })
    }

    /// Closes the oldest descriptors that nobody has taken, beyond those of the messages that the
    /// subscriber holds or has yet to take.
    pub(crate) fn limit_descriptors(&self) {
        self.arrivals
            .keep_descriptors(self.page.holds().count() + self.subscriber.spare_descriptors);
    }

    /// Maps the segments that have arrived ahead of need, which also closes their descriptors. A
    /// failure is met again when one is needed, and there is somebody to tell.
    pub(crate) fn map_arrivals(self: &Arc<Self>) {
        self.arrivals.release_unused();
        let (for_cpu, for_driver): (Vec<_>, Vec<_>) =
            self.arrivals.unmapped().into_iter().partition(|it| !self.needs_driver(it));
        let _ = for_cpu.iter().try_for_each(|segment| self.map(segment));
        if !for_driver.is_empty() {
            self.map_on_worker();
        }
    }

    /// Has the subscriber woken once the node's thread has handled all that has come.
    pub(super) fn wake_when_caught_up(self: &Arc<Self>) {
        // Relaxed: whoever finds it set is woken after it is cleared, and then looks again.
        if !self.awaits_node.swap(true, Relaxed) {
            let link = Arc::downgrade(self);
            self.subscriber.node.run_when_caught_up(Box::new(move || {
                if let Some(link) = link.upgrade() {
                    link.awaits_node.store(false, Relaxed);
                    link.subscriber.poller.notify();
                }
            }));
        }
    }

    fn needs_driver(&self, segment: &Unmapped) -> bool {
        !self.mappers[segment.pool as usize].is_host()
    }

    fn map(&self, segment: &Unmapped) -> Result<()> {
        let Unmapped { extent, generation, files, .. } = segment;
        let mapper = &self.mappers[segment.pool as usize];
        let mapped = match segment.is_dma_buf {
            true => mapper.open_dma_buf(*extent, files)?,
            false => {
                mapper.open((*extent, *generation), (files[0].as_fd(), self.offer.link.sender))?
            }
        };
        self.arrivals.install(segment, mapped);
        Ok(())
    }

    /// Maps a segment that the subscriber needs, and returns whether that is done. A driver may take
    /// any time, so it is called on another thread, which wakes the subscriber afterwards.
    pub(super) fn map_now(self: &Arc<Self>, segment: &Unmapped) -> Result<bool> {
        if !self.needs_driver(segment) {
            return self.map(segment).map(|()| true);
        }
        let mut driver = self.driver.lock();
        if let Some(failure) = driver.failure.take() {
            return Err(failure);
        }
        let was_awaited = std::mem::replace(&mut driver.is_awaited, true);
        drop(driver);
        if !was_awaited {
            self.map_on_worker();
        }
        Ok(false)
    }

    fn map_on_worker(self: &Arc<Self>) {
        let Links { device: Some(device), worker, .. } = &*self.subscriber else { return };
        let link = Arc::downgrade(self);
        device.run_slow(worker, move || {
            let Some(link) = link.upgrade() else { return };
            let outcome = link.arrivals.unmapped().iter().try_for_each(|segment| link.map(segment));
            let mut driver = link.driver.lock();
            if std::mem::take(&mut driver.is_awaited) {
                driver.failure = outcome.err();
                drop(driver);
                link.subscriber.poller.notify();
            }
        });
    }
}

/// The memory is never taken on trust: a device's address must not reach the CPU.
fn check_offer(Links { owner, .. }: &Links, offer: &LinkOffer) -> Result<()> {
    let is_sound = owner.access(offer.memory) == Some(offer.access)
        && (offer.access == Access::Copy) == offer.row.is_some()
        && (!offer.extensions.has_dma_bufs
            || (offer.memory.is_host() && owner.supports(Features::DMA_BUFS)))
        && offer.span <= 2 * limits::POOL as u64
        && match (&offer.message_type, &owner.message_type) {
            (None, _) => owner.uploads() && offer.memory == owner.domain,
            (Some(theirs), ours) => {
                theirs.validate().is_ok() && ours.as_ref().is_none_or(|ours| ours == theirs)
            }
        };
    match is_sound {
        true => Ok(()),
        false => Err(Error::invalid("it offered a link that this subscriber did not ask for")),
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.report_left();
        if !self.is_closed() {
            self.connection.send(&Frame::Released(self.offer.link), []);
        }
    }
}
