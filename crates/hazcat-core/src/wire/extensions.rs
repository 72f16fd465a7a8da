//! How format 1 grows without a break.
//!
//! Postcard cannot read a struct that lacks a trailing field. So a packet or a registration may end
//! with a list of extensions, each a tag and some bytes. Readers of the first release ignore the
//! list, and later ones ignore the tags that they do not know.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{attributes::Attributes, wire};

/// Every extension. A number is never reused.
#[derive(Clone, Copy)]
pub(super) enum Tag {
    Features = 0,
    RosDomain = 1,
    Requirement = 2,
    SleepCount = 3,
    Removals = 4,
    NeverWaits = 5,
    IsRecord = 6,
    Attributes = 7,
    RequiredAttributes = 8,
    RefusedBy = 9,
    DmaBufs = 10,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Extensions(Vec<(u32, Vec<u8>)>);

impl Extensions {
    /// Reads what follows a packet's own fields. Anything but a list counts as an empty one.
    pub(super) fn decode(rest: &[u8]) -> Self {
        if rest.is_empty() { Self::default() } else { wire::decode(rest).unwrap_or_default() }
    }

    /// An empty list is left out, so such a packet is as the first release would send it.
    pub(super) fn append_to(&self, mut packet: Vec<u8>) -> Vec<u8> {
        if !self.0.is_empty() {
            packet.extend(wire::encode(self));
        }
        packet
    }

    pub(super) fn with(mut self, tag: Tag, value: Option<impl Serialize>) -> Self {
        self.0.extend(value.map(|value| (tag as u32, wire::encode(&value))));
        self
    }

    pub(super) fn with_attributes(self, attributes: &Attributes) -> Self {
        self.with(Tag::Attributes, Some(attributes).filter(|it| !it.is_empty()))
    }

    pub(super) fn attributes(&self) -> Attributes {
        self.get(Tag::Attributes).unwrap_or_default()
    }

    pub(super) fn get<T: DeserializeOwned>(&self, tag: Tag) -> Option<T> {
        let (_, bytes) = self.0.iter().find(|(other, _)| *other == tag as u32)?;
        wire::decode(bytes).ok()
    }
}

/// What a node can do beyond the first release. Without one of these, its peers fall back to what
/// that release did.
///
/// A node sends them in [`Frame::Capabilities`](super::Frame::Capabilities). Its registrations have
/// them too, since a publisher links without waiting for any answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Features(u64);

impl Features {
    pub(crate) const NONE: Self = Self(0);
    /// Its subscribers sleep on their publishers' events, and send none of their own.
    pub(crate) const SHARED_WAKE: Self = Self(1);
    /// Its subscribers unmap segments when told, and take new ones at any offset.
    pub(crate) const SEGMENT_REMOVAL: Self = Self(1 << 1);
    /// Its lossless subscribers need no event from a publisher that never waits for them.
    pub(crate) const OPTIONAL_ROOM_EVENT: Self = Self(1 << 2);
    /// Its publishers clear the row of a subscriber that is gone on their claim boards.
    pub(crate) const CLEARED_ROWS: Self = Self(1 << 3);
    /// Its servers tag their responses, and its publishers obey a registration's required tag.
    pub(crate) const TAGGED_RESPONSES: Self = Self(1 << 4);
    /// Its clients end a call when told that it will get no response.
    pub(crate) const UNANSWERED_CALLS: Self = Self(1 << 5);
    /// Its subscribers take a CDR body that starts four bytes into its block.
    pub(crate) const SHIFTED_BODIES: Self = Self(1 << 6);
    pub(crate) const ALL: Self = Self((1 << 7) - 1);
    /// Not of a node but of one subscriber, since it depends on the domain: it maps dma-bufs, and
    /// tells when it lets go of one.
    pub(crate) const DMA_BUFS: Self = Self(1 << 7);

    pub(crate) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}
