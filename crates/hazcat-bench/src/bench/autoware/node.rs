//! One node's process. Each of its callbacks has a thread.

use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hazcat::{Loan, Publisher, Subscriber};
use serde::{Deserialize, Serialize};

use super::plan::{ESTIMATOR, PLANNER, Stage};
use crate::bench::load::Schedule;
use crate::env::Env;
use crate::executor::{BYTES, Executor, ExecutorKind, Load, WithExecutor};
use crate::os;
use crate::protocol::Outcome;
use crate::role::{Role, role};

/// The estimator's samples are the hot path's latencies, and the planner's the times of its outputs.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub prefix: String,
    pub stages: Vec<(Stage, ExecutorKind)>,
    pub load: Load,
}

type Messages<D> = Vec<Loan<[u8], D>>;
type Callback = Box<dyn FnMut(Schedule) -> Result<Vec<f64>> + Send>;

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        let open = |(stage, kind): &(Stage, ExecutorKind)| kind.open(env, (&self, stage));
        let mut callbacks = self.stages.iter().map(open).collect::<Result<Vec<_>>>()?;
        Ok(role(move |round| {
            thread::scope(|scope| {
                let threads =
                    callbacks.iter_mut().map(|run| scope.spawn(move || run(Schedule::of(round))));
                let mut samples = Vec::new();
                for thread in Vec::from_iter(threads) {
                    samples.extend(thread.join().map_err(|_| anyhow!("a callback panicked"))??);
                }
                Ok(Outcome::of(samples))
            })
        }))
    }
}

impl WithExecutor for (&Part, &Stage) {
    type Output = Callback;

    fn with(self, env: &Env, executor: impl Executor) -> Result<Callback> {
        let ((part, stage), node) = (self, env.hazcat()?);
        let topic = |index| format!("{}/stage{index}", part.prefix);
        let inputs =
            stage.inputs.iter().map(|&from| node.subscriber::<[u8]>(&topic(from)).depth(1));
        if !stage.has_output {
            let mut inputs =
                inputs.map(|it| it.info_only().build()).collect::<Result<Vec<_>, _>>()?;
            return Ok(Box::new(move |schedule| {
                while gather(&mut inputs, schedule.end)?.is_some() {}
                Ok(Vec::new())
            }));
        }
        let inputs =
            inputs.map(|it| it.domain(executor.domain()).build()).collect::<Result<_, _>>()?;
        let out = executor.publisher(env, &topic(stage.index))?;
        let mut running = Running { stage: stage.clone(), load: part.load, inputs, out, executor };
        Ok(Box::new(move |schedule| running.run(schedule)))
    }
}

/// Waits until `end` for a new message on every input, and gives the newest of each.
fn gather<D>(inputs: &mut [Subscriber<[u8], D>], end: u64) -> Result<Option<Messages<D>>> {
    let mut messages = Vec::new();
    for input in &mut *inputs {
        match input.recv_timeout(Duration::from_nanos(end.saturating_sub(os::now())))? {
            Some(message) if os::now() < end => messages.push(message),
            _ => return Ok(None),
        }
    }
    for (input, message) in inputs.iter_mut().zip(&mut messages).rev().skip(1) {
        if let Some(newer) = input.try_recv()? {
            *message = newer;
        }
    }
    Ok(Some(messages))
}

struct Running<L: Executor> {
    stage: Stage,
    load: Load,
    inputs: Vec<Subscriber<[u8], L::Domain>>,
    out: Publisher<[u8], L::Domain>,
    executor: L,
}

impl<L: Executor> Running<L> {
    fn run(&mut self, schedule: Schedule) -> Result<Vec<f64>> {
        let mut samples = Vec::new();
        if let Some(period) = self.stage.period {
            for release in schedule.releases(period) {
                os::sleep_until(release);
                let held = self.inputs.iter_mut().map(Subscriber::try_recv);
                let _held = held.collect::<Result<Vec<_>, _>>()?;
                self.work(release)?;
                if self.stage.name == PLANNER {
                    self.executor.finish()?;
                    samples.extend(
                        (release >= schedule.first).then(|| (os::now() - schedule.origin) as f64),
                    );
                }
            }
            return Ok(samples);
        }
        while let Some(messages) = gather(&mut self.inputs, schedule.end)? {
            let oldest = messages.iter().map(|it| it.header().stamp() as u64).min().unwrap_or(0);
            self.work(oldest)?;
            // As a callback that needs its result does, so that a backlog drops messages.
            self.executor.finish()?;
            if self.stage.name == ESTIMATOR && oldest >= schedule.first {
                samples.push((os::now() - oldest) as f64);
            }
        }
        Ok(samples)
    }

    fn work(&mut self, stamp: u64) -> Result<()> {
        let mut output = self.out.loan_slice(BYTES)?;
        output.header_mut().set_stamp(stamp as i64);
        if self.stage.uses_gpu() {
            self.executor.launch(self.load, &mut output)?;
        }
        Ok(self.out.publish(output)?)
    }
}
