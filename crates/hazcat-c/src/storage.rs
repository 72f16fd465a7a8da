//! Values that live in the caller's memory, so that making one allocates nothing.

use std::{ffi::c_void, mem::MaybeUninit};

use crate::{
    arguments::{Out, given},
    status::{Failure, HAZCAT_ERROR_EMPTY, Result, guarded, hazcat_status},
};

/// What a loan, a reply or a call is made of. It is empty if `mark` is zero. Only the library writes it.
#[repr(C)]
pub struct hazcat_storage {
    mark: u64,
    /// The body of a loan that is in host memory, and otherwise null. The C++ headers read it.
    host: MaybeUninit<*mut c_void>,
    words: [MaybeUninit<u64>; 10],
}

/// A type that is kept in storage.
///
/// # Safety
///
/// No other type has its mark, and that is not zero.
pub(crate) unsafe trait Stored {
    const MARK: u64;

    #[inline(always)]
    fn host(&self) -> *mut c_void {
        std::ptr::null_mut()
    }
}

impl hazcat_storage {
    #[inline(always)]
    pub(crate) fn put<T: Stored>(&mut self, value: T) {
        const { assert!(size_of::<T>() <= size_of::<[u64; 10]>() && align_of::<T>() <= 8) };
        self.host.write(value.host());
        // SAFETY: it fits, as asserted.
        unsafe { self.words.as_mut_ptr().cast::<T>().write(value) };
        self.mark = T::MARK;
    }

    #[inline(always)]
    pub(crate) fn get<T: Stored>(&self) -> Option<&T> {
        // SAFETY: only `put` sets a type's mark, with a value of that type.
        (self.mark == T::MARK).then(|| unsafe { &*self.words.as_ptr().cast() })
    }

    #[inline(always)]
    pub(crate) fn get_mut<T: Stored>(&mut self) -> Option<&mut T> {
        // SAFETY: as for `get`.
        (self.mark == T::MARK).then(|| unsafe { &mut *self.words.as_mut_ptr().cast() })
    }

    #[inline(always)]
    pub(crate) fn take<T: Stored>(&mut self) -> Option<T> {
        // SAFETY: as for `get`. Without its mark, the value is never read again.
        let value = self.get::<T>().map(|value| unsafe { std::ptr::read(value) })?;
        self.mark = 0;
        Some(value)
    }
}

/// A struct that has nothing but storage.
///
/// # Safety
///
/// It is `repr(C)`, with one field: a [`hazcat_storage`].
pub(crate) unsafe trait Place: Sized {
    /// Makes an output empty, whatever it had.
    #[inline(always)]
    fn emptied<'a>(out: Out<'a, Self>, name: &str) -> Result<&'a mut hazcat_storage> {
        let storage = given(out, name)?.as_mut_ptr().cast::<hazcat_storage>();
        // SAFETY: it is a storage, and all of that but its mark may be uninitialised.
        unsafe {
            (&raw mut (*storage).mark).write(0);
            Ok(&mut *storage)
        }
    }
}

/// The body of a function that fills one place, which is empty if that fails.
#[inline(always)]
pub(crate) fn fill<P: Place, T: Stored>(
    out: Out<'_, P>,
    work: impl FnOnce() -> Result<T>,
) -> hazcat_status {
    guarded(|| {
        P::emptied(out, "out")?.put(work()?);
        Ok(())
    })
}

#[cold]
pub(crate) fn empty(what: &str) -> Failure {
    let cause = "it has been sent, released or moved from, or the call that was to fill it failed";
    Failure::new(HAZCAT_ERROR_EMPTY, format!("this {what} is empty: {cause}; take a new one"))
}
