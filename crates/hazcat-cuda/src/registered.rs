//! Host memory that the GPU reaches directly.

use std::{
    ffi::c_void,
    fs::File,
    io,
    os::fd::AsRawFd,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use cudarc::driver::sys;
use hazcat_core::{
    Domain, DomainId, Error, Host, Result,
    domain::{CpuWrite, HostPages, PoolSpec, Segment},
};
use memmap2::{MmapOptions, MmapRaw};

use crate::{
    aliases::Alias,
    driver::{Gpu, fetch},
};

pub(crate) struct Registered {
    /// `None` if the driver would not register it, and copies by its slow path.
    gpu: Option<Arc<Gpu>>,
    start: u64,
    address: u64,
    /// With the mapping that it points to.
    alias: Option<(Alias, Box<dyn Segment>)>,
    /// What is registered in place of the caller's mapping, if that could not be.
    _own_map: Option<MmapRaw>,
}

/// Maps for writing the file of a publisher that has shared it read-only. It fails if that is sealed.
fn map_writable(pages: HostPages<'_>) -> io::Result<MmapRaw> {
    let path = format!("/proc/thread-self/fd/{}", pages.fd.as_raw_fd());
    let file = File::options().read(true).write(true).open(path)?;
    MmapOptions::new().len(pages.bytes.len()).populate().map_raw(&file)
}

impl Registered {
    /// # Safety
    ///
    /// The pages stay mapped until this is dropped.
    unsafe fn new(gpu: &Arc<Gpu>, pages: HostPages<'_>, flags: u32) -> Result<Self> {
        let len = pages.bytes.len();
        let register = |start: *mut c_void, flags, _own_map| {
            // SAFETY: the memory stays mapped for as long as it is registered: the caller's by its
            // promise, and ours since it is dropped after `drop` has run.
            let call = || unsafe { sys::cuMemHostRegister_v2(start, len, flags) };
            gpu.call("register host memory", call)?;
            let (gpu, start) = (Some(gpu.clone()), start as u64);
            Ok(Self { gpu, start, address: start, alias: None, _own_map })
        };
        let theirs = pages.bytes.as_ptr().cast();
        if pages.writable {
            return register(theirs, flags, None);
        }
        // Some drivers report the feature, and then refuse the call.
        let read_only = || register(theirs, flags | sys::CU_MEMHOSTREGISTER_READ_ONLY, None);
        let refusal = match gpu.features.registers_read_only.then(read_only).transpose() {
            Ok(Some(registered)) => return Ok(registered),
            other => other.err(),
        };
        let map = map_writable(pages).map_err(|error| {
            refusal.unwrap_or_else(|| {
                let reason = format!(
                    "it cannot register read-only memory, and a publisher's cannot be mapped in any \
                     other way ({error}); build that publisher with this release, and without \
                     `sealed`"
                );
                Error::device(gpu.id, reason)
            })
        })?;
        let start = map.as_mut_ptr().cast();
        let registered = register(start, flags, Some(map))?;
        // SAFETY: the mapping is ours, and the CPU never writes through it. The driver has pinned its
        // pages by now. Should this fail, a stray write of the CPU merely goes unnoticed.
        unsafe { libc::mprotect(start, len, libc::PROT_READ) };
        Ok(registered)
    }

    /// For the copy engines, which can do without.
    ///
    /// # Safety
    ///
    /// As for `new`.
    pub(crate) unsafe fn for_copies(gpu: &Arc<Gpu>, pages: HostPages<'_>) -> Self {
        // SAFETY: the caller's promise is passed on.
        unsafe { Self::new(gpu, pages, 0) }.unwrap_or_else(|error| {
            tracing::warn!(%error, "copies will be slow");
            gpu.has_pageable_downloads.fetch_or(pages.writable, Relaxed);
            let start = pages.bytes.as_ptr().cast::<u8>() as u64;
            Self { gpu: None, start, address: start, alias: None, _own_map: None }
        })
    }

    /// For kernels. The CPU gets a second mapping, which the driver takes for ordinary memory.
    ///
    /// cudarc's safe copies to and from a slice rely on the driver's being done with it when the call
    /// returns. With registered addresses it is not, and the copy would race the slice's next use.
    ///
    /// # Safety
    ///
    /// As for `new`.
    pub(crate) unsafe fn in_place(gpu: &Arc<Gpu>, pages: HostPages<'_>) -> Result<Self> {
        // SAFETY: the caller's promise is passed on.
        let mut new = unsafe { Self::new(gpu, pages, sys::CU_MEMHOSTREGISTER_DEVICEMAP) }?;
        let start = new.start as _;
        // SAFETY: the memory is registered, and the call writes the address.
        let find = || unsafe { fetch(|at| sys::cuMemHostGetDevicePointer_v2(at, start, 0)) };
        new.address = gpu.within(find).map_err(|error| gpu.error("map host memory", error))?;
        let mut pool = PoolSpec::new(DomainId::HOST, pages.bytes.len());
        pool.writable = pages.writable;
        let map = Host.reserve(pool)?.open(0, pool.len, pages.fd)?;
        new.alias = Some((Alias::new(new.address, Host::pointer(map.address()), pool.len), map));
        Ok(new)
    }
}

impl Segment for Registered {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        // First, since the driver may give the address out again at once.
        self.alias = None;
        if let Some(gpu) = &self.gpu {
            // SAFETY: we registered it, and all work kept its segment until it had ended.
            let _ = gpu.within(|| unsafe { sys::cuMemHostUnregister(self.start as _) }.result());
        }
    }
}
