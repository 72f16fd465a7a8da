//! The QoS that a topic's publishers offered, as rosbag2 writes it: YAML within a string.

use hazcat::limits::DEPTH;
use serde::Deserialize;
use serde_norway::Value;

/// Its name in a channel's metadata, in `metadata.yaml`, and as a column.
pub const KEY: &str = "offered_qos_profiles";

/// The numbers of ROS's durabilities. From version 9 on, rosbag2 writes their names instead.
const TRANSIENT_LOCAL: u64 = 1;
const VOLATILE: u64 = 2;

/// A profile for each publisher, given how many messages it keeps for latecomers.
pub fn write(histories: &[usize]) -> String {
    const NEVER: &str = "{sec: 9223372036, nsec: 854775807}";
    let profile = |&history: &usize| {
        let (depth, durability) =
            if history > 0 { (history, TRANSIENT_LOCAL) } else { (10, VOLATILE) };
        // It keeps the last so many, is reliable, and has automatic liveliness.
        format!(
            "- {{history: 1, depth: {depth}, reliability: 1, durability: {durability}, \
             deadline: {NEVER}, lifespan: {NEVER}, liveliness: 1, \
             liveliness_lease_duration: {NEVER}, avoid_ros_namespace_conventions: false}}"
        )
    };
    histories.iter().map(profile).collect::<Vec<_>>().join("\n")
}

/// How many messages the publishers kept for latecomers, all together.
pub fn history(text: &str) -> Result<usize, serde_norway::Error> {
    #[derive(Deserialize)]
    struct Profile {
        #[serde(default)]
        depth: usize,
        #[serde(default)]
        durability: Value,
    }
    let profiles: Option<Vec<Profile>> = serde_norway::from_str(text)?;
    let is_latched =
        |it: &&Profile| it.durability == TRANSIENT_LOCAL || it.durability == "transient_local";
    // DDS does not tell a recorder the depth, which is then zero.
    let depths = profiles.iter().flatten().filter(is_latched).map(|it| it.depth.clamp(1, DEPTH));
    Ok(depths.sum::<usize>().min(DEPTH))
}
