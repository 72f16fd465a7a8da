//! The attributes and names by which ROS's entities are known in Hazcat's graph.

use std::collections::BTreeMap;

use hazcat::__internal::marks;

/// A context's node has this, and then one attribute with the full name of each ROS node, whose key
/// starts with `NODES`.
pub(crate) const ENCLAVE: &str = "ros.enclave";
pub(crate) const NODES: &str = marks::ROS_NODES;

/// An endpoint has these, and those of its [QoS](crate::qos).
pub(crate) const NODE: &str = marks::ROS_NODE;
pub(crate) const CONTEXT: &str = "ros.context";
pub(crate) const TYPE: &str = "ros.type";
pub(crate) const HASH: &str = "ros.type_hash";

/// The middleware's own topics start with this, and are not in ROS's graph.
pub(crate) const OWN_TOPICS: &str = "/_rmw_hazcat/";

/// The topic on which a publisher with manual liveliness shows that it is alive.
pub(crate) fn liveliness_topic(publisher: u64) -> String {
    format!("{OWN_TOPICS}alive_{publisher:016x}")
}

pub(crate) fn full_name(name: &str, namespace: &str) -> String {
    format!("{}/{name}", namespace.trim_end_matches('/'))
}

/// The name and the namespace.
pub(crate) fn split_name(full_name: &str) -> [&str; 2] {
    let (namespace, name) = full_name.rsplit_once('/').unwrap_or(("", full_name));
    [name, if namespace.is_empty() { "/" } else { namespace }]
}

/// An endpoint's identity in ROS.
#[derive(Clone, Copy)]
pub(crate) struct Gid {
    /// Zero for a native endpoint, and for a client or a service.
    pub(crate) context: u64,
    pub(crate) endpoint: u64,
}

impl Gid {
    pub(crate) fn of(endpoint: u64, attributes: &BTreeMap<String, String>) -> Self {
        Self {
            context: attributes.get(CONTEXT).and_then(|it| it.parse().ok()).unwrap_or(0),
            endpoint,
        }
    }

    pub(crate) fn bare(endpoint: u64) -> Self {
        Self { context: 0, endpoint }
    }

    /// ROS has 16 bytes for it or, in Humble, 24.
    pub(crate) fn bytes<const N: usize>(self) -> [u8; N] {
        let bytes = [self.context, self.endpoint].map(u64::to_be_bytes);
        std::array::from_fn(|index| bytes.as_flattened().get(index).copied().unwrap_or(0))
    }

    pub(crate) fn from_bytes(bytes: [u8; 16]) -> Self {
        let both = u128::from_be_bytes(bytes);
        Self { context: (both >> 64) as u64, endpoint: both as u64 }
    }
}
