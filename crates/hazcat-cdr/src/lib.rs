//! Hazcat's messages as serialised ROS 2 messages, and back. It needs no ROS.
//!
//! | Hazcat | ROS 2 |
//! |---|---|
//! | `Image` | `sensor_msgs/msg/Image` |
//! | `PointCloud2` | `sensor_msgs/msg/PointCloud2` |
//! | `Tensor`, `[f32]`, `[u8]`, ... | `std_msgs/msg/Float32MultiArray`, `UInt8MultiArray`, ... |
//! | `f64`, `i32`, ... | `std_msgs/msg/Float64`, `Int32`, ... |
//! | [Serialised](serialized_type) | Any type, under its own name |
//!
//! The format is ROS's default, plain CDR. Either byte order is read, and this machine's written.

mod array;
mod cloud;
mod image;
mod mapping;
mod stream;

pub use mapping::{Mapping, Serialized, serialized_type};
