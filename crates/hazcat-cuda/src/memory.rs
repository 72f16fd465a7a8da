//! GPU memory that unrelated processes share, by the driver's virtual memory management.
//!
//! Each segment is a physical allocation, exported as a POSIX descriptor: writable by its owner,
//! read-only by the rest. The driver frees it when the last mapping and descriptor are gone, however
//! they go. Addresses are reserved segment by segment, since a Jetson has few to spare.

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

/// How to get `len` bytes of addresses on a multiple of `unit` from a driver that aligns only to
/// powers of two.
#[derive(Debug)]
struct Plan {
    unit: usize,
    /// The size and alignment to ask for.
    size: usize,
    align: usize,
}

impl Plan {
    /// `None` unless `len` is a whole number of units.
    fn new(len: usize, unit: usize) -> Option<Self> {
        let slack = if unit.is_power_of_two() { 0 } else { unit };
        let size = len.checked_add(slack).filter(|_| len > 0 && len.is_multiple_of(unit))?;
        Some(Self { unit, size, align: 1 << unit.trailing_zeros() })
    }

    /// Where the segment starts in the range that the driver gave.
    fn base(&self, start: u64) -> u64 {
        start.next_multiple_of(self.unit as u64)
    }
}

pub(crate) struct Pool {
    gpu: Arc<Gpu>,
    /// What processes other than the owner may do.
    rights: Access,
}

/// The addresses that are reserved for one segment.
struct Range {
    gpu: Arc<Gpu>,
    plan: Plan,
    start: u64,
}

impl Pool {
    pub(crate) fn new(gpu: Arc<Gpu>, pool: PoolSpec) -> Self {
        let rights = match pool.writable {
            true => Access::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            false => Access::CU_MEM_ACCESS_FLAGS_PROT_READ,
        };
        Self { gpu, rights }
    }

    /// Maps what `allocate` gives, and runs `then` on it, with the context current.
    fn map<T>(
        &self,
        (len, access): (usize, Access),
        action: &str,
        allocate: impl FnOnce() -> driver::Result<Allocation>,
        then: impl FnOnce(&Allocation, u64) -> driver::Result<T>,
    ) -> Result<(Box<dyn Segment>, T)> {
        let (gpu, unit) = (&self.gpu, self.gpu.granularity);
        let plan = Plan::new(len, unit).ok_or_else(|| {
            Error::invalid(format!("a segment has a multiple of {unit} bytes, not {len}"))
        })?;
        let rights =
            sys::CUmemAccessDesc { location: driver::location(gpu.device()), flags: access };
        let map = || {
            let allocation = allocate()?;
            // SAFETY: the call writes the address.
            let start =
                unsafe { fetch(|at| sys::cuMemAddressReserve(at, plan.size, plan.align, 0, 0)) }?;
            let (address, range) = (plan.base(start), Range { gpu: gpu.clone(), plan, start });
            // SAFETY: the range is reserved by us. The driver refuses to map more than the allocation
            // has.
            unsafe { sys::cuMemMap(address, len, 0, allocation.0, 0) }.result()?;
            let mapped = Mapped { range, address, len };
            // SAFETY: the range is mapped, and `rights` is one description.
            unsafe { sys::cuMemSetAccess(address, len, &rights, 1) }.result()?;
            let more = then(&allocation, address)?;
            Ok((Box::new(mapped) as Box<dyn Segment>, more))
        };
        gpu.within(map).map_err(|error| gpu.error(&format!("{action} {len} bytes"), error))
    }
}

impl Reservation for Pool {
    fn create(&self, _offset: usize, len: usize) -> Result<(Box<dyn Segment>, OwnedFd)> {
        let gpu = &self.gpu;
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
        let place = (len, Access::CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
        let (segment, fd) = self.map(place, "allocate", allocate, clear_and_export)?;
        // A program that this one starts must not keep the memory alive. It cannot fail on a good fd.
        let _ = fcntl_setfd(&fd, FdFlags::CLOEXEC);
        Ok((segment, fd))
    }

    fn open(&self, _offset: usize, len: usize, fd: BorrowedFd<'_>) -> Result<Box<dyn Segment>> {
        let fd = fd.as_raw_fd() as usize;
        let import = || {
            // SAFETY: the descriptor is open during the call, which checks it and writes the handle.
            unsafe {
                fetch(|handle| sys::cuMemImportFromShareableHandle(handle, fd as _, DESCRIPTOR))
            }
            .map(Allocation)
        };
        Ok(self.map((len, self.rights), "import", import, |_, _| Ok(()))?.0)
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and its segment has been unmapped.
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
    range: Range,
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
    use crate::driver::granularity;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn granularity_is_the_least_common_multiple(page in 1..300usize, device in 1..300usize) {
            let least = (1..).find(|size| size % page == 0 && size % device == 0);
            prop_assert_eq!(Some(granularity(page, device)), least);
        }

        #[test]
        fn a_segment_is_aligned_and_within_its_reservation(
            page in (12..17u32).prop_map(|power| 1usize << power),
            device in (1..8usize, 9..24u32).prop_map(|(odd, power)| odd << power),
            units in 1..1usize << 16,
            start in 0..1u64 << 20,
        ) {
            let len = units * granularity(page, device);
            let plan = Plan::new(len, granularity(page, device)).unwrap();
            prop_assert!(plan.align.is_power_of_two() && plan.size.is_multiple_of(page) && plan.size.is_multiple_of(device));
            let start = start * plan.align as u64;
            let base = plan.base(start);
            prop_assert!(base.is_multiple_of(page as u64) && base.is_multiple_of(device as u64));
            prop_assert!(base + len as u64 <= start + plan.size as u64);
        }
    }

    #[test]
    fn an_absurd_segment_has_no_plan() {
        assert!([0, 1, usize::MAX].iter().all(|&len| Plan::new(len, 2 << 20).is_none()));
        assert!(Plan::new(usize::MAX, 3).is_none());
    }
}
