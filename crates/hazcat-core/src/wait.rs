//! The one loop by which every blocking call waits: spin, announce, look, sleep.

use std::{hint, thread, time::Duration};

use crate::{
    Result,
    os::{event::Deadline, interrupt},
};

/// The longest that a thread spins for one piece of a device's work, unless its user has asked for
/// more. It is a few times what waking a thread takes.
pub const SPIN: Duration = Duration::from_micros(100);
/// Looks between two readings of the clock, which costs more than a look.
const LOOKS: usize = 64;
/// The longest that a call without a time-out gives another thread of this process to finish
/// set-up that the call needs, such as mapping a new segment.
const SETUP_WAIT: Duration = Duration::from_millis(100);
/// The sleep between two looks at such set-up.
const SETUP_NAP: Duration = Duration::from_micros(20);

/// Something to wait for.
pub(crate) trait Waiter {
    type Found;

    fn look(&mut self) -> Result<Option<Self::Found>>;

    /// Asks to be woken, and then looks. After `None`, `sleep` ends when that may have changed.
    fn look_before_sleep(&mut self) -> Result<Option<Self::Found>>;

    /// It may end early, for any reason.
    fn sleep(&mut self, deadline: Deadline) -> Result<()>;

    /// Asked now and then while spinning: whether only `look_before_sleep` can get further, or the
    /// core is needed by another thread.
    fn must_stop_spinning(&mut self) -> bool {
        false
    }

    /// Whether a device is about to finish what is awaited, sooner than a sleeper would wake.
    fn is_imminent(&mut self) -> bool {
        false
    }
}

/// Polls for as long as `spin`, and then sleeps. Returns `None` after `timeout`.
#[inline(always)]
pub(crate) fn wait<W: Waiter>(
    waiter: &mut W,
    spin: Duration,
    timeout: Duration,
) -> Result<Option<W::Found>> {
    let (mut ends, mut rounds) = (None, 0u8);
    loop {
        for _ in 0..if spin.is_zero() { 1 } else { LOOKS } {
            match waiter.look()? {
                None => hint::spin_loop(),
                found => return Ok(found),
            }
        }
        let [spin_end, deadline] =
            *ends.get_or_insert_with(|| [spin, timeout].map(Deadline::after));
        if spin.is_zero() || spin_end.passed() || deadline.passed() || waiter.must_stop_spinning() {
            return sleep_until(waiter, deadline);
        }
        // Seldom, since it may take a system call.
        rounds = rounds.wrapping_add(1);
        if rounds == 0 {
            interrupt::check()?;
        }
    }
}

#[inline(never)]
fn sleep_until<W: Waiter>(waiter: &mut W, deadline: Deadline) -> Result<Option<W::Found>> {
    loop {
        let mut device_end = None;
        while waiter.is_imminent()
            && !device_end.get_or_insert_with(|| Deadline::after(SPIN)).passed()
            && !deadline.passed()
        {
            hint::spin_loop();
            if let Some(found) = waiter.look()? {
                return Ok(Some(found));
            }
        }
        let found = waiter.look_before_sleep()?;
        if found.is_some() || deadline.passed() {
            return Ok(found);
        }
        waiter.sleep(deadline)?;
        if let Some(found) = waiter.look()? {
            return Ok(Some(found));
        }
    }
}

/// Announces a sleep and looks, until the look has found nothing new to announce the sleep to.
///
/// A look may find a new link, or begin a copy. `changes` counts such things.
pub(crate) fn announce_and_look<S: ?Sized, F>(
    subject: &mut S,
    changes: impl Fn(&S) -> u64,
    announce: impl Fn(&mut S),
    look: impl Fn(&mut S) -> Result<Option<F>>,
) -> Result<Option<F>> {
    loop {
        let before = changes(subject);
        announce(subject);
        let found = look(subject)?;
        if found.is_some() || changes(subject) == before {
            return Ok(found);
        }
    }
}

/// Lets a call that does not block wait a little for set-up, so that a message that has been
/// published is there to take even if it is the first in a new segment.
///
/// Set-up that takes longer, as with a stopped accelerator server, is waited for only once.
#[derive(Default)]
pub(crate) struct SetupWait(Option<Deadline>);

impl SetupWait {
    /// Sleeps briefly and returns true, or returns false once the time is used up.
    #[cold]
    pub(crate) fn nap(&mut self) -> bool {
        let has_time = !self.0.get_or_insert_with(|| Deadline::after(SETUP_WAIT)).passed();
        if has_time {
            thread::sleep(SETUP_NAP);
        }
        has_time
    }

    /// The set-up is over, so the next one gets the whole time.
    #[inline]
    pub(crate) fn reset(&mut self) {
        self.0 = None;
    }
}
