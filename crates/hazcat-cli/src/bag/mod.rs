//! Recordings: MCAP files in the `ros2` profile.

pub mod channel;
pub mod contents;
pub mod order;
mod records;
pub mod writer;

/// The most bytes in a record or a chunk, which is held in memory whole.
const LARGEST: u64 = 2 << 30;
