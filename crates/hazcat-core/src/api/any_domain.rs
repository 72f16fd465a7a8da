//! Domains that are chosen at run time, and the loans in them.

use std::{any::Any, fmt, sync::Arc};

use super::{Loan, LoanMut};
use crate::{Domain, DomainId, Kind};

/// Any [`Domain`], for a program that learns its domain from a flag or from another language.
///
/// Its endpoints have one type whatever the domain. A loan is turned into one of the actual domain
/// for work on its body, and back to be published. Neither costs anything.
///
/// ```
/// use hazcat::{AnyDomain, Host, sim::Sim};
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// # let wants_device = false;
///
/// let domain = if wants_device { AnyDomain::new(Sim::new(0)?) } else { AnyDomain::new(Host) };
/// let mut out = node.publisher::<[u8]>("/bytes").any_domain(&domain).build()?;
/// let bytes = match out.loan_slice(3)?.downcast::<Host>() {
///     Ok(mut on_host) => {
///         on_host.fill(7);
///         on_host.erase()
///     }
///     Err(elsewhere) => elsewhere,
/// };
/// out.publish(bytes)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct AnyDomain(pub(crate) Arc<dyn Domain>);

impl AnyDomain {
    /// Hides the type of `domain`.
    pub fn new(domain: impl Domain) -> Self {
        Self(Arc::new(domain))
    }

    /// Which memory it is.
    pub fn id(&self) -> DomainId {
        self.0.id()
    }

    /// The domain, if it is a `D`.
    pub fn downcast_ref<D: Domain>(&self) -> Option<&D> {
        (&*self.0 as &dyn Any).downcast_ref()
    }
}

impl fmt::Debug for AnyDomain {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("AnyDomain").field(&self.id()).finish()
    }
}

fn is<D: Domain>(domain: &dyn Domain) -> bool {
    (domain as &dyn Any).is::<D>()
}

impl<T: Kind + ?Sized> Loan<T, AnyDomain> {
    /// The same loan as one in a `D`.
    ///
    /// # Errors
    ///
    /// The loan itself, if its domain is of another type.
    pub fn downcast<D: Domain>(self) -> Result<Loan<T, D>, Self> {
        let is_it = is::<D>(&*self.share.link.subscriber.domain);
        if is_it { Ok(Loan::new(self.share)) } else { Err(self) }
    }
}

impl<T: Kind + ?Sized> LoanMut<T, AnyDomain> {
    /// The same loan as one in a `D`.
    ///
    /// # Errors
    ///
    /// The loan itself, if its domain is of another type.
    pub fn downcast<D: Domain>(self) -> Result<LoanMut<T, D>, Self> {
        let is_it = is::<D>(&*self.sender().domain);
        if is_it { Ok(LoanMut::new(self.lent, self.info)) } else { Err(self) }
    }
}

impl<T: Kind + ?Sized, D: Domain> Loan<T, D> {
    /// The same loan as one in an [`AnyDomain`].
    pub fn erase(self) -> Loan<T, AnyDomain> {
        Loan::new(self.share)
    }
}

impl<T: Kind + ?Sized, D: Domain> LoanMut<T, D> {
    /// The same loan as one in an [`AnyDomain`].
    pub fn erase(self) -> LoanMut<T, AnyDomain> {
        LoanMut::new(self.lent, self.info)
    }
}
