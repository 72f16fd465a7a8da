//! Checks of what callers pass.

use std::{
    ffi::{CStr, c_char},
    mem::MaybeUninit,
    ptr, slice,
    time::Duration,
};

use crate::status::{Failure, HAZCAT_ERROR_EMPTY, Result, guarded, hazcat_status};

/// A time-out that never ends.
pub const HAZCAT_FOREVER: i64 = i64::MAX;

/// Where a result is written. It need not be initialised.
pub(crate) type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

#[inline(always)]
pub(crate) fn given<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| null(name))
}

#[cold]
fn null(name: &str) -> Failure {
    let cure = "pass one that was made without an error, and has not been moved from";
    Failure::new(HAZCAT_ERROR_EMPTY, format!("`{name}` is null; {cure}"))
}

/// The body of a function that has one result.
#[inline(always)]
pub(crate) fn give<T>(out: Out<'_, T>, work: impl FnOnce() -> Result<T>) -> hazcat_status {
    guarded(|| {
        given(out, "out")?.write(work()?);
        Ok(())
    })
}

/// The body of a function that makes a handle, which is null if that fails.
pub(crate) fn make<T>(out: Out<'_, *mut T>, work: impl FnOnce() -> Result<T>) -> hazcat_status {
    guarded(|| {
        let out = given(out, "out")?.write(ptr::null_mut());
        *out = Box::into_raw(Box::new(work()?));
        Ok(())
    })
}

/// # Safety
///
/// `text` is null, or ends with a zero byte.
pub(crate) unsafe fn optional_text<'a>(text: *const c_char, name: &str) -> Result<Option<&'a str>> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| utf8(unsafe { CStr::from_ptr(text) }.to_bytes(), name)).transpose()
}

/// # Safety
///
/// As for [`optional_text`].
pub(crate) unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    given(unsafe { optional_text(text, name) }?, name)
}

#[inline]
pub(crate) fn utf8<'a>(bytes: &'a [u8], name: &str) -> Result<&'a str> {
    let invalid = |_| Failure::invalid(format!("`{name}` is not UTF-8; convert it to that"));
    str::from_utf8(bytes).map_err(invalid)
}

/// # Safety
///
/// `first` is null, or the first of `count` elements.
pub(crate) unsafe fn list<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() => Err(null(name)),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { slice::from_raw_parts(first, count) }),
    }
}

/// A negative time-out is one that has passed.
#[inline]
pub(crate) fn timeout(nanoseconds: i64) -> Duration {
    match nanoseconds {
        HAZCAT_FOREVER => Duration::MAX,
        _ => Duration::from_nanos(nanoseconds.max(0) as u64),
    }
}

/// Reads options that may be shorter or longer than ours, since the caller may have another
/// release's header. Those that it lacks are zero.
///
/// # Safety
///
/// `T` starts with its size as a `usize`, and may be all zeroes. `options` is null, or has as many
/// bytes as it says.
#[inline(always)]
pub(crate) unsafe fn read_options<T>(options: *const T) -> Result<T> {
    // SAFETY: the caller's promise.
    unsafe {
        match options.cast::<usize>().as_ref() {
            None => Ok(MaybeUninit::zeroed().assume_init()),
            Some(&size) if size == size_of::<T>() => Ok(options.read()),
            Some(&size) => options_of_another_size(options.cast(), size),
        }
    }
}

/// Options that need no copy, since they have our size.
///
/// # Safety
///
/// As for [`options`].
#[inline(always)]
pub(crate) unsafe fn current<'a, T>(options: *const T) -> Option<&'a T> {
    // SAFETY: the caller's promise.
    unsafe { (*options.cast::<usize>().as_ref()? == size_of::<T>()).then(|| &*options) }
}

#[cold]
unsafe fn options_of_another_size<T>(start: *const u8, size: usize) -> Result<T> {
    let (mut ours, shared) = (MaybeUninit::<T>::zeroed(), check_size(size)?.min(size_of::<T>()));
    // SAFETY: as for `read_options`. Later fields come in whole words, so what follows has no padding.
    unsafe {
        if slice::from_raw_parts(start.add(shared), size - shared).iter().any(|&byte| byte != 0) {
            let cure = "install the release whose header the program was built with";
            return Err(Failure::invalid(format!("an option is newer than this library; {cure}")));
        }
        ours.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(start, shared);
        Ok(ours.assume_init())
    }
}

/// Writes as much of `value` as the caller has room for, and zeroes any more room.
///
/// # Safety
///
/// `T` starts with its size as a `usize`. `out` is null, or has as many bytes as it says.
pub(crate) unsafe fn write_sized<T>(out: *mut T, value: &T) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        let size = check_size(*given(out.cast::<usize>().as_ref(), "out")?)?;
        out.cast::<u8>().write_bytes(0, size);
        let from = ptr::from_ref(value).cast();
        out.cast::<u8>().copy_from_nonoverlapping(from, size.min(size_of::<T>()));
        out.cast::<usize>().write(size);
    }
    Ok(())
}

fn check_size(size: usize) -> Result<usize> {
    const WORD: usize = size_of::<usize>();
    if !(WORD..=4096).contains(&size) || !size.is_multiple_of(WORD) {
        let cure = "initialise the struct with `HAZCAT_INIT`";
        return Err(Failure::invalid(format!("a `struct_size` is {size}; {cure}")));
    }
    Ok(size)
}

/// Calls the builder's method of each name whose option is not zero.
macro_rules! configure {
    ($builder:ident, $options:expr, [$($name:ident),*]) => {
        $(if $options.$name != 0 {
            $builder = $builder.$name($options.$name);
        })*
    };
}
pub(crate) use configure;
