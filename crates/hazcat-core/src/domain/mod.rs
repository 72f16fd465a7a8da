//! Memory domains, and what it takes to add one.
//!
//! A domain is a kind of memory together with the queue of work that uses it: the host's RAM, or
//! one GPU and a stream. Implement [`Domain`] for another accelerator, and check it with the
//! `conformance` suite. [`Sim`](crate::sim::Sim) is a complete example.

mod body;
pub(crate) mod fence_thread;
pub(crate) mod host;
pub(crate) mod pace;

use std::{
    any::Any,
    fmt,
    os::fd::{BorrowedFd, OwnedFd},
    ptr::NonNull,
    sync::Arc,
};

use arrayvec::ArrayString;
use serde::{Deserialize, Serialize};

pub use body::{Body, Stream};
pub(crate) use pace::wait_for;

pub use crate::os::cache::flush_writes;

use crate::{Result, os::memory::Peers};

/// A kind of memory that messages can live in.
///
/// Endpoints take a clone of the value that they are given, so clones must be cheap and share one
/// queue of work. Methods are called from any thread, and from several at once.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// use hazcat::{Domain, Host, Image, Node, Result, Subscriber, sim::Sim};
///
/// fn input<D: Domain + Clone>(node: &Node, domain: &D) -> Result<Subscriber<Image, D>> {
///     node.subscriber("/image").domain(domain).build()
/// }
///
/// let (on_host, on_device) = (input(&node, &Host)?, input(&node, &Sim::new(0)?)?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// The example `custom_domain` in the repository implements one.
///
/// # Safety
///
/// Hazcat's promises rest on these:
///
/// - Its methods, and those of its reservations, segments and fences, do what they say. Its identity
///   and reach never change, and its clones have the same, and the same queue.
/// - Domains with equal identities can open each other's segments and see the same bytes.
/// - A [`Segment`] stays mapped at its address, with its whole length, until it is dropped. That
///   holds if its [`Reservation`] is dropped first, and if its creator dies.
/// - A [`Fence`] passes or fails only when the work before it has stopped touching memory, and
///   passes only when all that the work wrote is visible to other processes.
/// - `order_downloads` returns true only if it has done what it says, and if those downloads fail
///   should that work fail. Likewise `order_after_copies`: should a copy fail, all later work and
///   fences of the domain fail, and no later copy runs.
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

    /// Prepares to map the segments of one pool, and may set aside addresses for them. Its memory is
    /// this domain's or one that it [reaches](Self::reach), and never the host's.
    fn reserve(&self, pool: PoolSpec) -> Result<Box<dyn Reservation>>;

    /// Prepares a whole mapping of host memory for copies, or for use in place. The segment's
    /// address is the one by which this domain knows that memory.
    ///
    /// # Safety
    ///
    /// The pages stay mapped until the segment is dropped, and are what they say.
    unsafe fn register(&self, pages: HostPages<'_>) -> Result<Box<dyn Segment>>;

    /// Starts a copy, on a queue of its own so that it waits for no other work. It may advance only
    /// while its fence, and those of earlier copies, are polled.
    ///
    /// # Safety
    ///
    /// Each range lies within one segment of this domain, or is a source that
    /// [needs none](Self::uploads_from_any_memory). It stays mapped until the fence has passed or
    /// failed. Until then nothing touches the destination, and nothing writes the source
    /// but work that [`order_downloads`](Self::order_downloads) has put first.
    unsafe fn copy(&self, transfer: Transfer) -> Result<Box<dyn Fence>>;

    /// Makes later downloads wait for all work queued on this domain so far, and returns whether it
    /// did. A download can then be queued when its message is published, and follow without a gap.
    fn order_downloads(&self) -> bool {
        false
    }

    /// Makes later work on this domain wait for the copies into it that have been started, and
    /// returns whether it did. A subscriber can then [have](crate::SubscriberBuilder::stream_ordered)
    /// its message while that is being copied.
    fn order_after_copies(&self) -> bool {
        false
    }

    /// Whether [`copy`](Self::copy) also uploads from host memory that is not registered, given by the
    /// CPU's address. Its subscribers can then take [dma-bufs](crate::DmaBufPublisher) as they are.
    /// [`register`](Self::register) is tried on those first, and may fail.
    fn uploads_from_any_memory(&self) -> bool {
        false
    }

    /// Whether small pools of one process and directory may each have a part of one segment. That segment is made
    /// for a [writable](PoolSpec::writable) pool, and the others open it at offsets of their own.
    fn shares_segments(&self) -> bool {
        false
    }

    /// A fence behind all work queued on this domain so far. If none can be made, return one that
    /// finds out in some slower way when the work has stopped.
    fn fence(&self) -> Box<dyn Fence>;
}

/// A domain whose memory the CPU can write, though reading it may be slow.
///
/// # Safety
///
/// `pointer` reaches the very bytes that the address names, for as long as their segment lives.
pub unsafe trait CpuWrite: Domain {
    /// The CPU's pointer for an address in a segment of this domain's own memory. Unless that is
    /// the host's, the segment is mapped for writing. For any other address, such as an empty
    /// body's, the pointer is aligned alike but must not be followed.
    fn pointer(address: u64) -> *mut u8;
}

/// A domain whose loans the CPU uses as ordinary references.
///
/// # Safety
///
/// Its identity is [`DomainId::HOST`], and it reaches no other memory in place. All work that is
/// queued on a loan, on the domain's own queue too, is [recorded](Body::record) in its body, so that
/// the CPU can wait for it.
pub unsafe trait CpuRead: CpuWrite {}

/// The pool that a [`Reservation`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PoolSpec {
    /// Which memory its segments are.
    pub memory: DomainId,
    /// The bytes of addresses to set aside.
    pub len: usize,
    /// Whether processes other than its creator write it.
    pub writable: bool,
    /// For host memory: whether the kernel keeps even a peer that tries from writing it.
    #[serde(skip)]
    pub(crate) is_sealed: bool,
}

impl PoolSpec {
    /// A pool that only its creator writes.
    pub fn new(memory: DomainId, len: usize) -> Self {
        Self { memory, len, writable: false, is_sealed: false }
    }

    /// Sets aside its addresses as `domain` knows them. Host memory is made and mapped here, and
    /// [registered](Domain::register) with the domain.
    pub fn reserve(self, domain: &Arc<dyn Domain>) -> Result<Box<dyn Reservation>> {
        if self.memory.is_host() {
            return Ok(Box::new(host::HostMemory { domain: domain.clone(), pool: self }));
        }
        domain.reserve(self)
    }

    pub(crate) fn peers(self) -> Peers {
        if self.writable { Peers::Write } else { Peers::Read }
    }
}

/// A whole mapping of shared host memory, for [`Domain::register`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct HostPages<'a> {
    /// Where it is in this process.
    pub bytes: NonNull<[u8]>,
    /// The file that it maps, from the start.
    pub fd: BorrowedFd<'a>,
    /// Whether it is mapped for writing. If so, the file can be mapped likewise during the call.
    pub writable: bool,
}

/// The place of one pool's segments. Every process knows a segment by the same offset, and may map it
/// at any address, since no message spans two.
///
/// Its methods are safe to call with any arguments. One that maps at fixed addresses must refuse a
/// range that leaves the reservation, or overlaps a segment.
pub trait Reservation: Send + Sync {
    /// Makes zeroed memory, mapped for writing at `offset`, and a descriptor that opens it.
    fn create(&self, offset: usize, len: usize) -> Result<(Box<dyn Segment>, OwnedFd)>;

    /// Maps what `create` made in some process: for reading alone, unless the pool is
    /// [writable](PoolSpec::writable). The arguments come from that process, so check that the
    /// descriptor is of such memory, and has that length.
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

    /// An eventfd or an epoll instance that gets an event when `poll` has something new to tell. It is
    /// asked for before each sleep, and is never read, so many fences may share one.
    ///
    /// Without one, the fence is polled when its work is nearly due, and between naps after that.
    fn descriptor(&mut self) -> Option<BorrowedFd<'_>> {
        None
    }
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

impl Transfer {
    /// A copy of `len` bytes between these addresses.
    pub fn new(direction: Direction, from: u64, to: u64, len: usize) -> Self {
        Self { direction, from, to, len }
    }
}

/// Which way a [`Transfer`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Direction {
    /// From registered host memory into this domain.
    Upload,
    /// From this domain into registered host memory.
    Download,
    /// From another device, listed in [`Domain::reach`], into this domain.
    Direct,
}

/// Names one memory: a family such as `cuda`, and a UUID within it.
///
/// ```
/// use hazcat::{Domain, DomainId, sim::Sim};
///
/// assert_eq!(Sim::new(10)?.id().to_string(), "sim:10");
/// assert_eq!(DomainId::new("npu", [1; 16]).to_string(), format!("npu:{}", "01".repeat(16)));
/// # Ok::<(), hazcat::Error>(())
/// ```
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

    /// What tells devices of one family apart.
    pub fn uuid(&self) -> [u8; 16] {
        self.uuid
    }

    /// Whether this is [`DomainId::HOST`].
    pub fn is_host(&self) -> bool {
        *self == Self::HOST
    }
}

impl fmt::Display for DomainId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.family().escape_debug())?;
        match u128::from_be_bytes(self.uuid) {
            _ if self.is_host() => Ok(()),
            index @ ..=0xffff_ffff => write!(out, ":{index}"),
            uuid => write!(out, ":{uuid:032x}"),
        }
    }
}

impl fmt::Debug for DomainId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
