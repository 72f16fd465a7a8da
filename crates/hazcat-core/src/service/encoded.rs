//! Small values as the bodies of calls, for the protocols that are built on services.

use serde::Serialize;

use crate::{LoanMut, Result, wire};

/// A loan from `lend` with `value` in it, for [`wire::decode`] to read.
pub(crate) fn encoded(
    value: &impl Serialize,
    lend: impl FnOnce(usize) -> Result<LoanMut<[u8]>>,
) -> Result<LoanMut<[u8]>> {
    let bytes = wire::encode(value);
    let mut loan = lend(bytes.len())?;
    loan.copy_from_slice(&bytes);
    Ok(loan)
}
