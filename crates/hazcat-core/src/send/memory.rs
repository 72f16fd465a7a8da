//! The two pools of one queue: bodies, and their metadata.

use std::{ptr, slice};

use crate::{
    domain::host::pointer,
    os::cache,
    pool::{Allocation, Pool},
    queue::Entry,
    wire::PoolKind,
};

const METADATA_ALIGN: usize = 64;

pub(super) struct Memory {
    pub(super) bodies: Pool,
    pub(super) metadata: Pool,
    /// A camera sends the same frame id and info with every image. Such messages share one block,
    /// which then also stays in their readers' caches.
    shared: Vec<SharedMetadata>,
    /// The indices in `shared` that are not in use.
    unused: Vec<u32>,
    latest: Option<MetadataRef>,
    /// The addresses of bodies that must not be reused yet, each with its block once that is freed.
    kept: Vec<(u64, Option<Allocation>)>,
}

struct SharedMetadata {
    block: Option<Allocation>,
    users: u32,
}

/// One use of a block of metadata.
#[derive(Clone, Copy)]
pub(super) struct MetadataRef {
    index: u32,
    /// As [`Entry::metadata`] has it.
    pub(super) word: u64,
}

impl MetadataRef {
    /// The pool, length and alignment of a block for these bytes.
    pub(super) fn room(bytes: &[u8]) -> (PoolKind, usize, usize) {
        (PoolKind::Metadata, bytes.len().next_multiple_of(METADATA_ALIGN), METADATA_ALIGN)
    }
}

/// The memory of one message.
pub(super) struct Blocks {
    pub(super) body: Option<Allocation>,
    pub(super) metadata: Option<u32>,
}

impl Blocks {
    #[inline(always)]
    pub(super) fn new(body: Option<Allocation>, metadata: Option<MetadataRef>) -> Self {
        Self { body, metadata: metadata.map(|metadata| metadata.index) }
    }
}

impl Memory {
    pub(super) fn new(bodies: Pool, metadata: Pool) -> Self {
        let (shared, unused, latest, kept) = <_>::default();
        Self { bodies, metadata, shared, unused, latest, kept }
    }

    #[inline(always)]
    pub(super) fn pool(&mut self, kind: PoolKind) -> &mut Pool {
        match kind {
            PoolKind::Bodies => &mut self.bodies,
            PoolKind::Metadata => &mut self.metadata,
        }
    }

    /// The size of both pools, and how much of that is used.
    #[inline(always)]
    pub(super) fn bytes(&self) -> (usize, usize) {
        (self.bodies.size() + self.metadata.size(), self.bodies.used() + self.metadata.used())
    }

    /// Metadata with these bytes, or `Some(None)` if there are none. `None` if there is no room.
    #[inline(always)]
    pub(super) fn try_metadata(&mut self, bytes: &[u8]) -> Option<Option<MetadataRef>> {
        if bytes.is_empty() {
            return Some(None);
        }
        if let Some(latest) = self.latest
            && self.metadata_bytes(latest.word) == bytes
        {
            self.shared[latest.index as usize].users += 1;
            return Some(Some(latest));
        }
        let (_, len, align) = MetadataRef::room(bytes);
        let block = self.metadata.allocate(len, align)?;
        Some(Some(self.write_metadata(block, bytes)))
    }

    /// Puts `bytes` in a new block, for which [`MetadataRef::room`] was asked.
    pub(super) fn write_metadata(&mut self, block: Allocation, bytes: &[u8]) -> MetadataRef {
        assert!(bytes.len() <= block.block.size());
        // SAFETY: the block is long enough, in host memory that is mapped for writing. It was just
        // allocated, so nobody else reads or writes it.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), pointer(block.address), bytes.len()) };
        let word = Entry::metadata_word(block.block.offset() as u64, bytes.len());
        let index = self.unused.pop().unwrap_or_else(|| {
            self.shared.push(SharedMetadata { block: None, users: 0 });
            // Now, so that freeing never needs the heap.
            self.unused.reserve(self.shared.len());
            self.shared.len() as u32 - 1
        });
        self.shared[index as usize] = SharedMetadata { block: Some(block), users: 1 };
        *self.latest.insert(MetadataRef { index, word })
    }

    /// The bytes of metadata that some message of this queue still has.
    #[inline(always)]
    pub(super) fn metadata_bytes(&self, word: u64) -> &[u8] {
        let (offset, len) = Entry::metadata_range(word);
        if len == 0 {
            return &[];
        }
        // SAFETY: `write_metadata` put them there, in host memory that the sender keeps mapped and
        // no other process can write. Their block is freed only through a `&mut` of `self`.
        unsafe { slice::from_raw_parts(pointer(self.metadata.address(offset)), len) }
    }

    /// Keeps the block at this address out of reuse, until as many calls of `release`.
    pub(super) fn keep(&mut self, address: u64) {
        self.kept.push((address, None));
    }

    pub(super) fn release(&mut self, address: u64) {
        if let Some(index) = self.kept.iter().position(|(kept, _)| *kept == address) {
            let (_, freed) = self.kept.swap_remove(index);
            self.free(Blocks::new(freed, None));
        }
    }

    /// Sets a freed block aside if it is kept.
    #[inline(never)]
    fn unless_kept(&mut self, body: Option<Allocation>) -> Option<Allocation> {
        let address = body.as_ref()?.address;
        let Some((_, freed)) = self.kept.iter_mut().find(|(kept, _)| *kept == address) else {
            return body;
        };
        *freed = body;
        None
    }

    #[inline(always)]
    pub(super) fn free(&mut self, Blocks { body, metadata }: Blocks) {
        let body = if self.kept.is_empty() { body } else { self.unless_kept(body) };
        if let Some(body) = body {
            // Readers have its first cache line, which will be written next.
            cache::will_write(body.address);
            self.bodies.free(body);
        }
        if let Some(index) = metadata {
            let shared = &mut self.shared[index as usize];
            shared.users -= 1;
            if let Some(block) = shared.block.take_if(|_| shared.users == 0) {
                cache::will_write(block.address);
                self.metadata.free(block);
                self.unused.push(index);
                self.latest.take_if(|latest| latest.index == index);
            }
        }
    }
}
