//! From a pool's offsets to this process's addresses.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Where a segment lies among its pool's offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) offset: u64,
    pub(crate) len: u64,
}

impl Extent {
    pub(crate) fn end(self) -> u64 {
        self.offset + self.len
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.offset < other.end() && other.offset < self.end()
    }

    /// How far into it a range starts, if the range lies wholly within it.
    #[inline(always)]
    pub(crate) fn locate(self, offset: u64, len: u64) -> Option<u64> {
        let within = offset.checked_sub(self.offset)?;
        (len <= self.len.checked_sub(within)?).then_some(within)
    }

    /// Refuses a peer's segment that a pool of `span` bytes cannot have.
    pub(crate) fn check(self, span: u64) -> Result<()> {
        let Self { offset, len } = self;
        if len == 0 || len > span || offset > span - len || !offset.is_multiple_of(4096) {
            return Err(Error::invalid("it sent a segment that lies outside its pool"));
        }
        Ok(())
    }
}

/// The segments of one pool that are mapped here, each with its address, in the order of offsets.
#[derive(Default)]
pub(crate) struct View(Vec<(Extent, u64)>);

impl View {
    /// The segment overlaps no other.
    pub(crate) fn insert(&mut self, extent: Extent, address: u64) {
        let index = self.0.partition_point(|(other, _)| other.offset < extent.offset);
        self.0.insert(index, (extent, address));
    }

    pub(crate) fn remove(&mut self, extent: Extent) {
        self.0.retain(|(other, _)| *other != extent);
    }

    pub(crate) fn extents(&self) -> impl DoubleEndedIterator<Item = Extent> {
        self.0.iter().map(|(extent, _)| *extent)
    }

    /// The address of a range, if it lies wholly within one mapped segment.
    #[inline(always)]
    pub(crate) fn resolve(&self, offset: u64, len: u64) -> Option<u64> {
        let (extent, address) = self.0.iter().rfind(|(extent, _)| extent.offset <= offset)?;
        Some(address + extent.locate(offset, len)?)
    }

    pub(crate) fn overlaps(&self, new: Extent) -> bool {
        self.extents().any(|old| old.overlaps(new))
    }
}
