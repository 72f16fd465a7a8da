//! Against real rclpy nodes, each test in a network of its own. Run it with `scripts/ros`.

mod bridge;
mod edges;
#[allow(dead_code, reason = "it is shared with another suite")]
#[path = "../../../hazcat/tests/suite/harness.rs"]
mod harness;
mod kinds;
mod machines;
mod middleware;
mod nodes;
mod pipeline;
mod qos;
mod records;
mod ros;
mod served;
// The saved bindings lack `std_srvs`.
#[cfg(not(feature = "doc-only"))]
mod services;
