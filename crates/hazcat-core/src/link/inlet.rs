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

use memmap2::MmapRaw;

use super::{
    Connection, Inbox,
    outlet::BOARD_WORDS,
    wire::{Frame, LinkOffer, PoolKind},
};
use crate::{
    Error, Host, Result,
    domain::{Access, DomainId, host::HostMemory},
    limits,
    os::{
        bell::Bell,
        fork::Origin,
        lock,
        memory::{self, Peers, Words},
    },
    pool::{self, Extent, Mappings, View},
    queue::{Board, Page, Ring},
};

pub(crate) struct Inlet {
    pub(crate) offer: LinkOffer,
    /// The name of the source's node.
    pub(crate) node: String,
    pub(crate) ring: Ring,
    pub(crate) page: Page,
    /// Where it agrees with others in its domain on who copies, if it has to copy.
    pub(crate) seat: Option<(Board, u8)>,
    /// Where a lossless source sleeps.
    pub(crate) source_bell: Option<Bell>,
    pub(crate) origin: Origin,
    pub(crate) inbox: Arc<Inbox>,
    /// Loans keep the connection open through this, and so keep their holds.
    pub(crate) connection: Arc<Connection>,
    closed: AtomicBool,
    /// Segments that the node's thread received and the subscriber has not yet opened.
    arrivals: Mutex<VecDeque<Arrival>>,
    /// One for each kind of pool. Apart from `arrivals`, so that a slow driver never holds up the node's thread.
    mapped: Mutex<[Mappings; 2]>,
}

struct Arrival {
    pool: PoolKind,
    extent: Extent,
    memory: Memory,
}

/// Host memory is mapped as it comes, which frees its descriptor. All that needs a driver is left
/// to the subscriber's thread.
enum Memory {
    Host(Arc<MmapRaw>),
    Unopened(OwnedFd),
}

/// The subscriber's own index of an inlet's segments. Its addresses are good while the inlet lives.
#[derive(Default)]
pub(crate) struct Views {
    pub(crate) bodies: View,
    pub(crate) notes: View,
}

impl Inlet {
    /// Checks and maps what a source sent.
    pub(super) fn attach(
        inbox: &Arc<Inbox>,
        (connection, node): (&Arc<Connection>, &str),
        offer: LinkOffer,
        fds: Vec<OwnedFd>,
    ) -> Result<Self> {
        let owner = &inbox.owner;
        let must_copy = offer.access == Access::Copy;
        // The memory is never taken on trust: a device's address must not reach the CPU.
        let sound = owner.access(offer.memory) == Some(offer.access)
            && must_copy == offer.seat.is_some()
            && offer.span <= 2 * limits::POOL as u64
            && match (&offer.message_type, &owner.message_type) {
                (None, _) => owner.relays() && offer.memory == owner.domain,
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
        let seat = match offer.seat {
            Some(seat) => {
                Some((Board::new(open(BOARD_WORDS, Peers::Write)?, limits::ENDPOINTS), seat))
            }
            None => None,
        };
        let bell = offer.lossless.then(|| fds.next().and_then(Bell::adopt).ok_or_else(lacking));
        Ok(Self {
            source_bell: bell.transpose()?,
            offer,
            node: node.into(),
            ring,
            page,
            seat,
            origin: Origin::here(),
            inbox: inbox.clone(),
            connection: connection.clone(),
            closed: AtomicBool::new(false),
            arrivals: Mutex::default(),
            mapped: Mutex::new([inbox.domain.clone(), Arc::new(Host)].map(Mappings::new)),
        })
    }

    /// Whether the source is a fellow subscriber that offers its copies.
    pub(crate) fn is_relay(&self) -> bool {
        self.offer.message_type.is_none()
    }

    /// Whether the source has ended. If so, its ring is final and all its segments have arrived.
    pub(crate) fn is_closed(&self) -> bool {
        // Acquire: pairs with `close`.
        self.closed.load(Acquire)
    }

    pub(super) fn close(&self) {
        // Release: pairs with `is_closed`. The socket ordered the source's last push before this.
        self.closed.store(true, Release);
    }

    /// Messages published and not yet passed, whether or not they have reached the ring.
    pub(crate) fn unread(&self) -> u64 {
        self.ring.promised().saturating_sub(self.page.cursor())
    }

    /// The memory and the limit of one of the source's pools.
    pub(crate) fn pool(&self, kind: PoolKind) -> (DomainId, u64) {
        match kind {
            PoolKind::Bodies => (self.offer.memory, self.offer.span),
            PoolKind::Notes => (DomainId::HOST, limits::DEFAULT_POOL as u64),
        }
    }

    pub(super) fn add_segment(&self, pool: PoolKind, extent: Extent, fd: OwnedFd) -> Result<()> {
        let (memory, span) = self.pool(pool);
        let Extent { offset, len } = extent;
        if len == 0 || len > span || offset > span - len || !offset.is_multiple_of(4096) {
            return Err(Error::invalid("it sent a segment that lies outside its pool"));
        }
        // A failure to map is met again by `import`, which has somebody to tell.
        let map =
            memory.is_host().then(|| memory::open(fd.as_fd(), len as usize, Peers::Read, true));
        let memory = match map {
            Some(Ok(map)) => Memory::Host(Arc::new(map)),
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
                PoolKind::Notes => &mut views.notes,
            };
            if arrival.extent.offset < view.end() {
                return Err(Error::invalid("it sent segments that overlap"));
            }
            match self.open(&arrival) {
                Ok(address) => view.insert(arrival.extent, address),
                Err(error) => {
                    lock(&self.arrivals).push_front(arrival);
                    return Err(error);
                }
            }
        }
    }

    fn open(&self, Arrival { pool, extent, memory }: &Arrival) -> Result<u64> {
        let mapped = &mut lock(&self.mapped)[*pool as usize];
        let segment = match memory {
            Memory::Host(map) => HostMemory(mapped.domain.clone()).register(map.clone(), false)?,
            Memory::Unopened(fd) => {
                let (memory, span) = self.pool(*pool);
                let reservation = mapped.reservation(memory, span as usize)?;
                reservation.open(extent.offset as usize, extent.len as usize, fd.as_fd())?
            }
        };
        let address = segment.address();
        mapped.segments.push(segment);
        Ok(address)
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        if !self.is_closed() {
            self.connection.send(&Frame::Released(self.offer.link), []);
        }
    }
}
