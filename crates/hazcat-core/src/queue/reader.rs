//! The reading side of a queue.

use std::sync::atomic::Ordering::SeqCst;

use super::layout::{Entry, Mark, Page, Ring};
use crate::sync::fence;

/// What is at a position.
pub(crate) enum Look {
    Found(Found),
    NotYet,
    /// It has left the ring.
    Retired,
    /// The writer withdrew it, or never finished it.
    Void,
}

/// An entry that was seen but is not held. It may be torn until [`Ring::take`] succeeds.
pub(crate) struct Found {
    pub(crate) position: u64,
    pub(crate) entry: Entry,
    slots: u64,
}

/// Messages that a reader passed without taking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Losses {
    pub(crate) overtaken: u64,
    pub(crate) withdrawn: u64,
}

impl Ring {
    #[inline(always)]
    pub(crate) fn look(&self, position: u64) -> Look {
        let window = self.window();
        if position < window.tail {
            return Look::Retired;
        }
        let slot = self.slot(position, window.slots);
        match slot.mark() {
            mark if mark == Mark::live(position) => {
                Look::Found(Found { position, entry: slot.entry(), slots: window.slots })
            }
            mark if !mark.reached(position) => Look::NotYet,
            mark if mark == Mark::void(position) => Look::Void,
            _ => Look::Retired,
        }
    }

    /// Names `found` in the clear hold `index`. If this returns true, the entry was copied whole
    /// and its memory stays as it is until [`Page::release`].
    #[inline(always)]
    #[must_use]
    pub(crate) fn take(&self, found: &Found, page: &Page, index: usize) -> bool {
        page.set_hold(index, found.position);
        // SeqCst: pairs with the fence in `Writer::sweep`. Either the writer sees the hold, or the
        // loads below see the entry retired or withdrawn. A slot is reused only after that fence,
        // so if any word of our copy is of a later entry, they see the retirement too.
        fence(SeqCst);
        let window = self.window();
        let taken = window.tail <= found.position
            && window.slots == found.slots
            && self.slot(found.position, found.slots).mark() == Mark::live(found.position);
        if !taken {
            page.release(index);
        }
        taken
    }

    /// Whether `depth` newer entries follow the one at `position`.
    #[inline]
    pub(crate) fn is_overtaken(&self, position: u64, depth: u64) -> bool {
        let (newer, window) = (position + depth, self.window());
        // Reading that slot is cheaper than reading the head, which changes with every push. A
        // retired entry may have left no mark, since only live ones move when the ring grows.
        newer < window.tail || self.slot(newer, window.slots).mark().reached(newer)
    }

    /// The position nearest the window whose low `bits` are `low`, if it is not retired.
    pub(super) fn expand(&self, low: u64, bits: u32) -> Option<u64> {
        let tail = self.window().tail;
        let ahead = low.wrapping_sub(tail) & ((1 << bits) - 1);
        (ahead >> (bits - 1) == 0).then_some(tail + ahead)
    }
}

/// A cursor that goes through a ring in order, and counts what it passes over.
pub(crate) struct Reader {
    pub(crate) ring: Ring,
    pub(crate) page: Page,
    cursor: u64,
    /// Zero if the writer never overtakes it.
    depth: u64,
}

impl Reader {
    /// Starts where the writer put the page's cursor. A lossless reader needs no `depth`.
    pub(crate) fn new(ring: Ring, page: Page, depth: u64) -> Self {
        let cursor = page.cursor().min(u64::MAX >> 4);
        Self { ring, page, cursor, depth }
    }

    #[inline]
    pub(crate) fn cursor(&self) -> u64 {
        self.cursor
    }

    /// The oldest entry among the newest `depth`. The cursor stops on it.
    #[inline]
    pub(crate) fn peek(&mut self, losses: &mut Losses) -> Option<Found> {
        match self.look_at_cursor() {
            Look::NotYet => None,
            Look::Found(found) => Some(found),
            Look::Retired | Look::Void => self.skip_lost(losses),
        }
    }

    /// What is at the cursor. An entry beyond the reader's depth counts as retired.
    #[inline(always)]
    pub(crate) fn look_at_cursor(&self) -> Look {
        match self.ring.look(self.cursor) {
            Look::Found(_) if self.is_overtaken() => Look::Retired,
            look => look,
        }
    }

    #[inline]
    fn is_overtaken(&self) -> bool {
        self.depth > 0 && self.ring.is_overtaken(self.cursor, self.depth)
    }

    #[cold]
    fn skip_lost(&mut self, losses: &mut Losses) -> Option<Found> {
        // Depth is judged once, or a fast writer could keep a shallow reader skipping for ever.
        if self.is_overtaken() {
            self.skip_to(self.ring.head().saturating_sub(self.depth), &mut losses.overtaken);
        }
        // More steps than this need a writer that is still pushing, and so will wake us.
        for _ in 0..2 * self.ring.max_slots() {
            match self.ring.look(self.cursor) {
                Look::Found(found) => return Some(found),
                Look::NotYet => break,
                Look::Retired => self.skip_to(self.ring.window().tail, &mut losses.overtaken),
                Look::Void => self.skip_to(0, &mut losses.withdrawn),
            }
        }
        None
    }

    /// Moves on by at least one.
    fn skip_to(&mut self, position: u64, count: &mut u64) {
        let skipped = position.saturating_sub(self.cursor).max(1);
        *count += skipped;
        self.cursor += skipped;
        self.page.set_cursor(self.cursor);
    }

    /// For a reader that is behind: the body of an entry that it will soon come to, if that is
    /// there, and the address of a slot farther on. Both are only worth prefetching.
    #[inline]
    pub(crate) fn ahead(&self) -> Option<(u64, u64)> {
        let Look::Found(Found { entry, slots, .. }) = self.ring.look(self.cursor + 4) else {
            return None;
        };
        Some((entry.body, self.ring.slot(self.cursor + 12, slots).address()))
    }

    /// Passes the entry that `peek` found.
    #[inline]
    pub(crate) fn advance(&mut self) {
        self.cursor += 1;
        self.page.set_cursor(self.cursor);
    }
}
