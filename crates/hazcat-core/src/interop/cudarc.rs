//! Loans as arguments of cudarc's launches and copies. The orphan rule puts these impls beside the
//! loans; all that calls CUDA is behind [`CudaDomain`].

use std::{any::Any, ffi::c_void, sync::Arc};

use cudarc::driver::{
    CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, LaunchArgs, PushKernelArg, SyncOnDrop,
    sys::CUdeviceptr,
};

use crate::{Domain, Kind, Loan, LoanMut, Result, domain::Body};

/// A domain whose loans CUDA kernels can use: `Cuda`, `Pinned` or `Mapped`. It is for bounds; only
/// `hazcat-cuda` implements it, and it may gain methods.
///
/// # Safety
///
/// A body's address is a pointer that is valid in the context of [`stream`](Self::stream), and the
/// domain's fences follow that stream. `enter` and the `adopt`s do what they say.
pub unsafe trait CudaDomain: Domain {
    /// The stream that the domain's loans belong to.
    fn stream(&self) -> &Arc<CudaStream>;

    /// Orders `stream` after the domain's and, if it `writes`, after the body's other users. The
    /// body's fences cover what is queued on it until the guard is dropped.
    #[doc(hidden)]
    fn enter<'a>(&self, body: &'a Body, stream: &'a CudaStream, writes: bool) -> SyncOnDrop<'a>;

    /// Like `enter`, but covers all that is queued until the loan is published or dropped.
    #[doc(hidden)]
    fn adopt(&self, body: &Body, stream: &Arc<CudaStream>, writes: bool) -> Result<()>;

    /// Like `adopt`, for a `CUstream` that lives as long as the owner that is given with it.
    #[doc(hidden)]
    unsafe fn adopt_raw(
        &self,
        body: &Body,
        stream: (usize, Arc<dyn Any + Send + Sync>),
        writes: bool,
    ) -> Result<()>;
}

impl<T: Kind + ?Sized, D: CudaDomain> Loan<T, D> {
    /// The body's device pointer, for a library such as TensorRT or cuBLAS to read on `stream`.
    ///
    /// The stream is ordered after the domain's, and the memory is kept until all that is queued on
    /// it before the loan is dropped has run.
    pub fn ptr_on(&self, stream: &Arc<CudaStream>) -> Result<CUdeviceptr> {
        self.domain().adopt(self.body(), stream, false).map(|()| self.body().address())
    }

    /// Like [`ptr_on`](Self::ptr_on), for a `CUstream` or `cudaStream_t` that other code has made.
    ///
    /// `owner` is dropped, on any thread, when Hazcat no longer needs the stream for this loan. That
    /// can be after the loan has been. For a stream that is never destroyed, give `()`.
    ///
    /// # Errors
    ///
    /// If the stream is of another context, is the per-thread one, or is being captured into a graph.
    ///
    /// # Safety
    ///
    /// The stream lives as long as `owner`.
    pub unsafe fn ptr_on_raw(
        &self,
        stream: *mut c_void,
        owner: impl Any + Send + Sync,
    ) -> Result<u64> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.domain().adopt_raw(self.body(), (stream as usize, Arc::new(owner)), false) }?;
        Ok(self.body().address())
    }
}

impl<T: Kind + ?Sized, D: CudaDomain> LoanMut<T, D> {
    /// The body's device pointer, for a library such as TensorRT or cuBLAS to write on `stream`.
    ///
    /// The stream is ordered after the loan's earlier uses, and the message appears when all that
    /// is queued on it before `publish` has run.
    pub fn ptr_mut_on(&mut self, stream: &Arc<CudaStream>) -> Result<CUdeviceptr> {
        self.domain().adopt(self.body(), stream, true).map(|()| self.body().address())
    }

    /// Like [`ptr_mut_on`](Self::ptr_mut_on), for a `CUstream` or `cudaStream_t`.
    ///
    /// # Errors
    ///
    /// As for [`Loan::ptr_on_raw`].
    ///
    /// # Safety
    ///
    /// The stream lives as long as `owner`.
    pub unsafe fn ptr_mut_on_raw(
        &mut self,
        stream: *mut c_void,
        owner: impl Any + Send + Sync,
    ) -> Result<u64> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.domain().adopt_raw(self.body(), (stream as usize, Arc::new(owner)), true) }?;
        Ok(self.body().address())
    }
}

macro_rules! readable {
    ($loan:ident, may_be_written: $writes:literal) => {
        impl<T: Kind + ?Sized, D: CudaDomain> DeviceSlice<T::Element> for $loan<T, D> {
            fn len(&self) -> usize {
                $loan::len(self)
            }

            fn stream(&self) -> &Arc<CudaStream> {
                self.domain().stream()
            }
        }

        impl<T: Kind + ?Sized, D: CudaDomain> DevicePtr<T::Element> for $loan<T, D> {
            fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                (self.body().address(), self.domain().enter(self.body(), stream, $writes))
            }
        }

        // SAFETY: the argument is a device pointer, stored in a loan that outlives the launch call.
        // The launch must be on the domain's stream, since cudarc does not tell which it is on.
        unsafe impl<'a, 'b: 'a, T: Kind + ?Sized, D: CudaDomain> PushKernelArg<&'b $loan<T, D>>
            for LaunchArgs<'a>
        {
            fn arg(&mut self, loan: &'b $loan<T, D>) -> &mut Self {
                let domain = loan.domain();
                drop(domain.enter(loan.body(), domain.stream(), $writes));
                self.arg(&loan.body().address)
            }
        }
    };
}

readable!(Loan, may_be_written: false);
readable!(LoanMut, may_be_written: true);

impl<T: Kind + ?Sized, D: CudaDomain> DevicePtrMut<T::Element> for LoanMut<T, D> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        self.device_ptr(stream)
    }
}

// SAFETY: as for a shared reference.
unsafe impl<'a, 'b: 'a, T: Kind + ?Sized, D: CudaDomain> PushKernelArg<&'b mut LoanMut<T, D>>
    for LaunchArgs<'a>
{
    fn arg(&mut self, loan: &'b mut LoanMut<T, D>) -> &mut Self {
        self.arg(&*loan)
    }
}
