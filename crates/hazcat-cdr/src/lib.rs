//! Types at run time, and ROS 2's types without ROS.
//!
//! | To | Use |
//! |---|---|
//! | Find a ROS type's [`Schema`] by its name, or its hash | [`Catalog`], [`type_hash`] |
//! | Turn any topic's messages into a [`Value`], and back | [`DynamicType`] |
//! | Make Rust records of your own `.msg` and `.srv` files | [`build`] |
//! | Turn Hazcat's messages into serialised ROS messages, and back | [`Mapping`], by the table below |
//!
//! | Hazcat | ROS 2 |
//! |---|---|
//! | `Image` | `sensor_msgs/msg/Image` |
//! | `PointCloud2` | `sensor_msgs/msg/PointCloud2` |
//! | `Tensor`, `[f32]`, `[u8]`, ... | `std_msgs/msg/Float32MultiArray`, `UInt8MultiArray`, ... |
//! | `f64`, `i32`, ... | `std_msgs/msg/Float64`, `Int32`, ... |
//! | A record, or [serialised](serialized_type) bytes | Any type, under its own name |
//! | Any type | A [generated](Mapping::generated) one |
//!
//! The format is ROS's default, plain CDR. Either byte order is read, and this machine's written.

mod array;
pub mod build;
mod catalog;
mod cloud;
mod decode;
mod dynamic;
mod encode;
mod generated;
mod hash;
mod image;
mod layout;
mod mapping;
mod schema;
mod stream;
mod value;

pub use catalog::Catalog;
pub use dynamic::DynamicType;
pub use hash::type_hash;
#[doc(no_inline)]
pub use hazcat_core::schema::Schema;
pub use layout::{Layout, Shape};
pub use mapping::{Mapping, Parts, Serialized, serialized_type};
pub use value::Value;
