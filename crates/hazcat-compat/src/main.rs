//! Checks that programs built from the released commit and from this tree work together.
//!
//! `scripts/compat` builds this one source against both libraries, so it may use only the released
//! API. The program is both the driver, which runs the `scenarios` and uses no Hazcat itself, and
//! the peers that it starts, each of which plays one of the `roles` on the driver's commands.
//!
//! Peers wait without time-outs of their own. So a lost wake-up hangs its peer and fails at the
//! driver's time-out, and no last look for a message can hide it.

mod channel;
mod content;
mod memory;
mod peer;
mod roles;
mod runner;
mod scenarios;

use std::{env, process::ExitCode};

fn main() -> ExitCode {
    let arguments = Vec::from_iter(env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["peer"] => roles::play(),
        ["check", released, current] => runner::run(released, current, ""),
        ["check", released, current, filter] => runner::run(released, current, filter),
        _ => {
            eprintln!("usage: hazcat-compat check RELEASED CURRENT [FILTER]; run scripts/compat");
            ExitCode::from(2)
        }
    }
}
