//! The writing side of a queue: what to retain, and when memory may be reused.

use std::{collections::VecDeque, mem, sync::atomic::Ordering::SeqCst};

use super::{
    holds::{Holds, TrackedPage},
    layout::{Entry, Mark, Page, Ring, Window},
};
use crate::sync::fence;

/// How much a reclaim may do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effort {
    /// It reads at most so many holds. With more than that, memory comes free a little later.
    Bounded(usize),
    /// It frees all that can be freed.
    Complete,
}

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
    tracked: TrackedPage,
    pub(crate) terms: Terms,
    pub(crate) peer: P,
}

impl<P> Member<P> {
    pub(crate) fn new(page: Page, terms: Terms, peer: P) -> Self {
        Self { tracked: TrackedPage::new(page), terms, peer }
    }

    #[inline]
    pub(crate) fn page(&self) -> &Page {
        &self.tracked.page
    }

    pub(crate) fn is_active(&self) -> bool {
        self.page().cursor() != Page::LEFT
    }

    /// The first position that cannot be claimed without overtaking this reader.
    pub(crate) fn limit(&self) -> u64 {
        if self.terms.lossless { self.page().cursor().saturating_add(self.terms.depth) } else { !0 }
    }
}

impl<P> AsMut<TrackedPage> for Member<P> {
    #[inline]
    fn as_mut(&mut self) -> &mut TrackedPage {
        &mut self.tracked
    }
}

/// Empty lists for a [`Writer`] to move into, so that the heap is used outside the writer's lock.
pub(crate) struct Room<R, P> {
    live: VecDeque<Option<R>>,
    members: Vec<Member<P>>,
}

impl<R, P> Room<R, P> {
    pub(crate) fn new(slots: u64, members: usize) -> Self {
        Self { live: VecDeque::with_capacity(slots as usize), members: Vec::with_capacity(members) }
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
    /// The records from `window.tail` up to `head`.
    live: VecDeque<Option<R>>,
    /// Records that left the ring ahead of their turn, or while they were pinned.
    retired: Vec<(u64, R)>,
    holds: Holds<R>,
    members: Vec<Member<P>>,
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
            live: VecDeque::with_capacity(slots as usize),
            retired: Vec::with_capacity(4),
            holds: Holds::new(),
            members: Vec::new(),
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

    /// Whether a reader holds `position` or can still take it, as of a complete `reclaim`.
    pub(crate) fn keeps(&self, position: u64) -> bool {
        self.entry(position).is_some() || self.holds.contains(position)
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
    }

    /// Moves into those lists of `room` that are larger than its own, and leaves the old ones there.
    pub(crate) fn move_into(&mut self, room: &mut Room<R, P>) {
        if room.live.capacity() > self.live.capacity() {
            room.live.append(&mut self.live);
            mem::swap(&mut room.live, &mut self.live);
        }
        if room.members.capacity() > self.members.capacity() {
            room.members.append(&mut self.members);
            mem::swap(&mut room.members, &mut self.members);
        }
    }

    /// Adds a reader whose depth is below the ring's width, and returns where it starts. Its page
    /// must not be handed over before this.
    pub(crate) fn join(&mut self, member: Member<P>) -> u64 {
        let back = if member.terms.history { self.history.min(member.terms.depth) } else { 0 };
        let start = self.claimed.saturating_sub(back).max(self.window.tail);
        member.page().set_cursor(start);
        // `reclaim` may have moved the tail without telling, and this reader may look anywhere.
        self.ring.set_window(self.window);
        self.clear_until = self.clear_until.min(member.limit());
        self.members.push(member);
        start
    }

    /// Forgets a reader, with its holds. It must be dead, or have dropped every loan.
    pub(crate) fn remove(
        &mut self,
        is_gone: impl Fn(&P) -> bool,
        mut free: impl FnMut(R),
    ) -> Option<Member<P>> {
        let index = self.members.iter().position(|member| is_gone(&member.peer))?;
        let mut member = self.members.swap_remove(index);
        self.holds.forget(&mut member.tracked, &mut free);
        Some(member)
    }

    /// Whether one more position can be claimed without overtaking a lossless reader.
    #[inline]
    pub(crate) fn has_room(&mut self) -> bool {
        if self.claimed >= self.clear_until {
            self.clear_until = self.members.iter().map(Member::limit).min().unwrap_or(u64::MAX);
        }
        self.claimed < self.clear_until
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

    /// Tells readers that the oldest deferred position is worth polling for, except on this core.
    pub(crate) fn announce_imminent(&self, core: u64) {
        self.ring.set_imminent(self.claimed.min(self.head + 1), core);
    }

    /// Whether `reclaim` must run before the next `push`. It always makes room.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.head - self.window.tail == self.window.slots
    }

    /// Fills the oldest claimed position. `None` leaves a gap, which readers count as a loss.
    #[inline(always)]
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

    /// Retires what no reader can still want, and frees what is neither held nor from `pinned` on.
    #[inline]
    pub(crate) fn reclaim(&mut self, pinned: u64, effort: Effort, free: impl FnMut(R)) {
        let mut tail = self.head.saturating_sub(self.history);
        // The oldest position that some reader may yet look at.
        let mut sought = u64::MAX;
        for member in &self.members {
            let (cursor, terms) = (member.page().cursor(), member.terms);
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
        if tail > first || !self.retired.is_empty() || !self.holds.is_empty() {
            self.sweep(first, pinned, effort, free);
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

    /// The entries below `end` that nobody held at the last reclaim and no lossless reader awaits,
    /// oldest first. Withdrawing one most likely frees its memory.
    pub(crate) fn evictable(&self, end: u64) -> impl Iterator<Item = (u64, &R)> {
        self.evictable_from(self.window.tail, end)
    }

    /// The records of all other entries, in the ring or still held.
    pub(crate) fn unevictable(&self, end: u64) -> impl Iterator<Item = &R> {
        let end = self.end_of_unawaited(end);
        let live = (self.window.tail..).zip(&self.live);
        let live =
            live.filter(move |(position, _)| *position >= end || self.holds.contains(*position));
        let retired = self.retired.iter().map(|(_, record)| record);
        live.filter_map(|(_, record)| record.as_ref()).chain(retired).chain(self.holds.records())
    }

    /// The first position that a lossless reader awaits, or `end` if that is lower.
    fn end_of_unawaited(&self, end: u64) -> u64 {
        let lossless = self.members.iter().filter(|member| member.terms.lossless);
        lossless.map(|member| member.page().cursor()).fold(end, u64::min)
    }

    /// Withdraws evictable entries for as long as `wants_more` says, and returns how many.
    pub(crate) fn evict(&mut self, end: u64, mut wants_more: impl FnMut(&R) -> bool) -> u64 {
        let (mut start, mut count) = (self.window.tail, 0);
        loop {
            let Some((position, record)) = self.evictable_from(start, end).next() else { break };
            let is_last = !wants_more(record);
            self.withdraw(position);
            (start, count) = (position + 1, count + 1);
            if is_last {
                break;
            }
        }
        count
    }

    fn evictable_from(&self, start: u64, end: u64) -> impl Iterator<Item = (u64, &R)> {
        let end = self.end_of_unawaited(end);
        let entries = (start..end).zip(self.live.range((start - self.window.tail) as usize..));
        entries
            .filter_map(|(position, record)| Some((position, record.as_ref()?)))
            .filter(|(position, _)| !self.holds.contains(*position))
    }

    /// Reads all holds, so that `evictable` is up to date.
    pub(crate) fn read_holds(&mut self, mut free: impl FnMut(R)) {
        self.holds.read(&mut self.members, usize::MAX, &mut free);
    }

    /// Frees every record that is out of reach: the withdrawn, and those from `first` to the tail.
    #[inline]
    pub(super) fn sweep(
        &mut self,
        first: u64,
        pinned: u64,
        effort: Effort,
        mut free: impl FnMut(R),
    ) {
        // SeqCst: pairs with the fence in `Ring::take`. Either that reader sees the new tail or the
        // void mark, and backs off, or its hold is read from here on.
        fence(SeqCst);
        let Self { holds, members, retired, live, window, .. } = self;
        let budget = if let Effort::Bounded(budget) = effort { budget } else { usize::MAX };
        let is_complete = holds.read(members, budget, &mut free);
        // Twice as many as are added below, so that those that wait cannot pile up.
        let most = 2 * (1 + window.tail - first) as usize;
        holds.check((!is_complete).then_some(most), &mut free);
        let mut let_go = |position, record| match is_complete {
            true => holds.free_unless_held(position, record, &mut free),
            false => holds.check_later(position, record),
        };
        if !retired.is_empty() {
            for (position, record) in retired.extract_if(.., |(position, _)| *position < pinned) {
                let_go(position, record);
            }
        }
        for position in first..window.tail {
            match live.pop_front().flatten() {
                Some(record) if position >= pinned => retired.push((position, record)),
                Some(record) => let_go(position, record),
                None => {}
            }
        }
    }
}
