//! Memory domains.

use std::{
    ffi::{c_char, c_void},
    mem::MaybeUninit,
};

use hazcat::{
    AnyDomain, Host,
    any::DomainName,
    cuda::{Cuda, Mapped, Pinned, raw},
    sim::Sim,
};

use crate::{
    arguments::{given, make, text},
    status::{Failure, HAZCAT_OK, free, guarded, hazcat_status},
};

/// What CUDA's `cudaStream_t` and `CUstream` point to.
#[repr(C)]
pub struct CUstream_st {
    private: [u8; 0],
}

/// A kind of memory, with a stream if it is a device's. Any thread may use it, and endpoints keep
/// their own copy.
pub struct hazcat_domain(AnyDomain);

/// The domain of an endpoint's options.
///
/// # Safety
///
/// `domain` is null or a handle.
pub(crate) unsafe fn domain_or_host(domain: *const hazcat_domain) -> AnyDomain {
    // SAFETY: the caller's promise.
    unsafe { domain.as_ref() }.map_or_else(|| AnyDomain::new(Host), |domain| domain.0.clone())
}

/// A domain by name: `host`, `cuda`, `cuda:N`, `sim` or `sim:N`. A GPU's has the default stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_domain_open(
    name: *const c_char,
    out: Option<&mut MaybeUninit<*mut hazcat_domain>>,
) -> hazcat_status {
    make(out, || {
        // SAFETY: see the crate.
        let name: DomainName = unsafe { text(name, "name") }?.parse()?;
        Ok(hazcat_domain(match name.cuda_ordinal() {
            Some(ordinal) => AnyDomain::new(raw::open_default_stream(ordinal)?),
            None => name.open()?,
        }))
    })
}

/// A GPU's own memory. `stream` is one of that GPU's primary context, as the runtime API's are, or
/// null for the default stream. It must outlive the domain's endpoints and their loans.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_domain_cuda(
    ordinal: u32,
    stream: *mut CUstream_st,
    out: Option<&mut MaybeUninit<*mut hazcat_domain>>,
) -> hazcat_status {
    // SAFETY: the caller keeps the stream alive.
    let open = || unsafe { Cuda::from_raw_stream(ordinal as usize, stream.cast(), ()) };
    make(out, || Ok(hazcat_domain(AnyDomain::new(open()?))))
}

/// Host memory that a GPU's kernels use in place. The arguments are those of `hazcat_domain_cuda`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_domain_pinned(
    ordinal: u32,
    stream: *mut CUstream_st,
    out: Option<&mut MaybeUninit<*mut hazcat_domain>>,
) -> hazcat_status {
    // SAFETY: the caller keeps the stream alive.
    let open = || unsafe { Pinned::from_raw_stream(ordinal as usize, stream.cast(), ()) };
    make(out, || Ok(hazcat_domain(AnyDomain::new(open()?))))
}

/// A GPU's memory that the CPU writes directly. It needs Vulkan's loader. The arguments are those
/// of `hazcat_domain_cuda`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_domain_mapped(
    ordinal: u32,
    stream: *mut CUstream_st,
    out: Option<&mut MaybeUninit<*mut hazcat_domain>>,
) -> hazcat_status {
    // SAFETY: the caller keeps the stream alive.
    let open = || unsafe { Mapped::from_raw_stream(ordinal as usize, stream.cast(), ()) };
    make(out, || Ok(hazcat_domain(AnyDomain::new(open()?))))
}

/// Queues `kernel(user)` on a simulated device, whose own thread calls it once, unless the device
/// has a fault first. It may use the device pointers of loans in this very
/// domain, since each that is opened is another device. If it fails, that is a fault.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_domain_launch(
    domain: Option<&hazcat_domain>,
    kernel: Option<unsafe extern "C" fn(user: *mut c_void) -> hazcat_status>,
    user: *mut c_void,
) -> hazcat_status {
    guarded(|| {
        let Some(sim) = given(domain, "domain")?.0.downcast_ref::<Sim>() else {
            return Err(Failure::invalid("only a simulated device runs callbacks; open \"sim\""));
        };
        let (kernel, user, device) =
            (given(kernel, "kernel")?, user.expose_provenance(), sim.clone());
        Ok(sim.stream().run(move || {
            // SAFETY: the caller has given the function for this argument, on another thread.
            if unsafe { kernel(std::ptr::with_exposed_provenance_mut(user)) } != HAZCAT_OK {
                device.fault();
            }
        })?)
    })
}

/// Frees a domain.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_domain_free(domain: Option<Box<hazcat_domain>>) {
    free(domain);
}
