//! The host's copy of a device publisher's messages.
//!
//! It is a ring of its own, so that subscribers on the device never wait for a download. A message
//! is downloaded once, and only if it was published while the mirror had a reader.

use std::{collections::VecDeque, slice};

use super::queue::{Blocks, Metadata, SendQueue};
use crate::{
    Result,
    domain::{Direction, Transfer, host::pointer},
    pool::Block,
    queue::Entry,
    wire::PoolKind,
};

pub(crate) struct Downloads {
    pub(crate) queue: SendQueue,
    /// The main ring's positions that are still to be mirrored, with the mirror's own for each.
    /// Their blocks are pinned.
    jobs: VecDeque<Job>,
    /// The main ring's first position that was never queued.
    next: u64,
    /// Whether the first in the queue is being downloaded.
    busy: bool,
    /// Messages below this position can be downloaded though they are not yet in the main ring.
    ordered: u64,
}

struct Job {
    from: u64,
    to: u64,
    /// Known once the message is in the main ring, and `None` again if it is a gap there.
    entry: Option<Entry>,
    /// Where it will be downloaded to, if that was set aside.
    body: Option<Block>,
}

impl Downloads {
    pub(crate) fn new(queue: SendQueue) -> Self {
        Self { queue, jobs: VecDeque::new(), next: 0, busy: false, ordered: 0 }
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Sets aside the room for a download, if a lossless reader will wait for it. A full pool then
    /// fails `publish`, which hands the loan back, and not the download, which would lose it.
    pub(crate) fn set_aside(&mut self, len: usize, align: usize) -> Result<Option<Block>> {
        let mut readers = self.queue.writer.members().iter();
        if !readers.any(|member| member.terms.lossless && member.is_active()) {
            return Ok(None);
        }
        self.queue.allocate(PoolKind::Bodies, len, align)
    }

    /// Queues the message at `position`, whose entry this is unless it is a gap. `body` is from
    /// `set_aside`.
    pub(crate) fn enqueue(
        &mut self,
        main: &mut SendQueue,
        position: u64,
        entry: Option<Entry>,
        body: Option<Block>,
    ) {
        self.jobs.push_back(Job { from: position, to: self.queue.defer(None), entry, body });
        self.next = position + 1;
        main.pinned = main.pinned.min(position);
    }

    /// Queues the history that was published while the mirror had no reader.
    pub(crate) fn backfill(&mut self, main: &mut SendQueue) {
        let end = main.writer.claimed();
        for position in end.saturating_sub(main.writer.history()).max(self.next)..end {
            self.enqueue(main, position, main.entry(position), None);
        }
    }

    /// If the message just queued is the only one, and `order` puts downloads behind its work, lets
    /// `start` begin on it at once.
    pub(crate) fn start_early(&mut self, order: impl FnOnce() -> bool) -> bool {
        let is_early = self.jobs.len() == 1 && order();
        if is_early {
            self.ordered = self.next;
        }
        is_early
    }

    /// Whether the work on the message being downloaded is known to have succeeded.
    pub(crate) fn is_vouched(&self, main: &SendQueue) -> bool {
        self.jobs.front().is_some_and(|job| job.entry.is_some() && job.from < main.writer.head())
    }

    /// The main ring's message at `position` will never be whole, and its blocks are freed.
    pub(crate) fn cancel(&mut self, position: u64) {
        if let Some(job) = self.jobs.iter_mut().find(|job| job.from == position) {
            job.entry = None;
        }
    }

    /// The next download to start, if any. Call `finish` after it, or after an error.
    pub(crate) fn start(&mut self, main: &mut SendQueue, align: usize) -> Result<Option<Transfer>> {
        while let Some(&Job { to, entry, .. }) = self.jobs.front().filter(|_| !self.busy) {
            let ready =
                self.jobs.partition_point(|job| job.from < main.writer.head().max(self.ordered))
                    as u64;
            if ready == 0 {
                break;
            }
            // A download that nobody could take before it is overtaken is not made. Its gap stays
            // out of the ring until a message follows, or it would push a good one out of a queue.
            let Some(mut entry) = entry.filter(|_| ready <= self.retention()) else {
                self.queue.settle(to, false);
                self.pop(main);
                continue;
            };
            self.busy = true;
            let sender = entry;
            let body = match self.jobs[0].body.take() {
                None => self.queue.allocate(PoolKind::Bodies, entry.len as usize, align)?,
                set_aside => set_aside,
            };
            entry.body = body.as_ref().map_or(0, |block| block.offset() as u64);
            let note = self.queue.write_note(note_of(main, &sender), &mut entry);
            let (note, outcome) = note.map_or_else(|e| (None, Err(e)), |note| (note, Ok(())));
            self.queue.supply(to, entry, Blocks { body, note });
            outcome?;
            if entry.len == 0 {
                self.finish(main, true);
                continue;
            }
            return Ok(Some(Transfer {
                direction: Direction::Download,
                from: main.bodies.address(sender.body),
                to: self.queue.bodies.address(entry.body),
                len: entry.len as usize,
            }));
        }
        if !self.busy {
            self.queue.commit();
        }
        Ok(None)
    }

    pub(crate) fn finish(&mut self, main: &mut SendQueue, whole: bool) {
        self.busy = false;
        let whole = whole && self.jobs.front().is_some_and(|job| job.entry.is_some());
        if let Some(to) = self.pop(main) {
            self.queue.settle(to, whole);
            self.queue.commit();
        }
    }

    /// Ends the first job, and returns its position in the mirror.
    fn pop(&mut self, main: &mut SendQueue) -> Option<u64> {
        let Job { to, body, .. } = self.jobs.pop_front()?;
        self.queue.discard(Blocks { body, note: None });
        main.pinned = self.jobs.front().map_or(u64::MAX, |next| next.from);
        Some(to)
    }

    /// How many of the newest messages some reader may still take.
    fn retention(&self) -> u64 {
        let readers = self.queue.writer.members().iter().filter(|member| member.is_active());
        readers.map(|member| member.terms.depth).fold(self.queue.writer.history(), u64::max)
    }
}

fn note_of<'a>(main: &'a SendQueue, entry: &Entry) -> &'a [u8] {
    let Metadata { offset, len } = Metadata::of(entry);
    if len == 0 {
        return &[];
    }
    // SAFETY: this process wrote that note, in host memory that `main` keeps mapped. Its block is
    // pinned, and could be freed only through a `&mut` of `main`.
    unsafe { slice::from_raw_parts(pointer(main.notes.address(offset)), len) }
}
