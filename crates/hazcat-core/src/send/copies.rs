//! The sender of a subscriber that copies messages into its domain. Only that subscriber's thread
//! claims positions in it.

use std::sync::Arc;

use super::{QueueId, Sender, memory::Blocks, room::Room};
use crate::{
    Error, Result,
    domain::{Direction, Transfer},
    pool::Allocation,
    queue::{Effort, Entry},
    wire::PoolKind,
};

/// A block for a copy. Give it to [`Sender::offer`] or to [`Sender::release_room`].
#[must_use]
pub(crate) struct CopyRoom {
    block: Allocation,
    /// Whether the pool, even at its limit, has no room for another.
    pub(crate) is_last: bool,
}

impl Sender {
    /// Room for a copy of `len` bytes. `None` while the pool grows, after which `wake` is called.
    pub(crate) fn poll_room(
        self: &Arc<Self>,
        (len, align): (usize, usize),
        wake: impl FnOnce() + Send + 'static,
    ) -> Result<Option<CopyRoom>> {
        const ID: QueueId = QueueId::Main;
        let align = align.max(self.align);
        let len = len.next_multiple_of(align);
        let (room, is_last) = self.update(|state| {
            let room = state.main.poll_room((PoolKind::Bodies, len, align), self.policy(ID));
            (room, !state.main.memory.bodies.has_room_for(len, align))
        });
        match room {
            Room::Found(block) => Ok(Some(CopyRoom { block, is_last })),
            Room::Growing(request) => {
                if let Some(request) = request {
                    self.grow_for_copy(ID, request, |_| wake());
                }
                Ok(None)
            }
            Room::Full(Some(error)) => Err(*error),
            Room::Full(None) => Err(self.full(ID, PoolKind::Bodies, len)),
        }
    }

    pub(crate) fn release_room(self: &Arc<Self>, room: CopyRoom) {
        self.update(|state| state.main.memory.free(Blocks::new(Some(room.block), None)));
    }

    /// Whether a copy of `len` bytes would fit once every loan has been dropped.
    pub(crate) fn could_ever_fit(&self, len: usize) -> bool {
        let state = self.state.lock();
        let pool = &state.main.memory.bodies;
        pool.could_fit(len) || (len <= pool.limit() && pool.can_shrink() && pool.used() > 0)
    }

    /// The position at which the next `offer` will appear.
    pub(crate) fn next_offer(&self) -> u64 {
        self.state.lock().main.writer.claimed()
    }

    /// The positions of the offers whose copies have not ended.
    pub(crate) fn pending_offers(&self) -> std::ops::Range<u64> {
        let writer = &self.state.lock().main.writer;
        writer.head()..writer.claimed()
    }

    /// Copies a body into `room`, and offers it under the origin and sequence of `entry`. If that
    /// fails, now or later, its position becomes a gap, so that nobody waits for it.
    ///
    /// With `may_order`, it returns the copy's entry if the domain has put its later work behind it.
    ///
    /// # Safety
    ///
    /// `room` is for `entry.len` bytes, and `keep` keeps as many at `from` mapped for this domain,
    /// and unchanged.
    pub(crate) unsafe fn offer(
        self: &Arc<Self>,
        (entry, CopyRoom { block, .. }): (Entry, CopyRoom),
        (direction, from): (Direction, u64),
        keep: impl Send + 'static,
        may_order: bool,
    ) -> Result<Option<Entry>> {
        let transfer = Transfer::new(direction, from, block.address, entry.len as usize);
        let entry = Entry { body: block.block.offset() as u64, metadata: 0, ..entry };
        let message = Some((entry, Blocks::new(Some(block), None)));
        let (position, readers) =
            self.update(|state| (state.main.defer(message), state.main.readers()));
        let end = move |state: &mut super::State, whole| {
            state.main.settle(position, whole);
            state.main.commit();
        };
        // SAFETY: the destination is a block that is not yet published. The job below keeps its
        // pool alive, and `keep`.
        let fence = unsafe { self.domain.copy(transfer) };
        let fence = fence.inspect_err(|_| self.update(|state| end(state, false)))?;
        self.count(transfer);
        let is_ordered = may_order && self.domain.order_after_copies();
        // One of the readers is this subscriber.
        let awaited = (!is_ordered || readers > 1).then_some(QueueId::Main);
        self.after(vec![fence], awaited, move |sender, outcome| {
            drop(keep);
            sender.finish_job(|state| {
                let whole = outcome.is_ok();
                state.fault = outcome.err();
                end(state, whole);
            });
        });
        Ok(is_ordered.then_some(entry))
    }

    /// Finishes the pending offers now, if their copies are done.
    pub(crate) fn poll_fences(&self) {
        if let Some(device) = &self.device {
            device.fence_thread.help();
        }
    }

    /// Why the last offer became a gap.
    pub(crate) fn take_fault(&self) -> Option<Error> {
        self.state.lock().fault.take()
    }

    /// Takes back offers that are in the ring.
    pub(crate) fn withdraw(self: &Arc<Self>, positions: &[u64]) {
        self.update(|state| {
            positions.iter().for_each(|&position| state.main.writer.withdraw(position));
            state.main.reclaim(Effort::Complete);
        });
    }
}
