//! Pools: the memory that one endpoint lends out, and another's view of it.
//!
//! A pool is a few whole segments, one after another in a range of offsets. It grows up to its
//! limit and never shrinks. Only its owner allocates, so no allocator state is shared.

mod allocator;
mod mappings;
mod ring;
mod tlsf;
mod view;

use std::{hint::black_box, os::fd::OwnedFd, sync::Arc};

pub use allocator::{Allocator, Block};
pub(crate) use mappings::Mappings;
pub use ring::RingAllocator;
pub use tlsf::TlsfAllocator;
pub(crate) use view::{Extent, View};

use crate::{Domain, DomainId, Result, domain::PoolSpec, limits};

/// So that small messages are reclaimed in batches, a segment has room for this many, as far as
/// `BATCH_ROOM` allows.
const BATCH_BLOCKS: usize = 64;
const BATCH_ROOM: usize = 128 * 1024;
/// Segments double, so only a pool that grows on a full machine comes near this many.
pub(crate) const MAX_SEGMENTS: usize = 256;

pub(crate) struct Pool {
    mappings: Mappings,
    granularity: usize,
    allocator: Box<dyn Allocator>,
    view: View,
    segments: Vec<Owned>,

    size: usize,
    used: usize,
    blocks: usize,
}

#[derive(Clone)]
pub(crate) struct Owned {
    pub(crate) extent: Extent,
    pub(crate) fd: Arc<OwnedFd>,
}

/// What the segments of `memory` that `domain` makes are multiples of.
pub(crate) fn granularity(domain: &dyn Domain, memory: DomainId) -> usize {
    let unit = if memory.is_host() { rustix::param::page_size() } else { domain.granularity() };
    // The least common multiple of the two, of which the second is a power of two.
    let unit = unit.max(1);
    unit << limits::ALIGN.ilog2().saturating_sub(unit.trailing_zeros())
}

impl Pool {
    /// An empty pool, as `domain` addresses it. Its length is its limit, rounded up to a segment.
    pub(crate) fn new(
        domain: Arc<dyn Domain>,
        pool: PoolSpec,
        allocator: Box<dyn Allocator>,
    ) -> Self {
        let granularity = granularity(&*domain, pool.memory);
        let len = pool.len.next_multiple_of(granularity);
        Self {
            mappings: Mappings::new(domain, PoolSpec { len, ..pool }),
            granularity,
            allocator,
            view: View::default(),
            segments: Vec::new(),

            size: 0,
            used: 0,
            blocks: 0,
        }
    }

    pub(crate) fn memory(&self) -> DomainId {
        self.spec().memory
    }

    pub(crate) fn spec(&self) -> PoolSpec {
        self.mappings.pool
    }

    pub(crate) fn limit(&self) -> usize {
        self.spec().len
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

    pub(crate) fn segments(&self) -> &[Owned] {
        &self.segments
    }

    /// The address of an offset within a block that is out.
    #[inline]
    pub(crate) fn address(&self, offset: u64) -> u64 {
        self.view.resolve(offset, 1).expect("an allocator's blocks lie within its segments")
    }

    /// `len` is a positive multiple of `align`.
    #[inline]
    pub(crate) fn allocate(&mut self, len: usize, align: usize) -> Option<Block> {
        let block = self.allocator.allocate(len, align)?;
        self.used += block.size();
        self.blocks += 1;
        // Copied word by word, as the allocator wrote it. A wider load cannot be served from the
        // store buffer, and so waits for every earlier store, even one to a slot that is polled.
        Some(Block::new(block.offset(), black_box(block.size()), block.key()))
    }

    #[inline]
    pub(crate) fn free(&mut self, block: Block) {
        self.used -= block.size();
        self.blocks -= 1;
        self.allocator.free(block);
    }

    /// Whether a block of `len` bytes would fit if all else were freed and nothing more mapped.
    pub(crate) fn could_fit(&self, len: usize) -> bool {
        self.segments.iter().any(|segment| segment.extent.len >= len as u64)
    }

    /// Adds a segment with room for a block of `len` bytes, unless the limit forbids it.
    pub(crate) fn grow(&mut self, len: usize) -> Result<Option<&Owned>> {
        let room = self.limit() - self.size;
        if len > room || self.segments.len() == MAX_SEGMENTS {
            return Ok(None);
        }
        let least = len.next_multiple_of(self.granularity);
        // Double the pool, in whole blocks so that equal messages leave nothing over.
        let blocks = (self.size / len).max(BATCH_BLOCKS.min(BATCH_ROOM / len)).max(1);
        let wanted = (blocks * len).next_multiple_of(self.granularity).min(room);
        match self.add_segment(wanted) {
            Err(_) if wanted > least => self.add_segment(least)?,
            other => other?,
        }
        Ok(self.segments.last())
    }

    fn add_segment(&mut self, len: usize) -> Result<()> {
        let extent = Extent { offset: self.size as u64, len: len as u64 };
        let (address, fd) = self.mappings.create(extent)?;
        self.view.insert(extent, address);
        self.allocator.add(self.size, len);
        self.segments.push(Owned { extent, fd: Arc::new(fd) });
        self.size += len;
        Ok(())
    }
}
