//! One context of the driver: what its GPU can do, and how calls are made in it.
//!
//! Calls go to `sys` directly. cudarc's safe layer would change the calling thread's context, and
//! would hand us errors that it had put by for the user.

use std::{
    mem::{self, MaybeUninit},
    ptr,
    sync::{Arc, Mutex, OnceLock, PoisonError, Weak, atomic::AtomicBool},
};

use cudarc::driver::{
    CudaContext, CudaStream, DriverError,
    sys::{self, CUresult},
};
use hazcat_core::{DomainId, Error};

use crate::Features;

pub(crate) type Result<T> = std::result::Result<T, DriverError>;

/// The value of `CU_STREAM_LEGACY`, which is also what a null stream means.
pub(crate) const LEGACY: usize = 1;
/// The value of `CU_STREAM_PER_THREAD`.
pub(crate) const PER_THREAD: usize = 2;

pub(crate) const PER_THREAD_STREAM: &str =
    "the per-thread stream differs between threads; use one from `new_stream` or `cuStreamCreate`";
pub(crate) const OTHER_CONTEXT: &str =
    "the stream is of another context than the loan; use one of the same";

const SCRATCH: usize = 256;

pub(crate) struct Gpu {
    pub(crate) id: DomainId,
    /// What suits both the host's pages and the device's.
    pub(crate) granularity: usize,
    pub(crate) features: Features,
    /// One each way, since the GPU can copy in both directions at once.
    pub(crate) uploads: CopyStream,
    pub(crate) downloads: CopyStream,
    /// Set once host memory to download to could not be registered. Such a download blocks its
    /// caller, so it must not be made to wait for a kernel. Relaxed: it says nothing of memory.
    pub(crate) has_pageable_downloads: AtomicBool,
    /// For `summon`: a stream, and the context's `scratch`.
    idle: CopyStream,
    scratch: OnceLock<Result<u64>>,
    /// Events that are not in use, as addresses.
    pub(crate) events: Mutex<Vec<usize>>,
    context: Arc<CudaContext>,
}

/// A new stream in the primary context of the GPU with this ordinal.
pub(crate) fn new_stream(ordinal: usize) -> hazcat_core::Result<Arc<CudaStream>> {
    primary_context(ordinal)?.new_stream().map_err(|error| cannot_open(ordinal, error))
}

pub(crate) fn primary_context(ordinal: usize) -> hazcat_core::Result<Arc<CudaContext>> {
    if library().is_null() {
        let reason = "libcuda.so.1 was not found; install NVIDIA's driver";
        return Err(Error::device(format!("GPU {ordinal}"), reason));
    }
    CudaContext::new(ordinal).map_err(|error| cannot_open(ordinal, error))
}

fn cannot_open(ordinal: usize, error: DriverError) -> Error {
    let reason = format!("{}; check `nvidia-smi` and CUDA_VISIBLE_DEVICES", explain(error));
    Error::device(format!("GPU {ordinal}"), reason)
}

/// The driver's library, or null if it is not installed.
fn library() -> *mut libc::c_void {
    // SAFETY: the name ends in NUL. This is the library that cudarc loads, and it is never unloaded.
    unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY) }
}

type RecordContext = unsafe extern "C" fn(sys::CUcontext, sys::CUevent) -> CUresult;

/// `cuCtxRecordEvent`, which drivers have from CUDA 12.5 on, and older bindings lack.
fn record_context() -> Option<RecordContext> {
    static FOUND: OnceLock<Option<RecordContext>> = OnceLock::new();
    // SAFETY: the library is loaded, since a GPU is open. The symbol is null or such a function.
    *FOUND.get_or_init(|| unsafe {
        let symbol = libc::dlsym(library(), c"cuCtxRecordEvent".as_ptr());
        mem::transmute::<*mut libc::c_void, Option<RecordContext>>(symbol)
    })
}

/// The driver's own words for an error, which may be newer than the bindings.
pub fn explain(error: DriverError) -> String {
    let [text, name] = [error.error_string(), error.error_name()]
        .map(|words| words.unwrap_or_default().to_string_lossy());
    format!("{text} ({name})")
}

/// Runs `work` with `context` current, and leaves the thread's own as it was.
///
/// It also relaxes the thread's capture mode meanwhile. Otherwise our calls would be refused while
/// any thread captures a graph, and would spoil that capture.
pub(crate) fn within<T>(context: &CudaContext, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the context is alive while it is borrowed, and `mode` is a local.
    let relaxed = unsafe {
        sys::cuCtxPushCurrent_v2(context.cu_ctx()).result()?;
        sys::cuThreadExchangeStreamCaptureMode(&mut mode).result().is_ok()
    };
    let outcome = work();
    // SAFETY: these undo the two calls above, and write only to locals.
    unsafe {
        if relaxed {
            sys::cuThreadExchangeStreamCaptureMode(&mut mode);
        }
        sys::cuCtxPopCurrent_v2(&mut ptr::null_mut());
    }
    outcome
}

/// Calls a function that writes one result through a pointer.
///
/// # Safety
///
/// `call` initialises its argument whenever it succeeds.
pub(crate) unsafe fn fetch<T>(call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    call(value.as_mut_ptr()).result()?;
    // SAFETY: the call succeeded.
    Ok(unsafe { value.assume_init() })
}

/// The address of `SCRATCH` bytes in `context`, which is current. They go only with the context,
/// since freeing them would wait for its kernels, so all its domains share them.
fn scratch(context: &Arc<CudaContext>) -> Result<u64> {
    /// A context may have many owners. Its handle names it only for as long as one of them lives.
    static KNOWN: Mutex<Vec<(Weak<CudaContext>, usize, u64)>> = Mutex::new(Vec::new());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    known.retain(|(owner, ..)| owner.strong_count() > 0);
    let (owner, handle) = (Arc::downgrade(context), context.cu_ctx() as usize);
    let address = match known.iter().find(|(_, it, _)| *it == handle) {
        Some(&(.., address)) => address,
        // SAFETY: the call writes the address.
        None => unsafe { fetch(|address| sys::cuMemAlloc_v2(address, SCRATCH)) }?,
    };
    if !known.iter().any(|(it, ..)| it.ptr_eq(&owner)) {
        known.push((owner, handle, address));
    }
    Ok(address)
}

impl Gpu {
    pub(crate) fn probe(context: Arc<CudaContext>) -> hazcat_core::Result<Self> {
        let device = context.cu_device();
        let refuse = |reason| Error::device(format!("GPU {}", context.ordinal()), reason);
        let features = Features::of(device).map_err(refuse)?;
        let open = || {
            let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
            let kind = allocation(device);
            // SAFETY: the device is valid, `kind` outlives the call, and each call writes its value.
            let (uuid, unit) = unsafe {
                let uuid = fetch(|uuid| sys::cuDeviceGetUuid_v2(uuid, device))?;
                let unit = || fetch(|unit| sys::cuMemGetAllocationGranularity(unit, &kind, least));
                (uuid, if features.shares_memory { unit()? } else { 1 })
            };
            Ok(Self {
                id: DomainId::new("cuda", uuid.bytes.map(|byte| byte.to_ne_bytes()[0])),
                granularity: granularity(rustix::param::page_size(), unit),
                features,
                uploads: CopyStream::new(&context)?,
                downloads: CopyStream::new(&context)?,
                idle: CopyStream::new(&context)?,
                scratch: OnceLock::new(),
                has_pageable_downloads: AtomicBool::new(false),
                events: Mutex::default(),
                context: context.clone(),
            })
        };
        within(&context, open).map_err(|error| refuse(explain(error)))
    }

    /// Refuses a stream behind which no fence could be recorded later, from another thread.
    pub(crate) fn check_stream(&self, stream: &CudaStream) -> hazcat_core::Result<()> {
        let reason = if stream.cu_stream() as usize == PER_THREAD {
            PER_THREAD_STREAM
        } else if !self.has_context(stream.context().cu_ctx()) {
            OTHER_CONTEXT
        } else {
            return Ok(());
        };
        Err(Error::device(self.id, reason))
    }

    pub(crate) fn has_context(&self, context: sys::CUcontext) -> bool {
        context == self.context.cu_ctx()
    }

    pub(crate) fn within<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        within(&self.context, work)
    }

    pub(crate) fn call(
        &self,
        action: &str,
        call: impl FnOnce() -> CUresult,
    ) -> hazcat_core::Result<()> {
        self.within(|| call().result()).map_err(|error| self.error(action, error))
    }

    pub(crate) fn error(&self, action: &str, error: DriverError) -> Error {
        let cure = match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                "; free some of the GPU's memory, or hold fewer loans"
            }
            CUresult::CUDA_ERROR_OPERATING_SYSTEM => {
                "; check the limit of open files (`ulimit -n`)"
            }
            CUresult::CUDA_ERROR_ILLEGAL_ADDRESS | CUresult::CUDA_ERROR_LAUNCH_FAILED => {
                "; a kernel has faulted, as one does that writes to a received message, \
                 and this process must restart to use the GPU again"
            }
            _ => "",
        };
        Error::device(self.id, format!("cannot {action}: {}{cure}", explain(error)))
    }

    /// Has the GPU switch to this context now, by a kernel that does nothing of use.
    ///
    /// A switch between processes takes over 100 µs. A subscriber's kernel starts only when its upload
    /// is done, so without this the switch would follow the upload instead of overlapping it.
    pub(crate) fn summon(&self) {
        let _ = self.within(|| {
            let scratch = (*self.scratch.get_or_init(|| scratch(&self.context)))?;
            // SAFETY: the bytes are ours, and last as long as the context.
            unsafe { sys::cuMemsetD8Async(scratch, 0, SCRATCH, self.idle.handle()) }.result()
        });
    }

    /// Records an event behind the work on every stream. The context is current.
    ///
    /// # Safety
    ///
    /// The event is alive, and of this context.
    pub(crate) unsafe fn record_all(&self, event: sys::CUevent) -> Result<()> {
        let record = record_context().ok_or(DriverError(CUresult::CUDA_ERROR_NOT_SUPPORTED))?;
        // SAFETY: the caller vouches for the event, and we keep the context.
        unsafe { record(self.context.cu_ctx(), event) }.result()
    }

    /// Whether the context can still run anything. After a fault every call in it fails.
    pub(crate) fn is_alive(&self) -> bool {
        // SAFETY: the stream is ours. Nothing else can make a query of it fail.
        let query = self.within(|| unsafe { sys::cuStreamQuery(self.uploads.handle()) }.result());
        matches!(query, Ok(()) | Err(DriverError(CUresult::CUDA_ERROR_NOT_READY)))
    }

    /// The identity of the part of its memory that the CPU can map.
    pub(crate) fn mapped_id(&self) -> DomainId {
        DomainId::new("cuda-mapped", self.id.uuid())
    }

    /// Zeroes memory, and waits for that. The context is current.
    ///
    /// # Safety
    ///
    /// The range is mapped for writing, and nothing else uses it.
    pub(crate) unsafe fn clear(&self, address: u64, len: usize) -> Result<()> {
        // SAFETY: the caller vouches for the range, and the stream is ours.
        unsafe {
            sys::cuMemsetD8Async(address, 0, len, self.uploads.handle()).result()?;
            sys::cuStreamSynchronize(self.uploads.handle()).result()
        }
    }

    pub(crate) fn device(&self) -> sys::CUdevice {
        self.context.cu_device()
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        for event in self.events.get_mut().map(mem::take).unwrap_or_default() {
            // SAFETY: the event is ours, and no fence has it.
            let _ = self.within(|| unsafe { sys::cuEventDestroy_v2(event as _) }.result());
        }
    }
}

/// Where memory on `device` lies.
pub(crate) fn location(device: sys::CUdevice) -> sys::CUmemLocation {
    // SAFETY: in every version of the bindings this is a type and then an `int`, though from 13.2
    // the second is in a union. 1 is `CU_MEM_LOCATION_TYPE_DEVICE`.
    unsafe { mem::transmute::<[i32; 2], sys::CUmemLocation>([1, device]) }
}

/// Memory on `device` that can be exported as a descriptor.
pub(crate) fn allocation(device: sys::CUdevice) -> sys::CUmemAllocationProp {
    sys::CUmemAllocationProp {
        type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes:
            sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        location: location(device),
        win32HandleMetaData: ptr::null_mut(),
        // SAFETY: these are integers, and zero asks for nothing.
        allocFlags: unsafe { mem::zeroed() },
    }
}

/// A stream of our own. cudarc's would switch on its tracking of events for all the user's buffers.
pub(crate) struct CopyStream {
    handle: usize,
    context: Arc<CudaContext>,
}

impl CopyStream {
    /// `context` is current.
    fn new(context: &Arc<CudaContext>) -> Result<Self> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the call writes the stream.
        let stream = unsafe { fetch(|stream| sys::cuStreamCreate(stream, flags)) }?;
        Ok(Self { handle: stream as usize, context: context.clone() })
    }

    pub(crate) fn handle(&self) -> sys::CUstream {
        self.handle as _
    }
}

impl Drop for CopyStream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours, and is not used again. Work still on it runs to its end.
        let _ =
            within(&self.context, || unsafe { sys::cuStreamDestroy_v2(self.handle()) }.result());
    }
}

/// The least size that is whole both in the host's pages and in the device's.
pub(crate) fn granularity(page: usize, device: usize) -> usize {
    let (page, device) = (page.max(1), device.max(1));
    let (mut divisor, mut rest) = (page, device);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    page / divisor * device
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn gpu_domains_that_come_and_go_share_their_contexts_scratch() {
        let streams = [(); 2].map(|()| new_stream(0).unwrap());
        let [first, again, other] = [0, 0, 1].map(|at| {
            let gpu = Gpu::probe(streams[at].context().clone()).unwrap();
            gpu.summon();
            gpu.scratch.get().unwrap().unwrap()
        });
        assert_eq!([again, other], [first; 2]);
    }
}
