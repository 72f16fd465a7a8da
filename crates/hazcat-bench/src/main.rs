//! Benchmarks of Hazcat beside its peers, across real processes.
//!
//! The process that the user starts is the driver. It runs one of the [`bench`](mod@bench)marks,
//! which starts this same program several times as [`worker`]s, gives them parts
//! to play for each contender, and lets the contenders take turns in short rounds.
//!
//! Imports point one way. A module uses only those that come before it here:
//!
//! 1. [`os`], [`stats`], [`pattern`] and [`place`] are small tools.
//! 2. [`report`] and [`plot`] show results.
//! 3. [`protocol`] is what the driver and a worker say, and [`role`] and [`env`](mod@env) are what
//!    a worker keeps.
//! 4. [`transport`] has the contenders, and [`raw_cuda`] and [`executor`] run work on the GPU.
//! 5. [`host`] and [`flow`] are roles that several benchmarks share.
//! 6. [`driver`] starts workers and commands them.
//! 7. [`bench`](mod@bench) has each subcommand, with the roles that only it needs.
//! 8. [`worker`] is a worker's loop, which knows every role.

mod bench;
mod driver;
mod env;
mod executor;
mod flow;
mod host;
mod os;
mod pattern;
mod place;
mod plot;
mod protocol;
mod raw_cuda;
mod report;
mod role;
mod stats;
mod transport;
mod worker;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand, value_parser};

use crate::bench::{autoware, calls, chains, control, matrices, served, sweeps, together};
use crate::bench::{busy, clients, priorities, waiting};
use crate::bench::{
    fanout, graphs, handoff, latency, pipeline, real_time, recovery, scale, throughput, topology,
};
use crate::report::Report;

/// Benchmarks of Hazcat beside its peers, across real processes.
///
/// Run it as: cargo run --profile bench -p hazcat-bench -- COMMAND
#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the results as JSON, with every round's figure, instead of as tables
    #[arg(long, global = true)]
    json: bool,
    /// Also draw each table as an SVG file in this directory
    #[arg(long, global = true, value_name = "DIR")]
    plot: Option<PathBuf>,
    /// Give up when a set-up or a round takes longer than this
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = value_parser!(u64).range(1..=86_400))]
    timeout: u64,
}

#[derive(Subcommand)]
enum Command {
    /// Latency with a polling receiver, for images and plain bytes from 64 B to 24 MiB
    Polling(latency::Polling),
    /// Latency with a sleeping receiver, on two cores and on one
    Sleeping(latency::Sleeping),
    /// Lossless throughput of 64 B messages
    Throughput(throughput::Args),
    /// The cost of publishing to 1, 8 and 32 subscribers that sleep, and to as many that do not
    Fanout(fanout::Args),
    /// A SCHED_FIFO publisher, with and without subscribers that join, stop and die
    RealTime(real_time::Args),
    /// A device's messages under each order of SCHED_FIFO priorities, on one core
    Priorities(priorities::Args),
    /// A robot's node graph from a file, such as iRobot's Mont Blanc
    Topology(topology::Args),
    /// How soon a killed subscriber's holds come back
    Recovery(recovery::Args),
    /// Start-up time and memory of 1,000 topics and of 255 subscribers, and of a tenth as many
    Scale(scale::Args),
    /// A 64 B call and response
    Calls(calls::Args),
    /// GPU: two filters on 4K frames, device to device and host to host
    Pipeline(pipeline::Pipeline),
    /// GPU: the same at a camera's rate, with sleeping receivers and with spinning ones
    Paced(pipeline::Paced),
    /// GPU: a tiny kernel on each side of a hand-off, beside PyTorch
    Handoff(handoff::Args),
    /// GPU: the latency and CPU time of sleeping stages, from 30 Hz to 1 kHz
    Waiting(waiting::Args),
    /// GPU: a hand-off on four cores, idle and busy
    Busy(busy::Args),
    /// GPU: seeded random graphs of CPU and GPU nodes
    Graphs(graphs::Args),
    /// GPU: the control loop through a resident kernel, beside copy, launch, copy
    Control(control::Args),
    /// GPU: matrix addition and multiplication in each memory domain
    Matrices(matrices::Args),
    /// GPU: 2, 3 and 5 nodes working on one buffer, beside one plain CUDA program
    Together(together::Args),
    /// The share of random chain sets that the accelerator server would admit
    Sweeps(sweeps::Args),
    /// The accelerator server's throughput with 16, 32 and 48 clients, on the simulated device
    Clients(clients::Args),
    /// GPU: what the accelerator server adds to the two filters, and to a tiny request
    Served(served::Args),
    /// GPU: six chains beside best-effort work, with their bounds
    Chains(chains::Args),
    /// GPU: the Autoware reference graph, through the accelerator server and without
    Autoware(autoware::Args),
    /// Print, and with --plot draw, results that were saved with --json
    Show { file: PathBuf },
    #[command(hide = true)]
    Worker { directory: PathBuf },
}

fn load(file: &Path) -> Result<Report> {
    let report = serde_json::from_str(&bench::read_text(file)?);
    report.with_context(|| format!("{file:?} is not what --json prints"))
}

fn run(cli: Cli) -> Result<()> {
    if let Some(directory) = &cli.plot {
        std::fs::create_dir_all(directory)
            .with_context(|| format!("cannot create {directory:?}"))?;
    }
    let timeout = Duration::from_secs(cli.timeout);
    let report = match cli.command {
        Command::Polling(args) => args.run(timeout),
        Command::Sleeping(args) => args.run(timeout),
        Command::Throughput(args) => args.run(timeout),
        Command::Fanout(args) => args.run(timeout),
        Command::RealTime(args) => args.run(timeout),
        Command::Topology(args) => args.run(timeout),
        Command::Recovery(args) => args.run(timeout),
        Command::Scale(args) => args.run(timeout),
        Command::Pipeline(args) => args.run(timeout),
        Command::Paced(args) => args.run(timeout),
        Command::Handoff(args) => args.run(timeout),
        Command::Waiting(args) => args.run(timeout),
        Command::Busy(args) => args.run(timeout),
        Command::Priorities(args) => args.run(timeout),
        Command::Clients(args) => args.run(timeout),
        Command::Graphs(args) => args.run(timeout),
        Command::Calls(args) => args.run(timeout),
        Command::Control(args) => args.run(timeout),
        Command::Matrices(args) => args.run(timeout),
        Command::Together(args) => args.run(timeout),
        Command::Sweeps(args) => args.run(),
        Command::Served(args) => args.run(timeout),
        Command::Chains(args) => args.run(timeout),
        Command::Autoware(args) => args.run(timeout),
        Command::Show { file } => load(&file),
        Command::Worker { directory } => return worker::serve(&directory),
    }?;
    let text = if cli.json { serde_json::to_string(&report)? + "\n" } else { report.to_string() };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        result => result.context("cannot print the results")?,
    }
    cli.plot.map_or(Ok(()), |directory| plot::write_all(&report, &directory))
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", report::plain(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
