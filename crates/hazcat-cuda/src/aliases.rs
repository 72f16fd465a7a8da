//! The CPU's pointers for memory that the GPU knows by other addresses.
//!
//! A process's contexts share one space of addresses, so one table serves them all.

use std::{
    collections::BTreeMap,
    ptr,
    sync::{PoisonError, RwLock},
};

/// From a segment's address on the GPU to its length and its address on the CPU.
static TABLE: RwLock<BTreeMap<u64, (usize, usize)>> = RwLock::new(BTreeMap::new());

/// An entry of the table, for as long as this lives.
pub(crate) struct Alias(u64);

impl Alias {
    pub(crate) fn new(address: u64, cpu: *mut u8, len: usize) -> Self {
        let mut table = TABLE.write().unwrap_or_else(PoisonError::into_inner);
        table.insert(address, (len, cpu.expose_provenance()));
        Self(address)
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        TABLE.write().unwrap_or_else(PoisonError::into_inner).remove(&self.0);
    }
}

pub(crate) fn find(address: u64) -> Option<*mut u8> {
    let table = TABLE.read().unwrap_or_else(PoisonError::into_inner);
    let (start, &(len, cpu)) = table.range(..=address).next_back()?;
    let within = (address - start) as usize;
    (within < len).then(|| ptr::with_exposed_provenance_mut(cpu + within))
}

/// As `CpuWrite::pointer` asks.
pub(crate) fn pointer(address: u64) -> *mut u8 {
    find(address).unwrap_or(ptr::without_provenance_mut(address as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alias_covers_its_segment_for_as_long_as_it_lives() {
        let mut bytes = [0; 10];
        let alias = Alias::new(1 << 60, bytes.as_mut_ptr(), 10);
        let found = [-1, 0, 9, 10].map(|at| find((1u64 << 60).wrapping_add_signed(at)));
        assert_eq!(found, [None, Some(&raw mut bytes[0]), Some(&raw mut bytes[9]), None]);
        drop(alias);
        assert_eq!(find(1 << 60), None);
    }
}
