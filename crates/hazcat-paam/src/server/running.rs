//! The wait for one launch or copy that has started.

use std::{sync::Arc, time::Duration};

use hazcat_core::{
    __internal::{Alarm, Forecast, Pace, SPIN},
    Result,
    domain::Fence,
};

pub(super) struct Running {
    fence: Box<dyn Fence>,
    pace: Pace,
    forecast: Arc<Forecast>,
    /// What `pace` said at the last poll.
    pause: Duration,
    /// A chain's launch is timed by the polls, and its bound allows only a short delay.
    is_of_chain: bool,
}

impl Running {
    pub(super) fn new(fence: Box<dyn Fence>, forecast: &Arc<Forecast>, is_of_chain: bool) -> Self {
        let (pace, forecast) = (Pace::new(forecast), forecast.clone());
        Self { fence, pace, forecast, pause: Duration::ZERO, is_of_chain }
    }

    /// As `Fence::poll`.
    pub(super) fn poll(&mut self) -> Result<bool> {
        let has_passed = self.fence.poll()?;
        match has_passed {
            true => self.pace.end(&self.forecast),
            false => self.pause = self.pace.pause(),
        }
        Ok(has_passed)
    }

    /// How long the dispatcher may sleep for its sake. Poll once more before sleeping.
    pub(super) fn watch(&mut self, alarm: &Alarm) -> Duration {
        let pause = if alarm.watch(&mut *self.fence) { Duration::MAX } else { self.pause };
        if self.is_of_chain { pause.min(SPIN / 2) } else { pause }
    }
}
