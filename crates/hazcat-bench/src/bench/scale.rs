//! What a large system costs to start and to keep, beside one of a tenth its size.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use hazcat::{Publisher, Subscriber};
use serde::{Deserialize, Serialize};

use super::up_to;
use crate::driver::{Workers, alternate};
use crate::env::Env;
use crate::os;
use crate::protocol::{AnyPart, Command, Outcome, Round};
use crate::report::{Case, Report, Table, Target};
use crate::role::Role;

/// In the mesh: the topics that each process publishes, and the subscribers of each.
const TOPICS_EACH: usize = 10;
const READERS: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Turns for each size
    #[arg(long, default_value_t = 11, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Processes in the mesh, which has ten times as many topics
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u16).range(40..=1000))]
    processes: u16,
    /// Subscribers on the one topic
    #[arg(long, default_value_t = 255, value_parser = value_parser!(u8).range(10..))]
    subscribers: u8,
}

/// One process's endpoints. Topics are numbers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Part {
    /// Each with the number of its subscribers.
    publishes: Vec<(usize, usize)>,
    subscribes: Vec<usize>,
}

/// Each process's topics go to as many different others as there can be.
fn mesh(processes: usize) -> Vec<Part> {
    let mut parts = vec![Part::default(); processes];
    for topic in 0..TOPICS_EACH * processes {
        parts[topic % processes].publishes.push((topic, READERS));
        for reader in 0..READERS {
            let distance = 1 + (READERS * (topic / processes) + reader) % (processes - 1);
            parts[(topic + distance) % processes].subscribes.push(topic);
        }
    }
    parts
}

fn star(processes: usize, subscribers_each: usize) -> Vec<Part> {
    let reader = Part { subscribes: vec![0; subscribers_each], ..Part::default() };
    let mut parts = vec![reader; processes];
    parts.push(Part { publishes: vec![(0, processes * subscribers_each)], ..Part::default() });
    parts
}

/// One start of one system.
struct Turn {
    links: f64,
    nanoseconds: f64,
    bytes: f64,
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let (processes, subscribers) = (self.processes.into(), self.subscribers.into());
        let topics = TOPICS_EACH * processes;
        let systems: [(_, fn(usize) -> _, _); 3] = [
            (format!("{processes} processes, {topics} topics"), mesh, processes),
            (format!("{subscribers} subscribers, a process each"), |n| star(n, 1), subscribers),
            (format!("{subscribers} subscribers in one process"), |n| star(1, n), subscribers),
        ];
        let mut results = Vec::new();
        for (label, layout, size) in systems {
            let sizes = [layout(size), layout(size / 10)];
            results.push((label, alternate(&sizes, self.rounds, |parts| turn(parts, timeout))?));
        }
        let table = |id, title, unit, target, figure: fn(&Turn) -> f64| {
            let cases = results.iter().map(|(label, turns)| {
                let figures = |size: usize| turns[size].iter().map(figure).collect();
                Case::new(label, [("full size", figures(0), None), ("a tenth", figures(1), target)])
            });
            Table::new(id, title, unit, cases.collect())
        };
        let linear = Some(Target::AtMost(1.0));
        let tables = vec![
            table("scale-time", "Start-up", "ms", None, |turn| turn.nanoseconds / 1e6),
            table("scale-time-link", "Start-up for each link", "µs", linear, |turn| {
                turn.nanoseconds / 1e3 / turn.links
            }),
            table("scale-memory", "Memory", "MiB", None, |turn| turn.bytes / f64::from(1 << 20)),
            table("scale-memory-link", "Memory for each link", "KiB", linear, |turn| {
                turn.bytes / 1024.0 / turn.links
            }),
        ];
        let method = format!(
            "Processes that are already running make their nodes and endpoints all at once. \
            Start-up lasts until a message has crossed every link, to a sleeping subscriber. \
            Memory is what that adds to the processes' anonymous and shared PSS, which leaves \
            out the kernel's own. In the first case each topic has {READERS} subscribers; the \
            others have one topic. Each turn has fresh processes."
        );
        Ok(Report::new(None, method, tables))
    }
}

fn turn(parts: &[Part], timeout: Duration) -> Result<Turn> {
    let mut workers = Workers::start(0..parts.len(), timeout)?;
    let memory = |workers: &mut Workers| -> Result<f64> {
        let replies = workers.ask_all(|| Command::Memory)?.into_iter();
        Ok(replies.flat_map(|reply| reply.memory).map(|memory| memory.data() as f64).sum())
    };
    let (before, start) = (memory(&mut workers)?, os::now());
    let session =
        workers.open("Hazcat", |_| parts.iter().cloned().map(AnyPart::new).enumerate())?;
    workers.run(&session, 0, false)?;
    Ok(Turn {
        nanoseconds: (os::now() - start) as f64,
        bytes: memory(&mut workers)? - before,
        links: parts.iter().map(|part| part.subscribes.len() as f64).sum(),
    })
}

struct Endpoints {
    part: Part,
    publishers: Vec<Publisher<u64>>,
    subscribers: Vec<Subscriber<u64>>,
}

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        let node = env.hazcat()?;
        let name = |topic| format!("/topic_{topic}");
        let (mut publishers, mut subscribers) = (Vec::new(), Vec::new());
        for &(topic, _) in &self.publishes {
            publishers.push(node.publisher(&name(topic)).build()?);
        }
        for &topic in &self.subscribes {
            subscribers.push(node.subscriber(&name(topic)).build()?);
        }
        Ok(Box::new(Endpoints { part: self, publishers, subscribers }))
    }
}

impl Role for Endpoints {
    fn run(&mut self, _: Round) -> Result<Outcome> {
        for (publisher, &(topic, readers)) in self.publishers.iter_mut().zip(&self.part.publishes) {
            // On a crowded machine a subscriber's `build` may have stopped waiting for its link.
            while publisher.subscriber_count() < readers {
                std::thread::sleep(Duration::from_millis(1));
            }
            let mut loan = publisher.loan()?;
            *loan = topic as u64;
            publisher.publish(loan)?;
        }
        for (subscriber, &topic) in self.subscribers.iter_mut().zip(&self.part.subscribes) {
            ensure!(*subscriber.recv()? == topic as u64, "topic {topic} got another's message");
        }
        Ok(Outcome::default())
    }
}
