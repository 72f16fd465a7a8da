//! Synthetic GPU work: its calibration, and the processes that do nothing else.

use std::time::Duration;

use anyhow::Result;
use hazcat::paam::admission::Chain;
use serde::{Deserialize, Serialize};

use super::calibrate;
use crate::driver::{Session, Workers};
use crate::env::Env;
use crate::executor::server::{self, Assumed, BLOCK};
use crate::executor::{BYTES, Executor, ExecutorKind, Load, WithExecutor};
use crate::os;
use crate::place::Place;
use crate::protocol::{AnyPart, Outcome, Round};
use crate::report::{Case, Target};
use crate::role::{Role, role};

pub const MILLISECOND: Duration = Duration::from_millis(1);
/// How many times a millisecond of work fills the GPU.
const WAVES: u32 = (MILLISECOND.as_nanos() / BLOCK.as_nanos()) as u32;

pub const METHOD: &str = "GPU work is a fixed amount of arithmetic that fills the GPU with thread \
    blocks of about 20 µs, calibrated alone. Each best-effort process queues 2 ms kernels without \
    a pause.";

/// When things happen in a round whose count is the milliseconds that are measured.
#[derive(Clone, Copy)]
pub struct Schedule {
    /// Every period starts now.
    pub origin: u64,
    /// Best-effort work starts once the rest has warmed up.
    pub loaded: u64,
    /// What is released from `first` until `last` is measured.
    pub first: u64,
    pub last: u64,
    /// What has not ended by now never does.
    pub end: u64,
}

impl Schedule {
    pub fn of(round: Round) -> Self {
        let length = round.count * 1_000_000;
        let (origin, margin) = (round.start + 20_000_000, length.min(500_000_000));
        let (loaded, first) = (origin + margin * 3 / 4, origin + margin);
        Self { origin, loaded, first, last: first + length, end: first + length + margin }
    }

    /// The start of each period, until the last that is measured.
    pub fn releases(&self, period: Duration) -> impl Iterator<Item = u64> + use<> {
        (self.origin..self.last).step_by(period.as_nanos() as usize)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Task {
    /// Gives the blocks and the steps that last a millisecond.
    Calibrate,
    /// Keeps the GPU full during a [`Schedule`], with so much work a millisecond.
    BestEffort(Load),
    /// Times tiny kernels, each from its launch until it is known to have ended.
    Tiny,
    /// Runs a chain's callbacks once a period during a [`Schedule`], and gives the latencies.
    Chain { period: Duration, callbacks: u32, cpu: Duration, load: Load },
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    kind: ExecutorKind,
    task: Task,
    topic: String,
}

/// The part of worker `at` in the session with this prefix.
pub fn part(prefix: &str, at: usize, kind: ExecutorKind, task: Task) -> (usize, AnyPart) {
    (at, AnyPart::new(Part { kind, task, topic: format!("{prefix}/load{at}") }))
}

/// Finds a millisecond of work with worker `at`.
pub fn millisecond(workers: &mut Workers, at: usize, place: Place) -> Result<Load> {
    let trial = workers
        .open("calibration", |it| [part(it, at, ExecutorKind::Direct(place), Task::Calibrate)])?;
    let found = workers.run(&trial, 0, false)?.remove(0).samples;
    Ok(Load { blocks: found[0] as u32, steps: found[1] as u32 })
}

/// The same, and then starts a server there.
pub fn serve(
    workers: &mut Workers,
    at: usize,
    place: Place,
    chains: (Assumed, Vec<Chain>),
) -> Result<(Load, Session)> {
    let load = millisecond(workers, at, place)?;
    let server = AnyPart::new(server::Part { place, chains: Some(chains) });
    let server = workers.open("the server", |_| [(at, server)])?;
    Ok((load, server))
}

/// What the server has counted against its chains.
pub fn discipline(
    workers: &mut Workers,
    server: &Session,
    target: Option<Target>,
) -> Result<[Case; 2]> {
    let counts = workers.run(server, 0, false)?.remove(0).samples;
    let case =
        |label, count, target| Case::new(label, [("through the server", vec![count], target)]);
    Ok([case("requests that overran", counts[0], None), case("chains demoted", counts[1], target)])
}

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        self.kind.clone().open(env, self)
    }
}

impl WithExecutor for Part {
    type Output = Box<dyn Role>;

    fn with(self, env: &Env, executor: impl Executor) -> Result<Box<dyn Role>> {
        let (width, mut publisher) = (executor.width()?, executor.publisher(env, &self.topic)?);
        let mut memory = (publisher.loan_slice(BYTES)?, publisher);
        let mut work = move |load, launches| {
            let (output, _publisher) = &mut memory;
            (0..launches).try_for_each(|_| executor.launch(load, output))?;
            executor.finish()
        };
        work(Load::TINY, 1)?;
        Ok(role(move |round| {
            let (schedule, mut samples) = (Schedule::of(round), Vec::new());
            match self.task {
                Task::Calibrate => {
                    let blocks = WAVES * width;
                    let steps = calibrate(MILLISECOND, |steps| work(Load { blocks, steps }, 1))?;
                    samples = vec![blocks.into(), steps.into()];
                }
                Task::BestEffort(load) => {
                    os::sleep_until(schedule.loaded);
                    while os::now() < schedule.end {
                        work(load.times(2), 8)?;
                    }
                }
                Task::Tiny => {
                    for left in (0..round.count + round.count.div_ceil(10)).rev() {
                        let start = os::now();
                        work(Load::TINY, 1)?;
                        samples.extend((left < round.count).then(|| (os::now() - start) as f64));
                    }
                }
                Task::Chain { period, callbacks, cpu, load } => {
                    let mut free = 0;
                    for release in schedule.releases(period) {
                        if release < free {
                            continue;
                        }
                        os::sleep_until(release - MILLISECOND.as_nanos() as u64);
                        while os::now() < release {}
                        for _ in 0..callbacks {
                            let done = os::thread_cpu() + cpu.as_nanos() as u64;
                            while os::thread_cpu() < done {}
                            work(load, 1)?;
                        }
                        free = os::now();
                        samples.extend((free > schedule.first).then_some((free - release) as f64));
                    }
                }
            }
            Ok(Outcome::of(samples))
        }))
    }
}
