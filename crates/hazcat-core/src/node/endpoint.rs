//! A publisher or a subscriber, as its node knows it.

use std::{
    ops::Deref,
    sync::{Arc, Mutex},
};

use super::Node;
use crate::{
    EndpointStatus, Result, counters::Counters, limits, os::event::Deadline, recv::Links,
    send::Sender, wire::Registration,
};

pub(crate) struct Endpoint {
    pub(crate) registration: Arc<Registration>,
    pub(crate) counters: Arc<Counters>,
    /// A subscriber that copies into a device has a sender too, to offer its copies.
    pub(crate) sender: Option<Arc<Sender>>,
    pub(crate) links: Option<Arc<Links>>,
    /// It is refused if its topic would have more publishers than this.
    pub(crate) most_publishers: usize,
    /// Whether it joins a topic that has another type.
    pub(crate) coexists: bool,
    /// Locked while its file is written or removed, so that a repair never outlasts its leaving.
    pub(super) has_left: Mutex<bool>,
}

impl Endpoint {
    pub(crate) fn new(registration: Arc<Registration>, counters: Arc<Counters>) -> Self {
        Self {
            registration,
            counters,
            sender: None,
            links: None,
            most_publishers: limits::ENDPOINTS,
            coexists: false,
            has_left: Mutex::new(false),
        }
    }

    pub(crate) fn status(&self) -> EndpointStatus {
        let holds = self.links.as_ref().map_or(0, |links| links.holds());
        self.registration.status(&self.counters, holds)
    }
}

/// An endpoint's place on its topic, which it leaves when this is dropped.
pub(crate) struct Registered {
    endpoint: Arc<Endpoint>,
    node: Node,
}

impl Node {
    /// Registers an endpoint, makes the links that it sends on, and asks for the others. It waits
    /// for nodes that take no connection until the deadline.
    pub(crate) fn join(&self, endpoint: Endpoint, deadline: Deadline) -> Result<Registered> {
        let registered = Registered { endpoint: Arc::new(endpoint), node: self.clone() };
        self.router().join(&registered.endpoint, deadline)?;
        // A shutdown that began meanwhile has not seen this endpoint.
        self.0.origin.check().map(|()| registered)
    }
}

impl Deref for Registered {
    type Target = Endpoint;
    #[inline]
    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.node.router().end(&self.endpoint);
    }
}
