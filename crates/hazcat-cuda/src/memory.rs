//! GPU memory that unrelated processes share, by the driver's virtual memory management.
//!
//! A pool reserves its addresses once. Each segment is a physical allocation, exported as a POSIX
//! descriptor and mapped at the same offset in every process: writable by its owner, read-only by
//! the rest. The driver frees it when the last mapping and descriptor are gone, however they go.

use std::{
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    ptr::NonNull,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use cudarc::driver::sys::{
    self, CUmemAccess_flags as Access, CUmemAllocationHandleType as HandleType,
};
use hazcat_core::{
    Error, Result,
    domain::{Reservation, Segment},
};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::driver::{self, Gpu, fetch};

const DESCRIPTOR: HandleType = HandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// The least size that is whole both in the host's pages and in the device's.
pub(crate) fn granularity(page: usize, device: usize) -> usize {
    let (page, device) = (page.max(1), device.max(1));
    let (mut divisor, mut rest) = (page, device);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    page / divisor * device
}

/// How to get `len` bytes of addresses on a multiple of `unit` from a driver that aligns only to
/// powers of two.
#[derive(Debug)]
struct Plan {
    unit: usize,
    /// What the pool may use, in whole units.
    len: usize,
    /// The size and alignment to ask for.
    size: usize,
    align: usize,
}

impl Plan {
    fn new(len: usize, unit: usize) -> Option<Self> {
        let len = len.max(1).checked_next_multiple_of(unit)?;
        let slack = if unit.is_power_of_two() { 0 } else { unit };
        Some(Self { unit, len, size: len.checked_add(slack)?, align: 1 << unit.trailing_zeros() })
    }

    /// Where the pool starts in the range that the driver gave.
    fn base(&self, start: u64) -> u64 {
        start.next_multiple_of(self.unit as u64)
    }

    fn admits(&self, offset: usize, len: usize) -> bool {
        let whole = offset.is_multiple_of(self.unit) && len.is_multiple_of(self.unit);
        whole && len > 0 && len <= self.len && offset <= self.len - len
    }
}

pub(crate) struct Reserved(Arc<Range>);

/// Reserved addresses, which stay so while any segment is mapped in them.
struct Range {
    gpu: Arc<Gpu>,
    plan: Plan,
    start: u64,
}

impl Reserved {
    pub(crate) fn new(gpu: &Arc<Gpu>, len: usize) -> Result<Self> {
        let plan = Plan::new(len, gpu.granularity);
        let plan =
            plan.ok_or_else(|| Error::device(gpu.id, format!("no pool can have {len} bytes")))?;
        // SAFETY: the call writes the address.
        let reserve =
            || unsafe { fetch(|at| sys::cuMemAddressReserve(at, plan.size, plan.align, 0, 0)) };
        let start =
            gpu.within(reserve).map_err(|error| gpu.error("reserve a pool's addresses", error))?;
        Ok(Self(Arc::new(Range { gpu: gpu.clone(), plan, start })))
    }

    /// Maps what `allocate` gives, and runs `then` on it, with the context current.
    fn map<T>(
        &self,
        (offset, len, access): (usize, usize, Access),
        action: &str,
        allocate: impl FnOnce() -> driver::Result<Allocation>,
        then: impl FnOnce(&Allocation, u64) -> driver::Result<T>,
    ) -> Result<(Box<dyn Segment>, T)> {
        let Range { gpu, plan, start } = &*self.0;
        if !plan.admits(offset, len) {
            return Err(Error::invalid(format!(
                "{len} bytes at {offset} are not a segment of {plan:?}"
            )));
        }
        let address = plan.base(*start) + offset as u64;
        let rights =
            sys::CUmemAccessDesc { location: driver::location(gpu.device()), flags: access };
        let map = || {
            let allocation = allocate()?;
            // SAFETY: the range is reserved by us. The driver refuses to map it twice, or to map
            // more than the allocation has.
            unsafe { sys::cuMemMap(address, len, 0, allocation.0, 0) }.result()?;
            let mapped = Mapped { range: self.0.clone(), address, len };
            // SAFETY: the range is mapped, and `rights` is one description.
            unsafe { sys::cuMemSetAccess(address, len, &rights, 1) }.result()?;
            let more = then(&allocation, address)?;
            Ok((Box::new(mapped) as Box<dyn Segment>, more))
        };
        gpu.within(map).map_err(|error| gpu.error(&format!("{action} {len} bytes"), error))
    }
}

impl Reservation for Reserved {
    fn create(&self, offset: usize, len: usize) -> Result<(Box<dyn Segment>, OwnedFd)> {
        let gpu = &self.0.gpu;
        let kind = driver::allocation(gpu.device());
        // SAFETY: `kind` outlives the call, which writes the handle.
        let allocate =
            || unsafe { fetch(|handle| sys::cuMemCreate(handle, len, &kind, 0)) }.map(Allocation);
        let clear_and_export = |allocation: &Allocation, address| {
            let stream = gpu.uploads.handle();
            // SAFETY: the range is mapped for writing and stays so until the stream has been waited
            // for. The export writes a new descriptor, which nothing else owns.
            unsafe {
                sys::cuMemsetD8Async(address, 0, len, stream).result()?;
                sys::cuStreamSynchronize(stream).result()?;
                let export = |fd: *mut RawFd| {
                    sys::cuMemExportToShareableHandle(fd.cast(), allocation.0, DESCRIPTOR, 0)
                };
                fetch(export).map(|fd| OwnedFd::from_raw_fd(fd))
            }
        };
        let place = (offset, len, Access::CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
        let (segment, fd) = self.map(place, "allocate", allocate, clear_and_export)?;
        // A program that this one starts must not keep the memory alive. It cannot fail on a good fd.
        let _ = fcntl_setfd(&fd, FdFlags::CLOEXEC);
        Ok((segment, fd))
    }

    fn open(&self, offset: usize, len: usize, fd: BorrowedFd<'_>) -> Result<Box<dyn Segment>> {
        let fd = fd.as_raw_fd() as usize;
        let import = || {
            // SAFETY: the descriptor is open during the call, which checks it and writes the handle.

            unsafe {
                fetch(|handle| sys::cuMemImportFromShareableHandle(handle, fd as _, DESCRIPTOR))
            }
            .map(Allocation)
        };
        let place = (offset, len, Access::CU_MEM_ACCESS_FLAGS_PROT_READ);
        Ok(self.map(place, "import", import, |_, _| Ok(()))?.0)
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and every segment in it has been unmapped.
        let _ = self
            .gpu
            .within(|| unsafe { sys::cuMemAddressFree(self.start, self.plan.size) }.result());
    }
}

/// A handle of physical memory. A mapping keeps the memory, so this is dropped once there is one.
struct Allocation(sys::CUmemGenericAllocationHandle);

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        unsafe { sys::cuMemRelease(self.0) };
    }
}

struct Mapped {
    range: Arc<Range>,
    address: u64,
    len: usize,
}

impl Segment for Mapped {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: we mapped exactly this. Loans keep their segment until their fences have passed.
        let _ =
            self.range.gpu.within(|| unsafe { sys::cuMemUnmap(self.address, self.len) }.result());
    }
}

/// Host memory that the copy engines reach directly, or failing that, by the driver's slow path.
pub(crate) struct Registered {
    /// `None` if the driver would not register it.
    gpu: Option<Arc<Gpu>>,
    address: u64,
}

impl Registered {
    /// # Safety
    ///
    /// The memory stays mapped until this is dropped.
    pub(crate) unsafe fn new(gpu: &Arc<Gpu>, memory: NonNull<[u8]>, writable: bool) -> Self {
        let start = memory.as_ptr().cast();
        let flags = if writable { 0 } else { sys::CU_MEMHOSTREGISTER_READ_ONLY };
        // SAFETY: the caller keeps the memory mapped for as long as it is registered.
        let register = || unsafe { sys::cuMemHostRegister_v2(start, memory.len(), flags) };
        let registered = (writable || gpu.registers_read_only)
            && gpu
                .call("register host memory", register)
                .inspect_err(|error| tracing::warn!(%error, "copies will be slow"))
                .is_ok();
        gpu.has_pageable_downloads.fetch_or(writable && !registered, Relaxed);
        Self { gpu: registered.then(|| gpu.clone()), address: start as u64 }
    }
}

impl Segment for Registered {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        if let Some(gpu) = &self.gpu {
            // SAFETY: we registered it, and every copy kept its segment until it had ended.
            let _ = gpu.within(|| unsafe { sys::cuMemHostUnregister(self.address as _) }.result());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn granularity_is_the_least_common_multiple(page in 1..300usize, device in 1..300usize) {
            let least = (1..).find(|size| size % page == 0 && size % device == 0);
            prop_assert_eq!(Some(granularity(page, device)), least);
        }

        #[test]
        fn a_pool_is_aligned_and_within_its_reservation(
            page in (12..17u32).prop_map(|power| 1usize << power),
            device in (1..8usize, 9..24u32).prop_map(|(odd, power)| odd << power),
            len in 0..1usize << 41,
            start in 0..1u64 << 20,
            segment in (0..1usize << 22, 0..1usize << 22),
        ) {
            let plan = Plan::new(len, granularity(page, device)).unwrap();
            prop_assert!(plan.align.is_power_of_two() && plan.size.is_multiple_of(page) && plan.size.is_multiple_of(device));
            let start = start * plan.align as u64;
            let base = plan.base(start);
            prop_assert!(base.is_multiple_of(page as u64) && base.is_multiple_of(device as u64));
            prop_assert!(plan.len >= len && base + plan.len as u64 <= start + plan.size as u64);

            let (offset, size) = (segment.0 * plan.unit, segment.1 * plan.unit);
            prop_assert_eq!(plan.admits(offset, size), size > 0 && offset + size <= plan.len);
            prop_assert!(plan.admits(0, plan.len) && !plan.admits(1, plan.unit));
        }
    }

    #[test]
    fn an_absurd_pool_has_no_plan() {
        assert!(Plan::new(usize::MAX, 2 << 20).is_none());
        assert!(!Plan::new(1, 2 << 20).unwrap().admits(usize::MAX << 21, 2 << 20));
    }
}
