//! Hazcat's messages as serialised ROS 2 messages, and back. It needs no ROS.
//!
//! | Hazcat | ROS 2 |
//! |---|---|
//! | `Image` | `sensor_msgs/msg/Image` |
//! | `PointCloud2` | `sensor_msgs/msg/PointCloud2` |
//! | `Tensor`, `[f32]`, `[u8]`, ... | `std_msgs/msg/Float32MultiArray`, `UInt8MultiArray`, ... |
//! | `f64`, `i32`, ... | `std_msgs/msg/Float64`, `Int32`, ... |
//! | [Serialised](serialized_type) | Any type, under its own name |
//! | Any type | A [generated](Mapping::generated) one |
//!
//! The format is ROS's default, plain CDR. Either byte order is read, and this machine's written.

mod array;
mod cloud;
mod generated;
mod image;
mod layout;
mod mapping;
mod schema;
mod stream;

pub use layout::{Layout, Shape};
pub use mapping::{Mapping, Parts, Serialized, serialized_type};
// For the `hazcat` command, which decodes messages by their schemas.
#[doc(hidden)]
pub use stream::Reader;
