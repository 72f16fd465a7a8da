//! The Hazcat paper's allocator: a ring.

use std::collections::VecDeque;

use super::{Allocator, Block, allocator::check_segment};

/// Hands out each segment in order, round and round. It never fragments while messages are freed
/// about in order, but one loan that is kept stops its whole segment when the ring comes round.
#[derive(Debug, Default)]
pub struct RingAllocator {
    rings: Vec<SegmentRing>,
    /// The segment that gave the last block.
    current: usize,
}

#[derive(Debug)]
struct SegmentRing {
    start: usize,
    end: usize,
    /// From the oldest block that is out to the newest, with those between them that are freed.
    blocks: VecDeque<Out>,
    /// The number of the first of them.
    first: usize,
}

#[derive(Debug)]
struct Out {
    start: usize,
    end: usize,
    freed: bool,
}

/// A key is a block's number above the index of its segment.
const SEGMENT_BITS: u32 = 12;

impl SegmentRing {
    fn allocate(&mut self, len: usize, align: usize) -> Option<(usize, usize)> {
        while self.blocks.pop_front_if(|block| block.freed).is_some() {
            self.first = self.first.wrapping_add(1);
        }
        // A loan that was dropped unpublished leaves no hole.
        while self.blocks.pop_back_if(|block| block.freed).is_some() {}
        let within = |from: usize, to: usize| {
            let fits = |start: &usize| start.checked_add(len).is_some_and(|end| end <= to);
            from.checked_next_multiple_of(align).filter(|start| len > 0 && fits(start))
        };
        let start = match (self.blocks.front(), self.blocks.back()) {
            (Some(oldest), Some(newest)) if newest.start < oldest.start => {
                within(newest.end, oldest.start)
            }
            (Some(oldest), Some(newest)) => {
                within(newest.end, self.end).or(within(self.start, oldest.start))
            }
            _ => within(self.start, self.end),
        }?;
        let number = self.first.wrapping_add(self.blocks.len());
        self.blocks.push_back(Out { start, end: start + len, freed: false });
        Some((start, number))
    }
}

impl RingAllocator {
    pub(super) fn has_segments(&self) -> bool {
        !self.rings.is_empty()
    }

    /// Whether no block of the segment at `offset` is out.
    pub(super) fn is_unused(&self, offset: usize) -> bool {
        let mut rings = self.rings.iter().filter(|ring| ring.start == offset && ring.end > offset);
        rings.any(|ring| ring.blocks.iter().all(|block| block.freed))
    }

    /// Forgets a segment that `is_unused`. Its ring stays, with no room, since keys name rings by
    /// their index.
    pub(super) fn remove(&mut self, offset: usize) {
        for ring in self.rings.iter_mut().filter(|ring| ring.start == offset) {
            ring.end = offset;
            ring.blocks.clear();
        }
    }
}

// SAFETY: `add` refuses segments that wrap or overlap.
// A block is cut from the gap between a segment's newest block and its oldest, which no
// block that is out lies in. `free` refuses a block that is not out.
unsafe impl Allocator for RingAllocator {
    fn add(&mut self, offset: usize, len: usize) {
        check_segment(
            offset,
            len,
            self.rings.iter().map(|ring| (ring.start, ring.end - ring.start)),
        );
        let ring =
            SegmentRing { start: offset, end: offset + len, blocks: VecDeque::new(), first: 0 };
        match self.rings.iter_mut().find(|ring| ring.start == ring.end) {
            Some(removed) => *removed = ring,
            None => self.rings.push(ring),
        }
        assert!(self.rings.len() <= 1 << SEGMENT_BITS, "too many segments");
    }

    fn allocate(&mut self, len: usize, align: usize) -> Option<Block> {
        (self.current..self.rings.len()).chain(0..self.current).find_map(|index| {
            let (offset, number) = self.rings[index].allocate(len, align)?;
            self.current = index;
            Some(Block::new(offset, len, number << SEGMENT_BITS | index))
        })
    }

    fn free(&mut self, block: Block) {
        let ring = &mut self.rings[block.key() & ((1 << SEGMENT_BITS) - 1)];
        let index = block.key().wrapping_sub(ring.first << SEGMENT_BITS) >> SEGMENT_BITS;
        let out = &mut ring.blocks[index];
        assert!(!out.freed && out.start == block.offset(), "{block:?} is not out");
        out.freed = true;
    }
}
