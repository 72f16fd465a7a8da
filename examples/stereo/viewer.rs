//! Receives clouds in host memory, on tokio, and saves the last. It never loads CUDA.

use std::{fmt::Write, fs, time::Duration};

use anyhow::{Context, Result};
use hazcat::{Loan, Node, PointCloud2};

use crate::{args::Args, topics};

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: &Args) -> Result<()> {
    let node = Node::new("viewer")?;
    let topic = args.topic(topics::POINTS);
    let mut clouds = node.subscriber::<PointCloud2>(&topic).lossless().build()?;
    let mut last = None;
    loop {
        tokio::select! {
            cloud = clouds.recv_or_end_async() => match cloud? {
                Some(cloud) => describe(last.insert(cloud))?,
                None => break,
            },
            () = tokio::time::sleep(Duration::from_secs(5)) => eprintln!("viewer: waiting for clouds"),
        }
    }
    // The loan is still whole, though its publisher is gone.
    let last = last.context("depth left before its first cloud")?;
    fs::write(&args.out, ply(&last)?).with_context(|| format!("cannot write {:?}", args.out))
}

fn describe(cloud: &Loan<PointCloud2>) -> Result<()> {
    let mut depths: Vec<f32> = cloud.info().values("z", cloud.data())?.collect();
    depths.sort_by(f32::total_cmp);
    let decile = |tenths| depths.get(depths.len() * tenths / 10).copied().unwrap_or(f32::NAN);
    println!(
        "viewer: {} points at {} ms, most from {:.1} to {:.1} m",
        depths.len(),
        cloud.header().stamp() / 1_000_000,
        decile(1),
        decile(9)
    );
    Ok(())
}

fn ply(cloud: &Loan<PointCloud2>) -> Result<String> {
    let (info, mut fields) = (cloud.info(), Vec::new());
    let mut text = format!("ply\nformat ascii 1.0\nelement vertex {}\n", info.points());
    for name in ["x", "y", "z", "intensity"] {
        writeln!(text, "property float {name}")?;
        fields.push(info.accessor::<f32>(name)?);
    }
    text += "end_header\n";
    for point in 0..info.points() {
        let values = fields.iter().filter_map(|field| field.get(cloud.data(), point));
        writeln!(text, "{}", Vec::from_iter(values.map(|value| value.to_string())).join(" "))?;
    }
    Ok(text)
}
