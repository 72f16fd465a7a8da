//! What users hold: publishers, subscribers and their loans.

mod any_domain;
pub(crate) mod bindings;
mod builder;
mod dma_buf;
mod link_settings;
mod loan;
mod loan_mut;
pub(crate) mod logger;
mod membership;
pub(crate) mod mirror;
mod publisher;
pub(crate) mod receiver;
mod subscriber;
mod synchronizer;
mod views;
mod wait_set;

use std::any::Any;

pub use any_domain::AnyDomain;
pub use builder::{InfoOnly, PublisherBuilder, SubscriberBuilder};
pub use dma_buf::{DmaBuf, DmaBufPublisher};
pub use loan::Loan;
pub use loan_mut::LoanMut;
pub use publisher::{PublishError, Publisher};
pub use subscriber::Subscriber;
pub use synchronizer::{Subscribers, Synchronizer};
pub use wait_set::{WaitSet, Waitable};
pub(crate) use {
    builder::ServiceSettings,
    link_settings::{LinkSettings, link_settings},
    loan_mut::Lent,
    wait_set::{forward_waitable, sealed},
};

use crate::Domain;

/// The domain that an endpoint was built with. Below the handles its type is erased.
fn downcast<D: Domain>(domain: &dyn Domain) -> &D {
    (domain as &dyn Any).downcast_ref().expect("`domain` sets the type and the value together")
}
