//! Whether subscribers that join, stop and die can hold up a real-time publisher.
//!
//! The [`publisher`] and one steady [`subscriber`] run in every round. In every other turn the
//! driver also starts, stops and kills [`visitors`].

mod publisher;
mod subscriber;
mod visitors;

use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};

pub use self::publisher::Part as PublisherPart;
use self::publisher::{BUSY, PRIORITY, REST};
pub use self::subscriber::Part as SubscriberPart;
use self::visitors::{Counts, Visitors};
use super::{Cpus, up_to};
use crate::driver::{Workers, alternate};
use crate::os;
use crate::protocol::AnyPart;
use crate::report::{Case, Report, Table, Target, size};
use crate::stats::quantile;

/// With fewer samples, fewer than ten lie beyond the p99.99, and no target applies.
const ENOUGH: u64 = 100_000;
const SIDES: [(&str, bool); 2] = [("with visitors", true), ("without", false)];

#[derive(clap::Args)]
pub struct Args {
    /// Turns with visitors, and as many without
    #[arg(long, default_value_t = 20, value_parser = up_to::<u64>(1000))]
    rounds: u64,
    /// Messages in a turn
    #[arg(long, default_value_t = 10_000, value_parser = up_to::<u64>(100_000))]
    count: u64,
    /// Messages a second
    #[arg(long, default_value_t = 10_000, value_parser = up_to::<u64>(20_000))]
    rate: u64,
    /// The most visitors at a time
    #[arg(long, default_value_t = 2, value_parser = up_to::<usize>(16))]
    visitors: usize,
    #[command(flatten)]
    cpus: Cpus,
}

/// One side's turn.
struct Turn {
    /// The nanoseconds of each `loan`, and of each `publish`.
    times: [Vec<f64>; 2],
    counts: Counts,
    /// Messages that the steady subscriber missed.
    missed: f64,
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let cpus = self.cpus.pick()?;
        let trial = thread::spawn(|| os::make_real_time(PRIORITY)).join();
        trial.map_err(|_| anyhow!("the trial of SCHED_FIFO panicked"))??;

        let period = Duration::from_nanos(1_000_000_000 / self.rate);
        let timeout = timeout + 2 * period * self.count as u32;
        let mut workers = Workers::start(["publisher", "subscriber"], timeout)?;
        let session = workers.open("Hazcat", |_| {
            [
                (0, AnyPart::new(PublisherPart { cpu: cpus[0], period })),
                (1, AnyPart::new(SubscriberPart::Steady { cpu: cpus[1] })),
            ]
        })?;
        let directory = workers.directory().to_owned();
        let visitors = Visitors { directory, cpu: cpus[1], timeout };
        // The first turn only warms up.
        workers.run(&session, self.count.min(1000), false)?;
        let turns = alternate(&SIDES, self.rounds, |&(_, visited)| {
            let at_once = if visited { self.visitors } else { 0 };
            let (mut outcomes, counts) =
                visitors.during(at_once, || workers.run(&session, self.count, false))?;
            let mut loans = outcomes.remove(0).samples;
            let publishes = loans.split_off(self.count as usize);
            Ok(Turn { times: [loans, publishes], counts, missed: outcomes[0].samples[0] })
        })?;

        let tables = vec![
            Table::new(
                "real-time-loan",
                "A real-time publisher's loan",
                "µs",
                self.times(&turns, 0),
            ),
            Table::new(
                "real-time-publish",
                "A real-time publisher's publish",
                "µs",
                self.times(&turns, 1),
            ),
            Table::new("real-time-counts", "What happened in all rounds", "count", counts(&turns)),
        ];
        Ok(Report::new(None, self.method(), tables))
    }

    fn samples(&self) -> u64 {
        self.rounds * self.count
    }

    /// The percentiles of one of the two calls, over the samples of all rounds.
    fn times(&self, turns: &[Vec<Turn>], call: usize) -> Vec<Case> {
        let pooled =
            |turns: &Vec<Turn>| turns.iter().flat_map(|turn| &turn.times[call]).copied().collect();
        let sides: Vec<Vec<f64>> = turns.iter().map(pooled).collect();
        let case = |label, q, target| {
            let figures = SIDES.iter().zip(&sides).zip([None, target]);
            Case::new(
                label,
                figures.map(|((side, times), target)| {
                    (side.0, vec![quantile(times, q) / 1e3], target)
                }),
            )
        };
        let target = (self.samples() >= ENOUGH).then_some(Target::AtMost(2.0));
        vec![
            case("p50", 0.5, None),
            case("p99", 0.99, None),
            case("p99.99", 0.9999, target),
            case("maximum", 1.0, None),
        ]
    }

    fn method(&self) -> String {
        let (Self { rate, visitors, .. }, samples) = (self, self.samples());
        let bytes = size(publisher::BYTES);
        let few = if samples < ENOUGH { ", which are too few for the target" } else { "" };
        format!(
            "A SCHED_FIFO thread publishes {rate} Images of {bytes} a second, each with a stamp \
            and a frame id and 64 bytes written, from a reserved and warm pool. Its whole process \
            is on one core, where a SCHED_FIFO thread of lower priority spins for {BUSY:?} and \
            rests for {REST:?} in turn, and so preempts Hazcat's own threads. On another core, one \
            subscriber sleeps in `recv` and checks each message. In every other turn, up to \
            {visitors} visitors at a time run there too. Each is a new process that subscribes, \
            sleeps and reads, gets SIGSTOP, in half of the cases SIGCONT, and then SIGKILL, at \
            random times. A join counts once the visitor has read a message, and a stop or a kill \
            once the kernel reports it, if the turn is still running. Setting the frame id counts \
            as part of `loan`. Here a figure is not taken round by round, but over all {samples} \
            samples of its side{few}."
        )
    }
}

fn counts(turns: &[Vec<Turn>]) -> Vec<Case> {
    let case = |label, count: fn(&Turn) -> f64| {
        let sum = |turns: &Vec<Turn>| vec![turns.iter().map(count).sum()];
        Case::new(label, SIDES.iter().zip(turns).map(|(side, turns)| (side.0, sum(turns), None)))
    };
    vec![
        case("joins", |turn| turn.counts.joins.into()),
        case("stops", |turn| turn.counts.stops.into()),
        case("kills", |turn| turn.counts.kills.into()),
        case("messages that the steady subscriber missed", |turn| turn.missed),
    ]
}
