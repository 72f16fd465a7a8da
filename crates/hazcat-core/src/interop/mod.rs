//! Loans and subscribers as other crates' traits and devices' arguments. The orphan rule keeps these
//! in the crate that defines the loans.

#[cfg(feature = "cudarc")]
pub(crate) mod cudarc;
mod sim;
#[cfg(feature = "tokio")]
pub(crate) mod tokio;
