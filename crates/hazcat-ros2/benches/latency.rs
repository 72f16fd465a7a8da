//! A 4K image from one r2r node to another: `scripts/ros cargo bench -p hazcat-ros2`.
//!
//! The time runs from just before `publish` until the image leaves the subscriber's stream. Plain
//! r2r gets its fastest path: bytes that are serialised beforehand, and are never deserialised.
//! Contenders take turns, each time in a new network that has only loopback. For another
//! number of rounds, add `-- --rounds N`.

use std::{
    env,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{FutureExt, StreamExt, executor::block_on};
use hazcat::{Encoding, Image, ImageInfo, monotonic_now};
use hazcat_ros2::NodeExt;
use r2r::{QosProfile, WrappedTypesupport, sensor_msgs::msg};

const ROUNDS: usize = 15;
const FRAMES: usize = 40;
/// Frames that come first, slowly and untimed, so that pools and a history of 10 have their memory.
const WARM_UP: usize = 12;
const PERIOD: Duration = Duration::from_nanos(1_000_000_000 / 30);
/// An image that has not come so long after the last was published is lost.
const GRACE: Duration = Duration::from_secs(4);
const SIZE: (u32, u32) = (3840, 2160);
const TYPE: &str = "sensor_msgs/msg/Image";
const CONTENDERS: [&str; 3] = ["Hazcat", "Fast DDS, tuned", "Fast DDS, defaults"];

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let node = |name| r2r::Node::create(r2r::Context::create()?, name, "");
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["send", "Hazcat"] => send_loans(&node("camera")?),
        ["send", _] => send_plain(node("camera")?),
        ["receive", "Hazcat"] => receive_loans(&node("viewer")?),
        ["receive", _] => receive_plain(node("viewer")?),
        ["round", contender] => round(contender),
        ["--rounds", rounds, ..] => compare(rounds.parse().context("--rounds takes a number")?),
        _ => compare(ROUNDS),
    }
}

fn compare(rounds: usize) -> Result<()> {
    let mut times = CONTENDERS.map(|_| Vec::<f64>::new());
    for _ in 0..rounds {
        for (contender, times) in CONTENDERS.iter().zip(&mut times) {
            let directory = tempfile::tempdir()?;
            let set_up = r#"ip link set lo up && mount -t tmpfs tmpfs /dev/shm && exec "$@""#;
            let mut round = Command::new("unshare");
            round.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
            round.args(["--net", "--mount", "sh", "-c", set_up, "-"]).arg(env::current_exe()?);
            round.args(["round", contender]).stderr(Stdio::inherit());
            round.envs(
                ["HAZCAT_DIR", "ROS_LOG_DIR"].map(|name| (name, directory.path().join(name))),
            );
            if contender.ends_with("tuned") {
                let profile = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/tuned.xml");
                round.env("FASTRTPS_DEFAULT_PROFILES_FILE", profile);
            }
            let output = round.output()?;
            ensure!(output.status.success(), "a round of {contender} failed");
            for line in output.stdout.lines() {
                times.push(line?.parse::<f64>()? / 1e6);
            }
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    let at = |times: &[f64], percent| times.get(times.len() * percent / 100).copied();
    let at = |times: &[f64], percent: usize| at(times, percent).unwrap_or(f64::NAN);
    println!("| Contender | p50, ms | Quartiles | p90 | Delivered | p50 ÷ Hazcat's |");
    println!("|---|---|---|---|---|---|");
    for (contender, own) in CONTENDERS.iter().zip(&times) {
        let [low, median, high, tail] = [25, 50, 75, 90].map(|percent| at(own, percent));
        let (got, sent, ratio) = (own.len(), rounds * FRAMES, median / at(&times[0], 50));
        println!(
            "| {contender} | {median:.3} | {low:.3}–{high:.3} | {tail:.3} | {got} of {sent} | {ratio:.0} |"
        );
    }
    Ok(())
}

/// Prints the nanoseconds that each image took.
fn round(contender: &str) -> Result<()> {
    let start = |role| {
        let mut command = Command::new(env::current_exe()?);
        command.args([role, contender]).stdout(Stdio::piped()).spawn()
    };
    let (mut viewer, mut camera) = (start("receive")?, start("send")?);
    let lines = BufReader::new(viewer.stdout.take().context("no pipe")?).lines();
    let times = thread::spawn(|| lines.take(FRAMES).map_while(Result::ok).collect::<Vec<_>>());
    BufReader::new(camera.stdout.take().context("no pipe")?).read_line(&mut String::new())?;
    let end = Instant::now() + GRACE;
    while !times.is_finished() && Instant::now() < end {
        thread::sleep(PERIOD);
    }
    for mut child in [viewer, camera] {
        child.kill().and_then(|()| child.wait())?;
    }
    times.join().unwrap_or_default().iter().for_each(|time| println!("{time}"));
    Ok(())
}

/// Gives a turn for each frame, and whether it is timed. Then it says so, and stays until it is
/// killed, for DDS to repeat.
fn pace() -> impl Iterator<Item = bool> {
    let mut due = Instant::now() + 15 * PERIOD;
    (0..=WARM_UP + FRAMES).map(move |frame| {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        if frame == WARM_UP + FRAMES {
            println!("sent");
            loop {
                thread::park();
            }
        }
        let timed = frame >= WARM_UP;
        due = if timed { due + PERIOD } else { Instant::now() + 3 * PERIOD };
        timed
    })
}

/// An image ends with the time at which it was published, or with zero if it is not timed.
fn stamp(image: &mut [u8], timed: bool) {
    let end = image.len() - 16;
    let time = if timed { monotonic_now().as_nanos() } else { 0 };
    image[end..].copy_from_slice(&time.to_ne_bytes());
}

fn report(image: &[u8]) -> Result<()> {
    let sent = u128::from_ne_bytes(*image.last_chunk().context("an image is empty")?);
    let took = monotonic_now().as_nanos() - sent;
    ensure!(image.len() >= (SIZE.0 * SIZE.1 * 3) as usize && image[image.len() / 2] == 7);
    if sent != 0 {
        println!("{took}");
    }
    Ok(())
}

fn send_loans(node: &r2r::Node) -> Result<()> {
    let mut out = node.loan_publisher::<Image>("image", QosProfile::default()).build()?;
    while out.subscriber_count() == 0 {
        thread::sleep(PERIOD);
    }
    for timed in pace() {
        let mut image = out.loan_with(ImageInfo::new(SIZE.0, SIZE.1, Encoding::RGB8))?;
        image.data_mut().fill(7);
        stamp(image.data_mut(), timed);
        out.publish(image)?;
    }
    Ok(())
}

fn receive_loans(node: &r2r::Node) -> Result<()> {
    let mut input = node.loan_subscriber::<Image>("image", QosProfile::default()).build()?;
    while let Some(image) = block_on(input.next()) {
        report(image?.data())?;
    }
    Ok(())
}

fn send_plain(mut node: r2r::Node) -> Result<()> {
    let out = node.create_publisher_untyped("image", TYPE, QosProfile::default())?;
    let (width, height, step) = (SIZE.0, SIZE.1, SIZE.0 * 3);
    let (encoding, data) = ("rgb8".into(), vec![7; (step * height) as usize]);
    let image = msg::Image { width, height, step, encoding, data, ..<_>::default() };
    let mut image = image.to_serialized_bytes()?;
    while out.get_inter_process_subscription_count()? == 0 {
        thread::sleep(PERIOD);
    }
    for timed in pace() {
        stamp(&mut image, timed);
        out.publish_raw(&image)?;
    }
    Ok(())
}

fn receive_plain(mut node: r2r::Node) -> Result<()> {
    let mut input = node.subscribe_raw("image", TYPE, QosProfile::default())?;
    loop {
        node.spin_once(Duration::from_secs(1));
        while let Some(Some(image)) = input.next().now_or_never() {
            report(&image)?;
        }
    }
}
