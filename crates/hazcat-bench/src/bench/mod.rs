//! The subcommands: what each one runs, and the targets that it is held to.

pub mod autoware;
pub mod busy;
pub mod calls;
pub mod chains;
pub mod clients;
pub mod control;
pub mod fanout;
pub mod graphs;
pub mod handoff;
pub mod latency;
pub mod load;
pub mod matrices;
pub mod pipeline;
pub mod priorities;
pub mod real_time;
pub mod recovery;
mod released;
pub mod scale;
pub mod served;
pub mod sweeps;
pub mod throughput;
pub mod together;
pub mod topology;
pub mod waiting;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::RangedU64ValueParser;

use crate::driver::{Session, Workers};
use crate::flow::graph::{Graph, Work};
use crate::flow::{self, Alone, Route};
use crate::os;
use crate::place::{Place, gpu_name};
use crate::protocol::{AnyPart, Digest, Outcome};
use crate::report::Target;
use crate::stats::median;
use crate::transport::{Contender, Wait};

/// Parses a number from 1 to `most`.
fn up_to<T: TryFrom<u64>>(most: u64) -> RangedU64ValueParser<T> {
    RangedU64ValueParser::new().range(1..=most)
}

/// Reads a UTF-8 file, without its byte order mark if it has one.
pub fn read_text(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// How many steps of some work last about as long as `goal`, and at least one.
fn calibrate(goal: Duration, mut work: impl FnMut(u32) -> Result<()>) -> Result<u32> {
    let (goal, mut steps) = (goal.as_nanos() as f64, 1);
    // The first time is slow for reasons of its own.
    work(steps)?;
    let mut time = |steps| {
        let start = os::now();
        work(steps).map(|()| (os::now() - start) as f64)
    };
    while steps < 1 << 30 && time(steps)?.min(time(steps)?) < goal / 4.0 {
        steps *= 2;
    }
    // Twice, since the first estimate scales a fixed cost up too.
    for _ in 0..2 {
        let time = median(&[time(steps)?, time(steps)?, time(steps)?]);
        steps = ((f64::from(steps) * goal / time).round() as u32).max(1);
    }
    Ok(steps)
}

#[derive(clap::Args)]
struct Cpus {
    /// The two CPUs to pin to [default: the first two that are separate cores]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    cpus: Vec<usize>,
}

impl Cpus {
    fn pick(&self) -> Result<[usize; 2]> {
        let allowed = os::allowed_cpus()?;
        match (&self.cpus[..], &allowed[..]) {
            ([], &[first, second, ..]) => {
                let apart = allowed[1..].iter().find(|&&cpu| !os::share_a_core(first, cpu));
                Ok([first, apart.copied().unwrap_or(second)])
            }
            ([], _) => bail!("this benchmark needs two CPUs, and may use only {allowed:?}"),
            (&[a, b], _) if a != b && allowed.contains(&a) && allowed.contains(&b) => Ok([a, b]),
            _ => bail!("--cpus takes two different CPUs out of {allowed:?}"),
        }
    }
}

#[derive(Clone, Copy, clap::Args)]
struct Device {
    /// Run the GPU nodes on the CPU. This tries the benchmark out; no target applies
    #[arg(long)]
    cpu_only: bool,
}

impl Device {
    fn target(&self, target: Option<Target>) -> Option<Target> {
        target.filter(|_| !self.cpu_only)
    }

    /// Where GPU nodes run, and the GPU's name.
    fn pick(&self) -> Result<(Place, Option<String>)> {
        if self.cpu_only {
            return Ok((Place::Cpu, None));
        }
        let name = gpu_name().context("this benchmark needs a GPU, or else --cpu-only")?;
        Ok((Place::Gpu, Some(name)))
    }
}

/// A graph laid out on workers, and the results that its sinks must come to.
struct CheckedGraph {
    graph: Graph,
    /// The worker of node 0. The other nodes have the workers after it.
    first: usize,
    expected: Vec<Digest>,
}

impl CheckedGraph {
    fn new(workers: &mut Workers, graph: Graph, first: usize) -> Result<Self> {
        // The filter rounds differently on the CPU and the GPU; all else is exact on both.
        let filter = graph.nodes.iter().position(|node| matches!(node.work, Work::Filter { .. }));
        let place = filter.map_or(Place::Cpu, |index| graph.nodes[index].place);
        let part = (first + filter.unwrap_or(0), AnyPart::new(Alone(graph.all_on(place))));
        let reference = workers.open("the reference", |_| [part])?;
        let expected = workers.run(&reference, 0, true)?.remove(0).digests;
        Ok(Self { graph, first, expected })
    }

    /// The same graph on the workers that have this contender's library.
    fn for_contender(&self, workers: &Workers, contender: Contender) -> Self {
        let first = workers.index_for(contender, self.first);
        Self { graph: self.graph.clone(), first, expected: self.expected.clone() }
    }

    /// Opens a contender and warms up its pools, mappings and kernels.
    fn open_warm(
        &self,
        workers: &mut Workers,
        route: Route,
        wait: Wait,
        period: Duration,
    ) -> Result<Session> {
        let session = workers.open(route.name(), |prefix| {
            let part = |index| {
                let (prefix, graph) = (prefix.to_owned(), self.graph.clone());
                AnyPart::new(flow::Part { prefix, graph, index, route, wait, period })
            };
            (0..self.graph.nodes.len()).map(|at| (self.first + at, part(at))).collect::<Vec<_>>()
        })?;
        self.run(workers, &session, 3).context("while warming up")?;
        Ok(session)
    }

    /// Runs a round and checks its results. The latencies are the first outcome's samples.
    fn run(&self, workers: &mut Workers, session: &Session, frames: u64) -> Result<Vec<Outcome>> {
        let outcomes = workers.run(session, frames, false)?;
        for sink in self.graph.sinks() {
            let digests = &outcomes[sink].digests;
            let right = !digests.is_empty() && digests.iter().all(|d| self.expected.contains(d));
            ensure!(right, "with {}, node {sink} came to a wrong result", session.label);
        }
        Ok(outcomes)
    }
}
