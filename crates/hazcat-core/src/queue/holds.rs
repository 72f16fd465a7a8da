//! What the writer knows of its readers' holds, and the memory that waits for them.
//!
//! Readers may hold thousands of messages, so the writer reads only so many holds at a time. It
//! keeps a copy of each, and does more work only for those that have changed. An entry that has
//! left the ring can get no new hold, so it is free once every hold has been read since, and none
//! names it.

use std::{
    collections::{HashMap, VecDeque, hash_map},
    hash::{BuildHasherDefault, Hasher},
    mem,
};

use super::layout::Page;

/// A reader's page, with each of its holds as it was last read: a position plus one, or zero.
pub(crate) struct TrackedPage {
    pub(crate) page: Page,
    seen: Vec<u64>,
}

impl TrackedPage {
    pub(crate) fn new(page: Page) -> Self {
        Self { seen: vec![0; page.capacity()], page }
    }
}

/// `R` is what the writer keeps for each entry.
pub(super) struct Holds<R> {
    held: HashMap<u64, Held<R>, BuildHasherDefault<PositionHasher>>,
    /// Entries that left the ring during a round, each with the round by which all holds will have
    /// been read since, and its position.
    unchecked: VecDeque<(u64, u64, R)>,
    /// How often all holds have been read.
    round: u64,
    /// The reader and the hold to read next.
    next: (usize, usize),
}

struct Held<R> {
    holds: usize,
    /// Set once these holds are all that keeps the entry.
    record: Option<R>,
}

impl<R> Holds<R> {
    pub(super) fn new() -> Self {
        let held = HashMap::with_capacity_and_hasher(16, <_>::default());
        Self { held, unchecked: VecDeque::new(), round: 0, next: (0, 0) }
    }

    /// Whether any hold named this position when it was last read.
    #[inline]
    pub(super) fn contains(&self, position: u64) -> bool {
        self.held.contains_key(&position)
    }

    /// What only holds keep.
    pub(super) fn records(&self) -> impl Iterator<Item = &R> {
        self.held.values().filter_map(|held| held.record.as_ref())
    }

    /// Whether reading the holds again could free anything.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty() && self.unchecked.is_empty()
    }

    /// Reads up to `budget` holds, frees what they have let go, and returns whether that was all.
    #[inline]
    pub(super) fn read<P: AsMut<TrackedPage>>(
        &mut self,
        readers: &mut [P],
        mut budget: usize,
        free: &mut impl FnMut(R),
    ) -> bool {
        let total: usize = readers.iter_mut().map(|it| it.as_mut().page.holds_used()).sum();
        let is_complete = total <= budget;
        if is_complete {
            (self.next, budget) = ((0, 0), usize::MAX);
        }
        while let Some(TrackedPage { page, seen }) = readers.get_mut(self.next.0).map(P::as_mut) {
            let used = page.holds_used();
            let start = self.next.1.min(used);
            let end = used.min(start.saturating_add(budget));
            for (seen, now) in seen[start..end].iter_mut().zip(page.hold_words(start..end)) {
                if now != *seen {
                    self.change(mem::replace(seen, now), now, free);
                }
            }
            if end < used {
                self.next.1 = end;
                break;
            }
            (self.next, budget) = ((self.next.0 + 1, 0), budget - (end - start));
        }
        if self.next.0 >= readers.len() {
            (self.next, self.round) = ((0, 0), self.round + 1);
        }
        is_complete
    }

    /// One hold has gone from the word `old` to the word `new`.
    fn change(&mut self, old: u64, new: u64, free: &mut impl FnMut(R)) {
        if let Some(position) = new.checked_sub(1) {
            self.held.entry(position).or_insert(Held { holds: 0, record: None }).holds += 1;
        }
        if let Some(position) = old.checked_sub(1)
            && let hash_map::Entry::Occupied(mut held) = self.held.entry(position)
        {
            held.get_mut().holds -= 1;
            if held.get().holds == 0
                && let Some(record) = held.remove().record
            {
                free(record);
            }
        }
    }

    /// Takes an entry that left the ring before all holds were last read.
    #[inline(always)]
    pub(super) fn free_unless_held(&mut self, position: u64, record: R, free: &mut impl FnMut(R)) {
        match self.held.get_mut(&position) {
            Some(held) => held.record = Some(record),
            None => free(record),
        }
    }

    /// Takes an entry that has left the ring, and that some holds have not been read since.
    pub(super) fn check_later(&mut self, position: u64, record: R) {
        // The round that is under way may have passed its holder, so it takes the next one too.
        self.unchecked.push_back((self.round + 2, position, record));
    }

    /// Deals with up to `most` entries that waited for their round, or with all of them.
    #[inline]
    pub(super) fn check(&mut self, most: Option<usize>, free: &mut impl FnMut(R)) {
        for _ in 0..most.unwrap_or(usize::MAX) {
            let is_due =
                |&mut (round, ..): &mut (u64, u64, R)| most.is_none() || round <= self.round;
            let Some((_, position, record)) = self.unchecked.pop_front_if(is_due) else { break };
            self.free_unless_held(position, record, free);
        }
    }

    /// Drops the holds of a reader that has been removed from the list.
    pub(super) fn forget(&mut self, reader: &mut TrackedPage, free: &mut impl FnMut(R)) {
        for seen in reader.seen.iter_mut().filter(|seen| **seen != 0) {
            self.change(mem::take(seen), 0, free);
        }
        // Other readers have moved in the list, so the round begins again.
        self.next = (0, 0);
    }
}

/// Positions are consecutive numbers, which one multiplication spreads well.
#[derive(Default)]
struct PositionHasher(u64);

impl Hasher for PositionHasher {
    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(self.0 ^ u64::from(byte)));
    }

    #[inline]
    fn write_u64(&mut self, position: u64) {
        self.0 = position.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
}
