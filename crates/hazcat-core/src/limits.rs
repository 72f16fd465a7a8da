//! What Hazcat refuses to exceed.

use crate::{Error, Result};

/// Memory domains among the endpoints of one topic.
pub const DOMAINS: usize = 32;
/// Publishers and subscribers on one topic. A node of the first release joins only a topic that
/// then has at most 256.
pub const ENDPOINTS: usize = 4096;
/// Subscribers of one topic that take its bodies on the same device.
pub const DEVICE_SUBSCRIBERS: usize = 256;
/// Buffers that are [registered](crate::DmaBufPublisher::register_dma_buf) with one publisher. One that has
/// been unregistered counts until its readers have let go.
pub const DMA_BUFS: usize = 256;
/// Clients of one service.
pub const CLIENTS: usize = 254;
/// Subscribers in one [`Synchronizer`](crate::Synchronizer).
pub const SYNCHRONIZED: usize = 32;
/// A subscriber's depth, and a publisher's history.
pub const DEPTH: usize = 4096;
/// Loans that one subscriber can be set to hold at once.
pub const HOLDS: usize = 65_536;
/// Calls that one client has in flight, unless it [asks for more](crate::ClientBuilder::calls).
pub const CALLS: usize = 64;
/// The most calls in flight that a client can ask for.
pub const MOST_CALLS: usize = 2048;
/// Bytes in the keys and values of an endpoint's attributes. A requirement counts as its key and 16.
pub const ATTRIBUTES: usize = 4096;
/// Bytes in the keys and values of a node's attributes.
pub const NODE_ATTRIBUTES: usize = 64 * 1024;
/// Unread events in a [`LinkEvents`](crate::LinkEvents).
pub const LINK_EVENTS: usize = 65_536;
/// Tags that one endpoint has, requires and ignores, together.
pub const TAGS: usize = 16;
/// Bytes in the name of a node, topic, type, frame or encoding, and in a tag or an attribute's key.
pub const NAME: usize = 255;
/// Bytes in the name of a service. A node of the first release uses only those of up to 224.
pub const SERVICE_NAME: usize = NAME;
/// Bytes of encoded info in one message, and of text in a type's layout.
pub const INFO: usize = 64 * 1024;
/// Levels of records within a record, itself included.
pub const NESTING: usize = 32;
/// Bytes in a record whose strings and sequences are all empty.
pub const EMPTY_RECORD: usize = 1 << 30;
/// Bytes in a sample of a [control loop](crate::control).
pub const SAMPLE: usize = 4096;
/// The alignment of a message type, in bytes.
pub const ALIGN: usize = 4096;
/// The highest setting of a pool's limit, in bytes.
pub const POOL: usize = 1 << 40;

pub(crate) const DEFAULT_POOL: usize = 4 << 30;
pub(crate) const DEFAULT_HOLDS: usize = 64;
pub(crate) const DEFAULT_DEPTH: usize = 10;

#[inline]
pub(crate) fn check(what: &'static str, asked: usize, min: usize, max: usize) -> Result<()> {
    if (min..=max).contains(&asked) { Ok(()) } else { Err(Error::Limit { what, asked, min, max }) }
}
