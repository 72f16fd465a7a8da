//! Blocks that other processes write: at the source that owns them, and at one that borrows.

use std::any::Any;

use super::{Draft, Source};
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

impl Source {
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
    pub(super) fn give_back(&self, owner: Box<dyn Owner>, fences: Option<Vec<Box<dyn Fence>>>) {
        match self.device.as_ref().zip(fences) {
            Some((device, fences)) => device.completer.after(fences, |done| owner.give_back(done)),
            None => owner.give_back(Ok(())),
        }
    }
}
