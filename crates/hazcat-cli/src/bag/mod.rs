//! Recordings: MCAP files in the `ros2` profile, and the other forms of a ROS 2 bag.

pub mod channel;
pub mod directory;
mod file;
mod mcap_file;
pub mod qos;
pub mod reader;
mod sqlite_file;
mod unpack;
pub mod writer;

/// The most bytes in a record or a chunk, which is held in memory whole.
const LARGEST: u64 = 2 << 30;
