//! Host and GPU loans in [r2r] nodes, on ordinary ROS 2 topics.
//!
//! Between two such nodes on one machine a message is a loan, with no copy and no serialisation.
//! Every other ROS node, on any machine, sees an ordinary topic. So nodes can move to Hazcat one at
//! a time, while RViz and rosbag go on working.
//!
//! ```no_run
//! use futures::StreamExt;
//! use hazcat::{Image, cuda::Cuda};
//! use hazcat_ros2::NodeExt;
//! use r2r::QosProfile;
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let node = r2r::Node::create(r2r::Context::create()?, "filter", "")?;
//! let (gpu, qos) = (Cuda::open(0)?, QosProfile::sensor_data());
//! let mut input = node.loan_subscriber::<Image>("image", qos.clone()).domain(&gpu).build()?;
//! let mut output = node.loan_publisher::<Image>("smooth", qos).domain(&gpu).build()?;
//!
//! while let Some(frame) = input.next().await {
//!     let frame = frame?;
//!     let mut smooth = output.loan_with(frame.info().clone())?;
//!     *smooth.header_mut() = frame.header().clone();
//!     // Launch a kernel on `gpu.stream()`, with `.arg(&frame).arg(&mut smooth)`.
//!     output.publish(smooth)?;
//! }
//! # Ok(()) }
//! ```
//!
//! [`RosKind`] lists the types, and [`service`] joins services. The crate's program, `hazcat-ros2`,
//! bridges the topics of Hazcat nodes that know nothing of ROS. `docs/ros2.md` in the repository
//! explains them all.

mod bell;
#[cfg(feature = "bridge")]
#[doc(hidden)]
pub mod bridge;
mod codec;
mod error;
mod gateway;
mod kinds;
mod node;
mod publisher;
mod rcl;
mod route;
pub mod service;
mod subscriber;

pub use {
    error::{Error, Result},
    hazcat_cdr::Serialized,
    kinds::{Cdr, Convert, RosKind},
    node::NodeExt,
    publisher::{Publisher, PublisherBuilder},
    r2r,
    subscriber::{Subscriber, SubscriberBuilder},
};
