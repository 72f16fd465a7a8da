//! The subscriber's own index of a link's segments, which it reads without any lock.

use std::{ops::Range, sync::Arc};

use super::Link;
use crate::{
    Error,
    pool::View,
    wire::{Lookup, PoolKind, Progress},
};

/// Its addresses are good while the link lives, or until `forget_removed` lets their segment go.
pub(super) struct Segments {
    views: [View; 2],
    /// How many removed segments it has taken out of its views.
    removals: u64,
}

/// Why a range of the sender's memory has no address here.
pub(super) enum Unreachable {
    /// Its segment has not come. If it does, the subscriber is woken.
    Missing,
    /// Another thread of this process is reading or mapping that segment.
    InSetup,
    Failed(Box<Error>),
}

impl From<Error> for Unreachable {
    #[cold]
    fn from(error: Error) -> Self {
        Self::Failed(Box::new(error))
    }
}

impl Segments {
    pub(super) fn new(link: &Link) -> Self {
        Self { views: <_>::default(), removals: link.offer.extensions.removals }
    }

    /// The address of a range, if it is in a segment that has been used before.
    #[inline(always)]
    pub(super) fn resolve(&self, pool: PoolKind, offset: u64, len: u64) -> Option<u64> {
        self.views[pool as usize].resolve(offset, len)
    }

    /// Whether `resolve` can be believed for the body of an entry that has been taken. If not, its
    /// offset may be that of a new segment and of a removed one.
    #[inline(always)]
    pub(super) fn is_current(&self, link: &Link) -> bool {
        link.ring.removals() <= self.removals
    }

    /// Finds the address of a range that `resolve` does not know. `is_lent` tells whether a loan
    /// lies within some addresses.
    #[cold]
    pub(super) fn locate(
        &mut self,
        link: &Arc<Link>,
        (pool, offset, len): (PoolKind, u64, u64),
        is_lent: impl Fn(Range<u64>) -> bool,
    ) -> Result<u64, Unreachable> {
        // The segment was sent before the entry was written, so it is most likely in the socket.
        let removals = if pool == PoolKind::Bodies { link.ring.removals() } else { 0 };
        let has_come = || {
            link.arrivals.removals() >= removals
                && !matches!(link.arrivals.find(pool, offset, len), Lookup::Missing)
        };
        let progress =
            if has_come() { Progress::Read } else { link.connection.try_read_until(has_come) };
        // A second turn follows the mapping of a segment, or its replacement since the first.
        for _ in 0..3 {
            self.forget_removed(link, &is_lent);
            if self.removals < removals {
                break;
            }
            let view = &mut self.views[pool as usize];
            if let Some(address) = view.resolve(offset, len) {
                return Ok(address);
            }
            match link.arrivals.find(pool, offset, len) {
                Lookup::Mapped(extent, address) if !view.overlaps(extent) => {
                    view.insert(extent, address);
                    return Ok(address + (offset - extent.offset));
                }
                Lookup::Mapped(..) => {}
                Lookup::Unmapped(segment) if link.map_now(&segment)? => {}
                Lookup::Unmapped(_) => return Err(Unreachable::InSetup),
                Lookup::Missing => break,
                Lookup::Invalid => {
                    return Err(Error::invalid("it lies outside its publisher's memory").into());
                }
            }
        }
        if progress != Progress::Busy {
            return Err(Unreachable::Missing);
        }
        // The segment may not be among what the node's thread is reading.
        link.wake_when_caught_up();
        Err(Unreachable::InSetup)
    }

    /// Lets go of the segments that the sender has removed. An honest sender removes none that a
    /// loan lies in, but that is not taken on trust.
    pub(super) fn forget_removed(&mut self, link: &Link, is_lent: impl Fn(Range<u64>) -> bool) {
        let (removals, removed) = link.arrivals.removed();
        self.removals = removals;
        let view = &mut self.views[PoolKind::Bodies as usize];
        for (extent, address) in removed {
            if view.resolve(extent.offset, extent.len) == Some(address) {
                view.remove(extent);
            }
            if !is_lent(address..address + extent.len) {
                link.arrivals.release(address);
            }
        }
    }
}
