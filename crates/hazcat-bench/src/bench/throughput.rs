//! How many 64-byte messages get through when none may be lost.

use std::time::Duration;

use anyhow::Result;

use super::released::{self, Released};
use super::{Cpus, up_to};
use crate::driver::Workers;
use crate::host::{self, Task};
use crate::protocol::AnyPart;
use crate::report::{Case, Report, Table, Target};
use crate::transport::{Contender, Form, Topic, Wait};

fn part(contender: Contender, task: Task, topic: &Topic, cpu: usize) -> AnyPart {
    AnyPart::new(host::Part { contender, form: Form::Array, task, topic: topic.clone(), cpu })
}

#[derive(clap::Args)]
pub struct Args {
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

impl Args {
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
