//! An allocator that checks another, and shows which blocks are out.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use crate::{Allocator, Block, os::lock};

#[derive(Default)]
pub(super) struct Ledger {
    /// Each block that is out, by its offset.
    pub(super) out: BTreeMap<usize, Line>,
    /// The offset and length of each segment.
    pub(super) segments: Vec<(usize, usize)>,
    /// The message that the next block is for. Without one, it is taken [`AHEAD`].
    pub(super) next: Option<usize>,
    /// Kept for the driver, since a panic on a node's thread would fail no test.
    pub(super) faults: Vec<String>,
}

/// In place of a message: the block that a publisher on the host takes for its next loan.
pub(super) const AHEAD: usize = usize::MAX;

impl Ledger {
    /// After a loan: if it asked for no block, it has the one that was taken ahead.
    pub(super) fn lent(&mut self) {
        let ahead = self.out.values_mut().find(|line| line.message == AHEAD);
        if let (Some(message), Some(line)) = (self.next.take(), ahead) {
            line.message = message;
        }
    }
}

pub(super) struct Line {
    pub(super) message: usize,
    pub(super) size: usize,
    key: usize,
}

pub(super) struct Checked(pub(super) Box<dyn Allocator>, pub(super) Arc<Mutex<Ledger>>);

// SAFETY: its blocks are those of the allocator within.
unsafe impl Allocator for Checked {
    fn add(&mut self, offset: usize, len: usize) {
        lock(&self.1).segments.push((offset, len));
        self.0.add(offset, len);
    }

    fn allocate(&mut self, len: usize, align: usize) -> Option<Block> {
        let block = self.0.allocate(len, align)?;
        let ledger = &mut *lock(&self.1);
        let (start, size) = (block.offset(), block.size());
        let within =
            |&(offset, len): &(usize, usize)| offset <= start && start + size <= offset + len;
        let before = ledger.out.range(..start + size).next_back();
        let sound = size >= len
            && start.is_multiple_of(align)
            && ledger.segments.iter().any(within)
            && before.is_none_or(|(offset, line)| offset + line.size <= start);
        let message = ledger.next.take().unwrap_or(AHEAD);
        if sound {
            ledger.out.insert(start, Line { message, size, key: block.key() });
        } else {
            ledger.faults.push(format!("{block:?} is misplaced, or overlaps another"));
        }
        Some(block)
    }

    fn free(&mut self, block: Block) {
        let ledger = &mut *lock(&self.1);
        match ledger.out.remove(&block.offset()) {
            Some(line) if (line.size, line.key) == (block.size(), block.key()) => {
                self.0.free(block)
            }
            _ => ledger.faults.push(format!("{block:?} was freed, but is not out")),
        }
    }
}
