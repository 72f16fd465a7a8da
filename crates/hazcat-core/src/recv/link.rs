//! The reading end of one link, which lives as long as its subscriber or any loan from it.

use std::{
    collections::VecDeque,
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc, Mutex,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Release},
        },
    },
};

use super::Links;
use crate::{
    Domain, Error, Host, Result,
    domain::{Access, PoolSpec, Segment},
    limits,
    os::{
        event::Event,
        fork::Origin,
        lock,
        memory::{self, Peers, Words},
    },
    pool::{self, Extent, Mappings, View},
    queue::{ClaimBoard, Page, Ring},
    send::{BOARD_WORDS, Metadata},
    wire::{Connection, Frame, LinkOffer, PoolKind},
};

pub(crate) struct Link {
    pub(crate) offer: LinkOffer,
    /// The name of the sender's node.
    pub(crate) node: String,
    pub(crate) ring: Ring,
    pub(crate) page: Page,
    /// Where it agrees with others in its domain on who copies, if it has to copy.
    pub(crate) row: Option<(ClaimBoard, u8)>,
    /// Where a lossless sender sleeps.
    pub(crate) sender_event: Option<Event>,
    pub(crate) origin: Origin,
    pub(crate) incoming: Arc<Links>,
    /// Loans keep the connection open through this, and so keep their holds.
    pub(crate) connection: Arc<Connection>,
    closed: AtomicBool,
    /// Segments that the node's thread received and the subscriber has not yet opened.
    arrivals: Mutex<VecDeque<Arrival>>,
    /// One for each kind of pool. Apart from `arrivals`, so that a slow driver never holds up the node's thread.
    mapped: Mutex<[Mappings; 2]>,
    /// Descriptors that belong to messages, by sequence number. The oldest give way.
    descriptors: Mutex<VecDeque<(u64, OwnedFd)>>,
}

struct Arrival {
    pool: PoolKind,
    extent: Extent,
    memory: Memory,
}

/// Memory for the CPU is mapped as it comes, which frees its descriptor. All that needs a driver is left
/// to the subscriber's thread.
enum Memory {
    Opened(Box<dyn Segment>),
    Unopened(OwnedFd),
}

/// The subscriber's own index of an link's segments. Its addresses are good while the link lives.
#[derive(Default)]
pub(crate) struct Views {
    pub(crate) bodies: View,
    pub(crate) notes: View,
}

impl Link {
    /// Checks and maps what a sender sent.
    pub(crate) fn attach(
        incoming: &Arc<Links>,
        (connection, node): (&Arc<Connection>, &str),
        offer: LinkOffer,
        fds: Vec<OwnedFd>,
    ) -> Result<Self> {
        let owner = &incoming.owner;
        let must_copy = offer.access == Access::Copy;
        // The memory is never taken on trust: a device's address must not reach the CPU.
        let sound = owner.access(offer.memory) == Some(offer.access)
            && must_copy == offer.row.is_some()
            && offer.span <= 2 * limits::POOL as u64
            && match (&offer.message_type, &owner.message_type) {
                (None, _) => owner.uploads() && offer.memory == owner.domain,
                (Some(theirs), ours) => {
                    theirs.validate().is_ok() && ours.as_ref().is_none_or(|ours| ours == theirs)
                }
            };
        if !sound {
            return Err(Error::invalid("it offered a link that this subscriber did not ask for"));
        }
        let mut fds = fds.into_iter();
        let lacking = || Error::invalid("its link lacks a descriptor");
        let mut open = |words, we| Words::open(fds.next().ok_or_else(lacking)?.as_fd(), words, we);
        let ring = Ring::new(open(Ring::words(Ring::MAX_SLOTS), Peers::Read)?);
        memory::touch(ring.in_use());
        let page = Page::new(open(Page::words(owner.holds), Peers::Write)?);
        let row = match offer.row {
            Some(row) => {
                Some((ClaimBoard::new(open(BOARD_WORDS, Peers::Write)?, limits::ENDPOINTS), row))
            }
            None => None,
        };
        let event = offer.lossless.then(|| fds.next().and_then(Event::adopt).ok_or_else(lacking));
        let pools = [(incoming.domain.clone(), offer.pool()), (Arc::new(Host), Metadata::pool())];
        Ok(Self {
            sender_event: event.transpose()?,
            offer,
            node: node.into(),
            ring,
            page,
            row,
            origin: Origin::here(),
            incoming: incoming.clone(),
            connection: connection.clone(),
            closed: AtomicBool::new(false),
            arrivals: Mutex::default(),
            mapped: Mutex::new(pools.map(|(domain, pool)| Mappings::new(domain, pool))),
            descriptors: Mutex::default(),
        })
    }

    /// Whether the sender is a peer subscriber that offers its copies.
    pub(crate) fn carries_copies(&self) -> bool {
        self.offer.message_type.is_none()
    }

    /// Whether the sender has ended. If so, its ring is final and all its segments have arrived.
    pub(crate) fn is_closed(&self) -> bool {
        // Acquire: pairs with `close`.
        self.closed.load(Acquire)
    }

    pub(crate) fn close(&self) {
        // Release: pairs with `is_closed`. The socket ordered the sender's last push before this.
        self.closed.store(true, Release);
    }

    /// Messages published and not yet passed, whether or not they have reached the ring.
    pub(crate) fn unread(&self) -> u64 {
        self.ring.promised().saturating_sub(self.page.cursor())
    }

    /// One of the sender's pools.
    pub(crate) fn pool(&self, kind: PoolKind) -> PoolSpec {
        match kind {
            PoolKind::Bodies => self.offer.pool(),
            PoolKind::Metadata => Metadata::pool(),
        }
    }

    pub(crate) fn attach_descriptor(&self, sequence: u64, fd: OwnedFd) {
        let mut descriptors = lock(&self.descriptors);
        descriptors.push_back((sequence, fd));
        // Those of the messages that the subscriber holds, and of those that it has yet to take.
        let excess = descriptors.len().saturating_sub(self.page.holds().count() + limits::CALLS);
        descriptors.drain(..excess);
    }

    /// The descriptor that came with a message, which was sent before that was published.
    pub(crate) fn take_descriptor(&self, sequence: u64) -> Option<OwnedFd> {
        self.incoming.node_thread.catch_up(&self.connection);
        let mut descriptors = lock(&self.descriptors);
        let index = descriptors.iter().position(|(known, _)| *known == sequence)?;
        descriptors.remove(index).map(|(_, fd)| fd)
    }

    pub(crate) fn add_segment(&self, pool: PoolKind, extent: Extent, fd: OwnedFd) -> Result<()> {
        let spec = self.pool(pool);
        extent.check(spec.len as u64)?;
        let is_for_cpu = pool == PoolKind::Metadata || self.incoming.device.is_none();
        let open = || Host.reserve(spec)?.open(0, extent.len as usize, fd.as_fd());
        // A failure to map is met again by `import`, which has somebody to tell.
        let memory = match (is_for_cpu && spec.memory.is_host()).then(open) {
            Some(Ok(segment)) => Memory::Opened(segment),
            _ => Memory::Unopened(fd),
        };
        let mut arrivals = lock(&self.arrivals);
        limits::check("the segments of a link", arrivals.len() + 1, 1, 2 * pool::MAX_SEGMENTS)?;
        arrivals.push_back(Arrival { pool, extent, memory });
        Ok(())
    }

    /// Opens the segments that have arrived. One that fails is tried again by the next call.
    pub(crate) fn import(&self, views: &mut Views) -> Result<()> {
        loop {
            let Some(arrival) = lock(&self.arrivals).pop_front() else { return Ok(()) };
            let view = match arrival.pool {
                PoolKind::Bodies => &mut views.bodies,
                PoolKind::Metadata => &mut views.notes,
            };
            let extent = arrival.extent;
            if extent.offset < view.end() {
                return Err(Error::invalid("it sent segments that overlap"));
            }
            let mapped = &mut lock(&self.mapped)[arrival.pool as usize];
            let address = match arrival.memory {
                Memory::Opened(segment) => mapped.keep(segment),
                Memory::Unopened(ref fd) => mapped
                    .open(extent, fd.as_fd())
                    .inspect_err(|_| lock(&self.arrivals).push_front(arrival))?,
            };
            view.insert(extent, address);
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if !self.is_closed() {
            self.connection.send(&Frame::Released(self.offer.link), []);
        }
    }
}
