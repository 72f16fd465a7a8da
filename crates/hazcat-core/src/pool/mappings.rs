//! The segments of a pool that are mapped in this process, whether it is ours or a peer's.

use std::{
    any::Any,
    mem,
    os::fd::{BorrowedFd, OwnedFd},
    sync::Arc,
};

use super::Extent;
use crate::{
    Domain, Host, Result,
    domain::{PoolSpec, Reservation, Segment, exit},
    os,
};

pub(crate) struct Mappings {
    pub(crate) pool: PoolSpec,
    segments: Vec<Box<dyn Segment>>,
    domain: Arc<dyn Domain>,
    /// Made with the first segment.
    reservation: Option<Box<dyn Reservation>>,
}

impl Mappings {
    pub(crate) fn new(domain: Arc<dyn Domain>, pool: PoolSpec) -> Self {
        Self { pool, segments: Vec::new(), domain, reservation: None }
    }

    fn reservation(&mut self) -> Result<&dyn Reservation> {
        let reservation =
            self.reservation.take().map_or_else(|| self.pool.reserve(&self.domain), Ok)?;
        Ok(&**self.reservation.insert(reservation))
    }

    /// Makes a segment, and returns its address.
    pub(crate) fn create(&mut self, Extent { offset, len }: Extent) -> Result<(u64, OwnedFd)> {
        let (segment, fd) = self.reservation()?.create(offset as usize, len as usize)?;
        Ok((self.keep(segment), fd))
    }

    /// Maps a peer's segment, which lies within the pool and overlaps no other.
    pub(crate) fn open(
        &mut self,
        Extent { offset, len }: Extent,
        fd: BorrowedFd<'_>,
    ) -> Result<u64> {
        let segment = self.reservation()?.open(offset as usize, len as usize, fd)?;
        Ok(self.keep(segment))
    }

    pub(crate) fn keep(&mut self, segment: Box<dyn Segment>) -> u64 {
        let address = segment.address();
        self.segments.push(segment);
        address
    }
}

impl Drop for Mappings {
    /// A driver may wait for all its kernels before it unmaps, and the last to let go of a pool may
    /// be a receive, the node's thread or the one that every fence depends on. So a thread of its
    /// own does it. If none can be started, dropping the closure does it here.
    fn drop(&mut self) {
        if !self.segments.is_empty() && !(&*self.domain as &dyn Any).is::<Host>() {
            exit::guard(&*self.domain);
            let all = (mem::take(&mut self.segments), self.reservation.take(), self.domain.clone());
            let _ = os::thread::spawn("hazcat-unmap", || exit::unless_exiting(|| drop(all)));
        }
    }
}
