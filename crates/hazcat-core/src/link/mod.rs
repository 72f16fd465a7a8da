//! Links: one queue's writer joined to one reader, in two processes.
//!
//! A [`Source`] is the writing end of an endpoint's links, and an [`Inbox`] gathers the reading
//! ends. They are set up, and their deaths are noticed, over a [`Connection`] between two nodes.
//!
//! Locks are taken in this order: the node's switchboard, a source or an inbox, a connection.

mod connection;
mod inbox;
mod inlet;
mod mirror;
mod outlet;
mod registration;
mod source;
pub(crate) mod wire;

pub(crate) use connection::Connection;
pub(crate) use inbox::{Exchange, Inbox};
pub(crate) use inlet::{Inlet, Views};
pub(crate) use outlet::{Note, OutletSettings};
pub(crate) use registration::Registration;
pub(crate) use source::{Draft, Extras, Owner, Source, SourceSettings};
