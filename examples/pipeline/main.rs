//! The two-filter experiment of the Hazcat paper, across four processes.
//!
//! ```text
//!          raw            once            twice
//! camera ──────▶ filter1 ──────▶ filter2 ──────▶ sink
//!  host           device          device         host
//!   ▲                                             │
//!   └──────────────────── seen ───────────────────┘
//! ```
//!
//! On a GPU a frame is copied twice, up for the first filter and down for the sink. On the CPU it
//! is never copied. No role asks for those copies: each only says where it wants its messages.
//!
//! Run it with `cargo run --release -p hazcat-pipeline --example pipeline`. The roles are in
//! `camera.rs`, `filter.rs` and `sink.rs`.

mod args;
mod camera;
mod filter;
#[path = "../launch.rs"]
mod launch;
mod picture;
mod report;
mod server;
mod sink;
mod topics;

use std::process::ExitCode;

use args::{Args, Device, Role};
use clap::{Parser, ValueEnum};

fn main() -> ExitCode {
    let args = Args::parse();
    let result = match args.role {
        None => {
            let is_needed = |role: &&Role| **role != Role::Server || args.device == Device::Served;
            launch::run(
                "pipeline",
                Role::value_variants().iter().filter(is_needed).map(|role| role.name()),
            )
        }
        Some(Role::Camera) => camera::run(&args),
        Some(Role::Filter1) => filter::run(&args, Role::Filter1, topics::RAW, topics::ONCE),
        Some(Role::Filter2) => filter::run(&args, Role::Filter2, topics::ONCE, topics::TWICE),
        Some(Role::Sink) => sink::run(&args),
        Some(Role::Server) => server::run(&args),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    say(args.role.map_or("pipeline", Role::name), format!("error: {error:#}"));
    ExitCode::FAILURE
}

/// Prints a line to stderr in one write, because the processes may share a terminal.
fn say(who: &str, what: impl std::fmt::Display) {
    let line = format!("{who}: {what}\n");
    eprint!("{line}");
}
