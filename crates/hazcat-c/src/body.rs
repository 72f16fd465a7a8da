//! The functions that read and write a loan's body.

use std::{ffi::c_void, mem::MaybeUninit, ptr};

use crate::{
    arguments::give,
    domain::CUstream_st,
    loan::{Draft, Parts, hazcat_loan},
    memory::Direction,
    status::{guarded, hazcat_status},
};

/// The bytes in a loan's body.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_loan_size(
    loan: Option<&hazcat_loan>,
    out: Option<&mut MaybeUninit<usize>>,
) -> hazcat_status {
    give(out, || Ok(Parts::of(loan)?.memory.body.size()))
}

/// A loan's body, to read. It fails unless that is in host or pinned memory.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_loan_data(
    loan: Option<&hazcat_loan>,
    out: Option<&mut MaybeUninit<*const c_void>>,
) -> hazcat_status {
    give(out, || {
        let memory = Parts::of(loan)?.memory;
        Ok(memory.pointer().ok_or_else(|| memory.not_on_host())?.cast_const().cast())
    })
}

/// A draft's body, to fill, in host, pinned or mapped memory. It has whatever an earlier message
/// left there. It first waits for any device work on this loan.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_loan_data_mut(
    loan: Option<&mut hazcat_loan>,
    out: Option<&mut MaybeUninit<*mut c_void>>,
) -> hazcat_status {
    give(out, || {
        let memory = Draft::of(loan)?.memory();
        Ok(memory.writable().ok_or_else(|| memory.not_on_host())?.cast())
    })
}

/// A loan's address for work on `stream`, where null is the default stream.
///
/// That stream waits for earlier work on the loan. A draft appears, and a released loan is reused,
/// only when all that was queued on the stream by then is done. So the stream must live until the
/// loan is published, or it and its clones are released. A received message must not be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_loan_device_ptr(
    loan: Option<&hazcat_loan>,
    stream: *mut CUstream_st,
    out: Option<&mut MaybeUninit<*mut c_void>>,
) -> hazcat_status {
    give(out, || {
        // SAFETY: the caller keeps the stream alive.
        let address = unsafe { Parts::of(loan)?.memory.use_on(stream as usize) }?;
        Ok(ptr::with_exposed_provenance_mut(address as usize))
    })
}

/// Copies a whole body, in any domain, to `size` bytes of host memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_loan_copy_to(
    loan: Option<&hazcat_loan>,
    bytes: *mut c_void,
    size: usize,
) -> hazcat_status {
    guarded(|| {
        let memory = Parts::of(loan)?.memory;
        memory.check_size(bytes, size)?;
        // SAFETY: the caller has `size` bytes there.
        unsafe { memory.copy(bytes.cast(), Direction::Read) }
    })
}

/// Fills a whole draft, in any domain, from `size` bytes of host memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_loan_copy_from(
    loan: Option<&mut hazcat_loan>,
    bytes: *const c_void,
    size: usize,
) -> hazcat_status {
    guarded(|| {
        let memory = Draft::of(loan)?.memory();
        memory.check_size(bytes, size)?;
        // SAFETY: the caller has `size` bytes there, which are only read.
        unsafe { memory.copy(bytes.cast_mut().cast(), Direction::Write) }
    })
}
