//! How fast records are: a Twist beside a plain struct, and larger ones beside Fast DDS.
//!
//! Run it with `scripts/ros cargo bench -p hazcat-ros-tests`. Contenders take turns in short rounds.

mod fast_dds;

use std::{
    env,
    hint::black_box,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hazcat::{
    Kind, Loan, Node, Publisher, Record, Sendable, Subscriber,
    ros::{
        geometry_msgs::{PoseStamped, Twist},
        nav_msgs::{self, Odometry},
        sensor_msgs::JointState,
    },
};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const ROUNDS: usize = 31;
const TRIPS: usize = 20_000;

/// As many bytes as a Twist has.
#[derive(Clone, Default, hazcat::Message)]
#[repr(C)]
struct Plain {
    linear: [f64; 3],
    angular: [f64; 3],
}

/// A command that is sent whole and read whole. It has a number, so that it can be checked.
trait Velocity: Sendable + Default {
    fn number(&mut self) -> &mut f64;
    fn take(&mut self, message: &Loan<Self>) -> hazcat::Result<()>;
}

impl Velocity for Plain {
    fn number(&mut self) -> &mut f64 {
        &mut self.angular[2]
    }

    fn take(&mut self, message: &Loan<Self>) -> hazcat::Result<()> {
        self.clone_from(message);
        Ok(())
    }
}

impl Velocity for Twist {
    fn number(&mut self) -> &mut f64 {
        &mut self.angular.z
    }

    fn take(&mut self, message: &Loan<Self>) -> hazcat::Result<()> {
        message.read_into(self)
    }
}

/// One process's two ends of a round trip.
struct Ends<T: Kind>(Publisher<T>, Subscriber<T>);

impl<T: Velocity> Ends<T> {
    fn new(node: &Node, name: &str, [to, from]: [&str; 2]) -> Result<Self> {
        let input = node.subscriber(&format!("/{name}/{from}")).spin(Duration::MAX).build()?;
        Ok(Self(node.publisher(&format!("/{name}/{to}")).build()?, input))
    }

    fn next(&mut self) -> Result<Loan<T>> {
        self.1.recv_or_end()?.context("the other process has ended")
    }

    fn echo(&mut self) -> Result<()> {
        let mut value = T::default();
        for _ in 0..TRIPS {
            value.take(&self.next()?)?;
            self.0.send(black_box(&value))?;
        }
        Ok(())
    }

    /// The mean time one way, in nanoseconds.
    fn time(&mut self) -> Result<f64> {
        while self.0.subscriber_count() == 0 || self.1.publisher_count() == 0 {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        let (mut sent, mut back, start) = (T::default(), T::default(), Instant::now());
        for trip in 0..TRIPS {
            *sent.number() = trip as f64;
            self.0.send(black_box(&sent))?;
            back.take(&self.next()?)?;
            ensure!(*black_box(&mut back).number() == trip as f64, "another message came back");
        }
        Ok(start.elapsed().as_nanos() as f64 / (2 * TRIPS) as f64)
    }
}

/// Keeps this thread on the core with this index among `allowed`.
fn pin(allowed: &CpuSet, index: usize) -> Result<()> {
    let core = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).nth(index);
    let mut only = CpuSet::new();
    only.set(core.context("this needs two cores")?);
    Ok(sched_setaffinity(None, &only)?)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints the medians of two contenders over the rounds, and of their ratio round by round.
fn compare(case: &str, mut round: impl FnMut() -> Result<[f64; 2]>) -> Result<()> {
    let rounds = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;
    let [ours, theirs] = [0, 1].map(|side| median(rounds.iter().map(|it| it[side]).collect()));
    let ratio = median(rounds.iter().map(|[ours, theirs]| ours / theirs).collect());
    println!("| {case} | {ours:.0} | {theirs:.0} | {ratio:.2} |");
    Ok(())
}

/// The mean time of a call over two milliseconds, in nanoseconds.
fn time(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let (start, mut calls) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_millis(2) {
        (0..16).try_for_each(|_| work())?;
        calls += 16;
    }
    Ok(start.elapsed().as_nanos() as f64 / f64::from(calls))
}

/// Writing is all of `send`, with its loan and its publishing. Fast DDS only serialises.
fn beside_fast_dds<T: Record<Element = u8> + Default + PartialEq>(
    node: &Node,
    case: &str,
    record: &T,
) -> Result<()> {
    let mut input = node.subscriber::<T>("/record").depth(1).build()?;
    let mut out = node.publisher::<T>("/record").build()?;
    out.send(record)?;
    let (message, mut old) = (input.recv()?, T::default());
    let mut peer = fast_dds::Message::new(T::message_type().name(), message.data())?;

    compare(&format!("{case}: write"), || {
        Ok([time(|| Ok(out.send(black_box(record))?))?, time(|| peer.write())?])
    })?;
    compare(&format!("{case}: read"), || {
        Ok([
            time(|| Ok(black_box(&message).read_into(black_box(&mut old))?))?,
            time(|| peer.read())?,
        ])
    })?;
    compare(&format!("{case}: view, beside a full read"), || {
        Ok([
            time(|| Ok(black_box(&message).view().map(|view| _ = black_box(view))?))?,
            time(|| peer.read())?,
        ])
    })?;
    ensure!(old == *record && peer.bytes() == message.data(), "{case} came back changed");
    Ok(())
}

fn ends(directory: &Path, names: [&str; 2]) -> Result<(Node, Ends<Twist>, Ends<Plain>)> {
    let node = Node::builder("bench").directory(directory).build()?;
    let (twist, plain) = (Ends::new(&node, "twist", names)?, Ends::new(&node, "plain", names)?);
    Ok((node, twist, plain))
}

fn main() -> Result<()> {
    let allowed = sched_getaffinity(None)?;
    ensure!(allowed.count() >= 2, "this needs two cores");
    if let Some(directory) = env::var_os("ECHO_IN") {
        let (_node, mut twist, mut plain) = ends(directory.as_ref(), ["back", "out"])?;
        pin(&allowed, 1)?;
        return (0..ROUNDS).try_for_each(|_| twist.echo().and_then(|()| plain.echo()));
    }
    let directory = tempfile::tempdir()?;
    let (node, mut twist, mut plain) = ends(directory.path(), ["out", "back"])?;
    let mut echo = Command::new(env::current_exe()?).env("ECHO_IN", directory.path()).spawn()?;
    pin(&allowed, 0)?;
    println!("| Case | Record, ns | Beside it, ns | Ratio |\n|---|---|---|---|");
    compare("Twist, polling, beside a plain struct", || Ok([twist.time()?, plain.time()?]))?;
    ensure!(echo.wait()?.success(), "the other process failed");

    let mut odometry = Odometry { child_frame_id: "base_link".into(), ..<_>::default() };
    odometry.header.frame_id = "odom".into();
    beside_fast_dds(&node, "Odometry", &odometry)?;

    let (header, values) = (odometry.header, Vec::from_iter((0..30).map(f64::from)));
    let name = (0..30).map(|joint| format!("left_arm_joint_{joint}")).collect();
    let [position, velocity, effort] = [(); 3].map(|()| values.clone());
    let joints = JointState { header: header.clone(), name, position, velocity, effort };
    beside_fast_dds(&node, "JointState of 30", &joints)?;

    let poses = vec![PoseStamped { header: header.clone(), ..<_>::default() }; 1000];
    beside_fast_dds(&node, "Path of 1,000", &nav_msgs::Path { header, poses })
}
