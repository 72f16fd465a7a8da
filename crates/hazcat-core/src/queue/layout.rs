//! Where each shared word of a queue lies. No word may move within a format version.
//!
//! ```text
//! Ring, written by the writer alone     Page, one a link, written by its reader alone
//!   0  window: tail and slot count        0  the reader's own sleep count
//!   1  the writer's sleep count          16  cursor: the next position to read
//!   2  how many segments were removed    17  how many holds have ever been in use
//!  16  head: the next position           18  holds: a position plus one, or zero
//!  17  the end of the deferred positions
//!  18  the end of those that come soon
//!  19  the core on which the writer waits for those, counted from one
//!  32  slots, of eight words each
//! ```
//!
//! Words 0, 16 and 32 begin 128-byte lines, so what is polled lies apart from what is written
//! often. Readers map the ring read-only, where only relaxed loads are allowed, so they acquire
//! with a fence.

use std::{
    ops::Range,
    sync::atomic::Ordering::{Acquire, Relaxed, Release},
};

use super::SleepCount;
use crate::sync::{AtomicU64, Words, fence};

const WINDOW: usize = 0;
const WRITER_SLEEP_COUNT: usize = 1;
const REMOVALS: usize = 2;
const HEAD: usize = 16;
const DEFERRED: usize = 17;
const IMMINENT: usize = 18;
const WRITER_CORE: usize = 19;
const SLOTS: usize = 32;
const SLOT_WORDS: usize = 8;

const READER_SLEEP_COUNT: usize = 0;
const CURSOR: usize = 16;
const HOLDS_USED: usize = 17;
const HOLDS: usize = 18;

/// Positions have 60 bits, which last for millennia, so arithmetic on a peer's cannot overflow.
const LAST_POSITION: u64 = u64::MAX >> 4;

/// The lowest bit of a mirrored message's time of publishing. It is set if the original was published
/// before this machine asked for it. An entry has no other room, and the first release sees no harm.
pub(crate) const IS_HISTORY: u64 = 1;

/// What the ring says of one message. It names memory by offset, never by address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Entry {
    /// The body's offset in its pool.
    pub(crate) body: u64,
    /// The body's length in bytes.
    pub(crate) len: u64,
    /// Where the frame id and the info are: an offset above 24 bits of length.
    pub(crate) metadata: u64,
    /// The publisher's identity.
    pub(crate) origin: u64,
    pub(crate) sequence: u64,
    pub(crate) published: u64,
    pub(crate) stamp: u64,
}

impl Entry {
    /// Bytes of metadata: the length of the frame id, in one byte, the frame id, and the info. A
    /// message with neither has none.
    pub(crate) const MAX_METADATA: usize = 1 + 255 + 64 * 1024;

    #[inline(always)]
    pub(crate) fn metadata_word(offset: u64, len: usize) -> u64 {
        offset << 24 | len as u64
    }

    /// The offset and the length that such a word has.
    #[inline(always)]
    pub(crate) fn metadata_range(word: u64) -> (u64, usize) {
        (word >> 24, (word & 0xff_ffff) as usize)
    }
}

/// The oldest position that is not retired, and how many slots are in use. They share a word, so
/// that one load tells a reader whether the slot that it copied could have been reused. The shared
/// tail may lag behind the writer's, but only over entries that every reader has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Window {
    pub(super) tail: u64,
    /// A power of two.
    pub(super) slots: u64,
}

/// A slot's first word: its position, and whether it has an entry to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mark(u64);

impl Mark {
    #[inline]
    pub(super) fn live(position: u64) -> Self {
        Self((position + 1) << 1 | 1)
    }

    #[inline]
    pub(super) fn void(position: u64) -> Self {
        Self((position + 1) << 1)
    }

    /// Whether the writer has come as far as `position` in this slot.
    #[inline]
    pub(super) fn reached(self, position: u64) -> bool {
        self.0 >> 1 > position
    }
}

#[derive(Clone)]
pub(crate) struct Ring {
    words: Words,
    max_slots: u64,
}

impl Ring {
    /// Room for the greatest depth, and as much again to retire in batches.
    pub(crate) const MAX_SLOTS: usize = 8192;

    pub(crate) const fn words(slots: usize) -> usize {
        SLOTS + slots * SLOT_WORDS
    }

    /// `words` is as long as [`Self::words`] says for some power of two.
    pub(crate) fn new(words: Words) -> Self {
        Self { max_slots: ((words.len() - SLOTS) / SLOT_WORDS) as u64, words }
    }

    /// Every word that the ring uses at its present width.
    pub(crate) fn in_use(&self) -> &[AtomicU64] {
        &self.words[..Self::words(self.window().slots as usize)]
    }

    /// The words that a ring of so many would use.
    pub(crate) fn first_words(&self, words: usize) -> &[AtomicU64] {
        &self.words[..words]
    }

    pub(super) fn max_slots(&self) -> u64 {
        self.max_slots
    }

    #[inline(always)]
    pub(super) fn window(&self) -> Window {
        let word = self.words[WINDOW].load(Relaxed);
        // Acquire: pairs with `set_window`, so the slots that a wider ring moved are in place.
        fence(Acquire);
        Window { tail: word >> 4, slots: self.max_slots.min(1 << (word & 15)) }
    }

    #[inline]
    pub(super) fn set_window(&self, Window { tail, slots }: Window) {
        // Release: pairs with the fence in `window`.
        self.words[WINDOW].store(tail << 4 | u64::from(slots.ilog2()), Release);
    }

    /// The next position to be written. It may lag behind the slots by one.
    #[inline]
    pub(crate) fn head(&self) -> u64 {
        let head = self.words[HEAD].load(Relaxed);
        // Acquire: pairs with `set_head`, so every slot below the head is seen as written.
        fence(Acquire);
        head.min(LAST_POSITION)
    }

    /// The end of all that was published, even if its entry is not ready and may never be.
    pub(crate) fn promised(&self) -> u64 {
        // Relaxed: it is a count, and is read only after the socket has said that it is final.
        self.words[DEFERRED].load(Relaxed).min(LAST_POSITION).max(self.head())
    }

    /// Whether the writer expects to fill a position from `cursor` on sooner than a sleeper wakes.
    pub(crate) fn is_imminent(&self, cursor: u64) -> bool {
        // Relaxed: it only decides between polling and sleeping.
        cursor < self.words[IMMINENT].load(Relaxed)
    }

    /// Where the writer spins for that. A reader that spun there too would only hold it up.
    pub(crate) fn writer_core(&self) -> u64 {
        // Relaxed: as for `is_imminent`.
        self.words[WRITER_CORE].load(Relaxed)
    }

    pub(super) fn set_imminent(&self, end: u64, core: u64) {
        self.words[WRITER_CORE].store(core, Relaxed);
        self.words[IMMINENT].store(end, Relaxed);
    }

    pub(super) fn set_deferred(&self, end: u64) {
        self.words[DEFERRED].store(end, Relaxed);
    }

    #[inline]
    pub(super) fn set_head(&self, head: u64) {
        // Release: pairs with the fence in `head`.
        self.words[HEAD].store(head, Release);
    }

    /// Where a writer that waits for lossless readers says so.
    pub(crate) fn sleep_count(&self) -> SleepCount {
        SleepCount::new(self.words.clone(), WRITER_SLEEP_COUNT)
    }

    /// How many segments had left the pool of bodies when the latest was added. A reader that has
    /// heard of fewer may have an old segment mapped at the offset of a new one.
    #[inline]
    pub(crate) fn removals(&self) -> u64 {
        // Relaxed: it is stored before the mark of any entry in that segment, and read after.
        self.words[REMOVALS].load(Relaxed)
    }

    pub(crate) fn set_removals(&self, count: u64) {
        self.words[REMOVALS].store(count, Relaxed);
    }

    #[inline(always)]
    pub(super) fn slot(&self, position: u64, slots: u64) -> Slot<'_> {
        let first = SLOTS + (position & (slots - 1)) as usize * SLOT_WORDS;
        Slot(self.words[first..].first_chunk().expect("`slots` is at most `max_slots`"))
    }
}

pub(super) struct Slot<'a>(&'a [AtomicU64; SLOT_WORDS]);

impl Slot<'_> {
    #[inline]
    pub(super) fn address(&self) -> u64 {
        self.0.as_ptr().addr() as u64
    }

    #[inline]
    pub(super) fn mark(&self) -> Mark {
        let mark = self.0[0].load(Relaxed);
        // Acquire: pairs with `set_mark`, and exposes the entry and the memory that it names.
        fence(Acquire);
        Mark(mark)
    }

    #[inline]
    pub(super) fn set_mark(&self, mark: Mark) {
        // Release: pairs with the fence in `mark`.
        self.0[0].store(mark.0, Release);
    }

    /// Relaxed: ordered after `mark`, and possibly torn until `Ring::take` has succeeded.
    #[inline]
    pub(super) fn entry(&self) -> Entry {
        let [body, len, metadata, origin, sequence, published, stamp] =
            std::array::from_fn(|index| self.0[1 + index].load(Relaxed));
        Entry { body, len, metadata, origin, sequence, published, stamp }
    }

    /// Relaxed: released by the `set_mark` that follows.
    #[inline]
    pub(super) fn set_entry(&self, entry: &Entry) {
        let Entry { body, len, metadata, origin, sequence, published, stamp } = *entry;
        let values = [body, len, metadata, origin, sequence, published, stamp];
        for (word, value) in self.0[1..].iter().zip(values) {
            word.store(value, Relaxed);
        }
    }
}

#[derive(Clone)]
pub(crate) struct Page(Words);

impl Page {
    /// The cursor of a reader that will take nothing more, though it may still hold loans.
    pub(crate) const LEFT: u64 = u64::MAX;

    pub(crate) const fn words(holds: usize) -> usize {
        HOLDS + holds
    }

    /// `words` is as long as [`Self::words`] says.
    pub(crate) fn new(words: Words) -> Self {
        Self(words)
    }

    pub(super) fn capacity(&self) -> usize {
        self.0.len() - HOLDS
    }

    /// Where a reader announces its sleep to a writer that has no sleep count for all its readers.
    pub(crate) fn sleep_count(&self) -> SleepCount {
        SleepCount::new(self.0.clone(), READER_SLEEP_COUNT)
    }

    /// The address of the cache line with the cursor and the first holds, to prefetch.
    #[inline]
    pub(crate) fn address(&self) -> u64 {
        (&raw const self.0[CURSOR]).addr() as u64
    }

    #[inline]
    pub(crate) fn cursor(&self) -> u64 {
        // Acquire: pairs with `set_cursor`. A take is over before its position counts as passed.
        self.0[CURSOR].load(Acquire)
    }

    #[inline]
    pub(crate) fn set_cursor(&self, cursor: u64) {
        // Release: pairs with `cursor`.
        self.0[CURSOR].store(cursor, Release);
    }

    /// Only one thread at a time may call this, with a hold that is clear.
    #[inline(always)]
    pub(crate) fn set_hold(&self, index: usize, position: u64) {
        // Relaxed: the fence in `Ring::take` publishes it together with the hold.
        if self.0[HOLDS_USED].load(Relaxed) <= index as u64 {
            self.0[HOLDS_USED].store(index as u64 + 1, Relaxed);
        }
        // Release: like `release`, this tells `hold_words` that the word's last loan is finished with.
        self.0[HOLDS + index].store(position + 1, Release);
    }

    #[inline]
    pub(crate) fn release(&self, index: usize) {
        // Release: pairs with `hold_words`, so every read of the body precedes its reuse.
        self.0[HOLDS + index].store(0, Release);
    }

    /// How many holds have ever been in use. The others are clear.
    #[inline]
    pub(super) fn holds_used(&self) -> usize {
        // Relaxed: where it matters, the fence in `Writer::sweep` orders it.
        self.0[HOLDS_USED].load(Relaxed).min(self.capacity() as u64) as usize
    }

    /// Each of these holds: a position plus one, or zero.
    #[inline]
    pub(super) fn hold_words(&self, indices: Range<usize>) -> impl Iterator<Item = u64> {
        // Acquire: pairs with `release` and `set_hold`.
        self.0[HOLDS..][indices].iter().map(|hold| hold.load(Acquire))
    }

    /// The positions held.
    pub(crate) fn holds(&self) -> impl Iterator<Item = u64> {
        self.hold_words(0..self.holds_used()).filter_map(|word| word.checked_sub(1))
    }
}
