//! The models, and a publisher and a subscriber that use the queue as `hazcat-core` does.

mod claim;
mod combiner;
mod holds;
mod sleep;
mod take;

use std::rc::Rc;

use loom::{cell::UnsafeCell, model::Builder};

use crate::{
    queue::{Effort, Entry, Losses, Member, Page, Reader, Ring, Terms, Writer},
    sync::Words,
};

const MAX_SLOTS: usize = 4;
const BLOCKS: usize = 5;
const FREED: u64 = u64::MAX;

fn check(model: impl Fn() + Send + Sync + 'static) {
    check_up_to(5, model);
}

/// Runs a model with at most so many preemptions, unless `LOOM_MAX_PREEMPTIONS` says otherwise.
fn check_up_to(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(model);
}

/// Runs `here` on this thread while `there` runs on another, and returns both results.
fn race<A, B: 'static>(here: impl FnOnce() -> A, there: impl FnOnce() -> B + 'static) -> (A, B) {
    let there = loom::thread::spawn(there);
    (here(), there.join().unwrap())
}

const fn depth(depth: u64) -> Terms {
    Terms { depth, lossless: false, history: true }
}

/// Bodies. Loom reports any access to one that is not ordered after the last write, and any write
/// that is not ordered after every read.
#[derive(Clone)]
struct Pool(Rc<[UnsafeCell<u64>; BLOCKS]>);

impl Pool {
    fn new() -> Self {
        Self(Rc::new(std::array::from_fn(|_| UnsafeCell::new(FREED))))
    }

    fn write(&self, block: u64, value: u64) {
        // SAFETY: loom runs one thread at a time, and panics before an access that would race.
        self.0[block as usize].with_mut(|body| unsafe { *body = value });
    }

    fn read(&self, block: u64) -> u64 {
        // SAFETY: as in `write`.
        self.0[block as usize].with(|body| unsafe { *body })
    }
}

/// The message at a position has the block of that number. Its entry differs from all others, and
/// from zeroed memory, in its first and last words, so a torn or stale copy shows.
fn entry_at(position: u64) -> Entry {
    Entry { body: position + 1, stamp: position + 1, ..Entry::default() }
}

struct Publisher {
    /// Its records are blocks, and its readers are numbered from zero as they join.
    writer: Writer<u64, usize>,
    ring: Ring,
    pool: Pool,
    freed: Vec<u64>,
}

impl Publisher {
    fn new(slots: u64, history: u64) -> Self {
        let ring = Ring::new(Words::sealed(Ring::words(MAX_SLOTS)));
        let writer = Writer::new(ring.clone(), slots, history);
        Self { writer, ring, pool: Pool::new(), freed: Vec::new() }
    }

    /// A page is made apart from `join`, so that any thread can join with it.
    fn page(holds: usize) -> Page {
        Page::new(Words::writable(Page::words(holds)))
    }

    fn join(&mut self, page: Page, terms: Terms) -> Subscriber {
        let number = self.writer.members().len();
        let start = self.writer.join(Member::new(page.clone(), terms, number));
        let reader = Reader::new(self.ring.clone(), page, terms.depth);
        assert_eq!(reader.cursor(), start, "the reader starts where it was not told to");
        Subscriber { reader, pool: self.pool.clone(), start, taken: 0, losses: Losses::default() }
    }

    fn subscribe(&mut self, terms: Terms) -> Subscriber {
        self.join(Self::page(1), terms)
    }

    fn publish(&mut self) {
        if self.writer.is_full() {
            self.reclaim();
        }
        let position = self.writer.claim();
        self.pool.write(position, position);
        self.writer.push(Some((&entry_at(position), position)));
    }

    fn reclaim(&mut self) {
        self.reclaim_with(Effort::Complete);
    }

    fn reclaim_with(&mut self, effort: Effort) {
        self.writer.reclaim(u64::MAX, effort, free(&self.pool, &mut self.freed));
    }

    fn remove(&mut self, reader: usize) {
        self.writer.remove(|&number| number == reader, free(&self.pool, &mut self.freed)).unwrap();
    }

    /// Withdraws the oldest message that seems not to be held, as `SendQueue::search` does.
    fn evict(&mut self) -> Option<u64> {
        self.writer.read_holds(free(&self.pool, &mut self.freed));
        let (position, _) = self.writer.evictable(u64::MAX).next()?;
        self.writer.withdraw(position);
        Some(position)
    }

    /// After the race: every message is received or counted, and every block is freed once.
    fn settle(&mut self, subscriber: Subscriber) {
        self.settle_with(subscriber, Self::reclaim);
    }

    fn settle_with(&mut self, mut subscriber: Subscriber, reclaim: impl FnOnce(&mut Self)) {
        assert_eq!(subscriber.reader.page.holds().count(), 0, "a hold was left set");
        while subscriber.receive().is_some() {}
        let Subscriber { start, taken, losses, .. } = subscriber;
        let head = self.writer.head();
        assert_eq!(
            taken + losses.overtaken + losses.withdrawn,
            head - start,
            "a loss is uncounted"
        );
        reclaim(self);
        self.freed.sort_unstable();
        assert_eq!(self.freed, Vec::from_iter(0..head - self.writer.history()), "a block leaked");
    }
}

/// Writes over each block that comes free, as its next loan would.
fn free(pool: &Pool, freed: &mut Vec<u64>) -> impl FnMut(u64) {
    move |block| {
        pool.write(block, FREED);
        freed.push(block);
    }
}

struct Subscriber {
    reader: Reader,
    pool: Pool,
    start: u64,
    taken: u64,
    losses: Losses,
}

impl Subscriber {
    /// Holds the next message, if there is one, and returns its position.
    fn take(&mut self, hold: usize) -> Option<u64> {
        // A failed take has seen what made it fail, so a few tries are enough.
        for _ in 0..=BLOCKS {
            let found = self.reader.peek(&mut self.losses)?;
            if self.reader.ring.take(&found, &self.reader.page, hold) {
                assert_eq!(found.entry, entry_at(found.position), "a torn entry was taken");
                self.taken += 1;
                self.reader.advance();
                return Some(found.position);
            }
        }
        panic!("a take fails again and again");
    }

    fn read_and_release(&self, position: u64, hold: usize) {
        assert_eq!(self.pool.read(position), position, "a held body was reused");
        self.reader.page.release(hold);
    }

    fn receive(&mut self) -> Option<u64> {
        self.take(0).inspect(|&position| self.read_and_release(position, 0))
    }

    /// Tries for one message, as the other side of a [`race`].
    fn receiving(mut self) -> impl FnOnce() -> Self {
        move || {
            self.receive();
            self
        }
    }
}
