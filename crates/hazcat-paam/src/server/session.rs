//! The server's state for one client, and the checks that its requests stay within its own memory.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, OnceLock},
};

use hazcat_core::{
    __internal::Forecast,
    Domain, Error, Reply, Result,
    domain::{Direction, PoolSpec, Reservation, Segment, Transfer},
};

use super::{chains::AdmittedChain, deferred_drop::DeferredDrop};
use crate::{Argument, Operation, lock, protocol::UNKNOWN_CLIENT};

/// Where the service keeps a client's session, which `Hello` sets. The session is dropped when the
/// client has left and its last request has ended.
pub(super) type SessionSlot = OnceLock<Arc<Session>>;

pub(super) struct Session {
    pub(super) id: u64,
    pub(super) accelerator: usize,
    pub(super) chain: Option<Arc<AdmittedChain>>,
    /// The client's own queue, at the lowest priority. Its best-effort launches, its copies and its
    /// mapping of memory use it.
    pub(super) queue: Arc<DeferredDrop<Arc<dyn Domain>>>,
    pub(super) resources: Mutex<Resources>,
    /// How long its launches take, and its copies.
    pub(super) launch_times: Arc<Forecast>,
    pub(super) copy_times: Arc<Forecast>,
}

#[derive(Default)]
pub(super) struct Resources {
    pub(super) pools: HashMap<u64, ReservedPool>,
    /// By start address.
    pub(super) segments: BTreeMap<u64, MappedSegment>,
    pub(super) kernels: Vec<Arc<DeferredDrop<Operation<dyn Domain>>>>,
    /// The error of a failed launch. Later launches fail with it too, until the client has seen it.
    pub(super) failure: Option<String>,
}

pub(super) struct MappedSegment {
    pub(super) segment: SharedSegment,
    pub(super) len: usize,
    pub(super) is_writable: bool,
    pub(super) is_host: bool,
    /// Whether kernels can use it, and not only copies.
    pub(super) is_in_place: bool,
}

#[derive(Clone)]
pub(super) struct ReservedPool {
    pub(super) spec: PoolSpec,
    pub(super) reservation: Arc<DeferredDrop<Box<dyn Reservation>>>,
    /// The offset from which nothing has ever been mapped.
    pub(super) unused_from: usize,
}

/// Each request holds the segments that it uses, so that they stay mapped even if its client dies.
pub(super) type SharedSegment = Arc<DeferredDrop<Box<dyn Segment>>>;

impl Session {
    pub(super) fn new(
        id: u64,
        accelerator: usize,
        chain: Option<Arc<AdmittedChain>>,
        queue: Arc<DeferredDrop<Arc<dyn Domain>>>,
    ) -> Self {
        let (resources, launch_times, copy_times) = <_>::default();
        Self { id, accelerator, chain, queue, resources, launch_times, copy_times }
    }

    pub(super) fn of(reply: &Reply<[u8]>) -> Result<Arc<Self>> {
        let slot = reply.session::<SessionSlot>();
        slot.get().cloned().ok_or_else(|| Error::invalid(UNKNOWN_CLIENT))
    }

    /// The segment that contains a range, if `suits` accepts it and, when the request `writes`, it
    /// is writable.
    fn find(
        &self,
        address: u64,
        len: usize,
        writes: bool,
        suits: impl Fn(&MappedSegment) -> bool,
    ) -> Option<SharedSegment> {
        let resources = lock(&self.resources);
        let (start, it) = resources.segments.range(..=address).next_back()?;
        let room = it.len.checked_sub(usize::try_from(address - start).ok()?)?;
        let is_allowed = len <= room && (it.is_writable || !writes) && suits(it);
        is_allowed.then(|| it.segment.clone())
    }

    /// Checks that each loan is in this client's memory, and that a writable one overlaps no other.
    /// Returns their segments.
    pub(super) fn check_arguments(&self, arguments: &[Argument]) -> Result<Vec<SharedSegment>> {
        let loans = arguments.iter().enumerate().filter_map(|(index, it)| match *it {
            Argument::Loan { address, len, writable } if len > 0 => {
                Some((index, address, len, writable))
            }
            _ => None,
        });
        if arguments.len() > 256 {
            return Err(Error::invalid("a launch has at most 256 arguments"));
        }
        let check = |(index, address, len, writes)| {
            let found = self.find(address, len, writes, |it| it.is_in_place).ok_or_else(|| {
                let right = if writes { "write" } else { "read" };
                Error::invalid(format!("argument {index} is no loan that this client may {right}"))
            })?;
            // The earlier ones lie within segments too, so no sum overflows.
            let mut earlier = loans.clone().take_while(|other| other.0 < index);
            match earlier.find(|&(_, at, size, also)| {
                (writes || also) && at < address + len as u64 && address < at + size as u64
            }) {
                Some((other, ..)) => {
                    Err(Error::invalid(format!("arguments {other} and {index} overlap")))
                }
                None => Ok(found),
            }
        };
        loans.clone().map(check).collect()
    }

    /// Checks that both ranges are in this client's memory and do not overlap. Returns their
    /// segments.
    pub(super) fn check_copy(
        &self,
        Transfer { direction, from, to, len, .. }: Transfer,
    ) -> Result<Vec<SharedSegment>> {
        let is_integrated = self.queue.id().is_host();
        let from_host = is_integrated || direction == Direction::Upload;
        let to_host = is_integrated || direction == Direction::Download;
        let found = self.find(from, len, false, |it| it.is_host == from_host).zip(self.find(
            to,
            len,
            true,
            |it| it.is_host == to_host,
        ));
        let found = found.filter(|_| len > 0 && from.abs_diff(to) >= len as u64);
        found
            .map(|(from, to)| vec![from, to])
            .ok_or_else(|| Error::invalid("a copy is not within this client's memory"))
    }
}

#[cfg(test)]
mod tests {
    use hazcat_core::sim::Sim;

    use super::*;

    struct At(u64);

    impl Segment for At {
        fn address(&self) -> u64 {
            self.0
        }
    }

    #[test]
    fn a_request_reaches_only_its_clients_memory_and_only_as_that_may() {
        let drop_queue = std::sync::mpsc::channel().0;
        let queue = DeferredDrop::new(Arc::new(Sim::new(0).unwrap()) as _, &drop_queue);
        let session = Session::new(0, 0, None, queue);
        for (at, is_writable, is_host) in
            [(100, true, false), (200, false, false), (400, true, true)]
        {
            let segment = DeferredDrop::new(Box::new(At(at)) as _, &drop_queue);
            lock(&session.resources).segments.insert(
                at,
                MappedSegment { segment, len: 100, is_writable, is_host, is_in_place: !is_host },
            );
        }
        let allows = |loans: &[(u64, usize, bool)]| {
            let loans = loans.iter().map(|&(address, len, writable)| Argument::Loan {
                address,
                len,
                writable,
            });
            session.check_arguments(&Vec::from_iter(loans)).is_ok()
        };
        assert!(allows(&[
            (100, 50, true),
            (150, 50, true),
            (200, 100, false),
            (200, 1, false),
            (7, 0, true)
        ]));
        for wrong in
            [(99, 2, false), (150, 51, false), (200, 1, true), (300, 1, false), (400, 1, false)]
        {
            assert!(!allows(&[wrong]), "{wrong:?}");
        }
        assert!(!allows(&[(100, usize::MAX, false)]) && !allows(&[(u64::MAX, 1, false)]));
        assert!(!allows(&[(100, 50, false), (149, 1, true)]));

        let copies = |direction, from, to| {
            session.check_copy(Transfer::new(direction, from, to, 10)).is_ok()
        };
        assert!(copies(Direction::Upload, 400, 100) && copies(Direction::Download, 200, 490));
        assert!(!copies(Direction::Upload, 400, 200) && !copies(Direction::Download, 200, 491));
        assert!(!copies(Direction::Upload, 200, 100) && !copies(Direction::Direct, 100, 105));
    }
}
