//! The snapshots in which programs and tools read who is there, and what they have counted.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{MessageType, Tags, attributes, domain::DomainId, tags::SERVER};

/// Every node in a directory, from [`Node::survey`](crate::Node::survey).
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// # let _out = node.publisher::<f32>("/speed").build()?;
/// for (node, endpoint) in node.survey()?.endpoints("/speed") {
///     println!("{} has missed {}", node.name, endpoint.missed.total());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Survey {
    /// The nodes, by name.
    pub nodes: Vec<NodeStatus>,
    /// The format version of the node that asked.
    pub version: u32,
}

impl Survey {
    pub(crate) fn sorted(mut nodes: Vec<NodeStatus>, version: u32) -> Self {
        for node in &mut nodes {
            node.endpoints.sort_by(|a, b| (&a.topic, a.id).cmp(&(&b.topic, b.id)));
        }
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Self { nodes, version }
    }

    /// The names of all topics, sorted.
    pub fn topics(&self) -> Vec<&str> {
        let endpoints = self.nodes.iter().flat_map(|node| &node.endpoints);
        let mut topics: Vec<_> = endpoints.map(|endpoint| &*endpoint.topic).collect();
        topics.sort_unstable();
        topics.dedup();
        topics
    }

    /// The endpoints of one topic, each with its node.
    pub fn endpoints(&self, topic: &str) -> impl Iterator<Item = (&NodeStatus, &EndpointStatus)> {
        let all = self.nodes.iter().flat_map(|node| node.endpoints.iter().map(move |e| (node, e)));
        let topic = topic.strip_prefix('/').unwrap_or(topic);
        all.filter(move |(_, endpoint)| endpoint.topic.strip_prefix('/') == Some(topic))
    }
}

/// One node and its endpoints.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its name. Several nodes may have the same.
    pub name: String,
    /// Its identity, which no other node has had.
    pub id: u64,
    /// The id of its process, unless that is in a PID namespace that the asker cannot see, or the
    /// node could not be asked.
    pub pid: Option<u32>,
    /// False if it is alive but did not answer: it is stopped, has another format version, or was
    /// not [asked](crate::Watcher::survey). Its endpoints are then listed as they registered, with
    /// all counters zero.
    pub answered: bool,
    /// Its format version, if it has told it. A stopped node has not.
    pub version: Option<u32>,
    /// Its [ROS domain](crate::NodeBuilder::ros_domain), or `None` if it is in all of them.
    pub ros_domain: Option<u32>,
    /// What it [says of itself](crate::Node::set_attribute).
    pub attributes: BTreeMap<String, String>,
    /// Its publishers and subscribers, by topic.
    pub endpoints: Vec<EndpointStatus>,
    /// Nodes that it would not talk to.
    pub refused: Vec<Refusal>,
}

/// Which way an endpoint faces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Role {
    /// It sends.
    Publisher,
    /// It receives.
    Subscriber,
}

/// One publisher or subscriber, and its counters.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EndpointStatus {
    /// Its identity, which no other endpoint has had.
    pub id: u64,
    /// The topic's full name.
    pub topic: String,
    /// Which way it faces.
    pub role: Role,
    /// What it carries. An untyped subscriber has no type.
    pub message_type: Option<MessageType>,
    /// Where its bodies are.
    pub domain: DomainId,
    /// The other domains whose bodies it reads without a copy.
    pub maps: Vec<DomainId>,
    /// Whether it takes [headers and info alone](crate::SubscriberBuilder::info_only).
    pub info_only: bool,
    /// A subscriber's depth, or a publisher's history.
    pub depth: usize,
    /// Whether it asks for, or agrees to, lossless delivery.
    pub lossless: bool,
    /// Which peers it links with.
    pub tags: Tags,
    /// Messages published or received.
    pub messages: u64,
    /// The time since the last of them was published.
    pub last_message_age: Option<Duration>,
    /// Messages that a subscriber missed. A publisher counts those that it withdrew.
    pub missed: Missed,
    /// Copies that this endpoint made.
    pub copies: Copies,
    /// Loans that a subscriber holds.
    pub holds: usize,
    /// How many it may hold.
    pub hold_limit: usize,
    /// Messages and dropped loans that wait for a device.
    pub pending_fences: u64,
    /// Bytes of memory in its pools.
    pub pool_size: u64,
    /// How many of those are out. Blocks are taken back in batches, so this may be a little high.
    pub pool_used: u64,
    /// Peers that it did not link with.
    pub refused: Vec<Refusal>,
    /// What it [says of itself](crate::PublisherBuilder::attribute).
    #[serde(default)]
    pub attributes: BTreeMap<String, String>,
}

impl EndpointStatus {
    /// The full name of the service that its topic is a part of, if it is.
    ///
    /// Requests go over the topic that ends in `/_request`, from clients to
    /// [servers](Self::is_server). A service's other topics have the type of its responses.
    pub fn service(&self) -> Option<&str> {
        let topic = &*self.topic;
        let of_client = || topic.rsplit_once("/_response/").map(|(service, _)| service);
        let start = topic.strip_suffix("/_request").or(topic.strip_suffix("/_response"));
        let start = start.or_else(of_client)?;
        Some(self.attributes.get(attributes::SERVICE_NAME).map_or(start, |name| name))
    }

    /// Whether a server takes its requests by this. A tool that only listens to them is none.
    pub fn is_server(&self) -> bool {
        self.role == Role::Subscriber && self.topic.ends_with("/_request") && self.tags.has(SERVER)
    }

    /// Whether a client sends its requests by this.
    pub fn is_client(&self) -> bool {
        self.role == Role::Publisher && self.topic.ends_with("/_request")
    }
}

/// Lost messages, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Missed {
    /// Newer messages filled the subscriber's depth first.
    pub overtaken: u64,
    /// Evicted from a full pool, past its lifespan, or lost to a device's fault.
    pub withdrawn: u64,
    /// Damaged, or in memory that could not be reached.
    pub unreadable: u64,
}

impl Missed {
    /// All causes together.
    pub fn total(&self) -> u64 {
        self.overtaken.saturating_add(self.withdrawn).saturating_add(self.unreadable)
    }
}

/// Copies between domains, by direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Copies {
    /// From the host to a device, made by a subscriber there.
    pub uploads: u64,
    /// Their bytes.
    pub upload_bytes: u64,
    /// From a device to the host, made by the publisher.
    pub downloads: u64,
    /// Their bytes.
    pub download_bytes: u64,
    /// From one device straight to another, made by a subscriber there.
    pub direct: u64,
    /// Their bytes.
    pub direct_bytes: u64,
}

impl Copies {
    /// The number of copies in all directions.
    pub fn total(&self) -> u64 {
        self.uploads.saturating_add(self.downloads).saturating_add(self.direct)
    }
}

/// A peer that was not linked with, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Refusal {
    /// The peer's node.
    pub node: String,
    /// The error, in words.
    pub reason: String,
}
