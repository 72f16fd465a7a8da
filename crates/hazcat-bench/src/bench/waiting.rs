//! What it costs a node to wait for its GPU, in CPU time and in latency.

use std::time::Duration;

use anyhow::Result;

use super::pipeline::latencies;
use super::released::Released;
use super::{CheckedGraph, Device, up_to};
use crate::driver::{Workers, alternate};
use crate::flow::graph::{Graph, Work};
use crate::flow::{Alone, Route};
use crate::place::Place;
use crate::protocol::{AnyPart, Command, Outcome};
use crate::report::{Case, Report, Table, Target, size};
use crate::stats::median;
use crate::transport::{Contender, Wait};

/// A stream of frames, and the most that Hazcat may take of the released library's latency and CPU.
struct Stream {
    rate: u32,
    kernel: Duration,
    bytes: usize,
    targets: [f64; 2],
}

const fn stream(rate: u32, micros: u64, bytes: usize, targets: [f64; 2]) -> Stream {
    Stream { rate, kernel: Duration::from_micros(micros), bytes, targets }
}

const STREAMS: [Stream; 4] = [
    stream(30, 10_000, 6 << 20, [1.05, 0.333]),
    stream(100, 2_000, 6 << 20, [1.05, 0.333]),
    stream(250, 1_000, 4 << 10, [1.05, 0.333]),
    stream(1000, 20, 4 << 10, [1.15, 0.5]),
];

#[derive(clap::Args)]
pub struct Args {
    /// Turns for each contender
    #[arg(long, default_value_t = 5, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// The length of a turn
    #[arg(long, default_value_t = 400, value_parser = up_to::<u64>(3_600_000))]
    millis: u64,
    #[command(flatten)]
    released: Released,
    #[command(flatten)]
    device: Device,
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let (place, gpu) = self.device.pick()?;
        let names = ["source", "first stage", "second stage", "sink"];
        let mut workers = self.released.start(names, timeout)?;
        let step = time_a_step(&mut workers, place)?;
        let mut tables = Vec::new();
        for (varies, id, kernels) in [(false, "steady", "steady"), (true, "varying", "±50%")] {
            let mut cases = (Vec::new(), Vec::new());
            for stream in &STREAMS {
                let work =
                    Work::Busy { steps: (stream.kernel.as_nanos() as f64 / step) as u32, varies };
                cases.extend([self.race(&mut workers, stream, (place, work), varies)?]);
            }
            let table = |what, title, unit, cases| {
                Table::new(
                    &format!("waiting-{id}-{what}"),
                    &format!("{title}, kernels {kernels}"),
                    unit,
                    cases,
                )
            };
            tables.push(table("latency", "Source to sink, p50", "µs", cases.0));
            tables.push(table("cpu", "The busier stage", "% of a core", cases.1));
        }
        let method = "Two GPU stages lie between a source and a sink on the host, each in its own \
            process, and all sleep until a message comes. A stage makes one pass over its message, \
            and then runs a kernel of the stated length, or of a length that is drawn evenly from \
            half to one and a half times that. Every result is checked. The hand-written stages \
            share device memory and register their host memory, and either spin on their stream or \
            sleep on a blocking event. A stage's CPU time is that of all its threads.";
        Ok(Report::new(gpu, self.released.describe(method), tables))
    }

    /// The cases of latency and of CPU time.
    fn race(
        &self,
        workers: &mut Workers,
        stream: &Stream,
        stage: (Place, Work),
        varies: bool,
    ) -> Result<(Case, Case)> {
        let Stream { rate, kernel, bytes, targets } = *stream;
        let end = (Place::Cpu, Work::Relay);
        let checked =
            CheckedGraph::new(workers, Graph::chain(bytes, &[end, stage, stage, end]), 0)?;
        let libraries = self.released.contenders(&[]).into_iter().map(|it| {
            let is_judged = it == Contender::Released && !varies;
            (it.name(), it, Route::Hazcat, is_judged.then_some(targets))
        });
        let by_hand = [
            ("hand-written, spinning", Contender::Hazcat, Route::ByHand, None),
            (
                Route::Blocking.name(),
                Contender::Hazcat,
                Route::Blocking,
                varies.then_some([1.0; 2]),
            ),
        ];
        let entries: Vec<_> = libraries.chain(by_hand).collect();
        let (period, mut sessions) = (Duration::from_secs(1) / rate, Vec::new());
        for &(_, contender, route, _) in &entries {
            let checked = checked.for_contender(workers, contender);
            sessions.push(checked.open_warm(workers, route, Wait::Sleep, period)?);
        }
        let frames = (self.millis * u64::from(rate)).div_ceil(1000);
        let results = alternate(&sessions, self.rounds, |it| checked.run(workers, it, frames))?;
        workers.ask_all(|| Command::CloseAll)?;

        let case = |at: usize, figure: fn(&[Vec<Outcome>]) -> Vec<f64>| {
            let figures = entries.iter().zip(&results).map(|((name, .., targets), rounds)| {
                (
                    *name,
                    figure(rounds),
                    self.device.target(targets.map(|it| Target::AtMost(it[at]))),
                )
            });
            Case::new(format!("{rate} Hz, {kernel:?}, {}", size(bytes)), figures)
        };
        let busier = |rounds: &[Vec<Outcome>]| {
            rounds.iter().map(|nodes| 100.0 * nodes[1].cpu.max(nodes[2].cpu)).collect()
        };
        Ok((case(0, |rounds| latencies(rounds, median)), case(1, busier)))
    }
}

/// How many nanoseconds a step of [`Work::Busy`] takes.
fn time_a_step(workers: &mut Workers, place: Place) -> Result<f64> {
    const STEPS: u32 = 1 << 19;
    let graph = Graph::chain(4, &[(place, Work::Busy { steps: STEPS, varies: false })]);
    let alone = workers.open("calibration", |_| [(1, AnyPart::new(Alone(graph)))])?;
    Ok(workers.run(&alone, 10, false)?[0].samples[0] / f64::from(STEPS))
}
