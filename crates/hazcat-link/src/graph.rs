//! This machine's own endpoints, as a far machine is told of them.

use std::{
    collections::{BTreeMap, HashMap},
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use hazcat::{
    __internal::marks::{self, LINKED},
    Change, EndpointStatus, Loan, Node, Result, Untyped, Watcher,
};

use crate::{
    settings::{Direction, Settings},
    wire::{Endpoint, NodeName, Role},
};

/// rmw_hazcat keeps a context to itself by a ROS domain from here up.
const PRIVATE_DOMAINS: u32 = 1 << 31;

pub(crate) type Endpoints = BTreeMap<u64, Arc<Endpoint>>;

pub(crate) struct Graph {
    watcher: Watcher,
    nodes: HashMap<u64, LocalNode>,
}

struct LocalNode {
    name: NodeName,
    attributes: BTreeMap<String, String>,
    /// Those that no link has made.
    endpoints: BTreeMap<u64, Box<EndpointStatus>>,
    /// Those of them that may cross, unless they have changed since.
    described: Option<Vec<Arc<Endpoint>>>,
}

/// Hazcat's own services pass descriptors, which mean nothing on another machine.
pub(crate) fn is_local_service(name: &str) -> bool {
    name.starts_with("/_paam/") || name.ends_with("/_loop") || name.contains("/_worker/")
}

impl Graph {
    pub(crate) fn new(node: &Node) -> Result<Self> {
        Ok(Self { watcher: node.watch()?, nodes: HashMap::new() })
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.watcher.as_fd()
    }

    /// Returns whether anything has changed.
    pub(crate) fn catch_up(&mut self) -> Result<bool> {
        let mut has_changed = false;
        while let Some(change) = self.watcher.try_recv()? {
            has_changed |= self.apply(change).is_some();
        }
        Ok(has_changed)
    }

    fn apply(&mut self, change: Change) -> Option<()> {
        match change {
            Change::NodeAdded { node: id, name, ros_domain, .. } => {
                let (name, (attributes, endpoints, described)) =
                    (NodeName { id, name, ros_domain }, <_>::default());
                self.nodes.insert(id, LocalNode { name, attributes, endpoints, described });
            }
            Change::NodeRemoved { node, .. } => _ = self.nodes.remove(&node),
            Change::AttributeSet { node, key, value, .. } => {
                let attributes = &mut self.nodes.get_mut(&node)?.attributes;
                match value {
                    Some(value) => attributes.insert(key, value),
                    None => attributes.remove(&key),
                };
            }
            Change::EndpointAdded { node, endpoint, .. } if !endpoint.tags.has(LINKED) => {
                let node = self.nodes.get_mut(&node)?;
                node.endpoints.insert(endpoint.id, endpoint);
                node.described = None;
            }
            Change::EndpointRemoved { node, endpoint, .. } => {
                let node = self.nodes.get_mut(&node)?;
                node.endpoints.remove(&endpoint)?;
                node.described = None;
            }
            _ => return None,
        }
        Some(())
    }

    /// All that may cross. A service has one server there, since each gets every request.
    pub(crate) fn endpoints(&mut self, settings: &Settings) -> Endpoints {
        let mut all = Endpoints::new();
        for node in self.nodes.values_mut().filter(|it| !it.is_private()) {
            if node.described.is_none() {
                let described =
                    node.endpoints.values().filter_map(|it| node.describe(it, settings));
                node.described = Some(described.map(Arc::new).collect());
            }
            all.extend(node.described.iter().flatten().map(|it| (it.id, it.clone())));
        }
        let mut served = std::collections::HashSet::new();
        all.retain(|_, it| match &it.role {
            Role::Server { request, .. } => {
                served.insert((it.name.clone(), request.clone(), it.node.ros_domain))
            }
            _ => true,
        });
        all
    }

    pub(crate) fn attributes(&self, node: u64) -> Option<&BTreeMap<String, String>> {
        self.nodes.get(&node).map(|node| &node.attributes)
    }

    /// What a message tells of a publisher that came and went between two looks at the graph.
    pub(crate) fn sender_of(&self, message: &Loan<Untyped>, topic: &str) -> Option<Endpoint> {
        let (id, name) = hazcat::__internal::node_of(message);
        let node = match self.nodes.get(&id) {
            Some(node) if node.is_private() => return None,
            Some(node) => node.name.clone(),
            None => NodeName { id, name: name.into(), ros_domain: None },
        };
        let role = Role::Publisher { message_type: message.message_type().clone(), history: 0 };
        let (id, (tags, attributes)) = (message.header().publisher(), <_>::default());
        Some(Endpoint { id, node, name: topic.into(), role, tags, attributes })
    }
}

impl LocalNode {
    fn is_private(&self) -> bool {
        self.name.ros_domain >= Some(PRIVATE_DOMAINS)
    }

    fn describe(&self, it: &EndpointStatus, settings: &Settings) -> Option<Endpoint> {
        let (depth, message_type) = (it.depth as u64, it.message_type.clone());
        let (name, role, direction) = match it.service() {
            Some(service) if is_local_service(service) => return None,
            Some(service) => {
                let marker = self.endpoints.values().find(|other| {
                    other.topic.ends_with("/_response") && other.service() == Some(service)
                })?;
                let (request, response) = (message_type?, marker.message_type.clone()?);
                if it.is_server() {
                    let is_shared = it.tags.has(marks::SHARED);
                    (
                        service,
                        Role::Server { request, response, depth, is_shared },
                        Direction::Export,
                    )
                } else if it.is_client() {
                    (service, Role::Client { request, response }, Direction::Import)
                } else {
                    return None;
                }
            }
            None if marks::is_no_audience(it) => return None,
            None if it.role == hazcat::Role::Publisher => {
                let role = Role::Publisher { message_type: message_type?, history: depth };
                (&*it.topic, role, Direction::Export)
            }
            None => {
                let period = (settings.rule)(&it.topic, Direction::Import)?;
                let period_ns = period.as_nanos().try_into().unwrap_or(u64::MAX);
                (&*it.topic, Role::Subscriber { message_type, depth, period_ns }, Direction::Import)
            }
        };
        settings.allows(name, direction).then(|| Endpoint {
            id: it.id,
            node: self.name.clone(),
            name: name.into(),
            role,
            tags: it.tags.clone(),
            attributes: it.attributes.clone(),
        })
    }
}
