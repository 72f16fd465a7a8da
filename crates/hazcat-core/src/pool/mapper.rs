//! Maps the segments of a pool in this process, whether the pool is ours or a peer's.

use std::{
    any::Any,
    mem,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    ptr::NonNull,
    sync::{Arc, Weak},
};

use super::{Extent, parts};
use crate::{
    Domain, Error, Host, Result,
    domain::{HostPages, PoolSpec, Reservation, Segment},
    handoff::Worker,
    os::{Lock, dma_buf, exit, memory::SharedMapping, thread},
};

/// Host segments from this size on take too long to unmap on a thread that has messages to pass.
const SLOW_TO_UNMAP: u64 = 4 << 20;

/// Its methods make system calls and driver calls, so callers hold no lock.
pub(crate) struct Mapper {
    pub(crate) pool: PoolSpec,
    domain: Arc<dyn Domain>,
    /// The domain's addresses for the pool, which its segments keep alive, and their generation.
    reservation: Lock<Option<(u64, Weak<dyn Reservation>)>>,
    unmapper: Worker,
}

/// A segment that is mapped until this is dropped.
pub(crate) struct Mapped {
    pub(crate) address: u64,
    /// What keeps it mapped. `None` once it is dropped.
    parts: Option<Box<dyn Send + Sync>>,
    /// Set if unmapping may be slow: a driver may first wait for all its kernels.
    unmapper: Option<Worker>,
}

impl Mapper {
    pub(crate) fn new(domain: Arc<dyn Domain>, pool: PoolSpec) -> Self {
        Self { pool, domain, reservation: Lock::new(None), unmapper: Worker::new("hazcat-unmap") }
    }

    /// Whether the CPU maps its segments, with no driver.
    pub(crate) fn is_host(&self) -> bool {
        (&*self.domain as &dyn Any).is::<Host>()
    }

    /// Makes a segment.
    ///
    /// Segments of one `generation` do not overlap. Each generation gets addresses of its own, so an
    /// offset can be used again while the segment that had it is still being unmapped.
    pub(crate) fn create(&self, extent: Extent, generation: u64) -> Result<(Mapped, OwnedFd)> {
        let reservation = self.reservation(generation)?;
        let (segment, fd) = reservation.create(extent.offset as usize, extent.len as usize)?;
        Ok((self.keep(extent, segment, reservation), fd))
    }

    /// Like `create`, and says what the pool may use. That is only the bytes of `part`, if that is
    /// given and the domain lets other pools of its directory have the rest.
    pub(crate) fn create_part(
        &self,
        (extent, generation): (Extent, u64),
        part: Option<(&Arc<Path>, usize)>,
    ) -> Result<(Mapped, OwnedFd, Extent)> {
        let PoolSpec { memory, writable, .. } = self.pool;
        let may_share = !writable && !memory.is_host() && self.domain.shares_segments();
        let Some((directory, len)) = part.filter(|_| may_share) else {
            return self.create(extent, generation).map(|(mapped, fd)| (mapped, fd, extent));
        };
        let pool = PoolSpec { writable: true, ..PoolSpec::new(memory, extent.len as usize) };
        let reservation = self.reserve(pool)?;
        let (segment, fd, start) = parts::take(&*reservation, pool, (directory, len))?;
        let part = Extent { offset: extent.offset + start as u64, len: len as u64 };
        Ok((self.keep(extent, segment, reservation), fd, part))
    }

    /// Maps a segment that the endpoint `maker` made, and that lies within the pool.
    pub(crate) fn open(
        &self,
        (extent, generation): (Extent, u64),
        (fd, maker): (BorrowedFd<'_>, u64),
    ) -> Result<Mapped> {
        let len = extent.len as usize;
        if self.is_host() && self.pool.memory.is_host() {
            let mapping = SharedMapping::open((fd, maker), len, self.pool.peers(), true)?;
            let address = mapping.map.as_ptr().expose_provenance() as u64;
            return Ok(self.mapped(extent, address, Box::new(mapping)));
        }
        let reservation = self.reservation(generation)?;
        let segment = reservation.open(extent.offset as usize, len, fd)?;
        Ok(self.keep(extent, segment, reservation))
    }

    /// Maps the files of a dma-buf, for the host or a domain that uploads from any memory.
    pub(crate) fn open_dma_buf(&self, extent: Extent, files: &[OwnedFd]) -> Result<Mapped> {
        let (map, _) = dma_buf::map(files)?;
        let start = NonNull::new(map.as_mut_ptr()).filter(|_| map.len() as u64 == extent.len);
        let start = start.ok_or_else(|| Error::invalid("a peer's dma-buf is not of its length"))?;
        self.guard_exit();
        // A domain is promised one whole file, so it uploads from several as they are.
        let registered = <&[_; 1]>::try_from(files).ok().and_then(|[file]| {
            let bytes = NonNull::slice_from_raw_parts(start, map.len());
            // SAFETY: the pages are that file's, and are unmapped only after the registration.
            unsafe { self.domain.register(HostPages { bytes, fd: file.as_fd(), writable: false }) }
                .ok()
        });
        let address =
            registered.as_ref().map_or(start.expose_provenance().get() as u64, |it| it.address());
        Ok(self.mapped(extent, address, Box::new((registered, map, self.domain.clone()))))
    }

    fn guard_exit(&self) {
        if !self.is_host() {
            exit::guard((&*self.domain as &dyn Any).type_id());
        }
    }

    fn reservation(&self, generation: u64) -> Result<Arc<dyn Reservation>> {
        let known = self.reservation.lock().clone();
        if let Some((_, known)) = known.filter(|(of, _)| *of == generation)
            && let Some(reservation) = known.upgrade()
        {
            return Ok(reservation);
        }
        let new = self.reserve(self.pool)?;
        *self.reservation.lock() = Some((generation, Arc::downgrade(&new)));
        Ok(new)
    }

    fn reserve(&self, pool: PoolSpec) -> Result<Arc<dyn Reservation>> {
        self.guard_exit();
        Ok(pool.reserve(&self.domain)?.into())
    }

    fn keep(
        &self,
        extent: Extent,
        segment: Box<dyn Segment>,
        within: Arc<dyn Reservation>,
    ) -> Mapped {
        self.mapped(extent, segment.address(), Box::new((segment, within, self.domain.clone())))
    }

    fn mapped(&self, extent: Extent, address: u64, parts: Box<dyn Send + Sync>) -> Mapped {
        let is_slow = !self.is_host() || extent.len >= SLOW_TO_UNMAP;
        Mapped { address, parts: Some(parts), unmapper: is_slow.then(|| self.unmapper.clone()) }
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        let parts = self.parts.take();
        match &self.unmapper {
            Some(_) if exit::has_begun() => mem::forget(parts),
            Some(unmapper) => unmapper.run(move || {
                thread::drop_inherited_priority();
                drop(parts);
            }),
            None => drop(parts),
        }
    }
}
