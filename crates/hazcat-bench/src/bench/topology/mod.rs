//! A robot's node graph with its real sizes and rates, one process for each node.

mod file;
mod node;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use self::file::Topology;
pub use self::node::Part;
use super::released::{self, Released};
use super::up_to;
use crate::driver::alternate;
use crate::os::Memory;
use crate::protocol::{AnyPart, Command, Outcome, Tally};
use crate::report::{Case, Report, Table, Target};
use crate::stats::{mean, median, p99};
use crate::transport::Contender;

#[derive(clap::Args)]
pub struct Args {
    /// A topology in the JSON format of iRobot's ros2-performance, such as mont_blanc.json
    file: PathBuf,
    /// Turns for each contender
    #[arg(long, default_value_t = 7, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// The length of a turn
    #[arg(long, value_name = "MS", default_value_t = 2000, value_parser = up_to::<u64>(86_400_000))]
    duration: u64,
    #[command(flatten)]
    released: Released,
}

/// One contender's turn.
struct Turn {
    nodes: Vec<Outcome>,
    /// Of every message to every subscriber, in microseconds.
    latencies: Vec<f64>,
    memory: Vec<Memory>,
}

impl Turn {
    fn count(&self, kind: fn(&Tally) -> u64) -> f64 {
        self.nodes.iter().map(|node| kind(&node.tally)).sum::<u64>() as f64
    }
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let topology = Topology::read(&self.file)?;
        let timeout = timeout + Duration::from_millis(self.duration);
        let contenders = self.released.contenders(&[Contender::Iceoryx]);
        let mut turns = 0;
        let results = alternate(&contenders, self.rounds, |&contender| {
            // All contenders have the same phases in a round.
            let seed = turns / contenders.len() as u64;
            turns += 1;
            self.turn(&topology, contender, seed, timeout)
        })?;

        // `target` gives the target for each contender.
        let case = |label: &str,
                    target: fn(Contender) -> Option<Target>,
                    figure: &dyn Fn(&Turn) -> f64| {
            let figures = contenders.iter().zip(&results).map(|(&contender, turns)| {
                (contender.name(), turns.iter().map(figure).collect(), target(contender))
            });
            Case::new(label, figures)
        };
        let free = |_| None;
        let no_worse = |contender| released::target(contender, Some(Target::AtMost(1.0)));
        let never = |contender| (contender == Contender::Hazcat).then_some(Target::Never);
        let latency = vec![
            case("mean", no_worse, &|turn| mean(&turn.latencies)),
            case("p50", no_worse, &|turn| median(&turn.latencies)),
            case("p99", no_worse, &|turn| p99(&turn.latencies)),
        ];
        let messages = vec![
            case("received", free, &|turn| turn.latencies.len() as f64),
            case("late", free, &|turn| turn.count(|tally| tally.late)),
            case("too late", free, &|turn| turn.count(|tally| tally.too_late)),
            case("lost", never, &|turn| turn.count(|tally| tally.lost)),
        ];
        let cpu = case("", no_worse, &|turn| turn.nodes.iter().map(|node| 100.0 * node.cpu).sum());
        let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        let memory = vec![
            case("PSS", no_worse, &|turn| mebibytes(turn.memory.iter().map(|m| m.pss).sum())),
            case("PSS and untouched shared pages", no_worse, &|turn| {
                mebibytes(Memory::allocated(&turn.memory))
            }),
        ];
        let name = self.file.file_stem().unwrap_or_default().to_string_lossy();
        let table = |id, what, unit, cases| Table::new(id, &format!("{name}: {what}"), unit, cases);
        let tables = vec![
            table("topology-latency", "latency", "µs", latency),
            table("topology-messages", "messages in a round", "count", messages),
            table("topology-cpu", "CPU of all nodes", "% of a core", vec![cpu]),
            table("topology-memory", "memory of all nodes", "MiB", memory),
        ];
        let method = format!(
            "{} nodes, {} publishers and {} subscriptions, with sleeping receivers and queues of 10. \
            Each turn has fresh processes that use one contender only, and a warm-up that writes \
            and checks every byte; after it, only the first 80 are. Latency runs from before the \
            loan to the take. A message is late after a fifth of its period or 5 ms, and too late \
            after its period or 50 ms, whichever is less. PSS includes shared memory.",
            topology.nodes.len(),
            topology.streams.len(),
            topology.streams.iter().map(|stream| stream.to.len()).sum::<usize>(),
        );
        Ok(Report::new(None, self.released.describe(&method), tables))
    }

    fn turn(
        &self,
        topology: &Topology,
        contender: Contender,
        seed: u64,
        timeout: Duration,
    ) -> Result<Turn> {
        let mut workers = self.released.start_for(contender, &topology.nodes, timeout)?;
        let part = |index| Part { contender, index, streams: topology.streams.clone(), seed };
        let parts = (0..topology.nodes.len()).map(|at| (at, AnyPart::new(part(at))));
        let session = workers.open(contender.name(), |_| parts)?;
        // Each of these sends at least one message on every topic, however slow.
        for _ in 0..3 {
            workers.run(&session, self.duration.min(50), true)?;
        }
        let nodes = workers.run(&session, self.duration, false)?;
        let memory =
            workers.ask_all(|| Command::Memory)?.into_iter().flat_map(|reply| reply.memory);
        let latencies =
            nodes.iter().flat_map(|node| &node.samples).map(|time| time / 1e3).collect();
        Ok(Turn { nodes, latencies, memory: memory.collect() })
    }
}
