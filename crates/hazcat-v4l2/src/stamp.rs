//! From the driver's clock to that of stamps.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hazcat::monotonic_now;

/// Nanoseconds since 1970 at a time of the monotonic clock, or else now.
pub(crate) fn stamp(time: Option<Duration>) -> i64 {
    // A thread may be preempted between two clocks, so the quickest of a few readings counts.
    let readings = [(); 3].map(|()| {
        let before = monotonic_now();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        (monotonic_now() - before, before, now)
    });
    let (_, monotonic, now) = readings.into_iter().fold(readings[0], Ord::min);
    now.saturating_sub(monotonic.saturating_sub(time.unwrap_or(monotonic))).as_nanos() as i64
}
