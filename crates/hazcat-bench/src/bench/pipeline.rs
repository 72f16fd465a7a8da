//! The Hazcat paper's two-filter pipeline, with each node in a process of its own.

use std::time::Duration;

use anyhow::Result;

use super::{CheckedGraph, Device, up_to};
use crate::driver::{Workers, alternate};
use crate::flow::graph::{Graph, Work};
use crate::flow::{Alone, Route};
use crate::place::Place;
use crate::protocol::{AnyPart, Command, Outcome};
use crate::report::{Case, Report, Table, Target};
use crate::stats::{median, p99};
use crate::transport::Wait;

const NODES: [&str; 4] = ["camera", "first filter", "second filter", "sink"];

const HOST_TO_HOST: &str = "Host to host runs from the camera's publish of a written frame to the \
    sink's take of the result. One frame of random pixels is in flight at a time, and each result \
    must equal, by checksum, that of the two filters in one process.";

#[derive(clap::Args)]
pub(super) struct Frame {
    /// The frame's width in pixels
    #[arg(long, default_value_t = 3840, value_parser = up_to::<u32>(16_384))]
    pub width: u32,
    /// The frame's height in pixels
    #[arg(long, default_value_t = 2160, value_parser = up_to::<u32>(16_384))]
    pub height: u32,
    #[command(flatten)]
    pub device: Device,
}

impl Frame {
    pub fn chain(&self, place: Place, filters: usize, host_ends: bool) -> Graph {
        let Self { width, height, .. } = *self;
        let end = if host_ends { &[(Place::Cpu, Work::Relay)][..] } else { &[] };
        let stages = [end, &vec![(place, Work::Filter { width, height }); filters], end].concat();
        Graph::chain(3 * width as usize * height as usize, &stages)
    }

    fn title(&self, what: &str) -> String {
        format!("{what}, {}×{}", self.width, self.height)
    }

    /// The targets are for a 4K frame on a GPU.
    pub fn target(&self, target: Target) -> Option<Target> {
        (!self.device.cpu_only && (self.width, self.height) == (3840, 2160)).then_some(target)
    }
}

/// A statistic of each round's latencies, in microseconds.
pub(super) fn latencies(rounds: &[Vec<Outcome>], statistic: fn(&[f64]) -> f64) -> Vec<f64> {
    rounds.iter().map(|outcomes| statistic(&outcomes[0].samples) / 1e3).collect()
}

#[derive(clap::Args)]
pub struct Pipeline {
    /// Turns for each contender
    #[arg(long, default_value_t = 11, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Frames in a turn
    #[arg(long, default_value_t = 10, value_parser = up_to::<u64>(100_000))]
    count: u64,
    #[command(flatten)]
    frame: Frame,
}

impl Pipeline {
    const ROUTES: [Route; 4] =
        [Route::Hazcat, Route::ByHand, Route::IceoryxRegistered, Route::IceoryxPlain];

    pub fn run(self, timeout: Duration) -> Result<Report> {
        let (place, gpu) = self.frame.device.pick()?;
        let mut workers = Workers::start(NODES, timeout)?;
        let checked = CheckedGraph::new(&mut workers, self.frame.chain(place, 2, false), 1)?;
        let targets = [None, Some(Target::AtMost(1.03)), None, None];
        let device = self.race(&mut workers, &checked, targets)?;
        let checked = CheckedGraph::new(&mut workers, self.frame.chain(place, 2, true), 0)?;
        let targets = [Target::AtMost(1.01), Target::TimesFaster(1.35), Target::TimesFaster(5.0)];
        let [by_hand, registered, plain] = targets.map(Some);
        let host = self.race(&mut workers, &checked, [None, by_hand, registered, plain])?;

        let alone = AnyPart::new(Alone(self.frame.chain(place, 1, false)));
        let alone = workers.open("the filter alone", |_| [(1, alone)])?;
        let times =
            alternate(&[alone], self.rounds, |alone| workers.run(alone, self.count, false))?;
        let kernel = Case::new("", [("one filter", latencies(&times[0], median), None)]);

        let table = |id, what, cases| Table::new(id, &self.frame.title(what), "µs", cases);
        let tables = vec![
            table("pipeline-device", "Two filters, device to device", device),
            table("pipeline-host", "Two filters, host to host", host),
            table("pipeline-kernel", "The filter alone, launched back to back", vec![kernel]),
        ];
        let method = format!(
            "All contenders use the same kernel, processes and streams, and their receivers spin. \
            Device to device runs from before the first filter's loan and launch to the end of the \
            second's kernel. {HOST_TO_HOST} The hand-written code shares device memory by \
            descriptor, registers its shared host memory, and sets a flag once its stream is \
            synchronised."
        );
        Ok(Report::new(gpu, method, tables))
    }

    fn race(
        &self,
        workers: &mut Workers,
        checked: &CheckedGraph,
        targets: [Option<Target>; 4],
    ) -> Result<Vec<Case>> {
        let enter = |route| checked.open_warm(workers, route, Wait::Spin, Duration::ZERO);
        let sessions = Self::ROUTES.into_iter().map(enter).collect::<Result<Vec<_>>>()?;
        let results =
            alternate(&sessions, self.rounds, |session| checked.run(workers, session, self.count))?;
        workers.ask_all(|| Command::CloseAll)?;
        let figures =
            Self::ROUTES.iter().zip(&results).zip(targets).map(|((route, rounds), target)| {
                (route.name(), latencies(rounds, median), target.and_then(|t| self.frame.target(t)))
            });
        Ok(vec![Case::new("", figures)])
    }
}

#[derive(clap::Args)]
pub struct Paced {
    /// Turns for each contender
    #[arg(long, default_value_t = 7, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Frames in a turn
    #[arg(long, default_value_t = 15, value_parser = up_to::<u64>(100_000))]
    count: u64,
    /// Frames a second
    #[arg(long, default_value_t = 30, value_parser = up_to::<u32>(10_000))]
    rate: u32,
    #[command(flatten)]
    frame: Frame,
}

impl Paced {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let (place, gpu) = self.frame.device.pick()?;
        let mut workers = Workers::start(NODES, timeout)?;
        let checked = CheckedGraph::new(&mut workers, self.frame.chain(place, 2, true), 0)?;
        let period = Duration::from_secs(1) / self.rate;
        let mut enter = |wait| checked.open_warm(&mut workers, Route::Hazcat, wait, period);
        let sessions = [enter(Wait::Sleep)?, enter(Wait::Spin)?];
        let results =
            alternate(&sessions, self.rounds, |s| checked.run(&mut workers, s, self.count))?;
        let (sleeping, spinning) = (&results[0], &results[1]);

        let target = |target| self.frame.target(target).filter(|_| self.rate == 30);
        let latency = |label, statistic, target| {
            let sleeping = ("sleeping", latencies(sleeping, statistic), None);
            Case::new(label, [sleeping, ("spinning", latencies(spinning, statistic), target)])
        };
        let latency =
            vec![latency("p50", median, target(Target::AtMost(1.2))), latency("p99", p99, None)];
        let cpu = NODES.iter().enumerate().map(|(index, &node)| {
            let share =
                |rounds: &[Vec<Outcome>]| rounds.iter().map(|r| 100.0 * r[index].cpu).collect();
            let sleeping = ("sleeping", share(sleeping), target(Target::Below(10.0)));
            Case::new(node, [sleeping, ("spinning", share(spinning), None)])
        });
        let title = |what| self.frame.title(&format!("{what} at {} Hz", self.rate));
        let tables = vec![
            Table::new("paced-latency", &title("Hazcat, host to host"), "µs", latency),
            Table::new("paced-cpu", &title("CPU of each node"), "% of a core", cpu.collect()),
        ];
        let method = format!(
            "{HOST_TO_HOST} A node's CPU time is that of all its threads, less the camera's \
            writing of the pixels and the sink's checksum."
        );
        Ok(Report::new(gpu, method, tables))
    }
}
