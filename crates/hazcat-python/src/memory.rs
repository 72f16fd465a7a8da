//! The bytes of one message, which it shares with all its views.
//!
//! They stay where they are for as long as their [`Memory`] lives, with one exception: a loan that
//! is published while nothing else refers to them. Its address is then never given out again.

use std::{
    any::Any,
    mem, ptr,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{
            AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use hazcat::{
    __internal::KeptBlock,
    AnyDomain, Untyped,
    cuda::{Cuda, raw},
    domain::Body,
};
use pyo3::exceptions::{PyBufferError, PyMemoryError};

use crate::{
    device::{self, SharedDevice},
    error::{Failure, Result},
    fork::CopyOnFork,
    lock,
};

pub type Received = hazcat::Loan<Untyped, AnyDomain>;
pub type Draft = hazcat::LoanMut<Untyped, AnyDomain>;

/// Stands for a stream that cannot be told, or cannot be fenced by itself.
pub const UNKNOWN_STREAM: usize = usize::MAX;

pub struct Memory {
    pub device: SharedDevice,
    /// Where the bytes are: for the CPU, unless the device is a GPU.
    address: u64,
    pub capacity: usize,
    /// How many [`Writer`]s there are.
    writers: AtomicUsize,
    /// It is locked only with the GIL, so never at a `fork`.
    state: Mutex<State>,
}

struct State {
    /// Before `owner`, so that it is dropped while the bytes are still mapped.
    copy_on_fork: Option<CopyOnFork>,
    owner: Owner,
    streams: Streams,
    /// Whether it has been a buffer. NumPy and PyTorch release one at once, and go on using it.
    was_buffer: bool,
}

enum Owner {
    Received(Received),
    Draft(Draft),
    /// A draft that has been given to `publish`.
    Published(#[expect(dead_code, reason = "it is only kept")] Option<KeptBlock>),
    HostCopy(#[expect(dead_code, reason = "it is only kept")] Vec<mem::MaybeUninit<CacheLine>>),
    GpuCopy(Draft),
}

#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "it is reached by address")] [u8; 64]);

/// What is known of the CUDA streams that use the bytes.
#[derive(Default)]
struct Streams {
    /// Those for which a library has taken the bytes. It does not tell where else it uses them.
    exported: Vec<usize>,
    /// Those that the user has named, and so vouched that there are no others.
    named: Vec<usize>,
}

impl Streams {
    fn are_all_known(&self) -> bool {
        let is_known = |stream: &usize| {
            self.named.contains(stream) || raw::is_default_stream(*stream) && !self.named.is_empty()
        };
        self.exported.iter().all(is_known)
    }
}

impl Owner {
    fn body(&self) -> Option<&Body> {
        match self {
            Self::Received(loan) => Some(loan.body()),
            Self::Draft(loan) | Self::GpuCopy(loan) => Some(loan.body()),
            Self::Published(_) | Self::HostCopy(_) => None,
        }
    }
}

impl Memory {
    pub fn received(loan: Received, device: SharedDevice) -> Arc<Self> {
        Self::of_loan(Owner::Received(loan), device)
    }

    pub fn draft(loan: Draft, device: SharedDevice) -> Arc<Self> {
        Self::of_loan(Owner::Draft(loan), device)
    }

    /// Private memory on a device, which the caller fills before anything reads it.
    pub fn private(len: usize, device: SharedDevice) -> Result<Arc<Self>> {
        if let Some(gpu) = &device.gpu {
            return Ok(Self::of_loan(Owner::GpuCopy(gpu.copies.loan(len)?), device));
        }
        let mut lines = Vec::<mem::MaybeUninit<CacheLine>>::new();
        lines
            .try_reserve_exact(len.div_ceil(size_of::<CacheLine>()))
            .map_err(|_| PyMemoryError::new_err(format!("no memory for a copy of {len} bytes")))?;
        let address = lines.as_mut_ptr().expose_provenance() as u64;
        Ok(Self::new(Owner::HostCopy(lines), None, (address, len), device))
    }

    fn of_loan(owner: Owner, device: SharedDevice) -> Arc<Self> {
        let body = owner.body().expect("a loan has a body");
        let (pointer, len) = (device.pointer(body.address()), body.size());
        let address = pointer.map_or(body.address(), |start| start.expose_provenance() as u64);
        // SAFETY: the loan keeps its bytes mapped, and is dropped after this.
        let listed =
            pointer.filter(|_| len > 0).map(|start| unsafe { CopyOnFork::new(start, len) });
        Self::new(owner, listed, (address, len), device)
    }

    fn new(
        owner: Owner,
        copy_on_fork: Option<CopyOnFork>,
        (address, capacity): (u64, usize),
        device: SharedDevice,
    ) -> Arc<Self> {
        let state = State { copy_on_fork, owner, streams: <_>::default(), was_buffer: false };
        Arc::new(Self { device, address, capacity, writers: 0.into(), state: state.into() })
    }

    /// A claim on the bytes, which may write them unless they were received.
    pub fn access(self: &Arc<Self>) -> Result<Access> {
        if self.device.gpu.is_some() && self.device.origin.is_inherited() {
            return Err(device::forked_gpu().into());
        }
        let writer = match lock(&self.state).owner {
            Owner::Published(_) => return Err(published()),
            Owner::Received(_) => None,
            _ => Some(Writer::new(self)),
        };
        Ok(Access { memory: self.clone(), writer })
    }

    pub fn is_published(&self) -> bool {
        matches!(lock(&self.state).owner, Owner::Published(_))
    }

    /// Keeps a draft's block for as long as this lives, even after it is published.
    pub fn note_buffer(&self) {
        lock(&self.state).was_buffer = true;
    }

    /// Gives the draft to `send`, which puts it back in its argument if it fails.
    pub fn publish<R>(
        self: &Arc<Self>,
        send: impl FnOnce(&mut Option<Draft>) -> Result<R>,
    ) -> Result<R> {
        let mut draft = Some(self.take_draft()?);
        let outcome = send(&mut draft);
        if let Some(draft) = draft {
            let mut state = lock(&self.state);
            state.owner = Owner::Draft(draft);
            if state.copy_on_fork.is_none() && self.device.gpu.is_none() && self.capacity > 0 {
                let start = ptr::with_exposed_provenance(self.address as usize);
                // SAFETY: as in `of_loan`.
                state.copy_on_fork = Some(unsafe { CopyOnFork::new(start, self.capacity) });
            }
        }
        outcome
    }

    fn take_draft(self: &Arc<Self>) -> Result<Draft> {
        let mut state = lock(&self.state);
        let draft = match &state.owner {
            Owner::Draft(draft) => draft,
            Owner::Published(_) => return Err(published()),
            _ => {
                return Err(Failure::invalid("only a `LoanMut` can be published; `send` this one"));
            }
        };
        // Acquire: pairs with the Release in `Writer::drop`, so that writer's writes are published.
        if self.writers.load(Acquire) > 0 {
            return Err(PyBufferError::new_err(
                "this loan is still writable through a memoryview, an array or a tensor that was \
                 made from it; `del` or release that, and publish the loan again",
            )
            .into());
        }
        let is_seen = state.was_buffer || Arc::strong_count(self) > 1;
        let kept = is_seen.then(|| KeptBlock::of(draft)).transpose()?;
        if kept.is_none() {
            state.copy_on_fork = None;
        }
        state.fence_unknown_streams(&self.device);
        match mem::replace(&mut state.owner, Owner::Published(kept)) {
            Owner::Draft(draft) => Ok(draft),
            _ => unreachable!("it was a draft above, and is locked"),
        }
    }

    /// Calls `work` if the bytes are on a GPU.
    fn on_gpu(
        self: &Arc<Self>,
        work: impl FnOnce(&Cuda, &Body, &mut Streams, bool) -> hazcat::Result<()>,
    ) -> Result<()> {
        let Some(gpu) = &self.device.gpu else { return Ok(()) };
        let writes = self.access()?.is_writable();
        let State { owner, streams, .. } = &mut *lock(&self.state);
        Ok(work(&gpu.cuda, owner.body().ok_or_else(published)?, streams, writes)?)
    }

    /// Orders a stream behind the earlier work on the bytes, and keeps them until its own is done.
    /// With `is_named`, the user vouches that the libraries which have them use no others.
    ///
    /// # Safety
    ///
    /// `stream` is a `CUstream` that lives as long as `owner` does.
    pub unsafe fn use_on(
        self: &Arc<Self>,
        stream: usize,
        owner: Arc<dyn Any + Send + Sync>,
        is_named: bool,
    ) -> Result<()> {
        self.on_gpu(|cuda, body, streams, writes| {
            // SAFETY: the caller vouches for the stream.
            unsafe { raw::order(cuda, body, stream, writes) }?;
            if raw::is_per_thread_stream(stream) {
                streams.exported.push(UNKNOWN_STREAM);
            } else if !raw::is_default_stream(stream) {
                // SAFETY: as above, and `order` has checked its context.
                unsafe { raw::record(cuda, body, stream, owner) };
            }
            if is_named && !streams.named.contains(&stream) {
                streams.named.push(stream);
            }
            Ok(())
        })
    }

    /// Like `use_on`, for a library that may go on to other streams, or destroy this one.
    ///
    /// # Safety
    ///
    /// `stream` is [`UNKNOWN_STREAM`], or a `CUstream` that lives through the call.
    pub unsafe fn export_to(self: &Arc<Self>, stream: usize) -> Result<()> {
        self.on_gpu(|cuda, body, streams, writes| {
            if stream != UNKNOWN_STREAM {
                // SAFETY: the caller vouches for the stream.
                unsafe { raw::order(cuda, body, stream, writes) }?;
            }
            if !streams.exported.contains(&stream) {
                streams.exported.push(stream);
            }
            Ok(())
        })
    }

    /// Makes the GPU's default stream wait for all work that may write the bytes.
    pub fn order_default_stream(self: &Arc<Self>) -> Result<()> {
        self.on_gpu(|cuda, body, streams, writes| {
            if writes && !streams.are_all_known() {
                raw::record_all(cuda, body);
            }
            // SAFETY: the default stream always lives.
            unsafe { raw::order(cuda, body, 0, writes) }
        })
    }
}

impl State {
    /// For the moment before a loan's fences are made.
    fn fence_unknown_streams(&self, device: &SharedDevice) {
        if let Some((gpu, body)) = device.gpu.as_ref().zip(self.owner.body())
            && !self.streams.are_all_known()
            && !device.origin.is_inherited()
        {
            raw::record_all(&gpu.cuda, body);
        }
    }
}

impl Drop for Memory {
    /// It may run on any thread, without the GIL.
    fn drop(&mut self) {
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        state.fence_unknown_streams(&self.device);
    }
}

fn published() -> Failure {
    Failure::Closed("this loan has been published; take a new one with `loan`".into())
}

/// Keeps a message's bytes in place. While one that may write them lives, they cannot be published.
pub struct Access {
    pub memory: Arc<Memory>,
    writer: Option<Writer>,
}

impl Access {
    /// For the CPU, unless the device is a GPU.
    pub fn address(&self) -> u64 {
        self.memory.address
    }

    pub fn is_writable(&self) -> bool {
        self.writer.is_some()
    }

    /// Another claim with the same rights.
    pub fn share(&self) -> Self {
        let writer = self.writer.as_ref().map(|_| Writer::new(&self.memory));
        Self { memory: self.memory.clone(), writer }
    }

    /// Gives up the right to write.
    pub fn freeze(&mut self) {
        self.writer = None;
    }
}

struct Writer(Arc<Memory>);

impl Writer {
    fn new(memory: &Arc<Memory>) -> Self {
        // Relaxed: writers are made, and counted for `publish`, only with the GIL.
        memory.writers.fetch_add(1, Relaxed);
        Self(memory.clone())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // Release: pairs with the Acquire in `take_draft`. A library may drop it on any thread.
        self.0.writers.fetch_sub(1, Release);
    }
}
