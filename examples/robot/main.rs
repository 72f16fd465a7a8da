//! A small robot that drives up to a person and stops. Its four nodes exchange records.
//!
//! ```text
//! mounts ──tf_static──▶ tracker ──tracks──▶ planner
//!                          ▲                   │
//!                          └──odom── base ◀─cmd_vel
//! ```
//!
//! Run it with `cargo run --release --example robot`, and watch with `hazcat echo /tracks`.

#[path = "../launch.rs"]
mod launch;
mod messages;

use std::{
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use hazcat::{
    Node,
    ros::{
        builtin_interfaces::Time,
        geometry_msgs::{TransformStamped, Twist},
        nav_msgs::Odometry,
        tf2_msgs::TFMessage,
    },
};
use messages::{COMMAND, ODOMETRY, TRACKS, TRANSFORMS, Track, Tracks};

const ROLES: [&str; 4] = ["mounts", "base", "tracker", "planner"];
const PATIENCE: Duration = Duration::from_secs(60);
const PERIOD: Duration = Duration::from_millis(20);
/// What stands along the robot's way, and where, in metres.
const WORLD: [(&str, [f64; 2]); 2] = [("person", [3.0, 0.0]), ("pallet", [1.0, 1.5])];
/// How far ahead of the base the camera is, and how far from a person it should stop.
const CAMERA_AHEAD: f64 = 0.25;
const DISTANCE: f64 = 1.0;

/// Drives up to a person and stops, with each node in a process of its own.
#[derive(Parser)]
#[command(name = "robot")]
struct Args {
    /// Run only this role. Start the others in any order [default: start them all]
    #[arg(value_parser = ROLES)]
    role: Option<String>,

    /// Names this run
    #[arg(hide = true)]
    run: Option<String>,

    /// What the names of the topics start with, which keeps robots apart
    #[arg(long, default_value = "/")]
    namespace: String,

    /// How many periods of 20 ms to drive for
    #[arg(long, value_name = "N", default_value = "150")]
    steps: u32,
}

impl Args {
    fn topic(&self, name: &str) -> String {
        format!("{}/{name}", self.namespace.trim_end_matches('/'))
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    let Some(role) = args.role.as_deref() else { return launch::run("robot", ROLES) };
    let node = Node::new(role)?;
    match role {
        "mounts" => mounts(&node, &args),
        "base" => base(&node, &args),
        "tracker" => tracker(&node, &args),
        _ => planner(&node, &args),
    }
}

/// Says once where the camera is. The message is latched, so it reaches whoever comes later.
fn mounts(node: &Node, args: &Args) -> Result<()> {
    let mut camera = TransformStamped { child_frame_id: "camera".into(), ..<_>::default() };
    camera.header.frame_id = "base_link".into();
    camera.transform.translation.x = CAMERA_AHEAD;
    // It stays for as long as the robot drives, which needs this publisher to begin.
    let mut odometry = node.subscriber::<Odometry>(&args.topic(ODOMETRY)).info_only().build()?;
    let mut out = node.publisher::<TFMessage>(&args.topic(TRANSFORMS)).history(1).build()?;
    out.send(&TFMessage { transforms: vec![camera] })?;
    while odometry.recv_or_end()?.is_some() {}
    Ok(())
}

/// Says where the robot is, and then moves as the planner answers.
fn base(node: &Node, args: &Args) -> Result<()> {
    let mut commands = node.subscriber::<Twist>(&args.topic(COMMAND)).build()?;
    let mut out = node.publisher::<Odometry>(&args.topic(ODOMETRY)).history(1).build()?;
    let mut odometry = Odometry { child_frame_id: "base_link".into(), ..<_>::default() };
    odometry.header.frame_id = "odom".into();
    for _ in 0..args.steps {
        let now = SystemTime::UNIX_EPOCH.elapsed()?;
        odometry.header.stamp =
            Time { sec: now.as_secs().try_into()?, nanosec: now.subsec_nanos() };
        out.send(&odometry)?;
        let command = commands.recv_timeout(PATIENCE)?.context("the planner is silent")?;
        command.read_into(&mut odometry.twist.twist)?;
        odometry.pose.pose.position.x += odometry.twist.twist.linear.x * PERIOD.as_secs_f64();
        thread::sleep(PERIOD);
    }
    let gap = WORLD[0].1[0] - CAMERA_AHEAD - odometry.pose.pose.position.x;
    ensure!(gap >= DISTANCE, "the robot came within {gap:.2} m of the person");
    println!("base: after {} steps, the camera is {gap:.2} m from the person", args.steps);
    Ok(())
}

/// Works out where each thing is from the camera.
fn tracker(node: &Node, args: &Args) -> Result<()> {
    let mut out = node.publisher::<Tracks>(&args.topic(TRACKS)).history(1).build()?;
    let mut odometry = node.subscriber::<Odometry>(&args.topic(ODOMETRY)).build()?;
    let mut mounts = node.subscriber::<TFMessage>(&args.topic(TRANSFORMS)).build()?;
    let mounts = mounts.recv_timeout(PATIENCE)?.context("nobody says where the camera is")?;
    let camera = mounts.view()?.transforms().find(|it| it.child_frame_id() == "camera");
    let ahead = camera.context("the robot has no camera")?.transform().translation().x();

    let mut seen = Tracks::default();
    seen.header.frame_id = "camera".into();
    seen.tracks.extend(WORLD.map(|(label, _)| Track { label: label.into(), ..Track::default() }));
    let mut place = Odometry::default();
    while let Some(message) = odometry.recv_or_end()? {
        message.read_into(&mut place)?;
        seen.header.stamp = place.header.stamp.clone();
        for (track, (_, [x, y])) in seen.tracks.iter_mut().zip(WORLD) {
            track.position = [x - place.pose.pose.position.x - ahead, y, 0.0];
            track.lost = track.position[0] < 0.0;
            track.history.push(track.position[0].hypot(y) as f32);
            track.history.drain(..track.history.len().saturating_sub(5));
        }
        out.send(&seen)?;
    }
    Ok(())
}

/// Slows down as the nearest person comes near. It reads the tracks where they lie.
fn planner(node: &Node, args: &Args) -> Result<()> {
    let mut out = node.publisher::<Twist>(&args.topic(COMMAND)).build()?;
    let mut tracks = node.subscriber::<Tracks>(&args.topic(TRACKS)).build()?;
    let mut command = Twist::default();
    while let Some(message) = tracks.recv_or_end()? {
        let people = message.view()?.tracks().filter(|it| it.label() == "person" && !it.lost());
        let nearest = people.map(|person| person.position()[0]).fold(f64::INFINITY, f64::min);
        command.linear.x = (3.0 * (nearest - DISTANCE)).clamp(0.0, 2.0);
        out.send(&command)?;
    }
    Ok(())
}
