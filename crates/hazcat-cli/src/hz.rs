//! `hazcat hz`.

use std::{
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::Result;
use hazcat::Untyped;
use serde_json::json;

use crate::{interrupt::Interrupt, options, output};

/// Enough to ride out a pause. The publisher keeps as many bodies while this process is stopped.
const DEPTH: usize = 256;

/// Measure a topic's rate, bandwidth, latency and losses, without reading its bodies
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat hz /camera/image
  hazcat hz /camera/image --interval 10 --count 1 --json")]
pub struct Args {
    #[arg(value_parser = options::topic)]
    topic: String,
    /// The time that each report covers
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = options::interval)]
    interval: Duration,
    /// Stop after so many reports
    #[arg(short = 'n', long, value_name = "N", value_parser = options::count)]
    count: Option<u64>,
    /// Print a line of JSON for each report
    #[arg(long)]
    json: bool,
}

/// The messages of one report.
#[derive(Default)]
struct Window {
    latencies: Vec<Duration>,
    bytes: u64,
    missed: u64,
    /// Rates come from the gaps between publications, so they do not depend on where a window ends.
    gaps: u64,
    span: Duration,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let interrupt = Interrupt::catch()?;
        let node = crate::node("hazcat_hz")?;
        let input = node.subscriber::<Untyped>(&self.topic).info_only().skip_history();
        let mut input = input.depth(DEPTH).build()?;
        let (mut latest, mut missed) = (None::<Duration>, 0);
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            let (mut window, end) = (Window::default(), Instant::now() + self.interval);
            while Instant::now() < end && !interrupt.has_come() {
                let Some(message) =
                    input.try_recv().inspect_err(|it| output::notice(it)).ok().flatten()
                else {
                    interrupt.wait([input.as_fd()], Some(end))?;
                    continue;
                };
                let (header, skipped) = (message.header(), input.missed() - missed);
                window.latencies.push(header.age());
                window.bytes += message.len() as u64;
                (window.missed, missed) = (window.missed + skipped, input.missed());
                if let Some(latest) = latest {
                    window.gaps += 1 + skipped;
                    window.span += header.published().saturating_sub(latest);
                }
                latest = latest.max(Some(header.published()));
            }
            if !interrupt.has_come() || !window.latencies.is_empty() {
                self.report(window)?;
            }
            if interrupt.has_come() {
                break;
            }
        }
        Ok(())
    }

    fn report(&self, window: Window) -> Result<()> {
        let Window { mut latencies, bytes, missed, gaps, span } = window;
        latencies.sort_unstable();
        let messages = latencies.len();
        let rate = (!span.is_zero()).then(|| gaps as f64 / span.as_secs_f64());
        let bandwidth = rate.map(|rate| rate * bytes as f64 / messages as f64);
        let [p50, p90, p99, max] = [50, 90, 99, 100].map(|percent| {
            latencies.get((messages * percent).div_ceil(100).wrapping_sub(1)).copied()
        });
        if self.json {
            let [p50, p90, p99, max] = [p50, p90, p99, max].map(|it| Some(it?.as_secs_f64()));
            return output::print_json(&json!({
                "topic": self.topic,
                "messages": messages,
                "missed": missed,
                "rate_hz": rate,
                "bytes_per_s": bandwidth,
                "latency_s": { "p50": p50, "p90": p90, "p99": p99, "max": max },
            }));
        }
        if messages == 0 {
            return output::print("no messages");
        }
        let [p50, p90, p99, max] =
            [p50, p90, p99, max].map(|it| output::time(it.unwrap_or_default()));
        let rate = rate.map_or("-".into(), output::number);
        let bandwidth = bandwidth.map_or("- B".into(), output::bytes);
        output::print(format_args!(
            "{rate} Hz  {bandwidth}/s  p50 {p50}  p90 {p90}  p99 {p99}  max {max}  missed {missed}"
        ))
    }
}
