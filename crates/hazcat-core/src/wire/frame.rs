//! The packets that follow a greeting.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{
    Features, Registration, RegistrationExtensions, WireRefusal, WireStatus,
    extensions::{Extensions, Tag},
};
use crate::{
    MessageType, Result,
    attributes::Attributes,
    domain::{Access, DomainId, PoolSpec},
    limits,
    pool::Extent,
    wire,
};

/// A link is named by the endpoints that it joins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct LinkId {
    pub(crate) sender: u64,
    pub(crate) receiver: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Frame {
    /// To a sender: link to me. The answer is `Link`, unless that was sent before, or `Declined`.
    Subscribe { sender: u64, receiver: Box<Registration> },
    /// To a receiver, with the descriptors that [`LinkOffer`] lists.
    Link(Box<LinkOffer>),
    /// To a receiver: there will be no link. Without a reason, the sender is gone, or is not for
    /// this receiver.
    Declined { link: LinkId, reason: Option<String> },
    /// To a receiver, with a segment's descriptor. It precedes every entry that names the segment.
    /// One at [`LinkOffer::DMA_BUF_OFFSETS`] has up to four, which are mapped one after another.
    Segment { link: LinkId, pool: PoolKind, extent: Extent },
    /// To a receiver, with a descriptor that belongs to a message. It precedes that message's entry.
    Descriptor { link: LinkId, sequence: u64 },
    /// To a receiver: nothing more will be published.
    Closed(LinkId),
    /// To a receiver, in place of a whole link that never left the outbox: so many were missed.
    Lost { link: LinkId, messages: u64 },
    /// To a sender that offered no event of its own, with the eventfd on which the receiver sleeps.
    WakeEvent(LinkId),
    /// To a sender: the receiver has left, and its last loan is dropped.
    Released(LinkId),
    /// To any endpoint: another will not be linked to it, for this reason.
    Refused {
        endpoint: u64,
        reason: String,
        #[serde(skip)]
        by: Option<RefusedBy>,
    },
    /// Asks for an `Endpoint` for each endpoint, and then `Surveyed`.
    Survey,
    /// One endpoint's counters.
    Endpoint(Box<WireStatus>),
    /// The end of a survey, with the nodes that were refused. The first release has no later frame.
    Surveyed(Vec<WireRefusal>),
    /// Right after the greeting: what this node can do.
    Capabilities { features: Features, ros_domain: Option<u32> },
    /// To a receiver: no entry names this segment of bodies any more, and its offsets may be reused.
    SegmentRemoved { link: LinkId, offset: u64 },
    /// To a client's publisher of requests: the request with this number will get no response.
    Unanswered { link: LinkId, sequence: u64 },
    /// To a sender that would not notice it otherwise: the receiver takes no more.
    Left(LinkId),
    /// Before `Surveyed`: the node's attributes.
    Attributes(Attributes),
}

/// What a [`Frame::Refused`] is about.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RefusedBy {
    pub(crate) peer: u64,
    /// The key of the attribute that does not suit, or `None` if it is the type.
    pub(crate) attribute: Option<String>,
}

impl Frame {
    /// The number of variants. A packet starts with its variant's index.
    const KNOWN: u8 = 18;

    pub(crate) fn encode(&self) -> Vec<u8> {
        let extensions = match self {
            Self::Subscribe { receiver, .. } => receiver.extensions.write(),
            Self::Link(offer) => offer.extensions.write(),
            Self::Refused { by, .. } => Extensions::default().with(Tag::RefusedBy, by.as_ref()),
            Self::Endpoint(status) => Extensions::default().with_attributes(&status.attributes),
            _ => Extensions::default(),
        };
        extensions.append_to(wire::encode(self))
    }

    /// `None` if it is a frame of a later release.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        if let Some(Self::KNOWN..0x80) = bytes.first() {
            return Ok(None);
        }
        let (mut frame, rest) = wire::decode_start(bytes)?;
        let list = Extensions::decode(rest);
        match &mut frame {
            Self::Subscribe { receiver, .. } => {
                receiver.extensions = RegistrationExtensions::read(&list);
            }
            Self::Link(offer) => offer.extensions = OfferExtensions::read(&list),
            Self::Refused { by, .. } => *by = list.get(Tag::RefusedBy),
            Self::Endpoint(status) => status.attributes = list.attributes(),
            _ => {}
        }
        Ok(Some(frame))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PoolKind {
    Bodies,
    /// Frame ids and info, always in host memory.
    Metadata,
}

/// A new link. Its descriptors are, in this order and as far as it has them: the ring, the reader's
/// page, the claim board, the event on which the sender waits for room, the page of sleep counts,
/// the event by which the sender wakes its readers, and that by which they tell of a dma-buf's release.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LinkOffer {
    pub(crate) link: LinkId,
    /// `None` from another subscriber, which offers its copies of bodies.
    pub(crate) message_type: Option<MessageType>,
    /// Where the bodies are, and how the receiver gets at them.
    pub(crate) memory: DomainId,
    pub(crate) access: Access,
    /// The range of offsets that the segments of bodies lie in.
    pub(crate) span: u64,
    pub(crate) lossless: bool,
    /// The receiver's row on the claim board, if it has to copy.
    pub(crate) row: Option<u8>,
    #[serde(skip)]
    pub(crate) extensions: OfferExtensions,
}

/// The default is what a link of the first release has.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct OfferExtensions {
    /// Which of the sleep counts on the page is this sender's.
    pub(crate) sleep_count: Option<u8>,
    /// How many segments were removed before the link was made.
    pub(crate) removals: u64,
    /// The sender never sleeps until a lossless receiver makes room, so it sends no event for that.
    pub(crate) never_waits: bool,
    /// The sender may publish dma-bufs.
    pub(crate) has_dma_bufs: bool,
    /// The sender's.
    pub(crate) attributes: Attributes,
}

impl OfferExtensions {
    fn write(&self) -> Extensions {
        Extensions::default()
            .with(Tag::SleepCount, self.sleep_count)
            .with(Tag::Removals, Some(self.removals).filter(|&count| count > 0))
            .with(Tag::NeverWaits, self.never_waits.then_some(()))
            .with(Tag::DmaBufs, self.has_dma_bufs.then_some(()))
            .with_attributes(&self.attributes)
    }

    fn read(list: &Extensions) -> Self {
        Self {
            sleep_count: list.get(Tag::SleepCount),
            removals: list.get(Tag::Removals).unwrap_or(0),
            never_waits: list.get::<()>(Tag::NeverWaits).is_some(),
            has_dma_bufs: list.get::<()>(Tag::DmaBufs).is_some(),
            attributes: list.attributes(),
        }
    }
}

impl LinkOffer {
    /// The words of a page of sleep counts, and those from one count to the next: a cache line.
    pub(crate) const SLEEP_PAGE_WORDS: usize = 512;
    pub(crate) const SLEEP_COUNT_STRIDE: usize = 8;
    /// The offsets of bodies that lie in dma-bufs. No pool reaches them, and none is used twice.
    pub(crate) const DMA_BUF_OFFSETS: Range<u64> = 2 * limits::POOL as u64..1 << 62;

    /// One of the sender's pools.
    pub(crate) fn pool(&self, kind: PoolKind) -> PoolSpec {
        match kind {
            PoolKind::Bodies => PoolSpec::new(self.memory, self.span as usize),
            PoolKind::Metadata => PoolKind::metadata_pool(),
        }
    }

    /// Whether the sender may sleep until this receiver has made room.
    pub(crate) fn has_room_event(&self) -> bool {
        self.lossless && !self.extensions.never_waits
    }
}

impl PoolKind {
    /// Every pool of metadata is like this.
    pub(crate) fn metadata_pool() -> PoolSpec {
        PoolSpec { is_sealed: true, ..PoolSpec::new(DomainId::HOST, limits::DEFAULT_POOL) }
    }
}
