//! The two-filter pipeline as r2r nodes, with a plain ROS viewer at the end.
//!
//! ```text
//!          raw            once            twice
//! camera ──────▶ filter1 ──────▶ filter2 ──────▶ viewer
//!  host           device          device         plain ROS
//! ```
//!
//! Start each in a terminal of its own, in any order, with `ros_pipeline` standing for
//! `cargo run --release -p hazcat-ros2 --example ros_pipeline --`:
//!
//! ```sh
//! ros_pipeline camera
//! ros_pipeline filter --ros-args -r __node:=filter1 -r input:=raw -r output:=once
//! ros_pipeline filter --ros-args -r __node:=filter2 -r input:=once -r output:=twice
//! python3 viewer.py twice.ppm     # or `ros_pipeline viewer twice.ppm`, or RViz
//! ```
//!
//! Without a GPU, put `--sim` after each `filter`.

use std::{fs, path::PathBuf, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use futures::{StreamExt, executor::block_on};
use hazcat::{Domain, Encoding, Image, ImageInfo, Loan, LoanMut, cuda::Cuda, sim::Sim};
use hazcat_examples::{Shape, filter, scene};
use hazcat_ros2::NodeExt;
use r2r::QosProfile;

/// One node of the two-filter pipeline.
#[derive(Parser)]
enum Role {
    /// Publishes a scene on `raw`
    Camera {
        #[arg(long, default_value_t = 1920, value_parser = 1..=16384)]
        width: i64,
        #[arg(long, default_value_t = 1080, value_parser = 1..=16384)]
        height: i64,
    },
    /// Smooths `input` into `output`, on the GPU
    Filter {
        /// Use the simulated device instead
        #[arg(long)]
        sim: bool,
    },
    /// Saves a frame of `twice` as a PPM file, as a plain r2r node
    Viewer { file: PathBuf },
}

fn main() -> Result<()> {
    let role = Role::parse_from(std::env::args_os().take_while(|word| word != "--ros-args"));
    let node = |name| r2r::Node::create(r2r::Context::create()?, name, "");
    match role {
        Role::Camera { width, height } => camera(node("camera")?, width as u32, height as u32),
        Role::Filter { sim: false } => {
            let gpu = Cuda::open(0).context("no GPU to use (try --sim)")?;
            let kernel = filter::Gpu::new(gpu.stream())?;
            block_on(relay(node("filter")?, &gpu, |frame, smooth, shape| {
                // SAFETY: `relay` made sure that `shape` fits both loans, and the kernel is on their
                // domain's stream.
                Ok(unsafe { kernel.launch(frame, smooth, &shape) }?)
            }))
        }
        Role::Filter { sim: true } => {
            let sim = Sim::new(0)?;
            block_on(relay(node("filter")?, &sim, |frame, smooth, shape| {
                sim.stream().map(frame, smooth, move |from, to| filter::cpu(from, to, &shape))?;
                // Far slower than a GPU, so let it finish, and skip the frames that came meanwhile.
                Ok(sim.stream().synchronize()?)
            }))
        }
        Role::Viewer { file } => viewer(node("viewer")?, file),
    }
}

fn qos() -> QosProfile {
    QosProfile::default().keep_last(1)
}

/// r2r's own timers need this. Loans do not.
fn spin(mut node: r2r::Node) {
    thread::spawn(move || {
        loop {
            node.spin_once(Duration::from_secs(1));
        }
    });
}

fn camera(mut node: r2r::Node, width: u32, height: u32) -> Result<()> {
    let mut frames = node.loan_publisher::<Image>("raw", qos()).build()?;
    let mut timer = node.create_wall_timer(Duration::from_secs(1) / 30)?;
    let mut clock = r2r::Clock::create(r2r::ClockType::RosTime)?;
    let picture = scene::generate(width, height);
    spin(node);
    loop {
        block_on(timer.tick())?;
        let mut frame = frames.loan_with(ImageInfo::new(width, height, Encoding::RGB8))?;
        // A real driver would have the sensor write here.
        frame.data_mut().copy_from_slice(&picture);
        frame.header_mut().set_stamp(clock.get_now()?.as_nanos().try_into()?);
        frame.header_mut().set_frame_id("camera")?;
        frames.publish(frame)?;
    }
}

async fn relay<D: Domain + Clone>(
    node: r2r::Node,
    domain: &D,
    apply: impl Fn(&Loan<Image, D>, &mut LoanMut<Image, D>, Shape) -> Result<()>,
) -> Result<()> {
    let mut input = node.loan_subscriber::<Image>("input", qos()).domain(domain).build()?;
    let mut output = node.loan_publisher::<Image>("output", qos()).domain(domain).build()?;
    while let Some(frame) = input.next().await.transpose()? {
        let info = frame.info();
        let shape = Shape { width: info.width, height: info.height, step: info.step };
        ensure!(info.encoding == Encoding::RGB8, "expected rgb8, got {:?}", info.encoding);
        let mut smooth = output.loan_with(info.clone())?;
        ensure!(shape.fits(frame.len().min(smooth.len())), "a frame is too short for {shape:?}");
        *smooth.header_mut() = frame.header().clone();
        apply(&frame, &mut smooth, shape)?;
        output.publish(smooth)?;
    }
    Ok(())
}

fn viewer(mut node: r2r::Node, file: PathBuf) -> Result<()> {
    let mut frames = node.subscribe::<r2r::sensor_msgs::msg::Image>("twice", qos())?;
    let frame = loop {
        node.spin_once(Duration::from_secs(1));
        if let Some(frame) = futures::FutureExt::now_or_never(frames.next()) {
            break frame.context("the subscription has ended")?;
        }
    };
    let header = format!("P6 {} {} 255\n", frame.width, frame.height);
    fs::write(&file, [header.as_bytes(), &frame.data].concat())
        .with_context(|| format!("cannot write {file:?}"))
}
