//! What has come over the socket for one link: its segments, and the descriptors of its messages.
//!
//! Whichever thread reads the connection puts them here at once. Any thread may then map a segment,
//! outside the lock, and the first mapping to be finished is kept. So a subscriber never has to wait
//! for a thread that has begun.

use std::{collections::VecDeque, os::fd::OwnedFd, sync::Arc};

use super::{LinkOffer, PoolKind};
use crate::{
    Error, Result, limits,
    os::Lock,
    pool::{Extent, MAX_SEGMENTS, Mapped},
};

pub(crate) struct Arrivals {
    /// The range of offsets of each kind of pool.
    spans: [u64; 2],
    has_dma_bufs: bool,
    table: Lock<Table>,
    /// By their messages' sequence numbers, oldest first.
    descriptors: Lock<VecDeque<(u64, OwnedFd)>>,
}

struct Table {
    segments: Vec<Segment>,
    /// How many segments have arrived, and how many the sender has ever removed.
    arrived: u64,
    removals: u64,
}

struct Segment {
    number: u64,
    pool: PoolKind,
    extent: Extent,
    /// The count of removals when it arrived.
    generation: u64,
    memory: Memory,
    /// A dma-buf's descriptors stay open, to tell its driver of each read.
    dma_buf: Option<Files>,
    /// Whether the subscriber has its address, so that only the subscriber may let it go.
    is_in_use: bool,
    is_removed: bool,
}

/// At least one.
type Files = Arc<[OwnedFd]>;

enum Memory {
    Unmapped(Files),
    Mapped(Mapped),
}

/// A segment to map, and then to [`install`](Arrivals::install).
pub(crate) struct Unmapped {
    number: u64,
    pub(crate) pool: PoolKind,
    pub(crate) extent: Extent,
    pub(crate) generation: u64,
    pub(crate) files: Files,
    pub(crate) is_dma_buf: bool,
}

/// Which segment has a range of a pool.
pub(crate) enum Lookup {
    /// This one, which stays at this address until `release` or the end of the link.
    Mapped(Extent, u64),
    Unmapped(Unmapped),
    /// One that may still arrive.
    Missing,
    /// None can.
    Invalid,
}

impl Segment {
    fn unmapped(&self) -> Option<Unmapped> {
        let Memory::Unmapped(files) = &self.memory else { return None };
        let Self { number, pool, extent, generation, .. } = *self;
        let (files, is_dma_buf) = (files.clone(), self.dma_buf.is_some());
        Some(Unmapped { number, pool, extent, generation, files, is_dma_buf })
    }
}

impl Table {
    fn current(&mut self, pool: PoolKind) -> impl Iterator<Item = &mut Segment> {
        self.segments.iter_mut().filter(move |segment| segment.pool == pool && !segment.is_removed)
    }
}

impl Arrivals {
    pub(crate) fn new(offer: &LinkOffer) -> Self {
        let table = Table { segments: Vec::new(), arrived: 0, removals: offer.extensions.removals };
        Self {
            spans: [PoolKind::Bodies, PoolKind::Metadata].map(|kind| offer.pool(kind).len as u64),
            has_dma_bufs: offer.extensions.has_dma_bufs,
            table: Lock::new(table),
            descriptors: Lock::default(),
        }
    }

    fn is_dma_buf(&self, pool: PoolKind, offset: u64) -> bool {
        self.has_dma_bufs && pool == PoolKind::Bodies && offset >= LinkOffer::DMA_BUF_OFFSETS.start
    }

    /// Where a range that starts here must end.
    fn span(&self, pool: PoolKind, offset: u64) -> u64 {
        match self.is_dma_buf(pool, offset) {
            true => LinkOffer::DMA_BUF_OFFSETS.end,
            false => self.spans[pool as usize],
        }
    }

    /// `files` has at least one.
    pub(super) fn add_segment(
        &self,
        pool: PoolKind,
        extent: Extent,
        files: Vec<OwnedFd>,
    ) -> Result<()> {
        extent.check(self.span(pool, extent.offset))?;
        let files = Files::from(files);
        let dma_buf = self.is_dma_buf(pool, extent.offset).then(|| files.clone());
        let memory = Memory::Unmapped(files);
        let mut table = self.table.lock();
        if table.current(pool).any(|segment| segment.extent.overlaps(extent)) {
            return Err(Error::invalid("it sent segments that overlap"));
        }
        let alike = table.current(pool).filter(|it| it.dma_buf.is_some() == dma_buf.is_some());
        let most = if dma_buf.is_some() { limits::DMA_BUFS } else { MAX_SEGMENTS };
        limits::check("the segments of a pool", alike.count() + 1, 1, most)?;
        table.arrived += 1;
        let (number, generation) = (table.arrived, table.removals);
        let (is_in_use, is_removed) = (false, false);
        let segment =
            Segment { number, pool, extent, generation, memory, dma_buf, is_in_use, is_removed };
        table.segments.push(segment);
        Ok(())
    }

    pub(super) fn remove_segment(&self, offset: u64) {
        let mut table = self.table.lock();
        // The count is for offsets that are used again, which those of a dma-buf never are.
        let is_counted = !self.is_dma_buf(PoolKind::Bodies, offset);
        table.removals = table.removals.saturating_add(is_counted.into());
        if let Some(segment) = table.current(PoolKind::Bodies).find(|it| it.extent.offset == offset)
        {
            segment.is_removed = true;
        }
    }

    /// How many segments the sender is known to have removed.
    pub(crate) fn removals(&self) -> u64 {
        self.table.lock().removals
    }

    pub(crate) fn find(&self, pool: PoolKind, offset: u64, len: u64) -> Lookup {
        let range = Extent { offset, len };
        if offset.checked_add(len).is_none_or(|end| end > self.span(pool, offset)) {
            return Lookup::Invalid;
        }
        let mut table = self.table.lock();
        let Some(segment) = table.current(pool).find(|it| it.extent.overlaps(range)) else {
            return Lookup::Missing;
        };
        match &segment.memory {
            _ if segment.extent.locate(offset, len).is_none() => Lookup::Invalid,
            Memory::Unmapped(_) => segment.unmapped().map_or(Lookup::Missing, Lookup::Unmapped),
            Memory::Mapped(mapped) => {
                segment.is_in_use = true;
                Lookup::Mapped(segment.extent, mapped.address)
            }
        }
    }

    /// The descriptors of the dma-buf that has this offset.
    pub(crate) fn dma_buf(&self, offset: u64) -> Option<Files> {
        let table = self.table.lock();
        let mut found = table.segments.iter().filter(|it| it.extent.locate(offset, 1).is_some());
        // Only a mapping has checked what they are.
        found.find(|it| matches!(it.memory, Memory::Mapped(_)))?.dma_buf.clone()
    }

    pub(crate) fn unmapped(&self) -> Vec<Unmapped> {
        let table = self.table.lock();
        table.segments.iter().filter(|it| !it.is_removed).filter_map(Segment::unmapped).collect()
    }

    /// Keeps a mapping, unless another came first or the segment is gone.
    pub(crate) fn install(&self, of: &Unmapped, mapped: Mapped) {
        // Whatever is left here is unmapped or closed once the lock is released.
        let mut spare = Memory::Mapped(mapped);
        let mut table = self.table.lock();
        if let Some(segment) = table.segments.iter_mut().find(|it| it.number == of.number)
            && matches!(segment.memory, Memory::Unmapped(_))
        {
            std::mem::swap(&mut segment.memory, &mut spare);
        }
    }

    /// Unmaps the removed segments that the subscriber never used.
    pub(crate) fn release_unused(&self) {
        let is_unused = |segment: &mut Segment| segment.is_removed && !segment.is_in_use;
        let unused: Vec<_> = self.table.lock().segments.extract_if(.., is_unused).collect();
        drop(unused);
    }

    /// The count of removals, and the extent and address of each removed segment that the
    /// subscriber has used.
    pub(crate) fn removed(&self) -> (u64, Vec<(Extent, u64)>) {
        let table = self.table.lock();
        let removed = table.segments.iter().filter_map(|segment| match &segment.memory {
            Memory::Mapped(mapped) if segment.is_removed && segment.is_in_use => {
                Some((segment.extent, mapped.address))
            }
            _ => None,
        });
        (table.removals, removed.collect())
    }

    /// Unmaps the removed segment at this address. Neither the subscriber nor a loan uses it.
    pub(crate) fn release(&self, address: u64) {
        let is_it = |segment: &mut Segment| {
            segment.is_removed
                && matches!(&segment.memory, Memory::Mapped(it) if it.address == address)
        };
        let released = self.table.lock().segments.extract_if(.., is_it).next();
        drop(released);
    }

    pub(super) fn add_descriptor(&self, sequence: u64, fd: OwnedFd) {
        self.descriptors.lock().push_back((sequence, fd));
    }

    pub(crate) fn has_descriptor(&self, sequence: u64) -> bool {
        self.descriptors.lock().iter().any(|(known, _)| *known == sequence)
    }

    pub(crate) fn take_descriptor(&self, sequence: u64) -> Option<OwnedFd> {
        let mut descriptors = self.descriptors.lock();
        let index = descriptors.iter().position(|(known, _)| *known == sequence)?;
        descriptors.remove(index).map(|(_, fd)| fd)
    }

    /// Closes all but the newest so many descriptors.
    pub(crate) fn keep_descriptors(&self, most: usize) {
        let mut descriptors = self.descriptors.lock();
        let excess = descriptors.len().saturating_sub(most);
        let oldest: Vec<_> = descriptors.drain(..excess).collect();
        drop(descriptors);
        drop(oldest);
    }
}
