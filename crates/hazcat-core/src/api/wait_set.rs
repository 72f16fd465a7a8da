//! Waiting for several subscribers at once.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use rustix::event::{PollFd, PollFlags};

use self::sealed::Next;
use super::{Subscriber, receiver::Receiver};
use crate::{
    Kind, Result,
    os::event::{Deadline, wait_any},
    wait::{Waiter, wait},
};

/// Waits on one thread for any of several subscribers, of any kinds and domains.
///
/// It borrows them only while it waits, so they can be used freely in between.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// let mut images = node.subscriber::<hazcat::Image>("/image").build()?;
/// let mut speeds = node.subscriber::<f32>("/speed").build()?;
/// # let mut out = node.publisher::<f32>("/speed").build()?;
/// # let speed = out.loan()?;
/// # out.publish(speed)?;
///
/// let mut set = hazcat::WaitSet::new();
/// match set.wait(&mut [&mut images, &mut speeds], None)? {
///     Some(0) => println!("an image of {} bytes", images.recv()?.len()),
///     _ => println!("speed {}", *speeds.recv()?),
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
pub struct WaitSet {
    /// The subscriber to try first, which goes round so that none is starved.
    turn: usize,
    /// Always empty: only its memory is kept between waits.
    fds: Vec<PollFd<'static>>,
    /// Whose descriptors are worth a system call to clear, by index. A wrong guess does no harm: one
    /// that is left readable ends the next sleep at once, and so is found out.
    was_readable: Vec<bool>,
}

/// What a [`WaitSet`] can wait for: any [`Subscriber`], [`Server`](crate::Server) or
/// [`Synchronizer`](crate::Synchronizer).
pub trait Waitable: sealed::Waitable {}

pub(crate) mod sealed {
    use super::{BorrowedFd, Duration, Result};

    /// What a wait set is about to do if a look finds nothing.
    #[derive(Clone, Copy, PartialEq)]
    pub enum Next {
        Look,
        /// Sleep until the descriptor is readable.
        Sleep,
        /// The same, but the descriptor is probably readable now, and must be cleared first.
        ClearAndSleep,
    }

    pub trait Waitable {
        /// Whether a message is set aside for the next receive.
        fn is_ready(&mut self, next: Next) -> Result<bool>;
        /// Whether a message waits for set-up by another thread of this process.
        fn is_in_setup(&self) -> bool;
        /// Gives that set-up a moment, and returns whether to look again.
        fn wait_for_setup(&mut self) -> bool;
        fn descriptor(&self) -> BorrowedFd<'_>;
        fn spin(&self) -> Duration;
    }
}

impl<T: Kind + ?Sized, D> Waitable for Subscriber<T, D> {}

impl<T: Kind + ?Sized, D> sealed::Waitable for Subscriber<T, D> {
    fn is_ready(&mut self, next: Next) -> Result<bool> {
        self.receiver.origin.check()?;
        if next == Next::ClearAndSleep {
            self.receiver.links.poller.epoll.clear();
        }
        let look = |receiver: &mut Receiver<T>| Ok(receiver.make_ready()?.then_some(()));
        let found = match next {
            Next::Look => look(&mut self.receiver),
            Next::Sleep | Next::ClearAndSleep => self.receiver.look_before_sleep(look),
        };
        self.keep_descriptor_ready(!matches!(found, Ok(None)));
        Ok(found?.is_some())
    }

    fn is_in_setup(&self) -> bool {
        self.receiver.is_in_setup()
    }

    fn wait_for_setup(&mut self) -> bool {
        self.receiver.wait_for_setup()
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.receiver.links.poller.epoll.as_fd()
    }

    fn spin(&self) -> Duration {
        self.spin
    }
}

/// Implements the sealed trait by handing each call to a field.
macro_rules! forward_waitable {
    ($this:ident => $inner:expr) => {
        fn is_ready(&mut $this, next: $crate::api::sealed::Next) -> $crate::Result<bool> {
            $inner.is_ready(next)
        }

        fn is_in_setup(&$this) -> bool {
            $inner.is_in_setup()
        }

        fn wait_for_setup(&mut $this) -> bool {
            $inner.wait_for_setup()
        }

        fn descriptor(&$this) -> std::os::fd::BorrowedFd<'_> {
            $inner.descriptor()
        }

        fn spin(&$this) -> std::time::Duration {
            $inner.spin()
        }
    };
}
pub(crate) use forward_waitable;

impl<W: Waitable + ?Sized> Waitable for &mut W {}

impl<W: sealed::Waitable + ?Sized> sealed::Waitable for &mut W {
    forward_waitable!(self => (**self));
}

impl WaitSet {
    /// A wait set. It takes no resources of the system.
    pub fn new() -> Self {
        Self::default()
    }

    /// Waits until one of `subscribers` has a message, and returns its index; its next receive
    /// then succeeds at once. Returns `None` after `timeout`.
    ///
    /// It first polls for the longest [`spin`](crate::SubscriberBuilder::spin) among them.
    ///
    /// # Errors
    ///
    /// Any that [`Subscriber::try_recv`] would give.
    pub fn wait(
        &mut self,
        subscribers: &mut [&mut dyn Waitable],
        timeout: Option<Duration>,
    ) -> Result<Option<usize>> {
        self.wait_slice(subscribers, timeout)
    }

    /// Like [`wait`](Self::wait), for subscribers that are all of one type.
    ///
    /// # Errors
    ///
    /// As for `wait`.
    pub fn wait_slice(
        &mut self,
        subscribers: &mut [impl Waitable],
        timeout: Option<Duration>,
    ) -> Result<Option<usize>> {
        self.was_readable.resize(subscribers.len(), true);
        let spin = subscribers.iter().map(|subscriber| subscriber.spin()).max().unwrap_or_default();
        let (waiter, timeout) =
            (&mut AnyWait { set: self, subscribers }, timeout.unwrap_or(Duration::MAX));
        loop {
            let found = wait(waiter, spin, timeout)?;
            // Without a time-out it finds what `try_recv` would.
            let may_look_again = found.is_none() && timeout.is_zero();
            if !may_look_again || !waiter.subscribers.iter_mut().any(|it| it.wait_for_setup()) {
                return Ok(found);
            }
        }
    }
}

struct AnyWait<'a, W> {
    set: &'a mut WaitSet,
    subscribers: &'a mut [W],
}

impl<W: Waitable> AnyWait<'_, W> {
    fn find(&mut self, will_sleep: bool) -> Result<Option<usize>> {
        let WaitSet { turn, was_readable, .. } = self.set;
        for _ in 0..self.subscribers.len() {
            let index = *turn % self.subscribers.len();
            *turn = index + 1;
            let next = match (will_sleep, was_readable[index]) {
                (false, _) => Next::Look,
                (true, false) => Next::Sleep,
                (true, true) => Next::ClearAndSleep,
            };
            if self.subscribers[index].is_ready(next)? {
                was_readable[index] = true;
                return Ok(Some(index));
            }
        }
        Ok(None)
    }
}

impl<W: Waitable> Waiter for AnyWait<'_, W> {
    type Found = usize;

    fn look(&mut self) -> Result<Option<usize>> {
        self.find(false)
    }

    fn look_before_sleep(&mut self) -> Result<Option<usize>> {
        self.find(true)
    }

    fn sleep(&mut self, deadline: Deadline) -> Result<()> {
        let mut fds: Vec<PollFd<'_>> = std::mem::take(&mut self.set.fds);
        let descriptors = self.subscribers.iter().map(|subscriber| subscriber.descriptor());
        fds.extend(descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        let woken = wait_any(&mut fds, deadline);
        for (was_readable, fd) in self.set.was_readable.iter_mut().zip(&fds) {
            *was_readable = !fd.revents().is_empty();
        }
        // Collecting in place keeps the memory, and ends the borrows.
        self.set.fds = fds.into_iter().map_while(|_| None).collect();
        woken
    }

    fn must_stop_spinning(&mut self) -> bool {
        self.subscribers.iter().any(|subscriber| subscriber.is_in_setup())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Node;

    #[test]
    fn a_descriptor_that_became_readable_unseen_is_cleared_rather_than_polled_for_ever() {
        let directory = tempfile::tempdir().unwrap();
        let node = Node::builder("node").directory(&directory).build().unwrap();
        let [mut a, mut b] = ["/a", "/b"].map(|t| node.subscriber::<u64>(t).build().unwrap());
        let mut set = WaitSet { was_readable: vec![false; 2], ..WaitSet::new() };
        let poller = b.receiver.links.poller.clone();
        poller.notify();
        let deadline = Deadline::after(Duration::from_secs(30));
        loop {
            let found = set.wait(&mut [&mut a, &mut b], Some(Duration::from_millis(1)));
            assert_eq!(found.unwrap(), None);
            let mut fds = [PollFd::new(&poller, PollFlags::IN)];
            wait_any(&mut fds, Deadline::after(Duration::ZERO)).unwrap();
            if fds[0].revents().is_empty() {
                break;
            }
            assert!(!deadline.passed(), "it is still readable");
        }
    }
}
