//! The writing side of a queue: what to retain, and when memory may be reused.

use std::{
    collections::VecDeque,
    mem,
    sync::atomic::Ordering::{Relaxed, SeqCst},
};

use super::layout::{Entry, Mark, Page, Ring, Window};
use crate::sync::fence;

/// What a reader asks of the writer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    /// Zero for a reader that has no cursor, and takes any position that it likes.
    pub(crate) depth: u64,
    /// The writer waits rather than let this reader fall more than `depth` behind.
    pub(crate) lossless: bool,
    /// It starts with the writer's history.
    pub(crate) history: bool,
}

/// A reader, as the writer knows it.
pub(crate) struct Member<P> {
    pub(crate) page: Page,
    pub(crate) terms: Terms,
    pub(crate) peer: P,
    /// The last sleep_count for which it was woken.
    woken: u64,
}

impl<P> Member<P> {
    pub(crate) fn is_active(&self) -> bool {
        self.page.cursor() != Page::LEFT
    }

    /// The first position that cannot be claimed without overtaking this reader.
    pub(crate) fn limit(&self) -> u64 {
        if self.terms.lossless { self.page.cursor().saturating_add(self.terms.depth) } else { !0 }
    }
}

/// Owns a record `R` for each entry, and gives it back once nobody can read the entry's memory.
/// `P` is whatever the caller wants to know about a reader.
pub(crate) struct Writer<R, P> {
    ring: Ring,
    window: Window,
    head: u64,
    /// Positions from `head` up to here are promised to entries that are not ready.
    claimed: u64,
    history: u64,
    /// No lossless reader is overtaken by a position below this.
    clear_until: u64,
    sleep_count: u64,
    /// The records from `window.tail` up to `head`.
    live: VecDeque<Option<R>>,
    /// Records that left the ring while they were held.
    retired: Vec<(u64, R)>,
    /// The positions that were held at the last sweep, sorted.
    held: Vec<u64>,
    /// The first `sleepers` are those that have ever slept; the others cost a push nothing.
    members: Vec<Member<P>>,
    sleepers: usize,
}

impl<R, P> Writer<R, P> {
    /// `ring` is zeroed, and `slots` is a power of two that it has room for, above `history`.
    pub(crate) fn new(ring: Ring, slots: u64, history: u64) -> Self {
        let window = Window { tail: 0, slots };
        ring.set_window(window);
        Self {
            ring,
            window,
            head: 0,
            claimed: 0,
            history,
            clear_until: u64::MAX,
            sleep_count: 0,
            live: VecDeque::with_capacity(slots as usize),
            retired: Vec::new(),
            held: Vec::new(),
            members: Vec::new(),
            sleepers: 0,
        }
    }

    #[inline]
    pub(crate) fn head(&self) -> u64 {
        self.head
    }

    #[inline]
    pub(crate) fn claimed(&self) -> u64 {
        self.claimed
    }

    pub(crate) fn ring(&self) -> &Ring {
        &self.ring
    }

    pub(crate) fn slots(&self) -> u64 {
        self.window.slots
    }

    pub(crate) fn history(&self) -> u64 {
        self.history
    }

    #[inline]
    pub(crate) fn members(&self) -> &[Member<P>] {
        &self.members
    }

    /// The entry at `position`, if it can still be taken.
    pub(crate) fn entry(&self, position: u64) -> Option<Entry> {
        let index = position.checked_sub(self.window.tail)?;
        self.live.get(index as usize)?.as_ref()?;
        Some(self.ring.slot(position, self.window.slots).entry())
    }

    /// Widens the ring in place to `slots`, a greater power of two.
    pub(crate) fn grow(&mut self, slots: u64) {
        // An entry either stays or moves to a slot that was never used, so readers that know the
        // old width read on undisturbed until `take` tells them.
        for position in self.window.tail..self.head {
            if position & (slots - 1) >= self.window.slots {
                let from = self.ring.slot(position, self.window.slots);
                let to = self.ring.slot(position, slots);
                to.set_entry(&from.entry());
                to.set_mark(from.mark());
            }
        }
        self.window.slots = slots;
        self.ring.set_window(self.window);
        // SeqCst: as in `sweep`, since the slots that were moved from will be reused.
        fence(SeqCst);
        self.live.reserve(slots as usize - self.live.len());
    }

    /// Adds a reader whose depth is below the ring's width, and returns where it starts. Its page
    /// must not be handed over before this.
    pub(crate) fn join(&mut self, page: Page, terms: Terms, peer: P) -> u64 {
        let back = if terms.history { self.history.min(terms.depth) } else { 0 };
        let start = self.claimed.saturating_sub(back).max(self.window.tail);
        page.set_cursor(start);
        let member = Member { page, terms, peer, woken: 0 };
        self.clear_until = self.clear_until.min(member.limit());
        self.members.push(member);
        let holds: usize = self.members.iter().map(|member| member.page.capacity()).sum();
        self.held.reserve(holds.saturating_sub(self.held.len()));
        self.retired.reserve((holds + 1).saturating_sub(self.retired.len()));
        start
    }

    /// Forgets readers, with their holds. They must be dead, or have dropped every loan.
    pub(crate) fn remove(&mut self, mut gone: impl FnMut(&P) -> bool) -> bool {
        let before = self.members.len();
        for index in (0..before).rev() {
            if gone(&self.members[index].peer) {
                self.members.remove(index);
                self.sleepers -= usize::from(index < self.sleepers);
            }
        }
        self.members.len() < before
    }

    /// From now on `wake` considers this reader.
    pub(crate) fn may_sleep(&mut self, is: impl Fn(&P) -> bool) -> Option<&mut Member<P>> {
        let mut index = self.members.iter().position(|member| is(&member.peer))?;
        if index >= self.sleepers {
            self.members.swap(index, self.sleepers);
            index = self.sleepers;
            self.sleepers += 1;
        }
        Some(&mut self.members[index])
    }

    /// Whether one more position can be claimed without overtaking a lossless reader.
    #[inline]
    pub(crate) fn has_room(&mut self) -> bool {
        if self.claimed >= self.clear_until {
            self.clear_until = self.members.iter().map(Member::limit).min().unwrap_or(u64::MAX);
        }
        self.claimed < self.clear_until
    }

    /// Asks to be woken when a lossless reader moves. Call `has_room` once more, then sleep.
    pub(crate) fn announce_sleep(&mut self) {
        self.sleep_count += 1;
        self.ring.sleep_count().store(self.sleep_count, Relaxed);
        // SeqCst: pairs with the fence in `Reader::writer_needs_waking`.
        fence(SeqCst);
    }

    /// Promises the next position. Each is followed, in order, by one `push`.
    #[inline]
    pub(crate) fn claim(&mut self) -> u64 {
        self.claimed += 1;
        self.claimed - 1
    }

    /// Like `claim`, for an entry that is not ready: readers can count it as lost if we die first.
    pub(crate) fn defer(&mut self) -> u64 {
        self.ring.set_deferred(self.claimed + 1);
        self.claim()
    }

    /// Tells readers that what has been deferred is worth polling for.
    pub(crate) fn announce_imminent(&self) {
        self.ring.set_imminent(self.claimed);
    }

    /// Whether `reclaim` must run before the next `push`. It always makes room.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.head - self.window.tail == self.window.slots
    }

    /// Fills the oldest claimed position. `None` leaves a gap, which readers count as a loss.
    #[inline]
    pub(crate) fn push(&mut self, message: Option<(&Entry, R)>) {
        debug_assert!(self.head < self.claimed && !self.is_full());
        let slot = self.ring.slot(self.head, self.window.slots);
        match &message {
            Some((entry, _)) => {
                slot.set_entry(entry);
                slot.set_mark(Mark::live(self.head));
            }
            None => slot.set_mark(Mark::void(self.head)),
        }
        self.head += 1;
        self.ring.set_head(self.head);
        self.live.push_back(message.map(|(_, record)| record));
    }

    /// The address of the slot for the push after so many more, to prefetch.
    #[inline]
    pub(crate) fn upcoming(&self, after: u64) -> u64 {
        self.ring.slot(self.head + after, self.window.slots).address()
    }

    /// After pushing: calls `ring` for each reader that has announced a sleep.
    #[inline]
    pub(crate) fn wake(&mut self, mut ring: impl FnMut(&P)) {
        if self.sleepers == 0 {
            return;
        }
        // SeqCst: pairs with the fence in `Reader::announce_sleep`.
        fence(SeqCst);
        for member in &mut self.members[..self.sleepers] {
            let sleep_count = member.page.sleep_count().load(Relaxed);
            if mem::replace(&mut member.woken, sleep_count) != sleep_count {
                ring(&member.peer);
            }
        }
    }

    /// Retires what no reader can still want, and frees what is neither held nor from `pinned` on.
    pub(crate) fn reclaim(&mut self, pinned: u64, free: impl FnMut(R)) {
        let mut tail = self.head.saturating_sub(self.history);
        // The oldest position that some reader may yet look at.
        let mut sought = u64::MAX;
        for Member { page, terms, .. } in &self.members {
            let cursor = page.cursor();
            tail = tail.min(cursor.max(self.head.saturating_sub(terms.depth)));
            sought = sought.min(if terms.depth == 0 { 0 } else { cursor });
        }
        let first = self.window.tail;
        if tail > first {
            self.window.tail = tail;
            // Readers poll the window's line, so it is left alone unless one is overtaken. Those
            // that have passed an entry never look at it again, and `Page::cursor` has acquired
            // whatever holds they took on the way.
            if sought < tail {
                self.ring.set_window(self.window);
            }
        }
        if tail > first || !self.retired.is_empty() {
            self.sweep(first, pinned, free);
        }
    }

    /// Takes one entry out of the ring ahead of its turn. The next `reclaim` frees it.
    pub(crate) fn withdraw(&mut self, position: u64) {
        let index = position.checked_sub(self.window.tail);
        if let Some(record) = index.and_then(|index| self.live.get_mut(index as usize)?.take()) {
            self.ring.slot(position, self.window.slots).set_mark(Mark::void(position));
            self.retired.push((position, record));
        }
    }

    /// Withdraws the oldest entry that nobody holds and no lossless reader awaits, if there is one.
    pub(crate) fn evict(&mut self, pinned: u64) -> bool {
        // Only a guess, to spare entries whose memory would not come free. `sweep` decides.
        self.list_holds();
        let lossless = self.members.iter().filter(|member| member.terms.lossless);
        let awaited = lossless.map(|member| member.page.cursor()).min().unwrap_or(u64::MAX);
        let oldest =
            (self.window.tail..awaited.min(pinned)).zip(&self.live).find(|(position, record)| {
                record.is_some() && self.held.binary_search(position).is_err()
            });
        oldest.map(|(position, _)| position).inspect(|&position| self.withdraw(position)).is_some()
    }

    /// Frees every record that is out of reach: the withdrawn, and those from `first` to the tail.
    pub(super) fn sweep(&mut self, first: u64, pinned: u64, mut free: impl FnMut(R)) {
        // SeqCst: pairs with the fence in `Ring::take`. Either that reader sees the new tail or the
        // void mark, and backs off, or its hold is listed below.
        fence(SeqCst);
        self.list_holds();
        let held = &self.held;
        let in_use = |position: u64| position >= pinned || held.binary_search(&position).is_ok();
        for (_, record) in self.retired.extract_if(.., |(position, _)| !in_use(*position)) {
            free(record);
        }
        for position in first..self.window.tail {
            match self.live.pop_front().flatten() {
                Some(record) if in_use(position) => self.retired.push((position, record)),
                Some(record) => free(record),
                None => {}
            }
        }
    }

    fn list_holds(&mut self) {
        self.held.clear();
        for member in &self.members {
            self.held.extend(member.page.holds());
        }
        self.held.sort_unstable();
    }
}
