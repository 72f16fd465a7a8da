//! GPU memory that the CPU writes directly.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use cudarc::driver::{CudaStream, DevicePtr, sys};
use hazcat_core::{
    Domain, Error, Kind, LoanMut, Message, Result,
    domain::{self, CpuWrite, PoolSpec, Reservation, Segment, flush_writes},
};

use crate::{
    Cuda,
    aliases::{self, Alias},
    cuda::Memory,
    driver::{self, Gpu},
    external::Imported,
    vulkan::{Allocation, Vulkan},
};

/// A GPU's own memory, which the CPU writes over the bus without a driver call.
///
/// [`Cuda`] endpoints on the same GPU use its messages in place, and it theirs. The CPU would take
/// 2 ms to read 64 KiB of it, so its loans give no reference: [`write_at`](Self::write_at) stores, and
/// [`read`](Self::read) has the GPU copy.
///
/// It needs Vulkan's loader and NVIDIA's Vulkan driver. Other processes' kernels are not kept from
/// writing its messages, as they are from `Cuda`'s.
///
/// ```no_run
/// use hazcat::{Node, cuda::Mapped};
///
/// let mapped = Mapped::open(0)?;
/// let mut out = Node::new("doc")?.publisher::<[f32]>("/scan").domain(&mapped).build()?;
/// let mut scan = out.loan_slice(3)?;
/// mapped.write_at(&mut scan, 0, &[1.0, 2.0, 3.0])?;
/// out.publish(scan)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Mapped(pub(crate) Cuda);

impl Mapped {
    /// The domain of the caller's own stream and context.
    ///
    /// # Errors
    ///
    /// If Vulkan is missing, or a trial shows that the GPU does not see what the CPU writes.
    pub fn new(stream: Arc<CudaStream>) -> Result<Self> {
        let choose = |gpu: &Arc<Gpu>| Vulkan::get(gpu.mapped_id()).map(Memory::Mapped);
        let mapped = Self(Cuda::probe(stream, choose)?);
        mapped.try_out().map(|()| mapped)
    }

    /// The domain of a new stream, in the primary context of the GPU with this ordinal.
    ///
    /// # Errors
    ///
    /// If there is no driver or no such GPU, and as for [`new`](Self::new).
    pub fn open(ordinal: usize) -> Result<Self> {
        Self::new(driver::new_stream(ordinal)?)
    }

    /// As [`Cuda::from_raw_stream`].
    ///
    /// # Errors
    ///
    /// As for that, and for [`new`](Self::new).
    ///
    /// # Safety
    ///
    /// As for that.
    pub unsafe fn from_raw_stream(
        ordinal: usize,
        stream: *mut std::ffi::c_void,
        owner: impl std::any::Any + Send + Sync,
    ) -> Result<Self> {
        // SAFETY: the domain and its fences keep the owner.
        let Self(cuda) =
            Self::new(unsafe { crate::raw::borrow_stream(ordinal, stream as usize) }?)?;
        Ok(Self(cuda.owned_by(owner)))
    }

    /// The stream that this domain's loans belong to.
    pub fn stream(&self) -> &Arc<CudaStream> {
        self.0.stream()
    }

    /// Vulkan does not promise that this type of memory can be exported.
    fn try_out(&self) -> Result<()> {
        const MARK: u64 = 0x6861_7a63_6174;
        let len = self.granularity();
        let (segment, _) = self.reserve(PoolSpec::new(self.id(), len))?.create(0, len)?;
        let mut seen = 0u64;
        // SAFETY: the segment is new, aligned and longer than the mark, and the copy is synchronous.
        self.0.gpu.call("read mapped memory", || unsafe {
            Self::pointer(segment.address()).cast::<u64>().write_volatile(MARK);
            flush_writes();
            sys::cuMemcpyDtoH_v2((&raw mut seen).cast(), segment.address(), 8)
        })?;
        let reason = "the GPU does not see what the CPU writes to its memory; use `Pinned`";
        (seen == MARK).then_some(()).ok_or_else(|| Error::device(self.id(), reason))
    }

    /// Stores elements in a loan, from the index `at` on, once any work on that loan is done.
    ///
    /// # Errors
    ///
    /// If they do not fit, or the loan is a part of a `Cuda` loan.
    pub fn write_at<T: Kind + ?Sized>(
        &self,
        loan: &mut LoanMut<T, Self>,
        at: usize,
        elements: &[T::Element],
    ) -> Result<()> {
        let (count, len) = (elements.len(), loan.len());
        if at > len || count > len - at {
            return Err(Error::invalid(format!("{count} elements at {at} do not fit in {len}")));
        } else if count > 0 {
            let start = self.as_mut_ptr(loan)?;
            // SAFETY: the range is within the body, which the loan has to itself and no work uses.
            unsafe { start.add(at).copy_from_nonoverlapping(elements.as_ptr(), count) };
            flush_writes();
        }
        Ok(())
    }

    /// The CPU's pointer to a body, once any work on that loan is done, for a driver to write.
    ///
    /// Call [`flush_writes`] after writing. Reading through it is a thousand times slower.
    ///
    /// # Errors
    ///
    /// If the loan is empty, or is a part of a `Cuda` loan.
    pub fn as_mut_ptr<T: Kind + ?Sized>(
        &self,
        loan: &mut LoanMut<T, Self>,
    ) -> Result<*mut T::Element> {
        loan.body().wait_for_recorded();
        let start = aliases::find(loan.body().address()).map(<*mut u8>::cast);
        start.ok_or_else(|| Error::invalid("the CPU has no mapping of this loan; use a kernel"))
    }

    /// Has the GPU copy the start of a loan to `to`, after the work that is queued, and waits.
    ///
    /// # Errors
    ///
    /// If `to` is longer than the loan, or the GPU fails.
    pub fn read<E: Message>(&self, loan: &impl DevicePtr<E>, to: &mut [E]) -> Result<()> {
        if to.len() > loan.len() {
            return Err(Error::invalid(format!(
                "the loan has {} elements, not {}",
                loan.len(),
                to.len()
            )));
        }
        let ((from, _in_use), stream) = (loan.device_ptr(self.stream()), self.stream().cu_stream());
        // SAFETY: both sides have these bytes, and stay borrowed until the copy is over. Any bytes
        // are valid elements.
        let copy = || unsafe {
            sys::cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from, size_of_val(to), stream)
                .result()?;
            sys::cuStreamSynchronize(stream).result()
        };
        self.0.gpu.within(copy).map_err(|error| self.0.gpu.error("read a loan", error))
    }
}

same_domain!(Mapped);

// SAFETY: each segment that it makes, or opens for writing, has an alias for as long as it lives.
unsafe impl CpuWrite for Mapped {
    fn pointer(address: u64) -> *mut u8 {
        aliases::pointer(address)
    }
}

pub(crate) struct Pool {
    gpu: Arc<Gpu>,
    vulkan: &'static Vulkan,
    is_writable: bool,
}

/// Dropped in this order.
struct Window {
    _alias: Alias,
    imported: Imported,
    _allocation: Allocation,
}

impl Segment for Window {
    fn address(&self) -> u64 {
        self.imported.address()
    }
}

impl Pool {
    pub(crate) fn new(gpu: Arc<Gpu>, vulkan: &'static Vulkan, pool: PoolSpec) -> Self {
        Self { gpu, vulkan, is_writable: pool.writable }
    }

    fn window(
        &self,
        allocation: Allocation,
        len: usize,
        fd: BorrowedFd<'_>,
    ) -> Result<Box<dyn Segment>> {
        let imported = Imported::new(&self.gpu, fd, len)?;
        let _alias = Alias::new(imported.address(), allocation.start(), len);
        Ok(Box::new(Window { _alias, imported, _allocation: allocation }))
    }
}

impl Reservation for Pool {
    fn create(&self, _offset: usize, len: usize) -> Result<(Box<dyn Segment>, OwnedFd)> {
        let (allocation, fd) = self.vulkan.allocate(len)?;
        let segment = self.window(allocation, len, fd.as_fd())?;
        // SAFETY: the segment is new, and has this length.
        let cleared = self.gpu.within(|| unsafe { self.gpu.clear(segment.address(), len) });
        cleared.map(|()| (segment, fd)).map_err(|error| self.gpu.error("clear a segment", error))
    }

    fn open(&self, _offset: usize, len: usize, fd: BorrowedFd<'_>) -> Result<Box<dyn Segment>> {
        match self.is_writable {
            true => self.window(self.vulkan.import(len, fd)?, len, fd),
            false => Ok(Box::new(Imported::new(&self.gpu, fd, len)?)),
        }
    }
}
