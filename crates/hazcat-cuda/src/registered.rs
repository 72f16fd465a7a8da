//! Host memory that the GPU reaches directly.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use cudarc::driver::sys;
use hazcat_core::{
    Domain, DomainId, Host, Result,
    domain::{CpuWrite, HostPages, PoolSpec, Segment},
};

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
}

impl Registered {
    /// # Safety
    ///
    /// The pages stay mapped until this is dropped.
    unsafe fn new(gpu: &Arc<Gpu>, pages: HostPages<'_>, flags: u32) -> Result<Self> {
        let start = pages.bytes.as_ptr().cast();
        let flags = flags | if pages.writable { 0 } else { sys::CU_MEMHOSTREGISTER_READ_ONLY };
        // SAFETY: the caller keeps the memory mapped for as long as it is registered.
        let register = || unsafe { sys::cuMemHostRegister_v2(start, pages.bytes.len(), flags) };
        gpu.call("register host memory", register)?;
        Ok(Self { gpu: Some(gpu.clone()), start: start as u64, address: start as u64, alias: None })
    }

    /// For the copy engines, which can do without.
    ///
    /// # Safety
    ///
    /// As for `new`.
    pub(crate) unsafe fn for_copies(gpu: &Arc<Gpu>, pages: HostPages<'_>) -> Self {
        // SAFETY: the caller's promise is passed on.
        let register = || unsafe { Self::new(gpu, pages, 0) };
        let registered = (pages.writable || gpu.features.registers_read_only)
            .then(|| register().inspect_err(|error| tracing::warn!(%error, "copies will be slow")));
        registered.and_then(Result::ok).unwrap_or_else(|| {
            gpu.has_pageable_downloads.fetch_or(pages.writable, Relaxed);
            let start = pages.bytes.as_ptr().cast::<u8>() as u64;
            Self { gpu: None, start, address: start, alias: None }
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
        let start = pages.bytes.as_ptr().cast::<u8>();
        // SAFETY: the memory is registered, and the call writes the address.
        let find = || unsafe { fetch(|at| sys::cuMemHostGetDevicePointer_v2(at, start.cast(), 0)) };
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
