//! The host's memory, on its own and as other domains use it.

use std::{
    os::fd::{BorrowedFd, OwnedFd},
    ptr::{self, NonNull},
    sync::Arc,
};

use memmap2::MmapRaw;

use super::{Domain, DomainId, Fence, Reservation, Segment, Transfer};
use crate::{
    Result,
    os::memory::{self, Peers},
};

/// Ordinary memory, which the CPU reads and writes. The default domain.
#[derive(Clone, Copy, Debug, Default)]
pub struct Host;

// SAFETY: segments are sealed memfds, each kept by its own mapping. The CPU's work is done when it
// returns, and the queue's release and acquire make it visible.
unsafe impl Domain for Host {
    fn id(&self) -> DomainId {
        DomainId::HOST
    }

    fn granularity(&self) -> usize {
        rustix::param::page_size()
    }

    fn reserve(&self, _len: usize) -> Result<Box<dyn Reservation>> {
        Ok(Box::new(HostMemory(Arc::new(Host))))
    }

    unsafe fn register(&self, memory: NonNull<[u8]>, _writable: bool) -> Result<Box<dyn Segment>> {
        Ok(Box::new(At(memory.cast::<u8>().expose_provenance().get() as u64)))
    }

    unsafe fn copy(&self, Transfer { from, to, len, .. }: Transfer) -> Result<Box<dyn Fence>> {
        // SAFETY: the caller gives two mapped ranges, of which it has the second to itself.
        unsafe { ptr::copy_nonoverlapping(pointer(from), pointer(to), len) };
        Ok(Box::new(Passed))
    }

    fn fence(&self) -> Box<dyn Fence> {
        Box::new(Passed)
    }
}

/// The pointer for an address in a segment of [`Host`].
#[inline]
pub(crate) fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

struct Passed;

impl Fence for Passed {
    fn poll(&mut self) -> Result<bool> {
        Ok(true)
    }
}

/// A segment that owns nothing.
pub(crate) struct At(pub(crate) u64);

impl Segment for At {
    fn address(&self) -> u64 {
        self.0
    }
}

/// Segments of host memory, registered with the domain that will use them. Host memory needs no
/// addresses set aside, since no block spans two segments.
pub(crate) struct HostMemory(pub(crate) Arc<dyn Domain>);

struct Registered {
    /// Declared first, so that it is dropped before the mapping.
    registration: Box<dyn Segment>,
    _map: Arc<MmapRaw>,
}

impl Segment for Registered {
    fn address(&self) -> u64 {
        self.registration.address()
    }
}

impl HostMemory {
    pub(crate) fn register(&self, map: Arc<MmapRaw>, writable: bool) -> Result<Box<dyn Segment>> {
        let start = NonNull::new(map.as_mut_ptr()).expect("mappings are not at zero");
        let memory = NonNull::slice_from_raw_parts(start, map.len());
        // SAFETY: `Registered` keeps the mapping for longer than the registration, and callers say
        // `writable` only of a mapping that they made so.
        let registration = unsafe { self.0.register(memory, writable) }?;
        Ok(Box::new(Registered { registration, _map: map }))
    }
}

impl Reservation for HostMemory {
    fn create(&self, _offset: usize, len: usize) -> Result<(Box<dyn Segment>, OwnedFd)> {
        let (map, fd) = memory::create("hazcat-pool", len, len, Peers::Read)?;
        Ok((self.register(Arc::new(map), true)?, fd))
    }

    fn open(&self, _offset: usize, len: usize, fd: BorrowedFd<'_>) -> Result<Box<dyn Segment>> {
        self.register(Arc::new(memory::open(fd, len, Peers::Read, true)?), false)
    }
}
