//! A case study in the shape of PAAM's first: six critical chains beside best-effort work.

use std::time::Duration;

use anyhow::{Result, ensure};
use hazcat::paam::admission::{Callback, Chain};

use super::load::{self, MILLISECOND, Task};
use super::{Device, up_to};
use crate::driver::Workers;
use crate::executor::ExecutorKind;
use crate::executor::server::Assumed;
use crate::protocol::Command;
use crate::report::{Case, Report, Table, Target};
use crate::stats::{median, quantile};

/// In milliseconds, the most urgent first. Their workers have the same indices.
const PERIODS: [u32; 6] = [20, 40, 50, 80, 100, 200];
const BEST_EFFORT: [usize; 2] = [6, 7];
const SERVER: usize = 8;
const CALLBACKS: u32 = 3;
const CPU: Duration = Duration::from_micros(500);

#[derive(clap::Args)]
pub struct Args {
    /// How long the run through the server lasts. The direct one lasts half as long
    #[arg(long, default_value_t = 4800, value_parser = up_to::<u64>(3_600_000))]
    millis: u64,
    #[command(flatten)]
    assumed: Assumed,
    #[command(flatten)]
    device: Device,
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        ensure!(self.millis >= 400, "--millis must be at least 400, for two of the longest period");
        let (place, gpu) = self.device.pick()?;
        let chains = PERIODS.map(|period| {
            let callbacks = vec![Callback::new(CPU, [MILLISECOND]); CALLBACKS as usize];
            let name = format!("{period} ms");
            let mut chain = Chain::new(name, -i64::from(period), period * MILLISECOND, callbacks);
            chain.spins = true;
            chain
        });
        let bounds = self.assumed.system(chains.clone()).bounds()?;
        let names = chains.iter().map(|chain| &*chain.name);
        let mut workers =
            Workers::start(names.chain(["best effort", "best effort", "server"]), timeout)?;
        let (load, server) =
            load::serve(&mut workers, SERVER, place, (self.assumed, chains.to_vec()))?;
        let run = |workers: &mut Workers,
                   label,
                   millis,
                   kind: &dyn Fn(Option<String>) -> ExecutorKind| {
            let session = workers.open(label, |prefix| {
                let critical = chains.iter().enumerate().map(|(at, Chain { name, period, .. })| {
                    let task =
                        Task::Chain { period: *period, callbacks: CALLBACKS, cpu: CPU, load };
                    load::part(prefix, at, kind(Some(name.clone())), task)
                });
                let rest = BEST_EFFORT
                    .map(|at| load::part(prefix, at, kind(None), Task::BestEffort(load)));
                critical.chain(rest).collect::<Vec<_>>()
            })?;
            let outcomes = workers.run(&session, millis, false)?;
            let ran = outcomes[..chains.len()].iter().all(|outcome| !outcome.samples.is_empty());
            ensure!(ran, "a chain never ran {label}; raise --millis");
            Ok(outcomes)
        };
        let kind = |chain: Option<String>| ExecutorKind::Served { spins: chain.is_some(), chain };
        let served = run(&mut workers, "through the server", self.millis, &kind)?;
        let counts =
            load::discipline(&mut workers, &server, self.device.target(Some(Target::Never)))?;
        workers.ask_all(|| Command::CloseAll)?;
        let direct = run(&mut workers, "with direct CUDA", self.millis / 2, &|_| {
            ExecutorKind::Direct(place)
        })?;

        let (mut worst, mut typical) = (Vec::new(), Vec::new());
        for ((bound, served), direct) in bounds.iter().zip(&served).zip(&direct) {
            let figures = |statistic: fn(&[f64]) -> f64| {
                [("through the server", served), ("direct CUDA", direct)]
                    .map(|(name, it)| (name, vec![statistic(&it.samples) / 1e6], None))
            };
            let [ours, theirs] = figures(|samples| quantile(samples, 1.0));
            let target = self.device.target(Some(Target::AtMost(1.0)));
            let limit = ("its bound", vec![bound.bound.as_secs_f64() * 1e3], target);
            worst.push(Case::new(&bound.name, [ours, limit, theirs]));
            typical.push(Case::new(&bound.name, figures(median)));
        }
        let tables = vec![
            Table::new("chains-worst", "Each chain's worst latency, by its period", "ms", worst),
            Table::new("chains-p50", "Each chain's latency, p50", "ms", typical),
            Table::new("chains-counts", "What the server counted", "count", counts.into()),
        ];
        let method = format!(
            "Six chains, a process each, have three callbacks of 0.5 ms of CPU and 1 ms of GPU \
            work, and spin while they wait for the GPU. A shorter period is more urgent, and all \
            start together. Latency runs from when a release is due; one that falls due while the \
            last still runs is skipped. There is one round of {} ms through the server, and one of \
            half that with a context for each process, both beside two best-effort processes. {} {}",
            self.millis,
            load::METHOD,
            self.assumed.describe()
        );
        Ok(Report::new(gpu, method, tables))
    }
}
