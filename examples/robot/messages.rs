//! The robot's own records, and its topics.

use hazcat::ros::std_msgs::Header;

pub const ODOMETRY: &str = "odom";
pub const TRANSFORMS: &str = "tf_static";
pub const TRACKS: &str = "tracks";
pub const COMMAND: &str = "cmd_vel";

/// Something that the robot sees.
#[derive(Clone, Debug, Default, PartialEq, hazcat::Record)]
#[record(name = "acme_msgs/msg/Track")]
pub struct Track {
    pub label: String,
    pub lost: bool,
    /// In metres, from the camera.
    pub position: [f64; 3],
    /// Its last few distances, oldest first.
    pub history: Vec<f32>,
}

#[derive(Clone, Debug, Default, PartialEq, hazcat::Record)]
#[record(name = "acme_msgs/msg/Tracks")]
pub struct Tracks {
    pub header: Header,
    pub tracks: Vec<Track>,
}
