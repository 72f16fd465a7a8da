//! The real-time publisher, and the busy thread that shares its core.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use hazcat::Image;
use serde::{Deserialize, Serialize};

use crate::env::Env;
use crate::protocol::Outcome;
use crate::role::{Role, role};
use crate::transport::Sender;
use crate::transport::hazcat_image::Writer;
use crate::{os, pattern};

pub const TOPIC: &str = "/camera/image";
pub const BYTES: usize = 64 << 10;
/// Images in the reserved pool: more than the queues of all subscribers hold.
const RESERVED: usize = 256;

pub const PRIORITY: i32 = 50;
const BUSY_PRIORITY: i32 = 10;
/// The busy thread spins for this long, and then rests.
pub const BUSY: Duration = Duration::from_millis(20);
/// Long enough for the node's thread to make links, and for real-time threads to stay well under
/// the 95% of a core at which Linux throttles them.
pub const REST: Duration = Duration::from_millis(4);

/// The messages of a round of `count`. The first tenth is not timed, so that by its end the
/// visitors of the round before are gone, and those of this round have come.
pub fn messages(count: u64) -> u64 {
    count.div_ceil(10) + count
}

/// A round gives the nanoseconds of each `loan`, and then those of each `publish`.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub cpu: usize,
    pub period: Duration,
}

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        os::confine_process(&[self.cpu])?;
        let publisher =
            env.hazcat()?.publisher::<Image>(TOPIC).reserve(RESERVED * BYTES).build()?;
        let mut camera =
            Camera { out: Writer::new(publisher, BYTES)?, period: self.period, sent: 0 };
        Ok(role(move |round| {
            // Both are new threads, so that the worker's own keeps its normal priority.
            let times = thread::scope(|scope| {
                let publishing = scope.spawn(|| camera.run(round.count));
                let busy = thread::scope(|scope| {
                    scope.spawn(|| keep_busy(|| publishing.is_finished())).join()
                });
                let panicked = |_| anyhow!("a real-time thread panicked");
                busy.map_err(panicked)??;
                publishing.join().map_err(panicked)?
            })?;
            Ok(Outcome::of(times))
        }))
    }
}

struct Camera {
    out: Writer<Image>,
    period: Duration,
    sent: u64,
}

impl Camera {
    fn run(&mut self, count: u64) -> Result<Vec<f64>> {
        // Not zeros: those would be mapped on first use, inside the loop.
        let mut times = vec![[f64::NAN; 2]; messages(count) as usize];
        let period = self.period.as_nanos() as u64;
        os::make_real_time(PRIORITY)?;
        for time in &mut times {
            // Periods that a stall has passed over are skipped, so it sleeps before every message.
            os::sleep_until((os::now() + 1).next_multiple_of(period));
            self.sent += 1;
            let (mut lent, mut written) = (0, 0);
            let start = os::now();
            self.out.send(|body| {
                lent = os::now();
                pattern::write(body, self.sent, false);
                written = os::now();
                Ok(())
            })?;
            *time = [lent - start, os::now() - written].map(|time| time as f64);
        }
        let timed = &times[times.len() - count as usize..];
        Ok([0, 1].into_iter().flat_map(|call| timed.iter().map(move |time| time[call])).collect())
    }
}

fn keep_busy(is_over: impl Fn() -> bool) -> Result<()> {
    os::make_real_time(BUSY_PRIORITY)?;
    while !is_over() {
        let start = Instant::now();
        while start.elapsed() < BUSY {}
        thread::sleep(REST);
    }
    Ok(())
}
