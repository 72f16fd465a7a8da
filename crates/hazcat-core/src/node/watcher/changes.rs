//! What a watcher has told of each node, and the changes that bring that up to date.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{
    EndpointStatus, NodeStatus, attributes::Attributes, counters::Counters, wire::Registration,
};

/// One change that a [`Watcher`](crate::Watcher) has seen. Nodes and endpoints are given by their
/// identities.
///
/// A node is added before anything else is told of it, and removed after all its endpoints.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is explained by its variant")]
pub enum Change {
    /// A node has come. Its attributes and endpoints follow as changes of their own.
    #[non_exhaustive]
    NodeAdded { node: u64, name: String, ros_domain: Option<u32> },
    /// A node has [set](crate::Node::set_attribute) an attribute or, with `None`, removed it.
    #[non_exhaustive]
    AttributeSet { node: u64, key: String, value: Option<String> },
    /// A node has a new endpoint. Its counters are zero.
    #[non_exhaustive]
    EndpointAdded { node: u64, endpoint: Box<EndpointStatus> },
    /// An endpoint has left, or its node has died.
    #[non_exhaustive]
    EndpointRemoved { node: u64, endpoint: u64 },
    /// A node has left or died.
    #[non_exhaustive]
    NodeRemoved { node: u64 },
}

/// What has been told of one node.
#[derive(Default)]
pub(super) struct Told {
    attributes: Attributes,
    endpoints: BTreeSet<u64>,
}

/// What has been found out about a node since then.
#[derive(Default)]
pub(super) struct Update {
    /// If this has the node's name and ROS domain, it is all there is to the node.
    pub(super) whole: Option<(String, Option<u32>)>,
    pub(super) attributes: BTreeMap<String, Option<String>>,
    /// Each endpoint that is there, and `None` for each that has left.
    pub(super) endpoints: BTreeMap<u64, Option<Box<EndpointStatus>>>,
}

impl Update {
    pub(super) fn add(&mut self, endpoint: Registration) {
        self.endpoints
            .insert(endpoint.id, Some(Box::new(endpoint.into_status(&Counters::default(), 0))));
    }
}

/// Every node that has been told of.
#[derive(Default)]
pub(super) struct Graph(BTreeMap<u64, Told>);

impl Graph {
    /// An update in part is ignored for a node that has not been added.
    pub(super) fn update(&mut self, node: u64, mut update: Update, changes: &mut VecDeque<Change>) {
        if let Some((name, ros_domain)) = update.whole.take() {
            let told = self.0.entry(node).or_insert_with(|| {
                changes.push_back(Change::NodeAdded { node, name, ros_domain });
                Told::default()
            });
            told.attributes
                .keys()
                .for_each(|key| _ = update.attributes.entry(key.clone()).or_default());
            told.endpoints.iter().for_each(|&id| _ = update.endpoints.entry(id).or_default());
        }
        let Some(told) = self.0.get_mut(&node) else { return };
        for (key, value) in update.attributes {
            let old = match &value {
                Some(value) => told.attributes.insert(key.clone(), value.clone()),
                None => told.attributes.remove(&key),
            };
            changes.extend((old != value).then_some(Change::AttributeSet { node, key, value }));
        }
        for (id, endpoint) in update.endpoints {
            changes.extend(match endpoint {
                Some(endpoint) => {
                    told.endpoints.insert(id).then_some(Change::EndpointAdded { node, endpoint })
                }
                None => told
                    .endpoints
                    .remove(&id)
                    .then_some(Change::EndpointRemoved { node, endpoint: id }),
            });
        }
    }

    pub(super) fn remove(&mut self, node: u64, changes: &mut VecDeque<Change>) {
        if let Some(told) = self.0.remove(&node) {
            let removed = |endpoint| Change::EndpointRemoved { node, endpoint };
            changes.extend(told.endpoints.into_iter().map(removed));
            changes.push_back(Change::NodeRemoved { node });
        }
    }
}

/// The nodes that some changes add to an empty graph.
pub(super) fn nodes_of(changes: VecDeque<Change>) -> Vec<NodeStatus> {
    let mut nodes = BTreeMap::<u64, NodeStatus>::new();
    for change in changes {
        match change {
            Change::NodeAdded { node, name, ros_domain } => {
                nodes.insert(node, NodeStatus { id: node, name, ros_domain, ..<_>::default() });
            }
            Change::AttributeSet { node, key, value: Some(value) } => {
                nodes.entry(node).or_default().attributes.insert(key, value);
            }
            Change::EndpointAdded { node, endpoint } => {
                nodes.entry(node).or_default().endpoints.push(*endpoint);
            }
            _ => {}
        }
    }
    nodes.into_values().collect()
}
