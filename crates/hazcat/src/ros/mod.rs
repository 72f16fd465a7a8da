//! The standard messages and services of ROS 2 Jazzy, as [records](trait@crate::Record).
//!
//! Each has the constants and defaults of its definition. A service such as `std_srvs/srv/SetBool`
//! is the two records `SetBoolRequest` and `SetBoolResponse`.
//!
//! ```
//! use hazcat::ros::geometry_msgs::Twist;
//! # let directory = tempfile::tempdir()?;
//! # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
//!
//! let mut stop = node.publisher::<Twist>("/cmd_vel").build()?;
//! stop.send(&Twist::default())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Some have a form of Hazcat's own, in which they travel when they are a topic's type. So a
//! publisher of one meets a subscriber of the other.
//!
//! | Record | Travels as |
//! |---|---|
//! | [`sensor_msgs::Image`] | [`Image`](crate::Image) |
//! | [`sensor_msgs::PointCloud2`] | [`PointCloud2`](crate::PointCloud2) |
//! | [`std_msgs::Float64`], [`std_msgs::Int32`], ... | `f64`, `i32`, ... |

mod native;

include!(concat!(env!("OUT_DIR"), "/ros.rs"));
