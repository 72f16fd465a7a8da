//! The receiving end of a topic.

use std::{
    fmt,
    marker::PhantomData,
    os::fd::{AsFd, BorrowedFd},
    sync::{
        Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{Loan, membership::Membership, receiver::Receiver};
use crate::{
    EndpointStatus, Host, Kind, Result,
    os::{event::Deadline, fork::Local},
    recv::Share,
    wait::{Waiter, wait},
};

/// A subscriber's poller, registered with the runtime on which it first had to wait.
#[cfg(feature = "tokio")]
type Reactor = tokio::io::unix::AsyncFd<std::sync::Arc<crate::os::event::Poller>>;

/// Receives messages of the kind `T`, as loans in the domain `D`.
///
/// Messages come in the order in which they were published, of all publishers together. Only one that
/// still waits for a device lets other publishers' pass it. Every message published while a link
/// stands is either received or counted as [missed](Self::missed).
///
/// The ways to wait are polling with [`try_recv`](Self::try_recv), sleeping or spinning in
/// [`recv`](Self::recv), a [`Selector`](crate::Selector) or a [`WaitSet`](crate::WaitSet), your own `poll` on its
/// [descriptor](Self::as_fd), and with the feature `tokio`, `recv_async` or as a `Stream`.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// let mut out = node.publisher::<u32>("/count").build()?;
/// let mut newest = node.subscriber::<u32>("/count").depth(1).build()?;
/// for count in 0..5 {
///     let mut message = out.loan()?;
///     *message = count;
///     out.publish(message)?;
/// }
/// assert_eq!(*newest.recv()?, 4);
/// assert_eq!(newest.missed(), 4);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Subscriber<T: Kind + ?Sized, D = Host> {
    #[cfg(feature = "tokio")]
    pub(crate) reactor: Local<Option<Reactor>>,
    pub(crate) receiver: Local<Receiver<T>>,
    pub(crate) spin: Duration,
    /// Whether the descriptor has been handed out, and so must tell the truth between calls.
    /// Relaxed: it is read only through a `&mut`.
    polled: AtomicBool,
    selectors: Membership,
    _domain: PhantomData<fn(D)>,
}

impl<T: Kind + ?Sized, D> Subscriber<T, D> {
    pub(crate) fn new(receiver: Receiver<T>, spin: Duration) -> Self {
        Self {
            #[cfg(feature = "tokio")]
            reactor: Local::new(None),
            receiver: Local::made_at(receiver.links.origin, receiver),
            spin,
            polled: AtomicBool::new(false),
            selectors: Membership::default(),
            _domain: PhantomData,
        }
    }

    /// The next message, if one is there now.
    ///
    /// A message in another domain is copied first: this starts the copy, and returns `None` until
    /// it is done, unless the subscriber is [stream-ordered](crate::SubscriberBuilder::stream_ordered).
    /// The first message in a new segment of its publisher's pool needs that segment
    /// mapped, which another thread may be doing. It waits for that once, for at most 100 ms.
    ///
    /// # Errors
    ///
    /// [`TooManyHolds`](crate::Error::TooManyHolds) if the subscriber holds all the loans that it
    /// may; the message stays. Also if a message is damaged or cannot be copied, which counts it
    /// as missed, or if a link fails for want of descriptors or memory. The subscriber goes on
    /// working after any of these.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Loan<T, D>>> {
        loop {
            self.receiver.origin.check()?;
            let found = if *self.polled.get_mut() || self.selectors.is_in_any() {
                self.poll_for_descriptor()
            } else {
                self.receiver.poll()
            };
            match found? {
                None if self.receiver.wait_for_setup() => {}
                found => return Ok(found.map(Loan::new)),
            }
        }
    }

    /// Takes the next message. After `None`, the descriptor is clear until there is more to do.
    #[inline(never)]
    pub(crate) fn poll_for_descriptor(&mut self) -> Result<Option<Share<T::Info>>> {
        let mut found = self.receiver.poll();
        if matches!(found, Ok(None)) {
            self.receiver.links.poller.epoll.clear();
            found = self.receiver.look_before_sleep(Receiver::poll);
        }
        self.keep_descriptor_ready(!matches!(found, Ok(None)));
        found
    }

    /// Only a look that found nothing may leave the descriptor clear, since more may follow any other.
    #[inline]
    pub(crate) fn keep_descriptor_ready(&mut self, has_found: bool) {
        if *self.polled.get_mut() && has_found {
            self.receiver.links.poller.notify();
        } else if self.selectors.is_in_any() && has_found {
            self.receiver.leave_readable_if_more();
        }
    }

    /// From now on, and while the result lives, its descriptor is readable when it has more to do.
    pub(crate) fn join_selector(&mut self) -> Result<Weak<()>> {
        self.receiver.origin.check()?;
        let life = self.selectors.join();
        self.keep_descriptor_ready(true);
        Ok(life)
    }

    /// Waits for the next message, for as long as it takes: publishers may come and go meanwhile.
    /// A signal's handler runs, and the wait goes on.
    ///
    /// # Errors
    ///
    /// As for [`try_recv`](Self::try_recv).
    #[inline]
    pub fn recv(&mut self) -> Result<Loan<T, D>> {
        loop {
            if let Some(loan) = self.wait(Duration::MAX, false)? {
                return Ok(loan);
            }
        }
    }

    /// Waits for the next message, or returns `None` after `timeout`.
    ///
    /// # Errors
    ///
    /// As for [`try_recv`](Self::try_recv).
    #[inline]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Loan<T, D>>> {
        if timeout.is_zero() { self.try_recv() } else { self.wait(timeout, false) }
    }

    /// Waits for the next message, or returns `None` once its publishers have all ended or died and
    /// nothing is left to read. Until it has had a publisher, it waits for one. One that comes and
    /// goes without a message may pass unnoticed, unless it was linked when `build` returned.
    ///
    /// `None` is not final: if another publisher comes, later calls return its messages.
    ///
    /// ```
    /// # let directory = tempfile::tempdir()?;
    /// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
    /// let mut input = node.subscriber::<u32>("/count").build()?;
    /// let mut out = node.publisher::<u32>("/count").build()?;
    /// for count in 1..=3 {
    ///     let mut message = out.loan()?;
    ///     *message = count;
    ///     out.publish(message)?;
    /// }
    /// drop(out);
    ///
    /// let mut sum = 0;
    /// while let Some(count) = input.recv_or_end()? {
    ///     sum += *count;
    /// }
    /// assert_eq!(sum, 6);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`try_recv`](Self::try_recv).
    pub fn recv_or_end(&mut self) -> Result<Option<Loan<T, D>>> {
        self.wait(Duration::MAX, true)
    }

    /// [`recv_or_end`](Self::recv_or_end) without blocking the thread. It is cancel-safe.
    ///
    /// # Errors
    ///
    /// As for [`try_recv`](Self::try_recv).
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime that has I/O enabled.
    #[cfg(feature = "tokio")]
    pub async fn recv_or_end_async(&mut self) -> Result<Option<Loan<T, D>>> {
        use std::{future::poll_fn, pin::Pin, task::Poll};

        use futures_core::Stream;

        poll_fn(|context| match Pin::new(&mut *self).poll_next(context) {
            Poll::Pending if self.receiver.has_ended() => Poll::Ready(Ok(None)),
            polled => polled.map(Option::transpose),
        })
        .await
    }

    #[inline(always)]
    fn wait(&mut self, timeout: Duration, or_end: bool) -> Result<Option<Loan<T, D>>> {
        self.receiver.origin.check()?;
        self.receiver.drop_overtaken(true);
        let waiter = &mut MessageWait { receiver: &mut self.receiver, or_end };
        let found = wait(waiter, self.spin, timeout).map(Option::flatten);
        self.keep_descriptor_ready(!matches!(found, Ok(None)));
        Ok(found?.map(Loan::new))
    }

    /// Whether [`recv_or_end`](Self::recv_or_end) would return `None`, as of the last receive. A
    /// [`Selector`](crate::Selector) has the subscriber ready when a publisher ends.
    pub fn has_ended(&self) -> bool {
        self.receiver.has_ended()
    }

    /// How many messages it has lost, of all causes. Losses are counted as it reads past them, so
    /// the count is complete when `try_recv` finds nothing.
    pub fn missed(&self) -> u64 {
        self.receiver.links.counters.missed().total()
    }

    /// How many publishers are linked now.
    pub fn publisher_count(&self) -> usize {
        if self.receiver.origin.is_inherited() {
            return 0;
        }
        let links = self.receiver.links.all();
        links.iter().filter(|link| !link.carries_copies() && !link.is_closed()).count()
    }

    /// Its identity, which no other endpoint has had.
    pub fn id(&self) -> u64 {
        self.receiver.links.owner.id
    }

    /// The topic's full name.
    pub fn topic(&self) -> &str {
        &self.receiver.links.owner.topic
    }

    /// Its counters, as [`Node::survey`](crate::Node::survey) shows them to others.
    pub fn status(&self) -> EndpointStatus {
        let registered = &self.receiver.registered;
        if self.receiver.origin.is_inherited() {
            return registered.registration.status(&<_>::default(), 0);
        }
        if let Some(sender) = &registered.sender {
            sender.reclaim();
        }
        registered.status()
    }
}

/// A wait for a message. With `or_end` it also finds `None`, once all publishers have ended.
struct MessageWait<'a, T: Kind + ?Sized> {
    receiver: &'a mut Local<Receiver<T>>,
    or_end: bool,
}

impl<T: Kind + ?Sized> MessageWait<'_, T> {
    #[inline(always)]
    fn outcome(&self, found: Option<Share<T::Info>>) -> Option<Option<Share<T::Info>>> {
        (found.is_some() || self.or_end && self.receiver.has_ended()).then_some(found)
    }
}

impl<T: Kind + ?Sized> Waiter for MessageWait<'_, T> {
    type Found = Option<Share<T::Info>>;

    #[inline(always)]
    fn look(&mut self) -> Result<Option<Self::Found>> {
        let found = self.receiver.poll()?;
        Ok(self.outcome(found))
    }

    fn look_before_sleep(&mut self) -> Result<Option<Self::Found>> {
        let found = self.receiver.look_before_sleep(Receiver::poll)?;
        Ok(self.outcome(found))
    }

    fn sleep(&mut self, deadline: Deadline) -> Result<()> {
        self.receiver.links.poller.epoll.wait(deadline)
    }

    fn must_stop_spinning(&mut self) -> bool {
        self.receiver.poll_fences();
        self.receiver.is_in_setup() || self.receiver.origin.check().is_err()
    }

    fn is_imminent(&mut self) -> bool {
        self.receiver.is_imminent()
    }
}

impl<T: Kind + ?Sized, D> AsFd for Subscriber<T, D> {
    /// A descriptor for `poll`, `epoll` or any event loop. It is readable whenever
    /// [`try_recv`](Self::try_recv) may have something to do, and stays so until that returns
    /// `None`. Do not read from it.
    ///
    /// From the first call on, `try_recv` makes a system call to keep it so.
    fn as_fd(&self) -> BorrowedFd<'_> {
        let poller = &self.receiver.links.poller;
        if !self.receiver.origin.is_inherited() && !self.polled.swap(true, Relaxed) {
            poller.notify();
        }
        poller.epoll.as_fd()
    }
}

impl<T: Kind + ?Sized, D> fmt::Debug for Subscriber<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let owner = &self.receiver.links.owner;
        out.debug_struct("Subscriber")
            .field("topic", &owner.topic)
            .field("domain", &owner.domain)
            .finish()
    }
}
