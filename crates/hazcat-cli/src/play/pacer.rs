//! When each message of a replay is due, and the time that `/clock` tells meanwhile.

use std::time::{Duration, Instant};

use anyhow::Result;
use hazcat::{
    Publisher,
    ros::{builtin_interfaces::Time, rosgraph_msgs::Clock},
};

use super::keys::{Key, Keys};
use crate::interrupt::Interrupt;

/// `/clock` tells a message's time before it is played, unless it has told one this many
/// nanoseconds earlier or less.
const CLOCK_LAG: u64 = 1_000_000;

/// Times are the bag's, in nanoseconds.
pub struct Pacer<'a> {
    interrupt: &'a Interrupt,
    rate: f64,
    keys: Option<Keys>,
    /// With the real time between two of its messages, and the time that it last told.
    clock: Option<(Publisher<Clock>, Duration, Option<u64>)>,
    /// The bag's time, and when it was that. `None` before the first message.
    anchor: Option<(u64, Instant)>,
    is_paused: bool,
    /// Messages that may pass while it is paused.
    steps: u64,
}

impl<'a> Pacer<'a> {
    pub fn new(
        interrupt: &'a Interrupt,
        rate: f64,
        (keys, is_paused): (Option<Keys>, bool),
        clock: Option<(Publisher<Clock>, Duration)>,
    ) -> Self {
        let clock = clock.map(|(output, period)| (output, period, None));
        Self { interrupt, rate, keys, clock, anchor: None, is_paused, steps: 0 }
    }

    /// Makes the next message due at once.
    pub fn restart(&mut self) {
        self.anchor = None;
    }

    /// Returns when a message of this time is to be played.
    pub fn wait_for(&mut self, time: u64) -> Result<()> {
        loop {
            self.interrupt.check()?;
            let (from, since) = *self.anchor.get_or_insert_with(|| (time, Instant::now()));
            let passed =
                if self.is_paused { 0.0 } else { since.elapsed().as_secs_f64() * self.rate };
            let now = from.saturating_add((passed * 1e9) as u64).min(time);
            if self.is_paused && self.steps > 0 {
                (self.steps, self.anchor) = (self.steps - 1, Some((time, since)));
                return self.tell(time, 0);
            }
            let is_due = !self.is_paused && now == time;
            self.tell(now, if is_due { CLOCK_LAG } else { 0 })?;
            let left = Duration::try_from_secs_f64((time - now) as f64 / 1e9 / self.rate);
            let left = left.ok().filter(|_| !self.is_paused);
            let pause =
                left.into_iter().chain(self.clock.as_ref().map(|(_, period, _)| *period)).min();
            // Keys are read even when it is behind.
            if !is_due || self.keys.is_some() {
                self.sleep(pause, time)?;
            }
            if is_due && !self.is_paused {
                return Ok(());
            }
        }
    }

    /// It ends early for a key. The next message has the time `next`.
    fn sleep(&mut self, pause: Option<Duration>, next: u64) -> Result<()> {
        let keys = self.keys.as_ref().and_then(Keys::descriptor);
        let deadline = pause.and_then(|pause| Instant::now().checked_add(pause));
        if self.interrupt.wait(keys, deadline)? != [true] {
            return Ok(());
        }
        for key in self.keys.iter().flat_map(Keys::read) {
            match (key, &mut self.anchor) {
                (Key::Pause, Some((time, since))) => {
                    if !self.is_paused {
                        let passed = since.elapsed().as_secs_f64() * self.rate * 1e9;
                        *time = time.saturating_add(passed as u64).min(next);
                    }
                    (*since, self.is_paused, self.steps) = (Instant::now(), !self.is_paused, 0);
                }
                (Key::Step, _) if self.is_paused => self.steps += 1,
                _ => {}
            }
        }
        Ok(())
    }

    /// Publishes the time, unless what was last told is less than `lag` behind.
    fn tell(&mut self, time: u64, lag: u64) -> Result<()> {
        let Some((output, _, told)) = &mut self.clock else { return Ok(()) };
        if told.is_none_or(|told| time.abs_diff(told) >= lag) {
            *told = Some(time);
            let sec = (time / 1_000_000_000).try_into().unwrap_or(i32::MAX);
            output.send(&Clock { clock: Time { sec, nanosec: (time % 1_000_000_000) as u32 } })?;
        }
        Ok(())
    }
}
