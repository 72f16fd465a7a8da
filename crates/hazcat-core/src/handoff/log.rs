//! Logging for Hazcat's own threads. A logger is user code, and may wait for a lock that the user
//! holds while waiting for one of them.

use tracing::dispatcher;

use super::Worker;
use crate::os::fork::PerProcess;

struct Logger(Worker);

impl Default for Logger {
    fn default() -> Self {
        Self(Worker::new("hazcat-log"))
    }
}

/// Has a thread that nobody waits for make the call to `tracing`.
pub(crate) fn log_later(log: impl FnOnce() + Send + 'static) {
    static LOGGER: PerProcess<Logger> = PerProcess::new();
    let subscriber = dispatcher::get_default(Clone::clone);
    LOGGER.get().0.run(move || dispatcher::with_default(&subscriber, log));
}
