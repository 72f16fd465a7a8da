//! What `hazcat link` runs: several machines as one Hazcat bus, over Zenoh.
//!
//! Use it through that command. This crate's own interface may change with any release.
//!
//! Each pair of links has a stream of frames in each direction. Along it, a link announces its
//! machine's endpoints, and the other makes a *mirror* of each. Messages and calls follow.
//! `docs/design.md` in the repository has the rest.

mod calls;
mod context;
mod export;
mod graph;
mod import;
mod inbox;
mod lane;
mod link;
mod mirrors;
mod network;
mod peer;
mod settings;
mod watchdog;
mod wire;

#[doc(hidden)]
pub use {
    link::Link,
    network::{Network, Tls},
    settings::{Direction, Settings},
};
