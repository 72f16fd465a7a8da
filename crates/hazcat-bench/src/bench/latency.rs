//! One-way latency on the host, as half of a round trip between two pinned processes.

use std::time::Duration;

use anyhow::Result;

use super::released::{self, Released};
use super::{Cpus, up_to};
use crate::driver::{Session, Workers};
use crate::host::{self, SIZES, Task};
use crate::protocol::AnyPart;
use crate::report::{Case, Chart, Report, Table, Target, size};
use crate::stats::{median, p99};
use crate::transport::{Contender, Form, Topic, Wait};

const ALL_PEERS: &[Contender] = &[Contender::Iceoryx, Contender::Socket, Contender::Bare];

const METHOD: &str = "Two pinned processes send one message back and forth, and a sample is half \
    of a round trip. Each way has a loan, a write, a publish, a take, a check and a release. Each \
    round has fresh endpoints.";

/// One case of a benchmark: a message size, and a CPU for each side.
struct Setting {
    label: String,
    bytes: usize,
    cpus: [usize; 2],
    /// For Hazcat's time over iceoryx2's.
    target: Option<Target>,
}

/// Cases that take turns in the same rounds.
struct PingPong {
    settings: Vec<Setting>,
    contenders: Vec<Contender>,
    form: Form,
    /// Whether the timed messages have every byte written and checked.
    whole: bool,
    wait: Wait,
    loan_ahead: bool,
}

/// For each contender in each setting, the p50 and the p99 of each round, in nanoseconds.
type Results = Vec<Vec<[f64; 2]>>;

impl PingPong {
    fn open(
        &self,
        workers: &mut Workers,
        setting: &Setting,
        contender: Contender,
    ) -> Result<Session> {
        let (&Self { form, wait, loan_ahead, .. }, &Setting { bytes, cpus, .. }) = (self, setting);
        // The floor has no pool, so a loan that is taken ahead needs a slot of its own.
        let depth = 1 + usize::from(loan_ahead && contender == Contender::Bare);
        workers.open_as(contender, |prefix| {
            let topic =
                |name| Topic { depth, ..Topic::new(format!("{prefix}_{name}"), bytes, wait) };
            let part = |task, cpu| {
                AnyPart::new(host::Part { contender, form, task, topic: topic("ping"), cpu })
            };
            [
                (0, part(Task::Ping { replies: topic("echo"), loan_ahead }, cpus[0])),
                (1, part(Task::Echo { replies: topic("echo"), loan_ahead }, cpus[1])),
            ]
        })
    }

    /// The round trips of one turn. Whoever touches every byte makes fewer, to keep turns short.
    fn trips(&self, contender: Contender, bytes: usize, asked: u64) -> u64 {
        let scaled = |budget: u64| (asked * budget / (bytes as u64 + 16_384)).max(asked.min(4));
        match contender {
            Contender::Socket => scaled(2048),
            _ if self.whole => scaled(16_384),
            _ => asked,
        }
    }

    fn measure(&self, workers: &mut Workers, rounds: u64, trips: u64) -> Result<Results> {
        let mut first_round = true;
        let open = |workers: &mut Workers| {
            let mut sessions = Vec::new();
            for setting in &self.settings {
                for &contender in &self.contenders {
                    let session = self.open(workers, setting, contender)?;
                    if first_round {
                        workers.run(&session, 2, true)?;
                    }
                    sessions.push((session, self.trips(contender, setting.bytes, trips)));
                }
            }
            first_round = false;
            Ok(sessions)
        };
        workers.alternate_afresh(rounds, open, |workers, (session, trips)| {
            let samples = &workers.run(session, *trips, self.whole)?[0].samples;
            Ok([median(samples), p99(samples)])
        })
    }

    /// A case for each setting, from what `figure` picks out of a round.
    fn cases(
        &self,
        results: &Results,
        targeted: bool,
        figure: impl Fn(&[f64; 2]) -> f64,
    ) -> Vec<Case> {
        let case = |(setting, results): (&Setting, &[Vec<_>])| {
            let figures = self.contenders.iter().zip(results).map(|(&contender, rounds)| {
                let target = released::target(contender, setting.target.filter(|_| targeted));
                (contender.name(), rounds.iter().map(&figure).collect(), target)
            });
            Case::new(&setting.label, figures)
        };
        self.settings.iter().zip(results.chunks(self.contenders.len())).map(case).collect()
    }
}

/// A set of rows of `polling`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Rows {
    /// An Image with a stamp and a frame id
    Image,
    /// The same image as Untyped
    Untyped,
    /// A slice of bytes
    Slice,
    /// An array of bytes, beside a socket and the floor too
    Array,
    /// An Image of which every byte is written and read
    Whole,
}

impl Rows {
    /// What the ids of its tables start with, and what their titles say of the messages.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Image => ("polling", "an Image with a frame id, 64 bytes written"),
            Self::Untyped => ("polling-untyped", "that image as Untyped, 64 bytes written"),
            Self::Slice => ("polling-slice", "a plain slice, 64 bytes written"),
            Self::Array => ("polling-array", "a plain array, 64 bytes written"),
            Self::Whole => ("polling-whole", "an Image, every byte written and read"),
        }
    }
}

#[derive(clap::Args)]
pub struct Polling {
    /// Turns for each contender
    #[arg(long, default_value_t = 31, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Round trips in a turn
    #[arg(long, default_value_t = 10_000, value_parser = up_to::<u64>(10_000_000))]
    count: u64,
    /// The sets of rows to measure
    #[arg(long, value_delimiter = ',', default_value = "image,untyped,slice,array,whole")]
    rows: Vec<Rows>,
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
        let cpus = self.cpus.pick()?;
        let mut workers = self.released.start(["ping", "echo"], timeout)?;
        let mut tables = Vec::new();
        for &rows in &self.rows {
            let plan = self.plan(rows, cpus);
            let results = plan.measure(&mut workers, self.rounds, self.count)?;
            let (id, what) = rows.names();
            for (column, name) in ["p50", "p99"].into_iter().enumerate() {
                let cases = plan.cases(&results, true, |round| round[column]);
                let title = format!("Polling {what}, {name}");
                tables.push(
                    Table::new(&format!("{id}-{name}"), &title, "ns", cases).drawn_as(Chart::Lines),
                );
            }
            if rows == Rows::Image {
                let hazcat =
                    plan.settings.iter().zip(results.iter().step_by(plan.contenders.len()));
                let by_size = hazcat.map(|(setting, rounds)| {
                    (setting.label.as_str(), rounds.iter().map(|round| round[0]).collect(), None)
                });
                let title = "Hazcat's polling latency by the size of an Image, p50";
                tables.push(Table::new("polling-sizes", title, "ns", vec![Case::new("", by_size)]));
            }
        }
        let ahead = if self.loan_ahead { " Loans are taken before the wait." } else { "" };
        let method = format!(
            "{METHOD}{ahead} Only the first 64 bytes of a body are written and checked, whatever \
            its size, except in the tables that say \"every byte\" and once before the timing. An \
            image has a stamp, a frame id of 26 bytes, a width, a height, a step, an encoding and \
            a byte order, which are written and checked for each message. iceoryx2 has them in a \
            user header of 72 bytes, and always has a typed payload. Untyped copies and compares \
            the image's info in its encoded form. Contenders that touch every byte, as the socket \
            always does, make fewer trips a round: for the largest sizes so few that the p99 is \
            about the maximum."
        );
        Ok(Report::new(None, self.released.describe(&method), tables))
    }

    fn plan(&self, rows: Rows, cpus: [usize; 2]) -> PingPong {
        let (iceoryx, half) = (&[Contender::Iceoryx][..], Some(Target::AtMost(0.5)));
        let (form, sizes, peers, target) = match rows {
            Rows::Image => (Form::Image, &SIZES[..], iceoryx, half),
            Rows::Untyped => (Form::Untyped, &SIZES[..], iceoryx, None),
            Rows::Slice => (Form::Slice, &SIZES[..], iceoryx, None),
            Rows::Array => (Form::Array, &SIZES[..], ALL_PEERS, half),
            Rows::Whole => (Form::Image, &[64 << 10, 1 << 20][..], iceoryx, None),
        };
        let setting = |&bytes| Setting { label: size(bytes), bytes, cpus, target };
        PingPong {
            settings: sizes.iter().map(setting).collect(),
            contenders: self.released.contenders(peers),
            form,
            whole: rows == Rows::Whole,
            wait: Wait::Spin,
            loan_ahead: self.loan_ahead,
        }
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
        let setting = |label: &str, cpus, limit| Setting {
            label: label.into(),
            bytes: SIZES[0],
            cpus,
            target: Some(Target::AtMost(limit)),
        };
        let plan = PingPong {
            settings: vec![setting("two cores", [a, b], 1.0), setting("one core", [a, a], 0.5)],
            contenders: self.released.contenders(ALL_PEERS),
            form: Form::Array,
            whole: false,
            wait: Wait::Sleep,
            loan_ahead: false,
        };
        let mut workers = self.released.start(["ping", "echo"], timeout)?;
        let results = plan.measure(&mut workers, self.rounds, self.count)?;
        let table = |id, title, column: usize| {
            Table::new(
                id,
                title,
                "µs",
                plan.cases(&results, column == 0, |round| round[column] / 1e3),
            )
        };
        let tables = vec![
            table("sleeping-p50", "Sleeping latency, 64 B, p50", 0),
            table("sleeping-p99", "Sleeping latency, 64 B, p99", 1),
        ];
        let method = format!(
            "{METHOD} A message is a plain array of 64 bytes, all written and checked. No receiver \
            spins before it sleeps."
        );
        Ok(Report::new(None, self.released.describe(&method), tables))
    }
}
