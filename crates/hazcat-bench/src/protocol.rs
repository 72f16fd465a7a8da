//! What the driver and a worker say to each other.

use std::any::type_name;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::os;

/// One line of JSON from the driver. Each is answered by one line, a [`Reply`].
#[derive(Serialize, Deserialize)]
pub enum Command {
    Open { session: usize, part: AnyPart },
    Run { session: usize, round: Round },
    CloseAll,
    Memory,
}

pub type Reply = Result<Outcome, String>;

/// A part, which is what one worker does in a session, without its type.
///
/// Each benchmark has its own type of part, and the worker's loop lists them all.
#[derive(Serialize, Deserialize)]
pub struct AnyPart {
    /// The type's name, which is the same in a worker because it is built from the same source.
    pub kind: String,
    pub settings: Value,
}

impl AnyPart {
    pub fn new<P: Serialize>(part: P) -> Self {
        let settings = serde_json::to_value(part).expect("a part is plain data");
        Self { kind: type_name::<P>().into(), settings }
    }
}

/// One turn of one contender.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Round {
    /// How many messages are measured. A topology runs for this many milliseconds.
    pub count: u64,
    /// Whether to write and check every byte of host messages, and not only the first 64.
    pub whole: bool,
    /// When the driver began the round, by [`os::now`].
    pub start: u64,
}

/// What one worker saw in one round.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// Times in nanoseconds.
    pub samples: Vec<f64>,
    /// The CPU time of all threads, as a share of one core.
    pub cpu: f64,
    /// Checksums of a sink's results.
    pub digests: Vec<Digest>,
    pub tally: Tally,
    pub memory: Option<os::Memory>,
}

impl Outcome {
    pub fn of(samples: Vec<f64>) -> Self {
        Self { samples, ..Self::default() }
    }
}

/// The checksum of what a sink made of a scene.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub node: usize,
    pub scene: usize,
    pub sum: u64,
}

/// What became of the messages for one node of a topology.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub late: u64,
    pub too_late: u64,
    pub lost: u64,
}
