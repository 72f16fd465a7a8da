//! Domains by name, for a program that is told its domain by a flag or from another language.
//!
//! With [`Untyped`](crate::Untyped) for the kind and [`AnyDomain`] for the domain, all endpoints have
//! one type. So lists of them fit a [`Selector`](crate::Selector) or a
//! [`Synchronizer`](crate::Synchronizer).
//!
//! ```
//! use hazcat::{Kind, Untyped, any};
//! # let directory = tempfile::tempdir()?;
//! # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
//!
//! let domain = "sim:0".parse::<any::DomainName>()?.open()?;
//! let out = node.publisher::<Untyped>("/bytes").message_type(<[u8]>::message_type());
//! let mut out = out.any_domain(&domain).build()?;
//! let mut input = node.subscriber::<[u8]>("/bytes").build()?;
//!
//! let loan = any::fill(out.loan_sized(Vec::new(), 3)?, b"abc")?;
//! out.publish(loan)?;
//! assert_eq!(*input.recv()?, *b"abc");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::{fmt, str::FromStr};

use crate::{AnyDomain, Error, Host, Kind, LoanMut, Result, as_bytes_mut, sim::Sim};

/// A domain as people write it: `host`, `cuda`, `cuda:N`, `sim` or `sim:N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DomainName(Named);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Named {
    Host,
    Cuda(usize),
    Sim(u32),
}

impl FromStr for DomainName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = match text.split_once(':').unwrap_or((text, "0")) {
            _ if text == "host" => Some(Named::Host),
            ("cuda", index) => index.parse().ok().map(Named::Cuda),
            ("sim", index) => index.parse().ok().map(Named::Sim),
            _ => None,
        };
        name.map(Self).ok_or_else(|| {
            Error::invalid(format!("{text:?} is no domain; give host, cuda, cuda:N, sim or sim:N"))
        })
    }
}

impl fmt::Display for DomainName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Named::Host => out.write_str("host"),
            Named::Cuda(ordinal) => write!(out, "cuda:{ordinal}"),
            Named::Sim(index) => write!(out, "sim:{index}"),
        }
    }
}

impl DomainName {
    /// The ordinal of the GPU that it names, for a program that brings a stream of its own.
    pub fn cuda_ordinal(self) -> Option<usize> {
        if let Named::Cuda(ordinal) = self.0 { Some(ordinal) } else { None }
    }

    /// Opens it, with a stream of its own if it is a device.
    ///
    /// # Errors
    ///
    /// If the device cannot be opened, or is a GPU and the feature `cuda` is off.
    pub fn open(self) -> Result<AnyDomain> {
        match self.0 {
            Named::Host => Ok(AnyDomain::new(Host)),
            #[cfg(feature = "cuda")]
            Named::Cuda(ordinal) => crate::cuda::Cuda::open(ordinal).map(AnyDomain::new),
            #[cfg(not(feature = "cuda"))]
            Named::Cuda(_) => Err(Error::device("cuda", "build with Hazcat's feature `cuda`")),
            Named::Sim(index) => Sim::new(index).map(AnyDomain::new),
        }
    }
}

/// Copies `bytes` into a loan in a domain that [has a name](DomainName). They may be reused as soon
/// as this returns.
///
/// # Errors
///
/// If they are not as many as the body has, the domain is of another type, or its device fails.
pub fn fill<T: Kind + ?Sized>(
    loan: LoanMut<T, AnyDomain>,
    bytes: &[u8],
) -> Result<LoanMut<T, AnyDomain>> {
    let size = loan.len() * size_of::<T::Element>();
    if bytes.len() != size {
        let given = bytes.len();
        return Err(Error::invalid(format!("this loan has {size} bytes; give those, not {given}")));
    }
    let loan = match loan.downcast::<Host>() {
        Ok(mut loan) => {
            as_bytes_mut(loan.data_mut()).copy_from_slice(bytes);
            return Ok(loan.erase());
        }
        Err(other) => other,
    };
    #[cfg(feature = "cuda")]
    let loan = match loan.downcast::<crate::cuda::Cuda>() {
        Ok(loan) => return upload(loan, bytes),
        Err(other) => other,
    };
    let unknown = |_| Error::invalid("this domain has no name; `downcast` the loan to fill it");
    let (mut loan, bytes) = (loan.downcast::<Sim>().map_err(unknown)?, bytes.to_vec());
    let stream = loan.domain().stream().clone();
    stream.write(&mut loan, move |body| as_bytes_mut(body).copy_from_slice(&bytes))?;
    Ok(loan.erase())
}

#[cfg(feature = "cuda")]
fn upload<T: Kind + ?Sized>(
    mut loan: LoanMut<T, crate::cuda::Cuda>,
    bytes: &[u8],
) -> Result<LoanMut<T, AnyDomain>> {
    use crate::{
        Domain,
        cuda::cudarc::driver::{DevicePtrMut, result::memcpy_htod_async},
    };

    let (id, stream) = (loan.domain().id(), loan.domain().stream().clone());
    if !bytes.is_empty() {
        let copied = stream.context().bind_to_thread().and_then(|()| {
            let (address, _use) = loan.device_ptr_mut(&stream);
            // SAFETY: the body has as many bytes, and is ours to write on this stream. The copy has
            // read `bytes` when the wait below returns.
            unsafe { memcpy_htod_async(address, bytes, stream.cu_stream()) }?;
            stream.synchronize()
        });
        copied.map_err(|error| Error::device(id, error))?;
    }
    Ok(loan.erase())
}
