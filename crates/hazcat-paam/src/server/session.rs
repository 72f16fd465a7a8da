//! What the server has for one client, and the checks of what that asks for.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Deref,
    sync::{Arc, Mutex, OnceLock, mpsc::Sender},
};

use hazcat_core::{
    Domain, Error, Reply, Result,
    domain::{Direction, PoolSpec, Reservation, Segment, Transfer},
};

use super::chains::Admitted;
use crate::{Argument, Operation, lock, protocol::UNKNOWN};

pub(super) type Trash = Sender<Box<dyn Send>>;

/// A value that is dropped on the thread that frees, since that may wait for the device.
pub(super) struct Slow<T: Send + 'static>(Option<T>, Trash);

impl<T: Send> Slow<T> {
    pub(super) fn new(value: T, trash: &Trash) -> Arc<Self> {
        Arc::new(Self(Some(value), trash.clone()))
    }
}

impl<T: Send> Deref for Slow<T> {
    type Target = T;
    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is there until dropped")
    }
}

impl<T: Send> Drop for Slow<T> {
    fn drop(&mut self) {
        let _ = self.1.send(Box::new(self.0.take()));
    }
}

/// Set by a client's `Hello`. It ends with the client, and with the last of its requests.
pub(super) type Seat = OnceLock<Arc<Session>>;

pub(super) struct Session {
    pub(super) id: u64,
    pub(super) accelerator: usize,
    pub(super) chain: Option<Arc<Admitted>>,
    /// Its own, of the lowest level. Its memory and its copies go through this too.
    pub(super) queue: Arc<Slow<Arc<dyn Domain>>>,
    pub(super) holdings: Mutex<Holdings>,
}

#[derive(Default)]
pub(super) struct Holdings {
    pub(super) pools: HashMap<u64, (PoolSpec, Reserved)>,
    /// By address.
    pub(super) segments: BTreeMap<u64, Mapped>,
    pub(super) kernels: Vec<Arc<Slow<Operation<dyn Domain>>>>,
    /// Why its launches fail, from when one did until it has heard of that.
    pub(super) failure: Option<String>,
}

pub(super) struct Mapped {
    pub(super) segment: Kept,
    pub(super) len: usize,
    pub(super) is_writable: bool,
    pub(super) is_host: bool,
    /// Whether kernels can use it, and not only copies.
    pub(super) is_in_place: bool,
}

type Reserved = Arc<Slow<Box<dyn Reservation>>>;

/// A request keeps its memory mapped, even if its client dies.
pub(super) type Kept = Arc<Slow<Box<dyn Segment>>>;

impl Session {
    pub(super) fn of(reply: &Reply<[u8]>) -> Result<Arc<Self>> {
        let seat = reply.session::<Seat>();
        seat.get().cloned().ok_or_else(|| Error::invalid(UNKNOWN))
    }

    /// The segment in which this client may use a range so.
    fn find(
        &self,
        address: u64,
        len: usize,
        writes: bool,
        suits: impl Fn(&Mapped) -> bool,
    ) -> Option<Kept> {
        let holdings = lock(&self.holdings);
        let (start, it) = holdings.segments.range(..=address).next_back()?;
        let room = it.len.checked_sub(usize::try_from(address - start).ok()?)?;
        let is_allowed = len <= room && (it.is_writable || !writes) && suits(it);
        is_allowed.then(|| it.segment.clone())
    }

    /// Checks that each loan is in this client's memory, and that those it writes are apart.
    pub(super) fn check_arguments(&self, arguments: &[Argument]) -> Result<Vec<Kept>> {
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
            let kept = self.find(address, len, writes, |it| it.is_in_place).ok_or_else(|| {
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
                None => Ok(kept),
            }
        };
        loans.clone().map(check).collect()
    }

    pub(super) fn check_copy(
        &self,
        Transfer { direction, from, to, len, .. }: Transfer,
    ) -> Result<Vec<Kept>> {
        let is_integrated = self.queue.id().is_host();
        let from_host = is_integrated || direction == Direction::Upload;
        let to_host = is_integrated || direction == Direction::Download;
        let kept = self.find(from, len, false, |it| it.is_host == from_host).zip(self.find(
            to,
            len,
            true,
            |it| it.is_host == to_host,
        ));
        let kept = kept.filter(|_| len > 0 && from.abs_diff(to) >= len as u64);
        kept.map(|(from, to)| vec![from, to])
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
        let trash = std::sync::mpsc::channel().0;
        let queue = Slow::new(Arc::new(Sim::new(0).unwrap()) as _, &trash);
        let session =
            Session { id: 0, accelerator: 0, chain: None, queue, holdings: <_>::default() };
        for (at, is_writable, is_host) in
            [(100, true, false), (200, false, false), (400, true, true)]
        {
            let segment = Slow::new(Box::new(At(at)) as _, &trash);
            lock(&session.holdings).segments.insert(
                at,
                Mapped { segment, len: 100, is_writable, is_host, is_in_place: !is_host },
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
