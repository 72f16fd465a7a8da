//! A pool's allocator, as it is kept under its sender's lock.

use std::{any::Any, collections::VecDeque};

use super::{Allocator, Block, RingAllocator, TlsfAllocator};

pub(crate) enum Strategy {
    Tlsf(Box<TlsfAllocator>),
    Ring(RingAllocator),
    /// A user's allocator must not run under the lock, so its publisher keeps it. This is what that
    /// allocator has yet to be told.
    Custom(VecDeque<Change>),
}

pub(crate) enum Change {
    Add { offset: usize, len: usize },
    Free(Block),
}

impl Default for Strategy {
    fn default() -> Self {
        Self::Tlsf(Box::default())
    }
}

impl Strategy {
    /// The strategy for an allocator, and that allocator again if it is a user's own.
    pub(crate) fn of(allocator: impl Allocator) -> (Self, Option<Box<dyn Allocator>>) {
        let mut allocator = Some(allocator);
        let any: &mut dyn Any = &mut allocator;
        if let Some(tlsf) = any.downcast_mut().and_then(Option::<TlsfAllocator>::take) {
            return (Self::Tlsf(Box::new(tlsf)), None);
        }
        if let Some(ring) = any.downcast_mut().and_then(Option::<RingAllocator>::take) {
            return (Self::Ring(ring), None);
        }
        (Self::Custom(VecDeque::new()), allocator.map(|custom| Box::new(custom) as _))
    }

    pub(super) fn add(&mut self, offset: usize, len: usize) {
        match self {
            Self::Tlsf(tlsf) => tlsf.add(offset, len),
            Self::Ring(ring) => ring.add(offset, len),
            Self::Custom(changes) => changes.push_back(Change::Add { offset, len }),
        }
    }

    #[inline(always)]
    pub(super) fn allocate(&mut self, len: usize, align: usize) -> Option<Block> {
        match self {
            Self::Tlsf(tlsf) => tlsf.allocate(len, align),
            Self::Ring(ring) => ring.allocate(len, align),
            Self::Custom(_) => None,
        }
    }

    #[inline(always)]
    pub(super) fn free(&mut self, block: Block) {
        match self {
            Self::Tlsf(tlsf) => tlsf.free(block),
            Self::Ring(ring) => ring.free(block),
            Self::Custom(changes) => changes.push_back(Change::Free(block)),
        }
    }

    /// Whether it has ever been given a segment.
    pub(crate) fn has_segments(&self) -> bool {
        match self {
            Self::Tlsf(tlsf) => tlsf.has_segments(),
            Self::Ring(ring) => ring.has_segments(),
            Self::Custom(_) => false,
        }
    }

    /// Merges what has been freed, so that `is_unused` is exact.
    pub(super) fn merge_freed(&mut self) {
        if let Self::Tlsf(tlsf) = self {
            tlsf.release_cached();
        }
    }

    /// Whether the segment at `offset` is known to have no block out.
    pub(super) fn is_unused(&self, offset: usize) -> bool {
        match self {
            Self::Tlsf(tlsf) => tlsf.is_unused(offset),
            Self::Ring(ring) => ring.is_unused(offset),
            Self::Custom(_) => false,
        }
    }

    pub(super) fn remove(&mut self, offset: usize) {
        match self {
            Self::Tlsf(tlsf) => tlsf.remove(offset),
            Self::Ring(ring) => ring.remove(offset),
            Self::Custom(_) => {}
        }
    }
}
