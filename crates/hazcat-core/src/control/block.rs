//! The words of a loop's blocks. `hazcat_loop.cuh` has the same layout.
//!
//! ```text
//! word 0     input: not zero to stop the kernel    output: samples taken
//! word 1                                           output: samples overrun
//! word 16..  32 bits of the sample below 32 bits of its sequence number
//! ```
//!
//! A word is written and read whole, also over PCIe. So a sample is whole exactly when all its words
//! have one number, in whatever order they travel, and wherever their writer dies. That needs no
//! fence and no flag, each of which would cost a trip over the bus. All accesses are relaxed.

use std::{
    marker::PhantomData,
    mem,
    os::fd::{BorrowedFd, OwnedFd},
    slice,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use crate::{
    Error, Message, Result, as_bytes, as_bytes_mut,
    domain::{CpuWrite, PoolSpec, flush_writes},
    limits,
    pool::{Extent, Mapped, Mapper, granularity},
};

pub(super) const STOP: usize = 0;
pub(super) const TAKEN: usize = 0;
pub(super) const OVERRUN: usize = 1;
const SAMPLE: usize = 16;

/// A block for samples of `T`, mapped in this process.
pub(super) struct Block<T> {
    /// As its domain knows it.
    pub(super) address: u64,
    pub(super) pool: PoolSpec,
    _mapped: Mapped,
    start: *const AtomicU64,
    _sample: PhantomData<fn(T) -> T>,
}

// SAFETY: `start` points to atomics that `_mapped` keeps.
unsafe impl<T> Send for Block<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Block<T> {}

impl<T: Message> Block<T> {
    const WORDS: usize = SAMPLE + size_of::<T>().div_ceil(4);

    pub(super) fn create<D: CpuWrite + Clone>(
        domain: &D,
        writable: bool,
    ) -> Result<(Self, OwnedFd)> {
        limits::check("the bytes of a loop's sample", size_of::<T>(), 1, limits::SAMPLE)?;
        let len = (8 * Self::WORDS).next_multiple_of(granularity(domain, domain.id()));
        let pool = PoolSpec { writable, ..PoolSpec::new(domain.id(), len) };
        let mapper = Mapper::new(Arc::new(domain.clone()), pool);
        let (mapped, fd) = mapper.create(Extent { offset: 0, len: len as u64 }, 0)?;
        Ok((Self::new::<D>(pool, mapped), fd))
    }

    /// Maps a peer's block. Unless the pool is writable, it must only be read.
    pub(super) fn open<D: CpuWrite + Clone>(
        domain: &D,
        pool: PoolSpec,
        fd: BorrowedFd<'_>,
    ) -> Result<Self> {
        if pool.memory != domain.id() {
            let (theirs, ours) = (pool.memory, domain.id());
            return Err(Error::invalid(format!(
                "the loop's memory is {theirs}, not {ours}; open it in the controller's domain"
            )));
        }
        limits::check("the bytes of a loop's block", pool.len, 8 * Self::WORDS, limits::POOL)?;
        let mapper = Mapper::new(Arc::new(domain.clone()), pool);
        let mapped = mapper.open((Extent { offset: 0, len: pool.len as u64 }, 0), (fd, 0))?;
        Ok(Self::new::<D>(pool, mapped))
    }

    fn new<D: CpuWrite>(pool: PoolSpec, mapped: Mapped) -> Self {
        let (address, start) = (mapped.address, D::pointer(mapped.address).cast());
        Self { address, pool, _mapped: mapped, start, _sample: PhantomData }
    }

    #[inline]
    pub(super) fn words(&self) -> &[AtomicU64] {
        // SAFETY: the segment is page-aligned, has room for so many words, and lives as long as
        // `self`. Any bits are a valid `AtomicU64`, and others may change them.
        unsafe { slice::from_raw_parts(self.start, Self::WORDS) }
    }

    /// The number of the newest sample of which any word was written.
    pub(super) fn newest(&self) -> u32 {
        let numbers = self.words()[SAMPLE..].iter().map(|word| (word.load(Relaxed) >> 32) as u32);
        numbers.reduce(|a, b| if b.wrapping_sub(a).cast_signed() > 0 { b } else { a }).unwrap_or(0)
    }

    #[inline]
    pub(super) fn write(&self, sequence: u32, sample: &T) {
        let bytes = as_bytes(slice::from_ref(sample));
        for (word, chunk) in self.words()[SAMPLE..].iter().zip(bytes.chunks(4)) {
            let mut data = [0; 4];
            data[..chunk.len()].copy_from_slice(chunk);
            word.store(u64::from(sequence) << 32 | u64::from(u32::from_le_bytes(data)), Relaxed);
        }
        flush_writes();
    }

    /// The sample, if it is whole and its number is not `last`.
    #[inline]
    pub(super) fn read(&self, last: u32) -> Option<(u32, T)> {
        let words = &self.words()[SAMPLE..];
        let sequence = (words.last()?.load(Relaxed) >> 32) as u32;
        if sequence == last {
            return None;
        }
        // SAFETY: any bytes are a valid `Message`.
        let mut sample: T = unsafe { mem::zeroed() };
        let bytes = as_bytes_mut(slice::from_mut(&mut sample));
        let mut is_whole = true;
        for (word, chunk) in words.iter().zip(bytes.chunks_mut(4)) {
            let word = word.load(Relaxed);
            is_whole &= (word >> 32) as u32 == sequence;
            chunk.copy_from_slice(&word.to_le_bytes()[..chunk.len()]);
        }
        is_whole.then_some((sequence, sample))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Host;

    #[test]
    fn a_sample_is_not_read_until_its_every_word_is_there_in_any_order() {
        let [(whole, _), (torn, _)] =
            [(); 2].map(|()| Block::<[u8; 11]>::create(&Host, false).unwrap());
        for (sequence, order) in [(u32::MAX, [0, 1, 2]), (0, [2, 1, 0]), (1, [1, 2, 0])] {
            let (last, sample) = (sequence.wrapping_sub(1), [sequence as u8; 11]);
            torn.write(last, &[9; 11]);
            whole.write(sequence, &sample);
            for word in order.map(|word| SAMPLE + word) {
                assert_eq!(torn.read(last), None);
                torn.words()[word].store(whole.words()[word].load(Relaxed), Relaxed);
                assert_eq!(torn.newest(), sequence);
            }
            assert_eq!(torn.read(last), Some((sequence, sample)));
        }
    }
}
