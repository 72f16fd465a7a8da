//! The receiving end of a topic.

use std::{
    fmt, hint,
    marker::PhantomData,
    os::fd::{AsFd, BorrowedFd},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use super::{Loan, receiver::Receiver};
use crate::{
    EndpointStatus, Host, Kind, Result,
    os::{event::Deadline, fork::Local},
};

/// Receives messages of the kind `T`, as loans in the domain `D`.
///
/// Each publisher's messages come in order, and publishers take turns. Every message published
/// while a link stands is either received or counted as [missed](Self::missed).
///
/// There are five ways to wait: polling with [`try_recv`](Self::try_recv), sleeping or spinning in
/// [`recv`](Self::recv), a [`WaitSet`](crate::WaitSet), your own `poll` on its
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
    pub(crate) reactor: Local<Option<crate::interop::tokio::Reactor>>,
    pub(crate) receiver: Local<Receiver<T>>,
    pub(crate) spin: Duration,
    /// Whether the descriptor has been handed out, and so must tell the truth between calls.
    /// Relaxed: it is read only through a `&mut`.
    polled: AtomicBool,
    _domain: PhantomData<fn(D)>,
}

impl<T: Kind + ?Sized, D> Subscriber<T, D> {
    pub(crate) fn new(receiver: Receiver<T>, spin: Duration) -> Self {
        Self {
            #[cfg(feature = "tokio")]
            reactor: Local::new(None),
            receiver: Local::new(receiver),
            spin,
            polled: AtomicBool::new(false),
            _domain: PhantomData,
        }
    }

    /// The next message, if one is there now.
    ///
    /// A message in another domain is copied first: this starts the copy, and returns `None` until
    /// it is done.
    ///
    /// # Errors
    ///
    /// [`TooManyHolds`](crate::Error::TooManyHolds) if the subscriber holds all the loans that it
    /// may; the message stays. Also if a message is damaged or cannot be copied, which counts it
    /// as missed, or if a link fails for want of descriptors or memory. The subscriber goes on
    /// working after any of these.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<Loan<T, D>>> {
        self.receiver.origin.check()?;
        if *self.polled.get_mut() {
            return self.try_recv_for_descriptor();
        }
        Ok(self.receiver.poll()?.map(Loan::new))
    }

    fn try_recv_for_descriptor(&mut self) -> Result<Option<Loan<T, D>>> {
        let found = match self.receiver.poll() {
            Ok(None) => self.receiver.poll_before_sleep(),
            other => other,
        };
        self.keep_descriptor_ready(&found);
        Ok(found?.map(Loan::new))
    }

    /// Only finding nothing may leave the descriptor silent, since more may follow anything else.
    pub(crate) fn keep_descriptor_ready<M>(&mut self, found: &Result<Option<M>>) {
        if *self.polled.get_mut() && !matches!(found, Ok(None)) {
            self.receiver.incoming.event.notify();
        }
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
            if let Some(loan) = self.recv_until(Deadline::NEVER)? {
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
        match self.try_recv()? {
            None => self.recv_until(Deadline::after(timeout)),
            found => Ok(found),
        }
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
        self.receiver.origin.check()?;
        self.sleep_until(Deadline::NEVER, self.spin, Receiver::has_ended)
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

    #[inline]
    fn recv_until(&mut self, deadline: Deadline) -> Result<Option<Loan<T, D>>> {
        self.receiver.origin.check()?;
        if *self.polled.get_mut() {
            return self.sleep_until(deadline, self.spin, |_| false);
        }
        match spin(self.spin, deadline, || self.receiver.poll())? {
            Some(share) => Ok(Some(Loan::new(share))),
            None => self.sleep_until(deadline, Duration::ZERO, |_| false),
        }
    }

    #[inline(never)]
    fn sleep_until(
        &mut self,
        deadline: Deadline,
        first: Duration,
        gives_up: impl Fn(&Receiver<T>) -> bool,
    ) -> Result<Option<Loan<T, D>>> {
        let receiver = &mut *self.receiver;
        let look = || {
            let found = receiver.poll()?;
            Ok((found.is_some() || gives_up(receiver)).then_some(found))
        };
        let mut found = spin(first, deadline, look).map(Option::flatten);
        while matches!(found, Ok(None)) {
            found = match receiver.poll_while_imminent(deadline) {
                Ok(None) => receiver.poll_before_sleep(),
                other => other,
            };
            if !matches!(found, Ok(None)) || deadline.passed() || gives_up(receiver) {
                break;
            }
            found = receiver.incoming.event.wait(deadline).and_then(|()| receiver.poll());
        }
        self.keep_descriptor_ready(&found);
        Ok(found?.map(Loan::new))
    }

    /// How many messages it has lost, of all causes. Losses are counted as it reads past them, so
    /// the count is complete when `try_recv` finds nothing.
    pub fn missed(&self) -> u64 {
        self.receiver.incoming.counters.missed().total()
    }

    /// How many publishers are linked now.
    pub fn publisher_count(&self) -> usize {
        if self.receiver.origin.is_inherited() {
            return 0;
        }
        let links = self.receiver.incoming.links();
        links.iter().filter(|link| !link.carries_copies() && !link.is_closed()).count()
    }

    /// The topic's full name.
    pub fn topic(&self) -> &str {
        &self.receiver.incoming.owner.topic
    }

    /// Its counters, as [`Node::survey`](crate::Node::survey) shows them to others.
    pub fn status(&self) -> EndpointStatus {
        let registered = &self.receiver.registered;
        if self.receiver.origin.is_inherited() {
            return registered.registration.status(&<_>::default(), 0);
        }
        registered.sender.iter().for_each(|sender| sender.reclaim());
        registered.status()
    }
}

/// Polls once, and then for `duration` or until the deadline.
#[inline(always)]
pub(crate) fn spin<M>(
    duration: Duration,
    deadline: Deadline,
    mut poll: impl FnMut() -> Result<Option<M>>,
) -> Result<Option<M>> {
    let mut end = None;
    loop {
        // The clock costs more than a look, so it is read only now and then.
        for _ in 0..64 {
            match poll()? {
                None if !duration.is_zero() => hint::spin_loop(),
                found => return Ok(found),
            }
        }
        if end.get_or_insert_with(|| Deadline::after(duration)).passed() || deadline.passed() {
            return Ok(None);
        }
    }
}

impl<T: Kind + ?Sized, D> AsFd for Subscriber<T, D> {
    /// A descriptor for `poll`, `epoll` or any event loop. It is readable whenever
    /// [`try_recv`](Self::try_recv) may have something to do, and stays so until that returns
    /// `None`. Do not read from it.
    ///
    /// From the first call on, `try_recv` makes a system call to keep it so.
    fn as_fd(&self) -> BorrowedFd<'_> {
        let event = &self.receiver.incoming.event;
        if !self.receiver.origin.is_inherited() && !self.polled.swap(true, Relaxed) {
            event.notify();
        }
        event.as_fd()
    }
}

impl<T: Kind + ?Sized, D> fmt::Debug for Subscriber<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let owner = &self.receiver.incoming.owner;
        out.debug_struct("Subscriber")
            .field("topic", &owner.topic)
            .field("domain", &owner.domain)
            .finish()
    }
}
