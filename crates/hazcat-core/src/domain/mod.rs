//! Memory domains, and what it takes to add one.
//!
//! A domain is a kind of memory together with the queue of work that uses it: the host's RAM, or
//! one GPU and a stream. Implement [`Domain`] for another accelerator, and check it with the
//! `conformance` suite. [`Sim`](crate::sim::Sim) is a complete example.

mod body;
pub(crate) mod completion;
pub(crate) mod host;

use std::{
    any::Any,
    fmt,
    os::fd::{BorrowedFd, OwnedFd},
    ptr::NonNull,
};

use arrayvec::ArrayString;
use serde::{Deserialize, Serialize};

pub use body::{Body, Stream};

use crate::Result;

/// A kind of memory that messages can live in.
///
/// Endpoints take a clone of the value that they are given, so clones must be cheap and share one
/// queue of work. Methods are called from any thread.
///
/// # Safety
///
/// Hazcat's promises rest on these:
///
/// - Domains with equal identities can open each other's segments and see the same bytes.
/// - A [`Segment`] stays mapped at its address, with its whole length, until it is dropped. That
///   holds if its [`Reservation`] is dropped first, and if its creator dies.
/// - A [`Fence`] passes or fails only when the work before it has stopped touching memory, and
///   passes only when all that the work wrote is visible to other processes.
/// - `order_downloads` returns true only if it has done what it says, and if those downloads fail
///   should that work fail.
/// - A domain whose identity is [`DomainId::HOST`], or that uses host memory in place, gives
///   addresses that reach the very bytes that were registered.
pub unsafe trait Domain: Any + Send + Sync {
    /// Which memory this is, in terms that mean the same in every process.
    fn id(&self) -> DomainId;

    /// What the offsets and lengths of segments must be multiples of.
    fn granularity(&self) -> usize;

    /// The other domains whose memory this one reaches, and how. Without an entry, host memory is
    /// copied from, and any other domain's messages come by way of the host.
    fn reach(&self) -> Vec<(DomainId, Access)> {
        Vec::new()
    }

    /// Sets aside `len` bytes of addresses, without memory, for the segments of one pool.
    fn reserve(&self, len: usize) -> Result<Box<dyn Reservation>>;

    /// Prepares a whole mapping of host memory for copies, or for use in place. The segment's
    /// address is the one by which this domain knows that memory.
    ///
    /// # Safety
    ///
    /// The memory stays mapped until the segment is dropped, and is writable if `writable`.
    unsafe fn register(&self, memory: NonNull<[u8]>, writable: bool) -> Result<Box<dyn Segment>>;

    /// Starts a copy, on a queue of its own so that it waits for no other work.
    ///
    /// # Safety
    ///
    /// Each range lies within one segment of this domain, and stays mapped until the fence has
    /// passed or failed. Until then nothing touches the destination, and nothing writes the source
    /// but work that [`order_downloads`](Self::order_downloads) has put first.
    unsafe fn copy(&self, transfer: Transfer) -> Result<Box<dyn Fence>>;

    /// Makes later downloads wait for all work queued on this domain so far, and returns whether it
    /// did. A download can then be queued when its message is published, and follow without a gap.
    fn order_downloads(&self) -> bool {
        false
    }

    /// A fence behind all work queued on this domain so far. If none can be made, return one that
    /// finds out in some slower way when the work has stopped.
    fn fence(&self) -> Box<dyn Fence>;
}

/// The addresses set aside for one pool. Every process maps a segment at the same offset.
pub trait Reservation: Send + Sync {
    /// Makes zeroed memory, mapped for writing at `offset`, and a descriptor that opens it.
    fn create(&self, offset: usize, len: usize) -> Result<(Box<dyn Segment>, OwnedFd)>;

    /// Maps, for reading alone, what `create` made in some process. The arguments come from that
    /// process, and are only known to lie within the reservation and overlap no earlier segment.
    fn open(&self, offset: usize, len: usize, fd: BorrowedFd<'_>) -> Result<Box<dyn Segment>>;
}

/// Mapped memory. Dropping it unmaps it.
pub trait Segment: Send + Sync {
    /// Where it starts, as the domain's own work would name it. A multiple of 4,096.
    fn address(&self) -> u64;
}

/// A point in a queue of work. It never leaves the process.
pub trait Fence: Send {
    /// Whether the work before it is done, without waiting. An error means that it has stopped,
    /// unfinished.
    fn poll(&mut self) -> Result<bool>;
}

/// How a domain reaches another's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Access {
    /// Its work reads that memory where it is, as an integrated GPU reads the host's.
    InPlace,
    /// It copies from that memory.
    Copy,
}

/// One copy for [`Domain::copy`] to make.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transfer {
    /// Which memories the two addresses are in.
    pub direction: Direction,
    /// The address to read.
    pub from: u64,
    /// The address to write.
    pub to: u64,
    /// How many bytes; never zero.
    pub len: usize,
}

/// Which way a [`Transfer`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From registered host memory into this domain.
    Upload,
    /// From this domain into registered host memory.
    Download,
    /// From another device, listed in [`Domain::reach`], into this domain.
    Direct,
}

/// Names one memory: a family such as `cuda`, and a UUID within it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DomainId {
    family: ArrayString<16>,
    uuid: [u8; 16],
}

impl DomainId {
    /// The host's memory.
    pub const HOST: Self = Self { family: ArrayString::new_const(), uuid: [0; 16] };

    /// The identity of a device. Use a UUID, never an ordinal, which differs between processes.
    ///
    /// # Panics
    ///
    /// If `family` is empty or longer than 16 bytes.
    pub fn new(family: &'static str, uuid: [u8; 16]) -> Self {
        let family = ArrayString::from(family).ok().filter(|family| !family.is_empty());
        Self { family: family.expect("a domain's family has 1 to 16 bytes"), uuid }
    }

    /// `host`, `cuda`, `sim`, or another crate's name for its devices.
    pub fn family(&self) -> &str {
        if self.is_host() { "host" } else { &self.family }
    }

    /// Whether this is [`DomainId::HOST`].
    pub fn is_host(&self) -> bool {
        *self == Self::HOST
    }
}

impl fmt::Display for DomainId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.family().escape_debug())?;
        if self.is_host() { Ok(()) } else { write!(out, ":{:x}", u128::from_be_bytes(self.uuid)) }
    }
}

impl fmt::Debug for DomainId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
