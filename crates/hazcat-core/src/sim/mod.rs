//! A simulated device, so that code for several domains runs and is tested without a GPU.
//!
//! It behaves as a GPU does: its work is queued and runs later, on a thread for each stream; its
//! addresses mean nothing to the CPU; and its memory is shared between processes by descriptor.
//! Delays, faults and a full memory can be injected.
//!
//! ```
//! use hazcat::{Node, sim::Sim};
//! # let directory = tempfile::tempdir()?;
//! # let node = Node::builder("doc").directory(&directory).build()?;
//!
//! let device = Sim::new(0)?;
//! let mut out = node.publisher::<[u8]>("/bytes").domain(&device).build()?;
//! let mut on_host = node.subscriber::<[u8]>("/bytes").build()?;
//!
//! let mut bytes = out.loan_slice(3)?;
//! device.stream().write(&mut bytes, |bytes| bytes.fill(7))?;
//! out.publish(bytes)?;
//! assert_eq!(*on_host.recv()?, [7, 7, 7]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod stream;

use std::{
    fmt,
    os::fd::{BorrowedFd, OwnedFd},
    ptr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use memmap2::MmapRaw;

pub use stream::SimStream;

use crate::{
    Error, Result,
    domain::{
        Access, CpuWrite, Direction, Domain, DomainId, Fence, HostPages, PoolSpec, Reservation,
        Segment, Transfer,
        host::{self, At},
    },
    os::memory::{self, Peers},
};

/// Set in every address of the device, which makes it fault if the CPU follows it.
const DEVICE_BIT: u64 = 1 << 55;

/// A simulated device. Those with the same index, in any process, are the same memory.
///
/// The [module's page](self) has an example.
#[derive(Clone)]
pub struct Sim {
    chip: Arc<Chip>,
    stream: SimStream,
    copies: SimStream,
}

/// Settings for a [`Sim`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SimBuilder {
    index: u32,
    delay: Duration,
    memory: usize,
    is_integrated: bool,
    reach: Vec<(DomainId, Access)>,
}

/// What the streams of one [`Sim`] share. Its atomics are relaxed: each stands alone.
struct Chip {
    id: DomainId,
    settings: SimBuilder,
    allocated: AtomicUsize,
    faulted: AtomicBool,
}

fn identity(index: u32) -> DomainId {
    DomainId::new("sim", u128::from(index).to_be_bytes())
}

impl SimBuilder {
    /// Makes every kernel and copy take this much longer.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Fails allocations beyond so many bytes, as a full device does.
    pub fn memory(mut self, bytes: usize) -> Self {
        self.memory = bytes;
        self
    }

    /// Has no memory but the host's, as an integrated GPU. Nothing is then copied, either way.
    pub fn integrated(mut self) -> Self {
        self.is_integrated = true;
        self
    }

    /// Has memory of its own, but reads the host's in place.
    pub fn reads_host(mut self) -> Self {
        self.reach.push((DomainId::HOST, Access::InPlace));
        self
    }

    /// Copies from the device with this index directly, not by way of the host.
    pub fn peer(mut self, index: u32) -> Self {
        self.reach.push((identity(index), Access::Copy));
        self
    }

    /// Starts the device.
    pub fn build(self) -> Result<Sim> {
        let chip = Arc::new(Chip {
            id: if self.is_integrated { DomainId::HOST } else { identity(self.index) },
            settings: self,
            allocated: AtomicUsize::new(0),
            faulted: AtomicBool::new(false),
        });
        Ok(Sim { stream: SimStream::start(&chip)?, copies: SimStream::start(&chip)?, chip })
    }
}

impl Sim {
    /// Starts the device with this index.
    pub fn new(index: u32) -> Result<Self> {
        Self::builder(index).build()
    }

    /// Settings for the device with this index.
    pub fn builder(index: u32) -> SimBuilder {
        let (delay, reach) = (Duration::ZERO, Vec::new());
        SimBuilder { index, delay, memory: usize::MAX, is_integrated: false, reach }
    }

    /// The stream that this domain's loans belong to.
    pub fn stream(&self) -> &SimStream {
        &self.stream
    }

    /// The stream on which copies between domains run, for a test to hold up.
    pub fn copy_stream(&self) -> &SimStream {
        &self.copies
    }

    /// Another stream, whose work runs beside the domain's.
    pub fn new_stream(&self) -> Result<SimStream> {
        SimStream::start(&self.chip)
    }

    /// Faults, as a GPU's context does: no more work runs, and every fence fails. A kernel that
    /// panics does the same.
    pub fn fault(&self) {
        self.chip.faulted.store(true, Relaxed);
    }
}

impl Chip {
    fn check(&self) -> Result<()> {
        if self.faulted.load(Relaxed) {
            return Err(Error::device(self.id, "the device has faulted; open it again"));
        }
        Ok(())
    }
}

// SAFETY: segments are sealed memfds, each kept by its own mapping. A stream runs one job at a
// time, and its fences follow the lock that it takes after each.
unsafe impl Domain for Sim {
    fn id(&self) -> DomainId {
        self.chip.id
    }

    fn granularity(&self) -> usize {
        64 * 1024
    }

    fn reach(&self) -> Vec<(DomainId, Access)> {
        self.chip.settings.reach.clone()
    }

    fn reserve(&self, pool: PoolSpec) -> Result<Box<dyn Reservation>> {
        Ok(Box::new(Memory(self.chip.clone(), pool.peers())))
    }

    unsafe fn register(&self, pages: HostPages<'_>) -> Result<Box<dyn Segment>> {
        Ok(Box::new(At(pages.bytes.cast::<u8>().expose_provenance().get() as u64)))
    }

    unsafe fn copy(&self, transfer: Transfer) -> Result<Box<dyn Fence>> {
        let Transfer { direction, from, to, len } = transfer;
        let on_device = (direction != Direction::Upload, direction != Direction::Download);
        if on_device != (from & DEVICE_BIT != 0, to & DEVICE_BIT != 0) {
            return Err(Error::device(self.id(), format!("{transfer:?} names the wrong memory")));
        }
        // SAFETY: the caller keeps both ranges mapped, and to this copy, until the fence below.
        let copy = move || unsafe { ptr::copy_nonoverlapping(pointer(from), pointer(to), len) };
        self.copies.run(copy)?;
        Ok(self.copies.fence())
    }

    fn order_after_copies(&self) -> bool {
        self.stream.follow(&self.copies);
        true
    }

    fn uploads_from_any_memory(&self) -> bool {
        true
    }

    fn shares_segments(&self) -> bool {
        true
    }

    fn fence(&self) -> Box<dyn Fence> {
        self.stream.fence()
    }
}

// SAFETY: its memory is mapped here, at the address without its mark.
unsafe impl CpuWrite for Sim {
    fn pointer(address: u64) -> *mut u8 {
        pointer(address)
    }
}

impl fmt::Debug for Sim {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Sim").field(&self.chip.settings).finish()
    }
}

/// What the simulated hardware makes of an address.
fn pointer(address: u64) -> *mut u8 {
    host::pointer(address & !DEVICE_BIT)
}

struct Memory(Arc<Chip>, Peers);

struct Mapped {
    map: MmapRaw,
    _charge: Option<Charge>,
}

/// Bytes counted against the device's memory.
struct Charge(Arc<Chip>, usize);

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.allocated.fetch_sub(self.1, Relaxed);
    }
}

impl Reservation for Memory {
    fn create(&self, _offset: usize, len: usize) -> Result<(Box<dyn Segment>, OwnedFd)> {
        self.0.check()?;
        let before = self.0.allocated.fetch_add(len, Relaxed);
        let charge = Charge(self.0.clone(), len);
        if before + len > self.0.settings.memory {
            return Err(Error::device(self.0.id, format!("out of memory for {len} more bytes")));
        }
        let (map, fd) = memory::create("hazcat-sim", len, len, self.1)?;
        Ok((Box::new(Mapped { map, _charge: Some(charge) }), fd))
    }

    fn open(&self, _offset: usize, len: usize, fd: BorrowedFd<'_>) -> Result<Box<dyn Segment>> {
        self.0.check()?;
        Ok(Box::new(Mapped { map: memory::open(fd, len, self.1, false)?, _charge: None }))
    }
}

impl Segment for Mapped {
    fn address(&self) -> u64 {
        self.map.as_ptr().expose_provenance() as u64 | DEVICE_BIT
    }
}
