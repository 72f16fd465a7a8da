//! All that the roles have in common.
//!
//! Every publisher keeps its last message for late joiners, and only one frame is under way at a
//! time. So the roles can start in any order: the first frame waits wherever the next is missing.

use std::time::Duration;

use anyhow::{Result, ensure};
use hazcat::{Domain, Kind, Loan, Subscriber};

/// Images from the camera.
pub const RAW: &str = "raw";
/// Images from the first filter.
pub const ONCE: &str = "once";
/// Images from the second filter.
pub const TWICE: &str = "twice";
/// One [`Plan`], from the camera to the sink.
pub const PLAN: &str = "plan";
/// A [`Seen`] for each frame, from the sink to the camera.
pub const SEEN: &str = "seen";
/// From each filter on the CPU to the sink: the nanoseconds from a frame's publishing until its taking.
pub const HANDOFF: &str = "handoff";
/// The accelerator server's name.
pub const SERVER: &str = "server";

#[derive(hazcat::Message)]
#[repr(C)]
pub struct Plan {
    /// Frames that are not timed, since they wait for processes to start and pools to grow.
    pub warm_up: u64,
    /// Frames after those.
    pub timed: u64,
}

#[derive(hazcat::Message)]
#[repr(C)]
pub struct Seen {
    pub frames: u64,
}

/// Waits for a message, however late its publisher starts. `None` means that it came and went.
pub fn next<T: Kind + ?Sized, D: Domain>(
    input: &mut Subscriber<T, D>,
) -> Result<Option<Loan<T, D>>> {
    let mut met = input.status().messages > 0;
    loop {
        let publishers = input.publisher_count();
        ensure!(publishers <= 1, "a role is running twice: give each run its own NAMESPACE");
        let message = input.recv_timeout(Duration::from_millis(100))?;
        if message.is_some() || (met && publishers == 0) {
            return Ok(message);
        }
        met |= publishers > 0;
    }
}
