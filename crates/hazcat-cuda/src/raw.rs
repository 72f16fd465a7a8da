//! Streams and pointers as raw handles, for Hazcat's bindings. It may change with any release.
//!
//! Each `body` is that of a loan in the domain that is given with it. No call changes the calling
//! thread's context.

use std::{any::Any, convert::Infallible, sync::Arc, thread};

use cudarc::driver::{CudaStream, sys};
use hazcat_core::{Domain, Error, Result, domain::Body};

pub use crate::driver::explain;
use crate::{
    Cuda, driver,
    fence::{self, Use},
};

/// The domain of the legacy default stream, in the primary context of the GPU with this ordinal.
///
/// # Errors
///
/// As for [`Cuda::open`].
pub fn open_default_stream(ordinal: usize) -> Result<Cuda> {
    // SAFETY: the default stream lasts as long as its context.
    Cuda::new(unsafe { borrow_stream(ordinal, 0) }?)
}

/// A stream of the primary context of the GPU with this ordinal, which is left to its owner to destroy.
///
/// # Safety
///
/// `stream` is a `CUstream` that lives for as long as the result is used.
pub(crate) unsafe fn borrow_stream(ordinal: usize, stream: usize) -> Result<Arc<CudaStream>> {
    let failure =
        |reason: &dyn ToString| Error::device(format!("GPU {ordinal}"), reason.to_string());
    // cudarc makes the context current, which would switch the caller's device in PyTorch.
    let opener = thread::Builder::new().spawn(move || driver::primary_context(ordinal));
    let context = (opener.map_err(|error| failure(&error))?.join())
        .unwrap_or_else(|_| Err(failure(&"its driver is too old for this build; update it")))?;
    // SAFETY: the stream is alive.
    match unsafe { driver::within(&context, || context_of(stream)) } {
        Ok(its) if its != context.cu_ctx() => {
            Err(failure(&"the stream is not of its primary context; check the ordinal"))
        }
        // SAFETY: the stream is of this context, and the caller keeps it alive.
        Ok(_) => Ok(unsafe { context.wrap_borrowed_stream(stream as _) }),
        Err(error) => Err(failure(&explain(error))),
    }
}

/// # Safety
///
/// `stream` is a `CUstream` that lives through the call.
unsafe fn context_of(stream: usize) -> driver::Result<sys::CUcontext> {
    // SAFETY: the stream is alive, and the call writes its context.
    unsafe { driver::fetch(|context| sys::cuStreamGetCtx(stream as _, context)) }
}

/// The GPU of a domain whose loans are in a GPU's memory.
pub fn cuda_of(domain: &dyn Domain) -> Option<&Cuda> {
    let domain: &dyn Any = domain;
    #[cfg(feature = "mapped")]
    if let Some(crate::Mapped(cuda)) = domain.downcast_ref() {
        return Some(cuda);
    }
    domain.downcast_ref()
}

/// Whether a handle names the domain's own stream.
pub(crate) fn is_own(domain: &Cuda, stream: usize) -> bool {
    let own = domain.stream().cu_stream() as usize;
    stream == own || is_default_stream(stream) && is_default_stream(own)
}

/// Whether a handle names the legacy default stream.
pub fn is_default_stream(stream: usize) -> bool {
    stream <= driver::LEGACY
}

/// Whether a handle names a different stream in each thread, so that [`record`] cannot take it.
pub fn is_per_thread_stream(stream: usize) -> bool {
    stream == driver::PER_THREAD
}

/// Makes later work on `stream` wait for the domain's and, if it `writes`, for the body's other users.
///
/// # Errors
///
/// If the stream is of another context or is being captured into a graph, or the driver fails.
///
/// # Safety
///
/// `stream` is a `CUstream` that lives through the call.
pub unsafe fn order(domain: &Cuda, body: &Body, stream: usize, writes: bool) -> Result<()> {
    let (gpu, own) = (&domain.gpu, domain.stream().cu_stream() as usize);
    let is_own = is_own(domain, stream);
    if !is_own && fence::is_capturing(gpu, stream as _) {
        let reason = "a graph would go on using this message's memory after it is reused; \
                      copy the message into the graph's own input, outside the capture";
        return Err(Error::device(domain.id(), reason));
    }
    // SAFETY: the stream is alive.
    let context = || unsafe { context_of(stream) };
    if !is_own && gpu.within(context).is_ok_and(|context| !gpu.has_context(context)) {
        return Err(Error::device(domain.id(), driver::OTHER_CONTEXT));
    }
    let follow = || {
        if !is_own {
            fence::follow_raw(gpu, stream as _, own as _)?;
        }
        match writes {
            true => body.each_stream(|other: &Use| other.precede_raw(stream as _)),
            false => Ok(()),
        }
    };
    follow().map_err(|error| gpu.error("order two streams", error))
}

/// Has the body's fences cover all that is queued on `stream`.
///
/// # Safety
///
/// `stream` is a `CUstream` of the domain's context, not the per-thread one, and lives as long as
/// `owner` does.
pub unsafe fn record(domain: &Cuda, body: &Body, stream: usize, owner: Arc<dyn Any + Send + Sync>) {
    let adopted = || Ok(Use::Adopted { gpu: domain.gpu.clone(), stream, owner });
    let Ok::<_, Infallible>(_) = body.record(|known: &Use| known.has_adopted(stream), adopted);
}

/// Has the body's fences cover every stream of the context. Such a fence spoils any capture of a
/// graph that is under way when it is made.
pub fn record_all(domain: &Cuda, body: &Body) {
    let is_all = |known: &Use| matches!(known, Use::All { .. });
    let Ok::<_, Infallible>(_) = body.record(is_all, || Ok(Use::All { gpu: domain.gpu.clone() }));
}

/// Copies behind the work on the domain's stream, and waits for that.
///
/// # Errors
///
/// If the driver fails.
///
/// # Safety
///
/// Each address, of the host or of a GPU, has `len` bytes through the call. `to` is writable.
pub unsafe fn copy(domain: &Cuda, to: u64, from: u64, len: usize) -> Result<()> {
    let stream = domain.stream().cu_stream();
    // SAFETY: the caller vouches for the ranges until the wait has ended. The domain keeps its stream.
    let copy = || unsafe {
        sys::cuMemcpyAsync(to, from, len, stream).result()?;
        sys::cuStreamSynchronize(stream).result()
    };
    domain.gpu.within(copy).map_err(|error| domain.gpu.error("copy a message", error))
}
