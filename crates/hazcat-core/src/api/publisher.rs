//! The sending end of a topic.

use std::{
    any::TypeId,
    fmt,
    marker::PhantomData,
    sync::{Arc, Mutex, PoisonError},
};

use super::{LoanMut, loan_mut::Lent};
use crate::{
    EndpointStatus, Error, Host, Kind, Message, Result, Untyped,
    domain::CpuRead,
    node::Registered,
    os::{Lock, fork::Local, lock},
    send::{CustomAllocator, Extras, Sender},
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
    /// The next loan, made ahead by the last `publish`. Calls that have `&mut` take no lock for it.
    next: Lock<Option<Lent>>,
    /// Only `status` locks it, and so never while a loan is made.
    custom_allocator: Option<Mutex<CustomAllocator>>,
    registered: Registered,
}

impl Inner {
    /// A loan of so many bytes: `next`, if that has as many.
    #[inline(always)]
    fn lend(
        sender: &Arc<Sender>,
        (next, custom): (Option<Lent>, &mut Option<Mutex<CustomAllocator>>),
        bytes: usize,
    ) -> Result<Lent> {
        match next {
            Some(next) if next.draft.as_ref().is_some_and(|draft| draft.lent == bytes) => Ok(next),
            unfit => Self::lend_new(sender, (unfit, custom), bytes),
        }
    }

    #[inline(never)]
    fn lend_new(
        sender: &Arc<Sender>,
        (unfit, custom): (Option<Lent>, &mut Option<Mutex<CustomAllocator>>),
        bytes: usize,
    ) -> Result<Lent> {
        drop(unfit);
        let custom = custom.as_mut().map(|it| it.get_mut().unwrap_or_else(PoisonError::into_inner));
        Ok(Lent { draft: Some(sender.loan(bytes, custom)?), sender: sender.clone() })
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Err(error) = crate::os::interrupt::uninterrupted(|| self.sender.flush_at_end()) {
            tracing::warn!(topic = self.sender.owner.topic, %error, "a message was lost");
        }
    }
}

impl<T: Message, D> Publisher<T, D> {
    /// A `T` in shared memory, to be filled in place. It holds zeros or an earlier message, so set
    /// every field, or use [`loan_zeroed`](Self::loan_zeroed).
    ///
    /// # Errors
    ///
    /// As for [`loan_sized`](Self::loan_sized).
    #[inline]
    pub fn loan(&mut self) -> Result<LoanMut<T, D>> {
        self.loan_sized((), 1)
    }
}

impl<T: Message, D: CpuRead> Publisher<T, D> {
    /// Like [`loan`](Self::loan), with every byte zero.
    ///
    /// # Errors
    ///
    /// As for [`loan_sized`](Self::loan_sized).
    #[inline]
    pub fn loan_zeroed(&mut self) -> Result<LoanMut<T, D>> {
        self.loan().map(LoanMut::zeroed)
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
    pub(crate) fn new(
        registered: Registered,
        sender: Arc<Sender>,
        custom: Option<CustomAllocator>,
    ) -> Self {
        let (next, custom_allocator) = (Lock::default(), custom.map(Mutex::new));
        Self {
            inner: Local::made_at(
                sender.origin,
                Inner { sender, next, custom_allocator, registered },
            ),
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
    /// At its limit, the pool first evicts messages that nobody holds, which count as missed. Below
    /// it, a loan without room waits for the pool to grow, which
    /// [`reserve`](crate::PublisherBuilder::reserve) avoids.
    ///
    /// # Errors
    ///
    /// [`Error::PoolFull`], at once and naming the holders, if that leaves no room. Also if the
    /// info does not suit the length, or the machine or the device is out of memory.
    #[inline(always)]
    pub fn loan_sized(&mut self, info: T::Info, len: usize) -> Result<LoanMut<T, D>> {
        let bytes = self.check_loan(&info, len)?;
        let Inner { sender, next, custom_allocator, .. } = &mut *self.inner;
        Ok(LoanMut::new(
            Inner::lend(sender, (next.get_mut().take(), custom_allocator), bytes)?,
            info,
        ))
    }

    /// `loan_sized` for the threads that share a service's publisher, which has no custom allocator.
    #[inline]
    pub(crate) fn loan_shared(&self, info: T::Info, len: usize) -> Result<LoanMut<T, D>> {
        let bytes = self.check_loan(&info, len)?;
        let next = self.inner.next.lock().take();
        Ok(LoanMut::new(Inner::lend(&self.inner.sender, (next, &mut None), bytes)?, info))
    }

    /// Returns the bytes of the body.
    #[inline(always)]
    fn check_loan(&self, info: &T::Info, len: usize) -> Result<usize> {
        self.inner.origin.check()?;
        T::check(info, len)?;
        Ok(len.saturating_mul(size_of::<T::Element>()))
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
    pub fn publish(&mut self, mut loan: LoanMut<T, D>) -> Result<(), PublishError<T, D>> {
        match self.send_loan(&mut loan, Extras::default()) {
            Ok(_) => {
                self.recycle(loan);
                Ok(())
            }
            Err(error) => Err(PublishError::new(error, loan)),
        }
    }

    /// `publish` for the threads that share a service's publisher. Returns the message's number.
    #[inline]
    pub(crate) fn publish_shared(
        &self,
        mut loan: LoanMut<T, D>,
        extras: Extras<'_>,
    ) -> Result<u64, PublishError<T, D>> {
        match self.send_loan(&mut loan, extras) {
            Ok(sequence) => {
                let replaced = self.inner.next.lock().replace(loan.lent);
                drop(replaced);
                Ok(sequence)
            }
            Err(error) => Err(PublishError::new(error, loan)),
        }
    }

    /// The draft that was made ahead, if it has so many bytes.
    #[inline(always)]
    pub(super) fn take_next(&mut self, bytes: usize) -> Option<Lent> {
        self.inner.origin.check().ok()?;
        self.inner
            .next
            .get_mut()
            .take_if(|next| next.draft.as_ref().is_some_and(|it| it.lent == bytes))
    }

    /// Keeps what is left of a loan that has been sent, for the next one.
    #[inline(always)]
    pub(super) fn recycle(&mut self, loan: LoanMut<T, D>) {
        *self.inner.next.get_mut() = Some(loan.lent);
    }

    pub(crate) fn sender(&self) -> &Arc<Sender> {
        &self.inner.sender
    }

    #[inline(always)]
    pub(super) fn send_loan(&self, loan: &mut LoanMut<T, D>, extras: Extras<'_>) -> Result<u64> {
        self.inner.origin.check()?;
        let sender = &self.inner.sender;
        if !Arc::ptr_eq(sender, &loan.lent.sender) {
            return Err(Error::ForeignLoan { topic: sender.owner.topic.clone() });
        }
        self.check_body(&loan.info, loan.len())?;
        let draft = loan.lent.draft.as_mut().expect("publishing consumes the loan");
        draft.encode_metadata(&loan.info)?;
        sender.publish(&mut loan.lent.draft, extras)
    }

    /// Whether a message can have this info, and so many elements.
    #[inline(always)]
    pub(super) fn check_body(&self, info: &T::Info, len: usize) -> Result<()> {
        T::check(info, len)?;
        if TypeId::of::<T>() == TypeId::of::<Untyped>()
            && let Some(message_type) = &self.inner.sender.owner.message_type
        {
            message_type.check_bytes(len)?;
        }
        Ok(())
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

    /// Its identity, which no other endpoint has had, and which its messages'
    /// [headers](crate::Header::publisher) have.
    pub fn id(&self) -> u64 {
        self.inner.sender.owner.id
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
        let next = self.inner.next.lock().take();
        drop(next);
        self.inner.sender.reclaim();
        if let Some(custom) = &self.inner.custom_allocator {
            lock(custom).catch_up(&self.inner.sender);
        }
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

    /// The cause and the loan.
    pub fn into_parts(self) -> (Error, LoanMut<T, D>) {
        *self.0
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

impl<T: Kind + ?Sized, D> std::error::Error for PublishError<T, D> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error().source()
    }
}
