//! How one thread of a process hands things to another without waiting for it.

mod combiner;
mod log;
mod mailbox;
mod worker;

use std::time::Instant;

pub(crate) use self::{combiner::Combiner, log::log_later, mailbox::Mailbox, worker::Worker};

pub(crate) type Job = Box<dyn FnOnce() + Send>;

/// A node's background thread, as its endpoints see it. Holding this keeps the thread running.
pub(crate) trait NodeThread: Send + Sync {
    /// Has it run a brief job at that time.
    fn run_at(&self, time: Instant, job: Job);

    /// Has it run a brief job once it has handled all that has been sent to the node so far.
    fn run_when_caught_up(&self, job: Job);
}
