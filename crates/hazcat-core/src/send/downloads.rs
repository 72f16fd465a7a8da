//! The host's copies of a device publisher's messages.
//!
//! They have a ring of their own, so that subscribers on the device never wait for a download. A
//! message is downloaded once, and only if it was published while this ring had a reader.

use std::collections::VecDeque;

use super::{
    memory::{Blocks, MetadataRef},
    queue::SendQueue,
    room::{Eviction, GrowthRequest, Room, Wanted},
};
use crate::{
    Error,
    counters::Counter,
    domain::{Direction, Transfer},
    pool::Allocation,
    queue::Entry,
    wire::PoolKind,
};

pub(super) struct Downloads {
    pub(super) queue: SendQueue,
    /// The messages that are still to be downloaded. Their blocks in the main queue are pinned.
    jobs: VecDeque<Job>,
    /// The main ring's first position that was never queued.
    next: u64,
    /// Whether the first job is being downloaded.
    is_busy: bool,
    /// Messages below this position can be downloaded though they are not yet in the main ring.
    ordered: u64,
}

struct Job {
    /// Its positions in the main ring and in this one.
    from: u64,
    to: u64,
    /// `None` if it is a gap in the main ring.
    entry: Option<Entry>,
    /// Where it will be downloaded to, once that is known.
    body: Option<Allocation>,
}

/// What the next download needs of its caller, outside the lock.
pub(super) enum Next {
    /// Start this copy, and call `finish` when it has ended.
    Copy(Transfer),
    /// Wait for the pool to grow, as with [`Room::Growing`].
    Grow(Option<GrowthRequest>),
    /// This pool has no room for so many bytes, as with [`Room::Full`]. Call `finish`.
    Full(PoolKind, usize, Option<Box<Error>>),
}

impl Downloads {
    pub(super) fn new(queue: SendQueue) -> Self {
        Self { queue, jobs: VecDeque::new(), next: 0, is_busy: false, ordered: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.jobs.len()
    }

    pub(super) fn is_settled(&self) -> bool {
        self.jobs.is_empty()
    }

    pub(super) fn has_lossless_reader(&self) -> bool {
        self.queue.writer.members().iter().any(|member| member.terms.lossless && member.is_active())
    }

    /// Queues the message at `position`, whose entry this is unless it is a gap.
    pub(super) fn enqueue(
        &mut self,
        main: &mut SendQueue,
        position: u64,
        entry: Option<Entry>,
        body: Option<Allocation>,
    ) {
        let to = self.queue.defer(None);
        self.jobs.push_back(Job { from: position, to, entry, body });
        self.next = position + 1;
        main.pinned = main.pinned.min(position);
    }

    pub(super) fn enqueue_history(&mut self, main: &mut SendQueue) {
        let end = main.writer.claimed();
        for position in end.saturating_sub(main.writer.history()).max(self.next)..end {
            self.enqueue(main, position, main.entry(position), None);
        }
    }

    /// The domain has put downloads behind the work on this message, so its own can start at once,
    /// unless an earlier message is still to be downloaded.
    pub(super) fn allow_early(&mut self, position: u64) {
        if self.jobs.front().is_some_and(|job| job.from == position) {
            self.ordered = position + 1;
        }
    }

    /// Whether the work on the message being downloaded is known to have succeeded.
    pub(super) fn is_source_whole(&self, main: &SendQueue) -> bool {
        self.jobs.front().is_some_and(|job| job.entry.is_some() && job.from < main.writer.head())
    }

    /// The main ring's message at `position` will never be whole, and its blocks are freed.
    pub(super) fn cancel(&mut self, position: u64) {
        if let Some(job) = self.jobs.iter_mut().find(|job| job.from == position) {
            job.entry = None;
        }
    }

    /// Gets the next download ready, if there is one and none is under way.
    pub(super) fn next(
        &mut self,
        main: &mut SendQueue,
        align: usize,
        policy: (Eviction, Option<&Counter>),
    ) -> Option<Next> {
        while let Some(&Job { to, entry, .. }) = self.jobs.front().filter(|_| !self.is_busy) {
            let end = main.writer.head().max(self.ordered);
            let ready = self.jobs.partition_point(|job| job.from < end) as u64;
            if ready == 0 {
                break;
            }
            // A download that nobody could take before it is overtaken is not made. Its gap stays
            // out of the ring until a message follows, or it would push a good one out of a queue.
            let Some(entry) = entry.filter(|_| ready <= self.retention()) else {
                self.queue.settle(to, false);
                self.pop(main);
                continue;
            };
            match self.supply(main, (to, entry), align, policy) {
                Ok(address) if entry.len > 0 => {
                    self.is_busy = true;
                    let (from, len) = (main.memory.bodies.address(entry.body), entry.len as usize);
                    return Some(Next::Copy(Transfer::new(
                        Direction::Download,
                        from,
                        address,
                        len,
                    )));
                }
                Ok(_) => _ = self.finish(main, true),
                Err(next) => {
                    self.is_busy = matches!(next, Next::Full(..));
                    return Some(next);
                }
            }
        }
        if !self.is_busy {
            self.queue.commit();
        }
        None
    }

    /// Gives the first job its memory and its entry, and returns the address of its body.
    fn supply(
        &mut self,
        main: &SendQueue,
        (to, mut entry): (u64, Entry),
        align: usize,
        policy: (Eviction, Option<&Counter>),
    ) -> Result<u64, Next> {
        let find = |queue: &mut SendQueue, wanted: Wanted| match queue.poll_room(wanted, policy) {
            Room::Found(block) => Ok(block),
            Room::Growing(request) => Err(Next::Grow(request)),
            Room::Full(error) => Err(Next::Full(wanted.0, wanted.1, error)),
        };
        let (job, queue) = (&mut self.jobs[0], &mut self.queue);
        if job.body.is_none() && entry.len > 0 {
            let len = (entry.len as usize).next_multiple_of(align);
            job.body = Some(find(queue, (PoolKind::Bodies, len, align))?);
        }
        let bytes = main.memory.metadata_bytes(entry.metadata);
        let metadata = match queue.memory.try_metadata(bytes) {
            Some(metadata) => metadata,
            None => {
                let block = find(queue, MetadataRef::room(bytes))?;
                Some(queue.memory.write_metadata(block, bytes))
            }
        };
        let body = job.body.take();
        let address = body.as_ref().map_or(0, |body| body.address);
        entry.body = body.as_ref().map_or(0, |body| body.block.offset() as u64);
        entry.metadata = metadata.map_or(0, |metadata| metadata.word);
        queue.supply(to, entry, Blocks::new(body, metadata));
        Ok(address)
    }

    /// Ends the first job, and returns its message's number unless that was a gap.
    pub(super) fn finish(&mut self, main: &mut SendQueue, whole: bool) -> Option<u64> {
        self.is_busy = false;
        let Job { to, entry, .. } = self.pop(main)?;
        self.queue.settle(to, whole && entry.is_some());
        self.queue.commit();
        entry.map(|entry| entry.sequence)
    }

    fn pop(&mut self, main: &mut SendQueue) -> Option<Job> {
        let mut job = self.jobs.pop_front()?;
        self.queue.memory.free(Blocks::new(job.body.take(), None));
        main.pinned = self.jobs.front().map_or(u64::MAX, |next| next.from);
        Some(job)
    }

    /// How many of the newest messages some reader may still take.
    fn retention(&self) -> u64 {
        let readers = self.queue.writer.members().iter().filter(|member| member.is_active());
        readers.map(|member| member.terms.depth).fold(self.queue.writer.history(), u64::max)
    }
}
