//! The tags and attributes by which Hazcat's own tools know each other's endpoints.

use crate::EndpointStatus;

/// A publisher's attribute: the nanoseconds for which its messages are worth taking.
pub const LIFESPAN: &str = "hazcat.lifespan_ns";
/// Marks a server that lets others serve its name too.
pub const SHARED: &str = "shared";

/// Marks the subscribers that `hazcat top` makes on every topic.
pub const MONITOR: &str = "hazcat/top";
/// The attribute of the subscriber by which a bridge shows a topic that ROS has. It names the type.
pub const OFFERED: &str = "hazcat.ros_type";
/// Mark the subscribers by which a bridge claims a topic, each way.
pub const BRIDGED: [&str; 2] = ["ros2-bridged-in", "ros2-bridged-out"];
/// Marks an endpoint of `hazcat-ros2` whose messages reach ROS converted, so that rmw_hazcat ignores it.
pub const CONVERTED: &str = "ros2-converted";

/// The attribute of an endpoint of rmw_hazcat: the full name of its ROS node.
pub const ROS_NODE: &str = "ros.node";
/// A context of rmw_hazcat has an attribute with the full name of each ROS node, whose key starts so.
pub const ROS_NODES: &str = "ros.node.";

/// Marks every endpoint that `hazcat link` makes.
pub const LINKED: &str = "hazcat/link";
/// Marks those through which it takes messages and makes calls for another machine.
pub const CARRIER: &str = "hazcat/link-carrier";
/// Marks those that only show another machine's subscriber or client.
pub const SIGN: &str = "hazcat/link-sign";
/// No endpoint has this, so one that requires it links with none.
pub const NOBODY: &str = "hazcat/nobody";
/// The attribute of a mirror, or of its node: the name of the machine that has the original.
pub const MACHINE: &str = "hazcat.machine";
/// The attribute of a publisher's mirror: the id of the original.
pub const ORIGIN: &str = "hazcat.origin";

/// Whether an endpoint only marks a topic, and links with nothing.
pub fn is_sign(endpoint: &EndpointStatus) -> bool {
    endpoint.attributes.contains_key(OFFERED)
        || BRIDGED.iter().chain([&SIGN]).any(|tag| endpoint.tags.has(tag))
}

/// Whether an endpoint is no reason to carry its topic anywhere.
pub fn is_no_audience(endpoint: &EndpointStatus) -> bool {
    is_sign(endpoint) || endpoint.tags.has(MONITOR)
}
