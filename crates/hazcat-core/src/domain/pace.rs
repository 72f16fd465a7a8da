//! When to look at a fence next. All who wait for a device go by this.
//!
//! A fence with a [descriptor](Fence::descriptor) wakes its waiter. Any other has to be polled, and
//! the waiter sleeps until the work is nearly due, as recent work of its kind tells. If that took
//! steadily as long, the waiter spins briefly around that time. Otherwise, and afterwards, it naps.

use std::{
    ops::Range,
    os::fd::{AsFd, AsRawFd, RawFd},
    sync::Arc,
    time::{Duration, Instant},
};

use arrayvec::ArrayVec;

use super::Fence;
use crate::{
    Error, Result,
    error::During,
    os::{
        Lock,
        event::{Deadline, Epoll, Event},
        interrupt,
    },
    wait::SPIN,
};

/// The end of work is noticed within this time, however wrong the forecast.
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// How long the latest work of one kind took, oldest first.
#[derive(Default)]
pub struct Forecast(Lock<ArrayVec<Duration, 8>>);

/// The wait for one piece of work. Its times count from `start`.
pub struct Pace {
    start: Instant,
    /// When the work was last seen running.
    seen: Duration,
    /// The work is not expected to end before this.
    earliest: Duration,
    spin: Range<Duration>,
    /// A nap is this fraction of the wait so far.
    divisor: u32,
}

impl Pace {
    /// For work that has just been queued, and that somebody waits for.
    pub fn new(forecast: &Forecast) -> Self {
        let (mut pace, mut times) = (Self::unforeseen(64), forecast.0.lock().clone());
        times.sort_unstable();
        if let Some(&shortest) = times.first() {
            let [low, usual, high] =
                [1, 2, 3].map(|quarter| times[(times.len() - 1) * quarter / 4]);
            pace.earliest = shortest.saturating_sub((usual - shortest) / 2);
            if high - low <= SPIN {
                pace.spin = usual.saturating_sub(SPIN / 2)..usual + SPIN / 2;
            }
        }
        pace
    }

    /// For work whose end only frees memory.
    pub(crate) fn unhurried() -> Self {
        Self::unforeseen(4)
    }

    fn unforeseen(divisor: u32) -> Self {
        let (seen, earliest, spin) = <_>::default();
        Self { start: Instant::now(), seen, earliest, spin, divisor }
    }

    /// How long to sleep, now that the work has been found running. Zero means to spin.
    pub fn pause(&mut self) -> Duration {
        self.pause_at(self.start.elapsed())
    }

    fn pause_at(&mut self, waited: Duration) -> Duration {
        self.seen = waited;
        if self.spin.contains(&waited) {
            return Duration::ZERO;
        }
        let until = |time: Duration| time.checked_sub(waited).filter(|left| !left.is_zero());
        let nap = until(self.earliest).unwrap_or((waited / self.divisor).max(SPIN / 2));
        nap.min(until(self.spin.start).unwrap_or(nap)).min(LONGEST_NAP)
    }

    /// The work has been found done.
    pub fn end(&self, forecast: &Forecast) {
        self.end_at(self.start.elapsed(), forecast);
    }

    fn end_at(&self, waited: Duration, forecast: &Forecast) {
        let times = &mut *forecast.0.lock();
        if times.is_full() {
            times.remove(0);
        }
        // It ended at some time since the last look. Taking the time of this one would make every
        // overslept wait look long, and so the next one later still.
        times.push((self.seen + waited) / 2);
    }
}

/// Has the fences that can do so wake a thread that sleeps on `epoll`.
pub(crate) struct Watcher<'a> {
    epoll: Option<&'a Epoll>,
    /// Fences in a row mostly share their descriptor.
    latest: Option<RawFd>,
}

impl<'a> Watcher<'a> {
    /// For one look at some fences, none of which is dropped until the last is watched. Without
    /// `epoll` it only tells which of them could wake a thread.
    pub(crate) fn new(epoll: Option<&'a Epoll>) -> Self {
        Self { epoll, latest: None }
    }

    /// Whether the fence will wake the thread. Poll it once more before the sleep.
    pub(crate) fn watch(&mut self, fence: &mut dyn Fence) -> bool {
        let Some(fd) = fence.descriptor() else { return false };
        let is_watched = self.latest == Some(fd.as_raw_fd())
            || self.epoll.is_none_or(|epoll| epoll.watch(fd).is_ok());
        self.latest = is_watched.then(|| fd.as_raw_fd());
        is_watched
    }
}

/// Lets fences end a thread's wait for something else, such as a request.
pub struct Alarm {
    epoll: Epoll,
    interrupt: Event,
}

impl Alarm {
    /// An alarm that watches no fence yet.
    ///
    /// # Errors
    ///
    /// If the process has run out of descriptors.
    pub fn new() -> Result<Self> {
        let epoll = Epoll::new()?;
        let copy = epoll.as_fd().try_clone_to_owned().during("copy a descriptor")?;
        Ok(Self { epoll, interrupt: Event(Arc::new(copy)) })
    }

    /// Whether the fence will end a `wait`. Poll it once more before that.
    pub fn watch(&self, fence: &mut dyn Fence) -> bool {
        Watcher::new(Some(&self.epoll)).watch(fence)
    }

    /// Runs a blocking call of Hazcat's, which gives `None` as soon as a watched fence has news.
    ///
    /// # Errors
    ///
    /// Those of the call.
    pub fn wait<T>(&self, call: impl FnOnce() -> Result<Option<T>>) -> Result<Option<T>> {
        match interrupt::with(|all| all.events.push(self.interrupt.clone()), call) {
            Err(Error::Interrupted) => {
                self.epoll.clear();
                Ok(None)
            }
            outcome => outcome,
        }
    }
}

/// Makes the calling thread's naps end on time. Linux otherwise adds up to 50 µs to each.
pub fn make_naps_exact() {
    // Where that is refused, naps are only a little longer.
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
}

/// Waits on this thread until every fence has passed or failed, and returns the first failure.
pub(crate) fn wait_for(fences: Vec<Box<dyn Fence>>) -> Result<()> {
    let mut pace = Pace { spin: Duration::ZERO..SPIN, ..Pace::unforeseen(64) };
    let (mut outcome, mut epoll) = (Ok(()), None);
    for mut fence in fences {
        let mut will_wake = false;
        loop {
            match fence.poll() {
                Ok(false) => {}
                ended => break outcome = outcome.and(ended.map(drop)),
            }
            if let Some(epoll) = epoll.as_ref().filter(|_| will_wake) {
                let _ = interrupt::uninterrupted(|| Epoll::wait(epoll, Deadline::NEVER));
            } else if epoll.is_some() || fence.descriptor().is_none() {
                std::thread::sleep(pace.pause());
            } else {
                epoll = Epoll::new().inspect_err(|_| std::thread::sleep(pace.pause())).ok();
            }
            will_wake = epoll.is_some() && Watcher::new(epoll.as_ref()).watch(&mut *fence);
        }
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICRO: Duration = Duration::from_micros(1);

    /// What waiting for some pieces of work has cost, in µs.
    #[derive(Debug, Default)]
    struct Cost {
        /// For each piece, from its end until that was noticed.
        delays: Vec<u32>,
        spun: u32,
        naps: u32,
    }

    /// Waits for work of these lengths in turn, on a clock whose naps last `oversleep` µs too long.
    fn follow(forecast: &Forecast, lengths: &[u32], oversleep: u32) -> Cost {
        let mut cost = Cost::default();
        for &length in lengths {
            let (mut pace, mut now) = (Pace::new(forecast), Duration::ZERO);
            while now < length * MICRO {
                let pause = pace.pause_at(now);
                *if pause.is_zero() { &mut cost.spun } else { &mut cost.naps } += 1;
                now += if pause.is_zero() { MICRO } else { pause + oversleep * MICRO };
            }
            pace.end_at(now, forecast);
            cost.delays.push(now.as_micros() as u32 - length);
        }
        cost
    }

    fn trained(length: u32, oversleep: u32) -> Forecast {
        let forecast = Forecast::default();
        follow(&forecast, &[length; 30], oversleep);
        forecast
    }

    #[test]
    fn steady_work_is_noticed_at_once_for_a_brief_spin() {
        for length in [20, 150, 2000, 10_000] {
            let cost = follow(&trained(length, 10), &[length; 100], 10);
            assert_eq!(cost.delays, [0; 100]);
            assert!(cost.spun <= 100 * 50 && cost.naps <= 100 * (2 + length / 1000), "{cost:?}");
        }
    }

    #[test]
    fn oversleeping_never_makes_the_forecast_drift() {
        let cost = follow(&trained(2000, 300), &[2000; 1000], 300);
        assert!(cost.delays.iter().all(|&delay| delay <= 300 + 50), "{cost:?}");
    }

    #[test]
    fn work_that_varies_is_napped_for() {
        let mut random = fastrand::Rng::with_seed(1);
        let lengths: Vec<_> = (0..1000).map(|_| random.u32(1000..3000)).collect();
        let mut cost = follow(&Forecast::default(), &lengths, 0);
        cost.delays.sort_unstable();
        assert!(cost.delays[900] <= 50 && cost.spun <= 1000, "{cost:?}");
    }

    #[test]
    fn work_that_becomes_much_shorter_is_late_once_and_by_little() {
        let cost = follow(&trained(100_000, 0), &[300; 20], 0);
        assert!(cost.delays[0] <= 1000 && cost.delays[19] == 0, "{cost:?}");
        assert!(cost.delays[1..].iter().all(|&delay| delay <= 50), "{cost:?}");
    }

    #[test]
    fn no_work_is_late_by_more_than_the_longest_nap() {
        let cost = follow(&trained(100_000, 0), &[500_000; 20], 0);
        assert!(cost.delays.iter().all(|&delay| delay <= 1000), "{cost:?}");
    }
}
