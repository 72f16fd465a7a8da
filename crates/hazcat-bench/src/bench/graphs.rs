//! The Hazcat paper's synthetic experiment: random graphs of CPU and GPU nodes.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, Result};

use super::released::Released;
use super::{CheckedGraph, Device, up_to};
use crate::driver::{Workers, alternate};
use crate::flow::Route;
use crate::flow::graph::Graph;
use crate::place::Place;
use crate::protocol::Command;
use crate::report::{Case, Chart, Report, Table, Target};
use crate::stats::mean;
use crate::transport::{Contender, Wait};

#[derive(clap::Args)]
pub struct Args {
    /// How many graphs
    #[arg(long, default_value_t = 98, value_parser = up_to::<u64>(100_000))]
    graphs: u64,
    /// The first graph's seed; the others follow it. `--seed N --graphs 1` repeats graph N
    #[arg(long, default_value_t = 1)]
    seed: u32,
    /// Turns for each contender on each graph
    #[arg(long, default_value_t = 9, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Frames in a turn
    #[arg(long, default_value_t = 12, value_parser = up_to::<u64>(100_000))]
    count: u64,
    /// The largest message, in KiB; the smallest is 512 times less
    #[arg(long, value_name = "KIB", default_value_t = 8192, value_parser = up_to::<usize>(1 << 18))]
    largest: usize,
    /// Let receivers spin instead of sleep. This takes a core for each node, and more
    #[arg(long)]
    spin: bool,
    /// Put iceoryx2 in Hazcat's place too, to see how far chance alone moves the ratios
    #[arg(long)]
    control: bool,
    #[command(flatten)]
    released: Released,
    #[command(flatten)]
    device: Device,
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let (_, gpu) = self.device.pick()?;
        let seeds = (u64::from(self.seed)..).take(self.graphs as usize);
        let graphs: Vec<_> =
            seeds.map(|seed| (seed, Graph::random(seed, self.largest << 10))).collect();
        let most_nodes = graphs.iter().map(|(_, graph)| graph.nodes.len()).max().unwrap_or(0);
        let mut workers =
            self.released.start((0..most_nodes).map(|index| format!("node {index}")), timeout)?;
        let mut cases = Vec::new();
        for (seed, graph) in graphs {
            if std::io::stderr().is_terminal() {
                eprint!("graph {} of {}\r", cases.len() + 1, self.graphs);
            }
            cases.push(
                self.race(&mut workers, seed, graph).with_context(|| format!("graph {seed}"))?,
            );
        }
        let table = Table::new("graphs", "Mean latency of random graphs", "µs", cases);
        let method = "Each node is a process that takes its inputs in turn and makes one pass over \
            its output, on the CPU or the GPU. One frame is in flight at a time, from the source's \
            start to the end of the last sink's work. Each round's first frame is not timed, and \
            its results must equal those of the whole graph on one CPU. The target is below 1 \
            where a longest path has two GPU nodes in a row.";
        Ok(Report::new(gpu, self.released.describe(method), vec![table.drawn_as(Chart::Ratios)]))
    }

    fn race(&self, workers: &mut Workers, seed: u64, graph: Graph) -> Result<Case> {
        let graph = if self.device.cpu_only { graph.all_on(Place::Cpu) } else { graph };
        let on_gpu = graph.nodes.iter().filter(|node| node.place == Place::Gpu).count();
        let (nodes, edges, (path, pair)) =
            (graph.nodes.len(), graph.edges(), graph.critical_path());
        let label = format!("{seed}: nodes {nodes}, on GPU {on_gpu}, edges {edges}, path {path}");
        let target = if pair { Target::Below(1.0) } else { Target::AtMost(1.03) };

        let checked = CheckedGraph::new(workers, graph, 0)?;
        let first = if self.control { Route::IceoryxRegistered } else { Route::Hazcat };
        let target = (!self.device.cpu_only && !self.control).then_some(target);
        let mut entries = vec![
            (first.name(), Contender::Hazcat, first, None),
            (Route::IceoryxRegistered.name(), Contender::Iceoryx, Route::IceoryxRegistered, target),
        ];
        let released = self.released.contenders(&[]).into_iter().skip(1);
        entries.extend(released.map(|it| (it.name(), it, Route::Hazcat, None)));
        let (wait, mut sessions) = (if self.spin { Wait::Spin } else { Wait::Sleep }, Vec::new());
        for &(_, contender, route, _) in &entries {
            let checked = checked.for_contender(workers, contender);
            sessions.push(checked.open_warm(workers, route, wait, Duration::ZERO)?);
        }
        let means = alternate(&sessions, self.rounds, |session| {
            Ok(mean(&checked.run(workers, session, self.count)?[0].samples) / 1e3)
        })?;
        workers.ask_all(|| Command::CloseAll)?;
        let figures = entries.into_iter().zip(means);
        Ok(Case::new(label, figures.map(|((name, .., target), means)| (name, means, target))))
    }
}
