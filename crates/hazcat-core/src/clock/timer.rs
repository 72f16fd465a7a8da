//! Timers. Each is a descriptor that counts its ticks: a timerfd, or an eventfd on simulated time.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
    time::Duration,
};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::{Clock, NANOSECONDS};
use crate::{
    Error, Result,
    error::During,
    limits,
    os::{
        event::{Deadline, Event},
        fork::Origin,
    },
};

/// Ticks at a fixed period of its [`Clock`]. Ticks that are not taken add up, and it never drifts.
///
/// | When | The timer |
/// |---|---|
/// | Simulated time pauses, or changes its rate | Does so too |
/// | It jumps ahead | Ticks for each period that has passed, all at once |
/// | It jumps back | Starts its period anew from there |
/// | The system's time is set | Is not affected |
#[derive(Debug)]
pub struct Timer {
    pub(crate) ticks: Event,
    /// A selector lets go of it when this is dropped.
    pub(crate) life: Arc<()>,
    /// It keeps a simulated time running.
    clock: Clock,
    origin: Origin,
}

impl Timer {
    pub(super) fn start(clock: &Clock, period: Duration) -> Result<Self> {
        let period = period.as_nanos().try_into().unwrap_or(usize::MAX);
        limits::check("a timer's period in nanoseconds", period, 1, i64::MAX as usize)?;
        let ticks = match &clock.simulated {
            Some(time) => Event::new().inspect(|ticks| time.add_timer(ticks, period as i64))?,
            None => real_ticks(period as i64)?,
        };
        Ok(Self { ticks, life: Arc::default(), clock: clock.clone(), origin: Origin::here() })
    }

    /// Takes the ticks since the last were taken, and returns how many those are. More than one
    /// means that periods were missed.
    ///
    /// # Errors
    ///
    /// If it was inherited through `fork`, or follows `/clock` and its node has been shut down.
    pub fn try_tick(&self) -> Result<u64> {
        if self.origin.is_inherited() {
            return Err(Error::Forked);
        }
        let ticks = self.ticks.take();
        // Afterwards, since a shutdown wakes its waiters with a tick that is none.
        self.clock.check().map(|()| ticks).inspect_err(|_| self.ticks.notify())
    }

    /// Like [`try_tick`](Self::try_tick), but waits for at least one.
    ///
    /// # Errors
    ///
    /// If it is [interrupted](crate::Guard::interrupting), and as for `try_tick`.
    pub fn tick(&self) -> Result<u64> {
        loop {
            match self.try_tick()? {
                0 => self.ticks.wait(Deadline::NEVER)?,
                ticks => return Ok(ticks),
            }
        }
    }
}

fn real_ticks(period: i64) -> Result<Event> {
    let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
    let fd = timerfd_create(TimerfdClockId::Monotonic, flags).during("create a timer")?;
    let period = Timespec { tv_sec: period / NANOSECONDS, tv_nsec: period % NANOSECONDS };
    let repeating = Itimerspec { it_value: period, it_interval: period };
    timerfd_settime(&fd, TimerfdTimerFlags::empty(), &repeating).during("set a timer")?;
    Ok(Event(Arc::new(fd)))
}

impl AsFd for Timer {
    /// It is readable while there are ticks to take.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ticks.as_fd()
    }
}
