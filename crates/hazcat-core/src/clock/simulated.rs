//! A time that is set from outside, and the timers on it.

use std::sync::{
    Arc, Mutex, Weak,
    atomic::{AtomicI64, Ordering::Relaxed},
    mpsc,
};

use crate::{
    Guard,
    os::{event::Event, fork::Origin, lock},
};

#[derive(Debug, Default)]
pub(crate) struct SimulatedTime {
    /// Relaxed: it is stored before any tick is written, and the system calls that write and read a
    /// tick order the two. It changes only while `timers` is locked.
    now: AtomicI64,
    timers: Mutex<Timers>,
}

#[derive(Debug, Default)]
struct Timers {
    has_time: bool,
    all: Vec<Schedule>,
}

#[derive(Debug)]
struct Schedule {
    /// An eventfd, which counts as a timerfd does. It is gone once its timer is.
    ticks: Weak<std::os::fd::OwnedFd>,
    period: i64,
    /// When its current period began.
    since: i64,
}

impl SimulatedTime {
    pub(super) fn now(&self) -> i64 {
        self.now.load(Relaxed)
    }

    pub(super) fn add_timer(&self, ticks: &Event, period: i64) {
        let mut timers = lock(&self.timers);
        timers.all.retain(|timer| timer.ticks.strong_count() > 0);
        timers.all.push(Schedule { ticks: Arc::downgrade(&ticks.0), period, since: self.now() });
    }

    /// Wakes whoever waits for one of its timers, once it will never be set again.
    pub(crate) fn end(&self) {
        let timers = lock(&self.timers);
        timers.all.iter().filter_map(|it| it.ticks.upgrade()).for_each(|it| Event(it).notify());
    }

    /// Sets the time from the one before, and has its timers tick.
    pub(crate) fn update(&self, next: impl FnOnce(i64) -> i64) {
        let mut timers = lock(&self.timers);
        let (before, now) = (self.now(), next(self.now()));
        self.now.store(now, Relaxed);
        let starts_anew = !std::mem::replace(&mut timers.has_time, true) || now < before;
        for Schedule { ticks, period, since } in &mut timers.all {
            if starts_anew {
                *since = now;
            }
            let (elapsed, period) = (now.abs_diff(*since), period.unsigned_abs());
            if let Some(ticks) = ticks.upgrade().filter(|_| elapsed >= period) {
                *since = now - (elapsed % period) as i64;
                Event(ticks).add(elapsed / period);
            }
        }
    }
}

/// Ends the thread that follows `/clock` when it is dropped.
pub(crate) struct Driver {
    pub(crate) stop: Guard,
    /// Its sender is dropped once the thread has left its topic.
    pub(crate) ended: Mutex<mpsc::Receiver<()>>,
    pub(crate) origin: Origin,
}

impl Drop for Driver {
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            self.stop.trigger();
            // So that the node has left the directory if the process exits next.
            let _ = lock(&self.ended).recv();
        }
    }
}
