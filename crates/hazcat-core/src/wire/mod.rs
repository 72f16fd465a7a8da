//! What nodes send each other, and what they write in the directory.
//!
//! A connection starts with a [`Greeting`] each way, whose form is the same in every version. Each
//! packet after it is one [`Frame`] in postcard's format, with the descriptors that it lists.
//!
//! A version can grow in two ways, since readers ignore both: new frames at the end of the list, and
//! new fields at the end of a packet. So no variant of any enum in a frame ever moves.

mod connection;
mod registration;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub(crate) use self::{connection::Connection, registration::Registration};
use crate::{
    EndpointStatus, Error, MessageType, Refusal, Result,
    domain::{Access, DomainId, PoolSpec},
    limits,
    pool::Extent,
};

/// The version of the frames, the registrations and the queue's layout, together.
pub(crate) const VERSION: u32 = 1;
/// Room for the longest layout, with names and refusals beside it.
pub(crate) const MAX_PACKET: usize = 2 * limits::INFO;

const MAGIC: &[u8; 8] = b"hazcat\r\n";

/// The magic, the version (4 bytes) and the node's identity (8), little-endian, then its name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Greeting {
    pub(crate) version: u32,
    pub(crate) node: u64,
    pub(crate) name: String,
}

impl Greeting {
    pub(crate) fn encode(&self) -> Vec<u8> {
        [MAGIC, &self.version.to_le_bytes()[..], &self.node.to_le_bytes(), self.name.as_bytes()]
            .concat()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let (version, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
            let (node, name) = rest.split_first_chunk()?;
            let name = String::from_utf8_lossy(&name[..name.len().min(limits::NAME)]).into();
            Some(Self {
                version: u32::from_le_bytes(*version),
                node: u64::from_le_bytes(*node),
                name,
            })
        };
        parse().ok_or_else(|| Error::invalid("its first packet is not Hazcat's greeting"))
    }

    pub(crate) fn check_version(&self) -> Result<()> {
        match self.version {
            VERSION => Ok(()),
            theirs => Err(Error::Version { ours: VERSION, theirs }),
        }
    }
}

/// A link is named by the endpoints that it joins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LinkId {
    pub(crate) sender: u64,
    pub(crate) receiver: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Frame {
    /// Sink to sender: link to me. The answer is `Link`, unless that was sent before, or `Declined`.
    Subscribe {
        sender: u64,
        receiver: Box<Registration>,
    },
    /// Sender to receiver, with the ring, the page, the board if `row`, and a event if `lossless`.
    Link(Box<LinkOffer>),
    /// Sender to receiver: there will be no link. Without a reason, the sender is gone, or their
    /// tags do not match.
    Declined {
        link: LinkId,
        reason: Option<String>,
    },
    /// Sender to receiver, with a segment's descriptor. It precedes every entry that names the segment.
    Segment {
        link: LinkId,
        pool: PoolKind,
        extent: Extent,
    },
    /// Sender to receiver, with a descriptor that belongs to a message. It precedes that message's entry.
    Descriptor {
        link: LinkId,
        sequence: u64,
    },
    /// Sender to receiver: nothing more will be published.
    Closed(LinkId),
    /// Sender to receiver, in place of a whole link that never left the outbox: so many were missed.
    Lost {
        link: LinkId,
        messages: u64,
    },
    /// Sink to sender, with a event, before the receiver first sleeps.
    WakeEvent(LinkId),
    /// Sink to sender: it has left, and its last loan is dropped.
    Released(LinkId),
    /// To any endpoint: the sender gave up joining its topic, for this reason.
    Refused {
        endpoint: u64,
        reason: String,
    },
    /// Asks for an `Endpoint` for each endpoint, and then `Surveyed`.
    Survey,
    Endpoint(Box<EndpointStatus>),
    Surveyed(Vec<Refusal>),
}

impl Frame {
    /// The number of variants. A packet starts with its variant's index.
    const KNOWN: u8 = 13;

    /// `None` if it is a frame of a later release.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        match bytes.first() {
            Some(Self::KNOWN..0x80) => Ok(None),
            _ => decode(bytes).map(Some),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PoolKind {
    Bodies,
    /// Frame ids and info, always in host memory.
    Metadata,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LinkOffer {
    pub(crate) link: LinkId,
    /// `None` from a peer subscriber, which offers its copies of bodies.
    pub(crate) message_type: Option<MessageType>,
    /// Where the bodies are, and how the receiver gets at them.
    pub(crate) memory: DomainId,
    pub(crate) access: Access,
    /// The limit of the pool of bodies.
    pub(crate) span: u64,
    pub(crate) lossless: bool,
    pub(crate) row: Option<u8>,
}

impl LinkOffer {
    pub(crate) fn pool(&self) -> PoolSpec {
        PoolSpec::new(self.memory, self.span as usize)
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("frames have a known length")
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| Error::invalid(format!("damaged bytes: {error}")))
}
