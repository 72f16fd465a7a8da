//! GPU memory that unrelated processes share, by the driver's virtual memory management.
//!
//! A pool reserves its addresses once. Each segment is a physical allocation, exported as a POSIX
//! descriptor and mapped at the same offset in every process: writable by its owner, read-only by
//! the rest. The driver frees it when the last mapping and descriptor are gone, however they go.

use std::{
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    sync::Arc,
};

use cudarc::driver::sys::{
    self, CUmemAccess_flags as Access, CUmemAllocationHandleType as HandleType,
};
use hazcat_core::{
    Error, Result,
    domain::{PoolSpec, Reservation, Segment},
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
    /// What processes other than the owner may do.
    rights: Access,
}

impl Reserved {
    pub(crate) fn new(gpu: &Arc<Gpu>, PoolSpec { len, writable, .. }: PoolSpec) -> Result<Self> {
        let rights = match writable {
            true => Access::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            false => Access::CU_MEM_ACCESS_FLAGS_PROT_READ,
        };
        let plan = Plan::new(len, gpu.granularity);
        let plan =
            plan.ok_or_else(|| Error::device(gpu.id, format!("no pool can have {len} bytes")))?;
        // SAFETY: the call writes the address.
        let reserve =
            || unsafe { fetch(|at| sys::cuMemAddressReserve(at, plan.size, plan.align, 0, 0)) };
        let start =
            gpu.within(reserve).map_err(|error| gpu.error("reserve a pool's addresses", error))?;
        Ok(Self(Arc::new(Range { gpu: gpu.clone(), plan, start, rights })))
    }

    /// Maps what `allocate` gives, and runs `then` on it, with the context current.
    fn map<T>(
        &self,
        (offset, len, access): (usize, usize, Access),
        action: &str,
        allocate: impl FnOnce() -> driver::Result<Allocation>,
        then: impl FnOnce(&Allocation, u64) -> driver::Result<T>,
    ) -> Result<(Box<dyn Segment>, T)> {
        let Range { gpu, plan, start, .. } = &*self.0;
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
            // SAFETY: the range is new, and mapped for writing. The export writes a new descriptor,
            // which nothing else owns.
            unsafe {
                gpu.clear(address, len)?;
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
        let place = (offset, len, self.0.rights);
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
