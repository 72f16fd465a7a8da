//! The sending end of a topic.

use std::{
    any::TypeId,
    fmt,
    marker::PhantomData,
    sync::{Arc, Mutex, PoisonError},
};

use super::{LoanMut, loan_mut::Lent};
use crate::{
    EndpointStatus, Error, Host, Info, Kind, Message, Result, Untyped, limits,
    node::Registered,
    os::{fork::Local, lock},
    send::{Extras, Sender},
};

/// Lends out memory in the domain `D`, and publishes it as messages of the kind `T`.
///
/// No subscriber can block it, whether slow, stopped or dead, unless both sides chose lossless
/// delivery. On the host, once the pool has grown to suit the traffic, no call touches the heap or
/// enters the kernel, except to wake a subscriber that sleeps.
///
/// Dropping it waits for pending device work. What it published stays readable, even if its
/// process exits or is killed.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// #[derive(hazcat::Message)]
/// #[repr(C)]
/// struct Pose { position: [f64; 3], yaw: f64 }
///
/// let mut poses = node.publisher::<Pose>("/pose").history(1).build()?;
/// let mut pose = poses.loan()?;
/// pose.position = [1.0, 2.0, 0.0];
/// pose.yaw = 0.5;
/// poses.publish(pose)?;
///
/// let mut latecomer = node.subscriber::<Pose>("/pose").build()?;
/// assert_eq!(latecomer.recv()?.yaw, 0.5);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Publisher<T: ?Sized, D = Host> {
    inner: Local<Inner>,
    /// Invariant: `build` checked the alignment of this very `T`, not of one that it coerces to.
    _types: PhantomData<fn(&T, D) -> &T>,
}

struct Inner {
    sender: Arc<Sender>,
    /// The next loan, made ahead by the last `publish`. Only `status` has to take this lock.
    next: Mutex<Option<Local<Lent>>>,
    registered: Registered,
    /// Where each message's frame id and info are encoded.
    note: Vec<u8>,
}

impl Inner {
    #[inline(always)]
    fn next(&mut self) -> &mut Option<Local<Lent>> {
        self.next.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline(never)]
    fn lend(&self, bytes: usize) -> Result<Local<Lent>> {
        Ok(Local::new(Lent { draft: Some(self.sender.loan(bytes)?), sender: self.sender.clone() }))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Err(error) = self.sender.flush() {
            tracing::warn!(topic = self.sender.owner.topic, %error, "a message was lost");
        }
    }
}

impl<T: Message, D> Publisher<T, D> {
    /// A `T` in shared memory, to be filled in place. It holds zeros or an earlier message.
    ///
    /// # Errors
    ///
    /// As for [`loan_sized`](Self::loan_sized).
    #[inline]
    pub fn loan(&mut self) -> Result<LoanMut<T, D>> {
        self.loan_sized((), 1)
    }
}

impl<T: Message, D> Publisher<[T], D> {
    /// A slice of `len` elements in shared memory. It holds zeros or an earlier message.
    ///
    /// # Errors
    ///
    /// As for [`loan_sized`](Self::loan_sized).
    #[inline]
    pub fn loan_slice(&mut self, len: usize) -> Result<LoanMut<[T], D>> {
        self.loan_sized((), len)
    }
}

impl<T: Kind + ?Sized, D> Publisher<T, D> {
    pub(crate) fn new(registered: Registered, sender: Arc<Sender>) -> Self {
        let note = Vec::with_capacity(1024);
        Self {
            inner: Local::new(Inner { sender, next: Mutex::default(), registered, note }),
            _types: PhantomData,
        }
    }

    /// A message with this info, and a body of the length that the info calls for.
    ///
    /// # Errors
    ///
    /// If the info does not tell a length, and as for [`loan_sized`](Self::loan_sized).
    #[inline]
    pub fn loan_with(&mut self, info: T::Info) -> Result<LoanMut<T, D>> {
        let len = T::len(&info)?;
        self.loan_sized(info, len)
    }

    /// A message with this info, and a body of `len` elements: zeros or an earlier message.
    ///
    /// At its limit, the pool first evicts messages that nobody holds, which count as missed.
    ///
    /// # Errors
    ///
    /// [`Error::PoolFull`], at once and naming the holders, if that leaves no room. Also if the
    /// info does not suit the length, or the machine or the device is out of memory.
    #[inline]
    pub fn loan_sized(&mut self, info: T::Info, len: usize) -> Result<LoanMut<T, D>> {
        self.inner.origin.check()?;
        T::check(&info, len)?;
        let bytes = len.saturating_mul(size_of::<T::Element>());
        let fits =
            |next: &Local<Lent>| next.draft.as_ref().is_some_and(|draft| draft.lent == bytes);
        let lent = match self.inner.next().take().filter(fits) {
            Some(next) => next,
            None => self.inner.lend(bytes)?,
        };
        Ok(LoanMut::new(lent, info))
    }

    /// Sends a message to every subscriber, without copying it.
    ///
    /// On a device it returns at once, and the message appears when the work that was queued on it
    /// is done. If that work fails, the message counts as missed, and the next `publish` or `flush`
    /// returns the error.
    ///
    /// # Errors
    ///
    /// If the loan is another publisher's, its info does not suit its body, or a lossless
    /// subscriber made no room in time or keeps the pool of downloads full. The error has the loan,
    /// unchanged.
    #[inline]
    pub fn publish(&mut self, loan: LoanMut<T, D>) -> Result<(), PublishError<T, D>> {
        self.publish_with(loan, Extras::default()).map(drop)
    }

    /// Returns the message's sequence number.
    #[inline]
    pub(crate) fn publish_with(
        &mut self,
        mut loan: LoanMut<T, D>,
        extras: Extras<'_>,
    ) -> Result<u64, PublishError<T, D>> {
        match self.send(&mut loan, extras) {
            Ok(sequence) => {
                *self.inner.next() = Some(loan.lent);
                Ok(sequence)
            }
            Err(error) => Err(PublishError::new(error, loan)),
        }
    }

    pub(crate) fn sender(&self) -> &Arc<Sender> {
        &self.inner.sender
    }

    #[inline]
    fn send(&mut self, loan: &mut LoanMut<T, D>, extras: Extras<'_>) -> Result<u64> {
        self.inner.origin.check()?;
        let Inner { sender, note, .. } = &mut *self.inner;
        if !Arc::ptr_eq(sender, &loan.lent.sender) {
            return Err(Error::ForeignLoan { topic: sender.owner.topic.clone() });
        }
        T::check(&loan.info, loan.len())?;
        if TypeId::of::<T>() == TypeId::of::<Untyped>() {
            sender.owner.message_type.iter().try_for_each(|known| known.check_bytes(loan.len()))?;
        }
        let frame_id = loan.header().frame_id().as_bytes();
        note.clear();
        note.push(frame_id.len() as u8);
        if !frame_id.is_empty() {
            note.extend_from_slice(frame_id);
        }
        loan.info.encode(note);
        let info = note.len().saturating_sub(1 + frame_id.len());
        limits::check("the bytes of a message's info", info, 0, limits::INFO)?;
        let note = if note.len() > 1 { &note[..] } else { &[] };
        sender.publish(&mut loan.lent.draft, note, extras)
    }

    /// Waits until every message published so far is there for subscribers to take. On the host
    /// that is so already.
    ///
    /// # Errors
    ///
    /// If device work or a download has failed since the last such error.
    pub fn flush(&mut self) -> Result<()> {
        self.inner.origin.check()?;
        self.inner.sender.flush()
    }

    /// How many subscribers are linked now.
    pub fn subscriber_count(&self) -> usize {
        if self.inner.origin.is_inherited() { 0 } else { self.inner.sender.readers() }
    }

    /// The topic's full name.
    pub fn topic(&self) -> &str {
        &self.inner.sender.owner.topic
    }

    /// Its counters, as [`Node::survey`](crate::Node::survey) shows them to others.
    pub fn status(&self) -> EndpointStatus {
        if self.inner.origin.is_inherited() {
            return self.inner.sender.owner.status(&<_>::default(), 0);
        }
        drop(lock(&self.inner.next).take());
        self.inner.sender.reclaim();
        self.inner.registered.status()
    }
}

impl<T: ?Sized, D> fmt::Debug for Publisher<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let owner = &self.inner.sender.owner;
        out.debug_struct("Publisher")
            .field("topic", &owner.topic)
            .field("domain", &owner.domain)
            .finish()
    }
}

/// Why a loan could not be published, sent or lent, with that loan. `?` turns it into an [`Error`].
pub struct PublishError<T: Kind + ?Sized, D = Host>(Box<(Error, LoanMut<T, D>)>);

impl<T: Kind + ?Sized, D> PublishError<T, D> {
    #[cold]
    pub(crate) fn new(error: Error, loan: LoanMut<T, D>) -> Self {
        Self(Box::new((error, loan)))
    }

    /// The cause.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The loan, which can be published again.
    pub fn into_loan(self) -> LoanMut<T, D> {
        self.0.1
    }
}

impl<T: Kind + ?Sized, D> From<PublishError<T, D>> for Error {
    fn from(failure: PublishError<T, D>) -> Self {
        failure.0.0
    }
}

impl<T: Kind + ?Sized, D> fmt::Debug for PublishError<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.error(), out)
    }
}

impl<T: Kind + ?Sized, D> fmt::Display for PublishError<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.error(), out)
    }
}

impl<T: Kind + ?Sized, D> std::error::Error for PublishError<T, D> {}
