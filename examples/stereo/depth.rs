//! Pairs the cameras' frames, and makes a cloud of each pair, in host or device memory.

use std::{sync::mpsc, time::Duration};

use anyhow::{Context, Result, ensure};
use hazcat::{Domain, Encoding, Host, Image, ImageInfo, Loan, LoanMut, Node, PointCloud2};
use hazcat::{Synchronizer, cuda::Cuda, sim::Sim};

use crate::args::{Args, Device};
use crate::matching;
use crate::topics::{self, Calibration};

/// More than the cameras' stamps differ by, and less than half their period.
const TOLERANCE: Duration = Duration::from_millis(5);

type Pair<'a, D> = (&'a Loan<Image, D>, &'a Loan<Image, D>);

pub fn run(args: &Args) -> Result<()> {
    match args.device {
        Device::Cpu => on_cpu(args),
        Device::Sim => on_sim(args),
        Device::Cuda => on_gpu(args, &Cuda::open(0).context("no GPU to use (try --device cpu)")?),
        Device::Auto => Cuda::open(0).map_or_else(|_| on_cpu(args), |gpu| on_gpu(args, &gpu)),
    }
}

fn on_gpu(args: &Args, gpu: &Cuda) -> Result<()> {
    let mut kernel = matching::Gpu::new(gpu.stream())?;
    // SAFETY: `serve` checks the frames against the rig, and sizes the cloud by it.
    serve(args, "the GPU", gpu, |rig, pair, cloud| unsafe { kernel.run(&rig, pair, cloud) })
}

fn on_sim(args: &Args) -> Result<()> {
    let sim = Sim::new(0)?;
    serve(args, "a simulated device", &sim, |rig, (left, right), cloud| {
        // A simulated kernel reads one loan, so an earlier one passes it the other.
        let ((keep, kept), (report, count)) = (mpsc::channel(), mpsc::channel());
        sim.stream().read(left, move |left| _ = keep.send(left.to_vec()))?;
        sim.stream().map(right, cloud, move |right, cloud| {
            _ = kept.recv().map(|left| report.send(matching::cpu(&rig, &left, right, cloud)));
        })?;
        count.recv()?
    })
}

fn on_cpu(args: &Args) -> Result<()> {
    serve(args, "the CPU", &Host, |rig, (left, right), cloud| {
        matching::cpu(&rig, left.data(), right.data(), cloud.data_mut())
    })
}

/// Passes pairs to `find_points` until a camera leaves. The same code serves any domain.
fn serve<D: Domain + Clone>(
    args: &Args,
    place: &str,
    domain: &D,
    mut find_points: impl FnMut(Calibration, Pair<D>, &mut LoanMut<PointCloud2, D>) -> Result<u32>,
) -> Result<()> {
    let node = Node::new("depth")?;
    let clouds = node.publisher::<PointCloud2>(&args.topic(topics::POINTS));
    let mut clouds = clouds.domain(domain).lossless(topics::PATIENCE).build()?;
    topics::await_subscriber(&clouds);

    let rig = *node.subscriber::<Calibration>(&args.topic(topics::CALIBRATION)).build()?.recv()?;
    let is_usable = [rig.width, rig.height].iter().all(|side| (1..=4096).contains(side));
    ensure!(is_usable, "the calibration is for {}x{}, not 1 to 4096 a side", rig.width, rig.height);
    let frame_info = ImageInfo::new(rig.width, rig.height, Encoding::MONO8);
    let cloud_info = matching::cloud_info(&rig);

    let camera =
        |name| node.subscriber::<Image>(&args.topic(name)).domain(domain).lossless().build();
    let cameras = (camera(topics::LEFT)?, camera(topics::RIGHT)?);
    let mut pairs = Synchronizer::approximate(cameras, TOLERANCE)?;

    while let Some((left, right)) = pairs.recv_or_end()? {
        for info in [left.info(), right.info()] {
            ensure!(*info == frame_info, "the calibration is for {frame_info:?}, not {info:?}");
        }
        let mut cloud = clouds.loan_with(cloud_info.clone())?;
        *cloud.header_mut() = left.header().clone();
        let points = find_points(rig, (&left, &right), &mut cloud)?;
        cloud.truncate_points(points);
        clouds.publish(cloud)?;
    }

    clouds.flush()?;
    let (sent, unpaired) = (clouds.status(), pairs.unpaired());
    let uploads: u64 = pairs.status().iter().map(|camera| camera.copies.uploads).sum();
    println!(
        "depth: {} pairs on {place}, {unpaired} frames unpaired, {uploads} uploads, {} bytes downloaded",
        sent.messages, sent.copies.download_bytes
    );
    Ok(())
}
