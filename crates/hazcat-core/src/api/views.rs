//! Loans as Rust references, which only loans in host memory can be.
//!
//! Each `unsafe` block here rests on the same facts. The body lies within one mapped segment of
//! host memory, or is empty, and its address is aligned for the element: the pool saw to that for a
//! `LoanMut`, and `LinkReader::lend` checked it for a `Loan`. Any bytes are valid elements. The loan
//! keeps the segment mapped, and the block from being reused, for as long as it is borrowed. A
//! `LoanMut` first waits for any device work on it, and queuing work that writes needs a `&mut`.

use std::{
    any::TypeId,
    ops::{Deref, DerefMut},
    slice,
};

use super::{Loan, LoanMut};
use crate::{
    Header, Host, Kind, Message, Number, PointCloud2, Result, Tensor, as_bytes_mut, domain::CpuRead,
};

impl<T: Kind + ?Sized, D: CpuRead> LoanMut<T, D> {
    /// The body's first element, once no device works on it.
    #[inline]
    pub(crate) fn start<E>(&self) -> *mut E {
        if TypeId::of::<D>() != TypeId::of::<Host>() {
            self.body().wait_for_recorded();
        }
        D::pointer(self.body().address).cast()
    }
}

impl<T: Kind + ?Sized, D: CpuRead> Loan<T, D> {
    /// The body.
    #[inline]
    pub fn data(&self) -> &[T::Element] {
        // SAFETY: see the module. The publisher gave up its only way to write when it published.
        unsafe { slice::from_raw_parts(D::pointer(self.body().address).cast(), self.len()) }
    }
}

impl<T: Kind + ?Sized, D: CpuRead> LoanMut<T, D> {
    /// The body.
    #[inline]
    pub fn data(&self) -> &[T::Element] {
        // SAFETY: see the module. Writing needs a `&mut` of this loan.
        unsafe { slice::from_raw_parts(self.start(), self.len()) }
    }

    /// The body, to fill. It first waits for any device work that is queued on this loan.
    #[inline]
    pub fn data_mut(&mut self) -> &mut [T::Element] {
        // SAFETY: see the module. The block is in no ring, so this loan is the only way to it.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len()) }
    }

    /// The header to change, beside the body.
    #[inline]
    pub(crate) fn header_and_data(&mut self) -> (&mut Header, &[T::Element]) {
        // SAFETY: as for `data`. The header is not in the body, and both borrow this loan.
        let data = unsafe { slice::from_raw_parts(self.start(), self.len()) };
        (self.header_mut(), data)
    }

    #[inline]
    pub(crate) fn zeroed(mut self) -> Self {
        as_bytes_mut(self.data_mut()).fill(0);
        self
    }
}

impl<T: Message, D: CpuRead> Deref for Loan<T, D> {
    type Target = T;
    #[inline]
    fn deref(&self) -> &T {
        &self.data()[0]
    }
}

impl<T: Message, D: CpuRead> Deref for LoanMut<T, D> {
    type Target = T;
    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: see the module. The block was lent for one `T`, whatever `truncate` has said.
        unsafe { &*self.start() }
    }
}

impl<T: Message, D: CpuRead> DerefMut for LoanMut<T, D> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref` and `data_mut`.
        unsafe { &mut *self.start() }
    }
}

impl<T: Message, D: CpuRead> Deref for Loan<[T], D> {
    type Target = [T];
    #[inline]
    fn deref(&self) -> &[T] {
        self.data()
    }
}

impl<T: Message, D: CpuRead> Deref for LoanMut<[T], D> {
    type Target = [T];
    #[inline]
    fn deref(&self) -> &[T] {
        self.data()
    }
}

impl<T: Message, D: CpuRead> DerefMut for LoanMut<[T], D> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        self.data_mut()
    }
}

impl<D: CpuRead> Loan<Tensor, D> {
    /// The body as numbers, to be indexed by the [strides](crate::TensorInfo::strides).
    ///
    /// # Errors
    ///
    /// If the tensor's numbers are not `N`.
    pub fn values<N: Number>(&self) -> Result<&[N]> {
        self.info().expect(N::DATA_TYPE)?;
        // SAFETY: as for `data`. A tensor's body is aligned to 64 bytes, which suits any number.
        Ok(unsafe {
            slice::from_raw_parts(
                D::pointer(self.body().address).cast(),
                self.len() / size_of::<N>(),
            )
        })
    }
}

impl<D: CpuRead> LoanMut<Tensor, D> {
    /// The body as numbers, to fill.
    ///
    /// # Errors
    ///
    /// If the tensor's numbers are not `N`.
    pub fn values_mut<N: Number>(&mut self) -> Result<&mut [N]> {
        self.info().expect(N::DATA_TYPE)?;
        // SAFETY: as for `data_mut`. A tensor's body is aligned to 64 bytes, which suits any number.
        Ok(unsafe { slice::from_raw_parts_mut(self.start(), self.len() / size_of::<N>()) })
    }
}

impl<D> LoanMut<PointCloud2, D> {
    /// Makes the cloud one row of the first `points` that the body has room for, and shortens the
    /// body to match.
    pub fn truncate_points(&mut self, points: u32) {
        let bytes = u32::try_from(self.len()).unwrap_or(u32::MAX);
        let info = self.info_mut();
        info.width = points.min(bytes.checked_div(info.point_step).unwrap_or(0));
        (info.height, info.row_step) = (1, info.width * info.point_step);
        self.truncate(self.info().row_step as usize);
    }
}
