//! How the readers of one ring in one memory domain agree on who copies each message.
//!
//! ```text
//!   0  how many rows have ever been in use
//!   1  rows, of three words each: the reader's identity, its depth, its progress
//!      claims, one for each slot of the widest ring
//! ```
//!
//! The ring's writer fills a row before it hands it to a reader, which from then on writes only
//! its progress. Any reader may write a claim. All of it is a hint, so all of
//! it is relaxed: a copy is reached through the claimer's own ring, with a hold, and is
//! checked there. A wrong word costs a second copy or a bounded wait, and nothing else.

use std::sync::atomic::Ordering::Relaxed;

use super::layout::Ring;
use crate::sync::{AtomicU64, Words};

const ROW_WORDS: usize = 3;
const OFFER_BITS: u32 = 20;
const NAME_BITS: u32 = 12;
const LAP_SHIFT: u32 = OFFER_BITS + NAME_BITS + 8;

#[derive(Clone)]
pub(crate) struct ClaimBoard {
    words: Words,
    rows: usize,
}

/// A promise to copy one message. From the top: which lap of the claims it is for (24 bits), the
/// claimer's row (8), the low bits of its identity (12), and those of the position in its own
/// ring at which the copy will appear (20).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim(u64);

impl Claim {
    fn stands(self, lap: u64, broken: Option<Self>) -> bool {
        (self.0 ^ lap) >> LAP_SHIFT == 0 && Some(self) != broken
    }

    /// Whether a reader's identity fits it. It may fit others too.
    pub(crate) fn may_be_of(self, reader: u64) -> bool {
        low(reader, NAME_BITS) == low(self.0 >> OFFER_BITS, NAME_BITS)
    }

    /// Where in the claimer's ring the copy is or will be, unless it is retired.
    pub(crate) fn offer(self, ring: &Ring) -> Option<u64> {
        ring.expand(self.0, OFFER_BITS)
    }
}

/// What one reader has yet to take.
pub(crate) struct Interest {
    pub(crate) reader: u64,
    depth: u64,
    progress: u64,
}

impl Interest {
    /// Whether it may still come for the message at `position` of a ring whose head is `head`.
    pub(crate) fn covers(&self, position: u64, head: u64) -> bool {
        let awaited = self.progress == (position << 1 | 1);
        awaited || (self.progress >> 1 <= position && head.saturating_sub(position) <= self.depth)
    }
}

impl ClaimBoard {
    pub(crate) const fn words(rows: usize, claims: usize) -> usize {
        1 + rows * ROW_WORDS + claims
    }

    /// `words` is as long as [`Self::words`] says, for at most 256 rows.
    pub(crate) fn new(words: Words, rows: usize) -> Self {
        Self { words, rows }
    }

    fn row(&self, row: u8) -> &[AtomicU64] {
        &self.words[1 + usize::from(row) % self.rows * ROW_WORDS..][..ROW_WORDS]
    }

    /// Gives a free row to a reader that starts at `cursor`.
    pub(crate) fn assign(&self, row: u8, reader: u64, depth: u64, cursor: u64) {
        for (word, value) in self.row(row).iter().zip([reader, depth, cursor << 1]) {
            word.store(value, Relaxed);
        }
        self.words[0].fetch_max(u64::from(row) + 1, Relaxed);
    }

    /// Says that the reader has passed all below `position`, and whether it waits for that one.
    pub(crate) fn report(&self, row: u8, position: u64, waiting: bool) {
        self.row(row)[2].store(position << 1 | u64::from(waiting), Relaxed);
    }

    /// Says that the reader will take nothing more.
    pub(crate) fn report_left(&self, row: u8) {
        self.report(row, u64::MAX >> 1, false);
    }

    /// Frees the row of a reader that is gone, so that nobody keeps a copy for it or waits for one
    /// from it.
    pub(crate) fn clear(&self, row: u8) {
        self.report_left(row);
        self.row(row)[0].store(0, Relaxed);
    }

    /// Every row that was ever assigned. Those of readers that are gone are among them.
    pub(crate) fn interests(&self) -> impl Iterator<Item = Interest> {
        (0..self.words[0].load(Relaxed).min(self.rows as u64)).map(|row| {
            let [reader, depth, progress] =
                std::array::from_fn(|word| self.row(row as u8)[word].load(Relaxed));
            Interest { reader, depth, progress }
        })
    }

    /// The word for the claim on `position`, and the lap that such a claim has.
    fn claim_word(&self, position: u64) -> (&AtomicU64, u64) {
        let claims = &self.words[1 + self.rows * ROW_WORDS..];
        let count = claims.len() as u64;
        (&claims[(position % count) as usize], (position / count + 1) << LAP_SHIFT)
    }

    /// The claim on `position`, if there is one other than `broken`.
    pub(crate) fn standing_claim(&self, position: u64, broken: Option<Claim>) -> Option<Claim> {
        let (word, lap) = self.claim_word(position);
        Some(Claim(word.load(Relaxed))).filter(|claim| claim.stands(lap, broken))
    }

    /// Promises that the copy of `position` will appear at `offer` in the ring of the reader in
    /// `row`. If another promise stands, other than `broken`, that one is returned.
    pub(crate) fn claim(
        &self,
        position: u64,
        (row, reader): (u8, u64),
        offer: u64,
        broken: Option<Claim>,
    ) -> Result<(), Claim> {
        let (word, lap) = self.claim_word(position);
        let ours = lap
            | u64::from(row) << (OFFER_BITS + NAME_BITS)
            | low(reader, NAME_BITS) << OFFER_BITS
            | low(offer, OFFER_BITS);
        let stands = |seen: u64| Claim(seen).stands(lap, broken);
        let seen = word.load(Relaxed);
        if stands(seen) {
            return Err(Claim(seen));
        }
        match word.compare_exchange(seen, ours, Relaxed, Relaxed) {
            Err(winner) if stands(winner) => Err(Claim(winner)),
            _ => Ok(()),
        }
    }

    /// The identity of the reader that made a claim, unless its row was cleared or reused.
    pub(crate) fn claimer(&self, claim: Claim) -> Option<u64> {
        let reader = self.row((claim.0 >> (OFFER_BITS + NAME_BITS)) as u8)[0].load(Relaxed);
        claim.may_be_of(reader).then_some(reader)
    }
}

fn low(word: u64, bits: u32) -> u64 {
    word & ((1 << bits) - 1)
}
