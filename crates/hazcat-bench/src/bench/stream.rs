//! Streams of 64-byte messages: how many get through, and what publishing one costs.

use std::time::Duration;

use anyhow::Result;

use super::released::{self, Released};
use super::{Cpus, up_to};
use crate::driver::{Session, Workers, alternate};
use crate::host::{self, Task};
use crate::protocol::{AnyPart, Command};
use crate::report::{Case, Report, Table, Target};
use crate::transport::{Contender, Form, Topic, Wait};

fn part(contender: Contender, task: Task, topic: &Topic, cpu: usize) -> AnyPart {
    AnyPart::new(host::Part { contender, form: Form::Array, task, topic: topic.clone(), cpu })
}

#[derive(clap::Args)]
pub struct Throughput {
    /// Turns for each contender
    #[arg(long, default_value_t = 31, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Messages in a turn
    #[arg(long, default_value_t = 200_000, value_parser = up_to::<u64>(1_000_000_000))]
    count: u64,
    /// Messages that may wait for the subscriber
    #[arg(long, default_value_t = 1024, value_parser = up_to::<usize>(4096))]
    depth: usize,
    #[command(flatten)]
    cpus: Cpus,
    #[command(flatten)]
    released: Released,
}

impl Throughput {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let contenders =
            self.released.contenders(&[Contender::Iceoryx, Contender::Socket, Contender::Bare]);
        let cpus = self.cpus.pick()?;
        let open = |workers: &mut Workers, contender: Contender| {
            let session = workers.open_as(contender, |prefix| {
                let topic = Topic::new(prefix.into(), 64, Wait::Spin);
                let topic = Topic { depth: self.depth, lossless: true, ..topic };
                [
                    (0, part(contender, Task::Produce, &topic, cpus[0])),
                    (1, part(contender, Task::Consume, &topic, cpus[1])),
                ]
            })?;
            // An iceoryx2 publisher waits only for a subscriber that has received from it before.
            workers.run(&session, 1, false)?;
            let count =
                if contender == Contender::Socket { self.count.div_ceil(4) } else { self.count };
            Ok((session, count))
        };
        let rates =
            self.released.start(["publisher", "subscriber"], timeout)?.alternate_afresh(
                self.rounds,
                |workers| contenders.iter().map(|&contender| open(workers, contender)).collect(),
                |workers, (session, count)| {
                    Ok(1e3 / workers.run(session, *count, false)?[1].samples[0])
                },
            )?;
        let figures = contenders.into_iter().zip(rates).map(|(contender, rates)| {
            let target = match contender {
                Contender::Iceoryx => Some(Target::AtLeast(4.0)),
                Contender::Released => Some(released::RATE_TARGET),
                _ => None,
            };
            (contender.name(), rates, target)
        });
        let cases = vec![Case::new("", figures)];
        let table =
            Table::new("throughput", "Lossless throughput, 64 B", "million a second", cases);
        let method = "One pinned process publishes as fast as it can, and waits when the queue is \
            full. Another polls, and checks every byte and the order. The subscriber times the \
            last nine tenths of each round. Each round has fresh endpoints.";
        Ok(Report::new(None, self.released.describe(method), vec![table]))
    }
}

#[derive(clap::Args)]
pub struct Fanout {
    /// Turns for each contender
    #[arg(long, default_value_t = 31, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Messages in a turn
    #[arg(long, default_value_t = 1024, value_parser = up_to::<usize>(4096))]
    count: usize,
    #[command(flatten)]
    cpus: Cpus,
    #[command(flatten)]
    released: Released,
}

impl Fanout {
    const SUBSCRIBERS: [usize; 3] = [1, 8, 32];

    pub fn run(self, timeout: Duration) -> Result<Report> {
        let subscribers = (1..=32).map(|index| format!("subscriber {index}"));
        let mut workers =
            self.released.start(["publisher".into()].into_iter().chain(subscribers), timeout)?;
        let room = self.cases(&mut workers, self.count)?;
        let full = self.cases(&mut workers, 8)?;
        let tables = vec![
            Table::new("fanout-room", "Loan and publish, 64 B, into queues with room", "ns", room),
            Table::new(
                "fanout-full",
                "Loan and publish, 64 B, into queues that overflow",
                "ns",
                full,
            ),
        ];
        let method = "A pinned process publishes a burst, and the figure is the mean time of one \
            loan, write and publish. Each subscriber is a process, and is of the polling kind, so \
            nobody has to be woken. After the burst, on another core, each takes and checks all \
            that its queue holds: the whole burst, or the newest 8.";
        Ok(Report::new(None, self.released.describe(method), tables))
    }

    fn cases(&self, workers: &mut Workers, depth: usize) -> Result<Vec<Case>> {
        let cpus = self.cpus.pick()?;
        let contenders = self.released.contenders(&[Contender::Iceoryx]);
        let burst = |workers: &mut Workers, (publisher, subscribers): &(Session, Session)| {
            let cost = workers.run(publisher, self.count as u64, false)?[0].samples[0];
            workers.run(subscribers, self.count as u64, false)?;
            Ok(cost)
        };
        let mut sessions = Vec::new();
        for subscribers in Self::SUBSCRIBERS {
            for &contender in &contenders {
                let mut session = workers.open_as(contender, |prefix| {
                    let topic =
                        Topic { subscribers, depth, ..Topic::new(prefix.into(), 64, Wait::Spin) };
                    (0..=subscribers).map(move |at| match at {
                        0 => (at, part(contender, Task::Produce, &topic, cpus[0])),
                        _ => (at, part(contender, Task::Drain, &topic, cpus[1])),
                    })
                })?;
                let rest = session.split_off(1);
                let pair = (session, rest);
                (0..3).try_for_each(|_| burst(workers, &pair).map(drop))?;
                sessions.push(pair);
            }
        }
        let mut costs = alternate(&sessions, self.rounds, |pair| burst(workers, pair))?.into_iter();
        workers.ask_all(|| Command::CloseAll)?;
        let case = |subscribers: usize| {
            let target = (subscribers == 32).then_some(Target::AtMost(0.1));
            let figures = contenders.iter().zip(&mut costs).map(|(&contender, costs)| {
                (contender.name(), costs, released::target(contender, target))
            });
            let plural = if subscribers == 1 { "" } else { "s" };
            Case::new(format!("{subscribers} subscriber{plural}"), figures)
        };
        Ok(Self::SUBSCRIBERS.map(case).into())
    }
}
