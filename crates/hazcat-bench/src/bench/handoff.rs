//! The fixed cost of handing device memory from one process's kernel to another's.

use std::path::PathBuf;
use std::process;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{CheckedGraph, Device, up_to};
use crate::driver::{Workers, alternate};
use crate::flow::Route;
use crate::flow::graph::{Graph, Work};
use crate::protocol::AnyPart;
use crate::report::{Case, Report, Table, Target};
use crate::stats::median;
use crate::transport::Wait;

/// The size of the message, in 32-bit words.
const WORDS: usize = 256;

/// The part that `torch_handoff.py` plays.
#[derive(Serialize)]
struct TorchPart {
    reuse: bool,
    words: usize,
}

#[derive(clap::Args)]
pub struct Args {
    /// Turns for each contender
    #[arg(long, default_value_t = 15, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Hand-offs in a turn
    #[arg(long, default_value_t = 50, value_parser = up_to::<u64>(1_000_000))]
    count: u64,
    /// A Python that has PyTorch
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    /// Leave PyTorch out
    #[arg(long)]
    no_torch: bool,
    #[command(flatten)]
    device: Device,
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let (place, gpu) = self.device.pick()?;
        let mut workers = Workers::start(["producer", "consumer"], timeout)?;
        // Started first, since it takes seconds to import.
        let advice = "PyTorch does not run; name another --python, or pass --no-torch";
        let python =
            (!self.no_torch).then(|| self.add_python(&mut workers)).transpose().context(advice)?;

        let checked =
            CheckedGraph::new(&mut workers, Graph::chain(4 * WORDS, &[(place, Work::Mix); 2]), 0)?;
        let mut entries = Vec::new();
        for (name, route, wait) in [
            ("Hazcat", Route::Hazcat, Wait::Spin),
            ("hand-written", Route::ByHand, Wait::Spin),
            ("Hazcat, sleeping", Route::Hazcat, Wait::Sleep),
        ] {
            entries.push((
                name,
                checked.open_warm(&mut workers, route, wait, Duration::ZERO)?,
                None,
            ));
        }
        let ours = entries.len();
        if let Some(python) = python {
            for (name, reuse, target) in [
                (
                    "PyTorch, tensor through a queue",
                    false,
                    gpu.as_ref().map(|_| Target::AtMost(0.5)),
                ),
                ("PyTorch, tensor shared in advance", true, None),
            ] {
                let part = (python, AnyPart::new(TorchPart { reuse, words: WORDS }));
                let session = workers.open(name, |_| [part]).context(advice)?;
                workers.run(&session, 5, false)?;
                entries.push((name, session, target));
            }
        }

        let turns: Vec<_> = entries.iter().map(|(_, session, _)| session).enumerate().collect();
        let times = alternate(&turns, self.rounds, |&(index, session)| {
            // The Python script checks its own results.
            let outcomes = if index < ours {
                checked.run(&mut workers, session, self.count)
            } else {
                workers.run(session, self.count, false)
            };
            Ok(median(&outcomes?[0].samples) / 1e3)
        })?;
        let figures =
            entries.iter().zip(times).map(|((name, _, target), times)| (*name, times, *target));
        let title = "A tiny kernel on each side of a hand-off, p50";
        let table = Table::new("handoff", title, "µs", vec![Case::new("", figures)]);
        let method = "One process runs a kernel over 1 KiB and hands the result to another, which \
            runs one too. The time is from before the first launch to the end of the second kernel, \
            and every result is checked. Receivers spin, except where it says so and in PyTorch's \
            queue. torch.multiprocessing either sends each tensor, as a message, or shares one in \
            advance and sends only word that its stream is synchronised.";
        Ok(Report::new(gpu, method, vec![table]))
    }

    fn add_python(&self, workers: &mut Workers) -> Result<usize> {
        // A file, because the script's second process imports it.
        let script = workers.directory().join("torch_handoff.py");
        std::fs::write(&script, include_str!("torch_handoff.py"))?;
        let mut command = process::Command::new(&self.python);
        command.arg(script).arg(if self.device.cpu_only { "cpu" } else { "cuda" });
        command.env("TMPDIR", workers.directory());
        workers.add("Python", command)
    }
}
