//! Making drafts, for publishers, clients and replies alike, and a record's way in and out of a loan.

use std::{ffi::c_void, ptr};

use hazcat::{AnyDomain, Image, ImageInfo, Kind, LoanMut, PointCloud2, Tensor, Untyped};
use hazcat_cdr::Mapping;

use crate::{
    arguments::{given, options},
    info::{hazcat_cloud_info, hazcat_image_info, hazcat_tensor_info},
    loan::{Draft, Parts, hazcat_loan},
    memory::Direction,
    status::{Failure, Result, guarded, hazcat_status},
    types::{Form, Type, hazcat_type},
};

/// Serialises a record, with CDR's four leading bytes. It is called with a null `out`, to set
/// `*size`, and then with so many bytes to fill.
pub type hazcat_cdr_writer = Option<
    unsafe extern "C" fn(user: *mut c_void, out: *mut c_void, size: *mut usize) -> hazcat_status,
>;

/// Is shown a record's CDR, which lasts for the call.
pub type hazcat_cdr_reader = Option<
    unsafe extern "C" fn(user: *mut c_void, cdr: *const c_void, size: usize) -> hazcat_status,
>;

/// What a draft is to have. One number or struct needs none of it.
#[repr(C)]
pub struct hazcat_loan_options {
    pub struct_size: usize,
    /// Bytes in the body. With an info, zero means as many as that needs.
    pub size: usize,
    /// The info, which is needed for these three types.
    pub image: *const hazcat_image_info,
    pub cloud: *const hazcat_cloud_info,
    pub tensor: *const hazcat_tensor_info,
    /// Instead of all the above, for a type from `hazcat_type_record`: what fills the draft.
    pub write_cdr: hazcat_cdr_writer,
    /// The first argument of `write_cdr`.
    pub user: *mut c_void,
}

/// An endpoint's `loan_sized`, for so many bytes.
pub(crate) trait Lend: FnOnce(usize) -> hazcat::Result<LoanMut<Untyped, AnyDomain>> {}
impl<F: FnOnce(usize) -> hazcat::Result<LoanMut<Untyped, AnyDomain>>> Lend for F {}

/// # Safety
///
/// `wanted` is null, or options whose pointers are as their types say.
#[inline(always)]
pub(crate) unsafe fn draft(
    of: &Type,
    wanted: *const hazcat_loan_options,
    lend: impl Lend,
) -> Result<Draft> {
    // SAFETY: the caller's promise.
    unsafe {
        let hazcat_loan_options { size, image, cloud, tensor, write_cdr, user, .. } =
            options(wanted)?;
        if let Some(write) = write_cdr {
            return written(of, |out, size| Failure::check(write(user, out.cast(), size)), lend);
        }
        match (of.form, image.is_null(), cloud.as_ref(), tensor.as_ref()) {
            (Form::Plain | Form::Record { .. }, true, None, None) => {
                Ok(Draft { loan: lend(plain_size(of, size)?)?, form: of.form })
            }
            (Form::Image, false, None, None) => {
                let info = hazcat_image_info::read(image)?;
                described::<Image>(of, &info, image_size(&info, size)?, lend)
            }
            (Form::Cloud, true, Some(cloud), None) => {
                described::<PointCloud2>(of, &cloud.read()?, size, lend)
            }
            (Form::Tensor, true, None, Some(tensor)) => {
                described::<Tensor>(of, &tensor.read()?, size, lend)
            }
            _ => Err(wrong_info(of.form)),
        }
    }
}

#[inline(always)]
fn plain_size(of: &Type, size: usize) -> Result<usize> {
    let (message_type, one) = (&of.message_type, of.message_type.element_size());
    match message_type.is_single() {
        true if size == 0 || size == one => Ok(one),
        false if one == 1 || size.is_multiple_of(one) => Ok(size),
        _ => Err(Failure::invalid(format!(
            "{size} bytes are not a whole {message_type}; use `sizeof`"
        ))),
    }
}

#[inline(always)]
fn image_size(info: &ImageInfo, size: usize) -> Result<usize> {
    match size {
        0 if info.step == 0 && info.encoding.channels().is_none() => {
            Err(Failure::invalid(format!(
                "the size of {:?} is unknown; check its spelling, as in \"rgb8\", or give the size",
                info.encoding
            )))
        }
        _ => Ok(size),
    }
}

#[cold]
fn wrong_info(form: Form) -> Failure {
    let cure = match form {
        Form::Image => "`image`, and no other info",
        Form::Cloud => "`cloud`, and no other info",
        Form::Tensor => "`tensor`, and no other info",
        Form::Plain | Form::Record { .. } => "no info",
    };
    Failure::invalid(format!("this endpoint sends {}; give its loan {cure}", form.name()))
}

#[inline(always)]
fn described<K: Kind>(of: &Type, info: &K::Info, size: usize, lend: impl Lend) -> Result<Draft> {
    let size = if size == 0 { K::len(info)? } else { K::check(info, size).map(|()| size)? };
    let mut draft = Draft { loan: lend(size)?, form: of.form };
    draft.set_info(info);
    Ok(draft)
}

fn mapping_of(of: &Type) -> Result<&Mapping> {
    of.mapping
        .as_ref()
        .ok_or_else(|| Failure::invalid("this type has no CDR; make it with `hazcat_type_record`"))
}

/// A draft that `write` fills: in place, unless it is on a device or its type travels as no CDR.
#[inline(never)]
fn written(
    of: &Type,
    write: impl Fn(*mut u8, &mut usize) -> Result<()>,
    lend: impl Lend,
) -> Result<Draft> {
    let (mapping, mut size) = (mapping_of(of)?, 0);
    write(ptr::null_mut(), &mut size)?;
    let on_host = || {
        let mut cdr = Vec::new();
        cdr.try_reserve_exact(size)
            .map_err(|_| Failure::invalid(format!("no memory for {size} bytes")))?;
        cdr.resize(size, 0);
        write(cdr.as_mut_ptr(), &mut { size }).map(|()| cdr)
    };
    let finish = |mut draft: Draft, parts: hazcat_cdr::Parts<'_>| {
        // SAFETY: the draft was lent for so many bytes, and they are only read.
        unsafe { draft.memory().copy(parts.body.as_ptr().cast_mut(), Direction::Write) }?;
        draft.set_info(&parts.info);
        *draft.loan.header_mut() = parts.header;
        Ok(draft)
    };
    if let Form::Record { .. } = of.form {
        let draft = Draft { loan: lend(size)?, form: of.form };
        return match draft.memory().pointer() {
            Some(start) => write(start, &mut { size }).map(|()| draft),
            None => finish(draft, mapping.read(&on_host()?)?),
        };
    }
    let cdr = on_host()?;
    let parts = mapping.read(&cdr)?;
    finish(Draft { loan: lend(parts.body.len())?, form: of.form }, parts)
}

/// Shows `read` the CDR of a loan of this type, which is from `hazcat_type_record`, and returns what
/// that returns. The CDR is the body itself, unless that is on a device, or the type is one that
/// Hazcat has natively: an image, a cloud or a number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_loan_read_cdr(
    loan: Option<&hazcat_loan>,
    message_type: Option<&hazcat_type>,
    read: hazcat_cdr_reader,
    user: *mut c_void,
) -> hazcat_status {
    guarded(|| {
        let (parts, of) = (Parts::of(loan)?, &given(message_type, "message_type")?.0);
        let (mapping, read, mut cdr) =
            (mapping_of(of)?, given(read, "read")?, parts.memory.on_host()?);
        match (of.form, parts.form) {
            (Form::Record { .. }, Form::Record { .. }) => {}
            (ours, its) if ours == its => {
                let mut converted = Vec::new();
                mapping.serialize_parts((parts.header, parts.info, &cdr), &mut converted)?;
                cdr = converted.into();
            }
            _ => return Err(Failure::invalid("this loan is of another type; give its endpoint's")),
        }
        // SAFETY: the caller has given the function for this argument.
        Failure::check(unsafe { read(user, cdr.as_ptr().cast(), cdr.len()) })
    })
}
