//! What `hazcat link` needs to stand in for a publisher on another machine.

use super::{Loan, LoanMut, Publisher};
use crate::{Result, Untyped, send::Extras};

/// The id and the name of the node that published a message.
pub fn node_of(message: &Loan<Untyped>) -> (u64, &str) {
    (message.share.link.peer.node, &message.share.link.peer.name)
}

/// Publishes a message under its original's sequence number. With `is_history`, subscribers that skip
/// history pass it over.
pub fn publish_mirrored(
    mirror: &mut Publisher<Untyped>,
    mut loan: LoanMut<Untyped>,
    sequence: u64,
    is_history: bool,
) -> Result<()> {
    let extras =
        Extras { sequence: Some(sequence), is_history: Some(is_history), ..<_>::default() };
    mirror.send_loan(&mut loan, extras).map(|_| mirror.recycle(loan))
}
