//! The demonstration's tracker, which adds a velocity to each detection. `scripts/demo` runs it.

use std::collections::VecDeque;

use hazcat::{
    Node,
    ros::{
        geometry_msgs::{Point, PointStamped},
        nav_msgs::Odometry,
    },
};

/// How far back a detection may be, in nanoseconds, to measure a velocity from.
const SPAN: std::ops::Range<i64> = 100_000_000..400_000_000;

fn main() -> hazcat::Result<()> {
    let node = Node::new("tracker")?;
    let mut detections = node.subscriber::<PointStamped>("/detections").build()?;
    let mut tracks = node.publisher::<Odometry>("/tracks").build()?;
    let mut recent = VecDeque::<(i64, Point)>::new();
    loop {
        let detection = detections.recv()?;
        let (now, PointStamped { header, point }) = (detection.header().stamp(), detection.read()?);
        recent.retain(|(then, _)| (0..SPAN.end).contains(&(now - then)));
        if let Some((then, before)) = recent.iter().rfind(|(then, _)| SPAN.contains(&(now - then)))
        {
            let seconds = (now - then) as f64 / 1e9;
            let mut track = Odometry { header, child_frame_id: "ball".into(), ..<_>::default() };
            track.pose.pose.position = point.clone();
            track.twist.twist.linear.x = (point.x - before.x) / seconds;
            track.twist.twist.linear.y = (point.y - before.y) / seconds;
            tracks.send(&track)?;
        }
        recent.push_back((now, point));
    }
}
