//! The Hazcat paper's allocator: a ring.

use std::collections::VecDeque;

use super::{Allocator, Block};

/// Hands out each segment in order, round and round. It never fragments while messages are freed
/// about in order, but one loan that is kept stops its whole segment when the ring comes round.
#[derive(Debug, Default)]
pub struct RingAllocator {
    rings: Vec<Lap>,
    /// The segment that gave the last block.
    current: usize,
}

#[derive(Debug)]
struct Lap {
    start: usize,
    end: usize,
    /// The blocks that the ring has not yet closed over, oldest first.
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

impl Lap {
    fn allocate(&mut self, len: usize, align: usize) -> Option<(usize, usize)> {
        while self.blocks.pop_front_if(|block| block.freed).is_some() {
            self.first = self.first.wrapping_add(1);
        }
        // A loan that was dropped unpublished leaves no hole.
        while self.blocks.pop_back_if(|block| block.freed).is_some() {}
        let within = |from: usize, to: usize| {
            Some(from.next_multiple_of(align)).filter(|start| start + len <= to)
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

// SAFETY: a block is cut from the gap between a segment's newest block and its oldest, which no
// block that is out lies in. `free` refuses a block that is not out.
unsafe impl Allocator for RingAllocator {
    fn add(&mut self, offset: usize, len: usize) {
        assert!(self.rings.len() < 1 << SEGMENT_BITS, "too many segments");
        self.rings.push(Lap {
            start: offset,
            end: offset + len,
            blocks: VecDeque::new(),
            first: 0,
        });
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
