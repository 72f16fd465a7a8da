//! A message that has been received.

use std::{
    fmt,
    marker::PhantomData,
    mem::{self, ManuallyDrop},
    os::fd::OwnedFd,
    sync::{
        Arc,
        atomic::{
            AtomicUsize,
            Ordering::{AcqRel, Acquire, Relaxed, SeqCst},
        },
    },
};

use crate::{Domain, Header, Host, Info, Kind, MessageType, domain::Body, link::Inlet};

/// A received message: a read-only share of its publisher's memory.
///
/// Its bytes are complete, and do not change until its last clone is dropped, even if the
/// publisher dies. It may outlive its subscriber and its node, and move between threads.
///
/// On the [`Host`] it dereferences to its struct or slice, and any kind has [`data`](Self::data).
/// On a device it is an argument for that device's work, and can be dropped as soon as the work is
/// queued: the memory is kept until the work is done.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// # let mut out = node.publisher::<[u8]>("/bytes").build()?;
/// let mut input = node.subscriber::<[u8]>("/bytes").build()?;
/// # let bytes = out.loan_slice(3)?;
/// # out.publish(bytes)?;
/// let bytes = input.recv()?;
/// let shared = bytes.clone();
/// assert_eq!(shared.as_ptr(), bytes.as_ptr());
/// assert_eq!(std::thread::spawn(move || shared.len()).join().unwrap(), 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Loan<T: Kind + ?Sized, D = Host> {
    pub(super) share: Share<T::Info>,
    _domain: PhantomData<fn(D)>,
}

/// One hold of a link, and what was read with it. The subscriber keeps these to fill again, so a
/// take needs no heap; one is free when the subscriber has its only `Arc`.
pub(super) struct Held<I> {
    pub(super) inlet: Arc<Inlet>,
    pub(super) index: usize,
    /// How many `Share`s there are. The `Arc`'s count cannot tell which of two drops is the last.
    pub(super) shares: AtomicUsize,
    /// Whether a device's work may use the body, so that the hold must wait for a fence.
    pub(super) fenced: bool,
    pub(super) body: Body,
    pub(super) header: Header,
    pub(super) info: I,
    /// The publisher's type, which a copy from a fellow subscriber does not come with.
    pub(super) message_type: Option<Arc<MessageType>>,
}

impl<I> Held<I> {
    /// Makes it ready for its first share.
    #[inline(always)]
    pub(super) fn lend(&mut self, address: u64, len: u64) {
        self.body.reuse(address, len as usize);
        *self.shares.get_mut() = 1;
    }
}

/// Keeps a hold set. The last share to be dropped clears it.
pub(super) struct Share<I: Info>(ManuallyDrop<Arc<Held<I>>>);

impl<I: Info> Share<I> {
    /// `held` has its hold set, and a count of one share.
    #[inline]
    pub(super) fn first(held: &Arc<Held<I>>) -> Self {
        Self(ManuallyDrop::new(held.clone()))
    }
}

impl<I: Info> std::ops::Deref for Share<I> {
    type Target = Held<I>;
    #[inline]
    fn deref(&self) -> &Held<I> {
        &self.0
    }
}

impl<I: Info> Clone for Share<I> {
    #[inline]
    fn clone(&self) -> Self {
        // Relaxed: as for `Arc`, the share that we have keeps the hold set meanwhile.
        self.shares.fetch_add(1, Relaxed);
        Self(self.0.clone())
    }
}

impl<I: Info> Drop for Share<I> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the only place that takes it, and nothing reads it afterwards.
        let held = unsafe { ManuallyDrop::take(&mut self.0) };
        if held.inlet.origin.is_inherited() {
            return mem::forget(held);
        }
        // Acquire and AcqRel: every other share's reads come before the last one's release. With a
        // count of one there is no other share to clone from, so the count needs no write.
        if held.shares.load(Acquire) == 1 || held.shares.fetch_sub(1, AcqRel) == 1 {
            if held.fenced { release_after_work(held) } else { held.inlet.page.release(held.index) }
        }
    }
}

#[inline(never)]
fn release_after_work<I: Info>(held: Arc<Held<I>>) {
    let inbox = held.inlet.inbox.clone();
    let Some(device) = inbox.device.clone() else { return held.inlet.page.release(held.index) };
    // SeqCst: see `Inbox::released`.
    inbox.releasing.fetch_add(1, SeqCst);
    // A fence that fails means that the work has stopped, which is all that matters here.
    device.completer.now_or_after(held.body.fences(&*device.domain), move || {
        held.inlet.page.release(held.index);
        drop(held);
        inbox.released();
    });
}

impl<T: Kind + ?Sized, D> Loan<T, D> {
    #[inline]
    pub(super) fn new(share: Share<T::Info>) -> Self {
        Self { share, _domain: PhantomData }
    }

    /// The header.
    #[inline]
    pub fn header(&self) -> &Header {
        &self.share.header
    }

    /// What describes the body.
    #[inline]
    pub fn info(&self) -> &T::Info {
        &self.share.info
    }

    /// The elements in the body.
    #[inline]
    pub fn len(&self) -> usize {
        self.share.body.len / size_of::<T::Element>()
    }

    /// Whether the body has no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The type that its publisher announced, which is how an [`Untyped`](crate::Untyped)
    /// subscriber learns what it has.
    pub fn message_type(&self) -> &MessageType {
        self.share.message_type.as_ref().expect("a publisher's link has a type")
    }
}

impl<T: Kind + ?Sized> Loan<T, Host> {
    /// The descriptor that a request or response was [sent with](crate::Client::send_with), once.
    ///
    /// Of one sender's descriptors that are not taken, the oldest is closed when there are over
    /// [`CALLS`](crate::limits::CALLS) more than its messages that are held.
    pub fn take_descriptor(&self) -> Option<OwnedFd> {
        self.share.inlet.origin.check().ok()?;
        self.share.inlet.take_enclosure(self.header().sequence())
    }
}

impl<T: Kind + ?Sized, D: Domain> Loan<T, D> {
    /// The domain that it is in.
    pub fn domain(&self) -> &D {
        super::downcast(&*self.share.inlet.inbox.domain)
    }

    /// Where the body is, for the crate that implements the domain.
    #[inline]
    pub fn body(&self) -> &Body {
        &self.share.body
    }
}

impl<T: Kind + ?Sized, D> Clone for Loan<T, D> {
    /// Another share of the same memory. Nothing is copied.
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self.share.clone())
    }
}

impl<T: Kind + ?Sized, D> fmt::Debug for Loan<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut loan = out.debug_struct("Loan");
        loan.field("header", self.header()).field("body", &self.share.body).finish_non_exhaustive()
    }
}
