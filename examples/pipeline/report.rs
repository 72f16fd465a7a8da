//! The results of a run: the sink's timings, and the counters that Hazcat keeps for every endpoint.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hazcat::{Role, Survey};
use serde_json::json;

use crate::{
    args::{Args, Device},
    topics,
};

pub struct Report {
    device: String,
    frames: usize,
    missed: u64,
    copies_per_frame: f64,
    p50_us: f64,
    p99_us: f64,
    /// The median of the three hand-offs together, if both filters have timed theirs.
    hazcat_us: Option<f64>,
}

impl Report {
    /// `received` includes the frames that warmed up, as the counters do.
    pub fn new(
        args: &Args,
        survey: &Survey,
        received: u64,
        [latencies, shares]: [&mut [Duration]; 2],
    ) -> Result<Self> {
        let (mut copies, mut missed, mut devices) = (0, 0, Vec::new());
        for topic in [topics::RAW, topics::ONCE, topics::TWICE] {
            for (node, endpoint) in survey.endpoints(&args.topic(topic)) {
                ensure!(
                    node.answered,
                    "cannot read the counters of {:?}: is it stopped?",
                    node.name
                );
                copies += endpoint.copies.total();
                missed += endpoint.missed.total();
                if endpoint.role == Role::Publisher && topic != topics::RAW {
                    let domain = &endpoint.domain;
                    devices.push(if domain.is_host() { "cpu" } else { domain.family() });
                }
            }
        }
        devices.dedup();
        latencies.sort();
        shares.sort();
        Ok(Self {
            device: if args.device == Device::Served { "served".into() } else { devices.join("+") },
            frames: latencies.len(),
            missed,
            copies_per_frame: copies as f64 / received as f64,
            p50_us: percentile_us(latencies, 50),
            p99_us: percentile_us(latencies, 99),
            hazcat_us: (!shares.is_empty()).then(|| percentile_us(shares, 50)),
        })
    }

    pub fn print(&self, args: &Args) -> Result<()> {
        let Self { device, frames, missed, copies_per_frame, p50_us, p99_us, hazcat_us } = self;
        let text = if args.json {
            let object = json!({
                "device": device,
                "frames": frames,
                "missed": missed,
                "copies_per_frame": copies_per_frame,
                "latency_us": { "p50": p50_us, "p99": p99_us, "hazcat_p50": hazcat_us },
            });
            object.to_string()
        } else {
            let share = hazcat_us.map_or(String::new(), |us| {
                format!("Hazcat's share    p50 {us:.0} µs, for three hand-offs; the filters take the rest\n")
            });
            format!(
                "device            {device}\n\
                 frames            {frames}, {missed} missed\n\
                 copies per frame  {copies_per_frame}\n\
                 latency           p50 {p50_us:.0} µs, p99 {p99_us:.0} µs, camera to sink\n\
                 {share}\
                 result            {:?}",
                args.out
            )
        };
        writeln!(io::stdout(), "{text}").context("cannot print the results")
    }
}

/// By nearest rank.
fn percentile_us(sorted: &[Duration], percent: usize) -> f64 {
    sorted[(sorted.len() * percent).div_ceil(100) - 1].as_nanos() as f64 / 1000.0
}
