//! Lets the small pools of one process share a segment, where a device's least segment is large.
//!
//! Each pool maps the whole segment, and sends the whole to its readers, who so need not know of
//! this. It allocates only from its own part. No part is given out twice, since readers may keep
//! their loans after its pool has ended. Nodes of different directories share none, since a reader
//! can see all parts.

use std::{
    collections::HashMap,
    os::fd::{AsFd, OwnedFd},
    path::Path,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use crate::{
    DomainId, Result,
    domain::{PoolSpec, Reservation, Segment},
    error::During,
    os::{Lock, fork::PerProcess},
};

/// For each directory, memory and length of segment, the one that parts are being taken from.
type Latest = HashMap<(Arc<Path>, DomainId, usize), Weak<Shared>>;

static LATEST: PerProcess<Lock<Latest>> = PerProcess::new();

struct Shared {
    fd: OwnedFd,
    /// Where the next part starts. Relaxed: it only hands out numbers.
    next: AtomicUsize,
}

/// One pool's mapping of the segment. The last of these closes the way to further parts.
struct Part {
    segment: Box<dyn Segment>,
    _shared: Arc<Shared>,
}

impl Segment for Part {
    fn address(&self) -> u64 {
        self.segment.address()
    }
}

/// Maps a segment that fills `pool`, and returns it with the start of `len` unused bytes in it.
pub(super) fn take(
    reservation: &dyn Reservation,
    pool: PoolSpec,
    (directory, len): (&Arc<Path>, usize),
) -> Result<(Box<dyn Segment>, OwnedFd, usize)> {
    let key = (directory.clone(), pool.memory, pool.len);
    let latest = LATEST.get().lock().get(&key).and_then(Weak::upgrade);
    let latest = latest.map(|shared| (shared.next.fetch_add(len, Relaxed), shared));
    let (segment, shared, start) = match latest.filter(|(start, _)| start + len <= pool.len) {
        Some((start, shared)) => (reservation.open(0, pool.len, shared.fd.as_fd())?, shared, start),
        None => {
            let (segment, fd) = reservation.create(0, pool.len)?;
            let shared = Arc::new(Shared { fd, next: len.into() });
            let all = &mut *LATEST.get().lock();
            all.retain(|_, other| other.strong_count() > 0);
            all.insert(key, Arc::downgrade(&shared));
            (segment, shared, 0)
        }
    };
    let fd = shared.fd.try_clone().during("copy a descriptor")?;
    Ok((Box::new(Part { segment, _shared: shared }), fd, start))
}
