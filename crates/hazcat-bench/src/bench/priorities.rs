//! Whether some order of SCHED_FIFO priorities makes a device's message late, on one core.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use hazcat::domain::{Fence, HostPages, PoolSpec, Reservation, Segment, Transfer};
use hazcat::sim::Sim;
use hazcat::{Domain, DomainId};
use serde::{Deserialize, Serialize};

use super::released::Released;
use super::up_to;
use crate::driver::alternate;
use crate::env::Env;
use crate::os;
use crate::protocol::{AnyPart, Outcome};
use crate::report::{Case, Report, Table, Target};
use crate::role::{PATIENCE, Role, role};
use crate::stats::{median, p99};
use crate::transport::Contender;

/// In nanoseconds: the device's work on a message, the time between two, and what counts as late.
const WORK: u64 = 200_000;
const PERIOD: u64 = 4_000_000;
const LATE: f64 = 1e6;

/// The priorities of the publisher and the subscriber.
const ORDERS: [(&str, [Option<i32>; 2]); 4] = [
    ("no SCHED_FIFO", [None, None]),
    ("publisher above", [Some(20), Some(10)]),
    ("equal", [Some(10), Some(10)]),
    ("subscriber above", [Some(10), Some(20)]),
];

#[derive(clap::Args)]
pub struct Args {
    /// Turns for each order
    #[arg(long, default_value_t = 5, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Messages in a turn
    #[arg(long, default_value_t = 100, value_parser = up_to::<u64>(1_000_000))]
    count: u64,
    #[command(flatten)]
    released: Released,
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let core = *os::allowed_cpus()?.last().context("no CPU is allowed")?;
        let names =
            ORDERS.map(|(order, _)| ["publisher", "subscriber"].map(|it| format!("{it}, {order}")));
        let mut workers = self.released.start(names.concat(), timeout)?;
        let (libraries, mut sessions) = (self.released.contenders(&[]), Vec::new());
        for (order, (_, priorities)) in ORDERS.into_iter().enumerate() {
            for &library in &libraries {
                sessions.push(workers.open_as(library, |topic| {
                    [0, 1].map(|end| {
                        let part = Part {
                            topic: topic.into(),
                            publishes: end == 0,
                            priority: priorities[end],
                            core,
                        };
                        (2 * order + end, AnyPart::new(part))
                    })
                })?);
            }
        }
        let results = alternate(&sessions, self.rounds, |session| {
            let delays = &workers.run(session, self.count, false)?[1].samples;
            let late = delays.iter().filter(|&&delay| delay > LATE).count();
            Ok([median(delays) / 1e3, p99(delays) / 1e3, late as f64])
        })?;
        let table = |at: usize, id, title, unit| {
            let cases = ORDERS.iter().zip(results.chunks(libraries.len())).map(
                |((order, priorities), results)| {
                    let figures = libraries.iter().zip(results).map(|(&library, rounds)| {
                        let is_judged =
                            at == 2 && library == Contender::Hazcat && priorities[0].is_some();
                        (
                            library.name(),
                            rounds.iter().map(|it| it[at]).collect(),
                            is_judged.then_some(Target::Never),
                        )
                    });
                    Case::new(*order, figures)
                },
            );
            Table::new(id, title, unit, cases.collect())
        };
        let tables = vec![
            table(0, "priorities-p50", "From the end of the work to the subscriber, p50", "µs"),
            table(1, "priorities-p99", "From the end of the work to the subscriber, p99", "µs"),
            table(2, "priorities-counts", "Messages that are over 1 ms late", "in a turn"),
        ];
        let method = "A publisher and a sleeping subscriber share one core, and every thread of each \
            has its priority. Their device is simulated so that, like a GPU, it needs no core and has \
            to be polled. It works for 200 µs on a message, every 4 ms.";
        Ok(Report::new(None, self.released.describe(method), tables))
    }
}

/// Either end. The subscriber's round gives each message's delay.
#[derive(Serialize, Deserialize)]
pub struct Part {
    topic: String,
    publishes: bool,
    priority: Option<i32>,
    core: usize,
}

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        // Before any other thread starts, so that all of them inherit this.
        os::confine_process(&[self.core])?;
        self.priority.map(os::make_real_time).transpose()?;
        let (node, device) = (env.hazcat()?, Timed { memory: Sim::new(0)?, end: <_>::default() });
        if self.publishes {
            let mut output = node.publisher::<u64>(&self.topic).domain(&device).build()?;
            return Ok(role(move |round| {
                for turn in 1..=round.count {
                    os::sleep_until(round.start + turn * PERIOD);
                    let (mut message, end) = (output.loan()?, os::now() + WORK);
                    device.end.store(end, Relaxed);
                    message.header_mut().set_stamp(end as i64);
                    output.publish(message)?;
                }
                Ok(Outcome::default())
            }));
        }
        let input = node.subscriber::<u64>(&self.topic).domain(&device);
        let mut input = input.depth(1000).build()?;
        Ok(role(move |round| {
            let delays = (0..round.count).map(|_| {
                let message = input.recv_timeout(PATIENCE)?.context("a message was lost")?;
                Ok((os::now() - message.header().stamp() as u64) as f64)
            });
            Ok(Outcome::of(delays.collect::<Result<_>>()?))
        }))
    }
}

/// The simulated device's memory, with work that only takes time.
#[derive(Clone)]
struct Timed {
    memory: Sim,
    /// When its work ends. Relaxed: the thread that sets it makes the fences.
    end: Arc<AtomicU64>,
}

struct Until(u64);

impl Fence for Until {
    fn poll(&mut self) -> hazcat::Result<bool> {
        Ok(os::now() >= self.0)
    }
}

// SAFETY: memory and copies are those of `Sim`, and its own work touches no memory.
unsafe impl Domain for Timed {
    fn id(&self) -> DomainId {
        self.memory.id()
    }

    fn granularity(&self) -> usize {
        self.memory.granularity()
    }

    fn reserve(&self, pool: PoolSpec) -> hazcat::Result<Box<dyn Reservation>> {
        self.memory.reserve(pool)
    }

    unsafe fn register(&self, pages: HostPages<'_>) -> hazcat::Result<Box<dyn Segment>> {
        // SAFETY: the caller promises the same.
        unsafe { self.memory.register(pages) }
    }

    unsafe fn copy(&self, transfer: Transfer) -> hazcat::Result<Box<dyn Fence>> {
        // SAFETY: the caller promises the same.
        unsafe { self.memory.copy(transfer) }
    }

    fn fence(&self) -> Box<dyn Fence> {
        Box::new(Until(self.end.load(Relaxed)))
    }
}
