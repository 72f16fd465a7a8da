//! The heart of Hazcat: domains, pools, loans and topics. Applications use it through the `hazcat`
//! crate; a crate that adds a memory domain depends on it directly.
//!
//! Imports point one way: `control` and `lending`, `service`, `interop`, `record`, `api`, `node`, `upload`,
//! then `send` and `recv`, then `wire`, then `queue`, `pool`, `schema` and `message`, then `domain`, then
//! `wait` and `handoff`, then `os`. `docs/design.md` in the repository has a glossary, and explains
//! how they work together.

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("Hazcat needs 64-bit Linux");

mod api;
#[cfg(feature = "conformance")]
pub mod conformance;
pub mod control;
mod counters;
pub mod domain;
mod error;
mod handoff;
mod interop;
mod lending;
pub mod limits;
mod message;
mod name;
mod node;
mod os;
mod pool;
mod queue;
mod record;
mod recv;
pub mod schema;
mod send;
mod service;
pub mod sim;
mod status;
mod sync;
mod tags;
#[cfg(test)]
mod tests;
pub mod threads;
mod upload;
mod wait;
mod wire;

#[cfg(feature = "cudarc")]
pub use interop::cudarc::CudaDomain;
#[doc(hidden)]
pub use record::internal as __internal;
pub use {
    api::{
        InfoOnly, Loan, LoanMut, PublishError, Publisher, PublisherBuilder, Subscriber,
        SubscriberBuilder, Subscribers, Synchronizer, WaitSet, Waitable,
    },
    domain::{Domain, DomainId, host::Host},
    error::{Error, Holder, Result},
    lending::{Lender, Part, Round, Worker, WorkerBuilder},
    message::{
        DataType, Encoding, FieldAccessor, Header, Image, ImageInfo, Info, Kind, Message,
        MessageType, Number, Plane, PointCloud2, PointCloud2Info, PointField, Tensor, TensorInfo,
        Untyped, as_bytes, as_bytes_mut,
    },
    node::{Node, NodeBuilder, Watcher},
    os::monotonic_now,
    pool::{Allocator, Block, RingAllocator, TlsfAllocator},
    record::{Field, Record, Sendable, Sequence, View, WideString},
    service::{Call, Client, ClientBuilder, Reply, Server, ServerBuilder},
    status::{Copies, EndpointStatus, Missed, NodeStatus, Refusal, Role, Survey},
    tags::Tags,
};
