//! A survey, arranged by topic.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

pub use hazcat::__internal::marks::{MONITOR, OFFERED, is_sign};
use hazcat::{
    __internal::marks::{ROS_NODE, ROS_NODES},
    DomainId, EndpointStatus, MessageType, Node, NodeStatus, Role, Survey,
};
use rustix::event::{PollFd, PollFlags, poll};
use serde_json::{Value, json};

pub type Peer<'a> = (&'a NodeStatus, &'a EndpointStatus);

pub struct Topic<'a> {
    pub name: &'a str,
    pub publishers: Vec<Peer<'a>>,
    pub subscribers: Vec<Peer<'a>>,
}

/// Whether nodes in these ROS domains meet.
pub fn meet(one: Option<u32>, other: Option<u32>) -> bool {
    one.zip(other).is_none_or(|(one, other)| one == other)
}

/// A survey of the nodes that `node` can meet.
pub fn survey(node: &Node) -> hazcat::Result<Survey> {
    let mut survey = node.survey()?;
    survey.nodes.retain(|other| meet(node.ros_domain(), other.ros_domain));
    Ok(as_ros_nodes(survey))
}

/// The same without `node` itself.
pub fn others(node: &Node) -> hazcat::Result<Survey> {
    let mut survey = survey(node)?;
    survey.nodes.retain(|it| it.id != node.id());
    Ok(survey)
}

/// A node's name, with enough to tell it from another of that name.
pub fn label(node: &NodeStatus) -> String {
    match node.pid {
        Some(pid) => format!("{} (pid {pid})", node.name),
        None => format!("{} ({:016x})", node.name, node.id),
    }
}

/// A survey with each ROS node by itself, in the order of their names.
pub fn as_ros_nodes(mut survey: Survey) -> Survey {
    survey.nodes = survey.nodes.into_iter().flat_map(ros_nodes).collect();
    survey.nodes.sort_by(|a, b| a.name.cmp(&b.name));
    survey
}

/// A context of rmw_hazcat as its ROS nodes, each with its own endpoints. Any other node is itself.
fn ros_nodes(mut context: NodeStatus) -> Vec<NodeStatus> {
    let names = context.attributes.iter().filter(|(key, _)| key.starts_with(ROS_NODES));
    let names = BTreeSet::from_iter(names.map(|(_, name)| name.clone()));
    if names.is_empty() {
        return vec![context];
    }
    let endpoints = std::mem::take(&mut context.endpoints);
    let mut nodes = Vec::from_iter(names.into_iter().map(|name| {
        let mut node = context.clone();
        node.name = name;
        node
    }));
    for endpoint in endpoints {
        // Those that carry responses name no node.
        let owner = nodes.iter().position(|it| Some(&it.name) == endpoint.attributes.get(ROS_NODE));
        nodes[owner.unwrap_or(0)].endpoints.push(endpoint);
    }
    nodes
}

/// Looks at each survey, as endpoints come and go, until `find` finds something or the time is up.
pub fn watch_until<T>(
    node: &Node,
    end: Instant,
    find: impl Fn(&Survey) -> Option<T>,
) -> anyhow::Result<Option<T>> {
    let mut watcher = node.watch()?;
    loop {
        let (found, left) = (find(&watcher.survey()?), end - Instant::now());
        if found.is_some() || left.is_zero() {
            return Ok(found);
        }
        // After a signal it just looks again.
        let _ = poll(&mut [PollFd::new(&watcher, PollFlags::IN)], Some(&left.try_into()?));
    }
}

/// The type that a topic's endpoints have, with a schema if one of them has that.
pub fn type_of(survey: &Survey, topic: &str) -> Option<MessageType> {
    let types = survey.endpoints(topic).filter_map(|(_, endpoint)| endpoint.message_type.as_ref());
    types.max_by_key(|it| it.schema().is_some()).cloned()
}

/// Whether it is the inner workings of a service or a bridge.
pub fn is_hidden(topic: &str) -> bool {
    topic.contains("/_")
}

/// The topics in order of their names, with the hidden ones if `all`.
pub fn topics(survey: &Survey, all: bool) -> Vec<Topic<'_>> {
    let mut topics = BTreeMap::new();
    for node in &survey.nodes {
        for endpoint in node.endpoints.iter().filter(|it| !it.tags.has(MONITOR)) {
            let name = &*endpoint.topic;
            let empty = Topic { name, publishers: Vec::new(), subscribers: Vec::new() };
            let topic = topics.entry(name).or_insert(empty);
            match endpoint.role {
                Role::Publisher => topic.publishers.push((node, endpoint)),
                _ => topic.subscribers.push((node, endpoint)),
            }
        }
    }
    topics.into_values().filter(|topic| all || !is_hidden(topic.name)).collect()
}

impl<'a> Topic<'a> {
    /// Publishers first.
    pub fn peers(&self) -> impl Iterator<Item = Peer<'a>> {
        self.publishers.iter().chain(&self.subscribers).copied()
    }

    pub fn message_type(&self) -> Option<&'a MessageType> {
        self.peers().find_map(|(_, endpoint)| endpoint.message_type.as_ref())
    }

    /// Its type in ROS, if a bridge would carry it in from there.
    pub fn offered(&self) -> Option<&'a str> {
        self.peers().find_map(|(_, endpoint)| endpoint.attributes.get(OFFERED)).map(|it| &**it)
    }

    /// Where its bodies are.
    pub fn domains(&self) -> Vec<DomainId> {
        distinct(self.peers().filter(|(_, it)| !it.info_only).map(|(_, it)| it.domain))
    }

    /// The domains from which messages have to be copied for this subscriber.
    pub fn copied_from(&self, subscriber: &EndpointStatus) -> Vec<DomainId> {
        let linked = self.publishers.iter().filter(|(_, it)| it.tags.matches(&subscriber.tags));
        let is_copied = |from: &DomainId| {
            !subscriber.info_only && *from != subscriber.domain && !subscriber.maps.contains(from)
        };
        distinct(linked.map(|(_, publisher)| publisher.domain).filter(is_copied))
    }

    /// The service that it is a part of.
    pub fn service(&self) -> Option<&str> {
        self.peers().find_map(|(_, endpoint)| endpoint.service())
    }

    pub fn json(&self) -> Value {
        let message_type = self.message_type().map(|it| {
            json!({
                "name": it.name(),
                "element_layout": it.element_layout(),
                "element_size": it.element_size(),
                "element_align": it.element_align(),
                "info_layout": it.info_layout(),
                "single": it.is_single(),
            })
        });
        let list = |peers: &[Peer<'_>]| peers.iter().copied().map(peer_json).collect::<Value>();
        json!({
            "topic": self.name,
            "type": message_type,
            "ros_type": self.offered(),
            "publishers": list(&self.publishers),
            "subscribers": list(&self.subscribers),
        })
    }
}

pub fn peer_json((node, endpoint): Peer<'_>) -> Value {
    json!({
        "node": node.name,
        "answered": node.answered,
        "id": format!("{:016x}", endpoint.id),
        "domain": endpoint.domain.to_string(),
        "info_only": endpoint.info_only,
        "depth": endpoint.depth,
        "lossless": endpoint.lossless,
        "tags": endpoint.tags,
        "attributes": endpoint.attributes,
        "messages": endpoint.messages,
        "last_message_age_s": endpoint.last_message_age.map(|age| age.as_secs_f64()),
        "missed": endpoint.missed.total(),
        "missed_by_cause": endpoint.missed,
        "copies": endpoint.copies,
        "holds": endpoint.holds,
        "hold_limit": endpoint.hold_limit,
        "pending_fences": endpoint.pending_fences,
        "pool_size": endpoint.pool_size,
        "pool_used": endpoint.pool_used,
        "refused": endpoint.refused,
    })
}

fn distinct(domains: impl Iterator<Item = DomainId>) -> Vec<DomainId> {
    let mut found = Vec::new();
    for domain in domains {
        if !found.contains(&domain) {
            found.push(domain);
        }
    }
    found
}

/// The sum of a counter, which peers report and so may be anything.
pub fn total(peers: &[Peer<'_>], counter: impl Fn(&EndpointStatus) -> u64) -> u64 {
    peers.iter().fold(0, |sum, (_, endpoint)| sum.saturating_add(counter(endpoint)))
}
