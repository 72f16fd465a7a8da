//! NVIDIA GPUs as a Hazcat memory domain, on [cudarc].
//!
//! It builds without a CUDA toolkit, and needs only the driver to run.

mod driver;
mod fence;
mod memory;

use std::{
    fmt,
    ptr::NonNull,
    sync::{Arc, atomic::Ordering::Relaxed},
};

pub use cudarc;
use cudarc::driver::{CudaContext, CudaStream, SyncOnDrop, sys};
use hazcat_core::{
    CudaDomain, Domain, DomainId, Error, Result,
    domain::{Body, Direction, Fence, Reservation, Segment, Transfer},
};

use crate::{driver::Gpu, fence::Use};

/// Uploads of this many bytes last about as long as a switch of contexts.
const SUMMON_FROM: usize = 4 << 20;

/// One GPU's memory, with the stream on which its loans are used.
///
/// Publishing, or dropping a loan, never waits for the GPU: the message appears, or its memory is
/// reused, when the work queued before that call is done. Processes share memory if they have the
/// same GPU, whatever its ordinal is in each.
///
/// | To use a loan | Write |
/// |---|---|
/// | In a kernel, which **must** be launched on [`stream`](Self::stream) | `.arg(&loan)`, `.arg(&mut loan)` |
/// | In cudarc's copies and libraries, on any stream | the loan, as a `DevicePtr` |
/// | As a raw pointer, on any stream of the context | `loan.ptr_on(&stream)`, `ptr_mut_on` |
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
    gpu: Arc<Gpu>,
    stream: Arc<CudaStream>,
}

impl Cuda {
    /// The domain of the caller's own stream and context.
    ///
    /// # Errors
    ///
    /// If the GPU cannot share memory by descriptor, or the stream is the per-thread one.
    pub fn new(stream: Arc<CudaStream>) -> Result<Self> {
        let gpu = Arc::new(Gpu::probe(stream.context().clone())?);
        gpu.check_stream(&stream)?;
        Ok(Self { gpu, stream })
    }

    /// The domain of a new stream, in the primary context of the GPU with this ordinal.
    ///
    /// # Errors
    ///
    /// If there is no driver, where cudarc itself would panic, or no such GPU.
    pub fn open(ordinal: usize) -> Result<Self> {
        let refuse = |reason: String| Error::device(format!("GPU {ordinal}"), reason);
        if !driver::is_installed() {
            return Err(refuse("libcuda.so.1 was not found; install NVIDIA's driver".into()));
        }
        let stream = CudaContext::new(ordinal).and_then(|context| context.new_stream());
        Self::new(stream.map_err(|error| {
            refuse(format!(
                "{}; check `nvidia-smi` and CUDA_VISIBLE_DEVICES",
                driver::explain(error)
            ))
        })?)
    }

    /// The stream that this domain's loans belong to.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// Whether the driver can register host memory that is mapped read-only. If not, uploads still
    /// work, several times more slowly.
    pub fn has_fast_uploads(&self) -> bool {
        self.gpu.registers_read_only
    }

    /// Orders `stream` after the domain's and, if it `writes`, after the body's other users.
    fn order(&self, body: &Body, stream: &CudaStream, writes: bool) -> driver::Result<()> {
        if *stream != *self.stream {
            fence::follow(&self.gpu, stream, &self.stream)?;
        }
        if writes { body.each_stream(|other: &Use| other.precede(stream)) } else { Ok(()) }
    }
}

// SAFETY: the identity is the GPU's UUID, and its segments are VMM allocations, which the driver
// keeps while any process maps them. Fences are events: one that has passed has its writes in the
// GPU's memory, and one that fails belongs to a context that runs nothing more.
unsafe impl Domain for Cuda {
    fn id(&self) -> DomainId {
        self.gpu.id
    }

    fn granularity(&self) -> usize {
        self.gpu.granularity
    }

    fn reserve(&self, len: usize) -> Result<Box<dyn Reservation>> {
        Ok(Box::new(memory::Reserved::new(&self.gpu, len)?))
    }

    unsafe fn register(&self, memory: NonNull<[u8]>, writable: bool) -> Result<Box<dyn Segment>> {
        // SAFETY: the caller keeps the memory mapped until the segment is dropped.
        Ok(Box::new(unsafe { memory::Registered::new(&self.gpu, memory, writable) }))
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

    fn fence(&self) -> Box<dyn Fence> {
        fence::behind(&self.gpu, &self.stream)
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
            let adopted =
                || Ok::<_, Error>(Use::Adopted { gpu: self.gpu.clone(), stream: stream.clone() });
            body.record(|known: &Use| known.has_adopted(stream), adopted)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Cuda")
            .field("id", &self.gpu.id)
            .field("stream", &self.stream.cu_stream())
            .finish()
    }
}
