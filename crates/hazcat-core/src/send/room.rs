//! What happens when a pool has no room for a block: reclaim, grow, evict, and only then fail.

use std::{collections::VecDeque, mem, sync::Arc};

use super::{QueueId, Sender, queue::SendQueue};
use crate::{
    Allocator, Error, Holder, Result,
    counters::Counter,
    pool::{Allocation, Change},
    queue::Effort,
    wire::PoolKind,
};

/// When messages that nobody holds are withdrawn, to make room for a new one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Eviction {
    /// Responses, each of which somebody waits for.
    Never,
    /// Only when the pool cannot grow.
    AtLimit,
    /// Also rather than wait for the pool to grow, if only lossy subscribers still want them.
    RatherThanWait,
}

/// A pool, and the length and alignment of a block that is wanted from it.
pub(super) type Wanted = (PoolKind, usize, usize);

/// How a pool's growth on another thread stands.
#[derive(Default)]
pub(super) enum Growth {
    #[default]
    Idle,
    /// A segment is being made ahead of need.
    Ahead,
    /// That failed, so it is not tried again until the pool has changed.
    GaveUp,
    /// A segment is being made that a copy waits for.
    Needed,
    /// That failed, with this error or at the limit.
    Failed(Option<Box<Error>>),
}

#[derive(Clone, Copy)]
pub(super) struct GrowthRequest {
    pub(super) kind: PoolKind,
    /// The length of the blocks that the segment is for.
    pub(super) len: usize,
    /// The pool's size at the time. Once that has changed, the request is out of date.
    pub(super) size: usize,
}

/// How far the search for room has come.
enum Search {
    Found(Allocation),
    /// A user's allocator has to be asked, outside the lock.
    AskAllocator,
    Grow,
    Full,
}

/// The same, for a thread that must not wait for the pool to grow.
pub(super) enum Room {
    Found(Allocation),
    /// Ask again when the pool has grown. If there is a request, it is for the caller to start.
    Growing(Option<GrowthRequest>),
    /// With the reason why it could not grow, unless that is its limit.
    Full(Option<Box<Error>>),
}

/// A user's allocator. Its publisher keeps it, and calls it without any lock.
pub(crate) struct CustomAllocator {
    allocator: Box<dyn Allocator>,
    /// Empty between calls. Only its memory is kept.
    changes: VecDeque<Change>,
}

impl CustomAllocator {
    pub(crate) fn new(allocator: Box<dyn Allocator>) -> Self {
        Self { allocator, changes: VecDeque::new() }
    }

    /// Whether it was given segments before it was given to Hazcat.
    pub(crate) fn has_segments(&mut self) -> bool {
        self.allocator.allocate(64, 64).is_some()
    }

    /// Tells it of the blocks that were freed and the segments that were added.
    pub(crate) fn catch_up(&mut self, sender: &Sender) {
        sender.state.lock().main.memory.bodies.take_changes(&mut self.changes);
        while let Some(change) = self.changes.pop_front() {
            match change {
                Change::Add { offset, len } => self.allocator.add(offset, len),
                Change::Free(block) => self.allocator.free(block),
            }
        }
    }
}

impl SendQueue {
    /// Asks for a new segment if the pool is running low on room for blocks of `len` bytes.
    #[inline(always)]
    pub(super) fn check_spare(&mut self, kind: PoolKind, len: usize) {
        // A single message may well stay the only one, as a map does.
        if len > 0 && self.memory.pool(kind).is_low(len) && self.writer.claimed() > 1 {
            self.request_growth(kind, len);
        }
    }

    #[cold]
    fn request_growth(&mut self, kind: PoolKind, len: usize) {
        let (growth, pool) = (&mut self.growth[kind as usize], self.memory.pool(kind));
        if matches!(growth, Growth::Idle) && pool.can_grow(len) && self.requests.growth.is_none() {
            *growth = Growth::Ahead;
            self.requests.growth = Some(GrowthRequest { kind, len, size: pool.size() });
        }
    }

    /// Does all that can be done under the lock. Evicted messages are added to `withdrawn`.
    fn search(
        &mut self,
        (kind, len, align): Wanted,
        may_grow: bool,
        (eviction, withdrawn): (Eviction, Option<&Counter>),
    ) -> Search {
        loop {
            self.reclaim(Effort::Complete);
            self.writer.read_holds(|blocks| self.memory.free(blocks));
            let pool = self.memory.pool(kind);
            if let Some(found) = pool.allocate(len, align) {
                return Search::Found(found);
            } else if pool.has_changes() {
                return Search::AskAllocator;
            }
            let can_grow = may_grow && (pool.can_grow(len) || pool.can_grow_by_shrinking(len));
            // Its blocks are scattered, so this is the least that has to go.
            let mut missing = (pool.used() + len).saturating_sub(pool.size());
            let Some(end) = self.end_of_eviction((kind, len), eviction, (may_grow, can_grow))
            else {
                return if can_grow { Search::Grow } else { Search::Full };
            };
            let count = self.writer.evict(end, |blocks| {
                let body = blocks.body.as_ref().map_or(0, |body| body.block.size());
                missing = missing.saturating_sub(body);
                kind == PoolKind::Bodies && missing > 0
            });
            if let Some(withdrawn) = withdrawn {
                withdrawn.add(count);
            }
            self.request_growth(kind, len);
        }
    }

    /// The position up to which messages may be evicted for a block of `len` bytes, if that can help.
    fn end_of_eviction(
        &mut self,
        (kind, len): (PoolKind, usize),
        eviction: Eviction,
        (may_grow, can_grow): (bool, bool),
    ) -> Option<u64> {
        let end = match (eviction, can_grow, kind) {
            (Eviction::AtLimit | Eviction::RatherThanWait, false, _) => self.pinned,
            (Eviction::RatherThanWait, true, PoolKind::Bodies) => {
                self.pinned.min(self.writer.head().saturating_sub(self.writer.history()))
            }
            _ => return None,
        };
        let pool = self.memory.pool(kind);
        let evictable = || self.writer.evictable(end);
        let frees = |mut missing: usize| {
            evictable().filter_map(|(_, blocks)| blocks.body.as_ref()).any(|body| {
                missing = missing.saturating_sub(body.block.size());
                missing == 0
            })
        };
        let helps = match (pool.could_fit(len), can_grow) {
            (true, false) => true,
            (true, true) => frees((pool.used() + len).saturating_sub(pool.size())),
            // Emptied segments can be given back, to make one that is large enough.
            (false, false) if may_grow && pool.can_shrink() => {
                let kept = self.writer.unevictable(end).filter_map(|blocks| blocks.body.as_ref());
                pool.could_grow_by_shrinking(len, kept.map(|body| body.block.offset() as u64))
            }
            (false, _) => false,
        };
        (helps && evictable().next().is_some()).then_some(end)
    }

    /// Finds room for a copy, which must not wait for the pool to grow.
    pub(super) fn poll_room(
        &mut self,
        wanted: Wanted,
        policy: (Eviction, Option<&Counter>),
    ) -> Room {
        let (kind, len, _) = wanted;
        let may_grow = !matches!(self.growth[kind as usize], Growth::Failed(_));
        let search = self.search(wanted, may_grow, policy);
        let growth = &mut self.growth[kind as usize];
        let failure = match growth {
            Growth::Failed(error) => mem::take(error),
            _ => None,
        };
        if !may_grow {
            *growth = Growth::GaveUp;
        }
        match search {
            Search::Found(found) => {
                self.check_spare(kind, len);
                Room::Found(found)
            }
            Search::Full | Search::AskAllocator => Room::Full(failure),
            Search::Grow => {
                let is_new = !matches!(mem::replace(growth, Growth::Needed), Growth::Needed);
                let size = self.memory.pool(kind).size();
                Room::Growing(is_new.then_some(GrowthRequest { kind, len, size }))
            }
        }
    }

    /// Who keeps the blocks of a pool: each reader's count, and what is left for the sender itself.
    fn holders(&mut self, kind: PoolKind) -> (Vec<(u64, usize)>, usize) {
        let head = self.writer.head();
        let (mut kept, mut readers) = (Vec::new(), Vec::new());
        for member in self.writer.members() {
            let before = kept.len();
            kept.extend(member.page().holds());
            if member.terms.lossless {
                kept.extend(
                    member.page().cursor().max(head.saturating_sub(member.terms.depth))..head,
                );
            }
            readers.push((member.peer.receiver, kept.len() - before));
        }
        kept.sort_unstable();
        kept.dedup();
        let retained = (head.saturating_sub(self.writer.slots())..head.min(self.pinned))
            .filter(|at| kept.binary_search(at).is_err() && self.writer.entry(*at).is_some());
        let others = kept.len() + retained.count();
        (readers, self.memory.pool(kind).blocks().saturating_sub(others))
    }
}

impl Sender {
    /// When a queue evicts, and where it counts that.
    pub(super) fn policy(&self, id: QueueId) -> (Eviction, Option<&Counter>) {
        let eviction = match (self.eviction, id) {
            (Eviction::RatherThanWait, QueueId::Downloads) => Eviction::AtLimit,
            (eviction, _) => eviction,
        };
        // A copy that is evicted can be made again, so no message is lost with it.
        (eviction, (!self.owner.uploads()).then_some(&self.counters.withdrawn))
    }

    /// Finds a block, and grows the pool on this thread if it has to.
    #[inline(never)]
    pub(super) fn make_room(
        self: &Arc<Self>,
        id: QueueId,
        wanted: Wanted,
        mut custom: Option<&mut CustomAllocator>,
    ) -> Result<Allocation> {
        let (kind, len, align) = wanted;
        let mut growth = Ok(true);
        loop {
            if let Some(custom) = &mut custom {
                custom.catch_up(self);
                if let Some(block) = custom.allocator.allocate(len, align) {
                    return Ok(self.state.lock().main.memory.bodies.account_for(block));
                }
            }
            let may_grow = matches!(growth, Ok(true));
            match self.update(|state| state.queue(id).search(wanted, may_grow, self.policy(id))) {
                Search::Found(found) => return Ok(found),
                Search::AskAllocator => {}
                Search::Grow => growth = self.grow(id, kind, len),
                Search::Full => {
                    return Err(growth.err().unwrap_or_else(|| self.full(id, kind, len)));
                }
            }
        }
    }

    /// The error for a pool that is at its limit.
    pub(super) fn full(&self, id: QueueId, kind: PoolKind, needed: usize) -> Error {
        let mut state = self.state.lock();
        let queue = state.queue(id);
        let ((readers, mut own), limit) = (queue.holders(kind), queue.memory.pool(kind).limit());
        if self.eviction == Eviction::Never {
            own += queue.writer.evictable(queue.pinned).count();
        }
        drop(state);
        let reader = |(receiver, loans)| Holder { node: self.node_name_of(receiver), loans };
        let mut holders: Vec<_> = readers.into_iter().map(reader).collect();
        holders.push(Holder { node: self.owner.node_name.clone(), loans: own });
        holders.retain(|holder| holder.loans > 0);
        Error::PoolFull { topic: self.owner.topic.clone(), needed, limit, holders }
    }
}
