//! What nodes send each other, and what they write in the directory.
//!
//! A connection starts with a [`Greeting`] each way, whose form is the same in every version. Each
//! packet after it is one [`Frame`] in postcard's format, with the descriptors that it lists.
//!
//! A version grows in two ways, and readers ignore what they do not know of either: by new frames at
//! the end of the list, and by [`extensions`] at the end of a packet. No struct in a frame ever gains
//! a field, and no variant of an enum ever moves.

mod arrivals;
mod connection;
mod extensions;
mod frame;
mod in_flight;
mod inbound;
mod registration;
mod status;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub(crate) use self::{
    arrivals::{Arrivals, Lookup, Unmapped},
    connection::Connection,
    extensions::Features,
    frame::{Frame, LinkId, LinkOffer, OfferExtensions, PoolKind, RefusedBy},
    inbound::{Incoming, Peer, Progress},
    registration::{Registration, RegistrationExtensions},
    status::{WireRefusal, WireStatus},
};
use crate::{Error, Result, limits};

/// The version of the frames, the registrations and the queue's layout, together.
pub(crate) const VERSION: u32 = 1;
/// Room for the longest layout, with names and refusals beside it.
pub(crate) const MAX_PACKET: usize = 2 * limits::INFO;

/// Room for any packet. It is mapped and not allocated, since an allocator may touch every page to
/// clear it, and most packets need only the first.
#[derive(Default)]
pub(crate) struct PacketBuffer(Option<memmap2::MmapMut>);

impl PacketBuffer {
    pub(crate) fn get(&mut self) -> Result<&mut [u8], rustix::io::Errno> {
        if self.0.is_none() {
            self.0 = memmap2::MmapMut::map_anon(MAX_PACKET).ok();
        }
        self.0.as_deref_mut().ok_or(rustix::io::Errno::NOMEM)
    }
}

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

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("frames have a known length")
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    decode_start(bytes).map(|(value, _)| value)
}

/// The value at the start of `bytes`, and what follows it.
pub(crate) fn decode_start<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8])> {
    postcard::take_from_bytes(bytes)
        .map_err(|error| Error::invalid(format!("damaged bytes: {error}")))
}
