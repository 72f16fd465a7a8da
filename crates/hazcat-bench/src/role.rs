//! What a worker keeps for each open session.
//!
//! Roles wait with their transport's plain blocking calls, as a user's program would. The time-outs
//! are the driver's.

use std::time::Duration;

use anyhow::Result;

use crate::protocol::{Outcome, Round};

/// For the calls that must be given a time-out.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// A [part](crate::protocol::AnyPart) with its endpoints open.
pub trait Role {
    fn run(&mut self, round: Round) -> Result<Outcome>;
}

/// A role that is a function of its rounds.
pub fn role(run: impl FnMut(Round) -> Result<Outcome> + 'static) -> Box<dyn Role> {
    struct Function<F>(F);
    impl<F: FnMut(Round) -> Result<Outcome>> Role for Function<F> {
        fn run(&mut self, round: Round) -> Result<Outcome> {
            self.0(round)
        }
    }
    Box::new(Function(run))
}
