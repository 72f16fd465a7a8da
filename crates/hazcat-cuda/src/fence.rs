//! Fences, and the other streams that a loan may be used on. No event ever leaves the process.

use std::{
    any::Any,
    sync::{Arc, PoisonError},
};

use cudarc::driver::{
    CudaEvent, CudaStream, DriverError,
    sys::{self, CUresult},
};
use hazcat_core::domain::{Fence, Stream};

use crate::driver::{self, CopyStream, Gpu, Result, fetch};

/// What keeps a stream alive.
pub(crate) type Owner = Arc<dyn Any + Send + Sync>;

/// An event from the GPU's stock, to which it returns.
struct Event {
    gpu: Arc<Gpu>,
    handle: usize,
}

impl Event {
    /// An event behind all that is queued on `stream`, which is alive and of the GPU's context.
    fn record(gpu: &Arc<Gpu>, stream: sys::CUstream) -> Result<Self> {
        Self::record_by(gpu, |event| {
            check_not_capturing(stream)?;
            // SAFETY: the event and the stream are alive, and of the current context.
            unsafe { sys::cuEventRecord(event, stream) }.result()
        })
    }

    /// An event behind all that is queued in the GPU's context.
    fn record_all(gpu: &Arc<Gpu>) -> Result<Self> {
        // SAFETY: `record_by` gives a living event of that context.
        Self::record_by(gpu, |event| unsafe { gpu.record_all(event) })
    }

    /// An event that `record` has recorded, with the GPU's context current.
    fn record_by(gpu: &Arc<Gpu>, record: impl FnOnce(sys::CUevent) -> Result<()>) -> Result<Self> {
        gpu.within(|| {
            let spare = gpu.events.lock().unwrap_or_else(PoisonError::into_inner).pop();
            let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
            // SAFETY: the call writes the event.
            let create = || unsafe { fetch(|event| sys::cuEventCreate(event, flags)) };
            let handle = spare.map_or_else(|| create().map(|event| event as usize), Ok)?;
            let event = Self { gpu: gpu.clone(), handle };
            record(handle as _).map(|()| event)
        })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // A stream that waits for it keeps to the recording of that time, so it can be used again.
        self.gpu.events.lock().unwrap_or_else(PoisonError::into_inner).push(self.handle);
    }
}

/// A query of a stream that is being captured, or an event on it, would spoil the capture.
/// The stream is alive, and its context current.
fn check_not_capturing(stream: sys::CUstream) -> Result<()> {
    // SAFETY: the stream is alive, and the call writes the status.
    match unsafe { fetch(|status| sys::cuStreamIsCapturing(stream, status)) }? {
        sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE => Ok(()),
        _ => Err(DriverError(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)),
    }
}

/// The stream is alive.
pub(crate) fn is_capturing(gpu: &Gpu, stream: sys::CUstream) -> bool {
    let unsupported = DriverError(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    gpu.within(|| check_not_capturing(stream)) == Err(unsupported)
}

/// Whether an event, which is alive, has passed.
fn query(gpu: &Gpu, event: sys::CUevent) -> Result<bool> {
    // SAFETY: the caller keeps the event alive.
    match gpu.within(|| unsafe { sys::cuEventQuery(event) }.result()) {
        Err(DriverError(CUresult::CUDA_ERROR_NOT_READY)) => Ok(false),
        other => other.map(|()| true),
    }
}

/// A fence may fail only once the work has stopped, which is so only if the context is dead.
fn judge(gpu: &Gpu, passed: Result<bool>) -> hazcat_core::Result<bool> {
    match passed {
        Err(_) if gpu.is_alive() => Ok(false),
        other => other.map_err(|error| gpu.error("finish the GPU's work", error)),
    }
}

/// An event behind a stream's work. If none can be recorded yet, as while the stream is being
/// captured into a graph, a later one does as well.
struct Behind {
    gpu: Arc<Gpu>,
    stream: usize,
    /// Keeps the stream alive, unless it is the GPU's own.
    _owner: Option<Owner>,
    event: Option<Event>,
}

impl Fence for Behind {
    fn poll(&mut self) -> hazcat_core::Result<bool> {
        let event =
            self.event.take().map_or_else(|| Event::record(&self.gpu, self.stream as _), Ok);
        let passed = event.and_then(|event| query(&self.gpu, self.event.insert(event).handle as _));
        judge(&self.gpu, passed)
    }
}

impl Behind {
    fn boxed(gpu: &Arc<Gpu>, stream: sys::CUstream, owner: Option<Owner>) -> Box<Self> {
        let event = Event::record(gpu, stream).ok();
        Box::new(Self { gpu: gpu.clone(), stream: stream as usize, _owner: owner, event })
    }
}

/// The fence of a stream that had nothing left to do.
struct Passed;

impl Fence for Passed {
    fn poll(&mut self) -> hazcat_core::Result<bool> {
        Ok(true)
    }
}

/// A fence behind the copy that was just queued on one of the GPU's own streams.
pub(crate) fn behind_copy(gpu: &Arc<Gpu>, stream: &CopyStream) -> Box<dyn Fence> {
    Behind::boxed(gpu, stream.handle(), None)
}

/// A fence behind all that is queued on a user's stream.
pub(crate) fn behind(gpu: &Arc<Gpu>, handle: sys::CUstream, owner: Owner) -> Box<dyn Fence> {
    // An event is work too: on an idle stream it can cost the GPU a switch of contexts.
    // SAFETY: its owner keeps the stream alive.
    let query = || unsafe { sys::cuStreamQuery(handle) }.result();
    match gpu.within(|| check_not_capturing(handle).and_then(|()| query())) {
        Ok(()) => Box::new(Passed),
        Err(_) => Behind::boxed(gpu, handle, Some(owner)),
    }
}

/// An event behind the work on every stream. A driver that has none is waited for instead.
struct BehindAll {
    gpu: Arc<Gpu>,
    event: Option<Event>,
}

impl Fence for BehindAll {
    fn poll(&mut self) -> hazcat_core::Result<bool> {
        // SAFETY: it takes no arguments, and the context is current.
        let wait = || unsafe { sys::cuCtxSynchronize() }.result().map(|()| true);
        let passed = match &self.event {
            Some(event) => query(&self.gpu, event.handle as _),
            None => self.gpu.within(wait),
        };
        judge(&self.gpu, passed)
    }
}

/// An event that cudarc has recorded.
struct Marker(Arc<Gpu>, Arc<CudaEvent>);

impl Fence for Marker {
    fn poll(&mut self) -> hazcat_core::Result<bool> {
        judge(&self.0, query(&self.0, self.1.cu_event()))
    }
}

/// Makes later work on `stream` wait for all that is queued on `other`, of the GPU's context.
pub(crate) fn follow(gpu: &Arc<Gpu>, stream: &CudaStream, other: &CudaStream) -> Result<()> {
    let event = Event::record(gpu, other.cu_stream())?;
    wait(stream, event.handle as _)
}

/// Makes later downloads wait for all that is queued on `stream`, of the GPU's context.
pub(crate) fn order_downloads(gpu: &Arc<Gpu>, stream: &CudaStream) -> Result<()> {
    follow_raw(gpu, gpu.downloads.handle(), stream.cu_stream())
}

/// Makes later work on `stream`, of the GPU's context, wait for the uploads. A stream that takes part
/// in a capture can wait for nothing outside its graph, so that is an error.
pub(crate) fn follow_uploads(gpu: &Arc<Gpu>, stream: &CudaStream) -> Result<()> {
    gpu.within(|| check_not_capturing(stream.cu_stream()))?;
    follow_raw(gpu, stream.cu_stream(), gpu.uploads.handle())
}

/// Like `follow`, for two living streams of the GPU's context.
pub(crate) fn follow_raw(
    gpu: &Arc<Gpu>,
    stream: sys::CUstream,
    other: sys::CUstream,
) -> Result<()> {
    wait_raw(gpu, stream, Event::record(gpu, other)?.handle as _)
}

/// `stream` is of the GPU's context. It and `event` are alive.
fn wait_raw(gpu: &Gpu, stream: sys::CUstream, event: sys::CUevent) -> Result<()> {
    // SAFETY: the caller keeps both alive.
    gpu.within(|| unsafe { sys::cuStreamWaitEvent(stream, event, 0) }.result())
}

/// `event` is alive.
fn wait(stream: &CudaStream, event: sys::CUevent) -> Result<()> {
    // SAFETY: the stream is alive while borrowed. It may wait for an event of any context.
    let wait = || unsafe { sys::cuStreamWaitEvent(stream.cu_stream(), event, 0) }.result();
    driver::within(stream.context(), wait)
}

/// A use of a loan on a stream other than its domain's.
pub(crate) enum Use {
    /// Through cudarc, which records this event behind each such use.
    Marked { gpu: Arc<Gpu>, stream: usize, event: Arc<CudaEvent> },
    /// Through a raw pointer, so for all that is ever queued on the stream.
    Adopted { gpu: Arc<Gpu>, stream: usize, owner: Owner },
    /// By a library that does not say on which streams.
    All { gpu: Arc<Gpu> },
}

impl Use {
    pub(crate) fn mark(gpu: &Arc<Gpu>, stream: &CudaStream) -> Result<Self> {
        let event = Arc::new(stream.context().new_event(None)?);
        Ok(Self::Marked { gpu: gpu.clone(), stream: stream.cu_stream() as usize, event })
    }

    /// Whether recording its event again on `other` covers the earlier uses too. That is not so of
    /// the handles that mean a different stream in each context or thread.
    pub(crate) fn marks(&self, other: &CudaStream) -> bool {
        matches!(self, Self::Marked { stream, event, .. }
            if *stream == other.cu_stream() as usize
                && *stream != driver::PER_THREAD
                && event.context() == other.context())
    }

    pub(crate) fn has_adopted(&self, other: usize) -> bool {
        matches!(self, Self::Adopted { stream, .. } if *stream == other)
    }

    /// Makes later work on `next` wait for this use.
    pub(crate) fn precede(&self, next: &CudaStream) -> Result<()> {
        let is_next = |gpu: &Gpu| {
            self.has_adopted(next.cu_stream() as usize) && gpu.has_context(next.context().cu_ctx())
        };
        if is_next(self.gpu()) { Ok(()) } else { self.with_end(|event| wait(next, event)) }
    }

    /// Like `precede`, for a living stream of the GPU's context.
    pub(crate) fn precede_raw(&self, next: sys::CUstream) -> Result<()> {
        if self.has_adopted(next as usize) {
            return Ok(());
        }
        self.with_end(|event| wait_raw(self.gpu(), next, event))
    }

    fn gpu(&self) -> &Arc<Gpu> {
        let (Self::Marked { gpu, .. } | Self::Adopted { gpu, .. } | Self::All { gpu }) = self;
        gpu
    }

    /// Calls `work` with an event behind this use.
    fn with_end(&self, work: impl FnOnce(sys::CUevent) -> Result<()>) -> Result<()> {
        match self {
            Self::Marked { event, .. } => work(event.cu_event()),
            Self::Adopted { gpu, stream, .. } => {
                work(Event::record(gpu, *stream as _)?.handle as _)
            }
            Self::All { gpu } => work(Event::record_all(gpu)?.handle as _),
        }
    }
}

impl Stream for Use {
    fn fence(&self) -> Box<dyn Fence> {
        match self {
            Self::Marked { gpu, event, .. } => Box::new(Marker(gpu.clone(), event.clone())),
            Self::Adopted { gpu, stream, owner } => behind(gpu, *stream as _, owner.clone()),
            Self::All { gpu } => {
                Box::new(BehindAll { gpu: gpu.clone(), event: Event::record_all(gpu).ok() })
            }
        }
    }
}
