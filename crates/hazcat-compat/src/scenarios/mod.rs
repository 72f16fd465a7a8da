//! What the two builds must be able to do together.
//!
//! A scenario is given two sides, `a` and `b`, one of each build. `a` publishes, serves, lends or
//! controls, and `b` is its counterpart.

mod graph;
mod pools;
mod services;
mod topics;

use crate::{
    memory::DomainName::{self, Host, Sim},
    peer::{Peer, Side},
    roles::{
        Role,
        topic::{PublisherCommand, Settings, SubscriberCommand},
    },
};

pub struct Scenario {
    pub name: &'static str,
    pub run: fn(Side<'_>, Side<'_>),
    /// The domains of `a` and `b` that it is run in.
    pub domains: &'static [(DomainName, DomainName)],
}

const ALL_PAIRS: &[(DomainName, DomainName)] =
    &[(Host, Host), (Host, Sim), (Sim, Host), (Sim, Sim)];
const SAME_DOMAIN: &[(DomainName, DomainName)] = &[(Host, Host), (Sim, Sim)];

macro_rules! scenarios {
    ($($module:ident::$name:ident in $domains:expr,)*) => {
        &[$(Scenario { name: stringify!($name), run: $module::$name, domains: $domains },)*]
    };
}

/// The longest come first, so that the others run beside them.
pub const ALL: &[Scenario] = scenarios![
    pools::idle_pool_with_the_other_build_linked in ALL_PAIRS,
    pools::idle_pool_that_the_other_build_joins in ALL_PAIRS,
    pools::growing_pool in ALL_PAIRS,
    pools::shared_upload in &[(Host, Sim)],
    topics::publisher_first in ALL_PAIRS,
    topics::subscriber_first in ALL_PAIRS,
    topics::serialised_bodies in ALL_PAIRS,
    topics::dma_bufs in &[(Host, Host), (Host, Sim)],
    topics::history in ALL_PAIRS,
    topics::sleeping_subscribers in ALL_PAIRS,
    topics::lossless in ALL_PAIRS,
    topics::killed_publisher in ALL_PAIRS,
    topics::killed_subscriber in ALL_PAIRS,
    topics::survey in ALL_PAIRS,
    graph::watching in &[(Host, Host)],
    graph::crowded_topic in &[(Host, Host)],
    services::calls in ALL_PAIRS,
    services::server_restart in ALL_PAIRS,
    services::descriptors in &[(Host, Host)],
    services::lending in SAME_DOMAIN,
    services::control_loop in SAME_DOMAIN,
    services::accelerator_server in ALL_PAIRS,
];

/// Lengths of messages, in bytes. Each is a whole number of an image's rows.
const SMALL: usize = 120;
const LARGE: usize = 1_200_000;

impl Side<'_> {
    #[track_caller]
    fn publisher(self, settings: &Settings) -> Peer<PublisherCommand> {
        self.spawn(Role::Publisher(settings.clone()))
    }

    #[track_caller]
    fn subscriber(self, settings: &Settings) -> Peer<SubscriberCommand> {
        self.spawn(Role::Subscriber(settings.clone()))
    }

    /// The same build, in another domain.
    fn in_domain(self, domain: DomainName) -> Self {
        Self { domain, ..self }
    }
}
