//! The accelerator server's throughput as its clients come to outnumber the cores.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::load::{self, Schedule};
use super::released::Released;
use super::up_to;
use crate::driver::alternate;
use crate::env::Env;
use crate::executor::{BYTES, Executor, ExecutorKind, Load, WithExecutor, server};
use crate::os;
use crate::place::Place;
use crate::protocol::{AnyPart, Outcome};
use crate::report::{Case, Report, Table, Target};
use crate::role::{PATIENCE, Role, role};
use crate::transport::Contender;

#[derive(clap::Args)]
pub struct Args {
    /// Turns for each number of clients
    #[arg(long, default_value_t = 5, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// The length of a turn
    #[arg(long, default_value_t = 1000, value_parser = up_to::<u64>(3_600_000))]
    millis: u64,
    /// The fewest clients. Twice and three times as many take turns with them
    #[arg(long, default_value_t = 16, value_parser = up_to::<usize>(80))]
    clients: usize,
    #[command(flatten)]
    released: Released,
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let (counts, most) = ([3, 2, 1].map(|times| times * self.clients), 3 * self.clients);
        let names = (0..most).map(|at| format!("client {at}")).chain(["server".into()]);
        let mut workers = self.released.start(names, timeout)?;
        let load = load::millisecond(&mut workers, most, Place::Cpu)?.times(2);
        let (libraries, mut sessions) = (self.released.contenders(&[]), Vec::new());
        for &library in &libraries {
            let server = AnyPart::new(server::Part { place: Place::Cpu, chains: None });
            workers.open_as(library, |_| [(most, server)])?;
            for count in counts {
                let part = |prefix: &str, at| {
                    (at, AnyPart::new(Part { topic: format!("{prefix}/result{at}"), load }))
                };
                sessions.push(workers.open_as(library, |prefix| {
                    Vec::from_iter((0..count).map(|at| part(prefix, at)))
                })?);
            }
        }
        let mut rates = alternate(&sessions, self.rounds, |session| {
            let outcomes = workers.run(session, self.millis, false)?;
            Ok(outcomes.iter().map(|it| it.samples[0]).sum::<f64>() * 1e3 / self.millis as f64)
        })?
        .into_iter();
        let labels = counts.map(|count| format!("{count} clients"));
        let cases = libraries.iter().map(|&library| {
            let target = (library == Contender::Hazcat).then_some(Target::AtLeast(0.9));
            let figures = labels.iter().zip([None, None, target]).zip(&mut rates);
            Case::new(
                library.name(),
                figures.map(|((label, target), rates)| (&**label, rates, target)),
            )
        });
        let table =
            Table::new("clients", "Results through the server", "a second", cases.collect());
        let method = "The server has the simulated device, whose kernels take 2 ms of a core. Each \
            client is a process that launches one, publishes its result, and sleeps until its own \
            subscriber has that, over and over.";
        Ok(Report::new(None, self.released.describe(method), vec![table]))
    }
}

/// One client. A round gives the number of its results.
#[derive(Serialize, Deserialize)]
pub struct Part {
    topic: String,
    load: Load,
}

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        ExecutorKind::Served { chain: None, spins: false }.open(env, self)
    }
}

impl WithExecutor for Part {
    type Output = Box<dyn Role>;

    fn with(self, env: &Env, executor: impl Executor) -> Result<Box<dyn Role>> {
        let mut output = executor.publisher(env, &self.topic)?;
        let results = env.hazcat()?.subscriber::<[u8]>(&self.topic).domain(executor.domain());
        let mut results = results.build()?;
        Ok(role(move |round| {
            let (schedule, mut count) = (Schedule::of(round), 0);
            while os::now() < schedule.last {
                let mut result = output.loan_slice(BYTES)?;
                executor.launch(self.load, &mut result)?;
                output.publish(result)?;
                results.recv_timeout(PATIENCE)?.context("a result was lost")?;
                count += u32::from((schedule.first..schedule.last).contains(&os::now()));
            }
            Ok(Outcome::of(vec![count.into()]))
        }))
    }
}
