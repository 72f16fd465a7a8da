//! What the accelerator server costs: on the two filters, and on a tiny request.

use std::time::Duration;

use anyhow::{Context, Result};
use hazcat::paam::{LaunchConfig, Served};
use hazcat::{Loan, LoanMut};
use hazcat_examples::{Shape, filter};
use serde::{Deserialize, Serialize};

use super::load::{self, Task};
use super::pipeline::Frame;
use super::{CheckedGraph, up_to};
use crate::driver::{Session, Workers, alternate};
use crate::env::Env;
use crate::executor::{self, ExecutorKind, server};
use crate::flow::{self, Alone, Route, SCENES};
use crate::place::Place;
use crate::protocol::{AnyPart, Digest, Outcome};
use crate::report::{Case, Report, Table, Target};
use crate::role::{PATIENCE, Role, role};
use crate::stats::{median, p99};
use crate::transport::Wait;
use crate::{os, pattern};

/// Its worker also runs what is done in one process.
const SERVER: usize = 2;
/// In nanoseconds, the two filters' time in the slower case.
const SLOWER: f64 = 2.0 * 436e3;

#[derive(clap::Args)]
pub struct Args {
    /// Turns for each contender
    #[arg(long, default_value_t = 9, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Frames in a turn
    #[arg(long, default_value_t = 10, value_parser = up_to::<u64>(100_000))]
    count: u64,
    /// Tiny requests in a turn
    #[arg(long, default_value_t = 3000, value_parser = up_to::<u64>(10_000_000))]
    requests: u64,
    #[command(flatten)]
    frame: Frame,
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let (place, gpu) = self.frame.device.pick()?;
        let mut workers = Workers::start(["first filter", "second filter", "server"], timeout)?;
        let server = AnyPart::new(server::Part { place, chains: None });
        workers.open("the server", |_| [(SERVER, server)])?;
        let mut tables = self.requests(&mut workers, place)?;

        let Frame { width, height, .. } = self.frame;
        let case = self.filters(&mut workers, place, height, format!("{width}×{height}"))?;
        let stretch = (SLOWER / (1e3 * case.figures[1].value.median)).min(8.0);
        let height = ((f64::from(height) * stretch) as u32).max(1);
        let label = format!("{width}×{height}, for about 436 µs a filter");
        let cases = vec![case, self.filters(&mut workers, place, height, label)?];
        tables.push(Table::new("served-filters", "Two filters, device to device", "µs", cases));
        let method = "Clients spin. A tiny request is an empty kernel, from its launch until it is \
            known to have ended; what the server adds is its p50 or p99 less the direct p50. The \
            filters run from before the first's loan and launch until the second is known to have \
            ended, with one frame in flight. Each turn's first result must equal, by checksum, that \
            of one process. The hand-written process queues both kernels on one stream. The second \
            case is not 4K: its frame is stretched, at most eightfold, until a filter lasts as long \
            as a slower kernel would, since the server's cost is fixed.";
        Ok(Report::new(gpu, method, tables))
    }

    fn requests(&self, workers: &mut Workers, place: Place) -> Result<Vec<Table>> {
        let mut open =
            |label, at, kind| workers.open(label, |it| [load::part(it, at, kind, Task::Tiny)]);
        let sessions = [
            open("through the server", 0, ExecutorKind::Served { chain: None, spins: true })?,
            open("direct CUDA", SERVER, ExecutorKind::Direct(place))?,
        ];
        let results = alternate(&sessions, self.rounds, |session| {
            let samples = &workers.run(session, self.requests, false)?[0].samples;
            Ok([median(samples) / 1e3, p99(samples) / 1e3])
        })?;
        let (mut whole, mut added) = (Vec::new(), Vec::new());
        for (at, label, target) in
            [(0, "p50", Target::AtMost(20.0)), (1, "p99", Target::Below(150.0))]
        {
            let figures = sessions.iter().zip(&results).map(|(session, rounds)| {
                (&*session.label, rounds.iter().map(|round| round[at]).collect(), None)
            });
            whole.push(Case::new(label, figures));
            let pairs = results[0].iter().zip(&results[1]);
            let extra = pairs.map(|(served, direct)| (served[at] - direct[0]).max(0.0)).collect();
            added
                .push(Case::new(label, [("added", extra, self.frame.device.target(Some(target)))]));
        }
        Ok(vec![
            Table::new("served-request", "A tiny request", "µs", whole),
            Table::new("served-added", "What the server adds to a tiny request", "µs", added),
        ])
    }

    fn filters(
        &self,
        workers: &mut Workers,
        place: Place,
        height: u32,
        label: String,
    ) -> Result<Case> {
        let (width, graph) =
            (self.frame.width, Frame { height, ..self.frame }.chain(place, 2, false));
        let checked = CheckedGraph::new(workers, graph.clone(), 0)?;
        let served = workers.open("two processes through the server", |topic| {
            let part = |at| Part { topic: topic.into(), is_first: at == 0, width, height };
            [0, 1].map(|at| (at, AnyPart::new(part(at))))
        })?;
        checked.run(workers, &served, 3).context("while warming up")?;
        let alone = [(SERVER, AnyPart::new(Alone(graph)))];
        let alone = workers.open("one hand-written process", |_| alone)?;
        let mut direct = checked.open_warm(workers, Route::Hazcat, Wait::Spin, Duration::ZERO)?;
        direct.label = "two Cuda processes".into();
        let turn = |&(session, is_alone): &(&Session, bool)| {
            let samples = if is_alone {
                // One frame at a time, since it would queue more back to back.
                let frames =
                    (0..self.count).map(|_| Ok(workers.run(session, 1, false)?[0].samples[0]));
                frames.collect::<Result<_>>()?
            } else {
                checked.run(workers, session, self.count)?.remove(0).samples
            };
            Ok(median(&samples) / 1e3)
        };
        let turns = [(&served, false), (&alone, true), (&direct, false)];
        let times = alternate(&turns, self.rounds, turn)?;
        let figures = turns.iter().zip(times).map(|((session, is_alone), times)| {
            (&*session.label, times, self.frame.target(Target::AtMost(1.08)).filter(|_| *is_alone))
        });
        Ok(Case::new(label, figures))
    }
}

/// One of the two filters, as a client. Its outcomes are as those of a [`flow`].
#[derive(Serialize, Deserialize)]
pub struct Part {
    topic: String,
    is_first: bool,
    width: u32,
    height: u32,
}

/// A filter's input: a message, or one of the first filter's own scenes.
enum Source<'a> {
    Scene(&'a LoanMut<[u8], Served>),
    Message(&'a Loan<[u8], Served>),
}

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        let (node, served) = (env.hazcat()?, executor::connect(env, None, true)?);
        let (shape, kernel) =
            (Shape::packed(self.width, self.height), served.load(filter::PTX, filter::KERNEL)?);
        let (bytes, client, config) = (shape.bytes(), served.clone(), filter::config(&shape));
        let (grid_dim, block_dim) = (config.grid_dim, config.block_dim);
        let launch = move |from: Source<'_>, to: &mut LoanMut<[u8], Served>| {
            let launch = match from {
                Source::Scene(loan) => client.launch_builder(&kernel).arg(loan),
                Source::Message(loan) => client.launch_builder(&kernel).arg(loan),
            };
            let launch = launch.arg(to).value(&[shape.width, shape.height, shape.step]);
            // SAFETY: these are the kernel's parameters, and both loans have the shape's bytes.
            unsafe { launch.launch(LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 }) }
        };
        let [between, results, ends] =
            ["between", "results", "ends"].map(|it| format!("{}/{it}", self.topic));
        let mut frames = 0..;
        if self.is_first {
            let mut out = node.publisher::<[u8]>(&between).domain(&served).build()?;
            let mut ends = node.subscriber::<u64>(&ends).build()?;
            let mut scenes = Vec::new();
            for seed in 0..SCENES {
                scenes.push(out.loan_slice(bytes)?);
                served.write(&mut scenes[seed], &flow::scene(seed, bytes))?;
            }
            return Ok(role(move |round| {
                let mut samples = Vec::new();
                for (_, frame) in (0..=round.count).zip(&mut frames) {
                    let start = os::now();
                    let mut output = out.loan_slice(bytes)?;
                    launch(Source::Scene(&scenes[frame % SCENES]), &mut output)?;
                    out.publish(output)?;
                    let end = ends.recv_timeout(PATIENCE)?;
                    samples.push((*end.context("a frame was lost")? - start) as f64);
                }
                Ok(Outcome::of(samples.split_off(1)))
            }));
        }
        let input = node.subscriber::<[u8]>(&between).domain(&served).depth(1);
        let mut input = input.spin(Duration::MAX).build()?;
        let mut out = node.publisher::<[u8]>(&results).domain(&served).build()?;
        let mut on_host = node.subscriber::<[u8]>(&results).depth(1).build()?;
        let mut ends = node.publisher::<u64>(&ends).build()?;
        Ok(role(move |round| {
            let mut outcome = Outcome::default();
            for (index, frame) in (0..=round.count).zip(&mut frames) {
                let (mut result, mut end) = (out.loan_slice(bytes)?, ends.loan()?);
                let message = input.recv()?;
                launch(Source::Message(&message), &mut result)?;
                served.synchronize()?;
                *end = os::now();
                drop(message);
                if index == 0 {
                    out.publish(result)?;
                    let result = on_host.recv_timeout(PATIENCE)?.context("a result was lost")?;
                    let sum = pattern::digest(&result);
                    outcome.digests.push(Digest { node: 1, scene: frame % SCENES, sum });
                }
                ends.publish(end)?;
            }
            Ok(outcome)
        }))
    }
}
