//! The default allocator: two-level segregated fit (Masmano and others, 2004), with its records
//! kept outside the memory that it manages.

use super::{Allocator, Block, allocator::check_segment};

/// Each power of two of sizes is split into `1 << SPLIT` bins.
const SPLIT: u32 = 3;
const BINS: usize = 64 << SPLIT;
const NONE: u32 = u32::MAX;

/// Blocks of any size, freed in any order, in constant time. Free neighbours merge.
///
/// Most topics send one size over and over, so freed blocks of the size last asked for are cached
/// as they are, and merged only when another size is asked for.
#[derive(Debug)]
pub struct TlsfAllocator {
    spans: Vec<Span>,
    /// The offset and length of each segment, and its lowest span, which merging never replaces.
    segments: Vec<(usize, usize, u32)>,
    /// The first of the unused records in `spans`, which are chained by `next`.
    unused: u32,
    /// The first free span of each bin.
    bins: [u32; BINS],
    /// A bit for each bin that is not empty.
    filled: [u64; BINS / 64],
    /// The first of the spans that are cached, which are chained by `next`.
    cached: u32,
    /// The length and alignment of each of them.
    cached_shape: (usize, usize),
}

#[derive(Clone, Copy, Debug)]
struct Span {
    offset: usize,
    len: usize,
    /// Its neighbours in memory, within its segment.
    below: u32,
    above: u32,
    /// Its neighbours in its bin, while it is free.
    previous: u32,
    next: u32,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Out,
    /// In a bin.
    Free,
    /// Cached, or an unused record.
    Cached,
}

#[inline]
fn bin_of(len: usize) -> usize {
    let power = len.ilog2().max(SPLIT);
    (power << SPLIT) as usize | (len >> (power - SPLIT) & ((1 << SPLIT) - 1))
}

impl Default for TlsfAllocator {
    fn default() -> Self {
        Self {
            spans: Vec::new(),
            segments: Vec::new(),
            unused: NONE,
            bins: [NONE; BINS],
            filled: [0; BINS / 64],
            cached: NONE,
            cached_shape: (0, 1),
        }
    }
}

impl TlsfAllocator {
    #[inline]
    fn span(&mut self, index: u32) -> &mut Span {
        &mut self.spans[index as usize]
    }

    #[inline]
    fn record(&mut self, offset: usize, len: usize, below: u32, above: u32) -> u32 {
        let span =
            Span { offset, len, below, above, previous: NONE, next: NONE, state: State::Out };
        if self.unused == NONE {
            self.spans.push(span);
            return self.spans.len() as u32 - 1;
        }
        let index = self.unused;
        self.unused = std::mem::replace(self.span(index), span).next;
        index
    }

    #[inline]
    fn add_to_bin(&mut self, index: u32) {
        let bin = bin_of(self.span(index).len);
        let next = std::mem::replace(&mut self.bins[bin], index);
        let span = self.span(index);
        (span.previous, span.next, span.state) = (NONE, next, State::Free);
        if next != NONE {
            self.span(next).previous = index;
        }
        self.filled[bin / 64] |= 1 << (bin % 64);
    }

    #[inline]
    fn take_from_bin(&mut self, index: u32) {
        self.span(index).state = State::Out;
        let Span { len, previous, next, .. } = *self.span(index);
        if next != NONE {
            self.span(next).previous = previous;
        }
        if previous != NONE {
            self.span(previous).next = next;
            return;
        }
        let bin = bin_of(len);
        self.bins[bin] = next;
        if next == NONE {
            self.filled[bin / 64] &= !(1 << (bin % 64));
        }
    }

    /// The first bin from `bin` up that is not empty.
    #[inline]
    fn filled_from(&self, bin: usize) -> Option<usize> {
        let mut mask = !0 << (bin % 64);
        for word in bin / 64..self.filled.len() {
            let bits = self.filled[word] & mask;
            if bits != 0 {
                return Some(word * 64 + bits.trailing_zeros() as usize);
            }
            mask = !0;
        }
        None
    }

    /// A free span that the block fits in.
    #[inline]
    fn find(&self, len: usize, align: usize) -> Option<u32> {
        let fits = |index: u32| {
            let span = &self.spans[index as usize];
            let end =
                span.offset.checked_next_multiple_of(align).and_then(|at| at.checked_add(len));
            end.is_some_and(|end| end <= span.offset + span.len)
        };
        let bins = || {
            let first = self.filled_from(bin_of(len));
            std::iter::successors(first, |bin| self.filled_from(bin + 1)).map(|bin| self.bins[bin])
        };
        let chain = |first: u32| {
            let next = |&index: &u32| Some(self.spans[index as usize].next).filter(|&i| i != NONE);
            std::iter::successors(Some(first), next)
        };
        // Beginning with the block's own bin reuses the span that an equal message left. Only when
        // the pool would otherwise have to grow is more than the first span of a bin tried.
        bins().find(|&first| fits(first)).or_else(|| bins().flat_map(chain).find(|&i| fits(i)))
    }

    /// Cuts a span after `len` bytes, and returns the upper part.
    #[inline]
    fn split(&mut self, index: u32, len: usize) -> u32 {
        let whole = *self.span(index);
        let upper = self.record(whole.offset + len, whole.len - len, index, whole.above);
        let lower = self.span(index);
        (lower.len, lower.above) = (len, upper);
        if whole.above != NONE {
            self.span(whole.above).below = upper;
        }
        upper
    }

    /// Joins a span to the one below it.
    #[inline]
    fn merge(&mut self, lower: u32, upper: u32) {
        let Span { len, above, .. } = *self.span(upper);
        self.span(lower).len += len;
        self.span(lower).above = above;
        if above != NONE {
            self.span(above).below = lower;
        }
        self.span(upper).state = State::Cached;
        self.span(upper).next = std::mem::replace(&mut self.unused, upper);
    }

    /// Frees a span, and joins it to its free neighbours.
    #[inline(never)]
    fn release(&mut self, mut index: u32) {
        let Span { below, above, .. } = *self.span(index);
        if above != NONE && self.span(above).state == State::Free {
            self.take_from_bin(above);
            self.merge(index, above);
        }
        if below != NONE && self.span(below).state == State::Free {
            self.take_from_bin(below);
            self.merge(below, index);
            index = below;
        }
        self.add_to_bin(index);
    }

    pub(super) fn has_segments(&self) -> bool {
        !self.segments.is_empty()
    }

    pub(super) fn release_cached(&mut self) {
        while self.cached != NONE {
            let index = self.cached;
            self.cached = self.span(index).next;
            self.release(index);
        }
    }

    /// Whether no block of the segment at `offset` is out or cached.
    pub(super) fn is_unused(&self, offset: usize) -> bool {
        self.segments.iter().any(|&(start, len, first)| {
            let span = &self.spans[first as usize];
            start == offset && span.state == State::Free && span.len == len
        })
    }

    /// Forgets a segment that `is_unused`.
    pub(super) fn remove(&mut self, offset: usize) {
        if let Some(index) = self.segments.iter().position(|&(start, ..)| start == offset) {
            let (.., first) = self.segments.swap_remove(index);
            self.take_from_bin(first);
            self.span(first).state = State::Cached;
            self.span(first).next = std::mem::replace(&mut self.unused, first);
        }
    }

    #[inline(never)]
    fn allocate_from_bins(&mut self, len: usize, align: usize) -> Option<Block> {
        if len == 0 || !align.is_power_of_two() {
            return None;
        }
        self.cached_shape = (len, align);
        self.release_cached();
        let mut index = self.find(len, align)?;
        self.take_from_bin(index);
        let start = self.span(index).offset;
        let offset = start.next_multiple_of(align);
        if offset > start {
            let padding = index;
            index = self.split(padding, offset - start);
            self.add_to_bin(padding);
        }
        if self.span(index).len > len {
            let rest = self.split(index, len);
            self.add_to_bin(rest);
        }
        Some(Block::new(offset, len, index as usize))
    }
}

// SAFETY: `add` refuses segments that wrap or overlap. The spans partition each segment,
// and a block is one span that is out. `find` checks
// length and alignment, as `free` does for what it caches. `free` refuses a block that is not out.
unsafe impl Allocator for TlsfAllocator {
    fn add(&mut self, offset: usize, len: usize) {
        check_segment(offset, len, self.segments.iter().map(|&(offset, len, _)| (offset, len)));
        // Now, while the pool is growing anyway, so that mixed sizes need no heap later.
        self.spans.reserve(self.spans.len() + 256);
        let index = self.record(offset, len, NONE, NONE);
        self.segments.push((offset, len, index));
        self.add_to_bin(index);
    }

    #[inline]
    fn allocate(&mut self, len: usize, align: usize) -> Option<Block> {
        let index = self.cached;
        if index == NONE || self.cached_shape != (len, align) {
            return self.allocate_from_bins(len, align);
        }
        let span = &mut self.spans[index as usize];
        (span.state, self.cached) = (State::Out, span.next);
        Some(Block::new(span.offset, len, index as usize))
    }

    #[inline]
    fn free(&mut self, block: Block) {
        let (index, (len, align)) = (block.key(), self.cached_shape);
        let span = &mut self.spans[index];
        let is_out =
            (span.state, span.offset, span.len) == (State::Out, block.offset(), block.size());
        assert!(is_out, "this block is not out");
        if span.len == len && span.offset & (align - 1) == 0 {
            (span.state, span.next, self.cached) = (State::Cached, self.cached, index as u32);
        } else {
            self.release(index as u32);
        }
    }
}
