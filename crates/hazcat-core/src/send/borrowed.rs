//! Blocks that other processes write: at the sender that owns them, and at one that borrows.

use std::{
    any::Any,
    os::fd::OwnedFd,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use super::{Draft, QueueId, Sender};
use crate::{
    Result,
    domain::{Fence, PoolSpec},
    pool::Extent,
    wire::PoolKind,
};

/// The way back to the owner of a borrowed draft's memory, which it keeps mapped.
pub(crate) trait Owner: Any + Send + Sync {
    /// No work of this process touches the memory any more. An error is a device's fault.
    fn give_back(self: Box<Self>, outcome: Result<()>);
}

/// Where a draft's body is, in terms that another process can use.
pub(crate) struct Place {
    pub(crate) segment: Extent,
    pub(crate) fd: Arc<OwnedFd>,
    /// Of the body's first byte, in the pool.
    pub(crate) offset: u64,
}

impl Draft {
    /// A draft of memory that no pool here has.
    pub(crate) fn borrowed(address: u64, len: usize, owner: Box<dyn Owner>) -> Box<Self> {
        let mut draft = Self::new();
        draft.body.reuse(address, len);
        draft.owner = Some(owner);
        draft
    }

    /// Leaves its block out of the pool for good.
    pub(crate) fn forfeit(&mut self) {
        self.block = None;
    }
}

impl Sender {
    /// The pool of bodies and, unless a draft of it is empty, that draft's place there.
    pub(crate) fn locate(&self, draft: &Draft) -> (PoolSpec, Option<Place>) {
        let place = draft.block.as_ref().and_then(|body| {
            let (offset, table) = (body.block.offset() as u64, self.main.table.lock());
            let mut bodies = table.segments.iter().filter(|it| it.kind == PoolKind::Bodies);
            let segment = bodies.rfind(|it| it.extent.offset <= offset)?;
            Some(Place { segment: segment.extent, fd: segment.fd.clone()?, offset })
        });
        (self.main.mappers[PoolKind::Bodies as usize].pool, place)
    }

    #[cold]
    pub(super) fn give_back(
        self: &Arc<Self>,
        owner: Box<dyn Owner>,
        fences: Option<Vec<Box<dyn Fence>>>,
    ) {
        let Some(fences) = fences else { return owner.give_back(Ok(())) };
        self.after(fences, Some(QueueId::Main), |sender, outcome| {
            owner.give_back(outcome);
            sender.finish_job(|_| ());
        });
    }

    /// Waits until every borrowed draft that was dropped has been given back, or the process exits.
    pub(crate) fn wait_for_returns(&self) {
        // Relaxed: it goes down only under the lock.
        let is_done = |_: &_| self.counters.pending_fences.load(Relaxed) == 0;
        let _ = crate::os::interrupt::uninterrupted(|| self.wait_for_device(is_done));
    }
}
