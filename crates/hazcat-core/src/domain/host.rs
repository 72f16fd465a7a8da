//! The host's memory, on its own and as other domains use it.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    ptr::{self, NonNull},
    sync::Arc,
};

use memmap2::MmapRaw;

use super::{
    CpuRead, CpuWrite, Domain, DomainId, Fence, HostPages, PoolSpec, Reservation, Segment, Transfer,
};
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

    fn reserve(&self, pool: PoolSpec) -> Result<Box<dyn Reservation>> {
        Ok(Box::new(HostMemory { domain: Arc::new(Host), pool }))
    }

    unsafe fn register(&self, pages: HostPages<'_>) -> Result<Box<dyn Segment>> {
        Ok(Box::new(At(pages.bytes.cast::<u8>().expose_provenance().get() as u64)))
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

// SAFETY: its addresses are the CPU's own.
unsafe impl CpuWrite for Host {
    #[inline]
    fn pointer(address: u64) -> *mut u8 {
        pointer(address)
    }
}

// SAFETY: it has no queue of work.
unsafe impl CpuRead for Host {}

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
pub(crate) struct HostMemory {
    pub(crate) domain: Arc<dyn Domain>,
    pub(crate) pool: PoolSpec,
}

struct Registered {
    /// Declared first, so that it is dropped before the mapping.
    registration: Box<dyn Segment>,
    _map: MmapRaw,
}

impl Segment for Registered {
    fn address(&self) -> u64 {
        self.registration.address()
    }
}

impl HostMemory {
    fn register(&self, map: MmapRaw, fd: BorrowedFd<'_>, we: Peers) -> Result<Box<dyn Segment>> {
        let start = NonNull::new(map.as_mut_ptr()).expect("mappings are not at zero");
        let bytes = NonNull::slice_from_raw_parts(start, map.len());
        let pages = HostPages { bytes, fd, writable: we == Peers::Write };
        // SAFETY: `Registered` keeps the mapping for longer than the registration, and callers say
        // how they mapped it.
        let registration = unsafe { self.domain.register(pages) }?;
        Ok(Box::new(Registered { registration, _map: map }))
    }
}

impl Reservation for HostMemory {
    fn create(&self, _offset: usize, len: usize) -> Result<(Box<dyn Segment>, OwnedFd)> {
        let (map, fd) = memory::create_unsealed("hazcat-pool", len, len)?;
        let segment = self.register(map, fd.as_fd(), Peers::Write)?;
        if self.pool.writable || self.pool.is_sealed {
            return memory::seal(&fd, self.pool.peers()).map(|()| (segment, fd));
        }
        Ok((segment, memory::share_read_only(fd)?))
    }

    fn open(&self, _offset: usize, len: usize, fd: BorrowedFd<'_>) -> Result<Box<dyn Segment>> {
        self.register(memory::open(fd, len, self.pool.peers(), true)?, fd, self.pool.peers())
    }
}
