//! A subscriber's side of its links.
//!
//! The node's thread makes each [`Link`], and leaves it in the subscriber's [`Links`]. The
//! subscriber's own thread then reads it through a [`LinkReader`], which turns entries into holds.

mod aligned;
mod hold;
mod link;
mod link_reader;
mod links;
mod mirrored;
mod segments;

pub(crate) use hold::Share;
pub(crate) use link::Link;
pub(crate) use link_reader::{LinkReader, Take};
pub(crate) use links::{Links, LinksSettings, PeerFilter};
