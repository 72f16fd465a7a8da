//! What other languages need of loans. There, no type tells a loan's domain, or keeps a view of it
//! from outliving `publish`.

use std::sync::Arc;

use super::{AnyDomain, Loan, LoanMut, Publisher, loan_mut::Lent};
use crate::{
    Domain, Kind, Node, Result, Untyped,
    send::{Extras, Sender},
};

/// Keeps a loan's block mapped and out of reuse, after the loan is published or dropped. It waits
/// for no device work.
pub struct KeptBlock {
    sender: Arc<Sender>,
    /// An empty body has no block.
    address: Option<u64>,
}

impl KeptBlock {
    /// Keeps the block of `loan`.
    ///
    /// # Errors
    ///
    /// In a child of `fork`, and after a shutdown.
    pub fn of<T: Kind + ?Sized, D>(loan: &LoanMut<T, D>) -> Result<Self> {
        let sender = loan.sender().clone();
        sender.origin.check()?;
        Ok(Self { address: sender.keep_block(loan.draft()), sender })
    }
}

impl Drop for KeptBlock {
    fn drop(&mut self) {
        if self.sender.origin.is_inherited() {
            // A child of `fork` must leave its parent's pool alone.
            std::mem::forget(self.sender.clone());
        } else if let Some(address) = self.address {
            self.sender.release_block(address);
        }
    }
}

/// Memory in a domain that is on no topic. Like any loan's, it is reused only after device work.
pub struct PrivatePool(Arc<Sender>);

impl PrivatePool {
    /// An empty pool, which errors call by this name. It does not keep `node` alive.
    ///
    /// # Errors
    ///
    /// As for [`PublisherBuilder::build`](crate::PublisherBuilder::build).
    pub fn new(node: &Node, name: &str, domain: &AnyDomain) -> Result<Self> {
        node.publisher::<[u8]>(name).any_domain(domain).build_sender().map(Self)
    }

    /// So many bytes.
    ///
    /// # Errors
    ///
    /// As for [`Publisher::loan_sized`](crate::Publisher::loan_sized).
    pub fn loan(&self, len: usize) -> Result<LoanMut<Untyped, AnyDomain>> {
        self.0.origin.check()?;
        let draft = Some(self.0.loan(len, None)?);
        Ok(LoanMut::new(Lent { sender: self.0.clone(), draft }, Vec::new()))
    }
}

/// The domain that a message was taken in.
#[inline]
pub fn domain_of(loan: &Loan<Untyped, AnyDomain>) -> &dyn Domain {
    &*loan.share.link.subscriber.domain
}

/// The domain that a draft was lent in.
#[inline]
pub fn domain_of_draft(loan: &LoanMut<Untyped, AnyDomain>) -> &dyn Domain {
    &*loan.sender().domain
}

/// Encoded info that is sent after the draft's own. Its memory is reused, so it needs no allocation.
#[inline]
pub fn draft_info_mut(loan: &mut LoanMut<Untyped, AnyDomain>) -> &mut Vec<u8> {
    &mut loan.draft_mut().untyped_info
}

/// What has been put in [`draft_info_mut`].
#[inline]
pub fn draft_info(loan: &LoanMut<Untyped, AnyDomain>) -> &[u8] {
    &loan.draft().untyped_info
}

/// Publishes the draft in `place`, and only then takes it out. Moving it first would make the
/// processor wait for its writes to the body, and so delay the message.
#[inline(always)]
pub fn publish_in_place<P>(
    publisher: &mut Publisher<Untyped, AnyDomain>,
    place: &mut P,
    draft: impl FnOnce(&mut P) -> Option<&mut LoanMut<Untyped, AnyDomain>>,
    take: impl FnOnce(&mut P) -> Option<LoanMut<Untyped, AnyDomain>>,
) -> Result<()> {
    if let Some(draft) = draft(place) {
        publisher.send_loan(draft, Extras::default())?;
    }
    take(place).into_iter().for_each(|sent| publisher.recycle(sent));
    Ok(())
}

/// A loan of so many bytes, if one is ready. Without an error to return, it stays in registers.
#[inline(always)]
pub fn ready_loan(
    publisher: &mut Publisher<Untyped, AnyDomain>,
    bytes: usize,
) -> Option<LoanMut<Untyped, AnyDomain>> {
    publisher.take_next(bytes).map(|lent| LoanMut::new(lent, Vec::new()))
}
