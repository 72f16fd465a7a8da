//! A message that has been received.

use std::{fmt, marker::PhantomData, os::fd::OwnedFd};

use crate::{Domain, Header, Host, Kind, MessageType, domain::Body, recv::Share};

/// A received message: a read-only share of its publisher's memory.
///
/// Its bytes are complete, and do not change until its last clone is dropped, even if the
/// publisher dies. For a [stream-ordered](crate::SubscriberBuilder::stream_ordered) subscriber they
/// are complete by the time that work on them starts. It may outlive its subscriber and its node,
/// and move between threads.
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
    pub(crate) share: Share<T::Info>,
    _domain: PhantomData<fn(D)>,
}

impl<T: Kind + ?Sized, D> Loan<T, D> {
    #[inline]
    pub(crate) fn new(share: Share<T::Info>) -> Self {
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

    /// Where the body is, for the crate that implements the domain.
    #[inline]
    pub fn body(&self) -> &Body {
        &self.share.body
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
    /// [`CALLS`](crate::limits::CALLS) more than its messages that are held. A greater
    /// [depth](crate::ServerBuilder::depth) or limit of [calls](crate::ClientBuilder::calls) takes
    /// the place of that number.
    pub fn take_descriptor(&self) -> Option<OwnedFd> {
        self.share.link.origin.check().ok()?;
        self.share.link.take_descriptor(self.header().sequence())
    }
}

impl<T: Kind + ?Sized, D: Domain> Loan<T, D> {
    /// The domain that it is in.
    pub fn domain(&self) -> &D {
        super::downcast(&*self.share.link.subscriber.domain)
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
