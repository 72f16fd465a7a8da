//! The released library as one more contender, to show what a change has made worse.
//!
//! `scripts/bench-released` builds this program's source against that library, and passes the
//! result as `--released`. So the benchmarks may use only the released API.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::driver::Workers;
use crate::report::Target;
use crate::transport::Contender;

/// For a cost over the released library's.
const COST_TARGET: Target = Target::AtMost(1.05);
/// For a rate over the released library's.
pub const RATE_TARGET: Target = Target::AtLeast(0.95);

const ADVICE: &str = "--released must name the program that scripts/bench-released builds";

#[derive(clap::Args)]
pub struct Released {
    /// This program, built with the released library, as one more contender; see
    /// scripts/bench-released
    #[arg(long = "released", value_name = "PROGRAM")]
    program: Option<PathBuf>,
}

impl Released {
    /// Hazcat, then the released library if it was named, then `peers`.
    pub fn contenders(&self, peers: &[Contender]) -> Vec<Contender> {
        let released = self.program.as_ref().map(|_| Contender::Released);
        [Contender::Hazcat].into_iter().chain(released).chain(peers.iter().copied()).collect()
    }

    /// Starts workers in which every contender can [open](Workers::open_as) sessions.
    pub fn start(
        &self,
        names: impl IntoIterator<Item: ToString>,
        timeout: Duration,
    ) -> Result<Workers> {
        let mut workers = Workers::start(names, timeout)?;
        if let Some(program) = &self.program {
            workers.add_released(program).context(ADVICE)?;
        }
        Ok(workers)
    }

    /// Starts workers for one contender only.
    pub fn start_for(
        &self,
        contender: Contender,
        names: &[String],
        timeout: Duration,
    ) -> Result<Workers> {
        match (contender, &self.program) {
            (Contender::Released, Some(program)) => {
                Workers::start_program(program, names, timeout).context(ADVICE)
            }
            _ => Workers::start(names, timeout),
        }
    }

    /// A benchmark's `method`, with what this contender adds to it.
    pub fn describe(&self, method: &str) -> String {
        match self.program {
            Some(_) => format!(
                "{method} The released Hazcat runs the same loops in the same rounds, in processes \
                of its own."
            ),
            None => method.into(),
        }
    }
}

/// The target for a cost of Hazcat's over `contender`'s, given the one for iceoryx2.
pub fn target(contender: Contender, for_iceoryx: Option<Target>) -> Option<Target> {
    match contender {
        Contender::Iceoryx => for_iceoryx,
        Contender::Released => Some(COST_TARGET),
        Contender::Hazcat | Contender::Socket | Contender::Bare => None,
    }
}
