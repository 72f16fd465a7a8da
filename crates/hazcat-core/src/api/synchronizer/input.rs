//! One subscriber of a synchronizer, and the messages that it has taken but not yet handed out.

use std::{
    mem,
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use arrayvec::ArrayVec;

use crate::{
    EndpointStatus, Error, Info, Kind, Result,
    api::{Loan, Subscriber, receiver::Taken},
    recv::Share,
};

pub struct Input<T: Kind + ?Sized, D> {
    /// The oldest message, and the next, which may suit a set better. Neither has been copied.
    ahead: ArrayVec<Taken<T::Info>, 2>,
    part: Part<T::Info>,
    unpaired: u64,
    subscriber: Subscriber<T, D>,
}

/// An input's part in the set that has been chosen.
enum Part<I: Info> {
    None,
    Copying,
    Ready(Share<I>),
}

/// An [`Input`] of any kind and domain.
pub trait AnyInput {
    /// Fails in a child of `fork`, and after a shutdown.
    fn check(&self) -> Result<()>;
    /// Passes the messages that would have left the queue by now, had they not been taken.
    fn expire(&mut self) -> Result<()>;
    /// Takes messages, as far as there are any and there is room.
    fn fill(&mut self) -> Result<()>;
    /// The stamp of the oldest message, or of the next.
    fn stamp(&self, index: usize) -> Option<i64>;
    /// Lets go of the oldest message.
    fn pass(&mut self);
    /// Makes the oldest message its part in a set.
    fn choose(&mut self);
    /// Whether its part is no longer on its way: it is ready, or lost.
    fn settle(&mut self) -> Result<bool>;
    fn has_part(&self) -> bool;
    fn is_ready(&self) -> bool;
    fn drop_part(&mut self);
    /// Whether it has no message, and no publisher is left to send one.
    fn has_ended(&self) -> bool;

    fn clear(&self);
    fn notify(&self);
    fn announce_sleep(&mut self);
    /// Grows whenever there is something new to announce a sleep to.
    fn changes(&self) -> u64;
    fn is_in_setup(&self) -> bool;
    fn wait_for_setup(&mut self) -> bool;
    fn descriptor(&self) -> BorrowedFd<'_>;
    fn spin(&self) -> Duration;

    fn unpaired(&self) -> u64;
    fn topic(&self) -> &str;
    fn status(&self) -> EndpointStatus;
}

impl<T: Kind + ?Sized, D> Input<T, D> {
    pub(super) fn new(subscriber: Subscriber<T, D>) -> Self {
        Self { ahead: ArrayVec::new(), part: Part::None, unpaired: 0, subscriber }
    }

    pub(super) fn take_part(&mut self) -> Option<Loan<T, D>> {
        let Part::Ready(share) = mem::replace(&mut self.part, Part::None) else { return None };
        Some(Loan::new(share))
    }
}

impl<T: Kind + ?Sized, D> AnyInput for Input<T, D> {
    fn check(&self) -> Result<()> {
        self.subscriber.receiver.origin.check()
    }

    fn expire(&mut self) -> Result<()> {
        let receiver = &mut *self.subscriber.receiver;
        receiver.catch_up()?;
        let Some(backlog) = receiver.backlog() else { return Ok(()) };
        let room = (receiver.links.owner.depth as u64).saturating_sub(backlog);
        while self.ahead.len() as u64 > room {
            self.pass();
        }
        Ok(())
    }

    fn fill(&mut self) -> Result<()> {
        while !self.ahead.is_full() {
            match self.subscriber.receiver.poll_uncopied() {
                Ok(Some(taken)) => self.ahead.push(taken),
                Ok(None) => break,
                // A set can be made without a look at the next.
                Err(Error::TooManyHolds { .. }) if !self.ahead.is_empty() => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn stamp(&self, index: usize) -> Option<i64> {
        self.ahead.get(index).map(|taken| taken.share.header.stamp())
    }

    fn pass(&mut self) {
        if let Some(taken) = self.ahead.pop_at(0) {
            self.subscriber.receiver.pass(taken);
            self.unpaired += 1;
        }
    }

    fn choose(&mut self) {
        if let Some(taken) = self.ahead.pop_at(0) {
            self.part =
                self.subscriber.receiver.begin_copy(taken).map_or(Part::Copying, Part::Ready);
        }
    }

    fn settle(&mut self) -> Result<bool> {
        let receiver = &mut *self.subscriber.receiver;
        if let Part::Copying = self.part {
            self.part = match receiver.poll_copy()? {
                Some(copy) => Part::Ready(copy),
                None if receiver.is_copying() => return Ok(false),
                None => Part::None,
            };
        }
        Ok(true)
    }

    fn has_part(&self) -> bool {
        !matches!(self.part, Part::None)
    }

    fn is_ready(&self) -> bool {
        matches!(self.part, Part::Ready(_))
    }

    fn drop_part(&mut self) {
        self.unpaired += u64::from(self.take_part().is_some());
    }

    fn has_ended(&self) -> bool {
        self.ahead.is_empty() && !self.has_part() && self.subscriber.receiver.has_ended()
    }

    fn clear(&self) {
        self.subscriber.receiver.links.poller.epoll.clear();
    }

    fn notify(&self) {
        self.subscriber.receiver.links.poller.notify();
    }

    fn announce_sleep(&mut self) {
        self.subscriber.receiver.announce_sleep();
    }

    fn changes(&self) -> u64 {
        self.subscriber.receiver.changes()
    }

    fn is_in_setup(&self) -> bool {
        self.subscriber.receiver.is_in_setup()
    }

    fn wait_for_setup(&mut self) -> bool {
        self.subscriber.receiver.wait_for_setup()
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.subscriber.receiver.links.poller.epoll.as_fd()
    }

    fn spin(&self) -> Duration {
        self.subscriber.spin
    }

    fn unpaired(&self) -> u64 {
        self.unpaired
    }

    fn topic(&self) -> &str {
        self.subscriber.topic()
    }

    fn status(&self) -> EndpointStatus {
        self.subscriber.status()
    }
}
