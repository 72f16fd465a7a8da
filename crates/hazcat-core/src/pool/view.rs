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
    /// Refuses a peer's segment that a pool of `span` bytes cannot have.
    pub(crate) fn check(self, span: u64) -> Result<()> {
        let Self { offset, len } = self;
        if len == 0 || len > span || offset > span - len || !offset.is_multiple_of(4096) {
            return Err(Error::invalid("it sent a segment that lies outside its pool"));
        }
        Ok(())
    }
}

/// The segments of one pool that are mapped here, each with its address.
#[derive(Default)]
pub(crate) struct View(Vec<(Extent, u64)>);

impl View {
    pub(crate) fn insert(&mut self, extent: Extent, address: u64) {
        self.0.push((extent, address));
    }

    /// The address of a range, if it lies wholly within one mapped segment.
    #[inline]
    pub(crate) fn resolve(&self, offset: u64, len: u64) -> Option<u64> {
        // Newest first, since each segment is as large as all before it.
        self.0.iter().rev().find_map(|(extent, address)| {
            let within = offset.checked_sub(extent.offset)?;
            (len <= extent.len.checked_sub(within)?).then(|| address + within)
        })
    }

    pub(crate) fn overlaps(&self, new: Extent) -> bool {
        self.0
            .iter()
            .any(|(old, _)| old.offset < new.offset + new.len && new.offset < old.offset + old.len)
    }

    /// The first offset past the mapped segments, if they were inserted in order.
    pub(crate) fn end(&self) -> u64 {
        self.0.last().map_or(0, |(extent, _)| extent.offset + extent.len)
    }
}
