//! Pools: the memory that one endpoint lends out, and another's view of it.
//!
//! A pool is a few whole segments within a range of offsets. Only its owner allocates, so no
//! allocator state is shared. A [`Pool`] is the accounts alone, and makes no system call; a
//! [`Mapper`] makes and maps the segments.

mod allocator;
mod mapper;
mod parts;
mod ring;
mod strategy;
mod tlsf;
mod view;

use std::{collections::VecDeque, mem};

pub use allocator::{Allocator, Block};
pub(crate) use mapper::{Mapped, Mapper};
pub use ring::RingAllocator;
pub(crate) use strategy::{Change, Strategy};
pub use tlsf::TlsfAllocator;
pub(crate) use view::{Extent, View};

use crate::{Domain, DomainId, limits};

/// Small messages are reclaimed in batches, so a first segment has room for this many of them, as
/// far as `FIRST_SEGMENT` bytes allow.
const FIRST_BLOCKS: usize = 64;
const FIRST_SEGMENT: usize = 128 * 1024;
/// A pool doubles until it has this size, which takes some milliseconds to make. It then grows by
/// this much, or by a sixteenth if that is more.
const GROWTH_STEP: usize = 32 << 20;
/// A pool of up to this size is not trimmed.
const ALWAYS_KEPT: usize = 4 << 20;
/// Shorter segments are never trimmed, so that small messages do not move into a long one and keep it.
const SMALL_SEGMENT: u64 = 256 * 1024;
/// Growing by sixteenths, even the largest pool has fewer segments than this.
pub(crate) const MAX_SEGMENTS: usize = 256;

pub(crate) struct Pool {
    strategy: Strategy,
    view: View,
    granularity: usize,
    limit: usize,
    size: usize,
    /// What its segments count for against the limit, where a part of one counts as the whole.
    charged: usize,
    used: usize,
    blocks: usize,
    /// The length of the latest block.
    latest: usize,
    /// The most bytes, used and spare, that the traffic has called for since the last trim.
    demand: usize,
    /// The segment that was made for `reserve`, which trimming leaves.
    reserved: Option<Extent>,
    /// Whether every reader can be told to unmap a segment.
    pub(crate) may_shrink: bool,
}

/// A block, and where it is in this process.
pub(crate) struct Allocation {
    pub(crate) block: Block,
    pub(crate) address: u64,
}

/// What the segments of `memory` that `domain` makes are multiples of.
pub(crate) fn granularity(domain: &dyn Domain, memory: DomainId) -> usize {
    let unit = if memory.is_host() { rustix::param::page_size() } else { domain.granularity() };
    // The least common multiple of the two, of which the second is a power of two.
    let unit = unit.max(1);
    unit << limits::ALIGN.ilog2().saturating_sub(unit.trailing_zeros())
}

/// The length of the whole segment that `part` is of.
fn charge(part: Extent, granularity: usize) -> usize {
    (part.len as usize).next_multiple_of(granularity)
}

impl Pool {
    /// An empty pool. Its limit is rounded up to the granularity.
    pub(crate) fn new(strategy: Strategy, limit: usize, granularity: usize) -> Self {
        Self {
            strategy,
            view: View::default(),
            granularity,
            limit: limit.next_multiple_of(granularity),
            size: 0,
            charged: 0,
            used: 0,
            blocks: 0,
            latest: 0,
            demand: 0,
            reserved: None,
            may_shrink: false,
        }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub(crate) fn used(&self) -> usize {
        self.used
    }

    /// How many blocks are out.
    pub(crate) fn blocks(&self) -> usize {
        self.blocks
    }

    /// `len` is a positive multiple of `align`. With a user's allocator it is always `None`.
    #[inline(always)]
    pub(crate) fn allocate(&mut self, len: usize, align: usize) -> Option<Allocation> {
        let block = self.strategy.allocate(len, align)?;
        Some(self.account_for(block))
    }

    /// Counts a block that the allocator has given.
    #[inline(always)]
    pub(crate) fn account_for(&mut self, block: Block) -> Allocation {
        self.latest = block.size();
        self.used += block.size();
        self.blocks += 1;
        self.demand = self.demand.max(self.used);
        Allocation { address: self.address(block.offset() as u64), block }
    }

    #[inline(always)]
    pub(crate) fn free(&mut self, Allocation { block, .. }: Allocation) {
        self.used -= block.size();
        self.blocks -= 1;
        self.strategy.free(block);
    }

    /// The address of an offset within a block that is out.
    #[inline(always)]
    pub(crate) fn address(&self, offset: u64) -> u64 {
        self.view.resolve(offset, 1).expect("an allocator's blocks lie within its segments")
    }

    /// Whether a user's allocator has yet to be told of a free block or a new segment.
    pub(crate) fn has_changes(&self) -> bool {
        matches!(&self.strategy, Strategy::Custom(changes) if !changes.is_empty())
    }

    /// Exchanges those changes for an empty list.
    pub(crate) fn take_changes(&mut self, empty: &mut VecDeque<Change>) {
        if let Strategy::Custom(changes) = &mut self.strategy {
            mem::swap(changes, empty);
        }
    }

    /// Whether a block of `len` bytes would fit if all else were freed and nothing more mapped.
    pub(crate) fn could_fit(&self, len: usize) -> bool {
        self.view.extents().any(|segment| segment.len >= len as u64)
    }

    /// Whether the limit allows a segment for a block of `len` bytes.
    #[inline]
    pub(crate) fn can_grow(&self, len: usize) -> bool {
        len <= self.limit - self.charged
    }

    /// Whether a block of `len` bytes can be had without freeing one, if need be by growing.
    pub(crate) fn has_room_for(&mut self, len: usize, align: usize) -> bool {
        self.can_grow(len)
            || self.strategy.allocate(len, align).map(|block| self.strategy.free(block)).is_some()
    }

    /// Whether the limit would allow such a segment, once the unused segments are given back.
    pub(crate) fn can_grow_by_shrinking(&mut self, len: usize) -> bool {
        let unit = self.granularity;
        let unused: usize = self.unused_segments().map(|segment| charge(segment, unit)).sum();
        len <= self.limit - self.charged + unused
    }

    /// The same, once all blocks are freed but those at these offsets.
    pub(crate) fn could_grow_by_shrinking(
        &self,
        len: usize,
        kept: impl Iterator<Item = u64>,
    ) -> bool {
        let mut stay: Vec<Extent> = Vec::new();
        for offset in kept {
            let has_it = |segment: &Extent| segment.locate(offset, 1).is_some();
            if !stay.iter().any(has_it) {
                stay.extend(self.view.extents().find(has_it));
            }
        }
        len <= self.limit - stay.iter().map(|it| charge(*it, self.granularity)).sum::<usize>()
    }

    /// Whether segments can be given back at all.
    pub(crate) fn can_shrink(&self) -> bool {
        self.may_shrink && !matches!(self.strategy, Strategy::Custom(_))
    }

    /// Whether it is time to add a segment, so that no loan of `len` bytes has to wait for one.
    #[inline]
    pub(crate) fn is_low(&mut self, len: usize) -> bool {
        // With a backlog, the next loan but one may come before a new segment is ready.
        let blocks = if self.used > len { 2 } else { 1 };
        let wanted = self.used + (blocks * len).max(self.used.min(GROWTH_STEP) / 8);
        self.demand = self.demand.max(wanted);
        wanted > self.size
    }

    /// The length of the next segment for blocks of `len` bytes, and the least that would do.
    pub(crate) fn next_segment(&self, len: usize) -> (usize, usize) {
        [self.next_step(len), len].map(|bytes| bytes.next_multiple_of(self.granularity)).into()
    }

    /// The length of a part of a segment that would do in place of the next whole one.
    pub(crate) fn next_part(&self, len: usize) -> Option<usize> {
        let part = self.next_step(len).next_multiple_of(limits::ALIGN);
        // Parts leave some of the limit unused, which only a large one can spare.
        (part <= self.granularity / 4 && self.limit / 256 >= self.granularity).then_some(part)
    }

    fn next_step(&self, len: usize) -> usize {
        let step = self.size.min(GROWTH_STEP).max(self.size / 16);
        // In whole blocks, so that equal messages leave nothing over.
        (step / len).max(FIRST_BLOCKS.min(FIRST_SEGMENT / len)).max(1) * len
    }

    pub(crate) fn add(&mut self, extent: Extent, address: u64) {
        self.view.insert(extent, address);
        self.strategy.add(extent.offset as usize, extent.len as usize);
        self.size += extent.len as usize;
        self.charged += charge(extent, self.granularity);
    }

    /// Keeps the one segment that it has through every trim.
    pub(crate) fn keep_as_reserve(&mut self) {
        self.reserved = self.view.extents().next();
    }

    fn unused_segments(&mut self) -> impl DoubleEndedIterator<Item = Extent> {
        self.strategy.merge_freed();
        self.view
            .extents()
            .filter(|it| self.may_shrink && self.strategy.is_unused(it.offset as usize))
    }

    fn remove(&mut self, extent: Extent) {
        self.view.remove(extent);
        self.strategy.remove(extent.offset as usize);
        self.size -= extent.len as usize;
        self.charged -= charge(extent, self.granularity);
    }

    /// Takes out an unused segment if that brings a segment for `len` bytes nearer.
    pub(crate) fn remove_to_fit(&mut self, len: usize) -> Option<Extent> {
        if self.can_grow(len) || !self.can_grow_by_shrinking(len) {
            return None;
        }
        let segment = self.unused_segments().find(|segment| segment.len < len as u64)?;
        self.reserved.take_if(|reserved| *reserved == segment);
        self.remove(segment);
        Some(segment)
    }

    /// Whether a later trim may have something to give back.
    pub(crate) fn is_worth_trimming(&self) -> bool {
        self.size > ALWAYS_KEPT.max(self.reserved.map_or(0, |segment| segment.len as usize))
    }

    /// Takes out an unused segment that the traffic since the last trim has not needed.
    pub(crate) fn remove_excess(&mut self) -> Option<Extent> {
        let excess = self.size.checked_sub(self.demand).filter(|_| self.size > ALWAYS_KEPT)?;
        let reserved = self.reserved;
        let lens = SMALL_SEGMENT..=excess as u64;
        let goes = |segment: &Extent| lens.contains(&segment.len) && Some(*segment) != reserved;
        let segment = self.unused_segments().rfind(goes)?;
        self.remove(segment);
        Some(segment)
    }

    /// Begins the period that the next trim will judge.
    pub(crate) fn end_trim(&mut self) {
        self.demand = self.used + self.latest;
    }
}
