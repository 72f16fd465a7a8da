//! The queue's shared words, overwritten between its calls.

use std::sync::atomic::Ordering::Relaxed;

use proptest::{prelude::*, sample::Index};

use super::{config, word};
use crate::{
    os::memory::{Peers, Words},
    queue::{ClaimBoard, Effort, Entry, Losses, Member, Page, Reader, Ring, Terms, Writer},
};

const SLOTS: usize = 8;
const HOLDS: usize = 2;
const DEPTH: u64 = 3;

/// A value for one word.
#[derive(Clone, Debug)]
pub(super) struct Scribble(Index, u64);

/// A few of them, since most words are padding or out of use.
pub(super) fn scribbles() -> impl Strategy<Value = Vec<Scribble>> {
    let scribble = (any::<Index>(), word()).prop_map(|(index, value)| Scribble(index, value));
    prop::collection::vec(scribble, 1..24)
}

/// Writes among the first `len` words.
pub(super) fn scribble(words: &Words, len: usize, scribbles: &[Scribble]) {
    for Scribble(index, value) in scribbles {
        words[index.index(len.min(words.len()))].store(*value, Relaxed);
    }
}

pub(super) fn entry() -> impl Strategy<Value = Entry> {
    let entry = |[body, len, metadata, origin, sequence, published, stamp]: [u64; 7]| Entry {
        body,
        len,
        metadata,
        origin,
        sequence,
        published,
        stamp,
    };
    std::array::from_fn(|_| word()).prop_map(entry)
}

fn memory(words: usize) -> Words {
    Words::create(("garbage", 0), words, words, Peers::Write).unwrap().0
}

#[derive(Clone, Debug)]
enum Step {
    Scribble(Vec<Scribble>),
    Push(Entry),
    Take,
    Evict,
    Grow,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        3 => scribbles().prop_map(Step::Scribble),
        6 => entry().prop_map(Step::Push),
        4 => Just(Step::Take),
        1 => Just(Step::Evict),
        1 => Just(Step::Grow),
    ];
    prop::collection::vec(step, 0..60)
}

/// A writer whose records are their positions.
struct Queue {
    words: Words,
    writer: Writer<u64, bool>,
    freed: Vec<u64>,
}

impl Queue {
    fn new() -> Self {
        let words = memory(Ring::words(SLOTS));
        Self { writer: Writer::new(Ring::new(words.clone()), 4, 0), words, freed: Vec::new() }
    }

    fn join(&mut self, lossless: bool, honest: bool) -> (Reader, Words) {
        let words = memory(Page::words(HOLDS));
        let page = Page::new(words.clone());
        let terms = Terms { depth: DEPTH, lossless, history: true };
        self.writer.join(Member::new(page.clone(), terms, honest));
        (Reader::new(Ring::new(self.words.clone()), page, DEPTH), words)
    }

    fn reclaim(&mut self) {
        self.writer.reclaim(u64::MAX, Effort::Complete, |position| self.freed.push(position));
        assert!(!self.writer.is_full(), "a reclaim made no room");
    }

    /// Does a step that is the writer's.
    fn write(&mut self, step: &Step) {
        match step {
            Step::Push(entry) if self.writer.has_room() => {
                let position = self.writer.claim();
                self.writer.push(Some((entry, position)));
            }
            Step::Evict => {
                let oldest = self.writer.evictable(u64::MAX).next().map(|(position, _)| position);
                if let Some(position) = oldest {
                    self.writer.withdraw(position);
                }
            }
            Step::Grow if self.writer.slots() < SLOTS as u64 => self.writer.grow(SLOTS as u64),
            _ => {}
        }
        self.reclaim();
    }
}

/// Takes the next message into the first hold, and passes it.
fn take(reader: &mut Reader, losses: &mut Losses) -> Option<(u64, Entry)> {
    reader.page.release(0);
    let found = reader.peek(losses)?;
    assert!(reader.ring.take(&found, &reader.page, 0), "a take failed though nothing changed");
    reader.advance();
    Some((found.position, found.entry))
}

proptest! {
    #![proptest_config(config(256))]

    #[test]
    fn a_reader_of_any_ring_goes_forward_and_counts_what_it_passes(steps in steps(), start in word()) {
        let mut queue = Queue::new();
        let (Reader { ring, page, .. }, _) = queue.join(false, true);
        if start > 300 {
            page.set_cursor(start);
        }
        let mut reader = Reader::new(ring, page, DEPTH);
        let (start, mut taken, mut losses) = (reader.cursor(), 0, Losses::default());
        for step in &steps {
            match step {
                Step::Scribble(scribbles) => scribble(&queue.words, usize::MAX, scribbles),
                Step::Take => {
                    taken += u64::from(take(&mut reader, &mut losses).is_some());
                }
                _ => queue.write(step),
            }
            prop_assert_eq!(reader.cursor(), start + taken + losses.overtaken + losses.withdrawn);
        }
    }

    #[test]
    fn any_page_harms_no_other_reader_and_leaks_nothing(steps in steps(), lossless: bool) {
        let mut queue = Queue::new();
        let ((mut reader, _), (_, page)) = (queue.join(false, true), queue.join(lossless, false));
        let (mut pushed, mut held, mut losses) = (Vec::new(), None, Losses::default());
        for step in &steps {
            match step {
                Step::Scribble(scribbles) => scribble(&page, usize::MAX, scribbles),
                Step::Take => held = take(&mut reader, &mut losses),
                _ => queue.write(step),
            }
            if let Step::Push(entry) = step {
                prop_assert!(lossless || queue.writer.head() > pushed.len() as u64, "blocked");
                pushed.resize(queue.writer.head() as usize, *entry);
            }
            if let Some((position, entry)) = held {
                prop_assert!(entry == pushed[position as usize] && !queue.freed.contains(&position));
            }
            prop_assert!(losses.overtaken <= queue.writer.head().saturating_sub(DEPTH));
            let kept = pushed.len() - queue.freed.len();
            prop_assert!(kept <= DEPTH as usize + 1 + HOLDS, "{kept} blocks are kept");
        }
        while queue.writer.remove(|_| true, |position| queue.freed.push(position)).is_some() {}
        queue.reclaim();
        queue.freed.sort_unstable();
        prop_assert_eq!(queue.freed, Vec::from_iter(0..queue.writer.head()));
    }

    /// A false claim costs one more try, after which the claimer's own stands.
    #[test]
    fn any_board_can_be_claimed(
        (on_board, on_ring) in (scribbles(), scribbles()),
        position in word().prop_map(|word| word >> 4),
        (row, reader, offer) in (0..4u8, word(), word()),
        forged in prop::option::of(any::<u64>()),
    ) {
        let (words, ring) = (memory(ClaimBoard::words(4, 1)), memory(Ring::words(SLOTS)));
        scribble(&words, usize::MAX, &on_board);
        scribble(&ring, usize::MAX, &on_ring);
        let (board, ring) = (ClaimBoard::new(words.clone(), 4), Ring::new(ring));
        if let Some(bits) = forged {
            // A claim for the right lap, with all else wrong.
            let _ = board.claim(position, (0, 0), 0, None);
            words[words.len() - 1].fetch_xor(bits >> 24, Relaxed);
        }
        prop_assert!(board.interests().filter(|row| row.covers(position, ring.head())).count() <= 4);

        board.assign(row, reader, DEPTH, position);
        if let Err(broken) = board.claim(position, (row, reader), offer, None) {
            board.claimer(broken);
            broken.offer(&ring).map(|position| ring.look(position));
            prop_assert!(board.claim(position, (row, reader), offer, Some(broken)).is_ok());
        }
        let ours = board.claim(position, (0, 0), 0, None).unwrap_err();
        prop_assert_eq!(board.claimer(ours), Some(reader));
        prop_assert!(board.interests().any(|row| row.reader == reader && row.covers(position, position)));
    }
}
