//! A small robot that drives up to a person and stops. Its four nodes exchange records.
//!
//! ```text
//! mounts ──tf_static──▶ tracker ──tracks──▶ planner
//!                          ▲                   │
//!                          └──odom── base ◀─cmd_vel
//! ```
//!
//! Run it with `cargo run --release --example robot`, and watch with `hazcat echo /tracks`. With
//! `-- --speed 10` a fifth node simulates time, and the robot does the same ten times as fast.

#[path = "../launch.rs"]
mod launch;
mod messages;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use hazcat::{
    ErrorKind, Guard, Node, Selector,
    ros::{
        builtin_interfaces::Time,
        geometry_msgs::{TransformStamped, Twist},
        nav_msgs::Odometry,
        rosgraph_msgs::Clock,
        tf2_msgs::TFMessage,
    },
};
use messages::{COMMAND, ODOMETRY, TRACKS, TRANSFORMS, Track, Tracks};
use signal_hook::{consts::SIGINT, low_level::register};

const ROLES: [&str; 5] = ["mounts", "base", "tracker", "planner", "clock"];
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

    /// What the names of the topics start with, which keeps robots apart [default: $HAZCAT_NAMESPACE]
    #[arg(long)]
    namespace: Option<String>,

    /// Run on simulated time, so many times as fast as real time
    #[arg(long, value_name = "X", value_parser = clap::value_parser!(u32).range(1..=1000))]
    speed: Option<u32>,

    /// How many periods of 20 ms to drive for
    #[arg(long, value_name = "N", default_value = "150")]
    steps: u32,
}

/// What a node waits for.
#[derive(Clone, Copy, PartialEq)]
enum Event {
    Message,
    Tick,
    Stop,
}

fn main() -> Result<()> {
    let (args, stop) = (Args::parse(), Guard::new()?);
    let stopper = stop.clone();
    // SAFETY: `trigger` may be called in a signal's handler.
    unsafe { register(SIGINT, move || stopper.trigger()) }?;
    let Some(role) = args.role.as_deref() else {
        let roles = ROLES.into_iter().filter(|&role| role != "clock" || args.speed.is_some());
        return launch::run("robot", roles);
    };

    let mut builder = Node::builder(role);
    if let Some(namespace) = &args.namespace {
        builder = builder.namespace(namespace);
    }
    if args.speed.is_some() {
        // Each robot has a time of its own.
        builder = builder.use_sim_time(role != "clock").remap("/clock", "clock");
    }
    let node = builder.build()?;
    let outcome = match role {
        "base" => base(&node, args.steps, &stop),
        "clock" => clock(&node, args.speed.unwrap_or(1), &stop),
        // These wait for one thing at a time, so Ctrl-C simply interrupts them.
        "mounts" => stop.interrupting(|| mounts(&node)),
        "tracker" => stop.interrupting(|| tracker(&node)),
        _ => stop.interrupting(|| planner(&node)),
    };
    outcome.or_else(|error| match error.downcast_ref().map(hazcat::Error::kind) {
        Some(ErrorKind::Interrupted) => Ok(()),
        _ => Err(error),
    })
}

fn time(nanoseconds: i64) -> Result<Time> {
    let since = Duration::from_nanos(nanoseconds.try_into()?);
    Ok(Time { sec: since.as_secs().try_into()?, nanosec: since.subsec_nanos() })
}

/// Publishes simulated time for as long as the robot drives, as a simulator does.
fn clock(node: &Node, speed: u32, stop: &Guard) -> Result<()> {
    let mut odometry = node.subscriber::<Odometry>(ODOMETRY).info_only().depth(1).build()?;
    let mut out = node.publisher::<Clock>("/clock").build()?;
    let (timer, start) = (node.clock().timer(PERIOD / 4 / speed)?, Instant::now());
    let mut selector = Selector::new()?;
    selector.add(Event::Message, &mut odometry)?;
    selector.add(Event::Tick, &timer)?;
    selector.add(Event::Stop, stop)?;
    while !odometry.has_ended() && !selector.wait(None)?.contains(&Event::Stop) {
        odometry.try_recv()?;
        if timer.try_tick()? > 0 {
            out.send(&Clock { clock: time((start.elapsed() * speed).as_nanos().try_into()?)? })?;
        }
    }
    Ok(())
}

/// Says once where the camera is. The message is latched, so it reaches whoever comes later.
fn mounts(node: &Node) -> Result<()> {
    let mut camera = TransformStamped { child_frame_id: "camera".into(), ..<_>::default() };
    camera.header.frame_id = "base_link".into();
    camera.transform.translation.x = CAMERA_AHEAD;
    // It stays for as long as the robot drives, which needs this publisher to begin.
    let mut odometry = node.subscriber::<Odometry>(ODOMETRY).info_only().build()?;
    let mut out = node.publisher::<TFMessage>(TRANSFORMS).history(1).build()?;
    out.send(&TFMessage { transforms: vec![camera] })?;
    while odometry.recv_or_end()?.is_some() {}
    Ok(())
}

/// Says at each tick where the robot is, and then moves as the planner answers.
fn base(node: &Node, most_steps: u32, stop: &Guard) -> Result<()> {
    let mut commands = node.subscriber::<Twist>(COMMAND).build()?;
    let mut out = node.publisher::<Odometry>(ODOMETRY).history(1).build()?;
    let timer = node.clock().timer(PERIOD)?;
    let mut selector = Selector::new()?;
    selector.add(Event::Message, &mut commands)?;
    selector.add(Event::Tick, &timer)?;
    selector.add(Event::Stop, stop)?;

    let mut odometry = Odometry { child_frame_id: "base_link".into(), ..<_>::default() };
    odometry.header.frame_id = "odom".into();
    // A step waits for its answer, so a slow machine takes longer but drives the same way.
    let (mut steps, mut is_answered) = (0, true);
    'drive: while steps < most_steps {
        for event in selector.wait(None)? {
            match event {
                Event::Message => {
                    let Some(command) = commands.try_recv()? else { continue };
                    command.read_into(&mut odometry.twist.twist)?;
                    let speed = odometry.twist.twist.linear.x;
                    odometry.pose.pose.position.x += speed * PERIOD.as_secs_f64();
                    (steps, is_answered) = (steps + 1, true);
                }
                Event::Tick if timer.try_tick()? > 0 && is_answered && steps < most_steps => {
                    odometry.header.stamp = time(node.clock().now())?;
                    out.send(&odometry)?;
                    is_answered = false;
                }
                Event::Tick => {}
                Event::Stop => break 'drive,
            }
        }
    }
    let gap = WORLD[0].1[0] - CAMERA_AHEAD - odometry.pose.pose.position.x;
    ensure!(gap >= DISTANCE, "the robot came within {gap:.2} m of the person");
    println!("base: after {steps} steps, the camera is {gap:.2} m from the person");
    Ok(())
}

/// Works out where each thing is from the camera.
fn tracker(node: &Node) -> Result<()> {
    let mut out = node.publisher::<Tracks>(TRACKS).history(1).build()?;
    // A replay waits for it, however fast that is asked to go.
    let mut odometry = node.subscriber::<Odometry>(ODOMETRY).lossless().build()?;
    let mut mounts = node.subscriber::<TFMessage>(TRANSFORMS).build()?;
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
fn planner(node: &Node) -> Result<()> {
    let mut out = node.publisher::<Twist>(COMMAND).build()?;
    let mut tracks = node.subscriber::<Tracks>(TRACKS).build()?;
    let mut command = Twist::default();
    while let Some(message) = tracks.recv_or_end()? {
        let people = message.view()?.tracks().filter(|it| it.label() == "person" && !it.lost());
        let nearest = people.map(|person| person.position()[0]).fold(f64::INFINITY, f64::min);
        command.linear.x = (3.0 * (nearest - DISTANCE)).clamp(0.0, 2.0);
        out.send(&command)?;
    }
    Ok(())
}
