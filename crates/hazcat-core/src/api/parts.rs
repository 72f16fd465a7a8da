//! What services need of a subscriber, beyond what its users have.

use std::{any::Any, sync::Arc};

use super::{Loan, Subscriber};
use crate::{Kind, Result};

impl<T: Kind + ?Sized, D> Subscriber<T, D> {
    /// Like `try_recv`, but after `None` its event will ring when there is more to do.
    pub(crate) fn try_recv_announcing(&mut self) -> Result<Option<Loan<T, D>>> {
        Ok(self.receiver.announce_and_poll()?.map(Loan::new))
    }

    /// A place for what is to be dropped once this publisher has ended and been read to its end.
    #[inline]
    pub(crate) fn attachment(
        &mut self,
        publisher: u64,
    ) -> Option<&mut Option<Arc<dyn Any + Send + Sync>>> {
        self.receiver.feed(publisher).map(|feed| &mut feed.attachment)
    }

    pub(crate) fn drop_attachments(&mut self) {
        if !self.receiver.origin.is_inherited() {
            self.receiver.drop_attachments();
        }
    }

    /// Learns of all links and deaths that have been sent to its node.
    pub(crate) fn catch_up(&self) {
        self.receiver.incoming.node_thread.catch_up_all();
    }

    /// Whether some message has come that cannot be taken yet.
    pub(crate) fn is_behind(&self) -> bool {
        self.receiver.is_behind()
    }

    /// Whether a device is about to finish a message.
    pub(crate) fn is_imminent(&self) -> bool {
        self.receiver.is_imminent()
    }
}
