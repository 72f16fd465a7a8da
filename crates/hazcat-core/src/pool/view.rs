//! From a pool's offsets to this process's addresses.

use serde::{Deserialize, Serialize};

/// Where a segment lies among its pool's offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) offset: u64,
    pub(crate) len: u64,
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

    /// The first offset past the mapped segments.
    pub(crate) fn end(&self) -> u64 {
        self.0.last().map_or(0, |(extent, _)| extent.offset + extent.len)
    }
}
