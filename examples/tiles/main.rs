//! CPU and GPU processes darken one image together, each a band of it, where it lies.
//!
//! ```text
//!          ┌─ band ─▶ cpu1 ─┐
//! camera ──┼─ band ─▶ cpu2 ─┼─▶ camera ──▶ viewer
//!          └─ band ─▶ gpu1 ─┘
//! ```
//!
//! The camera does one band itself, and the viewer checks every pixel. Nothing is copied.
//! Run it with `cargo run --release --example tiles`.

#[path = "../launch.rs"]
mod launch;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use cudarc::{
    driver::{LaunchConfig, PushKernelArg},
    nvrtc::Ptx,
};
use hazcat::{Domain, Encoding, Host, Image, ImageInfo, LoanMut, Node, cuda::Pinned};
use hazcat_examples::scene;

const WIDTH: u32 = 640;
const HEIGHT: u32 = 480;
const PATIENCE: Duration = Duration::from_secs(60);

/// Lends the bands of each frame to workers in other processes, and publishes it whole.
#[derive(Parser)]
#[command(name = "tiles")]
struct Args {
    /// Run only this role: camera, viewer, cpu1, gpu1, ... [default: start them all]
    role: Option<String>,

    /// The name of the topic and of the team, which keeps runs apart
    #[arg(default_value = "/tiles")]
    name: String,

    /// How many workers use the CPU
    #[arg(long, value_name = "N", default_value = "2", value_parser = clap::value_parser!(u8).range(..=32))]
    cpu_workers: u8,

    /// How many use the GPU, or the CPU if there is none
    #[arg(long, value_name = "M", default_value = "1", value_parser = clap::value_parser!(u8).range(..=32))]
    gpu_workers: u8,

    /// How many frames to make
    #[arg(long, value_name = "N", default_value = "20", value_parser = clap::value_parser!(u32).range(1..))]
    frames: u32,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let named = |kind, count| (1..=count).map(move |index| format!("{kind}{index}"));
    let workers =
        Vec::from_iter(named("cpu", args.cpu_workers).chain(named("gpu", args.gpu_workers)));
    match args.role.as_deref() {
        None => {
            launch::run("tiles", workers.iter().map(String::as_str).chain(["camera", "viewer"]))
        }
        Some("camera") => camera(&args, &workers),
        Some("viewer") => viewer(&args),
        Some(role) if !workers.iter().any(|worker| worker == role) => {
            bail!("the roles are camera, viewer and {workers:?}, not {role:?}")
        }
        Some(role) if role.starts_with("cpu") => on_cpu(&args, role),
        Some(role) => match Pinned::open(0) {
            Ok(pinned) => on_gpu(&args, role, &pinned),
            Err(why) => {
                println!("{role}: no GPU to use: {why}");
                on_cpu(&args, role)
            }
        },
    }
}

fn darken(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = (u16::from(*byte).pow(2) / 255) as u8);
}

/// The scene, moved along by a pixel for each frame.
fn expose(scene: &[u8], frame: u32, pixels: &mut [u8]) {
    pixels.copy_from_slice(scene);
    pixels.rotate_left(3 * (frame % WIDTH) as usize);
}

fn camera(args: &Args, workers: &[String]) -> Result<()> {
    let node = Node::new("camera")?;
    let mut out = node.publisher::<Image>(&args.name).lendable().lossless(PATIENCE).build()?;
    let mut lender = node.lender::<Image>(&args.name, workers)?;
    lender.wait_for_workers(PATIENCE)?;
    while out.subscriber_count() == 0 {
        std::thread::sleep(Duration::from_millis(10));
    }

    let (scene, info) =
        (scene::generate(WIDTH, HEIGHT), ImageInfo::new(WIDTH, HEIGHT, Encoding::RGB8));
    let edge = |index| index * HEIGHT as usize / (workers.len() + 1) * info.step as usize;
    let band = |index| edge(index)..edge(index + 1);
    for frame in 0..args.frames {
        let mut image = out.loan_with(info.clone())?;
        expose(&scene, frame, image.data_mut());
        let mut round = lender.lend(image, workers.iter().zip((1..).map(band)))?;
        darken(round.data_mut(band(0))?);
        out.publish(round.wait(PATIENCE)?)?;
    }
    Ok(())
}

fn on_cpu(args: &Args, role: &str) -> Result<()> {
    work(args, (role, "the CPU"), &Host, |band| {
        darken(band);
        Ok(())
    })
}

fn on_gpu(args: &Args, role: &str, pinned: &Pinned) -> Result<()> {
    let module =
        pinned.stream().context().load_module(Ptx::from_src(include_str!("darken.ptx")))?;
    let kernel = module.load_function("darken")?;
    work(args, (role, "the GPU"), pinned, |band| {
        let (len, mut launch) = (band.len() as u32, pinned.stream().launch_builder(&kernel));
        // SAFETY: the kernel takes so many bytes, and runs on their domain's stream.
        unsafe { launch.arg(band).arg(&len).launch(LaunchConfig::for_num_elems(len)) }?;
        Ok(())
    })
}

fn work<D: Domain + Clone>(
    args: &Args,
    (role, place): (&str, &str),
    domain: &D,
    apply: impl Fn(&mut LoanMut<[u8], D>) -> Result<()>,
) -> Result<()> {
    let mut worker = Node::new(role)?.worker::<Image>(&args.name, role).domain(domain).build()?;
    println!("{role}: working on {place}");
    for _ in 0..args.frames {
        let mut part = worker.recv_timeout(PATIENCE)?.context("the camera lends nothing")?;
        apply(&mut part.loan)?;
        part.finish(); // On a GPU this returns at once, with the kernel queued.
    }
    Ok(())
}

fn viewer(args: &Args) -> Result<()> {
    let mut images = Node::new("viewer")?.subscriber::<Image>(&args.name).lossless().build()?;
    let scene = scene::generate(WIDTH, HEIGHT);
    let mut expected = scene.clone();
    for frame in 0..args.frames {
        let image = images.recv_timeout(PATIENCE)?.context("the camera publishes nothing")?;
        expose(&scene, frame, &mut expected);
        darken(&mut expected);
        ensure!(image.data() == expected, "frame {frame} is not what one process would make");
    }
    println!("viewer: {} frames, all correct", args.frames);
    Ok(())
}
