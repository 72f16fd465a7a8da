//! Blocks that other processes write: at the sender that owns them, and at one that borrows.

use std::{
    any::Any,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use super::{Draft, Sender};
use crate::{
    Result,
    domain::{Fence, PoolSpec},
    os::lock,
    pool::Owned,
};

/// The way back to the owner of a borrowed draft's memory, which it keeps mapped.
pub(crate) trait Owner: Any + Send + Sync {
    /// No work of this process touches the memory any more. An error is a device's fault.
    fn give_back(self: Box<Self>, outcome: Result<()>);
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
    /// The pool of bodies and, unless a draft of it is empty, that draft's segment and offset.
    pub(crate) fn locate(&self, draft: &Draft) -> (PoolSpec, Option<(Owned, u64)>) {
        let pool = &lock(&self.state).main.bodies;
        let place = draft.block.as_ref().and_then(|block| {
            let offset = block.offset() as u64;
            let segment = pool.segments().iter().rfind(|it| it.extent.offset <= offset)?;
            Some((segment.clone(), offset))
        });
        (pool.spec(), place)
    }

    #[cold]
    pub(crate) fn give_back(
        self: &Arc<Self>,
        owner: Box<dyn Owner>,
        fences: Option<Vec<Box<dyn Fence>>>,
    ) {
        let Some(fences) = fences else { return owner.give_back(Ok(())) };
        self.after(fences, |sender, _, outcome| {
            owner.give_back(outcome);
            sender.settled.notify_all();
        });
    }

    /// Waits until every borrowed draft that was dropped has been given back.
    pub(crate) fn wait_for_returns(&self) {
        // Relaxed: it goes down only under the lock.
        let is_busy = |_: &mut _| self.counters.pending_fences.load(Relaxed) > 0;
        drop(self.settled.wait_while(lock(&self.state), is_busy));
    }
}
