//! What publishing one 64-byte message costs, by the number of subscribers and how they wait.

use std::time::Duration;

use anyhow::Result;

use super::released::{self, Released};
use super::{Cpus, up_to};
use crate::driver::{Session, Workers, alternate};
use crate::host::{self, Task};
use crate::protocol::{AnyPart, Command};
use crate::report::{Case, Report, Table, Target};
use crate::transport::{Contender, Form, Topic, Wait};

const SUBSCRIBERS: [usize; 3] = [1, 8, 32];
/// The depth of a sleeping subscriber's queue, which is Hazcat's default.
const DEFAULT_DEPTH: usize = 10;
/// The depth of a queue that a burst overflows.
const SHORT_DEPTH: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// Turns for each contender
    #[arg(long, default_value_t = 31, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Messages in a turn with sleeping subscribers
    #[arg(long, default_value_t = 100, value_parser = up_to::<u64>(1_000_000))]
    wakes: u64,
    /// Messages in a turn with idle subscribers
    #[arg(long, default_value_t = 1024, value_parser = up_to::<usize>(4096))]
    count: usize,
    #[command(flatten)]
    cpus: Cpus,
    #[command(flatten)]
    released: Released,
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let subscribers = (1..=32).map(|index| format!("subscriber {index}"));
        let names = ["publisher".into()].into_iter().chain(subscribers);
        let mut workers = self.released.start(names, timeout)?;
        let sleeping = self.wakes(&mut workers)?;
        let room = self.bursts(&mut workers, self.count)?;
        let full = self.bursts(&mut workers, SHORT_DEPTH)?;
        let micros =
            |column: usize, target| self.cases(&sleeping, target, |turn| turn[column] / 1e3);
        let nanos = |times| self.cases(times, Some(Target::AtMost(0.1)), |&time: &f64| time);
        let tables = [
            (
                "fanout-sleeping",
                "Loan and publish, 64 B, to sleeping subscribers",
                "µs",
                micros(0, Some(Target::AtMost(0.5))),
            ),
            (
                "fanout-read",
                "The same, until every subscriber has read the message",
                "µs",
                micros(1, None),
            ),
            (
                "fanout-room",
                "Loan and publish, 64 B, to idle subscribers with room",
                "ns",
                nanos(&room),
            ),
            ("fanout-full", "The same, into queues that overflow", "ns", nanos(&full)),
        ];
        let tables = tables.map(|(id, title, unit, cases)| Table::new(id, title, unit, cases));
        let method = "Each subscriber is a process. All share one core, and the publisher is \
            pinned to another. Sleeping subscribers wait in Hazcat's default `recv`, or for an \
            iceoryx2 event, and take and check every message. The publisher spins until each has \
            reported through a pipe and the kernel shows it asleep again. It then times one loan, \
            write and publish, with iceoryx2's notify, and a round gives the median. The time \
            until all have read includes those reports. Idle subscribers neither sleep on the \
            topic nor poll it while the publisher runs, so nobody is woken and no reader competes \
            for a cache line. A round gives the mean over a burst. Only after it does each take \
            and check what its queue holds: the whole burst, or the newest 8.";
        Ok(Report::new(None, self.released.describe(method), tables.into()))
    }

    fn contenders(&self) -> Vec<Contender> {
        self.released.contenders(&[Contender::Iceoryx])
    }

    /// A session for each contender with each number of subscribers. Its first part publishes.
    fn open(&self, workers: &mut Workers, wait: Wait, depth: usize) -> Result<Vec<Session>> {
        let cpus = self.cpus.pick()?;
        let mut sessions = Vec::new();
        for subscribers in SUBSCRIBERS {
            for contender in self.contenders() {
                let id = |at| workers.process_id(workers.index_for(contender, at));
                let ids: Vec<_> = (1..=subscribers).map(id).collect();
                let task = |at| match (wait, at) {
                    (Wait::Sleep, 0) => Task::Wake { subscribers: ids.clone() },
                    (Wait::Sleep, _) => Task::Listen,
                    (Wait::Spin, 0) => Task::Produce,
                    (Wait::Spin, _) => Task::Drain,
                };
                sessions.push(workers.open_as(contender, |prefix| {
                    let topic = Topic { subscribers, depth, ..Topic::new(prefix.into(), 64, wait) };
                    (0..=subscribers).map(move |at| {
                        let (task, topic, cpu) = (task(at), topic.clone(), cpus[at.min(1)]);
                        (
                            at,
                            AnyPart::new(host::Part {
                                contender,
                                form: Form::Array,
                                task,
                                topic,
                                cpu,
                            }),
                        )
                    })
                })?);
            }
        }
        Ok(sessions)
    }

    /// The two samples of [`Task::Wake`], for each round of each session.
    fn wakes(&self, workers: &mut Workers) -> Result<Vec<Vec<Vec<f64>>>> {
        let sessions = self.open(workers, Wait::Sleep, DEFAULT_DEPTH)?;
        let times = alternate(&sessions, self.rounds, |session| {
            Ok(workers.run(session, self.wakes, false)?.remove(0).samples)
        })?;
        workers.ask_all(|| Command::CloseAll)?;
        Ok(times)
    }

    /// The mean time of a send, for each round of each session.
    fn bursts(&self, workers: &mut Workers, depth: usize) -> Result<Vec<Vec<f64>>> {
        let split = |mut session: Session| {
            let subscribers = session.split_off(1);
            (session, subscribers)
        };
        let sessions: Vec<_> =
            self.open(workers, Wait::Spin, depth)?.into_iter().map(split).collect();
        let mut burst = |(publisher, subscribers): &(Session, Session)| {
            let cost = workers.run(publisher, self.count as u64, false)?[0].samples[0];
            workers.run(subscribers, self.count as u64, false)?;
            Ok(cost)
        };
        // These rounds warm the pools up.
        alternate(&sessions, 3, &mut burst)?;
        let costs = alternate(&sessions, self.rounds, burst)?;
        workers.ask_all(|| Command::CloseAll)?;
        Ok(costs)
    }

    /// A case for each number of subscribers. `target` is for the most, against iceoryx2.
    fn cases<T>(
        &self,
        results: &[Vec<T>],
        target: Option<Target>,
        figure: impl Fn(&T) -> f64,
    ) -> Vec<Case> {
        let contenders = self.contenders();
        let case = |(subscribers, results): (usize, &[Vec<T>])| {
            let target = target.filter(|_| Some(&subscribers) == SUBSCRIBERS.last());
            let figures = contenders.iter().zip(results).map(|(&contender, turns)| {
                (
                    contender.name(),
                    turns.iter().map(&figure).collect(),
                    released::target(contender, target),
                )
            });
            let plural = if subscribers == 1 { "" } else { "s" };
            Case::new(format!("{subscribers} subscriber{plural}"), figures)
        };
        SUBSCRIBERS.into_iter().zip(results.chunks(contenders.len())).map(case).collect()
    }
}
