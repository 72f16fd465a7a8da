//! The heart of Hazcat: domains, pools, loans and topics. Applications use it through the `hazcat`
//! crate; a crate that adds a memory domain depends on it directly.
//!
//! Imports point one way. `docs/design.md` in the repository has that order and a glossary, and
//! explains how the modules work together.

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("Hazcat needs 64-bit Linux");

#[doc(hidden)]
pub mod __internal;
mod api;
mod attributes;
mod clock;
#[cfg(feature = "conformance")]
pub mod conformance;
pub mod control;
mod counters;
pub mod domain;
mod error;
mod guard;
mod handoff;
mod interop;
mod lending;
pub mod limits;
mod link_events;
mod marks;
mod message;
mod name;
mod node;
mod os;
mod pool;
mod queue;
mod record;
mod recv;
pub mod schema;
mod selector;
mod send;
mod service;
pub mod sim;
mod startup;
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
pub use {
    api::{
        AnyDomain, DmaBuf, DmaBufPublisher, InfoOnly, Loan, LoanMut, PublishError, Publisher,
        PublisherBuilder, Subscriber, SubscriberBuilder, Subscribers, Synchronizer, WaitSet,
        Waitable,
    },
    clock::{Clock, ManualClock, Timer},
    domain::{Domain, DomainId, host::Host},
    error::{Error, ErrorKind, Holder, Result},
    guard::{Guard, return_on_signal},
    lending::{Lender, Part, Round, Worker, WorkerBuilder},
    link_events::{LinkChange, LinkEvent, LinkEvents, RefusalCause},
    message::{
        DataType, Encoding, FieldAccessor, Header, Image, ImageInfo, Info, Kind, Message,
        MessageType, Number, Plane, PointCloud2, PointCloud2Info, PointField, Tensor, TensorInfo,
        Untyped, as_bytes, as_bytes_mut,
    },
    node::{Change, Node, Watcher},
    os::monotonic_now,
    pool::{Allocator, Block, RingAllocator, TlsfAllocator},
    record::{Field, Record, Sendable, Sequence, View, WideString},
    selector::{Selectable, Selector},
    service::{Call, Client, ClientBuilder, Reply, Server, ServerBuilder},
    startup::NodeBuilder,
    status::{Copies, EndpointStatus, Missed, NodeStatus, Refusal, Role, Survey},
    tags::Tags,
};
