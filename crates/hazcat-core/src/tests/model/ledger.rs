//! An allocator that checks another, and shows which blocks are out.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use crate::{Allocator, Block, os::lock};

#[derive(Default)]
pub(super) struct Ledger {
    /// Each block that is out, by its offset.
    pub(super) out: BTreeMap<usize, Out>,
    /// The offset and length of each segment.
    pub(super) segments: Vec<(usize, usize)>,
    /// The message that the next block is for.
    pub(super) next: Option<usize>,
    /// Kept for the driver, since a panic on a node's thread would fail no test.
    pub(super) faults: Vec<String>,
}

pub(super) struct Out {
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
            && before.is_none_or(|(offset, out)| offset + out.size <= start);
        if let Some(message) = ledger.next.take().filter(|_| sound) {
            ledger.out.insert(start, Out { message, size, key: block.key() });
        } else {
            ledger.faults.push(format!("{block:?} is for no loan, is misplaced, or overlaps"));
        }
        Some(block)
    }

    fn free(&mut self, block: Block) {
        let ledger = &mut *lock(&self.1);
        match ledger.out.remove(&block.offset()) {
            Some(out) if (out.size, out.key) == (block.size(), block.key()) => self.0.free(block),
            _ => ledger.faults.push(format!("{block:?} was freed, but is not out")),
        }
    }
}
