//! What may end the sleeps of this thread early: guards, and signals.

use std::{cell::RefCell, mem};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
};

use super::event::{Deadline, Event};
use crate::{Error, Result, error::During};

#[derive(Clone, Default)]
pub(crate) struct Interrupts {
    pub(crate) events: Vec<Event>,
    pub(crate) on_signal: bool,
}

thread_local! {
    static CURRENT: RefCell<Interrupts> =
        const { RefCell::new(Interrupts { events: Vec::new(), on_signal: false }) };
}

/// Runs `work` with this thread's interrupts as `change` leaves them.
pub(crate) fn with<R>(change: impl FnOnce(&mut Interrupts), work: impl FnOnce() -> R) -> R {
    struct Restore(Interrupts);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(mem::take(&mut self.0));
        }
    }

    // A thread that is ending has none left, and its destructors may still call this.
    let _restore = CURRENT.try_with(|current| {
        let before = Restore(current.borrow().clone());
        change(&mut current.borrow_mut());
        before
    });
    work()
}

/// Runs `work` so that nothing interrupts it, for a wait that must not end early.
pub fn uninterrupted<R>(work: impl FnOnce() -> R) -> R {
    if is_possible() { with(|all| *all = Interrupts::default(), work) } else { work() }
}

pub(crate) fn is_possible() -> bool {
    let has_any = |all: &Interrupts| all.on_signal || !all.events.is_empty();
    CURRENT.try_with(|current| has_any(&current.borrow())).unwrap_or(false)
}

/// Fails if a guard of this thread is triggered. It is for waits that do not sleep on a descriptor.
#[inline(never)]
pub(crate) fn check() -> Result<()> {
    if is_possible() { sleep(&[], Deadline::after(<_>::default())) } else { Ok(()) }
}

/// Sleeps until a descriptor is ready or the deadline, and fails if it is interrupted.
pub(super) fn sleep(fds: &[PollFd<'_>], deadline: Deadline) -> Result<()> {
    CURRENT.with_borrow(|Interrupts { events, on_signal }| {
        let guards = events.iter().map(|event| PollFd::new(event, PollFlags::IN));
        let mut all: Vec<_> = fds.iter().cloned().chain(guards).collect();
        match poll(&mut all, deadline.timespec().as_ref()) {
            Err(Errno::INTR) if *on_signal => return Err(Error::Interrupted),
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error).during("wait"),
        }
        let [is_ready, is_triggered] = <[_; 2]>::from(all.split_at(fds.len()))
            .map(|some| some.iter().any(|fd| !fd.revents().is_empty()));
        if is_triggered && !is_ready { Err(Error::Interrupted) } else { Ok(()) }
    })
}
