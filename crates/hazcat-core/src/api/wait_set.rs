//! Waiting for several subscribers at once.

use std::{os::fd::BorrowedFd, time::Duration};

use rustix::event::{PollFd, PollFlags};

use super::{Subscriber, subscriber::spin};
use crate::{
    Kind, Result,
    os::event::{Deadline, wait_any},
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
    /// Whose events are worth a system call to silence, by index. A wrong guess does no harm: a event
    /// that is left ringing ends the next sleep at once, and so is found out.
    rang: Vec<bool>,
}

/// What a [`WaitSet`] can wait for: any [`Subscriber`] or [`Server`](crate::Server).
pub trait Waitable: sealed::Waitable {}

pub(crate) mod sealed {
    use super::{BorrowedFd, Duration, Result};

    pub trait Waitable {
        /// Whether a message is set aside for the next receive. If not, and `before_sleep`, the
        /// event will ring when it is worth asking again. It is silenced first only if it `rang`.
        fn is_ready(&mut self, before_sleep: bool, rang: bool) -> Result<bool>;
        fn event(&self) -> BorrowedFd<'_>;
        fn spin(&self) -> Duration;
    }
}

impl<T: Kind + ?Sized, D> Waitable for Subscriber<T, D> {}

impl<T: Kind + ?Sized, D> sealed::Waitable for Subscriber<T, D> {
    fn is_ready(&mut self, before_sleep: bool, rang: bool) -> Result<bool> {
        self.receiver.origin.check()?;
        let found = match (before_sleep, rang) {
            (false, _) => self.receiver.poll(),
            (true, false) => self.receiver.announce_and_poll(),
            (true, true) => self.receiver.poll_before_sleep(),
        };
        self.keep_descriptor_ready(&found);
        self.receiver.ready = found?;
        Ok(self.receiver.ready.is_some())
    }

    fn event(&self) -> BorrowedFd<'_> {
        std::os::fd::AsFd::as_fd(&self.receiver.incoming.event)
    }

    fn spin(&self) -> Duration {
        self.spin
    }
}

impl<W: Waitable + ?Sized> Waitable for &mut W {}

impl<W: sealed::Waitable + ?Sized> sealed::Waitable for &mut W {
    fn is_ready(&mut self, before_sleep: bool, rang: bool) -> Result<bool> {
        (**self).is_ready(before_sleep, rang)
    }

    fn event(&self) -> BorrowedFd<'_> {
        (**self).event()
    }

    fn spin(&self) -> Duration {
        (**self).spin()
    }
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
        let deadline = timeout.map_or(Deadline::NEVER, Deadline::after);
        self.rang.resize(subscribers.len(), true);
        let longest = subscribers.iter().map(|subscriber| subscriber.spin()).max();
        let mut found =
            spin(longest.unwrap_or_default(), deadline, || self.find(subscribers, false))?;
        while found.is_none() {
            found = self.find(subscribers, true)?;
            if found.is_some() || deadline.passed() {
                break;
            }
            let mut fds: Vec<PollFd<'_>> = std::mem::take(&mut self.fds);
            fds.extend(
                subscribers.iter().map(|s| PollFd::from_borrowed_fd(s.event(), PollFlags::IN)),
            );
            let woken = wait_any(&mut fds, deadline);
            self.rang.iter_mut().zip(&fds).for_each(|(rang, fd)| *rang = !fd.revents().is_empty());
            // Collecting in place keeps the memory, and ends the borrows.
            self.fds = fds.into_iter().map_while(|_| None).collect();
            woken?;
            found = self.find(subscribers, false)?;
        }
        Ok(found)
    }

    fn find(
        &mut self,
        subscribers: &mut [impl Waitable],
        before_sleep: bool,
    ) -> Result<Option<usize>> {
        for _ in 0..subscribers.len() {
            let index = self.turn % subscribers.len();
            self.turn = index + 1;
            if subscribers[index].is_ready(before_sleep, self.rang[index])? {
                self.rang[index] = true;
                return Ok(Some(index));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Node;

    #[test]
    fn a_event_that_rang_unseen_is_silenced_rather_than_polled_for_ever() {
        let directory = tempfile::tempdir().unwrap();
        let node = Node::builder("node").directory(&directory).build().unwrap();
        let [mut a, mut b] = ["/a", "/b"].map(|t| node.subscriber::<u64>(t).build().unwrap());
        let mut set = WaitSet { rang: vec![false; 2], ..WaitSet::new() };
        let event = b.receiver.incoming.event.clone();
        event.notify();
        let deadline = Deadline::after(Duration::from_secs(30));
        loop {
            let found = set.wait(&mut [&mut a, &mut b], Some(Duration::from_millis(1)));
            assert_eq!(found.unwrap(), None);
            let mut fds = [PollFd::new(&event, PollFlags::IN)];
            wait_any(&mut fds, Deadline::after(Duration::ZERO)).unwrap();
            if fds[0].revents().is_empty() {
                break;
            }
            assert!(!deadline.passed(), "it still rings");
        }
    }
}
