//! A message that is being written.

use std::{fmt, marker::PhantomData, mem, sync::Arc};

use crate::{
    Domain, Header, Host, Kind,
    domain::Body,
    send::{Draft, Sender},
};

/// A message that is not yet published, and is its holder's alone.
///
/// On the [`Host`] it dereferences to its struct or slice, and any kind has
/// [`data_mut`](Self::data_mut). On a device it is an argument for that device's work. Dropping it
/// gives the memory back, once any such work is done. It may outlive its publisher and its node.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// let mut out = node.publisher::<[u8]>("/bytes").build()?;
/// let mut text = out.loan_slice(1024)?;
/// text[..5].copy_from_slice(b"hello");
/// text.truncate(5);
/// out.publish(text)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a loan does nothing until it is published"]
pub struct LoanMut<T: Kind + ?Sized, D = Host> {
    pub(crate) lent: Lent,
    pub(crate) info: T::Info,
    _domain: PhantomData<fn(D)>,
}

/// Two words, so that it moves in registers.
pub(crate) struct Lent {
    pub(crate) sender: Arc<Sender>,
    /// `None` once it is published.
    pub(crate) draft: Option<Box<Draft>>,
}

impl Drop for Lent {
    #[inline]
    fn drop(&mut self) {
        if self.sender.origin.is_inherited() {
            // A child of `fork` must leave its parent's pool alone.
            mem::forget((self.draft.take(), self.sender.clone()));
        } else if let Some(draft) = self.draft.take() {
            self.sender.discard(draft);
        }
    }
}

impl<T: Kind + ?Sized, D> LoanMut<T, D> {
    #[inline]
    pub(crate) fn new(lent: Lent, info: T::Info) -> Self {
        Self { lent, info, _domain: PhantomData }
    }

    /// A loan of memory that is not of the sender's pool.
    pub(crate) fn borrowed(sender: Arc<Sender>, draft: Box<Draft>, info: T::Info) -> Self {
        Self::new(Lent { sender, draft: Some(draft) }, info)
    }

    pub(crate) fn sender(&self) -> &Arc<Sender> {
        &self.lent.sender
    }

    #[inline]
    pub(crate) fn draft(&self) -> &Draft {
        self.lent.draft.as_ref().expect("publishing consumes the loan")
    }

    #[inline]
    pub(crate) fn draft_mut(&mut self) -> &mut Draft {
        self.lent.draft.as_mut().expect("publishing consumes the loan")
    }

    /// The header.
    #[inline]
    pub fn header(&self) -> &Header {
        &self.draft().header
    }

    /// The header, to set its stamp and frame id. `publish` sets the rest.
    #[inline]
    pub fn header_mut(&mut self) -> &mut Header {
        &mut self.draft_mut().header
    }

    /// What describes the body.
    #[inline]
    pub fn info(&self) -> &T::Info {
        &self.info
    }

    /// The info, to change. `publish` checks that it still suits the body.
    #[inline]
    pub fn info_mut(&mut self) -> &mut T::Info {
        &mut self.info
    }

    /// The elements in the body.
    #[inline]
    pub fn len(&self) -> usize {
        self.draft().body.len / size_of::<T::Element>()
    }

    /// Whether the body has no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where the body is, for the crate that implements the domain.
    #[inline]
    pub fn body(&self) -> &Body {
        &self.draft().body
    }

    /// Shortens the body to `len` elements, if it is longer. Only those are sent or copied.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.draft_mut().body.len = len.min(self.len()) * size_of::<T::Element>();
    }
}

impl<T: Kind + ?Sized, D: Domain> LoanMut<T, D> {
    /// The domain that it is in.
    pub fn domain(&self) -> &D {
        super::downcast(&*self.lent.sender.domain)
    }
}

impl<T: Kind + ?Sized, D> fmt::Debug for LoanMut<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut loan = out.debug_struct("LoanMut");
        loan.field("header", self.header())
            .field("body", &self.draft().body)
            .finish_non_exhaustive()
    }
}
