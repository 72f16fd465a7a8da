//! One-way latency on the host, as half of a round trip between two pinned processes.

use std::time::Duration;

use anyhow::Result;

use super::released::{self, Released};
use super::{Cpus, up_to};
use crate::driver::Workers;
use crate::host::{self, SIZES, Task};
use crate::protocol::AnyPart;
use crate::report::{Case, Chart, Report, Table, Target, size};
use crate::stats::{median, p99};
use crate::transport::{Contender, Topic, Wait};

const PEERS: [Contender; 3] = [Contender::Iceoryx, Contender::Socket, Contender::Bare];

const METHOD: &str = "Two pinned processes send one message back and forth, and a sample is half \
    of a round trip. Each way has a loan, a write of 64 bytes, a publish, a take, a check of those \
    bytes and a release. Every byte is written and checked once before the timing. Each round has \
    fresh endpoints.";

/// One case of a benchmark: a message size, and a CPU for each side.
struct Setting {
    label: String,
    bytes: usize,
    cpus: [usize; 2],
    /// For Hazcat's median over iceoryx2's.
    target: Target,
}

/// The p50 and the p99, in nanoseconds, of each round of each contender in each setting.
fn measure(
    released: &Released,
    settings: &[Setting],
    (wait, loan_ahead): (Wait, bool),
    (rounds, trips): (u64, u64),
    timeout: Duration,
) -> Result<Vec<Vec<[f64; 2]>>> {
    let mut first_round = true;
    let open = |workers: &mut Workers| {
        let mut sessions = Vec::new();
        for &Setting { bytes, cpus, .. } in settings {
            for contender in released.contenders(&PEERS) {
                // The floor has no pool, so a loan that is taken ahead needs a slot of its own.
                let depth = 1 + usize::from(loan_ahead && contender == Contender::Bare);
                let session = workers.open_as(contender, |prefix| {
                    let topic = |name| Topic {
                        depth,
                        ..Topic::new(format!("{prefix}_{name}"), bytes, wait)
                    };
                    let part = |task, cpu| {
                        AnyPart::new(host::Part { contender, task, topic: topic("ping"), cpu })
                    };
                    [
                        (0, part(Task::Ping { replies: topic("echo"), loan_ahead }, cpus[0])),
                        (1, part(Task::Echo { replies: topic("echo"), loan_ahead }, cpus[1])),
                    ]
                })?;
                if first_round {
                    workers.run(&session, 2, true)?;
                }
                // A socket copies, so it makes fewer trips to keep its turns short.
                let fewer = (trips * 2048 / (bytes as u64 + 16_384)).max(trips.min(4));
                sessions
                    .push((session, if contender == Contender::Socket { fewer } else { trips }));
            }
        }
        first_round = false;
        Ok(sessions)
    };
    released.start(["ping", "echo"], timeout)?.alternate_afresh(
        rounds,
        open,
        |workers, (session, trips)| {
            let samples = &workers.run(session, *trips, false)?[0].samples;
            Ok([median(samples), p99(samples)])
        },
    )
}

/// A case for each setting, from what `figure` picks out of a round.
fn cases(
    released: &Released,
    settings: &[Setting],
    results: &[Vec<[f64; 2]>],
    targeted: bool,
    figure: impl Fn(&[f64; 2]) -> f64,
) -> Vec<Case> {
    let all = released.contenders(&PEERS);
    let case = |(setting, results): (&Setting, &[Vec<_>])| {
        let contenders = all.iter().zip(results).map(|(&contender, rounds)| {
            let target = released::target(contender, targeted.then_some(setting.target));
            (contender.name(), rounds.iter().map(&figure).collect(), target)
        });
        Case::new(&setting.label, contenders)
    };
    settings.iter().zip(results.chunks(all.len())).map(case).collect()
}

#[derive(clap::Args)]
pub struct Polling {
    /// Turns for each contender
    #[arg(long, default_value_t = 31, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Round trips in a turn
    #[arg(long, default_value_t = 10_000, value_parser = up_to::<u64>(10_000_000))]
    count: u64,
    /// Take each loan before waiting for the other side, as iceoryx2's own benchmark does
    #[arg(long)]
    loan_ahead: bool,
    #[command(flatten)]
    cpus: Cpus,
    #[command(flatten)]
    released: Released,
}

impl Polling {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let (cpus, target) = (self.cpus.pick()?, Target::AtMost(0.5));
        let settings = SIZES.map(|bytes| Setting { label: size(bytes), bytes, cpus, target });
        let results = measure(
            &self.released,
            &settings,
            (Wait::Spin, self.loan_ahead),
            (self.rounds, self.count),
            timeout,
        )?;
        let table = |id, title, column: usize| {
            let cases = cases(&self.released, &settings, &results, true, |round| round[column]);
            Table::new(id, title, "ns", cases).drawn_as(Chart::Lines)
        };
        let hazcat =
            settings.iter().zip(results.iter().step_by(self.released.contenders(&PEERS).len()));
        let by_size = hazcat.map(|(setting, rounds)| {
            (setting.label.as_str(), rounds.iter().map(|round| round[0]).collect(), None)
        });
        let flat = vec![Case::new("", by_size)];
        let tables = vec![
            table("polling-p50", "Polling latency, p50", 0),
            table("polling-p99", "Polling latency, p99", 1),
            Table::new("polling-sizes", "Hazcat's polling latency by size, p50", "ns", flat),
        ];
        let ahead = if self.loan_ahead { " Loans are taken before the wait." } else { "" };
        let method = format!(
            "{METHOD}{ahead} The socket copies every byte, and makes fewer trips a round: for the \
            largest sizes so few that its p99 is about its maximum."
        );
        Ok(Report::new(None, self.released.describe(&method), tables))
    }
}

#[derive(clap::Args)]
pub struct Sleeping {
    /// Turns for each contender
    #[arg(long, default_value_t = 31, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Round trips in a turn
    #[arg(long, default_value_t = 1000, value_parser = up_to::<u64>(10_000_000))]
    count: u64,
    #[command(flatten)]
    cpus: Cpus,
    #[command(flatten)]
    released: Released,
}

impl Sleeping {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let [a, b] = self.cpus.pick()?;
        let settings =
            [("two cores", [a, b], 1.0), ("one core", [a, a], 0.5)].map(|(label, cpus, limit)| {
                Setting {
                    label: label.into(),
                    bytes: SIZES[0],
                    cpus,
                    target: Target::AtMost(limit),
                }
            });
        let results = measure(
            &self.released,
            &settings,
            (Wait::Sleep, false),
            (self.rounds, self.count),
            timeout,
        )?;
        let table = |id, title, column: usize| {
            Table::new(
                id,
                title,
                "µs",
                cases(&self.released, &settings, &results, column == 0, |round| {
                    round[column] / 1e3
                }),
            )
        };
        let tables = vec![
            table("sleeping-p50", "Sleeping latency, 64 B, p50", 0),
            table("sleeping-p99", "Sleeping latency, 64 B, p99", 1),
        ];
        Ok(Report::new(
            None,
            self.released.describe(&format!("{METHOD} No receiver spins before it sleeps.")),
            tables,
        ))
    }
}
