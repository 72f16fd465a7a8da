//! The domain of one GPU and one stream.

use std::{
    any::Any,
    ffi::c_void,
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use cudarc::driver::{CudaStream, SyncOnDrop, sys};
use hazcat_core::{
    CudaDomain, Domain, DomainId, Error, Result,
    domain::{Access, Body, Direction, Fence, HostPages, PoolSpec, Reservation, Segment, Transfer},
};

use crate::{
    Features,
    driver::{self, Gpu},
    external,
    fence::{self, Owner, Use},
    memory, raw,
    registered::Registered,
};

/// Uploads of this many bytes last about as long as a switch of contexts.
const SUMMON_FROM: usize = 4 << 20;

/// One GPU's memory, with the stream on which its loans are used.
///
/// Publishing, or dropping a loan, never waits for the GPU: the message appears, or its memory is
/// reused, when the work queued before that call is done. Processes share memory if they have the
/// same GPU, whatever its ordinal is in each. An integrated GPU, such as a Jetson's, uses the host's
/// memory as [`Pinned`](crate::Pinned) does, so that nothing is copied, unless it is asked for
/// [device memory](Self::with_device_memory).
///
/// | To use a loan | Write |
/// |---|---|
/// | In a kernel, which **must** be launched on [`stream`](Self::stream) | `.arg(&loan)`, `.arg(&mut loan)` |
/// | In cudarc's copies and libraries, on any stream | the loan, as a `DevicePtr` |
/// | As a raw pointer, on any stream of the context | `loan.ptr_on(&stream)`, `ptr_mut_on` |
/// | The same, on a raw `CUstream` | `loan.ptr_on_raw(stream, owner)`, `ptr_mut_on_raw` |
///
/// ```no_run
/// use hazcat::{Node, cuda::Cuda};
///
/// let gpu = Cuda::open(0)?;
/// let node = Node::new("doc")?;
/// let mut out = node.publisher::<[f32]>("/values").domain(&gpu).build()?;
/// let mut values = out.loan_slice(3)?;
/// gpu.stream().memcpy_htod(&[1.0, 2.0, 3.0], &mut values)?;
/// out.publish(values)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Cuda {
    pub(crate) gpu: Arc<Gpu>,
    stream: Arc<CudaStream>,
    /// Keeps the stream alive.
    owner: Owner,
    memory: Memory,
}

// The stream's owner is only ever dropped, so a panic can leave nothing half done in it.
impl std::panic::RefUnwindSafe for Cuda {}
impl std::panic::UnwindSafe for Cuda {}

/// Where a domain's own pools are.
#[derive(Clone)]
pub(crate) enum Memory {
    Device,
    Host,
    #[cfg(feature = "mapped")]
    Mapped(&'static crate::vulkan::Vulkan),
}

impl Memory {
    /// What suits a GPU with these features, or why nothing does.
    fn choose(features: Features) -> Result<Self, &'static str> {
        let Features { shares_memory, maps_host, registers_read_only, integrated } = features;
        // Without read-only registration, a sealed publisher's messages cannot be used in place.
        match (integrated && maps_host && (registers_read_only || !shares_memory), shares_memory) {
            (true, _) => Ok(Self::Host),
            (false, true) => Ok(Self::Device),
            (false, false) if maps_host => {
                Err("it cannot share memory by descriptor; use `Pinned`")
            }
            (false, false) => Err("it cannot share memory by descriptor; use the host domain"),
        }
    }
}

impl Cuda {
    /// The domain of the caller's own stream and context.
    ///
    /// # Errors
    ///
    /// If the GPU cannot share memory by descriptor, or the stream is the per-thread one.
    pub fn new(stream: Arc<CudaStream>) -> Result<Self> {
        Self::probe(stream, |gpu| {
            Memory::choose(gpu.features).map_err(|reason| Error::device(gpu.id, reason))
        })
    }

    pub(crate) fn probe(
        stream: Arc<CudaStream>,
        choose: impl FnOnce(&Arc<Gpu>) -> Result<Memory>,
    ) -> Result<Self> {
        let gpu = Arc::new(Gpu::probe(stream.context().clone())?);
        gpu.check_stream(&stream)?;
        Ok(Self { memory: choose(&gpu)?, gpu, owner: stream.clone(), stream })
    }

    /// The domain of a new stream, in the primary context of the GPU with this ordinal.
    ///
    /// # Errors
    ///
    /// If there is no driver, where cudarc itself would panic, or no such GPU.
    pub fn open(ordinal: usize) -> Result<Self> {
        Self::new(driver::new_stream(ordinal)?)
    }

    /// The domain of a `CUstream` or `cudaStream_t` that other code has made, in the primary context
    /// of the GPU with this ordinal. Null is the legacy default stream.
    ///
    /// `owner` is dropped, on any thread, when Hazcat no longer needs the stream. That can be after
    /// the domain and its endpoints have been. For a stream that is never destroyed, give `()`.
    ///
    /// # Errors
    ///
    /// If the stream is of another context, and as for [`open`](Self::open).
    ///
    /// # Safety
    ///
    /// The stream lives as long as `owner`, and as any clone that the caller makes of
    /// [`stream`](Self::stream) or gives to another domain or its loans.
    pub unsafe fn from_raw_stream(
        ordinal: usize,
        stream: *mut c_void,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        // SAFETY: the domain and its fences keep the owner.
        Ok(Self::new(unsafe { raw::borrow_stream(ordinal, stream as usize) }?)?.owned_by(owner))
    }

    pub(crate) fn owned_by(self, owner: impl Any + Send + Sync) -> Self {
        Self { owner: Arc::new((self.owner, owner)), ..self }
    }

    /// Keeps messages in device memory even on an integrated GPU, which then copies those of the host.
    ///
    /// A Jetson's GPU does not cache the host's memory, so a kernel that reads its input more than
    /// once can be faster so. On any other GPU it changes nothing.
    ///
    /// # Errors
    ///
    /// If the GPU cannot share memory by descriptor.
    pub fn with_device_memory(self) -> Result<Self> {
        let memory = Memory::choose(Features { integrated: false, ..self.features() });
        Ok(Self { memory: memory.map_err(|reason| Error::device(self.gpu.id, reason))?, ..self })
    }

    /// The stream that this domain's loans belong to.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// The optional features of its GPU and driver.
    pub fn features(&self) -> Features {
        self.gpu.features
    }

    /// Has a body's fences cover all that is queued on `stream`, which is of the GPU's context.
    pub(crate) fn record(&self, body: &Body, stream: &Arc<CudaStream>) {
        let owner = if *stream == self.stream { self.owner.clone() } else { stream.clone() };
        // SAFETY: that is the stream's owner, and callers have checked which stream it is.
        unsafe { raw::record(self, body, stream.cu_stream() as usize, owner) }
    }

    /// Orders `stream` after the domain's and, if it `writes`, after the body's other users.
    fn order(&self, body: &Body, stream: &CudaStream, writes: bool) -> driver::Result<()> {
        if *stream != *self.stream {
            fence::follow(&self.gpu, stream, &self.stream)?;
        }
        if writes { body.each_stream(|other: &Use| other.precede(stream)) } else { Ok(()) }
    }
}

// SAFETY: the identity is the host's or has the GPU's UUID, and the driver keeps the GPU's segments
// while any process maps them. Host memory is used in place only where it is registered for that.
// Fences are events: one that has passed has its writes in the
// GPU's memory, and one that fails belongs to a context that runs nothing more. A copy that fails once
// it is queued ends its context likewise.
unsafe impl Domain for Cuda {
    fn id(&self) -> DomainId {
        match self.memory {
            Memory::Device => self.gpu.id,
            Memory::Host => DomainId::HOST,
            #[cfg(feature = "mapped")]
            Memory::Mapped(_) => self.gpu.mapped_id(),
        }
    }

    fn reach(&self) -> Vec<(DomainId, Access)> {
        // The CPU reads the loans of `Pinned`, so they must be in host memory.
        if matches!(self.memory, Memory::Host) {
            return Vec::new();
        }
        let Gpu { id, features, .. } = *self.gpu;
        let others = features.shares_memory.then_some(id).into_iter().chain([self.gpu.mapped_id()]);
        others.filter(|other| *other != self.id()).map(|other| (other, Access::InPlace)).collect()
    }

    fn granularity(&self) -> usize {
        match self.memory {
            Memory::Device => self.gpu.granularity,
            Memory::Host => rustix::param::page_size(),
            // The part of a GPU's memory that the CPU can reach may be small.
            #[cfg(feature = "mapped")]
            Memory::Mapped(_) => 64 << 10,
        }
    }

    fn reserve(&self, pool: PoolSpec) -> Result<Box<dyn Reservation>> {
        let gpu = self.gpu.clone();
        Ok(match &self.memory {
            _ if pool.memory == gpu.id => Box::new(memory::Pool::new(gpu, pool)),
            #[cfg(feature = "mapped")]
            Memory::Mapped(vulkan) => Box::new(crate::mapped::Pool::new(gpu, vulkan, pool)),
            _ => Box::new(external::Pool(gpu)),
        })
    }

    unsafe fn register(&self, pages: HostPages<'_>) -> Result<Box<dyn Segment>> {
        // SAFETY: the caller keeps the memory mapped until the segment is dropped.
        Ok(Box::new(unsafe {
            match self.memory {
                Memory::Host => Registered::in_place(&self.gpu, pages)?,
                _ => Registered::for_copies(&self.gpu, pages),
            }
        }))
    }

    unsafe fn copy(&self, transfer: Transfer) -> Result<Box<dyn Fence>> {
        let Transfer { direction, from, to, len, .. } = transfer;
        let copies =
            if direction == Direction::Download { &self.gpu.downloads } else { &self.gpu.uploads };
        let stream = copies.handle();
        // SAFETY: the caller keeps both ranges mapped, and to this copy, until the fence.
        self.gpu.call("copy a message", || unsafe {
            match direction {
                Direction::Upload => sys::cuMemcpyHtoDAsync_v2(to, from as _, len, stream),
                Direction::Download => sys::cuMemcpyDtoHAsync_v2(to as _, from, len, stream),
                Direction::Direct => sys::cuMemcpyDtoDAsync_v2(to, from, len, stream),
                _ => sys::CUresult::CUDA_ERROR_NOT_SUPPORTED,
            }
        })?;
        let fence = fence::behind_copy(&self.gpu, copies);
        if direction == Direction::Upload && len >= SUMMON_FROM {
            self.gpu.summon();
        }
        Ok(fence)
    }

    fn order_downloads(&self) -> bool {
        !self.gpu.has_pageable_downloads.load(Relaxed)
            && fence::order_downloads(&self.gpu, &self.stream).is_ok()
    }

    fn order_after_copies(&self) -> bool {
        fence::follow_uploads(&self.gpu, &self.stream).is_ok()
    }

    fn uploads_from_any_memory(&self) -> bool {
        true
    }

    fn shares_segments(&self) -> bool {
        matches!(self.memory, Memory::Device)
    }

    fn fence(&self) -> Box<dyn Fence> {
        fence::behind(&self.gpu, self.stream.cu_stream(), self.owner.clone())
    }
}

// SAFETY: addresses are device pointers of the stream's context, `fence` follows the stream, and
// every other stream is recorded in the body or else waited for.
unsafe impl CudaDomain for Cuda {
    fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    fn enter<'a>(&self, body: &'a Body, stream: &'a CudaStream, writes: bool) -> SyncOnDrop<'a> {
        let context = stream.context();
        if self.order(body, stream, writes).is_err() {
            // There is no way to report from here, so get the order by waiting. If the context is
            // dead, the caller's next call says so.
            // SAFETY: it takes no arguments, and the context is current.
            let _ = self.gpu.within(|| unsafe { sys::cuCtxSynchronize() }.result());
        }
        if *stream == *self.stream {
            return SyncOnDrop::Record(None);
        }
        // The stream is only borrowed, so it may be gone before the loan is. The guard marks the end
        // of the use with an event instead; but it does so only while cudarc tracks events.
        let mark =
            || body.record(|known: &Use| known.marks(stream), || Use::mark(&self.gpu, stream));
        match context.is_managing_stream_synchronization().then(mark) {
            Some(Ok(Use::Marked { event, .. })) => SyncOnDrop::Record(Some((event, stream))),
            _ => SyncOnDrop::Sync(Some(stream)),
        }
    }

    fn adopt(&self, body: &Body, stream: &Arc<CudaStream>, writes: bool) -> Result<()> {
        self.gpu.check_stream(stream)?;
        self.order(body, stream, writes)
            .map_err(|error| self.gpu.error("order two streams", error))?;
        if *stream != self.stream {
            self.record(body, stream);
        }
        Ok(())
    }

    unsafe fn adopt_raw(
        &self,
        body: &Body,
        (stream, owner): (usize, Owner),
        writes: bool,
    ) -> Result<()> {
        if raw::is_per_thread_stream(stream) {
            return Err(Error::device(self.gpu.id, driver::PER_THREAD_STREAM));
        }
        // SAFETY: `owner` keeps the stream alive, and `order` checks its context.
        unsafe {
            raw::order(self, body, stream, writes)?;
            if !raw::is_own(self, stream) {
                raw::record(self, body, stream, owner);
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Cuda")
            .field("id", &self.id())
            .field("stream", &self.stream.cu_stream())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use hazcat::Node;

    use super::*;

    const DISCRETE: Features = Features {
        shares_memory: true,
        maps_host: true,
        registers_read_only: true,
        integrated: false,
    };
    const INTEGRATED: Features = Features { integrated: true, ..DISCRETE };

    #[test]
    fn an_integrated_gpu_gets_the_hosts_memory_if_it_can_read_that_in_place() {
        let is_host = |features| Memory::choose(features).map(|it| matches!(it, Memory::Host));
        assert_eq!(is_host(DISCRETE), Ok(false));
        assert_eq!(is_host(INTEGRATED), Ok(true));
        assert_eq!(is_host(Features { shares_memory: false, ..INTEGRATED }), Ok(true));
        let old = Features { registers_read_only: false, ..INTEGRATED };
        assert_eq!(is_host(old), Ok(false));
        assert_eq!(is_host(Features { shares_memory: false, ..old }), Ok(true));
        let refusal = is_host(Features { shares_memory: false, ..DISCRETE }).unwrap_err();
        assert!(refusal.contains("use `Pinned`"));
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn gpu_taken_for_an_integrated_one_copies_nothing_unless_device_memory_is_chosen() {
        let stream = driver::new_stream(0).unwrap();
        let gpu = Cuda::probe(stream.clone(), |_| Ok(Memory::choose(INTEGRATED).unwrap())).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let node = Node::builder("node").directory(&directory).build().unwrap();
        let mut camera = node.publisher::<[u8]>("/raw").build().unwrap();
        let mut input = node.subscriber::<[u8]>("/raw").domain(&gpu).build().unwrap();
        let mut output = node.publisher::<[u8]>("/out").domain(&gpu).build().unwrap();
        let mut sink = node.subscriber::<[u8]>("/out").build().unwrap();
        let (mut raw, mut result) =
            (camera.loan_slice(99).unwrap(), output.loan_slice(99).unwrap());
        raw.fill(7);
        camera.publish(raw).unwrap();
        stream.memcpy_dtod(&input.recv().unwrap(), &mut result).unwrap();
        output.publish(result).unwrap();
        assert_eq!(*sink.recv().unwrap(), [7; 99]);
        assert_eq!([input.status(), output.status()].map(|it| it.copies.total()), [0, 0]);

        let gpu = gpu.with_device_memory().unwrap();
        let mut input = node.subscriber::<[u8]>("/raw").domain(&gpu).build().unwrap();
        camera.send(&[8; 99]).unwrap();
        assert_eq!(stream.clone_dtoh(&input.recv().unwrap()).unwrap(), [8; 99]);
        assert_eq!((gpu.id().is_host(), input.status().copies.total()), (false, 1));
    }
}
