//! A hand-off of device memory on a few cores that other work keeps busy.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{hint, thread};

use anyhow::Result;

use super::released::Released;
use super::{CheckedGraph, Device, up_to};
use crate::driver::alternate;
use crate::flow::Route;
use crate::flow::graph::{Graph, Work};
use crate::os;
use crate::place::Place;
use crate::report::{Case, Report, Table, Target};
use crate::stats::{median, p99};
use crate::transport::Wait;

/// Long enough for every node to fall asleep between two hand-offs.
const PERIOD: Duration = Duration::from_millis(2);

#[derive(clap::Args)]
pub struct Args {
    /// Turns for each contender
    #[arg(long, default_value_t = 7, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Hand-offs in a turn
    #[arg(long, default_value_t = 100, value_parser = up_to::<u64>(1_000_000))]
    count: u64,
    /// The most cores to use
    #[arg(long, default_value_t = 4, value_parser = up_to::<usize>(4096))]
    cores: usize,
    #[command(flatten)]
    released: Released,
    #[command(flatten)]
    device: Device,
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let (place, gpu) = self.device.pick()?;
        let mut cores = os::allowed_cpus()?;
        cores.truncate(self.cores);
        os::confine_process(&cores)?;
        let mut workers = self.released.start(["producer", "consumer"], timeout)?;
        let checked =
            CheckedGraph::new(&mut workers, Graph::chain(1024, &[(place, Work::Mix); 2]), 0)?;
        let mut sessions = Vec::new();
        for contender in self.released.contenders(&[]) {
            let checked = checked.for_contender(&workers, contender);
            let session = checked.open_warm(&mut workers, Route::Hazcat, Wait::Sleep, PERIOD)?;
            sessions.push((contender.name(), session));
        }
        let on_host = CheckedGraph::new(&mut workers, checked.graph.all_on(Place::Cpu), 0)?;
        let session = on_host.open_warm(&mut workers, Route::Hazcat, Wait::Sleep, PERIOD)?;
        sessions.push(("Hazcat on the host", session));

        // For each contender and round: p50 and p99 when idle, and then when busy.
        let results = alternate(&sessions, self.rounds, |(_, session)| {
            let mut turn = || {
                let samples = &checked.run(&mut workers, session, self.count)?[0].samples;
                Ok([median(samples) / 1e3, p99(samples) / 1e3])
            };
            Ok([turn()?, while_busy(&cores, turn)?])
        })?;
        let table = |id, title, at: usize| {
            let column = |entry: usize, load: usize| {
                results[entry].iter().map(|round| round[load][at]).collect::<Vec<f64>>()
            };
            let figures = |load| {
                sessions
                    .iter()
                    .enumerate()
                    .map(move |(entry, it)| (it.0, column(entry, load), None))
            };
            let allowed = column(0, 0).into_iter().zip(column(sessions.len() - 1, 1));
            let allowed = allowed.map(|(idle, host)| 1.5 * idle + host).collect();
            let target = self.device.target((at == 0).then_some(Target::AtMost(1.0)));
            let busy = figures(1).chain([("1.5 × idle + the host's", allowed, target)]);
            Table::new(
                id,
                title,
                "µs",
                vec![Case::new("idle", figures(0)), Case::new("busy", busy)],
            )
        };
        let tables =
            vec![table("busy-p50", "A hand-off, p50", 0), table("busy-p99", "A hand-off, p99", 1)];
        let method = format!(
            "All processes are confined to {} cores. When those are busy, each has a thread of \
            another process that never sleeps. Every {PERIOD:?}, one process runs a kernel over 1 KiB \
            and hands the result to another, which sleeps until then and runs one too. The time is \
            from before the first launch to the end of the second kernel.",
            cores.len()
        );
        Ok(Report::new(gpu, self.released.describe(&method), tables))
    }
}

/// Runs `work` while a thread spins on each of the cores.
fn while_busy<R>(cores: &[usize], work: impl FnOnce() -> Result<R>) -> Result<R> {
    // Relaxed: it announces no other data.
    let is_over = &AtomicBool::new(false);
    let spin = || {
        while !is_over.load(Relaxed) {
            hint::spin_loop();
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            cores.iter().map(|&core| scope.spawn(move || os::pinned(core, spin))).collect();
        let outcome = work();
        is_over.store(true, Relaxed);
        threads.into_iter().try_for_each(|thread| thread.join().expect("spinning cannot panic"))?;
        outcome
    })
}
