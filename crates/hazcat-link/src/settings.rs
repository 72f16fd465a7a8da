//! What may cross, and the limits on what a far machine may ask of this one.

use std::time::Duration;

/// Other links that one link talks to.
pub(crate) const MACHINES: usize = 32;
/// Endpoints of one far machine.
pub(crate) const ENDPOINTS: usize = 8192;
/// Nodes of one far machine. Each takes a thread here.
pub(crate) const NODES: usize = 512;
/// Calls in flight to one far machine, and from it.
pub(crate) const CALLS: usize = 2048;

/// Which way a topic's messages go. For a service, that is the way of its responses.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    /// From this machine.
    Export,
    /// To this machine.
    Import,
}

type Rule = dyn Fn(&str, Direction) -> Option<Duration> + Send + Sync;

/// How a link behaves.
pub struct Settings {
    /// Only links of one group meet.
    pub group: String,
    /// For a name that may cross, the least time between two messages of one publisher.
    pub rule: Box<Rule>,
    /// The most bytes in a message, either way.
    pub max_size: usize,
    /// The most messages and requests that are taken from one machine in a second.
    pub max_rate: u64,
    /// Is told what the user should know.
    pub report: Box<dyn Fn(String) + Send + Sync>,
}

impl Settings {
    pub(crate) fn allows(&self, name: &str, direction: Direction) -> bool {
        (self.rule)(name, direction).is_some()
    }
}
