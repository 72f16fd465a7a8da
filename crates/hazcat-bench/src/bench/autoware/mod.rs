//! The Autoware reference graph, a process for each node, with GPU work in every processing node.

mod dot;
mod node;
mod plan;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hazcat::paam::admission::{Callback, Chain};

pub use self::node::Part;
use self::plan::{Class, ESTIMATOR, PERIOD, PLANNER, Stage};
use super::load::{self, MILLISECOND, Schedule, Task};
use super::{Device, read_text, up_to};
use crate::driver::Workers;
use crate::executor::server::Assumed;
use crate::executor::{ExecutorKind, Load};
use crate::place::Place;
use crate::protocol::{AnyPart, Command, Round};
use crate::report::{Case, Report, Table, Target, number};
use crate::stats::{median, p99};

/// The milliseconds of GPU work in a callback.
const WORK: u32 = 2;
const CHAINS: [Class; 3] = [Class::HotPath, Class::Control, Class::Other];

#[derive(clap::Args)]
pub struct Args {
    /// The graph, such as ros-realtime/reference-system's autoware_reference_system.dot
    file: PathBuf,
    /// How long each run through the server lasts. The direct one lasts half as long
    #[arg(long, default_value_t = 7000, value_parser = up_to::<u64>(3_600_000))]
    millis: u64,
    #[command(flatten)]
    assumed: Assumed,
    #[command(flatten)]
    device: Device,
}

/// The nodes have the first workers, two best-effort processes the next, and the server the last.
struct Graph {
    names: Vec<String>,
    stages: Vec<Stage>,
    /// A millisecond of work.
    load: Load,
}

/// What one run came to. Times are milliseconds.
struct Seen {
    label: &'static str,
    latencies: Vec<f64>,
    /// The percentage of the lidars' frames that had no result.
    dropped: f64,
    /// The furthest that the planner was from its period.
    jitter: f64,
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        ensure!(self.millis >= 400, "--millis must be at least 400, for two periods in each run");
        let text = read_text(&self.file)?;
        let (names, stages) = dot::edges(&text)
            .and_then(|edges| plan::plan(&edges))
            .with_context(|| format!("{:?} is not the Autoware reference graph", self.file))?;
        let (place, gpu) = self.device.pick()?;
        let chains = CHAINS.iter().zip(0..).filter_map(|(class, rank)| {
            let members = stages.iter().filter(|it| it.class == *class && it.uses_gpu());
            let callback = |_| Callback::new(Duration::ZERO, [WORK * MILLISECOND]);
            let chain = Chain::new(format!("{class:?}"), -rank, PERIOD, members.map(callback));
            (!chain.callbacks.is_empty()).then_some(chain)
        });
        let others = ["best effort", "best effort", "server"];
        let mut workers = Workers::start(names.iter().map(|it| &**it).chain(others), timeout)?;
        let chains = (self.assumed, chains.collect());
        let (load, server) = load::serve(&mut workers, names.len() + 2, place, chains)?;
        let graph = Graph { names, stages, load };

        let kind = |class| ExecutorKind::Served {
            chain: CHAINS.contains(&class).then(|| format!("{class:?}")),
            spins: false,
        };
        let alone = graph.run(&mut workers, "the hot path alone", false, self.millis, &kind)?;
        let served = graph.run(&mut workers, "through the server", true, self.millis, &kind)?;
        let never = self.device.target(Some(Target::Never));
        let counts = load::discipline(&mut workers, &server, never)?;
        workers.ask_all(|| Command::CloseAll)?;
        let direct = graph.run(&mut workers, "direct CUDA", true, self.millis / 2, &|_| {
            ExecutorKind::Direct(place)
        })?;

        let case = |label, figure: fn(&Seen) -> f64, entries: &[(&Seen, Option<Target>)]| {
            Case::new(
                label,
                entries.iter().map(|(it, target)| (it.label, vec![figure(it)], *target)),
            )
        };
        let three = |target| [(&served, None), (&alone, target), (&direct, None)];
        let latency = vec![
            case(
                "p99",
                |it| p99(&it.latencies),
                &three(self.device.target(Some(Target::AtMost(1.15)))),
            ),
            case("p50", |it| median(&it.latencies), &three(None)),
        ];
        let drops = case("", |it| it.dropped, &[(&served, never), (&direct, None)]);
        let jitter = case("", |it| it.jitter, &[(&served, None), (&direct, None)]);
        let tables = vec![
            Table::new("autoware-latency", "The hot path's latency", "ms", latency),
            Table::new("autoware-drops", "Lidar frames without a result", "%", vec![drops]),
            Table::new("autoware-jitter", "The planner's worst period jitter", "ms", vec![jitter]),
            Table::new("autoware-counts", "What the server counted", "count", counts.into()),
        ];
        let method = format!(
            "{} nodes, a process each, have {} callbacks with {WORK} ms of GPU work, {} of them on \
            the hot path. That runs from when the lidars are due until the collision estimator's \
            kernel has ended. Messages have 4 KiB, queues hold one, nodes sleep while they wait, and \
            sensors publish from the host. The hot path is the most urgent chain, the planner and \
            what follows it the next, and the rest the last; the cluster settings are best-effort. \
            The hot path alone goes through the server too, on an idle GPU. The others run beside \
            two best-effort processes. There is one round of each, with {}, {} and {} results alone, \
            through the server and direct, so a p99 is close to the worst. If a run has no result, \
            its length stands for its latency. Jitter is that of the time between the planner's \
            results. The server takes {}% off direct CUDA's p99. {} {}",
            graph.names.len(),
            graph.stages.iter().filter(|it| it.uses_gpu()).count(),
            graph.stages.iter().filter(|it| it.uses_gpu() && it.class == Class::HotPath).count(),
            alone.latencies.len(),
            served.latencies.len(),
            direct.latencies.len(),
            number(100.0 - 100.0 * p99(&served.latencies) / p99(&direct.latencies)),
            load::METHOD,
            self.assumed.describe()
        );
        Ok(Report::new(gpu, method, tables))
    }
}

impl Graph {
    fn run(
        &self,
        workers: &mut Workers,
        label: &'static str,
        is_whole: bool,
        millis: u64,
        kind: &dyn Fn(Class) -> ExecutorKind,
    ) -> Result<Seen> {
        let stages_of = |node| {
            let runs = |it: &&Stage| it.node == node && (is_whole || it.class == Class::HotPath);
            let kind = |it: &Stage| {
                if it.uses_gpu() { kind(it.class) } else { ExecutorKind::Direct(Place::Cpu) }
            };
            self.stages.iter().filter(runs).map(|it| (it.clone(), kind(it))).collect()
        };
        let (nodes, load) = (self.names.len(), self.load.times(WORK));
        let session = workers.open(label, |prefix| {
            let part = |at| Part { prefix: prefix.into(), stages: stages_of(at), load };
            let mut parts = Vec::from_iter((0..nodes).map(|at| (at, AnyPart::new(part(at)))));
            let best_effort =
                |at| load::part(prefix, at, kind(Class::Side), Task::BestEffort(self.load));
            parts.extend((nodes..nodes + 2).filter(|_| is_whole).map(best_effort));
            parts
        })?;
        let outcomes = workers.run(&session, millis, false)?;
        let of = |name| {
            let found = self.names.iter().zip(&outcomes).filter(|(known, _)| *known == name);
            Vec::from_iter(found.flat_map(|(_, it)| &it.samples).map(|time| time / 1e6))
        };
        let schedule = Schedule::of(Round { count: millis, ..Round::default() });
        let frames = schedule.releases(PERIOD).filter(|&time| time >= schedule.first).count();
        let (mut latencies, period) = (of(ESTIMATOR), PERIOD.as_secs_f64() * 1e3);
        let dropped = 100.0 * frames.saturating_sub(latencies.len()) as f64 / frames as f64;
        latencies.extend(latencies.is_empty().then_some(millis as f64));
        let jitter =
            of(PLANNER).windows(2).map(|it| (it[1] - it[0] - period).abs()).fold(0.0, f64::max);
        Ok(Seen { label, latencies, dropped, jitter })
    }
}
