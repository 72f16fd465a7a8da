//! One ring, with the memory that its entries name. All of it is under the sender's lock.

use std::{collections::VecDeque, mem};

use super::{
    memory::{Blocks, Memory},
    room::{Growth, GrowthRequest},
};
use crate::{
    os::cache,
    queue::{Effort, Entry, Writer},
    wire::PoolKind,
};

/// Reclaiming reads every reader's page, so it waits for this many messages for each reader.
const BATCH: u64 = 4;
/// It does not wait once the bodies add up to this, which is also what counts as a large body.
pub(super) const LARGE: u64 = 64 * 1024;
/// The holds that it reads for each of those messages, unless memory is short.
const HOLDS_PER_MESSAGE: usize = 16;

pub(super) struct SendQueue {
    pub(super) writer: Writer<Blocks, Reader>,
    pub(super) memory: Memory,
    /// How the growth of each kind of pool stands.
    pub(super) growth: [Growth; 2],
    /// The positions that are claimed but not in the ring, in order.
    pending: VecDeque<Pending>,
    /// Messages from this position on are still to be downloaded, so their memory stays.
    pub(super) pinned: u64,
    /// Messages and bytes pushed since the last reclaim.
    unswept: (u64, u64),
    pub(super) requests: Requests,
}

/// What is to be done once the lock is released.
#[derive(Default)]
pub(super) struct Requests {
    /// The ring has changed, so wake the readers that sleep.
    pub(super) wake: bool,
    pub(super) growth: Option<GrowthRequest>,
}

struct Pending {
    message: Option<(Entry, Blocks)>,
    is_ready: bool,
}

/// The other end of a link.
pub(super) struct Reader {
    pub(super) receiver: u64,
    /// The first position that was claimed while it was linked.
    pub(super) start: u64,
}

impl SendQueue {
    pub(super) fn new(writer: Writer<Blocks, Reader>, memory: Memory) -> Self {
        Self {
            writer,
            memory,
            growth: <_>::default(),
            pending: VecDeque::new(),
            pinned: u64::MAX,
            unswept: (0, 0),
            requests: Requests::default(),
        }
    }

    #[inline(always)]
    pub(super) fn take_requests(&mut self) -> Requests {
        mem::take(&mut self.requests)
    }

    /// How many readers have not left.
    pub(super) fn readers(&self) -> usize {
        self.writer.members().iter().filter(|member| member.is_active()).count()
    }

    /// Whether a reader that was linked when `position` was claimed has not left, other than these.
    pub(super) fn is_heard(&self, position: u64, except: &[u64]) -> bool {
        let members = self.writer.members().iter();
        let mut members = members.filter(|member| !except.contains(&member.peer.receiver));
        members.any(|member| member.peer.start <= position && member.is_active())
    }

    #[inline(never)]
    pub(super) fn reclaim(&mut self, effort: Effort) {
        self.unswept = (0, 0);
        self.writer.reclaim(self.pinned, effort, |blocks| self.memory.free(blocks));
    }

    /// Publishes a message that is ready now. Nothing may be pending.
    #[inline(always)]
    pub(super) fn publish(&mut self, entry: &Entry, blocks: Blocks) {
        self.writer.claim();
        self.writer.push(Some((entry, blocks)));
        self.after_push(entry);
        // Readers that keep up poll the next slot, but one that is behind has left this one alone.
        cache::will_write(self.writer.upcoming(2));
    }

    /// Reclaiming comes after the push, when readers are busy with the message and nobody waits.
    #[inline(always)]
    fn after_push(&mut self, &Entry { len, metadata, .. }: &Entry) {
        self.requests.wake = true;
        self.unswept = (self.unswept.0 + 1, self.unswept.1 + len);
        let batch = BATCH * (1 + self.writer.members().len() as u64);
        let bodies = &self.memory.bodies;
        if self.unswept.1 >= LARGE || bodies.size() - bodies.used() < len as usize {
            self.reclaim(Effort::Complete);
        } else if self.unswept.0 >= batch || self.writer.is_full() {
            self.reclaim(Effort::Bounded(HOLDS_PER_MESSAGE * batch as usize));
            self.check_spare(PoolKind::Metadata, Entry::metadata_range(metadata).1);
        }
    }

    /// Claims a position for a message that is not ready, and may be given later.
    pub(super) fn defer(&mut self, message: Option<(Entry, Blocks)>) -> u64 {
        self.pending.push_back(Pending { message, is_ready: false });
        self.writer.defer()
    }

    /// Wakes the readers ahead of a message that a device is about to finish, to poll for it.
    pub(super) fn announce_imminent(&mut self, core: u64) {
        self.writer.announce_imminent(core);
        self.requests.wake = true;
    }

    fn pending(&mut self, position: u64) -> &mut Pending {
        &mut self.pending[(position - self.writer.head()) as usize]
    }

    /// The entry at a claimed position, whether or not it is ready, unless it is gone or a gap.
    pub(super) fn entry(&self, position: u64) -> Option<Entry> {
        match position.checked_sub(self.writer.head()) {
            Some(index) => self.pending[index as usize].message.as_ref().map(|(entry, _)| *entry),
            None => self.writer.entry(position),
        }
    }

    /// Gives a deferred position its message.
    pub(super) fn supply(&mut self, position: u64, entry: Entry, blocks: Blocks) {
        self.pending(position).message = Some((entry, blocks));
    }

    /// Marks a deferred position as ready for `commit`. Unless it is `whole`, it becomes a gap.
    pub(super) fn settle(&mut self, position: u64, whole: bool) {
        self.pending(position).is_ready = true;
        if let Some((_, blocks)) = self.pending(position).message.take_if(|_| !whole) {
            self.memory.free(blocks);
        }
    }

    /// Moves what is ready into the ring, in order.
    pub(super) fn commit(&mut self) {
        while let Some(Pending { message, .. }) = self.pending.pop_front_if(|next| next.is_ready) {
            let (entry, blocks) = message.unzip();
            self.writer.push(entry.as_ref().zip(blocks));
            self.after_push(&entry.unwrap_or_default());
        }
    }

    #[inline(always)]
    pub(super) fn is_settled(&self) -> bool {
        self.pending.is_empty()
    }
}
