//! Fences, and the other streams that a loan may be used on. No event ever leaves the process.

use std::sync::{Arc, PoisonError};

use cudarc::driver::{
    CudaEvent, CudaStream, DriverError,
    sys::{self, CUresult},
};
use hazcat_core::domain::{Fence, Stream};

use crate::driver::{self, CopyStream, Gpu, Result, fetch};

/// An event from the GPU's stock, to which it returns.
struct Event {
    gpu: Arc<Gpu>,
    handle: usize,
}

impl Event {
    /// An event behind all that is queued on `stream`, which is alive and of the GPU's context.
    fn record(gpu: &Arc<Gpu>, stream: sys::CUstream) -> Result<Self> {
        gpu.within(|| {
            check_not_capturing(stream)?;
            let spare = gpu.events.lock().unwrap_or_else(PoisonError::into_inner).pop();
            let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
            // SAFETY: the call writes the event.
            let create = || unsafe { fetch(|event| sys::cuEventCreate(event, flags)) };
            let handle = spare.map_or_else(|| create().map(|event| event as usize), Ok)?;
            let event = Self { gpu: gpu.clone(), handle };
            // SAFETY: the event and the stream are alive, and of the current context.
            unsafe { sys::cuEventRecord(handle as _, stream) }.result().map(|()| event)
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
    _owner: Option<Arc<CudaStream>>,
    event: Option<Event>,
}

impl Fence for Behind {
    fn poll(&mut self) -> hazcat_core::Result<bool> {
        let passed = self
            .event
            .take()
            .map_or_else(|| Event::record(&self.gpu, self.stream as _), Ok)
            .and_then(|event| {
                query(&self.gpu, event.handle as _).inspect(|_| self.event = Some(event))
            });
        judge(&self.gpu, passed)
    }
}

impl Behind {
    fn boxed(gpu: &Arc<Gpu>, stream: sys::CUstream, owner: Option<Arc<CudaStream>>) -> Box<Self> {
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
pub(crate) fn behind(gpu: &Arc<Gpu>, stream: &Arc<CudaStream>) -> Box<dyn Fence> {
    let handle = stream.cu_stream();
    // An event is work too: on an idle stream it can cost the GPU a switch of contexts.
    // SAFETY: the stream is alive while it is borrowed.
    let query = || unsafe { sys::cuStreamQuery(handle) }.result();
    match gpu.within(|| check_not_capturing(handle).and_then(|()| query())) {
        Ok(()) => Box::new(Passed),
        Err(_) => Behind::boxed(gpu, handle, Some(stream.clone())),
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
    let event = Event::record(gpu, stream.cu_stream())?;
    gpu.within(|| {
        // SAFETY: the stream and the event are ours, and alive.
        unsafe { sys::cuStreamWaitEvent(gpu.downloads.handle(), event.handle as _, 0) }.result()
    })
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
    Adopted { gpu: Arc<Gpu>, stream: Arc<CudaStream> },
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

    pub(crate) fn has_adopted(&self, other: &Arc<CudaStream>) -> bool {
        matches!(self, Self::Adopted { stream, .. } if stream == other)
    }

    /// Makes later work on `next` wait for this use.
    pub(crate) fn precede(&self, next: &CudaStream) -> Result<()> {
        match self {
            Self::Marked { event, .. } => wait(next, event.cu_event()),
            Self::Adopted { stream, .. } if **stream == *next => Ok(()),
            Self::Adopted { gpu, stream } => follow(gpu, next, stream),
        }
    }
}

impl Stream for Use {
    fn fence(&self) -> Box<dyn Fence> {
        match self {
            Self::Marked { gpu, event, .. } => Box::new(Marker(gpu.clone(), event.clone())),
            Self::Adopted { gpu, stream } => behind(gpu, stream),
        }
    }
}
