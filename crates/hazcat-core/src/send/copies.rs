//! The sender of a subscriber that copies. Only that subscriber's thread claims positions in it.

use std::sync::Arc;

use super::Sender;
use crate::{
    Error, Result,
    domain::{Direction, Transfer},
    os::lock,
    queue::Entry,
    send::queue::Blocks,
    wire::PoolKind,
};

impl Sender {
    /// The position at which the next `offer` will appear.
    pub(crate) fn next_offer(&self) -> u64 {
        lock(&self.state).main.writer.claimed()
    }

    /// Copies a body into this pool, and offers it under the origin and sequence of `entry`. If
    /// that fails, now or later, its position becomes a gap, so that nobody waits for it.
    ///
    /// # Safety
    ///
    /// `keep` keeps the `entry.len` bytes at `from` mapped for this domain, and unchanged.
    pub(crate) unsafe fn offer(
        self: &Arc<Self>,
        entry: Entry,
        (direction, from, align): (Direction, u64, usize),
        keep: impl Send + 'static,
    ) -> Result<()> {
        let mut state = lock(&self.state);
        let main = &mut state.main;
        let position = main.defer(None);
        let len = entry.len as usize;
        let started =
            main.allocate(PoolKind::Bodies, len, align.max(self.align)).and_then(|block| {
                let body = block.as_ref().map_or(0, |block| block.offset() as u64);
                main.supply(
                    position,
                    Entry { body, note: 0, ..entry },
                    Blocks { body: block, note: None },
                );
                let transfer = Transfer { direction, from, to: main.bodies.address(body), len };
                // SAFETY: the destination is a block that is not yet published. The job below keeps
                // its pool alive, and `keep`.
                unsafe { self.domain.copy(transfer) }.inspect(|_| self.count(transfer))
            });
        let fence = started.inspect_err(|_| {
            main.settle(position, false);
            main.commit();
        });
        self.report(&state);
        self.after(vec![fence?], move |_, state, outcome| {
            drop(keep);
            state.main.settle(position, outcome.is_ok());
            state.fault = outcome.err();
            state.main.commit();
        });
        Ok(())
    }

    /// Finishes the pending offer now, if its copy is done.
    pub(crate) fn hasten(&self) {
        self.device.iter().for_each(|device| device.fence_thread.help());
    }

    /// Why the last offer became a gap.
    pub(crate) fn take_fault(&self) -> Option<Error> {
        lock(&self.state).fault.take()
    }

    /// Takes back offers that are in the ring.
    pub(crate) fn withdraw(&self, positions: &[u64]) {
        let mut state = lock(&self.state);
        positions.iter().for_each(|&position| state.main.writer.withdraw(position));
        state.main.reclaim();
        self.report(&state);
    }
}
