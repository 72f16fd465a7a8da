//! What one queue's links and segments need, and no message does.

use std::{os::fd::OwnedFd, sync::Arc, time::Instant};

use super::{
    dma_bufs,
    memory::Memory,
    queue::SendQueue,
    wake::{SleepPages, Waker},
};
use crate::{
    Domain, DomainId, Host, Result,
    domain::{PoolSpec, pace::Forecast},
    limits,
    os::{
        Lock,
        memory::{Peers, Words},
    },
    pool::{Extent, Mapped, Mapper, Pool, Strategy, granularity},
    queue::{ClaimBoard, Page, Ring, Writer},
    wire::{Connection, Features, Frame, LinkId, PoolKind, Registration},
};

/// Slots beyond the deepest reader's, so that the ring is not always full.
const SLACK: u64 = 32;

pub(super) struct Setup {
    pub(super) ring: Ring,
    pub(super) waker: Waker,
    /// How long a device takes over one of its messages.
    pub(super) forecast: Arc<Forecast>,
    /// One for each kind of pool.
    pub(super) mappers: [Mapper; 2],
    /// Frames are queued under this lock, so every link hears of every segment exactly once.
    pub(super) table: Lock<Table>,
}

#[derive(Default)]
pub(super) struct Table {
    /// `None` once the descriptors that only a new link would need have been closed.
    pub(super) ring_fd: Option<Arc<OwnedFd>>,
    pub(super) links: Vec<LinkEnd>,
    pub(super) boards: Vec<Board>,
    /// In the order of their offsets.
    pub(super) segments: Vec<Segment>,
    pub(super) dma_bufs: Vec<dma_bufs::Registered>,
    /// The offsets of the segments that are being made.
    pub(super) planned: Vec<(PoolKind, Extent)>,
    /// How many segments have been removed, of which readers are told.
    pub(super) removals: u64,
    pub(super) last_removal: Option<Instant>,
    /// Changes whenever offsets come free: see [`Mapper::create`].
    pub(super) generation: u64,
    /// The nodes of the latest links, whether or not those have ended.
    pub(super) recent_nodes: [u64; 8],
    pub(super) is_closed: bool,
}

/// The receiver of a link, and the way to it.
pub(super) struct LinkEnd {
    pub(super) id: LinkId,
    pub(super) connection: Arc<Connection>,
    pub(super) node_name: String,
    pub(super) page: Page,
    pub(super) wants_bodies: bool,
    pub(super) features: Features,
    /// Its claim board, and its row there.
    pub(super) row: Option<(DomainId, u8)>,
    /// Whether its end has yet to be told as a [`LinkEvent`](crate::LinkEvent).
    pub(super) owes_event: bool,
}

/// The claim board of the subscribers in one domain.
#[derive(Clone)]
pub(super) struct Board {
    pub(super) domain: DomainId,
    pub(super) claims: ClaimBoard,
    pub(super) fd: Arc<OwnedFd>,
}

pub(super) struct Segment {
    pub(super) kind: PoolKind,
    pub(super) extent: Extent,
    /// What the pool may use of it: all, unless other pools of this process have the rest.
    pub(super) part: Extent,
    pub(super) mapped: Mapped,
    /// `None` when the ring's is.
    pub(super) fd: Option<Arc<OwnedFd>>,
    /// Its frames are sent first, so that a reader can find it for any entry that names it.
    pub(super) is_in_pool: bool,
}

/// The width of a ring that keeps so many messages.
pub(super) fn slots_for(retained: u64) -> u64 {
    (retained + SLACK).next_power_of_two()
}

impl Setup {
    /// A queue of the endpoint `owner`, whose bodies `domain` addresses. The pool's length is its
    /// limit.
    pub(super) fn new(
        (owner, sleep_pages): (&Registration, &SleepPages),
        domain: &Arc<dyn Domain>,
        (pool, strategy): (PoolSpec, Strategy),
        history: u64,
    ) -> Result<(Self, SendQueue)> {
        let slots = slots_for(history);
        let (words, backed) = (Ring::words(Ring::MAX_SLOTS), Ring::words(slots as usize));
        let (words, ring_fd) =
            Words::create(("hazcat-ring", owner.id), words, backed, Peers::Read)?;
        let ring = Ring::new(words);

        let mut bodies = Pool::new(strategy, pool.len, granularity(&**domain, pool.memory));
        // Workers keep the segments of a lendable pool mapped by offset, and cannot be told.
        bodies.may_shrink = !pool.writable;
        // Twice the limit, so that the gaps that removed segments leave do not use up the offsets.
        let span = (2 * bodies.limit()).min(2 * limits::POOL);
        let spec = PoolKind::metadata_pool();
        let metadata = Pool::new(Strategy::default(), spec.len, granularity(&Host, spec.memory));
        let setup = Self {
            ring: ring.clone(),
            waker: Waker::new(sleep_pages, owner.node)?,
            forecast: Arc::default(),
            mappers: [
                Mapper::new(domain.clone(), PoolSpec { len: span, ..pool }),
                Mapper::new(Arc::new(Host), spec),
            ],
            table: Lock::new(Table { ring_fd: Some(ring_fd), ..Table::default() }),
        };
        Ok((
            setup,
            SendQueue::new(Writer::new(ring, slots, history), Memory::new(bodies, metadata)),
        ))
    }

    /// Sends what has been queued for its links.
    pub(super) fn flush(&self) {
        self.connections().iter().for_each(|connection| connection.flush());
    }

    /// Like `flush`, but it is in the peers' sockets afterwards, and so outlasts this process.
    pub(super) fn flush_now(&self) {
        self.connections().iter().for_each(|connection| connection.flush_now());
    }

    /// Whether some reader's node has yet to read what it was sent, as when it is stopped.
    pub(super) fn has_unread_frames(&self) -> bool {
        self.connections().iter().any(|connection| connection.has_unread())
    }

    fn connections(&self) -> Vec<Arc<Connection>> {
        self.table.lock().links.iter().map(|link| link.connection.clone()).collect()
    }
}

impl Table {
    /// Whether every reader of bodies can be told of segments that go, or come out of order.
    pub(super) fn can_remove_segments(&self) -> bool {
        let mut readers = self.links.iter().filter(|link| link.wants_bodies);
        readers.all(|link| link.features.contains(Features::SEGMENT_REMOVAL))
    }
}

impl LinkEnd {
    /// Whether the link only stands for loans that have outlived their subscriber.
    pub(super) fn has_left(&self) -> bool {
        self.page.cursor() == Page::LEFT
    }

    /// Queues a segment, unless this receiver has no use for it.
    pub(super) fn queue_segment(&self, Segment { kind, extent, fd, .. }: &Segment) {
        if (self.wants_bodies || *kind == PoolKind::Metadata) && !self.has_left() {
            let frame = Frame::Segment { link: self.id, pool: *kind, extent: *extent };
            self.connection.queue(&frame, fd.clone());
        }
    }
}
