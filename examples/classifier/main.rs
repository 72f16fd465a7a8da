//! A Rust camera, a PyTorch classifier and a Rust consumer, each in a process of its own.
//!
//! ```text
//! camera ──image, on the host──▶ classifier.py ──classification, a record──▶ consumer
//! ```
//!
//! After `pip install . torch`, run it with `cargo run --release --example classifier`. It uses a GPU
//! if PyTorch finds one. `compare.py` does the same work in other ways, and `stages.py` in three
//! Python processes.

#[path = "../launch.rs"]
mod launch;

use std::{env, os::unix::process::CommandExt, process::Command, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use hazcat::{Encoding, Image, ImageInfo, Node, Record, monotonic_now, ros::std_msgs::Header};
use serde_json::json;

const ROLES: [&str; 3] = ["camera", "classifier", "consumer"];
/// The camera shows so many pictures in turn.
const PICTURES: usize = 8;

/// `classifier.py` declares the same.
#[derive(Clone, Debug, Default, PartialEq, Record)]
#[record(name = "example_msgs/msg/Classification")]
struct Classification {
    header: Header,
    label: String,
    scores: Vec<f32>,
    /// How many frames have been copied to the GPU so far.
    uploads: u64,
}

/// Classifies a camera's frames in Python. $HAZCAT_PYTHON names the interpreter, or else it is python3.
#[derive(Parser)]
#[command(name = "classifier")]
struct Args {
    /// Run only this role [default: start them all]
    #[arg(value_parser = ROLES)]
    role: Option<String>,

    /// What the names of the topics start with
    #[arg(default_value = "/")]
    namespace: String,

    /// Where the classifier works: host or cuda [default: cuda if there is a GPU]
    #[arg(long)]
    device: Option<String>,

    /// Give the model plain tensors, which are faster but do not refuse a write to the frame
    #[arg(long)]
    no_guard: bool,

    /// The rows of a frame, whose sides are as 16 to 9
    #[arg(long, default_value = "1080", value_parser = clap::value_parser!(u32).range(9..=8640))]
    height: u32,

    /// How many frames
    #[arg(long, value_name = "N", default_value = "60")]
    frames: usize,

    /// Frames a second
    #[arg(long, value_name = "HZ", default_value = "30", value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,

    /// Print a line of JSON for each frame
    #[arg(long)]
    json: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let node = |name| Node::builder(name).namespace(&args.namespace).build();
    match args.role.as_deref() {
        None => launch::run("classifier", ROLES),
        Some("camera") => camera(&node("camera")?, &args),
        Some("consumer") => consumer(&node("consumer")?, &args),
        Some(_) => {
            let python = env::var_os("HAZCAT_PYTHON").unwrap_or("python3".into());
            let error = Command::new(&python)
                .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/classifier/classifier.py"))
                .arg(format!("--frames={}", args.frames))
                .args(args.device.map(|device| format!("--device={device}")))
                .args(args.no_guard.then_some("--no-guard"))
                .env("HAZCAT_NAMESPACE", args.namespace)
                .exec();
            Err(error).with_context(|| format!("cannot run {python:?}"))
        }
    }
}

/// Stripes, of another width and slope for each `index`. `model.py` draws the same.
fn picture(index: u32, width: u32, height: u32) -> Vec<u8> {
    let value = move |x: u32, y: u32, channel: u32| {
        ((x * (index + 1) + y * (channel + 1)) >> (index % 4 + channel)) as u8
    };
    let row = |y| (0..width).flat_map(move |x| [0, 1, 2].map(|channel| value(x, y, channel)));
    (0..height).flat_map(row).collect()
}

fn camera(node: &Node, args: &Args) -> Result<()> {
    let info = ImageInfo::new(args.height * 16 / 9, args.height, Encoding::RGB8);
    let pictures =
        Vec::from_iter((0..PICTURES as u32).map(|it| picture(it, info.width, info.height)));
    // It waits for a slow classifier, as on a CPU, so that every frame has a result.
    let mut frames = node.publisher::<Image>("image").lossless(Duration::MAX).build()?;
    while frames.subscriber_count() == 0 {
        thread::sleep(Duration::from_millis(10));
    }
    let timer = node.clock().timer(Duration::from_secs(1) / args.rate)?;
    for picture in pictures.iter().cycle().take(args.frames) {
        timer.tick()?;
        let mut frame = frames.loan_with(info.clone())?;
        frame.data_mut().copy_from_slice(picture);
        frame.header_mut().set_stamp(monotonic_now().as_nanos().try_into()?);
        frames.publish(frame)?;
    }
    Ok(())
}

fn consumer(node: &Node, args: &Args) -> Result<()> {
    let mut results = node.subscriber::<Classification>("classification").depth(1000).build()?;
    let (mut latencies, mut uploads) = (Vec::new(), 0);
    while let Some(message) = results.recv_or_end()? {
        let result = message.view()?;
        let latency = monotonic_now() - Duration::from_nanos(message.header().stamp().try_into()?);
        latencies.push(latency);
        uploads = result.uploads();
        if args.json {
            let (scores, ms) = (result.scores(), latency.as_secs_f64() * 1e3);
            println!("{}", json!({ "scores": scores, "ms": ms, "uploads": uploads }));
        } else if latencies.len() <= PICTURES {
            println!("frame {} is {}", latencies.len(), result.label());
        }
    }
    ensure!(latencies.len() == args.frames, "only {} frames were classified", latencies.len());
    latencies.sort();
    if let Some(median) = latencies.get(latencies.len() / 2).filter(|_| !args.json) {
        println!("{} frames, {uploads} uploads, {median:.2?} from frame to result", args.frames);
    }
    Ok(())
}
