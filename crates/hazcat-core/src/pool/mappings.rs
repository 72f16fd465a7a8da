//! The segments of a pool that are mapped in this process, whether it is ours or a peer's.

use std::{any::Any, mem, sync::Arc};

use crate::{
    Domain, DomainId, Host, Result,
    domain::{Reservation, Segment, completion::unless_exiting, host::HostMemory},
    os,
};

pub(crate) struct Mappings {
    pub(crate) segments: Vec<Box<dyn Segment>>,
    pub(crate) domain: Arc<dyn Domain>,
    /// Made with the first segment.
    reservation: Option<Box<dyn Reservation>>,
}

impl Mappings {
    pub(crate) fn new(domain: Arc<dyn Domain>) -> Self {
        Self { segments: Vec::new(), domain, reservation: None }
    }

    /// The addresses at which the domain maps a pool of `len` bytes whose memory is `memory`.
    pub(crate) fn reservation(&mut self, memory: DomainId, len: usize) -> Result<&dyn Reservation> {
        let reservation = match self.reservation.take() {
            Some(reservation) => reservation,
            None if memory.is_host() => Box::new(HostMemory(self.domain.clone())),
            None => self.domain.reserve(len)?,
        };
        Ok(&**self.reservation.insert(reservation))
    }
}

impl Drop for Mappings {
    /// A driver may wait for all its kernels before it unmaps, and the last to let go of a pool may
    /// be a receive, the node's thread or the one that every fence depends on. So a thread of its
    /// own does it. If none can be started, dropping the closure does it here.
    fn drop(&mut self) {
        if !self.segments.is_empty() && !(&*self.domain as &dyn Any).is::<Host>() {
            let all = (mem::take(&mut self.segments), self.reservation.take(), self.domain.clone());
            let _ = os::thread::spawn("hazcat-unmap", || unless_exiting(|| drop(all)));
        }
    }
}
