//! Time, real or simulated, and timers that obey it.

mod simulated;
mod timer;

use std::{fmt, sync::Arc, time::Duration};

use rustix::time::{ClockId, clock_gettime};

pub(crate) use self::simulated::{Driver, SimulatedTime};
pub use self::timer::Timer;
use crate::Result;

pub(crate) const NANOSECONDS: i64 = 1_000_000_000;

/// A node's time, from [`Node::clock`](crate::Node::clock). Clones are the same clock.
///
/// It is the system's, unless the node [follows `/clock`](crate::NodeBuilder::use_sim_time) or was
/// [given](crate::NodeBuilder::clock) a [`ManualClock`]'s. Time-outs are always in real time.
#[derive(Clone)]
pub struct Clock {
    simulated: Option<Arc<SimulatedTime>>,
    /// The thread that sets it, if it has one.
    driver: Option<Arc<Driver>>,
}

impl Clock {
    pub(crate) const REAL: Self = Self { simulated: None, driver: None };

    pub(crate) fn driven(time: Arc<SimulatedTime>, driver: Driver) -> Self {
        Self { simulated: Some(time), driver: Some(Arc::new(driver)) }
    }

    /// The time in nanoseconds, as a [stamp](crate::Header::stamp) has it. Real time counts from 1970.
    /// As in ROS, simulated time is zero until the first message on `/clock`.
    pub fn now(&self) -> i64 {
        self.simulated.as_deref().map_or_else(real_time, SimulatedTime::now)
    }

    /// A timer that ticks at each `period` from now, or from the first message on `/clock`.
    ///
    /// # Errors
    ///
    /// If the period is zero or over 292 years, or the process is out of descriptors.
    pub fn timer(&self, period: Duration) -> Result<Timer> {
        self.check().and_then(|()| Timer::start(self, period))
    }

    /// Fails if the thread that sets it has been shut down, or is in the process that forked this.
    fn check(&self) -> Result<()> {
        self.driver.as_ref().map_or(Ok(()), |driver| driver.origin.check())
    }
}

fn real_time() -> i64 {
    let now = clock_gettime(ClockId::Realtime);
    now.tv_sec.saturating_mul(NANOSECONDS).saturating_add(now.tv_nsec)
}

impl fmt::Debug for Clock {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut clock = out.debug_struct("Clock");
        clock.field("now", &self.now()).field("is_simulated", &self.simulated.is_some()).finish()
    }
}

/// A clock that moves only when it is told to, for tests. When a call returns, its timers have ticked.
///
/// ```
/// use std::time::Duration;
/// # let directory = tempfile::tempdir()?;
///
/// let time = hazcat::ManualClock::new(0);
/// let node = hazcat::Node::builder("test").directory(&directory).clock(time.clock()).build()?;
/// let timer = node.clock().timer(Duration::from_secs(60))?;
/// time.advance(Duration::from_secs(150));
/// assert_eq!((timer.try_tick()?, timer.try_tick()?), (2, 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<SimulatedTime>);

impl ManualClock {
    /// One that stands at this time, in nanoseconds.
    pub fn new(now: i64) -> Self {
        let clock = Self(Arc::default());
        clock.set(now);
        clock
    }

    /// The clock that it drives.
    pub fn clock(&self) -> Clock {
        Clock { simulated: Some(self.0.clone()), driver: None }
    }

    /// Jumps to this time, which may be an earlier one.
    pub fn set(&self, now: i64) {
        self.0.update(|_| now);
    }

    /// Moves on by so much.
    pub fn advance(&self, duration: Duration) {
        let nanoseconds = duration.as_nanos().try_into().unwrap_or(i64::MAX);
        self.0.update(|now| now.saturating_add(nanoseconds));
    }
}
