//! How soon a killed subscriber's holds come back to its publisher.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hazcat::{Error, Loan, Publisher, Subscriber};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::up_to;
use crate::driver::{Workers, alternate};
use crate::env::Env;
use crate::os;
use crate::protocol::{AnyPart, Outcome, Round};
use crate::report::{Case, Report, Table, Target, size};
use crate::role::Role;

/// The messages that fill a pool.
const HOLDS: usize = 4;
const TOPIC: &str = "/held";
/// The pause between two tries for a loan, which leaves the core to the dying process.
const PAUSE: Duration = Duration::from_micros(20);

#[derive(clap::Args)]
pub struct Args {
    /// Kills in each case
    #[arg(long, default_value_t = 101, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// The subscriber's own memory in the last case, in MiB
    #[arg(long, default_value_t = 256, value_parser = up_to::<usize>(65_536))]
    heap: usize,
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let cases = [(16 << 10, 0), (24 << 20, 0), (24 << 20, self.heap << 20)];
        let times = alternate(&cases, self.rounds, |&(bytes, heap)| {
            let mut workers = Workers::start(["publisher", "subscriber"], timeout)?;
            let parts =
                [Part::Owner { bytes, holder: workers.process_id(1) }, Part::Holder { heap }];
            let mut session =
                workers.open("Hazcat", |_| parts.map(AnyPart::new).into_iter().enumerate())?;
            workers.run(&session, 0, false)?;
            session.split_off(1);
            Ok(workers.run(&session, 0, false)?[0].samples[0] / 1e6)
        })?;
        let table = |id, title, figures: fn(&Vec<f64>) -> Vec<f64>| {
            let cases = cases.iter().zip(&times).map(|(&(bytes, heap), times)| {
                let heap = if heap > 0 { format!(", heap of {}", size(heap)) } else { "".into() };
                let figures = [("Hazcat", figures(times), Some(Target::AtMost(100.0)))];
                Case::new(format!("{HOLDS} × {}{heap}", size(bytes)), figures)
            });
            Table::new(id, title, "ms", cases.collect())
        };
        let tables = vec![
            table("recovery-p50", "From a subscriber's SIGKILL to the next loan, p50", Vec::clone),
            table("recovery-max", "The same, the longest of all rounds", |times| {
                vec![times.iter().copied().fold(0.0, f64::max)]
            }),
        ];
        let method = "A subscriber holds every message of a pool that is at its limit, so that \
            `loan` fails. The publisher sends it SIGKILL, and tries again until it gets a loan. \
            Each round has fresh processes. Linux frees a process's memory before it closes its \
            sockets, so a subscriber with a larger heap takes longer.";
        Ok(Report::new(None, method, tables))
    }
}

#[derive(Serialize, Deserialize)]
pub enum Part {
    /// Fills its pool in the first round. In the second it kills the process `holder`.
    Owner {
        bytes: usize,
        holder: i32,
    },
    Holder {
        heap: usize,
    },
}

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        let node = env.hazcat()?;
        Ok(match self {
            Self::Owner { bytes, holder } => {
                let builder = node.publisher(TOPIC).pool_limit(HOLDS * bytes);
                let publisher = builder.reserve(HOLDS * bytes).build()?;
                Box::new(Owner { publisher, bytes, holder, filled: false })
            }
            Self::Holder { heap } => {
                let subscriber = node.subscriber(TOPIC).build()?;
                let _heap = std::hint::black_box(vec![1; heap]);
                Box::new(Holder { subscriber, loans: Vec::new(), _heap })
            }
        })
    }
}

struct Owner {
    publisher: Publisher<[u8]>,
    bytes: usize,
    holder: i32,
    filled: bool,
}

impl Owner {
    fn can_loan(&mut self) -> Result<bool> {
        match self.publisher.loan_slice(self.bytes) {
            Err(Error::PoolFull { .. }) => Ok(false),
            loan => Ok(loan.map(|_| true)?),
        }
    }
}

impl Role for Owner {
    fn run(&mut self, _: Round) -> Result<Outcome> {
        if !std::mem::replace(&mut self.filled, true) {
            for _ in 0..HOLDS {
                let loan = self.publisher.loan_slice(self.bytes)?;
                self.publisher.publish(loan)?;
            }
            return Ok(Outcome::default());
        }
        ensure!(!self.can_loan()?, "the subscriber does not hold the whole pool");
        let start = os::now();
        kill_process(Pid::from_raw(self.holder).context("no such process")?, Signal::KILL)?;
        while !self.can_loan()? {
            std::thread::sleep(PAUSE);
        }
        Ok(Outcome::of(vec![(os::now() - start) as f64]))
    }
}

struct Holder {
    subscriber: Subscriber<[u8]>,
    loans: Vec<Loan<[u8]>>,
    _heap: Vec<u8>,
}

impl Role for Holder {
    fn run(&mut self, _: Round) -> Result<Outcome> {
        self.loans = (0..HOLDS).map(|_| self.subscriber.recv()).collect::<Result<_, _>>()?;
        Ok(Outcome::default())
    }
}
